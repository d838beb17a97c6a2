//! The `ahp` crate's client, with a mirror of each channel that the official reducers keep.

use std::collections::HashMap;

use ahp::reducers::{apply_action_to_chat, apply_action_to_root, apply_action_to_session};
use ahp::{Client, ClientConfig, ClientEventStream, SubscriptionEvent};
use ahp_types::actions::StateAction;
use base64::Engine;
use serde_json::{Value, from_value, json};

use crate::support::{RUNTIME, WAIT_TIMEOUT, elements, merged};

pub const ROOT: &str = "ahp-root://";
pub const SESSION: &str = "ahp-session:/one";

/// Returns the channel of a session's chat.
pub fn chat_of(session: &str) -> String {
    format!(
        "ahp-chat://default/{}",
        base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(session)
    )
}

/// A client of `serve`. It reads actions only while a test waits in one of its methods.
pub struct AhpClient {
    id: String,
    url: String,
    client: Client,
    events: ClientEventStream,
    mirrors: HashMap<String, Mirror>,
    /// The envelope of every action so far.
    pub received: Vec<Value>,
    /// How many of those [`AhpClient::next`] has gone past.
    read: usize,
    /// The channel of the session that the other methods are about.
    pub session: String,
}

/// The client's copy of one channel.
struct Mirror {
    state: Value,
    /// The number of the last action that is in the state.
    last_seq: u64,
}

fn dial(url: &str) -> (Client, ClientEventStream) {
    RUNTIME.block_on(async {
        let transport = ahp_ws::WebSocketTransport::connect(url).await.unwrap();
        let config = ClientConfig {
            default_request_timeout: Some(WAIT_TIMEOUT),
            subscription_buffer: 1 << 16,
        };
        let client = Client::connect(transport, config).await.unwrap();
        let events = client.events();
        (client, events)
    })
}

impl AhpClient {
    /// Connects with this client id, and subscribes to the root.
    pub fn connect(url: &str, id: &str) -> Self {
        let (client, events) = dial(url);
        RUNTIME
            .block_on(client.initialize(id.into(), vec!["1.0.0".into()], Vec::new()))
            .unwrap();

        let mut watcher = Self {
            id: id.into(),
            url: url.into(),
            client,
            events,
            mirrors: HashMap::new(),
            received: Vec::new(),
            read: 0,
            session: SESSION.into(),
        };
        watcher.subscribe(ROOT);
        watcher
    }

    /// Sends a request, and returns its result or the text of its error.
    pub fn request(&self, method: &str, params: &Value) -> Result<Value, String> {
        RUNTIME
            .block_on(self.client.request(method, params))
            .map_err(|error| format!("{error:?}"))
    }

    /// Starts to mirror a channel, and returns its state.
    #[track_caller]
    pub fn subscribe(&mut self, channel: &str) -> Value {
        let answer = self
            .request("subscribe", &json!({ "channel": channel }))
            .unwrap();
        self.take_snapshot(&answer["snapshot"]);
        answer["snapshot"]["state"].clone()
    }

    fn take_snapshot(&mut self, snapshot: &Value) {
        let mirror = Mirror {
            state: snapshot["state"].clone(),
            last_seq: snapshot["fromSeq"].as_u64().unwrap(),
        };
        self.mirrors
            .insert(snapshot["resource"].as_str().unwrap().into(), mirror);
    }

    /// Mirrors a session and its chat, and makes it the current one.
    #[track_caller]
    pub fn watch(&mut self, session: &str) {
        self.session = session.into();
        self.subscribe(session);
        self.subscribe(&chat_of(session));
    }

    /// Creates a session of the agent `provider`, and watches it. `more` is laid over the request.
    #[track_caller]
    pub fn create(&mut self, provider: &str, more: &Value) {
        let params = merged(json!({ "channel": SESSION, "provider": provider }), more);
        self.request("createSession", &params).unwrap();
        self.watch(params["channel"].as_str().unwrap());
    }

    pub fn state_of(&self, channel: &str) -> &Value {
        &self.mirrors[channel].state
    }

    /// Returns the current session's state.
    pub fn state(&self) -> &Value {
        self.state_of(&self.session)
    }

    /// Returns the state of the current session's chat.
    pub fn chat(&self) -> &Value {
        self.state_of(&chat_of(&self.session))
    }

    /// Returns what the root says of an agent, or null if it does not list it.
    pub fn agent(&self, provider: &str) -> &Value {
        let mut agents = elements(&self.state_of(ROOT)["agents"]);
        agents
            .find(|agent| agent["provider"] == provider)
            .unwrap_or(&Value::Null)
    }

