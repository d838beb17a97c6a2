//! Takes agents through real turns against a scripted model, with no key and no network.
//!
//! `stage` points an agent at the model, `trial` takes the steps in order, and `steps` judges each.
//! `work` has the project and the servers of the last step.

mod junit;
mod model;
mod report;
mod stage;
mod steps;
mod trial;
mod work;

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tempfile::TempDir;

pub use junit::to_junit;
pub use report::{Report, Step, Verdict};

use crate::base::failure::{Context, Result};
use crate::base::home::resolve_existing;
use crate::base::secret;
use crate::config::record::{self, Catalog, Row, State};
use crate::engine::Engine;
use crate::engine::plan::label;
use crate::gate::Trace;
use crate::volumes;
use crate::workspace::history::History;

/// How the trials are run.
pub struct Options {
    /// How many agents are tried at once.
    pub jobs: usize,
    /// How long each step may take, other than its downloads.
    pub timeout: Duration,
    pub trace: Trace,
}

/// One run of `check`, which has a trial for each agent.
pub struct Matrix {
    catalog: Catalog,
    engine: Engine,
    options: Options,
    /// The owner of this run's containers and volumes, in place of the runner home.
    scratch: String,
    /// The folder that holds a project for each agent.
    projects: TempDir,
}

/// Returns the named agents, each once. With no names, every agent that this runner could start.
pub fn choose(catalog: &Catalog, names: &[String]) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for name in names {
        if let Err(error @ record::Error::Unknown { .. }) = catalog.describe(name) {
            return Err(error.into());
        }
        if !ids.contains(name) {
            ids.push(name.clone());
        }
    }
    if names.is_empty() {
        for id in catalog.ids()? {
            let runnable = catalog
                .describe(&id)
                .and_then(|agent| catalog.check_machine(&agent));
            let is_unavailable = State::of(&runnable) == State::Unavailable;
            match runnable {
                Err(error) if is_unavailable && Row::named(&id).is_none() => {
                    tracing::warn!("left out: {error}");
                }
                _ => ids.push(id),
            }
        }
    }
    Ok(ids)
}

impl Matrix {
    /// Connects to the engine, and makes the run's temporary folder.
    pub async fn new(catalog: Catalog, options: Options) -> Result<Self> {
        let engine = Engine::connect(&catalog.home).await?;
        let scratch = format!("check-{}", secret::random_hex::<8>());
        let projects = tempfile::tempdir().context(|| "cannot make a temporary folder")?;
        Ok(Self {
            catalog,
            engine,
            options,
            scratch,
            projects,
        })
    }

    /// Runs the trials, and yields each agent's report as its trial ends. Call [`Matrix::clean_up`]
    /// afterwards.
    pub fn run(&self, ids: &[String]) -> impl Stream<Item = Report> {
        stream::iter(ids)
            .map(|id| Box::pin(trial::run(self, id)))
            .buffer_unordered(self.options.jobs)
    }

    /// Removes the run's machines, copies and volumes, however its trials ended.
    pub async fn clean_up(&self) -> Result<()> {
        let ours = format!("{}={}", label::HOME, self.scratch);
        for container in self.engine.containers(&ours).await? {
            self.engine.remove(&container.id).await?;
        }

        let projects = resolve_existing(self.projects.path());
        let home = &self.catalog.home;
        for copy in volumes::all(&self.engine, home, None).await? {
            if copy.top().starts_with(&projects) {
                copy.remove().await?;
            }
        }
        for history in History::all(home, None).unwrap_or_default() {
            if history.top().starts_with(&projects) {
                history
                    .remove()
                    .context(|| "cannot remove a trial's history")?;
            }
        }

        for volume in self.engine.volumes(&ours).await? {
            self.engine.remove_volume(&volume.name).await?;
        }
        Ok(())
    }
}
