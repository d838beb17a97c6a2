//! Carries the changes of one index to another, entry by entry, with git in a machine.
//!
//! Git checks each path that it is told, which it does not do for a whole index that it reads.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::command::Git;

/// The ids of the empty file, which also stands in for one that `git add -N` has announced.
const EMPTY: [&str; 2] = [
    "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391",
    "473a0f4c3be8a93681a267e3b1e9a7dcda1185436fe141f7749120a303721813",
];

/// What an index says of one path. The default says nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexEntry {
    /// `mode id stage`, once for a merged path and up to three times for one in conflict.
    pub stages: Vec<String>,
    pub skips_worktree: bool,
    pub is_assumed_unchanged: bool,
}

pub type Entries = BTreeMap<Vec<u8>, IndexEntry>;

impl IndexEntry {
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.stages
            .iter()
            .filter_map(|stage| stage.split(' ').nth(1))
    }
}

pub fn names(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing
        .split(|byte| *byte == 0)
        .filter(|name| !name.is_empty())
}

/// Reads what `git diff-tree -r -z --no-renames` prints, as each path's new mode, new id and name.
pub fn raw_changes(listing: &[u8]) -> impl Iterator<Item = (&[u8], &[u8], &[u8])> {
    let mut fields = names(listing);
    std::iter::from_fn(move || {
        let mut words = fields.next()?.split(|byte| *byte == b' ');
        Some((words.nth(1)?, words.nth(1)?, fields.next()?))
    })
}

fn parse(listing: &[u8]) -> Entries {
    let mut entries = Entries::new();
    for line in names(listing) {
        let Some(tab) = memchr::memchr(b'\t', line) else {
            continue;
        };
        let Some((&tag, stage)) = line[..tab].split_first() else {
            continue;
        };
        let entry = entries.entry(line[tab + 1..].to_vec()).or_default();
        entry
            .stages
            .push(String::from_utf8_lossy(stage).trim().to_owned());
        entry.skips_worktree = tag.eq_ignore_ascii_case(&b'S');
        entry.is_assumed_unchanged = tag.is_ascii_lowercase();
    }
    entries
}

impl Git {
    async fn listing(&self) -> io::Result<Vec<u8>> {
        self.run(&["ls-files", "--stage", "-v", "-z"], b"").await
    }

    pub async fn entries(&self) -> io::Result<Entries> {
        Ok(parse(&self.listing().await?))
    }

    /// Lists each path that differs from the index of `older`, with its entries there and here.
    pub async fn changes_since(
        &self,
        older: &Self,
    ) -> io::Result<BTreeMap<Vec<u8>, [IndexEntry; 2]>> {
        let (old, new) = tokio::try_join!(older.listing(), self.listing())?;
        let mut changes = BTreeMap::new();
        if old == new {
            return Ok(changes);
        }
        let mut old = parse(&old);
        for (path, new) in parse(&new) {
            let old = old.remove(&path).unwrap_or_default();
            changes.extend((old != new).then_some((path, [old, new])));
        }
        changes.extend(
            old.into_iter()
                .map(|(path, old)| (path, [old, IndexEntry::default()])),
        );

        if changes
            .values()
            .any(|[_, new]| new.ids().any(|id| EMPTY.contains(&id)))
        {
            // Carried as it is listed, an announced file would be committed empty.
            let announced = self.run(&["diff-files", "-z", "--name-only", "--diff-filter=A"], b"");
            for path in names(&announced.await.unwrap_or_default()) {
                changes.remove(path);
            }
        }
        Ok(changes)
    }

    /// Gives each path its entry, in one step.
    pub async fn set_entries(&self, entries: &Entries, hash_length: usize) -> io::Result<()> {
        let absent = format!("0 {}", "00".repeat(hash_length));
        let removals = entries.keys().map(|path| (&absent, path));
        let stages = entries
            .iter()
            .flat_map(|(path, entry)| entry.stages.iter().map(move |stage| (stage, path)));
        let line =
            |(stage, path): (&String, &Vec<u8>)| [stage.as_bytes(), b"\t", path, b"\0"].concat();
        let lines: Vec<_> = removals.chain(stages).flat_map(line).collect();
        self.update_index("--index-info", &lines).await?;
        let with = |has: fn(&IndexEntry) -> bool| -> Vec<u8> {
            let marked = entries.iter().filter(|(_, entry)| has(entry));
            marked
                .flat_map(|(path, _)| [path, &b"\0"[..]].concat())
                .collect()
        };
        self.update_index("--skip-worktree", &with(|entry| entry.skips_worktree))
            .await?;
        self.update_index(
            "--assume-unchanged",
            &with(|entry| entry.is_assumed_unchanged),
        )
        .await
    }

    /// Sets or clears a flag on the tracked paths that `pathspecs` match.
    pub async fn mark(&self, flag: &str, pathspecs: &[String]) -> io::Result<()> {
        if pathspecs.is_empty() {
            return Ok(());
        }
        let mut arguments = vec!["ls-files", "-z", "--"];
        arguments.extend(pathspecs.iter().map(String::as_str));
        self.update_index(flag, &self.run(&arguments, b"").await?)
            .await
    }

    /// Runs `git update-index` with `flag` on the lines of `input`, each ended by a zero byte.
    pub async fn update_index(&self, flag: &str, input: &[u8]) -> io::Result<()> {
        if input.is_empty() {
            return Ok(());
        }
        let mut arguments = vec!["update-index", "-z", flag];
        arguments.extend((flag != "--index-info").then_some("--stdin"));
        // An editor's `git status` holds the lock for a moment, and git does not wait for it.
        for pause in [20, 100, 400, 1000] {
            match self.run(&arguments, input).await {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
                }
                done => return done.map(drop),
            }
        }
        self.run(&arguments, input).await.map(drop)
    }
}
