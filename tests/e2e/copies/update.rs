//! A task keeps its base until `update`, and its work is there for whoever asks next.

use super::{Stranger, saying, spaced};
use crate::support::{Run, assert_holds, docker, read, write};

const TASK: [&str; 2] = ["--task", "job"];

#[test]
fn an_update_brings_files_and_commits_and_its_markers_are_held_until_resolved() {
    let it = Stranger::new(&[("a", &spaced(&["one", "two"]))]);
    let of_task = |words: &[&str]| it.run(&[words, &TASK].concat());
    it.turn(&TASK, "sed -i s/one/agent/ a");
    it.own("sed -i s/one/person/ a; touch b; git add .; git commit -qm later");
    let stale = of_task(&["run", "mine", &saying("ls; git log --format=%s")]);
    assert_holds(&stale.stderr, &["has moved on", "update mine --task job"]);
    assert_eq!(stale.ok(), "a\nfirst\n");

    let updated = of_task(&["update", "mine"]).fails_with(&["conflict markers in 1 file"]);
    assert_eq!(updated.stdout, "conflict a\nadded b\n");
    of_task(&["apply", "mine"]).fails_with(&["a: it still has conflict markers"]);
    of_task(&["apply", "mine", "--branch", "work"]).fails_with(&["still has conflict markers"]);
    assert_eq!(it.status(), "");

    let told = of_task(&["run", "mine", "await say(prompt[1].text)"]).ok();
    assert_holds(told, &["for you to resolve: `a`"]);
    let resolve = "sed -i '/^[<=>]/d' a; git log --format=%s";
    assert_eq!(it.turn(&TASK, resolve), "later\nfirst\n");
    of_task(&["apply", "mine"]).ok();
    assert_eq!(read(it.path("a")), spaced(&["agent\nperson", "two"]));
}

#[test]
fn the_slash_command_updates_a_task_in_its_session() {
    let it = Stranger::new(&[]);
    let (mut editor, session) = it.session(&TASK);
    write(it.path("later"), "person");
    assert_eq!(editor.sh(&session, "ls"), "");
    editor.prompt(&session, "/update").unwrap();
    assert_eq!(editor.sh(&session, "cat later"), "person");
}

#[test]
fn apply_waits_for_a_detached_run_that_has_only_just_begun() {
    let it = Stranger::new(&[]);
    let work = saying("sleep 1; touch made");
    it.run(&["run", "mine", "--task", "job", "--detach", &work])
        .ok();
    let applied = it.run(&["apply", "mine", "--task", "job"]);
    assert_eq!(applied.ok(), "added made\n");
}

#[test]
fn after_a_finished_turn_diff_tasks_and_apply_start_no_container() {
    let it = Stranger::new(&[("a", "old\n")]);
    it.turn(&[], "echo new > a; git commit -qam agent; touch b");
    let now = || it.host.program("date").arg("+%s.%N").run().ok();
    let since = now();
    assert_eq!(it.changes(), ["modified a", "added b"]);
    assert_holds(it.run(&["tasks"]).ok(), &["default"]);
    it.run(&["apply", "mine"]).ok();

    let volume = format!("--filter=volume={}", it.copies()[0]);
    let mounts = |until: &str| {
        let period = ["--since", since.trim(), "--until", until.trim()];
        docker([&["events", "--filter=event=mount", &volume], &period[..]].concat()).ok()
    };
    assert_eq!(mounts(&now()), "");
    it.run(&["shell", "mine", "--", "true"]).ok();
    assert_ne!(mounts(&now()), "", "the engine reports no mount at all");
}

#[test]
#[ignore = "heavy: starts many machines"]
fn the_undo_of_an_update_takes_back_the_commits_and_the_branch_too() {
    let it = Stranger::new(&[("a", "old\n")]);
    let of_task = |words: &[&str]| it.run(&[words, &TASK].concat()).ok();
    let look = "git branch --show-current; git log --format=%s; git status -s";
    it.turn(&TASK, "echo agent > a");
    it.own("git switch -qc release; touch b; git add b; git commit -qm later");
    for _ in 0..2 {
        of_task(&["update", "mine"]);
        assert_eq!(it.turn(&TASK, look), "release\nlater\nfirst\n M a\n");
        of_task(&["undo", "mine"]);
        assert_eq!(it.turn(&TASK, look), "main\nfirst\n M a\n");
    }
    of_task(&["apply", "mine", "--branch", "work"]);
    assert_eq!(it.git(&["diff", "--name-only", "main", "work"]), "a\n");
}

#[test]
fn a_second_round_is_on_a_branch_although_the_first_was_committed() {
    let it = Stranger::new(&[("a", "old\n")]);
    let of_task = |words: &[&str]| it.run(&[words, &TASK].concat()).ok();
    it.turn(&["--task", "job", "--apply"], "echo first > a");
    it.own("git commit -qam taken");
    of_task(&["update", "mine"]);
    it.turn(&["--task", "job", "--apply"], "echo second > a");
    of_task(&["apply", "mine", "--branch", "work"]);
    assert_eq!(it.git(&["show", "work~:a", "work:a"]), "first\nsecond\n");
}
