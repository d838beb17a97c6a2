//! Sorts the editor's messages among machines.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::io::AsyncRead;

use super::cache::Cache;
use super::lines::{Line, Lines};
use super::message::{self, Answer, Body, Call, Message, Parsed, code, error, error_of};
use super::outbox::{Budget, Share};
use super::peer::{Job, Peer};
use super::policy::handshake;
use super::table::{self, Asker, Pending, Questioner, Table};
use super::{Gate, Hop};
use crate::base::failure::{Failure, Result};
use crate::sandbox::workspace::{Folder, Folders};

/// How much of the editor's may wait for agents that are slow to read.
const BACKLOG: u32 = 128 << 20;

pub const OPENS_SESSION: [&str; 4] =
    ["session/new", "session/load", "session/resume", "session/fork"];
/// These change the connection, so every trusted machine is told, now or when it starts.
const SIGN_IN: [&str; 4] = ["authenticate", "logout", "providers/set", "providers/disable"];
/// These may name a session that is stored and not open.
const ABOUT_STORED: [&str; 4] =
    ["session/delete", "session/archive", "session/unarchive", "session/set_title"];

impl Gate {
    pub(super) async fn listen_to_editor(
        self: &Arc<Self>,
        mut lines: Lines<impl AsyncRead + Unpin>,
    ) {
        let backlog = Budget::new(BACKLOG);
        while let Ok(Some(line)) = lines.next().await {
            let (Line::Whole(bytes) | Line::TooLarge(bytes)) = &line;
            let share = backlog.take(bytes.len()).await;
            let Message { body, extra } = match message::parse(line) {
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
            self.options.trace.record(Hop::FromClient, || {
                Message { body: body.clone(), extra: extra.clone() }.to_value()
            });
            match body {
                Body::Response { id, answer } => self.pass_answer(&id, answer, extra, share),
                // Awaited here, so that requests sent without waiting still come after it.
                Body::Call(call) if call.method == "initialize" => {
                    let answer = self
                        .initialize(&call.params)
                        .await
                        .map_err(|failure| error_of(code::INTERNAL, &failure));
                    self.answer(call.id, answer, Some(share));
                }
                Body::Call(call) => {
                    let id = call.id.clone();
                    if let Err(error) = self.dispatch(call, extra, share) {
                        self.answer(id, Err(error), None);
                    }
                }
            }
        }
    }

    fn answer(&self, id: Option<Value>, answer: Answer, share: Option<Share>) {
        if let Some(id) = id {
            self.editor.push(Message::response(id, answer), share);
        }
    }

    async fn initialize(self: &Arc<Self>, offered: &Value) -> Result<Value> {
        let init_request = self.init_request.get_or_init(|| handshake::for_agent(offered));
        let cache =
            Cache::of(&self.launcher, init_request).inspect_err(|failure| self.report(failure))?;
        let init_response = if let Some(init_response) = cache.read() {
            init_response
        } else {
            let _lock = cache.lock().await;
            match cache.read() {
                Some(init_response) => init_response,
                None => Peer::introduce(self).await?,
            }
        };
        Ok(handshake::for_editor(&init_response, init_request, &self.launcher.agent))
    }

    /// Straight to the agent: it may be waiting for this before it takes anything else.
    fn pass_answer(&self, id: &Value, answer: Answer, extra: Map<String, Value>, share: Share) {
        let Some(question) = id.as_u64().and_then(|id| self.table().questions.remove(&id)) else {
            return tracing::debug!("the editor answered {id}, which nobody is waiting for");
        };
        match question.asker {
            Questioner::Agent(id) => question
                .peer
                .stdin
                .push(Message { body: Body::Response { id, answer }, extra }, Some(share)),
            Questioner::Gate { waiter, .. } => drop(waiter.send(answer)),
        }
    }

    fn dispatch(
        self: &Arc<Self>,
        mut call: Call,
        extra: Map<String, Value>,
        share: Share,
    ) -> Result<(), Value> {
        if self.init_request.get().is_none() {
            return Err(error(code::INVALID_REQUEST, "`initialize` must come first"));
        }
        let folders = self.folders_named_by(&mut call).map_err(|failure| {
            self.report(&failure);
            error_of(code::INVALID_PARAMS, &failure)
        })?;
        let session = call.params["sessionId"].as_str().map(str::to_owned);
        let mut table = self.table();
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
                self.withdraw_own_questions(&mut table, name);
            }
            call.params["sessionId"] = table::own_id(name).into();
        }
        if let Some(id) = call.id.take() {
            let replay = SIGN_IN.contains(&call.method.as_str()).then(|| call.params.clone());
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
        peer.enqueue(Job { call, extra, share: Some(share), session });
        Ok(())
    }

    /// The folders that a request names, which it then spells as the machine has them.
    fn folders_named_by(&self, call: &mut Call) -> Result<Option<Folders>> {
        let opens = OPENS_SESSION.contains(&call.method.as_str());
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
        if self.launcher.options.scratch.is_some() {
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
        let folders = match self
            .launcher
            .folders(cwd.as_deref(), additional.as_deref().unwrap_or_default())
        {
            // Editors list sessions unprompted, and a folder that cannot be opened has none to hide.
            Err(_) if call.method == "session/list" => return Ok(Some(Folders::NONE)),
            folders => folders?,
        };
        params["cwd"] = folders.cwd().into();
        if let Some(additional) = additional {
            let spelled =
                |path: &PathBuf| Folder::open(Path::new(path)).map(|folder| folder.spelled);
            params["additionalDirectories"] =
                additional.iter().map(spelled).collect::<Result<Vec<_>, _>>()?.into();
        }
        Ok(Some(folders))
    }

    /// The machine that a call is for. `None` for a notification that is for no machine in particular.
    fn route(
        self: &Arc<Self>,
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
                let gate = self.clone();
                self.tasks
                    .spawn(async move { moved.peer.close_session(&gate, &moved.own_id).await });
            }
            return Ok(Some(peer));
        }
        if method == "$/cancel_request" {
            let found = table.pending.iter().find(|(_, pending)| matches!(&pending.asker, Asker::Editor(id) if *id == call.params["requestId"]));
            return Ok(found.and_then(|(id, pending)| {
                *call.params.get_mut("requestId")? = (*id).into();
                table.live.iter().find(|peer| peer.number == pending.peer).cloned()
            }));
        }
        if let Some(name) = session {
            let id = &self.launcher.agent.id;
            match table.sessions.get(name).map(|session| (&session.peer, session.peer.ending.get()))
            {
                Some((peer, None)) => return Ok(Some(peer.clone())),
                _ if ABOUT_STORED.contains(&method) => {}
                Some((_, Some(ending))) => {
                    let failure =
                        Failure::new(format!("this session's machine has ended: {ending}"))
                            .with_hint("load the session again, or start a new one");
                    return Err(error_of(code::INTERNAL, &failure));
                }
                None => {
                    return Err(error(
                        code::NOT_FOUND,
                        format!("{id} has no open session {}", crate::base::text::one_line(name)),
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
        Ok(Some(self.peer_at(table, latest.unwrap_or(Folders::NONE))))
    }

    fn peer_at(self: &Arc<Self>, table: &mut Table, folders: Folders) -> Arc<Peer> {
        let peer = match table.live.iter().position(|peer| peer.folders == folders) {
            Some(index) => table.live.remove(index),
            None => Peer::start(self, table.next_id(), folders, true),
        };
        table.live.push(peer.clone());
        peer
    }
}
