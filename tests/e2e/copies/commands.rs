//! `/diff`, `/apply` and `/undo`, as an editor meets them.

use serde_json::{Value, json};

use super::Stranger;
use crate::support::{Editor, assert_holds, read};

/// Lists the slash commands that the editor was last offered.
fn offered(editor: &Editor) -> Vec<String> {
    let updates = editor.calls("session/update").into_iter();
    let list = updates
        .filter_map(|params| params["update"]["availableCommands"].as_array())
        .next_back();
    let name = |command: &Value| command["name"].as_str().unwrap().to_owned();
    list.unwrap().iter().map(name).collect()
}

#[test]
fn the_runner_answers_its_commands_in_a_copy() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    let (mut editor, session) = stranger.session(&["--no-ask"]);
    editor.sh(&session, "echo new > a; echo x > .envrc");
    assert_eq!(
        offered(&editor),
        ["diff", "apply", "update", "undo", "port", "trust"]
    );
    assert_eq!(
        editor.prompt(&session, "/diff").unwrap(),
        json!({ "stopReason": "end_turn" })
    );
    assert_holds(
        json!(editor.heard),
        &[
            r"━━━ modified a ━━━\n@@ -1 +1 @@\nnew\n",
            r"@@ -1 +1 @@\nold\n",
        ],
    );

    editor.prompt(&session, "/apply only the tests").unwrap();
    assert_eq!(stranger.status(), "");
    stranger
        .run(&["shell", "mine", "--join", "--", "touch", "unseen"])
        .ok();
    editor.prompt(&session, "/apply").unwrap();
    assert_holds(editor.said(), &["unseen is not as /diff last showed it"]);
    stranger
        .run(&["shell", "mine", "--join", "--", "rm", "unseen"])
        .ok();
    editor.prompt(&session, "/apply").unwrap();
    assert_eq!(stranger.status(), " M a\n");
    editor.prompt(&session, "/undo").unwrap();
    assert_eq!(stranger.status(), "");
    editor.prompt(&session, "/undo 1").unwrap();
    assert_holds(
        editor.said(),
        &[
            "takes nothing after it",
            "Applied `a`",
            "command line applies `.envrc`",
            "before apply 2",
            "before turn 1",
        ],
    );
    assert_eq!(editor.sh(&session, "cat a .envrc 2>/dev/null"), "old");
    let prompts = editor.eval(
        &session,
        "return received.filter(it => it.method == 'session/prompt').length",
    );
    assert_eq!(prompts, 3);
}

#[test]
fn in_a_live_folder_they_are_about_the_last_turn_and_an_agents_own_name_wins() {
    let stranger = Stranger::new(&[("a", "old\n")]);
    stranger.run(&["trust"]).ok();
    let (mut editor, session) = stranger.session(&[]);
    editor.sh(&session, "echo new > a");
    for command in ["/diff", "/apply", "/undo 1"] {
        editor.prompt(&session, command).unwrap();
    }
    assert_holds(
        editor.said(),
        &["Turn 1 has 1 changed file: `a`", "in it already"],
    );
    assert_eq!(read(stranger.path("a")), "old\n");

    editor.eval(
        &session,
        "handlers['session/prompt'] = () => ({ stopReason: 'refusal' });
        await update({ sessionUpdate: 'available_commands_update',
          availableCommands: [{ name: 'undo', description: 'Its own' }] })",
    );
    assert_eq!(
        offered(&editor),
        ["undo", "diff", "apply", "update", "port", "trust"]
    );
    assert_eq!(
        editor.prompt(&session, "/undo").unwrap()["stopReason"],
        "refusal"
    );
    assert_eq!(
        editor.prompt(&session, "/diff").unwrap()["stopReason"],
        "end_turn"
    );
}
