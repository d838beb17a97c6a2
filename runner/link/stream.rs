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

use super::switchboard::{Handle, Line, Switchboard};
use super::wire::{CHUNK, Frame, WINDOW, length};

/// How long a helper of the runner's may neither read nor write.
const SILENT_SECONDS: u32 = 30;

/// Clones share the stream, which closes with the last of them. One task may read, one write and
/// one wait for the exit.
#[derive(Clone)]
pub struct Stream(Arc<Handle>);

#[derive(Clone, Copy)]
enum Wait {
    Read,
    Write,
    Event,
}

impl Stream {
    pub(super) fn new(id: u32, board: Arc<Switchboard>) -> Self {
        Self::of(Handle { id, board })
    }

    pub(super) fn of(handle: Handle) -> Self {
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

    pub(super) async fn request(&self, frame: Frame<'_>) -> io::Result<u32> {
        self.send(frame);
        poll_fn(|context| self.poll(context, Wait::Event, |line| line.ready)).await
    }

    pub(super) async fn exit(&self) -> io::Result<u32> {
        poll_fn(|context| self.poll(context, Wait::Event, |line| line.exit)).await
    }

    /// Runs `work`, and fails if the far end stays silent meanwhile. A long transfer is no silence.
    pub async fn unless_silent<T>(
        &self,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let heard = || {
            self.0
                .board
                .state()
                .lines
                .get(&self.0.id)
                .map(|line| line.heard)
        };
        let silence = async {
            // Counting seconds one by one leaves out the time for which we were suspended.
            let mut last = heard();
            let mut seconds = 0;
            while seconds < SILENT_SECONDS {
                tokio::time::sleep(Duration::from_secs(1)).await;
                let now = heard();
                (last, seconds) = (now, if now == last { seconds + 1 } else { 0 });
            }
        };
        tokio::select! {
            biased;
            done = work => done,
            () = silence => Err(io::Error::new(
                ErrorKind::TimedOut,
                format!("the machine has not answered for {SILENT_SECONDS} s"),
            )),
        }
    }

    /// Fails every write from now on, so that no clone on another thread goes on sending.
    pub(super) fn abandon(&self) {
        if let Some(line) = self.0.board.state().lines.get_mut(&self.0.id) {
            line.broken = true;
            line.wake();
        }
    }

    pub(super) fn expect_connections(&self) -> mpsc::UnboundedReceiver<Handle> {
        let (sender, receiver) = mpsc::unbounded_channel();
        if let Some(line) = self.0.board.state().lines.get_mut(&self.0.id) {
            line.connections = Some(sender);
        }
        receiver
    }

    /// Ready when `attempt` succeeds, or with an error when it never can.
    fn poll<T>(
        &self,
        context: &Context,
        wait: Wait,
        attempt: impl FnOnce(&mut Line) -> Option<T>,
    ) -> Poll<io::Result<T>> {
        let state = &mut *self.0.board.state();
        let line = state
            .lines
            .get_mut(&self.0.id)
            .expect("a line lasts as long as its handle");
        if let Some(value) = attempt(line) {
            return Poll::Ready(Ok(value));
        }
        if let Some(reason) = line.refusal.as_ref().or(state.ended.as_ref()) {
            return Poll::Ready(Err(io::Error::other(reason.clone())));
        }
        line.wakers[wait as usize] = Some(context.waker().clone());
        Poll::Pending
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let credit = ready!(self.poll(context, Wait::Read, |line| {
            if line.inbox.is_empty() {
                return line.finished.then_some(0);
            }
            let count = line.inbox.len().min(buffer.remaining());
            buffer.put_slice(&line.inbox[..count]);
            line.inbox.advance(count);
            if line.inbox.is_empty() {
                // An idle stream holds no memory.
                line.inbox = BytesMut::new();
            }
            let taken = line.received - line.inbox.len();
            let credit = if taken >= WINDOW / 4 { taken } else { 0 };
            line.received -= credit;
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
        let count = ready!(self.poll(context, Wait::Write, |line| {
            if line.broken {
                return Some(Err(io::Error::from(ErrorKind::BrokenPipe)));
            }
            let count = data.len().min(CHUNK).min(WINDOW - line.sent);
            line.sent += count;
            (count > 0 || data.is_empty()).then_some(Ok(count))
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
