//! Chooses the record's model in a new session, and tells whether a turn went without one.

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::Summary;
use crate::base::allow_entry::AllowEntry;
use crate::base::failure::Failure;
use crate::base::host::HostPattern;
use crate::config::record::Agent;
use crate::gate::Channel;
use crate::gate::jsonrpc::Answer;
use crate::network::HostLog;
use crate::session::controls::{Controls, Role, items};

/// Chooses it for an agent that has no variable for it. The work gives the answer
/// that opened the session, as it is with that model.
pub fn choose(
    channel: &Channel,
    own_id: &str,
    opened: &Value,
) -> Option<BoxFuture<'static, Answer>> {
    let agent = &channel.launcher().agent;
    let model = agent
        .model
        .as_deref()
        .filter(|_| agent.row.model_variables.is_empty())?;
    let controls = Controls::of(opened);
    let Some(control) = controls.with_role(Role::Model) else {
        tracing::warn!(
            "{} offers no choice of model, so {model} is not used",
            agent.id
        );
        return None;
    };
    let model = Value::from(model);
    let mut opened = opened.clone();
    let (method, mut params) = control.setter(&model);
    params["sessionId"] = own_id.into();
    let chosen = channel.request(method, params);
    Some(Box::pin(async move {
        let chosen = chosen.await?;
        let options = opened
            .get_mut("configOptions")
            .and_then(Value::as_array_mut);
        for option in options
            .into_iter()
            .flatten()
            .filter(|option| option.is_object())
        {
            let now = items(&chosen["configOptions"]).find(|now| now["id"] == option["id"]);
            let value = now.map(|now| &now["currentValue"]);
            if let Some(value) = value.filter(|value| value.is_string() || value.is_boolean()) {
                option["currentValue"] = value.clone();
            }
        }
        if let Some(current) = opened.pointer_mut("/models/currentModelId") {
            *current = model;
        }
        Ok(opened)
    }))
}

/// Returns a failure if the machine's bridges show that the agent was left without its model.
pub fn failure(agent: &Agent, hosts: &HostLog, turn: &Summary) -> Option<Failure> {
    let activity = &turn.operation.activity;
    let has_acted = !turn.files.is_empty() || !activity.commands.is_empty();
    // An agent with a sign-in calls its model through a tunnel, which only opens or does not.
    let is_own = |host: &&String| {
        let destination = host
            .parse::<HostPattern>()
            .ok()
            .and_then(|host| host.destination());
        let mut own = agent
            .machine
            .allow
            .iter()
            .filter_map(AllowEntry::for_anything);
        destination.is_some_and(|destination| own.any(|pattern| pattern.matches(&destination)))
    };
    let is_cut_off =
        !has_acted && !hosts.model_calls.was_answered() && activity.hosts_reached.is_empty();
    let of_tunnel = activity
        .hosts_refused
        .iter()
        .find(is_own)
        .filter(|_| is_cut_off);
    let of_tunnel = of_tunnel.map(|host| format!("cannot reach {host}"));
    let cause = hosts.model_calls.failure(has_acted).or(of_tunnel)?;
    Some(Failure::new(format!(
        "{} got no answer from its model: {cause}",
        agent.id
    )))
}
