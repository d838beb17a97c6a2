//! A sync that is cut short, that races with the agent, or that has lost its state.

use rustix::process::Signal;

use super::Stranger;
use crate::support::{Background, Tap, assert_holds, docker, read, wait_until, write};

/// A repository on `main` whose branch `other` changes 200 files, deletes one and adds one.
fn two_branches() -> Stranger {
    let it = Stranger::new(&[("gone", "main")]);
    for branch in ["main", "other"] {
        it.host
            .git(&it.folder, &["checkout", "--quiet", "-B", branch]);
        (100..300).for_each(|n| write(it.path(format!("src/{n}")), branch.repeat(2000)));
        if branch == "other" {
            std::fs::rename(it.path("gone"), it.path("added")).unwrap();
        }
        it.host.git(&it.folder, &["add", "--all"]);
        it.host
            .git(&it.folder, &["commit", "--quiet", "--message", branch]);
    }
    switch(&it, "main");
    it
}

fn switch(it: &Stranger, branch: &str) {
    it.host.git(&it.folder, &["checkout", "--quiet", branch]);
}

#[track_caller]
fn assert_nothing_is_applied(it: &Stranger) {
    let ran = it.run(&[
        "run",
        "mine",
        "--apply",
        "await say(sh('ls -A . src | wc -l; grep -rl other src'))",
    ]);
    assert_eq!((ran.ok(), it.status()), ("206\n".into(), String::new()));
}

#[test]
fn a_sync_that_is_killed_or_interrupted_leaves_no_changes() {
    let it = two_branches();
    let tap = Tap::new(&it.host);
    it.sh("true");
    for signal in [Signal::KILL, Signal::INT] {
        switch(&it, "other");
        tap.stall_after(1_200_000);
        let mut run =
            Background::start(&mut tap.runner(&it.host, &it.folder, &["run", "mine", "0"]));
        wait_until("the sync is under way", || tap.is_stalled());
        run.signal(signal);
        wait_until("the runner has gone", || run.has_ended());
        tap.cut();
        switch(&it, "main");
        if signal == Signal::INT {
            assert_eq!(it.changes(), [""; 0]);
        }
        assert_nothing_is_applied(&it);
    }
}

#[test]
fn a_file_that_the_agent_wrote_after_a_cut_sync_is_a_conflict() {
    let it = two_branches();
    let tap = Tap::new(&it.host);
    let _other = it.session(&[]);
    let machine = it.host.containers().remove(0);
    let (mut editor, session) = tap.session(&it.host, &it.folder);
    switch(&it, "other");
    tap.stall_a_turn(&mut editor, &session, 500_000);
    editor.kill();
    tap.cut();
    wait_until("its machine is gone", || it.host.containers().len() == 1);
    in_machine(
        &it,
        &machine,
        "grep -q other src/100 && echo agent >> src/100",
    );
    switch(&it, "main");

    it.run(&["apply", "mine"])
        .fails_with(&["src/100: you changed it too"]);
    assert_eq!(
        (it.status(), it.changes()),
        (String::new(), vec!["modified src/100".into()])
    );
}

#[test]
#[ignore = "heavy: mounts a small disk"]
fn a_sync_with_a_full_data_folder_leaves_no_changes() {
    let it = two_branches();
    it.sh("true");
    let histories = it.host.home.join("histories");
    let disk = crate::faults::SmallDisk::over(&histories, "16m");
    switch(&it, "other");
    disk.while_full(|| drop(it.run(&["run", "mine", "0"]).fails_with(&["No space left"])));
    switch(&it, "main");
    assert_nothing_is_applied(&it);
}

#[test]
fn a_first_copy_that_is_cut_short_is_finished_in_the_same_volume() {
    let it = two_branches();
    let tap = Tap::new(&it.host);
    it.host.sh("true");
    tap.stall_after(800_000);
    let run = Background::start(&mut tap.runner(&it.host, &it.folder, &["run", "mine", "0"]));
    wait_until("the copy is under way", || tap.is_stalled());
    drop(run);
    tap.cut();
    let before = it.copies();

    assert_eq!(it.changes(), [""; 0]);
    assert_nothing_is_applied(&it);
    assert_eq!((it.copies(), before.len()), (before, 1));
}

