//! Numbers the actions, sends them to whoever watches, and keeps the latest for a replay.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ahp_types::actions::{ActionOrigin, StateAction};
pub use ahp_types::common::ROOT_RESOURCE_URI as ROOT;
use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// How far a client may fall behind. Then it is cut off, and catches up when it reconnects.
const MAX_BACKLOG_BYTES: usize = 16 << 20;
/// The most that one message counts for, so that a few huge snapshots do not make a client slow.
const MAX_MESSAGE_WEIGHT: usize = MAX_BACKLOG_BYTES / 4;
/// What keeping any message costs, however short.
const OVERHEAD_BYTES: usize = 128;
/// How much of the latest actions is kept for clients that reconnect.
const MAX_REPLAY_BYTES: usize = 4 << 20;
const MAX_KNOWN_CLIENTS: usize = 1024;

/// What is on its way to one socket. Adding to it never waits.
pub struct Outbox {
    queue: mpsc::UnboundedSender<Bytes>,
    backlog: AtomicUsize,
    pub closed: CancellationToken,
}

impl Outbox {
    pub fn new(closed: CancellationToken) -> (Arc<Self>, mpsc::UnboundedReceiver<Bytes>) {
        let (queue, receiver) = mpsc::unbounded_channel();
        let outbox = Self {
            queue,
            backlog: AtomicUsize::new(0),
            closed,
        };
        (Arc::new(outbox), receiver)
    }

    /// Returns how much a message adds to the backlog.
    fn weight(message: &[u8]) -> usize {
        (message.len() + OVERHEAD_BYTES).min(MAX_MESSAGE_WEIGHT)
    }

    /// Queues a message, or closes the socket if its client is too far behind.
    pub fn push(&self, message: Bytes) {
        if self.closed.is_cancelled() {
            return;
        }
        let backlog = self
            .backlog
            .fetch_add(Self::weight(&message), Ordering::Relaxed);
        if backlog > MAX_BACKLOG_BYTES {
            let limit = MAX_BACKLOG_BYTES >> 20;
            tracing::warn!("a client fell more than {limit} MiB behind, and was cut off");
            return self.closed.cancel();
        }
        drop(self.queue.send(message));
    }

    /// Takes a message that has left the queue off the backlog.
    pub fn note_dequeued(&self, message: &[u8]) {
        self.backlog
            .fetch_sub(Self::weight(message), Ordering::Relaxed);
    }

    /// Closes the socket after all that is queued.
    pub fn end(&self) {
        self.push(Bytes::default());
    }
}

/// The connected clients, their subscriptions, and the latest actions.
#[derive(Default)]
pub struct Hub {
    /// The number of the latest action.
    pub seq: u64,
    /// The connected clients, by their ids.
    watchers: HashMap<String, Watcher>,
    /// The clients that have shaken hands with this process, the latest last.
    known: VecDeque<String>,
    replay_log: VecDeque<SentAction>,
    replay_bytes: usize,
}

struct Watcher {
    outbox: Arc<Outbox>,
    channels: HashSet<String>,
}

struct SentAction {
    seq: u64,
    channel: String,
    /// The client whose action was rejected, to which alone the action goes.
    only: Option<String>,
    message: Bytes,
}

impl Hub {
    /// Registers a client's socket, with no subscriptions. A socket that the client had before is
    /// closed.
    pub fn join(&mut self, client: &str, outbox: Arc<Outbox>) {
        let watcher = Watcher {
            outbox,
            channels: HashSet::new(),
        };
        if let Some(earlier) = self.watchers.insert(client.to_owned(), watcher) {
            earlier.outbox.closed.cancel();
        }
        self.known.retain(|known| known != client);
        self.known.push_back(client.to_owned());
        if self.known.len() > MAX_KNOWN_CLIENTS {
            self.known.pop_front();
        }
    }

    pub fn forget_closed(&mut self) {
        self.watchers
            .retain(|_, watcher| !watcher.outbox.closed.is_cancelled());
    }

    /// Returns whether the client is among those that have made a handshake with this process.
    pub fn knows(&self, client: &str) -> bool {
        self.known.iter().any(|known| known == client)
    }

    pub fn is_connected(&self, client: &str) -> bool {
        self.watchers.contains_key(client)
    }

    pub fn is_watched(&self, channel: &str) -> bool {
        self.watchers
            .values()
            .any(|watcher| watcher.channels.contains(channel))
    }

    pub fn watch(&mut self, client: &str, channel: &str) {
        if let Some(watcher) = self.watchers.get_mut(client) {
            watcher.channels.insert(channel.to_owned());
        }
    }

