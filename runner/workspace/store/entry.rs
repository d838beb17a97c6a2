//! The one description of a file, and the trees that are made of it.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::base::digest;
use crate::workspace::fs::{FileKind, RelPath, Stamp};

/// An id that begins with this many zeros is no content's hash.
const UNKEPT_PREFIX: usize = 24;

/// The SHA-256 of a file's content, or of a link's target.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlobId(pub [u8; 32]);

/// One version of a file or a link.
///
/// Two are equal if git would call them so: the permissions other than "executable" do not count.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Entry {
    pub blob: BlobId,
    pub kind: FileKind,
    /// The permission bits.
    pub mode: u16,
}

/// What one path has. `None` is no file.
pub type Version = Option<Entry>;

pub type Tree = BTreeMap<RelPath, Entry>;

/// Some paths of a tree, which may say that there is no file.
pub type Overlay = BTreeMap<RelPath, Version>;

/// The permission bits of folders.
pub type FolderModes = BTreeMap<RelPath, u16>;

/// What one path or ref had before a change, and after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delta<T> {
    pub before: Option<T>,
    pub after: Option<T>,
}

pub type Deltas = BTreeMap<RelPath, Delta<Entry>>;

impl BlobId {
    pub fn of(content: &[u8]) -> Self {
        Self(Sha256::digest(content).into())
    }

    /// Returns the id of a file that was too large to read, which changes when the file does.
    pub fn unkept(stamp: Stamp) -> Self {
        let mut id = [0; 32];
        id[UNKEPT_PREFIX..].copy_from_slice(&stamp.to_be_bytes());
        Self(id)
    }

    pub fn is_unkept(&self) -> bool {
        self.0[..UNKEPT_PREFIX] == [0; UNKEPT_PREFIX]
    }
}

impl fmt::Display for BlobId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for BlobId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&hex::encode(&self.0[..4]))
    }
}

impl Entry {
    /// A version that no file has. As the base of a merge it makes any difference a conflict.
    pub const UNKNOWN: Self = Self {
        blob: BlobId([0; 32]),
        kind: FileKind::File,
        mode: 0o644,
    };

    /// Returns the entry with the permissions of `other`, made executable or not as its own kind
    /// says.
    #[must_use]
    pub fn with_permissions_of(self, other: Self) -> Self {
        let mode = match (other.kind, self.kind) {
            (FileKind::File, FileKind::Executable) => {
                other.mode | (other.mode & 0o444) >> 2 | 0o100
            }
            (FileKind::Executable, FileKind::File) => other.mode & 0o666,
            (old, new) if old == new => other.mode,
            _ => self.mode,
        };
        Self { mode, ..self }
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.blob == other.blob && self.kind == other.kind
    }
}

impl Eq for Entry {}

impl<T> Delta<T> {
    /// Returns `added`, `modified` or `deleted`.
    pub fn status(&self) -> &'static str {
        match (&self.before, &self.after) {
            (_, None) => "deleted",
            (None, _) => "added",
            _ => "modified",
        }
    }
}

/// Copies `content` to `out`, and returns its hash.
pub fn copy_hashed(content: &mut dyn Read, out: &mut dyn Write) -> io::Result<BlobId> {
    let hash = digest::copy_hashed::<Sha256>(content, out)?;
    Ok(BlobId(hash.into()))
}
