//! What the folder and its copy last had in common. It is kept on the host, out of the agent's
//! reach.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use sha2::{Digest, Sha256};

use super::beneath::About;
use super::path::CheckedPath;

/// A stamp that matches none, so that the content decides.
pub const UNKNOWN: u64 = 0;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    File,
    Executable,
    Link,
}

impl Kind {
    /// The file's mode as git has it.
    pub fn mode(self) -> u32 {
        match self {
            Self::File => 0o100_644,
            Self::Executable => 0o100_755,
            Self::Link => 0o120_000,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Version {
    pub kind: Kind,
    pub sha256: [u8; 32],
}

impl Version {
    /// Hashes `content` on its way to `out`.
    pub fn of(kind: Kind, content: &mut dyn Read, out: &mut dyn Write) -> io::Result<Self> {
        let (mut hasher, mut buffer) = (Sha256::new(), [0; 16 << 10]);
        while let count @ 1.. = content.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
            out.write_all(&buffer[..count])?;
        }
        Ok(Self {
            kind,
            sha256: hasher.finalize().into(),
        })
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Base {
    pub version: Version,
    /// The stamp that each side's file had when it was this version.
    pub on_host: u64,
    pub in_copy: u64,
}

impl Base {
    /// Whether the stamp of the host's file shows that it is still this version.
    pub fn is_on_host(&self, about: &About) -> bool {
        self.on_host == about.stamp && about.stamp != UNKNOWN
    }
}

/// A file as it was found.
#[derive(Debug, Clone, Copy, Default)]
pub struct Seen {
    pub version: Version,
    /// Its permission bits.
    pub mode: u32,
    pub stamp: u64,
}

pub fn version_of(seen: Option<Seen>) -> Option<Version> {
    seen.map(|seen| seen.version)
}

pub type Table = BTreeMap<CheckedPath, Base>;
/// `None` stands for a deletion.
pub type Versions = BTreeMap<CheckedPath, Option<Version>>;

/// The agent's work on one path, as it was last applied.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AppliedWork {
    pub version: Option<Version>,
    /// Those of its differences from the committed text that the person had no part in.
    pub hunks: Vec<u64>,
}

#[derive(Default)]
pub struct Ledger {
    pub files: Table,
    /// Where the copy differed from `files` when it was last looked at. `None` is a deletion.
    pub work: BTreeMap<CheckedPath, Option<Seen>>,
    /// Paths below the git directory.
    pub history: Table,
    /// The changes that `diff` last showed.
    pub shown: Versions,
    /// The changes that the person was offered, and kept for later.
    pub declined: Versions,
    pub applied: BTreeMap<CheckedPath, AppliedWork>,
    /// What a sync set out to write. The copy has either this or the base, until someone looks.
    pub pending: Versions,
    /// Those of `pending` that are merges, each with the host's version and the copy's before it.
    pub merges: BTreeMap<CheckedPath, [Option<Version>; 2]>,
    /// Whether the first copy is unfinished. No agent has had it then, so it holds no work.
    pub is_filling: bool,
    pub file: FileState,
}

/// What was found where the ledger is kept.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum FileState {
    Missing,
    /// Today's format with nothing after its end, so a journal can be added to it.
    Clean,
    #[default]
    Other,
}

impl Ledger {
    /// Notes that the copy's `version` of a path is no longer the agent's own work.
    pub fn settle(&mut self, path: &CheckedPath, version: Option<Version>, in_copy: u64) {
        self.pending.remove(path);
        self.declined.remove(path);
        if self
            .work
            .get(path)
            .is_some_and(|seen| version_of(*seen) == version)
        {
            self.work.remove(path);
        }
        match version {
            Some(version) => self.files.insert(
                path.clone(),
                Base {
                    version,
                    on_host: UNKNOWN,
                    in_copy,
                },
            ),
            None => self.files.remove(path),
        };
    }

    /// Notes that the person has the agent's `version` too, if they got it some other way.
    pub fn note_taken(&mut self, path: &CheckedPath, version: Option<Version>) {
        if version != self.base(path) {
            self.applied.entry(path.clone()).or_default().version = version;
        }
    }

    /// Notes what the copy has at a path, and returns what it had.
    pub fn see(&mut self, path: &CheckedPath, now: Option<Seen>) -> Option<Seen> {
        let before = self.in_copy(path);
        self.work.insert(path.clone(), now);
        if version_of(now) == self.base(path) {
            self.settle(path, version_of(now), now.map_or(UNKNOWN, |now| now.stamp));
        }
        before
    }

    /// Notes that the host's version has been merged into the agent's, which gave `merged`.
    pub fn settle_merge(
        &mut self,
        path: &CheckedPath,
        [host, before]: [Option<Version>; 2],
        merged: Seen,
    ) {
        let is_declined = self.declined.get(path) == Some(&before);
        self.settle(path, host, UNKNOWN);
        self.declined
            .extend(is_declined.then(|| (path.clone(), Some(merged.version))));
        self.see(path, Some(merged));
    }

    /// What the copy had at a path when it was last looked at.
    pub fn in_copy(&self, path: &CheckedPath) -> Option<Seen> {
        let seen = |&Base {
                        version, in_copy, ..
                    }| Seen {
            version,
            mode: version.kind.mode() & 0o777,
            stamp: in_copy,
        };
        self.work
            .get(path)
            .copied()
            .unwrap_or_else(|| self.files.get(path).map(seen))
    }

    pub fn base(&self, path: &CheckedPath) -> Option<Version> {
        self.files.get(path).map(|base| base.version)
    }
}
