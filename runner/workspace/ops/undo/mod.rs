//! Takes operations back: `merge(after, now, before)`, on every tree that they changed.

mod plan;

use std::io;

use super::Sides;
use super::writer::{self, Left};
use crate::base::failure::{Failure, Result};
use crate::base::text;
use crate::workspace::fs::RelPath;
use crate::workspace::git::Staging;
use crate::workspace::git::refs::{self, HEAD, RefDeltas};
use crate::workspace::history::{
    Effects, History, Log, Operation, OperationKind, Pending, Side, Status, Workspace,
};
use crate::workspace::review::OtherBranch;
use crate::workspace::worktree::{Edit, FolderInfo};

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
    pub moved_refs: RefDeltas,
    pub left_refs: Vec<String>,
    pub staging: Option<Staging>,
    /// What the workspace has become, if it was discarded or brought back.
    pub status: Option<Status>,
}

impl Undone {
    /// Returns what the log says that an undo has done.
    pub fn as_logged(undo: &Operation, log: &Log) -> io::Result<Self> {
        let first = undo
            .undoes
            .map(|number| log.operation(number))
            .transpose()?;
        let effects = log.effects(undo.number)?;
        let mut undone = Self {
            first: first.flatten().unwrap_or_else(|| undo.clone()),
            done: Vec::new(),
            left: Vec::new(),
            moved_refs: RefDeltas::new(),
            left_refs: Vec::new(),
            staging: effects.folder.staging.clone(),
            status: effects.status.and_then(|delta| delta.after),
        };
        for side in [Side::Folder, Side::Volume] {
            for (path, delta) in &effects.side(side).files {
                let edit = Edit {
                    path: path.clone(),
                    expected: delta.before,
                    new: delta.after,
                };
                undone.done.push((side, edit));
            }
            undone.moved_refs.extend(effects.side(side).refs.clone());
        }
        undone
            .done
            .sort_by(|(_, one), (_, other)| one.path.cmp(&other.path));
        Ok(undone)
    }
}

impl Selection<'_> {
    /// Lists the operations to take back, the oldest first. They are of one workspace.
    pub fn find(&self, history: &History) -> io::Result<Vec<Operation>> {
        let log = history.log();
        let Some(number) = self.to else {
            let has_changed = |operation: &Operation| {
                // A server's log must not stand between the person and the last turn.
                operation.kind != OperationKind::Background
                    && (self.is_meant)(operation)
                    && is_still_felt(operation, history)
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
        checkout: sides.folder_info.checkout(),
        ..Pending::default()
    };
    let left = plan::fill(workspace, sides, operations, &all, &mut pending)?;
    refuse_on_other_branch(workspace, sides.folder_info, &all, &pending)?;

    let mut undone = Undone {
        first: operations[0].clone(),
        done: Vec::new(),
        left,
        moved_refs: pending.refs.values().flat_map(Clone::clone).collect(),
        left_refs: Vec::new(),
        staging: None,
        status: pending.status.and_then(|delta| delta.after),
    };
    let restages = !pending.staging.iter().all(Staging::is_empty);
    let changes_git = !undone.moved_refs.is_empty() || restages || pending.rebase.is_some();
    if pending.steps.is_empty() && !changes_git && undone.status.is_none() {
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
        .retain(|name, _| !outcome.left_refs.contains(name));
    undone.left_refs = outcome.left_refs;
    undone.staging = outcome.staging;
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
        if *side == workspace.stored.turn_side() {
            workspace.state.news.undone.insert(path.clone());
        } else if workspace.bases(path).common != current {
            workspace.state.declined.insert(path.clone(), current);
        }
    }
    let is_agents = !matches!(
        undone.first.kind,
        OperationKind::Branch | OperationKind::Update
    );
    workspace.state.news.has_undone_commits |= is_agents && !undone.moved_refs.is_empty();
}

/// Fails if the undo would leave one of the person's checkouts with another's files or commit.
fn refuse_on_other_branch(
    workspace: &Workspace,
    folder_info: &FolderInfo,
    all: &[(OperationKind, Effects)],
    pending: &Pending,
) -> Result<()> {
    let moves = pending.refs.get(&Side::Folder).cloned().unwrap_or_default();
    let moves_head = moves.contains_key(HEAD);
    let own_move = refs::branch(&folder_info.refs).and_then(|name| moves.get_key_value(name));
    let deleted = own_move.filter(|(_, delta)| delta.after.is_none() && !moves_head);
    let mut elsewhere = folder_info.branches_elsewhere.iter();
    let in_use = elsewhere.find(|name| moves.contains_key(*name));
    let written_on = all
        .iter()
        .find_map(|(_, effects)| effects.checkout.as_ref());
    // A repository goes back to having no commit when the agent's first is undone.
    let is_unborn = |name: &String| {
        let is_turns = written_on.is_none_or(|checkout| checkout.branch.as_ref() == Some(name));
        is_turns && all.iter().all(|(kind, _)| *kind != OperationKind::Branch)
    };
    let refuse = |why: String, hint: &str| {
        let message = text::one_line(&format!("{why}, so nothing was undone"));
        Err(Failure::new(message).with_hint(hint))
    };
    if let Some(name) = in_use.or(deleted
        .map(|(name, _)| name)
        .filter(|name| !is_unborn(name)))
    {
        let name = refs::kind_and_name(name).1;
        let why = format!("you have branch {name} checked out");
        return refuse(why, "switch to another branch first");
    }

    let written_on = written_on.or(workspace.state.origin.checkout.as_ref());
    let writes_folder = pending.steps.iter().any(|step| step.side == Side::Folder);
    if let Some(OtherBranch { work, folder }) = OtherBranch::find(written_on, folder_info)
        && (writes_folder || own_move.is_some() || moves_head)
    {
        let why = format!(
            "that was written on {}, and you are on {}",
            work.title(),
            folder.title()
        );
        return refuse(why, "switch back first");
    }
    match written_on {
        Some(work) if moves_head && work.commit.as_ref() != refs::commit(&folder_info.refs) => {
            let why = format!(
                "that switched to {}, and you have committed there since",
                work.title()
            );
            refuse(why, "git can take you back to the earlier branch")
        }
        _ => Ok(()),
    }
}
