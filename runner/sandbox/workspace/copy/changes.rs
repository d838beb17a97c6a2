//! The agent's work in a copy: what differs from what the folder and the copy had in common.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;

use super::beneath::{Beneath, Shape};
use super::flags;
use super::ledger::{Kind, Ledger, Seen, UNKNOWN, Version, version_of};
use super::look::Sight;
use super::merge::Merged;
use super::path::{CheckedPath, folded};
use super::scan::Unread;
use super::spelling::Spelling;
use super::spool::{Content, Spool};
use crate::link::Files;

pub const CHANGED_TOO: &str = "you changed it too";
pub const IN_THE_WAY: &str = "something of yours is in its way";
const YOURS_IS_FORBIDDEN: &str = "the permissions of your own file forbid reading it";

pub struct Changes {
    /// The person's folder.
    pub top: PathBuf,
    pub list: Vec<Change>,
    /// What may be work and cannot be compared, each with the reason.
    pub unread: Unread,
    /// A phrase for each piece of work that is no changed file, such as a stash.
    pub other_work: Vec<String>,
    /// The permissions of each folder in the copy that others may not read.
    pub(super) private_folders: BTreeMap<CheckedPath, u32>,
    /// The length of an object's id in the folder's repository.
    pub(super) hash_length: usize,
    /// Git takes the paths of a patch from the top of the repository, which may be above.
    pub(super) prefix: Option<CheckedPath>,
    pub(in super::super) spool: Spool,
}

#[derive(Debug, Clone)]
pub struct Change {
    pub path: CheckedPath,
    /// The host's file, as it is now.
    pub old: Option<Content>,
    /// The agent's, with the person's later edits merged in. `None` for a deletion.
    pub new: Option<Content>,
    /// Whether there were such edits.
    pub is_merged: bool,
    /// Whether the person's file has work that they have not committed.
    pub has_own_work: bool,
    /// Where they conflict, both versions with markers.
    pub(super) marked: Option<Content>,
    /// The copy's own file.
    pub(super) in_copy: Option<Seen>,
    /// What the folder and the copy have in common once it is applied, if that is known.
    pub(super) common: Common,
    /// If this is half of a rename, the path of the other half.
    pub twin: Option<CheckedPath>,
    /// Why only the command line applies it.
    pub flag: Option<&'static str>,
    /// Why it cannot be applied as it is.
    pub conflict: Option<&'static str>,
    /// Whether the person was offered this very change, and kept it for later.
    pub is_declined: bool,
    /// The hunks that the ledger's [`super::ledger::AppliedWork`] will record.
    pub(super) own_hunks: Vec<u64>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Common {
    /// The copy's own file.
    All,
    /// What is applied, which is only some of the hunks.
    Part,
    Unknown,
}

impl Change {
    pub(in super::super) fn new(
        path: CheckedPath,
        old: Option<Content>,
        new: Option<Content>,
    ) -> Self {
        Self {
            path,
            old,
            new,
            is_merged: false,
            has_own_work: false,
            marked: None,
            in_copy: new.map(|new| new.seen(UNKNOWN)),
            common: Common::All,
            twin: None,
            flag: None,
            conflict: None,
            is_declined: false,
            own_hunks: Vec::new(),
        }
    }

    /// The version that the copy has.
    pub fn version(&self) -> Option<Version> {
        self.in_copy.map(|seen| seen.version)
    }

    /// Notes that it is no longer the agent's own work.
    pub(super) fn settle(&self, ledger: &mut Ledger) {
        let common = match self.common {
            Common::All => self.in_copy,
            Common::Part => self.new.map(|part| part.seen(UNKNOWN)),
            Common::Unknown => return,
        };
        ledger.settle(
            &self.path,
            version_of(common),
            common.map_or(UNKNOWN, |it| it.stamp),
        );
    }

    /// A rename is shown once, under its new name.
    pub fn is_old_name(&self) -> bool {
        self.new.is_none() && self.twin.is_some()
    }
}

impl Changes {
    pub(in super::super) fn none(top: PathBuf, spool: Spool) -> Self {
        let (unread, private_folders) = (Unread::new(), BTreeMap::new());
        Self {
            top,
            list: Vec::new(),
            unread,
            other_work: Vec::new(),
            private_folders,
            hash_length: 20,
            prefix: None,
            spool,
        }
    }

