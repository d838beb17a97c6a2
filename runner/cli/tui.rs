//! `tui AGENT [-- ARGUMENTS…]`

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Mutex;

use super::launch::SessionArgs;
use super::{apply, output};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::{progress, task, text};
use crate::folders::Workspace;
use crate::fronts::tty;
use crate::link::Status;
use crate::machine::{Machine, Purpose};
use crate::session::{self, Notices, Snapshots, describe_held};
use crate::workspace::history::{Activity, OperationKind};

#[derive(clap::Args)]
#[command(mut_arg("trace", |flag| flag.hide(true)))]
pub struct Args {
    /// An agent, as `agents list` names it
    pub agent: String,
    /// Passed on to the agent's own command
    #[arg(last = true)]
    pub arguments: Vec<String>,
    #[command(flatten)]
    pub session: SessionArgs,
}

impl Args {
    pub async fn run(mut self, home: &Home) -> Result<ExitCode> {
        self.session.inherit(home, &self.agent)?;
        let launcher = self.session.launcher(home, &self.agent)?;
        let id = &self.agent;
        if launcher.agent.row.tui.command.is_empty() {
            return Err(
                Failure::new(format!("no row names a terminal interface of {id}'s"))
                    .with_hint(format!("`acp-runner up {id}` is a chat with it")),
            );
        }

        let folders = self.session.machine.folders(&launcher)?;
        let machine = Box::pin(launcher.start(folders, Purpose::Agent)).await?;
        let (terminal, interjections) = tty::Terminal::new();
        session::connect_respondent(&machine, &launcher, terminal);
        let ended = Box::pin(self.take_turn(&machine, interjections)).await;
        let copies: Vec<_> = machine
            .copies()
            .iter()
            .map(|(copy, _)| copy.clone())
            .collect();
        machine.stop().await;

        let (status, turn) = ended?;
        if machine.folders.workspace() == Workspace::Copy {
            let asks = !launcher.options.no_ask && output::is_interactive();
            for copy in &copies {
                Box::pin(apply::review(copy, turn, asks)).await?;
            }
        }
        Ok(status.code().into())
    }

    /// Runs the agent's interface as one turn, and returns its exit status and the turn's number.
    /// That turn holds up no other command, since it may last all day.
    async fn take_turn(
        &self,
        machine: &Machine,
        interjections: tty::Overlays,
    ) -> Result<(Status, u64)> {
        let (command, _servers) = machine.tui(&self.arguments).await?;
        let mut notices = machine.prepare_tools(&output::note).await;
        let words = ["(tui)"]
            .into_iter()
            .chain(self.arguments.iter().map(String::as_str));
        let prompt = text::for_display(&words.collect::<Vec<_>>().join(" "));
        let begun = Snapshots::begin(machine, OperationKind::Turn, &prompt, None, &mut notices);
        let mut snapshots = Box::pin(begun).await?;
        let numbers = snapshots.numbers();
        snapshots.commit();
        machine.keep_flags();
        output::notes(&notices);

        // The agent may draw over the line, so it is said again at the end.
        machine.tell_of_refusals(|words| {
            drop(write!(
                std::io::stderr(),
                "\r\nacp-runner: {}\r\n",
                text::one_line(words)
            ));
            output::note(words);
        });
        // Enter sends a prompt, which should find the person's latest edits.
        let shown = Mutex::new(notices);
        let sync = async || {
            let synced = if machine.folders.is_copy {
                machine.before_turn().await
            } else {
                machine.pass_boundary(&numbers).await
            };
            for notice in synced.unwrap_or_else(|failure| vec![failure.report()]) {
                if !task::lock(&shown).contains(&notice) {
                    output::note(&notice);
                    task::lock(&shown).push(notice);
                }
            }
        };
        let ended = progress::with_output_paused(Box::pin(tty::attach_with(
            command,
            |spawn| machine.spawn(spawn),
            sync,
            async |path: &Path| machine.attach_path(path).await,
            interjections,
        )))
        .await;

        let reason = match ended {
            Ok(Status::Code(0)) => Some("end_turn".into()),
            _ => None,
        };
        let mut notices = Notices::default();
        let (summary, _) = snapshots
            .end(machine, reason, Activity::default(), &mut notices)
            .await;
        let held = machine.live_folders().iter().filter_map(describe_held);
        notices.of_turn.extend(held);
        output::notes(&[notices.lasting, notices.of_turn].concat());
        let refused = &summary.operation.activity.hosts_refused;
        if !refused.is_empty() {
            output::note(&format!(
                "refused: {}; `--allow HOST` lets the machine reach one",
                refused.join(", ")
            ));
        }
        output::note(&summary.line());
        Ok((ended?, summary.operation.number))
    }
}
