//! `apply AGENT [PATH…]`

use super::copy::CopyArgs;
use super::{diff, output};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::sandbox::folders::Folders;
use crate::sandbox::machine::Launcher;
use crate::sandbox::workspace::copy::{
    Applied, Applying, Change, Changes, CheckedPath, CopyStore, Locked, PrivateCopy,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    copy: CopyArgs,
    /// Where there is a conflict, take the agent's version and keep yours aside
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
        let (copy, agent) = (self.copy.copy(home).await?, &self.copy.place.arguments());
        let _turn = copy.take_turn().await?;
        // No other writer should have to wait for a person's answers, or for a branch.
        let writes_at_once = !self.patch && self.branch.is_none();
        let copy = if writes_at_once {
            copy.hold_folder().await?
        } else {
            copy
        };
        let mut changes = self.copy.changes(&copy).await?;
        if self.patch {
            super::pick::hunks(&mut changes)?;
        } else if let Some(change) = copy.unseen(&changes)? {
            return Err(Failure::new(format!(
                "{} is not as `diff` last showed it, so nothing was applied",
                change.path
            ))
            .with_hint(format!("look again with `acp-runner diff {agent}`")));
        }
        if let Some(name) = &self.branch {
            return Box::pin(make_branch(&copy, name, &changes)).await;
        }
        if changes.is_empty() && !self.patch {
            let has_more = !changes.other_work.is_empty();
            output::note(if has_more {
                "no changed file to apply"
            } else {
                "no changes"
            });
        }
        let how = if self.force {
            Applying::Overwriting
        } else {
            Applying::WhatFits
        };
        let mut marked = if self.markers {
            changes.mark_conflicts()
        } else {
            Vec::new()
        };
        let applied = copy.lock().await?.apply(changes, how).await?;
        drop(copy);
        report(&applied, |line| output::print(line));
        marked.retain(|path| applied.done.iter().any(|change| change.path == *path));
        let marked = (!marked.is_empty()).then(|| {
            let paths = marked
                .iter()
                .map(|path| text::one_line(&format!("  {path}")));
            let paths = paths.collect::<Vec<_>>().join("\n");
            Failure::new(format!(
                "these now have conflict markers to resolve:\n{paths}"
            ))
        });
        let left = (!applied.left.is_empty()).then(|| {
            refusal(
                agent,
                "these were not applied, and both versions are kept",
                &applied.left,
            )
        });
        output::all_well(marked.into_iter().chain(left).collect())
    }
}

/// Names a copy's changes, and if it `asks`, offers those that are neither flagged nor in conflict.
pub async fn review(copy: &PrivateCopy, asks: bool) -> Result<()> {
    let (mut changes, named) = (copy.changes(None).await?, copy.store().arguments());
    let mut kept = changes.count();
    if asks && !changes.list.is_empty() {
        diff::print_stat(&changes);
        changes
            .list
            .retain(|change| change.conflict.or(change.flag).is_none());
        changes.unread.clear();
        let question = format!(
            "Apply {} to your folder? [y/N/d for the diff]",
            text::counted(changes.count(), "change")
        );
        while !changes.is_empty() {
            match output::ask(&question).as_deref() {
                Some("d") => changes
                    .shown()
                    .for_each(|it| diff::print_patch(it, &changes.patch(it))),
                Some("y" | "yes") => {
                    let applied = copy
                        .lock()
                        .await?
                        .apply(changes, Applying::WhatFits)
                        .await?;
                    report(&applied, |line| output::print(line));
                    kept -= applied
                        .done
                        .iter()
                        .filter(|change| !change.is_old_name())
                        .count();
                    break;
                }
                Some(_) => {
                    copy.note_declined(&changes).await?;
                    break;
                }
                None => break,
            }
        }
    }
    if kept > 0 {
        let kept = text::counted(kept, "changed file");
        output::note(&format!(
            "the copy keeps {kept}; review with `acp-runner diff {named}`, then `acp-runner apply {named}`"
        ));
    }
    Ok(())
}

