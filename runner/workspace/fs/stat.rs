//! What a listing says of a file, on the host or in a machine.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::link;

/// A number that changes when its file does.
pub type Stamp = u64;

/// The stamp that matches none, so that the content decides.
pub const UNKNOWN: Stamp = 0;

/// A second change within one tick of a disk's clock leaves the same times.
const TICK: Duration = Duration::from_millis(20);
/// The tick of a disk that keeps no fractions of seconds.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// The kinds of entry that a git tree has, other than a folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FileKind {
    File,
    Executable,
    Link,
    /// Only commits have these.
    Submodule,
}

impl FileKind {
    pub fn git_mode(self) -> u32 {
        match self {
            Self::File => 0o100_644,
            Self::Executable => 0o100_755,
            Self::Link => 0o120_000,
            Self::Submodule => 0o160_000,
        }
    }

    /// Returns the permissions with which git checks such a file out.
    pub fn usual_mode(self) -> u16 {
        if self == Self::File { 0o644 } else { 0o755 }
    }

    pub fn is_regular(self) -> bool {
        matches!(self, Self::File | Self::Executable)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Leaf(FileKind),
    Folder,
    /// A pipe, a socket or a device.
    Other,
}

impl Shape {
    pub fn of_mode(mode: u32) -> Self {
        match mode & 0o170_000 {
            0o100_000 if mode & 0o100 == 0 => Self::Leaf(FileKind::File),
            0o100_000 => Self::Leaf(FileKind::Executable),
            0o120_000 => Self::Leaf(FileKind::Link),
            0o040_000 => Self::Folder,
            _ => Self::Other,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Stat {
    pub shape: Shape,
    /// The permission bits.
    pub mode: u16,
    pub size: u64,
    /// It matches a later stamp only if the file has not changed, and never while it is racy.
    pub stamp: Stamp,
    /// It matches even if the file was written a moment ago, and serves a compare-and-swap.
    pub exact_stamp: Stamp,
    /// When its content was last written, in nanoseconds since 1970.
    pub modified: u64,
}

impl Stat {
    pub fn is_folder(&self) -> bool {
        self.shape == Shape::Folder
    }

    pub fn kind(&self) -> Option<FileKind> {
        match self.shape {
            Shape::Leaf(kind) => Some(kind),
            _ => None,
        }
    }

    pub fn in_machine(listed: &link::Listed) -> Self {
        Self {
            shape: Shape::of_mode(listed.mode),
            mode: permission_bits(listed.mode),
            size: listed.size,
            stamp: listed.stamp,
            exact_stamp: listed.exact_stamp,
            modified: listed.modified,
        }
    }

    #[allow(
        clippy::useless_conversion,
        reason = "the fields' types differ between systems"
    )]
    pub(super) fn on_host(stat: &rustix::fs::Stat) -> Self {
        let nanos = |count| u64::try_from(count).unwrap_or_default();
        let size = stat.st_size.unsigned_abs();
        let modified = [stat.st_mtime.unsigned_abs(), nanos(stat.st_mtime_nsec)];
        let changed = [stat.st_ctime.unsigned_abs(), nanos(stat.st_ctime_nsec)];
        let facts = [
            modified[0],
            modified[1],
            changed[0],
            changed[1],
            size,
            stat.st_ino,
        ];
        let exact_stamp = link::stamp(&facts);

        let tick = if changed[1] == 0 { COARSE_TICK } else { TICK };
        let changed_at = Duration::from_secs(changed[0]) + Duration::from_nanos(changed[1]);
        let is_racy = SystemTime::UNIX_EPOCH + changed_at + tick >= SystemTime::now();
        Self {
            shape: Shape::of_mode(stat.st_mode.into()),
            mode: permission_bits(stat.st_mode.into()),
            size,
            stamp: if is_racy { UNKNOWN } else { exact_stamp },
            exact_stamp,
            modified: modified[0]
                .saturating_mul(1_000_000_000)
                .saturating_add(modified[1]),
        }
    }
}

fn permission_bits(mode: u32) -> u16 {
    u16::try_from(mode & 0o777).expect("nine bits fit")
}
