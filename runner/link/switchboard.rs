//! The state of every stream on one link, and the rules that a guest's frames must keep.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use bytes::BytesMut;
use tokio::sync::{Notify, mpsc};

use super::limits::{REASON_LIMIT, Reports};
use super::wire::{Frame, MAX_STREAMS, Malformed, WINDOW, length, stderr_of};
use crate::base::task::lock;

/// While this much waits to be sent, the guest is not listened to, so it cannot ask for more.
const UNSENT_LIMIT: usize = 16 << 20;

#[derive(Default)]
pub struct Switchboard {
    state: Mutex<State>,
    pub reports: Reports,
    has_unsent: Notify,
    /// Wakes those who wait for room, or for the end.
    changed: Notify,
}

#[derive(Default)]
pub struct State {
    pub lines: HashMap<u32, Line>,
    pub ended: Option<String>,
    /// Whether the guest has been asked to park, and whether it has.
    pub is_parking: bool,
    pub is_parked: bool,
    unsent: Vec<u8>,
    opened: u32,
}

/// One stream's side of the conversation.
#[derive(Default)]
pub struct Line {
    pub inbox: BytesMut,
    /// Bytes received and not yet credited back to the guest.
    pub received: usize,
    /// Bytes sent and not yet credited back by the guest.
    pub sent: usize,
    /// How many frames have come.
    pub heard: u64,
    pub ready: Option<u32>,
    pub exit: Option<u32>,
    pub finished: bool,
    pub broken: bool,
    pub refusal: Option<String>,
    pub connections: Option<mpsc::UnboundedSender<Handle>>,
    /// One for each way of waiting on a stream: see `stream::Wait`.
    pub wakers: [Option<Waker>; 3],
}

/// Keeps a line open until it is dropped.
pub struct Handle {
    pub id: u32,
    pub board: Arc<Switchboard>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        let line = self.board.state().lines.remove(&self.id);
        drop(line);
        self.board.send(self.id, Frame::Close(&[]));
    }
}

impl Line {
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
            Frame::Close(reason) => {
                self.refusal =
                    Some(String::from_utf8_lossy(&reason[..reason.len().min(REASON_LIMIT)]).into());
            }
            _ => return Err(Malformed),
        }
        self.heard += 1;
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
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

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
        if state.lines.len() + N > 2 * MAX_STREAMS {
            return Err(io::Error::other(
                "the machine has too many open connections",
            ));
        }
        Ok(std::array::from_fn(|_| {
            state.opened = state.opened.wrapping_add(1);
            let id = state.opened.wrapping_mul(2) | 1;
            state.lines.insert(id, Line::default());
            id
        }))
    }

    /// Nothing is sent after it.
    pub fn park(&self, id: u32) {
        let mut state = self.state();
        Frame::Park.encode(id, &mut state.unsent);
        state.is_parking = true;
        state.ended = Some("the machine was handed over".into());
        self.has_unsent.notify_one();
    }

    /// Opens the two streams of a parked process.
    pub fn adopt(&self, id: u32) -> [u32; 2] {
        [id, stderr_of(id)].map(|id| {
            self.send(id, Frame::Credit(length(WINDOW)));
            let mut state = self.state();
            state.opened = id / 2;
            state.lines.insert(id, Line::default());
            id
        })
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
                self.reports.hear_of_kill(limit);
            } else if let Frame::Filling(report) = frame {
                self.end(&self.reports.hear_of_filling(report)?);
            } else if let Some(line) = self.state().lines.get_mut(&id) {
                // A frame for a stream that is gone crossed our `Close`.
                line.receive(frame)?;
            }
        }
        Ok(bytes.len() - rest.len())
    }

    fn accept(self: &Arc<Self>, id: u32, listener: u32) -> Result<(), Malformed> {
        let mut state = self.state();
        if id % 2 == 1 || state.lines.contains_key(&id) {
            return Err(Malformed);
        }
        let connections = state
            .lines
            .get(&listener)
            .and_then(|line| line.connections.clone());
        let connections = connections.filter(|_| state.lines.len() <= MAX_STREAMS);
        state.lines.insert(id, Line::default());
        drop(state);
        // A connection that nobody takes is closed by being dropped.
        let handle = Handle {
            id,
            board: self.clone(),
        };
        if let Some(connections) = connections {
            drop(connections.send(handle));
        }
        Ok(())
    }

    pub fn end(&self, reason: &str) {
        let mut state = self.state();
        state.ended.get_or_insert_with(|| reason.to_owned());
        state.lines.values_mut().for_each(Line::wake);
        // Closing a channel may drop the streams in it, which take this lock.
        let listeners: Vec<_> = state
            .lines
            .values_mut()
            .filter_map(|line| line.connections.take())
            .collect();
        drop(state);
        drop(listeners);
        self.has_unsent.notify_one();
        self.changed.notify_waiters();
    }

    /// The next bytes to write, or `None` once the link has ended and all is written.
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

    pub async fn has_room(&self) {
        self.until(|state| (state.unsent.len() < UNSENT_LIMIT).then_some(()))
            .await;
    }

    pub async fn ended(&self) -> String {
        self.until(|state| state.ended.clone()).await
    }

    async fn until<T>(&self, condition: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(value) = condition(&self.state()) {
                return value;
            }
            changed.await;
        }
    }
}
