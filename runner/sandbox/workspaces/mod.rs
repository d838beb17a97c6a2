//! Workspaces on an engine: the volume of a copy, and the machines through which it is reached.
//!
//! A [`Handle`] takes a workspace's lock, gives an operation both of its sides, and runs it on a
//! thread of its own. A machine is started only if the operation turns out to need one.

mod branch;
mod bundle;
mod connection;
mod hand_over;
mod listing;
mod opening;
mod removal;
mod repositories;
mod review;
mod shared;
mod turns;
mod undo;
mod words;

use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use connection::Connection;
pub use connection::Reach;
pub use hand_over::hand_over;
pub use listing::{copies, upgrade_live};
pub use opening::{Opening, lacking_env};
pub use removal::remove_expired;
use repositories::RealRepositories;
pub use undo::undo;
pub use words::{describe_ignored, describe_undo};

use super::engine::{Engine, Volume};
use super::folders::Task;
use super::plan::Mount;
use crate::base::blocking;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::lock;
use crate::base::text::{self, quoted};
use crate::config::record::{Agent, Catalog};
use crate::workspace::history::{History, Log, Status, StoredWorkspace, Workspace, upgrade};
use crate::workspace::ops::{self, Sides};
use crate::workspace::worktree::{HostWorktree, IndexCache, Outline, VolumeWorktree};

/// The patterns that a yes to the question about `.env` stands for.
const ENV_FILES: &[u8] = b".env\n.env.*\n";

/// One workspace, which need not be open.
#[derive(Clone)]
pub struct Handle {
    pub stored: StoredWorkspace,
    /// A live workspace has none, and nor has a copy that has been removed.
    volume: Option<(Engine, Volume)>,
    /// With none, the record is read when it is needed.
    agent: Option<Arc<Agent>>,
    index: IndexCache,
    /// The workspace's lock, if the caller holds it across several operations.
    held: Option<Arc<File>>,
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
        }
    }

    /// Returns the workspace in which `agent` changes the folder `top` itself.
    pub fn live(home: &Home, agent: &Agent, top: &str) -> Result<Self> {
        let find = || {
            Path::new(top).metadata()?;
            upgrade::adopt(home, &[], Some(Path::new(top)))?;
            History::of(home, top)?.live_workspace(&agent.id)
        };
        let stored = find().context(|| format!("cannot open the history of {top}"))?;
        Ok(Self::without_volume(stored).for_agent(agent))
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
            _ if self.stored.about.is_live => top.to_string(),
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
        own.chain(self.history_mount(true)).collect()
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
        let kind = if self.stored.about.is_live {
            "history"
        } else {
            "copy"
        };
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

    /// Reads the folder as this workspace's agent sees it. It blocks.
    fn outline(&self) -> io::Result<Outline> {
        if self.is_stray() {
            let message = format!("{} has been moved or replaced", self.top().display());
            let hint = "its work is kept; open a session in the folder's new place";
            return Err(Failure::new(message).with_hint(hint).into());
        }
        let mut outline = Outline::read(self.top(), Some(&*self.agent()?), self.home())?;
        if self.task().is_some() && self.stored.history.answers()?.includes_env == Some(true) {
            outline.also_include(ENV_FILES)?;
        }
        Ok(outline)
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
            let outline = Rc::new(handle.outline()?);
            let mut workspace = handle.open()?;
            let connection = Connection::new(&handle, reach.needed_by(&workspace), waiter.clone());

            let mut folder =
                HostWorktree::open(outline.clone(), handle.home(), Some(waiter.clone()))?;
            // Git's index has the old spelling of an applied rename until the person stages that.
            let applied = workspace.work().filter(|(_, bases)| bases.base.is_none());
            let spelled = applied.flat_map(|(path, _)| path.parents().chain([path.clone()]));
            folder.spelled_as_on_disk = spelled.collect();
            let connect = || connection.link();
            let index = handle.index.clone();
            let mut volume =
                VolumeWorktree::new(handle.top(), waiter, &connect, index, outline.carried());
            let mut git = RealRepositories::new(&connection, &outline);
            let mut sides = Sides {
                outline: &outline,
                folder: &mut folder,
                volume: &mut volume,
                git: &mut git,
            };

            if let Some(recovered) = ops::recover(&mut workspace, &mut sides)? {
                tracing::warn!("{}", handle.describe_recovery(&recovered));
            }
            operation(&mut workspace, &mut sides, &connection)
        });
        ended
            .await
            .context(|| format!("cannot {verb} {}", self.title()))
    }

    fn open(&self) -> io::Result<Workspace> {
        upgrade::finish(&self.stored)?;
        let now = self.stored.history.workspace(&self.stored.name)?;
        match now.filter(|now| now.about.status == self.stored.about.status) {
            Some(stored) => Workspace::open(stored),
            None => Err(Failure::new(format!("{} has just been removed", self.title())).into()),
        }
    }
}
