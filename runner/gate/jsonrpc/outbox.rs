//! A queue of messages to one side, bounded by their size.

use std::pin::Pin;
use std::sync::Arc;

use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::message::Message;
use super::trace::{Hop, Trace};

/// What keeping any message costs, however short.
const OVERHEAD: usize = 256;
/// How many bytes of the messages that wait for room may be queued for one side.
const QUEUE_BYTES: u32 = 1 << 20;
const WRITE_BUFFER: usize = 64 << 10;

/// A number of bytes that may be waiting at once. A larger message waits until it is alone.
#[derive(Clone)]
pub struct Budget {
    free: Arc<Semaphore>,
    total: u32,
}

/// A share of a budget, returned when its message has been written.
pub type Share = OwnedSemaphorePermit;

impl Budget {
    pub fn new(total: u32) -> Self {
        Self {
            free: Arc::new(Semaphore::new(total as usize)),
            total,
        }
    }

    /// Waits until there is room for a message of this size, and returns its share.
    pub async fn take(&self, bytes: usize) -> Share {
        let bytes = u32::try_from(bytes + OVERHEAD)
            .unwrap_or(u32::MAX)
            .min(self.total);
        self.free
            .clone()
            .acquire_many_owned(bytes)
            .await
            .expect("a budget is never closed")
    }
}

enum Queued {
    Line(Vec<u8>, Option<Share>),
    End,
}

/// The sending end of the queue to the editor, or to an agent.
pub struct Outbox {
    queue: mpsc::UnboundedSender<Queued>,
    budget: Budget,
    trace: Trace,
    hop: Hop,
}

/// The receiving end of an [`Outbox`].
pub struct Drain(mpsc::UnboundedReceiver<Queued>);

impl Outbox {
    pub fn new(trace: Trace, hop: Hop) -> (Self, Drain) {
        let (queue, drain) = mpsc::unbounded_channel();
        let outbox = Self {
            queue,
            budget: Budget::new(QUEUE_BYTES),
            trace,
            hop,
        };
        (outbox, Drain(drain))
    }

    /// Waits until there is room for a message of this size.
    pub async fn reserve(&self, bytes: usize) -> Share {
        self.budget.take(bytes).await
    }

    /// Queues a message once there is room. All that an agent can cause without limit has to wait.
    pub async fn send(&self, message: Message) {
        let line = self.encode(&message);
        drop(message);
        let share = self.budget.take(line.len()).await;
        drop(self.queue.send(Queued::Line(line, Some(share))));
    }

    /// Queues a message at once, so that a side that reads nothing cannot stop us from reading it.
    #[expect(clippy::needless_pass_by_value, reason = "a message is sent once")]
    pub fn push(&self, message: Message, share: Option<Share>) {
        drop(self.queue.send(Queued::Line(self.encode(&message), share)));
    }

    /// Closes the far side's input, after all that is queued.
    pub fn end(&self) {
        drop(self.queue.send(Queued::End));
    }

    fn encode(&self, message: &Message) -> Vec<u8> {
        self.trace.record(self.hop, || message.to_value());
        let mut line = Vec::with_capacity(OVERHEAD);
        serde_json::to_writer(&mut line, message).expect("a JSON value can be written");
        line.push(b'\n');
        line
    }
}

impl Drain {
    /// Writes all that is queued until the outbox ends, and then closes `writer`.
    pub async fn write_to(
        mut self,
        writer: Pin<Box<dyn AsyncWrite + Send>>,
    ) -> std::io::Result<()> {
        let mut writer = BufWriter::with_capacity(WRITE_BUFFER, writer);
        while let Some(Queued::Line(line, _share)) = self.0.recv().await {
            writer.write_all(&line).await?;
            if self.0.is_empty() {
                writer.flush().await?;
            }
        }
        writer.flush().await?;
        writer.shutdown().await
    }
}
