//! Answers to permission requests that no person gives.
//!
//! None is ever "always": the agent would remember it for the person's own sessions.

use serde_json::{Value, json};

use crate::machine::Mode;

pub const METHOD: &str = "session/request_permission";

/// Returns the id of the option that allows or rejects this once. It goes by kind, since ids and
/// order differ from agent to agent.
pub fn once(request: &Value, is_allowed: bool) -> Option<&Value> {
    let kind = if is_allowed {
        "allow_once"
    } else {
        "reject_once"
    };
    let option = request["options"]
        .as_array()?
        .iter()
        .find(|option| option["kind"] == kind)?;
    Some(&option["optionId"])
}

/// Returns the result that picks an option, or with none cancels the request.
pub fn result(option: Option<&Value>) -> Value {
    match option {
        Some(id) => json!({ "outcome": { "outcome": "selected", "optionId": id } }),
        None => json!({ "outcome": { "outcome": "cancelled" } }),
    }
}

/// Returns the mode's own result for a request. There is none where the mode leaves it to the
/// person, or could only allow it for good.
pub(super) fn by_mode(mode: Mode, request: &Value) -> Option<Value> {
    let is_read = matches!(
        request["toolCall"]["kind"].as_str(),
        Some("read" | "search" | "think")
    );
    match mode {
        Mode::Restricted => None,
        Mode::DryRun if !is_read => Some(result(once(request, false))),
        _ => once(request, true).map(|option| result(Some(option))),
    }
}
