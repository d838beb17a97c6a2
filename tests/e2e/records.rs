//! Records and the vault, from the command line.

use serde_json::{Value, json};

use crate::support::{Host, Run, assert_holds, elements, mode_of, read, write};

/// Returns what `agents list` says of one agent.
fn listed(host: &Host, id: &str) -> Value {
    let all = host.run(&["agents", "list", "--json"]).json();
    let agent = elements(&all).find(|agent| agent["id"] == id);
    agent.unwrap().clone()
}

#[test]
fn put_moves_a_literal_key_to_the_vault_and_keeps_the_comments() {
    let host = Host::new();
    let text = "\u{feff}{ // work\r\n \"id\": \"gemini\", \"engine\": \"acp\", \"owner\": \
        \"team:a\",\r\n \"config\": { \"env\": { \"GEMINI_API_KEY\": \"literal-key\", }, }, }";
    host.runner(["agents", "put", "-"]).run_with(text).ok();
    let name = "host:agent/gemini/env.GEMINI_API_KEY";
    let stored = read(host.home.join("agents/gemini.json"));
    assert_holds(&stored, &["// work", name]);
    assert!(!stored.contains("literal-key"));
    for file in ["agents/gemini.json", "vault.json"] {
        assert_eq!(mode_of(host.home.join(file)), 0o600, "{file}");
    }

    host.runner(["agents", "put", "-"])
        .run_with(text.replace("literal-key", ""))
        .ok();
    let shown = host.run(&["agents", "show", "gemini", "--json"]).json();
    assert_eq!(shown["env"]["GEMINI_API_KEY"], json!({ "$secret": name }));
    host.run(&["agents", "rm", "gemini"]).ok();
    assert_eq!(host.run(&["vault", "list", "--json"]).json(), json!([]));
}

#[test]
fn each_bad_record_names_its_cause_and_stops_no_other() {
    let host = Host::new();
    let node = json!({ "part": "node" });
    let cases = [
        (
            "slip",
            json!({ "comand": "x" }),
            "invalid",
            "did you mean `command`?",
        ),
        ("bare", json!({}), "invalid", "`config.command` is missing"),
        (
            "based",
            json!({ "base": "gemin" }),
            "invalid",
            "names no shipped agent",
        ),
        (
            "typed",
            json!({ "args": "sk-value" }),
            "invalid",
            "`config.args`: expected a list",
        ),
        (
            "hostless",
            json!({ "command": "x" }),
            "unavailable",
            "neither a part nor an image",
        ),
        (
            "secretless",
            json!({ "command": "x", "machine": node, "env": { "A": { "$secret": "host:a" } } }),
            "invalid",
            "secret host:a is not in the vault",
        ),
        (
            "unset",
            json!({ "command": "x", "machine": node, "env": { "A": { "fromEnv": "NOT_SET" } } }),
            "invalid",
            "NOT_SET, which is not set",
        ),
    ];
    for (id, config, ..) in &cases {
        host.record(id, config);
    }
    write(host.home.join("agents/broken.json"), "{\n\"id\": sk-value");
    write(
        host.home.join("agents/other.json"),
        r#"{ "id": "other", "engine": "x", "owner": "host" }"#,
    );
    let whole_files = [
        ("broken", "invalid", "line 2"),
        ("other", "unavailable", "no engine `x`"),
    ];
    let expected = cases.map(|(id, _, state, cause)| (id, state, cause));
    for (id, state, cause) in expected.into_iter().chain(whole_files) {
        let agent = listed(&host, id);
        assert_eq!(agent["state"], state, "{agent}");
        assert_holds(&agent["reason"], &[cause]);
        assert!(!agent.to_string().contains("sk-value"), "{agent}");
    }
    assert_eq!(listed(&host, "gemini")["state"], "ready");
}

#[test]
fn a_refused_record_leaves_the_stored_one_and_the_vault_alone() {
    let host = Host::new();
    host.record("gemini", &json!({ "args": ["kept"] }));
    let config = json!({ "command": "sh", "env": { "GEMINI_API_KEY": "literal-key" } });
    let record = json!({ "id": "gemini", "engine": "acp", "owner": "person:a", "config": config });
    let refused = host
        .runner(["agents", "put", "-"])
        .run_with(record.to_string());
    refused.fails_with(&["only a record owned by the host may set `config.command`"]);
    assert_holds(read(host.home.join("agents/gemini.json")), &["kept"]);
    assert_eq!(host.run(&["vault", "list", "--json"]).json(), json!([]));
}

#[test]
fn with_no_bus_display_or_terminal_secrets_go_to_the_file_unasked() {
    let host = Host::new();
    let mut command = host.runner(["vault", "set", "host:a"]);
    command.env_remove("ACP_RUNNER_VAULT").env_remove("DISPLAY");
    command
        .env("DBUS_SESSION_BUS_ADDRESS", "unix:path=/none")
        .run_with("value\r\n")
        .ok();
    let listed = host.run(&["vault", "list", "--json"]).json();
    assert_eq!(listed, json!([{ "name": "host:a", "store": "file" }]));
    assert_holds(read(host.home.join("vault.json")), &["\"value\""]);
    host.run(&["vault", "set", "host:b"])
        .fails_with(&["is empty"]);
    host.run(&["vault", "rm", "host:b"])
        .fails_with(&["not in the vault"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_real_secret_service_holds_the_value_and_locked_is_not_missing() {
    let host = Host::with_agent(&json!({ "env": { "MINE_KEY": { "$secret": "host:mine" } } }));
    let script = r#"
        set -e
        printf password | gnome-keyring-daemon --unlock --foreground --components=secrets >&2 &
        trap "kill $!" EXIT
        until dbus-send --session --print-reply --dest=org.freedesktop.DBus / \
            org.freedesktop.DBus.GetNameOwner string:org.freedesktop.secrets >/dev/null 2>&1
        do sleep 0.1; done
        printf in-the-keyring | "$0" vault set host:mine
        secret-tool search service acp-runner
        "$0" run mine 'await say(`the agent read ${process.env.MINE_KEY.length} characters`)'
        dbus-send --session --print-reply --dest=org.freedesktop.secrets /org/freedesktop/secrets \
            org.freedesktop.Secret.Service.Lock \
            array:objpath:/org/freedesktop/secrets/collection/login
        ! "$0" run mine 'return 1'
    "#;
    let mut session = host.program("dbus-run-session");
    session
        .env_remove("ACP_RUNNER_VAULT")
        .env_remove("DISPLAY")
        .env_remove("WAYLAND_DISPLAY");
    session.env("XDG_RUNTIME_DIR", host.folder("run"));
    let ran = session
        .args(["--", "sh", "-c", script, env!("CARGO_BIN_EXE_acp-runner")])
        .run();
    assert_holds(
        &ran.stderr,
        &[
            "stored host:mine in the keyring",
            "the OS keyring is locked",
        ],
    );
    assert_holds(
        ran.ok(),
        &["secret = in-the-keyring", "the agent read 14 characters"],
    );
    assert!(!read(host.home.join("vault.json")).contains("in-the-keyring"));
}
