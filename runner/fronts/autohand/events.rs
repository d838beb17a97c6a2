//! A session's events as the wire's events. A pure function of the turn so far.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::session::acp::{ContentBlock, ToolCallStatus, ToolKind};
use crate::session::{self, ToolCall, ToolUpdate};

/// The transcript keeps this much of one answer. The client is sent all of it.
const MAX_KEPT: usize = 4 << 20;
const MAX_OPEN_CALLS: usize = 1024;

pub type Event = (&'static str, Value);

#[derive(Default)]
pub struct Follower {
    folder: PathBuf,
    pub said: String,
    /// Each open tool call, as its events describe it.
    calls: HashMap<String, Value>,
}

impl Follower {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            said: String::new(),
            calls: HashMap::new(),
        }
    }

    pub fn hear(&mut self, event: session::Event) -> Vec<Event> {
        match event {
            session::Event::Notice(words) => vec![("notice", json!({ "message": words }))],
            session::Event::Message(ref chunk) if let ContentBlock::Text(said) = &chunk.content => {
                self.said
                    .extend((self.said.len() < MAX_KEPT).then_some(said.text.as_str()));
                vec![("messageDelta", json!({ "content": said.text }))]
            }
            session::Event::Tool(update) if !update.call.is_ours() => self.tool(&update),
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

    pub fn describe(&self, call: &ToolCall) -> Value {
        // A call keeps the name that it started with.
        let name = self
            .calls
            .get(&call.id)
            .map_or_else(|| tool_name(call), |it| it["tool"].clone());
        let named = ["path", "file_path"]
            .into_iter()
            .find_map(|name| call.input[name].as_str());
        let edited = call.edits().next().map(|edit| edit.path.as_path());
        let path = call.path.as_deref().or(edited).or(named.map(Path::new));
        let path = path.map(|path| path.strip_prefix(&self.folder).unwrap_or(path));
        let mut about = json!({ "tool": name, "toolCallId": call.id });
        let facts = [
            ("title", call.title.as_deref()),
            ("command", call.input["command"].as_str()),
            ("path", path.and_then(Path::to_str)),
        ];
        for (name, value) in facts.into_iter().filter(|(_, value)| value.is_some()) {
            about[name] = value.into();
        }
        about
    }

    fn tool(&mut self, update: &ToolUpdate) -> Vec<Event> {
        let call = &update.call;
        let mut events = Vec::new();
        let about = self.describe(call);
        if !self.calls.contains_key(&call.id) {
            // An update to a call that is over starts no other.
            let is_stale = update.was_over && call.is_over();
            if is_stale || call.title.is_none() || self.calls.len() >= MAX_OPEN_CALLS {
                return events;
            }
            events.extend([
                hook("PreToolExecution", &about),
                ("toolStart", about.clone()),
            ]);
        }
        if call.is_over() {
            self.calls.remove(&call.id);
            events.extend(ending(about, call.status == ToolCallStatus::Completed));
        } else {
            self.calls.insert(call.id.clone(), about);
        }
        events
    }

    /// Ends the calls that the agent left open.
    pub fn finish(&mut self) -> Vec<Event> {
        self.calls
            .drain()
            .flat_map(|(_, about)| ending(about, false))
            .collect()
    }
}

/// The page's names, where ACP's kind has one.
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

fn ending(mut about: Value, has_succeeded: bool) -> [Event; 2] {
    about["success"] = has_succeeded.into();
    [
        ("toolEnd", about.clone()),
        hook("PostToolExecution", &about),
    ]
}

fn hook(name: &str, about: &Value) -> Event {
    let mut data = if about.is_object() {
        about.clone()
    } else {
        json!({})
    };
    data["hook"] = name.into();
    ("hookNotification", data)
}
