//! Tool calls and their permission requests, as the rows of a turn.

use ahp_types::actions::{
    ChatToolCallCompleteAction, ChatToolCallConfirmedAction, ChatToolCallContentChangedAction,
    ChatToolCallReadyAction, ChatToolCallStartAction, StateAction,
};
use ahp_types::common::JsonObject;
use ahp_types::state::{
    ConfirmationOption, ConfirmationOptionKind, FileEditCollection, ToolCallCancellationReason,
    ToolCallClientContributor, ToolCallConfirmationReason, ToolCallContributor, ToolCallResult,
    ToolInput,
};
use serde_json::{Value, json};

use super::Translator;
use super::content::{self, title_of};
use crate::session::acp::{PermissionOption, ToolCallStatus, ToolKind};
use crate::session::{Permission, ToolCall, ToolContent, ToolUpdate, text_of};

/// Where some agents put the id of the call that an MCP request is for.
const TOOL_USE_ID: &str = "claudecode/toolUseId";

/// A tool that one of the session's clients provides.
#[derive(Debug, Clone, PartialEq)]
pub struct ClientTool {
    pub client: String,
    /// The name that the client announced.
    pub name: String,
    /// The name that the `host` server lists.
    pub listed_as: String,
}

/// A tool call, as a row of the chat.
pub struct ToolRow {
    call: ToolCall,
    stage: Stage,
    /// The client's tool that is called, unless the tool is the agent's own.
    owner: Option<ClientTool>,
    /// Whether the row is only a question, and so ends with its answer.
    is_only_question: bool,
}

/// A call's progress, as clients have been told it.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unannounced,
    Started,
    Asking,
    Running,
    Over,
}

impl Translator {
    /// Returns the actions that bring a call's row into line with the agent's report.
    pub(super) fn report(&mut self, update: ToolUpdate, tools: &[ClientTool]) -> Vec<StateAction> {
        let index = self.row_for(update.call, tools);
        let mut actions = self.start(index);
        let ToolRow {
            call, stage, owner, ..
        } = &self.rows[index];
        // A client runs its tool on seeing it ready, which only the agent's MCP request may cause.
        let is_agents_tool = owner.is_none();
        let is_over = call.is_over();
        let has_begun = call.status == ToolCallStatus::InProgress || call.input.is_object();
        let becomes_ready = match stage {
            Stage::Started => is_over || (is_agents_tool && has_begun),
            Stage::Running => is_agents_tool && update.has_new_title_or_input,
            _ => false,
        };
        if becomes_ready {
            let mut ready = self.ready(index);
            if is_agents_tool {
                ready.confirmed = Some(ToolCallConfirmationReason::NotNeeded);
            }
            actions.push(StateAction::ChatToolCallReady(ready));
            self.rows[index].stage = Stage::Running;
        }

        let ToolRow { call, stage, .. } = &self.rows[index];
        if is_over && *stage != Stage::Over {
            let result = content::result_of(call, &mut self.blobs);
            actions.push(self.complete(index, result));
        } else if *stage == Stage::Over {
            self.end_row(index);
        } else if *stage == Stage::Running
            && is_agents_tool
            && (becomes_ready || update.has_new_content)
        {
            let content = content::tool_content(call, &mut self.blobs);
            if !content.is_empty() {
                let (turn_id, tool_call_id) = self.ids(index);
                let changed = ChatToolCallContentChangedAction {
                    turn_id,
                    tool_call_id,
                    meta: None,
                    content,
                };
                actions.push(StateAction::ChatToolCallContentChanged(changed));
            }
        }
        actions
    }

