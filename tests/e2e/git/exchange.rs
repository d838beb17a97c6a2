//! A live folder's commits, refs, staging and stashes go both ways, and never over the other
//! side's.

use super::{as_person, begin_turn, end_turn, plain_project};
use crate::support::assert_holds;

/// Prints all on which the two sides must agree.
const STATE: &str =
    "git status -sb; git log --all --format=%s%d | sort; git stash list --format=%s";

/// Wraps a command so that the agent's git seems to be at work, and nothing of it comes back before
/// the turn ends.
fn while_locked(command: &str) -> String {
    format!(
        "touch .git/index.lock; cp .git/index /tmp/index; export GIT_INDEX_FILE=/tmp/index; \
         {command}; cp /tmp/index .git/index"
    )
}

#[test]
fn each_side_sees_what_the_other_did_in_git() {
    let host = plain_project();
    let (mut editor, session) = host.session(&[]);
    let steps = [
        "echo a > a; git add a; echo b >> top.txt",
        "git commit -qm a; git tag -am v1 v1; git branch side",
        "git stash -q; git mv sub/inner.txt moved",
        "git switch -qc other/one; git commit -qm moved; git branch -qD side",
        "git stash pop -q; git switch -q --detach",
        "git commit -qam detached; git branch -m other/one other; git pack-refs --all",
        "git switch -qc last; git rm -q --cached a; git tag -d v1 >/dev/null; git gc -q",
    ];
    for first in [0, 1] {
        for (number, step) in steps.iter().enumerate() {
            if number % 2 == first {
                assert_eq!(editor.sh(&session, step), "", "{step}");
            } else {
                as_person(&host, step);
            }
            assert_eq!(
                editor.sh(&session, STATE),
                as_person(&host, STATE),
                "{step}\n{}",
                editor.said()
            );
        }
        as_person(
            &host,
            "git fsck --no-dangling; git add a; git switch -qf main; git reset -q --hard main~; \
             git branch -qD other last; git update-ref -d refs/acp-runner/deleted",
        );
    }
}

#[test]
fn a_ref_that_the_person_has_moved_stays_and_the_agents_commits_get_a_branch() {
    let host = plain_project();
    let (mut editor, session) = host.session(&[]);
    let turn = begin_turn(
        &mut editor,
        &session,
        &while_locked("touch agent; git add agent; git commit -qm agent"),
    );
    as_person(&host, "touch person; git add person; git commit -qm person");
    end_turn(&mut editor, &session, turn);

    assert_eq!(
        as_person(&host, "git log --format=%s; git status --short"),
        "person\nfirst\n?? agent"
    );
    let aside = as_person(
        &host,
        "git branch --list 'acp-runner/*' --format='%(refname:short)'",
    );
    assert_eq!(
        as_person(&host, &format!("git log --format=%s {aside}")),
        "agent\nfirst"
    );
    assert_holds(editor.said(), &["You have moved", &aside]);
    editor.sh(&session, "rm .git/index.lock");
    assert_eq!(editor.sh(&session, STATE), as_person(&host, STATE));
}

#[test]
fn what_both_sides_stage_in_one_turn_is_all_staged() {
    let host = plain_project();
    let (mut editor, session) = host.session(&[]);
    let turn = begin_turn(
        &mut editor,
        &session,
        &while_locked("echo a | tee agent later; git add agent; git add -N later"),
    );
    as_person(&host, "touch person; git add person");
    end_turn(&mut editor, &session, turn);
    assert_eq!(
        as_person(&host, "git status --short"),
        "A  agent\nA  person\n?? later"
    );
}

#[test]
fn a_branch_of_another_worktree_is_not_moved_under_it() {
    let host = plain_project();
    as_person(&host, "git worktree add -q ../linked");
    host.sh("git switch -q linked; git commit -qm agent --allow-empty");
    assert_eq!(
        as_person(
            &host,
            "git log --format=%s linked; git log -1 --format=%s; git branch --show-current"
        ),
        "first\nagent"
    );
}

#[test]
fn the_agent_finishes_the_persons_merge_and_the_person_the_agents_rebase() {
    let host = plain_project();
    let diverge = "git switch -qC side; echo side $0 > top.txt; git commit -qam side; \
        git switch -q main; echo main $0 > top.txt; git commit -qam main";
    as_person(
        &host,
        &format!("{}; git merge side || true", diverge.replace("$0", "1")),
    );
    let (mut editor, session) = host.session(&[]);
    assert_eq!(
        editor.sh(
            &session,
            "git status --short; echo both > top.txt; git commit -qam merged"
        ),
        "UU top.txt"
    );
    assert_eq!(
        as_person(
            &host,
            "git status --short; git log -1 --format=%p | wc -w; ls .git | grep -c MERGE_ || true"
        ),
        "2\n0"
    );

    editor.sh(
        &session,
        &format!("{}; git rebase side", diverge.replace("$0", "2")),
    );
    assert_eq!(
        as_person(&host, "git status --short"),
        "UU top.txt",
        "{}",
        editor.said()
    );
    as_person(
        &host,
        "echo again > top.txt; git add top.txt; GIT_EDITOR=true git rebase --continue",
    );
    assert_eq!(
        editor.sh(
            &session,
            "git status -sb; git log -2 --format=%s; ls .git | grep rebase"
        ),
        "## main\nmain\nside"
    );
}

#[test]
fn what_the_agent_deletes_can_be_had_back_and_wrecking_its_git_directory_deletes_nothing() {
    let host = plain_project();
    as_person(
        &host,
        "git switch -qc side; git commit -qm precious --allow-empty; \
         git switch -q main; git branch spare",
    );
    let (mut editor, session) = host.session(&[]);
    editor.sh(&session, "git branch -D side");
    assert_holds(
        editor.said(),
        &[
            "deleted branch `side`",
            "git reflog refs/acp-runner/deleted",
        ],
    );
    assert_eq!(
        as_person(&host, "git log -1 --format=%s refs/acp-runner/deleted"),
        "precious"
    );

    let before = as_person(&host, STATE);
    editor.sh(&session, "rm -rf .git; git init -q");
    assert_eq!(as_person(&host, STATE), before);
    assert_eq!(editor.sh(&session, STATE), before);
    editor.sh(&session, "git tag later");
    assert_eq!(as_person(&host, "git tag"), "later");
}

#[test]
fn commits_wait_while_the_persons_git_holds_its_lock() {
    let host = plain_project();
    let (mut editor, session) = host.session(&[]);
    as_person(&host, "touch .git/index.lock");
    editor.sh(&session, "touch a; git add a; git commit -qm agent");
    assert_holds(editor.said(), &["has not all come back", "index.lock"]);
    assert_eq!(
        as_person(&host, "rm .git/index.lock; git log --format=%s"),
        "first"
    );
    editor.sh(&session, "true");
    assert_eq!(
        as_person(&host, "git log --format=%s; git status --short"),
        "agent\nfirst"
    );
}

#[test]
fn a_shells_commits_come_back_and_those_of_a_read_only_workspace_do_not() {
    let host = plain_project();
    let commit = ["--", "git", "commit", "-qm", "second", "--allow-empty"];
    host.run(&[&["shell", "mine", "--workspace", "readonly"][..], &commit].concat());
    assert_eq!(as_person(&host, "git log --format=%s"), "first");
    host.run(&[&["shell", "mine"][..], &commit].concat()).ok();
    assert_eq!(as_person(&host, "git log --format=%s"), "second\nfirst");
}
