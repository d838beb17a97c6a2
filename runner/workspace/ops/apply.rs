//! Finds a copy's changes, and writes them into the folder: `merge(common, folder, workspace)`.

use std::collections::BTreeSet;
use std::io;

use super::writer::{self, Left};
use super::{Sides, source, sync};
use crate::workspace::fs::{RelPath, ignore};
use crate::workspace::git::Committed;
use crate::workspace::history::{Bases, OperationKind, Pending, Side, Stage, Step, Workspace};
use crate::workspace::review::{self, Change, Changes, Conflict, OtherBranch};
use crate::workspace::store::Overlay;
use crate::workspace::worktree::{Edit, IgnoredFiles};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Applying {
    WhatFits,
    /// Where both changed the same lines, both versions are written with markers.
    WithMarkers,
    /// The person's own work gives way.
    Overwriting,
    /// If one change cannot be written, none is.
    AllOrNothing,
}

#[derive(Default)]
pub struct Applied {
    pub done: Vec<Change>,
    /// Each with why it was left. Both versions are still there.
    pub left: Vec<(RelPath, Left)>,
    /// If this is set, nothing was written.
    pub other_branch: Option<OtherBranch>,
    /// The person's files that git ignored until now.
    pub uncovered: Vec<RelPath>,
}

/// Returns the agent's work as of the last snapshot. The `named` paths count even if git ignores
/// them.
pub fn changes(
    workspace: &mut Workspace,
    sides: &mut Sides,
    named: &[RelPath],
) -> io::Result<Changes> {
    match workspace.state.stage {
        Stage::Filling => return Ok(Changes::none(sides.folder_info, workspace.blobs.clone())),
        Stage::Unknown => sync::compare_afresh(workspace, sides)?,
        Stage::Ready => {}
    }
    let state = &workspace.state;
    let mut ignored = state.findings.ignored.paths.clone();
    let mut versions = Overlay::new();
    for (path, bases) in workspace.work() {
        let current = workspace.current(path);
        if !workspace.is_in_sight(path) || path.is_within_any(&sides.folder_info.hidden) {
            continue;
        }
        if !state.included.contains(path) || named.iter().any(|name| path.is_within(name)) {
            versions.insert(path.clone(), current);
        } else if let Some(entry) = current.filter(|_| current != bases.common) {
            let bytes = workspace.blobs.size(&entry.blob).unwrap_or_default();
            ignored.insert(
                path.clone(),
                IgnoredFiles {
                    count: 1,
                    bytes,
                    has_more: false,
                },
            );
        }
    }

    let mut changes = compare(workspace, sides, versions)?;
    let state = &workspace.state;
    changes.unread.extend(state.findings.unread.clone());
    changes.ignored = ignored;
    changes.other_work = state.git.work();
    let nested = state
        .findings
        .repositories
        .iter()
        .chain(&state.findings.ignored.repositories)
        .filter(|folder| !state.git.submodules.contains(*folder));
    changes
        .other_work
        .extend(nested.map(|folder| format!("a nested repository in {folder}")));
    workspace.save().map(|()| changes)
}

fn compare(workspace: &mut Workspace, sides: &mut Sides, versions: Overlay) -> io::Result<Changes> {
    let blobs = workspace.blobs.clone();
    let git = &mut *sides.git;
    let mut committed = |commit: Option<&str>, paths: &[RelPath]| {
        if let Some(commit) = commit {
            return git.committed(commit, paths, &blobs);
        }
        Ok(Committed {
            files: paths.iter().map(|path| (path.clone(), None)).collect(),
            ..Committed::default()
        })
    };
    review::compare(
        workspace,
        versions,
        sides.folder,
        sides.folder_info,
        &mut committed,
    )
}

