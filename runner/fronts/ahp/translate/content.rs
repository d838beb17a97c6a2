//! Content between its three spellings: ACP's, AHP's and MCP's.

use ahp_types::state::{
    ContentRef, FileEdit, FileEditDiffStats, FileEditSide, Message, MessageAttachment,
    ResourceResponsePart, ToolCallCompletedState, ToolCallResult, ToolResultContent,
    ToolResultEmbeddedResourceContent, ToolResultFileEditContent, ToolResultTextContent,
};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::base::diff::Diff;
use crate::base::digest;
use crate::session::acp::{
    AudioContent, BlobResourceContents, ContentBlock, EmbeddedResource, EmbeddedResourceResource,
    ImageContent, ResourceLink, TextResourceContents, ToolCallStatus,
};
use crate::session::{Edit, Event, Permission, ToolCall, ToolContent, ToolUpdate, text_of};

/// The largest edit whose changed lines are counted, since that takes quadratic time.
const MAX_COUNTED_BYTES: usize = 256 << 10;

/// Bytes that a client fetches with `resourceRead`.
pub struct Blob {
    pub uri: String,
    pub bytes: Vec<u8>,
    pub content_type: String,
}

impl Blob {
    fn new(bytes: Vec<u8>, content_type: &str) -> Self {
        let uri = format!("acp-runner-content:/{}", digest::sha256(&bytes));
        Self {
            uri,
            bytes,
            content_type: content_type.to_owned(),
        }
    }

    /// Decodes a block that is not text.
    pub(super) fn of_block(block: &ContentBlock) -> Option<Self> {
        let (data, content_type) = binary(block)?;
        Some(Self::new(BASE64_STANDARD.decode(data).ok()?, content_type))
    }

    fn reference(&self) -> ContentRef {
        let size_hint = self.bytes.len().try_into().ok();
        let content_type = Some(self.content_type.clone());
        ContentRef {
            uri: self.uri.clone(),
            size_hint,
            content_type,
            nonce: None,
        }
    }

    /// Returns the part of a turn that points to this blob.
    pub(super) fn part(&self) -> ResourceResponsePart {
        let ContentRef {
            uri,
            size_hint,
            content_type,
            nonce,
        } = self.reference();
        ResourceResponsePart {
            uri,
            size_hint,
            content_type,
            nonce,
        }
    }
}

/// Works out an event's diffs, so that it need not be done with the host's state locked.
pub fn prepare(event: &Event) {
    if let Event::Tool(ToolUpdate { call, .. }) | Event::Permission(Permission { call, .. }) = event
    {
        for edit in call.edits() {
            diff_if_small(edit);
        }
    }
}

/// Returns an edit's diff, unless the file is too large. The edit keeps it for later calls.
fn diff_if_small(edit: &Edit) -> Option<&Diff> {
    let old_size = edit.old.as_ref().map_or(0, String::len);
    if old_size + edit.new.len() > MAX_COUNTED_BYTES {
        return None;
    }
    Some(edit.diff())
}

/// Returns the base64 and the media type of a block that is not text.
fn binary(block: &ContentBlock) -> Option<(&str, &str)> {
    match block {
        ContentBlock::Image(image) => Some((&image.data, &image.mime_type)),
        ContentBlock::Audio(audio) => Some((&audio.data, &audio.mime_type)),
        ContentBlock::Resource(embedded)
            if let EmbeddedResourceResource::BlobResourceContents(file) = &embedded.resource =>
        {
            let media_type = file.mime_type.as_deref();
            Some((&file.blob, media_type.unwrap_or("application/octet-stream")))
        }
        _ => None,
    }
}

pub(super) fn title_of(call: &ToolCall) -> &str {
    call.title
        .as_deref()
        .or(call.name.as_deref())
        .unwrap_or("Tool")
}

/// Converts an edit, and adds its two sides to `blobs`.
pub(super) fn edit(edit: &Edit, blobs: &mut Vec<Blob>) -> Option<FileEdit> {
    let uri = url::Url::from_file_path(&edit.path).ok()?;
    let mut side = |text: &str| {
        let blob = Blob::new(text.into(), "text/plain");
        let side = FileEditSide {
            uri: uri.to_string(),
            content: blob.reference(),
        };
        blobs.push(blob);
        side
    };
    let diff = diff_if_small(edit).map(|diff| FileEditDiffStats {
        added: diff.additions.try_into().ok(),
        removed: diff.deletions.try_into().ok(),
    });
    Some(FileEdit {
        before: edit.old.as_deref().map(&mut side),
        after: Some(side(&edit.new)),
        diff,
    })
}

/// Returns a tool call's content as AHP has it.
pub(super) fn tool_content(call: &ToolCall, blobs: &mut Vec<Blob>) -> Vec<ToolResultContent> {
    let convert = |item: &ToolContent| match item {
        ToolContent::Edit(change) => {
            let FileEdit {
                before,
                after,
                diff,
            } = edit(change, blobs)?;
            let content = ToolResultFileEditContent {
                before,
                after,
                diff,
            };
            Some(ToolResultContent::FileEdit(content))
        }
        ToolContent::Block(block) if let Some((data, kind)) = binary(block) => {
            let embedded = ToolResultEmbeddedResourceContent {
                data: data.into(),
                content_type: kind.into(),
            };
            Some(ToolResultContent::EmbeddedResource(embedded))
        }
        ToolContent::Block(block) => {
            let text = text_of(block);
            if text.is_empty() {
                return None;
            }
            Some(ToolResultContent::Text(ToolResultTextContent { text }))
        }
    };
    call.content.iter().filter_map(convert).collect()
}

