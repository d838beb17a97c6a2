//! A copy's git: the person's commits keep arriving, and all that the agent made counts as work.

use super::Stranger;
use crate::support::{Run, assert_holds, read, write};

impl Stranger {
    /// What the person's shell prints in the folder.
    pub(super) fn own(&self, command: &str) -> String {
        let ran = self
            .host
            .program("sh")
            .args(["-ec", command])
            .current_dir(&self.folder)
            .run();
        ran.ok().trim_end().to_owned()
    }
}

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
        let it = Stranger::new(&[("a", "old\n"), (".gitignore", "ignored\n")]);
        let (mut editor, session) = it.session(&[]);
        assert_eq!(editor.sh(&session, command), "");
        for command in [&["down"][..], &["diff", "mine"], &["prune"]] {
            assert_holds(it.run(command).stderr, &[phrase]);
        }
        assert!(
            it.host.volumes().iter().any(|name| name.contains("copy")),
            "{command}"
        );
    }
}

#[test]
fn what_the_person_does_in_git_and_the_agents_housekeeping_are_not_work() {
    let it = Stranger::new(&[("a", "old\n")]);
    it.own("git branch gone; git tag v1");
    it.sh("git gc -q; git status");
    it.own("git branch -D gone; git switch -qc next; git commit -qm second --allow-empty");
    assert_eq!(
        it.sh("git branch; git log -1 --format=%s"),
        "main\n* next\nsecond"
    );
    it.own("git commit -qm third --allow-empty; git branch -D main");
    it.age();
    assert_holds(it.run(&["prune"]).ok(), &["copy  mine in"]);
}

#[test]
fn the_persons_commits_keep_arriving_once_they_have_taken_the_agents_work() {
    let it = Stranger::new(&[("a", "old\n"), ("b", "old\n")]);
    it.sh("echo agent > a; git commit -qam agent");
    it.run(&["apply", "mine"]).ok();
    it.own("git commit -qam taken; echo person | tee -a a b; git commit -qam more");

    let ran = it.run(&[
        "run",
        "mine",
        "--apply",
        "await say(sh('git checkout -- .; git log --format=%s'))",
    ]);
    assert_holds(&ran.stderr, &["follows yours again", "acp-runner/main-"]);
    assert_eq!(
        (ran.ok(), it.status()),
        ("more\ntaken\nfirst\n".into(), String::new())
    );
}

#[test]
fn a_history_that_has_parted_from_the_persons_is_called_stale_in_every_session() {
    let it = Stranger::new(&[("a", "old\n"), ("b", "old\n")]);
    it.sh("echo agent > a; git commit -qam agent");
    it.own("echo person > b; git commit -qam person");
    for _ in 0..2 {
        let (mut editor, session) = it.session(&[]);
        assert_eq!(
            editor.sh(&session, "git checkout -- .; git log -1 --format=%s; cat b"),
            "agent\nperson"
        );
        assert_holds(editor.said(), &["history is stale", "refs/acp-runner/host"]);
    }
    it.sh("git commit -qm inflow; git merge -q refs/acp-runner/host -m merged");
    assert!(!it.run(&["run", "mine", "0"]).stderr.contains("stale"));
    it.run(&["apply", "mine"]).ok();
    assert_eq!(read(it.path("a")) + &read(it.path("b")), "agent\nperson\n");
}

#[test]
fn the_printed_fetch_brings_in_side_branches_and_stashes() {
    let it = Stranger::new(&[("a", "old\n")]);
    it.sh(
        "git switch -qc side; echo side > a; git commit -qam side; git switch -q main
        for n in 1 2; do echo $n > a; git stash -q; done",
    );
    write(it.path("b"), "");
    it.own("git add b; git commit -qm person");
    let said = it
        .run(&["diff", "mine", "--bundle", "../work bundle"])
        .stderr;
    it.own(said.split('`').nth(1).unwrap());
    assert_eq!(
        it.own("git show side:a refs/acp-runner/stash/0:a refs/acp-runner/stash/1:a"),
        "side\n2\n1"
    );
}

#[test]
fn an_agent_that_breaks_its_git_can_still_take_a_turn() {
    let it = Stranger::new(&[("a", "old\n")]);
    it.sh("echo '[' > .git/config");
    it.own("echo new > a; git commit -qam second");
    let (mut editor, session) = it.session(&[]);
    assert_eq!(editor.sh(&session, "cat a; rm -rf .git"), "new");
    assert_holds(editor.said(), &["history is stale"]);
    assert_eq!(
        editor.sh(&session, "git status --short; git log -1 --format=%s"),
        "second"
    );
}
