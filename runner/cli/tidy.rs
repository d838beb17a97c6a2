//! `tidy [MACHINE]`, which a live folder's janitor runs.

use std::time::Duration;

use super::output;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::sandbox::engine::Engine;
use crate::sandbox::live;
use crate::sandbox::workspaces::{self, Handle};
use crate::workspace::history::History;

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
    drop(workspaces::upgrade_live(home, None));
    for history in History::all(home, None).unwrap_or_default() {
        let stored = history.workspaces().unwrap_or_default();
        for live in stored.into_iter().filter(|stored| stored.about.is_live) {
            if let Err(failure) = Handle::without_volume(live).catch_up().await {
                tracing::debug!("{failure}");
            }
        }
    }
}
