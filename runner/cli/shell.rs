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
use crate::machine::{Launcher, Purpose};
use crate::session::{Notices, Snapshots, describe_held};
use crate::volumes;
use crate::workspace::history::{Activity, OperationKind};

const SHELLS: [&str; 2] = ["bash", "sh"];

#[derive(clap::Args)]
pub struct Args {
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
        machine
            .prepare_tools(&output::note)
            .await
            .iter()
            .for_each(|notice| output::note(notice));
        // In a live folder the shell is one long turn, so that what it changes can be undone.
        let mut notices = Vec::new();
        let mut turn = None;
        if !machine.folders.is_copy {
            let words = text::for_display(&self.command.join(" "));
            let begun =
                Snapshots::begin(&machine, OperationKind::Shell, &words, None, &mut notices);
            turn = Some(Box::pin(begun).await?);
        }
        turn.iter_mut().for_each(Snapshots::commit);
        output::notes(&notices);
        machine.enter_copies(true)?;
        let ended = tty::attach(machine.command(&self.command), async |command| match shell(
            machine.link(),
            &command,
        )
        .await
        {
            Some(shell) => shell,
            None => machine.spawn(command).await,
        })
        .await;
        if let Some(turn) = turn.filter(|_| !machine.folders.is_read_only) {
            let mut said = Notices::default();
            let reason = Some("end_turn".into());
            Box::pin(turn.end(&machine, reason, Activity::default(), &mut said)).await;
            said.lasting.retain(|notice| !notices.contains(notice));
            output::notes(&said.lasting);
            let held = machine.live_folders().iter().filter_map(describe_held);
            output::notes(&held.collect::<Vec<_>>());
        }
        machine.stop().await;
        Ok(ended?.code().into())
    }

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
            match shell(&link, &command).await {
                Some(shell) => shell,
                None => link.spawn(&command).await.context(|| {
                    format!(
                        "cannot start {} in the machine",
                        text::quoted(&command.argv[0])
                    )
                }),
            }
        });
        Ok(ended.await?.code().into())
    }
}

/// Starts the best shell that the image has, unless there is a command to run.
async fn shell(link: &Link, command: &Spawn) -> Option<Result<Process>> {
    let mut started = None;
    for shell in SHELLS.into_iter().filter(|_| command.argv.is_empty()) {
        let tried = link
            .spawn(&Spawn {
                argv: vec![shell.into()],
                ..command.clone()
            })
            .await;
        if started.insert(tried).is_ok() {
            break;
        }
    }
    Some(started?.context(|| "cannot start a shell in the machine"))
}
