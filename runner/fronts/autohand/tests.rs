use serde_json::{Value, json};

use super::{Settings, serve};
use crate::gate::scripted::{Pipe, TestGate};
use crate::machine::Mode;

/// Returns the client's end of a new wire, after `initialize`.
async fn wire(test_gate: &TestGate) -> Pipe {
    let (mut client, input, output) = Pipe::new();
    let usual = test_gate.launcher(Mode::Restricted);
    let settings = Settings {
        usual: usual.clone(),
        launchers: Box::new(move |_, _| Ok(usual.clone())),
        machines: test_gate.machines.clone(),
        gate: <_>::default(),
    };
    tokio::spawn(serve(settings, input, output));
    client.call((), "initialize", json!({})).await;
    client.expect("initialize").await;
    client
}

/// Returns the agent, and the wire's id of the session.
async fn open(test_gate: &mut TestGate, client: &mut Pipe, params: Value) -> (Pipe, Value) {
    client.call((), "newSession", params).await;
    let mut agent = test_gate.agent().await;
    agent
        .serve("session/new", json!({ "sessionId": "s" }))
        .await;
    let mut reply = client.expect("newSession").await;
    (agent, reply["result"]["sessionId"].take())
}

/// Returns the names of the events up to `last`, and its data.
async fn until(client: &mut Pipe, last: &str) -> (Vec<Value>, Value) {
    let mut names = Vec::new();
    loop {
        let mut line = client.next().await;
        assert!(line["event"].is_string(), "{line}");
        if line["event"] == last {
            return (names, line["data"].take());
        }
        names.push(line["event"].take());
    }
}

#[tokio::test]
async fn a_turn_is_told_as_events_and_a_later_process_resumes_it() {
    let mut test_gate = TestGate::new();
    let mut client = wire(&test_gate).await;
    let (mut agent, id) = open(&mut test_gate, &mut client, json!({})).await;
    client.call((), "prompt", json!({ "message": "go" })).await;
    let turn = agent.expect("session/prompt").await;
    agent.say("done").await;
    let call = json!({
        "sessionUpdate": "tool_call",
        "toolCallId": "call",
        "title": "ls",
        "kind": "execute",
    });
    agent.update(call).await;
    agent.ask(1, &["allow_always", "allow_once"]).await;

    let (before, question) = until(&mut client, "permissionRequest").await;
    assert_eq!(
        before,
        [
            "messageStart",
            "messageDelta",
            "hookNotification",
            "toolStart"
        ]
    );
    assert_eq!(
        (&question["tool"], &question["title"]),
        (&json!("bash"), &json!("ls"))
    );
    client
        .call((), "prompt", json!({ "message": "too soon" }))
        .await;
    assert_eq!(client.next().await["error"]["code"], "SESSION_BUSY");
    let yes = json!({ "requestId": question["requestId"], "approved": true });
    client.call((), "respondPermission", yes).await;
    client.expect("respondPermission").await;
    assert_eq!(
        agent.next().await["result"]["outcome"]["optionId"],
        "allow_once"
    );
    agent
        .answer(&turn, json!({ "stopReason": "end_turn" }))
        .await;
    let (after, end) = until(&mut client, "promptComplete").await;
    assert_eq!(
        (json!(after), &end["success"]),
        (json!(["toolEnd", "hookNotification"]), &json!(true))
    );

    // The session's lock is free once the wire has closed its output.
    let Pipe {
        mut input, output, ..
    } = client;
    drop((output, agent));
    assert_eq!(input.next_line().await.unwrap(), None);
    let mut client = wire(&test_gate).await;
    client
        .call((), "resumeSession", json!({ "sessionId": id }))
        .await;
    let mut agent = test_gate.agent().await;
    assert_eq!(
        agent.serve("session/resume", json!({})).await["sessionId"],
        "s"
    );
    assert_eq!(client.next().await["result"]["messageCount"], 2);
}

#[tokio::test]
async fn unrestricted_allows_once_and_leaves_always_to_the_client() {
    let mut test_gate = TestGate::new();
    let mut client = wire(&test_gate).await;
    let (mut agent, _) = open(
        &mut test_gate,
        &mut client,
        json!({ "mode": "unrestricted" }),
    )
    .await;
    client.call((), "prompt", json!({ "message": "go" })).await;
    agent.expect("session/prompt").await;
    agent.ask(1, &["allow_always", "allow_once"]).await;
    assert_eq!(
        agent.next().await["result"]["outcome"]["optionId"],
        "allow_once"
    );
    agent.ask(2, &["allow_always", "reject_once"]).await;
    assert_eq!(
        until(&mut client, "permissionRequest").await.0,
        ["messageStart"]
    );
}

#[tokio::test]
async fn an_agent_that_exits_fails_the_turn_and_the_next_prompt_gets_a_new_machine() {
    let mut test_gate = TestGate::new();
    let mut client = wire(&test_gate).await;
    let (mut agent, _) = open(&mut test_gate, &mut client, json!({})).await;
    client
        .call((), "prompt", json!({ "message": "first words" }))
        .await;
    agent.expect("session/prompt").await;
    drop(agent);
    assert_eq!(
        until(&mut client, "promptComplete").await.1["success"],
        false
    );

    client
        .call((), "prompt", json!({ "message": "again" }))
        .await;
    let mut agent = test_gate.agent().await;
    agent
        .serve("session/new", json!({ "sessionId": "s" }))
        .await;
    let prompt = agent.expect("session/prompt").await["params"]["prompt"].take();
    assert!(
        prompt[0]["text"].to_string().contains("first words"),
        "{prompt}"
    );
}
