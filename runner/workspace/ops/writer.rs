//! The one writer. Every change that the runner makes to a folder or a volume goes through here.
//!
//! The plan is on disk before the first byte is written, and what a write replaces is in the
//! history before it is gone. Each write is a compare-and-swap. So the plan can be carried out
//! again from any point, and the next command does that for an operation that was cut short.

use std::collections::BTreeSet;
use std::fmt;
use std::io;

use super::{Sides, observe};
use crate::workspace::fs::{RelPath, Stamp};
use crate::workspace::git::Staging;
use crate::workspace::git::refs::{self, Checkout};
use crate::workspace::history::{Bases, Effects, Operation, Pending, Side, Step, Workspace};
use crate::workspace::store::record::Durability;
use crate::workspace::store::{Delta, Entry, FolderModes, Seen};
use crate::workspace::worktree::{Batch, Edit, Found, Probe, Unread, Written};

/// Why a path stays as it is.
#[derive(Debug)]
pub enum Left {
    /// It has another version than the one that was expected.
    Changed,
    InTheWay,
    Unread(Unread),
    /// It is a conflict, for this reason.
    Conflict(&'static str),
    /// It runs by itself, and nobody has read it.
    Flagged(&'static str),
    Failed(io::Error),
}

#[derive(Default)]
pub struct Outcome {
    /// The operation that has its effects.
    pub operation: Option<u64>,
    pub done: Vec<Step>,
    pub left: Vec<(RelPath, Left)>,
    /// The refs that have moved on, and so stay.
    pub left_refs: Vec<String>,
    pub staging: Option<Staging>,
}

/// An operation that was cut short, and has now been finished.
pub struct Recovered {
    pub operation: Operation,
    pub left: Vec<(RelPath, Left)>,
}

struct Writer<'a, 'b> {
    workspace: &'a mut Workspace,
    sides: &'a mut Sides<'b>,
    pending: Pending,
    /// Whether an earlier try was cut short.
    is_recovery: bool,
    outcome: Outcome,
    effects: Effects,
}

impl fmt::Display for Left {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Changed => out.write_str("it has been changed again, in the same place"),
            Self::InTheWay => out.write_str("something of yours is in its way"),
            Self::Unread(why) => out.write_str(why.reason()),
            Self::Conflict(why) => out.write_str(why),
            Self::Flagged(flag) => write!(out, "flagged: {flag}"),
            Self::Failed(error) => error.fmt(out),
        }
    }
}

/// Logs a new operation, and carries out its plan.
pub fn write_as(
    operation: Operation,
    workspace: &mut Workspace,
    sides: &mut Sides,
    pending: Pending,
) -> io::Result<Outcome> {
    let log = workspace.log();
    let mut operation = log.append(operation, Durability::Synced)?;
    let outcome = write(
        workspace,
        sides,
        Pending {
            operation: Some(operation.number),
            ..pending
        },
    )?;
    log.end(&mut operation)?;
    workspace.stored.note_use().map(|()| outcome)
}

pub fn write(
    workspace: &mut Workspace,
    sides: &mut Sides,
    pending: Pending,
) -> io::Result<Outcome> {
    // Only the folder has contents that are nowhere else once they are replaced.
    let replaced = pending
        .steps
        .iter()
        .filter(|step| step.side == Side::Folder);
    workspace
        .blobs
        .sync(replaced.filter_map(|step| Some(step.edit.expected?.blob)))?;
    workspace.state.pending = Some(pending.clone());
    workspace.save()?;
    Writer::new(workspace, sides, pending, false).carry_out()
}

/// Finishes an operation that was cut short, and returns it if it is one of the log's.
pub fn recover(workspace: &mut Workspace, sides: &mut Sides) -> io::Result<Option<Recovered>> {
    let Some(pending) = workspace.state.pending.clone() else {
        return Ok(None);
    };
    let is_mirror = pending.is_mirror;
    let outcome = Writer::new(workspace, sides, pending, true).carry_out()?;
    // The mirror's writes are a part of a turn, which ends by itself.
    if is_mirror {
        return Ok(None);
    }
    let log = workspace.log();
    let logged = outcome.operation.map(|number| log.operation(number));
    let Some(mut operation) = logged.transpose()?.flatten() else {
        return Ok(None);
    };
    log.end(&mut operation)?;
    Ok(Some(Recovered {
        operation,
        left: outcome.left,
    }))
}

