//! Moves a link's bytes between its switchboard and its transport.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::CONTROL_STREAM;
use super::switchboard::Switchboard;
use super::wire::{CHUNK, Frame, Malformed};
use crate::base::task::{self, Task};

/// After this, each end of a remote link gives the other up.
pub const SILENCE: Duration = Duration::from_secs(30);
const HEARTBEAT: Duration = Duration::from_secs(5);

type Reader = Pin<Box<dyn AsyncRead + Send>>;
type Writer = Pin<Box<dyn AsyncWrite + Send>>;

/// The two pipes to a guest, over which a link runs.
pub struct Transport {
    pub from_guest: Reader,
    pub to_guest: Writer,
}

impl Transport {
    pub fn new(
        from_guest: impl AsyncRead + Send + 'static,
        to_guest: impl AsyncWrite + Send + 'static,
    ) -> Self {
        Self {
            from_guest: Box::pin(from_guest),
            to_guest: Box::pin(to_guest),
        }
    }
}

/// The tasks that read and write a transport.
pub struct Pumps {
    /// The task that reads. It gives its half back only if the link was parked.
    receiver: Task<Option<Reader>>,
    sender: Task<Writer>,
    _heartbeat: Option<Task>,
}

impl Pumps {
    pub fn start(board: &Arc<Switchboard>, transport: Transport, is_remote: bool) -> Self {
        // The guest gives up on a host that says nothing.
        board.send(CONTROL_STREAM, Frame::Eof);
        Self {
            receiver: task::spawn(receive(transport.from_guest, board.clone(), is_remote)),
            sender: task::spawn(send(transport.to_guest, board.clone())),
            _heartbeat: if is_remote {
                Some(task::spawn(send_heartbeats(board.clone())))
            } else {
                None
            },
        }
    }

    /// Waits until both tasks have ended, and returns the transport of a link that was parked.
    pub async fn transport(self) -> io::Result<Transport> {
        let from_guest = self.receiver.await?.ok_or(io::ErrorKind::NotConnected)?;
        Ok(Transport {
            from_guest,
            to_guest: self.sender.await?,
        })
    }
}

async fn send_heartbeats(board: Arc<Switchboard>) {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        board.send(CONTROL_STREAM, Frame::Eof);
    }
}

/// Delivers the guest's frames until the link ends. If it was parked, this returns the reader, with
/// the bytes that were not delivered put back.
async fn receive(
    mut from_guest: Reader,
    board: Arc<Switchboard>,
    is_remote: bool,
) -> Option<Reader> {
    let mut buffer = Vec::new();
    let reason = loop {
        board.wait_for_room().await;
        buffer.reserve(2 * CHUNK);
        let read = from_guest.read_buf(&mut buffer);
        let read = if is_remote {
            tokio::time::timeout(SILENCE, read).await
        } else {
            Ok(read.await)
        };
        match read {
            Ok(Ok(0)) => break "the machine was stopped from outside".to_owned(),
            Ok(Ok(_)) => {}
            Ok(Err(error)) => break format!("the connection to the machine was lost: {error}"),
            Err(_) => break format!("the machine has not answered for {} s", SILENCE.as_secs()),
        }
        match task::caught_now(|| board.deliver(&buffer)) {
            Ok(Ok(used)) => drop(buffer.drain(..used)),
            Ok(Err(Malformed)) => break "the machine broke the link's protocol".to_owned(),
            Err(bug) => break bug.to_string(),
        }
        if board.state().is_parked {
            return Some(Box::pin(Cursor::new(buffer).chain(from_guest)));
        }
    };
    board.end(&reason);
    None
}

/// Writes what the switchboard has queued until the link ends, and returns the writer.
async fn send(mut to_guest: Writer, board: Arc<Switchboard>) -> Writer {
    while let Some(bytes) = board.take_unsent().await {
        let written = to_guest.write_all(&bytes).await;
        let flushed = to_guest.flush().await;
        if let Err(error) = written.and(flushed) {
            board.end(&format!("the connection to the machine was lost: {error}"));
        }
    }
    if !board.state().is_parking {
        // Dropping half of a connection sends no end of file.
        let _ = to_guest.shutdown().await;
    }
    to_guest
}
