//! The snapshots around one turn.

use std::collections::BTreeMap;
use std::io;

use super::{Sides, observe};
use crate::base::digest;
use crate::workspace::fs::RelPath;
use crate::workspace::history::{News, OpenTurn, Operation, OperationKind, Stage, Workspace};
use crate::workspace::worktree::Unread;

/// What a copy holds at a turn's end that the folder lacks.
pub struct Unapplied {
    pub count: usize,
    /// It is the same for the same work.
    pub digest: String,
    pub unread: BTreeMap<RelPath, Unread>,
}

/// Says whether a copy may have changed since its last snapshot, with no turn running.
///
/// Only turns and shells change a copy, and a snapshot follows each turn that is not killed.
fn has_unseen_work(workspace: &Workspace) -> io::Result<bool> {
    let visitors = workspace.stored.visitors()?;
    let has_had_shell = visitors.iter().any(|visitor| visitor.is_shell);
    let dead_turns = workspace.log().dead_turns(&workspace.stored.name)?;
    let is_known = workspace.state.stage == Stage::Ready;
    Ok(is_known && (has_had_shell || !dead_turns.is_empty()))
}

/// Opens a turn, and returns what the agent has to be told. What has changed until now is no part
/// of it.
///
/// With no `sides`, the workspace's snapshot is up to date, as a mirror keeps it.
pub fn begin_turn(
    workspace: &mut Workspace,
    sides: Option<&mut Sides>,
    operation: Operation,
) -> io::Result<(OpenTurn, News)> {
    if let Some(sides) = sides
        && has_unseen_work(workspace)?
    {
        observe::refresh(workspace, sides)?;
    }
    // Whoever sends the agent back to work knows that an earlier diff is out of date.
    workspace.state.shown.clear();
    workspace.save()?;
    Ok((
        workspace.log().begin_turn(operation)?,
        workspace.state.news.clone(),
    ))
}

/// Closes a turn. One whose files cannot be seen now gets them from the next snapshot.
///
/// With no `sides`, the workspace's snapshot is up to date.
pub fn end_turn(
    workspace: &mut Workspace,
    sides: Option<&mut Sides>,
    turn: &mut OpenTurn,
) -> io::Result<Unapplied> {
    let log = workspace.log();
    let number = turn.operation.number;
    turn.has_begun = true;
    log.end(&mut turn.operation)?;
    // An agent takes a slash command by itself, with no word of what is added to it.
    if turn.operation.kind == OperationKind::Turn && !turn.operation.prompt.starts_with('/') {
        workspace.state.news = News::default();
    }
    match sides {
        Some(sides) => observe::refresh(workspace, sides)?,
        None => workspace.save()?,
    }
    if log.has_effects(number) {
        log.end(&mut turn.operation)?;
    }
    log.close(number)?;
    // A shell that has changed nothing is not worth a line.
    if turn.operation.kind == OperationKind::Shell && !log.has_effects(number) {
        log.remove(number)?;
    }
    workspace.stored.note_use()?;
    Ok(unapplied(workspace))
}

fn unapplied(workspace: &Workspace) -> Unapplied {
    let mut unread = workspace.state.findings.unread.clone();
    let is_unkept = |path: &&RelPath| {
        let version = workspace.current(path);
        version.is_some_and(|entry| entry.blob.is_unkept())
    };
    let too_large = workspace.unapplied().filter(is_unkept);
    unread.extend(too_large.map(|path| (path.clone(), Unread::TooLarge)));
    let describe = |path: &RelPath| {
        let version = workspace
            .current(path)
            .map(|entry| (entry.kind, entry.blob.to_string()));
        format!("{path}\0{version:?}")
    };
    let digest = digest::short(workspace.unapplied().chain(unread.keys()).map(describe));
    Unapplied {
        count: workspace.state.unapplied,
        digest,
        unread,
    }
}
