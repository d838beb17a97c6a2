//! What a session tells its front.

use std::sync::Arc;

use agent_client_protocol_schema::v1::{
    AvailableCommand, ContentBlock, ContentChunk, EmbeddedResourceResource, PlanEntry,
    ToolCallUpdate,
};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;

use super::controls::{ControlsUpdate, items};
use super::question::{Permission, Question};
use super::tool_call::{ToolCalls, ToolUpdate};
use crate::gate::OWN_META;

/// Takes a session's events. Nothing more is read, answers included, until it is done with one. So
/// a front that falls behind holds the agent up.
pub type Listener = Arc<dyn Fn(SessionEvent) -> BoxFuture<'static, ()> + Send + Sync>;

/// An event, with the message that it came from.
pub struct SessionEvent {
    pub event: Event,
    /// The `update` as the agent sent it, if the event came from one.
    pub update: Option<Value>,
    /// The size of its message, in bytes.
    pub size: usize,
}

/// Something that has happened in a session.
pub enum Event {
    Message(Box<ContentChunk>),
    Thought(Box<ContentChunk>),
    UserMessage(Box<ContentChunk>),
    /// Words of the runner's own, as Markdown.
    Notice(String),
    Tool(ToolUpdate),
    Plan(Vec<PlanEntry>),
    Commands(Vec<AvailableCommand>),
    Controls(ControlsUpdate),
    Title(String),
    /// A permission request that a person has to answer.
    Permission(Permission),
    /// One that was answered with no person, by the option at this index or by cancelling it.
    Answered(Permission, Option<usize>),
    Elicitation(Question),
    /// The person has done at a web page what the elicitation with this id asked for.
    ElicitationCompleted(Value),
    /// The question with this id has been cancelled, since its asker no longer waits for it.
    Withdrawn(Value),
    /// A notification outside ACP. One that names no session goes to them all.
    Extension {
        method: String,
        params: Value,
    },
    /// An update that is malformed, or of a kind that no front shows.
    Other,
}

impl Event {
    /// Reads a `session/update`, and merges a tool call's report into `calls`. Returns `None` if
    /// the update is malformed or of another kind.
    pub fn of_update(update: &Value, size: usize, calls: &mut ToolCalls) -> Option<Self> {
        let chunk = || ContentChunk::deserialize(update).ok().map(Box::new);
        Some(match update["sessionUpdate"].as_str()? {
            "agent_message_chunk" if update["_meta"][OWN_META].is_object() => {
                Self::Notice(text_of(&chunk()?.content).trim().to_owned())
            }
            "agent_message_chunk" => Self::Message(chunk()?),
            "agent_thought_chunk" => Self::Thought(chunk()?),
            "user_message_chunk" => Self::UserMessage(chunk()?),
            "tool_call" | "tool_call_update" => {
                Self::Tool(calls.merge(ToolCallUpdate::deserialize(update).ok()?, size))
            }
            "plan" => Self::Plan(well_formed(&update["entries"])),
            "available_commands_update" => {
                Self::Commands(well_formed(&update["availableCommands"]))
            }
            "config_option_update" | "current_mode_update" => {
                Self::Controls(ControlsUpdate::of(update))
            }
            "session_info_update" => Self::Title(update["title"].as_str()?.to_owned()),
            _ => return None,
        })
    }
}

/// Returns the items of a list that have the shape that ACP gives them.
pub(super) fn well_formed<'a, T: Deserialize<'a>>(list: &'a Value) -> Vec<T> {
    items(list)
        .filter_map(|item| T::deserialize(item).ok())
        .collect()
}

/// Returns a block as Markdown, which is empty for a binary one.
pub fn text_of(block: &ContentBlock) -> String {
    match block {
        ContentBlock::Text(block) => block.text.clone(),
        ContentBlock::ResourceLink(link) => format!("[{}]({})", link.name, link.uri),
        ContentBlock::Resource(embedded) => match &embedded.resource {
            EmbeddedResourceResource::TextResourceContents(file) => file.text.clone(),
            _ => String::new(),
        },
        _ => String::new(),
    }
}
