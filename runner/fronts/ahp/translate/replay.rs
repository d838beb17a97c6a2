//! The history that `session/load` replays, as finished turns.

use std::collections::BTreeMap;

use ahp::reducers::apply_action_to_chat;
use ahp_types::state::{ChatState, Turn};
use serde_json::{Value, json};

use super::{Blob, Translator, action, content};

pub struct Replay {
    chat: ChatState,
    /// The ids that clients gave their turns, by anchor.
    recorded: BTreeMap<String, String>,
    /// Starts the id of a turn that was not recorded.
    prefix: String,
    /// What the person said that the agent has yet to answer, and that message's id.
    said: Option<(String, Value)>,
    turn: Option<Translator>,
    blobs: Vec<Blob>,
}

impl Replay {
    /// `blank` is a chat with no turns.
    pub fn new(blank: ChatState, recorded: BTreeMap<String, String>, prefix: String) -> Self {
        Self { chat: blank, recorded, prefix, said: None, turn: None, blobs: Vec::new() }
    }

    pub fn update(&mut self, update: &Value) {
        match update["sessionUpdate"].as_str().unwrap_or_default() {
            "user_message_chunk" => {
                let message = &update["messageId"];
                if self.said.as_ref().is_some_and(|(_, earlier)| earlier != message) {
                    self.start_turn();
                }
                self.end_turn();
                let (text, _) = self.said.get_or_insert_with(|| (String::new(), message.clone()));
                text.push_str(&content::text_of(&update["content"]));
            }
            "agent_message_chunk" | "agent_thought_chunk" | "tool_call" | "tool_call_update" => {
                if self.turn.is_none() {
                    self.start_turn();
                }
                for action in self.turn.iter_mut().flat_map(|turn| turn.update(update, &[])) {
                    apply_action_to_chat(&mut self.chat, &action);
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
        (self.chat.turns, self.blobs)
    }

    fn start_turn(&mut self) {
        let id = format!("{}-{}", self.prefix, self.chat.turns.len());
        let (text, _) = self.said.take().unwrap_or_default();
        let started = json!({
            "type": "chat/turnStarted",
            "turnId": id,
            "startedAt": "1970-01-01T00:00:00Z",
            "message": { "text": text, "origin": { "kind": "user" } },
        });
        apply_action_to_chat(&mut self.chat, &action(&started));
        self.turn = Some(Translator::new(id));
    }

    fn end_turn(&mut self) {
        let Some(translator) = self.turn.take() else { return };
        let ended = translator.action("chat/turnComplete", json!({ "duration": 0 }));
        apply_action_to_chat(&mut self.chat, &ended);
        self.blobs.extend(translator.blobs);
        if let Some(turn) = self.chat.turns.last_mut() {
            // A replay has no times.
            (turn.started_at, turn.duration) = (None, None);
            if let Some(id) = translator.anchor.and_then(|anchor| self.recorded.remove(&anchor)) {
                turn.id = id;
            }
        }
    }
}
