//! An agent's requests, each of which gets exactly one answer.

use std::sync::{Arc, Mutex};

use agent_client_protocol_schema::v1::{PermissionOption, PermissionOptionKind};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::tool_call::ToolCall;
use crate::base::task::lock;
use crate::gate::jsonrpc::{Answer, Message, code, error};
use crate::gate::{OWN_META, permission};

pub const ELICITATION: &str = "elicitation/create";

/// A request of the agent's or the runner's. One that is dropped is cancelled, since nobody said no
/// to it.
pub struct Question {
    pub params: Value,
    pub(super) reply: Arc<Reply>,
}

/// The way back to the asker, which the session keeps too, so that it can cancel the question.
pub struct Reply {
    pub id: Value,
    pub method: String,
    outbox: Mutex<Option<mpsc::WeakUnboundedSender<Message>>>,
    sent: CancellationToken,
}

/// A permission request, with its tool call and its options.
pub struct Permission {
    pub question: Question,
    /// The call that is to be allowed, with all that was reported of it before.
    pub call: ToolCall,
    pub options: Vec<PermissionOption>,
}

impl Reply {
    fn send(&self, answer: Answer) {
        if let Some(outbox) = lock(&self.outbox)
            .take()
            .and_then(|outbox| outbox.upgrade())
        {
            drop(outbox.send(Message::response(self.id.clone(), answer)));
        }
        self.sent.cancel();
    }

    /// Answers as ACP does when nobody has chosen.
    pub fn cancel(&self) {
        self.send(match self.method.as_str() {
            permission::METHOD => Ok(permission::result(None)),
            ELICITATION => Ok(json!({ "action": "cancel" })),
            _ => Err(error(code::NO_METHOD, "Method not found")),
        });
    }

    /// Returns whether no answer has been sent.
    pub fn is_open(&self) -> bool {
        !self.sent.is_cancelled()
    }
}

impl Question {
    pub(super) fn new(
        id: Value,
        method: String,
        params: Value,
        outbox: mpsc::WeakUnboundedSender<Message>,
    ) -> Self {
        let reply = Reply {
            id,
            method,
            outbox: Some(outbox).into(),
            sent: CancellationToken::new(),
        };
        Self {
            params,
            reply: reply.into(),
        }
    }

    pub fn id(&self) -> &Value {
        &self.reply.id
    }

    pub fn is_open(&self) -> bool {
        self.reply.is_open()
    }

    /// Waits until it is answered or withdrawn.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        self.reply.sent.clone().cancelled_owned()
    }

    /// Sends the answer. Only the first answer counts.
    pub fn answer(&self, result: Value) {
        self.reply.send(Ok(result));
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        self.reply.cancel();
    }
}

impl Permission {
    /// Returns the subject of the question if the runner itself asks it. Only a person may allow
    /// such a one.
    pub fn own_subject(&self) -> Option<&str> {
        self.question.params["_meta"][OWN_META]["question"].as_str()
    }

    /// Returns the index of the option that allows or rejects this once.
    pub fn once(&self, is_allowed: bool) -> Option<usize> {
        let id = permission::once(&self.question.params, is_allowed)?.as_str()?;
        self.options
            .iter()
            .position(|option| &*option.option_id.0 == id)
    }

    /// Picks the option at this index, or with none cancels the request.
    pub fn select(&self, index: Option<usize>) {
        let id = index
            .and_then(|index| self.options.get(index))
            .map(|option| json!(option.option_id));
        self.question.answer(permission::result(id.as_ref()));
    }

    /// Returns whether an option allows the call, once or always.
    pub fn allows(option: &PermissionOption) -> bool {
        matches!(
            option.kind,
            PermissionOptionKind::AllowOnce | PermissionOptionKind::AllowAlways
        )
    }
}
