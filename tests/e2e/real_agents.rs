//! The real Gemini CLI and goose, driven by clients that others wrote.

use serde_json::json;

use crate::support::{
    Host, RealAgent, Run, Step, assert_holds, fixture, model, node, read, tool, wait_until,
};

fn finishes_a_turn_for_acpx(agent: RealAgent) {
    let host = Host::new();
    let model = model();
    agent.install(&host, &model, &json!({}));
    let steps = vec![
        agent.shell("echo shell-ran-on-$(ls /sys/class/net)"),
        agent.write(&host.project.join("hello.txt"), "from the machine\n"),
        agent.mcp("host", "machine_info", json!({})),
        Step::Say("all three are done".into()),
    ];
    model.script("three-steps", steps);

    let runner = format!(
        "'{}' up {} --network none",
        env!("CARGO_BIN_EXE_acp-runner"),
        agent.id
    );
    let mut acpx = host.program(node());
    acpx.arg(tool("node_modules/.bin/acpx"));
    let said = acpx
        .args(["--approve-all", "--agent", &runner, "exec", "three-steps"])
        .run()
        .ok();

    assert_holds(said, &["all three are done"]);
    assert_eq!(
        read(host.project.join("hello.txt")).trim(),
        "from the machine"
    );
    let results = model.results("three-steps").unwrap();
    assert_holds(&results[0], &["shell-ran-on-lo"]);
    assert_holds(
        &results[2],
        &[host.project.to_str().unwrap(), "restricted", "allowedHosts"],
    );
    wait_until("the machine is gone", || host.containers().is_empty());
}

#[test]
fn gemini_finishes_a_turn_for_acpx() {
    finishes_a_turn_for_acpx(RealAgent::GEMINI);
}

#[test]
fn goose_finishes_a_turn_for_acpx() {
    finishes_a_turn_for_acpx(RealAgent::GOOSE);
}

fn calls_a_stdio_server_of_the_editors(agent: RealAgent) {
    let host = Host::new();
    let model = model();
    agent.install(&host, &model, &json!({}));
    model.script(
        "who-is-there",
        vec![agent.mcp("local", "whoami", json!({}))],
    );
    let mut editor = host.up(&[agent.id, "--network", "none"]);
    editor.allow_everything();
    let servers = [crate::mcp::stdio_server("local")];
    let session = editor
        .try_open(&json!({ "cwd": host.project, "mcpServers": servers }))
        .unwrap();
    editor.prompt(&session, "who-is-there").unwrap();
    let answered = model.results("who-is-there").unwrap()[0].replace('\\', "");
    assert_holds(answered, &[r#""hasToken":true"#]);
}

#[test]
fn gemini_calls_a_stdio_server_of_the_editors() {
    calls_a_stdio_server_of_the_editors(RealAgent::GEMINI);
}

#[test]
fn goose_calls_a_stdio_server_of_the_editors() {
    calls_a_stdio_server_of_the_editors(RealAgent::GOOSE);
}

#[test]
fn the_typescript_sdk_runs_two_folders_at_once_through_one_process() {
    let host = Host::new();
    let model = model();
    let goose = RealAgent::GOOSE;
    goose.install(&host, &model, &json!({}));
    let mut client = host.program(node());
    client.args([fixture("two-folders.mjs"), tool("node_modules")]);
    client.args([env!("CARGO_BIN_EXE_acp-runner"), "goose"]);
    // Neither command ends until both have begun.
    let both = "until [ -e /ahpd/goose/left ] && [ -e /ahpd/goose/right ]; do sleep 0.1; done";
    for name in ["left", "right"] {
        let command = format!("touch /ahpd/goose/{name}; {both}; ls .. > seen");
        model.script(
            &format!("go-{name}"),
            vec![goose.shell(&command), Step::Say(name.into())],
        );
        client
            .arg(host.trusted_folder(name))
            .arg(format!("go-{name}"));
    }
    let turns = client.run().json();
    assert_ne!(turns[0]["sessionId"], turns[1]["sessionId"]);
    for (index, name) in ["left", "right"].into_iter().enumerate() {
        assert_eq!(turns[index]["said"], json!(name));
        assert_eq!(turns[index]["stopReason"], "end_turn");
        assert_eq!(read(host.root.join(name).join("seen")).trim(), name);
    }
}

#[test]
fn with_no_key_the_error_says_how_to_give_one() {
    let host = Host::new();
    let mut editor = host.up(&["gemini", "--network", "none"]);
    let error = editor
        .try_open(&json!({ "cwd": host.project }))
        .unwrap_err();
    assert_eq!(error["code"], -32000);
    let hint = [
        "GEMINI_API_KEY",
        "acp-runner vault set host:gemini",
        "acp-runner login gemini",
    ];
    assert_holds(&error["message"], &hint);
    editor.close().fails_with(&hint);
    assert_eq!(host.containers(), [""; 0]);
}
