//! What the shipped rows must know of their agents and vendors.

use serde_json::{Value, json};

use super::RecordingServer;
use crate::support::{Editor, Host, RealAgent, Run, Step, Tmux, assert_holds, call, model};

/// Makes a host whose scripted agent is on a shipped row, with one server for all of the vendor's
/// `names`.
fn on_row(row: &str, env: &Value, names: &[&str]) -> (Host, RecordingServer) {
    let server = RecordingServer::answering("reached");
    let mut host = Host::with_agent(&json!({ "base": row, "env": env }));
    let ports: Vec<_> = names.iter().map(|name| (*name, server.port)).collect();
    host.behind_proxy("node", &ports);
    (host, server)
}

/// Returns a command that posts to `addresses` with the key in `variable`.
fn post(variable: &str, addresses: &str) -> String {
    format!("curl -s -d a -H \"authorization: Bearer ${variable}\" {addresses}")
}

#[test]
fn gemini_asks_for_the_model_that_was_named_though_a_record_moves_its_upstream() {
    let host = Host::new();
    let model = model();
    RealAgent::GEMINI.install(&host, &model, &json!({}));
    let name = "gemini-3.1-pro-preview";
    model.script("which-model", vec![]);
    host.run(&[
        "run",
        "gemini",
        "--network",
        "none",
        "--model",
        name,
        "which-model",
    ])
    .ok();
    assert!(model.latest("which-model").unwrap().model.starts_with(name));
}

#[test]
#[ignore = "heavy: runs Gemini several times"]
fn gemini_takes_a_vertex_key_and_a_project_and_outlives_an_unfinished_sign_in() {
    let mut host = Host::new();
    let model = model();
    host.behind_proxy("gemini", &[("aiplatform.googleapis.com", model.port)]);
    let choose = concat!(
        r#"echo '{"security":{"auth":{"selectedType":"oauth-personal"}}}' "#,
        ">/ahpd/gemini/.gemini/settings.json",
    );
    host.run(&["shell", "gemini", "--", "sh", "-c", choose])
        .ok();
    let mut editor = Editor::launch(&mut host.runner(["up", "gemini"]));
    let methods = editor.initialize().unwrap()["authMethods"].to_string();
    assert!(methods.contains("acp-runner-login"), "{methods}");
    assert!(!methods.contains("oauth-personal"), "{methods}");
    let refused = editor.try_open(&json!({ "cwd": host.project }));
    assert_eq!(refused.unwrap_err()["code"], -32000);

    host.env.insert("GOOGLE_CLOUD_PROJECT", "mine".into());
    let project = host
        .run(&["shell", "gemini", "--", "printenv", "GOOGLE_CLOUD_PROJECT"])
        .ok();
    assert_eq!(project, "mine\n");
    model.script("at-vertex", vec![]);
    let mut run = host.runner(["run", "gemini", "--model", "gemini-2.5-pro", "at-vertex"]);
    run.env("GOOGLE_API_KEY", "vertex-key-1").run().ok();
    assert_eq!(
        model.latest("at-vertex").unwrap().headers["x-goog-api-key"],
        "vertex-key-1"
    );
}

#[test]
fn geminis_sign_in_survives_its_own_restart() {
    let host = Host::new();
    let terminal = Tmux::start(&host, &["login", "gemini", "--network", "none"]);
    terminal.shows("How would you like to authenticate");
    terminal.press(&["Enter"]);
    terminal.shows("Enter the authorization code");
}

#[test]
#[ignore = "heavy: runs Claude twice"]
fn claude_fetches_a_page_with_a_setup_token_and_with_a_gateways() {
    let gateway =
        json!({ "ANTHROPIC_BASE_URL": "https://gateway.test", "ANTHROPIC_AUTH_TOKEN": "its-own" });
    for (env, token) in [(json!({}), "sk-ant-oat01-abcdef"), (gateway, "its-own")] {
        let mut host = Host::new();
        let vendor = model();
        let gateway = model();
        vendor.answer_at("/api/web/domain_info", json!({ "can_fetch": true }));
        vendor.answer_at(
            "/api/claude_code/policy_limits",
            json!({ "restrictions": {} }),
        );
        let page = RecordingServer::answering("a page");
        let names = [
            ("api.anthropic.com", vendor.port),
            ("gateway.test", gateway.port),
            ("page.test", page.port),
        ];
        host.behind_proxy("claude", &names);
        host.record("claude", &json!({ "env": env }));
        host.secret("host:claude", "sk-ant-oat01-abcdef");
        let model = if token == "its-own" {
            &gateway
        } else {
            &vendor
        };
        let fetch = call(
            "WebFetch",
            json!({ "url": "https://page.test/a", "prompt": "Read it." }),
        );
        model.script("fetch-it", vec![fetch, Step::Say("fetched".into())]);
        host.run(&[
            "run",
            "claude",
            "--mode",
            "unrestricted",
            "--allow",
            "read:page.test",
            "fetch-it",
        ])
        .ok();
        assert_eq!(
            page.take(),
            ["GET page.test/a"],
            "{token}: {:?}",
            model.results("fetch-it")
        );
        assert_eq!(
            model.latest("fetch-it").unwrap().headers["authorization"],
            format!("Bearer {token}")
        );
    }
}

