//! Git in a machine: it behaves as the person's does, and is no way out.

mod barriers;
mod behaviour;
mod exchange;
mod shapes;

use std::path::Path;

use serde_json::json;

use crate::support::{Editor, Host, Run, write};

/// The person's `.gitconfig`.
pub const IDENTITY: &str = "[user]\nname = Host User\nemail = user@example.test\n";

/// Makes a host with the scripted agent, whose trusted project is a [`repository`].
pub fn project(config: &serde_json::Value, flags: &[&str]) -> Host {
    let host = Host::with_agent(config);
    write(host.user.join(".gitconfig"), IDENTITY);
    repository(&host, &host.project, flags);
    host
}

fn plain_project() -> Host {
    project(&json!({}), &[])
}

/// Makes a repository with `top.txt` and `sub/inner.txt` in one commit. `flags` are for `git init`.
fn repository(host: &Host, folder: &Path, flags: &[&str]) {
    write(folder.join("top.txt"), "top\n");
    write(folder.join("sub/inner.txt"), "inner\n");
    host.git(
        folder,
        &[&["init", "--quiet", "--initial-branch=main"], flags].concat(),
    );
    host.git(folder, &["add", "."]);
    host.git(folder, &["commit", "--quiet", "--message=first"]);
}

/// Runs a command in the person's shell, in the project. Asserts success, and returns what it
/// printed.
pub fn as_person(host: &Host, command: &str) -> String {
    as_person_in(host, &host.project, command)
}

/// Does as [`as_person`] does, in `folder`.
pub fn as_person_in(host: &Host, folder: &Path, command: &str) -> String {
    let mut shell = host.program("sh");
    let printed = shell.args(["-ec", command]).current_dir(folder).run().ok();
    printed.trim_end().to_owned()
}

/// Has the agent run `command`, and stay in its turn until [`end_turn`].
fn begin_turn(editor: &mut Editor, session: &str, command: &str) -> u64 {
    editor.heard.clear();
    let script = format!("sh({}); await say('ran'); await cancelled", json!(command));
    let turn = editor.send_prompt(session, &script);
    editor.wait_for_text("ran");
    turn
}

/// Ends the turn that [`begin_turn`] has left open.
fn end_turn(editor: &mut Editor, session: &str, turn: u64) {
    editor.cancel(session);
    editor.answer(turn).unwrap();
}

/// Has the agent branch and commit in `folder`, and checks that the host sees just that.
fn commits_in(host: &Host, folder: &Path) -> Editor {
    let mut editor = host.up(&["mine"]);
    let session = editor.open(folder);
    assert_eq!(
        editor.sh(&session, "git status --short"),
        "",
        "{}",
        editor.said()
    );
    let commit = "git switch -qc work && touch new && git add new && git commit -qam second";
    assert_eq!(editor.sh(&session, commit), "");
    let last = host.git(
        folder,
        &["show", "--format=%an <%ae> %D", "--name-only", "--relative"],
    );
    assert_eq!(
        last,
        "Host User <user@example.test> HEAD -> work\n\nnew\n",
        "{}",
        editor.said()
    );
    assert_eq!(host.git(folder, &["status", "--short"]), "");
    host.git(folder, &["fsck", "--no-dangling"]);

    host.git(
        folder,
        &["commit", "--quiet", "--allow-empty", "--message=third"],
    );
    assert_eq!(
        editor.sh(&session, "git status --short; git log -1 --format=%s"),
        "third"
    );
    editor
}
