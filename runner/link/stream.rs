//! One stream of a link, as an ordinary async pipe.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use super::switchboard::{StreamHandle, StreamState, Switchboard};
use super::wire::{CHUNK, Frame, WINDOW, length};

/// How long a helper of the runner's may neither read nor write.
const SILENT_SECONDS: u32 = 30;
/// The guest is given credit once the reader has taken this many bytes.
const CREDIT_THRESHOLD: usize = WINDOW / 4;

/// One flow-controlled stream of a link.
///
/// Clones share the stream, which closes with the last of them. One task may read, one write and
/// one wait for the exit.
#[derive(Clone)]
pub struct Stream(Arc<StreamHandle>);

/// What a task waits for, which is also the index of its waker.
#[derive(Clone, Copy)]
enum Wait {
    Read,
    Write,
    Event,
}

impl Stream {
    pub(super) fn new(id: u32, board: Arc<Switchboard>) -> Self {
        Self::of(StreamHandle { id, board })
    }

    pub(super) fn of(handle: StreamHandle) -> Self {
        Self(Arc::new(handle))
    }

    pub(super) fn open<const N: usize>(board: &Arc<Switchboard>) -> io::Result<[Self; N]> {
        Ok(board.open()?.map(|id| Self::new(id, board.clone())))
    }

    pub(super) fn id(&self) -> u32 {
        self.0.id
    }

    pub(super) fn send(&self, frame: Frame) {
        self.0.board.send(self.0.id, frame);
    }

    /// Sends a request, and waits for the value of the guest's `Ready`.
    pub(super) async fn request(&self, frame: Frame<'_>) -> io::Result<u32> {
        self.send(frame);
        poll_fn(|context| self.poll(context, Wait::Event, |stream| stream.ready)).await
    }

    /// Waits for the wait status of the stream's process.
    pub(super) async fn exit(&self) -> io::Result<u32> {
        poll_fn(|context| self.poll(context, Wait::Event, |stream| stream.exit)).await
    }

    /// Runs `work`, and fails if the far end stays silent meanwhile. A long transfer is no silence.
    pub async fn unless_silent<T>(
        &self,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        tokio::select! {
            biased;
            done = work => done,
            () = self.silence() => Err(io::Error::new(
                ErrorKind::TimedOut,
                format!("the machine has not answered for {SILENT_SECONDS} s"),
            )),
        }
    }

    /// Returns once no frame has come for [`SILENT_SECONDS`].
    async fn silence(&self) {
        // Counting seconds one by one leaves out the time for which we were suspended.
        let mut seconds = 0;
        let mut last_count = self.frames_received();
        while seconds < SILENT_SECONDS {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let count = self.frames_received();
            if count == last_count {
                seconds += 1;
            } else {
                seconds = 0;
            }
            last_count = count;
        }
    }

    fn frames_received(&self) -> Option<u64> {
        let state = self.0.board.state();
        Some(state.streams.get(&self.0.id)?.frames_received)
    }

    /// Fails every write from now on, so that no clone on another thread goes on sending.
    pub(super) fn abandon(&self) {
        if let Some(stream) = self.0.board.state().streams.get_mut(&self.0.id) {
            stream.broken = true;
            stream.wake();
        }
    }

    /// Marks the stream as a listener, and returns the queue of its connections.
    pub(super) fn expect_connections(&self) -> mpsc::UnboundedReceiver<StreamHandle> {
        let (sender, receiver) = mpsc::unbounded_channel();
        if let Some(stream) = self.0.board.state().streams.get_mut(&self.0.id) {
            stream.connections = Some(sender);
        }
        receiver
    }

    /// Polls `attempt` on the stream's state. It is ready with an error once the guest has closed
    /// the stream or the link has ended.
    fn poll<T>(
        &self,
        context: &Context,
        wait: Wait,
        attempt: impl FnOnce(&mut StreamState) -> Option<T>,
    ) -> Poll<io::Result<T>> {
        let state = &mut *self.0.board.state();
        let stream = state
            .streams
            .get_mut(&self.0.id)
            .expect("a stream lasts as long as its handle");
        if let Some(value) = attempt(stream) {
            return Poll::Ready(Ok(value));
        }
        if let Some(reason) = stream.refusal.as_ref().or(state.ended.as_ref()) {
            return Poll::Ready(Err(io::Error::other(reason.clone())));
        }
        stream.wakers[wait as usize] = Some(context.waker().clone());
        Poll::Pending
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let credit = ready!(self.poll(context, Wait::Read, |stream| {
            if stream.inbox.is_empty() {
                return if stream.finished { Some(0) } else { None };
            }
            let count = stream.inbox.len().min(buffer.remaining());
            buffer.put_slice(&stream.inbox[..count]);
            stream.inbox.advance(count);
            if stream.inbox.is_empty() {
                // An idle stream holds no memory.
                stream.inbox = BytesMut::new();
            }
            let taken = stream.received - stream.inbox.len();
            let credit = if taken >= CREDIT_THRESHOLD { taken } else { 0 };
            stream.received -= credit;
            Some(credit)
        }))?;
        if credit > 0 {
            self.send(Frame::Credit(length(credit)));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.poll(context, Wait::Write, |stream| {
            if stream.broken {
                return Some(Err(io::Error::from(ErrorKind::BrokenPipe)));
            }
            let count = data.len().min(CHUNK).min(WINDOW - stream.sent);
            stream.sent += count;
            let must_wait = count == 0 && !data.is_empty();
            if must_wait { None } else { Some(Ok(count)) }
        }))??;
        self.send(Frame::Data(&data[..count]));
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.send(Frame::Eof);
        Poll::Ready(Ok(()))
    }
}
