//! The handshake, and how a client comes to watch a channel.
//!
//! A snapshot is taken, subscribed to and queued under one lock, so that no action is lost between
//! them or arrives ahead of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use ahp_types::commands::{InitializeParams, ReconnectParams};
use ahp_types::state::{ChatState, SessionState};
use ahp_types::version::negotiate_protocol_version;
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};

use super::hub::ROOT;
use super::rpc::{self, Answer, Fault, Reply};
use super::session::Phase;
use super::{Core, State, records, resources, session};

const VERSIONS: [&str; 3] = ["1.0.0", "0.10.0", "0.9.0"];
const MAX_SUBSCRIPTIONS: usize = 4096;

/// A channel's state, borrowed so that a large chat is copied only once, into its message.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Snapshot<'a> {
    resource: &'a str,
    from_seq: u64,
    state: ChannelState<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ChannelState<'a> {
    Chat(&'a ChatState),
    Session(&'a SessionState),
    Other(Value),
}

/// A result with snapshots beside its other fields.
#[derive(Serialize)]
struct WithSnapshots<'a> {
    #[serde(flatten)]
    fields: Value,
    snapshots: Vec<Snapshot<'a>>,
}

pub struct Hello {
    version: String,
    channels: Vec<String>,
}

pub fn negotiate(params: &Value) -> Answer<Hello> {
    let params: InitializeParams = rpc::parse(params)?;
    let offered = &params.protocol_versions;
    let best = negotiate_protocol_version(offered)
        .map_err(|reason| Fault::new(rpc::INVALID_PARAMS, reason))?;
    // The crate does not know 0.10, which is VS Code's name for the wire of 1.0.
    let between = offered
        .iter()
        .map(String::as_str)
        .find(|it| it.starts_with("0.10."));
    let Some(version) = best
        .filter(|best| best.starts_with("1."))
        .or(between)
        .or(best)
    else {
        let words = format!("this host speaks versions {} of AHP", VERSIONS.join(", "));
        let data = Some(json!({ "supportedVersions": VERSIONS }));
        return Err(Fault {
            data,
            ..Fault::new(rpc::UNSUPPORTED_PROTOCOL_VERSION, words)
        });
    };
    let channels = params.initial_subscriptions.clone().unwrap_or_default();
    if channels.len() > MAX_SUBSCRIPTIONS {
        let words = format!("a handshake may name {MAX_SUBSCRIPTIONS} channels at most");
        return Err(Fault::new(rpc::INVALID_PARAMS, words));
    }
    Ok(Hello {
        version: version.to_owned(),
        channels,
    })
}

impl Core {
    pub(super) async fn initialize(self: Arc<Self>, client: String, hello: Hello, reply: Reply) {
        self.refresh_agents().await;
        for read in join_all(hello.channels.iter().map(|channel| self.read(channel))).await {
            if let Err(fault) = read {
                tracing::warn!("{}", fault.message);
            }
        }
        let mut state = self.state();
        let fields = json!({
            "protocolVersion": hello.version,
            "serverSeq": state.hub.seq,
            "serverInfo": { "name": "acp-runner", "version": env!("CARGO_PKG_VERSION") },
            "defaultDirectory": resources::uri_of(&self.folders[0].spelled),
            "completionTriggerCharacters": ["/"],
        });
        reply.send_result(&WithSnapshots {
            fields,
            snapshots: state.watch(&client, &hello.channels),
        });
    }

