//! `guest mcp PORT`: a bridged MCP server on stdio, for agents that cannot reach one over HTTP.

use std::env;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};

use crate::relay::join_stdio;
use crate::wire::MCP_TICKET_VARIABLE;

/// Connects to the bridge at `port`, sends the ticket, and then relays stdio.
pub fn run(port: u16) -> io::Result<()> {
    let ticket = env::var(MCP_TICKET_VARIABLE).map_err(io::Error::other)?;
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_nodelay(true)?;
    writeln!(socket, "{ticket}")?;
    join_stdio(socket)
}
