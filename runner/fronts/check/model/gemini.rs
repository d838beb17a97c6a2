//! The Gemini API.

use serde_json::{Value, json};

use super::{Dialect, Item, Reply, events, items, text_of};

pub const DIALECT: Dialect = Dialect {
    read,
    stream: |reply| events([whole(reply)]),
    whole,
};

fn read(request: &Value) -> Option<Vec<Item>> {
    items(&request["tools"]).first()?;
    let parts = items(&request["contents"])
        .iter()
        .filter(|content| content["role"] == "user")
        .flat_map(|content| items(&content["parts"]));
    let item = |part: &Value| match part.get("functionResponse") {
        Some(result) => Item::ToolResult(text_of(&result["response"])),
        None => Item::Said(text_of(&part["text"])),
    };
    Some(parts.map(item).collect())
}

fn whole(reply: &Reply) -> Value {
    let part = match reply {
        Reply::Text(text) => json!({ "text": text }),
        Reply::Call {
            id,
            tool,
            arguments,
        } => {
            json!({ "functionCall": { "id": id, "name": tool, "args": arguments } })
        }
    };
    json!({
        "candidates": [{
            "index": 0,
            "content": { "role": "model", "parts": [part] },
            "finishReason": "STOP",
        }],
        "usageMetadata": { "promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2 },
    })
}
