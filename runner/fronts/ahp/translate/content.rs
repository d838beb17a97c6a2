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

/// Changed lines are not counted in a larger file, since that takes quadratic time.
const MAX_COUNTED: usize = 256 << 10;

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
        call.edits().for_each(|edit| _ = counted(edit));
    }
}

fn counted(edit: &Edit) -> Option<&Diff> {
    (edit.old.as_ref().map_or(0, String::len) + edit.new.len() <= MAX_COUNTED).then(|| edit.diff())
}

/// The base64 and the media type of a block that is not text.
fn binary(block: &ContentBlock) -> Option<(&str, &str)> {
    match block {
        ContentBlock::Image(image) => Some((&image.data, &image.mime_type)),
        ContentBlock::Audio(audio) => Some((&audio.data, &audio.mime_type)),
        ContentBlock::Resource(it)
            if let EmbeddedResourceResource::BlobResourceContents(file) = &it.resource =>
        {
            Some((
                &file.blob,
                file.mime_type
                    .as_deref()
                    .unwrap_or("application/octet-stream"),
            ))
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
    let diff = counted(edit).map(|diff| FileEditDiffStats {
        added: diff.additions.try_into().ok(),
        removed: diff.deletions.try_into().ok(),
    });
    Some(FileEdit {
        before: edit.old.as_deref().map(&mut side),
        after: Some(side(&edit.new)),
        diff,
    })
}

/// A tool call's content as AHP has it.
pub(super) fn shown(call: &ToolCall, blobs: &mut Vec<Blob>) -> Vec<ToolResultContent> {
    let convert = |item: &ToolContent| match item {
        ToolContent::Edit(change) => edit(change, blobs).map(
            |FileEdit {
                 before,
                 after,
                 diff,
             }| {
                ToolResultContent::FileEdit(ToolResultFileEditContent {
                    before,
                    after,
                    diff,
                })
            },
        ),
        ToolContent::Block(block) if let Some((data, kind)) = binary(block) => {
            let embedded = ToolResultEmbeddedResourceContent {
                data: data.into(),
                content_type: kind.into(),
            };
            Some(ToolResultContent::EmbeddedResource(embedded))
        }
        ToolContent::Block(block) => Some(text_of(block))
            .filter(|text| !text.is_empty())
            .map(|text| ToolResultContent::Text(ToolResultTextContent { text })),
    };
    call.content.iter().filter_map(convert).collect()
}

/// The result of a call that the agent reported as over.
pub(super) fn result_of(call: &ToolCall, blobs: &mut Vec<Blob>) -> ToolCallResult {
    let mut content = shown(call, blobs);
    if content.is_empty() && !call.output.is_null() {
        let text = call
            .output
            .as_str()
            .map_or_else(|| call.output.to_string(), str::to_owned);
        content.push(ToolResultContent::Text(ToolResultTextContent { text }));
    }
    let said = content.iter().find_map(|item| match item {
        ToolResultContent::Text(said) => Some(said.text.as_str()),
        _ => None,
    });
    let error = (call.status == ToolCallStatus::Failed).then(|| said.unwrap_or("the tool failed"));
    let result = outcome(title_of(call), error);
    ToolCallResult {
        content: Some(content),
        ..result
    }
}

/// A result with no content, which is a success unless it has an error.
pub(super) fn outcome(words: &str, error: Option<&str>) -> ToolCallResult {
    ToolCallResult {
        success: error.is_none(),
        past_tense_message: words.into(),
        error: error.map(|message| json!({ "message": message })),
        content: None,
        structured_content: None,
    }
}

/// A client's result as MCP's, with everything that it sent.
pub fn for_mcp(result: &ToolCallCompletedState) -> Value {
    let text = |text: &str| json!({ "type": "text", "text": text });
    let mut content = Vec::new();
    for (index, entry) in result.content.iter().flatten().enumerate() {
        content.push(match entry {
            ToolResultContent::Text(said) => text(&said.text),
            ToolResultContent::EmbeddedResource(it) => {
                json!(embedded(
                    &format!("client-result:/{index}"),
                    &it.data,
                    &it.content_type
                ))
            }
            ToolResultContent::Resource(it) => json!({
                "type": "resource_link", "uri": it.uri, "name": it.uri, "mimeType": it.content_type,
            }),
            other => text(&json!(other).to_string()),
        });
    }
    if let Some(error) = &result.error {
        content.push(
            error["message"]
                .as_str()
                .map_or_else(|| text(&error.to_string()), text),
        );
    }
    let mut answer = json!({ "content": content, "isError": !result.success });
    // Some agents refuse a null here.
    if let Some(structured) = &result.structured_content {
        answer["structuredContent"] = json!(structured);
    }
    answer
}

/// Base64 as a block, which ACP and MCP spell alike.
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

/// A message as an ACP prompt, and the labels of the attachments that the agent cannot take.
/// `takes` says whether it has one of ACP's `promptCapabilities`.
pub fn prompt_of(
    message: &Message,
    takes: impl Fn(&str) -> bool,
) -> (Vec<ContentBlock>, Vec<String>) {
    let text = |text: &str| ContentBlock::from(text);
    let mut blocks = vec![text(&message.text)];
    let mut left_out = Vec::new();
    for attachment in message.attachments.iter().flatten() {
        match attachment {
            MessageAttachment::Simple(it) => {
                blocks.extend(it.model_representation.as_deref().map(text));
            }
            MessageAttachment::Resource(it) => {
                blocks.push(ContentBlock::ResourceLink(ResourceLink::new(
                    &it.label, &it.uri,
                )));
                if let Some(selection) = &it.selection {
                    let [first, last] = [&selection.range.start, &selection.range.end]
                        .map(|position| position.line.saturating_add(1));
                    blocks.push(text(&format!(
                        "Selected in {}: lines {first}-{last}",
                        it.label
                    )));
                }
            }
            MessageAttachment::EmbeddedResource(it) => {
                let uri = format!("attachment:/{}", blocks.len());
                let block = embedded(&uri, &it.data, &it.content_type);
                let needs = match block {
                    ContentBlock::Image(_) => "image",
                    ContentBlock::Audio(_) => "audio",
                    _ => "embeddedContext",
                };
                if takes(needs) {
                    blocks.push(block);
                } else if binary(&block).is_none() {
                    let words = text_of(&block);
                    blocks.push(text(&format!("{}:\n{words}", it.label)));
                } else {
                    left_out.push(it.label.clone());
                }
            }
            other => left_out.push(
                json!(other)["label"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned(),
            ),
        }
    }
    (blocks, left_out)
}
