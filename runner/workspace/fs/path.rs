//! A path below a folder, which can be made only by checking each of its names.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::spelling::folded;
use crate::link::is_partial;

pub const MAX_DEPTH: usize = 128;

/// A path below a folder. It never climbs, and never enters a `.git`.
///
/// The default is the folder itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelPath(Vec<u8>);

impl RelPath {
    pub fn parse(path: &[u8]) -> Option<Self> {
        path.split(|&byte| byte == b'/')
            .all(is_usable)
            .then(|| Self(path.to_vec()))
    }

    /// Returns the way from `top` down to `path`, if that is below it.
    pub fn below(top: &Path, path: &Path) -> Option<Self> {
        Self::parse(path.strip_prefix(top).ok()?.as_os_str().as_bytes())
    }

    pub fn child(&self, name: &[u8]) -> Option<Self> {
        let slash: &[u8] = if self.0.is_empty() { b"" } else { b"/" };
        is_usable(name).then(|| Self([&self.0, slash, name].concat()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// Returns the folders above it, nearest first, without the top one.
    pub fn parents(&self) -> impl Iterator<Item = Self> {
        memchr::memrchr_iter(b'/', &self.0).map(|slash| Self(self.0[..slash].to_vec()))
    }

    /// Returns the folder that it is in, which may be the top one.
    #[must_use]
    pub fn parent(&self) -> Self {
        self.parents().next().unwrap_or_default()
    }

    /// Says whether it is `other`, or below it.
    pub fn is_within(&self, other: &Self) -> bool {
        let rest = self.0.strip_prefix(other.bytes());
        other.0.is_empty() || rest.is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }

    pub fn is_top(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns its last name.
    pub fn name(&self) -> &[u8] {
        let start = memchr::memrchr(b'/', &self.0).map_or(0, |slash| slash + 1);
        &self.0[start..]
    }

    #[must_use]
    pub fn join(&self, below: &Self) -> Self {
        if self.is_top() {
            return below.clone();
        }
        Self([self.bytes(), below.bytes()].join(&b'/'))
    }

    /// Lists the folders above it, outermost first, and then the path itself.
    pub fn lineage(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        let ends = memchr::memchr_iter(b'/', &self.0).chain([self.0.len()]);
        ends.map(|end| &self.0[..end])
    }

    /// Says whether it is one of `paths`, or below one.
    pub fn is_within_any(&self, paths: &BTreeSet<Self>) -> bool {
        !paths.is_empty() && self.lineage().any(|step| paths.contains(step))
    }

    /// Returns the bytes with which every path below it begins.
    pub fn with_slash(&self) -> Vec<u8> {
        [self.bytes(), b"/"].concat()
    }

    /// Takes it and all that is below it out of `paths`.
    pub fn remove_within(&self, paths: &mut BTreeSet<Self>) {
        for path in self.within(paths) {
            paths.remove(&path);
        }
    }

    /// Lists those of `paths` that it is, or that are below it.
    pub fn within(&self, paths: &BTreeSet<Self>) -> Vec<Self> {
        if self.is_top() {
            return paths.iter().cloned().collect();
        }
        let from_slash = paths.range(Self(self.with_slash())..);
        let below = from_slash.take_while(|path| path.is_within(self));
        paths.get(self).into_iter().chain(below).cloned().collect()
    }

    /// Says whether a sorted list has a path below this one.
    pub fn has_below<T>(&self, sorted: &[T], path_of: impl Fn(&T) -> &Self) -> bool {
        let start = self.with_slash();
        let first = sorted.partition_point(|item| path_of(item).bytes() < &start[..]);
        sorted
            .get(first)
            .is_some_and(|item| path_of(item).bytes().starts_with(&start))
    }
}

impl Borrow<[u8]> for RelPath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for RelPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for RelPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        let path = Self::parse(bytes).or_else(|| bytes.is_empty().then(Self::default));
        path.ok_or_else(|| serde::de::Error::custom("a path leaves its folder"))
    }
}

/// Returns the path in the one spelling that stands for all that a disk may take for it.
pub fn folded_path(path: &RelPath) -> PathBuf {
    let names = path.bytes().split(|byte| *byte == b'/');
    names.map(folded).collect()
}

fn is_usable(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
        && name.len() <= 255
        && memchr::memchr2(b'/', 0, name).is_none()
        && !is_partial(name)
        && !is_dot_git(name)
}

/// Says whether the name is `.git`, in any spelling that some file system takes for it.
fn is_dot_git(name: &[u8]) -> bool {
    matches!(name.first(), Some(b'.' | b'g' | b'G' | 0x80..))
        && matches!(folded(name).as_str(), ".git" | "git~1")
}

/// Bytes that are not UTF-8 are spelled out. Control characters are left to whoever shows it.
impl fmt::Display for RelPath {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            write!(out, "{}{}", chunk.valid(), chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_climbs_or_enters_a_git_directory_is_a_path() {
        let refused = [
            "",
            "/a",
            "a/",
            "a//b",
            "../a",
            "a/./b",
            "a\0",
            ".git",
            "a/.git/hooks/b",
        ];
        for path in refused
            .into_iter()
            .chain([".GIT/a", ".git. /a", ".g\u{200c}it/a", "GIT~1/a"])
        {
            assert_eq!(RelPath::parse(path.as_bytes()), None, "{path:?}");
        }
        let odd = RelPath::parse(b".github/..a/\xff b").unwrap();
        assert_eq!(odd.to_string(), r".github/..a/\xff b");
    }
}
