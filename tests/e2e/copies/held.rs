//! What is not applied unless the person names it, and what they keep when they do.

use std::os::unix::fs::PermissionsExt;

use super::Stranger;
use crate::support::{Ran, assert_holds, read, write};

const LINES: &str = "1\n2\n3\n4\n5\n6\n";

fn run_and_apply(it: &Stranger, command: &str) -> Ran {
    it.run(&[
        "run",
        "mine",
        "--apply",
        &format!("sh({})", serde_json::json!(command)),
    ])
}

#[test]
fn a_stash_of_the_persons_uncommitted_work_is_held_back() {
    let it = Stranger::new(&["edited", "appended", "deleted", "mode"].map(|name| (name, LINES)));
    write(it.path("edited"), LINES.replace('2', "own"));
    write(it.path("appended"), format!("{LINES}own\n"));
    write(it.path("new"), "own\n");
    std::fs::remove_file(it.path("deleted")).unwrap();
    std::fs::set_permissions(it.path("mode"), PermissionsExt::from_mode(0o755)).unwrap();
    let before = it.host.git(&it.folder, &["diff"]);

    let ran = run_and_apply(
        &it,
        "git stash -u; sed -i s/5/agent/ edited; echo agent >> appended",
    );
    let held = ["appended", "deleted", "edited", "mode", "new"];
    let held = held.map(|name| format!("{name}: it undoes work of yours"));
    ran.fails_with(&held.each_ref().map(String::as_str));
    it.run(&["apply", "mine"]).fails_with(&[&held[4]]);
    assert_eq!(
        (it.host.git(&it.folder, &["diff"]), read(it.path("new"))),
        (before, "own\n".into())
    );

    it.run(&["apply", "mine", "--force", "new"]).ok();
    assert!(!it.path("new").exists());
}

#[test]
fn a_checkout_over_the_persons_edit_is_held_back_whatever_the_line_endings() {
    let it = Stranger::new(&[("a", LINES), (".gitattributes", "a text eol=crlf\n")]);
    write(
        it.path("a"),
        LINES.replace('2', "own").replace('\n', "\r\n"),
    );
    run_and_apply(&it, "sed -i s/5/agent/ a").ok();
    run_and_apply(&it, "git checkout -- .").fails_with(&["a: it undoes work of yours"]);
    assert_eq!(read(it.path("a")), "1\r\nown\r\n3\r\n4\r\nagent\r\n6\r\n");
}

#[test]
fn the_agent_may_commit_edit_and_rename_the_persons_work_and_take_back_its_own() {
    let it = Stranger::new(&[("a", LINES), ("b", LINES), ("c", LINES)]);
    let own = LINES.replace('2', "own");
    write(it.path("a"), &own);
    write(it.path("draft"), "own\n");
    for command in [
        "sed -i s/5/agent/ a; echo agent > made; rm b; mv draft final",
        "sed -i s/agent/5/ a; rm made; git checkout b",
        "echo agent >> c; git commit -qam agent",
    ] {
        run_and_apply(&it, command).ok();
    }
    assert_eq!(
        (it.status(), read(it.path("a"))),
        (" M a\n M c\n?? final\n".into(), own)
    );
}

#[test]
fn a_change_that_was_declined_is_held_back_and_named_until_it_changes() {
    let it = Stranger::new(&[]);
    it.sh("echo 1 | tee declined changed named");
    let ran = run_and_apply(&it, "touch other; echo 2 > changed");
    assert_holds(
        &ran.stderr,
        &["held back declined, which you declined", "held back named"],
    );
    assert_eq!(
        (ran.code, it.status()),
        (Some(0), "?? changed\n?? other\n".into())
    );
    assert_eq!(it.run(&["apply", "mine", "named"]).ok(), "added named\n");
    assert_eq!(it.changes(), ["added declined"]);
}

#[test]
fn run_applies_all_or_nothing_and_counts_include_flagged_files() {
    let it = Stranger::new(&[]);
    let ran = run_and_apply(&it, "touch plain package.json .envrc");
    assert_eq!(it.status(), "");
    ran.fails_with(&[
        "keeps 3 changed files",
        "package.json: flagged: package scripts",
        ".envrc",
    ]);
    assert_holds(
        it.run(&["run", "mine", "0"]).stderr,
        &["keeps 3 changed files"],
    );
}

#[test]
fn run_takes_back_what_it_wrote_when_a_later_file_cannot_be_written() {
    let it = Stranger::new(&[
        ("edited", "old\n"),
        ("private/deleted", "old\n"),
        ("z/b", ""),
    ]);
    std::fs::set_permissions(it.path("private"), PermissionsExt::from_mode(0o700)).unwrap();
    // A copy has no empty folders, and even root cannot write a file over a folder that has one.
    std::fs::create_dir_all(it.path("z/a/empty")).unwrap();
    run_and_apply(&it, "echo agent | tee added edited z/a; rm -r private").fails_with(&["z/a: "]);
    assert_eq!((it.status(), it.changes().len()), (String::new(), 4));
    assert_eq!(
        it.path("private").metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
}

#[test]
fn undo_brings_back_what_force_overwrote() {
    let it = Stranger::new(&[("sub/a", "old\n"), ("b", "old\n")]);
    it.sh("echo agent > sub/a; rm b");
    let names = ["sub/a", "b"];
    for name in names {
        write(it.path(name), name);
    }

    let forced = it.run(&["apply", "mine", "--force"]);
    assert_holds(&forced.stderr, &["`acp-runner undo mine` brings your own"]);
    assert_eq!(read(it.path("sub/a")), "agent\n");
    assert!(!it.path("b").exists());
    it.run(&["undo", "mine"]).ok();
    assert_eq!(names.map(|name| read(it.path(name))), names);
}
