//! The person's folder. It is read with no git, and no link in it is followed.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::rc::Rc;
use std::sync::Arc;

use super::folder_info::{FolderInfo, work_tree_rules};
use super::{
    Batch, BeforeListing, Edit, Listing, OnRead, Opened, Worktree, Written, is_private, spelling,
};
use crate::base::blocking::Waiter;
use crate::base::home::Home;
use crate::base::lock::FolderLock;
use crate::workspace::fs::ignore::Rules;
use crate::workspace::fs::{DirHandle, NewFile, RelPath, Stat, UNKNOWN, folded, lease};
use crate::workspace::git::{Config, Repository, index_file};
use crate::workspace::store::{Blobs, Entry, FolderModes, copy_hashed};

/// Past this many edits, new files are synced all at once.
const LARGE_BATCH: usize = 100;

pub struct HostWorktree {
    folder_info: Rc<FolderInfo>,
    directory: DirHandle,
    home: Home,
    /// With none, it can only be read.
    waiter: Option<Waiter>,
    lock: Option<FolderLock>,
    /// The repositories that have been entered, each with the length of its ids.
    nested: HashMap<RelPath, (Repository, usize)>,
    tracked: Option<Arc<Vec<RelPath>>>,
    /// The paths that are listed as the disk spells them, whatever git's index says.
    pub spelled_as_on_disk: BTreeSet<RelPath>,
    pub before_listing: Option<BeforeListing>,
}

impl HostWorktree {
    pub fn open(
        folder_info: Rc<FolderInfo>,
        home: &Home,
        waiter: Option<Waiter>,
    ) -> io::Result<Self> {
        Ok(Self {
            directory: DirHandle::open(&folder_info.top)?,
            folder_info,
            home: home.clone(),
            waiter,
            lock: None,
            nested: HashMap::new(),
            tracked: None,
            spelled_as_on_disk: BTreeSet::new(),
            before_listing: None,
        })
    }

    fn list_one(&mut self, folder: &RelPath) -> io::Result<Option<Listing>> {
        self.waiter.as_ref().map_or(Ok(()), Waiter::check)?;
        let mut listing = match self.directory.list(folder.as_path()) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(None),
            listing => listing?,
        };
        if self.folder_info.folds_case || self.folder_info.precomposes {
            let tracked = self.tracked(&RelPath::default())?;
            for (position, path) in spelling::of_git(folder, &listing, &tracked, &self.folder_info)
            {
                let (name, stat) = &mut listing[position];
                let is_kept = folder
                    .child(name)
                    .is_some_and(|own| self.spelled_as_on_disk.contains(&own));
                // Only a disk that takes both names for one has this very file there.
                let found = self.directory.stat(path.as_path())?;
                if !is_kept && found.is_some_and(|found| is_same_file(&found, stat)) {
                    *name = path.name().to_vec();
                }
            }
            // An agent can stage any spelling, and none may pass for another path than a hidden
            // one.
            let hidden = self.folder_info.hidden_names_in(folder);
            let is_disguised = |name: &[u8]| {
                let is_plain = |path| self.folder_info.hidden.contains(&path);
                hidden.contains(&folded(name)) && !folder.child(name).is_some_and(is_plain)
            };
            listing.retain(|(name, _)| hidden.is_empty() || !is_disguised(name));
        }
        Ok(Some(listing))
    }

    fn read_index(&self, repository: &Repository, hash_length: usize) -> io::Result<Vec<RelPath>> {
        let mut paths = index_file::tracked(repository, hash_length, |_, _| true)?;
        if repository.top != self.folder_info.top {
            let seen_from_top = |path: &RelPath| {
                RelPath::below(&self.folder_info.top, &repository.top.join(path.as_path()))
            };
            paths = paths.iter().filter_map(seen_from_top).collect();
        }
        paths.sort();
        Ok(paths)
    }

    /// Returns false, with nothing changed, unless the path has the expected version.
    fn write_one(&mut self, edit: &Edit, batch: &Batch, blobs: &Blobs) -> io::Result<bool> {
        let path = edit.path.as_path();
        let mut over = None;
        let mut found = None;
        if let Some((kind, stat, mut content)) = self.directory.read(path)? {
            let blob = copy_hashed(&mut content, &mut io::sink())?;
            found = Some(Entry {
                blob,
                kind,
                mode: stat.mode,
            });
            over = Some(stat);
        }
        if found != edit.expected {
            return Ok(false);
        }
        let Some(new) = edit.new else {
            let remove = |over| self.directory.remove_if(path, &over, batch.prunes);
            return over.map_or(Ok(true), remove);
        };

        for folder in edit.path.parents().collect::<Vec<_>>().iter().rev() {
            let mode = batch.folder_modes.get(folder);
            if let Some(mode) = mode.filter(|mode| batch.is_restore || is_private(**mode)) {
                self.directory
                    .make_folder(folder.as_path(), mode | 0o700, !batch.is_restore)?;
            }
        }
        let obeys_umask = !batch.is_restore && found.is_none_or(|old| !old.kind.is_regular());
        // A file with a machine's usual permissions gets those of the person's own umask.
        let is_usual = obeys_umask && new.mode == new.kind.usual_mode();
        let mode = if is_usual { new.mode | 0o022 } else { new.mode };
        let content = &mut blobs.reader(&new.blob)?;
        let file = NewFile {
            kind: new.kind,
            mode,
            obeys_umask,
            is_synced: over.is_some() || batch.edits.len() <= LARGE_BATCH,
            content,
        };
        self.directory.swap(path, file, over.as_ref())
    }
}

