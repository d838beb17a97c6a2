//! What a turn's snapshot costs, and what a second task stores.

use std::path::Path;

use serde_json::json;

use crate::copy::repository;
use crate::pipe::Pipe;
use crate::support::{Host, Run};
use crate::{millis, report, side_by_side};

const ROUNDS: usize = 15;
const EDIT: &str = "fs.writeFileSync(session.cwd + '/edited.rs', String(Math.random()))";

pub fn run() {
    let host = Host::with_agent(&json!({}));
    for files in [50_000, 5_000] {
        let folder = repository(&host, files);
        let count = format!("{},000 files", files / 1000);
        host.runner(["trust"]).arg(&folder).run().ok();
        let open = |flags: &[&str]| {
            Pipe::open(host.runner(["up", "mine", "--no-ask"]).args(flags), &folder)
        };
        let mut first = open(&["--task", "first"]);
        let alone = history(&host);
        let mut second = open(&["--task", "second"]);
        let stored = [history(&host), alone];
        report(
            &format!("The history of two tasks against one, {count}"),
            "MB",
            stored,
        );

        snapshot(&host, &folder, &mut first, &format!("in a copy, {count}"));

        second.turn("sh('for n in $(seq 50); do head -c 10000000 /dev/urandom > big-$n; done')");
        drop((first, host.program("sync").run()));
        let mut clean = open(&["--task", "third"]);
        let idle = side_by_side(ROUNDS, || {
            [&mut second, &mut clean].map(|pipe| millis(|| drop(pipe.turn("0"))))
        });
        let measure = format!("An idle turn with 500 MB unapplied against none, {count}");
        report(&measure, "ms", idle);
        drop((second, clean));
        host.run(&["prune", "--work"]).ok();
        if files == 50_000 {
            thirty_tasks(&host, &folder);
        }
    }
}

fn thirty_tasks(host: &Host, folder: &Path) {
    let stored_after = |number: usize| {
        let mut run = host.runner(["run", "mine", EDIT, "--task", &format!("task-{number}")]);
        run.current_dir(folder).run().ok();
        megabytes(&host.home.join("histories"))
    };
    let stored: Vec<_> = (0..30).map(stored_after).collect();
    let measure = "Data on your computer: thirty tasks against one, 50,000 files";
    report(measure, "MB", [stored[29], stored[0]]);
    host.run(&["prune", "--work"]).ok();
}

fn snapshot(host: &Host, folder: &Path, pipe: &mut Pipe, place: &str) {
    let [before, after, status] = side_by_side(ROUNDS, || {
        let [before, after] = pipe.timed_turn(EDIT);
        [
            before,
            after,
            millis(|| drop(host.git(folder, &["status"]))),
        ]
    });
    report(&format!("Before a turn {place}"), "ms", [before, status]);
    report(
        &format!("The snapshot after a turn {place}"),
        "ms",
        [after, status],
    );
}

/// Returns the megabytes of git's objects in all of the host's volumes.
fn history(host: &Host) -> f64 {
    let place = |name: &String| {
        host.docker(&["volume", "inspect", "-f", "{{.Mountpoint}}", name])
            .ok()
    };
    let places: Vec<_> = host.volumes().iter().map(place).collect();
    let folders = places.iter().flat_map(|place| {
        ["objects", ".git/objects"].map(|name| Path::new(place.trim()).join(name))
    });
    folders.map(|folder| megabytes(&folder)).sum()
}

fn megabytes(folder: &Path) -> f64 {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    files
        .map(|file| file.metadata().unwrap().len())
        .sum::<u64>() as f64
        / 1e6
}
