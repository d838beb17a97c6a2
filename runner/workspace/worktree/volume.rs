//! A copy's files, reached over the link. Nothing that the machine says is trusted.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::{
    Batch, BeforeListing, Filler, Listing, MAX_BYTES, OnRead, Opened, Produce, Volume, Worktree,
    Written, is_private,
};
use crate::base::blocking::Waiter;
use crate::base::task;
use crate::link::{self, Answer, Files, Link, Uploader};
use crate::workspace::fs::{FileKind, RelPath, Stamp, Stat};
use crate::workspace::git::{Carried, index_file};
use crate::workspace::store::{Blobs, FolderModes};

/// Files may grow between a listing and their reading.
const MAX_READ: u64 = 2 * MAX_BYTES;

/// The paths in a copy's own index, with its stamp, so that it is read once for each change.
#[derive(Clone, Default)]
pub struct IndexCache(Arc<Mutex<(Stamp, Arc<Vec<RelPath>>)>>);

pub struct VolumeWorktree<'a> {
    top: PathBuf,
    waiter: Waiter,
    /// Returns a link to a machine that has the volume. It is called only if one is needed.
    connect: &'a dyn Fn() -> io::Result<Link>,
    files: Option<Files>,
    is_locked: bool,
    /// The targets of the links that have been listed.
    targets: HashMap<RelPath, Vec<u8>>,
    index: IndexCache,
    /// The repository whose index the copy has, unless the agent has made its own.
    carried: Option<&'a Carried>,
    pub before_listing: Option<BeforeListing>,
}

struct VolumeFiller<'a> {
    top: &'a Path,
    uploader: &'a mut Uploader,
}

impl<'a> VolumeWorktree<'a> {
    pub fn new(
        top: &Path,
        waiter: Waiter,
        connect: &'a dyn Fn() -> io::Result<Link>,
        index: IndexCache,
        carried: Option<&'a Carried>,
    ) -> Self {
        Self {
            top: top.to_owned(),
            waiter,
            connect,
            files: None,
            is_locked: false,
            targets: HashMap::new(),
            index,
            carried,
            before_listing: None,
        }
    }

    fn files(&mut self) -> io::Result<(&mut Files, &Waiter, &Path)> {
        let files = match self.files.take() {
            Some(files) => files,
            None => self.waiter.wait((self.connect)()?.files())?,
        };
        Ok((self.files.insert(files), &self.waiter, &self.top))
    }

    fn absolute(&self, paths: &[RelPath]) -> Vec<PathBuf> {
        paths
            .iter()
            .map(|path| self.top.join(path.as_path()))
            .collect()
    }
}

/// Returns the mode with which git would check a file out, but no wider than `mode`.
fn wire_mode(kind: FileKind, mode: u16) -> u32 {
    kind.git_mode() & (u32::from(mode) | !0o077)
}

