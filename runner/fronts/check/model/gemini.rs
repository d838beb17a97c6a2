//! The Gemini API.

use serde_json::{Value, json};

use super::{Dialect, Item, Reply, events, items, offers_tools, text_of};

pub const DIALECT: Dialect = Dialect {
    may_be_turn: offers_tools,
    read,
    stream: |reply| events([whole(reply)]),
    whole,
};

fn read(request: &Value) -> Vec<Item> {
    let parts = items(&request["contents"])
        .iter()
        .filter(|content| content["role"] == "user")
        .flat_map(|content| items(&content["parts"]));
    let item = |part: &Value| match part.get("functionResponse") {
        Some(result) => Item::ToolResult(text_of(&result["response"])),
        None => Item::UserMessage(text_of(&part["text"])),
    };
    parts.map(item).collect()
}

fn whole(reply: &Reply) -> Value {
    let part = match reply {
        Reply::Text(text) => json!({ "text": text }),
        Reply::Call(call) => {
            json!({ "functionCall": { "id": call.id, "name": call.tool, "args": call.arguments } })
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
