//! `check`: the matrix, and that it fails where an agent does.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{
    Host, Run, assert_holds, elements, merged, read, serve, shipped_agents, write,
};

/// The rows whose agents the tests can download.
const INSTALLABLE: [&str; 11] = [
    "claude", "cline", "codex", "copilot", "gemini", "goose", "kilo", "omp", "opencode", "pi",
    "qwen",
];

/// Checks one agent, and returns each step's verdict. Asserts that the exit code agrees with them.
fn steps_of(host: &Host, id: &str) -> Value {
    let ran = host.run(&["check", id, "--json", "--timeout", "5m"]);
    let reports: Value = ran.stdout.parse().unwrap();
    let mut verdicts = reports[0]["steps"].as_object().unwrap().values();
    let has_failed = verdicts.any(|verdict| verdict == "fail" || verdict == "unavailable");
    assert_eq!(ran.code, Some(has_failed.into()), "{}", ran.stderr);
    reports[0]["steps"].clone()
}

/// Returns the record with no tools, so that the step which downloads them is not taken.
fn without_work(config: &Value) -> Value {
    merged(json!({ "machine": { "tools": false } }), config)
}

#[test]
#[ignore = "heavy: runs four real agents"]
fn gemini_goose_claude_and_codex_pass_every_step_for_an_ordinary_user_and_leave_nothing() {
    let agents = ["gemini", "goose", "claude", "codex"];
    let mut host = Host::new();
    host.become_ordinary_user();
    let flags = ["--json", "--timeout", "5m", "--junit", "out/junit.xml"];
    let reports = host.runner(["check"]).args(agents).args(flags).run().json();

    for (report, id) in elements(&reports).zip(agents) {
        assert_eq!(report["id"], id);
        assert!(report["version"].is_string());
        let steps = report["steps"].as_object().unwrap();
        assert_eq!(
            steps.values().filter(|verdict| *verdict == "pass").count(),
            11,
            "{report}"
        );
    }
    let junit = read(host.project.join("out/junit.xml"));
    assert_eq!(junit.matches("<testcase").count(), 44);
    assert_eq!(junit.matches("<failure").count(), 0);
    assert_eq!(host.containers(), [""; 0]);
    assert_eq!(host.volumes(), [""; 0]);
}

fn every_agent_works(host: &Host) {
    let args = [
        "check",
        "--all",
        "--allow-unavailable",
        "--json",
        "--timeout",
        "5m",
    ];
    let reports = host.run(&args).json();

    assert_eq!(reports.as_array().unwrap().len(), shipped_agents());
    for id in INSTALLABLE {
        let report = elements(&reports)
            .find(|report| report["id"] == id)
            .unwrap();
        assert_eq!(report["steps"]["turn"], "pass", "{report}");
        assert_eq!(report["steps"]["work"], "pass", "{report}");
    }
}

#[test]
#[ignore = "heavy: builds every part"]
fn every_agent_that_can_be_downloaded_works_for_root_and_for_an_ordinary_user() {
    every_agent_works(&Host::new());
    let mut host = Host::new();
    host.become_ordinary_user();
    every_agent_works(&host);
}

#[test]
#[ignore = "heavy: installs Node and Python"]
fn a_shell_that_cannot_download_fails_the_work() {
    let host = Host::new();
    host.record("goose", &json!({ "env": { "npm_config_offline": "true" } }));
    let ran = host
        .run(&["check", "goose", "--json", "--timeout", "5m"])
        .fails_with(&["ENOTCACHED"]);
    let reports: Value = ran.stdout.parse().unwrap();
    let steps = &reports[0]["steps"];
    assert_eq!(steps["exit"], "pass");
    assert_eq!(steps["work"], "fail");
}

#[test]
fn a_broken_row_fails_at_the_step_that_it_breaks() {
    let breakages = [
        (json!({ "args": ["no-such-command"] }), "part", "handshake"),
        (
            json!({ "command": "sh", "args": ["-c", "unset GOOSE_PROVIDER; goose acp"] }),
            "handshake",
            "session",
        ),
        // The model's endpoint fails, and goose ends its turn with `end_turn` all the same.
        (
            json!({ "machine": { "broker": { "OPENAI_API_KEY": { "paths": ["/none"] } } } }),
            "session",
            "turn",
        ),
        (
            json!({ "machine": { "env": { "GOOSE_PATH_ROOT": "/tmp/forgotten" } } }),
            "cancel",
            "load",
        ),
    ];
    for (config, last_good, broken) in breakages {
        let host = Host::new();
        host.record("goose", &without_work(&config));
        let steps = steps_of(&host, "goose");
        assert_eq!(steps[last_good], "pass", "{steps}");
        assert_eq!(steps[broken], "fail", "{steps}");
    }
}

#[test]
#[ignore = "heavy: runs several checks"]
fn another_model_or_a_refused_call_of_the_agents_own_fails_the_turn() {
    // Gemini asks for another model when it is given another base URL.
    let entry = json!({ "urlEnv": "GOOGLE_GEMINI_BASE_URL", "paths": ["/v1beta/models"] });
    let through_a_port = json!({
        "machine": { "broker": { "GEMINI_API_KEY": entry } },
        "authenticate": { "methodId": "gateway" },
    });
    let calls = "curl -s https://unlisted.test >&2; curl -s -d a https://api.openai.com/v1/new >&2";
    let calling = json!({ "command": "sh", "args": ["-c", format!("{calls}; exec goose acp")] });
    for (id, config, reasons) in [
        (
            "gemini",
            through_a_port,
            ["gemini-3.1-pro-preview was asked for", "gemini-2.5-pro"],
        ),
        (
            "goose",
            calling,
            ["unlisted.test:443", "api.openai.com:443/v1/new"],
        ),
    ] {
        let host = Host::new();
        host.record(id, &without_work(&config));
        let ran = host
            .run(&["check", id, "--json", "--timeout", "5m"])
            .fails_with(&reasons);
        let reports: Value = ran.stdout.parse().unwrap();
        assert_eq!(reports[0]["steps"]["turn"], "fail");
    }
}

#[test]
fn a_record_of_ones_own_is_checked_as_far_as_the_session() {
    let steps = steps_of(&Host::with_agent(&json!({})), "mine");
    assert_eq!(steps["session"], "pass");
    assert_eq!(steps["turn"], "unsupported");
}

#[test]
fn a_download_that_cannot_be_reached_is_never_a_pass() {
    let host = Host::with_agent(&json!({ "machine": { "part": "far" } }));
    let port = serve(axum::Router::new());
    let source =
        format!("kind = 'archive'\nversion = '1'\nurl = 'http://127.0.0.1:{port}/a.tar.gz'");
    write(
        host.home.join("parts/far/part.toml"),
        format!("[[source]]\n{source}"),
    );

    assert_eq!(steps_of(&host, "mine")["turn"], "unavailable");
    let allowed = host.run(&["check", "mine", "--allow-unavailable"]).ok();
    assert_holds(allowed, &["0 passed, 0 failed, 1 unavailable"]);
}

#[test]
#[ignore = "heavy: installs Compose"]
fn compose_runs_the_matrix_from_a_container_and_writes_junit() {
    let checkout = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut matrix = Command::new(checkout.join("x"));
    matrix.env("ACP_RUNNER_BINARY", env!("CARGO_BIN_EXE_acp-runner"));
    assert_holds(matrix.args(["matrix", "goose"]).run().ok(), &["1 passed"]);
    assert_holds(
        read(checkout.join("results/junit.xml")),
        &["goose", "<testcase"],
    );
}
