//! Passes an agent's messages to the editor, under the ids that the editor knows.

use std::sync::Arc;

use futures_util::future::{BoxFuture, Shared};
use serde_json::{Map, Value, json};

use super::activity::Asked;
use super::cache::Cache;
use super::channel::Channel;
use super::jsonrpc::{self, Answer, Body, Call, Hop, Lines, Message, Parsed, code, error};
use super::machine::Machine;
use super::peer::{Job, Peer};
use super::policy::{self, Policy, Verdict, permission};
use super::table::{Asker, OPENS_SESSION, Pending, Question, Questioner, Table, own_id};
use super::{files, stderr};
use crate::base::failure::{Failure, Kind};
use crate::base::secret;
use crate::base::task::lock;
use crate::link::Status;
use crate::machine::untrusted_hint;
use crate::network::mcp::Ticket;

struct Reader<'a> {
    channel: &'a Channel,
    machine: &'a dyn Machine,
    policy: Policy,
}

/// Returns when the agent has closed its output, or has exited and gone quiet.
pub async fn listen(
    channel: &Channel,
    machine: &dyn Machine,
    mut lines: Lines,
    exit: Shared<BoxFuture<'static, Option<Status>>>,
) {
    let (Channel { gate, peer }, launcher) = (channel, channel.launcher());
    let policy = Policy::new(
        peer.folders.clone(),
        launcher.agent.row,
        launcher.options.mode,
    );
    let reader = Reader {
        channel,
        machine,
        policy,
    };
    let agent = &launcher.agent;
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
        let size = line.size();
        match jsonrpc::parse(line) {
            Parsed::Noise(text) if text.is_empty() => {}
            Parsed::Noise(text) => stderr::log(&agent.id, &text, gate.options.is_logged),
            Parsed::Refused { ids, error } => {
                tracing::debug!("{}: refused: {}", agent.id, jsonrpc::describe(&error));
                for id in ids {
                    peer.stdin
                        .send(Message::response(id, Err(error.clone())))
                        .await;
                }
            }
            Parsed::Message(message) => {
                gate.options
                    .trace
                    .record(Hop::FromAgent, || message.to_value());
                match message.body {
                    Body::Call(call) => reader.pass_call(call, message.extra, size).await,
                    Body::Response { id, answer } => {
                        reader.pass_response(&id, answer, message.extra).await;
                    }
                }
            }
        }
    }
    channel.interject(None);
}

