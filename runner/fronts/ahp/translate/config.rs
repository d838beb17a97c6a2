//! A session's controls as AHP's session config.

use serde_json::{Map, Value, json};

use crate::session::{Choice, Control, Controls, Role};

pub const MODEL: &str = "model";
pub const MODE: &str = "permissionMode";
pub const AVAILABLE_MODES: &str = "availableApprovalModes";
/// The key of the thinking level in a model's selection.
pub const THINKING_LEVEL: &str = "thinkingLevel";

/// Returns the name that a control has in the session's config.
pub fn key(provider: &str, control: &Control) -> String {
    match control.role {
        Role::Model => MODEL.to_owned(),
        Role::Mode => MODE.to_owned(),
        Role::Thinking | Role::Other => format!("{provider}.{}", control.id),
    }
}

/// Returns the schema of a picker, or of a text box if nothing is known to choose from.
pub fn picker(title: &str, choices: &[Choice]) -> Value {
    let mut property = json!({ "type": "string", "title": title });
    if !choices.is_empty() {
        property["enum"] = choices.iter().map(|choice| choice.value.as_str()).collect();
        property["enumLabels"] = choices.iter().map(|choice| choice.name.as_str()).collect();
    }
    property
}

/// Returns the schema of the picker for the agent's modes.
pub fn approvals(modes: &[Choice]) -> Value {
    let mut property = picker("Approvals", modes);
    property["sessionMutable"] = true.into();
    property
}

/// Returns the schema of a session's config. The model has no property: clients choose it from
/// their agent's list, turn by turn.
pub fn schema(provider: &str, controls: &Controls) -> Value {
    let mut properties = Map::new();
    for control in controls.iter() {
        let mut property = match control.role {
            Role::Model => continue,
            Role::Mode => {
                let list = json!({ "type": "array", "title": "Approval modes", "readOnly": true });
                properties.insert(AVAILABLE_MODES.to_owned(), list);
                approvals(&control.choices)
            }
            _ if control.current.is_boolean() => {
                json!({ "type": "boolean", "title": control.name })
            }
            _ => picker(&control.name, &control.choices),
        };
        property["description"] = control.description.as_deref().into();
        property["default"] = control.current.clone();
        property["sessionMutable"] = true.into();
        properties.insert(key(provider, control), property);
    }
    json!({ "type": "object", "properties": properties })
}

/// Returns the controls' current values, by their keys.
pub fn values(provider: &str, controls: &Controls) -> Map<String, Value> {
    let mut values: Map<_, _> = controls
        .iter()
        .map(|control| (key(provider, control), control.current.clone()))
        .collect();
    if let Some(mode) = controls.with_role(Role::Mode) {
        values.insert(AVAILABLE_MODES.to_owned(), mode.values().into());
    }
    values
}

/// Returns the control that takes this value under this key, or why there is none.
pub fn control_for<'a>(
    provider: &str,
    controls: &'a Controls,
    name: &str,
    value: &Value,
) -> Result<&'a Control, String> {
    let control = controls
        .iter()
        .find(|control| key(provider, control) == name);
    let control = control.ok_or_else(|| format!("{provider} has no `{name}` to set"))?;
    if control.offers(value) {
        return Ok(control);
    }
    let offered = if control.current.is_boolean() {
        "true, false".into()
    } else {
        control.values().join(", ")
    };
    Err(format!(
        "{provider} has no {name} {value}; it offers {offered}"
    ))
}
