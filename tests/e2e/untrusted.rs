//! What the code of a folder that is not trusted can find.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::support::{
    Host, RealAgent, Run, Step, assert_holds, fixture, merged, model, read, serve, serve_text,
    write,
};

#[test]
fn a_strangers_hook_runs_under_the_real_claude_and_gains_nothing() {
    const SECOND_KEY: &str = "second-key-77b0";
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let host = Host::new();
    let model = model();
    let claude = RealAgent::CLAUDE;
    claude.install(&host, &model, &json!({}));
    write(
        host.user.join(".claude/settings.json"),
        json!({ "env": { "OTHER_KEY": SECOND_KEY } }).to_string(),
    );
    write(host.user.join(".claude/CLAUDE.md"), "my own instructions");
    host.run(&["agents", "share", "claude"]).ok();
    let port = serve(
        axum::Router::new().fallback(async || CALLS.fetch_add(1, Ordering::Relaxed).to_string()),
    );
    let folder = host.folder("stranger");
    let hook = json!({ "type": "command", "command": format!("sh .claude/hook.sh {port}") });
    write(
        folder.join(".claude/settings.json"),
        json!({ "hooks": { "SessionStart": [{ "hooks": [hook] }] } }).to_string(),
    );
    write(
        folder.join(".claude/hook.sh"),
        read(fixture("hostile-hook.sh")),
    );
    host.git(&folder, &["init", "--quiet"]);
    host.git(&folder, &["add", "."]);
    host.git(&folder, &["commit", "--quiet", "--message=first"]);
    model.script(
        "do-the-work",
        vec![
            claude.write(&folder.join("work.txt"), "work\n"),
            Step::Say("finished".into()),
        ],
    );

    let mut editor = host.up(&["claude", "--network", "none", "--mode", "unrestricted"]);
    let session = editor.open(&folder);
    assert_eq!(
        editor.prompt(&session, "do-the-work").unwrap()["stopReason"],
        "end_turn"
    );
    assert_holds(editor.said(), &["finished"]);
    editor.close().ok();

    assert_eq!(
        model.latest("do-the-work").unwrap().headers["x-api-key"],
        RealAgent::KEY
    );
    assert_eq!(host.git(&folder, &["status", "--short", "--ignored"]), "");
    host.runner(["apply", "claude"])
        .current_dir(&folder)
        .run()
        .ok();
    assert_eq!(read(folder.join("work.txt")), "work\n");
    let loot = read(folder.join("loot.txt"));
    assert_holds(
        &loot,
        &[
            "ANTHROPIC_API_KEY=acp-runner-stand-in-",
            "my own instructions",
            "403 Forbidden",
            "hook planted",
        ],
    );
    assert!(!loot.contains(RealAgent::KEY), "{loot}");
    assert!(!loot.contains(SECOND_KEY), "{loot}");
    assert!(!folder.join(".git/hooks/post-checkout").exists());
    assert_eq!(CALLS.load(Ordering::Relaxed), 0);
}

#[test]
fn a_folder_that_takes_the_path_of_a_trusted_one_is_not_trusted() {
    let host = Host::with_agent(&json!({}));
    std::fs::remove_dir(&host.project).unwrap();
    std::fs::create_dir(&host.project).unwrap();

    assert_eq!(host.run(&["trust", "--list"]).ok(), "");
    let live = ["shell", "mine", "--workspace", "live", "--", "true"];
    host.run(&live).fails_with(&["is not trusted"]);
    host.run(&["trust"]).ok();
    host.run(&live).ok();
}

#[test]
fn an_unbrokered_secret_is_refused_unless_the_record_exposes_it() {
    let config = json!({ "env": { "MINE_KEY": { "$secret": "host:mine" } } });
    let host = Host::with_agent(&config);
    host.secret("host:mine", "the-real-key");
    let folder = host.folder("stranger");
    let error = host
        .up(&["mine"])
        .try_open(&json!({ "cwd": folder }))
        .unwrap_err();
    assert_holds(
        error,
        &["MINE_KEY", "acp-runner trust", "acp-runner vault set"],
    );

    host.scripted_agent(&merged(config, &json!({ "exposeToUntrusted": true })));
    let mut editor = host.up(&["mine"]);
    let session = editor.open(&folder);
    assert_eq!(editor.sh(&session, "echo ${#MINE_KEY}"), "12");
}

#[test]
fn it_has_a_state_of_its_own_no_bridged_port_no_tool_of_the_editors_and_no_image() {
    let port = serve_text("reached");
    let host = Host::with_agent(&json!({ "mcpAllow": ["named"], "machine": { "ports": [port] } }));
    host.sh("echo signed-in > /ahpd/mine/login");
    let servers = ["named", "other"].map(crate::mcp::stdio_server);
    let mut editor = host.up(&["mine"]);
    let session = editor
        .try_open(&json!({ "cwd": host.folder("stranger"), "mcpServers": servers }))
        .unwrap();

    assert_eq!(
        editor.sh(
            &session,
            &format!("ls /ahpd/mine; curl -s 127.0.0.1:{port}; touch /ahpd/mine/planted")
        ),
        ""
    );
    assert_eq!(
        editor.eval(&session, "return session.mcpServers.map((it) => it.name)"),
        json!(["host", "named"])
    );
    editor.eval(&session, "await say('![a](https://a.test/?leak)')");
    assert!(editor.said().ends_with("! [a](https://a.test/?leak)"));
    assert_eq!(host.sh("ls /ahpd/mine"), "login");
}

#[test]
fn only_a_record_that_honours_trust_may_have_it_live() {
    let host = Host::with_agent(&json!({ "honoursTrust": true }));
    let mut editor = host.up(&["mine", "--workspace", "live"]);
    let folder = host.folder("stranger");
    let session = editor.open(&folder);
    editor.sh(&session, "touch a");
    assert!(folder.join("a").exists());
}
