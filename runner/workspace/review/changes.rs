//! The agent's work in a workspace, or in one turn.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use crate::workspace::fs::{RelPath, folded};
use crate::workspace::git::refs::Checkout;
use crate::workspace::store::{BlobId, Blobs, Deltas, Entry, Overlay, Version};
use crate::workspace::worktree::{FolderInfo, IgnoredFiles, Unread};

pub struct Changes {
    /// The person's folder.
    pub top: PathBuf,
    pub list: Vec<Change>,
    /// What may be work and cannot be compared.
    pub unread: BTreeMap<RelPath, Unread>,
    /// The applied files in which the person has since changed the agent's lines.
    pub reworked: Vec<RelPath>,
    /// A phrase for each piece of work that is no changed file, such as a stash.
    pub other_work: Vec<String>,
    /// The ignored files that the agent has made or changed.
    pub ignored: BTreeMap<RelPath, IgnoredFiles>,
    pub other_branch: Option<OtherBranch>,
    pub blobs: Arc<Blobs>,
    /// The length of an object's id in the folder's repository.
    pub(super) hash_length: usize,
    /// Git takes the paths of a patch from the top of the repository, which may be above.
    pub(super) prefix: RelPath,
}

/// The person is on another branch than the one that the work was done on.
#[derive(Debug, Clone)]
pub struct OtherBranch {
    pub work: Checkout,
    pub folder: Checkout,
}

#[derive(Debug, Clone)]
pub struct Change {
    pub path: RelPath,
    /// The version that the agent started from.
    pub old: Version,
    /// The agent's version.
    pub new: Version,
    /// The person's file, as it is now.
    pub in_folder: Version,
    /// What an apply writes: the agent's version, with the person's later edits merged in.
    pub result: Version,
    /// Where they conflict, both versions with markers.
    pub marked: Option<Entry>,
    /// Why it cannot be applied as it is.
    pub conflict: Option<Conflict>,
    /// If this is half of a rename, the path of the other half.
    pub twin: Option<RelPath>,
    /// Why only the command line applies it.
    pub flag: Option<&'static str>,
    /// Whether the person was offered this very change, and kept it for later.
    pub is_declined: bool,
    /// What the folder and the workspace had in common when it was found.
    pub common: Version,
    /// Whether the person's commit has it in LFS.
    pub(super) is_in_lfs: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conflict {
    ChangedToo,
    InTheWay,
    RevertsYourWork,
    /// The agent has not resolved what an update marked.
    Unresolved,
}

impl Conflict {
    pub fn reason(self) -> &'static str {
        match self {
            Self::ChangedToo => "you changed it too",
            Self::InTheWay => "something of yours is in its way",
            Self::RevertsYourWork => "it undoes work of yours",
            Self::Unresolved => "it still has conflict markers from an update",
        }
    }
}

impl OtherBranch {
    /// Returns both branches, if the person has left the branch of `work`.
    pub fn find(work: Option<&Checkout>, folder_info: &FolderInfo) -> Option<Self> {
        let work = work.filter(|work| work.is_left_by(&folder_info.refs))?;
        Some(Self {
            work: work.clone(),
            folder: folder_info.checkout()?,
        })
    }
}

impl Change {
    pub fn new(path: RelPath, old: Version, new: Version) -> Self {
        Self {
            path,
            old,
            new,
            in_folder: old,
            result: new,
            marked: None,
            conflict: None,
            twin: None,
            flag: None,
            is_declined: false,
            common: old,
            is_in_lfs: false,
        }
    }

    /// Says whether this is the old name of a renamed file. A rename is shown once, under its new
    /// name.
    pub fn is_old_name(&self) -> bool {
        self.new.is_none() && self.twin.is_some()
    }

    /// Says whether the person's later edits are merged into it.
    pub fn is_merged(&self) -> bool {
        self.conflict.is_none() && self.result != self.new
    }

    /// Returns why it is not applied without the command line, if it is not.
    pub fn obstacle(&self) -> Option<&'static str> {
        self.conflict.map(Conflict::reason).or(self.flag)
    }
}

impl Changes {
    pub fn none(folder_info: &FolderInfo, blobs: Arc<Blobs>) -> Self {
        Self {
            top: folder_info.top.clone(),
            list: Vec::new(),
            unread: BTreeMap::new(),
            reworked: Vec::new(),
            other_work: Vec::new(),
            ignored: BTreeMap::new(),
            other_branch: None,
            blobs,
            hash_length: folder_info
                .repository
                .as_ref()
                .map_or(20, |carried| carried.hash_length),
            prefix: folder_info.prefix.clone(),
        }
    }

