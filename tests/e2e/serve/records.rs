//! Records that a client lists, stores and removes.

use serde_json::json;

use super::Serve;
use crate::support::{Host, assert_holds, read, shipped_agents};

const PUT: &str = "x-ahpd/agents/put";

#[test]
fn a_template_becomes_a_record_whose_key_is_never_shown_again() {
    let host = Host::new();
    let serve = Serve::start(&host, &[]);
    let mut client = serve.client("editor");
    assert_eq!(
        client.subscribe("x-ahpd-agents://"),
        json!({ "records": [] })
    );
    let templates =
        client.subscribe("x-ahpd-engines://")["records"][0]["record"]["templates"].take();
    assert_eq!(templates.as_array().unwrap().len(), shipped_agents());
    for template in templates.as_array().unwrap() {
        let record =
            json!({ "id": "work", "engine": "acp", "owner": "host", "config": template["config"] });
        assert_eq!(
            client.request(PUT, &record).unwrap()["state"],
            "ready",
            "{template}"
        );
    }

    let with_key = |key| {
        json!({
            "id": "gemini",
            "engine": "acp",
            "owner": "team:a",
            "name": "Ours",
            "config": { "env": { "GEMINI_API_KEY": key } },
        })
    };
    let stored = json!({ "$secret": "host:agent/gemini/env.GEMINI_API_KEY" });
    for key in ["literal-key", ""] {
        assert_eq!(
            client.request(PUT, &with_key(key)).unwrap()["config"]["env"]["GEMINI_API_KEY"],
            stored
        );
    }
    client.until(|client| client.agent("gemini")["displayName"] == "Ours");
    assert_holds(read(host.home.join("vault.json")), &["literal-key"]);

    client
        .request("x-ahpd/agents/remove", &json!({ "id": "work" }))
        .unwrap();
    assert_eq!(client.next("x-ahpd-agents/removed")["id"], "work");
    client.until(|client| client.agent("work").is_null());
    assert!(!json!(client.received).to_string().contains("literal-key"));
}

#[test]
fn owner_rules_refuse_a_record_and_an_invalid_one_is_shown_with_its_cause() {
    let host = Host::new();
    let serve = Serve::start(&host, &[]);
    let client = serve.client("editor");
    let put = |owner, config| {
        client.request(
            PUT,
            &json!({ "id": "a", "engine": "acp", "owner": owner, "config": config }),
        )
    };

    assert_holds(
        put("person:a", json!({ "command": "sh" })).unwrap_err(),
        &["owned by the host", "config.command"],
    );
    assert_holds(
        put("team:a", json!({ "env": { "NODE_OPTIONS": "x" } })).unwrap_err(),
        &["env.NODE_OPTIONS"],
    );
    let invalid = put("host", json!({})).unwrap();
    assert_eq!(invalid["state"], "invalid");
    assert_holds(&invalid["alerts"], &["`config.command` is missing"]);
}
