//! `guest docker-socket`: Docker's socket in a machine, whose first caller starts the sidecar.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use crate::forward::{splice, start_thread};
use crate::request;
use crate::services::{FOR_DOCKER, SERVING};

/// Where clients look for a daemon, in the machine and in the sidecar alike.
pub const PATH: &str = "/run/docker.sock";
/// Every user of the machine may connect.
const MODE: u32 = 0o666;

/// Returns where the sidecar listens, in the network namespace that it shares with its machine.
pub fn of_sidecar() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("acp-runner-docker")
}

/// Listens at [`PATH`], and passes each connection to the sidecar.
pub fn serve() -> io::Result<()> {
    let _ = fs::remove_file(PATH);
    let listener = UnixListener::bind(PATH)?;
    fs::set_permissions(PATH, Permissions::from_mode(MODE))?;
    writeln!(io::stdout(), "{SERVING}")?;
    pass_on(&listener, dial_sidecar);
    Ok(())
}

/// Connects to the sidecar. If it is not running, the host is first asked to start it.
fn dial_sidecar() -> io::Result<UnixStream> {
    let address = of_sidecar()?;
    if let Ok(sidecar) = UnixStream::connect_addr(&address) {
        return Ok(sidecar);
    }
    request::make(FOR_DOCKER)?;
    UnixStream::connect_addr(&address)
}

/// Joins each connection to one that `dial` makes.
pub fn pass_on(listener: &UnixListener, dial: fn() -> io::Result<UnixStream>) {
    for client in listener.incoming().flatten() {
        start_thread(move || {
            if let Ok(daemon) = dial() {
                splice(client, daemon);
            }
        });
    }
}
