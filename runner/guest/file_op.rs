//! What the host asks of `guest files`, compiled into both sides.
//!
//! Each operation is one length-prefixed list of fields. Only some are answered, so that the host
//! can send thousands without waiting; the first failure ends the process with its reason.

use std::hash::{BuildHasher, RandomState};

use super::wire::{Malformed, join_fields, number, push_field, split_fields};

/// The size that answers [`FileOp::Read`] when there is no such file.
pub const ABSENT: u64 = u64::MAX;
/// The size that answers a read or a listing that permissions or the path's length forbid.
pub const UNREADABLE: u64 = u64::MAX - 1;

/// The value of `over` that replaces whatever is at the path.
pub const ANYTHING: u64 = 0;
/// The value of `over` for a copy that nobody uses yet, so that a file may be made in place.
pub const UNUSED: u64 = 2;

/// Begins the name that a file has until it is whole, in a machine and in the person's folder.
const PARTIAL: &str = ".acp-runner-partial";
const PARTIAL_DIGITS: usize = 16;

/// Makes up a name for a file that is being written, which no other writer has.
pub fn partial_name() -> String {
    // The guest has only the standard library, whose randomness is in the keys of its hashes.
    let random = RandomState::new().hash_one(());
    format!("{PARTIAL}-{random:0PARTIAL_DIGITS$x}")
}

/// Returns whether the name is one of [`partial_name`]'s, or their bare beginning.
pub fn is_partial(name: &[u8]) -> bool {
    match name.strip_prefix(PARTIAL.as_bytes()) {
        Some([]) => true,
        Some([b'-', digits @ ..]) => {
            digits.len() == PARTIAL_DIGITS && digits.iter().all(u8::is_ascii_hexdigit)
        }
        _ => false,
    }
}

/// Returns whether `over` is the stamp that the path must still have, or [`ABSENT`].
pub fn is_conditional(over: u64) -> bool {
    ![ANYTHING, UNUSED].contains(&over)
}

