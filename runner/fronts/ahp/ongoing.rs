//! What a session has under way: its turn, the agent's questions and its clients' tools.

use std::sync::Arc;
use std::time::Instant;

use ahp_types::state::SessionActiveClient;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::translate::{ClientTool, Translator};
use crate::base::digest;
use crate::network::mcp::{ClientTools, ToolDefinition};
use crate::session::{Permission, Question};

/// Models take 64 characters, and agents put up to `mcp__host__` in front.
const MAX_NAME: usize = 53;

pub struct Turn {
    pub translator: Translator,
    /// Until its prompt is sent, what the agent says is about an earlier turn.
    pub is_prompted: bool,
    started: Instant,
    _over: DropGuard,
}

impl Turn {
    /// Starts the turn `id`, which cancels `over` when it is dropped.
    pub fn new(id: String, over: CancellationToken) -> Self {
        Self {
            translator: Translator::new(id),
            is_prompted: false,
            started: Instant::now(),
            _over: over.drop_guard(),
        }
    }

    pub fn duration(&self) -> i64 {
        self.started
            .elapsed()
            .as_millis()
            .try_into()
            .unwrap_or_default()
    }
}

pub struct Asked {
    /// The id of its row, or of its input request.
    pub id: String,
    pub kind: Kind,
}

pub enum Kind {
    Permission {
        permission: Box<Permission>,
        /// Whether the person sees the asker's own options.
        has_buttons: bool,
    },
    Input(Question),
}

#[derive(Default)]
pub struct Tools {
    pub offered: Vec<ClientTool>,
    pub pending_calls: Vec<PendingCall>,
    pub listed: watch::Sender<Vec<ToolDefinition>>,
    /// Told whenever the chat has moved, as it does when the agent reports a call.
    pub moved: watch::Sender<()>,
    pub bridged: Option<Arc<ClientTools>>,
}

/// A call that the agent is waiting for a client to run.
pub struct PendingCall {
    pub id: String,
    pub client: String,
    pub result: oneshot::Sender<Value>,
}

impl Tools {
    pub fn follow(&mut self, clients: &[SessionActiveClient]) {
        self.offered.clear();
        let mut listed = Vec::new();
        for client in clients {
            for tool in &client.tools {
                let listed_as = listed_name(&client.client_id, &tool.name);
                if self
                    .offered
                    .iter()
                    .any(|earlier| earlier.listed_as == listed_as)
                {
                    continue;
                }
                let mut definition = json!(tool);
                definition["name"] = listed_as.as_str().into();
                if !definition["inputSchema"].is_object() {
                    definition["inputSchema"] = json!({ "type": "object", "properties": {} });
                }
                let name = tool.name.clone();
                listed.push(ToolDefinition {
                    own_name: name.clone(),
                    definition,
                });
                self.offered.push(ClientTool {
                    client: client.client_id.clone(),
                    name,
                    listed_as,
                });
            }
        }
        if *self.listed.borrow() != listed {
            self.listed.send_replace(listed);
        }
    }
}

/// `<clientId>__<name>`. What a model would refuse in that is replaced by a digest.
fn listed_name(client: &str, tool: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let short = &digest::short([client])[..8];
    let mut spellings = [format!("{client}__{tool}"), format!("{short}__{tool}")].into_iter();
    spellings
        .find(|name| name.len() <= MAX_NAME && name.chars().all(is_plain))
        .unwrap_or_else(|| {
            let start: String = tool
                .chars()
                .filter(|c| is_plain(*c))
                .take(MAX_NAME - 18)
                .collect();
            format!("{}__{start}", digest::short([client, tool]))
        })
}
