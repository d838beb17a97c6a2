//! Passes an agent's messages to the editor, under the ids that the editor knows.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::from_editor::OPENS_SESSION;
use super::lines::Lines;
use super::message::{self, Answer, Body, Call, Message, Parsed, code, error};
use super::peer::Peer;
use super::policy::{self, Policy, Verdict};
use super::table::{Asker, Pending, Question, Questioner, Table};
use super::{Gate, Hop, stderr};
use crate::base::failure::Failure;
use crate::sandbox::link::{Exit, Stream};
use crate::sandbox::machine::untrusted_hint;

impl Gate {
    /// Returns when the agent has closed its output, or has exited and gone quiet.
    pub(super) async fn listen_to_agent(
        self: &Arc<Self>,
        peer: &Arc<Peer>,
        stdout: Stream,
        exit: &Exit,
    ) {
        let agent = &self.launcher.agent;
        let mut policy = Policy::new(peer.folders.clone(), agent.row, self.launcher.options.mode);
        let mut lines = Lines::new(stdout);
        loop {
            // A child that it left behind may hold its output open.
            let has_left = async {
                let _ = exit.wait().await;
                tokio::time::sleep(agent.exit_grace_ms.duration()).await;
            };
            let line = tokio::select! {
                biased;
                line = lines.next() => line,
                () = has_left => return,
            };
            let Ok(Some(line)) = line else { return };
            match message::parse(line) {
                Parsed::Noise(text) if text.is_empty() => {}
                Parsed::Noise(text) => stderr::log(&agent.id, &text, self.options.is_logged),
                Parsed::Refused { ids, error } => {
                    tracing::debug!("{}: refused: {}", agent.id, message::describe(&error));
                    for id in ids {
                        peer.stdin.send(Message::response(id, Err(error.clone()))).await;
                    }
                }
                Parsed::Message(message) => {
                    self.options.trace.record(Hop::FromAgent, || message.to_value());
                    match message.body {
                        Body::Call(call) => {
                            self.pass_call(peer, &mut policy, call, message.extra).await;
                        }
                        Body::Response { id, answer } => {
                            self.pass_response(peer, &mut policy, &id, answer, message.extra).await;
                        }
                    }
                }
            }
        }
    }

    async fn pass_call(
        &self,
        peer: &Arc<Peer>,
        policy: &mut Policy,
        mut call: Call,
        extra: Map<String, Value>,
    ) {
        let id = call.id.clone();
        let verdict = match policy.judge(&mut call) {
            Verdict::Pass if self.finished.is_cancelled() && id.is_some() => {
                Verdict::Answer(unanswerable(&call.method))
            }
            Verdict::Pass if rename(&mut self.table(), peer, &mut call).is_none() => {
                Verdict::Answer(Err(error(
                    code::INVALID_PARAMS,
                    "it names an unknown request, or there are too many sessions or open requests",
                )))
            }
            verdict => verdict,
        };
        match (verdict, id) {
            (Verdict::Pass, _) => self.editor.send(Message { body: Body::Call(call), extra }).await,
            (Verdict::Answer(answer), Some(id)) => {
                tracing::debug!("answered {} in the editor's place", call.method);
                peer.stdin.send(Message::response(id, answer)).await;
            }
            (_, None) => tracing::debug!("dropped the notification {}", call.method),
        }
    }

