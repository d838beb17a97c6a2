//! Hidden and private paths of a live folder hold, whatever the host does to them.

use serde_json::json;

use crate::git::own;
use crate::support::{Host, assert_holds, wait_until, write};

#[test]
fn a_hidden_path_that_the_host_replaces_or_creates_is_never_read() {
    let changes = [
        "echo secret > new; mv new .env",
        "mkdir -p later; echo secret > later/key",
        "mv keys old; mkdir keys; echo secret > keys/a",
    ];
    for change in changes {
        let host =
            Host::with_agent(&json!({ "machine": { "hide": [".env", "later/key", "keys"] } }));
        write(host.project.join(".env"), "old");
        write(host.project.join("keys/a"), "old");
        let (mut editor, session) = host.session(&[]);
        own(&host, change);
        let answer = editor.prompt(&session, "return sh('grep -rs secret .')");
        assert_holds(
            answer.unwrap_err(),
            &["was stopped because", "it is hidden"],
        );

        let params = json!({ "sessionId": session, "cwd": host.project, "mcpServers": [] });
        editor.request("session/load", &params).unwrap();
        assert_eq!(editor.sh(&session, "grep -rs secret ."), "", "{change}");
    }
}

#[test]
fn the_machine_is_stopped_in_mid_turn_too_but_not_for_an_edit_in_place() {
    let host = Host::with_agent(&json!({ "machine": { "hide": [".env"] } }));
    write(host.project.join(".env"), "old");
    let (mut editor, session) = host.session(&[]);
    own(&host, "echo secret >> .env");
    assert_eq!(editor.sh(&session, "cat .env"), "");

    let turn = editor.send_prompt(&session, "await say('begun'); await cancelled");
    editor.wait_for(|message| message["params"]["update"]["content"]["text"] == "begun");
    own(&host, "echo secret > new; mv new .env");
    assert_holds(
        editor.answer(turn).unwrap_err(),
        &[".env was replaced", "load the session again"],
    );
}

#[test]
fn a_private_path_that_the_host_lacks_is_gone_with_the_last_machine() {
    let host = Host::with_agent(&json!({ "machine": { "private": [".venv", "a/b/build"] } }));
    let is_empty = || host.project.read_dir().unwrap().count() == 0;
    let ((first, _), (mut second, session)) = (host.session(&[]), host.session(&[]));
    first.close().ok();
    assert_eq!(
        second.sh(&session, "echo own > .venv/a; cat .venv/a"),
        "own"
    );
    second.close().ok();
    assert!(is_empty());

    let (mut editor, session) = host.session(&[]);
    assert_eq!(editor.sh(&session, "cat .venv/a"), "own");
    editor.kill();
    wait_until("the mount points are gone", is_empty);
}
