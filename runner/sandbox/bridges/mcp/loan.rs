//! Tools that a front in this process lends to one session's `host` server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::base::secret;
use crate::base::task::lock;

/// Takes a tool's name, its arguments and the request's `_meta`, and gives MCP's result.
type Caller = Box<dyn Fn(String, Value, Value) -> BoxFuture<'static, Value> + Send + Sync>;

pub struct Loan {
    pub tools: watch::Receiver<Vec<LentTool>>,
    pub call: Caller,
}

#[derive(Clone, PartialEq)]
pub struct LentTool {
    /// As its lender knows it.
    pub own_name: String,
    /// As MCP lists it.
    pub definition: Value,
}

/// Lets a loan cross the gate, which carries only JSON, as an entry of `mcpServers`.
#[derive(Default)]
pub struct Loans(Mutex<HashMap<String, Weak<Loan>>>);

impl Loans {
    pub fn entry_for(&self, loan: &Arc<Loan>) -> Value {
        let (mut loans, key) = (lock(&self.0), secret::random_hex::<16>());
        loans.retain(|_, loan| loan.strong_count() > 0);
        loans.insert(key.clone(), Arc::downgrade(loan));
        json!({ "loan": key })
    }

    pub fn named_by(&self, entry: &Value) -> Option<Arc<Loan>> {
        lock(&self.0).get(entry["loan"].as_str()?)?.upgrade()
    }
}
