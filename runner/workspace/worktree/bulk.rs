//! Finds the data in a live folder that is too large to mirror.

use std::io;

use super::folder_info::FolderInfo;
use super::{Worktree, scan};
use crate::workspace::fs::{RelPath, Stat};

/// A file past this size is bulk, and so is a folder that git does not track.
pub const MAX_MIRRORED_BYTES: u64 = 1 << 30;
/// In a repository, a folder that git does not track is bulk past this many files too.
const MAX_MIRRORED_FILES: usize = 50_000;
/// A folder with more bulk paths than this below it is one mount.
const MAX_PARTS: usize = 8;

/// What a folder holds apart from its bulk.
#[derive(Default)]
struct Weight {
    bytes: u64,
    files: usize,
    /// Whether it holds what no mount may show: a hidden path, or a git directory.
    is_sensitive: bool,
}

pub(super) struct BulkFinder<'a> {
    pub tree: &'a mut dyn Worktree,
    pub folder_info: &'a FolderInfo,
    /// The bulk that has been found. No path in it is below another.
    pub found: Vec<RelPath>,
}

/// Says whether a path that was bulk still is.
pub fn is_bulk(
    tree: &mut dyn Worktree,
    folder_info: &FolderInfo,
    path: &RelPath,
) -> io::Result<bool> {
    let beside = tree.list(&[path.parent()])?.pop().flatten();
    let mut entries = beside.into_iter().flatten();
    let Some((_, stat)) = entries.find(|(name, _)| name == path.name()) else {
        return Ok(false);
    };
    let mut finder = BulkFinder {
        tree,
        folder_info,
        found: Vec::new(),
    };
    if !folder_info.hides(path) && !path.has_below(&finder.tracked()?, |tracked| tracked) {
        finder.weigh(path, stat)?;
    }
    Ok(finder.found.contains(path))
}

impl BulkFinder<'_> {
    fn tracked(&mut self) -> io::Result<std::sync::Arc<Vec<RelPath>>> {
        self.tree.tracked(&RelPath::default())
    }

    /// Adds the bulk at or below `path` to what has been found. Git tracks nothing below that.
    pub fn weigh(&mut self, path: &RelPath, stat: Stat) -> io::Result<()> {
        self.weight_of(path, stat).map(drop)
    }

    /// Measures what is at a path, and notes the bulk in it. The deepest path that is past a limit
    /// is the bulk, so that source beside it stays writable.
    fn weight_of(&mut self, path: &RelPath, stat: Stat) -> io::Result<Weight> {
        let top = &self.folder_info.top;
        let absolute = top.join(path.as_path());
        if self
            .folder_info
            .include
            .ignores(&absolute, stat.is_folder())
        {
            return Ok(Weight::default());
        }
        if !stat.is_folder() {
            if stat.size > MAX_MIRRORED_BYTES {
                self.found.push(path.clone());
                return Ok(Weight::default());
            }
            return Ok(Weight {
                bytes: stat.size,
                files: 1,
                is_sensitive: false,
            });
        }
        let listing = self.tree.list(std::slice::from_ref(path))?.pop().flatten();
        let listing = scan::check(top, path, listing).unwrap_or_default();
        if scan::is_dependency_folder(path, &listing) {
            return Ok(Weight::default());
        }

        let mut weight = Weight {
            is_sensitive: scan::has(&listing, ".git") || self.folder_info.leads_to_hidden(path),
            ..Weight::default()
        };
        let earlier = self.found.len();
        for (name, stat) in listing {
            let child = path.child(&name);
            let Some(child) = child.filter(|child| !self.folder_info.hidden.contains(child)) else {
                continue;
            };
            let part = self.weight_of(&child, stat)?;
            weight.bytes += part.bytes;
            weight.files += part.files;
            weight.is_sensitive |= part.is_sensitive;
        }
        // With no tracked file to tell source by, many small files may well be source.
        let is_past_limit = weight.bytes > MAX_MIRRORED_BYTES
            || self.found.len() - earlier > MAX_PARTS
            || weight.files > MAX_MIRRORED_FILES && !self.tracked()?.is_empty();
        if is_past_limit && !weight.is_sensitive {
            self.found.truncate(earlier);
            self.found.push(path.clone());
            return Ok(Weight::default());
        }
        Ok(weight)
    }
}
