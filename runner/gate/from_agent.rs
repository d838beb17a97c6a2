//! Passes an agent's messages to the editor, as far as the policy allows.

use futures_util::future::{BoxFuture, Shared};
use serde_json::{Map, Value, json};

use super::activity::PermissionRequest;
use super::channel::Channel;
use super::jsonrpc::{self, Answer, Body, Call, Hop, Line, Lines, Message, Parsed, code, error};
use super::machine::Machine;
use super::policy::{self, Policy, Verdict, permission};
use super::table::{OPENS_SESSION, PendingRequest, QuestionSource, Requester, own_id};
use super::{files, ids, sign_in, stderr};
use crate::base::secret;
use crate::base::task::lock;
use crate::link::Status;
use crate::network::mcp::Ticket;

/// The reader of one agent's output.
struct AgentReader<'a> {
    channel: &'a Channel,
    machine: &'a dyn Machine,
    policy: Policy,
}

/// Handles an agent's messages until it has closed its output, or has exited and gone quiet.
pub async fn listen(
    channel: &Channel,
    machine: &dyn Machine,
    mut lines: Lines,
    exit: Shared<BoxFuture<'static, Option<Status>>>,
) {
    let launcher = channel.launcher();
    let agent = &launcher.agent;
    let policy = Policy::new(channel.folders().clone(), agent.row, launcher.options.mode);
    let reader = AgentReader {
        channel,
        machine,
        policy,
    };
    loop {
        // A child that it left behind may hold its output open.
        let has_left = async {
            exit.clone().await;
            tokio::time::sleep(agent.exit_grace_ms.duration()).await;
        };
        let line = tokio::select! {
            biased;
            line = lines.next() => line,
            () = has_left => break,
        };
        let Ok(Some(line)) = line else { break };
        reader.on_line(line).await;
    }
    channel.flush_held_text();
}

