//! One session: its state, its only chat, and the one way in which they change.

use std::collections::HashMap;
use std::sync::Arc;

use ahp::reducers::{ReduceOutcome, apply_action_to_session};
use ahp_types::actions::{ActionOrigin, PartialChatSummary, SessionChatUpdatedAction, StateAction};
use ahp_types::state::{SessionLifecycle, SessionState, SessionStatus};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Map, Value, json};

use super::agents::Agents;
use super::chat::Chat;
use super::hub::Hub;
use super::ongoing::{OpenQuestion, Tools, Turn};
use super::translate::{Blob, Replay};
use super::{Core, HostState, resources};
use crate::config::record::Agent;
use crate::session::acp::AvailableCommand;
use crate::session::store::Record;
use crate::session::{Controls, ControlsUpdate, Session as AgentSession};

pub const UNTITLED: &str = "New session";
/// How the address of a session's chat begins. VS Code computes the address of a session's first
/// chat, and shows nothing at any other.
const CHAT_PREFIX: &str = "ahp-chat://default/";
/// The bits of a status that clients set, and that the record keeps.
const CLIENT_FLAGS: u32 = SessionStatus::IsRead.bits() | SessionStatus::IsArchived.bits();

/// A session of this host: what its clients see, and what is under way with its agent.
pub struct ServedSession {
    pub record: Record,
    pub state: SessionState,
    pub chat: Chat,
    pub phase: Phase,
    /// The summary as clients were last told it.
    pub summary: Value,
    /// Whether the summary or the record may be out of date.
    pub is_stale: bool,
    /// The bytes that it has been sent, which its state cannot much exceed.
    pub size: usize,
    pub blobs: HashMap<String, Blob>,

    pub side: AgentSide,
    pub controls: Controls,
    /// The agent's slash commands.
    pub commands: Vec<AvailableCommand>,
    pub turn: Option<Turn>,
    /// Notices that the person gets as soon as there is a turn to show them in.
    pub notes: Vec<String>,
    pub questions: Vec<OpenQuestion>,
    pub tools: Tools,
    pub locks: Arc<Locks>,
}

/// How much of a session its clients can see.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// No client knows of it, since the agent has yet to open it.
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

/// The locks that a session's tasks hold across an `await`.
#[derive(Default)]
pub struct Locks {
    /// It is held to open, configure or release the agent's side.
    pub setup: Arc<tokio::sync::Mutex<()>>,
    /// It is held until the agent has answered a prompt, which it may do long after a cancel.
    pub prompt: tokio::sync::Mutex<()>,
}

/// A task's reference to its session. It does not lead to a later one at the same address.
#[derive(Clone)]
pub struct SessionHandle {
    pub core: Arc<Core>,
    pub uri: String,
    pub locks: Arc<Locks>,
}

/// A session, with the state locked.
pub struct LockedSession<'a> {
    pub handle: &'a SessionHandle,
    pub session: &'a mut ServedSession,
    pub hub: &'a mut Hub,
    pub agents: &'a mut Agents,
}

/// Returns the address of the session that a channel belongs to.
pub fn uri_of_channel(channel: &str) -> String {
    if let Some(encoded) = channel.strip_prefix(CHAT_PREFIX)
        && let Ok(bytes) = BASE64_URL_SAFE_NO_PAD.decode(encoded)
        && let Ok(uri) = String::from_utf8(bytes)
    {
        return uri;
    }
    channel.to_owned()
}

