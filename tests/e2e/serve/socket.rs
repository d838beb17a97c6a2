//! A raw WebSocket client, with VS Code's habits.

use std::net::TcpStream;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::stream::MaybeTlsStream;
use tokio_tungstenite::tungstenite::{self, WebSocket};

use super::client::{ROOT, SESSION, chat_of, said};
use super::{Serve, ServedSession};
use crate::support::{Host, assert_holds, memory_of, read, write};

/// A client that sends exactly the messages that a test writes.
struct RawClient {
    socket: WebSocket<MaybeTlsStream<TcpStream>>,
    /// The messages that have come, and that no wait has taken yet.
    unclaimed: Vec<Value>,
}

impl RawClient {
    /// Connects with this `Origin`, or returns the HTTP status of the refusal.
    fn try_dial(url: &str, origin: &str) -> Result<Self, u16> {
        let mut request = url.into_client_request().unwrap();
        request
            .headers_mut()
            .insert("origin", origin.parse().unwrap());
        match tungstenite::connect(request) {
            Ok((socket, _)) => Ok(Self {
                socket,
                unclaimed: Vec::new(),
            }),
            Err(tungstenite::Error::Http(response)) => Err(response.status().as_u16()),
            Err(other) => panic!("{other}"),
        }
    }

    fn dial(serve: &Serve) -> Self {
        Self::try_dial(&serve.url, "vscode-file://vscode-app").unwrap()
    }

    fn send(&mut self, id: Option<&str>, method: &str, params: &Value) {
        let mut message = json!({ "jsonrpc": "2.0", "method": method, "params": params });
        if let Some(id) = id {
            message["id"] = id.into();
        }
        self.socket.send(message.to_string().into()).unwrap();
    }

    fn wait_for(&mut self, matches: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.unclaimed.iter().position(&matches) {
                return self.unclaimed.remove(at);
            }
            let bytes = self.socket.read().unwrap().into_data();
            self.unclaimed.push(serde_json::from_slice(&bytes).unwrap());
        }
    }

    /// Sends a request whose id is its method, and returns the whole response.
    fn ask(&mut self, method: &str, params: &Value) -> Value {
        self.send(Some(method), method, params);
        self.wait_for(|message| message["id"] == method)
    }

    /// Sends `initialize` with these versions, and returns the whole response.
    fn hello(&mut self, versions: &[&str]) -> Value {
        self.ask(
            "initialize",
            &json!({
                "channel": ROOT,
                "clientId": "vscode",
                "protocolVersions": versions,
                "initialSubscriptions": [ROOT],
            }),
        )
    }
}

#[test]
fn a_token_is_always_required_and_a_web_page_is_refused() {
    let host = Host::new();
    let serve = Serve::start(&host, &[]);
    let (bare, token) = serve.url.split_once("?tkn=").unwrap();
    let vscode = "vscode-file://vscode-app";
    let wrong = format!("{bare}?tkn=wrong");
    for (url, origin, status) in [
        (bare, vscode, 401),
        (&wrong, vscode, 401),
        (&serve.url, "https://a.test", 403),
        (&serve.url, "null", 403),
    ] {
        assert_eq!(
            RawClient::try_dial(url, origin).err(),
            Some(status),
            "{url} {origin}"
        );
    }

    let settings = host.user.join(".config/Code/User/settings.json");
    write(
        &settings,
        r#"{ "chat.remoteAgentHosts": [{ "name": "other" }] } // mine"#,
    );
    for _ in 0..2 {
        host.run(&["setup", "vscode", "--write"]).ok();
    }
    assert_holds(
        read(&settings),
        &["// mine", "other", "ws://127.0.0.1:9187"],
    );
    assert_eq!(read(&settings).matches(token).count(), 1);
}

#[test]
fn each_version_is_spoken_and_another_is_refused() {
    let host = Host::new();
    let serve = Serve::start(&host, &[]);
    for version in ["0.9.0", "0.10.0", "1.0.0"] {
        assert_eq!(
            RawClient::dial(&serve).hello(&[version])["result"]["protocolVersion"],
            version
        );
    }
    let error = RawClient::dial(&serve).hello(&["0.8.0"])["error"].take();
    assert_eq!(error["code"], -32005);
    assert_eq!(error["data"]["supportedVersions"][1], "0.10.0");
}

