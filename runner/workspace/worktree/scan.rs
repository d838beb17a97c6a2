//! Lists what git would track on one side, without running git.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::folder_info::FolderInfo;
use super::{Listing, MAX_FILES, Opened, USUAL_FOLDER_MODE, Unread, Worktree};
use crate::config::toolchain::TABLE;
use crate::link;
use crate::workspace::fs::ignore::{self, Rules};
use crate::workspace::fs::{FileKind, MAX_DEPTH, RelPath, Shape, Stat};
use crate::workspace::store::{FolderModes, Snapshot};

/// How many folders are listed in one round trip.
pub(super) const BATCH: usize = 512;
/// All the ignore files of one scan may have this many bytes.
const MAX_RULES: u64 = 64 << 20;
/// Linux takes no longer path.
const MAX_PATH: usize = 4095;

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// To find what goes into a copy.
    Source {
        /// The paths that stay out because they were ignored once.
        withheld: &'a BTreeSet<RelPath>,
    },
    /// To find what an agent has changed.
    Work {
        /// The files that are followed even if they are ignored by now.
        known: &'a Snapshot,
        /// The ignored paths that the person has asked for by name.
        named: &'a [RelPath],
        /// In a copy, the dependency folders that went in although git does not track them.
        untracked_dependencies: Option<&'a BTreeSet<RelPath>>,
    },
}

#[derive(Default)]
pub struct Scan {
    /// The files and links, in order.
    pub files: Vec<(RelPath, Stat)>,
    /// The permissions of the folders that do not have the usual ones.
    pub folder_modes: FolderModes,
    pub unread: BTreeMap<RelPath, Unread>,
    pub left_out: LeftOut,
    /// The stat of each path in `left_out.ignored`, in no order.
    pub ignored: Vec<(RelPath, Stat)>,
    /// The files that are ignored, and listed because a pattern or the person has named them.
    pub included: BTreeSet<RelPath>,
    /// The dependency and build folders that are not ignored, and that git does not track.
    pub dependencies: BTreeSet<RelPath>,
    /// The folders below the top that have a `.git`.
    pub repositories: Vec<RelPath>,
    /// The folders that hold a half-written file.
    pub untidy: Vec<RelPath>,
}

#[derive(Debug, Clone, Default)]
pub struct LeftOut {
    pub ignored: Vec<RelPath>,
    /// The paths that no rule covers any more, and that stay out because one did.
    pub withheld: Vec<RelPath>,
    /// The paths that the record's `hide` or `private` leaves out.
    pub hidden: Vec<RelPath>,
    /// Pipes, sockets and devices.
    pub special: Vec<RelPath>,
    /// Why git will not work in the copy of a folder that is under git.
    pub no_history: Option<&'static str>,
}

/// Which entries of a folder are listed.
#[derive(Clone)]
enum Admits {
    ByRules(Rules),
    /// The folder is left out, and entered only for its exceptions.
    Exceptions(Reason),
    /// The folder is ignored, and has been named.
    All,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    Ignored,
    Withheld,
}

struct Scanner<'a> {
    tree: &'a mut dyn Worktree,
    folder_info: &'a FolderInfo,
    purpose: Purpose<'a>,
    scan: Scan,
    queue: Vec<(RelPath, Admits)>,
    /// What each repository that has been met tracks, once that has been needed.
    indexes: BTreeMap<RelPath, Option<Arc<Vec<RelPath>>>>,
    room_for_rules: u64,
    count: usize,
}

pub fn scan(
    tree: &mut dyn Worktree,
    folder_info: &FolderInfo,
    purpose: Purpose,
) -> io::Result<Scan> {
    let top = RelPath::default();
    let mut scanner = Scanner {
        tree,
        folder_info,
        purpose,
        scan: Scan::default(),
        queue: vec![(top.clone(), Admits::ByRules(folder_info.rules.clone()))],
        indexes: [(top, None)].into(),
        room_for_rules: MAX_RULES,
        count: 0,
    };
    while !scanner.queue.is_empty() {
        let batch = scanner
            .queue
            .split_off(scanner.queue.len().saturating_sub(BATCH));
        let (folders, admits): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let listings = scanner.tree.list(&folders)?;
        for ((folder, admits), listing) in folders.into_iter().zip(admits).zip(listings) {
            match check(&folder_info.top, &folder, listing) {
                Ok(listing) => scanner.visit(&folder, admits, listing)?,
                Err(why) if folder.is_top() => return Err(io::Error::other(why.reason())),
                Err(why) => drop(scanner.scan.unread.insert(folder, why)),
            }
        }
    }
    let mut scan = scanner.scan;
    scan.files
        .sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
    scan.files.dedup_by(|(one, _), (other, _)| one == other);
    let LeftOut {
        ignored,
        withheld,
        hidden,
        special,
        no_history,
    } = &mut scan.left_out;
    *no_history = folder_info.no_history;
    for paths in [ignored, withheld, hidden, special] {
        paths.sort();
    }
    Ok(scan)
}

