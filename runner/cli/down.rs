//! `down [MACHINE…]`

use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::place::resolve;
use super::{output, ps};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::config::record::Catalog;
use crate::engine::plan::label;
use crate::engine::{Container, Engine};
use crate::folders::Task;
use crate::session::detached::Detached;
use crate::volumes;

/// How long a machine has to end. It is a little over the default `killGraceMs`.
const MACHINE_STOP_TIMEOUT: Duration = Duration::from_secs(7);

/// How long a detached run has to cancel its turn and end.
const RUN_STOP_TIMEOUT: Duration = Duration::from_secs(21);

#[derive(clap::Args)]
pub struct Args {
    /// Agents, or machines as `ps` names them [default: every machine]
    #[arg(value_name = "AGENT|MACHINE")]
    targets: Vec<String>,
    /// Only those of this task, in the current folder
    #[arg(long, value_name = "NAME")]
    task: Option<Task>,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let engine = Engine::connect(home).await?;
        let here = resolve(Path::new("."))?;
        let mut machines = ps::machines(&engine).await?;
        self.require_known_targets(home, &machines)?;

        machines.retain(|machine| {
            let is_named = self.targets.iter().any(|target| names(target, machine));
            let is_in_task = self.is_in_task(&here, machine.label(label::FOLDER), machine.task());
            (self.targets.is_empty() || is_named) && is_in_task
        });
        let mut runs = Detached::all(home);
        runs.retain(|(run, info)| {
            let is_named = self.targets.contains(&info.launch.agent);
            let is_in_task = self.is_in_task(&here, &info.folder, info.task.as_deref());
            (self.targets.is_empty() || is_named) && is_in_task && run.is_running()
        });
        if self.task.is_some() && machines.is_empty() && runs.is_empty() {
            output::note("that task is not running in this folder");
        }

        // A run cancels its turn first, which leaves a session that can be resumed.
        try_join_all(runs.iter().map(|(run, _)| run.stop(RUN_STOP_TIMEOUT))).await?;
        try_join_all(
            machines
                .iter()
                .map(|machine| engine.stop(&machine.id, MACHINE_STOP_TIMEOUT)),
        )
        .await?;
        engine.sweep().await?;
        for machine in &machines {
            output::print(&machine.name);
        }

        super::tidy::catch_up(&engine, home).await;
        note_kept_copies(&engine, home, &machines).await
    }

    /// Fails if a target is neither an agent nor one of `machines`.
    fn require_known_targets(&self, home: &Home, machines: &[Container]) -> Result<()> {
        let is_agent = |target: &str| {
            let ids = Catalog::open(home).and_then(|catalog| catalog.ids());
            ids.is_ok_and(|ids| ids.contains(target))
        };
        for target in &self.targets {
            let is_machine = machines.iter().any(|machine| names(target, machine));
            if !is_machine && !is_agent(target) {
                let failure = Failure::new(format!("there is no agent or machine {target}"));
                return Err(failure.with_hint("`acp-runner ps` lists the machines"));
            }
        }
        Ok(())
    }

    /// Returns whether `--task` means this task of this folder. With no such flag, all are meant.
    fn is_in_task(&self, here: &Path, folder: &str, task: Option<&str>) -> bool {
        let Some(wanted) = &self.task else {
            return true;
        };
        wanted.name() == task && !folder.is_empty() && here.starts_with(folder)
    }
}

/// Returns whether `target` is the machine's agent, name or id.
fn names(target: &str, machine: &Container) -> bool {
    [machine.label(label::RECORD), &machine.name, &machine.id].contains(&target)
}

/// Names each copy that holds work, and that one of the stopped `machines` had.
async fn note_kept_copies(engine: &Engine, home: &Home, machines: &[Container]) -> Result<()> {
    for copy in volumes::copies(engine, home, None).await? {
        let had_it = |machine: &Container| {
            // A machine's label still has the old path of a folder that has moved.
            let folder = Path::new(machine.label(label::FOLDER));
            machine.label(label::RECORD) == copy.record()
                && machine.task() == copy.task()
                && (folder.starts_with(copy.top()) || folder.is_absolute() && !folder.exists())
        };
        if copy.is_active()
            && machines.iter().any(had_it)
            && let Some(work) = copy.work().await
        {
            output::note(&text::one_line(&format!(
                "kept {}, which holds {work}",
                copy.title()
            )));
        }
    }
    Ok(())
}
