//! Hidden and private paths of a live folder hold, whatever the person does to them.

use serde_json::json;

use crate::git::as_person;
use crate::support::{Host, write};

#[test]
fn a_hidden_path_that_the_person_saves_replaces_or_creates_is_never_read_and_stops_nothing() {
    let host = Host::with_agent(&json!({ "machine": { "hide": [".env", "later/key", "keys"] } }));
    write(host.project.join(".env"), "secret");
    write(host.project.join("keys/a"), "secret");
    let (mut editor, session) = host.session(&[]);
    for change in [
        "echo secret >> .env",
        "echo secret > ../new; mv ../new .env",
        "mkdir -p later; echo secret > later/key",
        "mv keys ../old; mkdir keys; echo secret > keys/a",
    ] {
        as_person(&host, change);
        assert_eq!(editor.sh(&session, "grep -rs secret ."), "", "{change}");
    }
    editor.sh(
        &session,
        "mkdir keys; echo x | tee .env keys/a; rm -rf later",
    );
    let kept = as_person(&host, "cat .env keys/a later/key");
    assert_eq!(kept, "secret\nsecret\nsecret");
}

#[test]
fn a_private_path_is_the_machines_own_and_leaves_nothing_in_the_folder() {
    let mut host = Host::with_agent(&json!({ "machine": { "private": [".venv", "a/b/build"] } }));
    host.become_ordinary_user();
    let (first, _) = host.session(&[]);
    let (mut second, session) = host.session(&[]);
    first.close().ok();
    let fill = "echo own | tee .venv/a a/b/build/b; test -w a/b || echo closed";
    assert_eq!(second.sh(&session, fill), "own");
    second.close().ok();
    assert_eq!(host.project.read_dir().unwrap().count(), 0);
    assert_eq!(host.sh("cat .venv/a a/b/build/b"), "own\nown");
}
