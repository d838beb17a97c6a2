//! Works out what an undo writes, one operation after another, before anything is written.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::workspace::fs::RelPath;
use crate::workspace::git::Staging;
use crate::workspace::git::refs::{self, RefDeltas};
use crate::workspace::history::{
    Application, Bases, Effects, Operation, OperationKind, Pending, Rebase, Side, Step, Workspace,
};
use crate::workspace::merge;
use crate::workspace::ops::writer::Left;
use crate::workspace::ops::{Sides, observe};
use crate::workspace::store::{Blobs, Delta, Entry, Overlay, Version};
use crate::workspace::worktree::{Edit, Found, Probe, Unread};

/// The trees of a workspace at the paths that an undo touches, as it takes one step after another.
struct Planner<'a> {
    blobs: &'a Blobs,
    files: BTreeMap<Side, Overlay>,
    bases: BTreeMap<RelPath, Bases>,
    left: BTreeMap<(Side, RelPath), Left>,
    /// Each path's later applies that stay, such as another session's, the oldest first.
    later_applies: BTreeMap<RelPath, Vec<Application>>,
    /// Whether the workspace has a volume and bases.
    has_volume: bool,
}

/// Fills in the plan that takes back `operations`, and returns the paths that must stay. `all` has
/// their effects, the newest first.
pub fn fill(
    workspace: &mut Workspace,
    sides: &mut Sides,
    operations: &[Operation],
    all: &[(OperationKind, Effects)],
    pending: &mut Pending,
) -> io::Result<Vec<(RelPath, Left)>> {
    let blobs = workspace.blobs.clone();
    let status = workspace.stored.about.status;
    let has_volume = workspace.stored.has_volume();
    let mut planner = Planner {
        blobs: &blobs,
        files: BTreeMap::new(),
        bases: BTreeMap::new(),
        left: BTreeMap::new(),
        later_applies: later_applies(operations, workspace)?,
        has_volume,
    };
    planner.read_sides(workspace, sides, all)?;
    let now = planner.files.clone();
    for (kind, effects) in all {
        planner.take_back(*kind, effects)?;
        for side in [Side::Folder, Side::Volume] {
            if side == Side::Folder || has_volume {
                let own = effects.side(side);
                pending
                    .folder_modes
                    .entry(side)
                    .or_default()
                    .extend(own.folder_modes.clone());
                let plan = pending.refs.entry(side).or_default();
                let mut made = own.refs.clone();
                // The person's branch goes back no further than to a commit of their own.
                made.retain(|name, delta| {
                    side == Side::Volume
                        || plan.get(name).is_none_or(|back| back.after == delta.after)
                });
                refs::take_back(plan, &made);
            }
        }
        if let Some(delta) = effects.status.filter(|_| has_volume) {
            pending.status = Some(Delta {
                before: Some(status),
                after: delta.before,
            });
        }
    }
    pending.staging = staging_back(all);
    pending.rebase = rebase_back(workspace, all).filter(|_| has_volume);
    pending.status.take_if(|delta| delta.before == delta.after);
    pending.steps = planner.steps(workspace, &now);
    Ok(planner
        .left
        .into_iter()
        .map(|((_, path), why)| (path, why))
        .collect())
}

/// Returns the way back to what the person had staged before `all`.
fn staging_back(all: &[(OperationKind, Effects)]) -> Option<Staging> {
    let oldest_first = all.iter().rev();
    let mut made = oldest_first.filter_map(|(_, effects)| effects.folder.staging.as_ref());
    let mut whole = made.next()?.clone();
    made.for_each(|later| whole.extend(later));
    Some(whole.reversed())
}

/// Returns the way back to the base before the updates among `all`, unless a sync has moved it on.
fn rebase_back(workspace: &Workspace, all: &[(OperationKind, Effects)]) -> Option<Rebase> {
    let origin = &workspace.state.origin;
    let mut back = Rebase {
        from: origin.clone(),
        to: origin.clone(),
        followed: RefDeltas::new(),
    };
    for made in all.iter().flat_map(|(_, effects)| &effects.rebase) {
        if made.to.checkout == back.to.checkout {
            back.take_back(made);
        }
    }
    (back.from.checkout != back.to.checkout || !back.followed.is_empty()).then_some(back)
}

/// Finds what has been applied since the first of `operations`, by others than these.
fn later_applies(
    operations: &[Operation],
    workspace: &Workspace,
) -> io::Result<BTreeMap<RelPath, Vec<Application>>> {
    let log = workspace.log();
    let taken_back: BTreeSet<_> = operations
        .iter()
        .map(|operation| operation.number)
        .collect();
    let mut applies = BTreeMap::<_, Vec<_>>::new();
    for later in log.operations_after(operations[0].number)? {
        if later.workspace != workspace.stored.name || taken_back.contains(&later.number) {
            continue;
        }
        for (path, application) in log.effects(later.number)?.applications() {
            applies.entry(path.clone()).or_default().push(application);
        }
    }
    Ok(applies)
}

impl Planner<'_> {
    /// Finds out what both sides have at the paths that the operations changed.
    fn read_sides(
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
        let in_volume = if self.has_volume {
            paths_on(Side::Volume)
        } else {
            BTreeSet::new()
        };
        let rebased = all
            .iter()
            .flat_map(|(_, effects)| effects.base.keys().chain(effects.common.keys()));
        for path in rebased.chain(&in_volume).filter(|_| self.has_volume) {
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
                let is_own = side == Side::Volume;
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
        if !self.has_volume {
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
        let applies = self.later_applies.get(path).map_or(&[][..], Vec::as_slice);
        let [Application { change, written }, ref others @ ..] = *applies else {
            return Ok(());
        };
        let blobs = self.blobs;
        let lacks_turn =
            |version| io::Result::Ok(reverted(version, delta, blobs)? == Some(version));
        let bases = self.bases[path];
        let common = reverted(bases.common, delta, blobs)?.unwrap_or(bases.common);
        // Only what the folder once had may come back, and nothing that an earlier turn wrote.
        if common == bases.common || !lacks_turn(change.before)? {
            return Ok(());
        }
        // The person may have made the very same change themselves, which is then theirs.
        let mut was_applied = false;
        for Application { change, .. } in applies {
            let without = reverted(change.after, delta, blobs)?;
            was_applied |= without.is_some_and(|version| version != change.after);
        }
        if !was_applied {
            return Ok(());
        }
        // An apply by force has replaced lines of the person's, and it is those that come back.
        let mut was_forced_later = false;
        for later in others {
            was_forced_later |= reverted(later.written.before, delta, blobs)?.is_none();
        }
        let in_folder = if change == delta && !was_forced_later {
            written
        } else if lacks_turn(written.before)? && !was_forced_later {
            delta
        } else {
            self.left
                .insert((Side::Folder, path.clone()), Left::Changed);
            return Ok(());
        };
        if self.revert_file(Side::Folder, path, in_folder)? {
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
