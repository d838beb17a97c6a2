//! What only a pod needs: a link that is not pid 1's stdio, and a probe of its network.

use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use crate::init::GREETING_TIMEOUT;
use crate::relay::join_stdio;
use crate::sys::{self, READABLE};
use crate::wire::PROTOCOL;

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a probe listens, so that one whose runner was killed ends by itself.
const PROBE_TIMEOUT: Duration = Duration::from_mins(5);

fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("acp-runner-link")
}

/// Takes one connection, before any agent runs, and then no other.
pub fn await_link() -> io::Result<File> {
    let listener = UnixListener::bind_addr(&address()?)?;
    if !sys::wait_for(&listener, READABLE, GREETING_TIMEOUT)? {
        return Err(io::Error::other("no runner came"));
    }
    let (link, _) = listener.accept()?;
    Ok(OwnedFd::from(link).into())
}

/// Passes this process's stdio to pid 1.
pub fn join(protocol: &str) -> io::Result<()> {
    if protocol != PROTOCOL {
        return Err(io::Error::other(
            "its image is of another version of acp-runner; run `acp-runner image` again",
        ));
    }
    sys::forbid_tracing()?;
    join_stdio(UnixStream::connect_addr(&address()?)?)
}

/// Listens at `port` until the pod is stopped. The kernel completes connections, so none needs
/// accepting.
pub fn listen(port: u16) -> io::Result<()> {
    let _listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
        .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))?;
    let signals = sys::watch_signals()?;
    sys::wait_for(&signals, READABLE, PROBE_TIMEOUT)?;
    Ok(())
}

/// Prints whether a connection to the address can be made.
pub fn dial(address: IpAddr, port: u16) -> io::Result<()> {
    let connection = TcpStream::connect_timeout(&(address, port).into(), DIAL_TIMEOUT);
    writeln!(io::stdout(), "{}", connection.is_ok())
}