    async fn pass_response(
        self: &Arc<Self>,
        peer: &Arc<Peer>,
        policy: &mut Policy,
        id: &Value,
        mut answer: Answer,
        extra: Map<String, Value>,
    ) {
        let taken = id.as_u64().and_then(|id| {
            let mut table = self.table();
            table.pending.get(&id).filter(|pending| pending.peer == peer.number)?;
            table.pending.remove(&id)
        });
        let Some(Pending { method, asker, session, tickets, replay, turn, .. }) = taken else {
            return tracing::debug!("the agent answered a request that it was not sent");
        };
        let id = match asker {
            Asker::Editor(id) => id,
            Asker::Gate(waiter) => {
                drop(waiter.send(answer));
                return peer.work_finished.notify_one();
            }
        };
        policy.clean(&method, &mut answer);
        let opens = OPENS_SESSION.contains(&method.as_str());
        let opened = {
            let mut table = self.table();
            if let Some(name) = session.as_ref().filter(|_| turn.is_some()) {
                self.withdraw_own_questions(&mut table, name);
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
            Ok(_) => replay.into_iter().for_each(|params| self.replay(peer, &method, &params)),
            Err(error) => self.explain(peer, error, opens || method == "session/prompt"),
        }

        // Only now, so that the spare's start does not slow this one's.
        if opened.is_some()
            && self.launcher.options.keep.is_some()
            && let Some(init_request) = self.init_request.get().cloned()
        {
            let (launcher, folders) = (self.launcher.clone(), peer.folders.clone());
            self.tasks.spawn(async move { launcher.keep_spare(&folders, &init_request).await });
        }
        if let (Some(own_id), Ok(result)) = (opened, &answer)
            && let Some((method, params)) = self.model_request(&own_id, result)
        {
            let (gate, chosen) = (self.clone(), peer.request(self, method, params));
            self.tasks.spawn(async move {
                let answer = chosen
                    .await
                    .and_then(|chosen| answer.map(|opened| gate.with_model(opened, &chosen)));
                gate.editor.send(Message { body: Body::Response { id, answer }, extra }).await;
            });
        } else if let Some(turn) = turn {
            drop(turn.send(Message { body: Body::Response { id, answer }, extra }));
        } else {
            self.editor.send(Message { body: Body::Response { id, answer }, extra }).await;
        }
        peer.work_finished.notify_one();
    }

    /// Tells the other trusted machines of a sign-in, and remembers it for those to come.
    fn replay(&self, origin: &Peer, method: &str, params: &Value) {
        let mut table = self.table();
        let is_superseded = |(earlier, with): &(String, Value)| match method {
            "authenticate" | "logout" => earlier == "authenticate",
            _ => earlier != "authenticate" && with["providerId"] == params["providerId"],
        };
        table.sign_ins.retain(|earlier| !is_superseded(earlier));
        table.sign_ins.extend((method != "logout").then(|| (method.to_owned(), params.clone())));
        let others = table
            .live
            .iter()
            .filter(|peer| peer.folders.trusted && peer.number != origin.number)
            .cloned()
            .collect::<Vec<_>>();
        for peer in others {
            let id = table.expect(Pending::new(
                &peer,
                method,
                Asker::Gate(tokio::sync::oneshot::channel().0),
            ));
            let call =
                Call { id: Some(id.into()), method: method.to_owned(), params: params.clone() };
            peer.enqueue(super::peer::Job { call, extra: Map::new(), share: None, session: None });
        }
    }

    /// Masks an agent's error, and says how to sign in where that may be the trouble.
    fn explain(&self, peer: &Peer, error: &mut Value, is_main: bool) {
        let agent = &self.launcher.agent;
        if let Ok(masked) = serde_json::from_str(&crate::base::secret::mask(&error.to_string())) {
            *error = masked;
        }
        if is_main && (error["code"] == code::AUTH_REQUIRED || agent.lacks_key()) {
            // A sign-in stays out of an untrusted folder's machine.
            let hint = if peer.folders.trusted || agent.expose_to_untrusted {
                agent.sign_in_hint()
            } else {
                untrusted_hint(agent, peer.folders.main())
            };
            let failure =
                Failure::new(format!("{}: {}", agent.id, message::describe(error))).with_hint(hint);
            error["message"] = failure.report().into();
            self.report(&failure);
        } else if is_main && self.options.is_logged {
            tracing::error!("{}: {}", agent.id, message::describe(error));
        }
    }

    /// How to choose the record's model, for an agent that has no variable for it.
    fn model_request(&self, own_id: &str, opened: &Value) -> Option<(&'static str, Value)> {
        let agent = &self.launcher.agent;
        let model = agent.model.as_ref().filter(|_| agent.row.model_variables.is_empty())?;
        let mut options = opened["configOptions"].as_array().into_iter().flatten();
        Some(
            match options.find(|option| option["category"] == "model" || option["id"] == "model") {
                Some(option) => (
                    "session/set_config_option",
                    json!({ "sessionId": own_id, "configId": option["id"], "value": model }),
                ),
                None if opened["models"].is_object() => {
                    ("session/set_model", json!({ "sessionId": own_id, "modelId": model }))
                }
                None => {
                    tracing::warn!(
                        "{} offers no choice of model, so {model} is not used",
                        agent.id
                    );
                    return None;
                }
            },
        )
    }

    fn with_model(&self, mut opened: Value, chosen: &Value) -> Value {
        let model = json!(self.launcher.agent.model);
        let options =
            opened.get_mut("configOptions").and_then(Value::as_array_mut).into_iter().flatten();
        for option in options.filter(|option| option.is_object()) {
            let now = chosen["configOptions"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|now| now["id"] == option["id"]);
            if let Some(value) = now
                .map(|now| &now["currentValue"])
                .filter(|value| value.is_string() || value.is_boolean())
            {
                option["currentValue"] = value.clone();
            }
        }
        opened
            .pointer_mut("/models/currentModelId")
            .into_iter()
            .for_each(|current| current.clone_from(&model));
        opened
    }

    /// Answers what an agent asked of an editor that will now never answer.
    pub(super) fn withdraw_questions(&self, peer: &Peer) {
        for (_, question) in
            self.table().questions.extract_if(|_, question| question.peer.number == peer.number)
        {
            if let Questioner::Agent(id) = question.asker {
                peer.stdin.push(Message::response(id, unanswerable(&question.method)), None);
            }
        }
    }
}

fn unanswerable(method: &str) -> Answer {
    match method {
        "session/request_permission" => Ok(policy::cancelled()),
        "elicitation/create" => Ok(json!({ "action": "cancel" })),
        _ => Err(error(code::INTERNAL, "the editor has gone")),
    }
}

/// Gives a call the ids that the editor knows. `None` if it names something that is not its own.
fn rename(table: &mut Table, peer: &Arc<Peer>, call: &mut Call) -> Option<()> {
    let mut rename_session = |holder: &mut Value| {
        if let Some(session) = holder.get_mut("sessionId").filter(|session| !session.is_null()) {
            *session = table.name(peer, session.as_str()?)?.into();
        }
        Some(())
    };
    rename_session(&mut call.params)?;
    // This one is a subagent's.
    call.params.get_mut("update").map_or(Some(()), rename_session)?;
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
            *request = (*table.questions.iter().find(|(_, question)| is_meant(question))?.0).into();
        }
        ("elicitation/create", Some(request)) => {
            let pending = table
                .pending
                .get(&request.as_u64()?)
                .filter(|pending| pending.peer == peer.number)?;
            let Asker::Editor(id) = &pending.asker else { return None };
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
                })?
                .into(),
        );
    }
    Some(())
}