/// Writes the `approved` changes, merged with the folder as it is by now.
///
/// With `turn`, this is that turn's own effect on the folder, and is undone with it.
pub fn apply(
    workspace: &mut Workspace,
    sides: &mut Sides,
    approved: &[Change],
    how: Applying,
    turn: Option<u64>,
    session: Option<&str>,
) -> io::Result<Applied> {
    sides.folder.lock()?;
    // What has been applied, updated or discarded since it was approved is no longer that change.
    let is_open = |change: &&Change| {
        let bases = workspace.bases(&change.path);
        bases.common == change.common && bases != Bases::both(workspace.current(&change.path))
    };
    let open = approved
        .iter()
        .filter(is_open)
        .map(|change| (change.path.clone(), change.new));
    let versions = open.collect();
    let Changes {
        list,
        unread,
        other_branch,
        ..
    } = compare(workspace, sides, versions)?;
    let mut applied = Applied::default();
    if other_branch.is_some() && !list.is_empty() {
        return Ok(Applied {
            other_branch,
            ..applied
        });
    }

    applied.left.extend(
        unread
            .into_iter()
            .map(|(path, why)| (path, Left::Unread(why))),
    );
    let mut pending = Pending {
        is_all_or_nothing: how == Applying::AllOrNothing,
        checkout: sides.folder_info.checkout(),
        ..Pending::default()
    };
    pending
        .folder_modes
        .insert(Side::Folder, workspace.state.findings.folder_modes.clone());
    for change in &list {
        match plan(change, how, workspace) {
            Ok(step) => pending.steps.push(step),
            Err(conflict) => applied
                .left
                .push((change.path.clone(), Left::Conflict(conflict.reason()))),
        }
    }
    if pending.steps.is_empty() || pending.is_all_or_nothing && !applied.left.is_empty() {
        return workspace.save().map(|()| applied);
    }

    // What has appeared since the last sync must be remembered while it is still ignored.
    let changes_rules = list
        .iter()
        .any(|change| ignore::may_hold_rules(&change.path));
    let withheld = changes_rules
        .then(|| source::withheld_in_whole_folder(workspace, sides))
        .transpose()?;
    pending.operation = turn.filter(|number| is_latest(*number, workspace));
    let outcome = if pending.operation.is_some() {
        writer::write(workspace, sides, pending)?
    } else {
        let operation = workspace.stored.operation(OperationKind::Apply, session);
        writer::write_as(operation, workspace, sides, pending)?
    };
    if let Some(before) = withheld {
        let after = source::withheld_in_whole_folder(workspace, sides).unwrap_or_default();
        applied.uncovered = after.difference(&before).cloned().collect();
    }

    let done: BTreeSet<_> = outcome
        .done
        .into_iter()
        .map(|step| step.edit.path)
        .collect();
    applied.done = list
        .into_iter()
        .filter(|change| done.contains(&change.path))
        .collect();
    applied
        .left
        .extend(outcome.left.into_iter().map(|(path, why)| match why {
            Left::Changed => (path, Left::Conflict(Conflict::ChangedToo.reason())),
            why => (path, why),
        }));
    for change in &applied.done {
        workspace.state.declined.remove(&change.path);
    }
    workspace.save().map(|()| applied)
}

fn is_latest(number: u64, workspace: &Workspace) -> bool {
    let latest = workspace
        .log()
        .latest(|operation| operation.workspace == workspace.stored.name);
    latest.is_ok_and(|latest| latest.is_some_and(|operation| operation.number == number))
}

fn plan(change: &Change, how: Applying, workspace: &Workspace) -> Result<Step, Conflict> {
    let new = match (change.conflict, change.marked, how) {
        (None, ..) => change.result,
        (Some(Conflict::InTheWay), ..) => return Err(Conflict::InTheWay),
        (Some(_), Some(marked), Applying::WithMarkers) => Some(marked),
        (Some(_), _, Applying::Overwriting) => change.new.map(|new| {
            change
                .in_folder
                .map_or(new, |own| new.with_permissions_of(own))
        }),
        (Some(conflict), ..) => return Err(conflict),
    };
    let edit = Edit {
        path: change.path.clone(),
        expected: change.in_folder,
        new,
    };
    let bases = Bases {
        common: change.new,
        ..workspace.bases(&change.path)
    };
    Ok(Step {
        side: Side::Folder,
        edit,
        bases: Some(bases),
    })
}