    pub fn unwatch(&mut self, client: &str, channel: &str) {
        if let Some(watcher) = self.watchers.get_mut(client) {
            watcher.channels.remove(channel);
        }
    }

    /// Unsubscribes every client from a channel.
    pub fn end_channel(&mut self, channel: &str) {
        for watcher in self.watchers.values_mut() {
            watcher.channels.remove(channel);
        }
    }

    /// Sends an action to the channel's subscribers and to its sender. Returns the message's size.
    pub fn publish(
        &mut self,
        channel: &str,
        action: &StateAction,
        origin: Option<&ActionOrigin>,
    ) -> usize {
        self.send(channel, action, origin, None)
    }

    /// Sends an action back to its sender, with the reason why it was not applied.
    pub fn reject(
        &mut self,
        channel: &str,
        action: &StateAction,
        origin: &ActionOrigin,
        reason: &str,
    ) {
        self.send(channel, action, Some(origin), Some(reason));
    }

    fn send(
        &mut self,
        channel: &str,
        action: &StateAction,
        origin: Option<&ActionOrigin>,
        rejection: Option<&str>,
    ) -> usize {
        self.seq += 1;
        let envelope = Envelope {
            channel,
            server_seq: self.seq,
            action,
            origin,
            rejection_reason: rejection,
        };
        let message = notification("action", &envelope);
        let sender = origin.map(|origin| &origin.client_id);
        for (client, watcher) in &self.watchers {
            let is_subscriber = rejection.is_none() && watcher.channels.contains(channel);
            if Some(client) == sender || is_subscriber {
                watcher.outbox.push(message.clone());
            }
        }

        let size = message.len();
        let only = if rejection.is_some() {
            sender.cloned()
        } else {
            None
        };
        self.keep_for_replay(SentAction {
            seq: self.seq,
            channel: channel.to_owned(),
            only,
            message,
        });
        size
    }

    /// Adds an action to the replay log, and drops the oldest that no longer fit.
    fn keep_for_replay(&mut self, sent: SentAction) {
        self.replay_bytes += sent.message.len() + OVERHEAD_BYTES;
        self.replay_log.push_back(sent);
        while self.replay_bytes > MAX_REPLAY_BYTES
            && let Some(oldest) = self.replay_log.pop_front()
        {
            self.replay_bytes -= oldest.message.len() + OVERHEAD_BYTES;
        }
    }

    /// Tells every client of something that is no state, and is never replayed.
    pub fn announce(&self, method: &str, mut params: Value) {
        params["channel"] = ROOT.into();
        let message = notification(method, &params);
        for watcher in self.watchers.values() {
            watcher.outbox.push(message.clone());
        }
    }

    /// Returns what a client has missed on the channels that it watches, if all of that is still
    /// kept.
    pub fn missed(&self, client: &str, last_seen: u64) -> Option<Vec<Value>> {
        let channels = &self.watchers.get(client)?.channels;
        let first_kept = self
            .replay_log
            .front()
            .map_or(self.seq + 1, |sent| sent.seq);
        if last_seen > self.seq || last_seen + 1 < first_kept {
            return None;
        }
        let mut missed = Vec::new();
        for sent in self.replay_log.iter().filter(|sent| sent.seq > last_seen) {
            let is_for_client = match &sent.only {
                Some(only) => only == client,
                None => channels.contains(&sent.channel),
            };
            if is_for_client {
                let mut notification: Value = serde_json::from_slice(&sent.message).ok()?;
                missed.push(notification["params"].take());
            }
        }
        Some(missed)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    channel: &'a str,
    server_seq: u64,
    action: &'a StateAction,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<&'a ActionOrigin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rejection_reason: Option<&'a str>,
}

/// Encodes a JSON-RPC notification.
pub fn notification(method: &str, params: &impl Serialize) -> Bytes {
    message(("method", &method.into()), ("params", params))
}

/// Encodes a JSON-RPC message of two fields, each given as a name and a value. The `body` is
/// written straight to the bytes, since it may be a whole chat.
pub fn message(head: (&str, &Value), body: (&str, &impl Serialize)) -> Bytes {
    let (head_name, head_value) = head;
    let (body_name, body_value) = body;
    let start = format!(r#"{{"jsonrpc":"2.0","{head_name}":{head_value},"{body_name}":"#);
    let mut bytes = start.into_bytes();
    serde_json::to_writer(&mut bytes, body_value).expect("the protocol's types can be written");
    bytes.push(b'}');
    bytes.into()
}
