use fastrand::Rng;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::invariants::check;
use super::scripted::{Pipe, TestGate};
use crate::base::task::lock;
use crate::machine::Mode;

const NAMES: &str = r"method Method m\u0065thod id params result error update toolCall
    locations path content text sessionId";
const WORDS: &str = r"session/update session/request_permission terminal/create
    terminal\u002fcreate fs/read_text_file _fs/write_text_file Terminal/create mcp/message
    _own s /etc/passwd ![a](b) \ud83d";

fn pick(random: &mut Rng, words: &'static str) -> &'static str {
    let words: Vec<_> = words.split_whitespace().collect();
    random.choice(words).unwrap()
}

/// Returns JSON as no serialiser would write it: with repeated and escaped names.
fn any_json(random: &mut Rng, depth: u8) -> String {
    let count = random.usize(1..5);
    match random.u8(if depth == 0 { 0..3 } else { 1..7 }) {
        0 => random.u8(..).to_string(),
        1 | 2 => format!("\"{}\"", pick(random, WORDS)),
        3 => format!("[{}]", any_json(random, depth - 1)),
        _ => {
            let mut fields = Vec::new();
            for _ in 0..count {
                let name = pick(random, NAMES);
                let value = any_json(random, depth - 1);
                fields.push(format!("\"{name}\":{value}"));
            }
            format!("{{{}}}", fields.join(","))
        }
    }
}

/// Returns a call, an answer and any JSON, in which a few bytes may be damaged.
fn any_lines(random: &mut Rng) -> Vec<u8> {
    let method = pick(random, WORDS);
    let name = pick(random, NAMES);
    let params = any_json(random, 4);
    let more = any_json(random, 1);
    let line = format!(r#"{{"method":"{method}","params":{params},"{name}":{more}}}"#);
    let answer = format!(
        r#"{{"id":{},"result":{}}}"#,
        random.u8(..40),
        any_json(random, 2)
    );
    let mut bytes = format!("{line}\n{answer}\n{}\n", any_json(random, 3)).into_bytes();
    for _ in 0..random.u8(..4).saturating_sub(1) {
        let at = random.usize(..bytes.len());
        bytes[at] = random.u8(..);
    }
    bytes
}

#[test]
fn no_bytes_from_an_agent_forward_what_is_forbidden_or_touch_another_machines_session() {
    let mut forwarded = 0;
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let printed: Vec<_> = (0..50).flat_map(|_| any_lines(random)).collect();
        forwarded += check(&printed)
            .iter()
            .filter(|message| message["method"].is_string())
            .count();
    }
    assert!(
        forwarded > 500,
        "only {forwarded} inputs were calls that pass"
    );
}

async fn prompt(editor: &mut Pipe, id: &str, session: &str) {
    editor
        .call(
            id,
            "session/prompt",
            json!({ "sessionId": session, "prompt": [] }),
        )
        .await;
}

fn ended() -> Value {
    json!({ "stopReason": "end_turn" })
}

#[tokio::test]
async fn a_message_that_is_too_deep_or_too_crowded_fails_its_request() {
    let mut test_gate = TestGate::new();
    let mut editor = test_gate.editor(Mode::Restricted).await;
    let (mut agent, session) = test_gate.open(&mut editor, true).await;
    for result in [
        "[".repeat(100_000) + &"]".repeat(100_000),
        format!("[{}0]", "0,".repeat(2_100_000)),
    ] {
        prompt(&mut editor, "turn", &session).await;
        let id = agent.expect("session/prompt").await["id"].take();
        let line = format!("{{\"id\":{id},\"result\":{result}}}\n");
        agent.output.write_all(line.as_bytes()).await.unwrap();
        let answer = editor.next().await;
        assert_eq!(answer["id"], "turn");
        assert_eq!(answer["error"]["code"], -32603);
    }
}

#[tokio::test]
async fn two_machines_that_choose_the_same_ids_are_told_apart() {
    let mut test_gate = TestGate::new();
    let mut editor = test_gate.editor(Mode::Restricted).await;
    let (mut first, own) = test_gate.open(&mut editor, true).await;
    let (mut second, alias) = test_gate.open(&mut editor, false).await;
    assert_ne!(own, alias);

    let mut questions = Vec::new();
    for (agent, session) in [(&mut first, &own), (&mut second, &alias)] {
        prompt(&mut editor, session, session).await;
        assert_eq!(
            agent.expect("session/prompt").await["params"]["sessionId"],
            "s"
        );
        agent.ask(7, &["allow_once"]).await;
        questions.push(editor.next().await);
        assert_eq!(questions.last().unwrap()["params"]["sessionId"], **session);
    }
    editor
        .answer(&questions[1], json!({ "for": "second" }))
        .await;
    editor
        .answer(&questions[0], json!({ "for": "first" }))
        .await;
    for (agent, name) in [(&mut first, "first"), (&mut second, "second")] {
        assert_eq!(
            agent.next().await,
            json!({ "jsonrpc": "2.0", "id": 7, "result": { "for": name } })
        );
    }
}

#[tokio::test]
async fn an_agent_that_exits_fails_its_turn_and_has_its_question_withdrawn() {
    let mut test_gate = TestGate::new();
    let mut editor = test_gate.editor(Mode::Restricted).await;
    let (mut agent, session) = test_gate.open(&mut editor, true).await;
    prompt(&mut editor, "turn", &session).await;
    agent.expect("session/prompt").await;
    agent.ask(1, &["allow_once"]).await;
    let question = editor.next().await;
    drop(agent);

    assert_eq!(
        editor.expect("$/cancel_request").await["params"]["requestId"],
        question["id"]
    );
    assert!(
        editor.next().await["error"]["message"]
            .to_string()
            .contains("exited with code 0")
    );
    prompt(&mut editor, "again", &session).await;
    assert!(
        editor.next().await["error"]["message"]
            .to_string()
            .contains("load the session again")
    );
}

#[tokio::test]
async fn a_cancel_during_the_sync_ends_the_turn_before_the_agent_hears_of_it() {
    let mut test_gate = TestGate::new();
    let mut editor = test_gate.editor(Mode::Restricted).await;
    let (mut agent, session) = test_gate.open(&mut editor, false).await;
    let sync = test_gate.machines.sync.clone().write_owned().await;
    prompt(&mut editor, "cancelled", &session).await;
    editor
        .call((), "session/cancel", json!({ "sessionId": session }))
        .await;
    assert_eq!(editor.next().await["result"]["stopReason"], "cancelled");
    agent.expect("session/cancel").await;

    drop(sync);
    prompt(&mut editor, "taken", &session).await;
    agent.serve("session/prompt", ended()).await;
    assert_eq!(editor.next().await["id"], "taken");
    assert_eq!(
        lock(&test_gate.machines.log)[2..],
        ["before turn", "after turn"]
    );
}

#[tokio::test]
async fn no_mode_answers_always() {
    let mut test_gate = TestGate::new();
    for mode in [Mode::Unrestricted, Mode::FullAccess] {
        let mut editor = test_gate.editor(mode).await;
        let (mut agent, _) = test_gate.open(&mut editor, true).await;
        agent.ask(1, &["allow_always", "allow_once"]).await;
        assert_eq!(
            agent.next().await["result"]["outcome"]["optionId"],
            "allow_once"
        );
        agent.ask(2, &["allow_always", "reject_once"]).await;
        editor.expect("session/request_permission").await;
    }
    let mut editor = test_gate.editor(Mode::DryRun).await;
    let (mut agent, _) = test_gate.open(&mut editor, true).await;
    agent.ask(1, &["allow_once", "reject_always"]).await;
    assert_eq!(
        agent.next().await["result"]["outcome"]["outcome"],
        "cancelled"
    );
}

#[tokio::test]
async fn a_sign_in_before_the_session_starts_no_machine_of_its_own() {
    let mut test_gate = TestGate::new();
    let sign_in = json!({ "methodId": "key" });
    let mut editor = test_gate.editor(Mode::Restricted).await;
    editor.call(1, "authenticate", sign_in.clone()).await;
    let mut agent = test_gate.agent().await;
    agent.serve("authenticate", json!({})).await;
    assert_eq!(editor.next().await["result"], json!({}));
    editor
        .call(2, "session/new", json!({ "cwd": test_gate.trusted }))
        .await;
    agent.expect("session/new").await;

    // Now the answer is known, so it waits for the session's machine, wherever that is.
    let mut editor = test_gate.editor(Mode::Restricted).await;
    editor.call(1, "authenticate", sign_in.clone()).await;
    assert_eq!(editor.next().await["result"], json!({}));
    assert_eq!(
        *lock(&test_gate.machines.log),
        ["start with no folder", "start"]
    );
    editor
        .call(2, "session/new", json!({ "cwd": test_gate.trusted }))
        .await;
    let mut agent = test_gate.agent().await;
    assert_eq!(agent.serve("authenticate", json!({})).await, sign_in);
    agent.expect("session/new").await;

    // An untrusted folder's machine is told of none.
    test_gate.open(&mut editor, false).await;
}

#[tokio::test]
async fn only_an_untrusted_folders_images_are_broken() {
    let mut test_gate = TestGate::new();
    let mut editor = test_gate.editor(Mode::Restricted).await;
    for (is_trusted, image) in [(true, "![a](b)"), (false, "! [a](b)")] {
        let (mut agent, _) = test_gate.open(&mut editor, is_trusted).await;
        agent.say("Vec<ImgData> vec![1] <img> ![a](b)\n").await;
        let said = editor.next().await["params"]["update"]["content"]["text"].take();
        assert_eq!(said, format!("Vec<ImgData> vec![1] <img> {image}\n"));
    }
}
