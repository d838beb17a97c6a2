//! The runner's own words and questions. They are ordinary ACP, so every editor shows them.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::Gate;
use super::message::Message;
use super::peer::Peer;
use super::table::{Question, Questioner, Table};
use crate::base::secret;

/// The key in `_meta` that marks a message as the runner's. Agents' messages never carry it.
pub const OWN_META: &str = "acp-runner";
const METHOD: &str = "session/request_permission";

/// A yes or a no for the person, shown as a tool call.
pub struct Asking<'a> {
    pub about: &'static str,
    pub title: String,
    pub kind: &'static str,
    pub content: Vec<Value>,
    pub yes: &'static str,
    pub no: &'static str,
    pub session: &'a str,
}

pub fn words(text: &str) -> Value {
    json!({ "type": "content", "content": { "type": "text", "text": text } })
}

impl Gate {
    fn update(&self, session: &str, update: &Value) {
        let params = json!({ "sessionId": session, "update": update });
        self.editor.push(Message::call(None, "session/update", params), None);
    }

    pub(super) fn notice(&self, session: &str, text: &str) {
        self.update(
            session,
            &json!({
                "sessionUpdate": "agent_message_chunk",
                "content": { "type": "text", "text": format!("\n\n{text}\n\n") },
                "_meta": { OWN_META: { "notice": true } },
            }),
        );
    }

    /// `None` if the question was withdrawn, or never answered.
    pub(super) async fn ask(&self, peer: &Arc<Peer>, asking: Asking<'_>) -> Option<bool> {
        let Asking { about, title, kind, content, yes, no, session } = asking;
        let (waiter, answer) = oneshot::channel();
        let asker = Questioner::Gate { session: session.to_owned(), waiter };
        let id = self.table().ask(Question { peer: peer.clone(), method: METHOD.into(), asker })?;
        // An agent that could guess the id could rewrite what the person is shown.
        let call = format!("acp-runner-{}", secret::random_hex::<16>());
        let meta = json!({ OWN_META: { "question": about } });
        self.update(session, &json!({ "sessionUpdate": "tool_call", "toolCallId": call, "title": title, "kind": kind, "_meta": meta }));
        let params = json!({
            "sessionId": session,
            "toolCall": { "toolCallId": call, "title": title, "kind": kind, "content": content },
            "options": [
                { "optionId": "yes", "name": yes, "kind": "allow_once" },
                { "optionId": "no", "name": no, "kind": "reject_once" },
            ],
            "_meta": meta,
        });
        self.editor.push(Message::call(Some(id.into()), METHOD, params), None);
        let answer = self.finished.run_until_cancelled(answer).await.and_then(Result::ok);
        let outcome = answer.and_then(Result::ok).unwrap_or_default()["outcome"].clone();
        self.update(session, &json!({ "sessionUpdate": "tool_call_update", "toolCallId": call, "status": "completed", "_meta": meta }));
        (outcome["outcome"] == "selected").then(|| outcome["optionId"] == "yes")
    }

    /// Takes back the runner's open questions in a session whose turn is over.
    pub(super) fn withdraw_own_questions(&self, table: &mut Table, name: &str) {
        let is_meant = |_: &u64, question: &mut Question| matches!(&question.asker, Questioner::Gate { session, .. } if session == name);
        for (id, _) in table.questions.extract_if(is_meant) {
            self.editor
                .push(Message::call(None, "$/cancel_request", json!({ "requestId": id })), None);
        }
    }
}
