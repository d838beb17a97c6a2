//! `apply [NAME] [PATH…]`

use super::copy::{CopyArgs, Selection};
use super::guess::Wanted;
use super::{branch, diff, output};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::folders::Folders;
use crate::machine::Launcher;
use crate::session::offer::{self, Offer};
use crate::volumes::{self, Handle};
use crate::workspace::fs::RelPath;
use crate::workspace::ops::{Applied, Applying, Left};
use crate::workspace::review::Changes;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    copy: CopyArgs,
    /// Where there is a conflict, take the agent's version; `undo` brings yours back
    #[arg(long)]
    force: bool,
    /// Where you changed the same lines, write both versions with conflict markers
    #[arg(long, conflicts_with = "force")]
    markers: bool,
    /// Ask about each hunk
    #[arg(long, conflicts_with_all = ["force", "markers"])]
    patch: bool,
    /// Make this branch of the agent's commits and changes, and leave your files alone
    #[arg(long, value_name = "NAME", conflicts_with_all = ["force", "markers", "patch", "paths"])]
    branch: Option<String>,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        if self.patch && !output::is_interactive() {
            return Err(
                Failure::new("--patch asks about each hunk, which needs a terminal")
                    .with_hint("`acp-runner diff --patch` prints a patch"),
            );
        }

        let selection = self.copy.selection(home, Wanted::Changes)?;
        selection.place.wait_for_run(home).await?;
        let copy = selection.copy(home).await?;
        let _turn = copy.take_turn().await?;
        let mut changes = Self::changes(&selection, &copy).await?;
        if self.patch {
            offer::require_same_branch(&copy, &changes)?;
            super::pick::hunks(&mut changes)?;
        } else {
            diff::require_seen(&copy, &changes, "applied")?;
        }

        if let Some(name) = &self.branch {
            if !selection.paths.is_empty() {
                return Err(Failure::new(
                    "--branch takes all of the work, and so no path",
                ));
            }
            let made = Box::pin(branch::make(&copy, name, None, &changes)).await?;
            output::print(branch::describe(name, &made));
            return Ok(());
        }
        if changes.is_empty() && !self.patch {
            let has_more = !changes.other_work.is_empty() || !changes.ignored.is_empty();
            output::note(if has_more {
                "no changed file to apply"
            } else {
                "no changes"
            });
        }

        let how = if self.force {
            Applying::Overwriting
        } else if self.markers {
            Applying::WithMarkers
        } else {
            Applying::WhatFits
        };
        let applied = copy.apply(&changes, how, None, None).await?;
        report(&applied, |line| output::print(line));
        diff::note_ignored(&copy, &changes);
        self.conclude(&copy, &applied)
    }

    /// Returns the changes that the paths name. A path that git ignores is one by being named.
    async fn changes(selection: &Selection, copy: &Handle) -> Result<Changes> {
        let paths = selection.paths_in(copy)?;
        let mut changes = copy.changes(None).await?;
        if changes.lacks(&paths).is_some() {
            let unchanged = paths.chunks(1).filter_map(|path| changes.lacks(path));
            changes = copy.changes_with(unchanged.cloned().collect()).await?;
        }
        selection.select(changes, &paths)
    }

    /// Says how to go on, and fails if a change was left or has conflict markers.
    fn conclude(&self, copy: &Handle, applied: &Applied) -> Result<()> {
        let named = copy.arguments();
        let in_conflict = applied
            .done
            .iter()
            .filter(|change| change.conflict.is_some());
        let paths: Vec<_> = in_conflict
            .map(|change| text::one_line(&format!("  {}", change.path)))
            .collect();
        let mut failures = Vec::new();
        if self.force && !paths.is_empty() {
            output::note(&format!(
                "`acp-runner undo {named}` brings your own versions back"
            ));
        } else if !paths.is_empty() {
            failures.push(Failure::new(format!(
                "these now have conflict markers to resolve:\n{}",
                paths.join("\n")
            )));
        }
        if !applied.left.is_empty() {
            let outcome = "these were not applied, and both versions are kept";
            failures.push(refusal(&named, outcome, &applied.left, !self.markers));
        }
        output::fail_on_any(failures)
    }
}

/// Says how many changes a copy keeps after `turn`. If it `asks`, it first offers those that are
/// neither flagged nor in conflict.
pub async fn review(copy: &Handle, turn: u64, asks: bool) -> Result<()> {
    let changes = copy.changes(None).await?;
    let mut kept = changes.count();
    if asks && !changes.list.is_empty() && changes.other_branch.is_none() {
        diff::print_stat(&changes);
        let offer = Offer::new(changes);
        match ask_to_apply(&offer.changes) {
            Some(true) => {
                let applied = offer.apply(copy, Some(turn), None).await?;
                report(&applied, |line| output::print(line));
                kept -= offer::applied_changes(&applied).count();
            }
            Some(false) => copy.note_declined(&offer.changes).await?,
            None => {}
        }
    }

    if kept > 0 {
        let named = copy.arguments();
        output::note(&format!(
            "the copy keeps {}; review with `acp-runner diff {named}`, then `acp-runner apply \
             {named}`",
            text::counted(kept, "changed file")
        ));
    }
    Ok(())
}