impl<'a, 'b> Writer<'a, 'b> {
    fn new(
        workspace: &'a mut Workspace,
        sides: &'a mut Sides<'b>,
        pending: Pending,
        is_recovery: bool,
    ) -> Self {
        let outcome = Outcome {
            operation: pending.operation,
            ..Outcome::default()
        };
        Self {
            workspace,
            sides,
            pending,
            is_recovery,
            outcome,
            effects: Effects::default(),
        }
    }

    /// Carries out the stored plan, and then takes it out of the state.
    fn carry_out(mut self) -> io::Result<Outcome> {
        self.purge()?;
        for side in [Side::Folder, Side::Volume] {
            self.write_side(side)?;
            self.shift_refs(side)?;
        }
        self.restage()?;
        self.move_bases();
        self.rebase()?;
        self.set_status()?;
        self.log_effects()?;

        self.workspace.state.pending = None;
        self.workspace.save()?;
        self.outcome
            .done
            .sort_by(|one, other| one.edit.path.cmp(&other.edit.path));
        Ok(self.outcome)
    }

    /// Removes from the volume what is discarded although it could not be read.
    fn purge(&mut self) -> io::Result<()> {
        if !self.pending.purges.is_empty() {
            self.sides.volume.purge(&self.pending.purges)?;
            let unread = &mut self.workspace.state.findings.unread;
            unread.retain(|path, _| !self.pending.purges.contains(path));
        }
        Ok(())
    }

    fn restage(&mut self) -> io::Result<()> {
        if let Some(staging) = self.pending.staging.take() {
            self.sides.folder.lock()?;
            self.outcome.staging = Some(self.sides.git.restage(staging)?);
            self.effects.folder.staging = self.outcome.staging.clone();
        }
        Ok(())
    }

    /// Gives each written path its new bases.
    fn move_bases(&mut self) {
        for step in &self.outcome.done {
            record_step(step, self.workspace, &mut self.effects);
        }
        if self.pending.is_mirror {
            // An undo changes the folder alone, and the mirror carries that in.
            self.effects.base.clear();
            self.effects.common.clear();
        }
    }

    fn rebase(&mut self) -> io::Result<()> {
        if let Some(rebase) = self.pending.rebase.take() {
            self.sides.git.shift_followed(&rebase)?;
            self.workspace.state.origin = rebase.to.clone();
            observe::adopt_git_state(self.workspace, self.sides)?;
            self.effects.rebase = Some(rebase);
        }
        Ok(())
    }

    fn set_status(&mut self) -> io::Result<()> {
        if let Some(status) = self.pending.status {
            let stored = &mut self.workspace.stored;
            self.effects.status = Some(status);
            stored.about.status = status.after.unwrap_or_default();
            stored.save_about()?;
        }
        Ok(())
    }

    /// Stores what the operation has changed, for an undo.
    fn log_effects(&mut self) -> io::Result<()> {
        if !self.effects.folder.is_empty() {
            self.effects.checkout = self.checkout_after();
        }
        if let Some(number) = self.pending.operation {
            if self.is_recovery {
                // The try that was cut short may have logged them already.
                let logged = self.workspace.log().effects(number)?.folder.files;
                self.effects.folder.files.retain(|path, delta| {
                    logged.get(path).is_none_or(|old| old.after != delta.after)
                });
            }
            self.workspace
                .log()
                .add_effects(number, &self.effects, &*self.workspace.blobs)?;
        }
        Ok(())
    }

    /// Says whether the person is on another branch than the plan was made for.
    fn has_left_branch(&self) -> bool {
        let checkout = self.pending.checkout.as_ref();
        checkout.is_some_and(|checkout| checkout.is_left_by(&self.sides.folder_info.refs))
    }

    /// Returns what the files were written on, once the refs have moved.
    fn checkout_after(&self) -> Option<Checkout> {
        if self.has_left_branch() {
            return self.pending.checkout.clone();
        }
        let moves = &self.effects.folder.refs;
        Checkout::of(&refs::after(&self.sides.folder_info.refs, moves))
    }

