//! Tool calls: ACP's reports and permission requests as the rows of a turn.

use ahp_types::actions::StateAction;
use serde_json::{Value, json};

use super::{Translator, content};
use crate::session::items;

/// Where some agents put the id of the call that an MCP request is for.
const TOOL_USE_ID: &str = "claudecode/toolUseId";

/// A tool that one of the session's clients provides.
#[derive(Debug, Clone, PartialEq)]
pub struct ClientTool {
    pub client: String,
    /// As the client announced it.
    pub name: String,
    /// As the `host` server lists it.
    pub listed_as: String,
}

pub struct Call {
    id: String,
    /// Every report of it so far, laid together.
    report: Value,
    stage: Stage,
    owner: Option<ClientTool>,
    /// Whether the row is only a question, and so ends with its answer.
    is_aside: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Undrawn,
    Started,
    Asking,
    Running,
    Over,
}

impl Translator {
    pub(super) fn report(&mut self, report: &Value, tools: &[ClientTool]) -> Vec<StateAction> {
        let index = self.merge(report, tools);
        let mut actions = self.start(index);
        let call = &self.calls[index];
        let status = call.report["status"].as_str().unwrap_or_default();
        let is_over = matches!(status, "completed" | "failed");
        // A client runs its tool on seeing it ready, which only the agent's MCP request may cause.
        let is_ours = call.owner.is_none();
        let has_begun = is_over || status == "in_progress" || call.report["rawInput"].is_object();
        let has_news = report.get("rawInput").is_some() || report.get("title").is_some();
        let is_readied = match call.stage {
            Stage::Started => is_over || is_ours && has_begun,
            Stage::Running => is_ours && has_news,
            _ => false,
        };
        if is_readied {
            actions
                .push(self.ready(index, json!({ "confirmed": is_ours.then_some("not-needed") })));
            self.calls[index].stage = Stage::Running;
        }

        let call = &self.calls[index];
        if is_over && call.stage != Stage::Over {
            let result = content::result_of(&call.report, &mut self.blobs);
            actions.push(self.complete(index, &result));
        } else if call.stage == Stage::Running
            && is_ours
            && (is_readied || report.get("content").is_some())
        {
            let shown = content::shown(&call.report["content"], &mut self.blobs);
            if !shown.is_empty() {
                let fields = json!({ "content": shown });
                actions.push(self.about(index, "chat/toolCallContentChanged", fields));
            }
        }
        actions
    }

    /// Returns the id of the row that asks. `buttons` are the agent's options to show as they are.
    /// `is_final` marks a question that no report will follow.
    pub fn ask_permission(
        &mut self,
        report: &Value,
        buttons: &[Value],
        is_final: bool,
        tools: &[ClientTool],
    ) -> (String, Vec<StateAction>) {
        let mut index = self.merge(report, tools);
        let call = &self.calls[index];
        // Approving a client's own row would have it run the tool before the agent has called it.
        if call.owner.is_some()
            || matches!(call.stage, Stage::Asking | Stage::Over)
            || is_final && call.stage == Stage::Undrawn
        {
            let id = format!("{}-question-{}", call.id, self.calls.len());
            index = self.add(id, call.report.clone(), None);
            self.calls[index].is_aside = true;
        }
        let mut actions = self.start(index);
        self.calls[index].stage = Stage::Asking;

        let report = &self.calls[index].report;
        let button = |option: &Value| {
            let allows = option["kind"].as_str().is_some_and(|kind| kind.starts_with("allow"));
            Some(json!({
                "id": option["optionId"].as_str()?,
                "label": option["name"].as_str()?,
                "kind": if allows { "approve" } else { "deny" },
            }))
        };
        let buttons: Vec<_> = buttons.iter().filter_map(button).collect();
        let edits: Vec<_> =
            items(&report["content"]).filter_map(|it| content::edit(it, &mut self.blobs)).collect();
        let details = items(&report["content"]).map(|entry| content::text_of(&entry["content"]));
        let mut words = vec![content::title_of(report).to_owned()];
        words.extend(details.filter(|text| !text.is_empty()));
        let question = json!({
            "confirmationTitle": if is_final { words[0].clone() } else { heading(report) },
            "invocationMessage": words.join("\n\n"),
            "options": (!buttons.is_empty()).then_some(buttons),
            "edits": (!edits.is_empty()).then(|| json!({ "items": edits })),
        });
        actions.push(self.ready(index, question));
        (self.calls[index].id.clone(), actions)
    }

