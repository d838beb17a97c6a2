//! A run that has left its terminal, as other commands find it.
//!
//! Its folder has its order, its output (`events.jsonl`, as `run --json` prints it) and its stderr
//! (`log`). The run holds a lock on its output. The other files come and go: a `question.json`
//! while it waits, an `answer.json` or a `stop` for it to find, and at last `end.json`.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::document::Version1;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::{digest, disk, lock};
use crate::folders::Task;
use crate::machine::Options;
use crate::workspace::history;

/// How often each side looks for the other's files.
pub const POLL: Duration = Duration::from_millis(100);

/// How the run was started, so that a chat can go on in the same kind of machine.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub version: Version1,
    pub agent: String,
    pub folder: String,
    pub task: Option<String>,
    pub started_at: String,
    pub options: Options,
    pub model: Option<String>,
    pub image: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct End {
    pub exit_code: u8,
    pub ended_at: String,
}

/// A question with its request, or an answer with the id of an option.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub id: Value,
    pub body: Value,
}

#[derive(Clone)]
pub struct Detached {
    folder: PathBuf,
}

impl Order {
    pub fn arguments(&self) -> String {
        Task::arguments(&self.agent, self.task.as_deref())
    }
}

impl Detached {
    pub fn of(home: &Home, agent: &str, folder: &str, task: Option<&str>) -> Self {
        Self {
            folder: home
                .data
                .join("runs")
                .join(digest::short([agent, folder].into_iter().chain(task))),
        }
    }

    pub fn all(home: &Home) -> Vec<(Self, Order)> {
        let folders = home
            .data
            .join("runs")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let runs = folders.map(|entry| Self {
            folder: entry.path(),
        });
        runs.filter_map(|run| run.read("order.json").map(|order| (run, order)))
            .collect()
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.folder.join(name)).ok()?).ok()
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        disk::write_json(&self.folder.join(name), value)
    }

    fn clear(&self, name: &str) {
        let _ = fs::remove_file(self.folder.join(name));
    }

    pub fn events(&self) -> PathBuf {
        self.folder.join("events.jsonl")
    }

    pub fn log(&self) -> PathBuf {
        self.folder.join("log")
    }

    pub fn is_running(&self) -> bool {
        lock::is_held(&self.events())
    }

    pub fn require_idle(&self) -> Result<()> {
        let Some(order) = self
            .read::<Order>("order.json")
            .filter(|_| self.is_running())
        else {
            return Ok(());
        };
        let task = order.task.as_deref().unwrap_or(Task::DEFAULT);
        let named = order.arguments();
        Err(
            Failure::new(format!("{} is still running task {task}", order.agent)).with_hint(
                format!(
                    "`acp-runner attach {named}` follows it, and {} ends it",
                    Task::down(&order.agent, order.task.as_deref())
                ),
            ),
        )
    }

    /// Returns the run's stdout, which has the lock, and its stderr.
    pub fn claim(&self, order: &Order) -> Result<[File; 2]> {
        let _only_claim = lock::block(&self.folder)?;
        self.require_idle()?;
        // Whoever is still reading the last run's files keeps those.
        for name in [
            "events.jsonl",
            "log",
            "question.json",
            "answer.json",
            "stop",
            "end.json",
        ] {
            self.clear(name);
        }
        self.write("order.json", order)?;
        let open = |path: &Path| {
            File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(path)
        };
        let opened = open(&self.events())
            .and_then(|out| Ok([out.lock().map(|()| out)?, open(&self.log())?]));
        opened.context(|| format!("cannot write in {}", self.folder.display()))
    }

    /// Does nothing while it runs.
    pub fn remove(&self) {
        if let Ok(_only_claim) = lock::block(&self.folder)
            && !self.is_running()
        {
            let _ = fs::remove_dir_all(&self.folder);
        }
    }

    pub fn last_output(&self) -> Option<SystemTime> {
        self.events()
            .metadata()
            .and_then(|about| about.modified())
            .ok()
    }

    /// `None` while it runs, and if it was killed.
    pub fn end(&self) -> Option<End> {
        self.read("end.json")
    }

    pub fn set_end(&self, exit_code: u8) -> Result<()> {
        self.clear("question.json");
        self.write(
            "end.json",
            &End {
                exit_code,
                ended_at: history::now(),
            },
        )
    }

    pub fn question(&self) -> Option<Note> {
        self.read("question.json")
    }

    pub fn set_question(&self, question: Option<&Note>) -> Result<()> {
        self.clear("question.json");
        question.map_or(Ok(()), |question| self.write("question.json", question))
    }

    pub fn answer(&self, answer: &Note) -> Result<()> {
        self.write("answer.json", answer)
    }

    /// Is safe to cancel.
    pub async fn next_answer(&self) -> Note {
        loop {
            if let Some(answer) = self.read("answer.json") {
                self.clear("answer.json");
                return answer;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Asks the run to end, and waits for a while. A process id might be another's by now.
    pub async fn stop(&self, patience: Duration) -> Result<()> {
        self.write("stop", &true)?;
        let ended = async {
            while self.is_running() {
                tokio::time::sleep(POLL).await;
            }
        };
        let _ = tokio::time::timeout(patience, ended).await;
        Ok(())
    }

    /// Waits until it is asked to end, or its files are removed and so nothing could ask.
    pub async fn stopped(&self) {
        while !self.folder.join("stop").exists() && self.folder.exists() {
            tokio::time::sleep(POLL).await;
        }
    }
}
