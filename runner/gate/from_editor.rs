//! Sorts the editor's messages among machines.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::cache::Cache;
use super::channel::Channel;
use super::jsonrpc::{
    self, Answer, Body, Budget, Call, Hop, Lines, Message, Parsed, Share, code, error, error_of,
};
use super::machine::Machines;
use super::peer::{Job, Life, Peer};
use super::policy::handshake;
use super::state::Gate;
use super::supervisor;
use super::table::{self, Asker, OPENS_SESSION, Pending, Questioner, Table};
use crate::base::failure::{Failure, Kind, Result};
use crate::base::task::{self, lock};
use crate::folders::{Folder, Folders};

/// How much of the editor's may wait for agents that are slow to read.
const BACKLOG: u32 = 128 << 20;

/// These change the connection, so every trusted machine is told, now or when it starts.
const SIGN_IN: [&str; 4] = [
    "authenticate",
    "logout",
    "providers/set",
    "providers/disable",
];
/// These may name a session that is stored and not open.
const ABOUT_STORED: [&str; 4] = [
    "session/delete",
    "session/archive",
    "session/unarchive",
    "session/set_title",
];

pub struct Router {
    pub gate: Arc<Gate>,
    pub machines: Arc<dyn Machines>,
}

impl Router {
    /// Returns when the editor has closed its output.
    pub async fn listen(&self, mut lines: Lines) {
        let backlog = Budget::new(BACKLOG);
        while let Ok(Some(line)) = lines.next().await {
            let share = backlog.take(line.size()).await;
            let Message { body, extra } = match jsonrpc::parse(line) {
                Parsed::Message(message) => message,
                Parsed::Noise(text) if text.is_empty() => continue,
                Parsed::Noise(_) => {
                    self.answer(
                        Some(Value::Null),
                        Err(error(
                            code::PARSE,
                            "the line is not a JSON-RPC message of at most 64 MiB",
                        )),
                        Some(share),
                    );
                    continue;
                }
                Parsed::Refused { ids, error } => {
                    for id in ids {
                        self.answer(Some(id), Err(error.clone()), None);
                    }
                    continue;
                }
            };
            self.gate.options.trace.record(Hop::FromClient, || {
                Message {
                    body: body.clone(),
                    extra: extra.clone(),
                }
                .to_value()
            });
            match body {
                Body::Response { id, answer } => self.pass_answer(&id, answer, extra, share),
                // Awaited here, so that requests sent without waiting still come after it.
                Body::Call(call) if call.method == "initialize" => {
                    let answer = task::caught(self.initialize(&call.params))
                        .await
                        .flatten()
                        .map_err(|failure| error_of(code::INTERNAL, &failure));
                    self.answer(call.id, answer, Some(share));
                }
                Body::Call(call) if let Some(answer) = self.refuse_sign_in(&call) => {
                    self.answer(call.id, answer, Some(share));
                }
                Body::Call(call) if let Some(result) = self.defer_sign_in(&call) => {
                    self.answer(call.id, Ok(result), Some(share));
                }
                Body::Call(call) => {
                    let id = call.id.clone();
                    let dispatched = task::caught_now(|| self.dispatch(call, extra, share))
                        .unwrap_or_else(|failure| Err(error_of(code::INTERNAL, &failure)));
                    if let Err(error) = dispatched {
                        self.answer(id, Err(error), None);
                    }
                }
            }
        }
    }

    fn answer(&self, id: Option<Value>, answer: Answer, share: Option<Share>) {
        if let Some(id) = id {
            self.gate.editor.push(Message::response(id, answer), share);
        }
    }

    async fn initialize(&self, offered: &Value) -> Result<Value> {
        let init_request = self
            .gate
            .init_request
            .get_or_init(|| handshake::for_agent(offered, self.gate.launcher.agent.editor_files));
        let cache = Cache::of(&self.gate.launcher, init_request)
            .inspect_err(|failure| self.gate.report(failure))?;
        let init_response = if let Some(init_response) = cache.read() {
            init_response
        } else {
            let _lock = cache.lock().await;
            match cache.read() {
                Some(init_response) => init_response,
                None => supervisor::introduce(&self.gate, &self.machines).await?,
            }
        };
        Ok(handshake::for_editor(
            &init_response,
            init_request,
            &self.gate.launcher.agent,
        ))
    }

    /// Some editors begin every connection with `authenticate`. If the agent has taken the same one
    /// before, it is answered now and sent when the session's own machine starts.
    fn defer_sign_in(&self, call: &Call) -> Option<Value> {
        let gate = &self.gate;
        let is_first = call.id.is_some() && !std::mem::replace(&mut gate.table().has_begun, true);
        let init_request = gate
            .init_request
            .get()
            .filter(|_| is_first && call.method == "authenticate")?;
        let result = Cache::of(&gate.launcher, init_request)
            .ok()?
            .of_sign_in(&call.params)
            .read()?;
        gate.table()
            .sign_ins
            .push((call.method.clone(), call.params.clone()));
        Some(result)
    }