impl Reader<'_> {
    async fn pass_call(&self, mut call: Call, extra: Map<String, Value>, size: usize) {
        let (Channel { gate, peer }, id) = (self.channel, call.id.clone());
        let mut verdict = None;
        if peer.launcher.agent.editor_files {
            verdict = Box::pin(files::judge(&mut call, self.channel, self.machine)).await;
        }
        let verdict = match verdict.unwrap_or_else(|| self.policy.judge(&mut call)) {
            Verdict::Pass if gate.finished.is_cancelled() && id.is_some() => {
                Verdict::Answer(unanswerable(&call.method))
            }
            Verdict::Pass if self.rename(&mut call).is_none() => Verdict::Answer(Err(error(
                code::INVALID_PARAMS,
                "it names an unknown request, or there are too many sessions or open requests",
            ))),
            verdict => verdict,
        };
        self.watch(&mut call, &verdict);
        match (verdict, id) {
            (Verdict::Pass, _) => {
                self.pass_barrier(&call).await;
                self.channel
                    .forward(call, extra, gate.editor.reserve(size).await)
            }
            (Verdict::Answer(answer), Some(id)) => {
                tracing::debug!("answered {} in the editor's place", call.method);
                peer.stdin.send(Message::response(id, answer)).await;
            }
            (_, None) => tracing::debug!("dropped the notification {}", call.method),
        }
    }

    fn rename(&self, call: &mut Call) -> Option<()> {
        let Channel { gate, peer } = self.channel;
        let follow_up = files::follow_up(call, self.machine);
        rename(&mut gate.table(), peer, call, follow_up)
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
        if let Some((session, id)) = tool_call.filter(|_| has_ended) {
            self.machine.note_tool_call(session, id, false);
        }
    }

    /// Notes what the call says of the turn, and adds our commands to a list of the agent's.
    fn watch(&self, call: &mut Call, verdict: &Verdict) {
        let activities = &self.channel.peer.activities;
        if call.method == "session/update" && *verdict == Verdict::Pass {
            let session = &call.params["sessionId"];
            let update = &call.params["update"];
            // Nearly all are chunks, which have to pass at the least cost.
            match update["sessionUpdate"].as_str() {
                Some("agent_message_chunk") => {
                    let words = update["content"]["text"].as_str().unwrap_or_default();
                    let session = session.as_str().unwrap_or_default();
                    return lock(activities).hear_words(session, words);
                }
                Some(kind) if !kind.ends_with("_chunk") => {}
                _ => return,
            }
            let session = session.as_str().unwrap_or_default().to_owned();
            lock(activities).hear(&session, update);
            self.channel.add_commands(
                self.machine.commands(),
                &session,
                &mut call.params["update"],
            );
        } else if call.method == permission::METHOD
            && let Some(session) = call.params["sessionId"].as_str()
        {
            let Verdict::Answer(answer) = verdict else {
                return lock(activities).hear(session, &call.params["toolCall"]);
            };
            // A call that the editor never hears of still has the agent's own id.
            let known = self
                .channel
                .gate
                .table()
                .known_as(&self.channel.peer, session)
                .cloned();
            let session = known.unwrap_or_default();
            let mut activities = lock(activities);
            activities.hear(&session, &call.params["toolCall"]);
            activities.answered(Asked::of(&session, &call.params), answer.as_ref().ok());
        }
    }

    async fn pass_response(&self, id: &Value, mut answer: Answer, extra: Map<String, Value>) {
        let Channel { gate, peer } = self.channel;
        let taken = id.as_u64().and_then(|id| {
            let mut table = gate.table();
            table
                .pending
                .get(&id)
                .filter(|pending| pending.peer == peer.number)?;
            table.pending.remove(&id)
        });
        let Some(Pending {
            method,
            asker,
            session,
            tickets,
            replay,
            turn,
            ..
        }) = taken
        else {
            return tracing::debug!("the agent answered a request that it was not sent");
        };
        self.policy.clean(&method, &mut answer);
        self.channel.with_guard(|guard| {
            let (Ok(value) | Err(value)) = &mut answer;
            policy::defuse(value);
            session
                .iter()
                .filter(|_| turn.is_some())
                .for_each(|name| guard.note_answer(name));
        });
        let id = match asker {
            Asker::Editor(id) => id,
            Asker::Gate(waiter) => {
                drop(waiter.send(answer));
                return peer.work_finished.notify_one();
            }
        };
        let opens = OPENS_SESSION.contains(&method.as_str());
        let opened = {
            let mut table = gate.table();
            if let Some(name) = session.as_ref().filter(|_| turn.is_some()) {
                gate.withdraw_own_questions(&mut table, name);
            }
            if opens {
                open_session(&mut table, peer, &method, session, &mut answer, tickets)
            } else {
                if let Ok(result) = &mut answer {
                    note_result(&mut table, peer, &method, session.as_deref(), result);
                }
                None
            }
        };
        match &mut answer {
            Ok(result) => replay
                .iter()
                .for_each(|params| self.replay(&method, params, result)),
            Err(error) => self.explain(error, opens || method == "session/prompt"),
        }

        let amended = opened.as_ref().zip(answer.as_ref().ok());
        let amended =
            amended.and_then(|(name, result)| self.machine.session_opened(own_id(name), result));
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

    /// Tells the other trusted machines of a sign-in, and remembers it for those to come.
    fn replay(&self, method: &str, params: &Value, result: &Value) {
        let Channel { gate, peer: origin } = self.channel;
        if method == "authenticate"
            && origin.folders.trusted
            && let Ok(cache) = Cache::of(&gate.launcher, self.channel.init_request())
        {
            cache.of_sign_in(params).write(result);
        }
        let mut table = gate.table();
        let is_superseded = |(earlier, with): &(String, Value)| match method {
            "authenticate" | "logout" => earlier == "authenticate",
            _ => earlier != "authenticate" && with["providerId"] == params["providerId"],
        };
        table.sign_ins.retain(|earlier| !is_superseded(earlier));
        table
            .sign_ins
            .extend((method != "logout").then(|| (method.to_owned(), params.clone())));
        let mut others = table.live.clone();
        others.retain(|peer| peer.folders.trusted && peer.number != origin.number);
        for peer in others {
            let nobody = Asker::Gate(tokio::sync::oneshot::channel().0);
            let id = table.expect(Pending::new(&peer, method, nobody));
            let call = Call {
                id: Some(id.into()),
                method: method.to_owned(),
                params: params.clone(),
            };
            peer.enqueue(Job {
                call,
                extra: Map::new(),
                share: None,
                session: None,
            });
        }
    }

    /// Masks an agent's error, and says how to sign in where that may be the trouble.
    fn explain(&self, error: &mut Value, is_main: bool) {
        let Channel { gate, peer } = self.channel;
        let agent = &self.channel.launcher().agent;
        if let Ok(masked) = serde_json::from_str(&secret::mask(&error.to_string())) {
            *error = masked;
        }
        jsonrpc::unwrap_json(error);
        let words = format!("{}: {}", agent.id, jsonrpc::describe(error));
        if is_main && (error["code"] == code::AUTH_REQUIRED || agent.lacks_key()) {
            // A sign-in stays out of an untrusted folder's machine.
            let takes_sign_in = peer.folders.trusted || agent.expose_to_untrusted;
            let kind = if takes_sign_in {
                Kind::NeedsSignIn
            } else {
                Kind::NeedsBrokeredKey
            };
            let hint = match agent
                .keys()
                .next()
                .map(|variable| agent.key_origin(variable))
            {
                Some([origin, mend]) => format!("its key is from {origin}; {mend}"),
                None if takes_sign_in => agent.sign_in_hint(),
                None => untrusted_hint(agent, peer.folders.main()),
            };
            // On this code an editor offers the sign-in, which works here only if the
            // host holds it.
            if !takes_sign_in
                && agent.row.login.oauth.is_none()
                && error["code"] == code::AUTH_REQUIRED
            {
                error["code"] = code::INTERNAL.into();
            }
            let failure = Failure::new(words).with_hint(hint).with_kind(kind);
            jsonrpc::explain(error, &failure);
            gate.report(&failure);
        } else if is_main && gate.options.is_logged {
            tracing::error!("{words}");
        }
    }
}

