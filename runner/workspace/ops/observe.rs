//! Takes a workspace's snapshot, and credits what has changed to the turns that are open.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::time::SystemTime;

use super::Sides;
use crate::workspace::fs::RelPath;
use crate::workspace::git::refs;
use crate::workspace::history::{Effects, Findings, Side, Stage, Workspace};
use crate::workspace::store::{Seen, record};
use crate::workspace::worktree::{self, MAX_BYTES, Purpose, Scan, Unread, Worktree};

/// The most that one snapshot of a live folder keeps. The largest files are past it first.
const MAX_LIVE_BYTES: u64 = 2 << 30;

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
    if workspace.state.stage == Stage::Filling {
        return Ok(());
    }
    // Whoever has ended by now has written nothing that the scan misses.
    let dead_turns = workspace.log().dead_turns(&workspace.stored.name)?;
    let mut gone_visitors = workspace.stored.visitors()?;
    gone_visitors.retain(|visitor| !visitor.is_running);

    let side = workspace.stored.own_side();
    let outline = sides.outline;
    let tree = sides.worktree(side);
    let dependencies =
        Some(&workspace.state.untracked_dependencies).filter(|_| side == Side::Volume);
    let purpose = Purpose::Work {
        known: workspace.files(),
        named,
        untracked_dependencies: dependencies,
    };
    let mut scan = worktree::scan(tree, outline, purpose)?;
    let is_unseen = |path: &RelPath| {
        path.is_within_any(&outline.hidden)
            || path.is_within_any(&scan.dependencies)
            || path.lineage().any(|step| scan.unread.contains_key(step))
    };
    let limit = if workspace.is_live() {
        MAX_LIVE_BYTES
    } else {
        MAX_BYTES
    };
    let updates = worktree::updates(
        tree,
        &scan.files,
        workspace.files(),
        is_unseen,
        &workspace.blobs,
        limit,
    )?;
    scan.unread.extend(
        updates
            .forbidden
            .into_iter()
            .map(|path| (path, Unread::Forbidden)),
    );

    let mut findings = Findings::default();
    if workspace.is_live() {
        findings.left_out = left_out(&scan);
        let mut files = updates.files;
        for (path, seen) in take_uncovered(workspace, tree, &scan, &mut files)? {
            workspace.observe(&path, seen);
        }
        note_files(workspace, files)?;
    } else {
        note_files(workspace, updates.files)?;
        findings.ignored =
            worktree::sum_up_ignored(tree, outline, &scan.ignored, workspace.files())?;
        note_git_state(workspace, sides)?;
    }
    workspace.state.included.extend(scan.included);
    workspace.state.findings = Findings {
        unread: scan.unread,
        dependencies: scan.dependencies,
        repositories: scan.repositories,
        folder_modes: scan.folder_modes,
        ..findings
    };
    if workspace.is_live() {
        workspace.state.stage = Stage::Ready;
    }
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
    let own = effects.side_mut(workspace.stored.own_side());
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

fn left_out(scan: &Scan) -> BTreeSet<RelPath> {
    let lists = [
        &scan.left_out.ignored,
        &scan.left_out.hidden,
        &scan.left_out.special,
    ];
    lists
        .into_iter()
        .flatten()
        .chain(scan.unread.keys())
        .chain(&scan.dependencies)
        .cloned()
        .collect()
}

/// Takes out of a live folder's `files` those that were there before and only now are seen. An undo
/// would otherwise delete them.
fn take_uncovered(
    workspace: &Workspace,
    tree: &mut dyn Worktree,
    scan: &Scan,
    files: &mut Vec<(RelPath, Option<Seen>)>,
) -> io::Result<Vec<(RelPath, Option<Seen>)>> {
    if workspace.state.stage != Stage::Ready {
        return Ok(std::mem::take(files));
    }
    let was_left_out = &workspace.state.findings.left_out;
    let began = start_of_turn(workspace)?;
    let is_new = |path: &RelPath| workspace.current(path).is_none();
    // A new file that is older than the turn has been moved or unpacked.
    let is_old = |path: &RelPath| {
        let position = scan.files.binary_search_by(|(own, _)| own.cmp(path));
        position.is_ok_and(|position| scan.files[position].1.modified < began)
    };
    let may_be_moved = files.iter().any(|(path, _)| is_new(path) && is_old(path))
        && has_any_changed(tree, was_left_out, began)?;
    let replaced = files.iter().filter_map(|(path, _)| workspace.current(path));
    let known: HashSet<_> = replaced.map(|entry| entry.blob).collect();
    let is_uncovered = |(path, seen): &mut (RelPath, Option<Seen>)| {
        let is_known = seen.is_some_and(|seen| known.contains(&seen.entry.blob));
        let is_moved_in = may_be_moved && is_old(path) && !is_known;
        is_new(path) && (path.is_within_any(was_left_out) || is_moved_in)
    };
    Ok(files.extract_if(.., is_uncovered).collect())
}

/// Returns when the oldest open turn began, as a file's time. With none it is 0.
fn start_of_turn(workspace: &Workspace) -> io::Result<u64> {
    let open = workspace.log().open_turns(&workspace.stored.name)?;
    let nanoseconds = open.first().and_then(|turn| {
        let time = humantime::parse_rfc3339(&turn.started_at).ok()?;
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).ok()?;
        since_epoch.as_nanos().try_into().ok()
    });
    Ok(nanoseconds.unwrap_or_default())
}

/// Says whether one of these paths is gone, or has been written since `time`.
fn has_any_changed(
    tree: &mut dyn Worktree,
    paths: &BTreeSet<RelPath>,
    time: u64,
) -> io::Result<bool> {
    let folders: BTreeSet<_> = paths
        .iter()
        .map(|path| path.parents().next().unwrap_or_default())
        .collect();
    let folders = Vec::from_iter(folders);
    let mut unchanged = 0;
    for (folder, listing) in folders.iter().zip(tree.list(&folders)?) {
        for (name, stat) in listing.unwrap_or_default() {
            let is_meant = folder
                .child(&name)
                .is_some_and(|path| paths.contains(&path));
            unchanged += usize::from(is_meant && stat.modified < time);
        }
    }
    Ok(unchanged < paths.len())
}
