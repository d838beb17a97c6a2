//! The first start on a new computer, against its steps one after another.

use serde_json::json;

use crate::pipe::Pipe;
use crate::support::{Host, OwnEngine, write};
use crate::{millis, report};

/// Returns an empty engine, and a host on it whose project calls for Python.
fn new_computer() -> (Host, OwnEngine) {
    let engine = OwnEngine::docker(&json!({}));
    let mut host = Host::new();
    host.env.extend([
        ("DOCKER_HOST", engine.address()),
        ("GEMINI_API_KEY", "dummy-key".into()),
    ]);
    write(
        host.project.join("pyproject.toml"),
        "[project]\nname = 'shop'\n",
    );
    (host, engine)
}

pub fn run() {
    let steps = {
        let (host, engine) = new_computer();
        // Each record needs a part, and this is the smallest.
        let machine = json!({ "part": "micromamba" });
        host.record("bare", &json!({ "command": "true", "machine": machine }));
        let steps = [
            ("the image", "shell bare --no-tools -- true"),
            ("the parts", "parts build gemini"),
            ("the toolchains", "tools --install"),
        ];
        let time = |(name, command): (&str, &str)| {
            let words: Vec<_> = command.split(' ').collect();
            let seconds = millis(|| drop(host.run(&words).ok())) / 1000.0;
            println!("| Building {name} alone | {seconds:.0} s | | |");
            seconds
        };
        let steps = steps.map(time);
        drop(host);
        drop(engine);
        steps
    };
    let (host, engine) = new_computer();
    let mut pipe = None;
    let mut command = host.runner(["up", "gemini", "--network", "none"]);
    let ours = millis(|| pipe = Some(Pipe::open(&mut command, &host.project))) / 1000.0;
    let longest = steps.into_iter().fold(0.0, f64::max);
    let measure = "From the command to the first prompt";
    let sum = steps.iter().sum();
    report(
        &format!("{measure}, against those steps' sum"),
        "s",
        [ours, sum],
    );
    report("The same, against the longest", "s", [ours, longest]);
    drop(pipe);
    drop(host);
    drop(engine);
}
