//! Keeps track of one side of a live folder, and lists only the folders in which something changed.
//!
//! All is mirrored, whatever git ignores, but for hidden paths, bulk and dependency folders.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::sync::Arc;

use super::bulk::{BulkFinder, MAX_MIRRORED_BYTES};
use super::folder_info::FolderInfo;
use super::scan::{self, BATCH};
use super::{Listing, MAX_FILES, USUAL_FOLDER_MODE, Unread, Worktree};
use crate::config::toolchain::TABLE;
use crate::link;
use crate::workspace::fs::{FileKind, RelPath, Stat};
use crate::workspace::store::{FolderModes, Snapshot};

pub struct Walker {
    /// The folders that have been listed, and are being watched.
    entered: BTreeSet<RelPath>,
    /// The folders that have to be listed again.
    touched: BTreeSet<RelPath>,
    pub dependencies: BTreeSet<RelPath>,
    /// Whether this side's git may have begun to track files in one of those.
    has_new_index: bool,
    pub links: BTreeSet<RelPath>,
    /// The folders that have a `.git`.
    pub repositories: BTreeSet<RelPath>,
    /// The folders that are git directories themselves, as a bare repository is.
    pub git_directories: BTreeSet<RelPath>,
    pub unread: BTreeMap<RelPath, Unread>,
    /// The permissions of the folders that do not have the usual ones.
    pub folder_modes: FolderModes,
}

/// What one walk goes by.
pub struct Bounds<'a> {
    pub folder_info: &'a FolderInfo,
    /// What this side had at the last scan.
    pub known: &'a Snapshot,
    /// The empty folders that both sides had.
    pub empty_folders: &'a BTreeSet<RelPath>,
    /// Says whether a path is none of the mirror's business, besides the hidden ones.
    pub is_excluded: &'a dyn Fn(&RelPath, &Stat) -> bool,
    /// The other side's dependency folders, which may have no mark on this one.
    pub others_dependencies: &'a BTreeSet<RelPath>,
    /// Says whether a folder has to wait for a later walk.
    pub is_put_off: &'a dyn Fn(&RelPath) -> bool,
    /// Whether this is the person's side, which alone may hold bulk.
    pub is_persons: bool,
}

/// What one walk has found.
#[derive(Default)]
pub struct Walk {
    pub listed: BTreeSet<RelPath>,
    /// The files that are new, or have another stamp.
    pub suspects: Vec<(RelPath, Stat)>,
    pub gone_files: Vec<RelPath>,
    pub gone_folders: BTreeSet<RelPath>,
    /// The listed folders that hold nothing at all.
    pub empty_folders: BTreeSet<RelPath>,
    pub bulk: BTreeSet<RelPath>,
    /// The folders that hold a half-written file.
    pub untidy: Vec<RelPath>,
}

struct Pass<'a> {
    walker: &'a mut Walker,
    tree: &'a mut dyn Worktree,
    bounds: &'a Bounds<'a>,
    walk: Walk,
    /// The folders to list next, which are all equally deep.
    next: BTreeSet<RelPath>,
    /// The new folders whose bulk has been found, with all that is below them.
    weighed: BTreeSet<RelPath>,
    /// What each repository tracks, once that has been needed.
    tracked: BTreeMap<RelPath, Arc<Vec<RelPath>>>,
}

impl Default for Walker {
    fn default() -> Self {
        Self {
            entered: BTreeSet::new(),
            touched: [RelPath::default()].into(),
            dependencies: BTreeSet::new(),
            has_new_index: false,
            links: BTreeSet::new(),
            repositories: BTreeSet::new(),
            git_directories: BTreeSet::new(),
            unread: BTreeMap::new(),
            folder_modes: FolderModes::new(),
        }
    }
}

impl Walker {
    /// Notes that an entry of this folder has changed.
    pub fn touch(&mut self, folder: &RelPath) {
        // Only a name that a listing has shown is listed, since a disk may take others for it.
        let mut around = [folder.clone()].into_iter().chain(folder.parents());
        let nearest = around.find(|folder| self.entered.contains(folder));
        self.touched.insert(nearest.unwrap_or_default());
    }

    /// Notes that anything at or below this path may have changed.
    pub fn touch_tree(&mut self, path: &RelPath) {
        path.remove_within(&mut self.entered);
        path.remove_within(&mut self.touched);
        path.remove_within(&mut self.dependencies);
        self.touch(&path.parent());
    }

    /// Notes that this side's git has done something.
    pub fn touch_index(&mut self) {
        self.has_new_index = !self.dependencies.is_empty();
    }

    pub fn is_touched(&self) -> bool {
        !self.touched.is_empty() || self.has_new_index
    }

    /// Says whether a folder was there at its parent's last listing, and is mirrored.
    pub fn has_entered(&self, folder: &RelPath) -> bool {
        self.entered.contains(folder)
    }

