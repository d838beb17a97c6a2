//! Content between its three spellings: ACP's, AHP's and MCP's.

use ahp_types::state::{Message, MessageAttachment, ToolCallResult, ToolResultContent};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use crate::base::digest;
use crate::session::items;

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
        Self { uri, bytes, content_type: content_type.to_owned() }
    }

    pub(super) fn of_block(block: &Value) -> Option<Self> {
        let (data, content_type) = binary(block)?;
        Some(Self::new(BASE64_STANDARD.decode(data).ok()?, content_type))
    }

    pub(super) fn reference(&self) -> Value {
        json!({ "uri": self.uri, "sizeHint": self.bytes.len(), "contentType": self.content_type })
    }
}

/// The base64 and the media type of an ACP block that is not text.
fn binary(block: &Value) -> Option<(&str, &str)> {
    let inner = block.get("resource").unwrap_or(block);
    let data = inner["data"].as_str().or(inner["blob"].as_str())?;
    Some((data, inner["mimeType"].as_str().unwrap_or("application/octet-stream")))
}

pub fn text_of(block: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match block["type"].as_str() {
        Some("resource_link") => format!("[{}]({})", text(&block["name"]), text(&block["uri"])),
        Some("resource") => text(&block["resource"]["text"]),
        _ => text(&block["text"]),
    }
}

pub(super) fn title_of(report: &Value) -> &str {
    report["title"].as_str().or(report["name"].as_str()).unwrap_or("Tool")
}

/// An entry of a tool call's content as a file edit, if it is a diff.
pub(super) fn edit(entry: &Value, blobs: &mut Vec<Blob>) -> Option<Value> {
    let (before, after) = (entry["oldText"].as_str(), entry["newText"].as_str()?);
    let uri = url::Url::from_file_path(entry["path"].as_str()?).ok()?;
    let mut side = |text: &str| {
        let blob = Blob::new(text.into(), "text/plain");
        let side = json!({ "uri": uri.as_str(), "content": blob.reference() });
        blobs.push(blob);
        side
    };
    let mut edit = json!({ "before": before.map(&mut side), "after": side(after) });
    let before = before.unwrap_or_default();
    if before.len() + after.len() <= MAX_COUNTED {
        let diff = TextDiff::from_lines(before, after);
        let count = |tag| diff.iter_all_changes().filter(|change| change.tag() == tag).count();
        edit["diff"] =
            json!({ "added": count(ChangeTag::Insert), "removed": count(ChangeTag::Delete) });
    }
    Some(edit)
}

/// A tool call's content as AHP has it.
pub(super) fn shown(content: &Value, blobs: &mut Vec<Blob>) -> Vec<Value> {
    let mut shown = Vec::new();
    for entry in items(content) {
        let text = text_of(&entry["content"]);
        if let Some(mut edit) = edit(entry, blobs) {
            edit["type"] = "fileEdit".into();
            shown.push(edit);
        } else if let Some((data, kind)) = binary(&entry["content"]) {
            shown.push(json!({ "type": "embeddedResource", "data": data, "contentType": kind }));
        } else if !text.is_empty() {
            shown.push(json!({ "type": "text", "text": text }));
        }
    }
    shown
}

/// The result of a call that the agent reported as over.
pub(super) fn result_of(report: &Value, blobs: &mut Vec<Blob>) -> Value {
    let mut content = shown(&report["content"], blobs);
    let output = &report["rawOutput"];
    if content.is_empty() && !output.is_null() {
        let text = output.as_str().map_or_else(|| output.to_string(), str::to_owned);
        content.push(json!({ "type": "text", "text": text }));
    }
    let has_failed = report["status"] == "failed";
    let said = content.iter().find_map(|block| block["text"].as_str());
    let error = has_failed.then(|| json!({ "message": said.unwrap_or("the tool failed") }));
    json!({
        "success": !has_failed,
        "pastTenseMessage": title_of(report),
        "error": error,
        "content": content,
    })
}

/// A client's result as MCP's, with everything that it sent.
pub fn for_mcp(result: &ToolCallResult) -> Value {
    let text = |text: &str| json!({ "type": "text", "text": text });
    let mut content = Vec::new();
    for (index, entry) in result.content.iter().flatten().enumerate() {
        content.push(match entry {
            ToolResultContent::Text(said) => text(&said.text),
            ToolResultContent::EmbeddedResource(it) => {
                embedded(&format!("client-result:/{index}"), &it.data, &it.content_type)
            }
            ToolResultContent::Resource(it) => json!({
                "type": "resource_link", "uri": it.uri, "name": it.uri, "mimeType": it.content_type,
            }),
            other => text(&json!(other).to_string()),
        });
    }
    if let Some(error) = &result.error {
        content.push(error["message"].as_str().map_or_else(|| text(&error.to_string()), text));
    }
    let mut answer = json!({ "content": content, "isError": !result.success });
    // Some agents refuse a null here.
    if let Some(structured) = &result.structured_content {
        answer["structuredContent"] = json!(structured);
    }
    answer
}

/// Base64 as a block, which ACP and MCP spell alike.
fn embedded(uri: &str, data: &str, content_type: &str) -> Value {
    if let Some((kind @ ("image" | "audio"), _)) = content_type.split_once('/') {
        return json!({ "type": kind, "data": data, "mimeType": content_type });
    }
    let mut resource = json!({ "uri": uri, "mimeType": content_type });
    match BASE64_STANDARD.decode(data).ok().and_then(|bytes| String::from_utf8(bytes).ok()) {
        Some(text) => resource["text"] = text.into(),
        None => resource["blob"] = data.into(),
    }
    json!({ "type": "resource", "resource": resource })
}

/// A message as an ACP prompt, and the labels of the attachments that the agent cannot take.
/// `takes` says whether it has one of ACP's `promptCapabilities`.
pub fn prompt_of(message: &Message, takes: impl Fn(&str) -> bool) -> (Vec<Value>, Vec<String>) {
    let text = |text: &str| json!({ "type": "text", "text": text });
    let (mut blocks, mut left_out) = (vec![text(&message.text)], Vec::new());
    for attachment in message.attachments.iter().flatten() {
        match attachment {
            MessageAttachment::Simple(it) => {
                blocks.extend(it.model_representation.as_deref().map(text));
            }
            MessageAttachment::Resource(it) => {
                blocks.push(json!({ "type": "resource_link", "uri": it.uri, "name": it.label }));
                if let Some(selection) = &it.selection {
                    let [first, last] = [&selection.range.start, &selection.range.end]
                        .map(|position| position.line.saturating_add(1));
                    blocks.push(text(&format!("Selected in {}: lines {first}-{last}", it.label)));
                }
            }
            MessageAttachment::EmbeddedResource(it) => {
                let uri = format!("attachment:/{}", blocks.len());
                let block = embedded(&uri, &it.data, &it.content_type);
                let kind = block["type"].as_str().filter(|kind| *kind != "resource");
                if takes(kind.unwrap_or("embeddedContext")) {
                    blocks.push(block);
                } else if let Some(words) = block["resource"]["text"].as_str() {
                    blocks.push(text(&format!("{}:\n{words}", it.label)));
                } else {
                    left_out.push(it.label.clone());
                }
            }
            other => left_out.push(json!(other)["label"].as_str().unwrap_or_default().to_owned()),
        }
    }
    (blocks, left_out)
}
