//! An open workspace: three trees, of which only the differences take room.
//!
//! *Current* is what the workspace holds. *Base* is the person's side of that, and *common* is the
//! base with the work that has been applied. The agent's change is current against base, and what
//! is left to apply is current against common.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::sync::Arc;

use super::log::Log;
use super::operation::{Application, Effects, Side};
use super::state::{Bases, State};
use super::stored::StoredWorkspace;
use crate::base::failure::Failure;
use crate::config::toolchain::TABLE;
use crate::workspace::fs::RelPath;
use crate::workspace::git::refs::{self, Refs};
use crate::workspace::merge;
use crate::workspace::store::{Blobs, Delta, Entry, Seen, Snapshot, Version, record};

/// Whoever has one holds the lock at [`StoredWorkspace::lock_path`].
pub struct Workspace {
    pub stored: StoredWorkspace,
    pub state: State,
    pub blobs: Arc<Blobs>,
    files: Snapshot,
    /// A live folder's files.
    folder: Snapshot,
    /// The state as it is on disk.
    saved: Vec<u8>,
    revision: u64,
    /// What has been applied of each path, the oldest first, once the log has been read for it.
    applications: Option<BTreeMap<RelPath, Vec<Application>>>,
}

impl Workspace {
    pub fn open(stored: StoredWorkspace) -> io::Result<Self> {
        let blobs = stored.history.blobs()?;
        let read = || {
            let (mut state, saved) = stored.read_state_and_bytes()?;
            let files = std::mem::take(&mut state.files).load(&blobs)?;
            let folder = std::mem::take(&mut state.live.folder).load(&blobs)?;
            io::Result::Ok((state, saved, files, folder))
        };
        let (state, saved, files, folder) = read().map_err(|error| {
            if Failure::carried_by(&error).is_some() {
                return error;
            }
            let path = stored.path("state");
            Failure::new(format!("cannot read {}: {error}", path.display()))
                .with_hint("remove that file to keep the work, which is then compared afresh")
                .into()
        })?;
        Ok(Self {
            stored,
            state,
            blobs: blobs.into(),
            files,
            folder,
            revision: revision_of(&saved),
            saved,
            applications: None,
        })
    }

    /// Returns it for another operation, unless another process has saved it meanwhile.
    pub fn reopen(mut self, stored: StoredWorkspace) -> io::Result<Self> {
        if record::read_if_there(&stored.path("state"))?.as_ref() != Some(&self.saved) {
            drop(self);
            return Self::open(stored);
        }
        self.stored = stored;
        self.applications = None;
        Ok(self)
    }

