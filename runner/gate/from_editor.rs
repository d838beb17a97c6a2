//! Sorts the editor's messages among machines.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::cache::Cache;
use super::channel::Channel;
use super::jsonrpc::{
    self, Answer, Body, Budget, Call, Hop, Lines, Message, Parsed, Share, code, error, error_of,
};
use super::machine::Machines;
use super::peer::{Job, Peer, PeerState};
use super::policy::handshake;
use super::state::Gate;
use super::table::{self, PendingRequest, QuestionSource, Requester, Table};
use super::{request_folders, sign_in, supervisor};
use crate::base::failure::{Failure, Kind, Result};
use crate::base::task::{self, lock};
use crate::base::text;
use crate::folders::Folders;

/// How many bytes of the editor's messages may wait for agents that are slow to read.
const BACKLOG_BYTES: u32 = 128 << 20;

/// The methods that may name a session that is stored and not open.
const ABOUT_STORED: [&str; 4] = [
    "session/delete",
    "session/archive",
    "session/unarchive",
    "session/set_title",
];

/// The reader of the editor's messages, which starts machines as they are needed.
pub struct Router {
    pub gate: Arc<Gate>,
    pub machines: Arc<dyn Machines>,
}

impl Router {
    /// Handles the editor's messages until it has closed its output.
    pub async fn listen(&self, mut lines: Lines) {
        let backlog = Budget::new(BACKLOG_BYTES);
        while let Ok(Some(line)) = lines.next().await {
            let share = backlog.take(line.size()).await;
            match jsonrpc::parse(line) {
                Parsed::Message(message) => self.on_message(message, share).await,
                Parsed::Noise(text) if text.is_empty() => {}
                Parsed::Noise(_) => {
                    let reason = "the line is not a JSON-RPC message of at most 64 MiB";
                    let refusal = Err(error(code::PARSE, reason));
                    self.answer(Some(Value::Null), refusal, Some(share));
                }
                Parsed::Refused { ids, error } => {
                    for id in ids {
                        self.answer(Some(id), Err(error.clone()), None);
                    }
                }
            }
        }
    }

    async fn on_message(&self, message: Message, share: Share) {
        let trace = &self.gate.options.trace;
        trace.record(Hop::FromClient, || message.to_value());
        let Message { body, extra } = message;
        match body {
            Body::Response { id, answer } => self.pass_answer(&id, answer, extra, share),
            // It is awaited here, so that requests sent without waiting still come after it.
            Body::Call(call) if call.method == "initialize" => {
                let answer = task::caught(self.initialize(&call.params))
                    .await
                    .flatten()
                    .map_err(|failure| error_of(code::INTERNAL, &failure));
                self.answer(call.id, answer, Some(share));
            }
            Body::Call(call) => self.on_call(call, extra, share),
        }
    }

    fn on_call(&self, call: Call, extra: Map<String, Value>, share: Share) {
        if let Some(answer) = sign_in::answer_unoffered(&self.gate, &call) {
            return self.answer(call.id, answer, Some(share));
        }
        if let Some(result) = sign_in::defer(&self.gate, &call) {
            return self.answer(call.id, Ok(result), Some(share));
        }
        let id = call.id.clone();
        let dispatched = task::caught_now(|| self.dispatch(call, extra, share))
            .unwrap_or_else(|failure| Err(error_of(code::INTERNAL, &failure)));
        if let Err(error) = dispatched {
            self.answer(id, Err(error), None);
        }
    }

    /// Answers a call of the editor's, unless it is a notification.
    fn answer(&self, id: Option<Value>, answer: Answer, share: Option<Share>) {
        if let Some(id) = id {
            self.gate.editor.push(Message::response(id, answer), share);
        }
    }

    /// Returns the result of the editor's `initialize`.
    async fn initialize(&self, offered: &Value) -> Result<Value> {
        let agent = &self.gate.launcher.agent;
        let init_request = self
            .gate
            .init_request
            .get_or_init(|| handshake::for_agent(offered, agent.editor_files));
        let init_response = self.init_response(init_request).await?;
        Ok(handshake::for_editor(&init_response, init_request, agent))
    }

