//! A live folder on an engine: its workspace, and the mirror that runs for as long as a machine
//! does.
//!
//! `driver` hears of changes and decides when a cycle runs. `syncer` runs one: the files by
//! [`crate::workspace::ops::mirror`], and then each repository in `git_dirs`.

mod driver;
mod git_dirs;
mod mounts;
mod opening;
mod syncer;
mod words;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use driver::Driver;
pub use driver::{Access, Barrier};
pub(super) use mounts::LiveMounts;
pub use mounts::note_unshared;
use syncer::{MirrorStatus, Syncer};

use super::Handle;
use super::live_git::Need;
use crate::base::failure::{Context, Result};
use crate::base::task::{Task, lock};
use crate::link::Link;
use crate::workspace::fs::RelPath;
use crate::workspace::history::Presence;
use crate::workspace::ops::mirror::{Round, Wait};

/// One live folder of one machine.
pub struct LiveFolder {
    pub handle: Handle,
    /// A new workspace stays locked until it has been filled.
    held: Option<Handle>,
    /// An older one is read while its machine starts.
    reading: Option<Task>,
    status: Arc<Mutex<MirrorStatus>>,
    /// There is none for a machine that cannot write the workspace, or that no session has yet.
    driver: Option<(Barrier, Task)>,
    presence: Mutex<Option<Presence>>,
    /// The person's dependency folders that would not serve a machine.
    foreign: BTreeSet<RelPath>,
}

impl LiveFolder {
    /// Makes the workspace ready for an agent to start in. If this `stays`, it is mirrored from now
    /// on, through the machine with this id.
    pub async fn start(&mut self, link: &Link, machine: &str, stays: bool) -> Result<()> {
        let first = self.first_handle().await;
        if stays {
            let entered = self.handle.stored.enter(machine, false);
            let entered = entered.context(|| format!("cannot enter {}", self.handle.title()))?;
            *lock(&self.presence) = Some(entered);
        }
        let driver = Driver::new(self.handle.clone(), link.clone(), self.syncer());
        let running = driver.start(first).await?;
        self.driver = stays.then_some(running);
        Ok(())
    }

    /// Brings the workspace up to date through a helper, for a machine that only reads it.
    pub async fn refresh(&mut self) -> Result<()> {
        let first = self.first_handle().await;
        first.mirror_by_helper(self.syncer()).await
    }

    async fn first_handle(&mut self) -> Handle {
        if let Some(reading) = self.reading.take() {
            drop(reading.await);
        }
        self.held.take().unwrap_or_else(|| self.handle.clone())
    }

    fn syncer(&self) -> Syncer {
        // The packages of another system, or of another computer's, would not load.
        let is_same_platform = cfg!(target_os = "linux") && self.handle.is_on_local_engine();
        let foreign = is_same_platform.then(|| self.foreign.clone());
        Syncer::new(&self.handle, self.status.clone(), foreign)
    }

    /// Returns the way to wait until all that is pending has crossed.
    pub fn barrier(&self) -> Option<Barrier> {
        self.driver.as_ref().map(|(barrier, _)| barrier.clone())
    }

    /// Lets all that is pending cross, where a turn begins or ends. `link` leads to the machine.
    pub async fn pass_boundary(&self, own_turn: Option<u64>, link: &Link) -> Result<()> {
        let round = Round {
            is_boundary: true,
            own_turn,
            ..Round::default()
        };
        if let Some((barrier, _)) = &self.driver {
            return barrier.pass(round).await;
        }
        self.handle.mirror_by_helper(self.syncer()).await?;
        let outer = lock(&self.status).outer_repository.clone();
        let Some(git_dir) = outer else { return Ok(()) };
        let checked_out = git_dir.check_out_for_reading(link).await;
        checked_out.context(|| format!("cannot check out what is around {}", self.handle.title()))
    }

    /// Delivers what is left while the machine still runs. Without that, the next command does.
    pub async fn leave(&self, link: &Link) {
        if lock(&self.presence).take().is_some()
            && let Err(failure) = self.pass_boundary(None, link).await
        {
            tracing::debug!("{failure}");
        }
        if let Some((_, task)) = &self.driver {
            task.abort();
        }
    }

    /// Returns the sentences that the person has not been given yet.
    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.status).notices)
    }

    /// Returns sentences on how the workspace differs from the folder for as long as this machine
    /// runs, and whether it needs git-lfs.
    pub fn limits(&self) -> (Vec<String>, bool) {
        let status = lock(&self.status);
        let mut limits = status.git_limits.clone();
        limits.extend(self.handle.describe_bulk(&status.bulk));
        (limits, status.has_lfs)
    }

    pub fn hook_needs(&self) -> BTreeSet<Need> {
        lock(&self.status).hook_needs.clone()
    }

    /// Returns sentences on what does not cross now.
    pub fn describe_waiting(&self) -> Vec<String> {
        self.handle.describe_waiting(&lock(&self.status).waiting)
    }

    /// Returns what the agent has to know of that.
    pub fn news_for_agent(&self) -> Option<String> {
        words::for_agent(&lock(&self.status).waiting)
    }

    /// Lists the changes that wait for a yes.
    pub fn held(&self) -> Vec<RelPath> {
        let status = lock(&self.status);
        let waiting = status.waiting.iter();
        let held = waiting.filter(|(_, wait)| matches!(wait, Wait::Held(_)));
        held.map(|(path, _)| path.clone()).collect()
    }
}
