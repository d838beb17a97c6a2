//! One session: its state, its only chat, and the one way in which they change.

use std::collections::HashMap;
use std::sync::Arc;

use ahp::reducers::{ReduceOutcome, apply_action_to_chat, apply_action_to_session};
use ahp_types::actions::{ActionOrigin, StateAction};
use ahp_types::state::{ChatState, SessionState, SessionStatus};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Map, Value, json};

use super::agents::Agents;
use super::client_tools::Tools;
use super::hub::Hub;
use super::questions::Asked;
use super::store::SessionRecord;
use super::translate::{self, Blob, Replay};
use super::turn::Turn;
use super::{Core, State, resources};
use crate::session::Controls;

pub const UNTITLED: &str = "New session";
/// VS Code computes the address of a session's first chat, and shows nothing at any other.
const CHAT_PREFIX: &str = "ahp-chat://default/";
const FLAGS: u32 = SessionStatus::IsRead.bits() | SessionStatus::IsArchived.bits();

pub struct Session {
    pub record: SessionRecord,
    pub state: SessionState,
    pub chat: ChatState,
    /// Whether the state is whole: the agent has opened the session, and replayed any history.
    pub is_read: bool,
    /// As clients were last told it. Null until they have heard of the session.
    pub summary: Value,
    /// Whether the summary or the record may have moved.
    pub is_stale: bool,
    /// The bytes that it has been sent, which its state cannot much exceed.
    pub size: usize,
    pub blobs: HashMap<String, Blob>,

    /// The agent's side, while a machine has it open.
    pub link: Option<Arc<crate::session::Session>>,
    pub controls: Controls,
    /// What the agent said of its controls while its answer to `session/new` was on the way.
    pub early_controls: Vec<Value>,
    /// The agent's slash commands.
    pub commands: Value,
    pub replay: Option<Replay>,
    pub turn: Option<Turn>,
    /// For the person, as soon as there is a turn to show them in.
    pub notes: Vec<String>,
    pub asked: Vec<Asked>,
    pub tools: Tools,
    /// Whether nobody was using it when the host last looked.
    pub was_idle: bool,
    pub locks: Arc<Locks>,
}

#[derive(Default)]
pub struct Locks {
    /// Held to open, tune or release the agent's side.
    pub setup: Arc<tokio::sync::Mutex<()>>,
    /// Held until the agent has answered a prompt, which it may do long after a cancel.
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
    pub session: &'a mut Session,
    pub hub: &'a mut Hub,
    pub agents: &'a mut Agents,
}

/// The session that a channel belongs to.
pub fn uri_behind(channel: &str) -> String {
    let encoded = channel.strip_prefix(CHAT_PREFIX);
    let decoded = encoded.and_then(|encoded| BASE64_URL_SAFE_NO_PAD.decode(encoded).ok());
    decoded.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_else(|| channel.to_owned())
}

