//! `elicitation/create` as a chat's input request, and the person's answers as its content.

use std::collections::HashMap;

use ahp_types::state::{
    ChatInputAnswer, ChatInputAnswerValue, ChatInputBooleanQuestion, ChatInputMultiSelectQuestion,
    ChatInputNumberQuestion, ChatInputOption, ChatInputQuestion, ChatInputRequest,
    ChatInputResponseKind, ChatInputSingleSelectQuestion, ChatInputTextQuestion,
};
use serde_json::{Map, Value, json};

use crate::session::items;

/// Returns the input request for an `elicitation/create` with these `params`.
pub(super) fn ask(id: &str, params: &Value) -> ChatInputRequest {
    let schema = &params["requestedSchema"];
    let questions = schema["properties"].as_object().map(|fields| {
        fields
            .iter()
            .map(|(name, field)| question(name, field, &schema["required"]))
            .collect()
    });
    let message = text(&params["message"]);
    let url = text(&params["url"]);
    ChatInputRequest {
        id: id.to_owned(),
        message,
        url,
        questions,
        answers: None,
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

/// Returns the question for one field of a form's schema.
fn question(name: &str, field: &Value, required_names: &Value) -> ChatInputQuestion {
    let id = name.to_owned();
    let title = text(&field["title"]);
    let default = &field["default"];
    let message = text(&field["description"])
        .or(title.clone())
        .unwrap_or(id.clone());
    let required = Some(items(required_names).any(|required| required == name));
    let choices = options(field, default);
    let allow_freeform_input = None;
    match field["type"].as_str() {
        Some("boolean") => {
            let default_value = default.as_bool();
            ChatInputQuestion::Boolean(ChatInputBooleanQuestion {
                id,
                title,
                message,
                required,
                default_value,
            })
        }
        Some(kind @ ("number" | "integer")) => {
            let min = field["minimum"].as_f64();
            let max = field["maximum"].as_f64();
            let default_value = default.as_f64();
            let number = ChatInputNumberQuestion {
                id,
                title,
                message,
                required,
                min,
                max,
                default_value,
            };
            if kind == "number" {
                ChatInputQuestion::Number(number)
            } else {
                ChatInputQuestion::Integer(number)
            }
        }
        Some("array") => ChatInputQuestion::MultiSelect(ChatInputMultiSelectQuestion {
            id,
            title,
            message,
            required,
            allow_freeform_input,
            options: options(&field["items"], default),
            min: field["minItems"].as_i64(),
            max: field["maxItems"].as_i64(),
        }),
        _ if !choices.is_empty() => {
            ChatInputQuestion::SingleSelect(ChatInputSingleSelectQuestion {
                id,
                title,
                message,
                required,
                allow_freeform_input,
                options: choices,
            })
        }
        _ => ChatInputQuestion::Text(ChatInputTextQuestion {
            id,
            title,
            message,
            required,
            format: text(&field["format"]),
            min: field["minLength"].as_i64(),
            max: field["maxLength"].as_i64(),
            default_value: text(default),
        }),
    }
}

/// Returns the choices that a schema lists. The defaults are marked as recommended.
fn options(schema: &Value, default: &Value) -> Vec<ChatInputOption> {
    let option = |entry: &Value| {
        let id = entry.as_str().or(entry["const"].as_str())?;
        let is_default = default == id || items(default).any(|chosen| chosen == id);
        Some(ChatInputOption {
            id: id.to_owned(),
            label: entry["title"].as_str().unwrap_or(id).to_owned(),
            description: text(&entry["description"]),
            recommended: is_default.then_some(true),
        })
    };
    let entries = ["enum", "oneOf", "anyOf"]
        .into_iter()
        .flat_map(|list| items(&schema[list]));
    entries.filter_map(option).collect()
}

/// Returns the result of the `elicitation/create` that had these `params`.
pub fn answer(
    params: &Value,
    response: ChatInputResponseKind,
    answers: &HashMap<String, ChatInputAnswer>,
) -> Value {
    let mut result = json!({ "action": response });
    let fields = params["requestedSchema"]["properties"].as_object();
    let (ChatInputResponseKind::Accept, Some(fields)) = (response, fields) else {
        return result;
    };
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

/// Returns a whole number as an integer. AHP has only floats, and an agent that asked for an
/// integer may refuse `3.0`.
fn as_number(number: f64) -> Value {
    match number.to_string().parse::<i64>() {
        Ok(integer) => integer.into(),
        Err(_) => number.into(),
    }
}
