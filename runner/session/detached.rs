//! A run that has left its terminal, as other commands find it.
//!
//! Its folder has what it was started with (`order.json`), its output (`events.jsonl`, as
//! `run --json` prints it) and its stderr (`log`). The run holds a lock on its output. The other
//! files come and go: a `question.json` while it waits, an `answer.json` or a `stop` for it to
//! find, and at last `end.json`.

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
use crate::folders::{Folders, Task};
use crate::machine::LaunchSpec;
use crate::workspace::history;

const RUNS_FOLDER: &str = "runs";
const INFO_FILE: &str = "order.json";
const EVENTS_FILE: &str = "events.jsonl";
const LOG_FILE: &str = "log";
const QUESTION_FILE: &str = "question.json";
const ANSWER_FILE: &str = "answer.json";
const STOP_FILE: &str = "stop";
const END_FILE: &str = "end.json";
const OUTPUT_MODE: u32 = 0o600;

/// How often each side looks for the other's files.
pub const POLL: Duration = Duration::from_millis(100);

/// Where, when and how a run was started, so that a chat can go on in the same kind of machine.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunInfo {
    pub version: Version1,
    pub folder: String,
    pub task: Option<String>,
    pub started_at: String,
    #[serde(flatten)]
    pub launch: LaunchSpec,
}

/// How and when a run ended.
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

/// A file's content, with the version of its format as one more field.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    /// A file that has none is of version 1.
    #[serde(default)]
    version: Version1,
    #[serde(flatten)]
    content: T,
}

/// The files of the latest detached run of one agent in one folder or task, which may not exist.
#[derive(Clone)]
pub struct Detached {
    folder: PathBuf,
}

impl RunInfo {
    /// Returns the words that name its agent and task in a command.
    pub fn arguments(&self) -> String {
        Task::arguments(&self.launch.agent, self.task.as_deref())
    }

    /// Returns whether it is a run of this agent and task, in a folder at or above `here`.
    pub fn matches(&self, agent: &str, task: Option<&str>, here: &Path) -> bool {
        self.launch.agent == agent && self.task.as_deref() == task && here.starts_with(&self.folder)
    }
}

impl Detached {
    pub fn of(home: &Home, agent: &str, folder: &str, task: Option<&str>) -> Self {
        let name = digest::short([agent, folder].into_iter().chain(task));
        Self {
            folder: home.data.join(RUNS_FOLDER).join(name),
        }
    }

    /// Returns the agent's run in the main one of `folders`, or in their task.
    pub fn in_folders(home: &Home, agent: &str, folders: &Folders) -> Self {
        Self::of(home, agent, folders.main(), folders.task.as_deref())
    }

    /// Lists every stored run, whether or not it has ended.
    pub fn all(home: &Home) -> Vec<(Self, RunInfo)> {
        let Ok(entries) = home.data.join(RUNS_FOLDER).read_dir() else {
            return Vec::new();
        };
        let mut runs = Vec::new();
        for entry in entries.flatten() {
            let run = Self {
                folder: entry.path(),
            };
            if let Some(info) = run.read(INFO_FILE) {
                runs.push((run, info));
            }
        }
        runs
    }

