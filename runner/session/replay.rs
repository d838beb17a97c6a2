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

pub struct Replay {
    inbox: Arc<Inbox>,
    outbox: mpsc::UnboundedSender<Message>,
    answers: mpsc::UnboundedReceiver<Message>,
}

impl Replay {
    pub fn new(listener: Listener) -> Self {
        let (inbox, (outbox, answers)) = (Inbox::new(listener), mpsc::unbounded_channel());
        inbox.begin_turn();
        Self {
            inbox,
            outbox,
            answers,
        }
    }

    async fn notify(&self, method: &str, params: Value, size: usize) {
        self.inbox
            .hear(
                Incoming::Notification {
                    method: method.into(),
                    params,
                },
                size,
            )
            .await;
    }

    pub async fn update(&self, update: Value, size: usize) {
        self.notify("session/update", json!({ "update": update }), size)
            .await;
    }

    pub async fn ask(&self, Note { id, body }: Note) {
        let question = Question::new(id, permission::METHOD.into(), body, self.outbox.downgrade());
        self.inbox.hear(Incoming::Question(question), 0).await;
    }

    pub async fn withdraw(&self, id: Value) {
        self.notify("$/cancel_request", json!({ "requestId": id }), 0)
            .await;
    }

    /// The next option that the person has chosen. A question that was only left has none.
    pub fn answer(&mut self) -> Option<Note> {
        std::iter::from_fn(|| self.answers.try_recv().ok()).find_map(|message| {
            let Body::Response {
                id,
                answer: Ok(result),
            } = message.body
            else {
                return None;
            };
            Some(Note {
                id,
                body: result["outcome"].get("optionId")?.clone(),
            })
        })
    }
}
