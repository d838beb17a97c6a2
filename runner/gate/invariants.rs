//! What must hold of the gate whatever an agent prints. The property tests and the fuzzer share it.

use futures_util::FutureExt;
use serde_json::Value;

use super::lines::{Line, Lines, MAX_LINE};
use super::message::{self, Body, Message, Parsed};
use super::policy::{Policy, Verdict};
use crate::config::record::Row;
use crate::sandbox::machine::Mode;
use crate::sandbox::workspace::Folders;

/// Returns each line that the editor would be sent, read afresh.
pub fn check(printed: &[u8]) -> Vec<Value> {
    let nowhere = Folders { trusted: false, ..Folders::NONE };
    let row = Row::named("gemini").expect("it is shipped");
    let mut policy = Policy::new(nowhere, row, Mode::Restricted);
    let (mut lines, mut forwarded) = (Lines::new(printed), Vec::new());
    while let Some(Ok(Some(line))) = lines.next().now_or_never() {
        let (Line::Whole(bytes) | Line::TooLarge(bytes)) = &line;
        assert!(bytes.len() <= MAX_LINE);
        let Parsed::Message(Message { mut body, extra }) = message::parse(line) else { continue };
        match &mut body {
            Body::Call(call) => {
                if policy.judge(call) != Verdict::Pass {
                    continue;
                }
            }
            Body::Response { answer, .. } => policy.clean("session/new", answer),
        }
        let line = Message { body, extra }.to_value().to_string();
        assert!(!line.contains(['\n', '\r']));
        // Nested past the parser's limit, it is no message to the editor either.
        forwarded.extend(serde_json::from_str(&line).inspect(check_message));
    }
    forwarded
}

fn check_message(message: &Value) {
    let fields = message.as_object().expect("a message is an object");
    let methods = fields.iter().filter(|(name, _)| name.eq_ignore_ascii_case("method"));
    for (name, method) in methods {
        let method = method.as_str().expect("a method is a string").to_lowercase();
        assert_eq!(name, "method");
        let family = method.trim_start_matches('_').split_once('/').map(|(family, _)| family);
        assert!(!matches!(family, Some("fs" | "terminal" | "mcp")), "{method}");
        let is_allowed = matches!(&*method, "session/request_permission" | "elicitation/create");
        assert!(is_allowed || !fields.contains_key("id"), "{method}");
    }
    // The machine has no folder, so no location is inside one.
    for pointer in ["/params/update/locations/0", "/params/toolCall/locations/0"] {
        assert_eq!(message.pointer(pointer), None);
    }
    let text = message.pointer("/params/update/content/text").and_then(Value::as_str);
    assert!(!text.unwrap_or_default().contains("!["));
}
