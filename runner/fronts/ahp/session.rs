//! One session: its state, its only chat, and the one way in which they change.

use std::collections::HashMap;
use std::sync::Arc;

use ahp::reducers::{ReduceOutcome, apply_action_to_session};
use ahp_types::actions::{ActionOrigin, PartialChatSummary, SessionChatUpdatedAction, StateAction};
use ahp_types::state::{ChatSummary, SessionLifecycle, SessionState, SessionStatus};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Map, Value, json};

use super::agents::Agents;
use super::chat::Chat;
use super::hub::Hub;
use super::ongoing::{Asked, Tools, Turn};
use super::translate::{Blob, Replay};
use super::{Core, State, resources};
use crate::config::record::Agent;
use crate::session::acp::AvailableCommand;
use crate::session::store::Record;
use crate::session::{Controls, ControlsUpdate, Session as AgentSession};

pub const UNTITLED: &str = "New session";
/// VS Code computes the address of a session's first chat, and shows nothing at any other.
const CHAT_PREFIX: &str = "ahp-chat://default/";
const FLAGS: u32 = SessionStatus::IsRead.bits() | SessionStatus::IsArchived.bits();

pub struct ServedSession {
    pub record: Record,
    pub state: SessionState,
    pub chat: Chat,
    pub phase: Phase,
    /// The summary as clients were last told it.
    pub summary: Value,
    /// Whether the summary or the record may have moved.
    pub is_stale: bool,
    /// The bytes that it has been sent, which its state cannot much exceed.
    pub size: usize,
    pub blobs: HashMap<String, Blob>,

    pub side: AgentSide,
    pub controls: Controls,
    /// The agent's slash commands.
    pub commands: Vec<AvailableCommand>,
    pub turn: Option<Turn>,
    /// The person gets these as soon as there is a turn to show them in.
    pub notes: Vec<String>,
    pub asked: Vec<Asked>,
    pub tools: Tools,
    pub locks: Arc<Locks>,
}

/// How much of a session its clients can see.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// No client has heard of it, since the agent has yet to open it.
    Creating,
    /// Clients have its summary. Its turns are still with the agent.
    Stored,
    /// Its state is whole, and clients can subscribe.
    Ready,
}

/// The agent's side of a session, which has a machine only while it needs one.
pub enum AgentSide {
    Closed,
    Opening {
        /// What the agent says of its controls while its answer is on the way.
        early_controls: Vec<ControlsUpdate>,
        replay: Option<Box<Replay>>,
    },
    Open {
        acp: Arc<AgentSession>,
        /// Whether nobody was using it when the host last looked.
        was_idle: bool,
    },
}

#[derive(Default)]
pub struct Locks {
    /// It is held to open, configure or release the agent's side.
    pub setup: Arc<tokio::sync::Mutex<()>>,
    /// It is held until the agent has answered a prompt, which it may do long after a cancel.
    pub prompt: tokio::sync::Mutex<()>,
}

/// A task's way back to its session. It does not lead to a later one at the same address.
#[derive(Clone)]
pub struct Handle {
    pub core: Arc<Core>,
    pub uri: String,
    pub locks: Arc<Locks>,
}

/// A session, with the state locked.
pub struct Live<'a> {
    pub handle: &'a Handle,
    pub session: &'a mut ServedSession,
    pub hub: &'a mut Hub,
    pub agents: &'a mut Agents,
}

/// The session that a channel belongs to.
pub fn uri_behind(channel: &str) -> String {
    let encoded = channel.strip_prefix(CHAT_PREFIX);
    let decoded = encoded.and_then(|encoded| BASE64_URL_SAFE_NO_PAD.decode(encoded).ok());
    decoded
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .unwrap_or_else(|| channel.to_owned())
}

