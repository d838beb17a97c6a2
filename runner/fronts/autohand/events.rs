//! ACP's updates as the wire's events. A pure function of the turn so far.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::gate::OWN_META;

/// Of one answer, in the transcript. The client is sent all of it.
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
        Self { folder: folder.to_owned(), said: String::new(), calls: HashMap::new() }
    }

    pub fn update(&mut self, update: &Value) -> Vec<Event> {
        let (text, is_ours) =
            (update["content"]["text"].as_str(), update["_meta"][OWN_META].is_object());
        match (update["sessionUpdate"].as_str(), text) {
            (_, Some(text)) if is_ours => vec![("notice", json!({ "message": text.trim() }))],
            (Some("agent_message_chunk"), Some(text)) => {
                self.said.extend((self.said.len() < MAX_KEPT).then_some(text));
                vec![("messageDelta", json!({ "content": text }))]
            }
            (Some("tool_call" | "tool_call_update"), _) if !is_ours => self.tool(update),
            _ => Vec::new(),
        }
    }

    pub fn describe(&self, report: &Value) -> Value {
        let known = report["toolCallId"].as_str().and_then(|id| self.calls.get(id));
        let mut about = known.cloned().unwrap_or_else(|| json!({ "tool": tool_name(report) }));
        let input = &report["rawInput"];
        let path = [
            &report["locations"][0]["path"],
            &report["content"][0]["path"],
            &input["path"],
            &input["file_path"],
        ];
        let path = path.into_iter().find_map(Value::as_str).map(Path::new);
        let path = json!(path.map(|path| path.strip_prefix(&self.folder).unwrap_or(path)));
        let facts = [
            ("toolCallId", &report["toolCallId"]),
            ("title", &report["title"]),
            ("command", &input["command"]),
            ("path", &path),
        ];
        for (name, value) in facts.into_iter().filter(|(_, value)| value.is_string()) {
            about[name] = value.clone();
        }
        about
    }

    fn tool(&mut self, report: &Value) -> Vec<Event> {
        let (id, about) =
            (report["toolCallId"].as_str().unwrap_or_default(), self.describe(report));
        let mut events = Vec::new();
        if !self.calls.contains_key(id) {
            // An update to a call that is over starts no other.
            if self.calls.len() >= MAX_OPEN_CALLS || report["title"].is_null() {
                return events;
            }
            events.extend([hook("PreToolExecution", &about), ("toolStart", about.clone())]);
        }
        if let Some(status @ ("completed" | "failed")) = report["status"].as_str() {
            self.calls.remove(id);
            events.extend(ending(about, status == "completed"));
        } else {
            self.calls.insert(id.to_owned(), about);
        }
        events
    }

    /// Ends the calls that the agent left open.
    pub fn finish(&mut self) -> Vec<Event> {
        self.calls.drain().flat_map(|(_, about)| ending(about, false)).collect()
    }
}

/// The page's names, where ACP's kind has one.
fn tool_name(report: &Value) -> &str {
    match report["kind"].as_str().unwrap_or("other") {
        "execute" => "bash",
        "edit" => "edit_file",
        "read" => "read_file",
        "other" if report["rawInput"]["command"].is_string() => "bash",
        "other" => report["name"].as_str().or(report["title"].as_str()).unwrap_or("other"),
        kind => kind,
    }
}

fn ending(mut about: Value, has_succeeded: bool) -> [Event; 2] {
    about["success"] = has_succeeded.into();
    [("toolEnd", about.clone()), hook("PostToolExecution", &about)]
}

pub fn hook(name: &str, about: &Value) -> Event {
    let mut data = if about.is_object() { about.clone() } else { json!({}) };
    data["hook"] = name.into();
    ("hookNotification", data)
}
