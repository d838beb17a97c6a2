//! A session's events in, AHP actions out. Nothing here does I/O, reads a clock or takes a lock.

pub mod config;
pub mod content;
pub mod elicitation;
mod replay;
mod tool;

use std::collections::HashMap;

use ahp_types::actions::{
    ChatDeltaAction, ChatErrorAction, ChatInputRequestedAction, ChatReasoningAction,
    ChatResponsePartAction, ChatTurnCancelledAction, ChatTurnCompleteAction, ChatUsageAction,
    StateAction,
};
use ahp_types::state::{
    ErrorInfo, ErrorResponsePart, MarkdownResponsePart, ReasoningResponsePart, ResponsePart,
    SystemNotificationResponsePart, UsageInfo,
};
pub use content::Blob;
pub use replay::Replay;
use serde_json::{Value, json};
pub use tool::{ClientTool, is_name_char};

use crate::config::record::CutTurns;
use crate::session::acp::{ContentChunk, PlanEntry, StopReason};
use crate::session::{Event, Stop, text_of};

/// What turns the events of one turn into actions.
#[derive(Default)]
pub struct Translator {
    pub turn_id: String,
    /// The first id that the agent gave a message of its own. It finds the turn again in a replay.
    pub anchor: Option<String>,
    /// What the actions so far name by address.
    pub blobs: Vec<Blob>,
    /// How many parts of text there are so far. Their ids count up.
    parts: usize,
    /// The kind and message id of the last part, while more text may join it.
    open: Option<(TextKind, Option<String>)>,
    rows: Vec<tool::ToolRow>,
    /// The index of each row, by its id.
    positions: HashMap<String, usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum TextKind {
    Markdown,
    Reasoning,
}

impl Translator {
    pub fn new(turn_id: String) -> Self {
        Self {
            turn_id,
            ..Self::default()
        }
    }

    /// Returns the actions for an event. `tools` are those that the session's clients provide.
    pub fn on_event(&mut self, event: Event, tools: &[ClientTool]) -> Vec<StateAction> {
        match event {
            Event::Notice(message) => vec![self.note(&message)],
            Event::Message(chunk) => {
                if self.anchor.is_none() {
                    self.anchor = message_id(&chunk);
                }
                self.chunk(TextKind::Markdown, &chunk)
            }
            Event::Thought(chunk) => self.chunk(TextKind::Reasoning, &chunk),
            Event::Tool(update) => self.report(update, tools),
            _ => Vec::new(),
        }
    }

    /// Returns the actions that add a chunk to the open part, or to a new one.
    fn chunk(&mut self, kind: TextKind, chunk: &ContentChunk) -> Vec<StateAction> {
        if let Some(blob) = Blob::of_block(&chunk.content) {
            let part = ResponsePart::ContentRef(blob.part());
            self.blobs.push(blob);
            return vec![self.part(part)];
        }
        let content = text_of(&chunk.content);
        let message = message_id(chunk);
        if content.is_empty() {
            return Vec::new();
        }
        let joins = self.open.as_ref().is_some_and(|(open_kind, open_message)| {
            *open_kind == kind && (message.is_none() || *open_message == message)
        });
        if !joins {
            self.parts += 1;
        }
        let turn_id = self.turn_id.clone();
        let part_id = format!("part-{}", self.parts);
        let mut actions = Vec::new();
        if !joins {
            let id = part_id.clone();
            let content = String::new();
            actions.push(self.part(match kind {
                TextKind::Markdown => ResponsePart::Markdown(MarkdownResponsePart { id, content }),
                TextKind::Reasoning => {
                    ResponsePart::Reasoning(ReasoningResponsePart { id, content })
                }
            }));
            self.open = Some((kind, message));
        }
        actions.push(match kind {
            TextKind::Markdown => StateAction::ChatDelta(ChatDeltaAction {
                turn_id,
                part_id,
                content,
                meta: None,
            }),
            TextKind::Reasoning => StateAction::ChatReasoning(ChatReasoningAction {
                turn_id,
                part_id,
                content,
                meta: None,
            }),
        });
        actions
    }

    /// Returns the action that adds a part, after which no text joins an earlier one.
    fn part(&mut self, part: ResponsePart) -> StateAction {
        self.open = None;
        let turn_id = self.turn_id.clone();
        StateAction::ChatResponsePart(ChatResponsePartAction {
            turn_id,
            part,
            meta: None,
        })
    }

    /// Returns the action that shows a notice of the host's own.
    pub fn note(&mut self, message: &str) -> StateAction {
        let note = SystemNotificationResponsePart {
            content: message.into(),
            meta: None,
        };
        self.part(ResponsePart::SystemNotification(note))
    }

    /// Returns the action that shows an elicitation.
    pub fn ask_input(&mut self, id: &str, params: &Value) -> StateAction {
        self.open = None;
        StateAction::ChatInputRequested(ChatInputRequestedAction {
            request: elicitation::ask(id, params),
        })
    }

    /// Returns the actions for the agent's answer to the prompt.
    pub fn end(&self, stop: &Stop, cut_turns: CutTurns, duration: i64) -> Vec<StateAction> {
        let turn_id = self.turn_id.clone();
        let mut actions = Vec::new();
        if let Some(usage) = &stop.usage {
            let usage = UsageInfo {
                input_tokens: usage.input_tokens,
                output_tokens: usage.output_tokens,
                cache_read_tokens: usage.cached_read_tokens,
                ..UsageInfo::default()
            };
            actions.push(StateAction::ChatUsage(ChatUsageAction {
                turn_id: turn_id.clone(),
                usage,
                meta: None,
            }));
        }

        let cut = match stop.reason {
            Some(StopReason::MaxTokens) => Some("the agent stopped at its limit of tokens"),
            Some(StopReason::MaxTurnRequests) => {
                Some("the agent stopped at its limit of requests for a turn")
            }
            Some(StopReason::Refusal) => Some("the agent refused to go on"),
            _ => None,
        };
        let end = match cut {
            Some(message) if cut_turns == CutTurns::Error => {
                self.fail(&stop.name, message, duration)
            }
            _ if stop.reason == Some(StopReason::Cancelled) => {
                StateAction::ChatTurnCancelled(ChatTurnCancelledAction {
                    turn_id,
                    duration,
                    meta: None,
                })
            }
            _ => self.complete_turn(duration),
        };
        actions.push(end);
        actions
    }

    pub fn complete_turn(&self, duration: i64) -> StateAction {
        let turn_id = self.turn_id.clone();
        StateAction::ChatTurnComplete(ChatTurnCompleteAction {
            turn_id,
            duration,
            meta: None,
        })
    }

    /// Returns the action that ends the turn with an error.
    pub fn fail(&self, kind: &str, message: &str, duration: i64) -> StateAction {
        let error = ErrorInfo {
            error_type: kind.into(),
            message: message.into(),
            stack: None,
            meta: None,
        };
        let turn_id = self.turn_id.clone();
        let part = ErrorResponsePart {
            error,
            resumable: None,
        };
        StateAction::ChatError(ChatErrorAction {
            turn_id,
            duration,
            part,
            meta: None,
        })
    }
}

fn message_id(chunk: &ContentChunk) -> Option<String> {
    chunk
        .message_id
        .as_ref()
        .map(ToString::to_string)
        .filter(|id| !id.trim().is_empty())
}

/// Returns the session's plan, as its `_meta` has it.
pub fn plan(entries: &[PlanEntry]) -> Value {
    let convert = |entry: &PlanEntry| {
        json!({
            "text": entry.content,
            "status": entry.status,
            "priority": entry.priority,
        })
    };
    entries.iter().map(convert).collect()
}
