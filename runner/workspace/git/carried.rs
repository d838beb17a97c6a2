//! The host's repository, as a copy has it: objects, refs, the index and the settings that are
//! safe.
//!
//! Hooks, reflogs and the stash stay out, and so do the objects that only they reach.

use std::io;
use std::path::{Path, PathBuf};

use super::{Repository, Snapshot, View, index_file, refs, subfolder};
use crate::workspace::fs::RelPath;

/// A copy's ref for the commit that the person had checked out at the last sync.
pub const HOST_REF: &str = "refs/acp-runner/host";

const NOTES: &str = "refs/notes/";
/// The refs that go in. Tools keep stashes, backups and snapshots of untracked files under others.
const CARRIED: [&str; 5] = [
    refs::BRANCHES,
    "refs/tags/",
    "refs/remotes/",
    NOTES,
    "refs/replace/",
];

/// The repository that a folder is in.
#[derive(Clone)]
pub struct Carried {
    pub repository: Repository,
    pub view: View,
    pub hash_length: usize,
    /// The folder's path in it. A copy gets no content from outside that.
    pub prefix: RelPath,
}

impl Carried {
    /// Returns the repository as a git directory at `directory` should have it.
    pub fn snapshot(&self, directory: &Path) -> io::Result<Snapshot> {
        let mut snapshot =
            Snapshot::of_folder(&self.repository, &self.prefix, &self.view, directory)?;
        let commit = refs::commit(&snapshot.refs).cloned();
        let is_carried = |name: &str| CARRIED.iter().any(|start| name.starts_with(start));
        snapshot
            .refs
            .retain(|name, _| name == refs::HEAD || is_carried(name));
        if !self.prefix.is_top() {
            // A note is a file outside the folder, and `git log` fails where it lacks one.
            snapshot.refs.retain(|name, _| !name.starts_with(NOTES));
        }
        snapshot
            .refs
            .extend(commit.map(|commit| (HOST_REF.to_owned(), commit)));
        if snapshot.refs.contains_key(refs::HEAD) {
            Ok(snapshot)
        } else {
            Err(io::Error::other("its `HEAD` is damaged"))
        }
    }

    /// Returns the same repository with all its contents, for a machine that no agent is in.
    #[must_use]
    pub fn whole(&self) -> Self {
        Self {
            prefix: RelPath::default(),
            ..self.clone()
        }
    }

    /// Says whether the index has anything in the folder.
    pub fn tracks_folder(&self) -> bool {
        let is_in_folder = |path: &RelPath, _| subfolder::is_in_folder(path.bytes(), &self.prefix);
        index_file::tracked(&self.repository, self.hash_length, is_in_folder)
            .is_ok_and(|paths| !paths.is_empty())
    }

    pub fn directories(&self) -> [&PathBuf; 2] {
        [&self.repository.own, &self.repository.common]
    }

    pub fn borrows_objects(&self) -> bool {
        self.repository
            .common
            .join("objects/info/alternates")
            .symlink_metadata()
            .is_ok()
    }

    /// Sentences on where git in the copy differs from the person's.
    pub fn limits(&self) -> io::Result<Vec<String>> {
        let mut limits = self.snapshot(&self.repository.top.join(".git"))?.limits()?;
        if !self.prefix.is_top() {
            limits.push(subfolder::LIMIT.into());
        }
        if self.repository.has_lfs() {
            limits.push(
                "Of the files in LFS, the copy has only the versions that you have checked out."
                    .into(),
            );
        }
        let unfinished = [
            "MERGE_HEAD",
            "CHERRY_PICK_HEAD",
            "REVERT_HEAD",
            "rebase-merge",
            "rebase-apply",
        ];
        if unfinished
            .iter()
            .any(|name| self.repository.own.join(name).exists())
        {
            limits.push(
                "You are in the middle of a merge or a rebase. The agent can mend its files, but \
 only you can go on with it."
                    .into(),
            );
        }
        Ok(limits)
    }
}
