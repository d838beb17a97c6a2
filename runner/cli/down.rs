//! `down [MACHINE…]`

use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::place::resolve;
use super::{output, ps};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::engine::plan::label;
use crate::engine::{Container, Engine};
use crate::folders::Task;
use crate::session::detached::Detached;
use crate::volumes;

/// A little over the default `killGraceMs`.
const PATIENCE: Duration = Duration::from_secs(7);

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
        let is_in_reach = |folder: &str, task: Option<&str>| {
            self.task.as_ref().is_none_or(|it| {
                it.name() == task && !folder.is_empty() && here.starts_with(folder)
            })
        };
        let mut machines = ps::machines(&engine).await?;
        let is_meant = |machine: &Container, target: &str| {
            [machine.label(label::RECORD), &machine.name, &machine.id].contains(&target)
        };
        let is_agent = |target: &str| {
            crate::config::record::Catalog::open(home)
                .and_then(|catalog| catalog.ids())
                .is_ok_and(|ids| ids.contains(target))
        };
        if let Some(unknown) = self.targets.iter().find(|target| {
            !machines.iter().any(|machine| is_meant(machine, target)) && !is_agent(target)
        }) {
            return Err(
                Failure::new(format!("there is no agent or machine {unknown}"))
                    .with_hint("`acp-runner ps` lists the machines"),
            );
        }
        machines.retain(|machine| {
            (self.targets.is_empty() || self.targets.iter().any(|target| is_meant(machine, target)))
                && is_in_reach(machine.label(label::FOLDER), machine.task())
        });
        let mut runs = Detached::all(home);
        runs.retain(|(run, info)| {
            (self.targets.is_empty() || self.targets.contains(&info.launch.agent))
                && is_in_reach(&info.folder, info.task.as_deref())
                && run.is_running()
        });
        if self.task.is_some() && machines.is_empty() && runs.is_empty() {
            output::note("that task is not running in this folder");
        }
        // A run cancels its turn first, which leaves a session that can be resumed.
        try_join_all(runs.iter().map(|(run, _)| run.stop(PATIENCE * 3))).await?;
        try_join_all(
            machines
                .iter()
                .map(|machine| engine.stop(&machine.id, PATIENCE)),
        )
        .await?;
        engine.sweep().await?;
        for machine in &machines {
            output::print(&machine.name);
        }
        super::tidy::report(&engine, home).await;
        for copy in volumes::copies(&engine, home, None).await? {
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
}