/// Asks whether to apply the changes, and shows them on request. Returns `None` if there are
/// none, or if the input ends.
fn ask_to_apply(changes: &Changes) -> Option<bool> {
    if changes.is_empty() {
        return None;
    }
    let count = text::counted(changes.count(), "change");
    let question = format!("Apply {count} to your folder? [y/N/d for the diff]");
    loop {
        match output::ask(&question)?.as_str() {
            "d" => {
                for change in changes.shown() {
                    diff::print_patch(change, &changes.patch(change));
                }
            }
            "y" | "yes" => return Some(true),
            _ => return Some(false),
        }
    }
}

/// The work of a turn of `run --apply`, whose stdout is the agent's.
pub struct Unreviewed {
    copy: Handle,
    changes: Changes,
}

impl Unreviewed {
    /// Reads the changes of the run's copy, if it has one. The caller has kept the turn. `run` has
    /// one folder, and so at most one copy.
    pub async fn find(launcher: &Launcher, folders: &Folders) -> Result<Option<Self>> {
        let copies = volumes::copies(launcher.engine().await?, launcher.home(), None).await?;
        let is_own = |copy: &Handle| {
            let is_named =
                *copy.record() == *launcher.agent.id && copy.task() == folders.task.as_deref();
            is_named && copy.is_active() && !copy.is_stray() && copy.top() == folders.main()
        };
        let Some(copy) = copies.into_iter().find(is_own) else {
            return Ok(None);
        };
        Ok(Some(Self {
            changes: copy.changes(None).await?,
            copy,
        }))
    }

    /// Leaves what the person has declined, and applies all of the rest or none of it, as a part of
    /// `turn`.
    pub async fn apply(self, turn: Option<u64>) -> Result<()> {
        let Self { copy, mut changes } = self;
        let named = copy.arguments();
        let count = changes.count();
        offer::require_same_branch(&copy, &changes)?;
        let declined = changes.list.extract_if(.., |change| change.is_declined);
        for change in declined.filter(|change| !change.is_old_name()) {
            let title = text::one_line(&change.title());
            output::note(&format!(
                "held back {title}, which you declined; `acp-runner apply {named}` takes it"
            ));
        }

        let left = obstacles(&changes);
        let applied = if left.is_empty() {
            copy.apply(&changes, Applying::AllOrNothing, turn, None)
                .await?
        } else {
            Applied {
                left,
                ..Applied::default()
            }
        };
        report(&applied, output::note);
        if applied.left.is_empty() {
            return Ok(());
        }

        let outcome = if applied.done.is_empty() {
            let kept = text::counted(count, "changed file");
            format!("nothing was applied and the copy keeps {kept}, because of")
        } else {
            "the files above could not be taken back, and the rest was not applied because of"
                .into()
        };
        Err(refusal(&named, &outcome, &applied.left, true))
    }
}

/// Lists what keeps changes that nobody has read from being applied. A flag does, as a conflict
/// does.
fn obstacles(changes: &Changes) -> Vec<(RelPath, Left)> {
    let mut left = Vec::new();
    for change in changes.shown() {
        if let Some(conflict) = change.conflict {
            left.push((change.path.clone(), Left::Conflict(conflict.reason())));
        } else if let Some(flag) = change.flag {
            left.push((change.path.clone(), Left::Flagged(flag)));
        }
    }
    for (path, why) in &changes.unread {
        left.push((path.clone(), Left::Unread(*why)));
    }
    left
}

/// Gives `print` a line for each change that was applied, and notes any warning.
pub fn report(applied: &Applied, print: impl Fn(&str)) {
    for change in offer::applied_changes(applied) {
        let flag = match change.flag {
            Some(flag) => format!(" (flagged: {flag})"),
            None => String::new(),
        };
        let status = if change.is_merged() {
            "merged"
        } else {
            change.status()
        };
        let title = change.title();
        print(&text::one_line(&format!("{status} {title}{flag}")));
    }
    output::notes(&applied.warning());
}

/// Returns the failure that lists what was `left`, with the commands that get past it.
fn refusal(named: &str, outcome: &str, left: &[(RelPath, Left)], offers_markers: bool) -> Failure {
    let failure = Failure::new(format!("{outcome}:\n{}", diff::list_left(left)));
    let is_unwritable = |(_, why): &(RelPath, Left)| matches!(why, Left::Failed(_));
    if left.iter().all(is_unwritable) {
        return failure.with_hint(format!(
            "mend that, and run `acp-runner apply {named}` again"
        ));
    }
    let markers = format!("`apply {named} --markers` writes both, ");
    failure.with_hint(format!(
        "`acp-runner diff {named}` shows the agent's change; {}`apply {named} --force PATH` takes \
         the agent's, and `discard {named} PATH` yours",
        if offers_markers { &markers } else { "" }
    ))
}
