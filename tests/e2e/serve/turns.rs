use serde_json::json;

use super::Stage;
use super::client::{SESSION, said};
use crate::support::assert_holds;

#[test]
fn each_stop_reason_has_its_ending() {
    for (cut_turns, cut_state) in [("error", "error"), ("complete", "complete")] {
        let mut it = Stage::new(&json!({ "cutTurns": cut_turns }));
        let cut = ["max_tokens", "max_turn_requests", "refusal"].map(|reason| (reason, cut_state));
        for (reason, state) in [("end_turn", "complete"), ("cancelled", "cancelled")]
            .into_iter()
            .chain(cut)
        {
            let turn = it.client.turn(&format!(
                "await say('a'); await say('b'); turn.stopReason = '{reason}'"
            ));
            assert_eq!(
                (&turn["state"], said(&turn).as_str()),
                (&json!(state), "ab"),
                "{reason}"
            );
            if state == "error" {
                assert_eq!(
                    it.client.next("chat/error")["part"]["error"]["errorType"],
                    reason
                );
            }
        }
        it.client.verify();
    }
}

#[test]
fn a_failed_prompt_carries_the_stderr_tail_and_the_next_gets_a_new_machine() {
    let mut it = Stage::new(&json!({}));
    it.client
        .turn("fs.writeSync(2, 'last words'); process.exit(3)");
    let error = it.client.next("chat/error")["part"]["error"].take();
    assert_eq!(error["errorType"], "sendFailed");
    assert_holds(&error["message"], &["exited with code 3", "last words"]);
    assert_eq!(said(&it.client.turn("await say('back')")), "back");
    it.client.verify();
}

#[test]
fn a_plan_goes_to_the_session_and_draws_no_row() {
    let mut it = Stage::new(&json!({}));
    let turn = it.client.turn(
        "await update({ sessionUpdate: 'plan', \
         entries: [{ content: 'a', status: 'pending', priority: 'high' }] })",
    );
    assert_eq!(turn["responseParts"], json!([]));
    assert_eq!(
        it.client.state()["_meta"]["plan"],
        json!([{ "text": "a", "status": "pending", "priority": "high" }])
    );
    it.client.verify();
}

#[test]
fn thoughts_and_edits_are_shown_and_both_sides_of_a_diff_can_be_read() {
    let mut it = Stage::new(&json!({}));
    let turn = it.client.turn(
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
        let read = it.client.request(
            "resourceRead",
            &json!({ "uri": edit[side]["content"]["uri"] }),
        );
        assert_eq!(read.unwrap()["data"], text);
    }
    it.client.verify();
}

#[test]
fn several_clients_watch_one_session_and_one_far_behind_gets_a_snapshot() {
    let mut it = Stage::new(&json!({}));
    let mut second = it.serve.client("second");
    second.watch(SESSION);
    let turn = it.client.turn("await say('for both')");
    second.next("chat/turnComplete");
    assert_eq!(second.end_of_turn(), turn);

    let caught_up = second.reconnect(|| drop(it.client.turn("await say('x'.repeat(5 << 20))")));
    assert_eq!(caught_up, "snapshot");
    second.verify();
}

#[test]
fn a_message_sent_during_a_turn_is_the_next_turn() {
    let mut it = Stage::new(&json!({}));
    it.client.start_turn(
        "first",
        &json!({
            "text": "while (!fs.existsSync('go')) await new Promise((go) => setTimeout(go, 20))",
        }),
    );
    let message = json!({ "text": "await say('queued')", "origin": { "kind": "user" } });
    it.client
        .dispatch(&json!({
            "type": "chat/pendingMessageSet",
            "kind": "queued",
            "id": "q",
            "message": message,
        }))
        .unwrap();
    crate::support::write(it.host.project.join("go"), "");
    it.client
        .until(|client| client.chat()["turns"].as_array().unwrap().len() == 2);
    assert_eq!(said(&it.client.end_of_turn()), "queued");
    it.client.verify();
}
