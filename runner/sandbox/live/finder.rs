//! Finds the repositories in live folders.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::workspace::fs::ignore::{self, Rules};

/// Chromium with its build has a tenth of this.
pub const MAX_FOLDERS: usize = 1_000_000;
/// A folder that changed more recently than this may change again and keep its time.
const TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A folder that holds a `.git`.
    WorkTree,
    /// A folder that is a git directory itself.
    Bare,
}

pub type Found = BTreeSet<(PathBuf, Kind)>;

struct Listing {
    kind: Option<Kind>,
    folders: Vec<OsString>,
    has_rules: bool,
}

fn list(folder: &Path) -> Listing {
    let mut listing = Listing {
        kind: None,
        folders: Vec::new(),
        has_rules: false,
    };
    let mut marks = Vec::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        // Some disks ignore case.
        let is = |wanted: &&str| name.eq_ignore_ascii_case(wanted);
        marks.extend(
            [".git", "HEAD", "objects", "refs", "commondir"]
                .into_iter()
                .find(is),
        );
        listing.has_rules |= name == ignore::FILE;
        if !is(&".git") && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            listing.folders.push(name);
        }
    }
    let has = |name| marks.contains(&name);
    if has(".git") {
        listing.kind = Some(Kind::WorkTree);
    } else if has("HEAD") && (has("objects") && has("refs") || has("commondir")) {
        (listing.kind, listing.folders) = (Some(Kind::Bare), Vec::new());
    }
    listing
}

/// Where to look: below these folders, and not in the paths that the machine does not have.
#[derive(Clone)]
pub struct Area {
    pub folders: Vec<PathBuf>,
    pub apart: Vec<PathBuf>,
}

impl Area {
    pub fn holds(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.starts_with(folder))
            && !self.apart.iter().any(|apart| path.starts_with(apart))
    }

    /// The repositories that a person works in. Those more than one level down in an ignored
    /// folder are a build's downloads, which it must be free to delete.
    pub fn working_repositories(&self) -> Found {
        let mut found = Found::new();
        let start = |folder: &PathBuf| (folder.clone(), Rules::default(), None);
        let mut queue: Vec<(_, _, Option<u8>)> = self.folders.iter().map(start).collect();
        for _ in 0..MAX_FOLDERS {
            let Some((folder, mut rules, mut ignored_depth)) = queue.pop() else {
                break;
            };
            let listing = list(&folder);
            if let Some(kind) = listing.kind {
                found.insert((folder.clone(), kind));
                (rules, ignored_depth) = (Rules::default(), None);
            }
            if listing.has_rules && ignored_depth.is_none() {
                rules = rules.with_file(&folder).unwrap_or(rules);
            }
            for child in listing.folders.iter().map(|name| folder.join(name)) {
                let depth = ignored_depth
                    .map(|it| it + 1)
                    .or(rules.ignores(&child, true).then_some(0));
                if depth.is_none_or(|depth| depth <= 1) && self.holds(&child) {
                    queue.push((child, rules.clone(), depth));
                }
            }
        }
        found
    }
}

/// Finds every repository again and again, reading only the folders that have changed.
#[derive(Default)]
pub struct Finder(HashMap<PathBuf, (Option<[i64; 2]>, Listing)>);

impl Finder {
    pub fn all(&mut self, area: &Area) -> Found {
        let (mut before, mut found) = (std::mem::take(&mut self.0), Found::new());
        let mut queue = area.folders.clone();
        while let Some(folder) = queue.pop().filter(|_| self.0.len() < MAX_FOLDERS) {
            let stamp = stamp(&folder);
            let known = before
                .remove(&folder)
                .filter(|(was, _)| stamp.is_some() && *was == stamp);
            let listing = known.map_or_else(|| list(&folder), |(_, listing)| listing);
            found.extend(listing.kind.map(|kind| (folder.clone(), kind)));
            let children = listing.folders.iter().map(|name| folder.join(name));
            queue.extend(children.filter(|child| !area.apart.contains(child)));
            self.0.insert(folder, (stamp, listing));
        }
        found
    }
}

/// The time of a folder's last change, which a machine cannot set.
fn stamp(folder: &Path) -> Option<[i64; 2]> {
    let about = folder.symlink_metadata().ok()?;
    let changed = Duration::new(
        about.ctime().try_into().ok()?,
        about.ctime_nsec().try_into().ok()?,
    );
    let tick = if about.ctime_nsec() == 0 {
        Duration::from_secs(2)
    } else {
        TICK
    };
    (SystemTime::UNIX_EPOCH + changed + tick < SystemTime::now())
        .then(|| [about.ctime(), about.ctime_nsec()])
}