/// One operation on a machine's files.
#[derive(Debug, Clone, Copy)]
pub enum FileOp<'a> {
    /// Waits for an exclusive lock on a path, held until the process ends.
    Lock(&'a [u8]),
    /// Answered with the size (8 bytes) and the content.
    Read(&'a [u8]),
    /// Followed by `size` bytes, which replace the file in one step.
    Write {
        path: &'a [u8],
        mode: u32,
        size: u64,
    },
    /// Makes a folder, and those that lead to it.
    Folder(&'a [u8]),
    Symlink {
        path: &'a [u8],
        target: &'a [u8],
    },
    HardLink {
        path: &'a [u8],
        target: &'a [u8],
    },
    /// Removes a file, a link or a whole folder, if it is there.
    Remove(&'a [u8]),
    /// Answered with 8 zero bytes, once all before it is done.
    Flush,
    /// Answered with a size (8 bytes) and three fields for each entry of the folder: its name, five
    /// numbers (mode, size, a [`stamp`] to keep, one for `over`, and the time of its last write)
    /// and, for a link, its target.
    List(&'a [u8]),
    /// Followed by `size` bytes: a file's content, or a link's target if `mode` says so. If `over`
    /// is conditional one more byte follows, and unless that is 1 the content is dropped.
    Put {
        path: &'a [u8],
        mode: u32,
        size: u64,
        over: u64,
    },
    /// Answered with a stamp for each [`FileOp::Put`] and conditional [`FileOp::Discard`] since the
    /// last time, or [`ABSENT`] where the path was left as it was.
    Stamps,
    /// Removes a file or a link, and if it `prunes` the folders that this leaves empty.
    Discard {
        path: &'a [u8],
        over: u64,
        prunes: bool,
    },
    /// Removes a folder, if it is empty.
    RemoveFolder(&'a [u8]),
    /// Answered with a size of 1 and a byte that says whether a process has it open for writing.
    IsOpen(&'a [u8]),
    /// As [`FileOp::Remove`], whatever the permissions, and with the folders that this leaves
    /// empty.
    Purge(&'a [u8]),
    /// Makes a folder with these permissions, unless something is there.
    PutFolder {
        path: &'a [u8],
        mode: u32,
    },
}

/// Returns a number that changes when any of a file's times or sizes does. It is odd, and never
/// [`ABSENT`].
pub fn stamp(facts: &[u64]) -> u64 {
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    const ROTATION: u32 = 29;
    let mut hash: u64 = 1;
    for fact in facts {
        hash = (hash ^ fact).wrapping_mul(MULTIPLIER).rotate_left(ROTATION);
    }
    (hash >> 1) | 1
}

impl<'a> FileOp<'a> {
    /// Encodes the operation, with its length in front.
    pub fn encode(self) -> Vec<u8> {
        let fields: &[&[u8]] = match self {
            Self::Lock(path) => &[b"lock", path],
            Self::Read(path) => &[b"read", path],
            Self::Write { path, mode, size } => {
                &[b"write", path, &mode.to_be_bytes(), &size.to_be_bytes()]
            }
            Self::Folder(path) => &[b"folder", path],
            Self::Symlink { path, target } => &[b"symlink", path, target],
            Self::HardLink { path, target } => &[b"hardlink", path, target],
            Self::Remove(path) => &[b"remove", path],
            Self::Flush => &[b"settle"],
            Self::List(path) => &[b"list", path],
            Self::Put {
                path,
                mode,
                size,
                over,
            } => &[
                b"put",
                path,
                &mode.to_be_bytes(),
                &size.to_be_bytes(),
                &over.to_be_bytes(),
            ],
            Self::Stamps => &[b"stamps"],
            Self::Discard { path, over, prunes } => {
                &[b"discard", path, &over.to_be_bytes(), &[prunes.into()]]
            }
            Self::RemoveFolder(path) => &[b"rmdir", path],
            Self::IsOpen(path) => &[b"isopen", path],
            Self::Purge(path) => &[b"purge", path],
            Self::PutFolder { path, mode } => &[b"putfolder", path, &mode.to_be_bytes()],
        };
        let mut out = Vec::new();
        push_field(&mut out, &join_fields(fields));
        out
    }

    /// Reads an operation whose length prefix has been taken off.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Ok(match split_fields(bytes)?[..] {
            [b"lock", path] => Self::Lock(path),
            [b"read", path] => Self::Read(path),
            [b"write", path, mode, size] => Self::Write {
                path,
                mode: number(mode)?,
                size: long(size)?,
            },
            [b"folder", path] => Self::Folder(path),
            [b"symlink", path, target] => Self::Symlink { path, target },
            [b"hardlink", path, target] => Self::HardLink { path, target },
            [b"remove", path] => Self::Remove(path),
            [b"settle"] => Self::Flush,
            [b"list", path] => Self::List(path),
            [b"put", path, mode, size, over] => Self::Put {
                path,
                mode: number(mode)?,
                size: long(size)?,
                over: long(over)?,
            },
            [b"stamps"] => Self::Stamps,
            [b"discard", path, over, prunes] => Self::Discard {
                path,
                over: long(over)?,
                prunes: prunes == [1],
            },
            [b"rmdir", path] => Self::RemoveFolder(path),
            [b"isopen", path] => Self::IsOpen(path),
            [b"purge", path] => Self::Purge(path),
            [b"putfolder", path, mode] => Self::PutFolder {
                path,
                mode: number(mode)?,
            },
            _ => return Err(Malformed),
        })
    }
}

/// Decodes a field of exactly eight bytes as a number.
fn long(bytes: &[u8]) -> Result<u64, Malformed> {
    bytes
        .try_into()
        .map(u64::from_be_bytes)
        .map_err(|_| Malformed)
}