#[test]
fn a_copy_whose_state_is_lost_keeps_its_work_and_deletes_nothing() {
    let it = Stranger::new(&["same", "edited", "deleted"].map(|name| (name, "old\n")));
    it.sh("echo agent | tee edited added; rm deleted");
    std::fs::remove_file(&it.stored("state")[0]).unwrap();

    let (mut editor, session) = it.session(&["--no-ask"]);
    assert_eq!(
        editor.sh(&session, "cat added edited deleted"),
        "agent\nagent\nold"
    );
    assert_holds(editor.said(), &["state of the copy", "is missing"]);
    it.run(&["apply", "mine"])
        .fails_with(&["edited: you changed it too"]);
    assert_eq!(it.status(), "?? added\n");
}

#[test]
fn what_the_agent_writes_during_a_sync_is_kept_beside_the_persons_version() {
    let it = Stranger::new(&["edited", "held", "removed"].map(|name| (name, "old\n")));
    let tap = Tap::new(&it.host);
    let (mut working, first) = it.session(&["--no-ask"]);
    let machine = it.host.containers().remove(0);
    working.eval(
        &first,
        "globalThis.held = fs.openSync(session.cwd + '/held', 'a')",
    );
    let (mut editor, session) = tap.session(&it.host, &it.folder);
    write(it.path("bulk"), vec![b'x'; 2 << 20]);
    for name in ["edited", "held", "new"] {
        write(it.path(name), "own\n");
    }

    let turn = tap.stall_a_turn(&mut editor, &session, 1 << 20);
    in_machine(&it, &machine, "echo agent | tee -a edited new");
    tap.release();
    editor.answer(turn).unwrap();
    working.eval(&first, r"fs.writeSync(globalThis.held, 'agent\n')");

    assert_eq!(
        working.sh(&first, "cat edited held new"),
        "old\nagent\nold\nagent\nagent"
    );
    it.run(&["apply", "mine"])
        .fails_with(&["edited: you", "held: you", "new: you"]);
    assert_eq!(read(it.path("edited")), "own\n");
}

#[test]
fn a_file_that_the_agent_has_open_for_writing_is_not_removed_under_it() {
    let it = Stranger::new(&[("log", "old\n")]);
    let (mut editor, session) = it.session(&["--no-ask"]);
    editor.eval(
        &session,
        "globalThis.log = fs.openSync(session.cwd + '/log', 'a')",
    );
    std::fs::remove_file(it.path("log")).unwrap();
    let seen = editor.eval(
        &session,
        "fs.writeSync(globalThis.log, 'agent'); return sh('ls -A; cat log')",
    );
    assert_eq!(seen, ".git\nlog\nold\nagent");
}

#[test]
fn a_file_that_changes_on_the_host_while_it_is_sent_comes_whole_the_next_time() {
    let it = Stranger::new(&[("edited", "old\n")]);
    let tap = Tap::new(&it.host);
    let (mut editor, session) = tap.session(&it.host, &it.folder);
    write(it.path("bulk"), vec![b'x'; 4 << 20]);
    write(it.path("edited"), "hashed\n");
    tap.stall_a_turn(&mut editor, &session, 1 << 20);
    write(it.path("edited"), "never in the journal\n");
    tap.release();

    assert_eq!(editor.sh(&session, "true"), "");
    assert_eq!(editor.sh(&session, "cat edited"), "never in the journal");
    assert_eq!(it.changes(), [""; 0]);
}

/// Acts as a process that the agent has left running would.
pub fn in_machine(it: &Stranger, machine: &str, command: &str) {
    let folder = it.folder.to_str().unwrap();
    docker(["exec", "--workdir", folder, machine, "sh", "-c", command]).ok();
}
