//! What is known of one workspace: its files, its bases, and what has been said of its changes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::{Deserialize, Serialize};

use super::operation::{Side, Status};
use super::origin::{Origin, Rebase};
use crate::workspace::fs::RelPath;
use crate::workspace::git::GitState;
use crate::workspace::git::Staging;
use crate::workspace::git::refs::{Checkout, RefDeltas};
use crate::workspace::store::{
    BlobId, Blobs, Delta, FolderModes, Overlay, StoredSnapshot, Tree, Version,
};
use crate::workspace::worktree::{Edit, IgnoredOutput, Unread};

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    pub stage: Stage,
    /// The workspace's files at its last snapshot.
    pub(super) files: StoredSnapshot,
    /// The bases of each path whose file differs from one of them.
    pub(super) work: BTreeMap<RelPath, Bases>,
    /// How many changes had not been applied when this was saved.
    pub unapplied: usize,
    pub origin: Origin,
    pub findings: Findings,
    pub git: GitState,
    /// The files that git ignores and that are followed all the same. They are no changes.
    pub included: BTreeSet<RelPath>,
    /// The dependency folders that went in although the person's git does not track them.
    pub untracked_dependencies: BTreeSet<RelPath>,
    /// What was applied of each file in which the person has since rewritten the agent's lines.
    pub reworked: Tree,
    /// The files into which an update has written the markers of a conflict.
    pub marked: BTreeSet<RelPath>,
    /// The changes that `diff` last showed.
    pub shown: Overlay,
    /// The changes that the person kept for later, or took back out of the folder.
    pub declined: Overlay,
    pub news: News,
    pub live: LiveState,
    /// The journal of an operation that has not been finished.
    pub pending: Option<Pending>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Nothing is known. A volume may hold work, and is compared with the folder afresh.
    #[default]
    Unknown,
    /// The first copy is unfinished. No agent has had it, so it holds no work.
    Filling,
    Ready,
}

/// What a path's changes count from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bases {
    /// The person's version, with nothing of the agent's.
    pub base: Version,
    /// What the folder and the workspace last had in common: the base with what has been applied.
    pub common: Version,
}

/// What the last snapshot found besides files.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Findings {
    pub unread: BTreeMap<RelPath, Unread>,
    pub dependencies: BTreeSet<RelPath>,
    pub ignored: IgnoredOutput,
    /// The folders below the top that have a `.git`.
    pub repositories: Vec<RelPath>,
    pub folder_modes: FolderModes,
}

/// What only a live workspace has.
#[derive(Default, Serialize, Deserialize)]
pub struct LiveState {
    /// The folder's files at the last scan.
    pub(super) folder: StoredSnapshot,
    /// The folders that both sides have although they held no file.
    pub empty_folders: BTreeSet<RelPath>,
    /// The person's paths that are too large to mirror.
    pub bulk: BTreeSet<RelPath>,
    /// The person's folders that have a `.git`.
    pub repositories: BTreeSet<RelPath>,
    /// The dependency folders that the workspace has had, each with whether its copy was finished.
    pub seeded: BTreeMap<RelPath, bool>,
    /// The folders of the volume that have been given to the machine's user, to mount on.
    pub given: BTreeSet<RelPath>,
    /// Whether the agent's git holds commits that have not come back.
    pub has_git_work: bool,
}

/// What the agent has to be told with its next prompt.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct News {
    /// The files that an undo has put back.
    pub undone: BTreeSet<RelPath>,
    pub has_undone_commits: bool,
    /// The files that an update has changed.
    pub updated: BTreeSet<RelPath>,
    /// Those among them that have the markers of a conflict.
    pub marked: BTreeSet<RelPath>,
}

/// All that an operation is about to write. It is on disk before the first byte is.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Pending {
    /// The operation that gets its effects. A sync is not logged.
    pub operation: Option<u64>,
    pub steps: Vec<Step>,
    /// Paths of the volume that cannot be read, and are removed first.
    pub purges: Vec<RelPath>,
    pub refs: BTreeMap<Side, RefDeltas>,
    /// It is for the person's checkout, once the refs have moved.
    pub staging: Option<Staging>,
    pub status: Option<Delta<Status>>,
    pub rebase: Option<Rebase>,
    pub folder_modes: BTreeMap<Side, FolderModes>,
    /// Whether it puts back what was there, with the very same permissions.
    pub is_restore: bool,
    /// Whether the folder gets either all of its steps or none.
    pub is_all_or_nothing: bool,
    /// Whether it is a live folder's own. It then leaves empty folders, and logs no bases.
    pub is_mirror: bool,
    /// What the person had checked out. On another branch nothing more is written to the folder.
    pub checkout: Option<Checkout>,
}

/// One edit, and the bases that its path has once it is made.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub side: Side,
    pub edit: Edit,
    pub bases: Option<Bases>,
}

impl Bases {
    pub fn both(version: Version) -> Self {
        Self {
            base: version,
            common: version,
        }
    }
}

impl State {
    /// Remembers the paths of these steps, if the agent's commits or index may hold earlier
    /// versions there.
    pub fn note_replaced(&mut self, steps: &[Step]) {
        if self.git.own.is_empty() && !self.git.has_staged {
            self.origin.replaced.clear();
        } else {
            let paths = steps.iter().map(|step| step.edit.path.clone());
            self.origin.replaced.extend(paths);
        }
    }

    pub fn at(stage: Stage) -> Self {
        Self {
            stage,
            ..Self::default()
        }
    }

    /// Says roughly whether the workspace has more than this many files.
    pub fn is_larger_than(&self, files: usize) -> bool {
        self.files.rough_count() > files
    }

    /// Lists all the contents that it needs.
    pub(super) fn needs(self, blobs: &Blobs) -> io::Result<Vec<BlobId>> {
        let mut needed: Vec<_> = self.blob_ids().collect();
        for snapshot in [self.files, self.live.folder] {
            needed.extend(snapshot.load(blobs)?.blob_ids());
        }
        Ok(needed)
    }

    /// Lists the contents that it needs, besides those of its snapshots.
    fn blob_ids(&self) -> impl Iterator<Item = BlobId> {
        let steps = self.pending.iter().flat_map(|pending| &pending.steps);
        let bases = self
            .work
            .values()
            .chain(steps.clone().flat_map(|step| &step.bases));
        let edited = steps.flat_map(|step| [step.edit.expected, step.edit.new]);
        let versions = bases
            .flat_map(|bases| [bases.base, bases.common])
            .chain(edited);
        versions
            .flatten()
            .chain(self.reworked.values().copied())
            .map(|entry| entry.blob)
    }
}
