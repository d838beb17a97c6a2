//! A turn as lines of JSON, for `run --json`.

use std::io::Write;

use serde_json::{Value, json};

use super::follower::Audience;
use crate::base::secret;
use crate::session::{Permission, SessionEvent};

pub struct Events;

impl Events {
    pub fn print(kind: &str, fields: &Value) {
        let mut event = json!({ "version": 1, "type": kind });
        for (name, value) in fields.as_object().into_iter().flatten() {
            event[name] = masked(value);
        }
        // JSON lets these stand as they are, and a terminal would obey them.
        let line = event
            .to_string()
            .chars()
            .fold(String::new(), |mut line, character| {
                if character.is_control() {
                    line.extend([format!("\\u{:04x}", u32::from(character))]);
                } else {
                    line.push(character);
                }
                line
            });
        drop(writeln!(std::io::stdout(), "{line}"));
    }
}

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

impl Audience for Events {
    fn hear(&mut self, heard: SessionEvent) {
        if let Some(update) = heard.update {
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
