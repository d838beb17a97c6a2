//! Brings the snapshots of both sides up to date, where they were touched.

use std::collections::BTreeSet;
use std::io;

use super::{Mirror, Round, Wait, Watch};
use crate::base::disk;
use crate::workspace::fs::{RelPath, Stat};
use crate::workspace::history::{Bases, Side, Workspace};
use crate::workspace::ops::Sides;
use crate::workspace::store::{Delta, Seen, Snapshot};
use crate::workspace::worktree::{self, Bounds, Fetched, MAX_BYTES, Unread, Walk};

/// A folder that loses this many files at once, and has nothing left, has not had them deleted.
const MANY_FILES: usize = 10;

impl Mirror {
    /// Returns false, with nothing noted, if the folder has been emptied.
    pub(super) fn scan(
        &mut self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        round: Round,
        watch: Watch,
    ) -> io::Result<bool> {
        if round.is_boundary {
            self.touch_what_waits();
        }
        if !self.has_looked {
            self.forget_hidden(workspace, sides);
        }
        // The folder comes first, since it says which folders are dependencies on both sides.
        for side in [Side::Folder, Side::Volume] {
            let walk = self.walk(side, workspace, sides, round, watch)?;
            let top = RelPath::default();
            let lost = walk.gone_files.len();
            if side == Side::Folder && lost >= MANY_FILES && walk.empty_folders.contains(&top) {
                self.folder.walker.touch_tree(&top);
                return Ok(false);
            }
            // Nobody has seen what happened to a volume between two sessions.
            let is_lost = side == Side::Volume
                && !self.has_looked
                && lost > 0
                && walk.suspects.is_empty()
                && !self.volume.walker.repositories.contains(&top)
                && lost == workspace.files().iter().count();
            if is_lost {
                self.start_afresh(workspace);
            } else {
                self.note_walk(side, workspace, sides, walk)?;
            }
        }
        self.has_looked = true;
        let state = &mut workspace.state;
        let folder = &self.folder.walker;
        let volume = &self.volume.walker;
        if !round.is_shallow {
            state.live.repositories.clone_from(&folder.repositories);
            state.findings.unread.clone_from(&volume.unread);
            let unfit = self.volume.unfit.iter();
            let unfit = unfit.map(|path| (path.clone(), Unread::NotKept));
            state.findings.unread.extend(unfit);
            let own = volume.repositories.difference(&folder.repositories);
            state.findings.repositories = own.filter(|top| !top.is_top()).cloned().collect();
        }
        Ok(true)
    }

    pub(super) fn walk(
        &mut self,
        side: Side,
        workspace: &Workspace,
        sides: &mut Sides,
        round: Round,
        watch: Watch,
    ) -> io::Result<Walk> {
        let (own, other) = match side {
            Side::Folder => (&mut self.folder.walker, &self.volume.walker),
            Side::Volume => (&mut self.volume.walker, &self.folder.walker),
        };
        let known = workspace.files_of(side);
        let live = &workspace.state.live;
        let is_excluded = |path: &RelPath, stat: &Stat| {
            // The engine leaves an empty file where it has once mounted one.
            let may_be_mount_point = !stat.is_folder() && stat.size == 0;
            self.mounted.contains(path)
                || live.bulk.contains(path) && (side == Side::Folder || may_be_mount_point)
        };
        let is_put_off = |path: &RelPath| round.is_shallow && !path.bytes().starts_with(b".");
        let bounds = Bounds {
            folder_info: sides.folder_info,
            known,
            empty_folders: &live.empty_folders,
            is_excluded: &is_excluded,
            others_dependencies: &other.dependencies,
            is_put_off: &is_put_off,
            is_persons: side == Side::Folder,
        };
        let mut watch = |folders: &[RelPath]| watch(side, folders);
        own.walk(sides.worktree(side), &bounds, &mut watch)
    }

    fn note_walk(
        &mut self,
        side: Side,
        workspace: &mut Workspace,
        sides: &mut Sides,
        mut walk: Walk,
    ) -> io::Result<()> {
        let room = room_for(side, workspace);
        let tree = sides.worktree(side);
        if side == Side::Folder {
            tree.remove_partials(&walk.untidy)?;
        }
        let watched = self.side(side);
        let is_listed = |path: &RelPath| walk.listed.contains(&path.parent());
        let is_gone = |path: &RelPath| path.is_within_any(&walk.gone_folders);
        let was_open: Vec<_> = watched
            .open
            .extract_if(.., |path| is_listed(path) || is_gone(path))
            .collect();
        let suspects: Vec<_> = walk.suspects.iter().map(|(path, _)| path.clone()).collect();
        watched.open.extend(tree.open_for_writing(&suspects)?);
        walk.suspects
            .retain(|(path, _)| !watched.open.contains(path));

        watched
            .unfit
            .retain(|path| !is_listed(path) && !is_gone(path));
        watched.unfit.extend(take_unfit(&mut walk.suspects, room));

        let fetched = worktree::fetch(tree, &walk.suspects, &workspace.blobs, MAX_BYTES)?;
        let mut found: Vec<_> = walk.gone_files.iter().map(|path| (path, None)).collect();
        for ((path, stat), fetched) in walk.suspects.iter().zip(fetched) {
            watched.walker.unread.remove(path);
            match fetched {
                Fetched::File(seen) => {
                    watched.written_at.insert(path.clone(), stat.modified);
                    found.push((path, Some(seen)));
                }
                Fetched::Absent => found.push((path, None)),
                Fetched::Forbidden => {
                    let unread = &mut watched.walker.unread;
                    unread.insert(path.clone(), Unread::Forbidden);
                }
            }
        }
        let live = &mut workspace.state.live;
        let new = walk.empty_folders.difference(&live.empty_folders);
        watched
            .made_folders
            .extend(new.filter(|folder| !folder.is_top()).cloned());
        watched.made_folders.retain(|folder| !is_gone(folder));
        watched.gone_folders.extend(walk.gone_folders.clone());
        live.bulk.extend(walk.bulk.clone());

        for (path, seen) in found {
            self.note_file(side, workspace, path, seen);
        }
        // What waits for a process or a disk is tried again whenever its folder changes.
        let may_cross = |(path, wait): &(&RelPath, &Wait)| wait.may_pass() && is_listed(path);
        let retried = self.waiting.iter().filter(may_cross);
        self.due.extend(retried.map(|(path, _)| path.clone()));
        self.due.extend(was_open);
        Ok(())
    }

