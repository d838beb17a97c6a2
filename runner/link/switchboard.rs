//! The state of every stream on one link, and the rules that a guest's frames must keep.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use bytes::BytesMut;
use tokio::sync::{Notify, mpsc};

use super::limits::{Reports, bounded_reason};
use super::wire::{Frame, MAX_STREAMS, Malformed, WINDOW, length, stderr_of};
use crate::base::task::lock;

/// While this much waits to be sent, the guest is not listened to, so it cannot ask for more.
const UNSENT_LIMIT: usize = 16 << 20;

/// Multiplexes streams over one link: it queues their frames, and hands each the guest's.
#[derive(Default)]
pub struct Switchboard {
    state: Mutex<LinkState>,
    pub reports: Reports,
    has_unsent: Notify,
    /// Wakes those who wait for room, or for the end.
    changed: Notify,
}

/// All that the switchboard's lock guards.
#[derive(Default)]
pub struct LinkState {
    pub streams: HashMap<u32, StreamState>,
    /// Why the link has ended, if it has.
    pub ended: Option<String>,
    /// Whether the guest has been asked to park.
    pub is_parking: bool,
    /// Whether the guest has answered that it is parked.
    pub is_parked: bool,
    unsent: Vec<u8>,
    /// Counts the streams that the host has opened, to give each its id.
    opened: u32,
}

/// The host's state of one stream.
#[derive(Default)]
pub struct StreamState {
    pub inbox: BytesMut,
    /// Bytes received and not yet credited back to the guest.
    pub received: usize,
    /// Bytes sent and not yet credited back by the guest.
    pub sent: usize,
    /// How many frames have come.
    pub frames_received: u64,
    /// The value with which the guest has granted the stream's request.
    pub ready: Option<u32>,
    /// The wait status of the stream's process.
    pub exit: Option<u32>,
    /// Whether the guest has sent the end of its data.
    pub finished: bool,
    /// Whether writes fail.
    pub broken: bool,
    /// The reason with which the guest has closed the stream.
    pub refusal: Option<String>,
    /// Where a listener's connections go.
    pub connections: Option<mpsc::UnboundedSender<StreamHandle>>,
    /// One for each way of waiting on a stream: see `stream::Wait`.
    pub wakers: [Option<Waker>; 3],
}

/// Keeps a stream open until it is dropped.
pub struct StreamHandle {
    pub id: u32,
    pub board: Arc<Switchboard>,
}

impl Drop for StreamHandle {
    fn drop(&mut self) {
        let stream = self.board.state().streams.remove(&self.id);
        drop(stream);
        self.board.send(self.id, Frame::Close(&[]));
    }
}

impl StreamState {
    fn receive(&mut self, frame: Frame) -> Result<(), Malformed> {
        match frame {
            Frame::Data(data) if self.received + data.len() <= WINDOW => {
                self.received += data.len();
                self.inbox.extend_from_slice(data);
            }
            Frame::Credit(bytes) => {
                self.sent = self.sent.checked_sub(bytes as usize).ok_or(Malformed)?;
            }
            Frame::Ready(value) => self.ready = Some(value),
            Frame::Exit(status) => self.exit = Some(status),
            Frame::Eof => self.finished = true,
            Frame::Broken => self.broken = true,
            Frame::Close(reason) => self.refusal = Some(bounded_reason(reason)),
            _ => return Err(Malformed),
        }
        self.frames_received += 1;
        self.wake();
        Ok(())
    }

    pub fn wake(&mut self) {
        self.wakers
            .iter_mut()
            .filter_map(Option::take)
            .for_each(Waker::wake);
    }
}

