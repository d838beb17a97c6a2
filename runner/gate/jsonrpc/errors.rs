//! JSON-RPC's error objects: making the runner's own, and reading an agent's.

use serde_json::{Value, json};

use crate::base::failure::Failure;
use crate::base::text::for_display;

/// The error codes of JSON-RPC and of ACP.
pub mod code {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const NO_METHOD: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    pub const AUTH_REQUIRED: i64 = -32000;
    pub const NOT_FOUND: i64 = -32002;
}

/// The key in `_meta` that marks what the runner itself says. The policy takes it out of all that
/// an agent says.
pub const OWN_META: &str = "acp-runner";

/// The places in an error object at which agents put text.
const TEXT_POINTERS: [&str; 4] = ["/message", "/data", "/data/details", "/data/message"];

/// Returns an error object.
pub fn error(code: i64, message: impl Into<String>) -> Value {
    json!({ "code": code, "message": message.into() })
}

/// Returns an error object that carries a failure. See [`explain`].
pub fn error_of(code: i64, failure: &Failure) -> Value {
    let mut error = error(code, "");
    explain(&mut error, failure);
    error
}

/// Gives an error object the failure's words, and its parts as fields for our own client.
pub fn explain(error: &mut Value, failure: &Failure) {
    let message = for_display(&failure.to_string());
    let hint = failure.hint().map(for_display);
    error["message"] = failure.report().into();
    error["_meta"] =
        json!({ OWN_META: { "kind": failure.kind(), "message": message, "hint": hint } });
}

/// Returns an error object in words. Agents often put the real cause in `data`.
pub fn describe(error: &Value) -> String {
    let message = error["message"].as_str().unwrap_or_default();
    let data = &error["data"];
    let detail = data
        .as_str()
        .or(data["details"].as_str())
        .or(data["message"].as_str());
    match detail {
        Some(detail) if !message.contains(detail) => format!("{message}: {detail}"),
        _ => message.to_owned(),
    }
}

/// Replaces a vendor's JSON, which agents pass on as it came, with the message in it.
pub fn unwrap_json(error: &mut Value) {
    for pointer in TEXT_POINTERS {
        if let Some(Value::String(text)) = error.pointer_mut(pointer)
            && let Some(plain) = without_json(text)
        {
            *text = plain;
        }
    }
}

/// Returns `text` with the first JSON error in it replaced by its message, if it has one.
fn without_json(text: &str) -> Option<String> {
    let start = find_json(text)?;
    let (before, json) = text.split_at(start);
    let mut values = serde_json::Deserializer::from_str(json).into_iter::<Value>();
    let value = values.next()?.ok()?;
    let after = &json[values.byte_offset()..];

    let object = value.get(0).unwrap_or(&value);
    let message = object["error"]["message"]
        .as_str()
        .or(object["message"].as_str())
        .or(object["error"].as_str())?;
    let message = without_json(message).unwrap_or_else(|| message.to_owned());
    Some(format!("{before}{}{after}", message.trim()))
}

/// Returns where the first object, or list of objects, may begin in `text`.
fn find_json(text: &str) -> Option<usize> {
    let (start, _) = text
        .match_indices(['{', '['])
        .find(|(at, bracket)| *bracket == "{" || text[at + 1..].trim_start().starts_with('{'))?;
    Some(start)
}
