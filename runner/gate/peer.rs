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

/// One machine's agent, and the queues that lead to it.
pub struct Peer {
    /// What tells it from the other peers of this gate.
    pub number: u64,
    pub folders: Folders,
    /// The launcher with the settings of those folders.
    pub launcher: Arc<Launcher>,
    pub stdin: Outbox,
    /// The editor's calls, which its supervisor passes on.
    pub jobs: mpsc::UnboundedSender<Job>,
    pub state: Mutex<PeerState>,
    /// The image guard. Only an untrusted folder's agent has one, if the front draws Markdown.
    pub images: Option<Mutex<ImageGuard>>,
    pub activities: Mutex<Activities>,
    /// Notified whenever a request is answered or a session leaves.
    pub work_finished: Notify,
}

/// How far a peer's machine and agent have got.
pub enum PeerState {
    Starting,
    Ready {
        init_response: Value,
    },
    /// It has ended. The cause leaves out the agent's stderr.
    Ended {
        cause: String,
    },
}

/// A call of the editor's, under the ids that the agent knows.
pub struct Job {
    pub call: Call,
    pub extra: Map<String, Value>,
    /// Its share of the editor's backlog.
    pub share: Option<Share>,
    /// The session that it names, as the editor knows it.
    pub session: Option<String>,
}

impl Peer {
    pub fn state(&self) -> MutexGuard<'_, PeerState> {
        lock(&self.state)
    }

    /// Notes why the peer ended, unless it has a cause already.
    pub fn end(&self, cause: &impl ToString) {
        let mut state = self.state();
        if !matches!(*state, PeerState::Ended { .. }) {
            *state = PeerState::Ended {
                cause: cause.to_string(),
            };
        }
    }

    pub fn enqueue(&self, job: Job) {
        drop(self.jobs.send(job));
    }

    /// Returns whether the agent is ready and has the capability. See [`has_capability`].
    pub fn can(&self, capability: &str) -> bool {
        match &*self.state() {
            PeerState::Ready { init_response } => has_capability(init_response, capability),
            _ => false,
        }
    }
}

/// Returns whether an answer to `initialize` has the capability at this JSON pointer below
/// `agentCapabilities`.
pub fn has_capability(init_response: &Value, pointer: &str) -> bool {
    let found = init_response["agentCapabilities"].pointer(pointer);
    found.is_some_and(|found| found.is_object() || *found == true)
}
