//! What editors need in order to show all that they are asked about.

use serde_json::{Value, json};

use super::stranger;
use crate::support::{Editor, Host, RealAgent, assert_holds, read};

const ASKS: &str = "session/request_permission";

fn launch(host: &Host, name: &str) -> Editor {
    let mut editor = Editor::launch(&mut host.runner(["up", "mine"]));
    let hello = json!({ "protocolVersion": 1, "clientInfo": { "name": name, "version": "1" } });
    editor.request("initialize", &hello).unwrap();
    editor
}

#[test]
fn the_first_diff_of_the_question_has_every_file_by_name_and_a_second_click_applies_nothing() {
    let host = stranger(&[("a", "one\n"), ("gone", "old\n")]);
    let mut editor = launch(&host, "CodeCompanion.nvim");
    let session = editor.open(&host.project);
    editor.sh(&session, "echo two >a; rm gone; printf '\\0' >picture");
    let question = editor.calls(ASKS)[0].clone();
    let call = &question["toolCall"];
    assert_eq!(call["title"].as_str().unwrap().find(':'), None);
    let new = call["content"][0]["newText"].as_str().unwrap();
    assert_holds(
        new,
        &[
            "modified a ━━━\n",
            "two\n",
            "deleted gone",
            "added picture (binary, 1 bytes)",
        ],
    );
    assert_holds(&call["content"][0]["oldText"], &["one", "old"]);
    assert_eq!(question["options"][0]["kind"], "reject_once");
    assert_holds(
        editor.said(),
        &["Review with `/diff`, then `/apply`", "run `/trust`"],
    );

    editor.heard.clear();
    editor.prompt(&session, "/diff").unwrap();
    let is_shown = |params: &&Value| params["update"]["content"][0] == call["content"][0];
    assert!(editor.calls("session/update").iter().any(is_shown));
}

#[test]
fn an_untrusted_folders_threads_are_listed_with_no_cwd_and_outlive_a_trust_from_the_editor() {
    let host = stranger(&[]);
    let mut editor = launch(&host, "zed");
    let session = editor.open(&host.project);
    editor.sh(&session, "touch /ahpd/mine/thread");
    editor.close().ok();

    let mut editor = launch(&host, "zed");
    // The scripted agent lists nothing, but it is asked in the folder's own machine.
    editor.request("session/list", &json!({})).unwrap_err();
    assert_eq!(
        host.run(&["ps", "--json"]).json()[0]["folder"],
        json!(host.project)
    );
    let load = json!({ "sessionId": session, "cwd": host.project, "mcpServers": [] });
    editor.request("session/load", &load).unwrap();
    editor.prompt(&session, "/trust").unwrap();
    assert!(!host.run(&["trust", "--list"]).ok().contains("shop"));
    editor.allow_everything();
    editor.prompt(&session, "/trust").unwrap();
    editor.close().ok();

    let mut editor = launch(&host, "zed");
    editor.request("session/load", &load).unwrap();
    assert_holds(editor.sh(&session, "ls /ahpd/mine"), &["thread"]);
    let fresh = editor.open(&host.project);
    assert!(
        !editor
            .sh(&fresh, "echo live >a; ls /ahpd/mine")
            .contains("thread")
    );
    assert_eq!(read(host.project.join("a")), "live\n");
}

#[test]
fn a_sign_in_that_was_not_offered_is_answered_at_once() {
    let host = Host::new();
    let authenticate = || {
        let mut editor = host.up(&["gemini", "--network", "none"]);
        editor.request("authenticate", &json!({ "methodId": "oauth-personal" }))
    };
    assert_holds(authenticate().unwrap_err(), &["acp-runner login gemini"]);
    host.secret("gemini", RealAgent::KEY);
    assert_eq!(authenticate().unwrap(), json!({}));
}

#[test]
fn setup_writes_a_file_of_its_own_for_neovim_and_emacs() {
    let host = Host::with_agent(&json!({}));
    for (editor, file, step) in [
        (
            "neovim",
            ".config/nvim/lua/acp-runner.lua",
            "adapter=mine_acp_runner",
        ),
        ("emacs", ".emacs.d/acp-runner.el", "M-x acp-runner-mine"),
    ] {
        let ran = host.run(&["setup", editor, "--write", "--no-build"]);
        assert_holds(&ran.stderr, &[step]);
        ran.ok();
        assert_holds(
            read(host.user.join(file)),
            &["ACP_RUNNER_HOME=", "\"up\"", "\"mine\""],
        );
    }
}
