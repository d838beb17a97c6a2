//! Sorts one client's messages. None of them makes the next one wait.

use std::sync::Arc;

use ahp_types::commands::CreateSessionParams;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::hub::{self, Outbox, ROOT};
use super::rpc::{self, Answer, Fault, Reply};
use super::{Core, session, subscribe};
use crate::base::task;
use crate::session::acp::AvailableCommand;

const MAX_OPEN_REQUESTS: usize = 1024;
const MAX_CLIENT_ID: usize = 256;

pub struct Caller {
    core: Arc<Core>,
    outbox: Arc<Outbox>,
    /// Its id, once it has shaken hands.
    client: Option<String>,
    open_requests: Arc<Semaphore>,
}

impl Caller {
    pub fn new(core: Arc<Core>, outbox: Arc<Outbox>) -> Self {
        let open_requests = Arc::new(Semaphore::new(MAX_OPEN_REQUESTS));
        Self {
            core,
            outbox,
            client: None,
            open_requests,
        }
    }

    pub fn hear(&mut self, frame: &[u8]) {
        let reply = |id| Reply::new(id, self.outbox.clone());
        let mut message = match serde_json::from_slice::<Value>(frame) {
            Ok(message) if message.is_object() => message,
            Ok(_) => {
                let fault = Fault::new(rpc::INVALID_REQUEST, "a message is one JSON object");
                return reply(Value::Null).send(Err(fault));
            }
            Err(error) => {
                return reply(Value::Null)
                    .send(Err(Fault::new(rpc::PARSE_ERROR, error.to_string())));
            }
        };
        let id = message["id"].take();
        let mut params = message["params"].take();
        // This host asks nothing, so it expects no answers.
        let Some(method) = message["method"].as_str() else {
            return;
        };
        if !params.is_object() {
            params = json!({});
        }
        // VS Code leaves it out of `reconnect`.
        if params["channel"].is_null() {
            params["channel"] = ROOT.into();
        }

        match (method, self.client.clone()) {
            ("dispatchAction", Some(client)) => self.core.dispatch(&client, params),
            ("unsubscribe", Some(client)) => self.core.unsubscribe(&client, &params),
            _ if id.is_null() => {}
            ("ping", _) => reply(id).send(Ok(Value::Null)),
            ("initialize" | "reconnect", None) => {
                let reply = reply(id);
                self.shake_hands(method, &params, reply);
            }
            (_, None) => {
                reply(id).send(Err(Fault::new(
                    rpc::INVALID_REQUEST,
                    "`initialize` must come first",
                )));
            }
            (_, Some(client)) => self.serve(client, method, params, reply(id)),
        }
    }

    fn shake_hands(&mut self, method: &str, params: &Value, reply: Reply) {
        let client = match rpc::text(params, "clientId") {
            Ok(client) if (1..=MAX_CLIENT_ID).contains(&client.len()) => client.to_owned(),
            _ => {
                let words = format!("`clientId` must have 1 to {MAX_CLIENT_ID} bytes");
                return reply.send(Err(Fault::new(rpc::INVALID_PARAMS, words)));
            }
        };
        if method == "reconnect" {
            if self.core.reconnect(&client, params, reply) {
                self.client = Some(client);
            }
            return;
        }
        match subscribe::negotiate(params) {
            Ok(hello) => {
                self.core.state().hub.join(&client, self.outbox.clone());
                self.client = Some(client.clone());
                self.core
                    .spawn(self.core.clone().initialize(client, hello, reply));
            }
            Err(fault) => {
                let is_hopeless = fault.code == rpc::UNSUPPORTED_PROTOCOL_VERSION;
                reply.send(Err(fault));
                if is_hopeless {
                    self.outbox.end();
                }
            }
        }
    }

