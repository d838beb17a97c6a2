//! A panic fails the one request or turn that met it, and its client is told.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};
use tokio_util::sync::CancellationToken;

use super::hub::Outbox;
use super::rpc::Reply;
use super::{Host, Settings};
use crate::base::task::{self, Task, lock};
use crate::gate::scripted::{Pipe, TestGate};
use crate::machine;

struct Served {
    test_gate: TestGate,
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    last_id: u64,
    _host: Task,
}

impl Served {
    async fn start() -> Self {
        let test_gate = TestGate::new();
        let settings = Settings {
            home: test_gate.home.clone(),
            folders: vec![test_gate.trusted.clone(), test_gate.untrusted.clone()],
            machine: machine::Options::default(),
            image: None,
            agents: BTreeMap::from([("mine".to_owned(), None)]),
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = Host::start(settings, test_gate.machines.clone(), listener)
            .await
            .unwrap();
        let url = host.url();
        let host = task::spawn(host.serve_until(std::future::pending::<()>()));
        let (socket, _) = tokio_tungstenite::connect_async(url).await.unwrap();
        let mut served = Self {
            test_gate,
            socket,
            last_id: 0,
            _host: host,
        };
        let handshake = json!({ "clientId": "editor", "protocolVersions": ["1.0.0"] });
        served.send("initialize", handshake).await;
        served.answer().await;
        served
    }

    async fn send(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        let request = json!({ "id": self.last_id, "method": method, "params": params });
        self.socket.send(request.to_string().into()).await.unwrap();
    }

    async fn next(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let frame = self.socket.next().await.unwrap().unwrap();
            let message = serde_json::from_slice(&frame.into_data()).unwrap();
            if is_wanted(&message) {
                return message;
            }
        }
    }

    async fn answer(&mut self) -> Value {
        let id = self.last_id;
        self.next(|message| message["id"] == id).await
    }

    async fn create(&mut self, name: &str) {
        let folder = if name == "faulty" {
            &self.test_gate.untrusted
        } else {
            &self.test_gate.trusted
        };
        let folders = [super::resources::uri_of(&folder.to_string_lossy())];
        let channel = format!("mine:/{name}");
        let params =
            json!({ "channel": channel, "provider": "mine", "workingDirectories": folders });
        self.send("createSession", params).await;
    }

    /// Returns the session's agent, and its chat.
    async fn open(&mut self, name: &str) -> (Pipe, Value) {
        self.create(name).await;
        let mut agent = self.test_gate.agent().await;
        agent
            .serve("session/new", json!({ "sessionId": "s" }))
            .await;
        assert_eq!(self.answer().await["error"], Value::Null);
        self.send("subscribe", json!({ "channel": format!("mine:/{name}") }))
            .await;
        let chat = self.answer().await["result"]["snapshot"]["state"]["defaultChat"].take();
        self.send("subscribe", json!({ "channel": chat })).await;
        self.answer().await;
        (agent, chat)
    }

    async fn begin_turn(&mut self, chat: &Value) {
        let action = json!({
            "type": "chat/turnStarted",
            "turnId": self.last_id.to_string(),
            "startedAt": "2026-01-01T00:00:00Z",
            "message": { "text": "go", "origin": { "kind": "user" } },
        });
        self.send(
            "dispatchAction",
            json!({ "channel": chat, "action": action }),
        )
        .await;
    }

    /// Returns the action that ends the chat's turn.
    async fn ending(&mut self, chat: &Value) -> Value {
        let is_ending = |message: &Value| {
            let kind = &message["params"]["action"]["type"];
            message["params"]["channel"] == *chat
                && (kind == "chat/error" || kind == "chat/turnComplete")
        };
        self.next(is_ending).await["params"]["action"].take()
    }

    fn panic_at(&self, step: &'static str) {
        *lock(&self.test_gate.machines.panics_at) = Some(step);
    }
}

#[track_caller]
fn assert_names_the_bug(told: &Value, step: &str) {
    let expected = format!("acp-runner has a bug: a fault at {step}");
    assert!(told.to_string().contains(&expected), "{told}");
}

#[tokio::test]
async fn a_panic_at_any_step_of_one_session_is_told_to_it_and_spares_the_others() {
    let ended = || json!({ "stopReason": "end_turn" });
    let mut served = Served::start().await;
    let (mut bystander, bystanders_chat) = served.open("bystander").await;
    served.begin_turn(&bystanders_chat).await;
    let running = bystander.expect("session/prompt").await;

    served.panic_at("start");
    served.create("faulty").await;
    assert_names_the_bug(&served.answer().await["error"], "start");
    let (mut agent, chat) = served.open("faulty").await;

    served.panic_at("before turn");
    served.begin_turn(&chat).await;
    assert_names_the_bug(&served.ending(&chat).await, "before turn");

    served.panic_at("after turn");
    served.begin_turn(&chat).await;
    agent.serve("session/prompt", ended()).await;
    assert_names_the_bug(&served.ending(&chat).await, "after turn");

    served.begin_turn(&chat).await;
    agent.serve("session/prompt", ended()).await;
    assert_eq!(served.ending(&chat).await["type"], "chat/turnComplete");
    bystander.answer(&running, ended()).await;
    assert_eq!(
        served.ending(&bystanders_chat).await["type"],
        "chat/turnComplete"
    );
}

#[tokio::test]
async fn a_request_whose_work_panics_is_still_answered() {
    let (outbox, mut sent) = Outbox::new(CancellationToken::new());
    let reply = Reply::new(7.into(), Arc::clone(&outbox));
    let work = async { reply.send(task::blocking(|| panic!("a fault")).await) };
    tokio::spawn(work).await.unwrap_err();
    let answer: Value = serde_json::from_slice(&sent.try_recv().unwrap()).unwrap();
    assert_eq!(answer["id"], 7);
    assert!(
        answer["error"]["message"]
            .as_str()
            .unwrap()
            .starts_with("acp-runner has a bug")
    );
    assert!(sent.is_empty());
}
