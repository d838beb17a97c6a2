use std::path::Path;

use serde_json::{Value, json};

use super::agent::{Agent, ResolveContext};
use super::{Row, catalog};
use crate::base::document;

/// Returns the agent as `agents show` prints it, or the refusal.
fn resolve(record: &Value, settings: &Value, set: &[&str]) -> Result<Value, String> {
    let record = catalog::parse(Path::new("a.json"), &record.to_string());
    let context = ResolveContext {
        settings: &document::from_value(settings).unwrap(),
        variable: &|name| {
            let mut pairs = set
                .iter()
                .map(|pair| pair.split_once('=').unwrap_or((pair, "set")));
            pairs
                .find(|(given, _)| *given == name)
                .map(|(_, value)| value.to_owned())
        },
        in_vault: &|name| set.contains(&name.as_str()),
    };
    let agent = Agent::resolve(record.map_err(|error| error.to_string())?, &context);
    agent
        .map(|agent| json!(agent))
        .map_err(|problem| problem.to_string())
}

fn record(id: &str, config: &Value) -> Value {
    json!({ "id": id, "engine": "acp", "owner": "host", "config": config })
}

fn shown(id: &str, config: &Value) -> Value {
    resolve(&record(id, config), &json!({}), &[]).unwrap()
}

#[test]
fn a_record_with_only_a_command_gets_every_default() {
    let agent = shown("mine", &json!({ "command": "mine" }));
    let defaults = json!({
        "hostTools": true, "honoursTrust": false, "toolsChanged": "notify", "cutTurns": "error",
        "modes": "refreshed", "unreportedClientCalls": "row", "findFreshMs": 2000,
        "listingIdleMs": 0, "sessionListMaxPages": 50, "exitGraceMs": 1000, "stderrBytes": 8192,
        "killGraceMs": 5000, "closeGraceMs": 1000, "stderrTail": "sentence", "args": [], "env": {},
    });
    for (field, expected) in defaults.as_object().unwrap() {
        assert_eq!(&agent[field], expected, "{field}");
    }
    assert_eq!(agent["machine"]["state"], "/ahpd/mine");
}

