//! Who is waiting for what: machines, sessions and requests, under the ids that each side knows.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::oneshot;

use super::activity::PermissionRequest;
use super::jsonrpc::{Answer, Message};
use super::peer::Peer;
use crate::base::failure::Failure;
use crate::network::mcp::Ticket;

/// The marker of the suffix that makes a session's id unique when two machines chose the same. It
/// can be taken off again in a later process, with nothing remembered.
const ALIAS: &str = "~acp-runner-";
/// The number in the first such suffix. The plain id counts as the first of its name.
const FIRST_ALIAS_NUMBER: u32 = 2;
/// The methods that open a session.
pub const OPENS_SESSION: [&str; 4] = [
    "session/new",
    "session/load",
    "session/resume",
    "session/fork",
];
pub const MAX_SESSION_ID: usize = 1024;
/// Each machine may have this many sessions, and this many open questions.
const MAX_SESSIONS: usize = 10_000;
const MAX_QUESTIONS: usize = 1024;

/// The routing table of one editor's connection.
#[derive(Default)]
pub struct Table {
    /// The machines that take requests, the most recently used last.
    pub live: Vec<Arc<Peer>>,
    /// The sessions, by the ids that the editor knows.
    pub sessions: HashMap<String, SessionRoute>,
    /// The editor's id of each session, by machine and the agent's own id.
    names: HashMap<u64, HashMap<String, String>>,
    /// Requests that an agent has yet to answer, by the id that it was given.
    pub pending: HashMap<u64, PendingRequest>,
    /// Requests that the editor has yet to answer, by the id that it was given.
    pub questions: HashMap<u64, Question>,
    /// What the editor has told the agent about signing in, for machines yet to start.
    pub sign_ins: Vec<(String, Value)>,
    /// Whether the editor has made a request besides `initialize`.
    pub has_begun: bool,
    pub last_failure: Option<Failure>,
    last_id: u64,
}

/// Where a session's calls go.
pub struct SessionRoute {
    pub peer: Arc<Peer>,
    /// The session's id, as the agent knows it.
    pub own_id: String,
    /// Whether the editor has opened it. The agent may only have mentioned it, as a subagent's.
    pub is_open: bool,
    /// The runner's commands that the editor has been offered in it.
    pub commands: Option<Vec<&'static str>>,
    /// The MCP servers that are bridged for it.
    pub tickets: Vec<Ticket>,
}

/// A request that an agent has yet to answer.
pub struct PendingRequest {
    /// The number of the peer that was asked.
    pub peer: u64,
    pub method: String,
    pub requester: Requester,
    /// The session it is about, as the editor knows it.
    pub session: Option<String>,
    /// The MCP servers of the session that it opens.
    pub tickets: Vec<Ticket>,
    /// Its parameters, if later machines are to be sent them too.
    pub replay: Option<Value>,
    /// For a prompt, the turn that passes its answer on.
    pub turn: Option<oneshot::Sender<Message>>,
}

/// Who waits for the answer to a [`PendingRequest`].
pub enum Requester {
    /// The editor, with its own id for the request.
    Editor(Value),
    Gate(oneshot::Sender<Answer>),
}

/// A request that the editor has yet to answer.
pub struct Question {
    pub peer: Arc<Peer>,
    pub method: String,
    pub source: QuestionSource,
    /// What the turn's log needs, if it is an agent's permission request.
    pub permission: Option<PermissionRequest>,
    /// Work that has to end before the agent gets the answer.
    pub follow_up: Option<BoxFuture<'static, ()>>,
}

/// Who waits for the answer to a [`Question`].
pub enum QuestionSource {
    /// The agent, with its own id for the request.
    Agent(Value),
    /// The runner itself, in the session that the editor knows by this id.
    Gate {
        session: String,
        waiter: oneshot::Sender<Answer>,
    },
}

impl PendingRequest {
    pub fn new(peer: &Peer, method: &str, requester: Requester) -> Self {
        Self {
            peer: peer.number,
            method: method.to_owned(),
            requester,
            session: None,
            tickets: Vec::new(),
            replay: None,
            turn: None,
        }
    }
}

/// Returns the agent's id for a session, which is the editor's without any alias suffix.
pub fn own_id(editor_id: &str) -> &str {
    match editor_id.rsplit_once(ALIAS) {
        Some((own, number)) if number.parse::<u32>().is_ok() => own,
        _ => editor_id,
    }
}

impl Table {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Records a request to an agent, and returns the id to send it under.
    pub fn add_request(&mut self, pending: PendingRequest) -> u64 {
        let id = self.next_id();
        self.pending.insert(id, pending);
        id
    }

    /// Records a request to the editor, and returns the id to send it under. Returns `None` if the
    /// machine has too many open already.
    pub fn add_question(&mut self, question: Question) -> Option<u64> {
        let open = self
            .questions
            .values()
            .filter(|open| open.peer.number == question.peer.number)
            .count();
        if open >= MAX_QUESTIONS {
            return None;
        }
        let id = self.next_id();
        self.questions.insert(id, question);
        Some(id)
    }

