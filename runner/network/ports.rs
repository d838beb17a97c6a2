//! Plain ports, in both directions.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::HostLog;
use crate::base::task::{self, Task};
use crate::link::Link;

/// Below this a port is one of the host's own services, for which no machine may stand in.
pub const FIRST_UNPRIVILEGED: u16 = 1024;
const BUFFER: usize = 64 << 10;
/// The pause after a connection could not be accepted.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Carries bytes both ways until both sides have finished.
pub async fn splice(
    mut near: impl AsyncRead + AsyncWrite + Unpin,
    mut far: impl AsyncRead + AsyncWrite + Unpin,
) {
    let _ = tokio::io::copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER, BUFFER).await;
}

/// Carries connections to the machine's `127.0.0.1:port` to the same port on the host.
pub async fn reach_host(link: &Link, port: u16, log: Arc<HostLog>) -> io::Result<Task> {
    Ok(link.listen(port).await?.serve(move |connection| {
        let log = log.clone();
        async move {
            match connect(port).await {
                Ok(socket) => {
                    // A local model needs no key, and so no broker sees its calls.
                    log.model_calls.note_answer(None);
                    splice(connection, socket).await;
                }
                Err(error) => {
                    let cause = format!("the machine called the host's port {port}: {error}");
                    tracing::warn!("{cause}");
                    log.model_calls.note_rejection(None, cause);
                }
            }
        }
    }))
}

/// Connects to a port on the host's loopback.
async fn connect(port: u16) -> io::Result<TcpStream> {
    let socket = match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        // A server told to listen on `localhost` may have chosen either address.
        Err(error) => TcpStream::connect((Ipv6Addr::LOCALHOST, port))
            .await
            .map_err(|_| error)?,
        connected => connected?,
    };
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// Listens on the host's loopback at `port`, or at any free port if that one is taken.
pub async fn listen_near(port: Option<u16>) -> io::Result<TcpListener> {
    // A port can be bound although a server has it for IPv6, or on macOS for every address. That
    // server's clients would then reach the machine.
    if let Some(port) = port
        && connect(port).await.is_err()
        && let Ok(listener) = listen(port).await
    {
        return Ok(listener);
    }
    listen(0).await
}

/// Listens on the host's loopback at `port`, or with 0 at any free one.
pub async fn listen(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await
}

/// Carries the connections of a listener on the host to the machine's `port`.
pub fn publish(link: Link, listener: TcpListener, port: u16) -> Task {
    task::spawn(async move {
        let mut served = JoinSet::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // The process may be out of descriptors, until some connection ends.
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            while served.try_join_next().is_some() {}
            let link = link.clone();
            served.spawn(async move {
                let configured = socket.set_nodelay(true);
                let dialled = link.dial(port).await;
                match configured.and(dialled) {
                    Ok(stream) => splice(socket, stream).await,
                    Err(error) => tracing::debug!("the machine's port {port}: {error}"),
                }
            });
        }
    })
}
