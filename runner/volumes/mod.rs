//! Workspaces on an engine: the volume of each, and the machines through which it is reached.
//!
//! A [`Handle`] takes a workspace's lock, gives an operation both of its sides, and runs it on a
//! thread of its own. A machine is started only if the operation turns out to need one.

mod branch;
mod bundle;
mod cache;
mod connection;
mod hand_over;
mod idle_watch;
pub mod layout;
mod listing;
mod live;
pub mod live_git;
mod opening;
mod removal;
mod repositories;
mod review;
mod shared;
mod turns;
mod uncommitted;
mod undo;
mod watch;
mod words;

use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

pub use branch::Branched;
use cache::Cache;
use connection::Connection;
pub use connection::Reach;
pub use hand_over::hand_over;
use idle_watch::IdleWatch;
pub use listing::{all, copies, upgrade_live};
use live::LiveMounts;
pub use live::{Access, Barrier, LiveFolder, note_unshared};
pub use opening::{Opening, lacking_env};
pub use removal::{remove_expired, remove_expired_daily};
use repositories::RealRepositories;
pub use undo::undo;
pub use words::{describe_ignored, describe_undo};

use super::engine::{Engine, Volume};
use super::folders::Task;
use crate::base::blocking::{self, Waiter};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::lock;
use crate::base::text::{self, quoted};
use crate::config::record::{Agent, Catalog};
use crate::engine::plan::Mount;
use crate::workspace::history::{
    About, History, Log, Side, Status, StoredWorkspace, Workspace, upgrade,
};
use crate::workspace::ops::{self, Sides};
use crate::workspace::worktree::{FolderInfo, HostWorktree, IndexCache, VolumeWorktree};

/// The patterns that a yes to the question about `.env` stands for.
const ENV_FILES: &[u8] = b".env\n.env.*\n";

/// One workspace, which need not be open.
#[derive(Clone)]
pub struct Handle {
    pub stored: StoredWorkspace,
    /// One that has been removed has none.
    volume: Option<(Engine, Volume)>,
    /// With none, the record is read when it is needed.
    agent: Option<Arc<Agent>>,
    index: IndexCache,
    /// The workspace's lock, if the caller holds it across several operations.
    held: Option<Arc<File>>,
    /// What a live workspace's machines mount beside its volume.
    live: Arc<LiveMounts>,
    /// Only a session has one, since it keeps the history from being removed.
    cache: Option<Cache>,
    /// Only a session's copy has these watches.
    idle_watch: Option<IdleWatch>,
}

/// The right to change a copy's files, or to take them for finished. One has it at a time, and
/// takes it before the workspace's own lock.
#[derive(Debug)]
pub struct TurnLock {
    _file: File,
}

impl Handle {
    /// Returns a handle that reaches the folder alone.
    pub fn without_volume(stored: StoredWorkspace) -> Self {
        Self {
            stored,
            volume: None,
            agent: None,
            index: IndexCache::default(),
            held: None,
            live: Arc::default(),
            cache: None,
            idle_watch: None,
        }
    }

    /// Returns the handle that a new workspace of `agent`'s would have, with no volume yet.
    fn draft(home: &Home, agent: &Agent, folder: &str, about: About) -> Result<Self> {
        let history = History::of(home, folder);
        let stored = StoredWorkspace {
            history: history.context(|| format!("cannot open the history of {folder}"))?,
            name: String::new(),
            about: About {
                agent: agent.id.to_string(),
                ..about
            },
        };
        Ok(Self::without_volume(stored).for_agent(agent))
    }

    /// Returns a handle that remembers from one operation to the next what spares a session work.
    #[must_use]
    pub fn for_session(self) -> Self {
        Self {
            cache: Some(Cache::default()),
            idle_watch: (!self.is_live()).then(IdleWatch::default),
            ..self
        }
    }

    fn for_agent(self, agent: &Agent) -> Self {
        Self {
            agent: Some(agent.in_folder(self.top()).clone().into()),
            ..self
        }
    }

    pub fn top(&self) -> &Path {
        self.stored.history.top()
    }

    pub fn home(&self) -> &Home {
        &self.stored.history.home
    }

    pub fn record(&self) -> &str {
        &self.stored.about.agent
    }

    pub fn task(&self) -> Option<&str> {
        self.stored.about.task.as_deref()
    }

