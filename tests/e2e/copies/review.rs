//! The editor's question whether to apply a turn's changes.

use serde_json::json;

use super::Stranger;
use crate::support::{Editor, assert_holds, docker, read};

const ASKS: &str = "session/request_permission";

#[test]
fn the_editor_is_offered_the_diffs_and_the_very_bytes_shown_are_applied() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    let (mut editor, session) = stranger.session(&["--mode", "unrestricted"]);
    editor.respond = Box::new(|_| None);
    let turn = editor.send_prompt(&session, "sh('echo shown > a')");
    let question = editor.wait_for(|message| message["method"] == ASKS);
    let diff = json!({
        "type": "diff",
        "path": stranger.path("a"),
        "oldText": "old\n",
        "newText": "shown\n",
    });
    // Some editors draw only the title and the first block.
    assert_eq!(question["params"]["toolCall"]["content"][0], diff);
    assert_holds(&question["params"]["toolCall"]["title"], &["`a`"]);

    let swap = format!("echo swapped > {}", stranger.path("a").display());
    docker(["exec", &stranger.host.containers()[0], "sh", "-c", &swap]).ok();
    assert_eq!(read(stranger.path("a")), "old\n");
    let choice = Editor::choose(&question, "allow_once");
    editor.reply(&question, &choice);
    assert_eq!(editor.answer(turn).unwrap()["stopReason"], "end_turn");
    assert_eq!(read(stranger.path("a")), "shown\n");
    assert_eq!(stranger.changes(), ["modified a"]);
}

#[test]
fn what_is_kept_for_later_is_offered_again_only_with_more() {
    let stranger = Stranger::new(&[]);
    let (mut editor, session) = stranger.session(&[]);
    for (command, questions) in [("true", 0), ("touch a", 1), ("true", 1), ("touch b", 2)] {
        editor.sh(&session, command);
        assert_eq!(editor.questions().len(), questions, "{command}");
    }
    assert_holds(editor.said(), &["keeps 2 changed files", "then `/apply`"]);
    assert_eq!(stranger.status(), "");
}

#[test]
fn only_the_command_line_applies_what_runs_by_itself() {
    let stranger = Stranger::new(&[]);
    let (mut editor, session) = stranger.session(&[]);
    editor.allow_everything();
    editor.sh(
        &session,
        "mkdir .vscode; touch plain .vscode/tasks.json; ln -s /etc/passwd link",
    );

    assert_eq!(stranger.status(), "?? plain\n");
    assert_holds(
        editor.said(),
        &[
            "`.vscode/tasks.json` (editor settings",
            "`link` (a link that points outside",
        ],
    );
    assert_holds(
        stranger.run(&["apply", "mine"]).ok(),
        &["added .vscode/tasks.json (flagged", "added link"],
    );
}

#[test]
fn with_no_ask_or_a_cancel_nothing_is_applied() {
    let stranger = Stranger::new(&[]);
    let (mut editor, session) = stranger.session(&["--no-ask"]);
    editor.allow_everything();
    editor.sh(&session, "touch a");
    assert_eq!(editor.questions().len(), 0);

    let (mut editor, session) = stranger.session(&[]);
    editor.respond = Box::new(|_| None);
    let turn = editor.send_prompt(&session, "sh('touch b')");
    editor.wait_for(|message| message["method"] == ASKS);
    editor.cancel(&session);
    editor.answer(turn).unwrap();
    assert_eq!(editor.calls("$/cancel_request").len(), 1);
    assert_eq!(stranger.status(), "");
}
