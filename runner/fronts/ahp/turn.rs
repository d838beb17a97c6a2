//! A turn, from a client's `chat/turnStarted` to the agent's answer.

use std::time::Duration;

use ahp_types::actions::{
    ChatTurnStartedAction, SessionMetaChangedAction, SessionTitleChangedAction, StateAction,
};
use ahp_types::common::JsonObject;
use ahp_types::state::Message;
use tokio_util::sync::CancellationToken;

use super::now;
use super::ongoing::Turn;
use super::session::{AgentSide, LockedSession, SessionHandle, UNTITLED};
use super::translate::{self, ClientTool, Translator, content};
use crate::base::failure::{Kind, Result};
use crate::base::{secret, task, text};
use crate::config::record::CutTurns;
use crate::session::{self, Ending, Event, Session as AgentSession, SessionEvent, Stop};

/// How long a cancelled agent has to answer, before the next turn gets a session opened afresh.
const CANCEL_GRACE: Duration = Duration::from_secs(10);
/// How much an agent can make the host hold for one session.
const MAX_SESSION_BYTES: usize = 256 << 20;
const MAX_TITLE_CHARS: usize = 80;
const MAX_NOTES: usize = 16;

impl SessionHandle {
    /// Takes a turn to its end, with a second attempt if the agent's session was lost. `over` is
    /// cancelled if the turn ends in another way.
    async fn run_turn(self, message: Message, over: CancellationToken) {
        let Some(_prompt) = over.run_until_cancelled(self.locks.prompt.lock()).await else {
            return;
        };
        let attempt = async || {
            task::caught(self.send_prompt(&message, &over))
                .await
                .flatten()
        };
        let mut outcome = attempt().await;
        if let Err(failure) = &outcome
            && failure.kind() == Kind::SessionLost
        {
            self.with(|locked| locked.session.release());
            outcome = attempt().await;
        }
        self.with(|locked| {
            if !over.is_cancelled() {
                locked.end_turn(outcome);
            }
        });
    }

    /// Opens and configures the agent's side, sends the prompt, and waits for the answer.
    async fn send_prompt(&self, message: &Message, over: &CancellationToken) -> Result<Stop> {
        let setup = self.locks.setup.lock().await;
        let acp = self.attach().await?;
        self.with(|locked| locked.mark_ready());
        self.sync_config(&acp, message.model.as_ref()).await?;
        let sent = self.with(|locked| {
            if over.is_cancelled() {
                return None;
            }
            Some(locked.prompt(&acp, message))
        });
        drop(setup);
        let Some(turn) = sent.flatten() else {
            return Ok(Stop::default());
        };
        match turn.ending().await {
            Ending::Abandoned => {}
            ending => return ending.into_result(),
        }

        // The agent ignored a cancel, so the next turn gets a session opened afresh.
        let _setup = self.locks.setup.lock().await;
        self.with(|locked| locked.session.release());
        acp.close().await;
        Ok(Stop::default())
    }
}