impl Session {
    pub fn new(record: SessionRecord) -> Self {
        let resource = format!("{CHAT_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(&record.resource));
        let status = SessionStatus::Idle.bits() | record.flags & FLAGS;
        let mut chat = json!({
            "resource": resource,
            "title": record.title,
            "status": status,
            "modifiedAt": record.modified_at,
        });
        let folders: Vec<_> = record.folders.iter().map(|it| resources::uri_of(it)).collect();
        let state = json!({
            "provider": record.provider,
            "title": record.title,
            "status": status,
            "workingDirectories": folders,
            "lifecycle": "creating",
            "activeClients": [],
            "chats": [chat],
            "defaultChat": resource,
        });
        chat["turns"] = json!([]);
        Self {
            state: serde_json::from_value(state).expect("it has the shape of a session"),
            chat: serde_json::from_value(chat).expect("it has the shape of a chat"),
            record,
            is_read: false,
            summary: Value::Null,
            is_stale: false,
            size: 0,
            blobs: HashMap::new(),
            link: None,
            controls: Controls::default(),
            early_controls: Vec::new(),
            commands: Value::Null,
            replay: None,
            turn: None,
            notes: Vec::new(),
            asked: Vec::new(),
            tools: Tools::default(),
            was_idle: false,
            locks: Arc::default(),
        }
    }

    /// One that an earlier process or the agent itself has kept.
    pub fn dormant(record: SessionRecord) -> Self {
        let mut session = Self::new(record);
        session.summary = session.summarise();
        session
    }

    pub fn summarise(&self) -> Value {
        let (state, chat) = (&self.state, &self.chat);
        json!({
            "resource": self.record.resource,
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
        self.state.config.as_ref().map_or(&self.record.config, |config| &config.values)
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
        Some(Handle { core: self.clone(), uri: uri.to_owned(), locks })
    }

    pub(super) fn sessions_where(self: &Arc<Self>, test: impl Fn(&Session) -> bool) -> Vec<Handle> {
        let mut found = Vec::new();
        for (uri, session) in self.state().sessions.iter().filter(|(_, session)| test(session)) {
            let (uri, locks) = (uri.clone(), session.locks.clone());
            found.push(Handle { core: self.clone(), uri, locks });
        }
        found
    }
}

impl Handle {
    /// `None` if the session is gone.
    pub fn with<T>(&self, work: impl FnOnce(&mut Live) -> T) -> Option<T> {
        let mut state = self.core.state();
        let State { hub, agents, sessions, .. } = &mut *state;
        let session =
            sessions.get_mut(&self.uri).filter(|it| Arc::ptr_eq(&it.locks, &self.locks))?;
        let mut live = Live { handle: self, session, hub, agents };
        let outcome = work(&mut live);
        live.settle();
        Some(outcome)
    }
}

impl Live<'_> {
    pub fn emit(&mut self, action: &Value) {
        self.apply(&translate::action(action), None);
    }

    /// Reduces an action, and sends it on the channel that it belongs to.
    pub fn apply(&mut self, action: &StateAction, origin: Option<&ActionOrigin>) {
        let session = &mut *self.session;
        let channel = match apply_action_to_chat(&mut session.chat, action) {
            ReduceOutcome::OutOfScope => {
                match apply_action_to_session(&mut session.state, action) {
                    ReduceOutcome::OutOfScope => {
                        return tracing::warn!("dropped a malformed {}", json!(action)["type"]);
                    }
                    _ => &session.record.resource,
                }
            }
            _ => &session.chat.resource,
        };
        session.size += self.hub.publish(channel, json!(action), origin);
        session.is_stale |=
            !matches!(action, StateAction::ChatDelta(_) | StateAction::ChatReasoning(_));
    }

    /// Brings all that follows from the chat and the state into line with them.
    fn settle(&mut self) {
        if !self.session.is_stale {
            return;
        }
        self.settle_questions();
        self.settle_tools();
        self.settle_input_needed();
        let Session { state, chat, .. } = &*self.session;
        if state.chats.iter().any(|listed| {
            (listed.status, &listed.title, &listed.modified_at)
                != (chat.status, &state.title, &chat.modified_at)
        }) {
            let now = json!({ "status": chat.status, "title": state.title, "modifiedAt": chat.modified_at });
            self.emit(
                &json!({ "type": "session/chatUpdated", "chat": chat.resource, "changes": now }),
            );
        }
        self.session.is_stale = false;
        if self.session.is_read || !self.session.summary.is_null() {
            self.announce();
            self.update_record();
        }
    }

    fn announce(&mut self) {
        let summary = self.session.summarise();
        let before = std::mem::replace(&mut self.session.summary, summary.clone());
        if before.is_null() {
            self.hub.announce("root/sessionAdded", json!({ "summary": summary }));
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
        if (&record.title, &record.modified_at, record.flags, &record.config)
            != (&now.0, &now.1, now.2, &now.3)
        {
            (record.title, record.modified_at, record.flags, record.config) = now;
            self.save();
        }
    }

    pub fn save(&self) {
        self.handle.core.store.save_session(&self.session.record);
    }
}