    /// Lists the folders that were touched, and those that turn out to be new. Each is given to
    /// `watch` before it is first listed, so that no change falls between the two.
    pub fn walk(
        &mut self,
        tree: &mut dyn Worktree,
        bounds: &Bounds,
        watch: &mut dyn FnMut(&[RelPath]) -> io::Result<()>,
    ) -> io::Result<Walk> {
        let mut pass = Pass {
            walker: self,
            tree,
            bounds,
            walk: Walk::default(),
            next: BTreeSet::new(),
            weighed: BTreeSet::new(),
            tracked: BTreeMap::new(),
        };
        pass.reconsider_dependencies()?;
        let mut touched = std::mem::take(&mut pass.walker.touched);
        // A folder is listed after its parent, which may show that it is gone.
        let mut depth = 0;
        while !touched.is_empty() || !pass.next.is_empty() {
            let mut level = std::mem::take(&mut pass.next);
            let due = touched.extract_if(.., |folder| depth_of(folder) <= depth);
            level.extend(due.filter(|folder| folder.is_top() || pass.has_entered(folder)));
            for folders in Vec::from_iter(level).chunks(BATCH) {
                let mut new = folders.to_vec();
                new.retain(|folder| !pass.has_entered(folder));
                watch(&new)?;
                for (folder, listing) in folders.iter().zip(pass.tree.list(folders)?) {
                    pass.visit(folder, listing)?;
                }
            }
            depth += 1;
        }
        Ok(pass.walk)
    }

    fn forget(&mut self, folder: &RelPath) {
        for paths in [
            &mut self.entered,
            &mut self.dependencies,
            &mut self.links,
            &mut self.repositories,
            &mut self.git_directories,
        ] {
            folder.remove_within(paths);
        }
        self.unread.retain(|path, _| !path.is_within(folder));
    }
}

fn depth_of(folder: &RelPath) -> usize {
    if folder.is_top() {
        0
    } else {
        folder.lineage().count()
    }
}

fn set_member(paths: &mut BTreeSet<RelPath>, path: &RelPath, is_member: bool) {
    if is_member {
        paths.insert(path.clone());
    } else {
        paths.remove(path);
    }
}

