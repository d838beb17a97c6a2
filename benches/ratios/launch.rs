//! From the launch to the answer to `session/new`.

use serde_json::{Value, json};

use crate::pipe::{Pipe, baseline};
use crate::support::{Host, wait_until};
use crate::{Target, millis, report, side_by_side};

const ROUNDS: usize = 11;
/// Nothing listens there, and no turn is taken.
pub const URL: &str = "http://127.0.0.1:9";

pub fn run() {
    let goose = json!({ "OPENAI_API_KEY": "dummy-key", "GOOSE_PROVIDER": "openai", "GOOSE_MODEL": "m", "OPENAI_HOST": URL });
    measure(&["goose", "acp"], &goose, &[], 1.25);
    let gemini = json!({ "GEMINI_API_KEY": "dummy-key" });
    measure(&["gemini", "--acp"], &gemini, &[], 0.65);
    let qwen =
        json!({ "OPENAI_API_KEY": "dummy-key", "OPENAI_MODEL": "m", "OPENAI_BASE_URL": URL });
    measure(&["qwen", "--acp"], &qwen, &[], 0.65);
    measure(&["gemini", "--acp"], &gemini, &["--keep", "10m"], 0.1);
}

fn measure(command: &[&str], env: &Value, flags: &[&str], target: f64) {
    let (host, id) = (Host::new(), command[0]);
    host.record(id, &json!({ "env": env }));
    let first = Pipe::open(&mut host.runner(["up", id, "--network", "none"]), &host.project);
    let stock = baseline(&host);
    drop(first);
    let variables = env.as_object().unwrap().iter();
    let variables: Vec<_> = variables
        .map(|(name, value)| format!("--env={name}={}", value.as_str().unwrap()))
        .collect();

    let time = |command: &mut std::process::Command| {
        let mut pipe = None;
        millis(|| pipe = Some(Pipe::open(command, &host.project)))
    };
    let medians = side_by_side(ROUNDS, || {
        let ours = time(host.runner(["up", id, "--network", "none"]).args(flags));
        wait_until("the spare is ready", || {
            flags.is_empty() || host.run(&["ps"]).ok().contains("spare")
        });
        [ours, time(&mut stock(&variables, command))]
    });
    let with = if flags.is_empty() { "" } else { " with `--keep`" };
    report(
        &format!("Launch to the `session/new` answer, {id}{with}"),
        "ms",
        medians,
        &Target::AtMost(target),
    );
}