impl ServedSession {
    pub fn new(record: Record) -> Self {
        let resource = format!("{CHAT_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(&record.id));
        let status = SessionStatus::Idle.bits() | record.flags & FLAGS;
        let title = record.title.clone();
        let modified_at = record.modified_at.clone();
        let listed = ChatSummary {
            resource: resource.clone(),
            title: title.clone(),
            status,
            modified_at: modified_at.clone(),
            activity: None,
            changes: None,
            origin: None,
            movable: None,
            interactivity: None,
            working_directories: None,
        };
        let state = SessionState {
            provider: record.agent.clone(),
            title: title.clone(),
            status,
            working_directories: Some(
                record
                    .folders()
                    .iter()
                    .map(|it| resources::uri_of(it))
                    .collect(),
            ),
            lifecycle: SessionLifecycle::Creating,
            active_clients: Vec::new(),
            chats: vec![listed],
            default_chat: Some(resource.clone()),
            activity: None,
            origin: None,
            project: None,
            annotations: None,
            creation_error: None,
            server_tools: None,
            config: None,
            customizations: None,
            changesets: None,
            input_needed: None,
            meta: None,
        };
        Self {
            record,
            state,
            chat: Chat::new(resource, title, status, modified_at),
            phase: Phase::Creating,
            summary: Value::Null,
            is_stale: false,
            size: 0,
            blobs: HashMap::new(),
            side: AgentSide::Closed,
            controls: Controls::default(),
            commands: Vec::new(),
            turn: None,
            notes: Vec::new(),
            asked: Vec::new(),
            tools: Tools::default(),
            locks: Arc::default(),
        }
    }

    /// One that an earlier process or the agent itself has kept.
    pub fn stored(record: Record) -> Self {
        let mut session = Self::new(record);
        (session.phase, session.summary) = (Phase::Stored, session.summarise());
        session
    }

    /// The agent's own session, while a machine has it open.
    pub fn acp(&self) -> Option<&Arc<AgentSession>> {
        match &self.side {
            AgentSide::Open { acp, .. } => Some(acp),
            _ => None,
        }
    }

    pub fn agent(&self) -> Option<&Agent> {
        self.acp().map(|acp| &acp.client.launcher.agent)
    }

    /// Returns the agent's session for the caller to close.
    pub fn release(&mut self) -> Option<Arc<AgentSession>> {
        let acp = self.acp().cloned();
        self.side = AgentSide::Closed;
        acp
    }

    pub fn summarise(&self) -> Value {
        let state = &self.state;
        let chat = &self.chat;
        json!({
            "resource": self.record.id,
            "provider": state.provider,
            "title": state.title,
            "status": chat.status & !FLAGS | state.status & FLAGS,
            "createdAt": self.record.created_at,
            "modifiedAt": chat.modified_at,
            "workingDirectories": state.working_directories,
            "chats": [{ "resource": chat.resource, "title": state.title, "status": chat.status }],
            "defaultChat": chat.resource,
        })
    }

    /// The values that the session is to run at.
    pub fn config(&self) -> &Map<String, Value> {
        self.state
            .config
            .as_ref()
            .map_or(&self.record.config, |config| &config.values)
    }

    pub fn keep(&mut self, blobs: Vec<Blob>) {
        for blob in blobs {
            self.size += blob.bytes.len();
            self.blobs.insert(blob.uri.clone(), blob);
        }
    }
}

impl Core {
    pub(super) fn session(self: &Arc<Self>, uri: &str) -> Option<Handle> {
        let locks = self.state().sessions.get(uri)?.locks.clone();
        Some(Handle {
            core: self.clone(),
            uri: uri.to_owned(),
            locks,
        })
    }

