//! What a copy holds, what flows into it, and how long it lasts.

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::Stranger;
use crate::support::{assert_holds, read, wait_until, write};

#[test]
fn a_copy_holds_what_git_tracks_and_its_history_and_no_hook_or_credential() {
    let stranger = Stranger::new(&[("src/a.txt", "a\n"), ("forced.log", "tracked\n")]);
    write(
        stranger.path(".gitignore"),
        "\u{feff}*.log\r\n.env\r\nbuild/\r\n",
    );
    for ignored in [
        ".env",
        "build/out",
        "other.log",
        ".git/hooks/pre-commit",
        ".netrc",
    ] {
        write(stranger.path(ignored), "canary");
    }
    stranger.git(&["remote", "add", "origin", "https://user:canary@a.test/r"]);
    write(stranger.host.root.join("outside"), "canary");
    symlink(stranger.host.root.join("outside"), stranger.path("link")).unwrap();
    // Git would run this at any `git status` on the host.
    let ran = stranger.host.root.join("ran");
    stranger.git(&[
        "config",
        "core.fsmonitor",
        &format!("touch {}", ran.display()),
    ]);

    let (mut editor, session) = stranger.session(&[]);
    let seen = editor.sh(
        &session,
        "pwd; git log --format=%s; git status --short; cat forced.log; grep -Rsl canary .",
    );
    assert_eq!(
        seen,
        format!(
            "{}\nfirst\n?? .gitignore\n?? link\ntracked",
            stranger.folder.display()
        )
    );
    assert_holds(
        editor.said(),
        &["private copy", "`.env`", "`build`", "`/trust`"],
    );
    editor.sh(&session, "true");
    assert_eq!(editor.said().matches("private copy").count(), 1);
    assert_eq!(stranger.changes(), [""; 0]);
    assert!(!ran.exists());
}

#[test]
fn a_folder_that_is_no_repository_is_copied_and_a_false_git_pointer_brings_nothing() {
    let stranger = Stranger::new(&[("private.txt", "a")]);
    let plain = stranger.host.folder("plain");
    write(plain.join("notes"), "text");
    write(
        plain.join(".git"),
        format!("gitdir: {}", stranger.path(".git").display()),
    );

    let mut editor = stranger.host.up(&["mine"]);
    let session = editor.open(&plain);
    assert_eq!(editor.sh(&session, "ls -A; ls .."), "notes\nplain");
    assert_holds(editor.said(), &["does not point back"]);
}

#[test]
fn a_linked_worktree_is_copied_with_its_history() {
    let stranger = Stranger::new(&[("a", "a")]);
    stranger.git(&["worktree", "add", "--quiet", "../linked"]);
    let mut editor = stranger.host.up(&["mine"]);
    let session = editor.open(&stranger.host.root.join("linked"));
    assert_eq!(
        editor.sh(&session, "git status -sb; git log --format=%s"),
        "## linked\nfirst"
    );
}

#[test]
fn the_persons_edits_flow_in_before_each_turn_except_where_the_agent_has_worked() {
    let stranger =
        Stranger::new(&["both", "edited", "gone/file", "mode"].map(|name| (name, "old\n")));
    let (mut editor, session) = stranger.session(&[]);
    editor.sh(&session, "echo agent > both");
    for name in ["both", "edited", "new/file"] {
        write(stranger.path(name), "own\n");
    }
    std::fs::remove_dir_all(stranger.path("gone")).unwrap();
    std::fs::set_permissions(stranger.path("mode"), PermissionsExt::from_mode(0o755)).unwrap();
    stranger.git(&["commit", "--quiet", "--message=second", "edited"]);

    let seen = editor.sh(
        &session,
        "grep -r . * | sort; ls -F; git log -1 --format=%s",
    );
    assert_eq!(
        seen,
        "both:agent\nedited:own\nmode:old\nnew/file:own\nboth\nedited\nmode*\nnew/\nsecond"
    );
    assert_eq!(stranger.changes(), ["modified both"]);
}

#[test]
fn a_copy_outlives_sigkill_down_and_prune_until_it_is_discarded() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    let (mut editor, session) = stranger.session(&[]);
    editor.send_prompt(
        &session,
        "sh('echo work > a'); await say('written'); await cancelled",
    );
    editor.wait_for_text("written");
    stranger
        .run(&["discard", "mine"])
        .fails_with(&["a machine is using"]);
    editor.kill();
    wait_until("the machine is gone", || {
        stranger.host.containers().is_empty()
    });

    let (mut editor, session) = stranger.session(&[]);
    assert_eq!(editor.sh(&session, "cat a"), "work");
    for command in ["down", "prune"] {
        assert_holds(
            stranger.run(&[command]).stderr,
            &["kept mine's copy of", "1 unapplied change"],
        );
    }
    assert_eq!(stranger.changes(), ["modified a"]);
    stranger.run(&["discard", "mine"]).ok();
    stranger
        .run(&["diff", "mine"])
        .fails_with(&["mine has no copy of"]);
    assert_eq!(stranger.sh("cat a"), "old");
    assert_eq!(read(stranger.path("a")), "old\n");
    stranger.age();
    assert_holds(stranger.run(&["prune"]).ok(), &["copy  mine in"]);
}

#[test]
fn a_folder_past_the_limit_is_refused_with_nothing_made() {
    let stranger = Stranger::new(&[]);
    std::fs::File::create(stranger.path("huge"))
        .unwrap()
        .set_len(17 << 30)
        .unwrap();
    let mut editor = stranger.host.up(&["mine"]);
    let error = editor
        .try_open(&json!({ "cwd": stranger.folder }))
        .unwrap_err();
    assert_holds(error, &["16 GiB", "hint: "]);
    assert!(
        stranger
            .host
            .volumes()
            .iter()
            .all(|name| !name.contains("copy"))
    );
}

#[test]
fn one_untrusted_folder_makes_copies_of_them_all() {
    let stranger = Stranger::new(&[]);
    let mut editor = stranger.host.up(&["mine"]);
    let folders =
        json!({ "cwd": stranger.host.project, "additionalDirectories": [stranger.folder] });
    let session = editor.try_open(&folders).unwrap();
    assert_eq!(
        editor.sh(&session, "touch a ../stranger/b && ls .."),
        "project\nstranger"
    );
    assert!(!stranger.host.project.join("a").exists());
    assert_eq!(stranger.changes(), ["added b"]);
    assert_eq!(stranger.host.run(&["apply", "mine"]).ok(), "added a\n");
}
