//! Actions that clients send. Each is echoed to its sender, taken or rejected.

use std::sync::Arc;

use ahp::reducers::ReduceOutcome;
use ahp_types::actions::{ActionOrigin, ChatTurnStartedAction, StateAction};
use ahp_types::state::ToolCallState;
use serde::Deserialize;
use serde_json::Value;

use super::Core;
use super::chat::Chat;
use super::hub::ROOT;
use super::session::{self, LockedSession, Phase};
use super::translate::Translator;
use crate::base::task;

const MAX_QUEUED: usize = 100;
const MAX_CLIENT_TOOLS: usize = 1024;
/// The longest duration that a client may give a turn.
const MAX_TURN_MILLIS: i64 = i32::MAX as i64;

impl Core {
    /// Handles a client's `dispatchAction`.
    pub(super) fn dispatch(self: &Arc<Self>, client: &str, mut params: Value) {
        let raw = params["action"].take();
        let channel = params["channel"].as_str().unwrap_or_default();
        let client_seq = params["clientSeq"].as_i64().unwrap_or_default();
        let origin = ActionOrigin {
            client_id: client.to_owned(),
            client_seq,
        };
        let outcome = match StateAction::deserialize(&raw) {
            Ok(StateAction::Unknown(_)) | Err(_) => {
                Err("the action is unknown or malformed".to_owned())
            }
            // The root has no config. What VS Code trusts or approves decides nothing here.
            Ok(StateAction::RootConfigChanged(_)) if channel == ROOT => {
                self.state()
                    .hub
                    .publish(ROOT, &StateAction::Unknown(raw), Some(&origin));
                return;
            }
            Ok(action) => {
                let session = self.session(&session::uri_of_channel(channel));
                let accept = || session?.with(|locked| locked.accept(&action, &origin));
                match task::caught_now(accept) {
                    Ok(Some(outcome)) => outcome,
                    Ok(None) => Err(format!("{channel} takes no actions")),
                    Err(bug) => Err(bug.report()),
                }
            }
        };
        if let Err(reason) = outcome {
            self.state()
                .hub
                .reject(channel, &StateAction::Unknown(raw), &origin, &reason);
        }
    }
}

impl LockedSession<'_> {
    /// Checks and applies a client's action, and starts whatever follows from it.
    fn accept(&mut self, action: &StateAction, origin: &ActionOrigin) -> Result<(), String> {
        self.check(action, &origin.client_id)?;
        self.apply(action, Some(origin));
        match action {
            StateAction::ChatTurnStarted(_) => self.begin_turn(),
            StateAction::ChatTurnCancelled(_) => self.abandon_turn(),
            StateAction::ChatPendingMessageSet(_) => self.begin_queued_turn(),
            StateAction::ChatToolCallConfirmed(answer) => self.confirm(answer),
            StateAction::ChatToolCallComplete(done) => {
                self.translate(|turn, _| (turn.completed(&done.tool_call_id), Vec::new()));
            }
            StateAction::SessionActiveClientSet(_) | StateAction::SessionActiveClientRemoved(_) => {
                self.on_clients_changed();
            }
            StateAction::SessionConfigChanged(_) => {
                self.fill_config();
                self.handle
                    .core
                    .spawn(self.handle.clone().sync_config_now());
            }
            _ => {}
        }
        Ok(())
    }

    /// Checks that `client` may send this action now. The error is the reason to give it.
    fn check(&self, action: &StateAction, client: &str) -> Result<(), String> {
        let chat = &self.session.chat;

        let require_running = |id: &str| {
            let is_running = chat.active_turn.as_ref().is_some_and(|turn| turn.id == id);
            require(is_running, "that turn is not running")
        };
        let require_open = |id: &str| {
            let is_open = chat.input(id).is_some_and(|input| input.response.is_none());
            require(is_open, "that question is not open")
        };
        let require_own = |named: &str| require(named == client, "a client speaks only for itself");
        match action {
            StateAction::ChatTurnStarted(turn) => {
                require(chat.active_turn.is_none(), "a turn is running")?;
                let is_unused = chat.turns.iter().all(|earlier| earlier.id != turn.turn_id);
                require(is_unused, "that turn id is used")?;
                require(can_end(turn), "`startedAt` is not an RFC 3339 time")
            }
            StateAction::ChatTurnCancelled(cancel) => {
                require_running(&cancel.turn_id)?;
                require(cancel.duration <= MAX_TURN_MILLIS, "`duration` is too long")
            }
            StateAction::ChatToolCallConfirmed(answer) => {
                require_running(&answer.turn_id)?;
                self.option_for(answer).map(drop)
            }
            StateAction::ChatToolCallComplete(done) => {
                require_running(&done.turn_id)?;
                self.check_runs_call(&done.tool_call_id, client)
            }
            StateAction::ChatToolCallContentChanged(change) => {
                require_running(&change.turn_id)?;
                self.check_runs_call(&change.tool_call_id, client)
            }
            StateAction::ChatToolCallResultConfirmed(answer) => {
                require_running(&answer.turn_id)?;
                let row = chat.tool_call(&answer.tool_call_id);
                let is_held = matches!(row, Some(ToolCallState::PendingResultConfirmation(_)));
                require(is_held, "that result is not waiting to be confirmed")
            }
            StateAction::ChatInputAnswerChanged(answer) => require_open(&answer.request_id),
            StateAction::ChatInputCompleted(answer) => require_open(&answer.request_id),
            StateAction::ChatPendingMessageSet(_) => {
                let queued = chat.queued_messages.as_ref().map_or(0, Vec::len);
                let reason = format!("{MAX_QUEUED} messages are queued already");
                require(queued < MAX_QUEUED, &reason)
            }
            StateAction::SessionActiveClientSet(set) => {
                require_own(&set.active_client.client_id)?;
                let count = set.active_client.tools.len();
                let reason = format!("a client may have {MAX_CLIENT_TOOLS} tools at most");
                require(count <= MAX_CLIENT_TOOLS, &reason)
            }
            StateAction::SessionActiveClientRemoved(removed) => require_own(&removed.client_id),
            StateAction::SessionConfigChanged(change) => {
                let is_ready = self.session.phase == Phase::Ready;
                require(is_ready, "subscribe to the session first")?;
                self.check_config(&change.config)
            }
            StateAction::ChatPendingMessageRemoved(_)
            | StateAction::ChatQueuedMessagesReordered(_)
            | StateAction::ChatDraftChanged(_)
            | StateAction::ChatIsReadChanged(_)
            | StateAction::ChatIsArchivedChanged(_)
            | StateAction::SessionTitleChanged(_)
            | StateAction::SessionIsReadChanged(_)
            | StateAction::SessionIsArchivedChanged(_) => Ok(()),
            _ => Err("this host does not take that action from a client".into()),
        }
    }
}

/// Returns whether the reducer could end this turn. It cannot if it fails to add a duration to the
/// turn's start.
fn can_end(turn: &ChatTurnStartedAction) -> bool {
    let mut chat = Chat::blank();
    chat.apply(&StateAction::ChatTurnStarted(turn.clone()));
    let end = Translator::new(turn.turn_id.clone()).complete_turn(MAX_TURN_MILLIS);
    chat.apply(&end) == ReduceOutcome::Applied
}

fn require(holds: bool, reason: &str) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(reason.to_owned())
    }
}
