//! One open session of an agent's.

use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol_schema::v1::ContentBlock;
use serde_json::{Value, json};

use super::client::Client;
use super::controls::{Control, Controls, ControlsUpdate};
use super::event::Listener;
use super::inbox::{Approver, Inbox};
use super::turn::Turn;
use crate::base::failure::{Failure, Result};

/// Some agents answer `session/load` first and replay afterwards. They are done after this silence.
const REPLAY_SILENCE: Duration = Duration::from_millis(300);
const MAX_SILENCES: u32 = 100;

#[derive(Clone, Copy)]
pub enum Opening<'a> {
    New,
    Fork(&'a str),
    /// The agent replays the session's history to the listener.
    Load(&'a str),
    Resume(&'a str),
}

pub struct Session {
    pub id: String,
    pub client: Arc<Client>,
    inbox: Arc<Inbox>,
}

impl<'a> Opening<'a> {
    /// The agent's way back into a session. If it has both, `wants_history` chooses.
    pub fn again(client: &Client, id: &'a str, wants_history: bool) -> Option<Self> {
        let load = client.can("/loadSession").then_some(Self::Load(id));
        let resume = client
            .can("/sessionCapabilities/resume")
            .then_some(Self::Resume(id));
        if wants_history {
            load.or(resume)
        } else {
            resume.or(load)
        }
    }
}

impl Session {
    /// The first of `folders` is the working directory. Returns the controls as the agent opened
    /// it.
    pub async fn open(
        client: &Arc<Client>,
        how: Opening<'_>,
        folders: &[String],
        mcp_servers: &[Value],
        listener: Listener,
    ) -> Result<(Self, Controls)> {
        let mut session = Self {
            id: String::new(),
            client: client.clone(),
            inbox: Inbox::new(listener),
        };
        let mut params = json!({ "cwd": folders.first(), "mcpServers": mcp_servers });
        if folders.len() > 1 {
            params["additionalDirectories"] = folders[1..].into();
        }
        let (method, named) = match how {
            Opening::New => ("session/new", None),
            Opening::Fork(id) => ("session/fork", Some(id)),
            Opening::Load(id) => ("session/load", Some(id)),
            Opening::Resume(id) => ("session/resume", Some(id)),
        };
        if let Some(id) = named {
            params["sessionId"] = id.into();
        }

        let opened = if let Opening::Load(id) | Opening::Resume(id) = how {
            id.clone_into(&mut session.id);
            client.listen(id, session.inbox.clone());
            client.request(method, params).await?
        } else {
            let opened = client
                .ask(method, params, Some(session.inbox.clone()))
                .await?;
            let id = opened["sessionId"].as_str();
            id.ok_or_else(|| Failure::new("the agent gave no session id"))?
                .clone_into(&mut session.id);
            opened
        };
        if matches!(how, Opening::Load(_)) {
            session.inbox.has_heard();
            for _ in 0..MAX_SILENCES {
                tokio::time::sleep(REPLAY_SILENCE).await;
                if !session.inbox.has_heard() {
                    break;
                }
            }
        }
        Ok((session, Controls::of(&opened)))
    }

    /// Until this is called, a person answers every permission request.
    pub fn set_approver(&self, approver: Approver) {
        self.inbox.set_approver(approver);
    }

    /// Sends the prompt at once.
    pub fn prompt(&self, prompt: &[ContentBlock]) -> Turn {
        let cancel = self.inbox.begin_turn();
        let answer = Box::pin(self.request("session/prompt", json!({ "prompt": prompt })));
        Turn {
            answer,
            inbox: self.inbox.clone(),
            cancel,
        }
    }

    /// Cancels the open questions and then the turn, which is abandoned if it outlasts `grace`.
    pub fn cancel(&self, grace: Duration) {
        if self.inbox.cancel_turn(grace) {
            self.client
                .notify("session/cancel", json!({ "sessionId": self.id }));
        }
    }

    /// Returns what the agent says of its controls afterwards.
    pub async fn set(&self, control: &Control, value: &Value) -> Result<ControlsUpdate> {
        let (method, params) = control.setter(value);
        Ok(ControlsUpdate::of(&self.request(method, params).await?))
    }

    /// If nothing else uses its machine, returns once that is gone.
    pub async fn close(self: Arc<Self>) {
        let client = self.client.clone();
        client.stop_listening(&self.inbox);
        if client.can("/sessionCapabilities/close") {
            let grace = client.launcher.agent.close_grace_ms.duration();
            let _ = tokio::time::timeout(grace, self.request("session/close", json!({}))).await;
        }
        drop(self);
        if let Some(last) = Arc::into_inner(client) {
            last.close().await;
        }
    }

    fn request(
        &self,
        method: &str,
        mut params: Value,
    ) -> impl Future<Output = Result<Value>> + use<> {
        params["sessionId"] = self.id.as_str().into();
        self.client.request(method, params)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.client.stop_listening(&self.inbox);
    }
}
