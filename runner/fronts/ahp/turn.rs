//! A turn, from a client's `chat/turnStarted` to the agent's answer.

use std::time::Duration;

use ahp_types::actions::{
    ChatTurnStartedAction, SessionMetaChangedAction, SessionTitleChangedAction, StateAction,
};
use ahp_types::state::Message;
use tokio_util::sync::CancellationToken;

use super::now;
use super::ongoing::Turn;
use super::session::{AgentSide, Handle, Live, UNTITLED};
use super::translate::{self, ClientTool, Translator, content};
use crate::base::failure::{Kind, Result};
use crate::base::{secret, task, text};
use crate::config::record::CutTurns;
use crate::session::{self, Ending, Event, Session as AgentSession, SessionEvent, Stop};

/// How long a cancelled agent has to answer, before the next turn gets a session opened afresh.
const CANCEL_GRACE: Duration = Duration::from_secs(10);
/// An agent can make the host hold this much for one session.
const MAX_SESSION_SIZE: usize = 256 << 20;
const MAX_TITLE: usize = 80;
const MAX_NOTES: usize = 16;

impl Handle {
    async fn run_turn(self, message: Message, over: CancellationToken) {
        let Some(_prompt) = over.run_until_cancelled(self.locks.prompt.lock()).await else {
            return;
        };
        let converse = async || task::caught(self.converse(&message, &over)).await.flatten();
        let mut outcome = converse().await;
        if outcome
            .as_ref()
            .is_err_and(|failure| failure.kind() == Kind::SessionLost)
        {
            self.with(|live| live.session.release());
            outcome = converse().await;
        }
        self.with(|live| {
            if !over.is_cancelled() {
                live.end_turn(outcome);
            }
        });
    }

    async fn converse(&self, message: &Message, over: &CancellationToken) -> Result<Stop> {
        let setup = self.locks.setup.lock().await;
        let acp = self.attach().await?;
        self.with(|live| live.reveal());
        self.sync_config(&acp, message.model.as_ref()).await?;
        let sent = self.with(|live| (!over.is_cancelled()).then(|| live.prompt(&acp, message)));
        drop(setup);
        let Some(turn) = sent.flatten() else {
            return Ok(Stop::default());
        };
        match turn.ending().await {
            Ending::Abandoned => {}
            ending => return ending.into_result(),
        }
        let _setup = self.locks.setup.lock().await;
        self.with(|live| live.session.release());
        acp.close().await;
        Ok(Stop::default())
    }
}

impl Live<'_> {
    /// Follows the `chat/turnStarted` that has just been applied.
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

    fn end_turn(&mut self, outcome: Result<Stop>) {
        let Some(turn) = self.session.turn.take() else {
            return;
        };
        let cut_turns = self
            .session
            .agent()
            .map_or_else(CutTurns::default, |agent| agent.cut_turns);
        let actions = match outcome {
            Ok(stop) => {
                self.note_history(None);
                turn.translator.end(&stop, cut_turns, turn.duration())
            }
            Err(failure) => {
                tracing::warn!("{}", failure.report());
                vec![
                    turn.translator
                        .fail("sendFailed", &failure.report(), turn.duration()),
                ]
            }
        };
        for action in actions {
            self.apply(&action, None);
        }
        self.begin_queued_turn();
    }

    /// Tells the agent to stop, after answering all that it is waiting for.
    pub fn abandon_turn(&mut self) {
        self.session.asked.clear();
        self.session.tools.pending_calls.clear();
        if self
            .session
            .turn
            .take()
            .is_some_and(|turn| turn.is_prompted)
            && let Some(acp) = self.session.acp()
        {
            acp.cancel(CANCEL_GRACE);
        }
    }

    /// ACP cannot steer a running turn, so a steering message is the next turn.
    pub fn begin_queued_turn(&mut self) {
        let chat = &self.session.chat;
        let mut waiting = chat
            .steering_message
            .iter()
            .chain(chat.queued_messages.iter().flatten());
        let Some(next) = waiting.next().filter(|_| chat.active_turn.is_none()) else {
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

    pub fn hear(&mut self, SessionEvent { event, size, .. }: SessionEvent) {
        match event {
            Event::Controls(update) => self.hear_controls(update),
            Event::Commands(commands) => self.session.commands = commands,
            Event::Title(title) => self.set_title(&title),
            Event::Plan(entries) => {
                let meta = Some(
                    [("plan".to_owned(), translate::plan(&entries))]
                        .into_iter()
                        .collect(),
                );
                self.emit(&StateAction::SessionMetaChanged(SessionMetaChangedAction {
                    meta,
                }));
            }
            Event::Permission(permission) => self.ask_permission(permission),
            Event::Elicitation(question) => self.ask_input(question),
            Event::Withdrawn(id) => self.withdraw(&id),
            Event::ElicitationCompleted(id) => self.complete_input(&id),
            event => self.add_to_turn(event, size),
        }
        if self.session.size > MAX_SESSION_SIZE
            && let Some(turn) = &self.session.turn
        {
            let words = "this session has passed 256 MiB; start a new one";
            let failed = turn.translator.fail("tooLarge", words, turn.duration());
            self.abandon_turn();
            self.apply(&failed, None);
        }
    }

    fn add_to_turn(&mut self, event: Event, size: usize) {
        if let AgentSide::Opening {
            replay: Some(replay),
            ..
        } = &mut self.session.side
        {
            self.session.size += size;
            if self.session.size <= MAX_SESSION_SIZE {
                replay.hear(event);
            }
            return;
        }
        let had_anchor =
            self.translate(|turn, tools| (turn.anchor.is_some(), turn.hear(event, tools)));
        let turn = self.session.turn.as_ref().map(|turn| &turn.translator);
        let anchor = turn.and_then(|turn| Some((turn.anchor.clone()?, turn.turn_id.clone())));
        if let Some(had_anchor) = had_anchor {
            self.note_history(anchor.filter(|_| !had_anchor));
        }
    }

    /// Applies what `work` makes of the turn. `None` if the agent is not working on one.
    pub fn translate<T>(
        &mut self,
        work: impl FnOnce(&mut Translator, &[ClientTool]) -> (T, Vec<StateAction>),
    ) -> Option<T> {
        let turn = self.session.turn.as_mut().filter(|turn| turn.is_prompted)?;
        let (outcome, actions) = work(&mut turn.translator, &self.session.tools.offered);
        let blobs = std::mem::take(&mut turn.translator.blobs);
        self.session.keep(blobs);
        for action in actions {
            self.apply(&action, None);
        }
        Some(outcome)
    }

    /// `anchored` is a message id of the agent's, and the turn that it began.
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

    /// Shows words of the host's own in the running turn, or else in the next.
    pub fn note(&mut self, words: &str) {
        let words = text::for_display(words);
        let is_shown = self
            .translate(|turn, _| ((), vec![turn.note(&words)]))
            .is_some();
        if !is_shown && self.session.notes.len() < MAX_NOTES {
            self.session.notes.push(words);
        }
    }

    fn set_title(&mut self, words: &str) {
        let line = words.trim().lines().next().unwrap_or_default();
        let title: String = line.chars().take(MAX_TITLE).collect();
        if !title.is_empty() && title != self.session.state.title {
            self.emit(&StateAction::SessionTitleChanged(
                SessionTitleChangedAction { title },
            ));
        }
    }
}
