use serde_json::json;

use super::Stranger;
use crate::support::{Editor, assert_holds, read};

const ASKS: &str = "session/request_permission";

#[test]
fn the_editor_is_offered_the_diffs_and_the_very_bytes_shown_are_applied() {
    let it = Stranger::new(&[("a", "old\n")]);
    let (mut editor, session) = it.session(&["--mode", "unrestricted"]);
    editor.respond = Box::new(|_| None);
    let turn = editor.send_prompt(&session, "sh('echo shown > a')");
    let question = editor.wait_for(|message| message["method"] == ASKS);
    let diff =
        json!({ "type": "diff", "path": it.path("a"), "oldText": "old\n", "newText": "shown\n" });
    // Some editors draw only the title and the first block.
    assert_eq!(question["params"]["toolCall"]["content"][0], diff);
    assert_holds(&question["params"]["toolCall"]["title"], &["`a`"]);

    let swap = format!("echo swapped > {}", it.path("a").display());
    crate::support::docker(["exec", &it.host.containers()[0], "sh", "-c", &swap]).ok();
    assert_eq!(read(it.path("a")), "old\n");
    let choice = Editor::choose(&question, "allow_once");
    let yes = json!({ "jsonrpc": "2.0", "id": question["id"], "result": choice });
    editor.write_line(&yes.to_string());
    assert_eq!(editor.answer(turn).unwrap()["stopReason"], "end_turn");
    assert_eq!(read(it.path("a")), "shown\n");
    assert_eq!(it.changes(), ["modified a"]);
}

#[test]
fn what_is_kept_for_later_is_offered_again_only_with_more() {
    let it = Stranger::new(&[]);
    let (mut editor, session) = it.session(&[]);
    for (command, questions) in [("true", 0), ("touch a", 1), ("true", 1), ("touch b", 2)] {
        editor.sh(&session, command);
        assert_eq!(editor.calls(ASKS).len(), questions, "{command}");
    }
    assert_holds(editor.said(), &["keeps 2 changed files", "then `/apply`"]);
    assert_eq!(it.status(), "");
}

#[test]
fn only_the_command_line_applies_what_runs_by_itself() {
    let it = Stranger::new(&[]);
    let (mut editor, session) = it.session(&[]);
    editor.allow_everything();
    editor.sh(
        &session,
        "mkdir .vscode; touch plain .vscode/tasks.json; ln -s /etc/passwd link",
    );

    assert_eq!(it.status(), "?? plain\n");
    assert_holds(
        editor.said(),
        &[
            "`.vscode/tasks.json` (editor settings",
            "`link` (a link that points outside",
        ],
    );
    assert_holds(
        it.run(&["apply", "mine"]).ok(),
        &["added .vscode/tasks.json (flagged", "added link"],
    );
}

#[test]
fn with_no_ask_or_a_cancel_nothing_is_applied() {
    let it = Stranger::new(&[]);
    let (mut editor, session) = it.session(&["--no-ask"]);
    editor.allow_everything();
    editor.sh(&session, "touch a");
    assert_eq!(editor.calls(ASKS).len(), 0);

    let (mut editor, session) = it.session(&[]);
    editor.respond = Box::new(|_| None);
    let turn = editor.send_prompt(&session, "sh('touch b')");
    editor.wait_for(|message| message["method"] == ASKS);
    editor.notify("session/cancel", &json!({ "sessionId": session }));
    editor.answer(turn).unwrap();
    assert_eq!(
        (editor.calls("$/cancel_request").len(), it.status()),
        (1, String::new())
    );
}
