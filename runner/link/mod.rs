//! Many flow-controlled streams over the guest's stdio: the only way into or out of a machine.
//!
//! Nothing that arrives is trusted. A guest that breaks the rules loses its link.

mod blocking_files;
#[allow(dead_code, reason = "shared with the guest, which uses the other half")]
#[path = "../guest/file_op.rs"]
mod file_op;
mod files;
#[cfg(any(test, fuzzing))]
pub mod invariants;
mod limits;
mod listeners;
#[allow(dead_code, reason = "shared with the guest, which uses the other half")]
#[path = "../guest/menu.rs"]
pub mod menu;
mod process;
mod pump;
#[allow(dead_code, reason = "shared with the guest, which uses the other half")]
#[path = "../guest/services.rs"]
pub mod services;
mod stream;
mod switchboard;
#[cfg(test)]
mod tests;
mod uploader;
mod watcher;
#[allow(dead_code, reason = "shared with the guest, which uses the other half")]
#[path = "../guest/watches.rs"]
mod watches;
#[allow(dead_code, reason = "shared with the guest, which uses the other half")]
#[path = "../guest/wire.rs"]
mod wire;

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc;

pub use file_op::{is_partial, partial_name, stamp};
pub use files::{Answer, Files, Listed};
pub use limits::MORE_MEMORY;
pub use listeners::Listeners;
pub use process::{Output, Process, Status, terminal_size};
use pump::Pumps;
pub use pump::Transport;
pub use stream::Stream;
use switchboard::{StreamHandle, Switchboard};
pub use uploader::Uploader;
pub use watcher::Watcher;
pub use watches::Report;
#[cfg(target_os = "linux")]
pub use watches::Watches;
use wire::Frame;
pub use wire::{CHUNK, MCP_TICKET_VARIABLE, Namespaces, PROTOCOL, Spawn, join_fields, texts};

use crate::base::task::{self, Task, lock};

/// Where every machine has the guest.
pub const GUEST: &str = "/opt/acp-runner/guest";
/// The stream for heartbeats, and for frames about the whole machine.
const CONTROL_STREAM: u32 = 0;

/// The host's end of the streams to one machine. The link ends when its last clone is dropped, and
/// the machine with it.
#[derive(Clone)]
pub struct Link {
    board: Arc<Switchboard>,
    pumps: Arc<Mutex<Option<Pumps>>>,
}

/// Returns the arguments of pid 1. Over a network, a link can die with neither end being told.
pub fn guest_arguments(role: &str, grace: Duration, is_remote: bool) -> Vec<String> {
    let silence = if is_remote {
        pump::SILENCE
    } else {
        Duration::ZERO
    };
    vec![
        role.to_owned(),
        grace.as_millis().to_string(),
        silence.as_millis().to_string(),
    ]
}

/// Makes a command that starts at the root, with the image's own variables.
pub fn command<'a>(argv: impl IntoIterator<Item = &'a str>) -> Spawn {
    Spawn {
        argv: argv.into_iter().map(str::to_owned).collect(),
        cwd: "/".into(),
        ..Spawn::default()
    }
}

impl Link {
    /// Starts a link over `transport`. A remote one has a heartbeat, and ends after a long silence.
    pub fn new(transport: Transport, is_remote: bool) -> Self {
        Self::over(Arc::default(), transport, is_remote)
    }

    fn over(board: Arc<Switchboard>, transport: Transport, is_remote: bool) -> Self {
        let pumps = Pumps::start(&board, transport, is_remote);
        Self {
            board,
            pumps: Arc::new(Mutex::new(Some(pumps))),
        }
    }

    /// Ends this link, and leaves the machine with one process that [`Link::adopt`] can take over.
    pub async fn park(&self, process: &Process) -> io::Result<(Transport, u32)> {
        let pumps = lock(&self.pumps)
            .take()
            .ok_or(io::ErrorKind::NotConnected)?;
        self.board.park(process.stdio.id());
        Ok((pumps.transport().await?, process.stdio.id()))
    }

