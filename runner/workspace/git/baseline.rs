//! What the person's repository and a machine's git directory last had in common.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::refs::Refs;
use crate::base::document::Version1;
use crate::base::{disk, task};

/// It is kept on the host, out of the agent's reach. With none, all that differs counts as work.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Baseline {
    version: Version1,
    #[serde(skip)]
    file: PathBuf,
    pub refs: Refs,
    /// Values that a sync set out to write, and may have written before it was cut short.
    pub pending: BTreeMap<String, Vec<Option<String>>>,
    /// The stamp of the person's index, when it last went in.
    pub index: u64,
    /// The digest of each file of settings that went in.
    pub files: BTreeMap<String, String>,
    /// The pathspecs that the machine's git was told to leave alone.
    pub masks: Vec<String>,
    /// Whether the person has a commit that a copy's branch lacks.
    pub is_stale: bool,
    /// The stamp of a live folder's index in the machine, when it last came back.
    pub own_index: u64,
    /// The ids of the entries in a live folder's stash.
    pub stashes: Vec<String>,
    /// The digest of a live folder's unfinished merge or rebase.
    pub operation: String,
    /// The paths in the machine of the hooks that a live folder's git has been given.
    pub hooks: Vec<PathBuf>,
}

impl Baseline {
    pub fn read(file: &Path) -> io::Result<Self> {
        let read = match std::fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let named = |error| io::Error::other(format!("{}: {error}", file.display()));
        Ok(Self {
            file: file.to_owned(),
            ..read.map_err(named)?
        })
    }

    pub fn clear(&mut self) {
        *self = Self {
            file: std::mem::take(&mut self.file),
            ..Self::default()
        };
    }

    pub async fn save(&self) -> io::Result<()> {
        let file = self.file.clone();
        let bytes = serde_json::to_vec(self)?;
        let written = task::blocking(move || disk::write(&file, &bytes)).await;
        written.map_err(|failure| io::Error::other(failure.to_string()))
    }

    /// Says whether `value`, which the ref has in the machine, is the agent's doing.
    pub fn is_moved(&self, name: &str, value: Option<&String>) -> bool {
        let mut pending = self.pending.get(name).into_iter().flatten();
        self.refs.get(name) != value && pending.all(|written| written.as_ref() != value)
    }

    /// Notes that the ref's `value` is not, or no longer, the agent's own work.
    pub fn mark_synced(&mut self, name: &str, value: Option<&String>) {
        self.pending.remove(name);
        match value {
            Some(value) => self.refs.insert(name.to_owned(), value.clone()),
            None => self.refs.remove(name),
        };
    }
}
