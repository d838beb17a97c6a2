//! Reads and writes beneath one folder of the host's, following no link.
//!
//! Each step is opened from the one before, so a folder that is swapped for a link meanwhile
//! leads nowhere.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::crash;
use super::sparse::SparseWriter;
use super::stat::{FileKind, Shape, Stat};
use crate::base::lock::FolderLock;
use crate::link;

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);
const FOLDER: OFlags = NO_LINK.union(OFlags::DIRECTORY);
const NEW_FILE: OFlags = NO_LINK
    .union(OFlags::WRONLY)
    .union(OFlags::CREATE)
    .union(OFlags::EXCL);
const BUFFER: usize = 64 << 10;

/// A file's kind, its stat, and its content or a link's target.
pub type Opened = (FileKind, Stat, Box<dyn Read>);

pub struct DirHandle {
    top: OwnedFd,
    /// The last folder opened. Paths mostly come in order.
    last: Option<(PathBuf, OwnedFd)>,
    /// The folders that have been rid of half-written files, if this is their only writer.
    tidied: Option<HashSet<PathBuf>>,
}

/// A file or a link that is to be written.
pub struct NewFile<'a> {
    pub kind: FileKind,
    pub mode: u16,
    /// Whether the person's umask narrows the mode.
    pub obeys_umask: bool,
    /// Whether it is on the disk before it has its name. If not, [`DirHandle::sync`] must follow.
    pub is_synced: bool,
    pub content: &'a mut dyn Read,
}

/// A name that a file has on its way in or out. Whatever still has it at the end is removed.
struct Partial<'a> {
    folder: &'a OwnedFd,
    name: String,
}

impl DirHandle {
    /// Opens `top`, which has its links resolved.
    pub fn open(top: &Path) -> io::Result<Self> {
        Ok(Self {
            top: fs::open(top, FOLDER, Mode::empty())?,
            last: None,
            tidied: None,
        })
    }

    /// Opens a folder of the person's to write in it. With its lock held, any half-written file
    /// there is a killed writer's, and goes.
    pub fn open_locked(top: &Path, _: &FolderLock) -> io::Result<Self> {
        Ok(Self {
            tidied: Some(HashSet::new()),
            ..Self::open(top)?
        })
    }

    /// Removes the half-written files in one folder, if this was opened with the lock.
    pub fn tidy(&mut self, path: &Path) {
        let is_due = self
            .tidied
            .as_mut()
            .is_some_and(|tidied| tidied.insert(path.to_owned()));
        if is_due && let Ok(folder) = self.folder(path) {
            for entry in Dir::read_from(folder)
                .into_iter()
                .flatten()
                .map_while(Result::ok)
            {
                if link::is_partial(entry.file_name().to_bytes()) {
                    let _ = fs::unlinkat(folder, entry.file_name(), AtFlags::empty());
                }
            }
        }
    }

    fn folder(&mut self, path: &Path) -> rustix::io::Result<&OwnedFd> {
        let is_open = |(last, _): &(PathBuf, OwnedFd)| last.as_os_str() == path.as_os_str();
        if !self.last.as_ref().is_some_and(is_open) {
            let mut folder = fs::openat(&self.top, ".", FOLDER, Mode::empty())?;
            for name in path {
                folder = fs::openat(&folder, name, FOLDER, Mode::empty())?;
            }
            self.last = Some((path.to_owned(), folder));
        }
        Ok(&self.last.as_ref().expect("it was just set").1)
    }

    /// Opens a folder, after making it and those above it.
    fn made_folder(&mut self, path: &Path) -> rustix::io::Result<&OwnedFd> {
        // On some disks a folder that has just been removed can still be opened.
        let mut folder = fs::openat(&self.top, ".", FOLDER, Mode::empty())?;
        for name in path {
            match fs::mkdirat(&folder, name, mode_of(0o777)) {
                Err(Errno::EXIST) => {}
                made => made?,
            }
            folder = fs::openat(&folder, name, FOLDER, Mode::empty())?;
        }
        Ok(&self.last.insert((path.to_owned(), folder)).1)
    }

    /// Lists a folder. One that is not there has no entries.
    pub fn list(&mut self, path: &Path) -> io::Result<Vec<(Vec<u8>, Stat)>> {
        let Some(folder) = found(self.folder(path))? else {
            return Ok(Vec::new());
        };
        let mut entries = Vec::new();
        for entry in Dir::read_from(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            if !matches!(name.to_bytes(), b"." | b"..")
                && let Some(stat) = stat_in(folder, name)?
            {
                entries.push((name.to_bytes().to_vec(), stat));
            }
        }
        Ok(entries)
    }

    pub fn stat(&mut self, path: &Path) -> io::Result<Option<Stat>> {
        let (parent, name) = split(path);
        match found(self.folder(parent))? {
            Some(folder) => stat_in(folder, name),
            None => Ok(None),
        }
    }

