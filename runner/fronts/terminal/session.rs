//! Opens a chat's session, and remembers the latest for each agent and folder.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::data_file::DataFile;
use crate::base::document::Version1;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::sandbox::machine::Launcher;
use crate::sandbox::workspace::Folders;
use crate::session::Client;
use crate::session::schema::{LoadSessionRequest, ResumeSessionRequest, SessionId};

pub enum Resume {
    Latest,
    Session(String),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Latest {
    version: Version1,
    /// By agent, then by folder.
    sessions: BTreeMap<String, BTreeMap<String, SessionId>>,
}

impl DataFile for Latest {
    const FILE: &str = "chats.json";
}

pub fn remember(home: &Home, agent: &str, folders: &Folders, session: &SessionId) -> Result<()> {
    Latest::edit(home, |latest| {
        let by_folder = latest.sessions.entry(agent.to_owned()).or_default();
        by_folder.insert(folders.main().to_owned(), session.clone());
        Ok(())
    })
}

pub async fn open(
    client: &Client,
    launcher: &Launcher,
    folders: &Folders,
    resume: Option<&Resume>,
) -> Result<SessionId> {
    let agent = &*launcher.agent.id;
    let afresh = "leave out --resume to start a new chat";
    let earlier = match resume {
        None => None,
        Some(Resume::Session(id)) => Some(SessionId::new(id.as_str())),
        Some(Resume::Latest) => {
            let latest = Latest::read(launcher.home())?;
            let found = latest.sessions.get(agent).and_then(|it| it.get(folders.main()));
            let none = || Failure::new(format!("there was no chat with {agent} in this folder"));
            Some(found.cloned().ok_or_else(|| none().with_hint(afresh))?)
        }
    };
    let can = client.initialize().await?.agent_capabilities;
    let Some(session) = earlier else { return client.new_session(folders.cwd().into()).await };
    // Loading replays the history, which resuming does not.
    if can.load_session {
        client.request(LoadSessionRequest::new(session.clone(), folders.cwd())).await?;
    } else if can.session_capabilities.resume.is_some() {
        client.request(ResumeSessionRequest::new(session.clone(), folders.cwd())).await?;
    } else {
        return Err(Failure::new(format!("{agent} cannot resume a session")).with_hint(afresh));
    }
    Ok(session)
}
