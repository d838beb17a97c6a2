//! Answers that are remembered for a folder.

use serde_json::json;

use super::{subjects, untrusted_session};
use crate::mcp::{host_with, with_client};
use crate::support::{Host, Run, assert_holds, serve_text};

#[test]
fn a_host_that_is_allowed_always_is_open_in_that_folder_alone_until_it_is_forgotten() {
    let mut host = Host::with_agent(&json!({}));
    host.behind_proxy("node", &[("files.test", serve_text("served"))]);
    let visit = |folder: &str, option: &'static str| {
        let (mut editor, session) = untrusted_session(&host, folder, &[]);
        editor.answer_with(option);
        let printed = editor.sh(
            &session,
            "curl -s https://files.test; curl -sf -d sent https://files.test",
        );
        (printed, subjects(&editor).len())
    };
    assert_eq!(visit("shop", "always-downloads"), ("served".into(), 1));
    assert_eq!(visit("shop", "no"), ("served".into(), 0));
    assert_eq!(visit("other", "no"), (String::new(), 1));

    let shop = host.folder("shop");
    let answers = |flags: &[&str]| {
        host.runner(["answers"])
            .args(flags)
            .current_dir(&shop)
            .run()
    };
    assert_holds(answers(&[]).ok(), &["--allow read:files.test:443"]);
    assert_eq!(host.run(&["answers", "--json"]).json(), json!([]));
    assert_eq!(
        host.run(&["answers", "--all", "--json"]).json()[0]["folder"],
        json!(shop)
    );
    answers(&["--forget", "files.test"]).fails_with(&["has no answer `files.test`"]);
    answers(&["--forget", "read:files.test:443"]).ok();
    assert_eq!(visit("shop", "no"), (String::new(), 1));
    assert_eq!(shop.read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "heavy: installs a package"]
fn a_tool_that_is_allowed_always_is_in_the_folders_next_machine() {
    let host = host_with(&json!({}));
    let (mut editor, session) = host.session(&[]);
    editor.answer_with("always");
    with_client(
        &mut editor,
        &session,
        "await (await open('host')).call('request_tool', { name: 'tree' })",
    );
    assert_holds(host.sh("tree --version"), &["tree v"]);
    host.run(&["answers", "--forget-all"]).ok();
    assert_eq!(host.sh("command -v tree"), "");
}