    /// Follows a client's `chat/toolCallConfirmed`.
    pub fn confirmed(&mut self, id: &str, is_approved: bool) -> Vec<StateAction> {
        let Some(index) = self.find(id) else { return Vec::new() };
        let call = &mut self.calls[index];
        call.stage = if is_approved { Stage::Running } else { Stage::Over };
        if !(is_approved && call.is_aside) {
            return Vec::new();
        }
        let words = format!("Allowed: {}", content::title_of(&call.report));
        vec![self.complete(index, &json!({ "success": true, "pastTenseMessage": words }))]
    }

    /// Ends a question that its asker no longer waits for.
    pub fn withdraw(&mut self, id: &str) -> Vec<StateAction> {
        let Some(index) = self.find(id) else { return Vec::new() };
        self.calls[index].stage = Stage::Over;
        let skipped = json!({ "approved": false, "reason": "skipped" });
        vec![self.about(index, "chat/toolCallConfirmed", skipped)]
    }

    /// The reported call that an MCP request for a client's tool belongs to.
    pub fn reported_call(&self, tool: &ClientTool, input: &Value, meta: &Value) -> Option<String> {
        let open = self.calls.iter().filter(|call| {
            call.owner.as_ref() == Some(tool)
                && matches!(call.stage, Stage::Undrawn | Stage::Started)
        });
        let likeness = |call: &&Call| {
            (meta[TOOL_USE_ID] == call.id.as_str(), call.report["rawInput"] == *input)
        };
        // Of equals, the earliest.
        open.rev().max_by_key(likeness).map(|call| call.id.clone())
    }

    /// Has a client run its tool, in the reported row or in one of its own. Returns the row's id.
    pub fn run_client_tool(
        &mut self,
        reported: Option<&str>,
        tool: &ClientTool,
        input: &Value,
    ) -> (String, Vec<StateAction>) {
        let index = reported.and_then(|id| self.find(id)).unwrap_or_else(|| {
            let id = format!("unreported-{}", self.calls.len());
            self.add(id, json!({ "title": tool.name }), Some(tool.clone()))
        });
        let mut actions = self.start(index);
        self.calls[index].report["rawInput"] = input.clone();
        self.calls[index].stage = Stage::Running;
        actions.push(self.ready(index, json!({ "confirmed": "not-needed" })));
        (self.calls[index].id.clone(), actions)
    }

    /// Follows a client's `chat/toolCallComplete`, after which the agent's report adds nothing.
    pub fn completed(&mut self, id: &str) {
        if let Some(index) = self.find(id) {
            self.calls[index].stage = Stage::Over;
        }
    }

    pub fn fail_call(&mut self, id: &str, reason: &str) -> Vec<StateAction> {
        let error = json!({ "message": reason });
        let result = json!({ "success": false, "pastTenseMessage": reason, "error": error });
        self.find(id).map(|index| self.complete(index, &result)).into_iter().collect()
    }

    fn find(&self, id: &str) -> Option<usize> {
        self.calls.iter().rposition(|call| call.id == id)
    }

    fn add(&mut self, id: String, report: Value, owner: Option<ClientTool>) -> usize {
        self.calls.push(Call { id, report, stage: Stage::Undrawn, owner, is_aside: false });
        self.calls.len() - 1
    }

    fn merge(&mut self, report: &Value, tools: &[ClientTool]) -> usize {
        let id = report["toolCallId"].as_str().unwrap_or_default();
        let index =
            self.find(id).unwrap_or_else(|| self.add(id.into(), json!({}), owner(report, tools)));
        for (name, value) in report.as_object().into_iter().flatten() {
            if !value.is_null() {
                self.calls[index].report[name] = value.clone();
            }
        }
        index
    }