impl ServedSession {
    pub fn new(record: Record) -> Self {
        let resource = format!("{CHAT_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(&record.id));
        let status = SessionStatus::Idle.bits() | (record.flags & CLIENT_FLAGS);
        let chat = Chat::new(
            resource,
            record.title.clone(),
            status,
            record.modified_at.clone(),
        );
        let folders = record.folders();
        let folder_uris = folders.iter().map(|folder| resources::uri_of(folder));
        let state = SessionState {
            provider: record.agent.clone(),
            title: record.title.clone(),
            status,
            working_directories: Some(folder_uris.collect()),
            lifecycle: SessionLifecycle::Creating,
            active_clients: Vec::new(),
            chats: vec![chat.summary()],
            default_chat: Some(chat.resource.clone()),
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
            chat,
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
            questions: Vec::new(),
            tools: Tools::default(),
            locks: Arc::default(),
        }
    }

    /// Returns a session that an earlier process or the agent itself has kept.
    pub fn stored(record: Record) -> Self {
        let mut session = Self::new(record);
        session.phase = Phase::Stored;
        session.summary = session.summarise();
        session
    }

    /// Returns the agent's own session, while a machine has it open.
    pub fn acp(&self) -> Option<&Arc<AgentSession>> {
        match &self.side {
            AgentSide::Open { acp, .. } => Some(acp),
            _ => None,
        }
    }

    pub fn agent(&self) -> Option<&Agent> {
        self.acp().map(|acp| &acp.client.launcher.agent)
    }

    /// Marks the agent's side as closed, and returns the agent's session for the caller to close.
    pub fn release(&mut self) -> Option<Arc<AgentSession>> {
        let acp = self.acp().cloned();
        self.side = AgentSide::Closed;
        acp
    }

    /// Returns the summary by which clients list the session.
    pub fn summarise(&self) -> Value {
        let state = &self.state;
        let chat = &self.chat;
        let status = (chat.status & !CLIENT_FLAGS) | (state.status & CLIENT_FLAGS);
        json!({
            "resource": self.record.id,
            "provider": state.provider,
            "title": state.title,
            "status": status,
            "createdAt": self.record.created_at,
            "modifiedAt": chat.modified_at,
            "workingDirectories": state.working_directories,
            "chats": [{ "resource": chat.resource, "title": state.title, "status": chat.status }],
            "defaultChat": chat.resource,
        })
    }

    /// Returns the values that the session is to run at.
    pub fn config(&self) -> &Map<String, Value> {
        match &self.state.config {
            Some(config) => &config.values,
            None => &self.record.config,
        }
    }

    /// Keeps blobs for clients to read, and counts them in the session's size.
    pub fn keep(&mut self, blobs: Vec<Blob>) {
        for blob in blobs {
            self.size += blob.bytes.len();
            self.blobs.insert(blob.uri.clone(), blob);
        }
    }
}

impl Core {
    pub(super) fn session(self: &Arc<Self>, uri: &str) -> Option<SessionHandle> {
        let locks = self.state().sessions.get(uri)?.locks.clone();
        Some(SessionHandle {
            core: self.clone(),
            uri: uri.to_owned(),
            locks,
        })
    }

    pub(super) fn sessions_where(
        self: &Arc<Self>,
        test: impl Fn(&ServedSession) -> bool,
    ) -> Vec<SessionHandle> {
        let mut found = Vec::new();
        for (uri, session) in &self.state().sessions {
            if test(session) {
                found.push(SessionHandle {
                    core: self.clone(),
                    uri: uri.clone(),
                    locks: session.locks.clone(),
                });
            }
        }
        found
    }
}

impl SessionHandle {
    /// Runs `work` with the state locked, and then reconciles the session. Returns `None` if the
    /// session is gone.
    pub fn with<T>(&self, work: impl FnOnce(&mut LockedSession) -> T) -> Option<T> {
        let mut state = self.core.state();
        let HostState {
            hub,
            agents,
            sessions,
            ..
        } = &mut *state;
        let session = sessions.get_mut(&self.uri)?;
        // A later session at the same address has locks of its own.
        if !Arc::ptr_eq(&session.locks, &self.locks) {
            return None;
        }
        let mut locked = LockedSession {
            handle: self,
            session,
            hub,
            agents,
        };
        let outcome = work(&mut locked);
        locked.reconcile();
        Some(outcome)
    }
}

impl LockedSession<'_> {
    /// Applies an action of the host's own.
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
    fn reconcile(&mut self) {
        if !self.session.is_stale {
            return;
        }
        self.reconcile_questions();
        self.reconcile_tools();
        self.reconcile_input_needed();
        self.update_chat_summary();
        self.session.is_stale = false;
        if self.session.phase != Phase::Creating {
            self.announce();
            self.update_record();
        }
    }

    /// Updates the session's entry for its chat, if that is out of date.
    fn update_chat_summary(&mut self) {
        let ServedSession { state, chat, .. } = &*self.session;
        let is_current = state.chats.iter().all(|listed| {
            listed.status == chat.status
                && listed.title == state.title
                && listed.modified_at == chat.modified_at
        });
        if is_current {
            return;
        }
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

    /// Tells all clients of a new session, or of what has changed in its summary.
    fn announce(&mut self) {
        let summary = self.session.summarise();
        let before = std::mem::replace(&mut self.session.summary, summary.clone());
        if before.is_null() {
            self.hub
                .announce("root/sessionAdded", json!({ "summary": summary }));
            return self.save();
        }
        let mut changes = summary.as_object().cloned().unwrap_or_default();
        changes.retain(|name, value| before[name] != *value);
        if !changes.is_empty() {
            let params = json!({ "session": self.handle.uri, "changes": changes });
            self.hub.announce("root/sessionSummaryChanged", params);
        }
    }

    /// Copies what is stored of the state into the record, and saves that if it has changed.
    fn update_record(&mut self) {
        let config = self.session.config().clone();
        let ServedSession {
            record,
            state,
            chat,
            ..
        } = &mut *self.session;
        let flags = state.status & CLIENT_FLAGS;
        let is_current = record.title == state.title
            && record.modified_at == chat.modified_at
            && record.flags == flags
            && record.config == config;
        if is_current {
            return;
        }
        record.title.clone_from(&state.title);
        record.modified_at.clone_from(&chat.modified_at);
        record.flags = flags;
        record.config = config;
        self.save();
    }

    pub fn save(&self) {
        self.handle.core.store.save_session(&self.session.record);
    }
}
