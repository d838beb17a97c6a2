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

/// The fields that are left as they are: file contents, commands, and values that are not shown.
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

/// The filter that breaks the images in one agent's calls.
#[derive(Default)]
pub struct ImageGuard {
    /// The text so far of each session.
    streams: HashMap<String, Stream>,
    /// The chunks that the next one may continue.
    current: Option<Run>,
}

/// The streamed text of one session.
#[derive(Default)]
struct Stream {
    scanner: Scanner,
    /// Whether nothing has been said since a prompt was answered.
    is_between_turns: bool,
}

/// Chunks that follow each other directly, which every editor joins.
struct Run {
    session: String,
    /// The kind of update.
    kind: Value,
    message_id: Value,
    held: Option<HeldText>,
}

/// The end of a run, which is not yet sent.
struct HeldText {
    /// The run's last chunk, in a copy of which the text will be sent.
    chunk: Call,
    text: String,
}

impl ImageGuard {
    /// Returns what the editor is to get now: first what was held back, and then the call.
    pub fn pass(&mut self, mut call: Call) -> (Option<Call>, Option<Call>) {
        let update = &call.params["update"];
        let markdown = match markdown_of(&update["content"]) {
            Some(markdown) if call.id.is_none() => markdown,
            _ => {
                break_images(&mut call.params);
                return (self.interrupt(), Some(call));
            }
        };
        let session = call.params["sessionId"].as_str().unwrap_or_default();
        if update["content"]["type"] != "text" {
            let session = session.to_owned();
            let released = self.interrupt();
            return (released, Some(self.pass_block(call, session, &markdown)));
        }

        let run = Run {
            session: session.to_owned(),
            kind: update["sessionUpdate"].clone(),
            message_id: update["messageId"].clone(),
            held: None,
        };
        let released = match &self.current {
            Some(current) if current.is_continued_by(&run) => None,
            _ => self.interrupt(),
        };
        (released, self.pass_text(call, run, &markdown))
    }

    /// Guards a chunk that is a link or a resource. It becomes text if it has to be changed.
    fn pass_block(&mut self, mut call: Call, session: String, markdown: &str) -> Call {
        break_images(&mut call.params);
        let safe = self.scanner_for(session).finish(markdown);
        if safe != markdown {
            call.params["update"]["content"] = json!({ "type": "text", "text": safe });
        }
        call
    }

    /// Guards a chunk of text, and makes `run` the current one. Returns `None` if all of the text
    /// is held back.
    fn pass_text(&mut self, mut call: Call, mut run: Run, text: &str) -> Option<Call> {
        // The text is guarded as part of its stream, and only the other fields each by itself.
        call.params["update"]["content"]["text"].take();
        break_images(&mut call.params);

        let mut unsent = match self.current.take().and_then(|current| current.held) {
            Some(held) => held.text,
            None => String::new(),
        };
        unsent.push_str(text);
        let (safe, rest) = self.scanner_for(run.session.clone()).scan(&unsent);
        let is_all_held = safe.is_empty() && !rest.is_empty();
        if !rest.is_empty() {
            run.held = Some(HeldText {
                chunk: call.clone(),
                text: rest,
            });
        }
        self.current = Some(run);

        if is_all_held {
            return None;
        }
        call.params["update"]["content"]["text"] = safe.into();
        Some(call)
    }

    /// Returns the scanner of a session in which the agent is now saying something.
    fn scanner_for(&mut self, session: String) -> &mut Scanner {
        let stream = self.streams.entry(session).or_default();
        stream.is_between_turns = false;
        &mut stream.scanner
    }

    /// Ends the current run, and returns a chunk with the text that was held back, if any was. It
    /// is for when something else comes between chunks, where editors differ in what they join.
    pub fn interrupt(&mut self) -> Option<Call> {
        let run = self.current.take()?;
        let scanner = &mut self.streams.get_mut(&run.session)?.scanner;
        let Some(HeldText { mut chunk, text }) = run.held else {
            scanner.finish("");
            return None;
        };
        chunk.params["update"]["content"]["text"] = scanner.finish(&text).into();
        Some(chunk)
    }

    /// Notes that a session's prompt has been answered.
    pub fn note_answer(&mut self, session: &str) {
        if let Some(stream) = self.streams.get_mut(session) {
            stream.is_between_turns = true;
        }
    }

    /// Forgets a session's text at a prompt that comes between turns. Every editor begins a new
    /// message after the person's.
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

impl Run {
    fn is_continued_by(&self, next: &Self) -> bool {
        self.session == next.session && self.kind == next.kind && self.message_id == next.message_id
    }
}

/// Returns the Markdown that an editor may add to a message for a block of content.
fn markdown_of(block: &Value) -> Option<String> {
    if block["type"] == "resource_link" {
        let name = block["name"].as_str().unwrap_or_default();
        let uri = block["uri"].as_str().unwrap_or_default();
        return Some(format!("[{name}]({uri})"));
    }
    let holder = if block["type"] == "resource" {
        &block["resource"]
    } else {
        block
    };
    holder["text"].as_str().map(str::to_owned)
}

/// Breaks the images in each string of `value`, as a text of its own.
pub fn break_images(value: &mut Value) {
    match value {
        Value::String(text) if text.contains(['!', '<']) => *text = Scanner::whole(text),
        Value::Array(items) => items.iter_mut().for_each(break_images),
        Value::Object(fields) => {
            for (name, inner) in fields {
                let is_verbatim = inner.is_string() && VERBATIM.contains(&name.as_str());
                if !is_verbatim {
                    break_images(inner);
                }
            }
        }
        _ => {}
    }
}
