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

/// A client that falls further behind is cut off, and catches up when it reconnects.
const MAX_BACKLOG: usize = 16 << 20;
/// What keeping any message costs, however short.
const OVERHEAD: usize = 128;
const MAX_PAST: usize = 4 << 20;
const MAX_KNOWN_CLIENTS: usize = 1024;

/// What is on its way to one socket. Adding to it never waits.
pub struct Outbox {
    queue: mpsc::UnboundedSender<Bytes>,
    backlog: AtomicUsize,
    pub closed: CancellationToken,
}

impl Outbox {
    pub fn new(closed: CancellationToken) -> (Arc<Self>, mpsc::UnboundedReceiver<Bytes>) {
        let (queue, drain) = mpsc::unbounded_channel();
        (
            Arc::new(Self {
                queue,
                backlog: AtomicUsize::new(0),
                closed,
            }),
            drain,
        )
    }

    /// A few huge messages in a row, such as snapshots, do not make a client slow.
    fn weight(message: &[u8]) -> usize {
        (message.len() + OVERHEAD).min(MAX_BACKLOG / 4)
    }

    pub fn push(&self, message: Bytes) {
        if self.closed.is_cancelled() {
            return;
        }
        if self
            .backlog
            .fetch_add(Self::weight(&message), Ordering::Relaxed)
            > MAX_BACKLOG
        {
            tracing::warn!("a client fell more than 16 MiB behind, and was cut off");
            return self.closed.cancel();
        }
        drop(self.queue.send(message));
    }

    pub fn note_taken(&self, message: &[u8]) {
        self.backlog
            .fetch_sub(Self::weight(message), Ordering::Relaxed);
    }

    /// Closes the socket after all that is queued.
    pub fn end(&self) {
        self.push(Bytes::default());
    }
}

#[derive(Default)]
pub struct Hub {
    pub seq: u64,
    /// The connected clients, by their ids.
    watchers: HashMap<String, Watcher>,
    /// The clients that have shaken hands with this process, the latest last.
    known: VecDeque<String>,
    past: VecDeque<Sent>,
    past_size: usize,
}

struct Watcher {
    outbox: Arc<Outbox>,
    channels: HashSet<String>,
}

struct Sent {
    seq: u64,
    channel: String,
    /// The client whose action was rejected, and who alone hears of it.
    only: Option<String>,
    message: Bytes,
}

impl Hub {
    /// A socket that the client had before is closed.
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

    pub fn end_channel(&mut self, channel: &str) {
        for watcher in self.watchers.values_mut() {
            watcher.channels.remove(channel);
        }
    }

    /// Returns the size of what was sent.
    pub fn publish(
        &mut self,
        channel: &str,
        action: &StateAction,
        origin: Option<&ActionOrigin>,
    ) -> usize {
        self.send(channel, action, origin, None)
    }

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
            if Some(client) == sender || rejection.is_none() && watcher.channels.contains(channel) {
                watcher.outbox.push(message.clone());
            }
        }

        let size = message.len();
        let only = rejection.and(sender).cloned();
        self.past_size += size + OVERHEAD;
        self.past.push_back(Sent {
            seq: self.seq,
            channel: channel.to_owned(),
            only,
            message,
        });
        while self.past_size > MAX_PAST
            && let Some(oldest) = self.past.pop_front()
        {
            self.past_size -= oldest.message.len() + OVERHEAD;
        }
        size
    }

    /// Tells every client of something that is no state, and is never replayed.
    pub fn announce(&self, method: &str, mut params: Value) {
        params["channel"] = ROOT.into();
        let message = notification(method, &params);
        for watcher in self.watchers.values() {
            watcher.outbox.push(message.clone());
        }
    }

    /// What a client has missed on the channels that it watches, if all of that is still kept.
    pub fn missed(&self, client: &str, last_seen: u64) -> Option<Vec<Value>> {
        let channels = &self.watchers.get(client)?.channels;
        let first_kept = self.past.front().map_or(self.seq + 1, |sent| sent.seq);
        if last_seen > self.seq || last_seen + 1 < first_kept {
            return None;
        }
        let mut missed = Vec::new();
        for sent in self.past.iter().filter(|sent| sent.seq > last_seen) {
            if sent
                .only
                .as_ref()
                .map_or(channels.contains(&sent.channel), |only| only == client)
            {
                missed.push(serde_json::from_slice::<Value>(&sent.message).ok()?["params"].take());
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

pub fn notification(method: &str, params: &impl Serialize) -> Bytes {
    message(("method", &method.into()), ("params", params))
}

/// A JSON-RPC message. Its `body` is written straight to its bytes, since it may be a whole chat.
pub fn message(head: (&str, &Value), body: (&str, &impl Serialize)) -> Bytes {
    let mut bytes =
        format!(r#"{{"jsonrpc":"2.0","{}":{},"{}":"#, head.0, head.1, body.0).into_bytes();
    serde_json::to_writer(&mut bytes, body.1).expect("the protocol's types can be written");
    bytes.push(b'}');
    bytes.into()
}
