//! The private copies that one machine has.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::task::lock;
use crate::config::record::Agent;
use crate::engine::Engine;
use crate::folders::Folders;
use crate::link::Link;
use crate::volumes::layout::Layout;
use crate::volumes::{Handle, Opening};
use crate::workspace::history::Presence;
use crate::workspace::worktree::LeftOut;

/// A machine's end waits this long for its last snapshot. Without one, the next command takes it.
const LAST_SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(3);

/// The private copies that one machine has.
#[derive(Default)]
pub struct Copies {
    /// Each copy, with what was left out of it.
    pub all: Vec<(Handle, LeftOut)>,
    /// Those to bring up to date once the machine runs.
    behind: Vec<Opening>,
    /// Their locks, which keep them from being discarded until a machine has them.
    held: Vec<Handle>,
    /// One for each copy, once the machine may change them.
    presences: Mutex<Vec<Presence>>,
    /// What the sync at the start had to say, kept until a session can be told.
    notices: Mutex<Vec<String>>,
}

impl Copies {
    /// Opens the copies, and adds their mounts to `layout`.
    ///
    /// They stay locked until [`Copies::catch_up`].
    pub async fn open(
        engine: &Engine,
        home: &Home,
        agent: &Agent,
        folders: &Folders,
        layout: &mut Layout,
    ) -> Result<Self> {
        let mut copies = Self::default();
        if !folders.is_copy {
            return Ok(copies);
        }
        for folder in folders.outermost() {
            let opening =
                Opening::begin(engine, home, agent, folder, folders.task.as_deref()).await?;
            let held = opening.held.clone();
            for mount in held.mounts(folders.is_read_only) {
                layout.add(mount);
            }
            copies
                .all
                .push((held.released().for_session(), opening.left_out()));
            if opening.is_unfilled || folders.is_read_only {
                let notices = opening.finish(None).await?;
                lock(&copies.notices).extend(notices);
            } else {
                copies.behind.push(opening);
            }
            if !layout.private.is_empty() && Path::new(folders.main()).starts_with(folder) {
                held.make_folders(layout.private.clone()).await?;
            }
            copies.held.push(held);
        }
        Ok(copies)
    }

    pub fn handles(&self) -> impl Iterator<Item = &Handle> {
        self.all.iter().map(|(copy, _)| copy)
    }

    /// Brings the copies up to date through the running machine, and releases their locks.
    pub async fn catch_up(&mut self, link: &Link) -> Result<()> {
        for opening in self.behind.drain(..) {
            let notices = opening.finish(Some(link)).await?;
            lock(&self.notices).extend(notices);
        }
        self.held.clear();
        Ok(())
    }

    /// Syncs the copies, and returns the notices that no session has had yet.
    ///
    /// `link` must be able to write the copies.
    pub async fn sync(&self, link: Option<&Link>) -> Result<Vec<String>> {
        for copy in self.handles() {
            for notice in copy.sync(link).await? {
                let mut notices = lock(&self.notices);
                if !notices.contains(&notice) {
                    notices.push(notice);
                }
            }
        }
        Ok(std::mem::take(&mut lock(&self.notices)))
    }

    /// Notes that the machine with this id may change the copies from now on.
    pub fn enter(&self, machine: &str, is_shell: bool) -> Result<()> {
        let mut presences = lock(&self.presences);
        for copy in self.handles().skip(presences.len()) {
            let entered = copy.stored.enter(machine, is_shell);
            presences.push(entered.context(|| format!("cannot enter {}", copy.title()))?);
        }
        Ok(())
    }

    /// Takes a last snapshot of each copy, so that no later command needs a machine to read it.
    pub async fn leave(&self, link: &Link) {
        if std::mem::take(&mut *lock(&self.presences)).is_empty() {
            return;
        }
        for copy in self.handles() {
            let snapshot = copy.refresh(Some(link));
            if let Ok(Err(failure)) = tokio::time::timeout(LAST_SNAPSHOT_TIMEOUT, snapshot).await {
                tracing::debug!("{failure}");
            }
        }
    }
}