    /// Lists the work that a look has found. What the snapshots lack of it is fetched again.
    pub(super) async fn list(
        &mut self,
        sight: &Sight,
        ledger: &Ledger,
        files: &mut Files,
    ) -> io::Result<()> {
        (self.unread, self.private_folders) = (sight.unread.clone(), sight.private_folders.clone());
        self.hash_length = sight
            .outline
            .history
            .as_ref()
            .map_or(20, |it| it.hash_length);
        self.prefix.clone_from(&sight.outline.prefix);
        let mut missing = Vec::new();
        for (path, in_copy) in sight.work(ledger) {
            match in_copy.map(|seen| self.spool.kept(seen)) {
                Some(None) => missing.extend(sight.listing.get_key_value(path)),
                new => self.list.push(Change {
                    in_copy,
                    ..Change::new(path.clone(), None, new.flatten())
                }),
            }
        }
        let fetched = self
            .spool
            .fetch(files, &self.top, missing, &mut self.unread)
            .await?;
        self.list.extend(fetched.into_iter().map(|(path, new)| {
            let in_copy = Some(new.seen(sight.listing[&path].stamp));
            Change {
                in_copy,
                ..Change::new(path, None, Some(new))
            }
        }));
        Ok(())
    }

    /// Sets each path against the host's file. Those that turn out the same are settled.
    pub(super) fn compare(&mut self, ledger: &mut Ledger) -> io::Result<()> {
        let (mut host, mut spelling) = (Beneath::open(&self.top)?, Spelling::default());
        for mut change in std::mem::take(&mut self.list) {
            let base = ledger.base(&change.path);
            let mut on_host = base;
            if change.version() != base {
                change.old = match self.read_from_host(&mut host, &mut spelling, &change.path) {
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        self.unread.insert(change.path, YOURS_IS_FORBIDDEN);
                        continue;
                    }
                    old => old.map_err(|it| io::Error::other(format!("{}: {it}", change.path)))?,
                };
                on_host = change.old.map(|content| content.version);
            }
            if on_host != base && on_host != change.version() {
                self.merge(&mut change, base)?;
            }
            if change.new.map(|new| new.version) == on_host {
                ledger.note_taken(&change.path, change.version());
                change.settle(ledger);
                continue;
            }
            change.is_declined = ledger.declined.get(&change.path) == Some(&change.version());
            change.flag = flags::of_path(&change.path);
            if let Some(link) = change.new.filter(|new| new.version.kind == Kind::Link) {
                let target = self.spool.read(&link)?;
                if flags::points_outside(&self.top, &change.path, &target) {
                    change.flag = Some("a link that points outside the folder");
                }
            }
            self.list.push(change);
        }
        self.list.sort_by(|a, b| a.path.cmp(&b.path));
        self.find_obstacles(&mut host, &mut spelling)?;
        self.pair_renames();
        Ok(())
    }

    fn merge(&mut self, change: &mut Change, base: Option<Version>) -> io::Result<()> {
        let base = base.and_then(|version| {
            self.spool.kept(Seen {
                version,
                ..Seen::default()
            })
        });
        let merged = change
            .old
            .zip(change.new)
            .map(|(old, new)| self.spool.merge(base, old, new));
        match merged.transpose()? {
            Some(Merged::Clean(merged)) => (change.new, change.is_merged) = (Some(merged), true),
            Some(Merged::Marked(marked)) => {
                (change.marked, change.conflict) = (Some(marked), Some(CHANGED_TOO))
            }
            Some(Merged::Impossible) | None => change.conflict = Some(CHANGED_TOO),
        }
        Ok(())
    }

    /// A file that the host spells otherwise is another file, as it is in the copy.
    fn read_from_host(
        &mut self,
        host: &mut Beneath,
        spelling: &mut Spelling,
        path: &CheckedPath,
    ) -> io::Result<Option<Content>> {
        match host.read(path.as_path())? {
            Some((kind, about, mut content)) if spelling.of(host, path)? == *path => self
                .spool
                .add(kind, about.permissions(), &mut content)
                .map(Some),
            _ => Ok(None),
        }
    }

    fn find_obstacles(&mut self, host: &mut Beneath, spelling: &mut Spelling) -> io::Result<()> {
        let deleted = self
            .list
            .iter()
            .filter(|it| it.new.is_none() && it.conflict.is_none());
        let deleted: BTreeSet<_> = deleted.map(|change| change.path.clone()).collect();
        for change in self
            .list
            .iter_mut()
            .filter(|it| it.new.is_some() && it.old.is_none())
        {
            if is_obstructed(host, spelling, &change.path, &deleted)? {
                change.conflict = Some(IN_THE_WAY);
            }
        }
        Ok(())
    }

