//! Takes operations back: `merge(after, now, before)`, on every tree that they changed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::writer::{self, Left};
use super::{Sides, observe};
use crate::base::failure::Failure;
use crate::base::text;
use crate::workspace::fs::RelPath;
use crate::workspace::git::refs::RefDeltas;
use crate::workspace::history::{
    Bases, Effects, History, Operation, OperationKind, Pending, Side, Status, Step, Workspace,
};
use crate::workspace::merge;
use crate::workspace::review::OtherBranch;
use crate::workspace::store::{Blobs, Delta, Entry, Overlay, Version};
use crate::workspace::worktree::{Edit, Found, Probe, Unread};

/// Which operations an undo is about.
pub struct Selection<'a> {
    /// Says whether an operation is one of the asker's.
    pub is_meant: &'a dyn Fn(&Operation) -> bool,
    /// The first to take back, with all since in its workspace. With none, only the latest goes.
    pub to: Option<u64>,
}

/// What an undo has done.
pub struct Undone {
    /// The operation whose start it went back to.
    pub first: Operation,
    pub done: Vec<(Side, Edit)>,
    pub left: Vec<(RelPath, Left)>,
    pub moved_refs: Vec<String>,
    pub left_refs: Vec<String>,
    /// What the workspace has become, if it was discarded or brought back.
    pub status: Option<Status>,
}

/// The trees of a workspace at the paths that an undo touches, as it takes one step after another.
struct Planner<'a> {
    blobs: &'a Blobs,
    files: BTreeMap<Side, Overlay>,
    bases: BTreeMap<RelPath, Bases>,
    left: BTreeMap<(Side, RelPath), Left>,
    /// Whether the workspace has a volume and bases.
    is_copy: bool,
}

impl Selection<'_> {
    /// Lists the operations to take back, the oldest first. They are of one workspace.
    pub fn find(&self, history: &History) -> io::Result<Vec<Operation>> {
        let log = history.log();
        let Some(number) = self.to else {
            let has_changed = |operation: &Operation| {
                (self.is_meant)(operation) && is_still_felt(operation, history)
            };
            return Ok(Vec::from_iter(log.latest(has_changed)?));
        };
        let Some(first) = log.operation(number)?.filter(self.is_meant) else {
            return Ok(Vec::new());
        };
        let mut operations = log.operations()?;
        operations.retain(|operation| {
            operation.number >= number
                && operation.workspace == first.workspace
                && (self.is_meant)(operation)
        });
        Ok(operations)
    }
}

/// Says whether an operation changed anything that is still there. One that cannot be read counts,
/// so that no earlier one is taken back in its place.
fn is_still_felt(operation: &Operation, history: &History) -> bool {
    let log = history.log();
    if !log.has_effects(operation.number) {
        return false;
    }
    let workspace = history.workspace(&operation.workspace).ok().flatten();
    let has_volume = workspace.is_some_and(|stored| stored.about.status != Status::Removed);
    let effects = log.effects(operation.number).ok();
    has_volume
        || effects.is_none_or(|effects| !effects.folder.is_empty() || effects.status.is_some())
}

/// Takes back `operations`, which [`Selection::find`] has listed.
pub fn undo(
    workspace: &mut Workspace,
    sides: &mut Sides,
    operations: &[Operation],
    session: Option<&str>,
) -> io::Result<Undone> {
    let log = workspace.log();
    let read = |operation: &Operation| Ok((operation.kind, log.effects(operation.number)?));
    let all: Vec<_> = operations
        .iter()
        .rev()
        .map(read)
        .collect::<io::Result<_>>()?;
    let mut pending = Pending {
        is_restore: true,
        checkout: sides.outline.checkout(),
        ..Pending::default()
    };
    let left = plan(workspace, sides, &all, &mut pending)?;
    refuse_on_other_branch(workspace, sides, &all, &pending)?;

    let mut undone = Undone {
        first: operations[0].clone(),
        done: Vec::new(),
        left,
        moved_refs: pending
            .refs
            .values()
            .flat_map(RefDeltas::keys)
            .cloned()
            .collect(),
        left_refs: Vec::new(),
        status: pending.status.and_then(|delta| delta.after),
    };
    if pending.steps.is_empty() && undone.moved_refs.is_empty() && undone.status.is_none() {
        return workspace.save().map(|()| undone);
    }
    // Whoever asks for an undo knows that an earlier diff is out of date.
    workspace.state.shown.clear();
    let operation = workspace.stored.operation(OperationKind::Undo, session);
    let operation = Operation {
        undoes: Some(undone.first.number),
        ..operation
    };
    let outcome = writer::write_as(operation, workspace, sides, pending)?;

    undone.left.extend(outcome.left);
    undone
        .moved_refs
        .retain(|name| !outcome.left_refs.contains(name));
    undone.left_refs = outcome.left_refs;
    let steps = outcome
        .done
        .into_iter()
        .filter(|step| step.edit.expected != step.edit.new);
    undone.done = steps.map(|step| (step.side, step.edit)).collect();
    note_consequences(workspace, &undone);
    workspace.save().map(|()| undone)
}

