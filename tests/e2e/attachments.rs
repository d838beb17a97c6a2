//! Files that the person links in a prompt.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Editor, Host, Tmux, assert_holds, write, write_files};

/// A script that returns, for each link in its prompt, the file's text and the number of files in
/// its folder. For any other block it returns the block itself.
const SHOW: &str = "return prompt.slice(1).map(({ uri, ...block }) => {
    if (!uri) return block;
    const path = require('url').fileURLToPath(uri);
    return sh(`cat '${path}' && ls -A \"$(dirname '${path}')\" | wc -l`) + new URL(uri).hash })";

/// Sends [`SHOW`] with a link to each file, and returns what the agent found.
fn shown(editor: &mut Editor, session: &str, files: &[&Path]) -> Value {
    let link = |path: &&Path| {
        json!({
            "type": "resource_link",
            "name": "a",
            "uri": format!("file://{}", path.display()),
        })
    };
    let mut prompt = vec![json!({ "type": "text", "text": SHOW })];
    prompt.extend(files.iter().map(link));
    let params = json!({ "sessionId": session, "prompt": prompt });
    let mut answer = editor.request("session/prompt", &params).unwrap();
    answer["_meta"]["value"].take()
}

#[test]
fn a_linked_file_that_the_machine_lacks_is_put_there_alone() {
    let host = Host::with_agent(&json!({ "machine": { "hide": ["hidden"] } }));
    let folder = host.folder("stranger");
    let outside = host.folder("outside");
    write_files(
        &folder,
        &[
            (".gitignore", "*.log\n"),
            ("a.log", "ignored\n"),
            ("hidden", "canary"),
        ],
    );
    write(outside.join("my shot"), "outside\n");
    write(outside.join("key"), "canary");
    let huge = std::fs::File::create(outside.join("huge")).unwrap();
    huge.set_len(33 << 20).unwrap();
    std::os::unix::fs::symlink(outside.join("key"), folder.join("link.log")).unwrap();
    std::os::unix::fs::symlink(&outside, folder.join("way")).unwrap();
    let mut editor = host.up(&["mine"]);
    let session = editor.open(&folder);
    write(folder.join("new"), "synced\n");

    let files = [
        &*outside.join("my shot#L1"),
        &folder.join("a.log"),
        &folder.join("new"),
    ];
    assert_eq!(
        shown(&mut editor, &session, &files),
        json!(["outside\n1#L1", "ignored\n1", "synced\n3"])
    );
    let refused = [
        &*folder.join("link.log"),
        &folder.join("way/key"),
        &folder.join("hidden"),
        &outside.join("huge"),
    ];
    let seen = shown(&mut editor, &session, &refused);
    assert!(!seen.to_string().contains("canary"));
    assert_holds(
        editor.said(),
        &[
            "link.log` is not attached",
            "key` is not attached",
            "hides it",
            "may hold 32 MiB",
        ],
    );
}

#[test]
fn run_and_the_chat_attach_files_and_an_image_goes_as_one() {
    let takes_images = "const own = handlers.initialize(); \
        own.agentCapabilities.promptCapabilities = { image: true }; \
        handlers.initialize = () => own";
    let host = Host::with_agent(&json!({ "env": { "SETUP": takes_images } }));
    write(host.user.join("shot.PNG"), "png");
    write(host.user.join("my notes"), "notes\n");
    let script = format!(
        "await say(JSON.stringify((() => {{ {} }})()))",
        SHOW.replace('\n', " ")
    );
    let said = host
        .run(&[
            "run",
            "mine",
            &script,
            "--attach",
            "../user/shot.PNG",
            "--attach",
            "../user/my notes",
        ])
        .json();
    assert_eq!(
        said,
        json!([{ "type": "image", "data": "cG5n", "mimeType": "image/png" }, "notes\n1"])
    );
    host.run(&["run", "mine", "0", "--attach", "absent"])
        .fails_with(&["cannot attach absent", "No such file"]);

    let terminal = Tmux::start(&host, &["up", "mine"]);
    terminal.say(&format!(r"{script} // see @~/my\ notes, and ask @someone"));
    terminal.shows(r#"["notes\n1"]"#);
    terminal.shows("mine · live · restricted · turn 2: 0 files changed");
}

#[test]
fn a_no_to_the_trust_question_is_remembered() {
    let mut host = Host::with_agent(&json!({}));
    host.project = host.folder("stranger");
    let terminal = Tmux::start(&host, &["run", "mine", "0"]);
    terminal.shows("Do you trust");
    terminal.enter("n");
    terminal.shows("[exit 0]");
    assert_holds(
        Tmux::start(&host, &["run", "mine", "0"]).shows("[exit 0]"),
        &["private copy"],
    );
}
