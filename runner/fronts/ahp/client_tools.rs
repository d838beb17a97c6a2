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
use super::session::{Handle, Live};
use super::translate::content;
use crate::config::record::UnreportedClientCalls;
use crate::machine::Launcher;
use crate::network::mcp::ClientTools;

/// An agent's report of a call and its MCP request travel apart, and either may come first.
const REPORT_PATIENCE: Duration = Duration::from_secs(1);
/// How long a client that lost its socket keeps its tools and its calls.
const RECONNECT_GRACE: Duration = Duration::from_secs(30);
const MAX_PENDING_CALLS: usize = 256;

fn failed(words: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": words }], "isError": true })
}

impl Handle {
    async fn call_client(self, name: String, input: Value, meta: Value) -> Value {
        let deadline = Instant::now() + REPORT_PATIENCE;
        let started = loop {
            let is_last = Instant::now() >= deadline;
            let tried = self.with(|live| {
                let started = live.start_call(&name, &input, &meta, is_last);
                (started, live.session.tools.moved.subscribe())
            });
            match tried {
                Some((Ok(None), mut moved)) => {
                    let _ = tokio::time::timeout_at(deadline, moved.changed()).await;
                }
                Some((Ok(Some(result)), _)) => break result,
                Some((Err(words), _)) => return failed(&words),
                None => return failed("the session has ended"),
            }
        };
        started
            .await
            .unwrap_or_else(|_| failed("the call was cancelled"))
    }
}

impl Live<'_> {
    /// The entry of `mcpServers` that adds the clients' tools to `host`.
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

    /// `None` while the agent's report of the call may still come.
    fn start_call(
        &mut self,
        name: &str,
        input: &Value,
        meta: &Value,
        is_last: bool,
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
            .is_some_and(|it| it.unreported_client_calls == UnreportedClientCalls::Error);
        match reported {
            None if !is_last => return Ok(None),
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

    /// Whether `client` is the one to run the call in this row.
    pub fn check_runs_call(&self, id: &str, client: &str) -> Result<(), String> {
        let mut pending_calls = self.session.tools.pending_calls.iter();
        let is_its = pending_calls.any(|pending| pending.id == id && pending.client == client);
        is_its
            .then_some(())
            .ok_or_else(|| "that tool call is not this client's to run".to_owned())
    }

    /// Follows a change of the session's clients.
    pub fn follow_clients(&mut self) {
        let clients = &self.session.state.active_clients;
        let tools = &mut self.session.tools;
        tools.follow(clients);
        let has_left =
            |pending: &&PendingCall| clients.iter().all(|it| it.client_id != pending.client);
        let orphans: Vec<_> = tools
            .pending_calls
            .iter()
            .filter(has_left)
            .map(|it| it.id.clone())
            .collect();
        for id in orphans {
            self.translate(|turn, _| ((), turn.fail_call(&id, "the client of this tool has left")));
        }
    }

    /// Gives the agent the result of each call that the chat shows as over.
    pub fn settle_tools(&mut self) {
        let chat = &self.session.chat;
        let tools = &mut self.session.tools;
        tools.moved.send_replace(());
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
    pub(super) fn dismiss(self: &Arc<Self>, client: &str, has_left: impl Fn(&str) -> bool) {
        let sessions = self.sessions_where(|session| {
            has_left(&session.record.id)
                && session
                    .state
                    .active_clients
                    .iter()
                    .any(|active| active.client_id == client)
        });
        for session in sessions {
            session.with(|live| {
                let removed = SessionActiveClientRemovedAction {
                    client_id: client.to_owned(),
                };
                live.emit(&StateAction::SessionActiveClientRemoved(removed));
                live.follow_clients();
            });
        }
    }

    /// Waits for a client whose socket has closed.
    pub(super) async fn miss(self: Arc<Self>, client: String) {
        tokio::time::sleep(RECONNECT_GRACE).await;
        if !self.state().hub.is_connected(&client) {
            self.dismiss(&client, |_| true);
        }
    }
}
