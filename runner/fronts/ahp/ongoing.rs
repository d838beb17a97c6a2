//! What a session has under way: its turn, the agent's questions and its clients' tools.

use std::sync::Arc;
use std::time::Instant;

use ahp_types::state::SessionActiveClient;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::translate::{ClientTool, Translator, is_name_char};
use crate::base::digest;
use crate::network::mcp::{ClientTools, ToolDefinition};
use crate::session::{Permission, Question};

/// The longest name under which a tool is listed. Models take 64 characters, and agents put up to
/// `mcp__host__` in front.
const MAX_NAME: usize = 53;
/// How much of a digest stands in for a client's id.
const CLIENT_DIGEST_CHARS: usize = 8;
/// How much of a tool's name fits behind a whole short digest and `__`.
const MAX_NAME_AFTER_DIGEST: usize = MAX_NAME - 18;

/// A session's running turn.
pub struct Turn {
    pub translator: Translator,
    /// Whether its prompt has been sent. Until then, what the agent says is about an earlier turn.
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

    /// Returns the milliseconds since the turn started.
    pub fn duration(&self) -> i64 {
        self.started
            .elapsed()
            .as_millis()
            .try_into()
            .unwrap_or_default()
    }
}

/// A question that waits for a person's answer.
pub struct OpenQuestion {
    /// The id of its row, or of its input request.
    pub id: String,
    pub kind: QuestionKind,
}

pub enum QuestionKind {
    Permission {
        permission: Box<Permission>,
        /// Whether the person sees the asker's own options.
        has_buttons: bool,
    },
    Input(Question),
}

/// The tools of a session's clients, and the calls to them.
#[derive(Default)]
pub struct Tools {
    pub offered: Vec<ClientTool>,
    pub pending_calls: Vec<PendingCall>,
    /// The offered tools, as the `host` MCP server lists them.
    pub listed: watch::Sender<Vec<ToolDefinition>>,
    /// Signalled whenever the chat has changed, as it does when the agent reports a call.
    pub changed: watch::Sender<()>,
    pub bridged: Option<Arc<ClientTools>>,
}

/// A call that the agent is waiting for a client to run.
pub struct PendingCall {
    pub id: String,
    pub client: String,
    pub result: oneshot::Sender<Value>,
}

impl Tools {
    /// Replaces the offered tools with those that these clients have.
    pub fn offer_from(&mut self, clients: &[SessionActiveClient]) {
        self.offered.clear();
        let mut listed = Vec::new();
        for client in clients {
            for tool in &client.tools {
                let listed_as = listed_name(&client.client_id, &tool.name);
                let is_duplicate = self
                    .offered
                    .iter()
                    .any(|earlier| earlier.listed_as == listed_as);
                if is_duplicate {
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

/// Returns `<clientId>__<name>`. What a model would refuse in that is replaced by a digest.
fn listed_name(client: &str, tool: &str) -> String {
    let is_acceptable = |name: &str| name.len() <= MAX_NAME && name.chars().all(is_name_char);
    let full = format!("{client}__{tool}");
    if is_acceptable(&full) {
        return full;
    }

    let client_digest = &digest::short([client])[..CLIENT_DIGEST_CHARS];
    let shortened = format!("{client_digest}__{tool}");
    if is_acceptable(&shortened) {
        return shortened;
    }

    let allowed = tool.chars().filter(|letter| is_name_char(*letter));
    let start: String = allowed.take(MAX_NAME_AFTER_DIGEST).collect();
    format!("{}__{start}", digest::short([client, tool]))
}
