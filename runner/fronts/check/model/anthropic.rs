//! Anthropic's messages API.

use serde_json::{Value, json};

use super::{Dialect, Item, Reply, events, items, text_of};

pub const DIALECT: Dialect = Dialect {
    read,
    stream,
    whole,
};

fn read(request: &Value) -> Option<Vec<Item>> {
    items(&request["tools"]).first()?;
    let blocks = items(&request["messages"])
        .iter()
        .filter(|message| message["role"] == "user")
        .map(|message| &message["content"])
        .flat_map(|content| {
            content
                .as_array()
                .map_or(std::slice::from_ref(content), Vec::as_slice)
        });
    let item = |block: &Value| match block["type"].as_str() {
        Some("tool_result") => Item::ToolResult(text_of(&block["content"])),
        _ => Item::Said(text_of(block)),
    };
    Some(blocks.map(item).collect())
}

fn message(content: &[Value], stop_reason: Option<&str>) -> Value {
    json!({
        "id": "msg_scripted", "type": "message", "role": "assistant", "model": "scripted",
        "content": content, "stop_reason": stop_reason, "stop_sequence": null,
        "usage": { "input_tokens": 1, "output_tokens": 1 },
    })
}

fn whole(reply: &Reply) -> Value {
    match reply {
        Reply::Text(text) => message(&[json!({ "type": "text", "text": text })], Some("end_turn")),
        Reply::Call {
            id,
            tool,
            arguments,
        } => message(
            &[json!({ "type": "tool_use", "id": id, "name": tool, "input": arguments })],
            Some("tool_use"),
        ),
    }
}

fn stream(reply: &Reply) -> String {
    let (block, delta) = match reply {
        Reply::Text(text) => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": text }),
        ),
        Reply::Call {
            id,
            tool,
            arguments,
        } => (
            json!({ "type": "tool_use", "id": id, "name": tool, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": arguments.to_string() }),
        ),
    };
    let ending = json!({ "stop_reason": whole(reply)["stop_reason"], "stop_sequence": null });
    // Clients join messages that share an id.
    let mut opening = message(&[], None);
    if let Reply::Call { id, .. } = reply {
        opening["id"] = format!("msg_{id}").into();
    }
    events([
        json!({ "type": "message_start", "message": opening }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": ending, "usage": { "output_tokens": 1 } }),
        json!({ "type": "message_stop" }),
    ])
}
