//! The turns of one folder or copy, on disk. A writer holds the lock of that folder or copy.
//!
//! Turn 7 is `7.json`, and `7.files` if it changed any: a line with the format's version, and a
//! table of each path before and after. Its runner holds `7.open.lock`, which stays until a look has
//! seen the turn's end. A turn with that file and no holder is *dead*.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use super::contents::{Contents, Hash};
use super::entry::Entry;
use crate::base::text::{quoted, some_of};
use crate::base::{disk, lock};
use crate::sandbox::workspace::copy::CheckedPath;
use crate::sandbox::workspace::copy::ledger::{Seen, version_of};
use crate::sandbox::workspace::copy::table::{push_table, records, take_table};

const MAX_TURNS: usize = 100;
const MAX_BYTES: u64 = 4 << 30;
/// The limits are checked after this many turns, and after one that kept this much.
const TRIM_EVERY: (u64, u64) = (20, 64 << 20);
const HEADER: &[u8] = b"acp-runner turn 1\n";

/// Each changed path, before and after.
pub type Deltas = BTreeMap<CheckedPath, [Option<Seen>; 2]>;

#[derive(Clone)]
pub struct Log {
    pub(super) contents: Contents,
    folder: PathBuf,
}

/// A turn that is running. Unless its prompt was sent, dropping it takes it out of the log.
pub struct Open {
    pub entry: Entry,
    pub has_begun: bool,
    log: Log,
    _lock: File,
}

impl Log {
    pub(in super::super) fn new(snapshots: PathBuf) -> Self {
        Self {
            folder: snapshots.join("turns"),
            contents: Contents::new(snapshots),
        }
    }

    pub(in super::super) fn cannot_write(&self) -> String {
        format!("cannot write in {}", self.folder.display())
    }

    fn path(&self, turn: u64, ending: &str) -> PathBuf {
        self.folder.join(format!("{turn}.{ending}"))
    }

    fn having(&self, ending: &str) -> Vec<u64> {
        let names = self.folder.read_dir().into_iter().flatten().flatten();
        let number = |name: &str| name.strip_suffix(ending)?.strip_suffix('.')?.parse().ok();
        let mut turns: Vec<_> = names
            .filter_map(|it| number(it.file_name().to_str()?))
            .collect();
        turns.sort_unstable();
        turns
    }

