//! The chat completions API.

use serde_json::{Value, json};

use super::{Dialect, Item, Reply, events, items, text_of};

pub const DIALECT: Dialect = Dialect {
    read,
    stream,
    whole,
};

fn read(request: &Value) -> Option<Vec<Item>> {
    items(&request["tools"]).first()?;
    let item = |message: &Value| match message["role"].as_str()? {
        "user" => Some(Item::Said(text_of(&message["content"]))),
        "tool" => Some(Item::ToolResult(text_of(&message["content"]))),
        _ => None,
    };
    Some(
        items(&request["messages"])
            .iter()
            .filter_map(item)
            .collect(),
    )
}

/// The message, and why it ends.
fn message(reply: &Reply) -> (Value, &'static str) {
    match reply {
        Reply::Text(text) => (json!({ "role": "assistant", "content": text }), "stop"),
        Reply::Call {
            id,
            tool,
            arguments,
        } => {
            let function = json!({ "name": tool, "arguments": arguments.to_string() });
            let call = json!({ "index": 0, "id": id, "type": "function", "function": function });
            (
                json!({ "role": "assistant", "content": null, "tool_calls": [call] }),
                "tool_calls",
            )
        }
    }
}

fn completion(object: &str, choice: &Value) -> Value {
    json!({
        "id": "scripted",
        "object": object,
        "created": 1,
        "model": "scripted",
        "choices": [choice],
    })
}

fn with_usage(mut completion: Value) -> Value {
    completion["usage"] = json!({ "prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2 });
    completion
}

fn stream(reply: &Reply) -> String {
    let (delta, reason) = message(reply);
    let chunk = |choice| completion("chat.completion.chunk", &choice);
    events([
        chunk(json!({ "index": 0, "delta": delta, "finish_reason": null })),
        with_usage(chunk(
            json!({ "index": 0, "delta": {}, "finish_reason": reason }),
        )),
    ]) + "data: [DONE]\n\n"
}

fn whole(reply: &Reply) -> Value {
    let (message, reason) = message(reply);
    let choice = json!({ "index": 0, "message": message, "finish_reason": reason });
    with_usage(completion("chat.completion", &choice))
}
