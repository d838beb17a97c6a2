//! The stash, which is a list in a reflog and not a ref's one value.

use std::io;
use std::path::Path;

use crate::workspace::fs::DirHandle;
use crate::workspace::git::Git;
use crate::workspace::git::refs::{self, STASH};

/// A repository's stashes, the oldest first.
#[derive(Default)]
pub struct Stash(Vec<StashEntry>);

struct StashEntry {
    id: String,
    message: String,
}

impl StashEntry {
    /// Parses a line of a reflog: `OLD NEW AUTHOR TIME`, a tab and the message.
    fn parse(line: &str) -> Option<Self> {
        let id = line.split(' ').nth(1).filter(|id| refs::is_id(id))?;
        let (_, message) = line.split_once('\t').unwrap_or_default();
        Some(Self {
            id: id.to_owned(),
            message: message.replace('\0', ""),
        })
    }
}

impl Stash {
    /// Reads the stash of a git directory on the host.
    ///
    /// `newest` is the ref's value, and all that is read of a reftable's stash.
    pub fn read(directory: &Path, newest: Option<&String>) -> io::Result<Self> {
        let Some(newest) = newest else {
            return Ok(Self::default());
        };
        let log_path = Path::new("logs").join(STASH);
        let log = DirHandle::open(directory)?.read_file(&log_path, refs::MAX_FILE)?;
        let log = String::from_utf8_lossy(&log);
        let mut entries: Vec<_> = log.lines().filter_map(StashEntry::parse).collect();
        if entries.iter().all(|entry| entry.id != *newest) {
            entries.push(StashEntry {
                id: newest.clone(),
                message: "stash".into(),
            });
        }
        Ok(Self(entries))
    }

    pub fn ids(&self) -> Vec<String> {
        self.0.iter().map(|entry| entry.id.clone()).collect()
    }

    /// Repeats in the stash of `git` the changes that led from `base` to this one. Returns the ids
    /// that it dropped.
    pub async fn replay(&self, base: &[String], git: &Git) -> io::Result<Vec<String>> {
        let list = ["log", "--walk-reflogs", "--format=%H", STASH, "--"];
        let listing = git.ask(&list).await?.unwrap_or_default();
        let present: Vec<_> = listing.lines().map(str::to_owned).collect();

        let kept = self.ids();
        let mut dropped = Vec::new();
        // The oldest goes first, which leaves the others their numbers.
        for (number, id) in present.iter().enumerate().rev() {
            if base.contains(id) && !kept.contains(id) {
                let name = format!("stash@{{{number}}}");
                git.text(&["stash", "drop", "--quiet", &name]).await?;
                dropped.push(id.clone());
            }
        }

        for StashEntry { id, message } in &self.0 {
            if !base.contains(id) && !present.contains(id) {
                let message = format!("--message={message}");
                git.text(&["stash", "store", "--quiet", &message, id])
                    .await?;
            }
        }
        Ok(dropped)
    }
}