    pub fn log(&self) -> Log {
        self.stored.history.log()
    }

    pub fn is_live(&self) -> bool {
        self.stored.about.is_live
    }

    /// Fails for a live workspace, which has no use for `what`.
    pub fn require_copy(&self, what: &str) -> Result<()> {
        if !self.is_live() {
            return Ok(());
        }
        let message = format!(
            "{} is live, and only a copy has {what}",
            self.top().display()
        );
        let hint = format!("`acp-runner apply {}` takes what waits", self.record());
        Err(Failure::new(message).with_hint(hint))
    }

    fn engine(&self) -> Result<&Engine> {
        let volume = self.volume.as_ref();
        volume
            .map(|(engine, _)| engine)
            .ok_or_else(|| Failure::new("the workspace's volume is gone"))
    }

    pub fn is_active(&self) -> bool {
        self.stored.about.status == Status::Active
    }

    /// Says whether its folder is gone, or another has that path.
    pub fn is_stray(&self) -> bool {
        self.stored.history.is_stray()
    }

    /// Returns the words that name it in a command.
    pub fn arguments(&self) -> String {
        Task::arguments(self.record(), self.task())
    }

    pub fn title(&self) -> String {
        let top = self.top().display();
        match self.task() {
            _ if self.is_live() => format!("{}'s workspace for {top}", self.record()),
            Some(task) => format!("{}'s task {task} in {top}", self.record()),
            None => format!("{}'s copy of {top}", self.record()),
        }
    }

    /// Says how to get at a stray copy.
    pub fn way_back(&self) -> String {
        let top = self.top().to_string_lossy();
        let from = text::shell_word(if top.is_empty() {
            &self.stored.name
        } else {
            &top
        });
        let named = self.arguments();
        format!("run `acp-runner diff {named} --from {from}` in the folder that it is for")
    }

    /// Returns the mounts of a machine that has this copy.
    pub fn mounts(&self, read_only: bool) -> Vec<Mount> {
        let own = self.volume.iter().map(|(_, volume)| Mount::Volume {
            name: volume.name.clone(),
            target: self.top().to_string_lossy().into_owned(),
            read_only,
            labels: volume.labels.clone(),
        });
        let binds = self.live.binds.iter().cloned().map(|mut bind| {
            if let Mount::Bind { read_only: own, .. } = &mut bind {
                *own |= read_only;
            }
            bind
        });
        own.chain(self.history_mount(true)).chain(binds).collect()
    }

    /// Waits until no other turn is running.
    pub async fn take_turn(&self) -> Result<TurnLock> {
        let what = format!("a turn in the copy of {}", quoted(self.top().display()));
        Ok(TurnLock {
            _file: lock::wait(&self.stored.turn_lock_path(), &what).await?,
        })
    }

    /// Returns this handle with the workspace locked, for as long as it or a clone of it lives.
    pub async fn hold(&self) -> Result<Self> {
        if self.held.is_some() {
            return Ok(self.clone());
        }
        let kind = if self.is_live() { "workspace" } else { "copy" };
        let what = format!("the {kind} of {}", quoted(self.top().display()));
        let lock = lock::wait(&self.stored.lock_path(), &what).await?;
        Ok(Self {
            held: Some(lock.into()),
            ..self.clone()
        })
    }

    fn agent(&self) -> Result<Arc<Agent>> {
        if let Some(agent) = &self.agent {
            return Ok(agent.clone());
        }
        let agent = Catalog::open(self.home())?.describe(self.record())?;
        Ok(agent.in_folder(self.top()).clone().into())
    }

    /// Fails if the folder is no longer at its path. It blocks.
    fn require_folder(&self) -> io::Result<()> {
        if !self.is_stray() {
            return Ok(());
        }
        let message = format!("{} has been moved or replaced", self.top().display());
        let hint = "its work is kept; open a session in the folder's new place";
        Err(Failure::new(message).with_hint(hint).into())
    }

    /// Reads the folder as this workspace's agent sees it. It blocks.
    fn folder_info(&self) -> io::Result<FolderInfo> {
        self.require_folder()?;
        let mut folder_info = FolderInfo::read(self.top(), Some(&*self.agent()?), self.home())?;
        if self.task().is_some() && self.stored.history.answers()?.includes_env == Some(true) {
            folder_info.also_include(ENV_FILES)?;
        }
        Ok(folder_info)
    }

