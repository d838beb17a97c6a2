//! Reads the entries of a git index, versions 2 to 4, with no git.

use std::io;
use std::path::Path;

use gix_bitmap::ewah;
use gix_hash::ObjectId;

use super::Repository;
use super::varint;
use crate::workspace::fs::DirHandle;
use crate::workspace::fs::RelPath;

pub const MAX_SIZE: u64 = 1 << 30;
/// The mode of a submodule's entry.
pub const GITLINK: u32 = 0o160_000;
/// The mode of a folder that a sparse index has as one entry.
pub const TREE: u32 = 0o040_000;
/// Ten numbers from `stat`, before the object's name.
const STAT: usize = 40;
const MODE: usize = 24;
const HAS_MORE_FLAGS: u8 = 0x40;
const MAX_PATH: usize = 4096;

/// A split index keeps most of its entries in a second file.
pub fn is_part(name: &[u8]) -> bool {
    name == b"index" || name.starts_with(b"sharedindex.")
}

/// The name and the content of each file that the repository's index is made of.
pub fn parts(repository: &Repository) -> io::Result<Vec<(String, Vec<u8>)>> {
    let mut own = DirHandle::open(&repository.own)?;
    let names = own
        .list(Path::new(""))?
        .into_iter()
        .filter(|(name, _)| is_part(name));
    let mut parts = Vec::new();
    for name in names.filter_map(|(name, _)| String::from_utf8(name).ok()) {
        let content = own.read_file(Path::new(&name), MAX_SIZE)?;
        parts.extend((!content.is_empty()).then_some((name, content)));
    }
    Ok(parts)
}

/// The tracked paths that `keep` accepts, given each with its mode.
pub fn tracked(
    repository: &Repository,
    hash_length: usize,
    keep: impl Fn(&RelPath, u32) -> bool,
) -> io::Result<Vec<RelPath>> {
    let parts = parts(repository)?;
    let entries = Index::of(&parts, hash_length)
        .entries
        .into_iter()
        .filter_map(Entry::checked);
    Ok(entries
        .filter(|(path, mode)| keep(path, *mode))
        .map(|(path, _)| path)
        .collect())
}

/// Each path with its mode, in one file of an index. It ends early where that is damaged.
pub fn entries(index: &[u8], hash_length: usize) -> impl Iterator<Item = (RelPath, u32)> {
    Reader::new(index, hash_length).filter_map(Entry::checked)
}

/// Lists the objects that the index names, each with its mode. Git fails where one is missing.
pub fn objects(repository: &Repository, hash_length: usize) -> io::Result<Vec<(ObjectId, u32)>> {
    let parts = parts(repository)?;
    let Index {
        entries,
        extensions,
    } = Index::of(&parts, hash_length);
    let mut named: Vec<_> = entries.iter().map(|entry| (entry.id, entry.mode)).collect();
    for (signature, mut data) in extensions {
        let take = match signature {
            b"TREE" => take_cached_tree,
            b"REUC" => take_resolved_conflict,
            _ => continue,
        };
        while let Some(found) = take(&mut data, hash_length) {
            named.extend(found);
        }
    }
    Ok(named)
}

struct Entry {
    path: Vec<u8>,
    mode: u32,
    id: ObjectId,
}

impl Entry {
    fn checked(self) -> Option<(RelPath, u32)> {
        Some((RelPath::parse(&self.path)?, self.mode))
    }
}

/// An index as git sees it. Its entries are in no order.
#[derive(Default)]
struct Index<'a> {
    entries: Vec<Entry>,
    extensions: Vec<(&'a [u8; 4], &'a [u8])>,
}

impl<'a> Index<'a> {
    fn of(parts: &'a [(String, Vec<u8>)], hash_length: usize) -> Self {
        let read = |wanted: &str| {
            let part = parts.iter().find(|(name, _)| name == wanted);
            part.map(|(_, bytes)| Self::of_file(bytes, hash_length))
                .unwrap_or_default()
        };
        let mut index = read("index");
        let link = index
            .extensions
            .iter()
            .find(|(signature, _)| *signature == b"link");
        if let Some((id, bitmaps)) = link.and_then(|(_, data)| data.split_at_checked(hash_length)) {
            index.lay_over(
                read(&format!("sharedindex.{}", hex::encode(id))).entries,
                bitmaps,
            );
        }
        index
    }

    fn of_file(bytes: &'a [u8], hash_length: usize) -> Self {
        let mut reader = Reader::new(bytes, hash_length);
        let entries = reader.by_ref().collect();
        Self {
            entries,
            extensions: std::iter::from_fn(|| reader.extension()).collect(),
        }
    }

