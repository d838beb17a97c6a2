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
pub use tool::ClientTool;

use crate::config::record::CutTurns;
use crate::session::acp::{ContentChunk, PlanEntry, StopReason};
use crate::session::{Event, Stop, text_of};

/// Follows one turn.
#[derive(Default)]
pub struct Translator {
    pub turn_id: String,
    /// The first id that the agent gave a message of its own. It finds the turn again in a replay.
    pub anchor: Option<String>,
    /// What the actions so far name by address.
    pub blobs: Vec<Blob>,
    parts: usize,
    /// The kind and message id of the last part, while more text may join it.
    open: Option<(Text, Option<String>)>,
    rows: Vec<tool::Row>,
    /// The index of each row, by its id.
    positions: HashMap<String, usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Text {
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

    /// `tools` are those that the session's clients provide.
    pub fn hear(&mut self, event: Event, tools: &[ClientTool]) -> Vec<StateAction> {
        match event {
            Event::Notice(words) => vec![self.note(&words)],
            Event::Message(chunk) => {
                self.anchor = self.anchor.take().or_else(|| message_id(&chunk));
                self.chunk(Text::Markdown, &chunk)
            }
            Event::Thought(chunk) => self.chunk(Text::Reasoning, &chunk),
            Event::Tool(update) => self.report(update, tools),
            _ => Vec::new(),
        }
    }

    fn chunk(&mut self, kind: Text, chunk: &ContentChunk) -> Vec<StateAction> {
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
        self.parts += usize::from(!joins);
        let turn_id = self.turn_id.clone();
        let part_id = format!("part-{}", self.parts);
        let mut actions = Vec::new();
        if !joins {
            let id = part_id.clone();
            let content = String::new();
            actions.push(self.part(match kind {
                Text::Markdown => ResponsePart::Markdown(MarkdownResponsePart { id, content }),
                Text::Reasoning => ResponsePart::Reasoning(ReasoningResponsePart { id, content }),
            }));
            self.open = Some((kind, message));
        }
        actions.push(match kind {
            Text::Markdown => StateAction::ChatDelta(ChatDeltaAction {
                turn_id,
                part_id,
                content,
                meta: None,
            }),
            Text::Reasoning => StateAction::ChatReasoning(ChatReasoningAction {
                turn_id,
                part_id,
                content,
                meta: None,
            }),
        });
        actions
    }

    fn part(&mut self, part: ResponsePart) -> StateAction {
        self.open = None;
        let turn_id = self.turn_id.clone();
        StateAction::ChatResponsePart(ChatResponsePartAction {
            turn_id,
            part,
            meta: None,
        })
    }

    /// Words of the host's own.
    pub fn note(&mut self, words: &str) -> StateAction {
        let note = SystemNotificationResponsePart {
            content: words.into(),
            meta: None,
        };
        self.part(ResponsePart::SystemNotification(note))
    }

    pub fn ask_input(&mut self, id: &str, params: &Value) -> StateAction {
        self.open = None;
        StateAction::ChatInputRequested(ChatInputRequestedAction {
            request: elicitation::ask(id, params),
        })
    }

    /// The actions for the agent's answer to the prompt.
    pub fn end(&self, stop: &Stop, cut_turns: CutTurns, duration: i64) -> Vec<StateAction> {
        let turn_id = self.turn_id.clone();
        let usage = stop.usage.as_ref().map(|usage| {
            let usage = UsageInfo {
                input_tokens: usage.input_tokens,
                output_tokens: usage.output_tokens,
                cache_read_tokens: usage.cached_read_tokens,
                ..UsageInfo::default()
            };
            StateAction::ChatUsage(ChatUsageAction {
                turn_id: turn_id.clone(),
                usage,
                meta: None,
            })
        });
        let cut = match stop.reason {
            Some(StopReason::MaxTokens) => Some("the agent stopped at its limit of tokens"),
            Some(StopReason::MaxTurnRequests) => {
                Some("the agent stopped at its limit of requests for a turn")
            }
            Some(StopReason::Refusal) => Some("the agent refused to go on"),
            _ => None,
        };
        let end = match cut {
            Some(words) if cut_turns == CutTurns::Error => self.fail(&stop.name, words, duration),
            _ if stop.reason == Some(StopReason::Cancelled) => {
                StateAction::ChatTurnCancelled(ChatTurnCancelledAction {
                    turn_id,
                    duration,
                    meta: None,
                })
            }
            _ => self.complete_turn(duration),
        };
        usage.into_iter().chain([end]).collect()
    }

    pub fn complete_turn(&self, duration: i64) -> StateAction {
        let turn_id = self.turn_id.clone();
        StateAction::ChatTurnComplete(ChatTurnCompleteAction {
            turn_id,
            duration,
            meta: None,
        })
    }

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

/// The session's plan, as its `_meta` has it.
pub fn plan(entries: &[PlanEntry]) -> Value {
    let entry = |it: &PlanEntry| {
        json!({
            "text": it.content,
            "status": it.status,
            "priority": it.priority,
        })
    };
    entries.iter().map(entry).collect()
}
