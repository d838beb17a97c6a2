//! Finds the copy or the history that a command is about.

use std::path::{Path, PathBuf};

use super::output;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::{Home, resolve_existing};
use crate::base::text;
use crate::config::record::Catalog;
use crate::engine::Engine;
use crate::folders::Task;
use crate::session::detached::{Detached, POLL};
use crate::volumes::{self, Handle};
use crate::workspace::history::{History, StoredWorkspace, upgrade};

/// The agent, folder and task that a command is about.
#[derive(Clone)]
pub struct Place {
    pub agent: String,
    /// The folder that it worked in, or one inside it. With none it is the current one.
    pub folder: Option<PathBuf>,
    pub task: Option<Task>,
}

/// Makes a path absolute, and follows the links in as much of it as exists.
pub fn resolve(given: &Path) -> Result<PathBuf> {
    let absolute =
        std::path::absolute(given).context(|| format!("cannot resolve {}", given.display()))?;
    Ok(resolve_existing(&absolute))
}

/// Resolves the folder that a flag names, or else the current one.
pub fn resolve_or_current(given: Option<&Path>) -> Result<PathBuf> {
    resolve(given.unwrap_or(Path::new(".")))
}

impl Place {
    /// Returns the folder as a resolved path.
    pub fn here(&self) -> Result<PathBuf> {
        resolve_or_current(self.folder.as_deref())
    }

    pub fn task(&self) -> Option<&str> {
        self.task.as_ref().and_then(Task::name)
    }

    /// Returns the words that name the same agent and task in another command.
    pub fn arguments(&self) -> String {
        Task::arguments(&self.agent, self.task())
    }

    /// Waits for the end of a detached run of this task's, which may not even have its copy yet.
    pub async fn wait_for_run(&self, home: &Home) -> Result<()> {
        let here = self.here()?;
        for (run, info) in Detached::all(home) {
            if info.matches(&self.agent, self.task(), &here) && run.is_running() {
                let named = self.arguments();
                output::note(&format!(
                    "waiting for the detached run; `acp-runner attach {named}` follows it"
                ));
                while run.is_running() {
                    tokio::time::sleep(POLL).await;
                }
            }
        }
        Ok(())
    }

    /// Returns the nearest live workspace at or above the folder, with all delivered that can be.
    pub async fn find_live(&self, engine: &Engine, home: &Home) -> Result<Option<Handle>> {
        let here = self.here()?;
        let mut all = volumes::all(engine, home, Some(&here)).await?;
        all.retain(|workspace| {
            let is_named = workspace.record() == self.agent && self.task().is_none();
            let is_here = here.starts_with(workspace.top()) && !workspace.is_stray();
            workspace.is_live() && workspace.is_active() && is_named && is_here
        });
        let nearest = all
            .into_iter()
            .rev()
            .max_by_key(|live| live.top().to_owned());
        if let Some(live) = &nearest {
            Box::pin(live.catch_up()).await?;
        }
        Ok(nearest)
    }

    /// Returns the nearest copy at or above the folder. One whose folder is gone can still be
    /// discarded.
    pub async fn find_copy(&self, engine: &Engine, home: &Home) -> Result<Handle> {
        let here = self.here()?;
        let mut copies = volumes::copies(engine, home, Some(&here)).await?;
        copies.retain(|copy| copy.is_active() && copy.record() == self.agent);
        let (set_aside, around): (Vec<_>, Vec<_>) = copies
            .iter()
            .filter(|copy| here.starts_with(copy.top()) && copy.task() == self.task())
            .partition(|copy| copy.is_stray() && copy.top().exists());
        let Some(nearest) = around.into_iter().rev().max_by_key(|copy| copy.top()) else {
            Catalog::open(home)?.describe(&self.agent)?;
            return Err(self.no_copy(&here, &copies));
        };
        for stray in set_aside {
            let folder = stray.top().display();
            output::note(&format!(
                "another copy of {folder} is kept apart; {}",
                stray.way_back()
            ));
        }
        Ok(nearest.clone())
    }

    /// Returns the failure for a folder that has no such copy, among the agent's `copies`.
    pub fn no_copy(&self, folder: &Path, copies: &[Handle]) -> Failure {
        let (same, tasks): (Vec<_>, Vec<_>) =
            copies.iter().partition(|copy| copy.task() == self.task());
        let (strays, others): (Vec<_>, Vec<_>) = same.into_iter().partition(|copy| copy.is_stray());
        let tasks: Vec<_> = tasks
            .iter()
            .filter(|copy| folder.starts_with(copy.top()) && !copy.is_stray())
            .map(|copy| copy.task().unwrap_or(Task::DEFAULT).to_owned())
            .collect();
        let others: Vec<_> = others
            .iter()
            .map(|copy| copy.top().to_string_lossy())
            .collect();

        let mut hints = Vec::new();
        for stray in strays {
            let title = stray.title();
            hints.push(format!("{title} has lost its folder: {}", stray.way_back()));
        }
        if !others.is_empty() {
            hints.push(format!(
                "name one of its copies with --folder: {}",
                others.join(", ")
            ));
        }
        if !tasks.is_empty() {
            hints.push(format!(
                "name one of its tasks with --task: {}",
                text::some_of(tasks)
            ));
        }
        if hints.is_empty() && self.task.is_some() {
            hints.push("`acp-runner tasks --all` lists the tasks".into());
        } else if hints.is_empty() {
            hints.push(format!(
                "in a live workspace, an agent's changes are in the folder already; `acp-runner \
                 undo {}` takes a turn back",
                self.agent
            ));
        }

        let what = match self.task() {
            Some(task) => format!("task {task} in"),
            None => "copy of".into(),
        };
        Failure::new(format!("{} has no {what} {}", self.agent, folder.display()))
            .with_hint(hints.join("\nhint: "))
    }