    /// Returns the editor's id for a session that an agent names, if it has one.
    pub fn editor_id(&self, peer: &Peer, own_id: &str) -> Option<&String> {
        self.names.get(&peer.number)?.get(own_id)
    }

    /// Returns the editor's id for a session that an agent names, and gives it one if it has none.
    /// It is never another machine's. Returns `None` if the id is too long or there are too many.
    pub fn assign_editor_id(&mut self, peer: &Arc<Peer>, own: &str) -> Option<String> {
        if let Some(known) = self.editor_id(peer, own) {
            return Some(known.clone());
        }
        let names = self.names.get(&peer.number);
        let is_full = names.is_some_and(|names| names.len() >= MAX_SESSIONS);
        if own.len() > MAX_SESSION_ID || is_full {
            return None;
        }
        let name = self.unused_editor_id(own)?;
        self.attach(peer, name.clone());
        Some(name)
    }

    fn unused_editor_id(&self, own: &str) -> Option<String> {
        // An id that looks like an alias needs a suffix too, or `own_id` would shorten it.
        let looks_like_alias = own_id(own) != own;
        if !looks_like_alias && !self.sessions.contains_key(own) {
            return Some(own.to_owned());
        }
        (FIRST_ALIAS_NUMBER..u32::MAX)
            .map(|number| format!("{own}{ALIAS}{number}"))
            .find(|name| !self.sessions.contains_key(name))
    }

    /// Returns whether the session that the editor knows as `name` is routed to `peer`.
    pub fn is_routed_to(&self, peer: &Peer, name: &str) -> bool {
        let session = self.sessions.get(name);
        session.is_some_and(|session| session.peer.number == peer.number)
    }

    /// Routes the editor's `name` to `peer`. Returns the session if another machine had it.
    pub fn attach(&mut self, peer: &Arc<Peer>, name: String) -> Option<SessionRoute> {
        if self.is_routed_to(peer, &name) {
            return None;
        }
        let before = self.detach(&name);
        let own_id = own_id(&name).to_owned();
        self.names
            .entry(peer.number)
            .or_default()
            .insert(own_id.clone(), name.clone());
        self.sessions.insert(
            name,
            SessionRoute {
                peer: peer.clone(),
                own_id,
                is_open: false,
                commands: None,
                tickets: Vec::new(),
            },
        );
        before
    }

    /// Forgets the session that the editor knows as `name`, and returns it.
    pub fn detach(&mut self, name: &str) -> Option<SessionRoute> {
        let session = self.sessions.remove(name)?;
        if let Some(names) = self.names.get_mut(&session.peer.number) {
            names.remove(&session.own_id);
        }
        Some(session)
    }

    pub fn open_sessions(&self, peer: &Peer) -> impl Iterator<Item = (&String, &SessionRoute)> {
        self.sessions
            .iter()
            .filter(|(_, session)| session.is_open && session.peer.number == peer.number)
    }

    pub fn pending_on(&self, peer: &Peer) -> impl Iterator<Item = (&u64, &PendingRequest)> {
        self.pending
            .iter()
            .filter(|(_, pending)| pending.peer == peer.number)
    }

    /// Removes and returns the request `id`, unless it was sent to another machine than `peer`.
    pub fn take_request(&mut self, peer: &Peer, id: u64) -> Option<PendingRequest> {
        if self.pending.get(&id)?.peer != peer.number {
            return None;
        }
        self.pending.remove(&id)
    }

    /// Closes the MCP servers of all of a machine's sessions.
    pub fn drop_tickets(&mut self, peer: &Peer) {
        for session in self.sessions.values_mut() {
            if session.peer.number == peer.number {
                session.tickets.clear();
            }
        }
    }

    /// Returns whether a machine has no open session and no request to answer.
    pub fn is_idle(&self, peer: &Peer) -> bool {
        self.pending_on(peer).next().is_none() && self.open_sessions(peer).next().is_none()
    }

    /// Sends a machine no more requests.
    pub fn retire(&mut self, peer: &Peer) {
        self.live.retain(|live| live.number != peer.number);
    }

    /// Forgets a machine that has ended, and returns all that was still open on it. Its sessions
    /// stay, so that their next request can be told what happened.
    pub fn remove(&mut self, peer: &Peer) -> (Vec<PendingRequest>, Vec<u64>) {
        self.retire(peer);
        self.names.remove(&peer.number);
        self.sessions
            .retain(|_, session| session.is_open || session.peer.number != peer.number);
        self.drop_tickets(peer);

        let mut pending: Vec<_> = self
            .pending
            .extract_if(|_, pending| pending.peer == peer.number)
            .collect();
        pending.sort_by_key(|(id, _)| *id);
        let requests = pending.into_iter().map(|(_, request)| request).collect();
        let questions = self
            .questions
            .extract_if(|_, question| question.peer.number == peer.number)
            .map(|(id, _)| id)
            .collect();
        (requests, questions)
    }
}
