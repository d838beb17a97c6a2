//! `elicitation/create` as a chat's input request, and the person's answers as its content.

use std::collections::HashMap;

use ahp_types::state::{ChatInputAnswer, ChatInputAnswerValue, ChatInputResponseKind};
use serde_json::{Map, Value, json};

use crate::session::items;

pub(super) fn ask(id: &str, params: &Value) -> Value {
    let mut request =
        json!({ "id": id, "message": params["message"].as_str(), "url": params["url"].as_str() });
    let schema = &params["requestedSchema"];
    if let Some(fields) = schema["properties"].as_object() {
        let asked = fields.iter().map(|(name, field)| question(name, field, &schema["required"]));
        request["questions"] = asked.collect();
    }
    request
}

fn question(name: &str, field: &Value, required: &Value) -> Value {
    let (default, choices) = (&field["default"], options(field, &field["default"]));
    let mut question = match field["type"].as_str() {
        Some("boolean") => json!({ "kind": "boolean", "defaultValue": default.as_bool() }),
        Some(kind @ ("number" | "integer")) => json!({
            "kind": kind,
            "min": field["minimum"].as_f64(),
            "max": field["maximum"].as_f64(),
            "defaultValue": default.as_f64(),
        }),
        Some("array") => json!({
            "kind": "multi-select",
            "options": options(&field["items"], default),
            "min": field["minItems"].as_i64(),
            "max": field["maxItems"].as_i64(),
        }),
        _ if !choices.is_empty() => json!({ "kind": "single-select", "options": choices }),
        _ => json!({
            "kind": "text",
            "format": field["format"].as_str(),
            "min": field["minLength"].as_i64(),
            "max": field["maxLength"].as_i64(),
            "defaultValue": default.as_str(),
        }),
    };
    let title = field["title"].as_str();
    question["id"] = name.into();
    question["title"] = title.into();
    question["message"] = field["description"].as_str().or(title).unwrap_or(name).into();
    question["required"] = items(required).any(|needed| needed == name).into();
    question
}

fn options(schema: &Value, default: &Value) -> Vec<Value> {
    let option = |entry: &Value| {
        let id = entry.as_str().or(entry["const"].as_str())?;
        let is_default = default == id || items(default).any(|chosen| chosen == id);
        Some(json!({
            "id": id,
            "label": entry["title"].as_str().unwrap_or(id),
            "description": entry["description"].as_str(),
            "recommended": is_default.then_some(true),
        }))
    };
    let entries = ["enum", "oneOf", "anyOf"].into_iter().flat_map(|list| items(&schema[list]));
    entries.filter_map(option).collect()
}

/// The result of the `elicitation/create` that had these `params`.
pub fn answer(
    params: &Value,
    response: ChatInputResponseKind,
    answers: &HashMap<String, ChatInputAnswer>,
) -> Value {
    let mut result = json!({ "action": response });
    let fields = params["requestedSchema"]["properties"].as_object();
    let (ChatInputResponseKind::Accept, Some(fields)) = (response, fields) else { return result };
    let mut content = Map::new();
    for (name, field) in fields {
        let Some(ChatInputAnswer::Draft(given) | ChatInputAnswer::Submitted(given)) =
            answers.get(name)
        else {
            continue;
        };
        let value = match &given.value {
            ChatInputAnswerValue::Number(number) => as_number(number.value),
            // A client that has only a text box sends numbers and switches as text.
            ChatInputAnswerValue::Text(text) if field["type"] != "string" => {
                serde_json::from_str(&text.value).unwrap_or_else(|_| text.value.as_str().into())
            }
            other => json!(other)["value"].take(),
        };
        content.insert(name.clone(), value);
    }
    result["content"] = content.into();
    result
}

/// AHP has only floats, and an agent that asked for an integer may refuse `3.0`.
fn as_number(number: f64) -> Value {
    number.to_string().parse::<i64>().map_or_else(|_| number.into(), Value::from)
}
