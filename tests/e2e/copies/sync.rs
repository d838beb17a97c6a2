//! A sync that is cut short, that races with the agent, or that has lost its state.

use rustix::process::Signal;

use super::Stranger;
use crate::support::{Background, Tap, assert_holds, docker, read, wait_until, write};

/// Makes a repository on `main` whose branch `other` changes 200 files, deletes one and adds one.
fn two_branches() -> Stranger {
    let stranger = Stranger::new(&[("gone", "main")]);
    for branch in ["main", "other"] {
        stranger.git(&["checkout", "--quiet", "-B", branch]);
        for number in 100..300 {
            write(stranger.path(format!("src/{number}")), branch.repeat(2000));
        }
        if branch == "other" {
            std::fs::rename(stranger.path("gone"), stranger.path("added")).unwrap();
        }
        stranger.git(&["add", "--all"]);
        stranger.git(&["commit", "--quiet", "--message", branch]);
    }
    switch(&stranger, "main");
    stranger
}

fn switch(stranger: &Stranger, branch: &str) {
    stranger.git(&["checkout", "--quiet", branch]);
}

/// Asserts that the copy of [`two_branches`] is as `main` is, and that `--apply` changes nothing.
#[track_caller]
fn assert_nothing_is_applied(stranger: &Stranger) {
    let ran = stranger.run(&[
        "run",
        "mine",
        "--apply",
        "await say(sh('ls -A . src | wc -l; grep -rl other src'))",
    ]);
    assert_eq!(ran.ok(), "206\n");
    assert_eq!(stranger.status(), "");
}

#[test]
fn a_sync_that_is_killed_or_interrupted_leaves_no_changes() {
    let stranger = two_branches();
    let tap = Tap::new(&stranger.host);
    stranger.sh("true");
    for signal in [Signal::KILL, Signal::INT] {
        switch(&stranger, "other");
        tap.stall_after(1_200_000);
        let mut run = Background::start(&mut tap.runner(
            &stranger.host,
            &stranger.folder,
            &["run", "mine", "0"],
        ));
        wait_until("the sync is under way", || tap.is_stalled());
        run.signal(signal);
        wait_until("the runner has gone", || run.has_ended());
        tap.cut();
        switch(&stranger, "main");
        if signal == Signal::INT {
            assert_eq!(stranger.changes(), [""; 0]);
        }
        assert_nothing_is_applied(&stranger);
    }
}

#[test]
fn a_file_that_the_agent_wrote_after_a_cut_sync_is_a_conflict() {
    let stranger = two_branches();
    let tap = Tap::new(&stranger.host);
    let _other = stranger.session(&[]);
    let machine = stranger.host.containers().remove(0);
    let (mut editor, session) = tap.session(&stranger.host, &stranger.folder);
    switch(&stranger, "other");
    tap.stall_a_turn(&mut editor, &session, 500_000);
    editor.kill();
    tap.cut();
    wait_until("its machine is gone", || {
        stranger.host.containers().len() == 1
    });
    in_machine(
        &stranger,
        &machine,
        "grep -q other src/100 && echo agent >> src/100",
    );
    switch(&stranger, "main");

    stranger
        .run(&["apply", "mine"])
        .fails_with(&["src/100: you changed it too"]);
    assert_eq!(stranger.status(), "");
    assert_eq!(stranger.changes(), ["modified src/100"]);
}

#[test]
#[ignore = "heavy: mounts a small disk"]
fn a_sync_with_a_full_data_folder_leaves_no_changes() {
    let stranger = two_branches();
    stranger.sh("true");
    let histories = stranger.host.home.join("histories");
    let disk = crate::faults::SmallDisk::over(&histories, "16m");
    switch(&stranger, "other");
    disk.while_full(|| {
        drop(
            stranger
                .run(&["run", "mine", "0"])
                .fails_with(&["No space left"]),
        )
    });
    switch(&stranger, "main");
    assert_nothing_is_applied(&stranger);
}

