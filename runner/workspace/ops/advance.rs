//! Makes the folder's present commit a workspace's base, once its files have followed.

use std::io;

use super::{Notice, Sides, observe};
use crate::workspace::fs::RelPath;
use crate::workspace::git::{can_be_undone, refs};
use crate::workspace::history::{Bases, Effects, Rebase, Stage, Workspace};
use crate::workspace::merge;
use crate::workspace::store::Delta;
use crate::workspace::worktree::Scan;

/// Moves the base, and lets the copy's git follow.
pub fn advance(
    workspace: &mut Workspace,
    sides: &mut Sides,
    scan: Scan,
) -> io::Result<Vec<Notice>> {
    let checkout = sides.folder_info.checkout();
    let has_moved = checkout != workspace.state.origin.checkout;
    let holds_work = workspace.unapplied().next().is_some() || !workspace.state.git.own.is_empty();
    let state = &mut workspace.state;
    if has_moved && !holds_work {
        state.reworked.clear();
    }
    state.origin.advance(checkout, holds_work);
    state.untracked_dependencies = scan.dependencies;
    let is_listed = |path: &RelPath| {
        scan.files
            .binary_search_by(|(own, _)| own.cmp(path))
            .is_ok()
    };
    state.included.retain(|path| !is_listed(path));
    state.included.extend(scan.included);
    if has_moved {
        absorb_committed(workspace, sides)?;
    }

    if !sides.git.has_news()? {
        return Ok(Vec::new());
    }
    if workspace.state.stage == Stage::Ready {
        observe::note_git_state(workspace, sides)?;
    }
    let sentences = sides.git.follow()?;
    observe::adopt_git_state(workspace, sides)?;
    Ok(sentences.into_iter().map(Notice::Git).collect())
}

/// Does as [`advance`] does, and returns what an undo needs to take that back.
pub fn recorded(
    workspace: &mut Workspace,
    sides: &mut Sides,
    scan: Scan,
) -> io::Result<(Vec<Notice>, Effects)> {
    let from = workspace.state.origin.clone();
    let own_refs = workspace.state.git.refs.clone();
    let followed_refs = sides.git.followed()?;
    let bases: Vec<_> = workspace
        .work()
        .map(|(path, bases)| (path.clone(), bases.base))
        .collect();
    let notices = advance(workspace, sides, scan)?;

    let mut effects = Effects::default();
    let to = workspace.state.origin.clone();
    // A repository that has only now been made has no refs to go back to.
    if from.checkout == to.checkout || own_refs.is_empty() {
        return Ok((notices, effects));
    }
    for (path, before) in bases {
        let after = workspace.bases(&path).base;
        if before != after {
            effects.base.insert(path, Delta { before, after });
        }
    }
    effects.volume.refs = refs::deltas(&own_refs, &workspace.state.git.refs);
    let mut followed = refs::deltas(&followed_refs, &sides.git.followed()?);
    followed.retain(|name, _| can_be_undone(name));
    effects.rebase = Some(Rebase { from, to, followed });
    Ok((notices, effects))
}

/// Makes the applied work that the person has committed a part of the base.
fn absorb_committed(workspace: &mut Workspace, sides: &mut Sides) -> io::Result<()> {
    let applied = workspace
        .changed()
        .filter(|(_, bases)| bases.base != bases.common);
    let paths: Vec<_> = applied.map(|(path, _)| path.clone()).collect();
    let Some(commit) = workspace
        .state
        .origin
        .commit()
        .filter(|_| !paths.is_empty())
    else {
        return Ok(());
    };
    let committed = sides.git.committed(commit, &paths, &workspace.blobs)?;
    for (path, version) in committed.files {
        let Bases { base, common } = workspace.bases(&path);
        if merge::try_merge(base, version, common, &*workspace.blobs)? == Some(version) {
            workspace.set_bases(&path, Bases::both(common));
        }
    }
    Ok(())
}
