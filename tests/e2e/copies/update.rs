//! A task keeps its base until `update`, and its work is there for whoever asks next.

use super::{Stranger, saying, spaced};
use crate::support::{Run, assert_holds, docker, read, write};

const TASK: [&str; 2] = ["--task", "job"];

#[test]
fn an_update_brings_files_and_commits_and_its_markers_are_held_until_resolved() {
    let stranger = Stranger::new(&[("a", &spaced(&["one", "two"]))]);
    let of_task = |words: &[&str]| stranger.run(&[words, &TASK].concat());
    stranger.turn(&TASK, "sed -i s/one/agent/ a");
    stranger.as_person("sed -i s/one/person/ a; touch b; git add .; git commit -qm later");
    let stale = of_task(&["run", "mine", &saying("ls; git log --format=%s")]);
    assert_holds(&stale.stderr, &["has moved on", "update mine --task job"]);
    assert_eq!(stale.ok(), "a\nfirst\n");

    let updated = of_task(&["update", "mine"]).fails_with(&["conflict markers in 1 file"]);
    assert_eq!(updated.stdout, "conflict a\nadded b\n");
    of_task(&["apply", "mine"]).fails_with(&["a: it still has conflict markers"]);
    of_task(&["apply", "mine", "--branch", "work"]).fails_with(&["still has conflict markers"]);
    assert_eq!(stranger.status(), "");

    let told = of_task(&["run", "mine", "await say(prompt[1].text)"]).ok();
    assert_holds(told, &["for you to resolve: `a`"]);
    let resolve = "sed -i '/^[<=>]/d' a; git log --format=%s";
    assert_eq!(stranger.turn(&TASK, resolve), "later\nfirst\n");
    of_task(&["apply", "mine"]).ok();
    assert_eq!(read(stranger.path("a")), spaced(&["agent\nperson", "two"]));
}

#[test]
fn the_slash_command_updates_a_task_in_its_session() {
    let stranger = Stranger::new(&[]);
    let (mut editor, session) = stranger.session(&TASK);
    write(stranger.path("later"), "person");
    assert_eq!(editor.sh(&session, "ls"), "");
    editor.prompt(&session, "/update").unwrap();
    assert_eq!(editor.sh(&session, "cat later"), "person");
}

#[test]
fn apply_waits_for_a_detached_run_that_has_only_just_begun() {
    let stranger = Stranger::new(&[]);
    let work = saying("sleep 1; touch made");
    stranger
        .run(&["run", "mine", "--task", "job", "--detach", &work])
        .ok();
    let applied = stranger.run(&["apply", "mine", "--task", "job"]);
    assert_eq!(applied.ok(), "added made\n");
}

#[test]
fn after_a_finished_turn_diff_tasks_and_apply_start_no_container() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    stranger.turn(&[], "echo new > a; git commit -qam agent; touch b");
    let now = || stranger.host.program("date").arg("+%s.%N").run().ok();
    let since = now();
    assert_eq!(stranger.changes(), ["modified a", "added b"]);
    assert_holds(stranger.run(&["tasks"]).ok(), &["default"]);
    stranger.run(&["apply", "mine"]).ok();

    let volume = format!("--filter=volume={}", stranger.copies()[0]);
    let mounts = |until: &str| {
        let period = ["--since", since.trim(), "--until", until.trim()];
        docker([&["events", "--filter=event=mount", &volume], &period[..]].concat()).ok()
    };
    assert_eq!(mounts(&now()), "");
    stranger.run(&["shell", "mine", "--", "true"]).ok();
    assert_ne!(mounts(&now()), "", "the engine reports no mount at all");
}

#[test]
#[ignore = "heavy: starts many machines"]
fn the_undo_of_an_update_takes_back_the_commits_and_the_branch_too() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    let of_task = |words: &[&str]| stranger.run(&[words, &TASK].concat()).ok();
    let inspect = "git branch --show-current; git log --format=%s; git status -s";
    stranger.turn(&TASK, "echo agent > a");
    stranger.as_person("git switch -qc release; touch b; git add b; git commit -qm later");
    for _ in 0..2 {
        of_task(&["update", "mine"]);
        assert_eq!(
            stranger.turn(&TASK, inspect),
            "release\nlater\nfirst\n M a\n"
        );
        of_task(&["undo", "mine"]);
        assert_eq!(stranger.turn(&TASK, inspect), "main\nfirst\n M a\n");
    }
    of_task(&["apply", "mine", "--branch", "work"]);
    assert_eq!(
        stranger.git(&["diff", "--name-only", "main", "work"]),
        "a\n"
    );
}

#[test]
fn a_second_round_is_on_a_branch_although_the_first_was_committed() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    let of_task = |words: &[&str]| stranger.run(&[words, &TASK].concat()).ok();
    stranger.turn(&["--task", "job", "--apply"], "echo first > a");
    stranger.as_person("git commit -qam taken");
    of_task(&["update", "mine"]);
    stranger.turn(&["--task", "job", "--apply"], "echo second > a");
    of_task(&["apply", "mine", "--branch", "work"]);
    assert_eq!(
        stranger.git(&["show", "work~:a", "work:a"]),
        "first\nsecond\n"
    );
}