    fn write_side(&mut self, side: Side) -> io::Result<()> {
        let mut steps: Vec<_> = self
            .pending
            .steps
            .extract_if(.., |step| step.side == side)
            .collect();
        let mut modes = self.pending.folder_modes.remove(&side).unwrap_or_default();
        // Such a step only changes the bases.
        self.outcome
            .done
            .extend(steps.extract_if(.., |step| step.edit.expected == step.edit.new));
        if steps.is_empty() {
            return Ok(());
        }
        self.sides.worktree(side).lock()?;
        // Removals come first, which makes room where a file becomes a folder or changes its case.
        let (removals, others) = steps.into_iter().partition(|step| step.edit.new.is_none());
        for steps in [removals, others] {
            self.write_steps(side, steps, &mut modes)?;
        }
        if self.pending.is_all_or_nothing && !self.outcome.left.is_empty() {
            self.take_back(side, &modes)?;
        }
        Ok(())
    }

    fn write_steps(
        &mut self,
        side: Side,
        steps: Vec<Step>,
        modes: &mut FolderModes,
    ) -> io::Result<()> {
        if steps.is_empty() {
            return Ok(());
        }
        let blobs = self.workspace.blobs.clone();
        let is_own = side == Side::Volume;
        let paths = steps.iter().map(|step| step.edit.path.clone()).collect();
        let tree = self.sides.worktree(side);
        let mut probe = Probe::take(tree, &paths, self.workspace.files(), is_own, &blobs)?;
        tree.remove_partials(&probe.untidy())?;
        // A removal takes the folders that it leaves empty, and they may have to be made again.
        modes.extend(probe.folder_modes.clone());
        self.effects
            .side_mut(side)
            .folder_modes
            .extend(probe.folder_modes.clone());

        let mut ready = Vec::new();
        for step in steps {
            let found = probe.at(&step.edit.path);
            if !matches!(found, Found::Unreadable) && found.version() == step.edit.new {
                self.note_done(step, found.seen());
            } else if let Some(why) = self.obstacle(&step, &mut probe)? {
                self.note_left(&step, found, why)?;
            } else {
                let over = if let Found::File(_, stamp) = found {
                    Some(stamp)
                } else {
                    None
                };
                ready.push((step, over));
            }
        }
        if self.pending.is_all_or_nothing && !self.outcome.left.is_empty() {
            return Ok(());
        }

        let batch = Batch {
            edits: ready
                .iter()
                .map(|(step, over)| (&step.edit, *over))
                .collect(),
            folder_modes: modes,
            is_restore: self.pending.is_restore,
            prunes: !self.pending.is_mirror,
        };
        let written = self.sides.worktree(side).write(&batch, &blobs)?;
        for ((step, _), written) in ready.into_iter().zip(written) {
            match written {
                Written::Done(stamp) => {
                    let seen = seen_as(step.edit.new, stamp);
                    self.note_done(step, seen);
                }
                Written::Changed => self.outcome.left.push((step.edit.path, Left::Changed)),
                Written::Failed(error) => self
                    .outcome
                    .left
                    .push((step.edit.path, Left::Failed(error))),
            }
        }
        Ok(())
    }

    fn obstacle(&mut self, step: &Step, probe: &mut Probe) -> io::Result<Option<Left>> {
        let Edit {
            path,
            expected,
            new,
        } = &step.edit;
        let has_left_branch = step.side == Side::Folder && self.has_left_branch();
        let is_kept = |entry: &Entry| self.workspace.blobs.has(&entry.blob);
        let found = probe.at(path);
        Ok(if matches!(found, Found::Unreadable) {
            Some(Left::Unread(Unread::Forbidden))
        } else if found.version() != *expected || has_left_branch {
            Some(Left::Changed)
        } else if !expected.iter().chain(new).all(is_kept) {
            Some(Left::Unread(Unread::NotKept))
        } else if expected.is_none() {
            let tree = self.sides.worktree(step.side);
            probe
                .is_obstructed(tree, path, &BTreeSet::new())?
                .then_some(Left::InTheWay)
        } else {
            None
        })
    }