    /// Opens a file or a link. `None` if neither is there.
    pub fn read(&mut self, path: &Path) -> io::Result<Option<Opened>> {
        let (parent, name) = split(path);
        let Some(folder) = found(self.folder(parent))? else {
            return Ok(None);
        };
        // Without the flag, a named pipe would block for ever.
        match fs::openat(folder, name, NO_LINK | OFlags::NONBLOCK, Mode::empty()) {
            Ok(file) => {
                let stat = Stat::on_host(&fs::fstat(&file)?);
                let content: Box<dyn Read> = Box::new(File::from(file));
                Ok(stat.kind().map(|kind| (kind, stat, content)))
            }
            Err(Errno::LOOP) => {
                let Some(mut stat) = stat_in(folder, name)? else {
                    return Ok(None);
                };
                let target = fs::readlinkat(folder, name, [])?.into_bytes();
                stat.size = target.len() as u64;
                Ok(Some((
                    FileKind::Link,
                    stat,
                    Box::new(io::Cursor::new(target)),
                )))
            }
            Err(Errno::NOENT | Errno::NXIO) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns the content of a plain file, or nothing.
    pub fn read_file(&mut self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if let Some((FileKind::File | FileKind::Executable, _, content)) = self.read(path)?
            && content.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit
        {
            let message = format!("{} is larger than {} MiB", path.display(), limit >> 20);
            return Err(io::Error::other(message));
        }
        Ok(bytes)
    }

    /// Makes a folder. One that is there already keeps its permissions.
    pub fn make_folder(&mut self, path: &Path, mode: u16, obeys_umask: bool) -> io::Result<()> {
        let (parent, name) = split(path);
        let parent = self.made_folder(parent)?;
        match fs::mkdirat(parent, name, mode_of(mode)) {
            Err(Errno::EXIST) => Ok(()),
            Ok(()) if !obeys_umask => {
                let made = fs::openat(parent, name, FOLDER, Mode::empty())?;
                Ok(fs::fchmod(made, mode_of(mode))?)
            }
            made => Ok(made?),
        }
    }

    /// Replaces whatever file is at `path`, in one step.
    pub fn write(&mut self, path: &Path, file: NewFile) -> io::Result<()> {
        let (parent, name) = split(path);
        self.tidy(parent);
        let folder = self.made_folder(parent)?;
        let partial = Partial::create(folder, file)?;
        if stat_in(folder, name)?.is_some_and(|stat| stat.is_folder()) {
            fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?;
        }
        Ok(fs::renameat(folder, &partial.name, folder, name)?)
    }

    pub fn write_file(&mut self, path: &Path, content: &mut dyn Read) -> io::Result<()> {
        self.write(
            path,
            NewFile {
                kind: FileKind::File,
                mode: 0o666,
                obeys_umask: true,
                is_synced: true,
                content,
            },
        )
    }

    /// Replaces the file that has the stat `over`, or makes one where there is none or only an
    /// empty folder. Returns false, with nothing changed, if anything else is there.
    pub fn swap(&mut self, path: &Path, file: NewFile, over: Option<&Stat>) -> io::Result<bool> {
        let (parent, name) = split(path);
        self.tidy(parent);
        let folder = self.made_folder(parent)?;
        let partial = Partial::create(folder, file)?;
        let rename = |flags| fs::renameat_with(folder, &partial.name, folder, name, flags);
        let open = || fs::openat(folder, name, NO_LINK | OFlags::NONBLOCK, Mode::empty());
        let flags = match (stat_in(folder, name)?, over) {
            (None, None) => RenameFlags::NOREPLACE,
            // A FUSE disk that ignores case still reports a file that has gone by another spelling.
            (Some(_), None) if matches!(open(), Err(Errno::NOENT)) => RenameFlags::NOREPLACE,
            (Some(now), None) if now.is_folder() => {
                fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?;
                RenameFlags::NOREPLACE
            }
            (Some(now), Some(over)) if now.exact_stamp == over.exact_stamp => RenameFlags::EXCHANGE,
            _ => return Ok(false),
        };
        match (rename(flags), over) {
            (Ok(()), Some(over)) if !partial.holds(over)? => {
                // The person saved the file in the last moment.
                rename(RenameFlags::EXCHANGE)?;
                Ok(false)
            }
            (Ok(()), _) => Ok(true),
            (Err(Errno::EXIST | Errno::NOENT), _) => Ok(false),
            // Some disks know only the plain rename.
            (Err(_), _) => Ok(fs::renameat(folder, &partial.name, folder, name).map(|()| true)?),
        }
    }

    /// Removes the file that has the stat `over`, and returns false if anything else is there.
    /// If it `prunes`, the folders that this leaves empty go too.
    pub fn remove_if(&mut self, path: &Path, over: &Stat, prunes: bool) -> io::Result<bool> {
        let (parent, name) = split(path);
        let folder = self.folder(parent)?;
        let aside = Partial {
            folder,
            name: link::partial_name(),
        };
        fs::renameat(folder, name, folder, &aside.name)?;
        if !aside.holds(over)? {
            fs::renameat(folder, &aside.name, folder, name)?;
            return Ok(false);
        }
        drop(aside);
        if prunes {
            self.remove(path)?;
        }
        Ok(true)
    }

    /// Removes a folder, if it is empty.
    pub fn remove_folder(&mut self, path: &Path) {
        let (parent, name) = split(path);
        if let Ok(folder) = self.folder(parent) {
            let _ = fs::unlinkat(folder, name, AtFlags::REMOVEDIR);
        }
    }

    /// Waits until all that has been written to its disk would outlast a power cut.
    pub fn sync(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        fs::syncfs(&self.top)?;
        #[cfg(not(target_os = "linux"))]
        {
            fs::sync();
            crash::sync(&File::from(self.top.try_clone()?))?;
        }
        Ok(())
    }

    /// Takes the lock that git would take for a file, and gives the file what `content` returns
    /// meanwhile.
    pub fn write_locked(
        &mut self,
        path: &Path,
        content: impl FnOnce() -> io::Result<Vec<u8>>,
    ) -> io::Result<()> {
        let (parent, name) = split(path);
        let folder = self.made_folder(parent)?;
        let lock = format!("{}.lock", name.display());
        let mut file = File::from(fs::openat(folder, &lock, NEW_FILE, mode_of(0o666))?);
        let place = || {
            file.write_all(&content()?)?;
            crash::sync(&file)?;
            Ok(fs::renameat(folder, &lock, folder, name)?)
        };
        place().inspect_err(|_| {
            let _ = fs::unlinkat(folder, &lock, AtFlags::empty());
        })
    }

    /// Removes a file or a link, and as git does the folders that this leaves empty.
    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        let mut unlink = |path, flags| {
            let (parent, name) = split(path);
            self.folder(parent)
                .and_then(|folder| fs::unlinkat(folder, name, flags))
        };
        found(unlink(path, AtFlags::empty()))?;
        let mut parents = path
            .ancestors()
            .skip(1)
            .filter(|parent| *parent != Path::new(""));
        let _ = parents.try_for_each(|parent| unlink(parent, AtFlags::REMOVEDIR));
        Ok(())
    }
}

impl<'a> Partial<'a> {
    fn create(folder: &'a OwnedFd, new: NewFile) -> io::Result<Self> {
        let partial = Self {
            folder,
            name: link::partial_name(),
        };
        if new.kind == FileKind::Link {
            let mut target = Vec::new();
            new.content.read_to_end(&mut target)?;
            fs::symlinkat(OsStr::from_bytes(&target), folder, &partial.name)?;
            return Ok(partial);
        }
        let file = File::from(fs::openat(
            folder,
            &partial.name,
            NEW_FILE,
            mode_of(new.mode),
        )?);
        if !new.obeys_umask {
            fs::fchmod(&file, mode_of(new.mode))?;
        }
        let mut out = SparseWriter::new(&file);
        io::copy(&mut BufReader::with_capacity(BUFFER, new.content), &mut out)?;
        out.finish()?;
        // After a power cut, an empty file would flow back into the copy as the person's own edit.
        if new.is_synced {
            crash::sync(&file)?;
        }
        Ok(partial)
    }

    /// Says whether this is the file that had the stat `before`. A rename changes the stamp.
    fn holds(&self, before: &Stat) -> io::Result<bool> {
        let facts = |stat: &Stat| (stat.shape, stat.size, stat.modified);
        let now = stat_in(self.folder, &self.name)?;
        Ok(now.is_some_and(|now| now.shape != Shape::Folder && facts(&now) == facts(before)))
    }
}

impl Drop for Partial<'_> {
    fn drop(&mut self) {
        let _ = fs::unlinkat(self.folder, &self.name, AtFlags::empty());
    }
}

fn stat_in(folder: &OwnedFd, name: impl rustix::path::Arg) -> io::Result<Option<Stat>> {
    let stat = found(fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))?;
    Ok(stat.as_ref().map(Stat::on_host))
}

/// Turns "it is not there" into `None`.
fn found<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        other => Ok(Some(other?)),
    }
}

#[allow(
    clippy::useless_conversion,
    reason = "the type differs between systems"
)]
fn mode_of(permissions: u16) -> Mode {
    Mode::from_raw_mode((permissions & 0o777).into())
}

fn split(path: &Path) -> (&Path, &OsStr) {
    (
        path.parent().unwrap_or(path),
        path.file_name().unwrap_or_default(),
    )
}