    /// Starts a link to a machine that was parked, and returns it with the parked process.
    pub fn adopt(transport: Transport, stream: u32, is_remote: bool) -> (Self, Process) {
        let board = Arc::<Switchboard>::default();
        let [stdio, stderr] = board.adopt(stream);
        let stdio = Stream::new(stdio, board.clone());
        let stderr = Stream::new(stderr, board.clone());
        let link = Self::over(board, transport, is_remote);
        (link, Process::new(stdio, stderr))
    }

    /// Starts a process in the machine. The error for a missing program is of the kind `NotFound`.
    pub async fn spawn(&self, spawn: &Spawn) -> io::Result<Process> {
        let request = spawn.encode();
        if request.len() > wire::MAX_PAYLOAD {
            return Err(io::Error::other(
                "its arguments and environment are larger than 1 MiB",
            ));
        }
        // The guest expects the two ids to be neighbours.
        let [stdio, stderr] = Stream::open(&self.board)?;
        match stdio.request(Frame::Spawn(&request)).await {
            Ok(_) => Ok(Process::new(stdio, stderr)),
            // The wire carries only a reason, and this is the one that callers act on.
            Err(error) if error.to_string() == wire::NO_SUCH_COMMAND => {
                Err(io::Error::new(io::ErrorKind::NotFound, error))
            }
            Err(error) => Err(error),
        }
    }

    /// Listens on the machine's loopback, on any free port if `port` is 0.
    pub async fn listen(&self, port: u16) -> io::Result<Listener> {
        let [handle] = Stream::open(&self.board)?;
        let connections = handle.expect_connections();
        let port = handle.request(Frame::Listen(port.into())).await?;
        Ok(Listener {
            port: port.try_into().map_err(io::Error::other)?,
            connections,
            _handle: handle,
        })
    }

    /// Returns whether this link itself listens at the port.
    pub fn listens_at(&self, port: u16) -> bool {
        let state = self.board.state();
        let mut listeners = state
            .streams
            .values()
            .filter(|stream| stream.connections.is_some());
        listeners.any(|stream| stream.ready == Some(port.into()))
    }

    /// Connects to a port on the machine's loopback.
    pub async fn dial(&self, port: u16) -> io::Result<Stream> {
        let [stream] = Stream::open(&self.board)?;
        stream.request(Frame::Dial(port.into())).await?;
        Ok(stream)
    }

    /// Starts the helper that reads and writes the machine's files.
    pub async fn files(&self) -> io::Result<Files> {
        self.spawn_guest("files").await.map(Files::new)
    }

    /// Starts the helper that reports changes to the machine's files.
    pub async fn watcher(&self) -> io::Result<Watcher> {
        self.spawn_guest("watch").await.map(Watcher::new)
    }

    async fn spawn_guest(&self, role: &str) -> io::Result<Process> {
        self.spawn(&command([GUEST, role])).await
    }

    /// Runs a command to its end, and returns what it printed.
    pub async fn run(&self, command: &Spawn) -> io::Result<String> {
        self.spawn(command).await?.output().await?.checked()
    }

    /// Tells the guest to end its processes and exit.
    pub fn close(&self) {
        self.close_because("the machine was stopped");
    }

    /// Ends the link. Whoever still waits on it fails with `reason`.
    pub fn close_because(&self, reason: &str) {
        self.board.end(reason);
    }

    /// Waits until the link has ended, and says why it did.
    pub async fn closed(&self) -> String {
        self.board.ended().await
    }
}

/// A port on the machine's loopback, whose connections come to the host.
pub struct Listener {
    pub port: u16,
    connections: mpsc::UnboundedReceiver<StreamHandle>,
    _handle: Stream,
}

impl Listener {
    /// Serves each connection in a task of its own, all of which end with the returned one.
    pub fn serve<F: Future<Output = ()> + Send + 'static>(
        self,
        handle: impl Fn(Stream) -> F + Send + 'static,
    ) -> Task {
        task::spawn(async move {
            let mut listener = self;
            let mut served = tokio::task::JoinSet::new();
            loop {
                tokio::select! {
                    Some(_) = served.join_next() => {}
                                        connection = listener.connections.recv() => {
                        let Some(connection) = connection else {
                            return;
                        };
                        served.spawn(handle(Stream::of(connection)));
                    }
                }
            }
        })
    }
}
