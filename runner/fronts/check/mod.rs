//! Takes agents through real turns against a scripted model, with no key and no network.
//!
//! `stage` points an agent at the model, `trial` takes the steps in order, and `steps` judges each.

mod junit;
mod model;
mod report;
mod stage;
mod steps;
mod trial;

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};

pub use junit::to_junit;
pub use report::{Report, Step, Verdict};

use crate::base::failure::Result;
use crate::base::secret;
use crate::config::record::{self, Catalog, Row, State};
use crate::gate::Trace;
use crate::sandbox::engine::Engine;
use crate::sandbox::plan::label;

pub struct Options {
    /// How many agents are tried at once.
    pub jobs: usize,
    /// How long each step may take, other than the part's build.
    pub timeout: Duration,
    pub trace: Trace,
}

pub struct Matrix {
    catalog: Catalog,
    engine: Engine,
    options: Options,
    /// Owns this run's containers and volumes, in place of the runner home.
    scratch: String,
}

/// The named agents, each once. With no names, every agent that this runner could start.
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
            let runnable = catalog.describe(&id).and_then(|agent| catalog.check_machine(&agent));
            match &runnable {
                Err(error)
                    if State::of(&runnable) == State::Unavailable && Row::named(&id).is_none() =>
                {
                    tracing::warn!("left out: {error}");
                }
                _ => ids.push(id),
            }
        }
    }
    Ok(ids)
}

impl Matrix {
    pub async fn new(catalog: Catalog, options: Options) -> Result<Self> {
        let engine = Engine::connect(&catalog.home).await?;
        let scratch = format!("check-{}", secret::random_hex::<8>());
        Ok(Self { catalog, engine, options, scratch })
    }

    /// Each agent's report, as its trial ends. Call [`Matrix::clean_up`] afterwards.
    pub fn run(&self, ids: &[String]) -> impl Stream<Item = Report> {
        stream::iter(ids)
            .map(|id| Box::pin(trial::run(self, id)))
            .buffer_unordered(self.options.jobs)
    }

    /// Removes the run's machines and volumes, however its trials ended.
    pub async fn clean_up(&self) -> Result<()> {
        let ours = format!("{}={}", label::HOME, self.scratch);
        for container in self.engine.containers(&ours).await? {
            self.engine.remove(&container.id).await?;
        }
        for volume in self.engine.volumes(&ours).await? {
            self.engine.remove_volume(&volume.name).await?;
        }
        Ok(())
    }
}