    fn note_file(
        &mut self,
        side: Side,
        workspace: &mut Workspace,
        path: &RelPath,
        seen: Option<Seen>,
    ) {
        let before = workspace.files_of(side).entry(path);
        let after = seen.map(|seen| seen.entry);
        if side == Side::Folder {
            workspace.observe_folder(path, seen);
        } else {
            workspace.observe(path, seen);
        }
        if before == after {
            return;
        }
        self.due.insert(path.clone());
        if side == Side::Volume {
            let delta = self.fresh.entry(path.clone());
            delta.or_insert(Delta { before, after }).after = after;
        }
    }

    fn touch_what_waits(&mut self) {
        for watched in [&mut self.folder, &mut self.volume] {
            for path in watched.open.iter().chain(&watched.unfit) {
                watched.walker.touch(&path.parent());
            }
        }
        let retried = self.waiting.iter().filter(|(_, wait)| wait.may_pass());
        self.due.extend(retried.map(|(path, _)| path.clone()));
    }

    /// Takes what has been hidden since it went in for deleted, so that it leaves the workspace.
    fn forget_hidden(&mut self, workspace: &mut Workspace, sides: &Sides) {
        let folder_info = sides.folder_info;
        let mut paths = BTreeSet::new();
        for hidden in folder_info.hidden.difference(&folder_info.private) {
            let known = workspace.files_of(Side::Folder);
            paths.extend(known.get(hidden).map(|_| hidden.clone()));
            paths.extend(known.below(hidden).map(|(path, _)| path.clone()));
        }
        for path in paths {
            self.note_file(Side::Folder, workspace, &path, None);
        }
    }

    /// Lets all of the folder go into a volume that has lost its files.
    fn start_afresh(&mut self, workspace: &mut Workspace) {
        workspace.start_from(Snapshot::default());
        let live = &mut workspace.state.live;
        live.seeded.clear();
        self.folder.made_folders = std::mem::take(&mut live.empty_folders);
        self.fresh.clear();
        self.due.extend(workspace.differences());
    }

    /// Lets the person's versions replace these changes of the agent's, which are kept elsewhere,
    /// and follows them to their branch.
    pub fn give_up(&mut self, workspace: &mut Workspace, sides: &Sides, paths: &[RelPath]) {
        let checkout = sides.folder_info.checkout();
        workspace.state.origin.advance(checkout, false);
        for path in paths {
            workspace.set_bases(path, Bases::both(workspace.current(path)));
            self.fresh.remove(path);
            self.due.insert(path.clone());
        }
    }
}

/// Returns how many bytes of one side's files the host can take now. A machine is stopped before it
/// fills the engine's disk, and must not fill the person's instead.
fn room_for(side: Side, workspace: &Workspace) -> u64 {
    let in_history = disk::room_on(&workspace.stored.path(""));
    let room = match side {
        Side::Folder => in_history,
        // The history may be on the same disk as the folder.
        Side::Volume => disk::room_on(workspace.stored.history.top()).min(in_history / 2),
    };
    room.min(MAX_BYTES)
}

/// Takes the largest files out, until the rest fit in `room`.
fn take_unfit(files: &mut Vec<(RelPath, Stat)>, mut room: u64) -> Vec<RelPath> {
    files.sort_by_key(|(_, stat)| stat.size);
    let fits = |(_, stat): &&(RelPath, Stat)| {
        let rest = room.checked_sub(stat.size);
        rest.inspect(|rest| room = *rest).is_some()
    };
    let count = files.iter().take_while(fits).count();
    let unfit = files.split_off(count);
    files.sort_by(|(one, _), (other, _)| one.cmp(other));
    unfit.into_iter().map(|(path, _)| path).collect()
}

impl Wait {
    /// Says whether it can end with no change to the file.
    fn may_pass(&self) -> bool {
        matches!(self, Self::Open | Self::Failed(_))
    }
}
