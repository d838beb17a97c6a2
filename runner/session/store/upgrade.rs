//! Reads the sessions that the first release kept in `chats.json` and `serve/sessions/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::record::{Front, Record};
use crate::base::document::{self, Version1};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::config::record::Id;

/// The content of `chats.json`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Chats {
    #[serde(rename = "version")]
    _version: Version1,
    /// The latest session, by agent and then by folder.
    sessions: BTreeMap<Id, BTreeMap<String, String>>,
}

/// The content of a file in `serve/sessions/`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Served {
    version: Version1,
    resource: String,
    provider: Option<Id>,
    agent_session: Option<String>,
    has_history: bool,
    folders: Vec<String>,
    title: String,
    created_at: String,
    modified_at: String,
    flags: u32,
    config: Map<String, Value>,
    turn_ids: BTreeMap<String, String>,
}

/// Lists each of a front's earlier files that is still there, with its records.
pub fn earlier_files(home: &Home, front: Front) -> Vec<(PathBuf, Result<Vec<Record>>)> {
    match front {
        Front::Terminal => read_each([home.data.join("chats.json")], read_chats),
        Front::Ahp => {
            let Ok(entries) = std::fs::read_dir(home.data.join("serve/sessions")) else {
                return Vec::new();
            };
            read_each(entries.flatten().map(|entry| entry.path()), read_served)
        }
        Front::Autohand => Vec::new(),
    }
}

/// Reads those of `paths` that are JSON files.
fn read_each(
    paths: impl IntoIterator<Item = PathBuf>,
    read: fn(&Path) -> Result<Vec<Record>>,
) -> Vec<(PathBuf, Result<Vec<Record>>)> {
    let mut files = Vec::new();
    for path in paths {
        let is_json = path
            .extension()
            .is_some_and(|extension| extension == "json");
        if is_json && path.exists() {
            let records = read(&path);
            files.push((path, records));
        }
    }
    files
}

fn read_chats(path: &Path) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for (agent, by_folder) in document::read_or_default::<Chats>(path)?.sessions {
        records.extend(by_folder.into_iter().map(|(folder, session)| Record {
            agent_session: Some(session),
            ..Record::new(Front::Terminal, &agent, folder.clone(), vec![folder])
        }));
    }
    Ok(records)
}

fn read_served(path: &Path) -> Result<Vec<Record>> {
    let old: Served = document::read_or_default(path)?;
    let agent = old
        .provider
        .ok_or_else(|| Failure::new(format!("{} names no agent", path.display())))?;
    Ok(vec![Record {
        version: old.version,
        created_at: old.created_at,
        agent_session: old.agent_session,
        has_history: old.has_history,
        title: old.title,
        modified_at: old.modified_at,
        flags: old.flags,
        config: old.config,
        turn_ids: old.turn_ids,
        ..Record::new(Front::Ahp, &agent, old.resource, old.folders)
    }])
}
