//! Finds out what one side has at a few paths, at a cost that does not grow with the folder.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use super::fetch::{Fetched, fetch};
use super::scan::BATCH;
use super::{MAX_BYTES, Worktree};
use crate::link;
use crate::workspace::fs::{RelPath, Shape, Stamp, Stat, folded};
use crate::workspace::store::{Blobs, FolderModes, Seen, Snapshot, Version};

#[derive(Debug, Clone, Copy)]
pub enum Found {
    /// A file or a link, with the exact stamp by which it can be swapped.
    File(Seen, Stamp),
    Absent,
    Unreadable,
}

#[derive(Default)]
pub struct Probe {
    found: BTreeMap<RelPath, Found>,
    /// The folders on the way. `None` is one that cannot be read.
    listings: HashMap<RelPath, Option<HashMap<Vec<u8>, Stat>>>,
    /// The permissions of those folders.
    pub folder_modes: FolderModes,
}

/// Where a path leads.
enum Lookup {
    /// Something is there, under this spelling.
    At(RelPath, Stat),
    Nowhere,
    /// This is no folder, and stands where the path needs one.
    Blocked(RelPath),
    Unreadable,
    /// This folder has to be listed first.
    Unlisted(RelPath),
}

impl Found {
    pub fn version(self) -> Version {
        self.seen().map(|seen| seen.entry)
    }

    pub fn seen(self) -> Option<Seen> {
        match self {
            Self::File(seen, _) => Some(seen),
            _ => None,
        }
    }
}

impl Probe {
    /// Looks at `paths`, and keeps their contents in `blobs`.
    ///
    /// `workspace` has the workspace's files. If `is_own`, `tree` is that workspace, and its stamps
    /// spare the reading of what has not changed.
    pub fn take(
        tree: &mut dyn Worktree,
        paths: &BTreeSet<RelPath>,
        workspace: &Snapshot,
        is_own: bool,
        blobs: &Blobs,
    ) -> io::Result<Self> {
        let mut probe = Self::default();
        let mut wanted = Vec::new();
        let mut asked_as = Vec::new();
        for (path, place) in probe.locate_all(tree, paths)? {
            // A disk that ignores case finds one file for two names that a workspace tells apart.
            let is_another = |spelled: &RelPath| {
                spelled != path && (paths.contains(spelled) || workspace.get(spelled).is_some())
            };
            let found = match place {
                Lookup::At(spelled, stat) if stat.kind().is_some() && !is_another(&spelled) => {
                    let known = workspace
                        .get(path)
                        .filter(|seen| is_own && seen.has_stamp(stat.stamp));
                    let Some(seen) = known else {
                        wanted.push((spelled, stat));
                        asked_as.push(path);
                        continue;
                    };
                    Found::File(seen, stat.exact_stamp)
                }
                Lookup::Unreadable => Found::Unreadable,
                _ => Found::Absent,
            };
            probe.found.insert(path.clone(), found);
        }

        let fetched = fetch(tree, &wanted, blobs, MAX_BYTES)?;
        for ((path, (_, stat)), fetched) in asked_as.into_iter().zip(&wanted).zip(fetched) {
            let found = match fetched {
                Fetched::File(seen) => Found::File(seen, stat.exact_stamp),
                Fetched::Absent => Found::Absent,
                Fetched::Forbidden => Found::Unreadable,
            };
            probe.found.insert(path.clone(), found);
        }
        Ok(probe)
    }

    /// Returns what is at one of the paths that were looked at.
    pub fn at(&self, path: &RelPath) -> Found {
        self.found[path]
    }

    /// Lists the folders on the way that hold a half-written file.
    pub fn untidy(&self) -> Vec<RelPath> {
        let is_untidy = |(_, listing): &(&RelPath, &Option<HashMap<Vec<u8>, Stat>>)| {
            listing
                .iter()
                .flatten()
                .any(|(name, _)| link::is_partial(name))
        };
        self.listings
            .iter()
            .filter(is_untidy)
            .map(|(folder, _)| folder.clone())
            .collect()
    }

    /// Says whether anything stands in the way of a new file at `path`, once `removed` are gone.
    pub fn is_obstructed(
        &mut self,
        tree: &mut dyn Worktree,
        path: &RelPath,
        removed: &BTreeSet<RelPath>,
    ) -> io::Result<bool> {
        let mut obstacles = match self.locate(tree, path)? {
            Lookup::Blocked(file) => return Ok(!removed.contains(&file)),
            Lookup::At(spelled, stat) => vec![(spelled, stat)],
            _ => return Ok(false),
        };
        while let Some((path, stat)) = obstacles.pop() {
            if stat.shape != Shape::Folder {
                if removed.contains(&path) {
                    continue;
                }
                return Ok(true);
            }
            let Some(listing) = tree.list(std::slice::from_ref(&path))?.pop().flatten() else {
                return Ok(true);
            };
            for (name, stat) in listing {
                match path.child(&name) {
                    Some(child) => obstacles.push((child, stat)),
                    None => return Ok(true),
                }
            }
        }
        Ok(false)
    }

    fn locate_all<'a>(
        &mut self,
        tree: &mut dyn Worktree,
        paths: &'a BTreeSet<RelPath>,
    ) -> io::Result<Vec<(&'a RelPath, Lookup)>> {
        let mut places = Vec::new();
        let mut open: Vec<_> = paths.iter().collect();
        while !open.is_empty() {
            let mut unlisted = BTreeSet::new();
            for path in std::mem::take(&mut open) {
                match self.locate(tree, path)? {
                    Lookup::Unlisted(folder) => {
                        unlisted.insert(folder);
                        open.push(path);
                    }
                    place => places.push((path, place)),
                }
            }
            for folders in Vec::from_iter(unlisted).chunks(BATCH) {
                for (folder, listing) in folders.iter().zip(tree.list(folders)?) {
                    self.listings
                        .insert(folder.clone(), listing.map(HashMap::from_iter));
                }
            }
        }
        Ok(places)
    }

    fn locate(&mut self, tree: &mut dyn Worktree, path: &RelPath) -> io::Result<Lookup> {
        let mut reached = RelPath::default();
        let mut names = path.bytes().split(|byte| *byte == b'/').peekable();
        while let Some(name) = names.next() {
            let listing = match self.listings.get(&reached) {
                None => return Ok(Lookup::Unlisted(reached)),
                Some(None) => return Ok(Lookup::Unreadable),
                Some(Some(listing)) => listing,
            };
            let mut entry = listing.get_key_value(name);
            if entry.is_none()
                && let Some(asked) = reached.child(name)
                && tree.finds_by_another_name(&asked)?
            {
                let wanted = folded(name);
                entry = listing.iter().find(|(own, _)| folded(own) == wanted);
            }
            let Some((child, stat)) =
                entry.and_then(|(own, stat)| Some((reached.child(own)?, *stat)))
            else {
                break;
            };
            if names.peek().is_none() {
                return Ok(Lookup::At(child, stat));
            }
            if !stat.is_folder() {
                return Ok(Lookup::Blocked(child));
            }
            self.folder_modes.insert(child.clone(), stat.mode);
            reached = child;
        }
        Ok(Lookup::Nowhere)
    }
}