impl Pass<'_> {
    fn has_entered(&self, folder: &RelPath) -> bool {
        self.walker.entered.contains(folder)
    }

    /// Mirrors from now on the dependency folders in which git has come to track files.
    fn reconsider_dependencies(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.walker.has_new_index) {
            return Ok(());
        }
        for folder in self.walker.dependencies.clone() {
            if self.has_tracked_files(&folder)? {
                self.walker.touch_tree(&folder);
            }
        }
        Ok(())
    }

    fn visit(&mut self, folder: &RelPath, listing: Option<Listing>) -> io::Result<()> {
        let listing = match scan::check(&self.bounds.folder_info.top, folder, listing) {
            Ok(listing) => listing,
            Err(why) if folder.is_top() => return Err(io::Error::other(why.reason())),
            Err(why) => {
                self.walker.forget(folder);
                self.walker.unread.insert(folder.clone(), why);
                return Ok(());
            }
        };
        self.walker.unread.remove(folder);
        let is_marked = !folder.is_top() && scan::is_dependency_folder(folder, &listing);
        if is_marked && !self.is_source(folder)? {
            self.walker.forget(folder);
            self.walker.dependencies.insert(folder.clone());
            return Ok(());
        }
        self.walker.dependencies.remove(folder);
        self.note_folder(folder, &listing);

        let mut files = HashSet::new();
        let mut folders = HashSet::new();
        for (name, stat) in listing {
            if link::is_partial(&name) {
                self.walk.untidy.push(folder.clone());
            }
            let Some(path) = folder.child(&name) else {
                continue;
            };
            if !self.bounds.folder_info.hidden.contains(&path)
                && !(self.bounds.is_excluded)(&path, &stat)
            {
                self.consider(&path, stat)?;
            }
            if stat.is_folder() {
                folders.insert(path);
            } else if stat.kind().is_some() {
                files.insert(path);
            }
        }
        self.find_gone(folder, &files, &folders);
        if self.walk.suspects.len() > MAX_FILES {
            let message = format!("it holds more than {MAX_FILES} files, the limit of a workspace");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        Ok(())
    }

    fn note_folder(&mut self, folder: &RelPath, listing: &Listing) {
        let walker = &mut *self.walker;
        walker.entered.insert(folder.clone());
        self.walk.listed.insert(folder.clone());
        if listing.is_empty() {
            self.walk.empty_folders.insert(folder.clone());
        }
        let has = |name: &str| scan::has(listing, name);
        set_member(&mut walker.repositories, folder, has(".git"));
        let is_git_directory = has("HEAD") && (has("objects") && has("refs") || has("commondir"));
        set_member(&mut walker.git_directories, folder, is_git_directory);
    }

    fn consider(&mut self, path: &RelPath, stat: Stat) -> io::Result<()> {
        if stat.kind() == Some(FileKind::Link) {
            self.walker.links.insert(path.clone());
        }
        if stat.kind().is_some() {
            let seen = self.bounds.known.get(path);
            let is_large = seen.is_none() && stat.size > MAX_MIRRORED_BYTES;
            let is_bulk = is_large && self.is_bulk(path, stat)?;
            if !is_bulk && !seen.is_some_and(|seen| seen.has_stamp(stat.stamp)) {
                self.walk.suspects.push((path.clone(), stat));
            }
            return Ok(());
        }
        if !stat.is_folder() || self.has_entered(path) {
            return Ok(());
        }
        // A folder that is known by a mark is listed each time, since the mark can go.
        if TABLE.generated.is_name(path.name()) || self.bounds.others_dependencies.contains(path) {
            let is_known = self.walker.dependencies.contains(path) && !self.has_known_files(path);
            if is_known || !self.is_source(path)? {
                self.walker.dependencies.insert(path.clone());
                return Ok(());
            }
        }
        if (self.bounds.is_put_off)(path) {
            self.walker.touched.insert(path.parent());
            return Ok(());
        }
        let is_new = !self.has_known_files(path) && !self.walker.dependencies.contains(path);
        if is_new && self.is_bulk(path, stat)? {
            return Ok(());
        }
        if stat.mode != USUAL_FOLDER_MODE {
            self.walker.folder_modes.insert(path.clone(), stat.mode);
        }
        self.next.insert(path.clone());
        Ok(())
    }

    fn has_known_files(&self, folder: &RelPath) -> bool {
        self.bounds.known.has_below(folder)
    }

    /// Says whether a folder that looks generated is mirrored all the same.
    fn is_source(&mut self, folder: &RelPath) -> io::Result<bool> {
        // A mark must not stop the mirror of a folder in which work is being done.
        if self.has_known_files(folder) {
            self.walker.dependencies.remove(folder);
            return Ok(true);
        }
        Ok(!self.walker.dependencies.contains(folder) && self.has_tracked_files(folder)?)
    }

    fn has_tracked_files(&mut self, folder: &RelPath) -> io::Result<bool> {
        let mut tops = folder.parents().chain([RelPath::default()]);
        let top = tops.find(|top| self.walker.repositories.contains(top));
        let top = top.unwrap_or_default();
        if !self.tracked.contains_key(&top) {
            if !top.is_top() {
                // From here on the tree knows that repository.
                let rules = &self.bounds.folder_info.rules;
                self.tree.rules_in_repository(&top, rules)?;
            }
            self.tracked.insert(top.clone(), self.tree.tracked(&top)?);
        }
        Ok(folder.has_below(&self.tracked[&top], |path| path))
    }

    fn is_bulk(&mut self, path: &RelPath, stat: Stat) -> io::Result<bool> {
        if !self.bounds.is_persons {
            return Ok(false);
        }
        if !path.is_within_any(&self.weighed) && !self.has_tracked_files(path)? {
            let mut finder = BulkFinder {
                tree: self.tree,
                folder_info: self.bounds.folder_info,
                found: Vec::new(),
            };
            finder.weigh(path, stat)?;
            self.walk.bulk.extend(finder.found);
            self.weighed.insert(path.clone());
        }
        Ok(self.walk.bulk.contains(path))
    }

    /// Finds what the folder had, and is not among its `files` and `folders` any more.
    fn find_gone(
        &mut self,
        folder: &RelPath,
        files: &HashSet<RelPath>,
        folders: &HashSet<RelPath>,
    ) {
        let Bounds {
            folder_info,
            known,
            empty_folders,
            ..
        } = self.bounds;
        let mut had_folders = BTreeSet::new();
        for (path, is_folder) in known.children(folder) {
            if is_folder {
                had_folders.insert(path);
            } else if !files.contains(&path) && !folder_info.hidden.contains(&path) {
                self.walk.gone_files.push(path);
            }
        }
        let walker = &self.walker;
        for paths in [empty_folders, &walker.dependencies, &walker.repositories] {
            for path in folder.within(paths) {
                let mut lineage = path.parents().chain([path.clone()]);
                had_folders.extend(lineage.find(|step| !step.is_top() && step.parent() == *folder));
            }
        }
        had_folders.retain(|path| !folders.contains(path) && !folder_info.hidden.contains(path));

        for gone in had_folders {
            for (path, _) in known.below(&gone) {
                let parents = path.parents().take_while(|parent| parent.is_within(&gone));
                self.walk.gone_folders.extend(parents);
                self.walk.gone_files.push(path.clone());
            }
            for empty in gone.within(empty_folders) {
                let lineage = empty.parents().chain([empty.clone()]);
                let below = lineage.filter(|step| step.is_within(&gone));
                self.walk.gone_folders.extend(below);
            }
            self.walker.forget(&gone);
        }
        // An undo can remove a folder, and with it all that is known of its files.
        let mut vanished = folder.within(&self.walker.entered);
        vanished
            .retain(|path| path != folder && path.parent() == *folder && !folders.contains(path));
        for path in vanished {
            self.walker.forget(&path);
        }
        let is_gone = |path: &RelPath| {
            path.parent() == *folder && !files.contains(path) && !folders.contains(path)
        };
        self.walker.unread.retain(|path, _| !is_gone(path));
    }
}