/// Answers what an agent asked of an editor that will now never answer.
pub fn withdraw_questions(Channel { gate, peer }: &Channel) {
    let mut table = gate.table();
    for (_, question) in table
        .questions
        .extract_if(|_, it| it.peer.number == peer.number)
    {
        if let Questioner::Agent(id) = question.asker {
            peer.stdin
                .push(Message::response(id, unanswerable(&question.method)), None);
        }
    }
}

/// The answer to an agent's request that nobody is there to answer.
fn unanswerable(method: &str) -> Answer {
    match method {
        permission::METHOD => Ok(permission::result(None)),
        "elicitation/create" => Ok(json!({ "action": "cancel" })),
        _ => Err(error(code::INTERNAL, "the editor has gone")),
    }
}

fn asked(call: &Call) -> Option<Asked> {
    let session = call.params["sessionId"]
        .as_str()
        .filter(|_| call.method == permission::METHOD)?;
    Some(Asked::of(session, &call.params))
}

/// Gives a call the ids that the editor knows. `None` if it names something that is not its own.
fn rename(
    table: &mut Table,
    peer: &Arc<Peer>,
    call: &mut Call,
    follow_up: Option<BoxFuture<'static, ()>>,
) -> Option<()> {
    let mut rename_session = |holder: &mut Value| {
        if let Some(session) = holder
            .get_mut("sessionId")
            .filter(|session| !session.is_null())
        {
            *session = table.name(peer, session.as_str()?)?.into();
        }
        Some(())
    };
    rename_session(&mut call.params)?;
    // This one is a subagent's.
    call.params
        .get_mut("update")
        .map_or(Some(()), rename_session)?;
    if let Some(id) = call.params.get_mut("elicitationId") {
        *id = format!("{}-{}", peer.number, id.as_str()?).into();
    }
    match (call.method.as_str(), call.params.get_mut("requestId")) {
        ("$/cancel_request", request) => {
            let request = request?;
            let is_meant = |question: &Question| {
                question.peer.number == peer.number
                    && matches!(&question.asker, Questioner::Agent(id) if id == request)
            };
            *request = (*table
                .questions
                .iter()
                .find(|(_, question)| is_meant(question))?
                .0)
                .into();
        }
        ("elicitation/create", Some(request)) => {
            let pending = table
                .pending
                .get(&request.as_u64()?)
                .filter(|pending| pending.peer == peer.number)?;
            let Asker::Editor(id) = &pending.asker else {
                return None;
            };
            request.clone_from(id);
        }
        _ => {}
    }
    if let Some(id) = call.id.take() {
        call.id = Some(
            table
                .ask(Question {
                    peer: peer.clone(),
                    method: call.method.clone(),
                    asker: Questioner::Agent(id),
                    asked: asked(call),
                    follow_up,
                })?
                .into(),
        );
    }
    Some(())
}

