//! A trusted folder is mirrored: changes cross at once, each has an author, and none is lost.

mod crossing;
mod faults;
mod history;
mod real;
mod staging;

use serde_json::json;

use crate::git::{own, project};
use crate::support::{Editor, Host, wait_until};

/// This lets a test have the scripted agent make one tool call after another in an open turn.
const TAKES_CALLS: &str = "
    let count = 0;
    handlers['_test/call'] = async ({ sessionId, command }) => {
        const toolCallId = `call${++count}`;
        const send = (update) => notify('session/update', { sessionId, update });
        await send({ sessionUpdate: 'tool_call', toolCallId, title: command, kind: 'execute' });
        const printed = sh(command, session.cwd);
        await send({ sessionUpdate: 'tool_call_update', toolCallId, status: 'completed' });
        return { printed };
    };
    await say('begun');
    await cancelled;";

/// A trusted repository, and an editor's session in it.
struct Desk {
    editor: Editor,
    session: String,
    /// The request of the turn that is open.
    turn: Option<u64>,
    host: Host,
}

/// The repository has `top.txt` and `sub/inner.txt`, and `script` then sets it up.
fn prepared(script: &str) -> Host {
    let host = project(&json!({}), &[]);
    // Some tests run the runner as another user than the person's shell.
    own(&host, "git config --global safe.directory '*'");
    own(&host, script);
    host
}

impl Desk {
    fn at(host: Host) -> Self {
        let (editor, session) = host.session(&[]);
        Self {
            editor,
            session,
            turn: None,
            host,
        }
    }

    fn begin_turn(&mut self) {
        self.editor.heard.clear();
        self.turn = Some(self.editor.send_prompt(&self.session, TAKES_CALLS));
        self.editor
            .wait_for(|message| message["params"]["update"]["content"]["text"] == "begun");
    }

    /// Has the agent make a tool call in the open turn, or else take a turn. Returns what it
    /// printed.
    fn agent(&mut self, command: &str) -> String {
        if self.turn.is_none() {
            return self.editor.sh(&self.session, command);
        }
        let params = json!({ "sessionId": self.session, "command": command });
        let answer = self.editor.request("_test/call", &params).unwrap();
        answer["printed"].as_str().unwrap().to_owned()
    }

    /// Waits in the open turn until a command of the agent's prints `expected`.
    fn agent_comes_to_see(&mut self, command: &str, expected: &str) {
        wait_until(&format!("`{command}` prints {expected}"), || {
            self.agent(command) == expected
        });
    }

    fn end_turn(&mut self) {
        let params = json!({ "sessionId": self.session });
        self.editor.notify("session/cancel", &params);
        self.editor.answer(self.turn.take().unwrap()).unwrap();
    }

    fn person(&self, command: &str) -> String {
        own(&self.host, command)
    }

    fn undo(&self) -> String {
        self.host.run(&["undo", "mine"]).ok()
    }

    fn said(&self) -> String {
        self.editor.said()
    }

    /// Fails unless both sides have the same files.
    #[track_caller]
    fn assert_converged(&mut self) {
        const ALL: &str = "find . -name .git -prune -o -type f -exec cksum {} + | LC_ALL=C sort";
        assert_eq!(self.agent(ALL), self.person(ALL), "{}", self.said());
    }
}
