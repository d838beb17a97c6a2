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
use super::rpc::{self, Reply, RpcError, RpcResult};
use super::session::Phase;
use super::{Core, HostState, records, resources, session};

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

/// What an `initialize` request comes to: the agreed version, and the channels to subscribe to.
pub struct Handshake {
    version: String,
    channels: Vec<String>,
}

/// Reads an `initialize` request, and chooses the protocol's version.
pub fn negotiate(params: &Value) -> RpcResult<Handshake> {
    let params: InitializeParams = rpc::parse(params)?;
    let offered = &params.protocol_versions;
    let best = negotiate_protocol_version(offered)
        .map_err(|reason| RpcError::new(rpc::INVALID_PARAMS, reason))?;
    // The crate does not know 0.10, which is VS Code's name for the wire of 1.0.
    let vs_codes = offered
        .iter()
        .map(String::as_str)
        .find(|version| version.starts_with("0.10."));
    let version = match best {
        Some(best) if best.starts_with("1.") => Some(best),
        _ => vs_codes.or(best),
    };
    let Some(version) = version else {
        let message = format!("this host speaks versions {} of AHP", VERSIONS.join(", "));
        let data = Some(json!({ "supportedVersions": VERSIONS }));
        return Err(RpcError {
            data,
            ..RpcError::new(rpc::UNSUPPORTED_PROTOCOL_VERSION, message)
        });
    };
    let channels = params.initial_subscriptions.clone().unwrap_or_default();
    if channels.len() > MAX_SUBSCRIPTIONS {
        let message = format!("a handshake may name {MAX_SUBSCRIPTIONS} channels at most");
        return Err(RpcError::new(rpc::INVALID_PARAMS, message));
    }
    Ok(Handshake {
        version: version.to_owned(),
        channels,
    })
}

impl Core {
    /// Answers `initialize`, with a snapshot of each channel that it names and that can be shown.
    pub(super) async fn initialize(
        self: Arc<Self>,
        client: String,
        handshake: Handshake,
        reply: Reply,
    ) {
        self.refresh_agents().await;
        for read in join_all(handshake.channels.iter().map(|channel| self.read(channel))).await {
            if let Err(error) = read {
                tracing::warn!("{}", error.message);
            }
        }
        let mut state = self.state();
        let fields = json!({
            "protocolVersion": handshake.version,
            "serverSeq": state.hub.seq,
            "serverInfo": { "name": "acp-runner", "version": env!("CARGO_PKG_VERSION") },
            "defaultDirectory": resources::uri_of(&self.folders[0].spelled),
            "completionTriggerCharacters": ["/"],
        });
        reply.send_result(&WithSnapshots {
            fields,
            snapshots: state.watch(&client, &handshake.channels),
        });
    }

    /// Answers `reconnect` with the actions that the client missed, or else with snapshots. Returns
    /// whether the client was accepted.
    pub(super) fn reconnect(self: &Arc<Self>, client: &str, params: &Value, reply: Reply) -> bool {
        let mut state = self.state();
        let params = match rpc::parse::<ReconnectParams>(params) {
            Ok(params) => params,
            Err(error) => {
                reply.send(Err(error));
                return false;
            }
        };
        if !state.hub.knows(client) {
            // On any other code, VS Code tries this again for ever and never starts afresh.
            reply.fail(rpc::NOT_FOUND, "this host has not met that client");
            return false;
        }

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
        self.remove_from_sessions(client, |session| {
            !params
                .subscriptions
                .iter()
                .any(|channel| channel == session)
        });
        true
    }

    /// Answers `subscribe` with a snapshot. Gives the reply back if the channel has to be read
    /// first.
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

    /// Loads a channel's session, and then answers `subscribe`.
    pub(super) async fn subscribe(self: Arc<Self>, client: String, channel: String, reply: Reply) {
        if let Err(error) = self.read(&channel).await {
            return reply.send(Err(error));
        }
        if let Err(reply) = self.subscribe_now(&client, &channel, reply) {
            reply.send(Err(RpcError::no_session(&channel)));
        }
    }

    pub(super) fn unsubscribe(self: &Arc<Self>, client: &str, params: &Value) {
        let channel = params["channel"].as_str().unwrap_or_default();
        self.state().hub.unwatch(client, channel);
        self.remove_from_sessions(client, |session| session == channel);
    }

    /// Finds and loads a session that this process has not yet watched.
    async fn read(self: &Arc<Self>, channel: &str) -> RpcResult<()> {
        if self.state().can_show(channel) {
            return Ok(());
        }
        let uri = session::uri_of_channel(channel);
        if self.session(&uri).is_none() {
            self.find(&uri).await?;
        }
        let session = self
            .session(&uri)
            .ok_or_else(|| RpcError::no_session(&uri))?;
        session.read().await
    }
}

impl HostState {
    /// Returns whether a channel has a snapshot, with nothing to load first.
    fn can_show(&self, channel: &str) -> bool {
        if [ROOT, records::AGENTS, records::ENGINES].contains(&channel) {
            return true;
        }
        let session = self.sessions.get(&session::uri_of_channel(channel));
        session.is_some_and(|session| session.phase == Phase::Ready)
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
            _ => match &self.sessions[&session::uri_of_channel(channel)] {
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