    fn note_done(&mut self, step: Step, seen: Option<Seen>) {
        if step.side == Side::Folder && self.workspace.is_live() {
            self.workspace.observe_folder(&step.edit.path, seen);
        }
        if step.side == Side::Volume {
            let path = &step.edit.path;
            let declined = self.workspace.state.declined.get(path).copied();
            self.workspace.observe(path, seen);
            // A change that was declined stays so when the person's edits are merged into it.
            if declined == Some(step.edit.expected) && self.pending.operation.is_none() {
                self.workspace
                    .state
                    .declined
                    .insert(path.clone(), step.edit.new);
            }
        }
        self.outcome.done.push(step);
    }

    fn note_left(&mut self, step: &Step, found: Found, why: Left) -> io::Result<()> {
        let path = step.edit.path.clone();
        let is_another =
            !matches!(found, Found::Unreadable) && found.version() != step.edit.expected;
        if is_another && step.side == Side::Volume {
            observe::note_files(self.workspace, vec![(path.clone(), found.seen())])?;
        }
        let is_out_of_sight = step.side == Side::Folder && self.has_left_branch();
        if (is_another || is_out_of_sight) && self.is_recovery {
            // Nothing says whether it was written, and an undo of what was not changes nothing.
            record_edit(step, &mut self.effects);
            if step.side == Side::Volume && step.bases.is_some() {
                self.workspace
                    .set_bases(&path, Bases::both(Some(Entry::UNKNOWN)));
            }
        }
        self.outcome.left.push((path, why));
        Ok(())
    }

    /// Takes back what has been written. What cannot be taken back stays among the steps done.
    fn take_back(&mut self, side: Side, modes: &FolderModes) -> io::Result<()> {
        let mut steps = std::mem::take(&mut self.outcome.done);
        steps.retain(|step| step.edit.expected != step.edit.new);
        steps.reverse();
        let reverse = |Step { edit, .. }: &Step| Edit {
            path: edit.path.clone(),
            expected: edit.new,
            new: edit.expected,
        };
        let edits: Vec<_> = steps.iter().map(reverse).collect();
        let edits = edits.iter().map(|edit| (edit, None)).collect();
        let batch = Batch {
            edits,
            folder_modes: modes,
            is_restore: true,
            prunes: true,
        };
        let written = self
            .sides
            .worktree(side)
            .write(&batch, &self.workspace.blobs)?;
        for (step, written) in steps.into_iter().zip(written) {
            if !matches!(written, Written::Done(_)) {
                self.outcome.done.push(step);
            }
        }
        Ok(())
    }

    fn shift_refs(&mut self, side: Side) -> io::Result<()> {
        let Some(mut deltas) = self
            .pending
            .refs
            .remove(&side)
            .filter(|refs| !refs.is_empty())
        else {
            return Ok(());
        };
        self.sides.worktree(side).lock()?;
        let left = self.sides.git.shift_refs(side, &deltas)?;
        deltas.retain(|name, _| !left.contains(name));
        self.effects.side_mut(side).refs = deltas;
        self.outcome.left_refs.extend(left);
        if side == Side::Volume {
            observe::adopt_git_state(self.workspace, self.sides)?;
        }
        Ok(())
    }
}

fn seen_as(version: Option<Entry>, stamp: Stamp) -> Option<Seen> {
    version.map(|entry| Seen { entry, stamp })
}

fn record_edit(Step { side, edit, .. }: &Step, effects: &mut Effects) {
    if edit.expected != edit.new {
        let delta = Delta {
            before: edit.expected,
            after: edit.new,
        };
        effects
            .side_mut(*side)
            .files
            .insert(edit.path.clone(), delta);
    }
}

/// Gives a path the bases that follow from a step that was made, and records both.
fn record_step(step: &Step, workspace: &mut Workspace, effects: &mut Effects) {
    record_edit(step, effects);
    let Some(new) = step.bases else { return };
    let path = &step.edit.path;
    let old = workspace.bases(path);
    let layers = [
        (&mut effects.base, old.base, new.base),
        (&mut effects.common, old.common, new.common),
    ];
    for (deltas, before, after) in layers {
        if before != after {
            deltas.insert(path.clone(), Delta { before, after });
        }
    }
    workspace.set_bases(path, new);
}
