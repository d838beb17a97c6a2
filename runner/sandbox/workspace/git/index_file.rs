//! Reads the entries of a git index, versions 2 to 4, with no git.

use std::io;
use std::path::Path;

use super::Repository;
use crate::sandbox::workspace::copy::CheckedPath;
use crate::sandbox::workspace::copy::beneath::Beneath;

pub const MAX_SIZE: u64 = 1 << 30;
/// The mode of a submodule's entry.
pub const GITLINK: u32 = 0o160_000;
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
    let mut own = Beneath::open(&repository.own)?;
    let names = own.list(Path::new(""))?.into_iter().filter(|(name, _)| is_part(name));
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
    keep: impl Fn(&CheckedPath, u32) -> bool,
) -> io::Result<Vec<CheckedPath>> {
    let parts = parts(repository)?;
    let entries = parts.iter().flat_map(|(_, index)| entries(index, hash_length));
    Ok(entries.filter(|(path, mode)| keep(path, *mode)).map(|(path, _)| path).collect())
}

/// Each path with its mode. It ends early where the index is damaged.
pub fn entries(index: &[u8], hash_length: usize) -> impl Iterator<Item = (CheckedPath, u32)> {
    let (header, mut rest) = index.split_first_chunk::<12>().unwrap_or((&[0; 12], &[]));
    let (version, count) = match *header {
        [b'D', b'I', b'R', b'C', 0, 0, 0, version @ 2..=4, a, b, c, d] => {
            (version, u32::from_be_bytes([a, b, c, d]))
        }
        _ => (0, 0),
    };
    let mut path = Vec::new();
    let mut next = move || {
        let before = rest.len();
        let fixed = rest.split_off(..STAT + hash_length + 2)?;
        if fixed[STAT + hash_length] & HAS_MORE_FLAGS != 0 {
            rest.split_off(..2)?;
        }
        // Version 4 writes how much of the path before to drop, and then what to add.
        let kept = if version == 4 { path.len().checked_sub(number(&mut rest)?)? } else { 0 };
        path.truncate(kept);
        path.extend(rest.split_off(..memchr::memchr(0, rest)?)?);
        let padding = if version == 4 { 1 } else { 8 - (before - rest.len()) % 8 };
        rest.split_off(..padding)?;
        let mode = u32::from_be_bytes(*fixed[MODE..].first_chunk()?);
        (path.len() <= MAX_PATH).then(|| Some((CheckedPath::parse(&path)?, mode)))
    };
    (0..count).map_while(move |_| next()).flatten()
}

/// Git's variable-length number.
pub fn number(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *bytes.split_off_first()?;
        value = value.checked_mul(128)? | usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}
