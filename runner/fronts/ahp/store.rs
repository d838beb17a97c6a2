//! What outlasts the process: the token, each session's record, and what each agent offers.
//!
//! The turns are the agent's to keep, and come back in its replay.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::base::document::{self, Version1};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::secret::Secret;
use crate::base::task::{self, lock};
use crate::base::{digest, disk, lock};
use crate::session::Choice;
use crate::session::store::{self, Front, Record};

const MIN_TOKEN_CHARS: usize = 32;

/// What an agent's sessions have shown of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentProfile {
    pub version: Version1,
    pub provider: String,
    pub models: Vec<Choice>,
    /// The thinking levels that each model offers.
    pub thinking_levels: BTreeMap<String, Vec<Choice>>,
    pub modes: Vec<Choice>,
    /// The agent's ids of sessions that were disposed of, and that it may still list.
    pub disposed: BTreeSet<String>,
}

type PendingWrite = Box<dyn FnOnce() -> Result<()> + Send>;

/// The host's files. They are written in the background, so that nobody waits for the disk with the
/// state locked.
pub struct Store {
    sessions: store::Store,
    profiles: PathBuf,
    /// The latest write that waits for each file.
    unwritten: Mutex<HashMap<PathBuf, PendingWrite>>,
    changed: Notify,
}

impl Store {
    pub fn new(home: &Home) -> Self {
        Self {
            sessions: store::Store::open(home, Front::Ahp),
            profiles: folder_of(home).join("agents"),
            unwritten: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub fn sessions(&self) -> impl Iterator<Item = Record> {
        self.sessions
            .agents()
            .flat_map(|agent| self.sessions.list(&agent))
            .map(|transcript| transcript.record)
    }

    /// Reads the agents' profiles. A file that cannot be read is named and left as it is.
    pub fn profiles(&self) -> Vec<AgentProfile> {
        let Ok(entries) = std::fs::read_dir(&self.profiles) else {
            return Vec::new();
        };
        let mut profiles = Vec::new();
        for entry in entries.flatten() {
            let path = entry.path();
            if path.extension().is_none_or(|ending| ending != "json") {
                continue;
            }
            match document::read_or_default(&path) {
                Ok(profile) => profiles.push(profile),
                Err(error) => tracing::warn!("{}", Failure::from(error).report()),
            }
        }
        profiles
    }

    pub fn save_session(&self, record: &Record) {
        let sessions = self.sessions.clone();
        let transcript = record.clone().into();
        self.put(sessions.path_of(&record.agent, &record.id), move || {
            sessions.write(&transcript)
        });
    }

    pub fn remove_session(&self, record: &Record) {
        let sessions = self.sessions.clone();
        let record = record.clone();
        self.put(sessions.path_of(&record.agent, &record.id), move || {
            sessions.remove(&record)
        });
    }

    pub fn save_profile(&self, profile: &AgentProfile) {
        let path = self
            .profiles
            .join(format!("{}.json", digest::short([&profile.provider])));
        let profile = profile.clone();
        self.put(path.clone(), move || disk::write_json(&path, &profile));
    }

    /// Queues a write, in place of any that still waits for the same file.
    fn put(&self, path: PathBuf, write: impl FnOnce() -> Result<()> + Send + 'static) {
        lock(&self.unwritten).insert(path, Box::new(write));
        self.changed.notify_one();
    }

    /// Carries out the queued writes. Returns when `stopped` is cancelled and all is written.
    pub async fn write_until(&self, stopped: &CancellationToken) {
        loop {
            let is_last = stopped
                .run_until_cancelled(self.changed.notified())
                .await
                .is_none();
            let batch = std::mem::take(&mut *lock(&self.unwritten));
            task::blocking(move || {
                for write in batch.into_values() {
                    if let Err(failure) = task::caught_now(write).flatten() {
                        tracing::warn!("{}", failure.report());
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

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TokenFile {
    version: Version1,
    token: String,
}

/// Returns this runner home's token, made at its first use. It lasts, since editors keep it in
/// settings.
pub fn token(home: &Home) -> Result<Secret> {
    let path = folder_of(home).join("token.json");
    let _lock = lock::block(&path)?;
    let mut file: TokenFile = document::read_or_default(&path)?;
    if file.token.is_empty() {
        Secret::random().expose().clone_into(&mut file.token);
        disk::write_json(&path, &file)?;
    }
    let is_alphanumeric = file
        .token
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric());
    if file.token.len() < MIN_TOKEN_CHARS || !is_alphanumeric {
        let problem = format!("`token` must be at least {MIN_TOKEN_CHARS} letters and digits");
        return Err(Failure::new(format!("{}: {problem}", path.display()))
            .with_hint("remove the file to get a new token"));
    }
    Ok(Secret::new(file.token))
}
