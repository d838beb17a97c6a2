//! Autohand's wire: `up AGENT --wire autohand`.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::{
    Daemon, Host, RealAgent, Run, Step, assert_holds, fixture, model, read, write,
};

/// A client of Autohand's wire, with the runner that it has started.
struct WireClient {
    child: Daemon,
    lines: Lines<BufReader<ChildStdout>>,
    events: Vec<Value>,
}

impl WireClient {
    fn start(host: &Host, agent: &str) -> Self {
        let mut command = host.runner(["up", agent, "--wire", "autohand", "--network", "none"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).start();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self {
            child: Daemon(child),
            lines,
            events: Vec::new(),
        }
    }

    /// Starts a runner and opens a session. Returns the client and the session's id.
    fn with_session(host: &Host, agent: &str, params: &Value) -> (Self, Value) {
        let mut wire = Self::start(host, agent);
        wire.ask("initialize", &json!({}));
        let session = wire.ask("newSession", params);
        assert!(session["sessionId"].is_string(), "{session}");
        (wire, session["sessionId"].clone())
    }

    fn send(&mut self, method: &str, params: &Value) {
        let request = json!({ "method": method, "params": params });
        let mut stdin = self.child.0.stdin.as_ref().unwrap();
        writeln!(stdin, "{request}").unwrap();
    }

    /// Reads up to the line whose `field` is `name`, and returns it. An error before it fails the
    /// test.
    fn read_until(&mut self, field: &str, name: &str) -> Value {
        loop {
            let line: Value = self.lines.next().unwrap().unwrap().parse().unwrap();
            if line["event"].is_string() {
                self.events.push(line.clone());
            }
            if line[field] == name {
                return line;
            }
            assert!(line["error"].is_null(), "{line}");
        }
    }

    /// Sends a request, and returns its result or its error's code.
    fn ask(&mut self, method: &str, params: &Value) -> Value {
        self.send(method, params);
        let mut answer = self.read_until("method", method);
        if answer["error"]["message"].is_string() {
            answer["error"]["code"].take()
        } else {
            answer["result"].take()
        }
    }

    /// Takes a turn in the latest session, and returns what the agent said.
    fn turn(&mut self, message: &str) -> String {
        self.events.clear();
        self.send("prompt", &json!({ "message": message }));
        let end = self.read_until("event", "promptComplete");
        assert_eq!(end["data"]["success"], true, "{end}");
        self.events
            .iter()
            .filter_map(|event| event["data"]["content"].as_str())
            .collect()
    }
}

/// Makes a host whose scripted agent runs a prompt's last text, so that context can come first.
fn scripted(setup: &str) -> Host {
    let last_text = "const run = handlers['session/prompt'];
        handlers['session/prompt'] = ({ sessionId, prompt }) => \
            run({ sessionId, prompt: [prompt.findLast((it) => it.text), ...prompt] });";
    Host::with_agent(&json!({ "env": { "SETUP": format!("{last_text}{setup}") } }))
}

/// Returns the name of the hook, the event or the method that a line is about.
fn name_of(line: &Value) -> &str {
    let names = [&line["data"]["hook"], &line["event"], &line["method"]];
    names.into_iter().find_map(Value::as_str).unwrap()
}

#[test]
fn a_piped_script_is_handled_in_order_by_the_real_goose() {
    let host = Host::new();
    let model = model();
    let goose = RealAgent::GOOSE;
    goose.install(&host, &model, &json!({}));
    model.script(
        "do-it",
        vec![goose.shell("echo made > a"), Step::Say("finished".into())],
    );
    let requests = [
        json!({
            "method": "initialize",
            "params": { "clientInfo": { "name": "a", "version": "1" } },
        }),
        json!({ "method": "authenticate", "params": { "token": "ah_any" } }),
        json!({
            "method": "newSession",
            "params": {
                "workingDirectory": host.project,
                "model": "scripted",
                "mode": "unrestricted",
            },
        }),
        json!({ "method": "prompt", "params": { "message": "do-it" } }),
    ];
    let input = format!(
        "\u{feff}{}",
        requests.map(|request| format!("{request}\r\n")).concat()
    );
    let output = host
        .runner(["up", "goose", "--wire", "autohand", "--network", "none"])
        .run_with(input)
        .ok();

    let lines: Vec<Value> = output.lines().map(|line| line.parse().unwrap()).collect();

    let expected = "initialize authenticate newSession messageStart PreToolExecution toolStart \
        toolEnd PostToolExecution messageDelta promptComplete";
    assert_eq!(
        lines.iter().map(name_of).collect::<Vec<_>>().join(" "),
        expected
    );
    assert_eq!(
        lines[0]["result"]["capabilities"],
        json!({ "sessions": true, "modelSwitching": true, "hooks": true })
    );
    assert_eq!(lines[1]["result"]["authenticated"], true);
    assert!(lines[1]["result"]["user"].is_string());
    let id = &lines[2]["result"]["sessionId"];
    assert_eq!(
        lines[2]["result"],
        json!({ "sessionId": id, "model": "scripted", "mode": "unrestricted" })
    );
    let hook = &lines[4]["data"];
    assert_eq!(hook["tool"], "bash");
    assert_eq!(hook["command"], "echo made > a");
    assert_eq!(&hook["sessionId"], id);
    assert_eq!(lines[6]["data"]["success"], true);
    assert_eq!(lines[9]["data"]["success"], true);
    assert_eq!(read(host.project.join("a")), "made\n");
    assert_eq!(host.containers().len(), 0);

    let mut wire = WireClient::start(&host, "goose");
    wire.ask("initialize", &json!({}));
    let listed = wire.ask("listSessions", &Value::Null)["sessions"][0].take();
    assert_eq!(&listed["id"], id);
    assert_eq!(listed["mode"], "unrestricted");
    assert_eq!(listed["messageCount"], 2);
    assert!(listed["createdAt"].is_string());
    let resumed = wire.ask("resumeSession", &json!({ "sessionId": id }));
    assert_eq!(
        resumed,
        json!({ "sessionId": id, "restored": true, "messageCount": 2 })
    );
    model.script("go-on", Vec::new());
    wire.turn("go-on");
    let history = model.latest("go-on").unwrap().history;
    assert!(history.contains(&"do-it".into()));
}

#[test]
fn each_error_has_its_code() {
    let host = scripted(&read(fixture("options.js")));
    host.secret("host:autohand-wire", "ah_right");
    let mut wire = WireClient::start(&host, "mine");
    let nothing = json!({});
    assert_eq!(wire.ask("newSession", &nothing), "NOT_INITIALIZED");
    wire.ask("initialize", &nothing);
    assert_eq!(
        wire.ask("authenticate", &json!({ "token": "ah_wrong" })),
        "AUTH_FAILED"
    );
    assert_eq!(wire.ask("listSessions", &nothing), "AUTH_FAILED");
    wire.ask("authenticate", &json!({ "token": "ah_right" }));
    assert_eq!(
        wire.ask(
            "prompt",
            &json!({ "sessionId": "../sess_invalid", "message": "" })
        ),
        "SESSION_NOT_FOUND"
    );
    assert_eq!(
        wire.ask("newSession", &json!({ "mode": "yolo" })),
        "INVALID_MODE"
    );
    assert_eq!(
        wire.ask("newSession", &json!({ "model": "huge" })),
        "INVALID_MODEL"
    );
    assert_eq!(
        wire.ask("listSessions", &nothing),
        json!({ "sessions": [] })
    );
    assert_eq!(wire.ask("unheardOf", &nothing), "INVALID_REQUEST");

    assert_eq!(wire.ask("newSession", &nothing)["model"], "small");
    wire.send(
        "prompt",
        &json!({ "message": "await cancelled; turn.stopReason = 'cancelled'" }),
    );
    assert_eq!(
        wire.ask("prompt", &json!({ "message": "" })),
        "SESSION_BUSY"
    );
    wire.ask("cancel", &nothing);
    assert_eq!(wire.events.last().unwrap()["data"]["success"], false);
    let switched = wire.ask("unstable_setSessionModel", &json!({ "model": "large" }));
    assert_eq!(
        switched,
        json!({ "previousModel": "small", "currentModel": "large" })
    );
    assert_eq!(wire.turn("await say(values.model)"), "large");
}

#[test]
fn each_mode_holds_and_a_permission_can_be_answered() {
    const WRITE: &str = "const options = ['allow_once', 'reject_once'].map((kind) => \
            ({ kind, name: kind, optionId: kind }));
        const asked = await call('session/request_permission', \
            { sessionId: session.sessionId, options, toolCall: { toolCallId: 'a', kind: 'edit' } });
        await say(asked.result.outcome.optionId + ' ' + sh('touch a 2>&- && echo wrote'))";
    let host = scripted("");
    let (mut wire, _) = WireClient::with_session(&host, "mine", &json!({}));
    wire.send("prompt", &json!({ "message": WRITE }));
    let asked = wire.read_until("event", "permissionRequest")["data"].take();
    assert_eq!(asked["tool"], "edit_file");
    wire.send(
        "respondPermission",
        &json!({ "requestId": asked["requestId"], "approved": true }),
    );
    assert_eq!(
        wire.read_until("event", "messageDelta")["data"]["content"],
        "allow_once wrote"
    );
    wire.read_until("event", "promptComplete");

    for (mode, outcome) in [
        ("unrestricted", "allow_once wrote"),
        ("dry-run", "reject_once "),
        ("full-access", "allow_once wrote"),
    ] {
        assert_eq!(
            wire.ask("setSessionMode", &json!({ "mode": mode }))["mode"],
            mode
        );
        assert_eq!(wire.turn(WRITE), outcome, "{mode}");
    }
}

#[test]
fn a_fork_or_a_transcript_that_the_agent_cannot_load_is_given_as_context() {
    const CONTEXT: &str = "await say(prompt.length > 2 ? prompt[1].text : received.at(-2).method)";
    let host = scripted("");
    let (mut wire, source) = WireClient::with_session(&host, "mine", &json!({}));
    wire.turn("await say('early' + 'answer')");
    wire.turn("await say('late' + 'answer')");

    let whole = wire.ask("forkSession", &json!({ "sourceSessionId": source }));
    assert_eq!(
        whole,
        json!({ "sessionId": whole["sessionId"], "forkedFrom": source, "messageCount": 4 })
    );
    assert_eq!(wire.turn(CONTEXT), "session/fork");
    let halfway = json!({ "sourceSessionId": source, "atMessage": 2 });
    assert_eq!(wire.ask("forkSession", &halfway)["messageCount"], 2);
    let context = wire.turn(CONTEXT);
    assert!(context.contains("earlyanswer"), "{context}");
    assert!(!context.contains("lateanswer"), "{context}");
    assert_eq!(wire.turn(CONTEXT), "session/prompt");

    let path = host.root.join("saved.jsonl");
    write(
        &path,
        "{\"role\":\"system\",\"content\":\"a\"}\r\n\
         {\"role\":\"user\",\"content\":[{\"text\":\"saved\"}]}\r\n",
    );
    assert_eq!(
        wire.ask("loadSession", &json!({ "path": path }))["messageCount"],
        1
    );
    assert_holds(wire.turn(CONTEXT), &["<user>\nsaved"]);
    assert_eq!(
        wire.ask("loadSession", &json!({ "path": "/no/such" })),
        "SESSION_NOT_FOUND"
    );
}

#[test]
fn mentions_become_links_and_the_agents_own_hooks_pass() {
    let host = scripted("");
    let (mut wire, _) = WireClient::with_session(&host, "mine", &json!({}));
    let message =
        "await notify('autohand.hook.fileModified', { path: 'a' }); await say(prompt.at(-1).uri)";
    wire.send(
        "prompt",
        &json!({ "message": message, "mentions": ["src/a b.ts"] }),
    );
    assert_eq!(
        wire.read_until("event", "hookNotification")["data"]["hook"],
        "fileModified"
    );
    assert_eq!(
        wire.read_until("event", "messageDelta")["data"]["content"],
        format!("file://{}/src/a%20b.ts", host.project.display())
    );
}