#[test]
fn each_vendors_own_paths_and_hosts_get_its_key() {
    let cases = [
        (
            "codex",
            "CODEX_API_KEY",
            "api.openai.com/v1/alpha/search api.openai.com/v1/images/generations",
        ),
        (
            "opencode",
            "OPENCODE_API_KEY",
            "opencode.ai/inference/openai/v1/responses opencode.ai/zen/go/v1/messages",
        ),
        (
            "qwen",
            "BAILIAN_CODING_PLAN_API_KEY",
            "coding.dashscope.aliyuncs.com/v1/a coding-intl.dashscope.aliyuncs.com/v1/a",
        ),
        (
            "qwen",
            "BAILIAN_TOKEN_PLAN_API_KEY",
            "token-plan.cn-beijing.maas.aliyuncs.com/compatible-mode/v1/a",
        ),
    ];
    for (row, variable, places) in cases {
        let names: Vec<_> = places
            .split(' ')
            .map(|place| place.split('/').next().unwrap())
            .collect();
        let (host, server) = on_row(row, &json!({ variable: "real-key-9" }), &names);
        host.sh(&post(
            variable,
            &format!("https://{}", places.replace(' ', " https://")),
        ));
        let expected: Vec<_> = places
            .split(' ')
            .map(|place| format!("POST {place} Bearer real-key-9"))
            .collect();
        assert_eq!(server.take(), expected);
    }
}

#[test]
fn opencodes_own_key_follows_a_record_to_a_gateway() {
    let env =
        json!({ "OPENCODE_API_KEY": "real-key-9", "OPENCODE_BASE_URL": "https://gateway.test/v1" });
    let (host, server) = on_row("opencode", &env, &["gateway.test"]);
    host.sh(&post(
        "OPENCODE_API_KEY",
        "https://opencode.ai/zen/v1/chat/completions",
    ));
    assert_eq!(
        server.take(),
        ["POST gateway.test/v1/chat/completions Bearer real-key-9"]
    );
}

#[test]
fn copilots_token_serves_an_untrusted_folder_for_the_model_alone() {
    let env = json!({ "COPILOT_GITHUB_TOKEN": "github_pat_real" });
    let (host, server) = on_row(
        "copilot",
        &env,
        &["api.github.com", "api.business.githubcopilot.com"],
    );
    let calls = "https://api.business.githubcopilot.com/{chat/completions,mcp} \
        https://api.github.com/gists";
    let mut editor = host.up(&["mine"]);
    for (folder, reached) in [(host.folder("stranger"), 1), (host.project.clone(), 3)] {
        let session = editor.open(&folder);
        editor.sh(
            &session,
            &format!("env; {}", post("COPILOT_GITHUB_TOKEN", calls)),
        );
        let seen = server.take();
        assert_eq!(seen.len(), reached, "{seen:?}");
        assert!(
            seen.iter().all(|line| line.ends_with("github_pat_real")),
            "{seen:?}"
        );
    }
    assert!(!editor.close().ok().contains("github_pat_real"));
}

#[test]
fn a_key_from_beside_another_base_url_goes_only_there() {
    let (mut host, server) = on_row("claude", &json!({}), &["api.anthropic.com", "gateway.test"]);
    let pair = [
        ("ANTHROPIC_API_KEY", "gateway-key"),
        ("ANTHROPIC_BASE_URL", "https://gateway.test/"),
    ];
    let run = |host: &Host| {
        let script = json!(post(
            "ANTHROPIC_API_KEY",
            "https://api.anthropic.com/v1/messages"
        ));
        host.runner(["run", "mine", &format!("sh({script})")])
            .envs(pair)
            .run()
    };
    run(&host).fails_with(&[
        "ANTHROPIC_API_KEY",
        "unset ANTHROPIC_BASE_URL",
        r#"{"ANTHROPIC_BASE_URL": "ADDRESS"}"#,
    ]);

    host.scripted_agent(
        &json!({ "base": "claude", "env": { "ANTHROPIC_BASE_URL": "https://gateway.test" } }),
    );
    run(&host).ok();
    assert_eq!(
        server.take(),
        ["POST gateway.test/v1/messages Bearer gateway-key"]
    );

    // A record that has the gateway's own token is not given the vendor's key as well.
    let env =
        json!({ "ANTHROPIC_BASE_URL": "https://gateway.test", "ANTHROPIC_AUTH_TOKEN": "its-own" });
    host.scripted_agent(&json!({ "base": "claude", "env": env }));
    let mut show = host.runner(["agents", "show", "mine", "--json"]);
    assert_eq!(
        show.env("ANTHROPIC_API_KEY", "vendor-key").run().json()["env"]["ANTHROPIC_API_KEY"],
        Value::Null
    );

    // With another key to go on with, the stray one is named and left out.
    host.scripted_agent(&json!({ "base": "opencode", "env": { "OPENAI_API_KEY": "its-own" } }));
    host.env.insert("ANTHROPIC_BASE_URL", "gateway.test".into());
    let ran = host
        .runner([
            "run",
            "mine",
            "await say(`[${process.env.ANTHROPIC_API_KEY}]`)",
        ])
        .envs([pair[0]])
        .run();
    assert_holds(
        format!("{}{}", ran.stdout, ran.stderr),
        &["[undefined]", "ANTHROPIC_API_KEY is not sent"],
    );
}

#[test]
fn a_bridged_address_that_an_earlier_start_wrote_is_taken_back() {
    let env = json!({ "OPENAI_API_KEY": "real-key-9" });
    let ported = json!({ "broker": { "OPENAI_API_KEY": { "urlEnv": "OPENAI_BASE_URL" } } });
    let host = Host::with_agent(&json!({ "base": "pi", "env": env, "machine": ported }));
    let show = "cat /ahpd/mine/models.json; echo $OPENAI_BASE_URL";
    assert_eq!(host.sh(show).matches("http://127.0.0.1:611").count(), 2);
    host.scripted_agent(&json!({ "base": "pi", "env": env }));
    assert_eq!(host.sh(show), "{}");
}
