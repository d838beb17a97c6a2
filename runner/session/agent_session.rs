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

/// The silence after which a replay counts as over. Some agents answer `session/load` first and
/// replay afterwards.
const REPLAY_SILENCE: Duration = Duration::from_millis(300);
/// How many times that silence is waited for at most.
const MAX_REPLAY_WAITS: u32 = 100;

/// How a session is opened. All but `New` have the agent's id of an earlier session.
#[derive(Clone, Copy)]
pub enum Opening<'a> {
    New,
    Fork(&'a str),
    /// The agent replays the session's history to the listener.
    Load(&'a str),
    Resume(&'a str),
}

/// An open session, through which a front sends prompts and sets controls.
pub struct Session {
    pub id: String,
    pub client: Arc<Client>,
    inbox: Arc<Inbox>,
}

impl<'a> Opening<'a> {
    /// Returns the agent's way back into a session. If it has both, `wants_history` chooses.
    pub fn again(client: &Client, id: &'a str, wants_history: bool) -> Option<Self> {
        let can_load = client.can("/loadSession");
        let can_resume = client.can("/sessionCapabilities/resume");
        if can_load && (wants_history || !can_resume) {
            Some(Self::Load(id))
        } else if can_resume {
            Some(Self::Resume(id))
        } else {
            None
        }
    }
}

impl Session {
    /// Opens a session, and returns it with the controls that the agent gave it. The first of
    /// `folders` is the working directory.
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
        let (method, earlier) = match how {
            Opening::New => ("session/new", None),
            Opening::Fork(id) => ("session/fork", Some(id)),
            Opening::Load(id) => ("session/load", Some(id)),
            Opening::Resume(id) => ("session/resume", Some(id)),
        };
        if let Some(id) = earlier {
            params["sessionId"] = id.into();
        }

        let opened = if let Opening::Load(id) | Opening::Resume(id) = how {
            id.clone_into(&mut session.id);
            client.listen(id, session.inbox.clone());
            client.request(method, params).await?
        } else {
            let opened = client
                .request_with_inbox(method, params, Some(session.inbox.clone()))
                .await?;
            let id = opened["sessionId"].as_str();
            let id = id.ok_or_else(|| Failure::new("the agent gave no session id"))?;
            id.clone_into(&mut session.id);
            opened
        };
        if matches!(how, Opening::Load(_)) {
            session.wait_for_replay().await;
        }
        Ok((session, Controls::of(&opened)))
    }

    /// Waits until the agent has stopped replaying the session's history.
    async fn wait_for_replay(&self) {
        self.inbox.take_activity();
        for _ in 0..MAX_REPLAY_WAITS {
            tokio::time::sleep(REPLAY_SILENCE).await;
            if !self.inbox.take_activity() {
                break;
            }
        }
    }

    /// Sets who answers the agent's permission requests. Until this is called, a person answers
    /// every permission request.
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

    /// Sets a control, and returns what the agent says of its controls afterwards.
    pub async fn set(&self, control: &Control, value: &Value) -> Result<ControlsUpdate> {
        let (method, params) = control.setter(value);
        Ok(ControlsUpdate::of(&self.request(method, params).await?))
    }

    /// Closes the session. If nothing else uses its machine, returns once that is gone.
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
