//! An Agent Host Protocol host, whose every session runs in a machine.
//!
//! All that clients can see is one [`HostState`] behind one lock, which is never held across an
//! `await`. It changes only by actions, which go through the protocol's own reducers and then to
//! the `hub`. What has to wait for a machine does so in a task, and takes the lock between steps.

#![allow(
    clippy::redundant_closure_for_method_calls,
    reason = "a path fixes the lifetime of `LockedSession`"
)]

mod agents;
mod builder;
mod chat;
mod client_tools;
mod commands;
mod config_sync;
mod dispatch;
mod hub;
mod listing;
mod ongoing;
mod opening;
#[cfg(test)]
mod panic_tests;
mod questions;
mod records;
mod resources;
mod rpc;
mod session;
mod socket;
mod store;
mod subscribe;
#[cfg(test)]
mod tests;
mod translate;
mod turn;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio_util::sync::CancellationToken;

pub use builder::{Agent, Builder, Error, Host};
pub use store::token;

use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::spelling::real_path;
use crate::base::task::{self, lock};
use crate::config::record::Catalog;
use crate::folders::Folder;
use crate::machine::{self, Launcher};
use crate::session::Pool;

/// The port on which `serve` listens unless it is given another.
pub const DEFAULT_PORT: u16 = 9187;

/// What a host is given at its start.
pub struct Settings {
    pub home: Home,
    /// The only folders that clients can look into or start a session in.
    pub folders: Vec<PathBuf>,
    pub machine: machine::Options,
    /// Stands in for the `image` of every record.
    pub image: Option<String>,
    /// The only agents to serve, each with its record if that is not the runner's. Empty: all.
    pub agents: BTreeMap<String, Option<String>>,
}

/// What all of a host's tasks share.
struct Core {
    settings: Settings,
    folders: Vec<Folder>,
    state: Mutex<HostState>,
    store: store::Store,
    pool: Pool,
    /// Lets one task at a time read or write the records, so that no older reading wins.
    records: tokio::sync::Mutex<()>,
    stopped: CancellationToken,
}

/// All that clients can see, and what is under way for them.
#[derive(Default)]
struct HostState {
    hub: hub::Hub,
    agents: agents::Agents,
    listings: HashMap<String, listing::Listing>,
    sessions: HashMap<String, session::ServedSession>,
}

impl Core {
    fn state(&self) -> MutexGuard<'_, HostState> {
        lock(&self.state)
    }

    /// Runs `work` until it ends or the host does.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(work));
    }

    /// Opens the catalog, with the host's own image and records laid over it. It blocks on the
    /// disk.
    fn catalog(&self) -> Result<Catalog> {
        let mut catalog = Catalog::open(&self.settings.home)?;
        catalog.image.clone_from(&self.settings.image);
        for (id, record) in &self.settings.agents {
            if let Some(record) = record {
                catalog.given.insert(id.clone(), record.clone());
            }
        }
        Ok(catalog)
    }

    /// Reads the record afresh, for a machine that works in `folder`.
    async fn launcher(self: &Arc<Self>, id: &str, folder: Option<&str>) -> Result<Arc<Launcher>> {
        let core = self.clone();
        let id = id.to_owned();
        let folder = folder.map(PathBuf::from);
        task::blocking(move || {
            let catalog = core.catalog()?;
            let agent = catalog.agent(&id)?;
            // A named folder is mounted whole, so a session below one must not name it.
            let real = folder.and_then(|folder| real_path(&folder).ok());
            let named = core
                .folders
                .iter()
                .find(|served| real.as_deref() == Some(Path::new(&served.path)));
            let options = machine::Options {
                folder: named.cloned(),
                ..core.settings.machine.clone()
            };
            Ok(Launcher::new(catalog.home, catalog.vault, agent, options))
        })
        .await
    }
}

/// Returns the time as AHP writes it.
fn now() -> String {
    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string()
}