/// Returns a folder's listing if it is within the limits.
pub(super) fn check(
    top: &Path,
    folder: &RelPath,
    listing: Option<Listing>,
) -> Result<Listing, Unread> {
    let listing = listing.ok_or(Unread::Forbidden)?;
    let room = MAX_PATH.saturating_sub(top.as_os_str().len() + folder.bytes().len() + 2);
    if !listing.is_empty() && folder.lineage().count() >= MAX_DEPTH {
        Err(Unread::TooDeep)
    } else if listing.iter().any(|(name, _)| name.len() > room) {
        Err(Unread::TooLong)
    } else {
        Ok(listing)
    }
}

pub(super) fn has(listing: &Listing, wanted: &str) -> bool {
    listing.iter().any(|(name, _)| name == wanted.as_bytes())
}

/// Says whether a folder holds only what a package manager or a build has made.
pub(super) fn is_dependency_folder(folder: &RelPath, listing: &Listing) -> bool {
    TABLE.generated.is_name(folder.name())
        || TABLE.generated.marks.iter().any(|mark| has(listing, mark))
}

impl Scanner<'_> {
    fn visit(&mut self, folder: &RelPath, mut admits: Admits, listing: Listing) -> io::Result<()> {
        if !folder.is_top() && matches!(admits, Admits::ByRules(_)) {
            if is_dependency_folder(folder, &listing) && !self.is_vendored(folder)? {
                self.scan.dependencies.insert(folder.clone());
                if matches!(self.purpose, Purpose::Work { .. }) {
                    return Ok(());
                }
            }
            // A git directory under another name, such as a backup, has credentials and stashes.
            let is_git_dir = ["HEAD", "objects", "refs"]
                .iter()
                .all(|name| has(&listing, name));
            if is_git_dir && matches!(self.purpose, Purpose::Source { .. }) {
                self.scan.left_out.ignored.push(folder.clone());
                admits = Admits::Exceptions(Reason::Ignored);
            }
        }
        if !folder.is_top() && has(&listing, ".git") {
            self.scan.repositories.push(folder.clone());
            if let Admits::ByRules(rules) = &mut admits {
                *rules = self.tree.rules_in_repository(folder, rules)?;
                self.indexes.insert(folder.clone(), None);
            }
        }
        if let Admits::ByRules(rules) = &mut admits {
            self.add_rules(rules, folder, &listing)?;
        }

        let mut absolute = self.folder_info.top.join(folder.as_path());
        for (name, stat) in listing {
            if link::is_partial(&name) {
                self.scan.untidy.push(folder.clone());
            }
            let Some(path) = folder.child(&name) else {
                continue;
            };
            absolute.push(path.as_path().file_name().unwrap_or_default());
            self.consider(path, &absolute, stat, &admits)?;
            absolute.pop();
        }
        Ok(())
    }

    fn consider(
        &mut self,
        path: RelPath,
        absolute: &Path,
        stat: Stat,
        admits: &Admits,
    ) -> io::Result<()> {
        if self.folder_info.hidden.contains(&path) {
            self.scan.left_out.hidden.push(path);
            return Ok(());
        }
        let is_withheld =
            matches!(self.purpose, Purpose::Source { withheld } if withheld.contains(&path));
        let reason = match admits {
            Admits::ByRules(rules) if rules.ignores(absolute, stat.is_folder()) => Reason::Ignored,
            Admits::ByRules(_) if is_withheld => Reason::Withheld,
            Admits::Exceptions(reason) => *reason,
            Admits::ByRules(_) => return self.admit(path, stat, admits.clone()),
            Admits::All => return self.include(path, stat),
        };
        let is_outermost = matches!(admits, Admits::ByRules(_));
        if !stat.is_folder()
            && !self.is_named(&path, absolute, false)
            && self.is_exception(&path)?
        {
            return self.admit(path, stat, Admits::All);
        }
        if reason == Reason::Ignored && is_outermost {
            self.scan.left_out.ignored.push(path.clone());
            self.scan.ignored.push((path.clone(), stat));
        }
        if self.is_named(&path, absolute, stat.is_folder()) {
            self.include(path, stat)
        } else if stat.is_folder() && self.has_exception_below(&path, absolute)? {
            self.admit(path, stat, Admits::Exceptions(reason))
        } else {
            self.scan
                .left_out
                .withheld
                .extend((reason == Reason::Withheld).then_some(path));
            Ok(())
        }
    }

    fn include(&mut self, path: RelPath, stat: Stat) -> io::Result<()> {
        if stat.kind().is_some() && !self.is_tracked(&path)? {
            self.scan.included.insert(path.clone());
        }
        self.admit(path, stat, Admits::All)
    }

    /// Lists a file, or queues a folder whose entries are then judged by `admits`.
    fn admit(&mut self, path: RelPath, stat: Stat, admits: Admits) -> io::Result<()> {
        self.count += 1;
        if self.count > MAX_FILES {
            let message = format!("it holds more than {MAX_FILES} files, the limit of a copy");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        match stat.shape {
            Shape::Leaf(_) => self.scan.files.push((path, stat)),
            Shape::Other => self.scan.left_out.special.push(path),
            Shape::Folder => {
                if stat.mode != USUAL_FOLDER_MODE {
                    self.scan.folder_modes.insert(path.clone(), stat.mode);
                }
                self.queue.push((path, admits));
            }
        }
        Ok(())
    }

    fn is_named(&self, path: &RelPath, absolute: &Path, is_folder: bool) -> bool {
        match self.purpose {
            Purpose::Source { .. } => self.folder_info.include.ignores(absolute, is_folder),
            Purpose::Work { named, .. } => named.contains(path),
        }
    }

    /// Says whether a file that would be left out is listed all the same.
    fn is_exception(&mut self, path: &RelPath) -> io::Result<bool> {
        let is_known =
            matches!(self.purpose, Purpose::Work { known, .. } if known.get(path).is_some());
        Ok(is_known || self.is_tracked(path)?)
    }

    fn has_exception_below(&mut self, folder: &RelPath, absolute: &Path) -> io::Result<bool> {
        let is_wanted = match self.purpose {
            Purpose::Source { .. } => self.folder_info.include.names_path_below(absolute),
            Purpose::Work { known, named, .. } => {
                known.below(folder).next().is_some()
                    || named.iter().any(|path| path.is_within(folder))
            }
        };
        Ok(is_wanted || self.has_tracked_below(folder)?)
    }

    /// Says whether a dependency folder is source to the person, as a vendored one is.
    fn is_vendored(&mut self, folder: &RelPath) -> io::Result<bool> {
        match self.purpose {
            Purpose::Work { named, .. } if named.iter().any(|path| path.is_within(folder)) => {
                Ok(true)
            }
            // The agent's own index has such a folder after any `git add --all`.
            Purpose::Work {
                known,
                untracked_dependencies: Some(untracked),
                ..
            } => Ok(!untracked.contains(folder) && known.below(folder).next().is_some()),
            _ => self.has_tracked_below(folder),
        }
    }

    fn is_tracked(&mut self, path: &RelPath) -> io::Result<bool> {
        self.any_index(path, |index| index.binary_search(path).is_ok())
    }

    fn has_tracked_below(&mut self, folder: &RelPath) -> io::Result<bool> {
        self.any_index(folder, |index| folder.has_below(index, |path| path))
    }

    /// Says whether `test` holds for the index of a repository around `path`.
    fn any_index(&mut self, path: &RelPath, test: impl Fn(&[RelPath]) -> bool) -> io::Result<bool> {
        for folder in path.parents().chain([RelPath::default()]) {
            let index = match self.indexes.get_mut(&folder) {
                None => continue,
                Some(Some(index)) => index,
                Some(unread) => unread.insert(self.tree.tracked(&folder)?),
            };
            if test(index) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Adds the rules of a folder's own file. In an agent's work, one that is past the limits hides
    /// nothing. In what goes into a copy it is an error, since secrets could go in otherwise.
    fn add_rules(
        &mut self,
        rules: &mut Rules,
        folder: &RelPath,
        listing: &Listing,
    ) -> io::Result<()> {
        let is_rule_file = |(name, stat): &&(Vec<u8>, Stat)| {
            name == ignore::FILE.as_bytes() && stat.kind().is_some_and(FileKind::is_regular)
        };
        let Some((name, stat)) = listing.iter().find(is_rule_file) else {
            return Ok(());
        };
        let Some(path) = folder.child(name) else {
            return Ok(());
        };
        let limit = ignore::MAX_FILE.min(self.room_for_rules);
        let mut text = Vec::new();
        let mut problem = None;
        if stat.size > limit {
            problem = Some(format!("{path} is larger than {} MiB", limit >> 20));
        } else {
            self.tree.read(&[(path.clone(), *stat)], &mut |_, opened| {
                match opened {
                    Opened::File(_, _, content) => {
                        io::copy(&mut io::Read::take(content, limit), &mut text)?;
                    }
                    Opened::Forbidden => problem = Some(format!("{path} cannot be read")),
                    Opened::Absent => {}
                }
                Ok(())
            })?;
        }
        self.room_for_rules -= text.len() as u64;

        let added = match problem {
            Some(problem) => Err(io::Error::other(problem)),
            None => rules.with(&self.folder_info.top.join(folder.as_path()), &text),
        };
        match (added, self.purpose) {
            (Ok(more), _) => *rules = more,
            (Err(error), Purpose::Source { .. }) => return Err(error),
            (Err(_), Purpose::Work { .. }) => {}
        }
        Ok(())
    }
}

#[cfg(test)]
#[path = "scan_tests.rs"]
mod tests;
