//! `log [NAME]`

use console::style;

use super::guess::{TargetArgs, Wanted};
use super::output;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::session::Summary;
use crate::workspace::history::{Log, Operation, OperationKind};

/// Past this many lines of one kind in a turn, only `--json` has the rest.
const MAX_LINES: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let place = self.target.place(home, Wanted::History)?;
        let workspaces = place.workspaces(home).await?;
        for workspace in &workspaces {
            workspace.catch_up().await?;
        }

        let log = workspaces[0].log();
        let mut operations = log.operations().context(|| "cannot read the log")?;
        operations.retain(|operation| {
            workspaces
                .iter()
                .any(|own| own.stored.name == operation.workspace)
        });
        let turns: Vec<_> = operations
            .into_iter()
            .map(|operation| Summary::of(operation, &log))
            .collect();

        if self.json {
            output::print_json(&turns.iter().map(Summary::to_json).collect::<Vec<_>>());
        } else if turns.is_empty() {
            output::note("no turn yet");
        } else {
            for turn in &turns {
                print_entry(turn, &log);
            }
        }
        Ok(())
    }
}

fn print_entry(summary: &Summary, log: &Log) {
    let entry = &summary.operation;
    let ending = describe_ending(entry, log);
    let code = match entry.exit_code {
        None | Some(0) => String::new(),
        Some(code) => format!(" with exit code {code}"),
    };
    let task = match &entry.task {
        Some(task) => format!(", in task {task}"),
        None => String::new(),
    };
    let subtitle = format!("  {}, {ending}{code}{task}", entry.started_at);
    output::print(style(text::one_line(&summary.line())).bold());
    output::print(style(text::one_line(&subtitle)).dim());

    let activity = &entry.activity;
    let commands = activity.commands.iter().enumerate();
    let commands = commands.map(|(position, command)| {
        match activity.failed_commands.get(&position.to_string()) {
            Some(Some(code)) => format!("{command} (exit code {code})"),
            Some(None) => format!("{command} (failed)"),
            None => command.clone(),
        }
    });
    let files = summary.files.iter();
    print_group("> ", entry.prompt.lines());
    print_group("$ ", commands);
    print_group("", files.map(|(path, status)| format!("{status} {path}")));
    print_group("reached ", &activity.hosts_reached);
    print_group("refused ", &activity.hosts_refused);
    print_group("refused ", &activity.requests_refused);
    print_group("denied ", &activity.permissions_denied);
    print_group("< ", activity.answer.lines());
    print_group("! ", activity.error.as_deref().unwrap_or_default().lines());
}

/// Says in a few words how an operation ended, or what an undo went back to.
fn describe_ending(entry: &Operation, log: &Log) -> String {
    if let Some(number) = entry.undoes {
        return match log.operation(number) {
            Ok(Some(undone)) => format!("back to before {}", undone.title()),
            _ => format!("back to before entry {number}"),
        };
    }
    match entry.stop_reason.as_deref() {
        _ if entry.kind != OperationKind::Turn && entry.ended_at.is_some() => "finished".into(),
        _ if entry.is_cancelled() => "cancelled".into(),
        Some("end_turn") if entry.activity.error.is_some() => "failed".into(),
        Some("end_turn") => "finished".into(),
        Some(reason) => reason.replace('_', " "),
        None if log.is_running(entry.number) => "running".into(),
        None if entry.ended_at.is_some() => "failed".into(),
        None => "cut short".into(),
    }
}

/// Prints up to [`MAX_LINES`] lines, each after `prefix`, and then how many more there are.
fn print_group(prefix: &str, lines: impl IntoIterator<Item = impl std::fmt::Display>) {
    let mut lines = lines.into_iter();
    for line in lines.by_ref().take(MAX_LINES) {
        let line = text::one_line(&format!("{prefix}{line}"));
        output::print(format_args!("  {line}"));
    }
    let more = lines.count();
    if more > 0 {
        output::print(style(format!("  … and {more} more")).dim());
    }
}
