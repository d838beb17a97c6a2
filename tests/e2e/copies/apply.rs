//! `diff` and `apply` on the command line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use super::Stranger;
use crate::support::{Run, assert_holds, mode_of, read, wait_until, write};

#[test]
fn every_kind_of_change_comes_back() {
    let names = [
        "edited",
        "deleted/file",
        "moved",
        "script",
        "to-folder",
        "to-file/inner",
    ];
    let stranger = Stranger::new(&names.map(|name| (name, name)));
    stranger.sh(
        r#"printf 'one\n\033[2Jtwo\n' > edited; rm -r deleted to-folder to-file
        mv moved renamed; chmod +x script
        mkdir to-folder; echo a > to-folder/a; echo b > to-file; printf '\0\1' > binary
        ln -s edited link
        echo odd > "$(printf -- '-a b\n\377')"; head -c 3000000 /dev/zero > large"#,
    );
    assert_eq!(stranger.status(), "");

    let shown = stranger.run(&["diff", "mine"]).ok();
    assert_holds(
        &shown,
        &[
            "+++ b/edited",
            "-edited",
            r"+\x1b[2Jtwo",
            "renamed moved -> renamed",
            "binary, 2 bytes",
            r"-a b\n\xff",
        ],
    );
    assert_holds(
        stranger.run(&["diff", "mine", "--stat"]).ok(),
        &["+2 -1", "executable"],
    );
    assert_eq!(
        stranger.run(&["apply", "mine", "renamed"]).ok(),
        "renamed moved -> renamed\n"
    );
    assert_eq!(stranger.status(), " D moved\n?? renamed\n");
    stranger.run(&["apply", "mine"]).ok();

    assert_eq!(read(stranger.path("edited")), "one\n\x1b[2Jtwo\n");
    assert_eq!(
        read(stranger.path("to-folder/a")) + &read(stranger.path("to-file")),
        "a\nb\n"
    );
    assert_eq!(
        read(stranger.path(OsStr::from_bytes(b"-a b\n\xff"))),
        "odd\n"
    );
    assert_eq!(read(stranger.path("binary")), "\0\u{1}");
    assert_eq!(read(stranger.path("large")).len(), 3_000_000);
    assert_eq!(
        stranger.path("link").read_link().unwrap().to_str(),
        Some("edited")
    );
    assert_ne!(mode_of(stranger.path("script")) & 0o100, 0);
    assert!(!stranger.path("deleted").exists());
    assert_eq!(stranger.changes(), [""; 0]);
}

#[test]
fn a_conflict_is_named_and_both_versions_are_kept() {
    let stranger = Stranger::new(&["a", "b", "c"].map(|name| (name, "old\n")));
    stranger.sh("echo agent | tee a b c");
    write(stranger.path("a"), "own\n");
    write(stranger.path("b"), "own\n");

    stranger
        .run(&["apply", "mine"])
        .fails_with(&["a: you changed it too", "b: you changed it too"]);
    assert_eq!(read(stranger.path("a")), "own\n");
    assert_eq!(read(stranger.path("c")), "agent\n");
    assert_holds(
        stranger.run(&["diff", "mine"]).ok(),
        &["conflict", "-old", "+agent"],
    );
    stranger.run(&["apply", "mine", "--force", "a"]).ok();
    stranger.run(&["discard", "mine", "b"]).ok();
    assert_eq!(read(stranger.path("a")), "agent\n");
    assert_eq!(stranger.sh("cat b"), "own");
    stranger
        .run(&["apply", "mine", "b"])
        .fails_with(&["no change at b"]);
    stranger
        .run(&["apply", "mine", "../x"])
        .fails_with(&["is not in"]);
}

#[test]
fn nothing_is_written_into_a_git_directory_or_through_a_link() {
    let stranger = Stranger::new(&[("sub/a", "a")]);
    let outside = stranger.host.folder("outside");
    stranger.sh("mkdir -p .git/hooks sub/.git .GIT later
        touch .git/hooks/x sub/.git/config .GIT/x later/x");
    symlink(&outside, stranger.path("later")).unwrap();

    stranger
        .run(&["apply", "mine", "--force"])
        .fails_with(&["later/x: something of yours is in its way"]);
    assert_eq!(outside.read_dir().unwrap().count(), 0);
    for path in [".git/hooks/x", "sub/.git", ".GIT/x"] {
        assert!(!stranger.path(path).exists(), "{path}");
    }
}

#[test]
fn what_changed_since_the_diff_is_not_applied_unseen() {
    let stranger = Stranger::new(&[]);
    let (mut editor, session) = stranger.session(&[]);
    let later =
        "sh('echo shown > a'); cancelled.then(() => (sh('echo swapped > a'), say('swapped')))";
    editor.eval(&session, later);
    assert_holds(stranger.run(&["diff", "mine"]).ok(), &["+shown"]);
    editor.cancel(&session);
    editor.wait_for_text("swapped");

    stranger
        .run(&["apply", "mine"])
        .fails_with(&["a is not as `diff` last showed it"]);
    assert_eq!(stranger.status(), "");
}

#[test]
fn an_apply_that_is_killed_finishes_on_the_next_run() {
    let stranger = Stranger::new(&[]);
    stranger.sh("for n in $(seq 1000 2999); do echo $n > $n; done");
    let mut apply = stranger.host.runner(["apply", "mine"]);
    let mut apply = apply
        .current_dir(&stranger.folder)
        .stdout(std::process::Stdio::null())
        .start();
    wait_until("it has begun", || stranger.path("1000").exists());
    apply.kill().and_then(|()| apply.wait()).unwrap();

    stranger.run(&["apply", "mine"]).ok();
    for number in 1000..3000 {
        assert_eq!(
            read(stranger.path(number.to_string())),
            format!("{number}\n")
        );
    }
    assert_eq!(stranger.status().lines().count(), 2000);
    assert_eq!(stranger.changes(), [""; 0]);
}

#[test]
fn a_bundle_exports_the_agents_commits() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    stranger.sh("true");
    stranger
        .run(&["diff", "mine", "--bundle", "../none"])
        .fails_with(&["holds no commit"]);
    stranger.sh("echo new > a; git commit -qam second");

    stranger
        .run(&["diff", "mine", "--bundle", "../work.bundle"])
        .ok();
    stranger.git(&["pull", "--quiet", "--ff-only", "../work.bundle", "HEAD"]);
    assert_eq!(
        stranger.git(&["log", "-1", "--format=%an: %s"]),
        "Host User: second\n"
    );
}

#[test]
fn run_applies_for_scripts_unless_something_is_flagged() {
    let stranger = Stranger::new(&[]);
    let ran = stranger.run(&["run", "mine", "--apply", "sh('touch a'); await say('done')"]);
    assert_holds(&ran.stderr, &["private copy", "added a"]);
    assert_eq!(ran.ok(), "done\n");
    assert_eq!(stranger.status(), "?? a\n");

    let flagged = stranger.run(&["run", "mine", "--apply", "sh('touch b package.json')"]);
    flagged.fails_with(&["package.json: flagged: package scripts"]);
    assert_eq!(stranger.status(), "?? a\n");
}
