//! The chat completions API.

use serde_json::{Value, json};

use super::{Dialect, Item, Reply, events, items, offers_tools, text_of};

pub const DIALECT: Dialect = Dialect {
    may_be_turn: offers_tools,
    read,
    stream,
    whole,
};

fn read(request: &Value) -> Vec<Item> {
    let item = |message: &Value| match message["role"].as_str()? {
        "user" => Some(Item::UserMessage(text_of(&message["content"]))),
        "tool" => Some(Item::ToolResult(text_of(&message["content"]))),
        _ => None,
    };
    let messages = items(&request["messages"]);
    messages.iter().filter_map(item).collect()
}

/// Returns the message, and why it ends.
fn message(reply: &Reply) -> (Value, &'static str) {
    match reply {
        Reply::Text(text) => (json!({ "role": "assistant", "content": text }), "stop"),
        Reply::Call(call) => {
            let function = json!({ "name": call.tool, "arguments": call.arguments.to_string() });
            let calls = json!([{
                "index": 0, "id": call.id, "type": "function", "function": function,
            }]);
            let message = json!({ "role": "assistant", "content": null, "tool_calls": calls });
            (message, "tool_calls")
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
    let first = chunk(json!({ "index": 0, "delta": delta, "finish_reason": null }));
    let last = chunk(json!({ "index": 0, "delta": {}, "finish_reason": reason }));
    events([first, with_usage(last)]) + "data: [DONE]\n\n"
}

fn whole(reply: &Reply) -> Value {
    let (message, reason) = message(reply);
    let choice = json!({ "index": 0, "message": message, "finish_reason": reason });
    with_usage(completion("chat.completion", &choice))
}
