use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::Stranger;
use crate::support::{assert_holds, read, wait_until, write};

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
    let it = Stranger::new(&names.map(|name| (name, name)));
    it.sh(
        r#"printf 'one\n\033[2Jtwo\n' > edited; rm -r deleted to-folder to-file
        mv moved renamed; chmod +x script
        mkdir to-folder; echo a > to-folder/a; echo b > to-file; printf '\0\1' > binary
        ln -s edited link
        echo odd > "$(printf -- '-a b\n\377')"; head -c 3000000 /dev/zero > large"#,
    );
    assert_eq!(it.status(), "");

    let shown = it.run(&["diff", "mine"]).ok();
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
        it.run(&["diff", "mine", "--stat"]).ok(),
        &["+2 -1", "executable"],
    );
    assert_eq!(
        it.run(&["apply", "mine", "renamed"]).ok(),
        "renamed moved -> renamed\n"
    );
    assert_eq!(it.status(), " D moved\n?? renamed\n");
    it.run(&["apply", "mine"]).ok();

    assert_eq!(read(it.path("edited")), "one\n\x1b[2Jtwo\n");
    assert_eq!(
        read(it.path("to-folder/a")) + &read(it.path("to-file")),
        "a\nb\n"
    );
    assert_eq!(read(it.path(OsStr::from_bytes(b"-a b\n\xff"))), "odd\n");
    assert_eq!(
        (read(it.path("binary")), read(it.path("large")).len()),
        ("\0\u{1}".into(), 3_000_000)
    );
    assert_eq!(
        it.path("link").read_link().unwrap().to_str(),
        Some("edited")
    );
    assert_ne!(
        it.path("script").metadata().unwrap().permissions().mode() & 0o100,
        0
    );
    assert!(!it.path("deleted").exists());
    assert_eq!(it.changes(), [""; 0]);
}

#[test]
fn a_conflict_is_named_and_both_versions_are_kept() {
    let it = Stranger::new(&["a", "b", "c"].map(|name| (name, "old\n")));
    it.sh("echo agent | tee a b c");
    write(it.path("a"), "own\n");
    write(it.path("b"), "own\n");

    it.run(&["apply", "mine"])
        .fails_with(&["a: you changed it too", "b: you changed it too"]);
    assert_eq!(
        [read(it.path("a")), read(it.path("c"))],
        ["own\n", "agent\n"]
    );
    assert_holds(
        it.run(&["diff", "mine"]).ok(),
        &["conflict", "-old", "+agent"],
    );
    it.run(&["apply", "mine", "--force", "a"]).ok();
    it.run(&["discard", "mine", "b"]).ok();
    assert_eq!(
        (read(it.path("a")), it.sh("cat b")),
        ("agent\n".into(), "own".into())
    );
    it.run(&["apply", "mine", "b"])
        .fails_with(&["no change at b"]);
    it.run(&["apply", "mine", "../x"])
        .fails_with(&["is not in"]);
}

#[test]
fn nothing_is_written_into_a_git_directory_or_through_a_link() {
    let it = Stranger::new(&[("sub/a", "a")]);
    let outside = it.host.folder("outside");
    it.sh("mkdir -p .git/hooks sub/.git .GIT later
        touch .git/hooks/x sub/.git/config .GIT/x later/x");
    symlink(&outside, it.path("later")).unwrap();

    it.run(&["apply", "mine", "--force"])
        .fails_with(&["later/x: something of yours is in its way"]);
    assert_eq!(outside.read_dir().unwrap().count(), 0);
    for path in [".git/hooks/x", "sub/.git", ".GIT/x"] {
        assert!(!it.path(path).exists(), "{path}");
    }
}

#[test]
fn what_changed_since_the_diff_is_not_applied_unseen() {
    let it = Stranger::new(&[]);
    let (mut editor, session) = it.session(&[]);
    let later =
        "sh('echo shown > a'); cancelled.then(() => (sh('echo swapped > a'), say('swapped')))";
    editor.eval(&session, later);
    assert_holds(it.run(&["diff", "mine"]).ok(), &["+shown"]);
    editor.notify(
        "session/cancel",
        &serde_json::json!({ "sessionId": session }),
    );
    editor.wait_for(|message| message["params"]["update"]["content"]["text"] == "swapped");

    it.run(&["apply", "mine"])
        .fails_with(&["a is not as `diff` last showed it"]);
    assert_eq!(it.status(), "");
}

#[test]
fn an_apply_that_is_killed_finishes_on_the_next_run() {
    let it = Stranger::new(&[]);
    it.sh("for n in $(seq 1000 2999); do echo $n > $n; done");
    let mut apply = it.host.runner(["apply", "mine"]);
    let mut apply = apply
        .current_dir(&it.folder)
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    wait_until("it has begun", || it.path("1000").exists());
    apply.kill().and_then(|()| apply.wait()).unwrap();

    it.run(&["apply", "mine"]).ok();
    assert!((1000..3000).all(|n| read(it.path(n.to_string())) == format!("{n}\n")));
    assert_eq!(it.status().lines().count(), 2000);
    assert_eq!(it.changes(), [""; 0]);
}

#[test]
fn a_bundle_exports_the_agents_commits() {
    let it = Stranger::new(&[("a", "old\n")]);
    it.sh("true");
    it.run(&["diff", "mine", "--bundle", "../none"])
        .fails_with(&["holds no commit"]);
    it.sh("echo new > a; git commit -qam second");

    it.run(&["diff", "mine", "--bundle", "../work.bundle"]).ok();
    it.host.git(
        &it.folder,
        &["pull", "--quiet", "--ff-only", "../work.bundle", "HEAD"],
    );
    assert_eq!(
        it.host.git(&it.folder, &["log", "-1", "--format=%an: %s"]),
        "Host User: second\n"
    );
}

#[test]
fn run_applies_for_scripts_unless_something_is_flagged() {
    let it = Stranger::new(&[]);
    let ran = it.run(&["run", "mine", "--apply", "sh('touch a'); await say('done')"]);
    assert_holds(&ran.stderr, &["private copy", "added a"]);
    assert_eq!((ran.ok(), it.status()), ("done\n".into(), "?? a\n".into()));

    let flagged = it.run(&["run", "mine", "--apply", "sh('touch b package.json')"]);
    flagged.fails_with(&["package.json: flagged: package scripts"]);
    assert_eq!(it.status(), "?? a\n");
}
