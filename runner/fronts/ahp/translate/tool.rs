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

pub struct Row {
    call: ToolCall,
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
    pub(super) fn report(&mut self, update: ToolUpdate, tools: &[ClientTool]) -> Vec<StateAction> {
        let index = self.row_for(update.call, tools);
        let mut actions = self.start(index);
        let Row {
            call, stage, owner, ..
        } = &self.rows[index];
        // A client runs its tool on seeing it ready, which only the agent's MCP request may cause.
        let is_ours = owner.is_none();
        let is_over = call.is_over();
        let has_begun = call.status == ToolCallStatus::InProgress || call.input.is_object();
        let is_readied = match stage {
            Stage::Started => is_over || is_ours && has_begun,
            Stage::Running => is_ours && update.has_new_title_or_input,
            _ => false,
        };
        if is_readied {
            let confirmed = is_ours.then_some(ToolCallConfirmationReason::NotNeeded);
            actions.push(StateAction::ChatToolCallReady(ChatToolCallReadyAction {
                confirmed,
                ..self.ready(index)
            }));
            self.rows[index].stage = Stage::Running;
        }

        let Row { call, stage, .. } = &self.rows[index];
        if is_over && *stage != Stage::Over {
            let result = content::result_of(call, &mut self.blobs);
            actions.push(self.complete(index, result));
        } else if *stage == Stage::Over {
            self.end_row(index);
        } else if *stage == Stage::Running && is_ours && (is_readied || update.has_new_content) {
            let content = content::shown(call, &mut self.blobs);
            let (turn_id, tool_call_id) = self.ids(index);
            let changed = ChatToolCallContentChangedAction {
                turn_id,
                tool_call_id,
                meta: None,
                content,
            };
            actions.extend(
                (!changed.content.is_empty())
                    .then_some(StateAction::ChatToolCallContentChanged(changed)),
            );
        }
        actions
    }

    /// Returns the id of the row that asks. `buttons` are the agent's options to show as they are.
    /// `is_final` marks a question that no report will follow.
    pub fn ask_permission(
        &mut self,
        call: &ToolCall,
        buttons: &[PermissionOption],
        is_final: bool,
        tools: &[ClientTool],
    ) -> (String, Vec<StateAction>) {
        let mut index = self.row_for(call.clone(), tools);
        let Row { stage, owner, .. } = &self.rows[index];
        // Approving a client's own row would have it run the tool before the agent has called it.
        if owner.is_some()
            || matches!(stage, Stage::Asking | Stage::Over)
            || is_final && *stage == Stage::Undrawn
        {
            let id = format!("{}-question-{}", call.id, self.rows.len());
            index = self.add(ToolCall { id, ..call.clone() }, None);
            self.rows[index].is_aside = true;
        }
        let mut actions = self.start(index);
        self.rows[index].stage = Stage::Asking;

        let button = |option: &PermissionOption| ConfirmationOption {
            id: option.option_id.to_string(),
            label: option.name.clone(),
            kind: if Permission::allows(option) {
                ConfirmationOptionKind::Approve
            } else {
                ConfirmationOptionKind::Deny
            },
            group: None,
        };
        let items: Vec<_> = call
            .edits()
            .filter_map(|it| content::edit(it, &mut self.blobs))
            .collect();
        let mut words = vec![title_of(call).to_owned()];
        words.extend(call.content.iter().filter_map(|item| match item {
            ToolContent::Block(block) => Some(text_of(block)).filter(|text| !text.is_empty()),
            ToolContent::Edit(_) => None,
        }));
        actions.push(StateAction::ChatToolCallReady(ChatToolCallReadyAction {
            confirmation_title: Some(
                if is_final {
                    words[0].clone()
                } else {
                    heading(call)
                }
                .into(),
            ),
            invocation_message: words.join("\n\n").into(),
            options: (!buttons.is_empty()).then(|| buttons.iter().map(button).collect()),
            edits: (!items.is_empty()).then_some(FileEditCollection { items }),
            ..self.ready(index)
        }));
        (self.rows[index].call.id.clone(), actions)
    }

