//! An undo takes back what the agent's git did to the person's index and unfinished merge.

use super::{LiveFolder, prepared};
use crate::git::as_person;
use crate::support::assert_holds;

/// Makes the branch `other` and the one that is checked out change the same line.
const RIVALS: &str = "git switch -qc other; echo other > top.txt; git commit -qam other
    git switch -q -; echo mine > top.txt; git commit -qam mine";
const STATE: &str = "git status --short --branch; git log --format=%s; git ls-files --stage
    ls .git | grep -iE 'merge_head|rebase-' || true";

#[test]
fn an_undo_puts_the_index_back_as_the_person_had_it() {
    let only_staged = "echo precious > top.txt; git add top.txt; echo top > top.txt";
    let mut live = LiveFolder::open(prepared(only_staged));
    let before = live.person(STATE);
    for command in [
        "git reset -q --hard",
        "touch new; git add new; git mv sub moved",
        "touch new; git add new; git commit -qm agent",
    ] {
        live.agent(command);
        assert_ne!(live.person(STATE), before, "{command}");
        live.undo();
        assert_eq!(live.person(STATE), before, "{command}");
        assert_eq!(live.agent(STATE), before, "{command}");
    }
    assert_eq!(live.agent("ls"), "sub\ntop.txt");

    // What they have committed since is no longer the agent's staging.
    live.agent("touch new; git add new");
    live.person("git commit -qm person");
    live.undo();
    assert_eq!(live.person("git diff --cached --name-only"), "");
}

#[test]
fn an_undo_ends_a_merge_or_a_rebase_that_stopped_and_a_second_one_brings_it_back() {
    let mut live = LiveFolder::open(prepared(RIVALS));
    let before = live.person(STATE);
    for operation in ["merge", "rebase"] {
        live.agent(&format!("git {operation} other >/dev/null 2>&1; true"));
        let stopped = live.person(STATE);
        assert_holds(&stopped, &["UU top.txt"]);

        assert_holds(live.undo(), &["ended the unfinished merge or rebase"]);
        assert_eq!(live.person(STATE), before, "{operation}");
        assert_eq!(live.agent(STATE), before, "{operation}");
        live.undo();
        assert_eq!(live.person(STATE), stopped, "{operation}");
        live.person(&format!("git {operation} --abort"));
        assert_eq!(live.agent(STATE), before, "{operation}");
    }
}

#[test]
fn an_undo_stops_at_a_commit_that_the_person_made_between_two_of_the_agents() {
    let mut live = LiveFolder::open(prepared("true"));
    let commit = |name: &str| format!("touch {name}; git add {name}; git commit -qm {name}");
    live.begin_turn();
    live.agent(&commit("one"));
    live.person(&commit("person"));
    live.agent_comes_to_see("git log -1 --format=%s", "person");
    live.agent(&commit("two"));
    live.end_turn();
    live.undo();
    let inspect = "git log --format=%s; git status --short";
    assert_eq!(live.person(inspect), "person\none\nfirst\n D one");

    let shown = live.host.run(&["diff", "mine"]);
    assert_holds(&shown.stderr, &["no changes"]);
    shown.ok();
}

#[test]
fn files_beyond_a_subfolder_that_the_agents_git_has_changed_are_named() {
    let host = prepared("git switch -qc other; echo other > top.txt; git commit -qam other");
    as_person(&host, "git switch -q -");
    let mut editor = host.up(&["mine"]);
    let session = editor.open(&host.project.join("sub"));
    editor.sh(&session, "git merge -q other");
    assert_holds(
        editor.said(),
        &["beyond this session's folder", "`top.txt`"],
    );
    let inspect = "git restore top.txt; git status --short; cat top.txt";
    assert_eq!(as_person(&host, inspect), "other");
}