/// Returns the agent's own id of the session, if it opened.
fn open_session(
    table: &mut Table,
    peer: &Arc<Peer>,
    method: &str,
    asked: Option<String>,
    answer: &mut Answer,
    tickets: Vec<crate::sandbox::bridges::mcp::Ticket>,
) -> Option<String> {
    let is_new = matches!(method, "session/new" | "session/fork");
    let is_here = |table: &Table, name: &String| {
        table.sessions.get(name).is_some_and(|session| session.peer.number == peer.number)
    };
    let Ok(result) = answer else {
        let unopened =
            asked.filter(|name| !is_new && is_here(table, name) && !table.sessions[name].is_open);
        drop(unopened.map(|name| table.detach(&name)));
        return None;
    };
    let name = if is_new {
        result["sessionId"].as_str().and_then(|own| table.name(peer, own))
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
    result.get_mut("sessionId").into_iter().for_each(|id| *id = name.as_str().into());
    let session = table.sessions.get_mut(&name)?;
    (session.is_open, session.tickets) = (true, tickets);
    Some(session.own_id.clone())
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
            let listed =
                result.get_mut("sessions").and_then(Value::as_array_mut).into_iter().flatten();
            for id in listed.filter_map(|session| session.get_mut("sessionId")) {
                if let Some(known) = id.as_str().and_then(|own| table.known_as(peer, own)) {
                    *id = known.as_str().into();
                }
            }
        }
        _ => {}
    }
}