    /// Shows a permission request, and returns the id of the row that asks, with the actions.
    /// `buttons` are the agent's options to show as they are. `is_final` marks a question that no
    /// report will follow.
    pub fn ask_permission(
        &mut self,
        call: &ToolCall,
        buttons: &[PermissionOption],
        is_final: bool,
        tools: &[ClientTool],
    ) -> (String, Vec<StateAction>) {
        let mut index = self.row_for(call.clone(), tools);
        let ToolRow { stage, owner, .. } = &self.rows[index];
        // Approving a client's own row would have it run the tool before the agent has called it.
        if owner.is_some()
            || matches!(stage, Stage::Asking | Stage::Over)
            || (is_final && *stage == Stage::Unannounced)
        {
            let id = format!("{}-question-{}", call.id, self.rows.len());
            index = self.add(ToolCall { id, ..call.clone() }, None);
            self.rows[index].is_only_question = true;
        }
        let mut actions = self.start(index);
        self.rows[index].stage = Stage::Asking;

        let mut ready = self.ready(index);
        let title = if is_final {
            title_of(call).to_owned()
        } else {
            heading(call)
        };
        ready.confirmation_title = Some(title.into());
        ready.invocation_message = question_text(call).into();
        if !buttons.is_empty() {
            ready.options = Some(buttons.iter().map(button_for).collect());
        }
        let items: Vec<_> = call
            .edits()
            .filter_map(|edit| content::edit(edit, &mut self.blobs))
            .collect();
        if !items.is_empty() {
            ready.edits = Some(FileEditCollection { items });
        }
        actions.push(StateAction::ChatToolCallReady(ready));
        (self.rows[index].call.id.clone(), actions)
    }

    /// Notes a client's `chat/toolCallConfirmed`. An allowed row that is only a question ends here.
    pub fn confirmed(&mut self, id: &str, is_approved: bool) -> Vec<StateAction> {
        let Some(&index) = self.positions.get(id) else {
            return Vec::new();
        };
        let row = &mut self.rows[index];
        row.stage = if is_approved {
            Stage::Running
        } else {
            Stage::Over
        };
        if !(is_approved && row.is_only_question) {
            return Vec::new();
        }
        let result = content::outcome(&format!("Allowed: {}", title_of(&row.call)), None);
        vec![self.complete(index, result)]
    }

    /// Ends a question that its asker no longer waits for.
    pub fn withdraw(&mut self, id: &str) -> Vec<StateAction> {
        let Some(&index) = self.positions.get(id) else {
            return Vec::new();
        };
        self.end_row(index);
        let (turn_id, tool_call_id) = self.ids(index);
        vec![StateAction::ChatToolCallConfirmed(
            ChatToolCallConfirmedAction {
                turn_id,
                tool_call_id,
                approved: false,
                reason: Some(ToolCallCancellationReason::Skipped),
                meta: None,
                confirmed: None,
                edited_tool_input: None,
                user_suggestion: None,
                reason_message: None,
                selected_option_id: None,
            },
        )]
    }

    /// Returns the id of the reported call that an MCP request for a client's tool belongs to.
    pub fn reported_call(&self, tool: &ClientTool, input: &Value, meta: &Value) -> Option<String> {
        let open = self.rows.iter().filter(|row| {
            matches!(row.stage, Stage::Unannounced | Stage::Started)
                && row.owner.as_ref() == Some(tool)
        });
        let likeness = |row: &&ToolRow| {
            let has_same_id = meta[TOOL_USE_ID] == row.call.id.as_str();
            let has_same_input = *row.call.input == *input;
            (has_same_id, has_same_input)
        };
        // Among equally likely rows, this takes the earliest.
        open.rev()
            .max_by_key(likeness)
            .map(|row| row.call.id.clone())
    }

    /// Has a client run its tool, in the reported row or in one of its own. Returns the row's id.
    pub fn run_client_tool(
        &mut self,
        reported: Option<&str>,
        tool: &ClientTool,
        input: &Value,
    ) -> (String, Vec<StateAction>) {
        let index = if let Some(&index) = reported.and_then(|id| self.positions.get(id)) {
            index
        } else {
            let call = ToolCall {
                id: format!("unreported-{}", self.rows.len()),
                title: Some(tool.name.clone()),
                ..ToolCall::default()
            };
            self.add(call, Some(tool.clone()))
        };
        let mut actions = self.start(index);
        self.rows[index].call.input = input.clone().into();
        self.rows[index].stage = Stage::Running;
        let confirmed = Some(ToolCallConfirmationReason::NotNeeded);
        actions.push(StateAction::ChatToolCallReady(ChatToolCallReadyAction {
            confirmed,
            ..self.ready(index)
        }));
        (self.rows[index].call.id.clone(), actions)
    }

