//! A path below a folder, which can be made only by checking each of its names.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::link::is_partial;

pub const MAX_DEPTH: usize = 128;

/// It never climbs, and never enters a `.git`. The default is the folder itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CheckedPath(Vec<u8>);

impl CheckedPath {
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

    /// The folders above it, nearest first, without the top one.
    pub fn parents(&self) -> impl Iterator<Item = Self> {
        memchr::memrchr_iter(b'/', &self.0).map(|slash| Self(self.0[..slash].to_vec()))
    }

    /// Whether it is `other`, or below it.
    pub fn is_within(&self, other: &Self) -> bool {
        let rest = self.0.strip_prefix(other.bytes());
        other.0.is_empty() || rest.is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }

    /// Whether the sorted `paths` hold anything below it.
    pub fn has_below<T>(&self, paths: &std::collections::BTreeMap<Self, T>) -> bool {
        let start = Self([&self.0[..], b"/"].concat());
        paths
            .range(start..)
            .next()
            .is_some_and(|(next, _)| next.is_within(self))
    }
}

fn is_usable(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
        && name.len() <= 255
        && memchr::memchr2(b'/', 0, name).is_none()
        && !is_partial(name)
        && !is_dot_git(name)
}

/// Whether the name is `.git`, in any spelling that some file system takes for it.
pub fn is_dot_git(name: &[u8]) -> bool {
    matches!(name.first(), Some(b'.' | b'g' | b'G' | 0x80..))
        && matches!(folded(name).as_str(), ".git" | "git~1")
}

/// A name as the file systems of macOS and Windows compare it.
pub fn folded(name: &[u8]) -> String {
    let is_ignored = |c: &char| {
        matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}')
            || *c == '\u{feff}'
    };
    let kept: String = String::from_utf8_lossy(name)
        .chars()
        .filter(|c| !is_ignored(c))
        .collect();
    kept.trim_end_matches(['.', ' '])
        .to_uppercase()
        .to_lowercase()
}

/// Bytes that are not UTF-8 are spelled out. Control characters are left to whoever shows it.
impl fmt::Display for CheckedPath {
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
            assert_eq!(CheckedPath::parse(path.as_bytes()), None, "{path:?}");
        }
        let odd = CheckedPath::parse(b".github/..a/\xff b").unwrap();
        assert_eq!(odd.to_string(), r".github/..a/\xff b");
    }
}
