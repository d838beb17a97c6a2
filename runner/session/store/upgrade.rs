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

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chats {
    #[serde(rename = "version")]
    _version: Version1,
    /// The latest session, by agent and then by folder.
    sessions: BTreeMap<Id, BTreeMap<String, String>>,
}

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

/// Each file that is still there, with its records.
pub fn earlier_files(home: &Home, front: Front) -> Vec<(PathBuf, Result<Vec<Record>>)> {
    let (paths, read): (Vec<_>, fn(&Path) -> _) = match front {
        Front::Terminal => (vec![home.data.join("chats.json")], chats),
        Front::Ahp => {
            let files = std::fs::read_dir(home.data.join("serve/sessions"))
                .into_iter()
                .flatten();
            (files.flatten().map(|file| file.path()).collect(), served)
        }
        Front::Autohand => return Vec::new(),
    };
    let is_there =
        |path: &PathBuf| path.extension().is_some_and(|it| it == "json") && path.exists();
    paths
        .into_iter()
        .filter(is_there)
        .map(|path| (path.clone(), read(&path)))
        .collect()
}

fn chats(path: &Path) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for (agent, by_folder) in document::read_or_default::<Chats>(path)?.sessions {
        records.extend(by_folder.into_iter().map(|(folder, session)| Record {
            agent_session: Some(session),
            ..Record::new(Front::Terminal, &agent, folder.clone(), vec![folder])
        }));
    }
    Ok(records)
}

fn served(path: &Path) -> Result<Vec<Record>> {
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
