//! The sessions of every front, on disk.
//!
//! Each is a file of JSON lines below `transcripts/<agent>/`: its record, and then its messages.

mod record;
mod upgrade;

use std::fs::File;
use std::path::{Path, PathBuf};

pub use record::{Front, Message, Record, Transcript};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::{digest, disk, document, lock};

/// The stored sessions of one front.
#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
    front: Front,
}

impl Store {
    /// Opens a front's store, and moves into it the sessions that earlier releases kept elsewhere.
    pub fn open(home: &Home, front: Front) -> Self {
        let store = Self {
            folder: home.data.join("transcripts"),
            front,
        };
        for (path, records) in upgrade::earlier_files(home, front) {
            let moved = records.and_then(|records| store.adopt(records, &path));
            if let Err(failure) = moved {
                tracing::warn!("{failure}");
            }
        }
        store
    }

    /// Stores the records of an earlier release's file, and then removes that file.
    fn adopt(&self, records: Vec<Record>, file: &Path) -> Result<()> {
        for record in records {
            self.write(&record.into())?;
        }
        remove(file)
    }

    fn folder_of(&self, agent: &str) -> PathBuf {
        self.folder.join(agent).join(match self.front {
            Front::Terminal => "terminal",
            Front::Ahp => "ahp",
            Front::Autohand => "",
        })
    }

    /// Returns the path of a session's file. Only the ids of Autohand's wire are made here, and so
    /// are safe in a file's name.
    pub fn path_of(&self, agent: &str, id: &str) -> PathBuf {
        let is_plain = self.front == Front::Autohand && !id.contains(['/', '\0']);
        let name = if is_plain {
            id.to_owned()
        } else {
            digest::short([id])
        };
        self.folder_of(agent).join(name + ".jsonl")
    }

    pub fn read(&self, agent: &str, id: &str) -> Result<Option<Transcript>> {
        let path = self.path_of(agent, id);
        if !path.exists() {
            return Ok(None);
        }
        read(agent, &path).map(Some)
    }

    pub fn write(&self, Transcript { record, messages }: &Transcript) -> Result<()> {
        let mut lines = vec![json!(record).to_string()];
        lines.extend(messages.iter().map(|message| json!(message).to_string()));
        let text = lines.join("\n") + "\n";
        disk::write(&self.path_of(&record.agent, &record.id), text.as_bytes())
    }

    pub fn remove(&self, record: &Record) -> Result<()> {
        remove(&self.path_of(&record.agent, &record.id))
    }

    /// Keeps other processes from opening the session. There is no lock if one has it open.
    pub fn lock(&self, record: &Record) -> Result<Option<File>> {
        lock::try_now(&self.path_of(&record.agent, &record.id))
    }

    /// Lists the agents that may have sessions here.
    pub fn agents(&self) -> impl Iterator<Item = String> {
        files_in(&self.folder).filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
    }

    /// Lists an agent's sessions. A file that cannot be read is named and left as it is.
    pub fn list(&self, agent: &str) -> impl Iterator<Item = Transcript> + use<> {
        let agent = agent.to_owned();
        let files = files_in(&self.folder_of(&agent));
        files
            .filter(|path| {
                path.extension()
                    .is_some_and(|extension| extension == "jsonl")
            })
            .filter_map(move |path| {
                read(&agent, &path)
                    .inspect_err(|failure| tracing::warn!("{failure}"))
                    .ok()
            })
    }
}

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|file| file.path())
}

fn remove(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.context(|| format!("cannot remove {}", path.display())),
    }
}

fn read(agent: &str, path: &Path) -> Result<Transcript> {
    let lines = lines_in(path)?;
    let record = Record::deserialize(lines.first().unwrap_or(&Value::Null));
    let record = record.context(|| format!("{}: line 1", path.display()))?;
    let messages = lines.iter().filter_map(Message::of).collect();
    Ok(Transcript {
        record: Record {
            agent: agent.to_owned(),
            ..record
        },
        messages,
    })
}

fn lines_in(path: &Path) -> Result<Vec<Value>> {
    let text = document::read_text(path)?;
    let lines = serde_json::Deserializer::from_str(&text)
        .into_iter()
        .collect::<Result<_, _>>();
    lines.context(|| format!("{} is not JSON lines", path.display()))
}

/// Reads the user's and the assistant's messages from any file of `{"role", "content"}` lines.
pub fn messages_in(path: &Path) -> Result<Vec<Message>> {
    let lines = lines_in(path)?;
    let messages: Vec<_> = lines.iter().filter_map(Message::of).collect();
    if messages.is_empty() && lines.first().is_none_or(|first| first["version"].is_null()) {
        let path = path.display();
        return Err(Failure::new(format!(
            "{path} has no line whose `role` is user or assistant"
        )));
    }
    Ok(messages)
}
