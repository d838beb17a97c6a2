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
use super::session::{self, Live, Phase};
use super::translate::Translator;
use crate::base::task;

const MAX_QUEUED: usize = 100;
const MAX_CLIENT_TOOLS: usize = 1024;

impl Core {
    pub(super) fn dispatch(self: &Arc<Self>, client: &str, mut params: Value) {
        let raw = params["action"].take();
        let channel = params["channel"].as_str().unwrap_or_default();
        let client_seq = params["clientSeq"].as_i64().unwrap_or_default();
        let origin = ActionOrigin {
            client_id: client.to_owned(),
            client_seq,
        };
        let taken = match StateAction::deserialize(&raw) {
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
                let session = self.session(&session::uri_behind(channel));
                let take = || session?.with(|live| live.take(&action, &origin));
                let taken = task::caught_now(take).unwrap_or_else(|bug| Some(Err(bug.report())));
                taken.unwrap_or_else(|| Err(format!("{channel} takes no actions")))
            }
        };
        if let Err(reason) = taken {
            self.state()
                .hub
                .reject(channel, &StateAction::Unknown(raw), &origin, &reason);
        }
    }
}

impl Live<'_> {
    fn take(&mut self, action: &StateAction, origin: &ActionOrigin) -> Result<(), String> {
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
                self.follow_clients();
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

    fn check(&self, action: &StateAction, client: &str) -> Result<(), String> {
        let chat = &self.session.chat;
        let require = |holds: bool, reason: &str| holds.then_some(()).ok_or_else(|| reason.into());
        let in_turn = |id: &str| {
            let is_running = chat.active_turn.as_ref().is_some_and(|turn| turn.id == id);
            require(is_running, "that turn is not running")
        };
        let is_asked = |id: &str| {
            let is_open = chat.input(id).is_some_and(|input| input.response.is_none());
            require(is_open, "that question is not open")
        };
        let is_own = |named: &str| require(named == client, "a client speaks only for itself");
        match action {
            StateAction::ChatTurnStarted(turn) => {
                require(chat.active_turn.is_none(), "a turn is running")?;
                require(
                    chat.turns.iter().all(|it| it.id != turn.turn_id),
                    "that turn id is used",
                )?;
                require(can_end(turn), "`startedAt` is not an RFC 3339 time")
            }
            StateAction::ChatTurnCancelled(cancel) => {
                in_turn(&cancel.turn_id)?;
                require(cancel.duration <= i32::MAX.into(), "`duration` is too long")
            }
            StateAction::ChatToolCallConfirmed(answer) => {
                in_turn(&answer.turn_id)?;
                self.option_for(answer).map(drop)
            }
            StateAction::ChatToolCallComplete(done) => {
                in_turn(&done.turn_id)?;
                self.check_runs_call(&done.tool_call_id, client)
            }
            StateAction::ChatToolCallContentChanged(news) => {
                in_turn(&news.turn_id)?;
                self.check_runs_call(&news.tool_call_id, client)
            }
            StateAction::ChatToolCallResultConfirmed(answer) => {
                in_turn(&answer.turn_id)?;
                let row = chat.tool_call(&answer.tool_call_id);
                let is_held = matches!(row, Some(ToolCallState::PendingResultConfirmation(_)));
                require(is_held, "that result is not waiting to be confirmed")
            }
            StateAction::ChatInputAnswerChanged(answer) => is_asked(&answer.request_id),
            StateAction::ChatInputCompleted(answer) => is_asked(&answer.request_id),
            StateAction::ChatPendingMessageSet(_) => {
                let queued = chat.queued_messages.as_ref().map_or(0, Vec::len);
                require(queued < MAX_QUEUED, "100 messages are queued already")
            }
            StateAction::SessionActiveClientSet(set) => {
                is_own(&set.active_client.client_id)?;
                let count = set.active_client.tools.len();
                require(
                    count <= MAX_CLIENT_TOOLS,
                    "a client may have 1024 tools at most",
                )
            }
            StateAction::SessionActiveClientRemoved(removed) => is_own(&removed.client_id),
            StateAction::SessionConfigChanged(change) => {
                require(
                    self.session.phase == Phase::Ready,
                    "subscribe to the session first",
                )?;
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

/// The reducer cannot end a turn whose start it cannot add a duration to.
fn can_end(turn: &ChatTurnStartedAction) -> bool {
    let mut chat = Chat::blank();
    chat.apply(&StateAction::ChatTurnStarted(turn.clone()));
    let end = Translator::new(turn.turn_id.clone()).complete_turn(i32::MAX.into());
    chat.apply(&end) == ReduceOutcome::Applied
}
