//! The paths in a git index.

use super::path::CheckedPath;

pub fn paths(index: &[u8], hash_length: usize) -> impl Iterator<Item = CheckedPath> {
    crate::workspace::git::index_file::entries(index, hash_length).map(|(path, _)| path)
}
