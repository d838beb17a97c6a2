//! One process serves many folders, each with the trust that it was given.

use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;

use crate::support::{Editor, Host, assert_holds, read, write};

#[test]
fn a_session_runs_in_the_folder_that_it_names_and_sees_its_additional_ones() {
    let host = Host::with_agent(&json!({}));
    let b = host.trusted_folder("b");
    let c = host.trusted_folder("c");
    let (mut editor, in_a) = host.session(&[]);
    let in_b = editor
        .try_open(&json!({ "cwd": b, "additionalDirectories": [c] }))
        .unwrap();
    assert_ne!(in_a, in_b, "both agents chose the id s1");
    assert_eq!(
        editor.sh(&in_b, "pwd; ls .."),
        format!("{}\nb\nc", b.display())
    );
    assert_eq!(editor.sh(&in_a, "ls .."), "project");
    editor.eval(&in_b, "await say('from b')");
    assert_eq!(
        editor.calls("session/update").pop().unwrap()["sessionId"],
        in_b
    );

    let forked = editor
        .request("session/fork", &json!({ "sessionId": in_a, "cwd": c }))
        .unwrap();
    assert_eq!(
        editor.sh(forked["sessionId"].as_str().unwrap(), "ls .."),
        "c"
    );
    for (method, folder, seen) in [("session/load", &b, "b"), ("session/resume", &c, "c")] {
        let params = json!({ "sessionId": in_b, "cwd": folder, "mcpServers": [] });
        editor.request(method, &params).unwrap();
        assert_eq!(editor.sh(&in_b, "ls .."), seen);
    }
    editor.close().ok();
}

#[test]
fn the_root_and_the_home_folder_are_refused_but_initialize_is_answered_there() {
    let host = Host::with_agent(&json!({}));
    host.trusted_folder("user");
    for (folder, cause) in [
        (Path::new("/"), "machine's own files"),
        (&host.user, "home folder"),
    ] {
        let mut editor = Editor::launch(host.runner(["up", "mine"]).current_dir(folder));
        editor.initialize().unwrap();
        assert_holds(
            editor.try_open(&json!({ "cwd": folder })).unwrap_err(),
            &[cause, "hint: "],
        );
        assert_holds(
            editor.try_open(&json!({ "cwd": "/no/such" })).unwrap_err(),
            &["/no/such"],
        );
        editor.open(&host.project);
    }
    host.up(&["mine", "--folder", host.user.to_str().unwrap()])
        .open(&host.user);
}

#[test]
fn paths_are_the_same_on_both_sides_however_they_are_spelled() {
    let host = Host::with_agent(&json!({}));
    let real = host.trusted_folder("a b,c:d 'é'");
    let link = host.root.join("link");
    symlink(&real, &link).unwrap();
    write(real.join("file"), "content");
    let mut editor = host.up(&["mine"]);
    for spelled in [
        link.clone(),
        link.join(""),
        link.join("."),
        real.join("../link"),
    ] {
        let session = editor.open(&spelled);
        let both = json!([link.join("file"), real.join("file")]);
        let read_both = format!("return {both}.map((path) => fs.readFileSync(path, 'utf8'))");
        let script = if spelled.starts_with(&link) {
            read_both
        } else {
            "return ['content', sh('cat file')]".into()
        };
        assert_eq!(
            editor.eval(&session, &script),
            json!(["content", "content"])
        );
    }
}

#[test]
fn trust_covers_folders_below_and_stops_at_another_repository() {
    let host = Host::with_agent(&json!({}));
    let below = host.folder("project/below");
    let cloned = host.folder("project/cloned");
    host.git(&cloned, &["init", "--quiet"]);
    let mut editor = host.up(&["mine", "--workspace", "live"]);
    editor.open(&below);
    let refusal = editor.try_open(&json!({ "cwd": cloned })).unwrap_err();
    assert_holds(
        refusal,
        &[
            "is not trusted",
            &format!("acp-runner trust {}", cloned.display()),
        ],
    );
    host.run(&["trust", "--recursive"]).ok();
    editor.open(&cloned);
    host.run(&["trust", "--remove"]).ok();
    assert_eq!(host.run(&["trust", "--list"]).ok(), "");
    editor.try_open(&json!({ "cwd": below })).unwrap_err();
}

#[test]
fn hidden_paths_are_unseen_and_private_ones_are_each_sides_own() {
    for workspace in ["live", "copy"] {
        let machine = json!({ "hide": [".env", "keys"], "private": ["node_modules"] });
        let host = Host::with_agent(&json!({ "machine": machine }));
        for path in [".env", "keys/a", "node_modules/a"] {
            write(host.project.join(path), "the host's");
        }
        let script = "grep -rs host . ; mkdir -p node_modules; \
            echo own >> node_modules/a; cat node_modules/a";
        for expected in ["own", "own\nown"] {
            let (mut editor, session) = host.session(&["--workspace", workspace]);
            assert_eq!(editor.sh(&session, script), expected, "{workspace}");
            assert_eq!(editor.questions().len(), 0);
            editor.close().ok();
        }
        assert_eq!(read(host.project.join("node_modules/a")), "the host's");
    }
}
