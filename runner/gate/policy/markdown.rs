//! Turns Markdown images into plain links. An editor fetches an image by itself, so its address
//! would be a way out of the machine.
//!
//! A space does it. Unlike taking the `!` away, that leaves code such as `vec![1]` valid.

use std::collections::HashMap;

use serde_json::Value;

/// Each is broken after its first character.
const OPENERS: [&str; 2] = ["![", "<img"];
/// File contents, and values that are not shown.
const VERBATIM: [&str; 8] =
    ["oldText", "newText", "data", "blob", "path", "uri", "optionId", "sessionId"];
const MAX_OPEN_ENDS: usize = 64;

#[derive(Default)]
pub struct Defuser {
    /// The ends of streamed texts that stop in the middle of an opener.
    open_ends: HashMap<String, String>,
}

impl Defuser {
    pub fn defuse(&mut self, message: &mut Value) {
        defuse_strings(message);
        let update = &message["update"];
        let stream = crate::base::digest::short(
            [&message["sessionId"], &update["sessionUpdate"], &update["messageId"]]
                .map(Value::to_string),
        );
        if let Some(Value::String(chunk)) = message.pointer_mut("/update/content/text") {
            self.join(stream, chunk);
        }
    }

    fn join(&mut self, stream: String, chunk: &mut String) {
        // Editors differ in which chunks they join, so a chunk may not complete any open end.
        let completes = |end: &String| {
            let joined = format!("{end}{}", &chunk[..chunk.floor_char_boundary(4)]).to_lowercase();
            !chunk.is_empty()
                && OPENERS
                    .iter()
                    .any(|opener| joined.starts_with(opener) || opener.starts_with(&joined))
        };
        if self.open_ends.values().any(completes) {
            chunk.insert(0, ' ');
        }
        let mut starts =
            OPENERS.iter().flat_map(|opener| (1..opener.len()).map(|length| &opener[..length]));
        let ends_with = |start: &&str| {
            chunk
                .get(chunk.len().saturating_sub(start.len())..)
                .is_some_and(|end| end.eq_ignore_ascii_case(start))
        };
        match starts.find(ends_with) {
            Some(_) if self.open_ends.len() >= MAX_OPEN_ENDS => chunk.push(' '),
            Some(end) => drop(self.open_ends.insert(stream, end.to_owned())),
            None if chunk.is_empty() => {}
            None => drop(self.open_ends.remove(&stream)),
        }
    }
}

fn defuse_strings(value: &mut Value) {
    match value {
        Value::String(text) => {
            let opens = |at: usize| {
                OPENERS.iter().any(|opener| {
                    text.get(at..at + opener.len())
                        .is_some_and(|here| here.eq_ignore_ascii_case(opener))
                })
            };
            let mut cuts = memchr::memchr2_iter(b'!', b'<', text.as_bytes())
                .filter(|at| opens(*at))
                .map(|at| at + 1)
                .peekable();
            if cuts.peek().is_some() {
                let mut from = 0;
                let pieces: Vec<_> = cuts
                    .chain([text.len()])
                    .map(|to| &text[std::mem::replace(&mut from, to)..to])
                    .collect();
                *text = pieces.join(" ");
            }
        }
        Value::Array(items) => items.iter_mut().for_each(defuse_strings),
        Value::Object(fields) => {
            fields
                .iter_mut()
                .filter(|(name, inner)| !(inner.is_string() && VERBATIM.contains(&name.as_str())))
                .for_each(|(_, inner)| defuse_strings(inner));
        }
        _ => {}
    }
}
