//! An ACP client that does as little as it can, and the hand-written baseline.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Host, docker};

pub struct Pipe {
    pub child: Child,
    output: BufReader<ChildStdout>,
    pub line: String,
    session: Value,
}

impl Pipe {
    /// Returns when `session/new` has been answered.
    pub fn open(command: &mut Command, folder: &Path) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let output = BufReader::with_capacity(1 << 16, child.stdout.take().unwrap());
        let mut pipe = Self {
            child,
            output,
            line: String::new(),
            session: Value::Null,
        };
        pipe.call(
            "initialize",
            &json!({ "protocolVersion": 1, "clientCapabilities": {} }),
        );
        pipe.session =
            pipe.call("session/new", &json!({ "cwd": folder, "mcpServers": [] }))["sessionId"]
                .take();
        pipe
    }

    fn send(&mut self, method: &str, params: &Value) {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        self.child
            .stdin
            .as_ref()
            .unwrap()
            .write_all(format!("{request}\n").as_bytes())
            .unwrap();
    }

    pub fn read_line(&mut self) {
        self.line.clear();
        assert_ne!(
            self.output.read_line(&mut self.line).unwrap(),
            0,
            "it has ended"
        );
    }

    pub fn answer(&mut self) -> Value {
        self.read_line();
        while self.line[..self.line.floor_char_boundary(64)].contains(r#""method":""#) {
            self.read_line();
        }
        let mut answer: Value = self.line.parse().unwrap();
        assert!(answer["error"].is_null(), "{answer}");
        answer["result"].take()
    }

    pub fn call(&mut self, method: &str, params: &Value) -> Value {
        self.send(method, params);
        self.answer()
    }

    pub fn prompt(&mut self, text: &str) {
        self.send(
            "session/prompt",
            &json!({ "sessionId": self.session, "prompt": [{ "type": "text", "text": text }] }),
        );
    }

    /// Returns the milliseconds until the agent has run `script`, and from then until the turn's
    /// end.
    pub fn timed_turn(&mut self, script: &str) -> [f64; 2] {
        let before = crate::millis(|| {
            self.prompt(&format!("{script}; await say('it has run')"));
            self.line.clear();
            while !self.line.contains("it has run") {
                self.read_line();
            }
        });
        [before, crate::millis(|| drop(self.answer()))]
    }

    pub fn turn(&mut self, text: &str) -> Value {
        self.prompt(text);
        self.answer()["_meta"]["value"].take()
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.child.stdin = None;
        std::io::copy(&mut self.output, &mut std::io::sink()).unwrap();
        self.child.wait().unwrap();
    }
}

/// Returns `docker run` with the image and the parts of this host's running machine, up to the
/// image's name.
pub fn baseline(host: &Host) -> impl Fn(&[String], &[&str]) -> Command + use<> {
    let machine = docker([
        "ps",
        "--quiet",
        "--filter",
        &format!("label=acp-runner.folder={}", host.project.display()),
    ])
    .ok();
    let about = docker(["inspect", machine.trim()]).json();
    let folder = host.project.display().to_string();
    let mut words = vec![
        format!("--volume={folder}:{folder}"),
        format!("--workdir={folder}"),
    ];
    let mut path = "/usr/bin:/bin".to_owned();
    for mount in about[0]["Mounts"].as_array().unwrap() {
        let target = mount["Destination"].as_str().unwrap();
        if target.starts_with("/opt/ahpd/") {
            words.push(format!(
                "--volume={}:{target}:ro",
                mount["Name"].as_str().unwrap()
            ));
            path = format!("{target}/node_modules/.bin:{target}/bin:{path}");
        }
    }
    let image = docker(["images", "--quiet", "acp-runner/base"])
        .ok()
        .lines()
        .next()
        .unwrap()
        .to_owned();
    move |flags, command| {
        let mut run = Command::new("docker");
        run.args([
            "run",
            "-i",
            "--rm",
            "--network",
            "none",
            &format!("--env=PATH={path}"),
        ]);
        run.args(&words).args(flags).arg(&image).args(command);
        run
    }
}