impl Switchboard {
    pub fn state(&self) -> MutexGuard<'_, LinkState> {
        lock(&self.state)
    }

    /// Queues a frame, unless the link has ended.
    pub fn send(&self, id: u32, frame: Frame) {
        let mut state = self.state();
        if state.ended.is_none() {
            frame.encode(id, &mut state.unsent);
            self.has_unsent.notify_one();
        }
    }

    /// Opens `N` streams with neighbouring odd ids.
    pub fn open<const N: usize>(&self) -> io::Result<[u32; N]> {
        let mut state = self.state();
        if state.streams.len() + N > 2 * MAX_STREAMS {
            return Err(io::Error::other(
                "the machine has too many open connections",
            ));
        }
        Ok(std::array::from_fn(|_| {
            state.opened = state.opened.wrapping_add(1);
            let id = state.opened.wrapping_mul(2) | 1;
            state.streams.insert(id, StreamState::default());
            id
        }))
    }

    /// Asks the guest to park the process of stream `id`. Nothing is sent after it.
    pub fn park(&self, id: u32) {
        let mut state = self.state();
        Frame::Park.encode(id, &mut state.unsent);
        state.is_parking = true;
        state.ended = Some("the machine was handed over".into());
        self.has_unsent.notify_one();
    }

    /// Opens the two streams of a parked process.
    pub fn adopt(&self, id: u32) -> [u32; 2] {
        let ids = [id, stderr_of(id)];
        for id in ids {
            self.send(id, Frame::Credit(length(WINDOW)));
            let mut state = self.state();
            state.opened = id / 2;
            state.streams.insert(id, StreamState::default());
        }
        ids
    }

    /// Acts on the whole frames at the start of `bytes`, and says how many bytes they took.
    pub fn deliver(self: &Arc<Self>, bytes: &[u8]) -> Result<usize, Malformed> {
        let mut rest = bytes;
        while let Some((id, frame)) = Frame::decode(&mut rest)? {
            if frame == Frame::Park && self.state().is_parking {
                self.state().is_parked = true;
                break;
            } else if let Frame::Accepted(listener) = frame {
                self.accept(id, listener)?;
            } else if let Frame::Killed(limit) = frame {
                self.reports.on_kill(limit);
            } else if let Frame::Filling(report) = frame {
                self.end(&self.reports.on_disk_filling(report)?);
            } else if let Some(stream) = self.state().streams.get_mut(&id) {
                // A frame for a stream that is gone crossed our `Close`.
                stream.receive(frame)?;
            }
        }
        Ok(bytes.len() - rest.len())
    }

    /// Opens the stream of a connection that the guest has accepted, and queues it for its
    /// listener.
    fn accept(self: &Arc<Self>, id: u32, listener: u32) -> Result<(), Malformed> {
        let mut state = self.state();
        if id % 2 == 1 || state.streams.contains_key(&id) {
            return Err(Malformed);
        }
        let connections = state
            .streams
            .get(&listener)
            .and_then(|stream| stream.connections.clone());
        let has_room = state.streams.len() <= MAX_STREAMS;
        state.streams.insert(id, StreamState::default());
        drop(state);
        // A connection that nobody takes is closed by being dropped.
        let handle = StreamHandle {
            id,
            board: self.clone(),
        };
        if has_room && let Some(connections) = connections {
            drop(connections.send(handle));
        }
        Ok(())
    }

    /// Ends the link, and wakes all who wait on it. The first reason is the one that stays.
    pub fn end(&self, reason: &str) {
        let mut state = self.state();
        state.ended.get_or_insert_with(|| reason.to_owned());
        state.streams.values_mut().for_each(StreamState::wake);
        // Closing a channel may drop the streams in it, which take this lock.
        let listeners: Vec<_> = state
            .streams
            .values_mut()
            .filter_map(|stream| stream.connections.take())
            .collect();
        drop(state);
        drop(listeners);
        self.has_unsent.notify_one();
        self.changed.notify_waiters();
    }

    /// Waits for the next bytes to write. It returns `None` once the link has ended and all is
    /// written.
    pub async fn take_unsent(&self) -> Option<Vec<u8>> {
        loop {
            {
                let mut state = self.state();
                if !state.unsent.is_empty() {
                    self.changed.notify_waiters();
                    return Some(std::mem::take(&mut state.unsent));
                }
                if state.ended.is_some() {
                    return None;
                }
            }
            self.has_unsent.notified().await;
        }
    }

    /// Waits until less than [`UNSENT_LIMIT`] is queued.
    pub async fn wait_for_room(&self) {
        self.until(|state| (state.unsent.len() < UNSENT_LIMIT).then_some(()))
            .await;
    }

    /// Waits until the link has ended, and returns the reason.
    pub async fn ended(&self) -> String {
        self.until(|state| state.ended.clone()).await
    }

    async fn until<T>(&self, condition: impl Fn(&LinkState) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(value) = condition(&self.state()) {
                return value;
            }
            changed.await;
        }
    }
}