    /// The answer goes straight to the agent, which may be waiting for this before it takes
    /// anything else.
    fn pass_answer(&self, id: &Value, answer: Answer, extra: Map<String, Value>, share: Share) {
        let Some(question) = id
            .as_u64()
            .and_then(|id| self.gate.table().questions.remove(&id))
        else {
            return tracing::debug!("the editor answered {id}, which nobody is waiting for");
        };
        if let Some(asked) = question.asked {
            lock(&question.peer.activities).answered(asked, answer.as_ref().ok());
        }
        match question.asker {
            Questioner::Agent(id) => {
                let body = Body::Response { id, answer };
                let peer = question.peer;
                let send = move || peer.stdin.push(Message { body, extra }, Some(share));
                match question.follow_up {
                    Some(work) => drop(self.gate.tasks.spawn(async move {
                        work.await;
                        send();
                    })),
                    None => send(),
                }
            }
            Questioner::Gate { waiter, .. } => drop(waiter.send(answer)),
        }
    }

    fn dispatch(
        &self,
        mut call: Call,
        extra: Map<String, Value>,
        share: Share,
    ) -> Result<(), Value> {
        if self.gate.init_request.get().is_none() {
            return Err(error(code::INVALID_REQUEST, "`initialize` must come first"));
        }
        let folders = self.folders_named_by(&mut call).map_err(|failure| {
            self.gate.report(&failure);
            error_of(code::INVALID_PARAMS, &failure)
        })?;
        let session = call.params["sessionId"].as_str().map(str::to_owned);
        let mut table = self.gate.table();
        let Some(peer) = self.route(&mut table, &mut call, session.as_deref(), folders)? else {
            for peer in table
                .live
                .iter()
                .filter(|peer| peer.folders.trusted && call.method != "$/cancel_request")
            {
                peer.enqueue(Job {
                    call: call.clone(),
                    extra: extra.clone(),
                    share: None,
                    session: None,
                });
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
            let replay = SIGN_IN
                .contains(&call.method.as_str())
                .then(|| call.params.clone());
            call.id = Some(
                table
                    .expect(Pending {
                        session: session.clone(),
                        replay,
                        ..Pending::new(&peer, &call.method, Asker::Editor(id))
                    })
                    .into(),
            );
        }
        peer.enqueue(Job {
            call,
            extra,
            share: Some(share),
            session,
        });
        Ok(())
    }

    /// The folders that a request names, which it then spells as the machine has them.
    fn folders_named_by(&self, call: &mut Call) -> Result<Option<Folders>> {
        let opens = OPENS_SESSION.contains(&call.method.as_str());
        if call.method == "session/list" && call.id.is_some() && !call.params["cwd"].is_string() {
            return Ok(self.untrusted_project());
        }
        if call.id.is_none()
            || !(opens
                || matches!(call.method.as_str(), "session/list" | "session/options")
                    && call.params["cwd"].is_string())
        {
            return Ok(None);
        }
        if call.params.is_null() {
            call.params = json!({});
        }
        let options = &self.gate.launcher.options;
        if options.scratch.is_some() && options.folder.is_none() {
            return Ok(Some(Folders::NONE));
        }
        let params = &mut call.params;
        let (Ok(cwd), Ok(additional)) = (
            Option::<PathBuf>::deserialize(&params["cwd"]),
            Option::<Vec<PathBuf>>::deserialize(&params["additionalDirectories"]),
        ) else {
            return Err(Failure::new(
                "`cwd` must be a path, and `additionalDirectories` a list of paths",
            ));
        };
        let mut folders = match self
            .gate
            .launcher
            .folders(cwd.as_deref(), additional.as_deref().unwrap_or_default())
        {
            // Editors list sessions unprompted, and a folder that cannot be opened has none to
            // hide.
            Err(_) if call.method == "session/list" => return Ok(Some(Folders::NONE)),
            folders => folders?,
        };
        let launcher = &self.gate.launcher;
        if launcher.makes_tasks() && !opens {
            // Every task of a folder has the same state, so a question about it needs no new one.
            (folders.task, folders.is_copy) = (None, !folders.trusted);
        } else if launcher.makes_tasks()
            && let Some(session) = params["sessionId"]
                .as_str()
                .filter(|_| call.method != "session/fork")
        {
            let open = self
                .gate
                .table()
                .sessions
                .get(session)
                .and_then(|it| it.peer.folders.task.clone());
            let stored = || self.machines.task_of(launcher, folders.main(), session);
            folders.task = open.or_else(stored).or(folders.task);
        }
        if let Some(session) = params["sessionId"].as_str().filter(|_| opens) {
            folders = self
                .machines
                .as_begun(launcher, folders, table::own_id(session));
        }
        params["cwd"] = folders.cwd().into();
        if let Some(additional) = additional {
            let spelled =
                |path: &PathBuf| Folder::open(Path::new(path)).map(|folder| folder.spelled);
            params["additionalDirectories"] = additional
                .iter()
                .map(spelled)
                .collect::<Result<Vec<_>, _>>()?
                .into();
        }
        Ok(Some(folders))
    }

    /// Returns the folder that the editor started us in, if it has sessions that only its own
    /// machine knows. Some editors list sessions without saying whose.
    fn untrusted_project(&self) -> Option<Folders> {
        let launcher = &self.gate.launcher;
        let mut here = launcher.folders(None, &[]).ok()?;
        if launcher.makes_tasks() {
            here.task = None;
        }
        (!here.trusted && self.machines.has_past(launcher, &here)).then_some(here)
    }

    /// Answers a sign-in by a method that was not offered, as it would wait for ever in a machine.
    fn refuse_sign_in(&self, call: &Call) -> Option<Answer> {
        let agent = &self.gate.launcher.agent;
        let is_named = |id: &String| call.params["methodId"] == **id;
        if call.method != "authenticate" || !agent.row.login.replaces.iter().any(is_named) {
            return None;
        }
        if !agent.lacks_key() {
            return Some(Ok(json!({})));
        }
        let failure = Failure::new("that way to sign in needs a browser, which a machine lacks");
        Some(Err(error_of(
            code::INVALID_PARAMS,
            &failure.with_hint(agent.sign_in_hint()),
        )))
    }

    /// The machine that a call is for. `None` for a notification that is for no machine in
    /// particular.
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
            if let Some(name) =
                session.filter(|_| matches!(method, "session/load" | "session/resume"))
                && let Some(moved) = table.attach(&peer, name.to_owned())
            {
                let channel = Channel {
                    gate: self.gate.clone(),
                    peer: moved.peer,
                };
                self.gate
                    .tasks
                    .spawn(async move { channel.close_session(&moved.own_id).await });
            }
            return Ok(Some(peer));
        }
        if method == "$/cancel_request" {
            let cancelled = &call.params["requestId"];
            let found = table.pending.iter().find(
                |(_, pending)| matches!(&pending.asker, Asker::Editor(id) if id == cancelled),
            );
            return Ok(found.and_then(|(id, pending)| {
                *call.params.get_mut("requestId")? = (*id).into();
                table
                    .live
                    .iter()
                    .find(|peer| peer.number == pending.peer)
                    .cloned()
            }));
        }
        if let Some(name) = session {
            let id = &self.gate.launcher.agent.id;
            let peer = table.sessions.get(name).map(|session| &session.peer);
            match peer.map(|peer| peer.life()).as_deref() {
                Some(Life::Starting | Life::Ready { .. }) => return Ok(peer.cloned()),
                _ if ABOUT_STORED.contains(&method) => {}
                Some(Life::Ended { cause }) => {
                    let failure =
                        Failure::new(format!("this session's machine has ended: {cause}"))
                            .with_hint("load the session again, or start a new one")
                            .with_kind(Kind::SessionLost);
                    return Err(error_of(code::INTERNAL, &failure));
                }
                None => {
                    return Err(error(
                        code::NOT_FOUND,
                        format!(
                            "{id} has no open session {}",
                            crate::base::text::one_line(name)
                        ),
                    ));
                }
            }
        }
        if call.id.is_none() {
            return Ok(None);
        }
        // Only a trusted machine has the record's own state, and may be told a key.
        let latest = table
            .live
            .iter()
            .rev()
            .find(|peer| peer.folders.trusted)
            .map(|peer| peer.folders.clone());
        // A session follows a sign-in, and most likely in the folder that the editor started us in.
        let likely = || {
            let here = (method == "authenticate").then(|| self.gate.launcher.folders(None, &[]));
            here?
                .ok()
                .filter(|folders| folders.trusted && !folders.is_copy)
        };
        Ok(Some(self.peer_at(
            table,
            latest.or_else(likely).unwrap_or(Folders::NONE),
        )))
    }

    fn peer_at(&self, table: &mut Table, folders: Folders) -> Arc<Peer> {
        let peer = match table.live.iter().position(|peer| peer.folders == folders) {
            Some(index) => table.live.remove(index),
            None => supervisor::start(&self.gate, &self.machines, table.next_id(), folders, None),
        };
        table.live.push(peer.clone());
        peer
    }
}
