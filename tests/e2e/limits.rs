//! No machine takes all of the memory or of a disk.

use serde_json::json;

use crate::support::{Host, assert_holds, docker};

#[test]
fn by_default_a_machine_has_a_memory_limit_and_is_the_first_to_be_killed() {
    let host = Host::with_agent(&json!({}));
    let (mut editor, session) = host.session(&[]);
    let total = docker(["info", "--format={{.MemTotal}}"]).json().as_i64().unwrap();
    let about = docker(["inspect", &host.containers()[0]]).json();
    let limit = about[0]["HostConfig"]["Memory"].as_i64().unwrap();
    assert_eq!(limit >> 20, (total / 4 * 3) >> 20);
    let scores = editor.sh(&session, "cat /proc/self/oom_score_adj /proc/1/oom_score_adj");
    assert_eq!(scores, "1000\n500", "the guest goes last in its machine");
}

#[test]
fn a_command_that_is_killed_for_memory_is_named_to_the_person_and_the_session_lives() {
    let host = Host::with_agent(&json!({ "machine": { "memory": "256m" } }));
    let told = ["killed for lack of memory", "may use 256.00 MiB", "raise `machine.memory`"];
    let (mut editor, session) = host.session(&[]);
    assert_holds(editor.sh(&session, "tail /dev/zero; echo $?"), &["137"]);
    assert_holds(editor.said(), &told);
    assert_eq!(editor.sh(&session, "echo alive"), "alive");
    editor.close().ok();

    let shell = host.run(&["shell", "mine", "--", "tail", "/dev/zero"]);
    assert_eq!(shell.code, Some(137));
    assert_holds(shell.stderr, &told);
}
