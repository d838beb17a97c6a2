//! The `ahp` crate's client, with a mirror of each channel that the official reducers keep.

use std::collections::HashMap;

use ahp::reducers::{apply_action_to_chat, apply_action_to_root, apply_action_to_session};
use ahp::{Client, ClientConfig, ClientEventStream, SubscriptionEvent};
use ahp_types::actions::StateAction;
use base64::Engine;
use serde_json::{Value, from_value, json};

use crate::support::{PATIENCE, RUNTIME, merged};

pub const ROOT: &str = "ahp-root://";
pub const SESSION: &str = "ahp-session:/one";

pub fn chat_of(session: &str) -> String {
    format!(
        "ahp-chat://default/{}",
        base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(session)
    )
}

pub struct Watcher {
    id: String,
    url: String,
    client: Client,
    events: ClientEventStream,
    /// Each channel's state, and the last action in it.
    mirrors: HashMap<String, (Value, u64)>,
    pub heard: Vec<Value>,
    /// How many of those [`Watcher::next`] has gone past.
    read: usize,
    pub session: String,
}

fn dial(url: &str) -> (Client, ClientEventStream) {
    RUNTIME.block_on(async {
        let transport = ahp_ws::WebSocketTransport::connect(url).await.unwrap();
        let config = ClientConfig {
            default_request_timeout: Some(PATIENCE),
            subscription_buffer: 1 << 16,
        };
        let client = Client::connect(transport, config).await.unwrap();
        let events = client.events();
        (client, events)
    })
}

impl Watcher {
    pub fn connect(url: &str, id: &str) -> Self {
        let (client, events) = dial(url);
        RUNTIME
            .block_on(client.initialize(id.into(), vec!["1.0.0".into()], Vec::new()))
            .unwrap();
        let mirrors = HashMap::new();
        let heard = Vec::new();
        let mut watcher = Self {
            id: id.into(),
            url: url.into(),
            client,
            events,
            mirrors,
            heard,
            read: 0,
            session: SESSION.into(),
        };
        watcher.subscribe(ROOT);
        watcher
    }

    pub fn request(&self, method: &str, params: &Value) -> Result<Value, String> {
        RUNTIME
            .block_on(self.client.request(method, params))
            .map_err(|error| format!("{error:?}"))
    }

    /// Returns the state.
    #[track_caller]
    pub fn subscribe(&mut self, channel: &str) -> Value {
        let answer = self
            .request("subscribe", &json!({ "channel": channel }))
            .unwrap();
        self.take_snapshot(&answer["snapshot"]);
        answer["snapshot"]["state"].clone()
    }

    fn take_snapshot(&mut self, snapshot: &Value) {
        let mirror = (
            snapshot["state"].clone(),
            snapshot["fromSeq"].as_u64().unwrap(),
        );
        self.mirrors
            .insert(snapshot["resource"].as_str().unwrap().into(), mirror);
    }

    #[track_caller]
    pub fn watch(&mut self, session: &str) {
        self.session = session.into();
        self.subscribe(session);
        self.subscribe(&chat_of(session));
    }

    #[track_caller]
    pub fn create(&mut self, provider: &str, more: &Value) {
        let params = merged(json!({ "channel": SESSION, "provider": provider }), more);
        self.request("createSession", &params).unwrap();
        self.watch(params["channel"].as_str().unwrap());
    }

    pub fn state_of(&self, channel: &str) -> &Value {
        &self.mirrors[channel].0
    }

    pub fn state(&self) -> &Value {
        self.state_of(&self.session)
    }

    pub fn chat(&self) -> &Value {
        self.state_of(&chat_of(&self.session))
    }

    pub fn agent(&self, provider: &str) -> &Value {
        let mut agents = self.state_of(ROOT)["agents"].as_array().unwrap().iter();
        agents
            .find(|agent| agent["provider"] == provider)
            .unwrap_or(&Value::Null)
    }

    /// Returns the reason if the host rejects it.
    #[track_caller]
    pub fn dispatch(&mut self, action: &Value) -> Result<(), String> {
        let is_chats = action["type"].as_str().unwrap().starts_with("chat/");
        let channel = if is_chats {
            chat_of(&self.session)
        } else {
            self.session.clone()
        };
        let sent = self
            .client
            .dispatch(channel, from_value(action.clone()).unwrap());
        let origin =
            json!({ "clientId": self.id, "clientSeq": RUNTIME.block_on(sent).unwrap().client_seq });
        let from = self.heard.len();
        self.until(|it| {
            it.heard[from..]
                .iter()
                .any(|envelope| envelope["origin"] == origin)
        });
        let echo = self
            .heard
            .iter()
            .rfind(|envelope| envelope["origin"] == origin)
            .unwrap();
        echo["rejectionReason"]
            .as_str()
            .map_or(Ok(()), |reason| Err(reason.into()))
    }

    #[track_caller]
    pub fn start_turn(&mut self, id: &str, message: &Value) {
        let message = merged(json!({ "origin": { "kind": "user" } }), message);
        let started = json!({
            "type": "chat/turnStarted",
            "turnId": id,
            "startedAt": "2026-01-01T00:00:00Z",
            "message": message,
        });
        self.dispatch(&started).unwrap();
    }

