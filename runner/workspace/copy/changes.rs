//! The agent's work in a copy: what differs from what the folder and the copy had in common.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::beneath::{Beneath, Shape};
use super::flags;
use super::ledger::{Kind, Ledger, UNKNOWN, Version};
use super::path::CheckedPath;
use super::scan::{self, Content, Spool};
use super::source::Outline;
use crate::link::Files;

pub const CHANGED_TOO: &str = "you changed it too";
const IN_THE_WAY: &str = "something of yours is in its way";

pub struct Changes {
    /// The folder.
    pub top: PathBuf,
    pub list: Vec<Change>,
    /// A phrase for each piece of work that is no changed file, such as a stash.
    pub other_work: Vec<String>,
    pub(super) spool: Spool,
}

#[derive(Debug, Clone)]
pub struct Change {
    pub path: CheckedPath,
    /// The host's file, as it is now.
    pub old: Option<Content>,
    /// The agent's. `None` for a deletion.
    pub new: Option<Content>,
    /// For each half of a rename, the other's path.
    pub twin: Option<CheckedPath>,
    /// Why only the command line applies it.
    pub flag: Option<&'static str>,
    /// Why it cannot be applied as it is.
    pub conflict: Option<&'static str>,
    pub(super) base: Option<Version>,
    pub(super) stamp: u64,
}

impl Change {
    pub fn version(&self) -> Option<Version> {
        self.new.map(|content| content.version)
    }

    /// A rename is shown once, under its new name.
    pub fn is_old_name(&self) -> bool {
        self.new.is_none() && self.twin.is_some()
    }
}

/// The paths whose stamps differ, with their content in the copy.
pub(super) async fn fetch(
    ledger: &Ledger,
    files: &mut Files,
    top: &Path,
    outline: &Outline,
    spool: &mut Spool,
) -> io::Result<Vec<Change>> {
    let listing = scan::scan_tracked(files, top, outline, &ledger.files).await?;
    let is_suspect = |(path, found): &(&CheckedPath, &scan::Found)| {
        ledger.files.get(path).is_none_or(|base| base.in_copy != found.stamp)
    };
    let suspects: Vec<_> = listing.iter().filter(is_suspect).collect();
    let fetched = spool.fetch(files, top, &suspects).await?;
    let present =
        suspects.iter().zip(fetched).map(|((path, found), new)| (*path, new, found.stamp));
    let gone = ledger.files.keys().filter(|it| !listing.contains_key(it) && !outline.is_apart(it));
    let change = |(path, new, stamp): (&CheckedPath, _, _)| Change {
        path: path.clone(),
        base: ledger.files.get(path).map(|base| base.version),
        new,
        stamp,
        old: None,
        twin: None,
        flag: None,
        conflict: None,
    };
    Ok(present.chain(gone.map(|path| (path, None, UNKNOWN))).map(change).collect())
}

impl Changes {
    /// Sets each suspect against the host's file. Those that turn out the same are settled.
    pub(super) fn compare(
        suspects: Vec<Change>,
        ledger: &mut Ledger,
        top: PathBuf,
        mut spool: Spool,
    ) -> io::Result<Self> {
        let (mut host, mut list) = (Beneath::open(&top)?, Vec::new());
        for mut change in suspects {
            let mut on_host = change.base;
            if change.version() != change.base {
                change.old = spool
                    .add_from_host(&mut host, &change.path)
                    .map_err(|error| io::Error::other(format!("{}: {error}", change.path)))?;
                on_host = change.old.map(|content| content.version);
            }
            if change.version() == on_host {
                ledger.settle(&change.path, on_host, change.stamp);
                continue;
            }
            change.conflict = (on_host != change.base).then_some(CHANGED_TOO);
            change.flag = flags::of_path(&change.path);
            if let Some(link) = change.new.filter(|new| new.version.kind == Kind::Link) {
                let mut target = Vec::new();
                spool.open(&link).read_to_end(&mut target)?;
                if flags::points_outside(&top, &change.path, &target) {
                    change.flag = Some("a link that points outside the folder");
                }
            }
            list.push(change);
        }
        list.sort_by(|a, b| a.path.cmp(&b.path));
        let mut changes = Self { top, list, other_work: Vec::new(), spool };
        changes.find_obstacles(&mut host)?;
        changes.pair_renames();
        Ok(changes)
    }

