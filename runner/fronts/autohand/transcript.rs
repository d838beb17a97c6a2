//! A session's messages on disk: JSON lines, of which the first describes the session.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::document::{self, Version1};
use crate::base::failure::{Context, Result};
use crate::base::{disk, secret};
use crate::sandbox::machine::{Launcher, Mode};
use crate::session::items;

/// Of the messages that an agent is given as context, the latest that fit.
const MAX_CONTEXT: usize = 1 << 20;

#[derive(Clone)]
pub struct Transcript {
    pub header: Header,
    pub messages: Vec<Message>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    version: Version1,
    pub id: String,
    created_at: String,
    pub working_directory: PathBuf,
    pub mode: Mode,
    pub model: Option<String>,
    /// The agent's own session, once that knows all the messages.
    pub agent_session: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
}

fn folder_of(launcher: &Launcher) -> PathBuf {
    launcher.home().data.join("transcripts").join(&*launcher.agent.id)
}

pub fn path_of(launcher: &Launcher, id: &str) -> PathBuf {
    folder_of(launcher).join(format!("{id}.jsonl"))
}

impl Transcript {
    pub fn new(folder: &Path, mode: Mode, model: Option<String>) -> Self {
        let header = Header {
            version: Version1,
            id: format!("sess_{}", secret::random_hex::<8>()),
            created_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            working_directory: folder.to_owned(),
            mode,
            model,
            agent_session: None,
        };
        Self { header, messages: Vec::new() }
    }

    pub fn stored(launcher: &Launcher, id: &str) -> Result<Option<Self>> {
        let path = path_of(launcher, id);
        if id.contains('/') || !path.exists() {
            return Ok(None);
        }
        let lines = lines_in(&path)?;
        let header = Header::deserialize(lines.first().unwrap_or(&Value::Null));
        let header = header.context(|| format!("{}: line 1", path.display()))?;
        Ok(Some(Self { header, messages: lines.iter().filter_map(Message::of).collect() }))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let messages = self.messages.iter().map(|message| json!(message));
        let lines = [json!(self.header)].into_iter().chain(messages);
        disk::write(path, lines.map(|line| line.to_string() + "\n").collect::<String>().as_bytes())
    }

    /// The earlier messages in words, for an agent that does not know them.
    pub fn context(&self) -> Option<String> {
        let mut room = MAX_CONTEXT;
        let latest = self.messages.iter().rev().map_while(|Message { role, content }| {
            let kept = &content[content.ceil_char_boundary(content.len().saturating_sub(room))..];
            (room > 0).then(|| {
                room = room.saturating_sub(content.len());
                format!("<{role}>\n{kept}\n</{role}>\n")
            })
        });
        let earlier: String = latest.collect::<Vec<_>>().into_iter().rev().collect();
        (self.header.agent_session.is_none() && !earlier.is_empty()).then(|| {
            format!("This conversation began earlier. It went:\n\n{earlier}\nThe user now says:\n")
        })
    }
}

impl Message {
    fn of(line: &Value) -> Option<Self> {
        let role = ["user", "assistant"].into_iter().find(|role| line["role"] == *role)?;
        let blocks = items(&line["content"]).filter_map(|block| block["text"].as_str());
        Some(Self { role, content: line["content"].as_str().into_iter().chain(blocks).collect() })
    }
}

fn lines_in(path: &Path) -> Result<Vec<Value>> {
    let text = document::read_text(path)?;
    let lines = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>();
    lines.context(|| format!("{} is not JSON lines", path.display()))
}

/// The user's and the assistant's messages in any file of `{"role", "content"}` lines.
pub fn messages_in(path: &Path) -> Result<Vec<Message>> {
    let lines = lines_in(path)?;
    let messages: Vec<_> = lines.iter().filter_map(Message::of).collect();
    if messages.is_empty() && lines.first().is_none_or(|first| first["version"].is_null()) {
        let path = path.display();
        return Err(crate::base::failure::Failure::new(format!(
            "{path} has no line whose `role` is user or assistant"
        )));
    }
    Ok(messages)
}

/// The agent's stored sessions, the newest first.
pub fn list(launcher: &Launcher) -> Vec<Value> {
    let files = std::fs::read_dir(folder_of(launcher)).into_iter().flatten().flatten();
    let describe = |file: std::fs::DirEntry| {
        let stored =
            Transcript::stored(launcher, file.file_name().to_str()?.strip_suffix(".jsonl")?);
        let Transcript { header, messages } =
            stored.inspect_err(|failure| tracing::warn!("{failure}")).ok()??;
        Some(json!({
            "id": header.id,
            "model": header.model,
            "mode": header.mode,
            "messageCount": messages.len(),
            "createdAt": header.created_at,
            "workingDirectory": header.working_directory,
            "path": file.path(),
        }))
    };
    let mut listed: Vec<_> = files.filter_map(describe).collect();
    listed.sort_by(|a, b| b["createdAt"].as_str().cmp(&a["createdAt"].as_str()));
    listed
}
