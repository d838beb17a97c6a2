//! The history that `session/load` replays, as finished turns.

use std::collections::BTreeMap;

use ahp_types::actions::{ChatTurnStartedAction, StateAction};
use ahp_types::state::{Message, MessageKind, MessageOrigin, Turn};

use super::{Blob, Translator};
use crate::fronts::ahp::chat::Chat;
use crate::session::acp::MessageId;
use crate::session::{Event, text_of};

pub struct Replay {
    chat: Chat,
    /// The ids that clients gave their turns, by anchor.
    recorded: BTreeMap<String, String>,
    /// This starts the id of a turn that was not recorded.
    prefix: String,
    /// What the person said that the agent has yet to answer, and that message's id.
    said: Option<(String, Option<MessageId>)>,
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
            said: None,
            turn: None,
            ids: Vec::new(),
            blobs: Vec::new(),
        }
    }

    pub fn hear(&mut self, event: Event) {
        match event {
            Event::UserMessage(chunk) => {
                if self
                    .said
                    .as_ref()
                    .is_some_and(|(_, earlier)| *earlier != chunk.message_id)
                {
                    self.start_turn();
                }
                self.end_turn();
                let (text, _) = self.said.get_or_insert((String::new(), chunk.message_id));
                text.push_str(&text_of(&chunk.content));
            }
            Event::Message(_) | Event::Thought(_) | Event::Tool(_) => {
                if self.turn.is_none() {
                    self.start_turn();
                }
                for action in self
                    .turn
                    .as_mut()
                    .map(|turn| turn.hear(event, &[]))
                    .unwrap_or_default()
                {
                    self.chat.apply(&action);
                }
            }
            _ => {}
        }
    }

    pub fn finish(mut self) -> (Vec<Turn>, Vec<Blob>) {
        if self.said.is_some() {
            self.start_turn();
        }
        self.end_turn();
        let mut turns = self.chat.into_state().turns;
        for (turn, id) in turns.iter_mut().zip(self.ids) {
            // A replay has no times.
            (turn.id, turn.started_at, turn.duration) = (id, None, None);
        }
        (turns, self.blobs)
    }

    fn start_turn(&mut self) {
        self.end_turn();
        let turn_id = format!("{}-{}", self.prefix, self.ids.len());
        let (text, _) = self.said.take().unwrap_or_default();
        let origin = MessageOrigin {
            kind: MessageKind::User,
        };
        self.turn = Some(Translator::new(turn_id.clone()));
        self.chat
            .apply(&StateAction::ChatTurnStarted(ChatTurnStartedAction {
                turn_id,
                started_at: "1970-01-01T00:00:00Z".into(),
                message: Message {
                    text,
                    origin,
                    attachments: None,
                    model: None,
                    agent: None,
                    meta: None,
                },
                queued_message_id: None,
                meta: None,
            }));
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
