//! One run's log of the hosts that were allowed and refused.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use serde_json::json;

use super::model_calls::ModelCalls;
use crate::base::disk;
use crate::base::home::Home;
use crate::base::host::Destination;
use crate::base::task::lock;

const MAX_LINES: usize = 10_000;
const MAX_SURPRISES: usize = 100;
const MAX_LOGS: usize = 200;

/// Why a host was allowed, or the code of its refusal.
pub type Outcome = Result<&'static str, &'static str>;

/// What one line says.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Line {
    destination: Destination,
    outcome: Outcome,
    /// The host whose redirect led there.
    from: Option<Destination>,
}

/// The default keeps nothing. The file is made when there is a first line for it.
#[derive(Default)]
pub struct HostLog {
    path: Option<PathBuf>,
    seen: Arc<Mutex<HashSet<Line>>>,
    surprises: Arc<Mutex<BTreeSet<String>>>,
    /// When this machine last reached each destination, or was refused it.
    latest: Mutex<HashMap<(Destination, bool), Instant>>,
    /// This machine's alone.
    pub model_calls: ModelCalls,
}

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

impl HostLog {
    pub fn new(home: &Home, agent: &str) -> Self {
        let name = format!(
            "{}-{agent}-{}.jsonl",
            now().replace(':', ""),
            std::process::id()
        );
        Self {
            path: Some(home.data.join("logs").join(name)),
            ..Self::default()
        }
    }

    /// The same log, for one more machine.
    pub fn for_machine(&self) -> Self {
        let seen = self.seen.clone();
        let surprises = self.surprises.clone();
        Self {
            path: self.path.clone(),
            seen,
            surprises,
            ..Self::default()
        }
    }

    /// The hosts that this machine has reached since then, and those that it was refused.
    pub fn since(&self, then: Instant) -> [Vec<String>; 2] {
        let latest = lock(&self.latest);
        [true, false].map(|was_reached| {
            let meant = latest
                .iter()
                .filter(|((_, it), time)| *it == was_reached && **time >= then);
            meant
                .map(|((to, _), _)| to.to_string())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect()
        })
    }

    /// A call that the agent's own list refuses, and that its row does not expect.
    pub fn note_surprise(&self, call: String) {
        let mut surprises = lock(&self.surprises);
        if surprises.len() < MAX_SURPRISES {
            surprises.insert(call);
        }
    }

    pub fn surprises(&self) -> BTreeSet<String> {
        lock(&self.surprises).clone()
    }

    /// Each outcome of each destination is written once. False for a repeat.
    pub fn note(&self, destination: &Destination, outcome: Outcome) -> bool {
        self.note_time(destination, outcome.is_ok());
        self.note_quietly(destination, outcome)
    }

    /// As [`HostLog::note`], for a download from an address to which `from` redirected.
    pub fn note_redirect(&self, destination: &Destination, from: &Destination) {
        self.note_time(destination, true);
        let from = Some(from.clone());
        self.write(&Line {
            destination: destination.clone(),
            outcome: Ok("redirected"),
            from,
        });
    }

    fn note_time(&self, destination: &Destination, was_reached: bool) {
        let mut latest = lock(&self.latest);
        let key = (destination.clone(), was_reached);
        if latest.len() < MAX_LINES || latest.contains_key(&key) {
            latest.insert(key, Instant::now());
        }
    }

    /// As [`HostLog::note`], for an agent's telemetry, which no turn lists.
    pub fn note_quietly(&self, destination: &Destination, outcome: Outcome) -> bool {
        self.write(&Line {
            destination: destination.clone(),
            outcome,
            from: None,
        })
    }

    fn write(&self, line: &Line) -> bool {
        let mut seen = lock(&self.seen);
        if seen.len() >= MAX_LINES || !seen.insert(line.clone()) {
            return false;
        }
        let Some(path) = &self.path else { return true };
        let Line {
            destination,
            outcome,
            from,
        } = line;
        let (Ok(reason) | Err(reason)) = outcome;
        let mut line = json!({
            "version": 1,
            "time": now(),
            "host": destination.host.to_string(),
            "port": destination.port,
            "outcome": if outcome.is_ok() { "allowed" } else { "refused" },
            "reason": reason,
        });
        if let Some(from) = from {
            line["from"] = from.to_string().into();
        }
        if let Err(error) = append(path, &format!("{line}\n")) {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
        true
    }
}

fn append(path: &Path, line: &str) -> io::Result<()> {
    let mut file = match std::fs::File::options().append(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            path.parent().map_or(Ok(()), make_room)?;
            disk::create(path)?
        }
        opened => opened?,
    };
    file.write_all(line.as_bytes())
}

/// Names begin with the time, so the oldest sort first.
fn make_room(folder: &Path) -> io::Result<()> {
    disk::make_folder(folder)?;
    let mut logs: Vec<_> = folder
        .read_dir()?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    logs.sort();
    for old in logs.iter().rev().skip(MAX_LOGS - 1) {
        // Another runner may be doing the same.
        let _ = std::fs::remove_file(old);
    }
    Ok(())
}
