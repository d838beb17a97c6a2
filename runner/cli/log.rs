//! `log [NAME]`

use console::style;

use super::guess::{Wanted, Which};
use super::output;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::session::Summary;
use crate::workspace::history::{Log, OperationKind};

/// Past this many lines of one kind in a turn, only `--json` has the rest.
const MAX_LINES: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let place = self.which.place(home, Wanted::History)?;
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
    let activity = &entry.activity;
    let ending = match (entry.undoes, entry.stop_reason.as_deref()) {
        (Some(number), _) => match log.operation(number) {
            Ok(Some(undone)) => format!("back to before {}", undone.title()),
            _ => format!("back to before entry {number}"),
        },
        _ if entry.kind != OperationKind::Turn && entry.ended_at.is_some() => "finished".into(),
        _ if entry.is_cancelled() => "cancelled".into(),
        (_, Some("end_turn")) if activity.error.is_some() => "failed".into(),
        (_, Some("end_turn")) => "finished".into(),
        (_, Some(reason)) => reason.replace('_', " "),
        _ if log.is_running(entry.number) => "running".into(),
        _ if entry.ended_at.is_some() => "failed".into(),
        _ => "cut short".into(),
    };
    let task = entry
        .task
        .as_ref()
        .map(|task| format!(", in task {task}"))
        .unwrap_or_default();
    let code = entry.exit_code.filter(|code| *code != 0);
    let code = code
        .map(|code| format!(" with exit code {code}"))
        .unwrap_or_default();
    output::print(style(text::one_line(&summary.line())).bold());
    output::print(
        style(text::one_line(&format!(
            "  {}, {ending}{code}{task}",
            entry.started_at
        )))
        .dim(),
    );
    let marked = |mark: &str, lines: &[String]| {
        lines
            .iter()
            .map(|line| format!("{mark} {line}"))
            .collect::<Vec<_>>()
    };
    let describe_command = |(position, command): (usize, &String)| match activity
        .failed_commands
        .get(&position.to_string())
    {
        Some(Some(code)) => format!("$ {command} (exit code {code})"),
        Some(None) => format!("$ {command} (failed)"),
        None => format!("$ {command}"),
    };
    let groups = [
        entry
            .prompt
            .lines()
            .map(|line| format!("> {line}"))
            .collect(),
        activity
            .commands
            .iter()
            .enumerate()
            .map(describe_command)
            .collect(),
        summary
            .files
            .iter()
            .map(|(path, status)| format!("{status} {path}"))
            .collect(),
        marked("reached", &activity.hosts_reached),
        marked("refused", &activity.hosts_refused),
        marked("refused", &activity.requests_refused),
        marked("denied", &activity.permissions_denied),
        activity
            .answer
            .lines()
            .map(|line| format!("< {line}"))
            .collect(),
        activity
            .error
            .iter()
            .flat_map(|error| error.lines())
            .map(|line| format!("! {line}"))
            .collect(),
    ];
    for lines in groups {
        for line in lines.iter().take(MAX_LINES) {
            output::print(format_args!("  {}", text::one_line(line)));
        }
        if let Some(more @ 1..) = lines.len().checked_sub(MAX_LINES) {
            output::print(style(format!("  … and {more} more")).dim());
        }
    }
}