    /// The oldest comes first.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = Entry> {
        self.having("json")
            .into_iter()
            .filter_map(|turn| self.entry(turn))
    }

    pub fn entry(&self, turn: u64) -> Option<Entry> {
        serde_json::from_slice(&fs::read(self.path(turn, "json")).ok()?).ok()
    }

    /// The latest turn that changed a file.
    pub fn last_change(&self) -> Option<Entry> {
        self.having("files")
            .into_iter()
            .rev()
            .find_map(|turn| self.entry(turn))
    }

    pub(in super::super) fn files(&self, turn: u64) -> Deltas {
        let bytes = fs::read(self.path(turn, "files")).unwrap_or_default();
        let table = bytes
            .strip_prefix(HEADER)
            .and_then(|mut rest| take_table(&mut rest));
        table
            .and_then(|(_, table)| records(table))
            .unwrap_or_default()
    }

    /// Each path that a turn changed, with `added`, `modified` or `deleted`.
    pub fn changed(&self, turn: u64) -> Vec<(CheckedPath, &'static str)> {
        let status = |sides: [Option<Seen>; 2]| match sides {
            [None, _] => "added",
            [_, None] => "deleted",
            _ => "modified",
        };
        self.files(turn)
            .into_iter()
            .map(|(path, sides)| (path, status(sides)))
            .collect()
    }

    fn is_held(&self, turn: u64) -> bool {
        lock::is_held(&self.path(turn, "open.lock"))
    }

    pub fn running(&self) -> Option<u64> {
        self.having("open.lock")
            .into_iter()
            .rfind(|turn| self.is_held(*turn))
    }

    pub(super) fn has_dead(&self) -> bool {
        self.having("open.lock")
            .into_iter()
            .any(|turn| !self.is_held(turn))
    }

    /// Whether all of a copy's work so far has been seen. One that an earlier release made has had
    /// no look, and a shell changes files between turns.
    pub(super) fn follows_work(&self) -> bool {
        self.folder.exists() && !self.folder.join("shell").exists()
    }

    /// From now on a copy is looked at before each turn too, so that a shell's work is no turn's.
    pub fn expect_shell(&self) {
        if let Err(error) = disk::write_quickly(&self.folder.join("shell"), b"") {
            tracing::warn!("{}: {error}", self.cannot_write());
        }
    }

    /// When the earliest turn that is open began.
    pub(super) fn open_since(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(&self.entry(*self.having("open.lock").first()?)?.started_at).ok()
    }

    pub(in super::super) fn follow_work(&self) -> io::Result<()> {
        disk::make_folder(&self.folder)
    }

    pub(in super::super) fn begin(&self, entry: Entry) -> io::Result<Open> {
        let turn = self.having("json").last().map_or(1, |last| last + 1);
        let lock =
            lock::block(&self.path(turn, "open")).map_err(|it| io::Error::other(it.to_string()))?;
        let open = Open {
            entry: Entry { turn, ..entry },
            has_begun: false,
            log: self.clone(),
            _lock: lock,
        };
        open.write().map(|()| open)
    }

    /// Adds what a look has found to each turn that is open.
    pub(in super::super) fn add(&self, found: &Deltas) -> io::Result<()> {
        for turn in self
            .having("open.lock")
            .into_iter()
            .filter(|_| !found.is_empty())
        {
            let mut files = self.files(turn);
            for (path, sides) in found {
                files.entry(path.clone()).or_insert(*sides)[1] = sides[1];
            }
            files.retain(|_, [old, new]| version_of(*old) != version_of(*new));
            let mut bytes = HEADER.to_vec();
            push_table(&mut bytes, b'F', &files);
            disk::write_quickly(&self.path(turn, "files"), &bytes)?;
            if files.is_empty() {
                self.remove(turn, &["files"]);
            }
        }
        Ok(())
    }

    /// Follows a look at all the files.
    pub(in super::super) fn close_dead(&self) {
        for turn in self
            .having("open.lock")
            .into_iter()
            .filter(|turn| !self.is_held(*turn))
        {
            self.remove(turn, &["open.lock"]);
        }
    }

    fn remove(&self, turn: u64, endings: &[&str]) {
        for ending in endings {
            let _ = fs::remove_file(self.path(turn, ending));
        }
    }

    /// What the agent has to be told of the undos since its last prompt.
    pub fn news_for_agent(&self) -> Option<String> {
        let is_command = |entry: &Entry| entry.undoes.is_none() && entry.prompt.starts_with('/');
        let since = self.entries().rev().filter(|it| !is_command(it));
        let undos = since
            .take_while(|it| it.undoes.is_some())
            .map(|it| it.turn)
            .last()?;
        let paths: Vec<_> = self.since(undos).into_keys().map(quoted).collect();
        (!paths.is_empty()).then(|| {
            format!(
                "[acp-runner: Since your last turn the person has used undo, which put these files back to an earlier state: {}. Read a file again before you rely on it, and do not redo that work unless you are asked to.]",
                some_of(paths)
            )
        })
    }

    /// The changes to each path from the start of `turn` on, in order. Those that follow on each
    /// other are joined.
    pub(super) fn since(&self, turn: u64) -> BTreeMap<CheckedPath, Vec<[Option<Seen>; 2]>> {
        let mut all = BTreeMap::<_, Vec<[_; 2]>>::new();
        let later = self.having("files").into_iter().filter(|it| *it >= turn);
        for (path, [old, new]) in later.flat_map(|turn| self.files(turn)) {
            let steps = all.entry(path).or_default();
            let old = steps
                .pop_if(|last| version_of(last[1]) == version_of(old))
                .map_or(old, |last| last[0]);
            steps.extend((version_of(old) != version_of(new)).then_some([old, new]));
        }
        all.retain(|_, steps| !steps.is_empty());
        all
    }

    fn hashes(&self, turn: u64) -> impl Iterator<Item = Hash> + use<> {
        self.files(turn)
            .into_values()
            .flatten()
            .flatten()
            .map(|seen| seen.version.sha256)
    }

    pub(super) fn needs_trim(&self, turn: u64) -> bool {
        let kept = || {
            self.hashes(turn)
                .map(|hash| self.contents.loose_size(&hash))
                .sum::<u64>()
        };
        turn.is_multiple_of(TRIM_EVERY.0) || kept() > TRIM_EVERY.1
    }

    /// Removes the turns past the limits, and the contents that neither the rest nor the present
    /// files need.
    pub(in super::super) fn trim(&self, present: impl Iterator<Item = Hash>) {
        let (mut needed, mut bytes) = (present.collect::<HashSet<_>>(), 0);
        for (age, turn) in self.having("json").into_iter().rev().enumerate() {
            let own: HashSet<_> = self
                .hashes(turn)
                .filter(|hash| !needed.contains(hash))
                .collect();
            bytes += own
                .iter()
                .map(|hash| self.contents.loose_size(hash))
                .sum::<u64>();
            if age == 0 || age < MAX_TURNS && bytes <= MAX_BYTES || self.is_held(turn) {
                needed.extend(own);
            } else {
                self.remove(turn, &["files", "open.lock", "json"]);
            }
        }
        self.contents.retain(&needed);
    }
}

impl Open {
    fn write(&self) -> io::Result<()> {
        disk::write_quickly(
            &self.log.path(self.entry.turn, "json"),
            &serde_json::to_vec(&self.entry)?,
        )
    }

    /// Stores the entry as it is now.
    pub(in super::super) fn end(&mut self) -> io::Result<()> {
        self.has_begun = true;
        self.entry.ended_at.get_or_insert_with(Entry::now);
        self.write()
    }

    /// Follows the look that saw its end.
    pub(in super::super) fn close(&self) {
        self.log.remove(self.entry.turn, &["open.lock"]);
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if !self.has_begun {
            self.log
                .remove(self.entry.turn, &["open.lock", "files", "json"]);
        }
    }
}