/// Returns the result of a call that the agent reported as over.
pub(super) fn result_of(call: &ToolCall, blobs: &mut Vec<Blob>) -> ToolCallResult {
    let mut content = tool_content(call, blobs);
    if content.is_empty() && !call.output.is_null() {
        let text = match call.output.as_str() {
            Some(text) => text.to_owned(),
            None => call.output.to_string(),
        };
        content.push(ToolResultContent::Text(ToolResultTextContent { text }));
    }
    let first_text = content.iter().find_map(|item| match item {
        ToolResultContent::Text(item) => Some(item.text.as_str()),
        _ => None,
    });
    let error = match call.status {
        ToolCallStatus::Failed => Some(first_text.unwrap_or("the tool failed")),
        _ => None,
    };
    let result = outcome(title_of(call), error);
    ToolCallResult {
        content: Some(content),
        ..result
    }
}

/// Returns a result with no content, which is a success unless it has an error.
pub(super) fn outcome(summary: &str, error: Option<&str>) -> ToolCallResult {
    ToolCallResult {
        success: error.is_none(),
        past_tense_message: summary.into(),
        error: error.map(|message| json!({ "message": message })),
        content: None,
        structured_content: None,
    }
}

/// Returns a client's result as MCP's, with everything that it sent.
pub fn for_mcp(result: &ToolCallCompletedState) -> Value {
    let text = |text: &str| json!({ "type": "text", "text": text });
    let mut content = Vec::new();
    for (index, entry) in result.content.iter().flatten().enumerate() {
        content.push(match entry {
            ToolResultContent::Text(item) => text(&item.text),
            ToolResultContent::EmbeddedResource(item) => {
                let uri = format!("client-result:/{index}");
                json!(embedded(&uri, &item.data, &item.content_type))
            }
            ToolResultContent::Resource(item) => json!({
                "type": "resource_link",
                "uri": item.uri,
                "name": item.uri,
                "mimeType": item.content_type,
            }),
            other => text(&json!(other).to_string()),
        });
    }
    if let Some(error) = &result.error {
        content.push(match error["message"].as_str() {
            Some(message) => text(message),
            None => text(&error.to_string()),
        });
    }
    let mut answer = json!({ "content": content, "isError": !result.success });
    // Some agents refuse a null here.
    if let Some(structured) = &result.structured_content {
        answer["structuredContent"] = json!(structured);
    }
    answer
}

/// Returns base64 as a block, which ACP and MCP spell alike.
fn embedded(uri: &str, data: &str, content_type: &str) -> ContentBlock {
    let text = || String::from_utf8(BASE64_STANDARD.decode(data).ok()?).ok();
    let resource = match content_type.split_once('/') {
        Some(("image", _)) => return ContentBlock::Image(ImageContent::new(data, content_type)),
        Some(("audio", _)) => return ContentBlock::Audio(AudioContent::new(data, content_type)),
        _ if let Some(text) = text() => EmbeddedResourceResource::TextResourceContents(
            TextResourceContents::new(text, uri).mime_type(content_type),
        ),
        _ => EmbeddedResourceResource::BlobResourceContents(
            BlobResourceContents::new(data, uri).mime_type(content_type),
        ),
    };
    ContentBlock::Resource(EmbeddedResource::new(resource))
}

/// Returns a message as an ACP prompt, and the labels of the attachments that the agent cannot
/// take. `takes` says whether it has one of ACP's `promptCapabilities`.
pub fn prompt_of(
    message: &Message,
    takes: impl Fn(&str) -> bool,
) -> (Vec<ContentBlock>, Vec<String>) {
    let text = |text: &str| ContentBlock::from(text);
    let mut blocks = vec![text(&message.text)];
    let mut left_out = Vec::new();
    for attachment in message.attachments.iter().flatten() {
        match attachment {
            MessageAttachment::Simple(simple) => {
                if let Some(representation) = &simple.model_representation {
                    blocks.push(text(representation));
                }
            }
            MessageAttachment::Resource(resource) => {
                let label = &resource.label;
                let link = ResourceLink::new(label, &resource.uri);
                blocks.push(ContentBlock::ResourceLink(link));
                if let Some(selection) = &resource.selection {
                    let first = selection.range.start.line.saturating_add(1);
                    let last = selection.range.end.line.saturating_add(1);
                    blocks.push(text(&format!("Selected in {label}: lines {first}-{last}")));
                }
            }
            MessageAttachment::EmbeddedResource(resource) => {
                let uri = format!("attachment:/{}", blocks.len());
                let block = embedded(&uri, &resource.data, &resource.content_type);
                let needs = match block {
                    ContentBlock::Image(_) => "image",
                    ContentBlock::Audio(_) => "audio",
                    _ => "embeddedContext",
                };
                if takes(needs) {
                    blocks.push(block);
                } else if binary(&block).is_none() {
                    let content = text_of(&block);
                    blocks.push(text(&format!("{}:\n{content}", resource.label)));
                } else {
                    left_out.push(resource.label.clone());
                }
            }
            other => {
                let other = json!(other);
                let label = other["label"].as_str().unwrap_or_default();
                left_out.push(label.to_owned());
            }
        }
    }
    (blocks, left_out)
}
