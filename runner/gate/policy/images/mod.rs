//! Turns Markdown images into plain links. An editor fetches an image by itself, so its address
//! would be a way out of the machine.
//!
//! A space does it, and is put in only where an image would be drawn. Whether streamed text is one
//! may depend on what comes next, so such text is held back until that is known.

mod fences;
mod scanner;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use scanner::Scanner;
use serde_json::{Value, json};

use crate::gate::jsonrpc::Call;

/// File contents, commands, and values that are not shown.
const VERBATIM: [&str; 9] = [
    "oldText",
    "newText",
    "command",
    "data",
    "blob",
    "path",
    "uri",
    "optionId",
    "sessionId",
];

#[derive(Default)]
pub struct ImageGuard {
    /// The text so far of each session.
    streams: HashMap<String, Stream>,
    current: Option<Run>,
}

#[derive(Default)]
struct Stream {
    scanner: Scanner,
    /// Whether nothing has been said since a prompt was answered.
    is_between_turns: bool,
}

/// Chunks that follow each other directly, which every editor joins.
struct Run {
    session: String,
    /// The kind of update, and its message id.
    source: [Value; 2],
    /// Its last chunk, with the text that is not yet sent.
    held: Option<(Call, String)>,
}

impl ImageGuard {
    /// Returns what the editor is to get now: first what was held back, and then the call.
    pub fn pass(&mut self, mut call: Call) -> (Option<Call>, Option<Call>) {
        let session = &call.params["sessionId"];
        let update = &call.params["update"];
        let Some(words) = words_of(&update["content"]).filter(|_| call.id.is_none()) else {
            break_images(&mut call.params);
            return (self.interrupt(), Some(call));
        };
        let session = session.as_str().unwrap_or_default().to_owned();
        let is_text = update["content"]["type"] == "text";
        let source = [update["sessionUpdate"].clone(), update["messageId"].clone()];
        let joins = |run: &Run| is_text && run.session == session && run.source == source;
        let released = if self.current.as_ref().is_some_and(joins) {
            None
        } else {
            self.interrupt()
        };

        let stream = self.streams.entry(session.clone()).or_default();
        stream.is_between_turns = false;
        if !is_text {
            break_images(&mut call.params);
            let safe = stream.scanner.finish(&words);
            if safe != words {
                call.params["update"]["content"] = json!({ "type": "text", "text": safe });
            }
            return (released, Some(call));
        }
        call.params["update"]["content"]["text"].take();
        break_images(&mut call.params);
        let held = self
            .current
            .take()
            .and_then(|run| run.held)
            .map(|(_, text)| text);
        let (safe, held) = stream.scanner.scan(&(held.unwrap_or_default() + &words));
        let is_all_held = safe.is_empty() && !held.is_empty();
        let held = (!held.is_empty()).then(|| (call.clone(), held));
        self.current = Some(Run {
            session,
            source,
            held,
        });
        call.params["update"]["content"]["text"] = safe.into();
        (released, (!is_all_held).then_some(call))
    }

    /// Something else comes between chunks, where editors differ in what they join.
    pub fn interrupt(&mut self) -> Option<Call> {
        let Run { session, held, .. } = self.current.take()?;
        let (call, text) = held.unzip();
        let safe = self
            .streams
            .get_mut(&session)?
            .scanner
            .finish(&text.unwrap_or_default());
        let mut call = call?;
        call.params["update"]["content"]["text"] = safe.into();
        Some(call)
    }

    pub fn note_answer(&mut self, session: &str) {
        if let Some(stream) = self.streams.get_mut(session) {
            stream.is_between_turns = true;
        }
    }

    /// Every editor begins a new message after the person's.
    pub fn note_prompt(&mut self, session: &str) {
        if self
            .streams
            .get(session)
            .is_some_and(|stream| stream.is_between_turns)
        {
            self.streams.remove(session);
        }
    }
}

/// The Markdown that an editor may add to a message for a block of content.
fn words_of(block: &Value) -> Option<String> {
    if block["type"] == "resource_link" {
        let [name, uri] = ["name", "uri"].map(|field| block[field].as_str().unwrap_or_default());
        return Some(format!("[{name}]({uri})"));
    }
    let holder = if block["type"] == "resource" {
        &block["resource"]
    } else {
        block
    };
    holder["text"].as_str().map(str::to_owned)
}

/// Guards each string in `value` as a text of its own.
pub fn break_images(value: &mut Value) {
    match value {
        Value::String(text) if text.contains(['!', '<']) => *text = Scanner::whole(text),
        Value::Array(items) => items.iter_mut().for_each(break_images),
        Value::Object(fields) => fields
            .iter_mut()
            .filter(|(name, inner)| !(inner.is_string() && VERBATIM.contains(&name.as_str())))
            .for_each(|(_, inner)| break_images(inner)),
        _ => {}
    }
}
