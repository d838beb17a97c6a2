//! A turn as lines of JSON, for `run --json`.

use std::fmt::Write as _;
use std::io::Write;

use serde_json::{Value, json};

use super::follower::TurnObserver;
use crate::base::secret;
use crate::session::{Permission, SessionEvent};

const FORMAT_VERSION: u32 = 1;

/// The audience that prints each update and each answered question as a line of JSON.
pub struct JsonPrinter;

impl JsonPrinter {
    /// Prints an event of this kind on stdout, with its fields masked.
    pub fn print(kind: &str, fields: &Value) {
        let mut event = json!({ "version": FORMAT_VERSION, "type": kind });
        for (name, value) in fields.as_object().into_iter().flatten() {
            event[name] = masked(value);
        }
        let line = escape_controls(&event.to_string());
        drop(writeln!(std::io::stdout(), "{line}"));
    }
}

/// Escapes the control characters that JSON lets stand, since a terminal would obey them.
fn escape_controls(json: &str) -> String {
    let mut escaped = String::new();
    for character in json.chars() {
        if character.is_control() {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Returns a value with the secrets in its strings and names masked.
pub(super) fn masked(value: &Value) -> Value {
    match value {
        Value::String(text) => secret::mask(text).into(),
        Value::Array(items) => items.iter().map(masked).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, inner)| (secret::mask(name), masked(inner)))
            .collect(),
        other => other.clone(),
    }
}

impl TurnObserver for JsonPrinter {
    fn on_event(&mut self, received: SessionEvent) {
        if let Some(update) = received.update {
            Self::print("update", &json!({ "update": update }));
        }
    }

    fn answered(&mut self, permission: &Permission, choice: Option<usize>) {
        let chosen = choice.and_then(|index| permission.options.get(index));
        Self::print(
            "permission",
            &json!({ "request": permission.question.params, "chosen": chosen }),
        );
    }
}
