//! Merges an agent's reports of each tool call.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use agent_client_protocol_schema::v1::{
    ContentBlock, ToolCallContent, ToolCallStatus, ToolCallUpdate, ToolKind,
};
use serde_json::Value;

use crate::base::diff::Diff;
use crate::gate::OWN_META;

/// Past either limit, a turn's oldest call is forgotten.
const MAX_CALLS: usize = 16_384;
const MAX_BYTES: usize = 64 << 20;
/// A call that is over keeps this much of each name.
const MAX_KEPT_NAME: usize = 1024;

/// All that has been reported of one call. It is cheap to clone.
#[derive(Debug, Clone, Default)]
pub struct ToolCall {
    pub id: String,
    pub title: Option<String>,
    pub name: Option<String>,
    pub kind: Option<ToolKind>,
    pub status: ToolCallStatus,
    pub content: Arc<[ToolContent]>,
    /// The first of its locations.
    pub path: Option<PathBuf>,
    pub input: Arc<Value>,
    pub output: Arc<Value>,
    pub meta: Arc<Value>,
}

/// One item of a call's content.
#[derive(Debug)]
pub enum ToolContent {
    Block(Box<ContentBlock>),
    Edit(Edit),
}

/// A call's change to one file.
#[derive(Debug)]
pub struct Edit {
    pub path: PathBuf,
    /// The text before it. A new file has none.
    pub old: Option<String>,
    pub new: String,
    diff: OnceLock<Diff>,
}

/// A call after one more report.
#[derive(Debug)]
pub struct ToolUpdate {
    pub call: ToolCall,
    /// Whether an earlier report had ended it.
    pub was_over: bool,
    pub has_new_content: bool,
    pub has_new_title_or_input: bool,
}

/// The calls of one turn.
#[derive(Default)]
pub struct ToolCalls {
    /// Each call by its id, with the size of its largest report.
    by_id: HashMap<String, (ToolCall, usize)>,
    order: VecDeque<String>,
    bytes: usize,
}

impl ToolCall {
    pub fn is_over(&self) -> bool {
        matches!(
            self.status,
            ToolCallStatus::Completed | ToolCallStatus::Failed
        )
    }

    /// Returns whether it stands for a question of the runner's own.
    pub fn is_ours(&self) -> bool {
        self.meta[OWN_META].is_object()
    }

    pub fn edits(&self) -> impl Iterator<Item = &Edit> {
        self.content.iter().filter_map(|item| match item {
            ToolContent::Edit(edit) => Some(edit),
            ToolContent::Block(_) => None,
        })
    }

    /// Returns what is worth keeping of a call that is over.
    pub fn summary(&self) -> Self {
        let short = |text: &String| text[..text.floor_char_boundary(MAX_KEPT_NAME)].to_owned();
        Self {
            id: self.id.clone(),
            title: self.title.as_ref().map(short),
            name: self.name.as_ref().map(short),
            kind: self.kind,
            status: self.status,
            ..Self::default()
        }
    }
}

impl Edit {
    /// Returns the difference between the two texts. The first call works it out, which may take a
    /// second.
    pub fn diff(&self) -> &Diff {
        self.diff
            .get_or_init(|| Diff::between(self.old.as_deref().unwrap_or_default(), &self.new))
    }
}

impl ToolContent {
    fn of(item: ToolCallContent) -> Option<Self> {
        match item {
            ToolCallContent::Content(block) => Some(Self::Block(block.content.into())),
            ToolCallContent::Diff(diff) => Some(Self::Edit(Edit {
                path: diff.path,
                old: diff.old_text,
                new: diff.new_text,
                diff: OnceLock::new(),
            })),
            _ => None,
        }
    }
}

impl ToolCalls {
    /// Forgets the oldest calls until the rest are within both limits.
    fn evict(&mut self) {
        while (self.order.len() > MAX_CALLS || self.bytes > MAX_BYTES)
            && let Some(oldest) = self.order.pop_front()
        {
            if let Some((_, size)) = self.by_id.remove(&oldest) {
                self.bytes -= size;
            }
        }
    }

    /// Adds a report to its call, and returns the call as it now is. `size` is that of the message
    /// that held the report.
    pub fn merge(&mut self, report: ToolCallUpdate, size: usize) -> ToolUpdate {
        let id = report.tool_call_id.to_string();
        let fields = report.fields;
        let (mut call, size_before) = self.by_id.remove(&id).unwrap_or_else(|| {
            self.order.push_back(id.clone());
            (
                ToolCall {
                    id: id.clone(),
                    ..ToolCall::default()
                },
                0,
            )
        });
        let was_over = call.is_over();
        let has_new_content = fields.content.is_some();
        let has_new_title_or_input = fields.title.is_some() || fields.raw_input.is_some();

        call.title = fields.title.or(call.title);
        call.name = fields.name.or(call.name);
        call.kind = fields.kind.or(call.kind);
        call.status = fields.status.unwrap_or(call.status);
        if let Some(input) = fields.raw_input {
            call.input = Arc::new(input);
        }
        if let Some(output) = fields.raw_output {
            call.output = Arc::new(output);
        }
        if let Some(meta) = report.meta {
            call.meta = Arc::new(meta.into());
        }
        if let Some(locations) = fields.locations {
            call.path = locations.into_iter().next().map(|location| location.path);
        }
        if let Some(content) = fields.content {
            call.content = content.into_iter().filter_map(ToolContent::of).collect();
        }

        let (kept, kept_size) = if call.is_over() {
            (call.summary(), id.len())
        } else {
            (call.clone(), size.max(size_before))
        };
        self.bytes = self.bytes + kept_size - size_before;
        self.by_id.insert(id, (kept, kept_size));
        self.evict();
        ToolUpdate {
            call,
            was_over,
            has_new_content,
            has_new_title_or_input,
        }
    }
}