/// Says whether two spellings name one file. Some disks make up an inode for each spelling, so the
/// stamp cannot tell.
fn is_same_file(one: &Stat, other: &Stat) -> bool {
    (one.shape, one.size, one.modified) == (other.shape, other.size, other.modified)
}

impl Worktree for HostWorktree {
    fn list(&mut self, folders: &[RelPath]) -> io::Result<Vec<Option<Listing>>> {
        if let Some(listener) = &mut self.before_listing {
            listener(folders);
        }
        folders.iter().map(|folder| self.list_one(folder)).collect()
    }

    fn read(&mut self, files: &[(RelPath, Stat)], visit: OnRead) -> io::Result<()> {
        for (position, (path, _)) in files.iter().enumerate() {
            self.waiter.as_ref().map_or(Ok(()), Waiter::check)?;
            match self.directory.read(path.as_path()) {
                Ok(Some((kind, stat, content))) => {
                    visit(
                        position,
                        Opened::File(kind, stat, &mut content.take(stat.size)),
                    )?;
                }
                Ok(None) => visit(position, Opened::Absent)?,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    visit(position, Opened::Forbidden)?;
                }
                Err(error) => return Err(io::Error::other(format!("{path}: {error}"))),
            }
        }
        Ok(())
    }

    fn lock(&mut self) -> io::Result<()> {
        if self.lock.is_none() {
            let waiter = self
                .waiter
                .as_ref()
                .ok_or(io::ErrorKind::ReadOnlyFilesystem)?;
            let lock = waiter.wait(FolderLock::wait(&self.home, &self.folder_info.top))?;
            self.directory = DirHandle::open_locked(&self.folder_info.top, &lock)?;
            self.lock = Some(lock);
        }
        Ok(())
    }

    fn unlock(&mut self) -> io::Result<()> {
        if self.lock.take().is_some() {
            self.directory = DirHandle::open(&self.folder_info.top)?;
        }
        Ok(())
    }

    fn write(&mut self, batch: &Batch, blobs: &Blobs) -> io::Result<Vec<Written>> {
        self.lock()?;
        let write = |(edit, _): &(&Edit, _)| match self.write_one(edit, batch, blobs) {
            Ok(true) => Written::Done(UNKNOWN),
            Ok(false) => Written::Changed,
            Err(error) => Written::Failed(error),
        };
        let written = batch.edits.iter().map(write).collect();
        if batch.edits.len() > LARGE_BATCH {
            self.directory.sync()?;
        }
        Ok(written)
    }

    fn set_folders(&mut self, made: &FolderModes, removed: &BTreeSet<RelPath>) -> io::Result<()> {
        self.lock()?;
        for folder in removed.iter().rev() {
            self.directory.remove_folder(folder.as_path());
        }
        for (folder, mode) in made {
            let mode = if is_private(*mode) {
                mode | 0o700
            } else {
                0o777
            };
            // A file of the person's may be in its way, and an empty folder is no work.
            let _ = self.directory.make_folder(folder.as_path(), mode, true);
        }
        Ok(())
    }

    fn open_for_writing(&mut self, paths: &[RelPath]) -> io::Result<BTreeSet<RelPath>> {
        let mut suspects = paths.to_vec();
        // Elsewhere the answer takes too long to ask about every edit of source.
        if !cfg!(target_os = "linux") {
            let tracked = self.tracked(&RelPath::default())?;
            suspects.retain(|path| tracked.binary_search(path).is_err());
        }
        Ok(lease::open_for_writing(&self.folder_info.top, &suspects))
    }

    fn remove_partials(&mut self, folders: &[RelPath]) -> io::Result<()> {
        if folders.is_empty() {
            return Ok(());
        }
        let own = match &self.lock {
            Some(_) => None,
            None => FolderLock::try_now(&self.home, &self.folder_info.top)?,
        };
        if let Some(lock) = self.lock.as_ref().or(own.as_ref()) {
            let mut directory = DirHandle::open_locked(&self.folder_info.top, lock)?;
            for folder in folders {
                directory.tidy(folder.as_path());
            }
        }
        Ok(())
    }

    fn tracked(&mut self, folder: &RelPath) -> io::Result<Arc<Vec<RelPath>>> {
        if let Some((repository, hash_length)) = self.nested.get(folder) {
            return self.read_index(repository, *hash_length).map(Arc::new);
        }
        let Some(carried) = self
            .folder_info
            .repository
            .as_ref()
            .filter(|_| folder.is_top())
        else {
            return Ok(Arc::default());
        };
        let paths = match &self.tracked {
            Some(paths) => paths.clone(),
            None => self
                .read_index(&carried.repository, carried.hash_length)?
                .into(),
        };
        Ok(self.tracked.insert(paths).clone())
    }

    /// Returns the ignore rules at the top of a nested repository. The rules from above still hold,
    /// since they keep its files out of the outer repository.
    fn rules_in_repository(&mut self, folder: &RelPath, above: &Rules) -> io::Result<Rules> {
        let FolderInfo { trust, user, .. } = &*self.folder_info;
        let top = self.folder_info.top.join(folder.as_path());
        let repository = Repository::at(&top, trust).ok();
        let config = Config::read(user, repository.as_ref(), trust.covers(&top));
        let (Some(repository), Ok(config)) = (repository, config) else {
            let config = Config::read(user, None, false)?;
            return work_tree_rules(above, &top, Some(&top.join(".git")), &config);
        };
        let rules = work_tree_rules(above, &top, Some(&repository.common), &config);
        self.nested
            .insert(folder.clone(), (repository, config.hash_length()));
        rules
    }

    fn finds_by_another_name(&mut self, path: &RelPath) -> io::Result<bool> {
        Ok(self.directory.stat(path.as_path())?.is_some())
    }
}
