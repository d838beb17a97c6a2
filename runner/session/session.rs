//! One open session on a [`Connection`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Connection, Listener};
use crate::base::failure::{Failure, Result};

/// Some agents answer `session/load` first and replay afterwards. They are done after this silence.
const REPLAY_SILENCE: Duration = Duration::from_millis(300);
const MAX_SILENCES: u32 = 100;

pub enum Opening<'a> {
    New,
    Fork(&'a str),
    /// The agent replays the session's history to the listener.
    Load(&'a str),
    Resume(&'a str),
}

pub struct Session {
    pub id: String,
    pub connection: Arc<Connection>,
    listener: Listener,
}

impl Connection {
    /// The way back into a session that needs no replay, or else the one that has it.
    pub fn reopening<'a>(&self, id: &'a str) -> Option<Opening<'a>> {
        if self.can("/sessionCapabilities/resume") {
            Some(Opening::Resume(id))
        } else {
            self.can("/loadSession").then_some(Opening::Load(id))
        }
    }

    /// `params` has the folders and the MCP servers. Returns the agent's answer too.
    pub async fn open(
        self: &Arc<Self>,
        how: &Opening<'_>,
        mut params: Value,
        listener: Listener,
    ) -> Result<(Session, Value)> {
        let has_heard = Arc::new(AtomicBool::new(true));
        let heard = has_heard.clone();
        let listener: Listener = Arc::new(move |incoming| {
            heard.store(true, Ordering::Relaxed);
            listener(incoming)
        });
        let mut session = Session { id: String::new(), connection: self.clone(), listener };
        let (method, named) = match how {
            Opening::New => ("session/new", None),
            Opening::Fork(id) => ("session/fork", Some(*id)),
            Opening::Load(id) => ("session/load", Some(*id)),
            Opening::Resume(id) => ("session/resume", Some(*id)),
        };
        if let Some(id) = named {
            params["sessionId"] = id.into();
        }

        let opened = if let Opening::Load(id) | Opening::Resume(id) = how {
            session.id = (*id).to_owned();
            self.listen(id, session.listener.clone());
            self.request(method, &params).await?
        } else {
            let opened = self.ask(method, &params, Some(session.listener.clone())).await?;
            let id = opened["sessionId"].as_str();
            id.ok_or_else(|| Failure::new("the agent gave no session id"))?
                .clone_into(&mut session.id);
            opened
        };
        if matches!(how, Opening::Load(_)) {
            for _ in 0..MAX_SILENCES {
                has_heard.store(false, Ordering::Relaxed);
                tokio::time::sleep(REPLAY_SILENCE).await;
                if !has_heard.load(Ordering::Relaxed) {
                    break;
                }
            }
        }
        Ok((session, opened))
    }
}

impl Session {
    /// Sends at once, with the session's id added to `params`.
    pub fn request(
        &self,
        method: &str,
        mut params: Value,
    ) -> impl Future<Output = Result<Value>> + use<> {
        params["sessionId"] = self.id.as_str().into();
        self.connection.request(method, &params)
    }

    pub fn cancel(&self) {
        self.connection.notify("session/cancel", &json!({ "sessionId": self.id }));
    }

    /// If nothing else uses its machine, returns once that is gone.
    pub async fn close(self: Arc<Self>) {
        let connection = self.connection.clone();
        connection.stop_listening(&self.listener);
        if connection.can("/sessionCapabilities/close") {
            let grace = connection.launcher.agent.close_grace_ms.duration();
            let _ = tokio::time::timeout(grace, self.request("session/close", json!({}))).await;
        }
        drop(self);
        let ended = Arc::into_inner(connection).map(|last| last.ended.clone());
        if let Some(ended) = ended {
            ended.cancelled().await;
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connection.stop_listening(&self.listener);
    }
}
