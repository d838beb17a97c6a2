//! Asks the host for what a machine cannot do by itself.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use crate::services::{GRANTED, REQUEST_PORT};

/// Makes the request, and prints what the host says. The error for a refusal has no words.
pub fn make(name: &str) -> io::Result<()> {
    let mut host = TcpStream::connect((Ipv4Addr::LOCALHOST, REQUEST_PORT))
        .map_err(|_| io::Error::other(format!("acp-runner: this machine has no {name}")))?;
    writeln!(host, "{name}")?;
    let mut buffer = [0; 4096];
    loop {
        let count = host.read(&mut buffer)?;
        match &buffer[..count] {
            [] => return Err(io::Error::other("")),
            [words @ .., GRANTED] => {
                let _ = io::stderr().write_all(words);
                return Ok(());
            }
            words => drop(io::stderr().write_all(words)),
        }
    }
}