/// Returns the editor's id of the session, if it opened.
fn open_session(
    table: &mut Table,
    peer: &Arc<Peer>,
    method: &str,
    asked: Option<String>,
    answer: &mut Answer,
    tickets: Vec<Ticket>,
) -> Option<String> {
    let is_new = matches!(method, "session/new" | "session/fork");
    let is_here = |table: &Table, name: &String| {
        table
            .sessions
            .get(name)
            .is_some_and(|session| session.peer.number == peer.number)
    };
    let Ok(result) = answer else {
        let unopened =
            asked.filter(|name| !is_new && is_here(table, name) && !table.sessions[name].is_open);
        drop(unopened.map(|name| table.detach(&name)));
        return None;
    };
    let name = if is_new {
        result["sessionId"]
            .as_str()
            .and_then(|own| table.name(peer, own))
    } else {
        asked
    };
    let Some(name) = name.filter(|name| is_here(table, name)) else {
        *answer = Err(error(
            code::INTERNAL,
            "the agent gave no usable session id, or the session has moved to another folder",
        ));
        return None;
    };
    result
        .get_mut("sessionId")
        .into_iter()
        .for_each(|id| *id = name.as_str().into());
    let session = table.sessions.get_mut(&name)?;
    (session.is_open, session.tickets) = (true, tickets);
    Some(name)
}

fn note_result(
    table: &mut Table,
    peer: &Peer,
    method: &str,
    session: Option<&str>,
    result: &mut Value,
) {
    match (method, session) {
        ("session/close" | "session/delete", Some(name)) => drop(table.detach(name)),
        ("session/list", _) => {
            let listed = result
                .get_mut("sessions")
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten();
            for id in listed.filter_map(|session| session.get_mut("sessionId")) {
                if let Some(known) = id.as_str().and_then(|own| table.known_as(peer, own)) {
                    *id = known.as_str().into();
                }
            }
        }
        _ => {}
    }
}