    /// Notes a client's `chat/toolCallComplete`, after which the agent's report adds nothing.
    pub fn completed(&mut self, id: &str) {
        if let Some(&index) = self.positions.get(id) {
            self.end_row(index);
        }
    }

    /// Returns the action that ends a call with an error, if there is such a call.
    pub fn fail_call(&mut self, id: &str, reason: &str) -> Vec<StateAction> {
        let Some(&index) = self.positions.get(id) else {
            return Vec::new();
        };
        vec![self.complete(index, content::outcome(reason, Some(reason)))]
    }

    fn add(&mut self, call: ToolCall, owner: Option<ClientTool>) -> usize {
        self.positions.insert(call.id.clone(), self.rows.len());
        self.rows.push(ToolRow {
            call,
            stage: Stage::Unannounced,
            owner,
            is_only_question: false,
        });
        self.rows.len() - 1
    }

    /// Stores a call in its row, which is added if need be, and returns the row's index.
    fn row_for(&mut self, call: ToolCall, tools: &[ClientTool]) -> usize {
        if let Some(&index) = self.positions.get(&call.id) {
            self.rows[index].call = call;
            return index;
        }
        let owner = owner(&call, tools);
        self.add(call, owner)
    }

    /// Returns the ids of the turn and of a row's call.
    fn ids(&self, index: usize) -> (String, String) {
        (self.turn_id.clone(), self.rows[index].call.id.clone())
    }

    /// Returns the action that announces a row, unless it has been announced.
    fn start(&mut self, index: usize) -> Vec<StateAction> {
        if self.rows[index].stage != Stage::Unannounced {
            return Vec::new();
        }
        self.rows[index].stage = Stage::Started;
        self.open = None;

        let ToolRow { call, owner, .. } = &self.rows[index];
        let (turn_id, tool_call_id) = self.ids(index);
        let (tool_name, display_name) = match owner {
            Some(tool) => (tool.name.clone(), tool.name.clone()),
            None => (name_of(call), title_of(call).to_owned()),
        };
        let contributor = owner.as_ref().map(|tool| {
            ToolCallContributor::Client(ToolCallClientContributor {
                client_id: tool.client.clone(),
            })
        });
        vec![StateAction::ChatToolCallStart(ChatToolCallStartAction {
            turn_id,
            tool_call_id,
            tool_name,
            display_name,
            contributor,
            meta: self.rows[index].meta(),
            intention: None,
        })]
    }

    /// Returns the action that shows a row's input, with no question and no confirmation.
    fn ready(&self, index: usize) -> ChatToolCallReadyAction {
        let call = &self.rows[index].call;
        let (turn_id, tool_call_id) = self.ids(index);
        let input = match &*call.input {
            // The title is then all that says which command it is.
            Value::Null if call.kind == Some(ToolKind::Execute) => Some(title_of(call).to_owned()),
            Value::Null => None,
            input => Some(input.to_string()),
        };
        ChatToolCallReadyAction {
            turn_id,
            tool_call_id,
            meta: self.rows[index].meta(),
            invocation_message: title_of(call).into(),
            tool_input: input.map(ToolInput::Inline),
            contributor: None,
            intention: None,
            confirmation_title: None,
            risk_assessment: None,
            edits: None,
            editable: None,
            confirmed: None,
            options: None,
        }
    }

    /// Marks a row as over, and keeps only a summary of its call.
    fn end_row(&mut self, index: usize) {
        let row = &mut self.rows[index];
        row.stage = Stage::Over;
        row.call = row.call.summary();
    }

    fn complete(&mut self, index: usize, result: ToolCallResult) -> StateAction {
        self.end_row(index);
        let (turn_id, tool_call_id) = self.ids(index);
        StateAction::ChatToolCallComplete(ChatToolCallCompleteAction {
            turn_id,
            tool_call_id,
            result,
            meta: None,
            requires_result_confirmation: None,
        })
    }
}

