//! Chooses the record's model in a new session, for an agent that has no variable for it.

use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::gate::Channel;
use crate::gate::jsonrpc::Answer;
use crate::session::controls::{Controls, Role, items};

/// The work gives the answer that opened the session, as it is with that model.
pub fn choose(
    channel: &Channel,
    own_id: &str,
    opened: &Value,
) -> Option<BoxFuture<'static, Answer>> {
    let agent = &channel.launcher().agent;
    let model = agent.model.as_deref().filter(|_| agent.row.model_variables.is_empty())?;
    let controls = Controls::of(opened);
    let Some(control) = controls.with_role(Role::Model) else {
        tracing::warn!("{} offers no choice of model, so {model} is not used", agent.id);
        return None;
    };
    let (model, mut opened) = (Value::from(model), opened.clone());
    let (method, mut params) = control.setter(&model);
    params["sessionId"] = own_id.into();
    let chosen = channel.request(method, params);
    Some(Box::pin(async move {
        let chosen = chosen.await?;
        let options = opened.get_mut("configOptions").and_then(Value::as_array_mut);
        for option in options.into_iter().flatten().filter(|option| option.is_object()) {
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
