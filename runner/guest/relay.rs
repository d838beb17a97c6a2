//! Copies bytes between streams.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::thread;

use crate::sys;
use crate::wire::CHUNK;

/// Copies bytes. `io::copy` would splice, which holds a pipe's lock while it waits for the socket.
pub fn relay(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        let count = from.read(&mut buffer)?;
        if count == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..count])?;
        to.flush()?;
    }
}

/// Joins this process's stdio to a socket, until the other end has no more to say.
pub fn join_stdio(socket: impl Into<OwnedFd>) -> io::Result<()> {
    let socket = File::from(socket.into());
    let upstream = socket.try_clone()?;
    thread::spawn(move || {
        let _ = relay(io::stdin(), &upstream);
        sys::half_close(&upstream);
    });
    relay(socket, io::stdout())
}

/// Reads and drops all that `from` has, and so waits for its end.
pub fn drain(mut from: impl Read) -> io::Result<()> {
    io::copy(&mut from, &mut io::sink())?;
    Ok(())
}