    /// Returns the nearest copy at or above the folder, if its folder is there. A live workspace in
    /// which changes wait comes first, unless the copy has changes too and was used since.
    pub async fn copy(&self, home: &Home) -> Result<Handle> {
        let engine = Engine::connect(home).await?;
        let copy = self.find_copy(&engine, home).await;
        let has_changes = |workspace: &Handle| {
            let state = workspace.stored.read_state();
            state.is_ok_and(|state| state.unapplied > 0)
        };
        if let Some(live) = self.find_live(&engine, home).await?.filter(has_changes) {
            let is_later = |copy: &Handle| copy.stored.idle_time() < live.stored.idle_time();
            if !copy
                .as_ref()
                .is_ok_and(|copy| has_changes(copy) && is_later(copy))
            {
                return Ok(live);
            }
        }

        let copy = copy?;
        if copy.is_stray() {
            return Err(
                Failure::new(format!("{} is kept, but the folder is gone", copy.title()))
                    .with_hint(copy.way_back()),
            );
        }
        Ok(copy)
    }

    /// Lists the agent's workspaces in the nearest folder that has any, or with `--task` only those
    /// of that name. A folder with no copy needs no engine.
    pub async fn workspaces(&self, home: &Home) -> Result<Vec<Handle>> {
        let here = self.here()?;
        Catalog::open(home)?.describe(&self.agent)?;
        let listed = async { volumes::all(&Engine::connect(home).await?, home, Some(&here)).await };
        let copies = Box::pin(listed).await;
        volumes::upgrade_live(home, Some(&here))?;
        let stored = self
            .nearest_stored(home, &here)
            .context(|| "cannot read the histories")?;

        // What a live workspace wrote into the folder can be undone with no engine.
        let has_volume = |stored: &StoredWorkspace| !stored.about.is_live && stored.has_volume();
        let copies = match copies {
            // An undo that was meant for a copy must not reach the folder itself.
            Err(failure)
                if stored.iter().any(has_volume) || upgrade::has_copies_of(home, &self.agent) =>
            {
                return Err(failure);
            }
            copies => copies.unwrap_or_default(),
        };

        let mut handles = Vec::new();
        for stored in stored {
            if let Some(copy) = copies.iter().find(|copy| copy.stored.name == stored.name) {
                handles.push(copy.clone());
            } else if !has_volume(&stored) {
                handles.push(Handle::without_volume(stored));
            }
        }
        if !handles.is_empty() {
            return Ok(handles);
        }
        Err(self.no_workspace(&here, copies))
    }

    /// Returns the failure for a folder in which the agent has no such workspace.
    fn no_workspace(&self, here: &Path, mut own: Vec<Handle>) -> Failure {
        own.retain(|copy| copy.is_active() && !copy.is_live() && copy.record() == self.agent);
        // With no `--task`, any task around here is one of a repository further up.
        own.retain(|copy| self.task.is_some() || !here.starts_with(copy.top()) || copy.is_stray());
        if own.is_empty() && self.task.is_none() {
            let agent = &self.agent;
            return Failure::new(format!("{agent} has taken no turn in {}", here.display()));
        }
        self.no_copy(here, &own)
    }

    /// Lists the agent's stored workspaces in the nearest folder at or above `here` that has any.
    fn nearest_stored(&self, home: &Home, here: &Path) -> std::io::Result<Vec<StoredWorkspace>> {
        // A nested repository is a folder of its own, whose history never passes to its parent.
        let repository = here
            .ancestors()
            .find(|folder| folder.join(".git").symlink_metadata().is_ok());
        let mut histories = History::all(home, Some(here))?;
        histories.retain(|history| {
            let is_in_repository = repository.is_none_or(|top| history.top().starts_with(top));
            here.starts_with(history.top()) && is_in_repository && !history.is_stray()
        });
        histories.sort_by(|one, other| other.top().cmp(one.top()));
        for history in histories {
            let mut own = history.workspaces()?;
            own.retain(|stored| {
                let is_named = self.task.is_none() || stored.about.task.as_deref() == self.task();
                stored.about.agent == self.agent && is_named
            });
            if !own.is_empty() {
                return Ok(own);
            }
        }
        Ok(Vec::new())
    }
}