    pub(in super::super) fn pair_renames(&mut self) {
        // Empty files are all alike, so only a name that differs in case alone pairs them.
        let key = |change: &Change, content: Content| {
            let name = (content.size == 0).then(|| folded(change.path.bytes()));
            (content.version.kind.mode(), content.version.sha256, name)
        };
        let mut sources: HashMap<_, Vec<usize>> = HashMap::new();
        for (index, change) in self.list.iter().enumerate().rev() {
            if let (Some(old), None, None) = (change.old, change.new, change.conflict) {
                sources.entry(key(change, old)).or_default().push(index);
            }
        }
        for to in 0..self.list.len() {
            let change = &self.list[to];
            if let (None, Some(new), None) = (change.old, change.new, change.conflict)
                && let Some(from) = sources.get_mut(&key(change, new)).and_then(Vec::pop)
            {
                // The halves are applied together, or not at all.
                let flag = change.flag.or(self.list[from].flag);
                let is_declined = change.is_declined || self.list[from].is_declined;
                let mode = self.list[from].old.map_or(new.mode, |old| old.mode | 0o700) & new.mode;
                self.list[to].new.iter_mut().for_each(|new| new.mode = mode);
                for (one, other) in [(to, from), (from, to)] {
                    self.list[one].twin = Some(self.list[other].path.clone());
                    (self.list[one].flag, self.list[one].is_declined) = (flag, is_declined);
                }
            }
        }
    }

    /// Turns these into the changes that lead from the result of `other` to their own. Both are
    /// changes to one folder.
    pub fn set_against(&mut self, other: Self) -> io::Result<()> {
        let mut sides: BTreeMap<_, _> = self
            .list
            .drain(..)
            .map(|it| (it.path, [it.old, it.new]))
            .collect();
        for change in &other.list {
            let mut take = |content: Option<Content>| {
                content
                    .map(|it| {
                        self.spool
                            .add(it.version.kind, it.mode, &mut other.spool.open(&it))
                    })
                    .transpose()
            };
            let [theirs, host] = [take(change.new)?, take(change.old)?];
            sides.entry(change.path.clone()).or_insert([None, host])[0] = theirs;
        }
        sides.retain(|_, [old, new]| old.map(|it| it.version) != new.map(|it| it.version));
        self.list = sides
            .into_iter()
            .map(|(path, [old, new])| Change::new(path, old, new))
            .collect();
        self.unread.extend(other.unread);
        self.other_work.clear();
        self.pair_renames();
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.unread.is_empty()
    }

    /// How many a person would count.
    pub fn count(&self) -> usize {
        self.shown().count() + self.unread.len()
    }

    /// Keeps the changes at or below `paths`, or all if there are none. Returns a path that has
    /// none.
    pub fn select<'a>(&mut self, paths: &'a [CheckedPath]) -> Result<(), &'a CheckedPath> {
        let is_meant = |change: &Change, path| {
            change
                .twin
                .iter()
                .chain([&change.path])
                .any(|own| own.is_within(path))
        };
        let has_any = |path| {
            self.list.iter().any(|it| is_meant(it, path))
                || self.unread.keys().any(|it| it.is_within(path))
        };
        if let Some(stray) = paths.iter().find(|path| !has_any(path)) {
            return Err(stray);
        }
        if !paths.is_empty() {
            self.list
                .retain(|it| paths.iter().any(|path| is_meant(it, path)));
            self.unread
                .retain(|it, _| paths.iter().any(|path| it.is_within(path)));
        }
        Ok(())
    }
}

/// Whether a link or a file stands where a folder must be, or anything else where the file must.
fn is_obstructed(
    host: &mut Beneath,
    spelling: &mut Spelling,
    path: &CheckedPath,
    deleted: &BTreeSet<CheckedPath>,
) -> io::Result<bool> {
    for parent in path.parents() {
        if host
            .about(parent.as_path())?
            .is_some_and(|about| about.shape != Shape::Folder)
        {
            return Ok(!deleted.contains(&spelling.of(host, &parent)?));
        }
    }
    if host.about(path.as_path())?.is_none() {
        return Ok(false);
    }
    let spelled = spelling.of(host, path)?;
    outlasts(host, &spelled, deleted)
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
                if path
                    .child(&name)
                    .map_or(Ok(true), |child| outlasts(host, &child, deleted))?
                {
                    return Ok(true);
                }
            }
            Ok(false)
        }
    }
}
