//! The recipes of docs/reference/providers.md, as they are written there.

use serde_json::Value;

use crate::support::{Host, Model, Run, model};

const PAGE: &str = include_str!("../../../docs/reference/providers.md");
const KEY: &str = "provider-key-52";

/// Stores the page's record with this id, after `edit`, and its secret. Returns the record as the
/// page has it.
fn load(host: &Host, id: &str, edit: impl Fn(&str) -> String) -> Value {
    let records = PAGE
        .split("```json\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap());
    let mut records = records.map(|text| (text, text.parse::<Value>().unwrap()));
    let (text, record) = records.find(|(_, record)| record["id"] == id).unwrap();
    host.secret(&format!("host:{id}"), KEY);
    host.runner(["agents", "put", "-"])
        .run_with(edit(text))
        .ok();
    assert_eq!(
        host.run(&["agents", "show", id, "--json"]).json()["state"],
        "ready"
    );
    record
}

/// Takes a turn in an untrusted folder, which gets no key that is not brokered.
/// Returns the host that was sent the key.
fn turn(host: &Host, model: &Model, id: &str) -> String {
    model.script("one-turn", vec![]);
    host.runner(["run", id, "one-turn"])
        .current_dir(host.folder("stranger"))
        .run()
        .ok();
    let headers = model.latest("one-turn").unwrap().headers;
    assert!(
        headers
            .values()
            .any(|value| value.as_bytes().ends_with(KEY.as_bytes())),
        "{headers:?}"
    );
    headers["host"].to_str().unwrap().to_owned()
}

#[test]
#[ignore = "heavy: runs several real agents"]
fn the_real_agents_take_a_turn_at_azure_vertex_and_a_gateway() {
    let places = [
        ("azure", "example.services.ai.azure.com"),
        ("vertex", "aiplatform.googleapis.com"),
        ("gateway", "gateway.example"),
    ];
    for (id, name) in places {
        let mut host = Host::new();
        let model = model();
        let record = load(&host, id, str::to_owned);
        host.behind_proxy(
            record["config"]["base"].as_str().unwrap(),
            &[(name, model.port)],
        );
        assert_eq!(turn(&host, &model, id), name);
    }
}

#[test]
fn the_real_goose_takes_a_turn_at_a_local_server() {
    let host = Host::new();
    let model = model();
    load(&host, "local", |text| {
        text.replace("11434", &model.port.to_string())
    });
    model.script("one-turn", vec![]);
    let mut run = host.runner(["run", "local", "--network", "none", "one-turn"]);
    run.current_dir(host.folder("stranger")).run().ok();
    assert_eq!(model.latest("one-turn").unwrap().model, "qwen3-coder");
}

/// The scripted model does not speak Bedrock's event streams, so the turn goes no further.
#[test]
#[ignore = "heavy: runs Claude"]
fn the_real_claude_brings_its_key_to_bedrock() {
    let refuse = async || {
        (
            axum::http::StatusCode::BAD_REQUEST,
            r#"{"message":"enough"}"#,
        )
    };
    let mut host = Host::new();
    let server = super::RecordingServer::serving(axum::Router::new().fallback(refuse));
    load(&host, "bedrock", str::to_owned);
    host.behind_proxy(
        "claude",
        &[("bedrock-runtime.us-east-1.amazonaws.com", server.port)],
    );
    host.runner(["run", "bedrock", "hello"])
        .current_dir(host.folder("stranger"))
        .run();
    let seen = server.take();
    assert!(
        seen.iter()
            .any(|line| line.contains("/model/") && line.ends_with(KEY)),
        "{seen:?}"
    );
}