    /// Follows a client's `chat/toolCallConfirmed`.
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
        if !(is_approved && row.is_aside) {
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

    /// The reported call that an MCP request for a client's tool belongs to.
    pub fn reported_call(&self, tool: &ClientTool, input: &Value, meta: &Value) -> Option<String> {
        let open = self.rows.iter().filter(|row| {
            matches!(row.stage, Stage::Undrawn | Stage::Started) && row.owner.as_ref() == Some(tool)
        });
        let likeness = |row: &&Row| {
            (
                meta[TOOL_USE_ID] == row.call.id.as_str(),
                *row.call.input == *input,
            )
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
        let index = reported
            .and_then(|id| self.positions.get(id).copied())
            .unwrap_or_else(|| {
                let id = format!("unreported-{}", self.rows.len());
                let title = Some(tool.name.clone());
                self.add(
                    ToolCall {
                        id,
                        title,
                        ..ToolCall::default()
                    },
                    Some(tool.clone()),
                )
            });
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

    /// Follows a client's `chat/toolCallComplete`, after which the agent's report adds nothing.
    pub fn completed(&mut self, id: &str) {
        if let Some(&index) = self.positions.get(id) {
            self.end_row(index);
        }
    }

    pub fn fail_call(&mut self, id: &str, reason: &str) -> Vec<StateAction> {
        let index = self.positions.get(id).copied();
        index
            .map(|index| self.complete(index, content::outcome(reason, Some(reason))))
            .into_iter()
            .collect()
    }

    fn add(&mut self, call: ToolCall, owner: Option<ClientTool>) -> usize {
        self.positions.insert(call.id.clone(), self.rows.len());
        self.rows.push(Row {
            call,
            stage: Stage::Undrawn,
            owner,
            is_aside: false,
        });
        self.rows.len() - 1
    }

    fn row_for(&mut self, call: ToolCall, tools: &[ClientTool]) -> usize {
        if let Some(&index) = self.positions.get(&call.id) {
            self.rows[index].call = call;
            return index;
        }
        let owner = owner(&call, tools);
        self.add(call, owner)
    }

    fn ids(&self, index: usize) -> (String, String) {
        (self.turn_id.clone(), self.rows[index].call.id.clone())
    }

    fn start(&mut self, index: usize) -> Vec<StateAction> {
        if self.rows[index].stage != Stage::Undrawn {
            return Vec::new();
        }
        (self.rows[index].stage, self.open) = (Stage::Started, None);
        let (Row { call, owner, .. }, (turn_id, tool_call_id)) =
            (&self.rows[index], self.ids(index));
        let kind = || {
            json!(call.kind.unwrap_or_default())
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        let (tool_name, display_name) = match owner {
            Some(tool) => (tool.name.clone(), tool.name.clone()),
            None => (
                call.name.clone().unwrap_or_else(kind),
                title_of(call).to_owned(),
            ),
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
            meta: owner.is_none().then(|| meta(call)),
            intention: None,
        })]
    }

    fn ready(&self, index: usize) -> ChatToolCallReadyAction {
        let (Row { call, owner, .. }, (turn_id, tool_call_id)) =
            (&self.rows[index], self.ids(index));
        let input = match &*call.input {
            // The title is then all that says which command it is.
            Value::Null => {
                (call.kind == Some(ToolKind::Execute)).then(|| title_of(call).to_owned())
            }
            input => Some(input.to_string()),
        };
        ChatToolCallReadyAction {
            turn_id,
            tool_call_id,
            meta: owner.is_none().then(|| meta(call)),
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

    fn end_row(&mut self, index: usize) {
        let row = &mut self.rows[index];
        (row.stage, row.call) = (Stage::Over, row.call.summary());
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

/// `toolKind` picks VS Code's way of drawing the row.
fn meta(call: &ToolCall) -> JsonObject {
    let drawn_as = match call.kind {
        Some(ToolKind::Execute) => Some("terminal"),
        Some(ToolKind::Read) => Some("read"),
        Some(ToolKind::Search) => Some("search"),
        _ => None,
    };
    let acp = (
        "acp".to_owned(),
        json!({ "kind": call.kind, "path": path_of(call) }),
    );
    [acp]
        .into_iter()
        .chain(drawn_as.map(|kind| ("toolKind".to_owned(), kind.into())))
        .collect()
}

/// What a call asks to do.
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

/// The client's tool that a report names. Each agent spells it its own way, and in its own field.
fn owner(call: &ToolCall, tools: &[ClientTool]) -> Option<ClientTool> {
    let mut texts = Vec::new();
    if let Some(name) = call.name.as_deref() {
        texts.push(name);
    } else {
        gather_strings(&call.meta, &mut texts);
        texts.extend(call.title.as_deref());
    }
    let is_break = |c: char| !(c.is_ascii_alphanumeric() || "_-".contains(c));
    texts
        .into_iter()
        .flat_map(|text| text.split(is_break))
        .find_map(|word| {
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
        Value::Object(fields) => fields
            .values()
            .for_each(|field| gather_strings(field, found)),
        _ => {}
    }
}
