//! `diff [NAME] [PATH…]`

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use console::{Style, style};

use super::copy::{CopyArgs, Selection};
use super::guess::Wanted;
use super::output;
use super::pager::Pager;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::folders::Task;
use crate::volumes::{Handle, describe_ignored};
use crate::workspace::fs::RelPath;
use crate::workspace::git::refs::Checkout;
use crate::workspace::ops::Left;
use crate::workspace::review::{Change, Changes, Patch};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    copy: CopyArgs,
    /// One line for each file
    #[arg(long, conflicts_with = "json")]
    stat: bool,
    #[arg(long)]
    json: bool,
    /// Print a patch for `git apply`
    #[arg(long, conflicts_with_all = ["stat", "json"])]
    patch: bool,
    /// Do not use git's pager
    #[arg(long)]
    no_pager: bool,
    /// Exit with 1 if there are changes
    #[arg(long)]
    exit_code: bool,
    /// Show what leads from that task's result to this one's
    #[arg(long, value_name = "[AGENT:]TASK", value_parser = other_task)]
    against: Option<(Option<String>, Task)>,
    /// Write the agent's commits to this git bundle instead
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with_all = ["stat", "json", "paths", "patch", "exit_code", "against"]
    )]
    bundle: Option<PathBuf>,
}

fn other_task(given: &str) -> Result<(Option<String>, Task), &'static str> {
    let (agent, task) = given
        .split_once(':')
        .map_or((None, given), |(a, task)| (Some(a.to_owned()), task));
    Ok((agent, task.parse()?))
}

impl Args {
    async fn changes(&self, selection: &Selection, copy: &Handle, home: &Home) -> Result<Changes> {
        let Some((agent, task)) = self.against.clone() else {
            let changes = selection.changes(copy).await?;
            return copy.note_shown(&changes).await.map(|()| changes);
        };
        let mut place = selection.place.clone();
        let paths = selection.paths_in(copy)?;
        (place.agent, place.task) = (agent.unwrap_or(place.agent), Some(task));
        let other = place.copy(home).await?;
        if other.top() != copy.top() {
            let [own, other] = [copy, &other].map(Handle::title);
            return Err(Failure::new(format!(
                "{own} and {other} are not of one folder"
            )));
        }
        let (mut changes, theirs) =
            tokio::try_join!(Box::pin(copy.changes(None)), Box::pin(other.changes(None)))?;
        changes.set_against(theirs);
        selection.select(changes, &paths)
    }

    pub async fn run(self, home: &Home) -> Result<ExitCode> {
        let selection = self.copy.selection(home, Wanted::Changes)?;
        let copy = selection.copy(home).await?;
        if let Some(file) = &self.bundle {
            let refspecs = Box::pin(copy.bundle(file)).await?;
            let words = [file.to_string_lossy().into_owned()]
                .into_iter()
                .chain(refspecs);
            let words: Vec<_> = words.map(|word| text::shell_word(&word)).collect();
            output::note(&format!(
                "`git fetch {}` brings the commits in",
                words.join(" ")
            ));
            return Ok(ExitCode::SUCCESS);
        }
        let changes = self.changes(&selection, &copy, home).await?;
        let is_paged = !self.no_pager && !self.json && !changes.list.is_empty();
        let pager = is_paged.then(|| Pager::start(home, copy.top())).flatten();
        let patches = changes
            .shown()
            .map(|change| (change, changes.patch(change)));
        if self.json {
            output::print_json(&patches.map(|(_, patch)| patch).collect::<Vec<_>>());
        } else if changes.list.is_empty() {
            let has_more = !changes.other_work.is_empty()
                || !changes.unread.is_empty()
                || !changes.ignored.is_empty();
            output::note(if has_more {
                "no changed file to show"
            } else {
                "no changes"
            });
        } else if self.patch {
            print_for_git(&changes, pager.is_some() || io::stdout().is_terminal())?;
        } else if self.stat {
            print_stat(&changes);
        } else {
            for (change, patch) in patches.take_while(|_| output::has_reader()) {
                print_patch(change, &patch);
            }
        }
        drop(pager);
        for (path, why) in &changes.unread {
            output::note(&text::one_line(&format!(
                "cannot compare {path}: {}",
                why.reason()
            )));
        }
        if !changes.other_work.is_empty() {
            output::note(&format!(
                "the copy also holds {}; `acp-runner diff {} --bundle FILE` exports commits",
                text::one_line(&text::some_of(changes.other_work.clone())),
                copy.arguments()
            ));
        }
        note_ignored(&copy, &changes);
        if let Some(other) = changes
            .other_branch
            .as_ref()
            .filter(|_| !changes.list.is_empty())
        {
            let [work, folder] = [&other.work, &other.folder].map(Checkout::title);
            output::note(&text::one_line(&format!(
                "this work is for {work}, and you are on {folder}"
            )));
        }
        Ok(ExitCode::from(u8::from(
            self.exit_code && !changes.is_empty(),
        )))
    }
}