impl Worktree for VolumeWorktree<'_> {
    fn list(&mut self, folders: &[RelPath]) -> io::Result<Vec<Option<Listing>>> {
        if let Some(listener) = &mut self.before_listing {
            listener(folders);
        }
        let paths = self.absolute(folders);
        let (files, waiter, _) = self.files()?;
        let listed = waiter.wait(files.list(&paths))?;
        let convert = |(folder, entries): (&RelPath, Option<Vec<link::Listed>>)| {
            let mut listing = Listing::new();
            for entry in entries? {
                let stat = Stat::in_machine(&entry);
                if stat.kind() == Some(FileKind::Link) {
                    self.targets
                        .extend(folder.child(&entry.name).zip(Some(entry.target)));
                }
                listing.push((entry.name, stat));
            }
            Some(listing)
        };
        Ok(folders.iter().zip(listed).map(convert).collect())
    }

    fn read(&mut self, wanted: &[(RelPath, Stat)], visit: OnRead) -> io::Result<()> {
        let mut regular = Vec::new();
        let mut paths = Vec::new();
        for (position, (path, stat)) in wanted.iter().enumerate() {
            match (stat.kind(), self.targets.get(path)) {
                (Some(FileKind::Link), Some(target)) => {
                    let stat = Stat {
                        size: target.len() as u64,
                        ..*stat
                    };
                    visit(
                        position,
                        Opened::File(FileKind::Link, stat, &mut &target[..]),
                    )?;
                }
                (Some(kind), _) if kind.is_regular() => {
                    regular.push((position, kind, *stat));
                    paths.push(self.top.join(path.as_path()));
                }
                _ => visit(position, Opened::Absent)?,
            }
        }
        if paths.is_empty() {
            return Ok(());
        }
        let (files, waiter, _) = self.files()?;
        files.read_each(waiter, &paths, MAX_READ, |number, answer, content| {
            let (position, kind, stat) = regular[number];
            let opened = match answer {
                Answer::Size(size) => Opened::File(kind, Stat { size, ..stat }, content),
                Answer::Absent => Opened::Absent,
                Answer::Unreadable => Opened::Forbidden,
            };
            visit(position, opened)
        })
    }

    /// Takes the volume's lock. The helper of a runner that was killed may still be writing what it
    /// had been sent.
    fn lock(&mut self) -> io::Result<()> {
        if !self.is_locked {
            let (files, waiter, top) = self.files()?;
            waiter.wait(files.lock_soon(top))?;
            self.is_locked = true;
        }
        Ok(())
    }

    fn write(&mut self, batch: &Batch, blobs: &Blobs) -> io::Result<Vec<Written>> {
        self.lock()?;
        let written = batch.edits.iter().filter(|(edit, _)| edit.new.is_some());
        let folders: BTreeSet<_> = written.flat_map(|(edit, _)| edit.path.parents()).collect();
        let (files, waiter, top) = self.files()?;
        let stamps = files.put_each(waiter, |uploader| {
            for folder in &folders {
                if let Some(mode) = batch
                    .folder_modes
                    .get(folder)
                    .filter(|mode| is_private(**mode))
                {
                    uploader.put_folder(&top.join(folder.as_path()), u32::from(mode | 0o700))?;
                }
            }
            for (edit, over) in &batch.edits {
                let to = top.join(edit.path.as_path());
                let Some(new) = edit.new else {
                    uploader.discard_if(&to, over.unwrap_or_default(), batch.prunes)?;
                    continue;
                };
                let mut content = blobs.reader(&new.blob)?;
                uploader.swap(
                    &to,
                    (wire_mode(new.kind, new.mode), content.size),
                    *over,
                    |out| io::copy(&mut content, out).map(|_| true),
                )?;
            }
            Ok(())
        })?;
        Ok(stamps
            .into_iter()
            .map(|stamp| stamp.map_or(Written::Changed, Written::Done))
            .collect())
    }

    fn set_folders(&mut self, made: &FolderModes, removed: &BTreeSet<RelPath>) -> io::Result<()> {
        let (files, waiter, top) = self.files()?;
        for folder in removed.iter().rev() {
            waiter.wait(files.remove_folder(&top.join(folder.as_path())))?;
        }
        let make = |uploader: &mut Uploader| {
            let mut filler = VolumeFiller { top, uploader };
            made.iter()
                .try_for_each(|(folder, mode)| filler.folder(folder, *mode))
        };
        files.put_each(waiter, make)?;
        waiter.wait(files.flush())
    }

    fn open_for_writing(&mut self, paths: &[RelPath]) -> io::Result<BTreeSet<RelPath>> {
        if paths.is_empty() {
            return Ok(BTreeSet::new());
        }
        let absolute = self.absolute(paths);
        let (files, waiter, _) = self.files()?;
        let answers = paths.iter().zip(waiter.wait(files.are_open(&absolute))?);
        let open = answers.filter_map(|(path, is_open)| is_open.then_some(path));
        Ok(open.cloned().collect())
    }

    fn remove_partials(&mut self, folders: &[RelPath]) -> io::Result<()> {
        if folders.is_empty() || !self.is_locked {
            return Ok(());
        }
        let folders = self.absolute(folders);
        let (files, waiter, _) = self.files()?;
        waiter.wait(files.remove_partials(&folders))
    }

    fn tracked(&mut self, folder: &RelPath) -> io::Result<Arc<Vec<RelPath>>> {
        if !folder.is_top() {
            return Ok(Arc::default());
        }
        let cache = self.index.clone();
        let carried = self.carried;
        let hash_length = carried.map_or(20, |carried| carried.hash_length);
        let (files, waiter, top) = self.files()?;
        let git_dir = [top.join(".git")];
        let mut parts = waiter
            .wait(files.list(&git_dir))?
            .pop()
            .flatten()
            .unwrap_or_default();
        parts.retain(|entry| index_file::is_part(&entry.name));
        let stamp = link::stamp(&parts.iter().map(|part| part.stamp).collect::<Vec<_>>());
        let (cached_stamp, cached) = task::lock(&cache.0).clone();
        if stamp == cached_stamp {
            return Ok(cached);
        }

        let mut paths = Vec::new();
        for name in parts
            .iter()
            .filter_map(|part| RelPath::default().child(&part.name))
        {
            let file = git_dir[0].join(name.as_path());
            let index = waiter.wait(files.read_if_allowed(&file, index_file::MAX_SIZE))?;
            paths.extend(index_file::entries(&index, hash_length).map(|(path, _)| path));
        }
        if let Some(Carried { prefix, .. }) = carried.filter(|carried| !carried.prefix.is_top()) {
            let in_folder = |path: &RelPath| RelPath::below(prefix.as_path(), path.as_path());
            paths = paths.iter().filter_map(in_folder).collect();
        }
        paths.sort();
        let paths = Arc::new(paths);
        *task::lock(&cache.0) = (stamp, paths.clone());
        Ok(paths)
    }
}

impl Volume for VolumeWorktree<'_> {
    fn purge(&mut self, paths: &[RelPath]) -> io::Result<()> {
        self.lock()?;
        let paths = self.absolute(paths);
        let (files, waiter, _) = self.files()?;
        for path in &paths {
            waiter.wait(files.purge(path))?;
        }
        waiter.wait(files.flush())
    }

    fn empty(&mut self) -> io::Result<()> {
        self.lock()?;
        let (files, waiter, top) = self.files()?;
        let left = waiter
            .wait(files.list(&[top.to_owned()]))?
            .pop()
            .flatten()
            .unwrap_or_default();
        for path in left
            .iter()
            .filter_map(|entry| RelPath::default().child(&entry.name))
        {
            waiter.wait(files.remove(&top.join(path.as_path())))?;
        }
        Ok(())
    }

    fn fill(&mut self, produce: Produce) -> io::Result<Vec<Option<Stamp>>> {
        self.lock()?;
        let (files, waiter, top) = self.files()?;
        files.put_each(waiter, |uploader| {
            produce(&mut VolumeFiller { top, uploader })
        })
    }
}

impl Filler for VolumeFiller<'_> {
    fn folder(&mut self, path: &RelPath, mode: u16) -> io::Result<()> {
        self.uploader
            .put_folder(&self.top.join(path.as_path()), u32::from(mode | 0o700))
    }

    fn file(
        &mut self,
        path: &RelPath,
        kind: FileKind,
        mode: u16,
        size: u64,
    ) -> io::Result<&mut dyn Write> {
        self.uploader
            .put_in_place(&self.top.join(path.as_path()), wire_mode(kind, mode), size)
    }
}
