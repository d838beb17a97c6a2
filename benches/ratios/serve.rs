//! What a long turn costs `serve`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use base64::Engine;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite;

use crate::support::{Daemon, Host, read};
use crate::{report, side_by_side};

const SESSION: &str = "ahp-session:/one";

pub fn run() {
    let host = Host::with_agent(&json!({}));
    let medians = side_by_side(5, || [10_000, 1000].map(|calls| measure(&host, calls)));
    report(
        "`serve`: CPU for a turn of 10,000 tool calls against 1,000",
        "ms",
        medians,
    );
}

fn measure(host: &Host, calls: usize) -> f64 {
    let mut serve = host.runner(["serve", "--port", "0"]);
    let mut serve = Daemon(
        serve
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let url = BufReader::new(serve.0.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let mut socket = tungstenite::connect(url).unwrap().0;
    let mut send = |id: Option<u8>, method: &str, params: Value, last: &str| {
        let mut message = json!({ "jsonrpc": "2.0", "method": method, "params": params });
        if let Some(id) = id {
            message["id"] = id.into();
        }
        socket.send(message.to_string().into()).unwrap();
        while !socket.read().unwrap().to_text().unwrap().contains(last) {}
    };
    let session = format!("{SESSION}-{}", fastrand::u32(..));
    let name = base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(&session);
    let chat = format!("ahp-chat://default/{name}");
    let hello = json!({ "channel": "ahp-root://", "clientId": "a", "protocolVersions": ["1.0.0"] });
    send(Some(1), "initialize", hello, r#""result""#);
    send(
        Some(2),
        "createSession",
        json!({ "channel": session, "provider": "mine" }),
        r#""result""#,
    );
    send(
        Some(3),
        "subscribe",
        json!({ "channel": chat }),
        r#""result""#,
    );

    let mut turn = |calls: usize| {
        let text = format!(
            "for (let n = 0; n < {calls}; n++) for (const status of ['in_progress', 'completed'])
               await update({{ sessionUpdate: 'tool_call_update', toolCallId: `${{n}}`, \
                   title: 'ls', status }})"
        );
        let action = json!({
            "type": "chat/turnStarted",
            "turnId": calls.to_string(),
            "startedAt": "2026-01-01T00:00:00Z",
            "message": { "text": text, "origin": { "kind": "user" } },
        });
        let params = json!({ "channel": chat, "clientSeq": calls + 1, "action": action });
        send(None, "dispatchAction", params, "chat/turnComplete");
        cpu_millis(serve.0.id())
    };
    let before = turn(0);
    turn(calls) - before
}

/// Returns the CPU time of a process. Only the threads that are still there count. Those that end
/// early wait for the disk.
fn cpu_millis(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let times = threads.map(|thread| read(thread.unwrap().path().join("schedstat")));
    times
        .map(|text| text.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6)
        .sum()
}
