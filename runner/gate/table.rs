//! Who is waiting for what: machines, sessions and requests, under the ids that each side knows.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::oneshot;

use super::activity::Asked;
use super::jsonrpc::{Answer, Message};
use super::peer::Peer;
use crate::base::failure::Failure;
use crate::network::mcp::Ticket;

/// Makes a session's id unique when two machines chose the same. It can be taken off again in a
/// later process, with nothing remembered.
const ALIAS: &str = "~acp-runner-";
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

#[derive(Default)]
pub struct Table {
    /// The machines that take requests, the most recently used last.
    pub live: Vec<Arc<Peer>>,
    /// The sessions, by the ids that the editor knows.
    pub sessions: HashMap<String, Route>,
    /// The editor's id of each session, by machine and the agent's own id.
    names: HashMap<u64, HashMap<String, String>>,
    /// Requests that an agent has yet to answer, by the id that it was given.
    pub pending: HashMap<u64, Pending>,
    /// Requests that the editor has yet to answer, by the id that it was given.
    pub questions: HashMap<u64, Question>,
    /// What the editor has told the agent about signing in, for machines yet to start.
    pub sign_ins: Vec<(String, Value)>,
    /// Whether the editor has made a request besides `initialize`.
    pub has_begun: bool,
    pub last_failure: Option<Failure>,
    last_id: u64,
}

pub struct Route {
    pub peer: Arc<Peer>,
    pub own_id: String,
    /// False for one that the agent has only mentioned, such as a subagent's.
    pub is_open: bool,
    /// The runner's commands that the editor has been offered in it.
    pub commands: Option<Vec<&'static str>>,
    pub tickets: Vec<Ticket>,
}

pub struct Pending {
    pub peer: u64,
    pub method: String,
    pub asker: Asker,
    /// The session it is about, as the editor knows it.
    pub session: Option<String>,
    /// The MCP servers of the session that it opens.
    pub tickets: Vec<Ticket>,
    /// Its parameters, if later machines are to be sent them too.
    pub replay: Option<Value>,
    /// For a prompt, the turn that passes its answer on.
    pub turn: Option<oneshot::Sender<Message>>,
}

pub enum Asker {
    Editor(Value),
    Gate(oneshot::Sender<Answer>),
}

pub struct Question {
    pub peer: Arc<Peer>,
    pub method: String,
    pub asker: Questioner,
    /// An agent's permission request has one.
    pub asked: Option<Asked>,
    /// The agent gets the answer only once this has ended.
    pub follow_up: Option<BoxFuture<'static, ()>>,
}

pub enum Questioner {
    Agent(Value),
    /// The runner itself, in the session that the editor knows by this id.
    Gate {
        session: String,
        waiter: oneshot::Sender<Answer>,
    },
}

impl Pending {
    pub fn new(peer: &Peer, method: &str, asker: Asker) -> Self {
        Self {
            peer: peer.number,
            method: method.to_owned(),
            asker,
            session: None,
            tickets: Vec::new(),
            replay: None,
            turn: None,
        }
    }
}

pub fn own_id(editor_id: &str) -> &str {
    editor_id
        .rsplit_once(ALIAS)
        .filter(|(_, number)| number.parse::<u32>().is_ok())
        .map_or(editor_id, |(own, _)| own)
}

impl Table {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn expect(&mut self, pending: Pending) -> u64 {
        let id = self.next_id();
        self.pending.insert(id, pending);
        id
    }

    /// `None` if the machine has too many open already.
    pub fn ask(&mut self, question: Question) -> Option<u64> {
        let open = self
            .questions
            .values()
            .filter(|open| open.peer.number == question.peer.number)
            .count();
        (open < MAX_QUESTIONS).then(|| {
            let id = self.next_id();
            self.questions.insert(id, question);
            id
        })
    }

    pub fn known_as(&self, peer: &Peer, own_id: &str) -> Option<&String> {
        self.names.get(&peer.number)?.get(own_id)
    }

    /// The editor's id for a session that an agent names. It is never another machine's.
    pub fn name(&mut self, peer: &Arc<Peer>, own: &str) -> Option<String> {
        if let Some(known) = self.known_as(peer, own) {
            return Some(known.clone());
        }
        if own.len() > MAX_SESSION_ID
            || self
                .names
                .get(&peer.number)
                .is_some_and(|names| names.len() >= MAX_SESSIONS)
        {
            return None;
        }
        let plain = (own_id(own) == own).then(|| own.to_owned());
        let mut candidates = plain
            .into_iter()
            .chain((2..u32::MAX).map(|number| format!("{own}{ALIAS}{number}")));
        let name = candidates.find(|name| !self.sessions.contains_key(name))?;
        self.attach(peer, name.clone());
        Some(name)
    }

    /// Routes the editor's `name` to `peer`. Returns the session if another machine had it.
    pub fn attach(&mut self, peer: &Arc<Peer>, name: String) -> Option<Route> {
        if self
            .sessions
            .get(&name)
            .is_some_and(|session| session.peer.number == peer.number)
        {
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
            Route {
                peer: peer.clone(),
                own_id,
                is_open: false,
                commands: None,
                tickets: Vec::new(),
            },
        );
        before
    }

    pub fn detach(&mut self, name: &str) -> Option<Route> {
        let session = self.sessions.remove(name)?;
        if let Some(names) = self.names.get_mut(&session.peer.number) {
            names.remove(&session.own_id);
        }
        Some(session)
    }

    pub fn open_sessions(&self, peer: &Peer) -> impl Iterator<Item = (&String, &Route)> {
        self.sessions
            .iter()
            .filter(|(_, session)| session.is_open && session.peer.number == peer.number)
    }

    pub fn pending_on(&self, peer: &Peer) -> impl Iterator<Item = (&u64, &Pending)> {
        self.pending
            .iter()
            .filter(|(_, pending)| pending.peer == peer.number)
    }

    pub fn is_idle(&self, peer: &Peer) -> bool {
        self.pending_on(peer).next().is_none() && self.open_sessions(peer).next().is_none()
    }

    /// Sends a machine no more requests.
    pub fn retire(&mut self, peer: &Peer) {
        self.live.retain(|live| live.number != peer.number);
    }

    /// Forgets a machine that has ended, and returns all that was still open on it. Its sessions
    /// stay, so that their next request can be told what happened.
    pub fn remove(&mut self, peer: &Peer) -> (Vec<Pending>, Vec<u64>) {
        self.retire(peer);
        self.names.remove(&peer.number);
        self.sessions
            .retain(|_, session| session.is_open || session.peer.number != peer.number);
        self.sessions
            .values_mut()
            .filter(|session| session.peer.number == peer.number)
            .for_each(|session| session.tickets.clear());
        let mut pending: Vec<_> = self
            .pending
            .extract_if(|_, pending| pending.peer == peer.number)
            .collect();
        pending.sort_by_key(|(id, _)| *id);
        let questions = self
            .questions
            .extract_if(|_, question| question.peer.number == peer.number)
            .map(|(id, _)| id)
            .collect();
        (
            pending.into_iter().map(|(_, pending)| pending).collect(),
            questions,
        )
    }
}
