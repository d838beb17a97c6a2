//! Turns the messages that another process has recorded into a session's events.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::detached::Note;
use super::event::Listener;
use super::inbox::{Inbox, Incoming};
use super::question::Question;
use crate::gate::jsonrpc::{Body, Message};
use crate::gate::permission;

/// A session with no agent, which is fed a detached run's updates and questions.
pub struct Replay {
    inbox: Arc<Inbox>,
    outbox: mpsc::UnboundedSender<Message>,
    answers: mpsc::UnboundedReceiver<Message>,
}

impl Replay {
    pub fn new(listener: Listener) -> Self {
        let inbox = Inbox::new(listener);
        let (outbox, answers) = mpsc::unbounded_channel();
        inbox.begin_turn();
        Self {
            inbox,
            outbox,
            answers,
        }
    }

    async fn notify(&self, method: &str, params: Value, size: usize) {
        let method = method.to_owned();
        let notification = Incoming::Notification { method, params };
        self.inbox.handle(notification, size).await;
    }

    /// Replays a `session/update` whose message had `size` bytes.
    pub async fn update(&self, update: Value, size: usize) {
        self.notify("session/update", json!({ "update": update }), size)
            .await;
    }

    /// Replays a permission request.
    pub async fn ask(&self, Note { id, body }: Note) {
        let question = Question::new(id, permission::METHOD.into(), body, self.outbox.downgrade());
        self.inbox.handle(Incoming::Question(question), 0).await;
    }

    /// Withdraws the question with this id.
    pub async fn withdraw(&self, id: Value) {
        self.notify("$/cancel_request", json!({ "requestId": id }), 0)
            .await;
    }

    /// Takes the next option that the person has chosen. A question that was cancelled has none.
    pub fn answer(&mut self) -> Option<Note> {
        while let Ok(message) = self.answers.try_recv() {
            if let Body::Response { id, answer } = message.body
                && let Ok(result) = answer
                && let Some(option) = result["outcome"].get("optionId")
            {
                let body = option.clone();
                return Some(Note { id, body });
            }
        }
        None
    }
}