    fn start(&mut self, index: usize) -> Vec<StateAction> {
        let call = &mut self.calls[index];
        if call.stage != Stage::Undrawn {
            return Vec::new();
        }
        call.stage = Stage::Started;
        let report = &call.report;
        let fields = match &call.owner {
            Some(tool) => json!({
                "toolName": tool.name,
                "displayName": tool.name,
                "contributor": { "kind": "client", "clientId": tool.client },
            }),
            None => json!({
                "toolName": report["name"].as_str().or(report["kind"].as_str()).unwrap_or("other"),
                "displayName": content::title_of(report),
                "_meta": meta(report),
            }),
        };
        self.open = None;
        vec![self.about(index, "chat/toolCallStart", fields)]
    }

    fn ready(&self, index: usize, mut fields: Value) -> StateAction {
        let call = &self.calls[index];
        let title = content::title_of(&call.report);
        if fields["invocationMessage"].is_null() {
            fields["invocationMessage"] = title.into();
        }
        fields["toolInput"] = match &call.report["rawInput"] {
            // The title is then all that says which command it is.
            Value::Null => (call.report["kind"] == "execute").then_some(title).into(),
            input => input.to_string().into(),
        };
        if call.owner.is_none() {
            fields["_meta"] = meta(&call.report);
        }
        self.about(index, "chat/toolCallReady", fields)
    }

    fn complete(&mut self, index: usize, result: &Value) -> StateAction {
        self.calls[index].stage = Stage::Over;
        self.calls[index].report = json!({ "title": self.calls[index].report["title"] });
        self.about(index, "chat/toolCallComplete", json!({ "result": result }))
    }

    fn about(&self, index: usize, name: &str, mut fields: Value) -> StateAction {
        fields["toolCallId"] = self.calls[index].id.as_str().into();
        self.action(name, fields)
    }
}

fn first_location(report: &Value) -> Option<&str> {
    report["locations"][0]["path"].as_str()
}

/// `toolKind` picks VS Code's way of drawing the row.
fn meta(report: &Value) -> Value {
    let mut meta = json!({ "acp": { "kind": report["kind"], "path": first_location(report) } });
    match report["kind"].as_str() {
        Some("execute") => meta["toolKind"] = "terminal".into(),
        Some(kind @ ("read" | "search")) => meta["toolKind"] = kind.into(),
        _ => {}
    }
    meta
}

/// What a call asks to do.
fn heading(report: &Value) -> String {
    let (verb, object) = match report["kind"].as_str().unwrap_or_default() {
        "read" => ("Read", "a file"),
        "edit" => ("Edit", "a file"),
        "delete" => ("Delete", "a file"),
        "move" => ("Move", "a file"),
        "search" => ("Search", "the folder"),
        "execute" => return "Run a command".to_owned(),
        "fetch" => return "Fetch from the web".to_owned(),
        "switch_mode" => return "Switch mode".to_owned(),
        _ => ("Use a tool on", ""),
    };
    match first_location(report).unwrap_or(object) {
        "" => "Use a tool".to_owned(),
        object => format!("{verb} {object}"),
    }
}

/// The client's tool that a report names. Each agent spells it its own way, and in its own field.
fn owner(report: &Value, tools: &[ClientTool]) -> Option<ClientTool> {
    let mut texts = Vec::new();
    if let Some(name) = report["name"].as_str() {
        texts.push(name);
    } else {
        gather_strings(&report["_meta"], &mut texts);
        texts.extend(report["title"].as_str());
    }
    let is_break = |c: char| !(c.is_ascii_alphanumeric() || "_-".contains(c));
    texts.into_iter().flat_map(|text| text.split(is_break)).find_map(|word| {
        let named = tools.iter().find(|tool| {
            let front = word.strip_suffix(&tool.listed_as);
            front.is_some_and(|it| {
                it.is_empty() || it.trim_end_matches(['_', '-']).ends_with("host")
            })
        });
        named.cloned()
    })
}

fn gather_strings<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Object(fields) => fields.values().for_each(|field| gather_strings(field, found)),
        _ => {}
    }
}
