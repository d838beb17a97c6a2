//! Lets sessions with the same agent, mode and folders share a client, and so a machine.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::client::{Client, Options};
use crate::base::failure::Result;
use crate::base::task::lock;
use crate::gate::{self, Machines};
use crate::machine::Launcher;

/// How long `stop` waits for the gates. A gate that is still building is not waited for. Its
/// machine ends with this process.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// The clients of a front that serves many sessions.
pub struct Pool {
    machines: Arc<dyn Machines>,
    shared: Mutex<HashMap<String, Weak<Client>>>,
    gates: TaskTracker,
    stopped: CancellationToken,
}

impl Pool {
    pub fn new(machines: Arc<dyn Machines>) -> Self {
        let gates = TaskTracker::new();
        let stopped = CancellationToken::new();
        Self {
            machines,
            shared: Mutex::default(),
            gates,
            stopped,
        }
    }

    /// Returns an initialized client, which is shared if a like one is running. `purpose` tells
    /// apart the clients that must not share a machine.
    pub async fn connect(
        &self,
        launcher: Arc<Launcher>,
        gate: gate::Options,
        purpose: &Value,
    ) -> Result<Arc<Client>> {
        let key = json!([launcher.fingerprint()?, launcher.options.mode, purpose]).to_string();
        let client = {
            let mut shared = lock(&self.shared);
            shared.retain(|_, client| client.strong_count() > 0);
            let found = shared.get(&key).and_then(Weak::upgrade);
            // A gate that has died would fail every new session for as long as an old one held it.
            let found = found.filter(|client| !client.outcome.initialized());
            let client = found.unwrap_or_else(|| self.start(launcher, gate));
            shared.insert(key, Arc::downgrade(&client));
            client
        };
        client.initialize().await?;
        Ok(client)
    }

    /// Starts a client that is closed when the pool stops.
    fn start(&self, launcher: Arc<Launcher>, gate: gate::Options) -> Arc<Client> {
        let gate = gate::Options {
            is_served: true,
            ..gate
        };
        let client = Client::start(
            launcher,
            self.machines.clone(),
            Options {
                gate,
                has_forms: true,
            },
        );

        let stopped = self.stopped.clone();
        let hang_up = client.hang_up.clone();
        let outcome = client.outcome.clone();
        self.gates.spawn(async move {
            stopped.run_until_cancelled(outcome.wait()).await;
            hang_up.cancel();
            outcome.wait().await;
        });
        client
    }

    /// Ends every machine.
    pub async fn stop(&self) {
        self.stopped.cancel();
        self.gates.close();
        let _ = tokio::time::timeout(STOP_TIMEOUT, self.gates.wait()).await;
    }
}