#[test]
fn a_client_with_vs_codes_habits_runs_a_turn_and_is_answered_while_a_machine_starts() {
    let host = Host::with_agent(&json!({
        "env": {
            "SETUP": "while (process.cwd() != '/scratch' && !fs.existsSync('go')) sh('sleep 0.05')",
        },
    }));
    let serve = Serve::start(&host, &[]);
    let mut raw = RawClient::dial(&serve);
    let back = json!({ "clientId": "vscode", "lastSeenServerSeq": 0, "subscriptions": [ROOT] });
    assert!(raw.ask("ping", &json!({}))["error"].is_null());
    assert_eq!(raw.ask("reconnect", &back)["error"]["code"], -32008);
    raw.hello(&["0.10.0"]);
    let trusts_all = json!({ "type": "root/configChanged", "config": { "workspaceTrust": true } });
    raw.send(
        None,
        "dispatchAction",
        &json!({ "channel": ROOT, "clientSeq": 1, "action": trusts_all }),
    );
    assert_eq!(
        raw.ask("createTerminal", &json!({}))["error"]["code"],
        -32601
    );

    let session = "mine:/older-spelling";
    let chat = chat_of("mine:/older-spelling");
    raw.send(
        Some("create"),
        "createSession",
        &json!({ "channel": session, "provider": "mine", "progressToken": "p" }),
    );
    raw.send(Some("subscribe"), "subscribe", &json!({ "channel": chat }));
    raw.wait_for(|message| message["method"] == "root/progress");
    assert!(raw.ask("ping", &json!({}))["error"].is_null());
    write(host.project.join("go"), "");
    raw.wait_for(|message| message["id"] == "subscribe" && message["error"].is_null());

    let script = "await update({ sessionUpdate: 'available_commands_update', \
            availableCommands: [{ name: 'fix', description: 'a' }] });
        await update({ sessionUpdate: 'tool_call', toolCallId: 't', title: 'ls', \
            kind: 'execute', status: 'completed' })";
    let started = json!({
        "type": "chat/turnStarted",
        "turnId": "t",
        "startedAt": "2026-01-01T00:00:00.000Z",
        "message": { "text": script, "origin": { "kind": "user" } },
    });
    raw.send(
        None,
        "dispatchAction",
        &json!({ "channel": chat, "clientSeq": 2, "action": { "type": "chat/turnStarted" } }),
    );
    raw.send(
        None,
        "dispatchAction",
        &json!({ "channel": chat, "clientSeq": 3, "action": started }),
    );
    let echo = raw.wait_for(|message| message["params"]["origin"]["clientSeq"] == 2);
    assert!(echo["params"]["rejectionReason"].is_string());
    raw.wait_for(|message| message["params"]["action"]["_meta"]["toolKind"] == "terminal");
    raw.wait_for(|message| message["params"]["action"]["type"] == "chat/turnComplete");
    let items =
        raw.ask("completions", &json!({ "channel": chat, "text": "/f" }))["result"]["items"].take();
    assert_eq!(items[0]["attachment"]["_meta"]["command"], "fix");
    assert_eq!(
        RawClient::dial(&serve).ask("reconnect", &back)["result"]["type"],
        "replay"
    );
}

#[test]
fn a_client_that_reads_nothing_is_cut_off_and_stalls_no_other() {
    let mut served = ServedSession::new(&json!({}));
    let mut slow = RawClient::dial(&served.serve);
    slow.hello(&["1.0.0"]);
    slow.ask("subscribe", &json!({ "channel": chat_of(SESSION) }));

    let turn = served
        .client
        .turn("for (let n = 0; n < 24; n++) await say('x'.repeat(2 << 20))");
    assert_eq!(said(&turn).len(), 48 << 20);
    let received: usize = std::iter::from_fn(|| slow.socket.read().ok())
        .map(|message| message.len())
        .sum();
    assert!(received < 48 << 20, "{received}");
}

#[test]
fn a_message_that_is_too_large_is_refused_with_the_limit() {
    let host = Host::new();
    let serve = Serve::start(&host, &[]);
    let mut raw = RawClient::dial(&serve);
    raw.socket.send("x".repeat(65 << 20).into()).unwrap();
    assert_holds(raw.wait_for(|message| message["id"].is_null()), &["64 MiB"]);
    assert_holds(raw.socket.read().unwrap().to_text().unwrap(), &["64 MiB"]);
    assert!(RawClient::dial(&serve).ask("ping", &json!({}))["error"].is_null());
}

#[test]
#[cfg_attr(
    not(target_os = "linux"),
    ignore = "only Linux can reset a process's peak of memory"
)]
fn a_subscriber_to_a_large_session_costs_one_more_copy_of_it() {
    const SIZE: usize = 40 << 20;
    let mut served = ServedSession::new(&json!({}));
    served
        .client
        .turn("for (let n = 0; n < 10; n++) await say('x'.repeat(4 << 20))");
    let pid = served.serve.child.0.id();
    // This sets the peak back to what the process has now.
    write(format!("/proc/{pid}/clear_refs"), "5");
    let before = memory_of(pid, "VmHWM");

    let mut late = RawClient::dial(&served.serve);
    late.hello(&["1.0.0"]);
    let answer = late.ask("subscribe", &json!({ "channel": chat_of(SESSION) }));
    assert_eq!(
        said(&answer["result"]["snapshot"]["state"]["turns"][0]).len(),
        SIZE
    );
    let growth = memory_of(pid, "VmHWM") - before;
    assert!(growth < SIZE * 3 / 2, "{growth}");
}
