//! What only a pod needs: a link that is not pid 1's stdio, and a probe of its network.

use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use crate::init::GREETING_TIMEOUT;
use crate::shim::relay;
use crate::sys::{self, PollFd, READABLE};
use crate::wire::PROTOCOL;

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// A probe whose runner was killed ends by itself.
const PROBE_LIFE: Duration = Duration::from_mins(5);

fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("acp-runner-link")
}

/// Takes one connection, before any agent runs, and then no other.
pub fn await_link() -> io::Result<File> {
    let listener = UnixListener::bind_addr(&address()?)?;
    let mut waiting = [PollFd::new(&listener, READABLE)];
    sys::wait(&mut waiting, Some(GREETING_TIMEOUT))?;
    if !waiting[0].is_ready() {
        return Err(io::Error::other("no runner came"));
    }
    Ok(OwnedFd::from(listener.accept()?.0).into())
}

/// Passes this process's stdio to pid 1.
pub fn join(protocol: &str) -> io::Result<()> {
    if protocol != PROTOCOL {
        return Err(io::Error::other(
            "its image is of another version of acp-runner; run `acp-runner image` again",
        ));
    }
    sys::forbid_tracing()?;
    let socket = UnixStream::connect_addr(&address()?)?;
    let upstream = socket.try_clone()?;
    thread::spawn(move || {
        let _ = relay(io::stdin(), &upstream);
        upstream.shutdown(Shutdown::Write)
    });
    relay(socket, io::stdout())
}

/// The kernel completes connections, so none needs accepting.
pub fn listen(port: u16) -> io::Result<()> {
    let _listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
        .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))?;
    sys::wait(
        &mut [PollFd::new(&sys::watch_signals()?, READABLE)],
        Some(PROBE_LIFE),
    )
}

pub fn dial(address: IpAddr, port: u16) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "{}",
        TcpStream::connect_timeout(&(address, port).into(), DIAL_TIMEOUT).is_ok()
    )
}