    /// Returns the agent's answer to `initialize` from the cache, or else from a machine.
    async fn init_response(&self, init_request: &Value) -> Result<Value> {
        let cache = Cache::of(&self.gate.launcher, init_request)
            .inspect_err(|failure| self.gate.report(failure))?;
        if let Some(cached) = cache.read() {
            return Ok(cached);
        }
        let _lock = cache.lock().await;
        // Another runner may have filled the cache while it held the lock.
        if let Some(cached) = cache.read() {
            return Ok(cached);
        }
        supervisor::fetch_init_response(&self.gate, &self.machines).await
    }

    /// Passes the editor's answer to whoever asked. It does not queue behind the editor's calls,
    /// since an agent may be waiting for it before it takes anything else.
    fn pass_answer(&self, id: &Value, answer: Answer, extra: Map<String, Value>, share: Share) {
        let question = id
            .as_u64()
            .and_then(|id| self.gate.table().questions.remove(&id));
        let Some(question) = question else {
            return tracing::debug!("the editor answered {id}, which nobody is waiting for");
        };
        if let Some(request) = question.permission {
            lock(&question.peer.activities).on_permission_answer(request, answer.as_ref().ok());
        }
        match question.source {
            QuestionSource::Agent(id) => {
                let body = Body::Response { id, answer };
                let peer = question.peer;
                let send = move || peer.stdin.push(Message { body, extra }, Some(share));
                if let Some(follow_up) = question.follow_up {
                    self.gate.tasks.spawn(async move {
                        follow_up.await;
                        send();
                    });
                } else {
                    send();
                }
            }
            QuestionSource::Gate { waiter, .. } => drop(waiter.send(answer)),
        }
    }

    /// Queues a call for its machine, under the ids that its agent knows. The error is the object
    /// to answer with.
    fn dispatch(
        &self,
        mut call: Call,
        extra: Map<String, Value>,
        share: Share,
    ) -> Result<(), Value> {
        if self.gate.init_request.get().is_none() {
            return Err(error(code::INVALID_REQUEST, "`initialize` must come first"));
        }
        let folders = request_folders::resolve(&self.gate, &*self.machines, &mut call)
            .inspect_err(|failure| self.gate.report(failure))
            .map_err(|failure| error_of(code::INVALID_PARAMS, &failure))?;
        let session = call.params["sessionId"].as_str().map(str::to_owned);

        let mut table = self.gate.table();
        let Some(peer) = self.route(&mut table, &mut call, session.as_deref(), folders)? else {
            if call.method != "$/cancel_request" {
                notify_trusted(&table, &call, &extra);
            }
            return Ok(());
        };

        if let Some(name) = &session {
            if matches!(call.method.as_str(), "session/cancel" | "session/close") {
                self.gate.withdraw_own_questions(&mut table, name);
            }
            call.params["sessionId"] = table::own_id(name).into();
        }
        if let Some(id) = call.id.take() {
            let mut request = PendingRequest::new(&peer, &call.method, Requester::Editor(id));
            request.session.clone_from(&session);
            if sign_in::METHODS.contains(&call.method.as_str()) {
                request.replay = Some(call.params.clone());
            }
            call.id = Some(table.add_request(request).into());
        }
        peer.enqueue(Job {
            call,
            extra,
            share: Some(share),
            session,
        });
        Ok(())
    }

