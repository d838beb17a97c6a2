//! The Responses API.

use serde_json::{Value, json};

use super::{Dialect, Item, Reply, events, items, text_of};

pub const DIALECT: Dialect = Dialect {
    read,
    stream,
    whole,
};

fn read(request: &Value) -> Option<Vec<Item>> {
    let input = items(&request["input"]);
    let has_tools = !items(&request["tools"]).is_empty()
        || input.iter().any(|item| item["type"] == "additional_tools");
    // A request for a title can carry the tools too, and then asks for a format.
    let is_turn = has_tools && request["text"]["format"]["type"] != "json_schema";
    let item = |item: &Value| match item["type"].as_str() {
        Some("function_call_output" | "custom_tool_call_output") => {
            Some(Item::ToolResult(text_of(&item["output"])))
        }
        _ => (item["role"] == "user").then(|| Item::Said(text_of(&item["content"]))),
    };
    is_turn.then(|| input.iter().filter_map(item).collect())
}

fn output(reply: &Reply) -> Value {
    match reply {
        Reply::Text(text) => json!({
            "type": "message", "id": "msg_scripted", "role": "assistant", "status": "completed",
            "content": [{ "type": "output_text", "text": text, "annotations": [] }],
        }),
        // A tool that takes free text.
        Reply::Call {
            id,
            tool,
            arguments: Value::String(input),
        } => json!({
            "type": "custom_tool_call", "id": format!("ctc_{id}"), "call_id": id, "name": tool,
            "input": input, "status": "completed",
        }),
        Reply::Call {
            id,
            tool,
            arguments,
        } => json!({
            "type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": tool,
            "arguments": arguments.to_string(), "status": "completed",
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
    let mut begun = output(reply);
    (opening["status"], opening["output"]) = ("in_progress".into(), json!([]));
    let delta = match reply {
        Reply::Text(text) => {
            begun["content"] = json!([]);
            Some(json!({
                "type": "response.output_text.delta", "item_id": begun["id"], "output_index": 0,
                "content_index": 0, "delta": text,
            }))
        }
        Reply::Call { .. } => None,
    };
    let before = [
        json!({ "type": "response.created", "response": opening }),
        json!({ "type": "response.output_item.added", "output_index": 0, "item": begun }),
    ];
    let after = [
        json!({ "type": "response.output_item.done", "output_index": 0, "item": output(reply) }),
        json!({ "type": "response.completed", "response": whole(reply) }),
    ];
    let numbered = before
        .into_iter()
        .chain(delta)
        .chain(after)
        .zip(0..)
        .map(|(mut event, at)| {
            event["sequence_number"] = at.into();
            event
        });
    events(numbered)
}
