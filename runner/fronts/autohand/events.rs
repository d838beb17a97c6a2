//! A session's events as the wire's events. A pure function of the turn so far.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::session::acp::{ContentBlock, ToolCallStatus, ToolKind};
use crate::session::{self, ToolCall, ToolUpdate};

/// The transcript keeps this much of one answer. The client is sent all of it.
const MAX_KEPT_BYTES: usize = 4 << 20;
const MAX_OPEN_CALLS: usize = 1024;

/// An event of the wire: its name and its data.
pub type Event = (&'static str, Value);

/// What turns the session's events of one turn into the wire's.
#[derive(Default)]
pub struct Translator {
    folder: PathBuf,
    /// The agent's answer so far.
    pub answer: String,
    /// Each open tool call, as its events describe it.
    calls: HashMap<String, Value>,
}

impl Translator {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            answer: String::new(),
            calls: HashMap::new(),
        }
    }

    /// Returns the wire's events for one of the session's.
    pub fn on_event(&mut self, event: session::Event) -> Vec<Event> {
        match event {
            session::Event::Notice(message) => vec![("notice", json!({ "message": message }))],
            session::Event::Message(ref chunk)
                if let ContentBlock::Text(block) = &chunk.content =>
            {
                if self.answer.len() < MAX_KEPT_BYTES {
                    self.answer.push_str(&block.text);
                }
                vec![("messageDelta", json!({ "content": block.text }))]
            }
            session::Event::Tool(update) if !update.call.is_ours() => self.on_tool_update(&update),
            session::Event::Extension { method, params } => {
                match method.strip_prefix("autohand.hook.") {
                    // The wire has its own of these two.
                    Some("preTool" | "postTool") | None => Vec::new(),
                    Some(name) => vec![hook(name, &params)],
                }
            }
            _ => Vec::new(),
        }
    }

    /// Returns the fields by which the wire's events describe a tool call.
    pub fn describe(&self, call: &ToolCall) -> Value {
        // A call keeps the name that it started with.
        let name = match self.calls.get(&call.id) {
            Some(about) => about["tool"].clone(),
            None => tool_name(call),
        };
        let named = call.input["path"]
            .as_str()
            .or(call.input["file_path"].as_str());
        let edited = call.edits().next().map(|edit| edit.path.as_path());
        let path = call.path.as_deref().or(edited).or(named.map(Path::new));
        let path = path.map(|path| path.strip_prefix(&self.folder).unwrap_or(path));

        let mut about = json!({ "tool": name, "toolCallId": call.id });
        let facts = [
            ("title", call.title.as_deref()),
            ("command", call.input["command"].as_str()),
            ("path", path.and_then(Path::to_str)),
        ];
        for (name, value) in facts {
            if let Some(value) = value {
                about[name] = value.into();
            }
        }
        about
    }

    /// Returns the events for a call that starts or ends with this update.
    fn on_tool_update(&mut self, update: &ToolUpdate) -> Vec<Event> {
        let call = &update.call;
        let mut events = Vec::new();
        let about = self.describe(call);
        if !self.calls.contains_key(&call.id) {
            // An update to a call that is over starts no other.
            let is_stale = update.was_over && call.is_over();
            if is_stale || call.title.is_none() || self.calls.len() >= MAX_OPEN_CALLS {
                return events;
            }
            events.push(hook("PreToolExecution", &about));
            events.push(("toolStart", about.clone()));
        }
        if call.is_over() {
            self.calls.remove(&call.id);
            events.extend(end_events(about, call.status == ToolCallStatus::Completed));
        } else {
            self.calls.insert(call.id.clone(), about);
        }
        events
    }

    /// Ends the calls that the agent left open.
    pub fn finish(&mut self) -> Vec<Event> {
        self.calls
            .drain()
            .flat_map(|(_, about)| end_events(about, false))
            .collect()
    }
}

/// Returns the name that Autohand's page has for a call's kind, or else ACP's.
fn tool_name(call: &ToolCall) -> Value {
    match call.kind.unwrap_or_default() {
        ToolKind::Execute => "bash".into(),
        ToolKind::Edit => "edit_file".into(),
        ToolKind::Read => "read_file".into(),
        ToolKind::Other if call.input["command"].is_string() => "bash".into(),
        ToolKind::Other => call
            .name
            .as_deref()
            .or(call.title.as_deref())
            .unwrap_or("other")
            .into(),
        kind => json!(kind),
    }
}

fn end_events(mut about: Value, has_succeeded: bool) -> [Event; 2] {
    about["success"] = has_succeeded.into();
    [
        ("toolEnd", about.clone()),
        hook("PostToolExecution", &about),
    ]
}

/// Returns a hook's notification, with the fields of `about` if that is an object.
fn hook(name: &str, about: &Value) -> Event {
    let mut data = if about.is_object() {
        about.clone()
    } else {
        json!({})
    };
    data["hook"] = name.into();
    ("hookNotification", data)
}