async fn make_branch(copy: &PrivateCopy, name: &str, changes: &Changes) -> Result<()> {
    if !changes.other_work.is_empty() {
        let (work, named) = (
            text::one_line(&changes.other_work.join(", ")),
            copy.store().arguments(),
        );
        output::note(&format!(
            "the copy holds {work}; a branch takes only what is checked out there, and `acp-runner diff {named} --bundle FILE` exports all commits"
        ));
    }
    let made = copy.branch(name, changes).await?;
    let mixed: Vec<_> = changes
        .list
        .iter()
        .filter(|it| it.has_own_work)
        .map(|it| it.path.to_string())
        .collect();
    if !mixed.is_empty() {
        output::note(&text::one_line(&format!(
            "it may have your uncommitted edits to {}",
            text::some_of(mixed)
        )));
    }
    output::print(text::one_line(&format!(
        "branch {name} has {}",
        text::counted(made.commits, "new commit")
    )));
    for (path, why) in &changes.unread {
        output::note(&text::one_line(&format!("it lacks {path}: {why}")));
    }
    if made.has_lfs {
        output::note("it has only the pointers of files in LFS; `apply PATH` brings such a file");
    }
    Ok(())
}

/// The work of a turn of `run --apply`, whose stdout is the agent's.
pub struct Unreviewed {
    agent: String,
    locked: Locked,
    changes: Changes,
}

impl Unreviewed {
    /// The caller has kept the turn. `run` has one folder, and so at most one copy.
    pub async fn find(launcher: &Launcher, folders: &Folders) -> Result<Option<Self>> {
        let (engine, agent) = (launcher.engine().await?, &launcher.agent);
        let store = CopyStore::new(
            engine,
            launcher.home(),
            &agent.id,
            folders.main(),
            folders.task.as_deref(),
        );
        let Some(copy) = PrivateCopy::find(store, agent).await? else {
            return Ok(None);
        };
        let copy = copy.hold_folder().await?;
        let changes = copy.changes(None).await?;
        Ok(Some(Self {
            agent: copy.store().arguments(),
            locked: copy.lock().await?,
            changes,
        }))
    }

    /// Leaves what the person has declined, and applies all of the rest or none of it.
    pub async fn apply(self) -> Result<()> {
        let Self {
            agent,
            locked,
            mut changes,
        } = self;
        let count = changes.count();
        for change in changes
            .list
            .extract_if(.., |it| it.is_declined)
            .filter(|it| !it.is_old_name())
        {
            let title = text::one_line(&change.title());
            output::note(&format!(
                "held back {title}, which you declined; `acp-runner apply {agent}` takes it"
            ));
        }
        // Nobody has read the changes, so a flagged one is in the way as a conflict is.
        let obstacle = |change: &Change| {
            let flag = || change.flag.map(|flag| format!("flagged: {flag}"));
            Some((
                change.path.clone(),
                change.conflict.map(str::to_owned).or_else(flag)?,
            ))
        };
        let unread = changes
            .unread
            .iter()
            .map(|(path, why)| (path.clone(), (*why).to_owned()));
        let left: Vec<_> = changes.shown().filter_map(obstacle).chain(unread).collect();
        let applied = if left.is_empty() {
            locked.apply(changes, Applying::AllOrNothing).await?
        } else {
            Applied::refused(left)
        };
        report(&applied, output::note);
        if applied.left.is_empty() {
            return Ok(());
        }
        let plural = if count == 1 { "" } else { "s" };
        let outcome = if applied.done.is_empty() {
            format!(
                "nothing was applied and the copy keeps {count} changed file{plural}, because of"
            )
        } else {
            "the files above could not be taken back, and the rest was not applied because of"
                .into()
        };
        Err(refusal(&agent, &outcome, &applied.left))
    }
}

fn report(applied: &Applied, print: impl Fn(&str)) {
    for change in applied.done.iter().filter(|change| !change.is_old_name()) {
        let flag = change
            .flag
            .map(|flag| format!(" (flagged: {flag})"))
            .unwrap_or_default();
        let status = if change.is_merged {
            "merged"
        } else {
            change.status()
        };
        print(&text::one_line(&format!(
            "{status} {}{flag}",
            change.title()
        )));
    }
    output::notes(&applied.warning());
    if let Some(folder) = &applied.kept_in {
        output::note(&format!(
            "your own versions are kept in {}",
            folder.display()
        ));
    }
}

fn refusal(agent: &str, outcome: &str, left: &[(CheckedPath, String)]) -> Failure {
    let left = left
        .iter()
        .map(|(path, why)| text::one_line(&format!("  {path}: {why}")));
    Failure::new(format!("{outcome}:\n{}", left.collect::<Vec<_>>().join("\n"))).with_hint(format!(
        "`acp-runner diff {agent}` compares them; `apply {agent} --markers` writes both, `apply {agent} --force PATH` takes the agent's, and `discard {agent} PATH` yours"
    ))
}
