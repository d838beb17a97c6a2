//! What must hold of the gate whatever an agent prints. The property tests and the fuzzer share it.

use serde_json::{Value, json};

use super::scripted::{Pipe, TestGate};
use crate::machine::Mode;

/// Checks the gate while an untrusted folder's agent prints these bytes in mid-turn and exits, and
/// a trusted folder's agent has a turn open under the same session id. Returns what the editor is
/// sent meanwhile.
pub fn check(printed: &[u8]) -> Vec<Value> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    runtime.expect("a runtime starts").block_on(async {
        let mut test_gate = TestGate::new();
        let mut editor = test_gate.editor(Mode::Restricted).await;
        let (mut bystander, own) = test_gate.open(&mut editor, true).await;
        let (mut suspect, alias) = test_gate.open(&mut editor, false).await;
        for (id, session) in [("bystander", &own), ("suspect", &alias)] {
            editor
                .call(
                    id,
                    "session/prompt",
                    json!({ "sessionId": session, "prompt": [] }),
                )
                .await;
        }
        let turn = bystander.expect("session/prompt").await;
        suspect.expect("session/prompt").await;

        let ((), received) = tokio::join!(
            suspect.print_and_exit(printed),
            until_lost(&mut editor, &alias)
        );
        for message in &received {
            check_message(message, &test_gate);
            assert_ne!(message["params"]["sessionId"], *own);
        }
        let answers = |id: &str| {
            received
                .iter()
                .filter(|message| message["id"] == id)
                .count()
        };
        assert_eq!(answers("suspect"), 1);
        assert_eq!(answers("bystander"), 0);

        bystander
            .answer(&turn, json!({ "stopReason": "end_turn" }))
            .await;
        assert_eq!(editor.next().await["id"], "bystander");
        drop(editor);
        bystander.expect("session/cancel").await;
        received
    })
}

/// Reads until the turn is answered and the session's machine is known to have ended.
async fn until_lost(editor: &mut Pipe, session: &str) -> Vec<Value> {
    let mut received = Vec::new();
    loop {
        let line = editor
            .input
            .next_line()
            .await
            .expect("it is UTF-8")
            .expect("the gate lives");
        // Nested past the parser's limit, it is no message to the editor either.
        let Ok(message) = line.parse::<Value>() else {
            continue;
        };
        if message["id"] == "probe" {
            return received;
        }
        if message["id"] == "suspect" {
            // The agent reads nothing, so only its end answers this.
            editor
                .call("probe", "_probe", json!({ "sessionId": session }))
                .await;
        }
        received.push(message);
    }
}

/// Checks that a message has no forbidden method, and no location outside the untrusted folder.
fn check_message(message: &Value, test_gate: &TestGate) {
    let fields = message.as_object().expect("a message is an object");
    let methods = fields
        .iter()
        .filter(|(name, _)| name.eq_ignore_ascii_case("method"));
    for (name, method) in methods {
        let method = method
            .as_str()
            .expect("a method is a string")
            .to_lowercase();
        assert_eq!(name, "method");
        let family = method
            .trim_start_matches('_')
            .split_once('/')
            .map(|(family, _)| family);
        assert!(
            !matches!(family, Some("fs" | "terminal" | "mcp")),
            "{method}"
        );
        let is_allowed = matches!(
            &*method,
            "session/request_permission" | "elicitation/create"
        );
        assert!(is_allowed || !fields.contains_key("id"), "{method}");
    }
    for pointer in [
        "/params/update/locations/0/path",
        "/params/toolCall/locations/0/path",
    ] {
        let path = message
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default();
        assert!(
            test_gate
                .untrusted
                .join(path)
                .starts_with(&test_gate.untrusted),
            "{path}"
        );
    }
}
