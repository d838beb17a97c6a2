//! A machine is ordinary Linux: `sudo`, apt, Docker, ports, and the answers that are remembered.

mod answers;
pub mod docker;
mod ports;
mod real;
pub mod sudo;

use serde_json::Value;

use crate::support::{Editor, Host};

/// Lists what each of the runner's questions so far was about.
fn subjects(editor: &Editor) -> Vec<&Value> {
    let questions = editor.questions().into_iter();
    questions
        .map(|question| &question["_meta"]["acp-runner"]["question"])
        .collect()
}

/// Opens a session of the scripted agent's in a folder that is not trusted.
fn untrusted_session(host: &Host, folder: &str, flags: &[&str]) -> (Editor, String) {
    host.session_in(&host.folder(folder), flags)
}
