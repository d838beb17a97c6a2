//! Asks the host for what a machine cannot do by itself.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread;

use crate::services::{REQUEST_PORT, reply};
use crate::wire::{CHUNK, join_fields};

/// The size of a reply's kind and of its payload's length.
const HEADER: usize = 5;

/// Returns an error with no words, which ends the process and prints nothing.
pub fn silent_error() -> io::Error {
    io::Error::other("")
}

/// Makes a request with no arguments. The host says why it refuses, so that error has no words.
pub fn make(name: &str) -> io::Result<()> {
    match call(&[name])? {
        0 => Ok(()),
        _ => Err(silent_error()),
    }
}

/// Makes a request with this process's standard streams, and returns its exit code.
pub fn call(words: &[&str]) -> io::Result<u8> {
    let missing = |_| io::Error::other(format!("acp-runner: this machine has no {}", words[0]));
    let mut host = TcpStream::connect((Ipv4Addr::LOCALHOST, REQUEST_PORT)).map_err(missing)?;
    host.set_nodelay(true)?;
    host.write_all(&join_fields(&[join_fields(words)]))?;
    loop {
        let mut header = [0; HEADER];
        host.read_exact(&mut header)
            .map_err(|_| io::Error::other("acp-runner: the runner has gone"))?;
        let [kind, length @ ..] = header;
        let mut payload = vec![0; u32::from_be_bytes(length) as usize];
        host.read_exact(&mut payload)?;
        match kind {
            reply::STDOUT => {
                let mut stdout = io::stdout();
                // A reader that has gone, such as `head`, is worth no words.
                let written = stdout.write_all(&payload).and_then(|()| stdout.flush());
                written.map_err(|_| silent_error())?;
            }
            reply::STDERR => drop(io::stderr().write_all(&payload)),
            reply::SEND_INPUT => {
                let host = host.try_clone()?;
                thread::spawn(move || send_input(host));
            }
            _ => return Ok(payload.first().copied().unwrap_or(crate::FAILED)),
        }
    }
}

/// Sends the standard input as fields, and an empty one at its end.
fn send_input(mut host: TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    loop {
        let count = io::stdin().read(&mut buffer).unwrap_or(0);
        host.write_all(&join_fields(&[&buffer[..count]]))?;
        if count == 0 {
            return Ok(());
        }
    }
}
