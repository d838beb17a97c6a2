//! 500 cycles of start, turn and stop in one process must leak nothing.

use serde_json::json;

use crate::resident_megabytes;
use crate::support::{Editor, Host, docker, wait_until};

const CYCLES: usize = 500;
/// A machine lingers for a few seconds, so each cycle takes a folder whose machine has gone.
const FOLDERS: usize = 25;

pub fn run() {
    let host = Host::with_agent(&json!({}));
    // Every fifth is a copy.
    let folder = |number| {
        if number % 5 == 0 {
            host.folder(&format!("f{number}"))
        } else {
            host.trusted_folder(&format!("f{number}"))
        }
    };
    let folders: Vec<_> = (0..FOLDERS).map(folder).collect();
    let mut editor = Editor::launch(&mut host.runner(["-v", "up", "mine"]));
    editor.initialize().unwrap();
    let mut counts = Vec::new();
    for round in 1..=CYCLES / FOLDERS {
        for folder in &folders {
            let session = editor.open(folder);
            editor.sh(
                &session,
                &format!("echo {round} > a; curl -s --noproxy '' 127.0.0.1:1"),
            );
            editor
                .request("session/close", &json!({ "sessionId": session }))
                .unwrap();
        }
        let gone = |log: &str| log.matches("a machine is gone").count();
        wait_until("every machine is gone", || {
            gone(&editor.stderr()) > round * FOLDERS
        });
        let log = editor.stderr();
        let tasks = log
            .rsplit_once(" tasks are left")
            .unwrap()
            .0
            .rsplit(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", editor.pid()))
            .unwrap()
            .count();
        let containers = docker([
            "ps",
            "--all",
            "--quiet",
            "--filter",
            "label=acp-runner.role",
        ])
        .ok()
        .lines()
        .count();
        let now = [containers, host.volumes().len(), descriptors, tasks];
        println!(
            "{} cycles: containers, volumes, descriptors, tasks {now:?}; {:.1} MB",
            round * FOLDERS,
            resident_megabytes(editor.pid())
        );
        counts.push(now);
        editor.heard.clear();
    }
    let first = counts[0];
    let last = counts[counts.len() - 1];
    assert_eq!(last[..2], [0, first[1]]);
    // The engine's client keeps a few idle connections, each a descriptor and a task.
    assert!(
        last[2] <= first[2] + 8 && last[3] <= first[3] + 8,
        "{first:?} grew to {last:?}"
    );
    editor.close().ok();
}
