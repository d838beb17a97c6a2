//! An ACP client that records all that it is sent.

use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use super::{PATIENCE, Ran};

/// A result, or an error object.
pub type Answer = Result<Value, Value>;

type Responder = Box<dyn FnMut(&Value) -> Option<Value> + Send>;

pub struct Editor {
    /// Every message so far.
    pub heard: Vec<Value>,
    /// The result for a request of the runner's or the agent's. `None` leaves it open.
    pub respond: Responder,
    child: Child,
    stdin: Option<ChildStdin>,
    lines: mpsc::Receiver<Vec<u8>>,
    stderr: std::fs::File,
    last_id: u64,
}

impl Editor {
    pub fn launch(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.reopen().unwrap());
        let mut child = command.process_group(0).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        // No queue, so that a test that reads nothing is an editor that reads nothing.
        let (sender, lines) = mpsc::sync_channel(0);
        std::thread::spawn(move || {
            stdout
                .split(b'\n')
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self {
            heard: Vec::new(),
            respond: Box::new(|request| Some(Self::choose(request, "reject_once"))),
            stdin: child.stdin.take(),
            child,
            lines,
            stderr: log.into_file(),
            last_id: 0,
        }
    }

    /// The answer to a permission request that picks the option of this kind.
    pub fn choose(request: &Value, kind: &str) -> Value {
        let mut options = request["params"]["options"]
            .as_array()
            .into_iter()
            .flatten();
        match options.find(|option| option["kind"] == kind) {
            Some(it) => json!({ "outcome": { "outcome": "selected", "optionId": it["optionId"] } }),
            None => json!({ "outcome": { "outcome": "cancelled" } }),
        }
    }

    pub fn allow_everything(&mut self) {
        self.respond = Box::new(|request| Some(Self::choose(request, "allow_once")));
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn write_line(&mut self, line: &str) {
        self.stdin
            .as_ref()
            .unwrap()
            .write_all(format!("{line}\n").as_bytes())
            .unwrap();
    }

    pub fn notify(&mut self, method: &str, params: &Value) {
        self.write_line(
            &json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string(),
        );
    }

    /// Sends a request without waiting, and returns its id.
    pub fn send(&mut self, method: &str, params: &Value) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        self.write_line(&request.to_string());
        id
    }

    /// The first message that matches, heard already or yet to come.
    #[track_caller]
    pub fn wait_for(&mut self, matches: impl Fn(&Value) -> bool) -> Value {
        let mut unread = 0;
        loop {
            if let Some(found) = self.heard[unread..].iter().find(|message| matches(message)) {
                return found.clone();
            }
            unread = self.heard.len();
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => self.hear(&line),
                Err(error) => panic!("no such message came ({error}); stderr:\n{}", self.stderr()),
            }
        }
    }

    fn hear(&mut self, line: &[u8]) {
        let message: Value = serde_json::from_slice(line).expect("stdout carries only JSON");
        assert_eq!(message["jsonrpc"], "2.0", "{message}");
        if let (Some(id), Some(_), Some(_)) =
            (message.get("id"), message.get("method"), &self.stdin)
            && let Some(result) = (self.respond)(&message)
        {
            self.write_line(&json!({ "jsonrpc": "2.0", "id": id, "result": result }).to_string());
        }
        self.heard.push(message);
    }

    #[track_caller]
    pub fn answer(&mut self, id: u64) -> Answer {
        let mut response = self.wait_for(|it| it["id"] == id && it.get("method").is_none());
        response
            .get("error")
            .cloned()
            .map_or_else(|| Ok(response["result"].take()), Err)
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: &Value) -> Answer {
        let id = self.send(method, params);
        self.answer(id)
    }

    /// Offers all that an editor can, so that the gate has something to withhold.
    #[track_caller]
    pub fn initialize(&mut self) -> Answer {
        let capabilities = json!({
            "fs": { "readTextFile": true, "writeTextFile": true },
            "terminal": true,
            "auth": { "terminal": true },
            "elicitation": { "form": {}, "url": {} },
            "_meta": { "terminal-auth": true },
        });
        self.request(
            "initialize",
            &json!({ "protocolVersion": 1, "clientCapabilities": capabilities }),
        )
    }

    /// Sends `session/new`, and returns the session's id.
    #[track_caller]
    pub fn try_open(&mut self, params: &Value) -> Result<String, Value> {
        let opened = self.request(
            "session/new",
            &super::merged(json!({ "mcpServers": [] }), params),
        );
        opened.map(|opened| opened["sessionId"].as_str().unwrap().to_owned())
    }

    #[track_caller]
    pub fn open(&mut self, folder: &Path) -> String {
        self.try_open(&json!({ "cwd": folder })).unwrap()
    }

    pub fn send_prompt(&mut self, session: &str, text: &str) -> u64 {
        let prompt = json!({ "sessionId": session, "prompt": [{ "type": "text", "text": text }] });
        self.send("session/prompt", &prompt)
    }

    #[track_caller]
    pub fn prompt(&mut self, session: &str, text: &str) -> Answer {
        let id = self.send_prompt(session, text);
        self.answer(id)
    }

    /// Has the scripted agent run JavaScript, and returns its value.
    #[track_caller]
    pub fn eval(&mut self, session: &str, script: &str) -> Value {
        self.prompt(session, script).unwrap()["_meta"]["value"].take()
    }

    /// Has the scripted agent run a shell command, and returns what it printed.
    #[track_caller]
    pub fn sh(&mut self, session: &str, command: &str) -> String {
        self.eval(session, &format!("return sh({})", json!(command)))
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// The parameters of each call of `method` so far.
    pub fn calls(&self, method: &str) -> Vec<&Value> {
        self.heard
            .iter()
            .filter(|it| it["method"] == method)
            .map(|it| &it["params"])
            .collect()
    }

    /// The agent's words so far, joined.
    pub fn said(&self) -> String {
        let updates = self
            .calls("session/update")
            .into_iter()
            .map(|params| &params["update"]);
        let chunks = updates.filter(|update| update["sessionUpdate"] == "agent_message_chunk");
        chunks
            .filter_map(|update| update["content"]["text"].as_str())
            .collect()
    }

    pub fn stderr(&self) -> String {
        let mut file = &self.stderr;
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.read_to_end(&mut bytes))
            .unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Closes the runner's input and waits for it. `stdout` is all that it ever sent.
    #[track_caller]
    pub fn close(mut self) -> Ran {
        self.stdin = None;
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => self.hear(&line),
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
                Err(error) => {
                    panic!(
                        "the runner did not end ({error}); stderr:\n{}",
                        self.stderr()
                    )
                }
            }
        }
        let code = self.child.wait().unwrap().code();
        Ran {
            code,
            stdout: json!(self.heard).to_string(),
            stderr: self.stderr(),
        }
    }

    /// Stops the runner as editors do.
    pub fn kill(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).unwrap();
            self.child.wait().unwrap();
        }
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        self.kill();
    }
}
