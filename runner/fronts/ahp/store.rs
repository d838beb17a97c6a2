//! What outlasts the process: the token, each session's record, and what each agent offers.
//!
//! The turns are the agent's to keep, and come back in its replay.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::base::document::{self, Version1};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::secret::Secret;
use crate::base::task::{self, lock};
use crate::base::{digest, disk, lock};
use crate::session::Choice;

const SHORTEST_TOKEN: usize = 32;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionRecord {
    pub version: Version1,
    pub resource: String,
    pub provider: String,
    /// The agent's id of it.
    pub agent_session: Option<String>,
    /// Whether the agent has any of it to remember.
    pub has_history: bool,
    pub folders: Vec<String>,
    pub title: String,
    pub created_at: String,
    pub modified_at: String,
    /// The read and archived bits of its status.
    pub flags: u32,
    pub config: Map<String, Value>,
    /// The ids that clients gave their turns, by the id of the agent's first message in each.
    pub turn_ids: BTreeMap<String, String>,
}

/// What an agent's sessions have shown of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    pub version: Version1,
    pub provider: String,
    pub models: Vec<Choice>,
    /// By model.
    pub thinking_levels: BTreeMap<String, Vec<Choice>>,
    pub modes: Vec<Choice>,
    /// The agent's ids of sessions that were disposed of, and that it may still list.
    pub disposed: BTreeSet<String>,
}

/// Writes in the background, so that nobody waits for the disk with the state locked.
pub struct Store {
    folder: PathBuf,
    /// `None` removes the file.
    unwritten: Mutex<HashMap<PathBuf, Option<Value>>>,
    changed: Notify,
}

impl Store {
    pub fn new(home: &Home) -> Self {
        Self { folder: folder_of(home), unwritten: Mutex::default(), changed: Notify::new() }
    }

    pub fn sessions(&self) -> Vec<SessionRecord> {
        read_all(&self.folder.join("sessions"))
    }

    pub fn memories(&self) -> Vec<Memory> {
        read_all(&self.folder.join("agents"))
    }

    pub fn save_session(&self, record: &SessionRecord) {
        self.put("sessions", &record.resource, Some(json!(record)));
    }

    pub fn remove_session(&self, resource: &str) {
        self.put("sessions", resource, None);
    }

    pub fn save_memory(&self, memory: &Memory) {
        self.put("agents", &memory.provider, Some(json!(memory)));
    }

    fn put(&self, kind: &str, name: &str, content: Option<Value>) {
        let path = self.folder.join(kind).join(format!("{}.json", digest::short([name])));
        lock(&self.unwritten).insert(path, content);
        self.changed.notify_one();
    }

    /// Returns when `stopped` is cancelled and all is written.
    pub async fn write_until(&self, stopped: &CancellationToken) {
        loop {
            let is_last = stopped.run_until_cancelled(self.changed.notified()).await.is_none();
            let batch = std::mem::take(&mut *lock(&self.unwritten));
            task::blocking(move || {
                for (path, content) in batch {
                    if let Err(failure) = write(&path, content) {
                        tracing::warn!("{failure}");
                    }
                }
            })
            .await;
            if is_last {
                return;
            }
        }
    }
}

fn folder_of(home: &Home) -> PathBuf {
    home.data.join("serve")
}

fn write(path: &Path, content: Option<Value>) -> Result<()> {
    match content {
        Some(content) => disk::write_json(path, &content),
        None if !path.exists() => Ok(()),
        None => std::fs::remove_file(path).context(|| format!("cannot remove {}", path.display())),
    }
}

/// A file that cannot be read is named and left as it is.
fn read_all<T: DeserializeOwned + Default>(folder: &Path) -> Vec<T> {
    let mut found = Vec::new();
    for path in std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()) {
        if path.extension().is_some_and(|extension| extension == "json") {
            match document::read_or_default(&path) {
                Ok(one) => found.push(one),
                Err(error) => tracing::warn!("{}", Failure::from(error)),
            }
        }
    }
    found
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TokenFile {
    version: Version1,
    token: String,
}

/// This runner home's token, made at its first use. It lasts, since editors keep it in settings.
pub fn token(home: &Home) -> Result<Secret> {
    let path = folder_of(home).join("token.json");
    let _lock = lock::block(&path)?;
    let mut file: TokenFile = document::read_or_default(&path)?;
    if file.token.is_empty() {
        Secret::random().expose().clone_into(&mut file.token);
        disk::write_json(&path, &file)?;
    }
    if file.token.len() < SHORTEST_TOKEN || !file.token.chars().all(|c| c.is_ascii_alphanumeric()) {
        let problem = format!("`token` must be at least {SHORTEST_TOKEN} letters and digits");
        return Err(Failure::new(format!("{}: {problem}", path.display()))
            .with_hint("remove the file to get a new token"));
    }
    Ok(Secret::new(file.token))
}