    /// Runs an operation, after finishing one that was cut short. `verb` says what it does to the
    /// workspace, for an error.
    async fn run<T: Send + 'static>(
        &self,
        verb: &str,
        reach: Reach,
        operation: impl FnOnce(&mut Workspace, &mut Sides) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_connected(verb, reach, |workspace, sides, _| {
            operation(workspace, sides)
        })
        .await
    }

    /// Does as [`Handle::run`] does, for an operation that uses machines itself.
    async fn run_connected<T, F>(&self, verb: &str, reach: Reach, operation: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&mut Workspace, &mut Sides, &Connection) -> io::Result<T> + Send + 'static,
    {
        // The thread keeps the lock, since it goes on for a moment if the caller is cancelled.
        let handle = self.hold().await?;
        let ended = blocking::run(move |waiter| {
            let folder_info = Rc::new(handle.folder_info()?);
            let mut workspace = handle.open()?;
            let connection = Connection::new(&handle, reach.needed_by(&workspace), waiter.clone());

            let mut folder =
                HostWorktree::open(folder_info.clone(), handle.home(), Some(waiter.clone()))?;
            // Git's index has the old spelling of an applied rename until the person stages that.
            let applied = workspace.work().filter(|(_, bases)| bases.base.is_none());
            let spelled = applied.flat_map(|(path, _)| path.parents().chain([path.clone()]));
            folder.spelled_as_on_disk = spelled.collect();
            let connect = || connection.link();
            let index = handle.index.clone();
            let mut volume =
                VolumeWorktree::new(handle.top(), waiter, &connect, index, folder_info.carried());
            if let Some(idle_watch) = &handle.idle_watch {
                let watch =
                    |side| idle_watch.before_listing(side, handle.top(), &connection.waiter);
                folder.before_listing = Some(watch(Side::Folder));
                volume.before_listing = Some(watch(Side::Volume));
            }
            let mut git = RealRepositories::new(&connection, &folder_info);
            let mut sides = Sides {
                folder_info: &folder_info,
                folder: &mut folder,
                volume: &mut volume,
                git: &mut git,
            };

            if let Some(recovered) = ops::recover(&mut workspace, &mut sides)? {
                tracing::warn!("{}", handle.describe_recovery(&recovered));
            }
            let result = operation(&mut workspace, &mut sides, &connection)?;
            handle.close(workspace, &connection.waiter)?;
            io::Result::Ok(result)
        });
        ended
            .await
            .context(|| format!("cannot {verb} {}", self.title()))
    }

    /// Does as [`Handle::run`] does, for an operation on the history alone. That spares it the
    /// reading of the folder's rules and repository.
    async fn run_without_sides<T: Send + 'static>(
        &self,
        verb: &str,
        operation: impl FnOnce(&mut Workspace) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let handle = self.hold().await?;
        let ended = blocking::run(move |waiter| {
            handle.require_folder()?;
            let mut workspace = handle.open()?;
            let result = operation(&mut workspace)?;
            handle.close(workspace, &waiter)?;
            io::Result::Ok(result)
        });
        ended
            .await
            .context(|| format!("cannot {verb} {}", self.title()))
    }

    /// Keeps a session's workspace in memory for its next operation.
    fn close(&self, mut workspace: Workspace, waiter: &Waiter) -> io::Result<()> {
        if let Some(cache) = &self.cache {
            workspace.save()?;
            cache.keep(workspace, waiter);
        }
        Ok(())
    }

    /// Reads the workspace into the cache, for the next operation. That reports any failure.
    async fn read_ahead(self) {
        let Ok(handle) = self.hold().await else {
            return;
        };
        let read = blocking::run(move |waiter| {
            if let Some(cache) = &handle.cache {
                cache.keep(handle.open()?, &waiter);
            }
            io::Result::Ok(())
        });
        drop(read.await);
    }

    fn open(&self) -> io::Result<Workspace> {
        upgrade::finish(&self.stored)?;
        let now = self.stored.history.workspace(&self.stored.name)?;
        match now.filter(|now| now.about.status == self.stored.about.status) {
            Some(stored) => match self.cache.as_ref().and_then(Cache::take) {
                Some(workspace) => workspace.reopen(stored),
                None => Workspace::open(stored),
            },
            None => Err(Failure::new(format!("{} has just been removed", self.title())).into()),
        }
    }
}
