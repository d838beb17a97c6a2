//! Finds the copy or the live folder that a command is about.

use std::path::{Path, PathBuf};

use super::output;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::{Home, resolve_existing};
use crate::base::text;
use crate::config::record::{Agent, Catalog};
use crate::sandbox::engine::Engine;
use crate::sandbox::folders::Task;
use crate::sandbox::workspace::copy::{CopyStore, PrivateCopy};
use crate::sandbox::workspace::snapshots::{LiveFolder, Timeline};

#[derive(Clone, clap::Args)]
pub struct PlaceArgs {
    pub agent: String,
    /// The folder that it worked in, or one inside it [default: the current one]
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
    /// One of its tasks there
    #[arg(long, value_name = "NAME")]
    pub task: Option<Task>,
}

pub fn resolve(given: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(given);
    Ok(resolve_existing(&absolute.context(|| {
        format!("cannot resolve {}", given.display())
    })?))
}

impl PlaceArgs {
    pub fn here(&self) -> Result<PathBuf> {
        resolve(self.folder.as_deref().unwrap_or(Path::new(".")))
    }

    pub fn task(&self) -> Option<&str> {
        self.task.as_ref().and_then(Task::name)
    }

    /// The words that name the same agent and task in another command.
    pub fn arguments(&self) -> String {
        Task::arguments(&self.agent, self.task())
    }

    pub fn describe(&self, home: &Home) -> Result<Agent> {
        Ok(Catalog::open(home)?.describe(&self.agent)?)
    }

    /// The nearest at or above the folder, or else all of the agent's.
    async fn nearest(
        &self,
        engine: &Engine,
        home: &Home,
    ) -> Result<Result<CopyStore, Vec<CopyStore>>> {
        let here = self.here()?;
        let stores = CopyStore::near(engine, home, &self.agent, &here).await?;
        let (set_aside, around): (Vec<_>, Vec<_>) = stores
            .iter()
            .filter(|store| here.starts_with(store.folder()) && store.task() == self.task())
            .partition(|store| store.is_stray() && store.folder().exists());
        let Some(nearest) = around.into_iter().max_by_key(|store| store.folder()) else {
            return Ok(Err(stores));
        };
        for stray in set_aside {
            let (folder, way_back) = (stray.folder().display(), stray.way_back());
            output::note(&format!(
                "another copy of {folder} is kept apart; {way_back}"
            ));
        }
        Ok(Ok(nearest.clone()))
    }

    /// One whose folder is gone can still be discarded.
    pub async fn store(&self, engine: &Engine, home: &Home) -> Result<CopyStore> {
        self.nearest(engine, home).await?.or_else(|stores| {
            self.describe(home)?;
            Err(self.no_copy(&self.here()?, &stores))
        })
    }

    pub fn no_copy(&self, folder: &Path, stores: &[CopyStore]) -> Failure {
        let (same, tasks): (Vec<_>, Vec<_>) =
            stores.iter().partition(|it| it.task() == self.task());
        let (strays, others): (Vec<_>, Vec<_>) = same.into_iter().partition(|it| it.is_stray());
        let tasks = tasks
            .iter()
            .filter(|it| folder.starts_with(it.folder()) && !it.is_stray());
        let tasks: Vec<_> = tasks
            .map(|it| it.task().unwrap_or(Task::DEFAULT).to_owned())
            .collect();
        let others: Vec<_> = others
            .iter()
            .map(|store| store.folder().to_string_lossy())
            .collect();
        let lost = |stray: &&CopyStore| {
            format!(
                "{} has lost its folder: {}",
                stray.title(),
                stray.way_back()
            )
        };
        let mut hints: Vec<_> = strays.iter().map(lost).collect();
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
                "in a live workspace, an agent's changes are in the folder already; `acp-runner undo {}` takes a turn back",
                self.agent
            ));
        }
        let what = self
            .task()
            .map_or("copy of".into(), |task| format!("task {task} in"));
        Failure::new(format!("{} has no {what} {}", self.agent, folder.display()))
            .with_hint(hints.join("\nhint: "))
    }

    pub async fn open(&self, store: CopyStore) -> Result<PrivateCopy> {
        if store.is_stray() {
            return Err(
                Failure::new(format!("{} is kept, but the folder is gone", store.title()))
                    .with_hint(store.way_back()),
            );
        }
        let agent = self.describe(&store.home)?;
        let found = PrivateCopy::find(store, &agent).await?;
        found.ok_or_else(|| Failure::new("the copy has just been removed"))
    }

    pub async fn copy(&self, home: &Home) -> Result<PrivateCopy> {
        self.open(self.store(&Engine::connect(home).await?, home).await?)
            .await
    }

    /// Of the copy and the live folder, the one with the latest turn. The folder needs no engine.
    pub async fn timeline(&self, home: &Home) -> Result<Timeline> {
        let (here, agent) = (self.here()?, self.describe(home)?);
        let mut live = LiveFolder::all(home);
        live.retain(|it| {
            self.task.is_none() && it.agent == self.agent && here.starts_with(&it.folder)
        });
        let live = live
            .iter()
            .map(|it| Timeline::live(home, &agent, &it.folder));
        let found = async { self.nearest(&Engine::connect(home).await?, home).await };
        let copy = match Box::pin(found).await {
            Ok(Ok(store)) => Ok(Timeline::Copy(self.open(store).await?.into())),
            Ok(Err(stores)) if stores.is_empty() && self.task.is_none() => Err(Failure::new(
                format!("{} has taken no turn in {}", self.agent, here.display()),
            )),
            Ok(Err(stores)) => Err(self.no_copy(&here, &stores)),
            // An undo that was meant for a copy must not reach the folder itself.
            Err(failure) if CopyStore::may_exist(home, &self.agent, &here) => return Err(failure),
            Err(failure) => Err(failure),
        };
        let all = copy.iter().cloned().chain(live);
        all.max_by_key(|it| it.log().entries().next_back().map(|it| it.started_at))
            .map_or(copy, Ok)
    }
}
