//! A turn, from a client's `chat/turnStarted` to the agent's answer.

use std::time::{Duration, Instant};

use ahp_types::actions::StateAction;
use ahp_types::state::Message;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::now;
use super::session::{Handle, Live, UNTITLED};
use super::translate::{self, ClientTool, Translator, content};
use crate::base::failure::Result;
use crate::base::{secret, text};
use crate::config::record::CutTurns;
use crate::session::{Incoming, Refusal};

/// How long a cancelled agent has to answer, before the next turn gets a session opened afresh.
const CANCEL_GRACE: Duration = Duration::from_secs(10);
/// Of what an agent can make the host hold for one session.
const MAX_SESSION_SIZE: usize = 256 << 20;
const MAX_TITLE: usize = 80;
const MAX_NOTES: usize = 16;

pub struct Turn {
    translator: Translator,
    /// Until its prompt is sent, what the agent says is about an earlier turn.
    is_prompted: bool,
    started: Instant,
    _over: DropGuard,
}

impl Turn {
    fn duration(&self) -> u64 {
        self.started.elapsed().as_millis().try_into().unwrap_or_default()
    }
}

impl Handle {
    async fn run_turn(self, message: Message, over: CancellationToken) {
        let Some(_prompt) = over.run_until_cancelled(self.locks.prompt.lock()).await else {
            return;
        };
        let mut outcome = self.converse(&message, &over).await;
        if outcome.as_ref().is_err_and(Refusal::is_session_lost) {
            self.with(|live| live.session.link = None);
            outcome = self.converse(&message, &over).await;
        }
        self.with(|live| {
            if !over.is_cancelled() {
                live.end_turn(outcome);
            }
        });
    }

    async fn converse(&self, message: &Message, over: &CancellationToken) -> Result<Value> {
        let setup = self.locks.setup.lock().await;
        let link = self.attach().await?;
        self.with(|live| live.reveal());
        self.sync_config(&link, message.model.as_ref()).await?;
        let sent = self.with(|live| (!over.is_cancelled()).then(|| live.prompt(&link, message)));
        drop(setup);
        let Some(answer) = sent.flatten() else { return Ok(Value::Null) };

        let is_ignored = async {
            over.cancelled().await;
            tokio::time::sleep(CANCEL_GRACE).await;
        };
        tokio::select! {
            answer = answer => return answer,
            () = is_ignored => {}
        }
        let _setup = self.locks.setup.lock().await;
        self.with(|live| live.session.link = None);
        link.close().await;
        Ok(Value::Null)
    }
}

impl Live<'_> {
    /// Follows the `chat/turnStarted` that has just been applied.
    pub fn begin_turn(&mut self) {
        let Some(active) = self.session.chat.active_turn.clone() else { return };
        let over = CancellationToken::new();
        self.session.turn = Some(Turn {
            translator: Translator::new(active.id),
            is_prompted: false,
            started: Instant::now(),
            _over: over.clone().drop_guard(),
        });
        if self.session.state.title == UNTITLED {
            self.set_title(&active.message.text);
        }
        self.handle.core.spawn(self.handle.clone().run_turn(active.message, over));
    }

    fn prompt(
        &mut self,
        link: &crate::session::Session,
        message: &Message,
    ) -> impl Future<Output = Result<Value>> + use<> {
        if let Some(turn) = &mut self.session.turn {
            turn.is_prompted = true;
        }
        let takes = |kind: &str| link.connection.can(&format!("/promptCapabilities/{kind}"));
        let (prompt, left_out) = content::prompt_of(message, takes);
        let mut notes = std::mem::take(&mut self.session.notes);
        if !left_out.is_empty() {
            notes.push(format!("The agent cannot take these attachments: {}", left_out.join(", ")));
        }
        for note in notes {
            self.note(&note);
        }
        link.request("session/prompt", json!({ "prompt": prompt }))
    }

    fn end_turn(&mut self, outcome: Result<Value>) {
        let Some(turn) = self.session.turn.take() else { return };
        let agent = self.session.link.as_ref().map(|link| &link.connection.launcher.agent);
        let cut_turns = agent.map_or_else(CutTurns::default, |agent| agent.cut_turns);
        let actions = match outcome {
            Ok(answer) => {
                self.note_history(None);
                turn.translator.end(&answer, cut_turns, turn.duration())
            }
            Err(failure) => {
                tracing::warn!("{}", failure.report());
                vec![turn.translator.fail("sendFailed", &failure.report(), turn.duration())]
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
        if self.session.turn.take().is_some_and(|turn| turn.is_prompted)
            && let Some(link) = &self.session.link
        {
            link.cancel();
        }
    }

    /// ACP cannot steer a running turn, so a steering message is the next turn.
    pub fn begin_queued_turn(&mut self) {
        let chat = &self.session.chat;
        let mut waiting = chat.steering_message.iter().chain(chat.queued_messages.iter().flatten());
        let Some(next) = waiting.next().filter(|_| chat.active_turn.is_none()) else { return };
        self.emit(&json!({
            "type": "chat/turnStarted",
            "turnId": secret::random_hex::<16>(),
            "startedAt": now(),
            "message": next.message,
            "queuedMessageId": next.id,
        }));
        self.begin_turn();
    }

    pub fn hear(&mut self, incoming: Incoming) {
        match incoming {
            Incoming::Update(update) => self.hear_update(&update),
            Incoming::Question(question) => self.ask(question),
            Incoming::Notice { method, params } => self.hear_notice(&method, &params),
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

    fn hear_update(&mut self, update: &Value) {
        match update["sessionUpdate"].as_str().unwrap_or_default() {
            "config_option_update" | "current_mode_update" => self.hear_controls(update),
            "available_commands_update" => {
                self.session.commands = update["availableCommands"].clone();
            }
            "session_info_update" => self.set_title(update["title"].as_str().unwrap_or_default()),
            "plan" => {
                let meta = json!({ "plan": translate::plan(update) });
                self.emit(&json!({ "type": "session/metaChanged", "_meta": meta }));
            }
            _ if self.session.replay.is_some() => {
                self.session.size += update.to_string().len();
                let has_room = self.session.size <= MAX_SESSION_SIZE;
                if let Some(replay) = self.session.replay.as_mut().filter(|_| has_room) {
                    replay.update(update);
                }
            }
            _ => {
                let told =
                    self.translate(|turn, tools| (turn.anchor.clone(), turn.update(update, tools)));
                let turn = self.session.turn.as_ref().map(|turn| &turn.translator);
                let anchor =
                    turn.and_then(|turn| Some((turn.anchor.clone()?, turn.turn_id.clone())));
                if let Some(earlier_anchor) = told {
                    self.note_history(anchor.filter(|_| earlier_anchor.is_none()));
                }
            }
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
        let is_shown = self.translate(|turn, _| ((), vec![turn.note(&words)])).is_some();
        if !is_shown && self.session.notes.len() < MAX_NOTES {
            self.session.notes.push(words);
        }
    }

    fn set_title(&mut self, words: &str) {
        let line = words.trim().lines().next().unwrap_or_default();
        let title: String = line.chars().take(MAX_TITLE).collect();
        if !title.is_empty() && title != self.session.state.title {
            self.emit(&json!({ "type": "session/titleChanged", "title": title }));
        }
    }
}