    /// Returns the machine that a call is for, and starts it if need be. Returns `None` for a
    /// notification that is for no machine in particular, and for a cancel that finds no request.
    fn route(
        &self,
        table: &mut Table,
        call: &mut Call,
        session: Option<&str>,
        folders: Option<Folders>,
    ) -> Result<Option<Arc<Peer>>, Value> {
        let method = call.method.as_str();
        if let Some(folders) = folders {
            let peer = self.peer_at(table, folders);
            if matches!(method, "session/load" | "session/resume")
                && let Some(name) = session
            {
                self.move_session(table, name, &peer);
            }
            return Ok(Some(peer));
        }
        if method == "$/cancel_request" {
            return Ok(route_cancel(table, &mut call.params));
        }
        if let Some(name) = session {
            match self.peer_of_session(table, name) {
                Ok(peer) => return Ok(Some(peer)),
                Err(_) if ABOUT_STORED.contains(&method) => {}
                Err(error) => return Err(error),
            }
        }
        if call.id.is_none() {
            return Ok(None);
        }
        let folders = self.default_folders(table, method);
        Ok(Some(self.peer_at(table, folders)))
    }

    /// Routes a session to `peer`, and closes it on the machine that had it, if another did.
    fn move_session(&self, table: &mut Table, name: &str, peer: &Arc<Peer>) {
        let Some(moved) = table.attach(peer, name.to_owned()) else {
            return;
        };
        let channel = Channel {
            gate: self.gate.clone(),
            peer: moved.peer,
        };
        let close = async move { channel.close_session(&moved.own_id).await };
        self.gate.tasks.spawn(close);
    }

    /// Returns the machine of a session, or an error object if there is none or it has ended.
    fn peer_of_session(&self, table: &Table, name: &str) -> Result<Arc<Peer>, Value> {
        let Some(session) = table.sessions.get(name) else {
            let agent = &self.gate.launcher.agent.id;
            let message = format!("{agent} has no open session {}", text::one_line(name));
            return Err(error(code::NOT_FOUND, message));
        };
        if let PeerState::Ended { cause } = &*session.peer.state() {
            let failure = Failure::new(format!("this session's machine has ended: {cause}"))
                .with_hint("load the session again, or start a new one")
                .with_kind(Kind::SessionLost);
            return Err(error_of(code::INTERNAL, &failure));
        }
        Ok(session.peer.clone())
    }

    /// Returns the folders of the machine that takes a request with no folder or open session.
    fn default_folders(&self, table: &Table, method: &str) -> Folders {
        // Only a trusted machine has the record's own state, and may be told a key.
        if let Some(latest) = table.live.iter().rev().find(|peer| peer.folders.trusted) {
            return latest.folders.clone();
        }
        // A session follows a sign-in, and most likely in the folder that the editor started us in.
        if method == "authenticate"
            && let Ok(here) = self.gate.launcher.folders(None, &[])
            && here.trusted
            && !here.is_copy
        {
            return here;
        }
        Folders::NONE
    }

    /// Returns the machine for `folders`, which is started if there is none, and marks it as the
    /// most recently used.
    fn peer_at(&self, table: &mut Table, folders: Folders) -> Arc<Peer> {
        let peer = match table.live.iter().position(|peer| peer.folders == folders) {
            Some(index) => table.live.remove(index),
            None => supervisor::start(&self.gate, &self.machines, table.next_id(), folders, None),
        };
        table.live.push(peer.clone());
        peer
    }
}

/// Returns the machine that has the request that a `$/cancel_request` names, and gives the cancel
/// the id that the agent knows.
fn route_cancel(table: &Table, params: &mut Value) -> Option<Arc<Peer>> {
    let cancelled = params.get_mut("requestId")?;
    let is_cancelled = |request: &PendingRequest| match &request.requester {
        Requester::Editor(id) => id == cancelled,
        Requester::Gate(_) => false,
    };
    let mut requests = table.pending.iter();
    let (id, request) = requests.find(|(_, request)| is_cancelled(request))?;
    *cancelled = (*id).into();
    let peer = table.live.iter().find(|peer| peer.number == request.peer)?;
    Some(peer.clone())
}

/// Queues a notification for every trusted machine.
fn notify_trusted(table: &Table, call: &Call, extra: &Map<String, Value>) {
    for peer in table.live.iter().filter(|peer| peer.folders.trusted) {
        peer.enqueue(Job {
            call: call.clone(),
            extra: extra.clone(),
            share: None,
            session: None,
        });
    }
}
