//! An ACP client that records all that it is sent.

use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use super::{Ran, Run, WAIT_TIMEOUT};

/// The answer to a request: its result, or its error object.
pub type Answer = Result<Value, Value>;

type Responder = Box<dyn FnMut(&Value) -> Option<Value> + Send>;

/// An editor, and the runner that it has started. Dropping it kills the runner.
///
/// It reads, records and answers messages only while a test waits in one of its methods.
pub struct Editor {
    /// Every message that has been read so far.
    pub heard: Vec<Value>,
    /// Gives the result for a request of the runner's or the agent's, or `None` to leave it open.
    /// At first it picks `reject_once`.
    pub respond: Responder,
    child: Child,
    stdin: Option<ChildStdin>,
    lines: mpsc::Receiver<Vec<u8>>,
    stderr: std::fs::File,
    last_id: u64,
}

impl Editor {
    /// Starts `command` in a process group of its own, and sends nothing yet.
    pub fn launch(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.reopen().unwrap());
        let mut child = command.process_group(0).start();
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

    /// Returns the answer to a permission request that picks the option of this kind, such as
    /// `allow_once`. If there is none, the answer is `cancelled`.
    pub fn choose(request: &Value, kind: &str) -> Value {
        let options = request["params"]["options"].as_array();
        match options
            .into_iter()
            .flatten()
            .find(|option| option["kind"] == kind)
        {
            Some(option) => Self::selected(option["optionId"].clone()),
            None => json!({ "outcome": { "outcome": "cancelled" } }),
        }
    }

    /// Returns the answer to a permission request that picks the option with this id.
    pub fn selected(id: impl Into<Value>) -> Value {
        json!({ "outcome": { "outcome": "selected", "optionId": id.into() } })
    }

    /// Answers each later request by picking the option with this id.
    pub fn answer_with(&mut self, id: &'static str) {
        self.respond = Box::new(move |_| Some(Self::selected(id)));
    }

    /// Answers each later permission request with `allow_once`.
    pub fn allow_everything(&mut self) {
        self.respond = Box::new(|request| Some(Self::choose(request, "allow_once")));
    }

    /// Returns the runner's process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends one line as it is, whether or not it is JSON.
    pub fn write_line(&mut self, line: &str) {
        let mut stdin = self.stdin.as_ref().unwrap();
        stdin.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Sends a notification.
    pub fn notify(&mut self, method: &str, params: &Value) {
        let notification = json!({ "jsonrpc": "2.0", "method": method, "params": params });
        self.write_line(&notification.to_string());
    }

    /// Answers a request that [`Editor::respond`] has left open.
    pub fn reply(&mut self, request: &Value, result: &Value) {
        let response = json!({ "jsonrpc": "2.0", "id": request["id"], "result": result });
        self.write_line(&response.to_string());
    }

    /// Sends `session/cancel`. It does not wait for the turn to end.
    pub fn cancel(&mut self, session: &str) {
        self.notify("session/cancel", &json!({ "sessionId": session }));
    }

    /// Sends a request without waiting, and returns its id.
    pub fn send(&mut self, method: &str, params: &Value) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        self.write_line(&request.to_string());
        id
    }

    /// Returns the first message that matches: one that is recorded already, or else the next to
    /// come.
    #[track_caller]
    pub fn wait_for(&mut self, matches: impl Fn(&Value) -> bool) -> Value {
        let mut unread = 0;
        loop {
            if let Some(found) = self.heard[unread..].iter().find(|message| matches(message)) {
                return found.clone();
            }
            unread = self.heard.len();
            match self.lines.recv_timeout(WAIT_TIMEOUT) {
                Ok(line) => self.receive(&line),
                Err(error) => panic!("no such message came ({error}); stderr:\n{}", self.stderr()),
            }
        }
    }

    /// Waits for an update whose whole text is `text`, as the scripted agent's `say` sends it.
    #[track_caller]
    pub fn wait_for_text(&mut self, text: &str) {
        self.wait_for(|message| message["params"]["update"]["content"]["text"] == text);
    }

