//! ACP messages in, AHP actions out. Nothing here does I/O, reads a clock or takes a lock.

pub mod config;
pub mod content;
pub mod elicitation;
mod replay;

mod tool;

use ahp_types::actions::StateAction;
use serde::Deserialize;
use serde_json::{Value, json};

pub use content::Blob;
pub use replay::Replay;
pub use tool::ClientTool;

use crate::config::record::CutTurns;

/// Follows one turn.
pub struct Translator {
    pub turn_id: String,
    /// The first id that the agent gave a message of its own. It finds the turn again in a replay.
    pub anchor: Option<String>,
    /// What the actions so far name by address.
    pub blobs: Vec<Blob>,
    parts: usize,
    /// The kind and message id of the last part, while more text may join it.
    open: Option<(&'static str, Option<String>)>,
    calls: Vec<tool::Call>,
}

/// What is not an action of AHP becomes `Unknown`, which the host never sends.
pub fn action(value: &Value) -> StateAction {
    StateAction::deserialize(value).unwrap_or_else(|_| StateAction::Unknown(value.clone()))
}

impl Translator {
    pub fn new(turn_id: String) -> Self {
        Self { turn_id, anchor: None, blobs: Vec::new(), parts: 0, open: None, calls: Vec::new() }
    }

    /// The actions for a `session/update`. `tools` are those that the session's clients provide.
    pub fn update(&mut self, update: &Value, tools: &[ClientTool]) -> Vec<StateAction> {
        let message = update["messageId"].as_str().filter(|id| !id.trim().is_empty());
        match update["sessionUpdate"].as_str() {
            Some("agent_message_chunk") if update["_meta"][crate::gate::OWN_META].is_object() => {
                vec![self.note(content::text_of(&update["content"]).trim())]
            }
            Some("agent_message_chunk") => {
                if self.anchor.is_none() {
                    self.anchor = message.map(str::to_owned);
                }
                self.chunk("markdown", message, &update["content"])
            }
            Some("agent_thought_chunk") => self.chunk("reasoning", message, &update["content"]),
            Some("tool_call" | "tool_call_update") => self.report(update, tools),
            _ => Vec::new(),
        }
    }

    fn chunk(
        &mut self,
        kind: &'static str,
        message: Option<&str>,
        block: &Value,
    ) -> Vec<StateAction> {
        if let Some(blob) = Blob::of_block(block) {
            let mut part = blob.reference();
            part["kind"] = "contentRef".into();
            self.blobs.push(blob);
            return vec![self.part(&part)];
        }
        let text = content::text_of(block);
        if text.is_empty() {
            return Vec::new();
        }
        let mut actions = Vec::new();
        let joins = self.open.as_ref().is_some_and(|(open_kind, open_message)| {
            *open_kind == kind && message.is_none_or(|id| open_message.as_deref() == Some(id))
        });
        if !joins {
            self.parts += 1;
            actions.push(self.part(&json!({ "kind": kind, "id": self.part_id(), "content": "" })));
            self.open = Some((kind, message.map(str::to_owned)));
        }
        let name = if kind == "markdown" { "chat/delta" } else { "chat/reasoning" };
        actions.push(self.action(name, json!({ "partId": self.part_id(), "content": text })));
        actions
    }

    fn part_id(&self) -> String {
        format!("part-{}", self.parts)
    }

    fn part(&mut self, part: &Value) -> StateAction {
        self.open = None;
        self.action("chat/responsePart", json!({ "part": part }))
    }

    /// Words of the host's own.
    pub fn note(&mut self, words: &str) -> StateAction {
        self.part(&json!({ "kind": "systemNotification", "content": words }))
    }

    pub fn ask_input(&mut self, id: &str, params: &Value) -> StateAction {
        self.open = None;
        action(&json!({ "type": "chat/inputRequested", "request": elicitation::ask(id, params) }))
    }

    /// The actions for the answer to `session/prompt`.
    pub fn end(&self, answer: &Value, cut_turns: CutTurns, duration: u64) -> Vec<StateAction> {
        let mut actions = Vec::new();
        let usage = &answer["usage"];
        if usage.is_object() {
            let usage = json!({
                "inputTokens": usage["inputTokens"].as_i64(),
                "outputTokens": usage["outputTokens"].as_i64(),
                "cacheReadTokens": usage["cachedReadTokens"].as_i64(),
            });
            actions.push(self.action("chat/usage", json!({ "usage": usage })));
        }
        let reason = answer["stopReason"].as_str().unwrap_or_default();
        let cut = match reason {
            "max_tokens" => Some("the agent stopped at its limit of tokens"),
            "max_turn_requests" => Some("the agent stopped at its limit of requests for a turn"),
            "refusal" => Some("the agent refused to go on"),
            _ => None,
        };
        let timed = json!({ "duration": duration });
        actions.push(match cut {
            Some(message) if cut_turns == CutTurns::Error => self.fail(reason, message, duration),
            _ if reason == "cancelled" => self.action("chat/turnCancelled", timed),
            _ => self.action("chat/turnComplete", timed),
        });
        actions
    }

    pub fn fail(&self, kind: &str, message: &str, duration: u64) -> StateAction {
        let part = json!({ "kind": "error", "error": { "errorType": kind, "message": message } });
        self.action("chat/error", json!({ "duration": duration, "part": part }))
    }

    fn action(&self, name: &str, mut fields: Value) -> StateAction {
        fields["type"] = name.into();
        fields["turnId"] = self.turn_id.as_str().into();
        action(&fields)
    }
}

/// The session's plan, from a `plan` update.
pub fn plan(update: &Value) -> Value {
    let entry = |it: &Value| json!({ "text": it["content"], "status": it["status"], "priority": it["priority"] });
    crate::session::items(&update["entries"]).map(entry).collect()
}
