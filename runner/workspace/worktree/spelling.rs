//! Spells the names on a disk that ignores case or Unicode form as the person's git does.
//!
//! A machine's disk tells them apart. With the disk's spelling, its git would take a file that the
//! index spells otherwise for deleted, and the same file for untracked.

use std::collections::{HashMap, HashSet};

use unicode_normalization::UnicodeNormalization;

use super::Listing;
use super::folder_info::FolderInfo;
use crate::workspace::fs::{RelPath, folded};

/// Returns the position of each name in a listing that git spells otherwise, with git's path.
pub fn of_git(
    folder: &RelPath,
    listing: &Listing,
    tracked: &[RelPath],
    folder_info: &FolderInfo,
) -> Vec<(usize, RelPath)> {
    let listed: HashSet<_> = listing.iter().map(|(name, _)| &name[..]).collect();
    let in_index = if folder_info.folds_case {
        names_in(folder, tracked)
    } else {
        HashSet::new()
    };
    let missing: HashMap<_, _> = in_index
        .difference(&listed)
        .map(|name| (folded(name), *name))
        .collect();

    let spell = |name: &[u8]| {
        if let Some(indexed) = missing.get(&folded(name)) {
            return Some(indexed.to_vec());
        }
        let text = str::from_utf8(name)
            .ok()
            .filter(|_| folder_info.precomposes)?;
        let composed = text.nfc().collect::<String>().into_bytes();
        (!listed.contains(&composed[..])).then_some(composed)
    };
    let names = listing.iter().map(|(name, _)| &name[..]).enumerate();
    let names = names.filter(|(_, name)| !in_index.contains(name));
    names
        .filter_map(|(position, name)| Some((position, folder.child(&spell(name)?)?)))
        .collect()
}

/// Lists the names of the files and folders that the index has in `folder`.
fn names_in<'a>(folder: &RelPath, tracked: &'a [RelPath]) -> HashSet<&'a [u8]> {
    let start = if folder.is_top() {
        Vec::new()
    } else {
        folder.with_slash()
    };
    let first = tracked.partition_point(|path| path.bytes() < &start[..]);
    let below = tracked[first..]
        .iter()
        .map_while(|path| path.bytes().strip_prefix(&start[..]));
    below
        .filter_map(|rest| rest.split(|byte| *byte == b'/').next())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::fs::{Shape, Stat};

    #[test]
    fn the_index_decides_the_case_and_new_names_are_composed() {
        let stat = Stat {
            shape: Shape::Other,
            mode: 0,
            size: 0,
            stamp: 0,
            exact_stamp: 0,
            modified: 0,
        };
        let names = [
            "README",
            "Docs",
            "cafe\u{301}",
            "new-e\u{301}",
            "Other",
            "same",
        ];
        let listing: Listing = names.map(|name| (name.into(), stat)).into();
        let tracked = ["caf\u{e9}", "docs/guide", "readme", "same"];
        let tracked = tracked.map(|path| RelPath::parse(path.as_bytes()).unwrap());
        let folder_info = FolderInfo {
            folds_case: true,
            precomposes: true,
            ..FolderInfo::default()
        };

        let spelled = of_git(&RelPath::default(), &listing, &tracked, &folder_info);
        let spelled: Vec<_> = spelled
            .iter()
            .map(|(at, path)| format!("{at} {path}"))
            .collect();
        assert_eq!(
            spelled,
            ["0 readme", "1 docs", "2 caf\u{e9}", "3 new-\u{e9}"]
        );
    }
}
