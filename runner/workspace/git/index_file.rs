//! Reads the entries of a git index, versions 2 to 4, and writes them again, with no git.

use std::io;
use std::path::Path;

use gix_bitmap::ewah;
use gix_hash::ObjectId;

use super::Repository;
use super::pack::checksum;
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
const HAS_MORE_FLAGS: u16 = 0x4000;
/// These bits of an entry's flags have its stage, and those below them its path's length.
const STAGE: u16 = 0x3000;
const PATH_LENGTH: u16 = 0x0fff;
/// This bit is among the further flags.
const SKIPS_WORKTREE: u16 = 0x4000;
/// Version 3 is the first that has further flags.
const HEADER: &[u8] = b"DIRC\0\0\0\x03";
/// This empty extension says that some entries are folders.
const IS_SPARSE: &[u8] = b"sdir\0\0\0\0";
const MAX_PATH: usize = 4096;

/// Says whether a file is a part of the index. A split index keeps most of its entries in a second
/// file.
pub fn is_part(name: &[u8]) -> bool {
    name == b"index" || name.starts_with(b"sharedindex.")
}

/// Returns the name and the content of each file that the repository's index is made of.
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

/// Returns the tracked paths that `keep` accepts, given each with its mode.
pub fn tracked(
    repository: &Repository,
    hash_length: usize,
    keep: impl Fn(&RelPath, u32) -> bool,
) -> io::Result<Vec<RelPath>> {
    let parts = parts(repository)?;
    let entries = Index::of(&parts, hash_length)
        .entries
        .into_iter()
        .filter_map(RawEntry::checked);
    Ok(entries
        .filter(|(path, mode)| keep(path, *mode))
        .map(|(path, _)| path)
        .collect())
}

/// Returns each path with its mode, in one file of an index. It ends early where that is damaged.
pub fn entries(index: &[u8], hash_length: usize) -> impl Iterator<Item = (RelPath, u32)> {
    Reader::new(index, hash_length).filter_map(RawEntry::checked)
}

/// An object that an index names.
pub struct Named {
    pub id: ObjectId,
    pub mode: u32,
    /// A cached tree has none, since the entries name all the contents in it.
    pub path: Option<Vec<u8>>,
}

/// Lists the objects that the index names. Git fails where one is missing.
pub fn objects(repository: &Repository, hash_length: usize) -> io::Result<Vec<Named>> {
    let parts = parts(repository)?;
    let Index {
        entries,
        extensions,
    } = Index::of(&parts, hash_length);
    let of_entry = |RawEntry { path, mode, id, .. }| Named {
        id,
        mode,
        path: Some(path),
    };
    let mut named: Vec<_> = entries.into_iter().map(of_entry).collect();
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

/// Returns the index as one file, in which only the paths that `is_checked_out` accepts are
/// expected in the work tree.
pub fn with_checkout_of(
    repository: &Repository,
    hash_length: usize,
    is_checked_out: impl Fn(&[u8]) -> bool,
) -> io::Result<Vec<u8>> {
    let mut entries = Index::of(&parts(repository)?, hash_length).entries;
    entries.sort_by(|one, other| one.sort_key().cmp(&other.sort_key()));
    let count = u32::try_from(entries.len()).map_err(io::Error::other)?;
    let mut index = [HEADER, &count.to_be_bytes()].concat();
    for entry in &mut entries {
        if !is_checked_out(&entry.path) {
            entry.more_flags |= SKIPS_WORKTREE;
        }
        index.extend(entry.encode());
    }
    if entries.iter().any(|entry| entry.mode == TREE) {
        index.extend(IS_SPARSE);
    }
    let hash = if hash_length == 32 {
        gix_hash::Kind::Sha256
    } else {
        gix_hash::Kind::Sha1
    };
    index.extend(checksum(hash, &index[..])?);
    Ok(index)
}

struct RawEntry {
    path: Vec<u8>,
    mode: u32,
    id: ObjectId,
    flags: u16,
    more_flags: u16,
}

impl RawEntry {
    fn sort_key(&self) -> (&[u8], u16) {
        (&self.path, self.flags & STAGE)
    }

    /// Returns its bytes in an index. The numbers from `stat` are zero, as no copy would match.
    fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![0; MODE];
        bytes.extend(self.mode.to_be_bytes());
        bytes.resize(STAT, 0);
        bytes.extend(self.id.as_slice());
        let length = u16::try_from(self.path.len()).unwrap_or(PATH_LENGTH);
        let flags = self.flags & !(PATH_LENGTH | HAS_MORE_FLAGS) | length.min(PATH_LENGTH);
        if self.more_flags == 0 {
            bytes.extend(flags.to_be_bytes());
        } else {
            bytes.extend((flags | HAS_MORE_FLAGS).to_be_bytes());
            bytes.extend(self.more_flags.to_be_bytes());
        }
        bytes.extend(&self.path);
        bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
        bytes
    }

    fn checked(self) -> Option<(RelPath, u32)> {
        Some((RelPath::parse(&self.path)?, self.mode))
    }
}