fn path_of(call: &ToolCall) -> Option<&str> {
    call.path.as_ref()?.to_str()
}

/// Returns the call's own name, or else that of its kind.
fn name_of(call: &ToolCall) -> String {
    if let Some(name) = &call.name {
        return name.clone();
    }
    let kind = json!(call.kind.unwrap_or_default());
    kind.as_str().unwrap_or_default().to_owned()
}

impl ToolRow {
    /// Returns the `_meta` of an agent's own tool. `toolKind` picks VS Code's way of drawing it.
    fn meta(&self) -> Option<JsonObject> {
        if self.owner.is_some() {
            return None;
        }
        let call = &self.call;
        let mut meta = JsonObject::new();
        let acp = json!({ "kind": call.kind, "path": path_of(call) });
        meta.insert("acp".to_owned(), acp);
        let drawn_as = match call.kind {
            Some(ToolKind::Execute) => "terminal",
            Some(ToolKind::Read) => "read",
            Some(ToolKind::Search) => "search",
            _ => return Some(meta),
        };
        meta.insert("toolKind".to_owned(), drawn_as.into());
        Some(meta)
    }
}

fn button_for(option: &PermissionOption) -> ConfirmationOption {
    let kind = if Permission::allows(option) {
        ConfirmationOptionKind::Approve
    } else {
        ConfirmationOptionKind::Deny
    };
    ConfirmationOption {
        id: option.option_id.to_string(),
        label: option.name.clone(),
        kind,
        group: None,
    }
}

/// Returns a call's title and each of its texts, as paragraphs.
fn question_text(call: &ToolCall) -> String {
    let mut paragraphs = vec![title_of(call).to_owned()];
    for item in call.content.iter() {
        if let ToolContent::Block(block) = item {
            let text = text_of(block);
            if !text.is_empty() {
                paragraphs.push(text);
            }
        }
    }
    paragraphs.join("\n\n")
}

/// Returns what a call asks to do.
fn heading(call: &ToolCall) -> String {
    let (verb, object) = match call.kind.unwrap_or_default() {
        ToolKind::Read => ("Read", "a file"),
        ToolKind::Edit => ("Edit", "a file"),
        ToolKind::Delete => ("Delete", "a file"),
        ToolKind::Move => ("Move", "a file"),
        ToolKind::Search => ("Search", "the folder"),
        ToolKind::Execute => return "Run a command".to_owned(),
        ToolKind::Fetch => return "Fetch from the web".to_owned(),
        ToolKind::SwitchMode => return "Switch mode".to_owned(),
        _ => ("Use a tool on", ""),
    };
    match path_of(call).unwrap_or(object) {
        "" => "Use a tool".to_owned(),
        object => format!("{verb} {object}"),
    }
}

/// Returns the client's tool that a report names. Each agent spells it its own way, and in its own
/// field.
fn owner(call: &ToolCall, tools: &[ClientTool]) -> Option<ClientTool> {
    let mut texts = Vec::new();
    if let Some(name) = call.name.as_deref() {
        texts.push(name);
    } else {
        gather_strings(&call.meta, &mut texts);
        texts.extend(call.title.as_deref());
    }
    let mut names = texts
        .into_iter()
        .flat_map(|text| text.split(|letter| !is_name_char(letter)));
    let named = names.find_map(|name| tools.iter().find(|tool| is_name_of(name, tool)));
    named.cloned()
}

/// Returns whether `name` is the tool's listed name, alone or after the server's (`mcp__host__`).
fn is_name_of(name: &str, tool: &ClientTool) -> bool {
    let Some(prefix) = name.strip_suffix(&tool.listed_as) else {
        return false;
    };
    prefix.is_empty() || prefix.trim_end_matches(['_', '-']).ends_with("host")
}

/// Returns whether models accept this character in a tool's name.
pub fn is_name_char(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_-".contains(letter)
}

fn gather_strings<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Object(fields) => {
            for field in fields.values() {
                gather_strings(field, found);
            }
        }
        _ => {}
    }
}
