//! One run's log of the hosts that were allowed and refused.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use serde_json::{Value, json};

use super::model_calls::ModelCalls;
use crate::base::disk;
use crate::base::home::Home;
use crate::base::host::Destination;
use crate::base::task::lock;

const MAX_LINES: usize = 10_000;
const MAX_SURPRISES: usize = 100;
/// The most runs whose logs are kept.
const MAX_LOGS: usize = 200;
const VERSION: u32 = 1;

/// Why a host was allowed, or the code of its refusal.
pub type Outcome = Result<&'static str, &'static str>;

/// What one line says.
#[derive(Clone, PartialEq, Eq, Hash)]
struct LogLine {
    destination: Destination,
    outcome: Outcome,
    /// The host whose redirect led there.
    from: Option<Destination>,
}

/// The log of a run's hosts. Its file is made when there is a first line. The default has no file.
#[derive(Default)]
pub struct HostLog {
    path: Option<PathBuf>,
    /// The lines that have been written.
    seen: Arc<Mutex<HashSet<LogLine>>>,
    /// See [`HostLog::note_surprise`].
    surprises: Arc<Mutex<BTreeSet<String>>>,
    /// When this machine last reached each destination, or was refused it.
    latest: Mutex<HashMap<(Destination, bool), Instant>>,
    /// This machine's calls to its model.
    pub model_calls: ModelCalls,
}

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

impl HostLog {
    pub fn new(home: &Home, agent: &str) -> Self {
        let time = now().replace(':', "");
        let name = format!("{time}-{agent}-{}.jsonl", std::process::id());
        Self {
            path: Some(home.data.join("logs").join(name)),
            ..Self::default()
        }
    }

    /// Returns the same log, for one more machine.
    pub fn for_machine(&self) -> Self {
        Self {
            path: self.path.clone(),
            seen: self.seen.clone(),
            surprises: self.surprises.clone(),
            ..Self::default()
        }
    }

    /// Returns the hosts that this machine has reached since `then`, and those that it was refused.
    pub fn since(&self, then: Instant) -> [Vec<String>; 2] {
        let mut reached = BTreeSet::new();
        let mut refused = BTreeSet::new();
        for ((destination, was_reached), time) in lock(&self.latest).iter() {
            if *time < then {
                continue;
            }
            if *was_reached {
                reached.insert(destination.to_string());
            } else {
                refused.insert(destination.to_string());
            }
        }
        [Vec::from_iter(reached), Vec::from_iter(refused)]
    }

    /// Notes a call that the agent's own list refuses, and that its row does not expect.
    pub fn note_surprise(&self, call: String) {
        let mut surprises = lock(&self.surprises);
        if surprises.len() < MAX_SURPRISES {
            surprises.insert(call);
        }
    }

    pub fn surprises(&self) -> BTreeSet<String> {
        lock(&self.surprises).clone()
    }

    /// Logs an outcome for a destination, and returns whether that was new. Each is written once.
    pub fn note(&self, destination: &Destination, outcome: Outcome) -> bool {
        self.note_time(destination, outcome.is_ok());
        self.note_quietly(destination, outcome)
    }

    /// Logs a download from an address to which `from` redirected.
    pub fn note_redirect(&self, destination: &Destination, from: &Destination) {
        self.note_time(destination, true);
        self.write(&LogLine {
            destination: destination.clone(),
            outcome: Ok("redirected"),
            from: Some(from.clone()),
        });
    }

    fn note_time(&self, destination: &Destination, was_reached: bool) {
        let mut latest = lock(&self.latest);
        let key = (destination.clone(), was_reached);
        if latest.len() < MAX_LINES || latest.contains_key(&key) {
            latest.insert(key, Instant::now());
        }
    }

    /// Logs as [`HostLog::note`] does, but so that no turn lists it. It is for agents' telemetry.
    pub fn note_quietly(&self, destination: &Destination, outcome: Outcome) -> bool {
        self.write(&LogLine {
            destination: destination.clone(),
            outcome,
            from: None,
        })
    }

    /// Writes a line and returns true, unless it is a repeat or the log is full.
    fn write(&self, line: &LogLine) -> bool {
        let mut seen = lock(&self.seen);
        if seen.len() >= MAX_LINES || !seen.insert(line.clone()) {
            return false;
        }
        if let Some(path) = &self.path
            && let Err(error) = append(path, &format!("{}\n", line.to_json()))
        {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
        true
    }
}

impl LogLine {
    /// Returns the line as it is stored, with the present time.
    fn to_json(&self) -> Value {
        let (outcome, reason) = match self.outcome {
            Ok(reason) => ("allowed", reason),
            Err(code) => ("refused", code),
        };
        let mut line = json!({
            "version": VERSION,
            "time": now(),
            "host": self.destination.host.to_string(),
            "port": self.destination.port,
            "outcome": outcome,
            "reason": reason,
        });
        if let Some(from) = &self.from {
            line["from"] = from.to_string().into();
        }
        line
    }
}

fn append(path: &Path, line: &str) -> io::Result<()> {
    let mut file = match std::fs::File::options().append(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            if let Some(folder) = path.parent() {
                make_room(folder)?;
            }
            disk::create(path)?
        }
        opened => opened?,
    };
    file.write_all(line.as_bytes())
}

/// Makes the folder, and removes the oldest logs so that one more fits.
fn make_room(folder: &Path) -> io::Result<()> {
    disk::make_folder(folder)?;
    let mut logs: Vec<_> = folder
        .read_dir()?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    // Names begin with the time, so the oldest sort first.
    logs.sort();
    for old in logs.iter().rev().skip(MAX_LOGS - 1) {
        // Another runner may be doing the same.
        let _ = std::fs::remove_file(old);
    }
    Ok(())
}
