//! The inotify watches on one side of a workspace, compiled into both the guest and the host.
//!
//! The kernel queues an event before the write that causes it returns. So a report that is taken
//! after a write has that write, which is what makes a barrier exact.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::wire::{Malformed, join_fields, split_fields};

/// The byte that `guest watch` sends, once between two reports, when something has changed.
pub const BELL: u8 = 0;
/// The byte that it sends before the answer to each request.
pub const ANSWER: u8 = 1;

const IN_MODIFY: u32 = 0x2;
const IN_ATTRIB: u32 = 0x4;
const IN_CLOSE_WRITE: u32 = 0x8;
const IN_MOVE: u32 = 0x40 | 0x80;
const IN_CREATE: u32 = 0x100;
const IN_DELETE: u32 = 0x200;
const IN_MOVE_SELF: u32 = 0x800;
const IN_UNMOUNT: u32 = 0x2000;
const IN_Q_OVERFLOW: u32 = 0x4000;
const IN_IGNORED: u32 = 0x8000;
const IN_ONLYDIR: u32 = 0x0100_0000;
const IN_DONT_FOLLOW: u32 = 0x0200_0000;
const IN_EXCL_UNLINK: u32 = 0x0400_0000;
const IN_ISDIR: u32 = 0x4000_0000;
const WRITES: u32 = IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE;
const NAMES: u32 = IN_MOVE | IN_CREATE | IN_DELETE | IN_MOVE_SELF;
const MASK: u32 = WRITES | NAMES | IN_ONLYDIR | IN_DONT_FOLLOW | IN_EXCL_UNLINK;
/// The size of `struct inotify_event` without its name.
const EVENT_HEADER: usize = 16;
const BUFFER: usize = 64 << 10;
/// A report with more paths than this says only that anything may have changed.
const MAX_REPORTED: usize = 50_000;
/// These folders of a git directory, at any depth, hold all that crosses but its objects.
const GIT_FOLDERS: [&str; 5] = ["refs", "reftable", "info", "hooks", "rebase-merge"];

/// Adds a watch with a mask to an inotify descriptor, and returns its number.
pub type AddWatch = fn(&File, &Path, u32) -> io::Result<i32>;

/// What has changed since the last report.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The folders in which an entry has changed.
    pub folders: BTreeSet<PathBuf>,
    /// The folders that have come, gone or been replaced, with all that they hold.
    pub trees: BTreeSet<PathBuf>,
    pub git_directories: BTreeSet<PathBuf>,
    /// Whether events were lost, so that anything may have changed.
    pub has_gap: bool,
    /// Whether the system has refused a watch, so that some changes will never be reported.
    pub lacks_watches: bool,
}

/// An inotify descriptor, what it watches, and the changes that it has seen.
pub struct Watches {
    /// The descriptor, unless the system has refused one.
    inotify: Option<File>,
    add_watch: AddWatch,
    watched: HashMap<i32, Watched>,
    /// Whether the system has refused the descriptor or a watch.
    is_exhausted: bool,
    report: Report,
}

/// What a watch is for.
enum Watched {
    Folder(PathBuf),
    /// A folder of this git directory.
    Git(PathBuf),
}

impl Watches {
    /// Starts with no watches. `inotify` must not block.
    pub fn new(inotify: Option<File>, add_watch: AddWatch) -> Self {
        Self {
            is_exhausted: inotify.is_none(),
            inotify,
            add_watch,
            watched: HashMap::new(),
            report: Report::default(),
        }
    }

    pub fn inotify(&self) -> Option<&File> {
        self.inotify.as_ref()
    }

    /// Watches a folder's own entries.
    pub fn watch_folder(&mut self, folder: &Path) {
        self.watch(folder, Watched::Folder(folder.to_owned()));
    }

    /// Watches a git directory's refs, index and settings. A later call adds its new folders.
    pub fn watch_git_directory(&mut self, directory: &Path) {
        self.watch(directory, Watched::Git(directory.to_owned()));
        let mut queue = GIT_FOLDERS.map(|name| directory.join(name)).to_vec();
        while let Some(folder) = queue.pop() {
            self.watch(&folder, Watched::Git(directory.to_owned()));
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            queue.extend(folders.map(|entry| entry.path()));
        }
    }