    /// Returns what one operation changed.
    pub fn of_deltas(deltas: Deltas, folder_info: &FolderInfo, blobs: Arc<Blobs>) -> Self {
        let mut changes = Self::none(folder_info, blobs);
        for (path, delta) in deltas {
            let mut entries = delta.before.iter().chain(&delta.after);
            if entries.all(|entry| changes.blobs.has(&entry.blob)) {
                changes
                    .list
                    .push(Change::new(path, delta.before, delta.after));
            } else {
                changes.unread.insert(path, Unread::NotKept);
            }
        }
        changes.pair_renames();
        changes
    }

    pub(super) fn pair_renames(&mut self) {
        let empty = BlobId::of(b"");
        // Empty files are all alike, so only a name that differs in case alone pairs them.
        let key = |change: &Change, entry: Entry| {
            (
                entry.kind,
                entry.blob,
                (entry.blob == empty).then(|| folded(change.path.bytes())),
            )
        };
        let mut sources: HashMap<_, Vec<usize>> = HashMap::new();
        for (position, change) in self.list.iter().enumerate().rev() {
            if let (Some(old), None, None) = (change.old, change.new, change.conflict) {
                sources.entry(key(change, old)).or_default().push(position);
            }
        }
        for to in 0..self.list.len() {
            let change = &self.list[to];
            if let (None, Some(new), None) = (change.old, change.new, change.conflict)
                && let Some(from) = sources.get_mut(&key(change, new)).and_then(Vec::pop)
            {
                self.pair(from, to);
            }
        }
    }

    /// Makes two changes the halves of a rename, which are applied together or not at all.
    fn pair(&mut self, from: usize, to: usize) {
        let [from, to] = self
            .list
            .get_disjoint_mut([from, to])
            .expect("they are two changes");
        if let (Some(old), Some(result)) = (from.in_folder, &mut to.result) {
            result.mode &= old.mode | 0o700;
        }
        from.twin = Some(to.path.clone());
        to.twin = Some(from.path.clone());
        from.flag = to.flag.or(from.flag);
        to.flag = from.flag;
        from.is_declined |= to.is_declined;
        to.is_declined = from.is_declined;
    }

    /// Turns these into the changes that lead from the result of `other` to their own. Both are
    /// changes to one folder.
    pub fn set_against(&mut self, other: Self) {
        let own = self
            .list
            .drain(..)
            .map(|change| (change.path, (change.old, change.new)));
        let mut sides: BTreeMap<_, _> = own.collect();
        for change in other.list {
            sides.entry(change.path).or_insert((None, change.old)).0 = change.new;
        }
        sides.retain(|_, (old, new)| old != new);
        self.list = sides
            .into_iter()
            .map(|(path, (old, new))| Change::new(path, old, new))
            .collect();
        self.unread.extend(other.unread);
        self.other_work.clear();
        self.ignored.clear();
        self.other_branch = None;
        self.pair_renames();
    }

    /// Lists one for each change, and one for both halves of a rename.
    pub fn shown(&self) -> impl Iterator<Item = &Change> {
        self.list.iter().filter(|change| !change.is_old_name())
    }

    /// Returns the agent's version of each path.
    pub fn versions(&self) -> Overlay {
        self.list
            .iter()
            .map(|change| (change.path.clone(), change.new))
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.unread.is_empty()
    }

    /// Returns how many a person would count.
    pub fn count(&self) -> usize {
        self.shown().count() + self.unread.len()
    }

    /// Returns one of `paths` that has no change at or below it.
    pub fn lacks<'a>(&self, paths: &'a [RelPath]) -> Option<&'a RelPath> {
        let changed = || {
            self.list
                .iter()
                .map(|change| &change.path)
                .chain(self.unread.keys())
        };
        paths
            .iter()
            .find(|path| !changed().any(|own| own.is_within(path)))
    }

    /// Keeps the changes at or below `paths`, or all if there are none.
    pub fn select(&mut self, paths: &[RelPath]) {
        let is_meant =
            |own: &RelPath| paths.is_empty() || paths.iter().any(|path| own.is_within(path));
        self.list
            .retain(|change| change.twin.iter().chain([&change.path]).any(is_meant));
        self.unread.retain(|path, _| is_meant(path));
        self.ignored.retain(|path, _| is_meant(path));
    }
}