/// Fails if a change differs from what `diff` last showed. Nothing is then `done`.
pub fn require_seen(copy: &Handle, changes: &Changes, done: &str) -> Result<()> {
    let Some(change) = copy.unseen(changes)? else {
        return Ok(());
    };
    let path = &change.path;
    let message = format!("{path} is not as `diff` last showed it, so nothing was {done}");
    let hint = format!("look again with `acp-runner diff {}`", copy.arguments());
    Err(Failure::new(message).with_hint(hint))
}

/// Names the ignored files that the agent has made, which no way out takes unasked.
pub fn note_ignored(copy: &Handle, changes: &Changes) {
    if let Some(ignored) = describe_ignored(changes) {
        let named = copy.arguments();
        output::note(&text::one_line(&format!(
            "the copy also holds {ignored}; `acp-runner apply {named} PATH` takes one"
        )));
    }
}

/// Returns an indented line for each path that stays as it is, with the reason.
pub fn list_left(left: &[(RelPath, Left)]) -> String {
    let lines = left
        .iter()
        .map(|(path, why)| text::one_line(&format!("  {path}: {why}")));
    lines.collect::<Vec<_>>().join("\n")
}

/// Only a terminal gets it with its control characters spelled out.
fn print_for_git(changes: &Changes, is_for_terminal: bool) -> Result<()> {
    if let Some((path, why)) = changes.unread.first_key_value() {
        let message = format!(
            "no patch was made, as it would lack {path}: {}",
            why.reason()
        );
        return Err(
            Failure::new(text::one_line(&message)).with_hint("name the paths that you want")
        );
    }
    let written = if is_for_terminal {
        let mut patch = Vec::new();
        let written = changes.write_patch(&mut patch);
        written.map(|()| print_lines(&String::from_utf8_lossy(&patch)))
    } else {
        changes.write_patch(&mut io::BufWriter::new(io::stdout().lock()))
    };
    for change in changes.shown() {
        if let Some(why) = change.conflict {
            output::note(&text::one_line(&format!(
                "the patch may not fit {}, as {}",
                change.path,
                why.reason()
            )));
        }
    }
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context(|| "cannot write the patch"),
    }
}

fn notes(change: &Change) -> Vec<String> {
    let notes = [
        change.remark().map(str::to_owned),
        change.flag.map(|flag| format!("flagged: {flag}")),
        change
            .conflict
            .map(|conflict| format!("conflict: {}", conflict.reason())),
    ];
    notes.into_iter().flatten().collect()
}

pub fn print_title(change: &Change) {
    output::print(
        style(format!(
            "{} {}",
            change.status(),
            text::one_line(&change.title())
        ))
        .bold(),
    );
    for note in notes(change) {
        output::print(style(note).yellow());
    }
}

pub fn print_patch(change: &Change, patch: &Patch) {
    print_title(change);
    if patch.binary {
        output::print(format_args!(
            "binary, {} bytes",
            patch.size.unwrap_or_default()
        ));
    } else if !patch.hunks.is_empty() {
        let side = |prefix: &str, exists: bool| {
            if exists {
                format!("{prefix}/{}", text::one_line(&patch.path))
            } else {
                "/dev/null".into()
            }
        };
        output::print(style(format!("--- {}", side("a", change.old.is_some()))).bold());
        output::print(style(format!("+++ {}", side("b", change.new.is_some()))).bold());
    }
    print_lines(&patch.hunks);
}

pub fn print_lines(hunks: &str) {
    for line in hunks.lines() {
        let colour = match line.bytes().next() {
            Some(b'+') => Style::new().green(),
            Some(b'-') => Style::new().red(),
            Some(b'@') => Style::new().cyan(),
            _ => Style::new(),
        };
        output::print(colour.apply_to(text::printable(line)));
    }
}

pub fn print_stat(changes: &Changes) {
    let row = |(change, patch): (&Change, Patch)| {
        let lines = if patch.binary {
            "binary".into()
        } else {
            format!("+{} -{}", patch.additions, patch.deletions)
        };
        [
            patch.status.into(),
            lines,
            change.title(),
            notes(change).join("; "),
        ]
    };
    output::print_table(
        ["STATUS", "LINES", "PATH", "NOTE"],
        changes
            .shown()
            .map(|change| (change, changes.patch(change)))
            .map(row),
    );
}
