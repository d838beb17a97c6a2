//! Real agents behind `serve`, and the example that embeds a host.

use serde_json::json;

use super::Serve;
use super::client::{ROOT, SESSION, said};
use crate::support::{
    Host, Model, RealAgent, Step, assert_holds, elements, model, read, wait_until, write,
};

/// Takes a turn with a confirmation, a reconnection and a call of the client's own tool.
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
            model
                .results("first-task")
                .is_some_and(|results| results.len() == 1)
        });
    });
    assert_eq!(caught_up, "replay");
    assert_eq!(read(host.project.join("out.txt")), "confirmed\n");
    needed = client.needed();
    if needed["kind"] == "toolConfirmation" {
        client.approve(&needed);
        needed = client.needed();
    }
    assert_eq!(needed["clientId"], "editor");
    assert_eq!(needed["toolCall"]["toolName"], "openFile");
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
    assert_eq!(turn["state"], "complete");
    assert_eq!(said(&turn), "all done");
    assert_holds(
        &model.results("first-task").unwrap()[1],
        &["opened-in-the-editor"],
    );
    assert!(!turn.to_string().contains("unreported-"), "{turn}");
    client.verify();

    serve.stop();
    assert_eq!(host.containers(), [""; 0]);
    goes_on_after_a_restart(&host, &model);
}

/// Checks that a new `serve` lists the session, shows its first turn, and takes a second.
fn goes_on_after_a_restart(host: &Host, model: &Model) {
    let serve = Serve::start(host, &["--network", "none"]);
    let mut client = serve.client("editor");
    assert_eq!(
        client.request("listSessions", &json!({})).unwrap()["items"][0]["resource"],
        SESSION
    );
    client.watch(SESSION);
    assert_holds(&client.chat()["turns"], &["first-task", "all done"]);
    model.script("second-task", vec![Step::Say("again".into())]);
    assert_eq!(said(&client.turn("second-task")), "again");
    let history = model.latest("second-task").unwrap().history;
    assert!(history.contains(&"first-task".into()));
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
    let agents = &client.state_of(ROOT)["agents"];
    assert_eq!(elements(agents).len(), 2);
    assert_eq!(client.agent("careful")["displayName"], "goose");
    assert_holds(
        client
            .request("x-ahpd/agents/remove", &json!({ "id": "goose" }))
            .unwrap_err(),
        &["chooses its agents"],
    );
}