    /// Adds the entries of a split index's shared part, less those that have been deleted or
    /// replaced since. The replacements come first among our own, and have no paths.
    fn lay_over(&mut self, shared: Vec<Entry>, bitmaps: &[u8]) {
        let mut shared: Vec<_> = shared.into_iter().map(Some).collect();
        if let Ok((deleted, rest)) = ewah::decode(bitmaps)
            && let Ok((replaced, _)) = ewah::decode(rest)
        {
            let mut replacements = self.entries.iter_mut();
            replaced.for_each_set_bit(|position| {
                replacements.next()?.path = shared.get_mut(position)?.take()?.path;
                Some(())
            });
            deleted.for_each_set_bit(|position| shared.get_mut(position).map(|gone| *gone = None));
        }
        self.entries.extend(shared.into_iter().flatten());
    }
}

/// Reads one file of an index: its entries, and then its extensions.
struct Reader<'a> {
    rest: &'a [u8],
    version: u8,
    entries_left: u32,
    hash_length: usize,
    last_path: Vec<u8>,
}

impl<'a> Reader<'a> {
    fn new(index: &'a [u8], hash_length: usize) -> Self {
        let (version, entries_left, rest) = match *index {
            [
                b'D',
                b'I',
                b'R',
                b'C',
                0,
                0,
                0,
                version @ 2..=4,
                a,
                b,
                c,
                d,
                ref rest @ ..,
            ] => (version, u32::from_be_bytes([a, b, c, d]), rest),
            _ => (0, 0, &[][..]),
        };
        Self {
            rest,
            version,
            entries_left,
            hash_length,
            last_path: Vec::new(),
        }
    }

    fn extension(&mut self) -> Option<(&'a [u8; 4], &'a [u8])> {
        // The file ends in a checksum.
        if self.entries_left > 0 || self.rest.len() <= self.hash_length {
            return None;
        }
        let signature = self.rest.split_off(..4)?.first_chunk()?;
        let length = u32::from_be_bytes(*self.rest.split_off(..4)?.first_chunk()?);
        Some((signature, self.rest.split_off(..length as usize)?))
    }
}

impl Iterator for Reader<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        let entries_left = self.entries_left.checked_sub(1)?;
        let Self {
            rest,
            last_path: path,
            ..
        } = self;
        let before = rest.len();
        let mode = u32::from_be_bytes(*rest.split_off(..STAT)?[MODE..].first_chunk()?);
        let id = take_id(rest, self.hash_length)?;
        if rest.split_off(..2)?[0] & HAS_MORE_FLAGS != 0 {
            rest.split_off(..2)?;
        }
        // Version 4 writes how much of the path before to drop, and then what to add.
        let kept = if self.version == 4 {
            path.len().checked_sub(varint::take(rest)?)?
        } else {
            0
        };
        path.truncate(kept);
        path.extend(rest.split_off(..memchr::memchr(0, rest)?)?);
        let padding = if self.version == 4 {
            1
        } else {
            8 - (before - rest.len()) % 8
        };
        rest.split_off(..padding)?;
        if path.len() > MAX_PATH {
            return None;
        }
        self.entries_left = entries_left;
        Some(Entry {
            path: path.clone(),
            mode,
            id,
        })
    }
}

/// Takes a folder's name, its counts and, unless the first is negative, its tree.
fn take_cached_tree(data: &mut &[u8], hash_length: usize) -> Option<Vec<(ObjectId, u32)>> {
    take_until(data, 0)?;
    if take_until(data, b'\n')?.starts_with(b"-") {
        return Some(Vec::new());
    }
    Some(vec![(take_id(data, hash_length)?, TREE)])
}

/// Takes a path, the modes of its three stages, and an object for each mode that is not zero.
fn take_resolved_conflict(data: &mut &[u8], hash_length: usize) -> Option<Vec<(ObjectId, u32)>> {
    take_until(data, 0)?;
    let mut modes = [0; 3];
    for mode in &mut modes {
        *mode = u32::from_str_radix(str::from_utf8(take_until(data, 0)?).ok()?, 8).ok()?;
    }
    let present = modes.into_iter().filter(|mode| *mode != 0);
    present
        .map(|mode| Some((take_id(data, hash_length)?, mode)))
        .collect()
}

fn take_until<'a>(data: &mut &'a [u8], end: u8) -> Option<&'a [u8]> {
    let taken = data.split_off(..memchr::memchr(end, data)?);
    data.split_off_first();
    taken
}

fn take_id(data: &mut &[u8], hash_length: usize) -> Option<ObjectId> {
    data.split_off(..hash_length)
        .map(ObjectId::from_bytes_or_panic)
}
