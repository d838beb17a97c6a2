//! The hosts of `@npm` and the other groups.
//!
//! No registry's address is written here: the clients know theirs, and companies replace them. So
//! each client that the machine has fetches one small package, in a second machine that has the
//! same programs and settings but no folder and no state, and the hosts that it calls are kept.

mod clients;
mod discovery;
pub mod downloads;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use clients::CLIENTS;
use discovery::{CLIENT_TIMEOUT, HostDiscovery, Retry};

use super::{Launcher, Toolchains};
use crate::base::allow_entry::Ecosystem;
use crate::base::host::{Destination, Host};
use crate::base::task::{self, Task, lock};
use crate::config::registries::{Registries, Settings};
use crate::network::egress::Call;

/// How long a question waits to learn whether it can offer the group.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Decides, for one machine, which hosts belong to the groups.
pub struct Groups {
    registries: Arc<Registries>,
    discovery: Arc<HostDiscovery>,
    /// The runs of clients, which end when this is dropped.
    running: Mutex<Vec<Task>>,
}

impl Groups {
    pub fn new(launcher: Arc<Launcher>, registries: Arc<Registries>) -> Self {
        Self {
            discovery: Arc::new(HostDiscovery::new(launcher, registries.clone())),
            registries,
            running: Mutex::default(),
        }
    }

    /// Adds the clients of the sets that the machine has used to those that are run.
    pub fn set_toolchains(&self, toolchains: &Arc<Toolchains>) {
        self.discovery.set_toolchains(toolchains);
    }

    /// Returns whether a question about the call can offer `@packages`.
    pub async fn may_offer(&self, call: &Call) -> bool {
        let host = &call.destination;
        let is_configured = self.registries.hosts().any(|own| own == host);
        if is_configured || downloads::hold(call, &Ecosystem::ALL) {
            return true;
        }

        // No client's default is an address or on loopback.
        let may_be_default = matches!(&host.host, Host::Name(name) if name.contains('.'));
        if !may_be_default {
            return false;
        }
        let discover = self.discover(host, &Ecosystem::ALL, Retry::Never);
        tokio::time::timeout(QUESTION_TIMEOUT, discover)
            .await
            .unwrap_or(false)
    }

    /// Returns whether the call is to a host or an address of one of these groups.
    pub async fn hold(&self, call: &Call, ecosystems: &[Ecosystem]) -> bool {
        let host = &call.destination;
        let is_configured = ecosystems
            .iter()
            .filter_map(|ecosystem| self.registries.0.get(ecosystem))
            .flat_map(Settings::hosts)
            .any(|own| own == host);
        if is_configured || downloads::hold(call, ecosystems) {
            return true;
        }
        if self.discover(host, ecosystems, Retry::IfFailed).await {
            return true;
        }

        // A project's wrapper, such as `gradlew`, can be quicker than the install of the client
        // that shows its hosts.
        let Some(toolchains) = self.discovery.toolchains() else {
            return false;
        };
        let clients = CLIENTS.values().filter(|client| client.is_of(ecosystems));
        let tools: Vec<_> = clients.map(|client| &*client.tool).collect();
        let installed =
            tokio::time::timeout(CLIENT_TIMEOUT, toolchains.wait_for_installs(&tools)).await;
        installed.is_ok() && self.discover(host, ecosystems, Retry::IfFailed).await
    }

    /// Returns whether a client of these groups calls `host`. It runs those that have not answered.
    async fn discover(&self, host: &Destination, ecosystems: &[Ecosystem], retry: Retry) -> bool {
        if let Err(failure) = self.discovery.load_answers().await {
            discovery::warn_of(&failure);
            return false;
        }
        let due = self.discovery.claim_due_clients(host, ecosystems, retry);
        if !due.is_empty() {
            let run = Box::pin(self.discovery.clone().run(due));
            lock(&self.running).push(task::spawn(run));
        }
        self.discovery.wait_for(host, ecosystems).await
    }
}
