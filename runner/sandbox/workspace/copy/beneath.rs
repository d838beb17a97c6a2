//! Reads and writes beneath one folder of the host's, following no link.
//!
//! Each step is opened from the one before, so a folder that is swapped for a link meanwhile
//! leads nowhere.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::ledger::{Kind, UNKNOWN};
use crate::base::lock::FolderLock;
use crate::link;

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);
const FOLDER: OFlags = NO_LINK.union(OFlags::DIRECTORY);

pub type Opened = (Kind, About, Box<dyn Read>);

pub struct Beneath {
    top: OwnedFd,
    /// The last folder opened. Paths mostly come in order.
    last: Option<(PathBuf, OwnedFd)>,
    /// The folders that have been rid of half-written files, if this is their only writer.
    tidied: Option<HashSet<PathBuf>>,
}

#[derive(Debug, Clone, Copy)]
pub struct About {
    pub shape: Shape,
    pub size: u64,
    /// Changes when the file does.
    pub stamp: u64,
    mode: Mode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Leaf(Kind),
    Folder,
    /// A pipe, a socket or a device.
    Other,
}

impl Shape {
    pub fn of_mode(mode: u32) -> Self {
        match mode & 0o170_000 {
            0o100_000 if mode & 0o100 == 0 => Self::Leaf(Kind::File),
            0o100_000 => Self::Leaf(Kind::Executable),
            0o120_000 => Self::Leaf(Kind::Link),
            0o040_000 => Self::Folder,
            _ => Self::Other,
        }
    }
}

impl About {
    #[allow(
        clippy::useless_conversion,
        reason = "the type differs between systems"
    )]
    pub fn permissions(&self) -> u32 {
        self.mode.as_raw_mode().into()
    }

    #[allow(
        clippy::useless_conversion,
        reason = "the fields' types differ between systems"
    )]
    fn of(stat: &Stat) -> Self {
        let nanos = |count| u64::try_from(count).unwrap_or_default();
        let (size, seconds) = (stat.st_size.unsigned_abs(), stat.st_ctime.unsigned_abs());
        let changed =
            Duration::from_secs(seconds) + Duration::from_nanos(nanos(stat.st_ctime_nsec));
        // A second change within one tick of the file system's clock would leave the same stamp.
        let tick = Duration::from_millis(if stat.st_ctime_nsec == 0 { 2000 } else { 20 });
        let is_settled = SystemTime::UNIX_EPOCH + changed + tick < SystemTime::now();
        let times = [
            stat.st_mtime.unsigned_abs(),
            nanos(stat.st_mtime_nsec),
            seconds,
        ];
        let stamp = link::stamp(&[times, [nanos(stat.st_ctime_nsec), size, stat.st_ino]].concat());
        Self {
            shape: Shape::of_mode(stat.st_mode.into()),
            size,
            stamp: if is_settled { stamp } else { UNKNOWN },
            mode: Mode::from_raw_mode(stat.st_mode & 0o777),
        }
    }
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
fn mode_of(permissions: u32) -> Mode {
    Mode::from_raw_mode((permissions & 0o777).try_into().unwrap_or_default())
}

fn split(path: &Path) -> (&Path, &OsStr) {
    (
        path.parent().unwrap_or(path),
        path.file_name().unwrap_or_default(),
    )
}

impl Beneath {
    /// `top` has its links resolved.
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
        if !self
            .tidied
            .as_mut()
            .is_some_and(|tidied| tidied.insert(path.to_owned()))
        {
            return;
        }
        let Ok(folder) = self.folder(path, false) else {
            return;
        };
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