impl LockedSession<'_> {
    /// Starts the work for the `chat/turnStarted` that has just been applied.
    pub fn begin_turn(&mut self) {
        let Some(active) = self.session.chat.active_turn.clone() else {
            return;
        };
        let over = CancellationToken::new();
        self.session.turn = Some(Turn::new(active.id, over.clone()));
        if self.session.state.title == UNTITLED {
            self.set_title(&active.message.text);
        }
        self.handle
            .core
            .spawn(self.handle.clone().run_turn(active.message, over));
    }

    /// Shows the notices that have waited for a turn, and sends the message to the agent.
    fn prompt(&mut self, acp: &AgentSession, message: &Message) -> session::Turn {
        if let Some(turn) = &mut self.session.turn {
            turn.is_prompted = true;
        }
        let takes = |kind: &str| acp.client.can(&format!("/promptCapabilities/{kind}"));
        let (prompt, left_out) = content::prompt_of(message, takes);
        let mut notes = std::mem::take(&mut self.session.notes);
        if !left_out.is_empty() {
            notes.push(format!(
                "The agent cannot take these attachments: {}",
                left_out.join(", ")
            ));
        }
        for note in notes {
            self.note(&note);
        }
        acp.prompt(&prompt)
    }

    /// Shows how the turn ended, and begins the next if one is queued.
    fn end_turn(&mut self, outcome: Result<Stop>) {
        let Some(turn) = self.session.turn.take() else {
            return;
        };
        let cut_turns = match self.session.agent() {
            Some(agent) => agent.cut_turns,
            None => CutTurns::default(),
        };
        let actions = match outcome {
            Ok(stop) => {
                self.note_history(None);
                turn.translator.end(&stop, cut_turns, turn.duration())
            }
            Err(failure) => {
                let report = failure.report();
                tracing::warn!("{report}");
                vec![turn.translator.fail("sendFailed", &report, turn.duration())]
            }
        };
        for action in actions {
            self.emit(&action);
        }
        self.begin_queued_turn();
    }

    /// Tells the agent to stop, after answering all that it is waiting for.
    pub fn abandon_turn(&mut self) {
        self.session.questions.clear();
        self.session.tools.pending_calls.clear();
        let was_prompted = self
            .session
            .turn
            .take()
            .is_some_and(|turn| turn.is_prompted);
        if was_prompted && let Some(acp) = self.session.acp() {
            acp.cancel(CANCEL_GRACE);
        }
    }

    /// Begins a turn for the next waiting message, unless one is running. ACP cannot steer a
    /// running turn, so a steering message is the next turn.
    pub fn begin_queued_turn(&mut self) {
        let chat = &self.session.chat;
        if chat.active_turn.is_some() {
            return;
        }
        let first_queued = chat.queued_messages.iter().flatten().next();
        let Some(next) = chat.steering_message.as_ref().or(first_queued) else {
            return;
        };
        self.emit(&StateAction::ChatTurnStarted(ChatTurnStartedAction {
            turn_id: secret::random_hex::<16>(),
            started_at: now(),
            message: next.message.clone(),
            queued_message_id: Some(next.id.clone()),
            meta: None,
        }));
        self.begin_turn();
    }

    /// Handles an event of the agent's session, and fails the turn if the session has grown too
    /// large.
    pub fn on_event(&mut self, SessionEvent { event, size, .. }: SessionEvent) {
        match event {
            Event::Controls(update) => self.on_controls_update(update),
            Event::Commands(commands) => self.session.commands = commands,
            Event::Title(title) => self.set_title(&title),
            Event::Plan(entries) => {
                let meta = JsonObject::from_iter([("plan".to_owned(), translate::plan(&entries))]);
                let changed = SessionMetaChangedAction { meta: Some(meta) };
                self.emit(&StateAction::SessionMetaChanged(changed));
            }
            Event::Permission(permission) => self.ask_permission(permission),
            Event::Elicitation(question) => self.ask_input(question),
            Event::Withdrawn(id) => self.withdraw(&id),
            Event::ElicitationCompleted(id) => self.complete_input(&id),
            event => self.add_to_turn(event, size),
        }
        if self.session.size > MAX_SESSION_BYTES
            && let Some(turn) = &self.session.turn
        {
            let limit = MAX_SESSION_BYTES >> 20;
            let message = format!("this session has passed {limit} MiB; start a new one");
            let failed = turn.translator.fail("tooLarge", &message, turn.duration());
            self.abandon_turn();
            self.emit(&failed);
        }
    }

    /// Adds an event to the replay that is under way, or else to the running turn.
    fn add_to_turn(&mut self, event: Event, size: usize) {
        if let AgentSide::Opening {
            replay: Some(replay),
            ..
        } = &mut self.session.side
        {
            self.session.size += size;
            if self.session.size <= MAX_SESSION_BYTES {
                replay.on_event(event);
            }
            return;
        }

        let translated = self.translate(|turn, tools| {
            let had_anchor = turn.anchor.is_some();
            let actions = turn.on_event(event, tools);
            let new_anchor = match &turn.anchor {
                Some(anchor) if !had_anchor => Some((anchor.clone(), turn.turn_id.clone())),
                _ => None,
            };
            (new_anchor, actions)
        });
        if let Some(new_anchor) = translated {
            self.note_history(new_anchor);
        }
    }

    /// Applies the actions that `work` returns. Returns whether the agent is working on a turn.
    pub fn emit_in_turn(&mut self, work: impl FnOnce(&mut Translator) -> Vec<StateAction>) -> bool {
        self.translate(|turn, _| ((), work(turn))).is_some()
    }

    /// Applies the actions that `work` returns, and returns its other value. Returns `None` if the
    /// agent is not working on a turn.
    pub fn translate<T>(
        &mut self,
        work: impl FnOnce(&mut Translator, &[ClientTool]) -> (T, Vec<StateAction>),
    ) -> Option<T> {
        let turn = self.session.turn.as_mut().filter(|turn| turn.is_prompted)?;
        let (outcome, actions) = work(&mut turn.translator, &self.session.tools.offered);
        let blobs = std::mem::take(&mut turn.translator.blobs);
        self.session.keep(blobs);
        for action in actions {
            self.emit(&action);
        }
        Some(outcome)
    }

    /// Records that the agent has a history of this session. `anchored` is a message id of the
    /// agent's, and the turn that it began.
    fn note_history(&mut self, anchored: Option<(String, String)>) {
        let record = &mut self.session.record;
        if !record.has_history || anchored.is_some() {
            record.has_history = true;
            if let Some((anchor, turn_id)) = anchored {
                record.turn_ids.entry(anchor).or_insert(turn_id);
            }
            self.save();
        }
    }

    /// Shows a notice of the host's own in the running turn, or else in the next.
    pub fn note(&mut self, notice: &str) {
        let message = text::for_display(notice);
        let is_shown = self.emit_in_turn(|turn| vec![turn.note(&message)]);
        if !is_shown && self.session.notes.len() < MAX_NOTES {
            self.session.notes.push(message);
        }
    }

    /// Makes the start of a text's first line the session's title.
    fn set_title(&mut self, source: &str) {
        let line = source.trim().lines().next().unwrap_or_default();
        let title: String = line.chars().take(MAX_TITLE_CHARS).collect();
        if !title.is_empty() && title != self.session.state.title {
            self.emit(&StateAction::SessionTitleChanged(
                SessionTitleChangedAction { title },
            ));
        }
    }
}