    /// Reads one of its files. Returns `None` if that is missing, malformed or of a later version.
    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let bytes = fs::read(self.folder.join(name)).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    fn read_versioned<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let file: Versioned<T> = self.read(name)?;
        Some(file.content)
    }

    fn write_versioned(&self, name: &str, content: &impl Serialize) -> Result<()> {
        let version = Version1;
        self.write(name, &Versioned { version, content })
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        disk::write_json(&self.folder.join(name), value)
    }

    fn clear(&self, name: &str) {
        let _ = fs::remove_file(self.folder.join(name));
    }

    pub fn events(&self) -> PathBuf {
        self.folder.join(EVENTS_FILE)
    }

    pub fn log(&self) -> PathBuf {
        self.folder.join(LOG_FILE)
    }

    pub fn is_running(&self) -> bool {
        lock::is_held(&self.events())
    }

    /// Fails if the run is still going.
    pub fn require_idle(&self) -> Result<()> {
        let Some(info) = self.read::<RunInfo>(INFO_FILE) else {
            return Ok(());
        };
        if !self.is_running() {
            return Ok(());
        }

        let agent = &info.launch.agent;
        let task = info.task.as_deref().unwrap_or(Task::DEFAULT);
        let named = info.arguments();
        let down = Task::down(agent, info.task.as_deref());
        let hint = format!("`acp-runner attach {named}` follows it, and {down} ends it");
        Err(Failure::new(format!("{agent} is still running task {task}")).with_hint(hint))
    }

    /// Replaces the last run's files with those of a new run. Returns its stdout, which has the
    /// lock, and its stderr.
    pub fn claim(&self, info: &RunInfo) -> Result<(File, File)> {
        let _only_claim = lock::block(&self.folder)?;
        self.require_idle()?;
        // Whoever is still reading the last run's files keeps those.
        for name in [
            EVENTS_FILE,
            LOG_FILE,
            QUESTION_FILE,
            ANSWER_FILE,
            STOP_FILE,
            END_FILE,
        ] {
            self.clear(name);
        }
        self.write(INFO_FILE, info)?;
        self.open_outputs()
            .context(|| format!("cannot write in {}", self.folder.display()))
    }

    fn open_outputs(&self) -> std::io::Result<(File, File)> {
        let mut options = File::options();
        options.append(true).create(true).mode(OUTPUT_MODE);
        let stdout = options.open(self.events())?;
        stdout.lock()?;
        let stderr = options.open(self.log())?;
        Ok((stdout, stderr))
    }

    /// Removes the run's files, unless it is still going.
    pub fn remove(&self) {
        if let Ok(_only_claim) = lock::block(&self.folder)
            && !self.is_running()
        {
            let _ = fs::remove_dir_all(&self.folder);
        }
    }

    /// Returns when the run last printed an event.
    pub fn last_output(&self) -> Option<SystemTime> {
        self.events()
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
    }

    /// Returns how the run ended, or `None` if it is still going or was killed.
    pub fn end(&self) -> Option<End> {
        self.read_versioned(END_FILE)
    }

    /// Records that the run has ended, and withdraws its question.
    pub fn set_end(&self, exit_code: u8) -> Result<()> {
        self.clear(QUESTION_FILE);
        let end = End {
            exit_code,
            ended_at: history::now(),
        };
        self.write_versioned(END_FILE, &end)
    }

    /// Returns the question on which the run waits.
    pub fn question(&self) -> Option<Note> {
        self.read_versioned(QUESTION_FILE)
    }

    /// Replaces the question on which the run waits, or with `None` withdraws it.
    pub fn set_question(&self, question: Option<&Note>) -> Result<()> {
        self.clear(QUESTION_FILE);
        match question {
            Some(question) => self.write_versioned(QUESTION_FILE, question),
            None => Ok(()),
        }
    }

    /// Leaves an answer for the run to find.
    pub fn answer(&self, answer: &Note) -> Result<()> {
        self.write_versioned(ANSWER_FILE, answer)
    }

    /// Waits for an answer, and takes it. It is safe to cancel.
    pub async fn next_answer(&self) -> Note {
        loop {
            if let Some(answer) = self.read_versioned(ANSWER_FILE) {
                self.clear(ANSWER_FILE);
                return answer;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Asks the run to end, and waits for that up to `timeout`. It asks through a file, since a
    /// process id might be another's by now.
    pub async fn stop(&self, timeout: Duration) -> Result<()> {
        self.write(STOP_FILE, &true)?;
        let ended = async {
            while self.is_running() {
                tokio::time::sleep(POLL).await;
            }
        };
        let _ = tokio::time::timeout(timeout, ended).await;
        Ok(())
    }

    /// Waits until it is asked to end, or its files are removed and so nothing could ask.
    pub async fn stopped(&self) {
        while !self.folder.join(STOP_FILE).exists() && self.folder.exists() {
            tokio::time::sleep(POLL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_is_read_with_version_1_or_none_and_not_with_a_later_one() {
        let folder = tempfile::tempdir().unwrap();
        let run = Detached {
            folder: folder.path().into(),
        };
        run.set_end(3).unwrap();
        assert_eq!(run.read::<Value>(END_FILE).unwrap()["version"], 1);
        assert_eq!(run.end().unwrap().exit_code, 3);

        let mut question = json!({ "id": 7, "body": { "options": [] } });
        run.write(QUESTION_FILE, &question).unwrap();
        assert_eq!(run.question().unwrap().id, 7);

        question["version"] = 2.into();
        run.write(QUESTION_FILE, &question).unwrap();
        assert!(run.question().is_none());
    }

    #[test]
    fn a_stored_run_has_its_launch_spec_at_the_top_level() {
        let stored = json!({
            "version": 1, "agent": "mine", "folder": "/a", "task": null, "startedAt": "then",
            "options": { "keep": { "secs": 5, "nanos": 0 } }, "model": "small", "image": null,
        });
        let info: RunInfo = serde_json::from_str(&stored.to_string()).unwrap();
        assert!(info.matches("mine", None, Path::new("/a/b")));
        assert_eq!(info.launch.options.keep, Some(Duration::from_secs(5)));
        assert_eq!(json!(info)["model"], "small");
    }
}
