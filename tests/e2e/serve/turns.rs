//! What a turn shows, how it ends, and who sees it.

use serde_json::json;

use super::ServedSession;
use super::client::{SESSION, said};
use crate::support::{assert_holds, write};

#[test]
fn each_stop_reason_has_its_ending() {
    for (cut_turns, cut_state) in [("error", "error"), ("complete", "complete")] {
        let mut served = ServedSession::new(&json!({ "cutTurns": cut_turns }));
        for (reason, state) in [
            ("end_turn", "complete"),
            ("cancelled", "cancelled"),
            ("max_tokens", cut_state),
            ("max_turn_requests", cut_state),
            ("refusal", cut_state),
        ] {
            let turn = served.client.turn(&format!(
                "await say('a'); await say('b'); turn.stopReason = '{reason}'"
            ));
            assert_eq!(turn["state"], json!(state), "{reason}");
            assert_eq!(said(&turn), "ab", "{reason}");
            if state == "error" {
                assert_eq!(
                    served.client.next("chat/error")["part"]["error"]["errorType"],
                    reason
                );
            }
        }
        served.client.verify();
    }
}

#[test]
fn a_failed_prompt_carries_the_stderr_tail_and_the_next_gets_a_new_machine() {
    let mut served = ServedSession::new(&json!({}));
    served
        .client
        .turn("fs.writeSync(2, 'last words'); process.exit(3)");
    let error = served.client.next("chat/error")["part"]["error"].take();
    assert_eq!(error["errorType"], "sendFailed");
    assert_holds(&error["message"], &["exited with code 3", "last words"]);
    assert_eq!(said(&served.client.turn("await say('back')")), "back");
    served.client.verify();
}

#[test]
fn a_plan_goes_to_the_session_and_draws_no_row() {
    let mut served = ServedSession::new(&json!({}));
    let turn = served.client.turn(
        "await update({ sessionUpdate: 'plan', \
         entries: [{ content: 'a', status: 'pending', priority: 'high' }] })",
    );
    assert_eq!(turn["responseParts"], json!([]));
    assert_eq!(
        served.client.state()["_meta"]["plan"],
        json!([{ "text": "a", "status": "pending", "priority": "high" }])
    );
    served.client.verify();
}

#[test]
fn thoughts_and_edits_are_shown_and_both_sides_of_a_diff_can_be_read() {
    let mut served = ServedSession::new(&json!({}));
    let turn = served.client.turn(
        "await update({ sessionUpdate: 'agent_thought_chunk', \
            content: { type: 'text', text: 'hm' } });
        const content = [{ type: 'diff', path: session.cwd + '/a', \
            oldText: 'old', newText: 'new' }];
        await update({ sessionUpdate: 'tool_call', toolCallId: 't', title: 'Edit', kind: 'edit', \
            status: 'completed', content })",
    );
    assert_eq!(turn["responseParts"][0]["kind"], "reasoning");
    let edit = &turn["responseParts"][1]["toolCall"]["content"][0];
    for (side, text) in [("before", "old"), ("after", "new")] {
        let read = served.client.request(
            "resourceRead",
            &json!({ "uri": edit[side]["content"]["uri"] }),
        );
        assert_eq!(read.unwrap()["data"], text);
    }
    served.client.verify();
}

#[test]
fn several_clients_watch_one_session_and_one_far_behind_gets_a_snapshot() {
    let mut served = ServedSession::new(&json!({}));
    let mut second = served.serve.client("second");
    second.watch(SESSION);
    let turn = served.client.turn("await say('for both')");
    second.next("chat/turnComplete");
    assert_eq!(second.end_of_turn(), turn);

    let caught_up = second.reconnect(|| drop(served.client.turn("await say('x'.repeat(5 << 20))")));
    assert_eq!(caught_up, "snapshot");
    second.verify();
}

#[test]
fn a_message_sent_during_a_turn_is_the_next_turn() {
    let mut served = ServedSession::new(&json!({}));
    served.client.start_turn(
        "first",
        &json!({
            "text": "while (!fs.existsSync('go')) await new Promise((go) => setTimeout(go, 20))",
        }),
    );
    let message = json!({ "text": "await say('queued')", "origin": { "kind": "user" } });
    served
        .client
        .dispatch(&json!({
            "type": "chat/pendingMessageSet",
            "kind": "queued",
            "id": "q",
            "message": message,
        }))
        .unwrap();
    write(served.host.project.join("go"), "");
    served
        .client
        .until(|client| client.chat()["turns"].as_array().unwrap().len() == 2);
    assert_eq!(said(&served.client.end_of_turn()), "queued");
    served.client.verify();
}
