//! No machine takes all of the memory or of a disk.

use std::path::Path;

use serde_json::json;

use crate::faults::{SmallDisk, on_own_engine};
use crate::support::{Editor, Host, assert_holds, docker, read, write};

#[test]
fn by_default_a_machine_has_a_memory_limit_and_is_the_first_to_be_killed() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = host.session(&[]);
    let total = docker(["info", "--format={{.MemTotal}}"]).json();
    let total = total.as_i64().unwrap();
    let about = docker(["inspect", &host.containers()[0]]).json();
    let limit = about[0]["HostConfig"]["Memory"].as_i64().unwrap();
    assert_eq!(limit >> 20, (total / 4 * 3) >> 20);
    let scores = editor.sh(
        &session,
        "cat /proc/self/oom_score_adj /proc/1/oom_score_adj",
    );
    assert_eq!(scores, "1000\n500", "the guest goes last in its machine");
}

#[test]
fn a_command_that_is_killed_for_memory_is_named_to_the_person_and_the_session_lives() {
    let host = Host::with_agent(&json!({ "machine": { "memory": "256m" } }));
    let told = [
        "killed for lack of memory",
        "may use 256.00 MiB",
        "raise `machine.memory`",
    ];
    let (mut editor, session) = host.session(&[]);
    assert_holds(editor.sh(&session, "tail /dev/zero; echo $?"), &["137"]);
    assert_holds(editor.said(), &told);
    assert_eq!(editor.sh(&session, "echo alive"), "alive");
    editor.close().ok();

    let shell = host.run(&["shell", "mine", "--", "tail", "/dev/zero"]);
    assert_eq!(shell.code, Some(137));
    assert_holds(shell.stderr, &told);
}

/// What a person is told of a machine that was stopped for filling a disk.
const STOPPED: [&str; 3] = [
    "was stopped with",
    "its work is kept",
    "acp-runner shell mine",
];

/// Runs a command that fills a disk, and returns the turn's error.
fn fill(editor: &mut Editor, session: &str, command: &str) -> String {
    let error = editor
        .prompt(session, &format!("sh({})", json!(command)))
        .unwrap_err();
    assert_holds(&error, &STOPPED);
    error.to_string()
}

fn free_mib(path: &Path) -> u64 {
    let space = rustix::fs::statvfs(path).unwrap();
    (space.f_bavail * space.f_frsize) >> 20
}

/// Puts the agent's state on a disk of its own, in memory.
fn shrink_state(host: &Host, options: &str) {
    host.sh("true");
    let state = host.volume_with("-state-");
    let labels = docker(["volume", "inspect", &state]).json()[0]["Labels"].take();
    let label = |(name, value): (&String, &serde_json::Value)| {
        format!("--label={name}={}", value.as_str().unwrap())
    };
    docker(["volume", "rm", &state]).ok();
    let options = format!("--opt=o={options}");
    let create = [
        "volume",
        "create",
        "--opt=type=tmpfs",
        "--opt=device=tmpfs",
        &options,
        &state,
    ];
    let labels = labels.as_object().unwrap().iter().map(label);
    docker(create.map(String::from).into_iter().chain(labels)).ok();
}

#[test]
fn the_machine_that_fills_a_disk_is_stopped_in_time_and_its_neighbour_is_not() {
    let host = Host::with_agent(&json!({}));
    shrink_state(&host, "size=1g");
    let (mut neighbour, beside) = host.session(&[]);
    let (mut editor, session) = host.session(&[]);
    let reserved = editor.sh(&session, "fallocate -l 1000M /ahpd/mine/all");
    assert_holds(reserved, &["not supported"]);
    assert_eq!(
        editor.sh(&session, "fallocate -l 1M /ahpd/mine/some; echo $?"),
        "0"
    );

    let stubborn = "echo work > kept; trap '' TERM; cat /dev/zero > /ahpd/mine/big";
    assert_holds(
        fill(&mut editor, &session, stubborn),
        &["filling the engine's disk"],
    );
    let free = neighbour.sh(&beside, "df --output=avail -m /ahpd/mine | tail -1");
    assert!(
        (1..=128).contains(&free.trim().parse::<u32>().unwrap()),
        "{free}"
    );
    assert_eq!(read(host.project.join("kept")), "work\n");

    // The disk is nearly full now, and a new machine is not blamed for that.
    assert_eq!(
        host.sh("head -c 100000 /dev/zero > /ahpd/mine/more; echo $?"),
        "0"
    );
    host.run(&["shell", "mine", "--", "rm", "/ahpd/mine/big"])
        .ok();
    let most = "head -c 600M /dev/zero > /ahpd/mine/big; echo $?";
    assert_eq!(neighbour.sh(&beside, most), "0");
}

#[test]
fn a_machine_that_uses_up_the_inodes_is_stopped() {
    let host = Host::with_agent(&json!({}));
    shrink_state(&host, "size=1g,nr_inodes=2000");
    let (mut editor, session) = host.session(&[]);
    fill(
        &mut editor,
        &session,
        "cd /ahpd/mine; seq 3000 | xargs -n1 touch",
    );
}

#[test]
#[ignore = "heavy: starts an engine and mounts disks, which needs root"]
fn a_copy_a_live_folder_and_the_machines_own_layer_are_each_guarded() {
    let (host, mut engine) = on_own_engine();
    let data = engine.folder.path().join("data");
    engine.stop();
    let _engines = SmallDisk::over(&data, "2g");
    let _folders = SmallDisk::over(&host.project, "1g");
    engine.start();
    write(host.project.join(".gitignore"), "big\n");

    let (mut editor, session) = host.session(&["--no-ask"]);
    fill(
        &mut editor,
        &session,
        "echo first > a; cat /dev/zero > /tmp/big",
    );
    editor.close();
    let (mut editor, session) = host.session(&["--no-ask"]);
    fill(
        &mut editor,
        &session,
        "echo second > b; cat /dev/zero > big",
    );
    editor.close();
    assert!((1..=256).contains(&free_mib(&data)));
    assert_eq!(host.run(&["apply", "mine"]).ok(), "added a\nadded b\n");
    host.run(&["discard", "mine", "--purge"]).ok();
    assert!(free_mib(&data) > 1000);

    host.run(&["trust"]).ok();
    let (mut editor, session) = host.session(&[]);
    let error = fill(&mut editor, &session, "cat /dev/zero > big");
    assert_holds(error, &["the engine's disk"]);
    editor.close();
    // The file is larger than the folder's disk, and so stays in the workspace.
    assert!(free_mib(&host.project) > 900);
    assert_eq!(host.containers(), [""; 0]);
}
