//! Takes a workspace's snapshot, and credits what has changed to the turns that are open.

use std::io;

use super::Sides;
use crate::workspace::fs::RelPath;
use crate::workspace::git::refs;
use crate::workspace::history::{Effects, Findings, Stage, Workspace};
use crate::workspace::store::{Seen, record};
use crate::workspace::worktree::{self, MAX_BYTES, Purpose, Unread};

/// Brings the workspace's snapshot up to date, and saves it.
pub fn refresh(workspace: &mut Workspace, sides: &mut Sides) -> io::Result<()> {
    refresh_with(&[], workspace, sides)
}

/// Does as [`refresh`] does, unless nobody can have changed the copy since its last snapshot.
pub fn refresh_if_stale(workspace: &mut Workspace, sides: &mut Sides) -> io::Result<()> {
    let has_open_turn = !workspace
        .log()
        .open_turns(&workspace.stored.name)?
        .is_empty();
    if has_open_turn || !workspace.stored.visitors()?.is_empty() {
        refresh(workspace, sides)?;
    }
    Ok(())
}

/// Does as [`refresh`] does, and from now on follows these ignored paths too.
pub fn refresh_with(
    named: &[RelPath],
    workspace: &mut Workspace,
    sides: &mut Sides,
) -> io::Result<()> {
    // A live workspace is kept up to date by its mirror.
    if workspace.state.stage == Stage::Filling || workspace.is_live() {
        return Ok(());
    }
    // Whoever has ended by now has written nothing that the scan misses.
    let dead_turns = workspace.log().dead_turns(&workspace.stored.name)?;
    let mut gone_visitors = workspace.stored.visitors()?;
    gone_visitors.retain(|visitor| !visitor.is_running);

    let folder_info = sides.folder_info;
    let tree = &mut *sides.volume;
    let purpose = Purpose::Work {
        known: workspace.files(),
        named,
        untracked_dependencies: Some(&workspace.state.untracked_dependencies),
    };
    let mut scan = worktree::scan(tree, folder_info, purpose)?;
    let is_unseen = |path: &RelPath| {
        path.is_within_any(&folder_info.hidden)
            || path.is_within_any(&scan.dependencies)
            || path.lineage().any(|step| scan.unread.contains_key(step))
    };
    let updates = worktree::updates(
        tree,
        &scan.files,
        workspace.files(),
        is_unseen,
        &workspace.blobs,
        MAX_BYTES,
    )?;
    scan.unread.extend(
        updates
            .forbidden
            .into_iter()
            .map(|path| (path, Unread::Forbidden)),
    );

    note_files(workspace, updates.files)?;
    let ignored = worktree::sum_up_ignored(tree, folder_info, &scan.ignored, workspace.files())?;
    note_git_state(workspace, sides)?;
    workspace.state.included.extend(scan.included);
    workspace.state.findings = Findings {
        unread: scan.unread,
        dependencies: scan.dependencies,
        repositories: scan.repositories,
        folder_modes: scan.folder_modes,
        ignored,
    };
    workspace.save()?;
    for number in dead_turns {
        workspace.log().close(number)?;
    }
    gone_visitors
        .iter()
        .try_for_each(|visitor| record::remove(&visitor.path))
}

/// Notes what the workspace has at these paths now. What differs is the agent's doing.
pub fn note_files(
    workspace: &mut Workspace,
    files: Vec<(RelPath, Option<Seen>)>,
) -> io::Result<()> {
    let mut effects = Effects::default();
    let own = &mut effects.volume;
    for (path, seen) in files {
        let Some(delta) = workspace.observe(&path, seen) else {
            continue;
        };
        for folder in path.parents() {
            let mode = workspace.state.findings.folder_modes.get(&folder).copied();
            own.folder_modes.extend(mode.map(|mode| (folder, mode)));
        }
        own.files.insert(path, delta);
    }
    workspace.credit(&effects)
}

/// Notes what the agent has done in the copy's git.
pub fn note_git_state(workspace: &mut Workspace, sides: &mut Sides) -> io::Result<()> {
    let before = workspace.state.git.refs.clone();
    adopt_git_state(workspace, sides)?;
    let after = &workspace.state.git.refs;
    // A repository that is made or wrecked has no refs to go back to.
    if before.is_empty() || after.is_empty() {
        return Ok(());
    }
    let mut effects = Effects::default();
    effects.volume.refs = refs::deltas(&before, after);
    workspace.credit(&effects)
}

/// Takes the copy's git as it is, after the runner itself has changed it.
pub fn adopt_git_state(workspace: &mut Workspace, sides: &mut Sides) -> io::Result<()> {
    workspace.state.git = sides.git.state()?;
    Ok(())
}
