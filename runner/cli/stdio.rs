//! Standard input and output for a relay.
//!
//! Tokio's own pass each read and write to another thread. An editor's pipes and sockets need none.

use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;

use rustix::fs::{FileType, fstat};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

/// Duplicates a stream, and returns it with its kind. Returns `None` if it is shared with stderr,
/// whose writers expect it to block.
fn duplicate(stream: &impl AsFd) -> Option<(OwnedFd, FileType)> {
    let status = fstat(stream).ok()?;
    let stderr = fstat(std::io::stderr()).ok()?;
    if status.st_ino == stderr.st_ino {
        return None;
    }
    let fd = stream.as_fd().try_clone_to_owned().ok()?;
    Some((fd, FileType::from_raw_mode(status.st_mode)))
}

fn socket(fd: OwnedFd) -> Option<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(fd);
    socket.set_nonblocking(true).ok()?;
    UnixStream::from_std(socket).ok()
}

/// Returns standard input, which is read directly if it is a pipe or a socket.
pub fn input() -> Pin<Box<dyn AsyncRead + Send>> {
    direct_input().unwrap_or_else(|| Box::pin(tokio::io::stdin()))
}

fn direct_input() -> Option<Pin<Box<dyn AsyncRead + Send>>> {
    let (fd, kind) = duplicate(&std::io::stdin())?;
    match kind {
        FileType::Socket => Some(Box::pin(socket(fd)?)),
        _ => Some(Box::pin(pipe::Receiver::from_owned_fd(fd).ok()?)),
    }
}

/// Returns standard output, which is written directly if it is a pipe or a socket.
pub fn output() -> Pin<Box<dyn AsyncWrite + Send>> {
    direct_output().unwrap_or_else(|| Box::pin(tokio::io::stdout()))
}

fn direct_output() -> Option<Pin<Box<dyn AsyncWrite + Send>>> {
    let (fd, kind) = duplicate(&std::io::stdout())?;
    match kind {
        FileType::Socket => Some(Box::pin(socket(fd)?)),
        _ => Some(Box::pin(pipe::Sender::from_owned_fd(fd).ok()?)),
    }
}
