//! `guest mcp PORT`: a bridged MCP server on stdio, for agents that cannot reach one over HTTP.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::{env, thread};

use crate::wire::{CHUNK, MCP_TICKET_VARIABLE};

pub fn run(port: u16) -> io::Result<()> {
    let ticket = env::var(MCP_TICKET_VARIABLE).map_err(io::Error::other)?;
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_nodelay(true)?;
    writeln!(socket, "{ticket}")?;

    let upstream = socket.try_clone()?;
    thread::spawn(move || {
        let _ = relay(io::stdin(), &upstream);
        upstream.shutdown(Shutdown::Write)
    });
    relay(socket, io::stdout())
}

/// Copies bytes. `io::copy` would splice, which holds a pipe's lock while it waits for the socket.
pub fn relay(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count]).and_then(|()| to.flush())?,
        }
    }
}
