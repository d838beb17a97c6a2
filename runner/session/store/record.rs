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

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: Version1,
    #[serde(default, skip_serializing_if = "is_default")]
    pub front: Front,
    /// The front's own name for it.
    pub id: String,
    /// The store knows it by the folder that the file is in.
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
    /// The first of `folders` is the working directory.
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

    /// What the latest session in a folder or in one of its tasks is stored as.
    pub fn latest_in(folder: &str, task: Option<&str>) -> String {
        // No folder's path has two slashes in a row.
        task.map_or_else(|| folder.to_owned(), |task| format!("{folder}//{task}"))
    }

    pub fn latest(agent: &str, folders: &Folders, session: &str) -> Self {
        let id = Self::latest_in(folders.main(), folders.task.as_deref());
        Self {
            agent_session: Some(session.to_owned()),
            task: folders.task.clone(),
            ..Self::new(Front::Terminal, agent, id, vec![folders.cwd().to_owned()])
        }
    }

    pub fn folders(&self) -> Vec<String> {
        [&self.working_directory]
            .into_iter()
            .chain(&self.additional_directories)
            .cloned()
            .collect()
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
