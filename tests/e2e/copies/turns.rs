//! One turn at a time in a copy, and no wait without a word or an end.

use std::fs::File;

use rustix::process::Signal;
use serde_json::json;

use super::Stranger;
use super::sync::in_machine;
use crate::support::{Editor, Tap, assert_holds, read, wait_until, write};

const HALF_DONE: &str =
    "sh('echo half > slow'); await say('begun'); await cancelled; sh('echo whole > slow')";

fn hear(editor: &mut Editor, words: &str) {
    editor.wait_for(|message| {
        message["params"]["update"]["content"]["text"]
            .as_str()
            .is_some_and(|it| it.contains(words))
    });
}

fn cancel(editor: &mut Editor, session: &str) {
    editor.notify("session/cancel", &json!({ "sessionId": session }));
}

#[test]
fn a_second_run_waits_for_the_first_and_never_applies_its_half_written_file() {
    let it = Stranger::new(&[]);
    let (mut editor, session) = it.session(&["--no-ask"]);
    editor.send_prompt(&session, HALF_DONE);
    hear(&mut editor, "begun");
    let holder = format!("`acp-runner up mine` (pid {})", editor.pid());
    write(it.path("own"), "");

    let mut applying = it.start(&["run", "mine", "--apply", "sh('cp own quick')"]);
    applying.wait_for(&holder);
    let mut interrupted = it.start(&["run", "mine", "sh('touch never')"]);
    interrupted.wait_for("waiting for a turn in the copy of");
    interrupted.signal(Signal::INT);
    interrupted.ends_with(130);
    it.start(&["run", "mine", "--timeout", "3s", "sh('touch never')"])
        .ends_with(124);
    for command in [&["apply", "mine"][..], &["discard", "mine", "slow"]] {
        it.start(command).wait_for(&holder);
    }
    // A shell neither waits, nor brings the person's edits into the running turn.
    assert_eq!(it.run(&["shell", "mine", "--", "ls"]).ok(), "slow\n");
    assert_eq!(it.status(), "?? own\n");

    cancel(&mut editor, &session);
    applying.ends_with(0);
    assert_eq!(it.status(), "?? own\n?? quick\n?? slow\n");
    assert_eq!(read(it.path("slow")), "whole\n");
}

#[test]
fn sessions_of_one_editor_take_turns_and_a_waiting_one_can_be_cancelled() {
    let it = Stranger::new(&[]);
    let (mut editor, first) = it.session(&["--no-ask"]);
    let second = editor.open(&it.folder);
    editor.send_prompt(&first, HALF_DONE);
    hear(&mut editor, "begun");

    let waiting = editor.send_prompt(&second, "sh('touch never')");
    editor.wait_for(|it| it["id"] == waiting || it.to_string().contains("waiting for a turn"));
    cancel(&mut editor, &second);
    assert_eq!(editor.answer(waiting).unwrap()["stopReason"], "cancelled");
    let waiting = editor.send_prompt(&second, "return sh('ls; cat slow')");
    cancel(&mut editor, &first);
    assert_eq!(
        editor.answer(waiting).unwrap()["_meta"]["value"],
        "slow\nwhole"
    );
}

#[test]
fn an_open_question_holds_up_nobody_and_applies_nothing_that_was_discarded_meanwhile() {
    let it = Stranger::new(&[]);
    let (mut editor, session) = it.session(&[]);
    editor.respond = Box::new(|_| None);
    let turn = editor.send_prompt(&session, "sh('touch a b c')");
    let question = editor.wait_for(|message| message["method"] == "session/request_permission");
    assert_eq!(it.run(&["apply", "mine", "a"]).ok(), "added a\n");
    it.run(&["discard", "mine", "b"]).ok();
    it.run(&["run", "mine", "0"]).ok();

    let yes = Editor::choose(&question, "allow_once");
    editor
        .write_line(&json!({ "jsonrpc": "2.0", "id": question["id"], "result": yes }).to_string());
    editor.answer(turn).unwrap();
    assert_eq!(
        (it.status(), it.changes()),
        ("?? a\n?? c\n".into(), Vec::new())
    );
}

#[test]
#[ignore = "heavy: waits for a timeout"]
fn a_helper_that_is_stopped_in_the_machine_holds_up_neither_a_cancel_nor_a_diff() {
    const STOP: &str = "for at in /proc/[0-9]*; do
        grep -qas '^/opt/acp-runner/guest.files' $at/cmdline && kill -STOP ${at#/proc/} && found=1
        done; test $found";
    let it = Stranger::new(&[]);
    let tap = Tap::new(&it.host);
    let (mut editor, session) = tap.session(&it.host, &it.folder);
    let machine = it.host.containers().remove(0);
    write(it.path("bulk"), vec![b'x'; 4 << 20]);
    let hang = |editor: &mut Editor| {
        let turn = tap.stall_a_turn(editor, &session, 1 << 20);
        in_machine(&it, &machine, STOP);
        tap.release();
        turn
    };

    let turn = hang(&mut editor);
    cancel(&mut editor, &session);
    assert_eq!(editor.answer(turn).unwrap()["stopReason"], "cancelled");

    // What the cancelled turn left on its way must not be what the next one stalls on.
    editor.sh(&session, "true");
    write(it.path("bulk"), vec![b'y'; 4 << 20]);
    let turn = hang(&mut editor);
    let mut diff = it.start(&["diff", "mine"]);
    diff.wait_for(&format!("(pid {})", editor.pid()));
    assert_holds(
        editor.answer(turn).unwrap_err(),
        &["has not answered for 30 s"],
    );
    diff.wait_for("no changes");
    assert_eq!(
        editor.sh(&session, "ls -A; wc -c < bulk"),
        ".git\nbulk\n4194304"
    );
}

#[test]
fn whoever_waits_for_a_suspended_diff_is_told_so_and_can_give_up() {
    let it = Stranger::new(&[]);
    let (mut editor, session) = it.session(&["--no-ask"]);
    let is_locked = || {
        let files = it.history().join("locks").read_dir().unwrap();
        files
            .flat_map(|file| File::open(file?.path()))
            .any(|file| file.try_lock().is_err())
    };
    let mut diff = it.start(&["diff", "mine"]);
    wait_until("a diff is suspended with the copy locked", || {
        if diff.has_ended() {
            diff = it.start(&["diff", "mine"]);
        }
        diff.signal(Signal::STOP);
        is_locked() || (diff.signal(Signal::CONT), false).1
    });
    let holder = format!("in use by `acp-runner diff mine` (pid {})", diff.pid());

    it.start(&["discard", "mine"]).wait_for(&holder);
    let turn = editor.send_prompt(&session, "0");
    hear(&mut editor, &holder);
    cancel(&mut editor, &session);
    assert_eq!(editor.answer(turn).unwrap()["stopReason"], "cancelled");
    diff.signal(Signal::CONT);
    diff.ends_with(0);
    assert_eq!(editor.sh(&session, "echo on"), "on");
}
