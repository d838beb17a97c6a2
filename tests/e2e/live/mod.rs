//! A trusted folder is mirrored: changes cross at once, each has an author, and none is lost.

mod crossing;
mod faults;
mod history;
mod real;
mod staging;

use serde_json::json;

use crate::git::{as_person, project};
use crate::support::{Editor, Host, wait_until};

/// A prompt that keeps its turn open, and has the scripted agent make a tool call for each
/// `_test/call`.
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
struct LiveFolder {
    editor: Editor,
    session: String,
    /// The request of the turn that is open.
    turn: Option<u64>,
    host: Host,
}

/// Makes a host whose trusted repository has `top.txt` and `sub/inner.txt`. `script` then sets it
/// up.
fn prepared(script: &str) -> Host {
    let host = project(&json!({}), &[]);
    // Some tests run the runner as another user than the person's shell.
    as_person(&host, "git config --global safe.directory '*'");
    as_person(&host, script);
    host
}

impl LiveFolder {
    /// Opens a session in the host's project.
    fn open(host: Host) -> Self {
        let (editor, session) = host.session(&[]);
        Self {
            editor,
            session,
            turn: None,
            host,
        }
    }

    /// Starts a turn that stays open until [`LiveFolder::end_turn`].
    fn begin_turn(&mut self) {
        self.editor.heard.clear();
        self.turn = Some(self.editor.send_prompt(&self.session, TAKES_CALLS));
        self.editor.wait_for_text("begun");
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
        self.editor.cancel(&self.session);
        self.editor.answer(self.turn.take().unwrap()).unwrap();
    }

    /// Runs a command in the person's shell, and returns what it printed.
    fn person(&self, command: &str) -> String {
        as_person(&self.host, command)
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
