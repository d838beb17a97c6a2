//! Sums up the ignored files that an agent has made, which are no changes and may yet be wanted.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::Worktree;
use super::folder_info::FolderInfo;
use super::scan::{self, BATCH};
use crate::config::toolchain::TABLE;
use crate::workspace::fs::{RelPath, Stat};
use crate::workspace::store::Snapshot;

/// Every turn pays for the entries that are counted, so a large build is counted only in part.
const MAX_COUNTED: usize = 5000;

/// What one ignored file or folder holds.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct IgnoredFiles {
    pub count: usize,
    pub bytes: u64,
    /// Whether it has more than was counted.
    pub has_more: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct IgnoredOutput {
    pub paths: BTreeMap<RelPath, IgnoredFiles>,
    /// The folders among them that have a `.git`.
    pub repositories: Vec<RelPath>,
}

/// Counts what is at and below the `ignored` paths, but for `known` files and dependency folders.
pub fn sum_up_ignored(
    tree: &mut dyn Worktree,
    folder_info: &FolderInfo,
    ignored: &[(RelPath, Stat)],
    known: &Snapshot,
) -> io::Result<IgnoredOutput> {
    let mut output = IgnoredOutput::default();
    let mut room = MAX_COUNTED;
    // Each entry is paired with the ignored path that it counts for.
    let mut entries: Vec<_> = ignored
        .iter()
        .map(|(path, stat)| (path, path.clone(), *stat))
        .collect();
    while !entries.is_empty() {
        let mut folders = Vec::new();
        for (root, path, stat) in entries.split_off(entries.len().saturating_sub(BATCH)) {
            if TABLE.generated.is_name(path.name()) || folder_info.hidden.contains(&path) {
                continue;
            }
            if stat.is_folder() && room == 0 {
                output.paths.entry(root.clone()).or_default().has_more = true;
            } else if stat.is_folder() {
                folders.push((root, path));
            } else if stat.kind().is_some() && known.get(&path).is_none() {
                let files = output.paths.entry(root.clone()).or_default();
                files.count += 1;
                files.bytes = files.bytes.saturating_add(stat.size);
            }
        }
        if folders.is_empty() {
            continue;
        }

        let paths: Vec<_> = folders.iter().map(|(_, path)| path.clone()).collect();
        for ((root, folder), listing) in folders.into_iter().zip(tree.list(&paths)?) {
            let Ok(listing) = scan::check(&folder_info.top, &folder, listing) else {
                output.paths.entry(root.clone()).or_default().has_more = true;
                continue;
            };
            if scan::is_dependency_folder(&folder, &listing) {
                continue;
            }
            room = room.saturating_sub(listing.len());
            output
                .repositories
                .extend(scan::has(&listing, ".git").then(|| folder.clone()));
            let children = listing
                .iter()
                .filter_map(|(name, stat)| Some((root, folder.child(name)?, *stat)));
            entries.extend(children);
        }
    }
    Ok(output)
}
