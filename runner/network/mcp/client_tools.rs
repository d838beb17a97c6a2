//! Tools that a front in this process adds to one session's `host` server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::base::secret;
use crate::base::task::lock;

const KEY_BYTES: usize = 16;

/// What runs a tool. It takes the tool's name, its arguments and the request's `_meta`, and gives
/// MCP's result.
type Caller = Box<dyn Fn(String, Value, Value) -> BoxFuture<'static, Value> + Send + Sync>;

/// The tools that a session's clients offer, and the way to call them.
pub struct ClientTools {
    pub tools: watch::Receiver<Vec<ToolDefinition>>,
    pub call: Caller,
}

/// One tool of a client's.
#[derive(Clone, PartialEq)]
pub struct ToolDefinition {
    /// The name that its client gave it.
    pub own_name: String,
    /// The tool as MCP lists it.
    pub definition: Value,
}

/// Lets a set of tools cross the gate, which carries only JSON, as an entry of `mcpServers`.
#[derive(Default)]
pub struct ClientToolRegistry(Mutex<HashMap<String, Weak<ClientTools>>>);

impl ClientToolRegistry {
    /// Registers a set of tools for as long as it lives, and returns the entry that names it.
    pub fn entry_for(&self, client_tools: &Arc<ClientTools>) -> Value {
        let mut registered = lock(&self.0);
        let key = secret::random_hex::<KEY_BYTES>();
        registered.retain(|_, tools| tools.strong_count() > 0);
        registered.insert(key.clone(), Arc::downgrade(client_tools));
        json!({ "clientTools": key })
    }

    /// Returns the tools that an entry of `mcpServers` names, if they are still there.
    pub fn named_by(&self, entry: &Value) -> Option<Arc<ClientTools>> {
        lock(&self.0).get(entry["clientTools"].as_str()?)?.upgrade()
    }
}
