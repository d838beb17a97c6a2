//! The editor's sign-ins, which belong to the connection and so to every trusted machine.

use serde_json::{Map, Value, json};
use tokio::sync::oneshot;

use super::cache::Cache;
use super::channel::Channel;
use super::jsonrpc::{self, Answer, Call, code, error_of};
use super::peer::Job;
use super::state::Gate;
use super::table::{PendingRequest, Requester};
use crate::base::failure::{Failure, Kind};
use crate::machine::untrusted_hint;

/// The methods that change the connection. Every trusted machine is told, now or when it starts.
pub const METHODS: [&str; 4] = [
    "authenticate",
    "logout",
    "providers/set",
    "providers/disable",
];

/// Answers a sign-in by a method that was not offered, as it would wait for ever in a machine.
/// Returns `None` for any other call.
pub fn answer_unoffered(gate: &Gate, call: &Call) -> Option<Answer> {
    let agent = &gate.launcher.agent;
    let is_named = |id: &String| call.params["methodId"] == **id;
    if call.method != "authenticate" || !agent.row.login.replaces.iter().any(is_named) {
        return None;
    }
    if !agent.lacks_key() {
        return Some(Ok(json!({})));
    }
    let failure = Failure::new("that way to sign in needs a browser, which a machine lacks")
        .with_hint(agent.sign_in_hint());
    Some(Err(error_of(code::INVALID_PARAMS, &failure)))
}

/// Returns the cached result of an `authenticate` that is the editor's first request, and keeps the
/// call for when the session's own machine starts. Some editors begin every connection with one.
///
/// Any request that comes here counts as the first, whatever its method.
pub fn defer(gate: &Gate, call: &Call) -> Option<Value> {
    let is_first = call.id.is_some() && !std::mem::replace(&mut gate.table().has_begun, true);
    if !is_first || call.method != "authenticate" {
        return None;
    }
    let cache = Cache::of(&gate.launcher, gate.init_request.get()?).ok()?;
    let result = cache.of_sign_in(&call.params).read()?;
    let sign_in = (call.method.clone(), call.params.clone());
    gate.table().sign_ins.push(sign_in);
    Some(result)
}

/// Tells the other trusted machines of a sign-in that the channel's agent has accepted, and
/// remembers it for those to come.
pub fn replay(channel: &Channel, method: &str, params: &Value, result: &Value) {
    let Channel { gate, peer: origin } = channel;
    if method == "authenticate"
        && origin.folders.trusted
        && let Ok(cache) = Cache::of(&gate.launcher, channel.init_request())
    {
        cache.of_sign_in(params).write(result);
    }

    let mut table = gate.table();
    let is_superseded = |(earlier, earlier_params): &(String, Value)| match method {
        "authenticate" | "logout" => earlier == "authenticate",
        _ => earlier != "authenticate" && earlier_params["providerId"] == params["providerId"],
    };
    table.sign_ins.retain(|earlier| !is_superseded(earlier));
    if method != "logout" {
        table.sign_ins.push((method.to_owned(), params.clone()));
    }

    let mut others = table.live.clone();
    others.retain(|peer| peer.folders.trusted && peer.number != origin.number);
    for peer in others {
        // Nobody waits for the answer.
        let (waiter, _) = oneshot::channel();
        let id = table.add_request(PendingRequest::new(&peer, method, Requester::Gate(waiter)));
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

/// Rewrites an agent's error as `description` with a hint on how to sign in, and reports it.
pub fn explain(channel: &Channel, error: &mut Value, description: String) {
    let Channel { gate, peer } = channel;
    let agent = &channel.launcher().agent;
    // A sign-in stays out of an untrusted folder's machine.
    let takes_sign_in = peer.folders.trusted || agent.expose_to_untrusted;
    let kind = if takes_sign_in {
        Kind::NeedsSignIn
    } else {
        Kind::NeedsBrokeredKey
    };
    let hint = match agent.keys().next() {
        Some(variable) => {
            let [origin, remedy] = agent.key_origin(variable);
            format!("its key is from {origin}; {remedy}")
        }
        None if takes_sign_in => agent.sign_in_hint(),
        None => untrusted_hint(agent, peer.folders.main()),
    };

    // On this code an editor offers the sign-in, which works here only if the host holds it.
    if !takes_sign_in && agent.row.login.oauth.is_none() && error["code"] == code::AUTH_REQUIRED {
        error["code"] = code::INTERNAL.into();
    }
    let failure = Failure::new(description).with_hint(hint).with_kind(kind);
    jsonrpc::explain(error, &failure);
    gate.report(&failure);
}