    /// Returns the finished turn.
    #[track_caller]
    pub fn end_of_turn(&mut self) -> Value {
        self.until(|it| it.chat()["activeTurn"].is_null());
        self.chat()["turns"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .clone()
    }

    #[track_caller]
    pub fn turn(&mut self, text: &str) -> Value {
        self.start_turn(
            &format!("turn-{}", fastrand::u32(..)),
            &json!({ "text": text }),
        );
        self.end_of_turn()
    }

    /// The next action of this type, heard already or yet to come.
    #[track_caller]
    pub fn next(&mut self, kind: &str) -> Value {
        let find = |it: &Self| {
            it.heard[it.read..]
                .iter()
                .position(|sent| sent["action"]["type"] == kind)
        };
        self.until(|it| find(it).is_some());
        self.read += find(self).unwrap() + 1;
        self.heard[self.read - 1]["action"].clone()
    }

    /// What the session next waits for.
    #[track_caller]
    pub fn needed(&mut self) -> Value {
        self.next("session/inputNeededSet")["request"].take()
    }

    /// Answers something that [`Watcher::needed`] returned about a tool call.
    #[track_caller]
    pub fn answer(&mut self, needed: &Value, kind: &str, more: &Value) -> Result<(), String> {
        let about = json!({
            "type": kind,
            "turnId": needed["turnId"],
            "toolCallId": needed["toolCall"]["toolCallId"],
        });
        self.dispatch(&merged(about, more))
    }

    #[track_caller]
    pub fn approve(&mut self, needed: &Value) {
        let yes = json!({ "approved": true, "confirmed": "user-action" });
        self.answer(needed, "chat/toolCallConfirmed", &yes).unwrap();
    }

    #[track_caller]
    pub fn until(&mut self, holds: impl Fn(&Self) -> bool) {
        while !holds(self) {
            let event = RUNTIME
                .block_on(async { tokio::time::timeout(PATIENCE, self.events.recv()).await });
            let Ok(Some(event)) = event else {
                panic!("it never came; heard:\n{}", json!(self.heard))
            };
            if let SubscriptionEvent::Action(envelope) = event.event {
                self.reduce(json!(envelope));
            }
        }
    }

    fn reduce(&mut self, envelope: Value) {
        fn with<S: serde::Serialize + serde::de::DeserializeOwned, O>(
            state: &mut Value,
            action: &StateAction,
            reducer: fn(&mut S, &StateAction) -> O,
        ) {
            let mut typed = from_value(state.take()).unwrap();
            reducer(&mut typed, action);
            *state = json!(typed);
        }
        let channel = envelope["channel"].as_str().unwrap();
        let seq = envelope["serverSeq"].as_u64().unwrap();
        let action = from_value(envelope["action"].clone()).unwrap();
        if let Some((state, last)) = self
            .mirrors
            .get_mut(channel)
            .filter(|(_, last)| *last < seq)
            && envelope["rejectionReason"].is_null()
            && !channel.starts_with("x-")
        {
            assert!(!matches!(action, StateAction::Unknown(_)), "{envelope}");
            *last = seq;
            match channel {
                ROOT => with(state, &action, apply_action_to_root),
                _ if channel.starts_with("ahp-chat:") => with(state, &action, apply_action_to_chat),
                _ => with(state, &action, apply_action_to_session),
            }
        }
        self.heard.push(envelope);
    }

    /// Drops the socket, waits for `meanwhile`, and comes back. Returns how it caught up.
    pub fn reconnect(&mut self, meanwhile: impl FnOnce()) -> String {
        RUNTIME.block_on(self.client.shutdown());
        meanwhile();
        (self.client, self.events) = dial(&self.url);
        let seen = self.mirrors.values().map(|(_, last)| *last).max().unwrap();
        let back = self.client.reconnect(
            self.id.clone(),
            seen.cast_signed(),
            self.mirrors.keys().cloned().collect(),
        );
        let back = json!(RUNTIME.block_on(back).unwrap());
        for envelope in back["actions"].as_array().into_iter().flatten() {
            self.reduce(envelope.clone());
        }
        for snapshot in back["snapshots"].as_array().into_iter().flatten() {
            self.take_snapshot(snapshot);
        }
        back["type"].as_str().unwrap().into()
    }

    /// Asserts that the actions, replayed, have led to the host's own snapshots.
    #[track_caller]
    pub fn verify(&mut self) {
        // Its echo comes after all that was sent before.
        self.dispatch(&json!({ "type": "session/activeClientRemoved", "clientId": "nobody" }))
            .unwrap_err();
        let mut fresh = Self::connect(&self.url, "auditor");
        for channel in [self.session.clone(), chat_of(&self.session)] {
            assert_eq!(
                fresh.subscribe(&channel),
                *self.state_of(&channel),
                "{channel}"
            );
        }
        assert_eq!(
            fresh.state_of(ROOT)["agents"],
            self.state_of(ROOT)["agents"]
        );
    }
}

/// The agent's words in a turn.
pub fn said(turn: &Value) -> String {
    let parts = turn["responseParts"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|part| part["kind"] == "markdown");
    parts
        .map(|part| part["content"].as_str().unwrap())
        .collect()
}
