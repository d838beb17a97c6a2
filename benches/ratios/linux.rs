//! What `sudo` and Docker cost: at the launch, and for a container.

use serde_json::json;

use crate::pipe::Pipe;
use crate::support::{Host, Run, fixture, read};
use crate::{millis, report, side_by_side};

const LAUNCHES: usize = 41;
const CONTAINERS: usize = 21;
/// The engine of `./x engine` has no bridge, so neither side gets a network.
const RUN: &str = "docker run --rm --network none small true";

pub fn run() {
    if let Some(earlier) = std::env::var_os("ACP_RUNNER_EARLIER_BINARY") {
        launch(&[Host::new(), Host::running(earlier.into())]);
    }
    container();
}

/// Measures the launch of goose, whose own start hides least, in a live folder.
fn launch(hosts: &[Host; 2]) {
    let env = json!({
        "OPENAI_API_KEY": "dummy-key",
        "GOOSE_PROVIDER": "openai",
        "GOOSE_MODEL": "m",
        "OPENAI_HOST": crate::launch::URL,
    });
    for host in hosts {
        host.record("goose", &json!({ "env": env }));
    }
    let time = |host: &Host| {
        let mut pipe = None;
        let mut command = host.runner(["up", "goose", "--network", "none"]);
        millis(|| pipe = Some(Pipe::open(&mut command, &host.project)))
    };
    let medians = side_by_side(LAUNCHES, || hosts.each_ref().map(time));
    report("Launch, goose, against an earlier runner", "ms", medians);
}

fn container() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = host.session(&["--docker", "--network", "none"]);
    editor.sh(&session, &read(fixture("small-image.sh")));
    editor.sh(&session, "docker save small >small.tar");
    host.docker(&[
        "load",
        "--input",
        &host.project.join("small.tar").to_string_lossy(),
    ])
    .ok();
    let medians = side_by_side(CONTAINERS, || {
        [
            millis(|| assert_eq!(editor.sh(&session, RUN), "")),
            millis(|| drop(host.program("sh").args(["-c", RUN]).run().ok())),
        ]
    });
    host.docker(&["rmi", "small"]).ok();
    report(
        "`docker run` in a machine, against your computer's",
        "ms",
        medians,
    );
}
