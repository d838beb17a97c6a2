//! What an agent sends to a session of a [`Connection`](super::Connection).

use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::base::failure::{Failure, Hinted};
use crate::gate;

const AUTH_REQUIRED: i64 = -32000;

pub enum Incoming {
    /// The `update` of a `session/update`.
    Update(Value),
    Question(Question),
    /// Any other notification. One that names no session goes to them all.
    Notice {
        method: String,
        params: Value,
    },
}

/// A request that gets exactly one answer. Dropped, it is cancelled: nobody said no to it.
pub struct Question {
    pub id: Value,
    pub method: String,
    pub params: Value,
    result: Option<Value>,
    outbox: mpsc::WeakUnboundedSender<Value>,
}

impl Question {
    pub const PERMISSION: &str = "session/request_permission";
    pub const ELICITATION: &str = "elicitation/create";

    pub(super) fn new(
        id: Value,
        method: String,
        params: Value,
        outbox: mpsc::WeakUnboundedSender<Value>,
    ) -> Self {
        Self { id, method, params, result: None, outbox }
    }

    /// The kind of a question that the runner asks itself, which only a person may answer.
    pub fn runners_own(&self) -> Option<&str> {
        self.params["_meta"][gate::OWN_META]["question"].as_str()
    }

    pub fn options(&self) -> &[Value] {
        self.params["options"].as_array().map_or(&[], Vec::as_slice)
    }

    /// The id of a permission request's option that allows or rejects this once.
    pub fn once(&self, is_allowed: bool) -> Option<Value> {
        let kind = if is_allowed { "allow_once" } else { "reject_once" };
        let option = self.options().iter().find(|option| option["kind"] == kind)?;
        Some(option["optionId"].clone())
    }

    /// Answers a permission request. `None` cancels it.
    pub fn select(self, option: Option<Value>) {
        if let Some(id) = option {
            self.answer(json!({ "outcome": { "outcome": "selected", "optionId": id } }));
        }
    }

    pub fn answer(mut self, result: Value) {
        self.result = Some(result);
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        let (field, value) = match (self.result.take(), self.method.as_str()) {
            (Some(result), _) => ("result", result),
            (None, Self::PERMISSION) => {
                ("result", json!({ "outcome": { "outcome": "cancelled" } }))
            }
            (None, Self::ELICITATION) => ("result", json!({ "action": "cancel" })),
            (None, _) => ("error", json!({ "code": -32601, "message": "Method not found" })),
        };
        if let Some(outbox) = self.outbox.upgrade() {
            drop(outbox.send(json!({ "jsonrpc": "2.0", "id": self.id, field: value })));
        }
    }
}

/// An error that an agent or the gate answered with.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    code: Option<i64>,
    message: String,
    hint: Option<String>,
}

impl Hinted for Refusal {
    fn hint(&self) -> Option<String> {
        self.hint.clone()
    }
}

impl Refusal {
    pub(super) fn of(error: &Value) -> Self {
        let words = gate::describe_error(error);
        let (message, hint) = match words.rsplit_once("\nhint: ") {
            Some((message, hint)) => (message.to_owned(), Some(hint.to_owned())),
            None => (words, None),
        };
        Self { code: error["code"].as_i64(), message, hint }
    }

    pub fn wants_sign_in(failure: &Failure) -> bool {
        failure.downcast::<Self>().is_some_and(|refusal| refusal.code == Some(AUTH_REQUIRED))
    }

    /// Whether the request never reached the agent, and the session has to be opened again.
    pub fn is_session_lost(failure: &Failure) -> bool {
        let refusal = failure.downcast::<Self>();
        refusal.is_some_and(|it| it.message.starts_with("this session's machine has ended"))
    }
}
