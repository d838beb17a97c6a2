//! The way between the editor and one machine, on which the runner can speak to either.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::jsonrpc::{Answer, Body, Call, Message, Share, code, error};
use super::peer::{Life, Peer};
use super::policy::{ImageGuard, permission};
use super::state::Gate;
use super::table::{Asker, Pending, Question, Questioner};
use crate::base::task::lock;
use crate::folders::Folders;
use crate::machine::Launcher;

#[derive(Clone)]
pub struct Channel {
    pub(super) gate: Arc<Gate>,
    pub(super) peer: Arc<Peer>,
}

impl Channel {
    pub fn launcher(&self) -> &Arc<Launcher> {
        &self.peer.launcher
    }

    pub fn folders(&self) -> &Folders {
        &self.peer.folders
    }

    /// Returns the name that the editor has given itself.
    pub fn editor_name(&self) -> &str {
        self.init_request()["clientInfo"]["name"]
            .as_str()
            .unwrap_or_default()
    }

    /// Says whether the editor is one of the runner's own fronts, which show all of a question.
    pub fn is_own_front(&self) -> bool {
        self.editor_name() == "acp-runner"
    }

    /// Says whether the person may be at another computer.
    pub fn is_served(&self) -> bool {
        self.gate.options.is_served
    }

    pub fn init_request(&self) -> &Value {
        self.gate
            .init_request
            .get()
            .expect("no machine starts before `initialize`")
    }

    /// The gate does not return before `work` has.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.gate.tasks.spawn(work);
    }

    /// The machine's open sessions, by the ids that the editor knows.
    pub fn open_sessions(&self) -> Vec<String> {
        self.gate
            .table()
            .open_sessions(&self.peer)
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// The session whose prompt is the latest of those that the agent has yet to answer.
    pub fn prompted_session(&self) -> Option<String> {
        let table = self.gate.table();
        let turns = table
            .pending_on(&self.peer)
            .filter(|(_, it)| it.method == "session/prompt");
        turns.max_by_key(|(id, _)| **id)?.1.session.clone()
    }

    /// Sends the agent a request of the runner's own, ahead of the editor's that are waiting.
    pub fn request(&self, method: &str, params: Value) -> impl Future<Output = Answer> + use<> {
        let (sender, receiver) = oneshot::channel();
        let mut table = self.gate.table();
        if !matches!(*self.peer.life(), Life::Ended { .. }) {
            let id = table.expect(Pending::new(&self.peer, method, Asker::Gate(sender)));
            self.peer
                .stdin
                .push(Message::call(Some(id.into()), method, params), None);
        }
        async {
            receiver
                .await
                .unwrap_or_else(|_| Err(error(code::INTERNAL, "the machine has ended")))
        }
    }

    /// Sends the editor a `session/update` of the runner's own.
    pub fn update(&self, session: &str, update: &Value) {
        let params = json!({ "sessionId": session, "update": update });
        self.interject(Some(Message::call(None, "session/update", params)));
    }

    /// Sends the editor a permission request of the runner's own. There is no result if the
    /// question was withdrawn, or never answered.
    pub async fn ask(&self, session: &str, params: Value) -> Option<Value> {
        let (waiter, answer) = oneshot::channel();
        let id = self.gate.table().ask(Question {
            peer: self.peer.clone(),
            method: permission::METHOD.into(),
            asker: Questioner::Gate {
                session: session.to_owned(),
                waiter,
            },
            asked: None,
            follow_up: None,
        })?;
        self.interject(Some(Message::call(
            Some(id.into()),
            permission::METHOD,
            params,
        )));
        self.gate
            .finished
            .run_until_cancelled(answer)
            .await?
            .ok()?
            .ok()
    }

    pub(super) async fn close_session(&self, own_id: &str) {
        let params = json!({ "sessionId": own_id });
        if self.peer.can("/sessionCapabilities/close") {
            let grace = self.launcher().agent.close_grace_ms.duration();
            let _ = tokio::time::timeout(grace, self.request("session/close", params)).await;
        } else {
            self.peer
                .stdin
                .push(Message::call(None, "session/cancel", params), None);
        }
        self.peer.work_finished.notify_one();
    }

    /// Sends the editor a call of the agent's.
    pub(super) fn forward(&self, call: Call, extra: serde_json::Map<String, Value>, share: Share) {
        // The lock lasts until the call is queued, so the guard sees the editor's own order.
        let mut guard = self.peer.images.as_ref().map(lock);
        let (released, call) = match &mut guard {
            Some(guard) => guard.pass(call),
            None => (None, Some(call)),
        };
        self.release(released);
        if let Some(call) = call {
            self.gate.editor.push(
                Message {
                    body: Body::Call(call),
                    extra,
                },
                Some(share),
            );
        }
    }

    /// Sends the text that the image guard was holding back, and then `message`.
    pub(super) fn interject(&self, message: Option<Message>) {
        let mut guard = self.peer.images.as_ref().map(lock);
        self.release(guard.as_deref_mut().and_then(ImageGuard::interrupt));
        if let Some(message) = message {
            self.gate.editor.push(message, None);
        }
    }

    pub(super) fn with_guard(&self, work: impl FnOnce(&mut ImageGuard)) {
        if let Some(mut guard) = self.peer.images.as_ref().map(lock) {
            self.release(guard.interrupt());
            work(&mut guard);
        }
    }

    fn release(&self, held: Option<Call>) {
        if let Some(call) = held {
            self.gate.editor.push(Body::Call(call).into(), None);
        }
    }
}
