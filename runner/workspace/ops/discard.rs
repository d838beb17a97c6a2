//! Gives up some of a copy's changes, or the whole copy. Either can be undone.

use std::collections::BTreeSet;
use std::io;

use super::Sides;
use super::writer::{self, Left};
use crate::workspace::fs::RelPath;
use crate::workspace::history::{
    Bases, Effects, OperationKind, Pending, Side, Status, Step, StoredWorkspace, Workspace,
};
use crate::workspace::review::Changes;
use crate::workspace::store::record::Durability;
use crate::workspace::store::{Delta, Overlay, Version};
use crate::workspace::worktree::{Edit, Unread};

/// Gives these changes' files the versions that the agent started from. Returns those that stay.
///
/// A path that is in `kept` gets that version, which has some of its hunks.
pub fn discard(
    workspace: &mut Workspace,
    sides: &mut Sides,
    changes: &Changes,
    kept: &Overlay,
) -> io::Result<Vec<(RelPath, Left)>> {
    let mut pending = Pending::default();
    let step = |path: &RelPath, expected: Version, old: Version| {
        let base = workspace.bases(path).base;
        // With no base to go back to, the next sync brings the person's version.
        let is_kept = old.is_none_or(|entry| workspace.blobs.has(&entry.blob));
        let bases = if is_kept {
            Bases { base, common: old }
        } else {
            Bases::both(None)
        };
        let edit = Edit {
            path: path.clone(),
            expected,
            new: bases.common,
        };
        Step {
            side: Side::Volume,
            edit,
            bases: Some(bases),
        }
    };
    for change in &changes.list {
        let mut step = step(&change.path, change.new, change.old);
        if let Some(&part) = kept.get(&change.path) {
            step.edit.new = part;
            step.bases = None;
        }
        pending.steps.push(step);
    }
    for (path, why) in &changes.unread {
        if *why == Unread::YoursIsForbidden {
            pending.steps.push(step(
                path,
                workspace.current(path),
                workspace.bases(path).common,
            ));
            continue;
        }
        pending.purges.push(path.clone());
        let known = workspace.files().below(path).map(|(path, _)| path);
        let changed = workspace
            .work()
            .map(|(path, _)| path)
            .filter(|own| own.is_within(path));
        let paths: BTreeSet<_> = known.chain(changed).chain([path]).collect();
        pending.steps.extend(
            paths
                .into_iter()
                .map(|path| step(path, None, workspace.bases(path).common)),
        );
    }
    for step in &pending.steps {
        if step.edit.expected.is_none() {
            workspace.observe(&step.edit.path, None);
        }
    }
    workspace.state.note_replaced(&pending.steps);
    let operation = workspace.stored.operation(OperationKind::Discard, None);
    Ok(writer::write_as(operation, workspace, sides, pending)?.left)
}

/// Sets a copy aside, so that the next session gets a new one.
pub fn discard_whole(stored: &mut StoredWorkspace) -> io::Result<()> {
    let log = stored.history.log();
    let mut operation = log.append(
        stored.operation(OperationKind::Discard, None),
        Durability::Synced,
    )?;
    let status = Delta {
        before: Some(Status::Active),
        after: Some(Status::Discarded),
    };
    let effects = Effects {
        status: Some(status),
        ..Effects::default()
    };
    log.add_effects(operation.number, &effects, &stored.history.blobs()?)?;
    stored.about.status = Status::Discarded;
    stored.save_about()?;
    log.end(&mut operation)
}
