//! `shell AGENT [--join] [-- COMMAND…]`

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use super::launch::MachineArgs;
use super::output;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::engine::join;
use crate::engine::plan::label;
use crate::folders::Folder;
use crate::fronts::tty;
use crate::link::{Link, Process, Spawn};
use crate::machine::{Launcher, Machine, Purpose};
use crate::session::{Notices, Snapshots, describe_held};
use crate::volumes;
use crate::workspace::history::{Activity, OperationKind};

#[derive(clap::Args)]
pub struct Args {
    /// An agent, as `agents list` names it
    agent: String,
    /// Run this instead of a shell
    #[arg(last = true)]
    command: Vec<String>,
    /// Enter the machine in which the agent is working now, as it was started
    #[arg(long, conflicts_with_all = ["PolicyArgs", "port", "publish"])]
    join: bool,
    #[command(flatten)]
    machine: MachineArgs,
}

impl Args {
    pub async fn run(mut self, home: &Home) -> Result<ExitCode> {
        self.machine.name_task();
        let launcher = self.machine.launcher_without_secrets(home, &self.agent)?;
        if self.join {
            return Box::pin(self.join(&launcher)).await;
        }

        let folders = self.machine.folders(&launcher)?;
        let machine = Box::pin(launcher.start(folders, Purpose::Shell)).await?;
        // On a raw terminal a line needs its own return.
        let _ = machine.person.listener.set(Box::new(|notice| {
            output::note(notice);
            if tty::is_present() {
                let _ = std::io::stderr().write_all(b"\r");
            }
        }));
        output::notes(&machine.prepare_tools(&output::note).await);

        // In a live folder the shell is one long turn, so that what it changes can be undone.
        let mut notices = Vec::new();
        let mut turn = None;
        if !machine.folders.is_copy {
            let words = text::for_display(&self.command.join(" "));
            let begun =
                Snapshots::begin(&machine, OperationKind::Shell, &words, None, &mut notices);
            let mut snapshots = Box::pin(begun).await?;
            snapshots.commit();
            turn = Some(snapshots);
        }
        output::notes(&notices);
        machine.enter_copies(true)?;

        let spawn = async |command: Spawn| {
            if command.argv.is_empty() {
                start_shell(machine.link(), &command).await
            } else {
                machine.spawn(command).await
            }
        };
        let ended = tty::attach(machine.command(&self.command), spawn).await;

        if let Some(turn) = turn
            && !machine.folders.is_read_only
        {
            Box::pin(end_turn(&machine, turn, &notices)).await;
        }
        machine.stop().await;
        Ok(ended?.code().into())
    }

    /// Runs the command in the machine in which the agent is working now.
    async fn join(self, launcher: &Launcher) -> Result<ExitCode> {
        let cwd = Folder::open(&launcher.scope.default_folder()?)?.path;
        let engine = launcher.engine().await?;
        let home = launcher.home();
        let task = launcher.options.task.as_ref();
        let machine = join::find(engine, home, &self.agent, Path::new(&cwd), task).await?;

        let mut presences = Vec::new();
        for copy in volumes::copies(engine, home, None).await? {
            let cannot = || format!("cannot enter {}", copy.title());
            let visitors = copy.stored.visitors().context(cannot)?;
            let is_own =
                copy.top() == machine.label(label::FOLDER) && copy.task() == machine.task();
            let has_it = visitors.iter().any(|visitor| visitor.machine == machine.id);
            if copy.is_active() && copy.record() == self.agent && (is_own || has_it) {
                presences.push(copy.stored.enter(&machine.id, true).context(cannot)?);
            }
        }

        let link = join::connect(home, &machine.id).await;
        let link = link.context(|| format!("the runner of {} does not answer", machine.name))?;
        let command = Spawn {
            argv: self.command,
            cwd,
            ..Spawn::default()
        };
        let ended = tty::attach(command, async |command| {
            if command.argv.is_empty() {
                return start_shell(&link, &command).await;
            }
            let name = text::quoted(&command.argv[0]);
            let started = link.spawn(&command).await;
            started.context(|| format!("cannot start {name} in the machine"))
        });
        Ok(ended.await?.code().into())
    }
}

/// Ends the shell's turn, and prints its notices except those that were `shown` at its start.
async fn end_turn(machine: &Machine, turn: Snapshots, shown: &[String]) {
    let mut notices = Notices::default();
    let reason = Some("end_turn".into());
    turn.end(machine, reason, Activity::default(), &mut notices)
        .await;
    notices.lasting.retain(|notice| !shown.contains(notice));
    output::notes(&notices.lasting);
    for notice in machine.live_folders().iter().filter_map(describe_held) {
        output::note(&notice);
    }
}

/// Starts bash, or else sh, with the settings of `command`.
async fn start_shell(link: &Link, command: &Spawn) -> Result<Process> {
    let as_shell = |shell: &str| Spawn {
        argv: vec![shell.into()],
        ..command.clone()
    };
    if let Ok(process) = link.spawn(&as_shell("bash")).await {
        return Ok(process);
    }
    let started = link.spawn(&as_shell("sh")).await;
    started.context(|| "cannot start a shell in the machine")
}