    fn find_obstacles(&mut self, host: &mut Beneath) -> io::Result<()> {
        let deleted = self.list.iter().filter(|it| it.new.is_none() && it.conflict.is_none());
        let deleted: BTreeSet<_> = deleted.map(|change| change.path.clone()).collect();
        for change in self.list.iter_mut().filter(|it| it.new.is_some() && it.old.is_none()) {
            if is_obstructed(host, &change.path, &deleted)? {
                change.conflict = Some(IN_THE_WAY);
            }
        }
        Ok(())
    }

    fn pair_renames(&mut self) {
        let is_plain = |change: &Change| change.conflict.is_none();
        let mut sources: HashMap<_, Vec<usize>> = HashMap::new();
        for (index, change) in self.list.iter().enumerate().rev() {
            if let (Some(old), None) = (change.old.filter(|old| old.size > 0), change.new)
                && is_plain(change)
            {
                sources
                    .entry((old.version.kind.mode(), old.version.sha256))
                    .or_default()
                    .push(index);
            }
        }
        for to in 0..self.list.len() {
            let change = &self.list[to];
            if let (None, Some(new)) = (change.old, change.version())
                && is_plain(change)
                && let Some(from) =
                    sources.get_mut(&(new.kind.mode(), new.sha256)).and_then(Vec::pop)
            {
                // The halves are applied together, or not at all.
                let flag = self.list[to].flag.or(self.list[from].flag);
                for (one, other) in [(to, from), (from, to)] {
                    self.list[one].twin = Some(self.list[other].path.clone());
                    self.list[one].flag = flag;
                }
            }
        }
    }

    /// The same for the same changes.
    pub fn digest(&self) -> String {
        crate::digest::short(self.list.iter().map(|it| format!("{}\0{:?}", it.path, it.version())))
    }

    /// Keeps the changes at or below `paths`, or all if there are none. Returns a path that has none.
    pub fn select<'a>(&mut self, paths: &'a [CheckedPath]) -> Result<(), &'a CheckedPath> {
        let is_meant = |change: &Change, path| {
            change.twin.iter().chain([&change.path]).any(|own| own.is_within(path))
        };
        if let Some(stray) =
            paths.iter().find(|path| !self.list.iter().any(|it| is_meant(it, path)))
        {
            return Err(stray);
        }
        self.list.retain(|it| paths.is_empty() || paths.iter().any(|path| is_meant(it, path)));
        Ok(())
    }
}

/// Whether a link or a file stands where a folder must be, or a folder where the file must.
fn is_obstructed(
    host: &mut Beneath,
    path: &CheckedPath,
    deleted: &BTreeSet<CheckedPath>,
) -> io::Result<bool> {
    for parent in path.parents() {
        if host.about(parent.as_path())?.is_some_and(|about| about.shape != Shape::Folder) {
            return Ok(!deleted.contains(&parent));
        }
    }
    outlasts(host, path, deleted)
}

/// Whether anything is left at `path` once the deletions are made.
fn outlasts(
    host: &mut Beneath,
    path: &CheckedPath,
    deleted: &BTreeSet<CheckedPath>,
) -> io::Result<bool> {
    match host.about(path.as_path())? {
        None => Ok(false),
        Some(about) if about.shape != Shape::Folder => Ok(!deleted.contains(path)),
        Some(_) => {
            for (name, _) in host.list(path.as_path())? {
                if path.child(&name).map_or(Ok(true), |child| outlasts(host, &child, deleted))? {
                    return Ok(true);
                }
            }
            Ok(false)
        }
    }
}
