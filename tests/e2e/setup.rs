//! `setup zed` and `setup jetbrains`, which add agents to an editor's settings.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Editor, Host, Run, assert_holds, elements, mode_of, read, write};

#[test]
fn the_entry_starts_the_agent_from_an_editor_with_a_bare_environment() {
    let host = Host::with_agent(&json!({}));
    let ran = host.run(&["setup", "jetbrains", "--write"]);
    assert_holds(&ran.stderr, &["created", "mine is ready"]);
    ran.ok();
    let settings: Value =
        serde_json::from_str(&read(host.user.join(".jetbrains/acp.json"))).unwrap();
    let entry = &settings["agent_servers"]["mine (acp-runner)"];
    assert_eq!(entry["type"], Value::Null);
    assert_eq!(entry["env"]["PATH"], std::env::var("PATH").unwrap());

    let mut command = std::process::Command::new(entry["command"].as_str().unwrap());
    command.env_clear().env("HOME", &host.user).current_dir("/");
    command.args(elements(&entry["args"]).map(|word| word.as_str().unwrap()));
    for (name, value) in entry["env"].as_object().unwrap() {
        command.env(name, value.as_str().unwrap());
    }
    let mut editor = Editor::launch(&mut command);
    editor.initialize().unwrap();
    let session = editor.open(&host.project);
    assert_eq!(editor.sh(&session, "pwd"), host.project.to_str().unwrap());
}

#[test]
fn writing_keeps_comments_flags_links_and_every_backup() {
    let host = Host::new();
    let real = host.root.join("dotfiles/zed.json");
    let link = host.user.join(".config/zed/settings.json");
    let before = "\u{feff}// mine\r\n{\r\n\t\"theme\": \"http://x\", /* dark */\r\n\
        \t\"agent_servers\": {\r\n\t\t\"goose (acp-runner)\": { \"command\": \"/old\", \
        \"args\": [\"up\", \"goose\", \"--no-ask\"] },\r\n\t},\r\n}\r\n";
    write(&real, before);
    std::fs::set_permissions(&real, PermissionsExt::from_mode(0o644)).unwrap();
    std::fs::create_dir_all(link.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(&real, &link).unwrap();
    let setup = |agent: &str| host.run(&["setup", "zed", agent, "--write", "--no-build"]);

    let printed = host.run(&["setup", "zed", "gemini", "--no-build"]).json();
    assert_eq!(
        printed["agent_servers"]["gemini (acp-runner)"]["type"],
        "custom"
    );
    assert_eq!(read(&real), before);

    setup("goose").ok();
    setup("gemini").ok();
    assert_holds(setup("gemini").stderr, &["already"]);
    let after = read(&real);
    let kept = [
        "// mine\r\n{\r\n\t\"theme\": \"http://x\", /* dark */\r\n",
        "\"--no-ask\"",
    ];
    assert_holds(&after, &kept);
    assert_eq!(
        after.matches(host.binary.to_str().unwrap()).count(),
        2,
        "{after}"
    );
    assert_eq!(
        after.matches('\n').count(),
        after.matches("\r\n").count(),
        "{after}"
    );
    assert!(link.is_symlink());
    assert_eq!(mode_of(&real), 0o644);
    assert_eq!(read(link.with_added_extension("bak")), before);
    assert!(link.with_added_extension("bak2").exists());
    assert!(!link.with_added_extension("bak3").exists());
}

#[test]
fn settings_that_cannot_be_read_are_named_and_left_alone() {
    let host = Host::new();
    let file = host.user.join(".config/zed/settings.json");
    let cases = [
        ("{\n  \"a\": 1\n  \"b\": 2\n}", "settings.json: line "),
        ("[]", "the file is not a JSON object"),
        (
            "{ \"agent_servers\": [] }",
            "`agent_servers` is not a JSON object",
        ),
    ];
    for (text, cause) in cases {
        write(&file, text);
        host.run(&["setup", "zed", "gemini", "--write", "--no-build"])
            .fails_with(&[cause]);
        assert_eq!(read(&file), text);
    }
    host.run(&["setup", "zed", "gemni", "--write"])
        .fails_with(&["did you mean gemini?"]);
    host.run(&["setup", "zed"]).fails_with(&["name the agents"]);
}

#[test]
fn it_says_whether_a_key_or_a_sign_in_is_there() {
    let host = Host::new();
    let setup = || host.runner(["setup", "zed", "gemini"]);
    assert_holds(
        setup().run().stderr,
        &["gemini has no key and no sign-in", "login gemini"],
    );
    let sign_in = "echo '{\"token\": 1}' > /ahpd/gemini/.gemini/oauth_creds.json";
    host.run(&[
        "shell",
        "gemini",
        "--network",
        "none",
        "--",
        "sh",
        "-c",
        sign_in,
    ])
    .ok();
    assert_holds(setup().run().stderr, &["gemini is signed in"]);

    let ran = setup().env("GEMINI_API_KEY", "canary-90ab").run();
    assert_holds(&ran.stderr, &["takes GEMINI_API_KEY from this shell"]);
    assert!(!ran.stdout.contains("canary"));
    host.secret("host:gemini", "canary-90ab");
    assert_holds(setup().run().stderr, &["gemini has a key"]);
}
