//! The stash, which is a list in a reflog and not a ref's one value.

use std::io;
use std::path::Path;

use crate::workspace::fs::DirHandle;
use crate::workspace::git::Git;
use crate::workspace::git::refs::{self, STASH};

/// Each entry's id and message, the oldest first.
#[derive(Default)]
pub struct Stash(Vec<(String, String)>);

impl Stash {
    /// `newest` is the ref's value, and all that is read of a reftable's stash.
    pub fn read(directory: &Path, newest: Option<&String>) -> io::Result<Self> {
        let Some(newest) = newest else {
            return Ok(Self::default());
        };
        let log = DirHandle::open(directory)?
            .read_file(&Path::new("logs").join(STASH), refs::MAX_FILE)?;
        let entry = |line: &str| {
            let id = line.split(' ').nth(1).filter(|id| refs::is_id(id))?;
            Some((
                id.to_owned(),
                line.split_once('\t')
                    .unwrap_or_default()
                    .1
                    .replace('\0', ""),
            ))
        };
        let mut entries: Vec<_> = String::from_utf8_lossy(&log)
            .lines()
            .filter_map(entry)
            .collect();
        if !entries.iter().any(|(id, _)| id == newest) {
            entries.push((newest.clone(), "stash".into()));
        }
        Ok(Self(entries))
    }

    pub fn ids(&self) -> Vec<String> {
        self.0.iter().map(|(id, _)| id.clone()).collect()
    }

    /// Makes the changes that led from `base` to this stash in that of `git`. Returns what it
    /// dropped.
    pub async fn carry(&self, base: &[String], git: &Git) -> io::Result<Vec<String>> {
        let listed = git
            .ask(&["log", "--walk-reflogs", "--format=%H", STASH, "--"])
            .await?
            .unwrap_or_default();
        let listed = listed.lines().collect::<Vec<_>>();
        let kept = self.ids();
        let mut dropped = Vec::new();
        // The oldest goes first, which leaves the others their numbers.
        for (number, id) in listed.iter().enumerate().rev() {
            if base.iter().any(|it| it == id) && !kept.iter().any(|it| it == id) {
                git.text(&["stash", "drop", "--quiet", &format!("stash@{{{number}}}")])
                    .await?;
                dropped.push((*id).to_owned());
            }
        }
        for (id, message) in self
            .0
            .iter()
            .filter(|(id, _)| !base.contains(id) && !listed.contains(&id.as_str()))
        {
            git.text(&[
                "stash",
                "store",
                "--quiet",
                &format!("--message={message}"),
                id,
            ])
            .await?;
        }
        Ok(dropped)
    }
}
