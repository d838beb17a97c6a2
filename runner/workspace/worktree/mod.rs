//! The files of one side: the person's folder, or the volume in which an agent works.

mod bulk;
mod fetch;
mod folder_info;
mod host;
mod ignored;
#[cfg(test)]
pub mod memory;
mod probe;
mod scan;
mod spelling;
mod volume;
mod walker;

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use bulk::is_bulk;
pub use fetch::{Fetched, fetch, updates};
pub use folder_info::FolderInfo;
pub use host::HostWorktree;
pub use ignored::{IgnoredFiles, IgnoredOutput, sum_up_ignored};
pub use probe::{Found, Probe};
pub use scan::{LeftOut, Purpose, Scan, scan};
pub use volume::{IndexCache, VolumeWorktree};
pub use walker::{Bounds, Walk, Walker};

use super::fs::ignore::Rules;
use super::fs::{FileKind, RelPath, Stamp, Stat};
use super::store::{Blobs, FolderModes, Version};

/// The limits of a copy, which count its history too. The Linux kernel has a fifth of the files,
/// and half the bytes.
pub const MAX_FILES: usize = 500_000;
pub const MAX_BYTES: u64 = 16 << 30;

pub const USUAL_FOLDER_MODE: u16 = 0o755;

/// The names in a folder, each with its stat.
pub type Listing = Vec<(Vec<u8>, Stat)>;

/// Hears of the folders that are about to be listed.
pub type BeforeListing = Box<dyn FnMut(&[RelPath])>;

/// Gets each file that is read, with its position among those that were asked for.
pub type OnRead<'a> = &'a mut dyn FnMut(usize, Opened) -> io::Result<()>;

/// Gives a [`Filler`] all the files of a first copy.
pub type Produce<'a> = &'a mut dyn FnMut(&mut dyn Filler) -> io::Result<()>;

/// Files that can be listed, read, and written by compare-and-swap.
pub trait Worktree {
    /// Lists each folder. One that is not there is empty, and one that cannot be read is `None`.
    fn list(&mut self, folders: &[RelPath]) -> io::Result<Vec<Option<Listing>>>;

    /// Reads files and links that a listing has shown.
    fn read(&mut self, files: &[(RelPath, Stat)], visit: OnRead) -> io::Result<()>;

    /// Waits until nobody else writes here, and keeps it so.
    fn lock(&mut self) -> io::Result<()>;

    /// Lets others write here again, before this is dropped.
    fn unlock(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Makes each edit whose path still has the expected version. Only the writer calls this.
    fn write(&mut self, batch: &Batch, blobs: &Blobs) -> io::Result<Vec<Written>>;

    /// Makes some folders, and removes others if they are empty.
    fn set_folders(&mut self, made: &FolderModes, removed: &BTreeSet<RelPath>) -> io::Result<()>;

    /// Returns those of these files that a process has open for writing.
    fn open_for_writing(&mut self, paths: &[RelPath]) -> io::Result<BTreeSet<RelPath>>;

    /// Removes the half-written files in these folders, unless their writer is still at work.
    fn remove_partials(&mut self, folders: &[RelPath]) -> io::Result<()>;

    /// Lists in order the paths that the repository in `folder` tracks. For the top folder, that
    /// may be a repository that begins above it.
    fn tracked(&mut self, folder: &RelPath) -> io::Result<Arc<Vec<RelPath>>>;

    /// Returns the rules that hold in a submodule or a nested clone.
    fn rules_in_repository(&mut self, _folder: &RelPath, above: &Rules) -> io::Result<Rules> {
        Ok(above.clone())
    }

    /// Says whether something is at a path that no listing shows, as on a disk that ignores case.
    fn finds_by_another_name(&mut self, _path: &RelPath) -> io::Result<bool> {
        Ok(false)
    }
}

/// A workspace's own files, which are the runner's to make and to remove.
pub trait Volume: Worktree {
    /// Removes these files or whole folders, whatever their permissions.
    fn purge(&mut self, paths: &[RelPath]) -> io::Result<()>;

    /// Removes all that it holds. No machine may have anything mounted in it.
    fn empty(&mut self) -> io::Result<()>;

    /// Writes files that nobody uses yet. Returns the stamp of each that was made.
    fn fill(&mut self, produce: Produce) -> io::Result<Vec<Option<Stamp>>>;
}

pub trait Filler {
    fn folder(&mut self, path: &RelPath, mode: u16) -> io::Result<()>;

    /// Begins a file. Exactly `size` bytes must then be written to what it returns.
    fn file(
        &mut self,
        path: &RelPath,
        kind: FileKind,
        mode: u16,
        size: u64,
    ) -> io::Result<&mut dyn Write>;
}

pub enum Opened<'a> {
    File(FileKind, Stat, &'a mut dyn Read),
    Absent,
    Forbidden,
}

/// One write, which is made only if the path still has the expected version.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Edit {
    pub path: RelPath,
    pub expected: Version,
    pub new: Version,
}

pub struct Batch<'a> {
    /// Each edit, with the exact stamp of the file that it replaces.
    pub edits: Vec<(&'a Edit, Option<Stamp>)>,
    /// The permissions for folders that have to be made.
    pub folder_modes: &'a FolderModes,
    /// Whether it puts back what was there, so that permissions are exact and obey no umask.
    pub is_restore: bool,
    /// Whether the folders that a removal leaves empty go too, as they do for git.
    pub prunes: bool,
}

pub enum Written {
    Done(Stamp),
    /// The path has another version by now.
    Changed,
    Failed(io::Error),
}

/// Why nothing is known at or below a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unread {
    Forbidden,
    TooDeep,
    TooLong,
    TooLarge,
    /// The person's own file at the path cannot be read.
    YoursIsForbidden,
    NotKept,
}

impl Unread {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Forbidden => "its permissions forbid reading it",
            Self::TooDeep => "what it holds is more than 128 folders deep, the limit of a copy",
            Self::TooLong => "it holds a path of more than 4,095 bytes, the limit of a copy",
            Self::TooLarge => "with it the changes pass 16 GiB, the limit of a copy",
            Self::YoursIsForbidden => "the permissions of your own file forbid reading it",
            Self::NotKept => "it is past the limits of a snapshot",
        }
    }
}

/// Says whether a folder with these permissions is closed to others.
pub fn is_private(mode: u16) -> bool {
    mode & 0o055 != 0o055
}
