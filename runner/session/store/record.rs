//! What is stored of one session.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::document::Version1;
use crate::folders::Folders;
use crate::machine::Mode;
use crate::session::controls::items;

/// The front that a session belongs to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Front {
    Terminal,
    Ahp,
    #[default]
    Autohand,
}

/// What is needed to list a session and to open it again.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: Version1,
    #[serde(default, skip_serializing_if = "is_default")]
    pub front: Front,
    /// The front's own name for it.
    pub id: String,
    /// The agent's id. It is not stored, since the file is in that agent's folder.
    #[serde(skip)]
    pub agent: String,
    pub created_at: String,
    pub working_directory: String,
    pub mode: Mode,
    pub model: Option<String>,
    /// The agent's id of it.
    pub agent_session: Option<String>,

    #[serde(default, skip_serializing_if = "is_default")]
    pub additional_directories: Vec<String>,
    /// The task whose latest session it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<String>,
    /// Whether the agent has any of it to remember.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_history: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub title: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub modified_at: String,
    /// AHP's bits for a session that is read or archived.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flags: u32,
    /// The values of the agent's controls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config: Map<String, Value>,
    /// The ids that clients gave their turns, by the id of the agent's first message in each.
    #[serde(default, skip_serializing_if = "is_default")]
    pub turn_ids: BTreeMap<String, String>,
}

/// One message of the user's or the assistant's, as text.
#[derive(Debug, Clone, Serialize)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
}

/// A record, and its messages if its front keeps them. Other fronts leave those to the agent.
#[derive(Debug, Clone)]
pub struct Transcript {
    pub record: Record,
    pub messages: Vec<Message>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Record {
    /// Returns the record of a session that begins now. The first of `folders` is the working
    /// directory.
    pub fn new(front: Front, agent: &str, id: String, folders: Vec<String>) -> Self {
        let mut folders = folders.into_iter();
        Self {
            front,
            id,
            agent: agent.to_owned(),
            created_at: humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
            working_directory: folders.next().unwrap_or_default(),
            additional_directories: folders.collect(),
            ..Self::default()
        }
    }

    /// Returns the id under which the latest session of a folder, or of one of its tasks, is
    /// stored.
    pub fn latest_in(folder: &str, task: Option<&str>) -> String {
        // No folder's path has two slashes in a row.
        match task {
            Some(task) => format!("{folder}//{task}"),
            None => folder.to_owned(),
        }
    }

    /// Returns the record that makes `session` the latest in these folders.
    pub fn latest(agent: &str, folders: &Folders, session: &str) -> Self {
        let id = Self::latest_in(folders.main(), folders.task.as_deref());
        Self {
            agent_session: Some(session.to_owned()),
            task: folders.task.clone(),
            ..Self::new(Front::Terminal, agent, id, vec![folders.cwd().to_owned()])
        }
    }

    /// Lists its folders, with the working directory first.
    pub fn folders(&self) -> Vec<String> {
        let mut folders = vec![self.working_directory.clone()];
        folders.extend_from_slice(&self.additional_directories);
        folders
    }
}

impl From<Record> for Transcript {
    fn from(record: Record) -> Self {
        Self {
            record,
            messages: Vec::new(),
        }
    }
}

impl Message {
    /// Reads a line whose `role` is user or assistant. Its content is text, or a list of blocks.
    pub(super) fn of(line: &Value) -> Option<Self> {
        let role = ["user", "assistant"]
            .into_iter()
            .find(|role| line["role"] == *role)?;
        let blocks = items(&line["content"]).filter_map(|block| block["text"].as_str());
        Some(Self {
            role,
            content: line["content"].as_str().into_iter().chain(blocks).collect(),
        })
    }
}
