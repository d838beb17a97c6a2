//! The four modes, and workspaces that cannot be changed.

use serde_json::json;

use crate::support::{Host, OwnEngine, assert_holds, read, write};

/// Asks for permission to read and then to execute, and returns the two options that were chosen.
const ASK: &str = "const options = ['allow_always', 'allow_once', \
        'reject_once'].map((kind) => ({ kind, name: kind, optionId: kind }));
    const ask = (kind) => call('session/request_permission', \
        { sessionId: session.sessionId, toolCall: { toolCallId: 'a', kind }, options });
    return [await ask('read'), await ask('execute')].map((it) => it.result.outcome.optionId)";

#[test]
fn each_mode_answers_permission_requests_as_it_says() {
    let host = Host::with_agent(&json!({}));
    let modes = [
        ("restricted", ["reject_once", "reject_once"], 2),
        ("dry-run", ["allow_once", "reject_once"], 0),
        ("unrestricted", ["allow_once", "allow_once"], 0),
        ("full-access", ["allow_once", "allow_once"], 0),
    ];
    for (mode, answers, questions) in modes {
        let (mut editor, session) = host.session(&["--mode", mode]);
        assert_eq!(editor.eval(&session, ASK), json!(answers), "{mode}");
        assert_eq!(editor.questions().len(), questions, "{mode}");
    }
}

#[test]
fn no_mode_answers_always() {
    let host = Host::with_agent(&json!({}));
    let script = ASK.replace("'allow_once', ", "");
    for mode in ["unrestricted", "full-access"] {
        let (mut editor, session) = host.session(&["--mode", mode]);
        assert_eq!(
            editor.eval(&session, &script),
            json!(["reject_once", "reject_once"])
        );
        assert_eq!(editor.questions().len(), 2, "{mode}");
    }
    let script = format!("await say(`${{await (async () => {{ {script} }})()}}`)");
    let said = host
        .run(&["run", "mine", "--mode", "unrestricted", &script])
        .ok();
    assert_eq!(said, "reject_once,reject_once\n");
}

#[test]
fn a_read_only_workspace_holds_for_an_agent_that_never_asks_and_still_follows_the_folder() {
    let host = Host::with_agent(&json!({ "machine": { "private": ["build"] } }));
    for flags in [["--mode", "dry-run"], ["--workspace", "readonly"]] {
        for folder in [&host.project, &host.folder("stranger")] {
            let mut editor = host.up(&[&["mine"], &flags[..]].concat());
            let session = editor.open(folder);
            write(folder.join("a"), flags[1]);
            assert_holds(
                editor.sh(&session, "touch b; cat a"),
                &["Read-only file system", flags[1]],
            );
        }
    }
}

#[test]
#[ignore = "heavy: starts an engine that has gVisor"]
fn a_machine_runs_under_gvisor_with_a_copy() {
    // Debian's runsc takes any network namespace for the host's, unless it is told that there is
    // none.
    let runsc = json!({ "path": "/usr/bin/runsc", "runtimeArgs": ["--network=none"] });
    let engine = OwnEngine::docker(&json!({ "runtimes": { "runsc": runsc } }));
    let mut host = Host::with_agent(&json!({ "machine": { "runtime": "runsc" } }));
    engine.serve(&mut host, &["node"]);
    let folder = host.folder("stranger");
    write(folder.join("a"), "one");

    let mut editor = host.up(&["mine"]);
    let session = editor.open(&folder);
    write(folder.join("b"), "two");
    assert_holds(editor.sh(&session, "dmesg"), &["gVisor"]);
    editor.allow_everything();
    editor.sh(&session, "cat a b > c");
    assert_eq!(read(folder.join("c")), "onetwo");
    editor.close().ok();
}