    fn watch(&mut self, path: &Path, watched: Watched) {
        let Some(inotify) = &self.inotify else { return };
        match (self.add_watch)(inotify, path, MASK) {
            Ok(number) => drop(self.watched.insert(number, watched)),
            // The watch on its parent tells when such a folder changes.
            Err(error) if is_about_path(&error) => {}
            Err(_) => self.is_exhausted = true,
        }
    }

    /// Takes in the events that are waiting, and says whether there is anything to report.
    pub fn read_events(&mut self) -> bool {
        let mut buffer = vec![0; BUFFER];
        while let Some(mut inotify) = self.inotify.as_ref()
            && let Ok(count @ 1..) = inotify.read(&mut buffer)
        {
            let mut rest = &buffer[..count];
            while let Some((header, tail)) = rest.split_first_chunk::<EVENT_HEADER>() {
                let fields = header.as_chunks().0;
                let number = i32::from_ne_bytes(fields[0]);
                let mask = u32::from_ne_bytes(fields[1]);
                let name_length = u32::from_ne_bytes(fields[3]);
                let (padded, tail) = tail.split_at(name_length as usize);
                let name = padded.split(|byte| *byte == 0).next().unwrap_or_default();
                self.on_event(number, mask, OsStr::from_bytes(name));
                rest = tail;
            }
        }
        self.report != Report::default()
    }

    /// Adds to the report one event of the watch `number`, about its entry `name`.
    fn on_event(&mut self, number: i32, mask: u32, name: &OsStr) {
        let report = &mut self.report;
        report.has_gap |= mask & IN_Q_OVERFLOW != 0 || report.trees.len() >= MAX_REPORTED;
        match self.watched.get(&number) {
            _ if report.has_gap => {}
            Some(Watched::Git(directory)) => drop(report.git_directories.insert(directory.clone())),
            Some(Watched::Folder(folder)) if mask & IN_UNMOUNT != 0 => {
                report.trees.insert(folder.clone());
            }
            Some(Watched::Folder(folder)) => {
                // New permissions may open a folder that could not be read.
                if mask & IN_ISDIR != 0 && !name.is_empty() {
                    report.trees.insert(folder.join(name));
                }
                report.folders.insert(folder.clone());
            }
            None => {}
        }
        if mask & IN_IGNORED != 0 {
            self.watched.remove(&number);
        }
    }

    /// Returns all that has changed since the last call.
    pub fn take_report(&mut self) -> Report {
        self.read_events();
        Report {
            lacks_watches: self.is_exhausted,
            ..std::mem::take(&mut self.report)
        }
    }
}

/// Returns whether a watch failed because of its path, and not for want of resources.
fn is_about_path(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
    [NotFound, NotADirectory, PermissionDenied, InvalidFilename].contains(&error.kind())
}

impl Report {
    pub fn encode(&self) -> Vec<u8> {
        join_fields(&[
            vec![self.has_gap.into(), self.lacks_watches.into()],
            join_paths(&self.folders),
            join_paths(&self.trees),
            join_paths(&self.git_directories),
        ])
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let [&[has_gap, lacks_watches], folders, trees, git_directories] = split_fields(bytes)?[..]
        else {
            return Err(Malformed);
        };
        Ok(Self {
            folders: split_paths(folders)?,
            trees: split_paths(trees)?,
            git_directories: split_paths(git_directories)?,
            has_gap: has_gap != 0,
            lacks_watches: lacks_watches != 0,
        })
    }
}

/// Encodes paths as a list of fields.
pub fn join_paths<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    let names = paths.into_iter().map(|path| path.as_os_str().as_bytes());
    join_fields(&names.collect::<Vec<_>>())
}

/// Decodes what [`join_paths`] has made.
pub fn split_paths(bytes: &[u8]) -> Result<BTreeSet<PathBuf>, Malformed> {
    let names = split_fields(bytes)?.into_iter();
    Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
}
