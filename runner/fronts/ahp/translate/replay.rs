//! The history that `session/load` replays, as finished turns.

use std::collections::BTreeMap;

use ahp_types::actions::{ChatTurnStartedAction, StateAction};
use ahp_types::state::{Message, MessageKind, MessageOrigin, Turn};

use super::{Blob, Translator};
use crate::fronts::ahp::chat::Chat;
use crate::session::acp::MessageId;
use crate::session::{Event, text_of};

/// The turns that an agent has replayed so far.
pub struct Replay {
    chat: Chat,
    /// The ids that clients gave their turns, by anchor.
    recorded: BTreeMap<String, String>,
    /// How the id of a turn that was not recorded begins.
    prefix: String,
    /// What the person said that the agent has yet to answer, and that message's id.
    unanswered: Option<(String, Option<MessageId>)>,
    turn: Option<Translator>,
    /// The id that each finished turn is to have.
    ids: Vec<String>,
    blobs: Vec<Blob>,
}

impl Replay {
    pub fn new(recorded: BTreeMap<String, String>, prefix: String) -> Self {
        Self {
            chat: Chat::blank(),
            recorded,
            prefix,
            unanswered: None,
            turn: None,
            ids: Vec::new(),
            blobs: Vec::new(),
        }
    }

    /// Adds a replayed event. A message of the person's ends the turn before it.
    pub fn on_event(&mut self, event: Event) {
        match event {
            Event::UserMessage(chunk) => {
                // A message that the agent never answered is a turn of its own.
                if let Some((_, earlier_id)) = &self.unanswered
                    && *earlier_id != chunk.message_id
                {
                    self.start_turn();
                }
                self.end_turn();
                let (text, _) = self
                    .unanswered
                    .get_or_insert((String::new(), chunk.message_id));
                text.push_str(&text_of(&chunk.content));
            }
            Event::Message(_) | Event::Thought(_) | Event::Tool(_) => {
                if self.turn.is_none() {
                    self.start_turn();
                }
                if let Some(turn) = &mut self.turn {
                    for action in turn.on_event(event, &[]) {
                        self.chat.apply(&action);
                    }
                }
            }
            _ => {}
        }
    }

    /// Returns the turns, and the blobs that they name.
    pub fn finish(mut self) -> (Vec<Turn>, Vec<Blob>) {
        if self.unanswered.is_some() {
            self.start_turn();
        }
        self.end_turn();
        let mut turns = self.chat.into_state().turns;
        for (turn, id) in turns.iter_mut().zip(self.ids) {
            turn.id = id;
            // A replay has no times.
            turn.started_at = None;
            turn.duration = None;
        }
        (turns, self.blobs)
    }

    fn start_turn(&mut self) {
        self.end_turn();
        let turn_id = format!("{}-{}", self.prefix, self.ids.len());
        let (text, _) = self.unanswered.take().unwrap_or_default();
        let origin = MessageOrigin {
            kind: MessageKind::User,
        };
        self.turn = Some(Translator::new(turn_id.clone()));
        let message = Message {
            text,
            origin,
            attachments: None,
            model: None,
            agent: None,
            meta: None,
        };
        let started = ChatTurnStartedAction {
            turn_id,
            started_at: "1970-01-01T00:00:00Z".into(),
            message,
            queued_message_id: None,
            meta: None,
        };
        self.chat.apply(&StateAction::ChatTurnStarted(started));
    }

    fn end_turn(&mut self) {
        let Some(translator) = self.turn.take() else {
            return;
        };
        self.chat.apply(&translator.complete_turn(0));
        self.blobs.extend(translator.blobs);
        let recorded = translator
            .anchor
            .and_then(|anchor| self.recorded.remove(&anchor));
        self.ids.push(recorded.unwrap_or(translator.turn_id));
    }
}
