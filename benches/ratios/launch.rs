//! From the launch to the answer to `session/new`.

use serde_json::{Value, json};

use crate::pipe::{Pipe, baseline};
use crate::support::{Host, wait_until, write};
use crate::{millis, report, side_by_side};

const ROUNDS: usize = 11;
/// Nothing listens there, and no turn is taken.
pub const URL: &str = "http://127.0.0.1:9";

/// How the agent is launched, beyond a plain `up` in a trusted folder.
#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Plain,
    Keep,
    Copy,
}

pub fn run() {
    let goose = json!({
        "OPENAI_API_KEY": "dummy-key",
        "GOOSE_PROVIDER": "openai",
        "GOOSE_MODEL": "m",
        "OPENAI_HOST": URL,
    });
    measure(&["goose", "acp"], &goose, Variant::Plain);
    measure(&["goose", "acp"], &goose, Variant::Copy);
    let gemini = json!({ "GEMINI_API_KEY": "dummy-key" });
    measure(&["gemini", "--acp"], &gemini, Variant::Plain);
    measure(&["gemini", "--acp"], &gemini, Variant::Keep);
    let qwen =
        json!({ "OPENAI_API_KEY": "dummy-key", "OPENAI_MODEL": "m", "OPENAI_BASE_URL": URL });
    measure(&["qwen", "--acp"], &qwen, Variant::Plain);
    measure(
        &["claude-agent-acp"],
        &json!({ "ANTHROPIC_API_KEY": "dummy-key" }),
        Variant::Plain,
    );
    let codex = json!({
        "CODEX_API_KEY": "dummy-key",
        "DEFAULT_AUTH_REQUEST": r#"{"methodId":"api-key"}"#,
    });
    measure(&["codex-acp"], &codex, Variant::Plain);
}

fn measure(command: &[&str], env: &Value, variant: Variant) {
    let mut host = Host::new();
    let id = command[0].split('-').next().unwrap();
    host.record(id, &json!({ "env": env }));
    // With no network, Codex and a stock Claude would spend most of their start on retries.
    let settings = host.user.join(".codex/config.toml");
    write(
        &settings,
        "[features]\napi_key_model_discovery = false\nplugins = false\n",
    );
    if variant == Variant::Copy {
        host.project = crate::copy::repository(&host, 5_000);
    }
    let up = || host.runner(["up", id, "--network", "none", "--no-ask"]);
    let first = Pipe::open(&mut up(), &host.project);
    let stock = baseline(&host);
    drop(first);
    let flags = env.as_object().unwrap().iter();
    let mut flags: Vec<_> = flags
        .map(|(name, value)| format!("--env={name}={}", value.as_str().unwrap()))
        .collect();
    flags.extend(match id {
        "claude" => vec![
            format!("--env=ANTHROPIC_BASE_URL={URL}"),
            // Without this, some starts wait over a second longer, and the median is luck.
            "--env=CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1".into(),
        ],
        "codex" => vec![format!(
            "--volume={}:/root/.codex/config.toml",
            settings.display()
        )],
        _ => Vec::new(),
    });

    let time = |command: &mut std::process::Command| {
        let mut pipe = None;
        millis(|| pipe = Some(Pipe::open(command, &host.project)))
    };
    let medians = side_by_side(ROUNDS, || {
        let ours = time(up().args((variant == Variant::Keep).then_some("--keep=10m")));
        wait_until("the spare is ready", || {
            variant != Variant::Keep || host.run(&["ps"]).ok().contains("spare")
        });
        [ours, time(&mut stock(&flags, command))]
    });
    let with = match variant {
        Variant::Plain => "",
        Variant::Keep => " with `--keep`",
        Variant::Copy => " in a copy of 5,000 files",
    };
    report(&format!("Launch, {id}{with}"), "ms", medians);
}
