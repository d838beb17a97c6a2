//! Routes one client's messages. None of them makes the next one wait.

use std::sync::Arc;

use ahp_types::commands::CreateSessionParams;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::hub::{self, Outbox, ROOT};
use super::rpc::{self, Reply, RpcError, RpcResult};
use super::{Core, session, subscribe};
use crate::base::task;
use crate::session::acp::AvailableCommand;

const MAX_OPEN_REQUESTS: usize = 1024;
const MAX_CLIENT_ID_BYTES: usize = 256;

/// The host's side of one client's socket.
pub struct Connection {
    core: Arc<Core>,
    outbox: Arc<Outbox>,
    /// The client's id, once the handshake is done.
    client: Option<String>,
    open_requests: Arc<Semaphore>,
}

impl Connection {
    pub fn new(core: Arc<Core>, outbox: Arc<Outbox>) -> Self {
        let open_requests = Arc::new(Semaphore::new(MAX_OPEN_REQUESTS));
        Self {
            core,
            outbox,
            client: None,
            open_requests,
        }
    }

    /// Handles one message from the client.
    pub fn on_frame(&mut self, frame: &[u8]) {
        let reply = |id| Reply::new(id, self.outbox.clone());
        let mut message = match parse_message(frame) {
            Ok(message) => message,
            Err(error) => return reply(Value::Null).send(Err(error)),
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
                self.handshake(method, &params, reply);
            }
            (_, None) => {
                reply(id).fail(rpc::INVALID_REQUEST, "`initialize` must come first");
            }
            (_, Some(client)) => self.serve(client, method, params, reply(id)),
        }
    }

    /// Handles `initialize` or `reconnect`, which give the connection its client's id.
    fn handshake(&mut self, method: &str, params: &Value, reply: Reply) {
        let client = match rpc::text(params, "clientId") {
            Ok(client) if (1..=MAX_CLIENT_ID_BYTES).contains(&client.len()) => client.to_owned(),
            _ => {
                let message = format!("`clientId` must have 1 to {MAX_CLIENT_ID_BYTES} bytes");
                return reply.fail(rpc::INVALID_PARAMS, message);
            }
        };
        if method == "reconnect" {
            if self.core.reconnect(&client, params, reply) {
                self.client = Some(client);
            }
            return;
        }
        match subscribe::negotiate(params) {
            Ok(handshake) => {
                self.core.state().hub.join(&client, self.outbox.clone());
                self.client = Some(client.clone());
                self.core
                    .spawn(self.core.clone().initialize(client, handshake, reply));
            }
            Err(error) => {
                let has_no_common_version = error.code == rpc::UNSUPPORTED_PROTOCOL_VERSION;
                reply.send(Err(error));
                if has_no_common_version {
                    self.outbox.end();
                }
            }
        }
    }

    /// Handles a request that comes after the handshake.
    fn serve(&self, client: String, method: &str, params: Value, reply: Reply) {
        let core = self.core.clone();
        match method {
            "subscribe" => {
                let channel = params["channel"].as_str().unwrap_or_default().to_owned();
                // At once where it can be, so that the client's next message finds it subscribed.
                if let Err(reply) = core.subscribe_now(&client, &channel, reply) {
                    self.spawn_request(reply, |reply| core.subscribe(client, channel, reply));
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
                reply.fail(rpc::INVALID_REQUEST, "this socket has shaken hands");
            }
            _ => {
                let message = format!("this host does not serve `{method}`");
                reply.fail(rpc::METHOD_NOT_FOUND, message);
            }
        }
    }

    /// Creates a session, and answers once its agent has opened it.
    fn create_session(&self, client: &str, params: &Value, reply: Reply) {
        let params: CreateSessionParams = match rpc::parse(params) {
            Ok(params) => params,
            Err(error) => return reply.send(Err(error)),
        };
        let session = match self.core.create(client, &params) {
            Ok(session) => session,
            Err(error) => return reply.send(Err(error)),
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

    /// Runs `work` in a task, and answers with its result.
    fn answer(&self, reply: Reply, work: impl Future<Output = RpcResult> + Send + 'static) {
        self.spawn_request(reply, async |reply| reply.send(work.await));
    }

    /// Runs `work` in a task, or refuses the request if the client has too many open.
    fn spawn_request<F: Future<Output = ()> + Send + 'static>(
        &self,
        reply: Reply,
        work: impl FnOnce(Reply) -> F,
    ) {
        let Ok(permit) = self.open_requests.clone().try_acquire_owned() else {
            let message = format!("a client may have {MAX_OPEN_REQUESTS} open requests at most");
            return reply.fail(rpc::INVALID_REQUEST, message);
        };
        let work = work(reply);
        self.core.spawn(async move {
            work.await;
            drop(permit);
        });
    }

    /// Forgets the closed socket, and gives its client time to reconnect.
    pub fn close(self) {
        self.core.state().hub.forget_closed();
        if let Some(client) = self.client {
            self.core
                .spawn(self.core.clone().remove_unless_reconnected(client));
        }
    }
}

impl Core {
    /// Returns the agent's slash commands that begin with what has been typed.
    fn completions(&self, params: &Value) -> RpcResult {
        let channel = rpc::text(params, "channel")?;
        let typed = rpc::text(params, "text")?;
        let state = self.state();
        let mut items = Vec::new();
        if let Some(session) = state.sessions.get(&session::uri_of_channel(channel))
            && let Some(prefix) = typed.strip_prefix('/')
        {
            for command in &session.commands {
                if command.name.starts_with(prefix) {
                    items.push(completion_item(command, typed));
                }
            }
        }
        Ok(json!({ "items": items }))
    }
}

/// Returns the completion that replaces all of `typed` with a command.
fn completion_item(command: &AvailableCommand, typed: &str) -> Value {
    let name = &command.name;
    // VS Code drops one that has no `_meta.command`.
    let meta = json!({ "command": name, "description": command.description });
    json!({
        "insertText": format!("/{name} "),
        "rangeStart": 0,
        "rangeEnd": typed.encode_utf16().count(),
        "attachment": { "type": "simple", "label": format!("/{name}"), "_meta": meta },
    })
}

fn parse_message(frame: &[u8]) -> RpcResult {
    match serde_json::from_slice::<Value>(frame) {
        Ok(message) if message.is_object() => Ok(message),
        Ok(_) => Err(RpcError::new(
            rpc::INVALID_REQUEST,
            "a message is one JSON object",
        )),
        Err(error) => Err(RpcError::new(rpc::PARSE_ERROR, error.to_string())),
    }
}
