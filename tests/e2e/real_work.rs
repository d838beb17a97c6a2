//! Everyday work through real agents' own shells, for a person who is not root.

use serde_json::json;

use crate::support::{
    Host, RealAgent, Run, Step, assert_holds, free_port, model, read, serve, write_files,
};

const NODE_TEST: &str = "require('node:assert').equal(require('ms')('2s'), 2000)";
const PYTHON_MANIFEST: &str = "\
[project]
name = 'app'
version = '1'
requires-python = '>=3.10'
dependencies = ['pytest==8.3.4']
[tool.uv]
package = false
";

#[test]
#[ignore = "heavy: builds Claude and Codex, and installs Python and uv"]
fn the_readmes_command_installs_and_tests_a_node_and_a_python_project() {
    let mut host = Host::new();
    host.become_ordinary_user();
    for agent in [RealAgent::GEMINI, RealAgent::CLAUDE, RealAgent::CODEX] {
        let model = model();
        agent.install(&host, &model, &json!({}));
        host.cut_off_vendor(agent.id);
        host.project = host.folder(agent.id);
        let manifest =
            json!({ "dependencies": { "ms": "2.1.3" }, "scripts": { "test": "node ." } });
        write_files(
            &host.project,
            &[
                ("package.json", &manifest.to_string()),
                ("index.js", NODE_TEST),
                ("pyproject.toml", PYTHON_MANIFEST),
                ("test_app.py", "def test_sum():\n    assert 1 + 1 == 2\n"),
                (".gitignore", "node_modules\n.venv\n*lock*\n"),
            ],
        );
        host.git(&host.project, &["init", "--quiet"]);
        let commands = [
            "npm install && npm test && echo node > node.txt",
            "uv run pytest && echo python > python.txt",
            "git status && echo git > git.txt",
        ];
        model.script(
            "make the tests pass",
            commands.map(|command| agent.shell(command)).into(),
        );

        let flags = ["--mode", "unrestricted", "--allow", "@packages"];
        host.runner(["run", agent.id, "make the tests pass"])
            .args(flags)
            .run()
            .ok();
        let changes = host.run(&["diff", agent.id]).ok();
        let results = model.results("make the tests pass").unwrap().join("\n");
        assert_holds(
            format!("{changes}\n{results}"),
            &["+node", "+python", "+git", "1 passed"],
        );
    }
}

#[test]
fn geminis_shell_has_the_records_plain_variables_whatever_their_names_and_no_secret() {
    let host = Host::new();
    let model = model();
    let gemini = RealAgent::GEMINI;
    let secret = json!({ "$secret": "host:scripted" });
    let env = json!({ "DATABASE_URL": "sqlite:it's.db", "AUTH_MODE": "none", "MY_TOKEN": secret });
    gemini.install(&host, &model, &json!({ "env": env }));
    let commands = [
        "printenv DATABASE_URL AUTH_MODE MY_TOKEN GEMINI_API_KEY > seen",
        "env -u AUTH_MODE bash -c 'printenv AUTH_MODE || echo unset' >> seen",
        &format!(
            "grep -rl -e {} -e stand-in /run/acp-runner >> seen",
            RealAgent::KEY
        ),
    ];
    model.script(
        "look around",
        commands.map(|command| gemini.shell(command)).into(),
    );

    host.run(&[
        "run",
        "gemini",
        "look around",
        "--mode",
        "unrestricted",
        "--network",
        "none",
    ])
    .ok();
    assert_eq!(
        read(host.project.join("seen")),
        "sqlite:it's.db\nnone\nunset\n"
    );
}

#[test]
fn run_fails_if_the_model_never_answers_though_the_agent_ends_its_turn() {
    let host = Host::new();
    let model = model();
    let goose = RealAgent::GOOSE;
    let run = |prompt| host.run(&["run", "goose", prompt, "--network", "none"]);
    goose.install(
        &host,
        &model,
        &json!({ "env": { "GOOSE_PROVIDER_SKIP_BACKOFF": "true" } }),
    );
    model.script("be refused", vec![Step::Fail(400)]);
    let refused = run("be refused").fails_with(&["goose got no answer from its model", "400"]);
    assert_eq!(refused.code, Some(1));
    run("say hello").ok();

    drop(model);
    let stopped = run("say hello").fails_with(&["no answer from its model", "cannot reach"]);
    assert_eq!(stopped.code, Some(1));
}

#[test]
fn run_fails_if_nothing_listens_at_the_port_of_a_local_model() {
    let host = Host::with_agent(&json!({}));
    let port = free_port();
    let call = format!("await fetch('http://127.0.0.1:{port}').catch(() => say('no model'))");
    let ran = host.run(&["run", "mine", &call, "--port", &port.to_string()]);
    assert_eq!(
        ran.fails_with(&["no answer from its model", "port"]).code,
        Some(1)
    );
}

#[test]
fn npm_and_curl_find_the_machines_ca_with_no_variable() {
    let mut host = Host::with_agent(&json!({}));
    let versions = json!({ "7.7.7": { "name": "a", "version": "7.7.7" } });
    let package = json!({ "name": "a", "dist-tags": { "latest": "7.7.7" }, "versions": versions });
    let registry = serve(axum::Router::new().fallback(axum::Json(package)));
    host.behind_proxy("node", &[("registry.test", registry)]);
    let (mut editor, session) = host.session(&["--allow", "read:registry.test"]);
    for command in [
        "npm view a version --registry https://registry.test/",
        "curl -sS --proxy $https_proxy https://registry.test/a",
        "sh -lc 'curl -sS https://registry.test/a'",
    ] {
        let printed = editor.sh(&session, &format!("env -i PATH=$PATH HOME=$HOME {command}"));
        assert_holds(printed, &["7.7.7"]);
    }
}
