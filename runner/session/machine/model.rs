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

/// Sets the record's model in a new session, if the agent has no variable for it. The returned work
/// gives the answer that opened the session, as it is with that model.
pub fn choose(
    channel: &Channel,
    own_id: &str,
    opened: &Value,
) -> Option<BoxFuture<'static, Answer>> {
    let agent = &channel.launcher().agent;
    let model = agent.model.as_deref()?;
    if !agent.row.model_variables.is_empty() {
        return None;
    }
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
        copy_current_values(&chosen, &mut opened);
        if let Some(current) = opened.pointer_mut("/models/currentModelId") {
            *current = model;
        }
        Ok(opened)
    }))
}

/// Gives each config option in `opened` the value that the agent's later answer has for it.
fn copy_current_values(answer: &Value, opened: &mut Value) {
    let Some(Value::Array(options)) = opened.get_mut("configOptions") else {
        return;
    };
    for option in options.iter_mut().filter(|option| option.is_object()) {
        let Some(now) = items(&answer["configOptions"]).find(|now| now["id"] == option["id"])
        else {
            continue;
        };
        let value = &now["currentValue"];
        if value.is_string() || value.is_boolean() {
            option["currentValue"] = value.clone();
        }
    }
}

/// Returns a failure if the machine's bridges show that the agent was left without its model.
pub fn failure(agent: &Agent, hosts: &HostLog, turn: &Summary) -> Option<Failure> {
    let activity = &turn.operation.activity;
    let has_acted = !turn.files.is_empty() || !activity.commands.is_empty();
    let cause = if let Some(cause) = hosts.model_calls.failure(has_acted) {
        cause
    } else {
        // An agent with a sign-in calls its model through a tunnel, which only opens or does not.
        let is_cut_off =
            !has_acted && !hosts.model_calls.was_answered() && activity.hosts_reached.is_empty();
        if !is_cut_off {
            return None;
        }
        let host = activity
            .hosts_refused
            .iter()
            .find(|host| is_own_host(agent, host))?;
        format!("cannot reach {host}")
    };
    let id = &agent.id;
    Some(Failure::new(format!(
        "{id} got no answer from its model: {cause}"
    )))
}

/// Returns whether the agent's own allow list lets it send anything to `host`.
fn is_own_host(agent: &Agent, host: &str) -> bool {
    let pattern = host.parse::<HostPattern>().ok();
    let Some(destination) = pattern.and_then(|pattern| pattern.destination()) else {
        return false;
    };
    let mut allowed = agent
        .machine
        .allow
        .iter()
        .filter_map(AllowEntry::for_anything);
    allowed.any(|pattern| pattern.matches(&destination))
}
