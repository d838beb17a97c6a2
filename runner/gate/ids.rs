//! Gives an agent's calls and results the ids that the editor knows, and keeps the table in step.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::activity::PermissionRequest;
use super::jsonrpc::{Answer, Call, code, error};
use super::peer::Peer;
use super::policy::permission;
use super::table::{Question, QuestionSource, Requester, Table};
use crate::network::mcp::Ticket;

/// Gives a call the ids that the editor knows, and records it as a question if it is a request.
/// Returns `None` if it names something that is not its own, or passes a limit of the table's.
pub fn translate_call(
    table: &mut Table,
    peer: &Arc<Peer>,
    call: &mut Call,
    follow_up: Option<BoxFuture<'static, ()>>,
) -> Option<()> {
    translate_session_id(table, peer, &mut call.params)?;
    // A session that the update itself names is a subagent's.
    if let Some(update) = call.params.get_mut("update") {
        translate_session_id(table, peer, update)?;
    }
    if let Some(id) = call.params.get_mut("elicitationId") {
        *id = format!("{}-{}", peer.number, id.as_str()?).into();
    }
    match (call.method.as_str(), call.params.get_mut("requestId")) {
        ("$/cancel_request", None) => return None,
        ("$/cancel_request", Some(id)) => *id = question_id(table, peer, id)?.into(),
        ("elicitation/create", Some(id)) => *id = editor_request_id(table, peer, id)?.clone(),
        _ => {}
    }

    if let Some(id) = call.id.take() {
        let question = Question {
            peer: peer.clone(),
            method: call.method.clone(),
            source: QuestionSource::Agent(id),
            permission: permission_request(call),
            follow_up,
        };
        call.id = Some(table.add_question(question)?.into());
    }
    Some(())
}

/// Replaces the `sessionId` of `object`, if it has one, with the editor's.
fn translate_session_id(table: &mut Table, peer: &Arc<Peer>, object: &mut Value) -> Option<()> {
    if let Some(session) = object.get_mut("sessionId")
        && !session.is_null()
    {
        *session = table.assign_editor_id(peer, session.as_str()?)?.into();
    }
    Some(())
}

/// Returns the id under which the editor was sent the question that the agent calls `own_id`.
fn question_id(table: &Table, peer: &Peer, own_id: &Value) -> Option<u64> {
    let (id, _) = table.questions.iter().find(|(_, question)| {
        question.peer.number == peer.number
            && matches!(&question.source, QuestionSource::Agent(id) if id == own_id)
    })?;
    Some(*id)
}

/// Returns the editor's id for a request of its own that this agent was sent as `sent_id`.
fn editor_request_id<'a>(table: &'a Table, peer: &Peer, sent_id: &Value) -> Option<&'a Value> {
    let request = table.pending.get(&sent_id.as_u64()?)?;
    match &request.requester {
        Requester::Editor(id) if request.peer == peer.number => Some(id),
        _ => None,
    }
}

fn permission_request(call: &Call) -> Option<PermissionRequest> {
    if call.method != permission::METHOD {
        return None;
    }
    let session = call.params["sessionId"].as_str()?;
    Some(PermissionRequest::of(session, &call.params))
}

/// Takes the agent's answer to a request that opens a session. Returns the editor's id of the
/// session, if it opened. `requested` is the session that the request named.
pub fn open_session(
    table: &mut Table,
    peer: &Arc<Peer>,
    method: &str,
    requested: Option<String>,
    answer: &mut Answer,
    tickets: Vec<Ticket>,
) -> Option<String> {
    let is_new = matches!(method, "session/new" | "session/fork");
    let Ok(result) = answer else {
        // A session that was to be loaded has been routed here ahead of the answer.
        if !is_new
            && let Some(name) = requested
            && table.is_routed_to(peer, &name)
            && !table.sessions[&name].is_open
        {
            table.detach(&name);
        }
        return None;
    };

    let name = if is_new {
        let own_id = result["sessionId"].as_str();
        own_id.and_then(|own_id| table.assign_editor_id(peer, own_id))
    } else {
        requested
    };
    let Some(name) = name.filter(|name| table.is_routed_to(peer, name)) else {
        *answer = Err(error(
            code::INTERNAL,
            "the agent gave no usable session id, or the session has moved to another folder",
        ));
        return None;
    };

    if let Some(id) = result.get_mut("sessionId") {
        *id = name.as_str().into();
    }
    let session = table.sessions.get_mut(&name)?;
    session.is_open = true;
    session.tickets = tickets;
    Some(name)
}

/// Takes the agent's result for any other request: forgets a session that is closed or deleted, and
/// gives the sessions in a list the editor's ids.
pub fn note_result(
    table: &mut Table,
    peer: &Peer,
    method: &str,
    session: Option<&str>,
    result: &mut Value,
) {
    match (method, session) {
        ("session/close" | "session/delete", Some(name)) => drop(table.detach(name)),
        ("session/list", _) => translate_list(table, peer, result),
        _ => {}
    }
}

fn translate_list(table: &Table, peer: &Peer, result: &mut Value) {
    let Some(Value::Array(sessions)) = result.get_mut("sessions") else {
        return;
    };
    for session in sessions {
        if let Some(Value::String(id)) = session.get_mut("sessionId")
            && let Some(known) = table.editor_id(peer, id)
        {
            id.clone_from(known);
        }
    }
}
