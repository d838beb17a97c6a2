//! An undo takes back what the agent's git did to the person's index and unfinished merge.

use super::{Desk, prepared};
use crate::git::own;
use crate::support::assert_holds;

/// The branch `other` and the one that is checked out change the same line.
const RIVALS: &str = "git switch -qc other; echo other > top.txt; git commit -qam other
    git switch -q -; echo mine > top.txt; git commit -qam mine";
const LOOK: &str = "git status --short --branch; git log --format=%s; git ls-files --stage
    ls .git | grep -iE 'merge_head|rebase-' || true";

#[test]
fn an_undo_puts_the_index_back_as_the_person_had_it() {
    let only_staged = "echo precious > top.txt; git add top.txt; echo top > top.txt";
    let mut desk = Desk::at(prepared(only_staged));
    let before = desk.person(LOOK);
    for command in [
        "git reset -q --hard",
        "touch new; git add new; git mv sub moved",
        "touch new; git add new; git commit -qm agent",
    ] {
        desk.agent(command);
        assert_ne!(desk.person(LOOK), before, "{command}");
        desk.undo();
        assert_eq!(desk.person(LOOK), before, "{command}");
        assert_eq!(desk.agent(LOOK), before, "{command}");
    }
    assert_eq!(desk.agent("ls"), "sub\ntop.txt");

    // What they have committed since is no longer the agent's staging.
    desk.agent("touch new; git add new");
    desk.person("git commit -qm person");
    desk.undo();
    assert_eq!(desk.person("git diff --cached --name-only"), "");
}

#[test]
fn an_undo_ends_a_merge_or_a_rebase_that_stopped_and_a_second_one_brings_it_back() {
    let mut desk = Desk::at(prepared(RIVALS));
    let before = desk.person(LOOK);
    for operation in ["merge", "rebase"] {
        desk.agent(&format!("git {operation} other >/dev/null 2>&1; true"));
        let stopped = desk.person(LOOK);
        assert_holds(&stopped, &["UU top.txt"]);

        assert_holds(desk.undo(), &["ended the unfinished merge or rebase"]);
        assert_eq!(desk.person(LOOK), before, "{operation}");
        assert_eq!(desk.agent(LOOK), before, "{operation}");
        desk.undo();
        assert_eq!(desk.person(LOOK), stopped, "{operation}");
        desk.person(&format!("git {operation} --abort"));
        assert_eq!(desk.agent(LOOK), before, "{operation}");
    }
}

#[test]
fn an_undo_stops_at_a_commit_that_the_person_made_between_two_of_the_agents() {
    let mut desk = Desk::at(prepared("true"));
    let commit = |name: &str| format!("touch {name}; git add {name}; git commit -qm {name}");
    desk.begin_turn();
    desk.agent(&commit("one"));
    desk.person(&commit("person"));
    desk.agent_comes_to_see("git log -1 --format=%s", "person");
    desk.agent(&commit("two"));
    desk.end_turn();
    desk.undo();
    let look = "git log --format=%s; git status --short";
    assert_eq!(desk.person(look), "person\none\nfirst\n D one");

    let shown = desk.host.run(&["diff", "mine"]);
    assert_holds(&shown.stderr, &["no changes"]);
    shown.ok();
}

#[test]
fn files_beyond_a_subfolder_that_the_agents_git_has_changed_are_named() {
    let host = prepared("git switch -qc other; echo other > top.txt; git commit -qam other");
    own(&host, "git switch -q -");
    let mut editor = host.up(&["mine"]);
    let session = editor.open(&host.project.join("sub"));
    editor.sh(&session, "git merge -q other");
    assert_holds(
        editor.said(),
        &["beyond this session's folder", "`top.txt`"],
    );
    let look = "git restore top.txt; git status --short; cat top.txt";
    assert_eq!(own(&host, look), "other");
}
