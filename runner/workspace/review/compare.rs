//! Sets the agent's changes against the folder as it is now.

use std::collections::BTreeSet;
use std::io;

use super::changes::{Change, Changes, Conflict, OtherBranch};
use super::flags;
use super::reverts::{self, ReadCommit};
use crate::workspace::fs::{FileKind, RelPath};
use crate::workspace::history::{Bases, Workspace};
use crate::workspace::merge::{self, Merged, Target};
use crate::workspace::store::{Overlay, Version};
use crate::workspace::worktree::{FolderInfo, Found, Probe, Unread, Worktree};

/// Returns the changes that would give the folder the agent's `versions`.
///
/// Work that the folder turns out to have is noted as applied.
pub fn compare(
    workspace: &mut Workspace,
    versions: Overlay,
    folder: &mut dyn Worktree,
    folder_info: &FolderInfo,
    committed: ReadCommit,
) -> io::Result<Changes> {
    let mut changes = Changes::none(folder_info, workspace.blobs.clone());
    changes.other_branch = OtherBranch::find(workspace.state.origin.checkout.as_ref(), folder_info);
    // On a disk that ignores case, a deleted name must not be taken for a new one's file.
    let changed = workspace.work().map(|(path, _)| path);
    let deleted = changed.filter(|path| workspace.current(path).is_none());
    let paths = versions.keys().chain(deleted).cloned().collect();
    let mut probe = Probe::take(folder, &paths, workspace.files(), false, &workspace.blobs)?;

    for (path, new) in versions {
        let bases = workspace.bases(&path);
        let in_folder = match probe.at(&path) {
            // What another branch has says nothing of this work.
            _ if changes.other_branch.is_some() => bases.common,
            Found::Unreadable if bases.common == new => continue,
            Found::Unreadable => {
                changes.unread.insert(path, Unread::YoursIsForbidden);
                continue;
            }
            found => found.version(),
        };
        if new.is_some_and(|entry| entry.blob.is_unkept()) && new != bases.common {
            changes.unread.insert(path, Unread::TooLarge);
            continue;
        }
        let change = merge_one(workspace, path, bases, in_folder, new, folder_info)?;
        if change.conflict.is_some() || change.result != in_folder {
            changes.list.push(change);
            continue;
        }
        if merge::try_merge(bases.base, in_folder, new, &*workspace.blobs)? != Some(in_folder) {
            changes.reworked.push(change.path.clone());
        }
        if bases.common != new && workspace.current(&change.path) == new {
            workspace.set_bases(
                &change.path,
                Bases {
                    common: new,
                    ..bases
                },
            );
        }
    }

    if changes.other_branch.is_none() {
        find_obstacles(&mut changes.list, &mut probe, folder)?;
    }
    changes.pair_renames();
    if !changes.list.is_empty() {
        reverts::hold_back(&mut changes.list, workspace, committed)?;
    }
    Ok(changes)
}

fn merge_one(
    workspace: &mut Workspace,
    path: RelPath,
    bases: Bases,
    in_folder: Version,
    new: Version,
    folder_info: &FolderInfo,
) -> io::Result<Change> {
    let old = workspace.counts_from(&path, in_folder)?;
    let blobs = &*workspace.blobs;
    let mut change = Change {
        in_folder,
        common: bases.common,
        ..Change::new(path, old, new)
    };
    match merge::merge(old, in_folder, new, Target::Person, blobs)? {
        Merged::Clean(result) if result != in_folder && is_unresolved(&change, workspace)? => {
            change.marked = result;
            change.conflict = Some(Conflict::Unresolved);
        }
        Merged::Clean(result) => change.result = result,
        Merged::Marked(marked) => {
            change.marked = Some(marked);
            change.conflict = Some(Conflict::ChangedToo);
        }
        Merged::Conflict => change.conflict = Some(Conflict::ChangedToo),
    }
    // With nothing new in it, the change is applied work that the person has dropped.
    change.is_declined =
        new == bases.common || workspace.state.declined.get(&change.path) == Some(&new);
    change.flag = flags::of_path(&change.path);
    if let Some(link) = new.filter(|entry| entry.kind == FileKind::Link)
        && flags::points_outside(&folder_info.top, &change.path, &blobs.read(&link.blob)?)
    {
        change.flag = Some(flags::LINK_OUT);
    }
    Ok(change)
}

fn is_unresolved(change: &Change, workspace: &Workspace) -> io::Result<bool> {
    if !workspace.state.marked.contains(&change.path) {
        return Ok(false);
    }
    let count = |version| merge::count_markers(version, Target::Agent, &*workspace.blobs);
    Ok(count(change.new)? > count(change.old)?)
}

fn find_obstacles(
    list: &mut [Change],
    probe: &mut Probe,
    folder: &mut dyn Worktree,
) -> io::Result<()> {
    let removals = list
        .iter()
        .filter(|change| change.new.is_none() && change.conflict.is_none());
    let removed: BTreeSet<_> = removals.map(|change| change.path.clone()).collect();
    for change in list {
        let is_made = change.new.is_some() && change.in_folder.is_none();
        if is_made && probe.is_obstructed(folder, &change.path, &removed)? {
            change.conflict = Some(Conflict::InTheWay);
        }
    }
    Ok(())
}
