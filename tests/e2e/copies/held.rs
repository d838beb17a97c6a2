//! What is not applied unless the person names it, and what they keep when they do.

use std::os::unix::fs::PermissionsExt;

use super::Stranger;
use crate::support::{Ran, assert_holds, mode_of, read, write};

const LINES: &str = "1\n2\n3\n4\n5\n6\n";

/// Takes a turn with `run --apply`, in which the agent runs a shell command.
fn run_and_apply(stranger: &Stranger, command: &str) -> Ran {
    stranger.run(&[
        "run",
        "mine",
        "--apply",
        &format!("sh({})", serde_json::json!(command)),
    ])
}

#[test]
fn a_stash_of_the_persons_uncommitted_work_is_held_back() {
    let stranger =
        Stranger::new(&["edited", "appended", "deleted", "mode"].map(|name| (name, LINES)));
    write(stranger.path("edited"), LINES.replace('2', "own"));
    write(stranger.path("appended"), format!("{LINES}own\n"));
    write(stranger.path("new"), "own\n");
    std::fs::remove_file(stranger.path("deleted")).unwrap();
    std::fs::set_permissions(stranger.path("mode"), PermissionsExt::from_mode(0o755)).unwrap();
    let before = stranger.git(&["diff"]);

    let ran = run_and_apply(
        &stranger,
        "git stash -u; sed -i s/5/agent/ edited; echo agent >> appended",
    );
    let held = ["appended", "deleted", "edited", "mode", "new"];
    let held = held.map(|name| format!("{name}: it undoes work of yours"));
    ran.fails_with(&held.each_ref().map(String::as_str));
    stranger.run(&["apply", "mine"]).fails_with(&[&held[4]]);
    assert_eq!(stranger.git(&["diff"]), before);
    assert_eq!(read(stranger.path("new")), "own\n");

    stranger.run(&["apply", "mine", "--force", "new"]).ok();
    assert!(!stranger.path("new").exists());
}

#[test]
fn a_checkout_over_the_persons_edit_is_held_back_whatever_the_line_endings() {
    let stranger = Stranger::new(&[("a", LINES), (".gitattributes", "a text eol=crlf\n")]);
    write(
        stranger.path("a"),
        LINES.replace('2', "own").replace('\n', "\r\n"),
    );
    run_and_apply(&stranger, "sed -i s/5/agent/ a").ok();
    run_and_apply(&stranger, "git checkout -- .").fails_with(&["a: it undoes work of yours"]);
    assert_eq!(
        read(stranger.path("a")),
        "1\r\nown\r\n3\r\n4\r\nagent\r\n6\r\n"
    );
}

#[test]
fn the_agent_may_commit_edit_and_rename_the_persons_work_and_take_back_its_own() {
    let stranger = Stranger::new(&[("a", LINES), ("b", LINES), ("c", LINES)]);
    let own = LINES.replace('2', "own");
    write(stranger.path("a"), &own);
    write(stranger.path("draft"), "own\n");
    for command in [
        "sed -i s/5/agent/ a; echo agent > made; rm b; mv draft final",
        "sed -i s/agent/5/ a; rm made; git checkout b",
        "echo agent >> c; git commit -qam agent",
    ] {
        run_and_apply(&stranger, command).ok();
    }
    assert_eq!(stranger.status(), " M a\n M c\n?? final\n");
    assert_eq!(read(stranger.path("a")), own);
}

#[test]
fn a_change_that_was_declined_is_held_back_and_named_until_it_changes() {
    let stranger = Stranger::new(&[]);
    stranger.sh("echo 1 | tee declined changed named");
    let ran = run_and_apply(&stranger, "touch other; echo 2 > changed");
    assert_holds(
        &ran.stderr,
        &["held back declined, which you declined", "held back named"],
    );
    assert_eq!(ran.code, Some(0));
    assert_eq!(stranger.status(), "?? changed\n?? other\n");
    assert_eq!(
        stranger.run(&["apply", "mine", "named"]).ok(),
        "added named\n"
    );
    assert_eq!(stranger.changes(), ["added declined"]);
}

#[test]
fn run_applies_all_or_nothing_and_counts_include_flagged_files() {
    let stranger = Stranger::new(&[]);
    let ran = run_and_apply(&stranger, "touch plain package.json .envrc");
    assert_eq!(stranger.status(), "");
    ran.fails_with(&[
        "keeps 3 changed files",
        "package.json: flagged: package scripts",
        ".envrc",
    ]);
    assert_holds(
        stranger.run(&["run", "mine", "0"]).stderr,
        &["keeps 3 changed files"],
    );
}

#[test]
fn run_takes_back_what_it_wrote_when_a_later_file_cannot_be_written() {
    let stranger = Stranger::new(&[
        ("edited", "old\n"),
        ("private/deleted", "old\n"),
        ("z/b", ""),
    ]);
    std::fs::set_permissions(stranger.path("private"), PermissionsExt::from_mode(0o700)).unwrap();
    // A copy has no empty folders, and even root cannot write a file over a folder that has one.
    std::fs::create_dir_all(stranger.path("z/a/empty")).unwrap();
    run_and_apply(
        &stranger,
        "echo agent | tee added edited z/a; rm -r private",
    )
    .fails_with(&["z/a: "]);
    assert_eq!(stranger.status(), "");
    assert_eq!(stranger.changes().len(), 4);
    assert_eq!(mode_of(stranger.path("private")), 0o700);
}

#[test]
fn undo_brings_back_what_force_overwrote() {
    let stranger = Stranger::new(&[("sub/a", "old\n"), ("b", "old\n")]);
    stranger.sh("echo agent > sub/a; rm b");
    let names = ["sub/a", "b"];
    for name in names {
        write(stranger.path(name), name);
    }

    let forced = stranger.run(&["apply", "mine", "--force"]);
    assert_holds(&forced.stderr, &["`acp-runner undo mine` brings your own"]);
    assert_eq!(read(stranger.path("sub/a")), "agent\n");
    assert!(!stranger.path("b").exists());
    stranger.run(&["undo", "mine"]).ok();
    assert_eq!(names.map(|name| read(stranger.path(name))), names);
}