    fn folder(&mut self, path: &Path, makes_it: bool) -> rustix::io::Result<&OwnedFd> {
        // On some disks a folder that has just been removed can still be opened.
        if makes_it
            || self
                .last
                .as_ref()
                .is_none_or(|(last, _)| last.as_os_str() != path.as_os_str())
        {
            let mut folder = fs::openat(&self.top, ".", FOLDER, Mode::empty())?;
            for name in path {
                if makes_it {
                    match fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777)) {
                        Err(Errno::EXIST) => {}
                        made => made?,
                    }
                }
                folder = fs::openat(&folder, name, FOLDER, Mode::empty())?;
            }
            self.last = Some((path.to_owned(), folder));
        }
        Ok(&self.last.as_ref().expect("it was just set").1)
    }

    pub fn list(&mut self, path: &Path) -> io::Result<Vec<(Vec<u8>, About)>> {
        let Some(folder) = found(self.folder(path, false))? else {
            return Ok(Vec::new());
        };
        let mut entries = Vec::new();
        for entry in Dir::read_from(folder)? {
            let entry = entry?;
            let name = entry.file_name();
            if !matches!(name.to_bytes(), b"." | b"..")
                && let Some(stat) = found(fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))?
            {
                entries.push((name.to_bytes().to_vec(), About::of(&stat)));
            }
        }
        Ok(entries)
    }

    pub fn about(&mut self, path: &Path) -> io::Result<Option<About>> {
        let (parent, name) = split(path);
        let folder = self.folder(parent, false);
        let stat = folder.and_then(|folder| fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW));
        Ok(found(stat)?.as_ref().map(About::of))
    }

    /// A file's content or a link's target. `None` if neither is there.
    pub fn read(&mut self, path: &Path) -> io::Result<Option<Opened>> {
        let (parent, name) = split(path);
        let Some(folder) = found(self.folder(parent, false))? else {
            return Ok(None);
        };
        // Without the flag, a named pipe would block for ever.
        let (about, content): (_, Box<dyn Read>) =
            match fs::openat(folder, name, NO_LINK | OFlags::NONBLOCK, Mode::empty()) {
                Ok(file) => (About::of(&fs::fstat(&file)?), Box::new(File::from(file))),
                Err(Errno::LOOP) => {
                    let about = About::of(&fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?);
                    let target = fs::readlinkat(folder, name, [])?.into_bytes();
                    (
                        About {
                            size: target.len() as u64,
                            ..about
                        },
                        Box::new(io::Cursor::new(target)),
                    )
                }
                Err(Errno::NOENT | Errno::NXIO) => return Ok(None),
                Err(error) => return Err(error.into()),
            };
        let Shape::Leaf(kind) = about.shape else {
            return Ok(None);
        };
        Ok(Some((kind, about, content)))
    }

    /// The content of a plain file, or nothing.
    pub fn read_file(&mut self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if let Some((Kind::File | Kind::Executable, _, content)) = self.read(path)?
            && content.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit
        {
            let (path, limit) = (path.display(), limit >> 20);
            return Err(io::Error::other(format!(
                "{path} is larger than {limit} MiB"
            )));
        }
        Ok(bytes)
    }

    /// A folder that is there already keeps its permissions.
    pub fn make_folder(&mut self, path: &Path, permissions: u32) -> io::Result<()> {
        let (parent, name) = split(path);
        match fs::mkdirat(self.folder(parent, true)?, name, mode_of(permissions)) {
            Err(Errno::EXIST) => Ok(()),
            made => Ok(made?),
        }
    }

    /// Replaces a file, a link or an empty folder in one step. A file keeps its permissions, and a
    /// new one gets those of `permissions` that the umask allows.
    pub fn write(
        &mut self,
        path: &Path,
        kind: Kind,
        permissions: u32,
        content: &mut impl Read,
    ) -> io::Result<()> {
        let before = self.about(path)?;
        let (parent, name) = split(path);
        self.tidy(parent);
        let folder = self.folder(parent, true)?;
        let partial = link::partial_name();
        let mut replace = || {
            if kind == Kind::Link {
                let mut target = Vec::new();
                content.read_to_end(&mut target)?;
                fs::symlinkat(OsStr::from_bytes(&target), folder, &partial)?;
            } else {
                create(
                    folder,
                    &partial,
                    kind == Kind::Executable,
                    permissions,
                    before,
                    content,
                )?;
            }
            if before.is_some_and(|before| before.shape == Shape::Folder) {
                fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?;
            }
            Ok(fs::renameat(folder, &partial, folder, name)?)
        };
        replace().inspect_err(|_| {
            let _ = fs::unlinkat(folder, &partial, AtFlags::empty());
        })
    }

    pub fn write_file(&mut self, path: &Path, content: &mut impl Read) -> io::Result<()> {
        self.write(path, Kind::File, 0o666, content)
    }

    /// Makes a file that must not exist yet, under the lock that git would take for it.
    pub fn write_new(&mut self, path: &Path, content: &[u8]) -> io::Result<()> {
        let ((parent, name), lock) = (split(path), path.with_added_extension("lock"));
        let (folder, lock) = (self.folder(parent, true)?, split(&lock).1);
        let flags = NO_LINK | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let mut file = File::from(fs::openat(folder, lock, flags, mode_of(0o666))?);
        let mut place = || {
            if found(fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))?.is_some() {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            file.write_all(content).and_then(|()| file.sync_data())?;
            Ok(fs::renameat(folder, lock, folder, name)?)
        };
        place().inspect_err(|_| {
            let _ = fs::unlinkat(folder, lock, AtFlags::empty());
        })
    }

    /// Removes a file or a link, and as git does the folders that this leaves empty.
    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        let mut unlink = |path, flags| {
            let (parent, name) = split(path);
            self.folder(parent, false)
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

fn create(
    folder: &OwnedFd,
    name: &str,
    is_executable: bool,
    permissions: u32,
    before: Option<About>,
    content: &mut impl Read,
) -> io::Result<()> {
    let flags = NO_LINK | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let kept = before.and_then(|before| {
        let bits = before.permissions();
        Some(mode_of(match (before.shape, is_executable) {
            (Shape::Leaf(Kind::File), true) => bits | (bits & 0o444) >> 2,
            (Shape::Leaf(Kind::Executable), false) => bits & 0o666,
            (Shape::Leaf(Kind::File | Kind::Executable), _) => bits,
            _ => return None,
        }))
    });
    let mut file = File::from(fs::openat(
        folder,
        name,
        flags,
        kept.unwrap_or(mode_of(permissions)),
    )?);
    kept.map_or(Ok(()), |kept| fs::fchmod(&file, kept))?;
    io::copy(content, &mut file)?;
    // After a power cut, an empty file would flow back into the copy as the person's own edit.
    file.sync_data()
}
