use serde_json::json;

use super::Serve;
use super::client::{SESSION, said};
use crate::support::{Host, RealAgent, Step, assert_holds, model, read, wait_until, write};

fn serves_the_official_client(agent: RealAgent) {
    let host = Host::new();
    let model = model();
    agent.install(
        &host,
        &model,
        &json!({ "env": { "GOOSE_MODE": "approve" } }),
    );
    let steps = vec![
        agent
            .shell("touch begun; until [ -e go-on ]; do sleep 0.1; done; echo confirmed > out.txt"),
        agent.mcp("host", "editor__openFile", json!({ "path": "a.txt" })),
        Step::Say("all done".into()),
    ];
    model.script("first-task", steps);
    let serve = Serve::start(&host, &["--network", "none"]);
    let mut client = serve.client("editor");
    assert!(client.agent(agent.id)["displayName"].is_string());
    let schema = json!({ "type": "object", "properties": { "path": { "type": "string" } } });
    let tools =
        json!([{ "name": "openFile", "description": "Opens a file", "inputSchema": schema }]);
    client.create(
        agent.id,
        &json!({ "activeClient": { "clientId": "editor", "tools": tools } }),
    );
    assert!(client.state()["config"]["values"]["availableApprovalModes"].is_array());

    client.start_turn("mine-1", &json!({ "text": "first-task" }));
    let mut needed = client.needed();
    client.approve(&needed);
    wait_until("the command runs", || host.project.join("begun").exists());
    let caught_up = client.reconnect(|| {
        write(host.project.join("go-on"), "");
        wait_until("the turn goes on", || {
            model.results("first-task").is_some_and(|it| it.len() == 1)
        });
    });
    assert_eq!(
        (
            caught_up.as_str(),
            read(host.project.join("out.txt")).as_str()
        ),
        ("replay", "confirmed\n")
    );
    needed = client.needed();
    if needed["kind"] == "toolConfirmation" {
        client.approve(&needed);
        needed = client.needed();
    }
    assert_eq!(
        (&needed["clientId"], &needed["toolCall"]["toolName"]),
        (&json!("editor"), &json!("openFile"))
    );
    let result = json!({
        "success": true,
        "pastTenseMessage": "Opened",
        "content": [{ "type": "text", "text": "opened-in-the-editor" }],
    });
    client
        .answer(
            &needed,
            "chat/toolCallComplete",
            &json!({ "result": result }),
        )
        .unwrap();
    let turn = client.end_of_turn();
    assert_eq!(
        (&turn["state"], said(&turn).as_str()),
        (&json!("complete"), "all done")
    );
    assert_holds(
        &model.results("first-task").unwrap()[1],
        &["opened-in-the-editor"],
    );
    assert!(!turn.to_string().contains("unreported-"), "{turn}");
    client.verify();

    serve.stop();
    assert_eq!(host.containers(), [""; 0]);
    let serve = Serve::start(&host, &["--network", "none"]);
    let mut client = serve.client("editor");
    assert_eq!(
        client.request("listSessions", &json!({})).unwrap()["items"][0]["resource"],
        SESSION
    );
    client.watch(SESSION);
    assert_holds(&client.chat()["turns"], &["first-task", "all done"]);
    model.script("second-task", vec![Step::Say("again".into())]);
    assert_eq!(said(&client.turn("second-task")), "again");
    assert!(
        model
            .latest("second-task")
            .unwrap()
            .history
            .contains(&"first-task".into())
    );
    client.verify();
}

#[test]
fn goose_serves_the_official_client() {
    serves_the_official_client(RealAgent::GOOSE);
}

#[test]
#[ignore = "heavy: runs Gemini"]
fn gemini_serves_the_official_client() {
    serves_the_official_client(RealAgent::GEMINI);
}

#[test]
fn the_example_embeds_a_host() {
    let host = Host::new();
    let model = model();
    RealAgent::GOOSE.install(&host, &model, &json!({}));
    // The example cannot be told `--network none`, so it is only asked for its agents.
    let example =
        std::path::Path::new(env!("CARGO_BIN_EXE_acp-runner")).with_file_name("examples/host");
    let serve = Serve::launch(&mut host.program(example));
    let client = serve.client("editor");
    assert_eq!(
        client.state_of(super::client::ROOT)["agents"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(client.agent("careful")["displayName"], "goose");
    assert_holds(
        client
            .request("x-ahpd/agents/remove", &json!({ "id": "goose" }))
            .unwrap_err(),
        &["chooses its agents"],
    );
}
