//! A machine is ordinary Linux: `sudo`, apt, Docker, ports, and the answers that are remembered.

mod answers;
pub mod docker;
mod ports;
mod real;
pub mod sudo;

use serde_json::{Value, json};

use crate::support::{Editor, Host};

/// Has the editor answer each question with the option of this id.
fn answer_with(editor: &mut Editor, option: &'static str) {
    let outcome = json!({ "outcome": { "outcome": "selected", "optionId": option } });
    editor.respond = Box::new(move |_| Some(outcome.clone()));
}

/// Lists what each of the runner's questions so far was about.
fn subjects(editor: &Editor) -> Vec<&Value> {
    let questions = editor.calls("session/request_permission").into_iter();
    questions
        .map(|question| &question["_meta"]["acp-runner"]["question"])
        .collect()
}

/// Opens a session of the scripted agent's in a folder that is not trusted.
fn session_in(host: &Host, folder: &str, flags: &[&str]) -> (Editor, String) {
    let mut editor = host.up(&[&["mine"], flags].concat());
    let session = editor.open(&host.folder(folder));
    (editor, session)
}