    /// Returns whether the client is back.
    pub(super) fn reconnect(self: &Arc<Self>, client: &str, params: &Value, reply: Reply) -> bool {
        let mut state = self.state();
        let params = rpc::parse::<ReconnectParams>(params).and_then(|params| {
            // On any other code, VS Code tries this again for ever and never starts afresh.
            let stranger = || Fault::new(rpc::NOT_FOUND, "this host has not met that client");
            state
                .hub
                .knows(client)
                .then_some(params)
                .ok_or_else(stranger)
        });
        let params = match params {
            Ok(params) => params,
            Err(fault) => {
                reply.send(Err(fault));
                return false;
            }
        };

        state.hub.join(client, reply.outbox.clone());
        let (channels, missing): (Vec<_>, Vec<_>) = params
            .subscriptions
            .iter()
            .cloned()
            .partition(|channel| state.can_show(channel));
        for channel in &channels {
            state.hub.watch(client, channel);
        }
        let last_seen = u64::try_from(params.last_seen_server_seq).ok();
        if let Some(actions) = last_seen.and_then(|seq| state.hub.missed(client, seq)) {
            reply.send(Ok(
                json!({ "type": "replay", "actions": actions, "missing": missing }),
            ));
        } else {
            let fields = json!({ "type": "snapshot" });
            let snapshots = state.watch(client, &channels);
            reply.send_result(&WithSnapshots { fields, snapshots });
        }
        drop(state);
        self.dismiss(client, |session| {
            !params.subscriptions.iter().any(|it| it == session)
        });
        true
    }

    /// Gives the reply back if the channel has to be read first.
    pub(super) fn subscribe_now(
        &self,
        client: &str,
        channel: &str,
        reply: Reply,
    ) -> Result<(), Reply> {
        let mut state = self.state();
        let channels = [channel.to_owned()];
        let Some(snapshot) = state.watch(client, &channels).pop() else {
            return Err(reply);
        };
        reply.send_result(&BTreeMap::from([("snapshot", snapshot)]));
        Ok(())
    }

    pub(super) async fn subscribe(self: Arc<Self>, client: String, channel: String, reply: Reply) {
        if let Err(fault) = self.read(&channel).await {
            return reply.send(Err(fault));
        }
        if let Err(reply) = self.subscribe_now(&client, &channel, reply) {
            reply.send(Err(Fault::no_session(&channel)));
        }
    }

    pub(super) fn unsubscribe(self: &Arc<Self>, client: &str, params: &Value) {
        let channel = params["channel"].as_str().unwrap_or_default();
        self.state().hub.unwatch(client, channel);
        self.dismiss(client, |session| session == channel);
    }

    /// Finds and loads a session that this process has not yet watched.
    async fn read(self: &Arc<Self>, channel: &str) -> Answer<()> {
        if self.state().can_show(channel) {
            return Ok(());
        }
        let uri = session::uri_behind(channel);
        if self.session(&uri).is_none() {
            self.find(&uri).await?;
        }
        self.session(&uri)
            .ok_or_else(|| Fault::no_session(&uri))?
            .read()
            .await
    }
}

impl State {
    fn can_show(&self, channel: &str) -> bool {
        [ROOT, records::AGENTS, records::ENGINES].contains(&channel)
            || self
                .sessions
                .get(&session::uri_behind(channel))
                .is_some_and(|it| it.phase == Phase::Ready)
    }

    /// Subscribes to those of the channels that can be shown, and returns their snapshots.
    fn watch<'a>(&'a mut self, client: &str, channels: &'a [String]) -> Vec<Snapshot<'a>> {
        let shown: Vec<_> = channels
            .iter()
            .filter(|channel| self.can_show(channel))
            .collect();
        for channel in &shown {
            self.hub.watch(client, channel);
        }
        shown
            .into_iter()
            .map(|channel| self.snapshot(channel))
            .collect()
    }

    fn snapshot<'a>(&'a self, channel: &'a str) -> Snapshot<'a> {
        let state = match channel {
            ROOT => ChannelState::Other(json!({ "agents": self.agents.shown })),
            records::AGENTS => ChannelState::Other(records::state_of(&self.agents.rows)),
            records::ENGINES => ChannelState::Other(records::engines()),
            _ => match &self.sessions[&session::uri_behind(channel)] {
                session if channel == session.chat.resource => ChannelState::Chat(&session.chat),
                session => ChannelState::Session(&session.state),
            },
        };
        Snapshot {
            resource: channel,
            from_seq: self.hub.seq,
            state,
        }
    }
}