    /// Sends an action to the current session or its chat, and waits for its echo. Returns the
    /// reason if the host rejects it.
    #[track_caller]
    pub fn dispatch(&mut self, action: &Value) -> Result<(), String> {
        let is_for_chat = action["type"].as_str().unwrap().starts_with("chat/");
        let channel = if is_for_chat {
            chat_of(&self.session)
        } else {
            self.session.clone()
        };
        let sent = self
            .client
            .dispatch(channel, from_value(action.clone()).unwrap());
        let seq = RUNTIME.block_on(sent).unwrap().client_seq;
        let origin = json!({ "clientId": self.id, "clientSeq": seq });
        let from = self.received.len();
        let is_echo = |envelope: &Value| envelope["origin"] == origin;
        self.until(|client| client.received[from..].iter().any(is_echo));
        let echo = self.received.iter().rfind(|envelope| is_echo(envelope));
        match echo.unwrap()["rejectionReason"].as_str() {
            Some(reason) => Err(reason.into()),
            None => Ok(()),
        }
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

    /// Waits until no turn is active, and returns the last one.
    #[track_caller]
    pub fn end_of_turn(&mut self) -> Value {
        self.until(|client| client.chat()["activeTurn"].is_null());
        let turns = self.chat()["turns"].as_array().unwrap();
        turns.last().unwrap().clone()
    }

    /// Takes a turn, and returns it when it has ended.
    #[track_caller]
    pub fn turn(&mut self, text: &str) -> Value {
        self.start_turn(
            &format!("turn-{}", fastrand::u32(..)),
            &json!({ "text": text }),
        );
        self.end_of_turn()
    }

    /// Returns the next action of this type, whether it has come already or not.
    #[track_caller]
    pub fn next(&mut self, kind: &str) -> Value {
        let find = |client: &Self| {
            client.received[client.read..]
                .iter()
                .position(|sent| sent["action"]["type"] == kind)
        };
        self.until(|client| find(client).is_some());
        self.read += find(self).unwrap() + 1;
        self.received[self.read - 1]["action"].clone()
    }

    /// Returns the next question or tool call for which the session waits.
    #[track_caller]
    pub fn needed(&mut self) -> Value {
        self.next("session/inputNeededSet")["request"].take()
    }

    /// Answers something that [`AhpClient::needed`] returned about a tool call.
    #[track_caller]
    pub fn answer(&mut self, needed: &Value, kind: &str, more: &Value) -> Result<(), String> {
        let about = json!({
            "type": kind,
            "turnId": needed["turnId"],
            "toolCallId": needed["toolCall"]["toolCallId"],
        });
        self.dispatch(&merged(about, more))
    }

    /// Confirms a tool call as a person does.
    #[track_caller]
    pub fn approve(&mut self, needed: &Value) {
        let yes = json!({ "approved": true, "confirmed": "user-action" });
        self.answer(needed, "chat/toolCallConfirmed", &yes).unwrap();
    }

    /// Takes in actions until `holds` is true.
    #[track_caller]
    pub fn until(&mut self, holds: impl Fn(&Self) -> bool) {
        while !holds(self) {
            let event = RUNTIME
                .block_on(async { tokio::time::timeout(WAIT_TIMEOUT, self.events.recv()).await });
            let Ok(Some(event)) = event else {
                panic!("it never came; heard:\n{}", json!(self.received))
            };
            if let SubscriptionEvent::Action(envelope) = event.event {
                self.reduce(json!(envelope));
            }
        }
    }

    /// Records an action, and applies it to its channel's mirror unless that has it already.
    fn reduce(&mut self, envelope: Value) {
        fn apply<S: serde::Serialize + serde::de::DeserializeOwned, O>(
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
        let is_reducible = envelope["rejectionReason"].is_null() && !channel.starts_with("x-");
        if is_reducible
            && let Some(Mirror { state, last_seq }) = self.mirrors.get_mut(channel)
            && *last_seq < seq
        {
            assert!(!matches!(action, StateAction::Unknown(_)), "{envelope}");
            *last_seq = seq;
            match channel {
                ROOT => apply(state, &action, apply_action_to_root),
                _ if channel.starts_with("ahp-chat:") => {
                    apply(state, &action, apply_action_to_chat)
                }
                _ => apply(state, &action, apply_action_to_session),
            }
        }
        self.received.push(envelope);
    }

    /// Drops the socket, waits for `meanwhile`, and comes back. Returns how it caught up.
    pub fn reconnect(&mut self, meanwhile: impl FnOnce()) -> String {
        RUNTIME.block_on(self.client.shutdown());
        meanwhile();
        (self.client, self.events) = dial(&self.url);
        let seen = self
            .mirrors
            .values()
            .map(|mirror| mirror.last_seq)
            .max()
            .unwrap();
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

/// Returns the agent's words in a turn.
pub fn said(turn: &Value) -> String {
    elements(&turn["responseParts"])
        .filter(|part| part["kind"] == "markdown")
        .map(|part| part["content"].as_str().unwrap())
        .collect()
}