#[test]
fn a_first_copy_that_is_cut_short_is_finished_in_the_same_volume() {
    let stranger = two_branches();
    let tap = Tap::new(&stranger.host);
    stranger.host.sh("true");
    tap.stall_after(800_000);
    let run =
        Background::start(&mut tap.runner(&stranger.host, &stranger.folder, &["run", "mine", "0"]));
    wait_until("the copy is under way", || tap.is_stalled());
    drop(run);
    tap.cut();
    let before = stranger.copies();

    assert_eq!(stranger.changes(), [""; 0]);
    assert_nothing_is_applied(&stranger);
    assert_eq!(stranger.copies(), before);
    assert_eq!(before.len(), 1);
}

#[test]
fn a_copy_whose_state_is_lost_keeps_its_work_and_deletes_nothing() {
    let stranger = Stranger::new(&["same", "edited", "deleted"].map(|name| (name, "old\n")));
    stranger.sh("echo agent | tee edited added; rm deleted");
    std::fs::remove_file(&stranger.stored("state")[0]).unwrap();

    let (mut editor, session) = stranger.session(&["--no-ask"]);
    assert_eq!(
        editor.sh(&session, "cat added edited deleted"),
        "agent\nagent\nold"
    );
    assert_holds(editor.said(), &["state of the copy", "is missing"]);
    stranger
        .run(&["apply", "mine"])
        .fails_with(&["edited: you changed it too"]);
    assert_eq!(stranger.status(), "?? added\n");
}

#[test]
fn what_the_agent_writes_during_a_sync_is_kept_beside_the_persons_version() {
    let stranger = Stranger::new(&["edited", "held", "removed"].map(|name| (name, "old\n")));
    let tap = Tap::new(&stranger.host);
    let (mut working, first) = stranger.session(&["--no-ask"]);
    let machine = stranger.host.containers().remove(0);
    working.eval(
        &first,
        "globalThis.held = fs.openSync(session.cwd + '/held', 'a')",
    );
    let (mut editor, session) = tap.session(&stranger.host, &stranger.folder);
    write(stranger.path("bulk"), vec![b'x'; 2 << 20]);
    for name in ["edited", "held", "new"] {
        write(stranger.path(name), "own\n");
    }

    let turn = tap.stall_a_turn(&mut editor, &session, 1 << 20);
    in_machine(&stranger, &machine, "echo agent | tee -a edited new");
    tap.release();
    editor.answer(turn).unwrap();
    working.eval(&first, r"fs.writeSync(globalThis.held, 'agent\n')");

    assert_eq!(
        working.sh(&first, "cat edited held new"),
        "old\nagent\nold\nagent\nagent"
    );
    stranger
        .run(&["apply", "mine"])
        .fails_with(&["edited: you", "held: you", "new: you"]);
    assert_eq!(read(stranger.path("edited")), "own\n");
}

#[test]
fn a_file_that_the_agent_has_open_for_writing_is_not_removed_under_it() {
    let stranger = Stranger::new(&[("log", "old\n")]);
    let (mut editor, session) = stranger.session(&["--no-ask"]);
    editor.eval(
        &session,
        "globalThis.log = fs.openSync(session.cwd + '/log', 'a')",
    );
    std::fs::remove_file(stranger.path("log")).unwrap();
    let seen = editor.eval(
        &session,
        "fs.writeSync(globalThis.log, 'agent'); return sh('ls -A; cat log')",
    );
    assert_eq!(seen, ".git\nlog\nold\nagent");
}

#[test]
fn a_file_that_changes_on_the_host_while_it_is_sent_comes_whole_the_next_time() {
    let stranger = Stranger::new(&[("edited", "old\n")]);
    let tap = Tap::new(&stranger.host);
    let (mut editor, session) = tap.session(&stranger.host, &stranger.folder);
    write(stranger.path("bulk"), vec![b'x'; 4 << 20]);
    write(stranger.path("edited"), "hashed\n");
    tap.stall_a_turn(&mut editor, &session, 1 << 20);
    write(stranger.path("edited"), "never in the journal\n");
    tap.release();

    assert_eq!(editor.sh(&session, "true"), "");
    assert_eq!(editor.sh(&session, "cat edited"), "never in the journal");
    assert_eq!(stranger.changes(), [""; 0]);
}

/// Runs a command in a machine, as a process that the agent has left running would.
pub fn in_machine(stranger: &Stranger, machine: &str, command: &str) {
    let folder = stranger.folder.to_str().unwrap();
    docker(["exec", "--workdir", folder, machine, "sh", "-c", command]).ok();
}
