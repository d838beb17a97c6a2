//! `diff [NAME] [PATH…]`

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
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
use crate::session::offer;
use crate::volumes::{Handle, describe_ignored};
use crate::workspace::fs::RelPath;
use crate::workspace::ops::Left;
use crate::workspace::review::{Change, Changes, Patch};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    copy: CopyArgs,
    /// One line for each file
    #[arg(long, conflicts_with = "json")]
    stat: bool,
    /// Print JSON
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
    against: Option<OtherTask>,
    /// Write the agent's commits to this git bundle instead
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with_all = ["stat", "json", "paths", "patch", "exit_code", "against"]
    )]
    bundle: Option<PathBuf>,
}

/// The task that `--against` names.
#[derive(Clone)]
struct OtherTask {
    /// Its agent, if that is named.
    agent: Option<String>,
    task: Task,
}

fn other_task(given: &str) -> Result<OtherTask, &'static str> {
    let (agent, task) = match given.split_once(':') {
        Some((agent, task)) => (Some(agent.to_owned()), task),
        None => (None, given),
    };
    let task = task.parse()?;
    Ok(OtherTask { agent, task })
}

impl Args {
    /// Returns the changes to show. The copy's own are recorded as shown.
    async fn changes(&self, selection: &Selection, copy: &Handle, home: &Home) -> Result<Changes> {
        let Some(against) = self.against.clone() else {
            let changes = selection.changes(copy).await?;
            copy.note_shown(&changes).await?;
            return Ok(changes);
        };

        let paths = selection.paths_in(copy)?;
        let mut place = selection.place.clone();
        if let Some(agent) = against.agent {
            place.agent = agent;
        }
        place.task = Some(against.task);
        let other = place.copy(home).await?;
        if other.top() != copy.top() {
            let own = copy.title();
            let other = other.title();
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
            Box::pin(write_bundle(&copy, file)).await?;
            return Ok(ExitCode::SUCCESS);
        }

        let changes = self.changes(&selection, &copy, home).await?;
        self.print(home, &copy, &changes)?;
        note_what_is_not_shown(&copy, &changes);
        if self.exit_code && !changes.is_empty() {
            return Ok(ExitCode::FAILURE);
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Prints the changes in the form that the flags ask for, and waits for the pager to end.
    fn print(&self, home: &Home, copy: &Handle, changes: &Changes) -> Result<()> {
        let is_paged = !self.no_pager && !self.json && !changes.list.is_empty();
        let pager = if is_paged {
            Pager::start(home, copy.top())
        } else {
            None
        };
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
            print_for_git(changes, pager.is_some() || io::stdout().is_terminal())?;
        } else if self.stat {
            print_stat(changes);
        } else {
            for (change, patch) in patches.take_while(|_| output::has_reader()) {
                print_patch(change, &patch);
            }
        }
        drop(pager);
        Ok(())
    }
}

/// Writes the agent's commits to a git bundle, and says how to fetch them from it.
async fn write_bundle(copy: &Handle, file: &Path) -> Result<()> {
    let refspecs = copy.bundle(file).await?;
    let mut words = vec![text::shell_word(&file.to_string_lossy())];
    for refspec in refspecs {
        words.push(text::shell_word(&refspec));
    }
    let words = words.join(" ");
    output::note(&format!("`git fetch {words}` brings the commits in"));
    Ok(())
}

/// Notes what the copy holds besides its changed files, and if its work is for another branch.
fn note_what_is_not_shown(copy: &Handle, changes: &Changes) {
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
    note_ignored(copy, changes);
    if let Some(other) = offer::other_branch(changes) {
        let work = other.work.title();
        let folder = other.folder.title();
        let note = format!("this work is for {work}, and you are on {folder}");
        output::note(&text::one_line(&note));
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

/// Prints a patch for `git apply`. Only a terminal gets it with its control characters spelled out.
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

/// Lists what is to be said of a change besides its lines.
fn notes(change: &Change) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(remark) = change.remark() {
        notes.push(remark.to_owned());
    }
    if let Some(flag) = change.flag {
        notes.push(format!("flagged: {flag}"));
    }
    if let Some(conflict) = change.conflict {
        notes.push(format!("conflict: {}", conflict.reason()));
    }
    notes
}

/// Prints a change's status and name, with its notes below.
pub fn print_title(change: &Change) {
    let title = text::one_line(&change.title());
    output::print(style(format!("{} {title}", change.status())).bold());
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

/// Prints the lines of hunks, in a diff's colours.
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

/// Prints a table with a row for each change.
pub fn print_stat(changes: &Changes) {
    let row = |change: &Change| {
        let patch = changes.patch(change);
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
    let header = ["STATUS", "LINES", "PATH", "NOTE"];
    output::print_table(header, changes.shown().map(row));
}
