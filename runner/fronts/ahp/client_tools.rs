//! The tools that a session's clients provide, offered to the agent through the `host` MCP server.

use std::sync::Arc;
use std::time::Duration;

use ahp_types::actions::{SessionActiveClientRemovedAction, StateAction};
use ahp_types::state::ToolCallState;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Core;
use super::ongoing::PendingCall;
use super::session::{LockedSession, SessionHandle};
use super::translate::content;
use crate::config::record::UnreportedClientCalls;
use crate::machine::Launcher;
use crate::network::mcp::ClientTools;

/// How long an MCP request waits for the agent's report of the same call. The two travel apart, and
/// either may come first.
const REPORT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a client that lost its socket keeps its tools and its calls.
const RECONNECT_GRACE: Duration = Duration::from_secs(30);
const MAX_PENDING_CALLS: usize = 256;

fn error_result(message: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": message }], "isError": true })
}

impl SessionHandle {
    /// Has a client run one of its tools, and returns the result in MCP's form.
    async fn call_client(self, name: String, input: Value, meta: Value) -> Value {
        let deadline = Instant::now() + REPORT_TIMEOUT;
        let result = loop {
            let is_last_try = Instant::now() >= deadline;
            let tried = self.with(|locked| {
                let started = locked.start_call(&name, &input, &meta, is_last_try);
                (started, locked.session.tools.changed.subscribe())
            });
            let Some((started, mut chat_changes)) = tried else {
                return error_result("the session has ended");
            };
            match started {
                Ok(Some(result)) => break result,
                Ok(None) => {
                    let _ = tokio::time::timeout_at(deadline, chat_changes.changed()).await;
                }
                Err(reason) => return error_result(&reason),
            }
        };
        result
            .await
            .unwrap_or_else(|_| error_result("the call was cancelled"))
    }
}

impl LockedSession<'_> {
    /// Returns the entry of `mcpServers` that adds the clients' tools to `host`.
    pub fn offer_tools(&mut self, launcher: &Launcher) -> Value {
        let handle = self.handle.clone();
        let tools = &mut self.session.tools;
        let client_tools = tools.bridged.insert(Arc::new(ClientTools {
            tools: tools.listed.subscribe(),
            call: Box::new(move |name, input, meta| {
                Box::pin(handle.clone().call_client(name, input, meta))
            }),
        }));
        launcher.client_tools.entry_for(client_tools)
    }

    /// Asks a client to run a tool, and returns where its result will arrive. Returns `None` while
    /// the agent's report of the call may still come.
    fn start_call(
        &mut self,
        name: &str,
        input: &Value,
        meta: &Value,
        is_last_try: bool,
    ) -> Result<Option<oneshot::Receiver<Value>>, String> {
        let no_turn = || "a client's tool can be called only during a turn".to_owned();
        let tools = &self.session.tools;
        let tool = tools
            .offered
            .iter()
            .find(|tool| tool.listed_as == name)
            .cloned();
        let tool = tool.ok_or_else(|| format!("the client that had {name} has left"))?;
        if tools.pending_calls.len() >= MAX_PENDING_CALLS {
            return Err(format!(
                "{MAX_PENDING_CALLS} calls are waiting for clients already"
            ));
        }

        let reported =
            self.translate(|turn, _| (turn.reported_call(&tool, input, meta), Vec::new()));
        let reported = reported.ok_or_else(no_turn)?;
        let is_strict = self
            .session
            .agent()
            .is_some_and(|agent| agent.unreported_client_calls == UnreportedClientCalls::Error);
        match reported {
            None if !is_last_try => return Ok(None),
            None if is_strict => return Err(format!("no reported tool call matches {name}")),
            _ => {}
        }

        let id = self.translate(|turn, _| turn.run_client_tool(reported.as_deref(), &tool, input));
        let (result, awaited) = oneshot::channel();
        let pending = PendingCall {
            id: id.ok_or_else(no_turn)?,
            client: tool.client,
            result,
        };
        self.session.tools.pending_calls.push(pending);
        Ok(Some(awaited))
    }

    /// Fails unless `client` is the one that is to run the call with this id.
    pub fn check_runs_call(&self, id: &str, client: &str) -> Result<(), String> {
        let mut pending_calls = self.session.tools.pending_calls.iter();
        if pending_calls.any(|pending| pending.id == id && pending.client == client) {
            return Ok(());
        }
        Err("that tool call is not this client's to run".to_owned())
    }

    /// Updates the offered tools after the session's clients have changed, and fails the calls of
    /// those that have left.
    pub fn on_clients_changed(&mut self) {
        let clients = &self.session.state.active_clients;
        let tools = &mut self.session.tools;
        tools.offer_from(clients);

        let mut orphans = Vec::new();
        for pending in &tools.pending_calls {
            let is_present = clients
                .iter()
                .any(|client| client.client_id == pending.client);
            if !is_present {
                orphans.push(pending.id.clone());
            }
        }
        for id in orphans {
            self.emit_in_turn(|turn| turn.fail_call(&id, "the client of this tool has left"));
        }
    }

    /// Gives the agent the result of each call that the chat shows as over.
    pub fn reconcile_tools(&mut self) {
        let chat = &self.session.chat;
        let tools = &mut self.session.tools;
        tools.changed.send_replace(());
        let is_open = |pending: &PendingCall| {
            matches!(
                chat.tool_call(&pending.id),
                Some(ToolCallState::Running(_) | ToolCallState::PendingResultConfirmation(_))
            )
        };
        for pending in tools
            .pending_calls
            .extract_if(.., |pending| !is_open(pending))
        {
            if let Some(ToolCallState::Completed(call)) = chat.tool_call(&pending.id) {
                drop(pending.result.send(content::for_mcp(call)));
            }
        }
    }
}

impl Core {
    /// Takes a client out of the sessions that it has left.
    pub(super) fn remove_from_sessions(
        self: &Arc<Self>,
        client: &str,
        has_left: impl Fn(&str) -> bool,
    ) {
        let sessions = self.sessions_where(|session| {
            let mut clients = session.state.active_clients.iter();
            has_left(&session.record.id) && clients.any(|active| active.client_id == client)
        });
        for session in sessions {
            session.with(|locked| {
                let removed = SessionActiveClientRemovedAction {
                    client_id: client.to_owned(),
                };
                locked.emit(&StateAction::SessionActiveClientRemoved(removed));
                locked.on_clients_changed();
            });
        }
    }

    /// Takes a client whose socket has closed out of its sessions, unless it reconnects in time.
    pub(super) async fn remove_unless_reconnected(self: Arc<Self>, client: String) {
        tokio::time::sleep(RECONNECT_GRACE).await;
        if !self.state().hub.is_connected(&client) {
            self.remove_from_sessions(&client, |_| true);
        }
    }
}
