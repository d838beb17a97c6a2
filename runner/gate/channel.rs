//! The way between the editor and one machine, on which the runner can speak to either.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::jsonrpc::{Answer, Body, Call, Message, Share, code, error};
use super::peer::{Peer, PeerState};
use super::policy::{ImageGuard, permission};
use super::state::Gate;
use super::table::{PendingRequest, Question, QuestionSource, Requester};
use crate::base::task::lock;
use crate::folders::Folders;
use crate::machine::Launcher;

/// A handle with which the runner sends its own messages to the editor or to one machine's agent.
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

    /// Returns whether the editor is one of the runner's own fronts, which show all of a question.
    pub fn is_own_front(&self) -> bool {
        self.editor_name() == "acp-runner"
    }

    /// Returns whether the person may be at another computer.
    pub fn is_served(&self) -> bool {
        self.gate.options.is_served
    }

    /// Returns the parameters of the `initialize` that the agent is sent.
    pub fn init_request(&self) -> &Value {
        self.gate
            .init_request
            .get()
            .expect("no machine starts before `initialize`")
    }

    /// Runs `work` in a task of its own. The gate does not return before that has.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.gate.tasks.spawn(work);
    }

    /// Returns the machine's open sessions, by the ids that the editor knows.
    pub fn open_sessions(&self) -> Vec<String> {
        self.gate
            .table()
            .open_sessions(&self.peer)
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Returns the session whose prompt is the latest of those that the agent has yet to answer.
    pub fn prompted_session(&self) -> Option<String> {
        let table = self.gate.table();
        let (_, latest) = table
            .pending_on(&self.peer)
            .filter(|(_, request)| request.method == "session/prompt")
            .max_by_key(|(id, _)| **id)?;
        latest.session.clone()
    }

    /// Sends the agent a request of the runner's own, ahead of the editor's that are waiting.
    pub fn request(&self, method: &str, params: Value) -> impl Future<Output = Answer> + use<> {
        let (sender, receiver) = oneshot::channel();
        let mut table = self.gate.table();
        if !matches!(*self.peer.state(), PeerState::Ended { .. }) {
            let request = PendingRequest::new(&self.peer, method, Requester::Gate(sender));
            let id = table.add_request(request);
            let message = Message::call(Some(id.into()), method, params);
            self.peer.stdin.push(message, None);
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
        self.send_own(Message::call(None, "session/update", params));
    }

    /// Sends the editor a permission request of the runner's own. There is no result if the
    /// question was withdrawn, or never answered.
    pub async fn ask(&self, session: &str, params: Value) -> Option<Value> {
        let (waiter, answer) = oneshot::channel();
        let id = self.gate.table().add_question(Question {
            peer: self.peer.clone(),
            method: permission::METHOD.into(),
            source: QuestionSource::Gate {
                session: session.to_owned(),
                waiter,
            },
            permission: None,
            follow_up: None,
        })?;
        self.send_own(Message::call(Some(id.into()), permission::METHOD, params));

        match self.gate.finished.run_until_cancelled(answer).await {
            Some(Ok(Ok(result))) => Some(result),
            _ => None,
        }
    }

    /// Closes one of the agent's sessions, or cancels its turn if the agent cannot close any.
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
        self.send_released(released);
        if let Some(call) = call {
            let body = Body::Call(call);
            self.gate.editor.push(Message { body, extra }, Some(share));
        }
    }

    /// Sends the editor the text that the image guard was holding back, and then `message`.
    fn send_own(&self, message: Message) {
        let mut guard = self.peer.images.as_ref().map(lock);
        if let Some(guard) = &mut guard {
            self.send_released(guard.interrupt());
        }
        self.gate.editor.push(message, None);
    }

    /// Sends the editor the text that the image guard was holding back.
    pub(super) fn flush_held_text(&self) {
        self.with_image_guard(|_| {});
    }

    /// Sends the text that the image guard was holding back, and then runs `work` on the guard.
    /// Does nothing for a peer that has no guard.
    pub(super) fn with_image_guard(&self, work: impl FnOnce(&mut ImageGuard)) {
        if let Some(mut guard) = self.peer.images.as_ref().map(lock) {
            self.send_released(guard.interrupt());
            work(&mut guard);
        }
    }

    fn send_released(&self, released: Option<Call>) {
        if let Some(call) = released {
            self.gate.editor.push(Body::Call(call).into(), None);
        }
    }
}
