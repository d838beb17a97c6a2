//! Anthropic's messages API.

use serde_json::{Value, json};

use super::{Dialect, Item, Reply, ToolCall, events, items, offers_tools, text_of};

pub const DIALECT: Dialect = Dialect {
    may_be_turn: offers_tools,
    read,
    stream,
    whole,
};

fn read(request: &Value) -> Vec<Item> {
    let mut conversation = Vec::new();
    for message in items(&request["messages"]) {
        if message["role"] != "user" {
            continue;
        }
        let blocks = match &message["content"] {
            Value::Array(blocks) => blocks.as_slice(),
            single => std::slice::from_ref(single),
        };
        conversation.extend(blocks.iter().map(item_of));
    }
    conversation
}

fn item_of(block: &Value) -> Item {
    match block["type"].as_str() {
        Some("tool_result") => Item::ToolResult(text_of(&block["content"])),
        _ => Item::UserMessage(text_of(block)),
    }
}

fn tool_use(call: &ToolCall, input: &Value) -> Value {
    json!({ "type": "tool_use", "id": call.id, "name": call.tool, "input": input })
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
        Reply::Call(call) => message(&[tool_use(call, &call.arguments)], Some("tool_use")),
    }
}

fn stream(reply: &Reply) -> String {
    let (block, delta) = match reply {
        Reply::Text(text) => (
            json!({ "type": "text", "text": "" }),
            json!({ "type": "text_delta", "text": text }),
        ),
        Reply::Call(call) => (
            tool_use(call, &json!({})),
            json!({ "type": "input_json_delta", "partial_json": call.arguments.to_string() }),
        ),
    };
    let ending = json!({ "stop_reason": whole(reply)["stop_reason"], "stop_sequence": null });
    // Clients join messages that share an id.
    let mut opening = message(&[], None);
    if let Reply::Call(call) = reply {
        opening["id"] = format!("msg_{}", call.id).into();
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