    fn serve(&self, client: String, method: &str, params: Value, reply: Reply) {
        let core = self.core.clone();
        match method {
            "subscribe" => {
                let channel = params["channel"].as_str().unwrap_or_default().to_owned();
                // At once where it can be, so that the client's next message finds it subscribed.
                if let Err(reply) = core.subscribe_now(&client, &channel, reply) {
                    self.later(reply, |reply| core.subscribe(client, channel, reply));
                }
            }
            "createSession" => self.create_session(&client, &params, reply),
            "disposeSession" => reply.send(core.dispose(&params)),
            "resolveSessionConfig" => reply.send(core.state().agents.new_session_config(&params)),
            "completions" => reply.send(core.completions(&params)),
            "sessionConfigCompletions" => reply.send(Ok(json!({ "items": [] }))),
            // A snapshot has every turn, so there are never older ones to fetch.
            "fetchTurns" => reply.send(Ok(json!({}))),
            "listSessions" => self.answer(reply, core.list_sessions(params)),
            "resourceRead" | "resourceList" | "resourceResolve" => {
                let method = method.to_owned();
                self.answer(
                    reply,
                    task::blocking(move || core.resource(&method, &params)),
                );
            }
            "x-ahpd/agents/put" => self.answer(reply, core.put_record(params)),
            "x-ahpd/agents/remove" => self.answer(reply, core.remove_record(params)),
            "x-ahpd/agents/check" => self.answer(reply, core.check_record(params)),
            "initialize" | "reconnect" => {
                reply.send(Err(Fault::new(
                    rpc::INVALID_REQUEST,
                    "this socket has shaken hands",
                )));
            }
            _ => reply.send(Err(Fault::new(
                rpc::METHOD_NOT_FOUND,
                format!("this host does not serve `{method}`"),
            ))),
        }
    }

    fn create_session(&self, client: &str, params: &Value, reply: Reply) {
        let created = rpc::parse(params).and_then(|params: CreateSessionParams| {
            Ok((self.core.create(client, &params)?, params))
        });
        let (session, params) = match created {
            Ok(created) => created,
            Err(fault) => return reply.send(Err(fault)),
        };
        let outbox = self.outbox.clone();
        let report = move |progress: u8| {
            let Some(token) = &params.progress_token else {
                return;
            };
            let report = json!({
                "channel": ROOT,
                "progressToken": token,
                "progress": progress,
                "total": 1,
                "message": "Starting the agent's machine",
            });
            outbox.push(hub::notification("root/progress", &report));
        };
        let opening = session.open_new();
        // The number of sessions is what bounds these.
        self.core.spawn(async move {
            report(0);
            let opened = opening.await;
            report(1);
            reply.send(opened.map(|()| Value::Null));
        });
    }

    fn answer(&self, reply: Reply, work: impl Future<Output = Answer> + Send + 'static) {
        self.later(reply, async |reply| reply.send(work.await));
    }

    fn later<F: Future<Output = ()> + Send + 'static>(
        &self,
        reply: Reply,
        work: impl FnOnce(Reply) -> F,
    ) {
        let Ok(permit) = self.open_requests.clone().try_acquire_owned() else {
            let words = format!("a client may have {MAX_OPEN_REQUESTS} open requests at most");
            return reply.send(Err(Fault::new(rpc::INVALID_REQUEST, words)));
        };
        let work = work(reply);
        self.core.spawn(async move {
            work.await;
            drop(permit);
        });
    }

    pub fn leave(self) {
        self.core.state().hub.forget_closed();
        if let Some(client) = self.client {
            self.core.spawn(self.core.clone().miss(client));
        }
    }
}

impl Core {
    /// The agent's slash commands that begin with what has been typed.
    fn completions(&self, params: &Value) -> Answer {
        let channel = rpc::text(params, "channel")?;
        let typed = rpc::text(params, "text")?;
        let state = self.state();
        let session = state.sessions.get(&session::uri_behind(channel));
        let commands = session.map_or(&[][..], |session| &session.commands);
        let item = |command: &AvailableCommand| {
            let name = &command.name;
            name.starts_with(typed.strip_prefix('/')?).then(|| {
                // VS Code drops one that has no `_meta.command`.
                let about = json!({ "command": name, "description": command.description });
                json!({
                    "insertText": format!("/{name} "),
                    "rangeStart": 0,
                    "rangeEnd": typed.encode_utf16().count(),
                    "attachment": { "type": "simple", "label": format!("/{name}"), "_meta": about },
                })
            })
        };
        Ok(json!({ "items": commands.iter().filter_map(item).collect::<Vec<_>>() }))
    }
}
