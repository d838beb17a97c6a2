//! The Responses API.

use serde_json::{Value, json};

use super::{Dialect, Item, Reply, events, items, offers_tools, text_of};

pub const DIALECT: Dialect = Dialect {
    may_be_turn,
    read,
    stream,
    whole,
};

fn may_be_turn(request: &Value) -> bool {
    let mut input = items(&request["input"]).iter();
    let has_tools = offers_tools(request) || input.any(|item| item["type"] == "additional_tools");
    // A request for a title can carry the tools too, and then asks for a format.
    has_tools && request["text"]["format"]["type"] != "json_schema"
}

fn read(request: &Value) -> Vec<Item> {
    let item = |item: &Value| match item["type"].as_str() {
        Some("function_call_output" | "custom_tool_call_output") => {
            Some(Item::ToolResult(text_of(&item["output"])))
        }
        _ if item["role"] == "user" => Some(Item::UserMessage(text_of(&item["content"]))),
        _ => None,
    };
    items(&request["input"]).iter().filter_map(item).collect()
}

fn output(reply: &Reply) -> Value {
    match reply {
        Reply::Text(text) => json!({
            "type": "message", "id": "msg_scripted", "role": "assistant", "status": "completed",
            "content": [{ "type": "output_text", "text": text, "annotations": [] }],
        }),
        // This tool takes free text.
        Reply::Call(call) if call.arguments.is_string() => json!({
            "type": "custom_tool_call", "id": format!("ctc_{}", call.id), "call_id": call.id,
            "name": call.tool, "input": call.arguments, "status": "completed",
        }),
        Reply::Call(call) => json!({
            "type": "function_call", "id": format!("fc_{}", call.id), "call_id": call.id,
            "name": call.tool, "arguments": call.arguments.to_string(), "status": "completed",
        }),
    }
}

fn whole(reply: &Reply) -> Value {
    json!({
        "id": "resp_scripted", "object": "response", "created_at": 1, "model": "scripted",
        "status": "completed", "output": [output(reply)],
        "usage": { "input_tokens": 1, "output_tokens": 1, "total_tokens": 2 },
    })
}

fn stream(reply: &Reply) -> String {
    let mut opening = whole(reply);
    opening["status"] = "in_progress".into();
    opening["output"] = json!([]);
    let mut begun = output(reply);
    if matches!(reply, Reply::Text(_)) {
        begun["content"] = json!([]);
    }

    let mut all = vec![
        json!({ "type": "response.created", "response": opening }),
        json!({ "type": "response.output_item.added", "output_index": 0, "item": begun }),
    ];
    if let Reply::Text(text) = reply {
        all.push(json!({
            "type": "response.output_text.delta", "item_id": begun["id"], "output_index": 0,
            "content_index": 0, "delta": text,
        }));
    }
    let done = output(reply);
    all.push(json!({ "type": "response.output_item.done", "output_index": 0, "item": done }));
    all.push(json!({ "type": "response.completed", "response": whole(reply) }));

    for (number, event) in all.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events(all)
}