    /// Records one line of the runner's. If it is a request, answers it while the input is open.
    fn receive(&mut self, line: &[u8]) {
        let message: Value = serde_json::from_slice(line).expect("stdout carries only JSON");
        assert_eq!(message["jsonrpc"], "2.0", "{message}");
        let is_request = message.get("id").is_some() && message.get("method").is_some();
        if is_request
            && self.stdin.is_some()
            && let Some(result) = (self.respond)(&message)
        {
            self.reply(&message, &result);
        }
        self.heard.push(message);
    }

    /// Waits for the answer to the request with this id.
    #[track_caller]
    pub fn answer(&mut self, id: u64) -> Answer {
        let is_response = |message: &Value| message["id"] == id && message.get("method").is_none();
        let mut response = self.wait_for(is_response);
        match response.get("error") {
            Some(error) => Err(error.clone()),
            None => Ok(response["result"].take()),
        }
    }

    /// Sends a request, and waits for its answer.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: &Value) -> Answer {
        let id = self.send(method, params);
        self.answer(id)
    }

    /// Sends `initialize`. It offers all that an editor can, so that the gate has something to
    /// withhold.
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

    /// Sends `session/new`, with no MCP servers unless `params` has some. Returns the session's id,
    /// or the error.
    #[track_caller]
    pub fn try_open(&mut self, params: &Value) -> Result<String, Value> {
        let params = super::merged(json!({ "mcpServers": [] }), params);
        let opened = self.request("session/new", &params)?;
        Ok(opened["sessionId"].as_str().unwrap().to_owned())
    }

    /// Opens a session in `folder`, and returns its id. Panics at an error.
    #[track_caller]
    pub fn open(&mut self, folder: &Path) -> String {
        self.try_open(&json!({ "cwd": folder })).unwrap()
    }

    /// Loads an earlier session in `folder`. Panics at an error.
    #[track_caller]
    pub fn load(&mut self, session: &str, folder: &Path) {
        let params = json!({ "sessionId": session, "cwd": folder, "mcpServers": [] });
        self.request("session/load", &params).unwrap();
    }

    /// Starts a turn without waiting, and returns the id for [`Editor::answer`].
    pub fn send_prompt(&mut self, session: &str, text: &str) -> u64 {
        let prompt = json!({ "sessionId": session, "prompt": [{ "type": "text", "text": text }] });
        self.send("session/prompt", &prompt)
    }

    /// Takes a turn, and returns its answer.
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

    /// Has the scripted agent run a shell command in a turn. Returns its stdout and stderr
    /// together, trimmed. A command that fails is no error.
    #[track_caller]
    pub fn sh(&mut self, session: &str, command: &str) -> String {
        let printed = self.eval(session, &format!("return sh({})", json!(command)));
        printed.as_str().unwrap().to_owned()
    }

    /// Returns the parameters of each request or notification of `method` so far.
    pub fn calls(&self, method: &str) -> Vec<&Value> {
        self.heard
            .iter()
            .filter(|message| message["method"] == method)
            .map(|message| &message["params"])
            .collect()
    }

    /// Returns the parameters of each permission request so far.
    pub fn questions(&self) -> Vec<&Value> {
        self.calls("session/request_permission")
    }

    /// Returns the text of all agent messages so far, joined. The runner's notices are among them.
    pub fn said(&self) -> String {
        let mut text = String::new();
        for params in self.calls("session/update") {
            let update = &params["update"];
            if update["sessionUpdate"] == "agent_message_chunk" {
                text += update["content"]["text"].as_str().unwrap_or_default();
            }
        }
        text
    }

    /// Returns what the runner has written to stderr so far.
    pub fn stderr(&self) -> String {
        let mut file = &self.stderr;
        let mut bytes = Vec::new();
        file.rewind().unwrap();
        file.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Closes the runner's input, and waits for it to end. `stdout` is [`Editor::heard`] as JSON.
    #[track_caller]
    pub fn close(mut self) -> Ran {
        self.stdin = None;
        loop {
            match self.lines.recv_timeout(WAIT_TIMEOUT) {
                Ok(line) => self.receive(&line),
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

    /// Stops the runner as editors do, with SIGKILL to its process group.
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
