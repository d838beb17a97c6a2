//! `tidy [MACHINE]`, which a live folder's janitor runs.

use std::time::Duration;

use super::output;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::config::record::Catalog;
use crate::sandbox::engine::Engine;
use crate::sandbox::live;
use crate::sandbox::workspace::snapshots::{LiveFolder, Timeline};

/// A little over the default `killGraceMs`.
const PATIENCE: Duration = Duration::from_secs(7);

#[derive(clap::Args)]
pub struct Args {
    /// The machine that must be gone first
    machine: Option<String>,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        if !home.data.exists() {
            return Ok(());
        }
        let engine = Engine::connect(home).await?;
        if let Some(machine) = &self.machine {
            engine.stop(machine, PATIENCE).await?;
        }
        report(&engine, home).await;
        Ok(())
    }
}

pub async fn report(engine: &Engine, home: &Home) {
    Box::pin(live::tidy(engine, home))
        .await
        .iter()
        .for_each(|notice| output::note(notice));
    // The sooner a killed turn is closed, the fewer of the person's own edits count as its work.
    for stored in LiveFolder::all(home) {
        if let Ok(Ok(agent)) = Catalog::open(home).map(|it| it.describe(&stored.agent)) {
            let timeline = Timeline::live(home, &agent, &stored.folder);
            drop(
                timeline
                    .catch_up()
                    .await
                    .inspect_err(|failure| tracing::debug!("{failure}")),
            );
        }
    }
}