#[test]
fn a_record_wins_over_config_json_and_that_over_the_row() {
    let settings = json!({
        "hostTools": false, "toolsChanged": "list",
        "machine": { "memory": "1g", "image": "all", "allow": ["a.test"], "env": { "A": "all" } },
    });
    let config = json!({
        "base": "gemini", "args": ["--own"], "hostTools": true, "env": { "B": "outer", "C": "c" },
        "machine": { "image": "own", "allow": ["b.test"], "env": { "B": "inner" } },
    });
    let agent = resolve(&record("work", &config), &settings, &[]).unwrap();
    assert_eq!(
        [&agent["command"], &agent["args"]],
        [&json!("gemini"), &json!(["--own"])]
    );
    assert_eq!(
        [&agent["hostTools"], &agent["toolsChanged"]],
        [&json!(true), &json!("list")]
    );
    let env = &agent["env"];
    let machine = &agent["machine"];
    assert_eq!([&env["A"], &env["B"], &env["C"]], ["all", "inner", "c"]);
    assert_eq!(env["GEMINI_CLI_HOME"], "/ahpd/work");
    assert_eq!([&machine["part"], &machine["image"]], ["gemini", "own"]);
    assert_eq!(machine["memory"], 1 << 30);
    assert!(
        machine["allow"]
            .to_string()
            .ends_with(r#".com","a.test","b.test"]"#)
    );
}

#[test]
fn only_the_host_may_set_what_could_run_a_program() {
    let owned_by_team = |config: Value| {
        let mut record = record("gemini", &config);
        record["owner"] = "team:a".into();
        resolve(&record, &json!({}), &[])
    };
    let host_only = json!({
        "base": "goose", "command": "sh", "args": [], "cwd": "/", "machine": {}, "install": {},
        "env": { "NODE_OPTIONS": "x" },
    });
    for (field, value) in host_only.as_object().unwrap() {
        let refusal = owned_by_team(json!({ field: value })).unwrap_err();
        assert!(
            refusal.contains(&format!("may set `config.{field}")),
            "{refusal}"
        );
    }
    assert!(
        owned_by_team(json!({ "env": { "WINDSURF_API_KEY": "k" }, "hostTools": false })).is_ok()
    );
}

#[test]
fn a_key_comes_from_the_record_then_the_environment_then_the_vault() {
    let key = |config: Value, set| {
        resolve(&record("gemini", &config), &json!({}), set).unwrap()["env"]["GEMINI_API_KEY"]
            .take()
    };
    let both = &["GEMINI_API_KEY", "host:gemini"][..];
    assert_eq!(
        key(json!({ "env": { "GEMINI_API_KEY": "literal" } }), both),
        "****"
    );
    let template = json!({ "env": { "GEMINI_API_KEY": "" } });
    assert_eq!(key(template, both), json!({ "fromEnv": "GEMINI_API_KEY" }));
    assert_eq!(
        key(json!({}), &["host:gemini"]),
        json!({ "$secret": "host:gemini" })
    );
    assert_eq!(key(json!({}), &[]), Value::Null);
}

#[test]
fn a_sign_in_beats_only_a_key_that_the_record_says_nothing_about() {
    let has_key = |env: Value| {
        let set = ["OPENAI_API_KEY", "login:codex"];
        let agent = resolve(&record("codex", &json!({ "env": env })), &json!({}), &set).unwrap();
        !agent["env"]["OPENAI_API_KEY"].is_null()
    };
    assert!(!has_key(json!({})));
    assert!(has_key(
        json!({ "OPENAI_BASE_URL": "https://gateway.test/v1" })
    ));
    assert!(has_key(
        json!({ "OPENAI_API_KEY": { "fromEnv": "OPENAI_API_KEY" } })
    ));
}

#[test]
fn every_row_that_check_takes_through_a_turn_names_a_model() {
    let mut scripted = Row::all().filter(|row| row.check.shell.is_some());
    assert_eq!(
        scripted
            .find(|row| row.check.model.is_none())
            .map(|row| &row.name),
        None
    );
}

#[test]
fn a_rows_sign_in_waits_for_its_key() {
    let rows = Row::ids().filter(|id| !Row::named(id).unwrap().authenticate_when.is_empty());
    let rows: Vec<_> = rows.collect();
    assert_ne!(rows, [""; 0]);
    for id in rows {
        let variable = &Row::named(id).unwrap().authenticate_when[0];
        assert_eq!(shown(id, &json!({}))["authenticate"], Value::Null, "{id}");
        let with_key = shown(id, &json!({ "machine": { "env": { variable: "k" } } }));
        assert!(with_key["authenticate"]["methodId"].is_string(), "{id}");
    }
}

#[test]
fn a_broker_is_laid_over_the_rows_by_field_and_false_turns_it_off() {
    let broker = |broker: Value| {
        let config = json!({ "machine": { "broker": broker } });
        let row =
            json!({ "K": { "urlEnv": "U", "upstream": "https://a.test/v1", "paths": ["/v1/x"] } });
        let settings = json!({ "machine": { "broker": row } });
        resolve(&record("gemini", &config), &settings, &[])
            .map(|agent| agent["machine"]["broker"].clone())
    };
    assert_eq!(broker(json!(false)).unwrap(), json!({}));
    let moved = broker(json!({ "K": { "upstream": "https://b.test/ai/" } })).unwrap();
    assert_eq!(
        moved["K"],
        json!({ "urlEnv": "U", "upstream": "https://b.test/ai/", "paths": ["/ai/x"] })
    );
    assert!(
        broker(json!({ "L": { "urlEnv": "U" } }))
            .unwrap_err()
            .contains("needs an `upstream`")
    );
    assert!(
        broker(json!({ "K": { "urlenv": "U" } }))
            .unwrap_err()
            .contains("did you mean `urlEnv`")
    );
}

#[test]
fn paths_that_leave_their_place_are_refused() {
    let machines = [
        json!({ "copy": [{ "source": "a", "target": "relative" }] }),
        json!({ "state": "/usr" }),
        json!({ "seed": [{ "source": "a", "target": "../b" }] }),
        json!({ "hide": ["../b"] }),
        json!({ "ports": [0] }),
    ];
    for machine in machines {
        let refusal = resolve(
            &record("gemini", &json!({ "machine": machine })),
            &json!({}),
            &[],
        );
        let field = machine.as_object().unwrap().keys().next().unwrap();
        assert!(
            refusal
                .unwrap_err()
                .contains(&format!("config.machine.{field}")),
            "{field}"
        );
    }
}
