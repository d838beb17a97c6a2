//! Lets a history forget: time ends an undo, within a size.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::time::Duration;

use super::operation::Status;
use super::{ANCHOR, History};
use crate::workspace::store::record::{self, Durability};
use crate::workspace::store::{BlobId, Blobs};

/// An operation can be undone for this long.
pub const RETENTION: Duration = Duration::from_hours(14 * 24);
/// The contents that only operations need may take this much. The oldest go first.
const MAX_BYTES: u64 = 8 << 30;
/// A history that is in use is trimmed this often.
const INTERVAL: Duration = Duration::from_hours(24);
/// It is trimmed sooner after a turn whose files have this many bytes.
const LARGE_TURN: u64 = 64 << 20;
/// This file's time is that of the last trim.
const TRIMMED: &str = "trimmed";

impl History {
    /// Says whether it is time to trim. `last` is the operation that has just ended.
    pub fn is_trim_due(&self, last: u64) -> io::Result<bool> {
        let trimmed = [TRIMMED, ANCHOR].into_iter().find_map(|name| {
            self.directory
                .join(name)
                .metadata()
                .ok()?
                .modified()
                .ok()?
                .elapsed()
                .ok()
        });
        let is_large = || {
            let blobs = self.blobs()?;
            let ids: HashSet<_> = self.log().effects(last)?.blob_ids().collect();
            io::Result::Ok(size_of_all(&ids, &blobs) > LARGE_TURN)
        };
        let is_old = trimmed.is_some_and(|age| age > INTERVAL);
        Ok(is_old || self.log().has_effects(last) && is_large()?)
    }

    /// Removes the operations that are past the limits, and the contents that nothing needs then.
    /// It does nothing while another command reads contents.
    pub fn trim(&self) -> io::Result<()> {
        self.trim_to(RETENTION, MAX_BYTES)
    }

    pub(in crate::workspace) fn trim_to(
        &self,
        retention: Duration,
        max_bytes: u64,
    ) -> io::Result<()> {
        let Some(blobs) = Blobs::open_alone(&self.directory.join("blobs"))? else {
            return Ok(());
        };
        let workspaces = self.workspaces()?;
        let mut needed: HashSet<_> = self.seen(&blobs)?.blob_ids().collect();
        let mut unfinished = HashSet::new();
        for workspace in &workspaces {
            let state = workspace.read_state()?;
            unfinished.extend(state.pending.as_ref().and_then(|pending| pending.operation));
            needed.extend(state.needs(&blobs)?);
        }

        let log = self.log();
        let mut bytes = 0;
        let mut in_log = HashSet::new();
        let mut has_kept_change = false;
        for (rank, operation) in log.operations()?.into_iter().rev().enumerate() {
            let number = operation.number;
            let effects = log.effects(number)?;
            let own: HashSet<_> = effects
                .blob_ids()
                .filter(|id| !needed.contains(id))
                .collect();
            bytes += size_of_all(&own, &blobs);
            let fits = bytes <= max_bytes || !has_kept_change || own.is_empty();
            // The newest stays, so that no number is given twice.
            let is_in_use = rank == 0 || log.is_running(number) || unfinished.contains(&number);
            if is_in_use || fits && operation.age() <= retention {
                has_kept_change |= !effects.is_empty();
                needed.extend(own);
                in_log.insert(operation.workspace);
            } else {
                log.remove(number)?;
            }
        }
        for workspace in workspaces {
            if workspace.about.status == Status::Removed && !in_log.contains(&workspace.name) {
                workspace.delete()?;
            }
        }
        blobs.retain(&needed)?;
        record::write(&self.directory.join(TRIMMED), b"", Durability::Cached)
    }

    /// Returns the room that it takes on the disk.
    pub fn bytes(&self) -> u64 {
        use std::os::unix::fs::MetadataExt;
        let files = walkdir::WalkDir::new(&self.directory).into_iter().flatten();
        files
            .filter_map(|file| file.metadata().ok())
            .map(|stat| stat.blocks() * 512)
            .sum()
    }

    /// Removes the whole history, but for the person's answers about a folder that is still there.
    /// Returns false if it is in use.
    pub fn remove(&self) -> io::Result<bool> {
        let Some(_alone) = Blobs::open_alone(&self.directory.join("blobs"))? else {
            return Ok(false);
        };
        for workspace in self.workspaces()? {
            if workspace.has_volume() || self.log().running(&workspace.name).is_some() {
                return Ok(false);
            }
        }
        if self.is_stray() || self.answers()?.includes_env.is_none() {
            return fs::remove_dir_all(&self.directory).map(|()| true);
        }
        record::remove(&self.directory.join("seen"))?;
        for name in ["workspaces", "log", "blobs"].map(|name| self.directory.join(name)) {
            if name.exists() {
                fs::remove_dir_all(name)?;
            }
        }
        Ok(true)
    }
}

fn size_of_all(ids: &HashSet<BlobId>, blobs: &Blobs) -> u64 {
    ids.iter().filter_map(|id| blobs.size(id)).sum()
}