impl AgentReader<'_> {
    async fn on_line(&self, line: Line) {
        let Channel { gate, peer } = self.channel;
        let agent = &peer.launcher.agent;
        let size = line.size();
        match jsonrpc::parse(line) {
            Parsed::Noise(text) if text.is_empty() => {}
            Parsed::Noise(text) => stderr::log(&agent.id, &text, gate.options.is_logged),
            Parsed::Refused { ids, error } => {
                tracing::debug!("{}: refused: {}", agent.id, jsonrpc::describe(&error));
                for id in ids {
                    let response = Message::response(id, Err(error.clone()));
                    peer.stdin.send(response).await;
                }
            }
            Parsed::Message(message) => {
                let trace = &gate.options.trace;
                trace.record(Hop::FromAgent, || message.to_value());
                match message.body {
                    Body::Call(call) => self.pass_call(call, message.extra, size).await,
                    Body::Response { id, answer } => {
                        self.pass_response(&id, answer, message.extra).await;
                    }
                }
            }
        }
    }

    /// Passes a call to the editor, answers it in the editor's place, or drops it.
    async fn pass_call(&self, mut call: Call, extra: Map<String, Value>, size: usize) {
        let Channel { gate, peer } = self.channel;
        let own_id = call.id.clone();
        let verdict = self.judge(&mut call).await;
        if call.method == "session/update" && verdict == Verdict::Pass {
            self.on_update(&mut call.params);
        } else if call.method == permission::METHOD {
            self.on_permission_request(&call.params, &verdict);
        }

        match (verdict, own_id) {
            (Verdict::Pass, _) => {
                self.pass_barrier(&call).await;
                let share = gate.editor.reserve(size).await;
                self.channel.forward(call, extra, share);
            }
            (Verdict::Answer(answer), Some(id)) => {
                tracing::debug!("answered {} in the editor's place", call.method);
                peer.stdin.send(Message::response(id, answer)).await;
            }
            (Verdict::Answer(_), None) => {
                tracing::debug!("dropped the notification {}", call.method);
            }
        }
    }

    /// Decides whether a call goes to the editor. One that does is given the editor's ids.
    async fn judge(&self, call: &mut Call) -> Verdict {
        let Channel { gate, peer } = self.channel;
        let file_verdict = if peer.launcher.agent.editor_files {
            Box::pin(files::judge(call, self.channel, self.machine)).await
        } else {
            None
        };
        let verdict = file_verdict.unwrap_or_else(|| self.policy.judge(call));
        if verdict != Verdict::Pass {
            return verdict;
        }
        if gate.finished.is_cancelled() && call.id.is_some() {
            return Verdict::Answer(answer_without_editor(&call.method));
        }

        let follow_up = files::follow_up(call, self.machine);
        if ids::translate_call(&mut gate.table(), peer, call, follow_up).is_none() {
            return Verdict::Answer(Err(error(
                code::INVALID_PARAMS,
                "it names an unknown request, or there are too many sessions or open requests",
            )));
        }
        Verdict::Pass
    }

    /// Delivers the agent's changes before the person looks for them: at a question, and at the end
    /// of a tool call.
    async fn pass_barrier(&self, call: &Call) {
        let session = call.params["sessionId"].as_str();
        let update = &call.params["update"];
        let tool_call = session.zip(update["toolCallId"].as_str());
        let has_ended = matches!(update["status"].as_str(), Some("completed" | "failed"));
        if let Some((session, id)) = tool_call {
            self.machine.note_tool_call(session, id, true);
        }
        if has_ended || call.id.is_some() {
            self.machine.barrier(session).await;
        }
        if has_ended && let Some((session, id)) = tool_call {
            self.machine.note_tool_call(session, id, false);
        }
    }

    /// Notes what an update says of the turn, and adds our commands to a list of the agent's.
    fn on_update(&self, params: &mut Value) {
        let activities = &self.channel.peer.activities;
        let session = params["sessionId"].as_str().unwrap_or_default();
        let update = &params["update"];
        // Nearly all are chunks, which have to pass at the least cost.
        match update["sessionUpdate"].as_str() {
            Some("agent_message_chunk") => {
                let text = update["content"]["text"].as_str().unwrap_or_default();
                lock(activities).on_message_chunk(session, text);
            }
            Some(kind) if !kind.ends_with("_chunk") => {
                lock(activities).on_update(session, update);
                let session = session.to_owned();
                let ours = self.machine.commands();
                self.channel
                    .add_commands(ours, &session, &mut params["update"]);
            }
            _ => {}
        }
    }

    /// Notes the tool call of a permission request, and the answer if the gate has given one.
    fn on_permission_request(&self, params: &Value, verdict: &Verdict) {
        let Channel { gate, peer } = self.channel;
        let Some(session) = params["sessionId"].as_str() else {
            return;
        };
        let Verdict::Answer(answer) = verdict else {
            return lock(&peer.activities).on_update(session, &params["toolCall"]);
        };

        // A call that the editor is never sent still has the agent's own id.
        let editor_id = gate.table().editor_id(peer, session).cloned();
        let session = editor_id.unwrap_or_default();
        let mut activities = lock(&peer.activities);
        activities.on_update(&session, &params["toolCall"]);
        let request = PermissionRequest::of(&session, params);
        activities.on_permission_answer(request, answer.as_ref().ok());
    }

    /// Passes the agent's answer to whoever waits for it.
    async fn pass_response(&self, id: &Value, mut answer: Answer, extra: Map<String, Value>) {
        let Channel { gate, peer } = self.channel;
        let request = id
            .as_u64()
            .and_then(|id| gate.table().take_request(peer, id));
        let Some(request) = request else {
            return tracing::debug!("the agent answered a request that it was not sent");
        };
        self.clean(&request, &mut answer);

        let PendingRequest {
            method,
            requester,
            session,
            tickets,
            replay,
            turn,
            ..
        } = request;
        let id = match requester {
            Requester::Editor(id) => id,
            Requester::Gate(waiter) => {
                drop(waiter.send(answer));
                return peer.work_finished.notify_one();
            }
        };
        let opened = self.update_table(&method, session, turn.is_some(), &mut answer, tickets);
        match (&mut answer, replay) {
            (Ok(result), Some(params)) => sign_in::replay(self.channel, &method, &params, result),
            (Ok(_), None) => {}
            (Err(error), _) => self.explain(&method, error),
        }

        let amended = match (&opened, &answer) {
            (Some(name), Ok(result)) => self.machine.session_opened(own_id(name), result),
            _ => None,
        };
        let response = |answer| Message {
            body: Body::Response { id, answer },
            extra,
        };
        let channel = self.channel.clone();
        let commands = self.machine.commands();
        let send = async move |response| {
            channel.gate.editor.send(response).await;
            if let Some(name) = &opened {
                channel.offer_commands(commands, name);
            }
        };
        if let Some(amended) = amended {
            gate.tasks
                .spawn(async move { send(response(amended.await)).await });
        } else if let Some(turn) = turn {
            drop(turn.send(response(answer)));
        } else {
            send(response(answer)).await;
        }
        peer.work_finished.notify_one();
    }

    /// Takes out of an answer what the policy and the image guard do not let pass.
    fn clean(&self, request: &PendingRequest, answer: &mut Answer) {
        self.policy.clean(&request.method, answer);
        self.channel.with_image_guard(|guard| {
            let (Ok(value) | Err(value)) = answer;
            policy::break_images(value);
            if request.turn.is_some()
                && let Some(session) = &request.session
            {
                guard.note_answer(session);
            }
        });
    }

    /// Records what an answer changes about sessions. Returns the editor's id of the session that
    /// it opens, if it opens one.
    fn update_table(
        &self,
        method: &str,
        session: Option<String>,
        ends_turn: bool,
        answer: &mut Answer,
        tickets: Vec<Ticket>,
    ) -> Option<String> {
        let Channel { gate, peer } = self.channel;
        let mut table = gate.table();
        if ends_turn && let Some(name) = &session {
            gate.withdraw_own_questions(&mut table, name);
        }
        if OPENS_SESSION.contains(&method) {
            return ids::open_session(&mut table, peer, method, session, answer, tickets);
        }
        if let Ok(result) = answer {
            ids::note_result(&mut table, peer, method, session.as_deref(), result);
        }
        None
    }

    /// Masks an agent's error. If it fails a prompt or the opening of a session, logs it, or says
    /// how to sign in where that may be the trouble.
    fn explain(&self, method: &str, error: &mut Value) {
        if let Ok(masked) = serde_json::from_str(&secret::mask(&error.to_string())) {
            *error = masked;
        }
        jsonrpc::unwrap_json(error);
        if method != "session/prompt" && !OPENS_SESSION.contains(&method) {
            return;
        }

        let agent = &self.channel.launcher().agent;
        let description = format!("{}: {}", agent.id, jsonrpc::describe(error));
        if error["code"] == code::AUTH_REQUIRED || agent.lacks_key() {
            sign_in::explain(self.channel, error, description);
        } else if self.channel.gate.options.is_logged {
            tracing::error!("{description}");
        }
    }
}

/// Answers what an agent asked of an editor that will now never answer.
pub fn withdraw_questions(Channel { gate, peer }: &Channel) {
    let mut table = gate.table();
    let questions = table
        .questions
        .extract_if(|_, question| question.peer.number == peer.number);
    for (_, question) in questions {
        if let QuestionSource::Agent(id) = question.source {
            let answer = answer_without_editor(&question.method);
            peer.stdin.push(Message::response(id, answer), None);
        }
    }
}

/// Returns the answer to an agent's request that nobody is there to answer.
fn answer_without_editor(method: &str) -> Answer {
    match method {
        permission::METHOD => Ok(permission::result(None)),
        "elicitation/create" => Ok(json!({ "action": "cancel" })),
        _ => Err(error(code::INTERNAL, "the editor has gone")),
    }
}
