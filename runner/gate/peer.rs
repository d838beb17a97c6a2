//! One machine's agent, as the routing table knows it.

use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Map, Value};
use tokio::sync::{Notify, mpsc};

use super::activity::Activities;
use super::jsonrpc::{Call, Outbox, Share};
use super::policy::ImageGuard;
use crate::base::task::lock;
use crate::folders::Folders;
use crate::machine::Launcher;

pub struct Peer {
    pub number: u64,
    pub folders: Folders,
    /// It has the settings of those folders.
    pub launcher: Arc<Launcher>,
    pub stdin: Outbox,
    pub jobs: mpsc::UnboundedSender<Job>,
    pub life: Mutex<Life>,
    /// Only an untrusted folder's agent has one, and only if the front draws Markdown.
    pub images: Option<Mutex<ImageGuard>>,
    pub activities: Mutex<Activities>,
    /// It is told whenever a request is answered or a session leaves.
    pub work_finished: Notify,
}

pub enum Life {
    Starting,
    Ready {
        init_response: Value,
    },
    /// The cause leaves out the agent's stderr.
    Ended {
        cause: String,
    },
}

/// A call of the editor's, under the ids that the agent knows.
pub struct Job {
    pub call: Call,
    pub extra: Map<String, Value>,
    pub share: Option<Share>,
    /// The session that it names, as the editor knows it.
    pub session: Option<String>,
}

impl Peer {
    pub fn life(&self) -> MutexGuard<'_, Life> {
        lock(&self.life)
    }

    /// Notes why the peer ended, unless it has a cause already.
    pub fn end(&self, cause: &impl ToString) {
        let mut life = self.life();
        if !matches!(*life, Life::Ended { .. }) {
            *life = Life::Ended {
                cause: cause.to_string(),
            };
        }
    }

    pub fn enqueue(&self, job: Job) {
        drop(self.jobs.send(job));
    }

    pub fn can(&self, capability: &str) -> bool {
        match &*self.life() {
            Life::Ready { init_response } => has_capability(init_response, capability),
            _ => false,
        }
    }
}

/// Whether an answer to `initialize` has the capability at this pointer below `agentCapabilities`.
pub fn has_capability(init_response: &Value, pointer: &str) -> bool {
    let found = init_response["agentCapabilities"].pointer(pointer);
    found.is_some_and(|found| found.is_object() || *found == true)
}
