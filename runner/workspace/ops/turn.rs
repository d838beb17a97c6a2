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

/// Opens a turn, and returns what the agent has to be told. What has changed until now is no part
/// of it.
pub fn begin_turn(
    workspace: &mut Workspace,
    sides: &mut Sides,
    operation: Operation,
) -> io::Result<(OpenTurn, News)> {
    // Only turns and shells change a copy, and a snapshot follows each turn that is not killed.
    let has_had_shell = workspace
        .stored
        .visitors()?
        .iter()
        .any(|visitor| visitor.is_shell);
    let has_dead_turn = !workspace
        .log()
        .dead_turns(&workspace.stored.name)?
        .is_empty();
    let is_known = workspace.state.stage == Stage::Ready;
    if is_known && (has_had_shell || has_dead_turn) {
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
/// If the volume `is_still`, nothing has happened in it since its last snapshot.
pub fn end_turn(
    workspace: &mut Workspace,
    sides: &mut Sides,
    turn: &mut OpenTurn,
    is_still: bool,
) -> io::Result<Unapplied> {
    let log = workspace.log();
    let number = turn.operation.number;
    turn.has_begun = true;
    log.end(&mut turn.operation)?;
    // An agent takes a slash command by itself, with no word of what is added to it.
    if turn.operation.kind == OperationKind::Turn && !turn.operation.prompt.starts_with('/') {
        workspace.state.news = News::default();
    }
    if is_still {
        workspace.save()?;
    } else {
        observe::refresh(workspace, sides)?;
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
    Ok(Unapplied {
        count: workspace.state.unapplied,
        digest,
        unread,
    })
}