/// Keeps the agent and `run --apply` from bringing the work back unasked.
fn note_consequences(workspace: &mut Workspace, undone: &Undone) {
    for (side, Edit { path, .. }) in &undone.done {
        let current = workspace.current(path);
        if *side == workspace.stored.own_side() {
            workspace.state.news.undone.insert(path.clone());
        } else if workspace.bases(path).common != current {
            workspace.state.declined.insert(path.clone(), current);
        }
    }
    let is_agents = undone.first.kind != OperationKind::Branch;
    workspace.state.news.has_undone_commits |= is_agents && !undone.moved_refs.is_empty();
}

fn refuse_on_other_branch(
    workspace: &Workspace,
    sides: &Sides,
    all: &[(OperationKind, Effects)],
    pending: &Pending,
) -> io::Result<()> {
    let written_on = all
        .iter()
        .find_map(|(_, effects)| effects.checkout.as_ref());
    let written_on = written_on.or(workspace.state.origin.checkout.as_ref());
    let other = OtherBranch::find(written_on, sides.outline);
    let writes_folder = pending.steps.iter().any(|step| step.side == Side::Folder);
    let checked_out = sides
        .outline
        .checkout()
        .and_then(|checkout| checkout.branch);
    let folder_refs = pending.refs.get(&Side::Folder).cloned().unwrap_or_default();
    let deletes_own_branch = !folder_refs.contains_key("HEAD")
        && all.iter().any(|(kind, _)| *kind == OperationKind::Branch)
        && checked_out.is_some_and(|name| folder_refs.contains_key(&name));
    let failure = match other {
        _ if deletes_own_branch => Failure::new("you have that branch checked out, so it stays")
            .with_hint("switch to another branch first"),
        Some(OtherBranch { work, folder }) if writes_folder => {
            let message = format!(
                "that was written on {}, and you are on {}, so nothing was undone",
                work.title(),
                folder.title()
            );
            Failure::new(text::one_line(&message)).with_hint("switch back first")
        }
        _ => return Ok(()),
    };
    Err(failure.into())
}

/// Fills in the plan that takes back `all`, the newest first. Returns the paths that must stay.
fn plan(
    workspace: &mut Workspace,
    sides: &mut Sides,
    all: &[(OperationKind, Effects)],
    pending: &mut Pending,
) -> io::Result<Vec<(RelPath, Left)>> {
    let blobs = workspace.blobs.clone();
    let status = workspace.stored.about.status;
    let is_copy = !workspace.is_live() && status != Status::Removed;
    let mut planner = Planner {
        blobs: &blobs,
        files: BTreeMap::new(),
        bases: BTreeMap::new(),
        left: BTreeMap::new(),
        is_copy,
    };
    planner.look(workspace, sides, all)?;
    let now = planner.files.clone();
    for (kind, effects) in all {
        planner.take_back(*kind, effects)?;
        for side in [Side::Folder, Side::Volume] {
            if side == Side::Folder || is_copy {
                let own = effects.side(side);
                pending
                    .folder_modes
                    .entry(side)
                    .or_default()
                    .extend(own.folder_modes.clone());
                take_back_refs(pending.refs.entry(side).or_default(), &own.refs);
            }
        }
        if let Some(delta) = effects.status.filter(|_| is_copy) {
            pending.status = Some(Delta {
                before: Some(status),
                after: delta.before,
            });
        }
    }
    pending.status.take_if(|delta| delta.before == delta.after);
    pending.steps = planner.steps(workspace, &now);
    Ok(planner
        .left
        .into_iter()
        .map(|((_, path), why)| (path, why))
        .collect())
}

fn take_back_refs(plan: &mut RefDeltas, made: &RefDeltas) {
    for (name, Delta { before, after }) in made {
        let back = plan.entry(name.clone()).or_insert(Delta {
            before: after.clone(),
            after: None,
        });
        back.after.clone_from(before);
    }
    plan.retain(|_, delta| delta.before != delta.after);
}