/// An index as git sees it. Its entries are in no order.
#[derive(Default)]
struct Index<'a> {
    entries: Vec<RawEntry>,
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
    fn lay_over(&mut self, shared: Vec<RawEntry>, bitmaps: &[u8]) {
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
    type Item = RawEntry;

    fn next(&mut self) -> Option<RawEntry> {
        let entries_left = self.entries_left.checked_sub(1)?;
        let Self {
            rest,
            last_path: path,
            ..
        } = self;
        let before = rest.len();
        let mode = u32::from_be_bytes(*rest.split_off(..STAT)?[MODE..].first_chunk()?);
        let id = take_id(rest, self.hash_length)?;
        let flags = take_flags(rest)?;
        let more_flags = if flags & HAS_MORE_FLAGS == 0 {
            0
        } else {
            take_flags(rest)?
        };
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
        Some(RawEntry {
            path: path.clone(),
            mode,
            id,
            flags,
            more_flags,
        })
    }
}

/// Takes a folder's name, its counts and, unless the first is negative, its tree.
fn take_cached_tree(data: &mut &[u8], hash_length: usize) -> Option<Vec<Named>> {
    take_until(data, 0)?;
    if take_until(data, b'\n')?.starts_with(b"-") {
        return Some(Vec::new());
    }
    Some(vec![Named {
        id: take_id(data, hash_length)?,
        mode: TREE,
        path: None,
    }])
}

/// Takes a path, the modes of its three stages, and an object for each mode that is not zero.
fn take_resolved_conflict(data: &mut &[u8], hash_length: usize) -> Option<Vec<Named>> {
    let path = take_until(data, 0)?;
    let mut modes = [0; 3];
    for mode in &mut modes {
        *mode = u32::from_str_radix(str::from_utf8(take_until(data, 0)?).ok()?, 8).ok()?;
    }
    let present = modes.into_iter().filter(|mode| *mode != 0);
    present
        .map(|mode| {
            Some(Named {
                id: take_id(data, hash_length)?,
                mode,
                path: Some(path.to_vec()),
            })
        })
        .collect()
}

fn take_until<'a>(data: &mut &'a [u8], end: u8) -> Option<&'a [u8]> {
    let taken = data.split_off(..memchr::memchr(end, data)?);
    data.split_off_first();
    taken
}

fn take_flags(data: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(*data.split_off(..2)?.first_chunk()?))
}

fn take_id(data: &mut &[u8], hash_length: usize) -> Option<ObjectId> {
    data.split_off(..hash_length)
        .map(ObjectId::from_bytes_or_panic)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::git::testing::Sandbox;

    #[test]
    fn git_reads_a_rewritten_index_as_the_persons_with_the_rest_skipped() {
        let shapes = [
            (
                "sha256",
                "git update-index --assume-unchanged in/a; touch in/b; git add -N in/b",
            ),
            ("sha1", "git sparse-checkout set --cone --sparse-index in"),
            (
                "sha1",
                "git config splitIndex.maxPercentChange 100
                git update-index --split-index --index-version 4; echo new > in/a; git add in",
            ),
            (
                "sha1",
                "git switch -qc side; echo side > in/a; git commit -qam side; git switch -q main
                echo main > in/a; git commit -qam main; ! git merge -q side",
            ),
        ];
        for (format, shape) in shapes {
            let sandbox = Sandbox::new();
            sandbox.sh(&format!(
                "git init -qb main --object-format={format}; mkdir in out; touch in/a out/a top
                git add .; git commit -qm first; {shape}"
            ));
            let hash_length = if format == "sha256" { 32 } else { 20 };
            let repository = sandbox.carried().repository;
            let index = with_checkout_of(&repository, hash_length, |path| path.starts_with(b"in/"));
            let list = "git -c sparse.expectFilesOutsideOfPatterns=true ls-files --stage -v";
            let wanted = sandbox.sh(&format!("{list} | sed '/in.[ab]$/!s/^H/S/'"));

            std::fs::write(repository.own.join("index"), index.unwrap()).unwrap();
            assert_eq!(sandbox.sh(list), wanted, "{shape}");
            sandbox.sh("git fsck --no-dangling");
        }
    }
}
