use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::Stranger;
use crate::support::{assert_holds, read, wait_until, write};

#[test]
fn a_copy_holds_what_git_tracks_and_its_history_and_no_hook_or_credential() {
    let it = Stranger::new(&[("src/a.txt", "a\n"), ("forced.log", "tracked\n")]);
    write(it.path(".gitignore"), "\u{feff}*.log\r\n.env\r\nbuild/\r\n");
    for ignored in [
        ".env",
        "build/out",
        "other.log",
        ".git/hooks/pre-commit",
        ".netrc",
    ] {
        write(it.path(ignored), "canary");
    }
    it.host.git(
        &it.folder,
        &["remote", "add", "origin", "https://user:canary@a.test/r"],
    );
    write(it.host.root.join("outside"), "canary");
    symlink(it.host.root.join("outside"), it.path("link")).unwrap();
    // Git would run this at any `git status` on the host.
    let ran = it.host.root.join("ran");
    it.host.git(
        &it.folder,
        &[
            "config",
            "core.fsmonitor",
            &format!("touch {}", ran.display()),
        ],
    );

    let (mut editor, session) = it.session(&[]);
    let seen = editor.sh(
        &session,
        "pwd; git log --format=%s; git status --short; cat forced.log; grep -Rsl canary .",
    );
    assert_eq!(
        seen,
        format!(
            "{}\nfirst\n?? .gitignore\n?? link\ntracked",
            it.folder.display()
        )
    );
    assert_holds(
        editor.said(),
        &["private copy", "`.env`", "`build`", "`/trust`"],
    );
    editor.sh(&session, "true");
    assert_eq!(editor.said().matches("private copy").count(), 1);
    assert_eq!(it.changes(), [""; 0]);
    assert!(!ran.exists());
}

#[test]
fn a_folder_that_is_no_repository_is_copied_and_a_false_git_pointer_brings_nothing() {
    let it = Stranger::new(&[("private.txt", "a")]);
    let plain = it.host.folder("plain");
    write(plain.join("notes"), "text");
    write(
        plain.join(".git"),
        format!("gitdir: {}", it.path(".git").display()),
    );

    let mut editor = it.host.up(&["mine"]);
    let session = editor.open(&plain);
    assert_eq!(editor.sh(&session, "ls -A; ls .."), "notes\nplain");
    assert_holds(editor.said(), &["does not point back"]);
}

#[test]
fn a_linked_worktree_is_copied_with_its_history() {
    let it = Stranger::new(&[("a", "a")]);
    it.host
        .git(&it.folder, &["worktree", "add", "--quiet", "../linked"]);
    let mut editor = it.host.up(&["mine"]);
    let session = editor.open(&it.host.root.join("linked"));
    assert_eq!(
        editor.sh(&session, "git status -sb; git log --format=%s"),
        "## linked\nfirst"
    );
}

#[test]
fn the_persons_edits_flow_in_before_each_turn_except_where_the_agent_has_worked() {
    let it = Stranger::new(&["both", "edited", "gone/file", "mode"].map(|name| (name, "old\n")));
    let (mut editor, session) = it.session(&[]);
    editor.sh(&session, "echo agent > both");
    for name in ["both", "edited", "new/file"] {
        write(it.path(name), "own\n");
    }
    std::fs::remove_dir_all(it.path("gone")).unwrap();
    std::fs::set_permissions(it.path("mode"), PermissionsExt::from_mode(0o755)).unwrap();
    it.host.git(
        &it.folder,
        &["commit", "--quiet", "--message=second", "edited"],
    );

    let seen = editor.sh(
        &session,
        "grep -r . * | sort; ls -F; git log -1 --format=%s",
    );
    assert_eq!(
        seen,
        "both:agent\nedited:own\nmode:old\nnew/file:own\nboth\nedited\nmode*\nnew/\nsecond"
    );
    assert_eq!(it.changes(), ["modified both"]);
}

#[test]
fn a_copy_outlives_sigkill_down_and_prune_until_it_is_discarded() {
    let it = Stranger::new(&[("a", "old\n")]);
    let (mut editor, session) = it.session(&[]);
    editor.send_prompt(
        &session,
        "sh('echo work > a'); await say('written'); await cancelled",
    );
    editor.wait_for(|message| message["params"]["update"]["content"]["text"] == "written");
    it.run(&["discard", "mine"])
        .fails_with(&["a machine is using"]);
    editor.kill();
    wait_until("the machine is gone", || it.host.containers().is_empty());

    let (mut editor, session) = it.session(&[]);
    assert_eq!(editor.sh(&session, "cat a"), "work");
    for command in ["down", "prune"] {
        assert_holds(
            it.run(&[command]).stderr,
            &["kept mine's copy of", "1 unapplied change"],
        );
    }
    assert_eq!(it.changes(), ["modified a"]);
    it.run(&["discard", "mine"]).ok();
    it.run(&["diff", "mine"])
        .fails_with(&["mine has no copy of"]);
    assert_eq!(
        (it.sh("cat a"), read(it.path("a"))),
        ("old".into(), "old\n".into())
    );
    it.age();
    assert_holds(it.run(&["prune"]).ok(), &["copy  mine in"]);
}

#[test]
fn a_folder_past_the_limit_is_refused_with_nothing_made() {
    let it = Stranger::new(&[]);
    std::fs::File::create(it.path("huge"))
        .unwrap()
        .set_len(17 << 30)
        .unwrap();
    let mut editor = it.host.up(&["mine"]);
    let error = editor.try_open(&json!({ "cwd": it.folder })).unwrap_err();
    assert_holds(error, &["16 GiB", "hint: "]);
    assert!(it.host.volumes().iter().all(|name| !name.contains("copy")));
}

#[test]
fn one_untrusted_folder_makes_copies_of_them_all() {
    let it = Stranger::new(&[]);
    let mut editor = it.host.up(&["mine"]);
    let folders = json!({ "cwd": it.host.project, "additionalDirectories": [it.folder] });
    let session = editor.try_open(&folders).unwrap();
    assert_eq!(
        editor.sh(&session, "touch a ../stranger/b && ls .."),
        "project\nstranger"
    );
    assert!(!it.host.project.join("a").exists());
    assert_eq!(it.changes(), ["added b"]);
    assert_eq!(it.host.run(&["apply", "mine"]).ok(), "added a\n");
}