    /// Returns a number that stays the same until anyone saves it with a change.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn log(&self) -> Log {
        self.stored.history.log()
    }

    pub fn is_live(&self) -> bool {
        self.stored.about.is_live
    }

    /// Says whether it keeps its base until the person asks for an update.
    pub fn is_task(&self) -> bool {
        self.stored.about.task.is_some()
    }

    pub fn files(&self) -> &Snapshot {
        &self.files
    }

    /// Returns one side's files. Only a live workspace knows the folder's.
    pub fn files_of(&self, side: Side) -> &Snapshot {
        match side {
            Side::Folder => &self.folder,
            Side::Volume => &self.files,
        }
    }

    pub fn in_folder(&self, path: &RelPath) -> Version {
        self.folder.entry(path)
    }

    pub fn start_folder_from(&mut self, files: Snapshot) {
        self.folder = files;
    }

    /// Notes what a live folder has at a path now.
    pub fn observe_folder(&mut self, path: &RelPath, seen: Option<Seen>) {
        self.folder.set(path, seen);
    }

    /// Lists the paths at which a live folder, its workspace and what they had in common are not
    /// all the same.
    pub fn differences(&self) -> Vec<RelPath> {
        let differing = self.files.differences(&self.folder).into_iter();
        differing.chain(self.state.work.keys()).cloned().collect()
    }

    /// Takes these files as both its own and its base.
    pub fn start_from(&mut self, files: Snapshot) {
        self.files = files;
        self.state.work.clear();
    }

    pub fn current(&self, path: &RelPath) -> Version {
        self.files.entry(path)
    }

    pub fn bases(&self, path: &RelPath) -> Bases {
        self.state
            .work
            .get(path)
            .copied()
            .unwrap_or_else(|| Bases::both(self.current(path)))
    }

    /// Returns the version from which the agent's work on a path counts, now that the folder has
    /// `in_folder`. Work that was applied counts again once the folder has lost it.
    pub fn counts_from(&mut self, path: &RelPath, in_folder: Version) -> io::Result<Version> {
        let Bases { base, common } = self.bases(path);
        let blobs = self.blobs.clone();
        let put_back = |from| merge::try_merge(from, in_folder, common, &*blobs);
        if let Some(merged) = put_back(base)? {
            return Ok(if merged == in_folder { common } else { base });
        }
        // The person has either rewritten the agent's lines, or gone back to before some apply.
        let mut earlier = common;
        for Application { change, written } in self.applications_of(path)?.into_iter().rev() {
            let Some(before) = merge::try_merge(change.after, earlier, change.before, &*blobs)?
            else {
                break;
            };
            earlier = before;
            if written.before == in_folder
                || put_back(earlier)?.is_some_and(|merged| merged != in_folder)
            {
                return Ok(earlier);
            }
        }
        Ok(common)
    }

    fn applications_of(&mut self, path: &RelPath) -> io::Result<Vec<Application>> {
        if self.applications.is_none() {
            let log = self.log();
            let mut all = BTreeMap::<_, Vec<_>>::new();
            for operation in log.operations()? {
                if operation.workspace == self.stored.name {
                    for (path, application) in log.effects(operation.number)?.applications() {
                        all.entry(path.clone()).or_default().push(application);
                    }
                }
            }
            self.applications = Some(all);
        }
        let found = self.applications.as_ref().and_then(|all| all.get(path));
        Ok(found.cloned().unwrap_or_default())
    }

    /// Lists in order the paths whose file differs from one of its bases.
    pub fn work(&self) -> impl Iterator<Item = (&RelPath, Bases)> {
        self.state.work.iter().map(|(path, bases)| (path, *bases))
    }

    /// Lists the paths that are changes, applied or not.
    pub fn changed(&self) -> impl Iterator<Item = (&RelPath, Bases)> {
        self.work()
            .filter(|(path, _)| self.is_in_sight(path) && !self.state.included.contains(*path))
    }

    /// Lists the changes that have not been applied.
    pub fn unapplied(&self) -> impl Iterator<Item = &RelPath> {
        let unapplied = self
            .changed()
            .filter(|(path, bases)| bases.common != self.current(path));
        unapplied.map(|(path, _)| path)
    }

    /// Says whether a folder is the top, or has a file that git does not ignore.
    pub fn has_source_below(&self, folder: &RelPath) -> bool {
        let mut below = self.files.below(folder);
        folder.is_top() || below.any(|(path, _)| !self.state.included.contains(path))
    }

    /// Says whether the last snapshot could tell what is at a path.
    pub fn is_in_sight(&self, path: &RelPath) -> bool {
        let findings = &self.state.findings;
        !path.is_within_any(&findings.dependencies)
            && !path
                .lineage()
                .any(|step| findings.unread.contains_key(step))
    }

    /// Says whether a path that is no change could have been a file of the agent's own for a while.
    pub fn may_be_agents(&self, path: &RelPath) -> bool {
        let mut names = path.bytes().split(|byte| *byte == b'/');
        self.bases(path).base.is_none()
            && self.is_in_sight(path)
            && !self.state.included.contains(path)
            && !names.any(|name| TABLE.generated.is_name(name))
    }

    /// Lists the commits that a branch of its work may start from, the best first. The person has
    /// the refs `host`.
    pub fn base_commits(&self, host: &Refs) -> Vec<String> {
        let origin = &self.state.origin;
        let branch = origin
            .checkout
            .as_ref()
            .and_then(|checkout| checkout.branch.as_ref());
        // The person may since have committed what the work rests on.
        let latest = branch
            .and_then(|name| host.get(name))
            .or(refs::commit(host));
        let mut commits: Vec<_> = origin.commits.iter().rev().flatten().cloned().collect();
        commits.extend(latest.filter(|id| !commits.contains(id)).cloned());
        commits
    }

    /// Notes what the workspace has at a path now, and returns the change if it is one.
    pub fn observe(&mut self, path: &RelPath, seen: Option<Seen>) -> Option<Delta<Entry>> {
        let delta = Delta {
            before: self.current(path),
            after: seen.map(|seen| seen.entry),
        };
        let bases = self.bases(path);
        self.files.set(path, seen);
        self.set_bases(path, bases);
        (delta.before != delta.after).then_some(delta)
    }

    pub fn set_bases(&mut self, path: &RelPath, mut bases: Bases) {
        // All that comes out of a live workspace is the person's at once.
        if self.is_live() {
            bases.base = bases.common;
        }
        if bases == Bases::both(self.current(path)) {
            self.state.work.remove(path);
            self.state.declined.remove(path);
        } else {
            self.state.work.insert(path.clone(), bases);
        }
    }

    /// Adds what the agent has changed in a copy to each of its turns that is open.
    pub fn credit(&self, effects: &Effects) -> io::Result<()> {
        if !effects.is_empty() && !self.is_live() {
            for turn in self.log().open_turns(&self.stored.name)? {
                self.log().add_effects(turn.number, effects, &*self.blobs)?;
            }
        }
        Ok(())
    }

    pub fn save(&mut self) -> io::Result<()> {
        self.state.files = self.files.store(&self.blobs)?.clone();
        self.state.live.folder = self.folder.store(&self.blobs)?.clone();
        self.state.unapplied = self.unapplied().count() + self.state.findings.unread.len();
        let saved = self.stored.write_state(&self.state, &self.saved)?;
        if saved != self.saved {
            self.revision = revision_of(&saved);
            self.saved = saved;
        }
        Ok(())
    }
}

fn revision_of(saved: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(saved)
}