    pub(super) fn sessions_where(
        self: &Arc<Self>,
        test: impl Fn(&ServedSession) -> bool,
    ) -> Vec<Handle> {
        let mut found = Vec::new();
        for (uri, session) in self
            .state()
            .sessions
            .iter()
            .filter(|(_, session)| test(session))
        {
            let uri = uri.clone();
            let locks = session.locks.clone();
            found.push(Handle {
                core: self.clone(),
                uri,
                locks,
            });
        }
        found
    }
}

impl Handle {
    /// `None` if the session is gone.
    pub fn with<T>(&self, work: impl FnOnce(&mut Live) -> T) -> Option<T> {
        let mut state = self.core.state();
        let State {
            hub,
            agents,
            sessions,
            ..
        } = &mut *state;
        let session = sessions
            .get_mut(&self.uri)
            .filter(|it| Arc::ptr_eq(&it.locks, &self.locks))?;
        let mut live = Live {
            handle: self,
            session,
            hub,
            agents,
        };
        let outcome = work(&mut live);
        live.settle();
        Some(outcome)
    }
}

impl Live<'_> {
    pub fn emit(&mut self, action: &StateAction) {
        self.apply(action, None);
    }

    /// Reduces an action, and sends it on the channel that it belongs to.
    pub fn apply(&mut self, action: &StateAction, origin: Option<&ActionOrigin>) {
        let session = &mut *self.session;
        let channel = match session.chat.apply(action) {
            ReduceOutcome::OutOfScope => {
                match apply_action_to_session(&mut session.state, action) {
                    ReduceOutcome::OutOfScope => {
                        return tracing::warn!("dropped a malformed {}", json!(action)["type"]);
                    }
                    _ => &session.record.id,
                }
            }
            _ => &session.chat.resource,
        };
        session.size += self.hub.publish(channel, action, origin);
        session.is_stale |= !matches!(
            action,
            StateAction::ChatDelta(_) | StateAction::ChatReasoning(_)
        );
    }

    /// Brings all that follows from the chat and the state into line with them.
    fn settle(&mut self) {
        if !self.session.is_stale {
            return;
        }
        self.settle_questions();
        self.settle_tools();
        self.settle_input_needed();
        let ServedSession { state, chat, .. } = &*self.session;
        if state.chats.iter().any(|listed| {
            (listed.status, &listed.title, &listed.modified_at)
                != (chat.status, &state.title, &chat.modified_at)
        }) {
            let changes = PartialChatSummary {
                status: Some(chat.status),
                title: Some(state.title.clone()),
                modified_at: Some(chat.modified_at.clone()),
                ..PartialChatSummary::default()
            };
            let updated = SessionChatUpdatedAction {
                chat: chat.resource.clone(),
                changes,
            };
            self.emit(&StateAction::SessionChatUpdated(updated));
        }
        self.session.is_stale = false;
        if self.session.phase != Phase::Creating {
            self.announce();
            self.update_record();
        }
    }

    fn announce(&mut self) {
        let summary = self.session.summarise();
        let before = std::mem::replace(&mut self.session.summary, summary.clone());
        if before.is_null() {
            self.hub
                .announce("root/sessionAdded", json!({ "summary": summary }));
            return self.handle.core.store.save_session(&self.session.record);
        }
        let mut changes = summary.as_object().cloned().unwrap_or_default();
        changes.retain(|name, value| before[name] != *value);
        if !changes.is_empty() {
            let params = json!({ "session": self.handle.uri, "changes": changes });
            self.hub.announce("root/sessionSummaryChanged", params);
        }
    }

    fn update_record(&mut self) {
        let session = &mut *self.session;
        let now = (
            session.state.title.clone(),
            session.chat.modified_at.clone(),
            session.state.status & FLAGS,
            session.config().clone(),
        );
        let record = &mut session.record;
        if (
            &record.title,
            &record.modified_at,
            record.flags,
            &record.config,
        ) != (&now.0, &now.1, now.2, &now.3)
        {
            (
                record.title,
                record.modified_at,
                record.flags,
                record.config,
            ) = now;
            self.save();
        }
    }

    pub fn save(&self) {
        self.handle.core.store.save_session(&self.session.record);
    }
}
