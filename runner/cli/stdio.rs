//! Standard input and output for a relay.
//!
//! Tokio's own pass each read and write to another thread. An editor's pipes and sockets need none.

use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;

use rustix::fs::{FileType, fstat};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

/// `None` if it is shared with stderr, whose writers expect it to block.
fn own(stream: &impl AsFd) -> Option<(OwnedFd, FileType)> {
    let about = fstat(stream).ok()?;
    let stderr = fstat(std::io::stderr()).ok()?;
    let fd = stream
        .as_fd()
        .try_clone_to_owned()
        .ok()
        .filter(|_| about.st_ino != stderr.st_ino)?;
    Some((fd, FileType::from_raw_mode(about.st_mode)))
}

fn socket(fd: OwnedFd) -> Option<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(fd);
    socket
        .set_nonblocking(true)
        .and_then(|()| UnixStream::from_std(socket))
        .ok()
}

pub fn input() -> Pin<Box<dyn AsyncRead + Send>> {
    let direct =
        own(&std::io::stdin()).and_then(|(fd, kind)| -> Option<Pin<Box<dyn AsyncRead + Send>>> {
            match kind {
                FileType::Socket => Some(Box::pin(socket(fd)?)),
                _ => Some(Box::pin(pipe::Receiver::from_owned_fd(fd).ok()?)),
            }
        });
    direct.unwrap_or_else(|| Box::pin(tokio::io::stdin()))
}

pub fn output() -> Pin<Box<dyn AsyncWrite + Send>> {
    let direct =
        own(&std::io::stdout()).and_then(|(fd, kind)| -> Option<Pin<Box<dyn AsyncWrite + Send>>> {
            match kind {
                FileType::Socket => Some(Box::pin(socket(fd)?)),
                _ => Some(Box::pin(pipe::Sender::from_owned_fd(fd).ok()?)),
            }
        });
    direct.unwrap_or_else(|| Box::pin(tokio::io::stdout()))
}
