//! One turn at a time in a copy, and no wait without a word or an end.

use std::fs::File;

use rustix::process::Signal;

use super::Stranger;
use super::sync::in_machine;
use crate::support::{Editor, Tap, assert_holds, read, wait_until, write};

/// A prompt that writes half of a file, and the rest once it is cancelled.
const HALF_DONE: &str =
    "sh('echo half > slow'); await say('begun'); await cancelled; sh('echo whole > slow')";

/// Waits for an update whose text holds `words`.
fn wait_for_words(editor: &mut Editor, words: &str) {
    editor.wait_for(|message| {
        message["params"]["update"]["content"]["text"]
            .as_str()
            .is_some_and(|text| text.contains(words))
    });
}

/// Returns whether the process holds one of the history's locks, and has written its name there.
fn holds_a_lock(stranger: &Stranger, pid: u32) -> bool {
    let mut locks = stranger.history().join("locks").read_dir().unwrap();
    locks.any(|lock| {
        let path = lock.unwrap().path();
        let is_held = File::open(&path).unwrap().try_lock_shared().is_err();
        is_held && read(&path).starts_with(&format!("{pid} "))
    })
}

#[test]
fn a_second_run_waits_for_the_first_and_never_applies_its_half_written_file() {
    let stranger = Stranger::new(&[]);
    let (mut editor, session) = stranger.session(&["--no-ask"]);
    editor.send_prompt(&session, HALF_DONE);
    wait_for_words(&mut editor, "begun");
    let holder = format!("`acp-runner up mine` (pid {})", editor.pid());
    write(stranger.path("own"), "");

    let mut applying = stranger.start(&["run", "mine", "--apply", "sh('cp own quick')"]);
    applying.wait_for(&holder);
    let mut interrupted = stranger.start(&["run", "mine", "sh('touch never')"]);
    interrupted.wait_for("waiting for a turn in the copy of");
    interrupted.signal(Signal::INT);
    interrupted.ends_with(130);
    stranger
        .start(&["run", "mine", "--timeout", "3s", "sh('touch never')"])
        .ends_with(124);
    for command in [&["apply", "mine"][..], &["discard", "mine", "slow"]] {
        stranger.start(command).wait_for(&holder);
    }
    // A shell neither waits, nor brings the person's edits into the running turn.
    assert_eq!(stranger.run(&["shell", "mine", "--", "ls"]).ok(), "slow\n");
    assert_eq!(stranger.status(), "?? own\n");

    editor.cancel(&session);
    applying.ends_with(0);
    assert_eq!(stranger.status(), "?? own\n?? quick\n?? slow\n");
    assert_eq!(read(stranger.path("slow")), "whole\n");
}

#[test]
fn sessions_of_one_editor_take_turns_and_a_waiting_one_can_be_cancelled() {
    let stranger = Stranger::new(&[]);
    let (mut editor, first) = stranger.session(&["--no-ask"]);
    let second = editor.open(&stranger.folder);
    editor.send_prompt(&first, HALF_DONE);
    wait_for_words(&mut editor, "begun");

    let waiting = editor.send_prompt(&second, "sh('touch never')");
    editor.wait_for(|message| {
        message["id"] == waiting || message.to_string().contains("waiting for a turn")
    });
    editor.cancel(&second);
    assert_eq!(editor.answer(waiting).unwrap()["stopReason"], "cancelled");
    let waiting = editor.send_prompt(&second, "return sh('ls; cat slow')");
    editor.cancel(&first);
    assert_eq!(
        editor.answer(waiting).unwrap()["_meta"]["value"],
        "slow\nwhole"
    );
}

#[test]
fn an_open_question_holds_up_nobody_and_applies_nothing_that_was_discarded_meanwhile() {
    let stranger = Stranger::new(&[]);
    let (mut editor, session) = stranger.session(&[]);
    editor.respond = Box::new(|_| None);
    let turn = editor.send_prompt(&session, "sh('touch a b c')");
    let question = editor.wait_for(|message| message["method"] == "session/request_permission");
    assert_eq!(stranger.run(&["apply", "mine", "a"]).ok(), "added a\n");
    stranger.run(&["discard", "mine", "b"]).ok();
    stranger.run(&["run", "mine", "0"]).ok();

    let yes = Editor::choose(&question, "allow_once");
    editor.reply(&question, &yes);
    editor.answer(turn).unwrap();
    assert_eq!(stranger.status(), "?? a\n?? c\n");
    assert_eq!(stranger.changes(), [""; 0]);
}

#[test]
#[ignore = "heavy: waits for a timeout"]
fn a_helper_that_is_stopped_in_the_machine_holds_up_neither_a_cancel_nor_a_diff() {
    const STOP: &str = "for at in /proc/[0-9]*; do
        grep -qas '^/opt/acp-runner/guest.files' $at/cmdline && kill -STOP ${at#/proc/} && found=1
        done; test $found";
    let stranger = Stranger::new(&[]);
    let tap = Tap::new(&stranger.host);
    let (mut editor, session) = tap.session(&stranger.host, &stranger.folder);
    let machine = stranger.host.containers().remove(0);
    write(stranger.path("bulk"), vec![b'x'; 4 << 20]);
    let hang = |editor: &mut Editor| {
        let turn = tap.stall_a_turn(editor, &session, 1 << 20);
        in_machine(&stranger, &machine, STOP);
        tap.release();
        turn
    };

    let turn = hang(&mut editor);
    editor.cancel(&session);
    assert_eq!(editor.answer(turn).unwrap()["stopReason"], "cancelled");

    // What the cancelled turn left on its way must not be what the next one stalls on.
    editor.sh(&session, "true");
    write(stranger.path("bulk"), vec![b'y'; 4 << 20]);
    let turn = hang(&mut editor);
    let mut diff = stranger.start(&["diff", "mine"]);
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
    let stranger = Stranger::new(&[]);
    let (mut editor, session) = stranger.session(&["--no-ask"]);
    let mut diff = stranger.start(&["diff", "mine"]);
    wait_until("a diff is suspended with the copy locked", || {
        if diff.has_ended() {
            diff = stranger.start(&["diff", "mine"]);
        }
        diff.suspend();
        if holds_a_lock(&stranger, diff.pid()) {
            return true;
        }
        diff.signal(Signal::CONT);
        false
    });
    let holder = format!("in use by `acp-runner diff mine` (pid {})", diff.pid());

    stranger.start(&["discard", "mine"]).wait_for(&holder);
    let turn = editor.send_prompt(&session, "0");
    wait_for_words(&mut editor, &holder);
    editor.cancel(&session);
    assert_eq!(editor.answer(turn).unwrap()["stopReason"], "cancelled");
    diff.signal(Signal::CONT);
    diff.ends_with(0);
    assert_eq!(editor.sh(&session, "echo on"), "on");
}
