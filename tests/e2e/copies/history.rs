//! A copy's git: the person's commits keep arriving, and all that the agent made counts as work.

use super::Stranger;
use crate::support::{assert_holds, read, write};

#[test]
#[ignore = "heavy: starts many machines"]
fn a_stash_a_ref_or_a_nested_repository_is_work_to_diff_down_and_prune_alike() {
    let kinds = [
        ("echo new > a; git stash -q", "a stash"),
        (
            "git switch -qc side; git commit -qm x --allow-empty; git switch -q main",
            "branch side",
        ),
        ("git tag v1", "tag v1"),
        (
            "git switch -q --detach; git commit -qm x --allow-empty",
            "commits on no branch",
        ),
        (
            "git init -q ignored/deep; git -C ignored/deep commit -qm x --allow-empty",
            "nested repository in ignored/deep",
        ),
    ];
    for (command, phrase) in kinds {
        let stranger = Stranger::new(&[("a", "old\n"), (".gitignore", "ignored\n")]);
        let (mut editor, session) = stranger.session(&[]);
        assert_eq!(editor.sh(&session, command), "");
        for command in [&["down"][..], &["diff", "mine"], &["prune"]] {
            assert_holds(stranger.run(command).stderr, &[phrase]);
        }
        assert!(
            stranger
                .host
                .volumes()
                .iter()
                .any(|name| name.contains("copy")),
            "{command}"
        );
    }
}

#[test]
fn what_the_person_does_in_git_and_the_agents_housekeeping_are_not_work() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    stranger.as_person("git branch gone; git tag v1");
    stranger.sh("git gc -q; git status");
    stranger
        .as_person("git branch -D gone; git switch -qc next; git commit -qm second --allow-empty");
    assert_eq!(
        stranger.sh("git branch; git log -1 --format=%s"),
        "main\n* next\nsecond"
    );
    stranger.as_person("git commit -qm third --allow-empty; git branch -D main");
    stranger.age();
    assert_holds(stranger.run(&["prune"]).ok(), &["copy  mine in"]);
}

#[test]
fn the_persons_commits_keep_arriving_once_they_have_taken_the_agents_work() {
    let stranger = Stranger::new(&[("a", "old\n"), ("b", "old\n")]);
    stranger.sh("echo agent > a; git commit -qam agent");
    stranger.run(&["apply", "mine"]).ok();
    stranger.as_person("git commit -qam taken; echo person | tee -a a b; git commit -qam more");

    let ran = stranger.run(&[
        "run",
        "mine",
        "--apply",
        "await say(sh('git checkout -- .; git log --format=%s'))",
    ]);
    assert_holds(&ran.stderr, &["follows yours again", "acp-runner/main-"]);
    assert_eq!(ran.ok(), "more\ntaken\nfirst\n");
    assert_eq!(stranger.status(), "");
}

#[test]
fn a_history_that_has_parted_from_the_persons_is_called_stale_in_every_session() {
    let stranger = Stranger::new(&[("a", "old\n"), ("b", "old\n")]);
    stranger.sh("echo agent > a; git commit -qam agent");
    stranger.as_person("echo person > b; git commit -qam person");
    for _ in 0..2 {
        let (mut editor, session) = stranger.session(&[]);
        assert_eq!(
            editor.sh(&session, "git checkout -- .; git log -1 --format=%s; cat b"),
            "agent\nperson"
        );
        assert_holds(editor.said(), &["history is stale", "refs/acp-runner/host"]);
    }
    stranger.sh("git commit -qm inflow; git merge -q refs/acp-runner/host -m merged");
    assert!(!stranger.run(&["run", "mine", "0"]).stderr.contains("stale"));
    stranger.run(&["apply", "mine"]).ok();
    assert_eq!(
        read(stranger.path("a")) + &read(stranger.path("b")),
        "agent\nperson\n"
    );
}

#[test]
fn the_printed_fetch_brings_in_side_branches_and_stashes() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    stranger.sh(
        "git switch -qc side; echo side > a; git commit -qam side; git switch -q main
        for n in 1 2; do echo $n > a; git stash -q; done",
    );
    write(stranger.path("b"), "");
    stranger.as_person("git add b; git commit -qm person");
    let said = stranger
        .run(&["diff", "mine", "--bundle", "../work bundle"])
        .stderr;
    stranger.as_person(said.split('`').nth(1).unwrap());
    assert_eq!(
        stranger.as_person("git show side:a refs/acp-runner/stash/0:a refs/acp-runner/stash/1:a"),
        "side\n2\n1"
    );
}

#[test]
fn an_agent_that_breaks_its_git_can_still_take_a_turn() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    stranger.sh("echo '[' > .git/config");
    stranger.as_person("echo new > a; git commit -qam second");
    let (mut editor, session) = stranger.session(&[]);
    assert_eq!(editor.sh(&session, "cat a; rm -rf .git"), "new");
    assert_holds(editor.said(), &["history is stale"]);
    assert_eq!(
        editor.sh(&session, "git status --short; git log -1 --format=%s"),
        "second"
    );
}