impl Planner<'_> {
    /// Finds out what both sides have at the paths that the operations changed.
    fn look(
        &mut self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        all: &[(OperationKind, Effects)],
    ) -> io::Result<()> {
        let paths_on = |side| -> BTreeSet<_> {
            all.iter()
                .flat_map(|(_, effects)| effects.side(side).files.keys().cloned())
                .collect()
        };
        let in_volume = if self.is_copy {
            paths_on(Side::Volume)
        } else {
            BTreeSet::new()
        };
        let rebased = all
            .iter()
            .flat_map(|(_, effects)| effects.base.keys().chain(effects.common.keys()));
        for path in rebased.chain(&in_volume).filter(|_| self.is_copy) {
            self.bases.insert(path.clone(), workspace.bases(path));
        }
        // A turn's work may have reached the folder by an apply that is not taken back itself.
        let in_folder = paths_on(Side::Folder)
            .into_iter()
            .chain(in_volume.clone())
            .collect();

        for (side, paths) in [(Side::Volume, in_volume), (Side::Folder, in_folder)] {
            let mut versions = Overlay::new();
            if !paths.is_empty() {
                let is_own = side == workspace.stored.own_side();
                let tree = sides.worktree(side);
                tree.lock()?;
                let probe = Probe::take(tree, &paths, workspace.files(), is_own, self.blobs)?;
                let readable = paths
                    .into_iter()
                    .filter(|path| !matches!(probe.at(path), Found::Unreadable));
                let found: Vec<_> = readable
                    .map(|path| (probe.at(&path).seen(), path))
                    .collect();
                versions.extend(
                    found
                        .iter()
                        .map(|(seen, path)| (path.clone(), seen.map(|seen| seen.entry))),
                );
                if is_own {
                    observe::note_files(
                        workspace,
                        found.into_iter().map(|(seen, path)| (path, seen)).collect(),
                    )?;
                }
            }
            self.files.insert(side, versions);
        }
        Ok(())
    }

    fn take_back(&mut self, kind: OperationKind, effects: &Effects) -> io::Result<()> {
        for (path, delta) in &effects.folder.files {
            self.revert_file(Side::Folder, path, *delta)?;
        }
        if !self.is_copy {
            return Ok(());
        }
        for (path, bases) in &mut self.bases {
            let side = if effects.folder.files.contains_key(path) {
                Side::Folder
            } else {
                Side::Volume
            };
            if self.left.contains_key(&(side, path.clone())) {
                continue;
            }
            for (version, deltas) in [
                (&mut bases.base, &effects.base),
                (&mut bases.common, &effects.common),
            ] {
                if let Some(delta) = deltas.get(path) {
                    *version = reverted(*version, *delta, self.blobs)?.unwrap_or(*version);
                }
            }
        }
        for (path, delta) in &effects.volume.files {
            let is_reverted = self.revert_file(Side::Volume, path, *delta)?;
            if is_reverted && kind == OperationKind::Turn && !effects.common.contains_key(path) {
                self.revert_applied(path, *delta)?;
            }
        }
        Ok(())
    }

    /// Takes a turn's change out of the folder too, if it has been applied.
    fn revert_applied(&mut self, path: &RelPath, delta: Delta<Entry>) -> io::Result<()> {
        let bases = self.bases[path];
        let common = reverted(bases.common, delta, self.blobs)?.unwrap_or(bases.common);
        if common != bases.common && self.revert_file(Side::Folder, path, delta)? {
            let base = reverted(bases.base, delta, self.blobs)?.unwrap_or(bases.base);
            self.bases.insert(path.clone(), Bases { base, common });
        }
        Ok(())
    }

    /// Takes one change out of a file, and says whether it could.
    fn revert_file(&mut self, side: Side, path: &RelPath, delta: Delta<Entry>) -> io::Result<bool> {
        let key = (side, path.clone());
        if self.left.contains_key(&key) {
            return Ok(false);
        }
        let Some(version) = self.files.entry(side).or_default().get_mut(path) else {
            self.left.insert(key, Left::Unread(Unread::Forbidden));
            return Ok(false);
        };
        if let Some(earlier) = reverted(*version, delta, self.blobs)? {
            *version = earlier;
            return Ok(true);
        }
        let is_kept = delta
            .before
            .iter()
            .chain(&delta.after)
            .all(|entry| self.blobs.has(&entry.blob));
        self.left.insert(
            key,
            if is_kept {
                Left::Changed
            } else {
                Left::Unread(Unread::NotKept)
            },
        );
        Ok(false)
    }

    fn steps(&self, workspace: &Workspace, now: &BTreeMap<Side, Overlay>) -> Vec<Step> {
        let mut bases = self.bases.clone();
        bases.retain(|path, bases| {
            *bases != workspace.bases(path)
                && !self.left.contains_key(&(Side::Folder, path.clone()))
        });
        let mut steps = Vec::new();
        // The folder comes first, so a path's bases go with its write there if it has one.
        for (side, versions) in &self.files {
            for (path, new) in versions {
                let expected = now[side][path];
                if *new != expected && !self.left.contains_key(&(*side, path.clone())) {
                    let edit = Edit {
                        path: path.clone(),
                        expected,
                        new: *new,
                    };
                    steps.push(Step {
                        side: *side,
                        edit,
                        bases: bases.remove(path),
                    });
                }
            }
        }
        for (path, bases) in bases {
            let edit = Edit {
                path,
                expected: None,
                new: None,
            };
            steps.push(Step {
                side: Side::Volume,
                edit,
                bases: Some(bases),
            });
        }
        steps
    }
}

/// Returns a version with one change taken out. `None` if it has been changed again there.
fn reverted(now: Version, delta: Delta<Entry>, blobs: &Blobs) -> io::Result<Option<Version>> {
    let mut earlier = merge::try_merge(delta.after, now, delta.before, blobs)?;
    // The permissions go back too, unless they have been changed again.
    if let (Some(Some(earlier)), Some(now), Some(after), Some(before)) =
        (&mut earlier, now, delta.after, delta.before)
        && now.mode == after.mode
        && earlier.kind == before.kind
    {
        earlier.mode = before.mode;
    }
    Ok(earlier)
}
