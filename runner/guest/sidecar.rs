//! `guest sidecar`: runs dockerd, and joins its network to the machine's loopback.
//!
//! The sidecar starts in the machine's network namespace. dockerd needs one that it can change, so
//! it gets a new one, which has no way out but the relays here.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::dns::{self, Names};
use crate::forward::{Forward, Network, start_thread};
use crate::listeners::Listeners;
use crate::services::{PROXY_PORT, SERVING, SIDECAR};
use crate::sys::{self, Namespace};
use crate::{namespace, publish, socket};

/// The script `network` redirects every connection to a name's address to this port.
const REDIRECT_PORT: u16 = 61_097;
const DNS_PORT: u16 = 53;
const MIRROR_INTERVAL: Duration = Duration::from_millis(100);
const START_INTERVAL: Duration = Duration::from_millis(20);

/// The ports of each network that are only mirrors of the other's, by [`MACHINE_SIDE`] and
/// [`DOCKER_SIDE`].
type Mirrored = Arc<Mutex<[BTreeSet<u16>; 2]>>;
const MACHINE_SIDE: usize = 0;
const DOCKER_SIDE: usize = 1;

/// Sets up dockerd's network, starts dockerd, and serves until that ends.
pub fn run() -> io::Result<()> {
    // Both steps need a process that has only one thread.
    namespace::enter()?;
    sys::leave_namespace(Namespace::Mount)?;
    let machine = Network::current();
    let api = UnixListener::bind_addr(&socket::of_sidecar()?)?;
    sys::leave_namespace(Namespace::Network)?;
    let docker = Network::current();
    let status = script("network").arg(REDIRECT_PORT.to_string()).status()?;
    if !status.success() {
        return Err(io::Error::other("its network could not be set up"));
    }

    let _egress = serve_names(&machine)?;
    publish::serve(machine.clone(), docker.clone())?;
    let mirrored = Mirrored::default();
    start_mirror(MACHINE_SIDE, &machine, docker.clone(), mirrored.clone());
    start_mirror(DOCKER_SIDE, &docker, machine.clone(), mirrored);

    let mut daemon = script("daemon").spawn()?;
    wait_until_serving(&mut daemon)?;
    start_thread(move || socket::pass_on(&api, || UnixStream::connect(socket::PATH)));
    writeln!(io::stdout(), "{SERVING}")?;
    Err(daemon_ended(daemon.wait()?))
}

fn daemon_ended(status: ExitStatus) -> io::Error {
    io::Error::other(format!("dockerd has ended ({status})"))
}

fn script(name: &str) -> Command {
    Command::new(format!("{SIDECAR}/{name}"))
}

fn wait_until_serving(daemon: &mut Child) -> io::Result<()> {
    // The socket is there long before the daemon answers on it.
    let ping = || {
        let mut daemon = UnixStream::connect(socket::PATH)?;
        daemon.write_all(b"GET /_ping HTTP/1.0\r\n\r\n")?;
        daemon.read_exact(&mut [0])
    };
    while ping().is_err() {
        if let Some(status) = daemon.try_wait()? {
            return Err(daemon_ended(status));
        }
        thread::sleep(START_INTERVAL);
    }
    Ok(())
}

/// Answers containers' lookups, and takes their connections to the machine's proxy.
fn serve_names(machine: &Network) -> io::Result<Forward> {
    let names = Arc::new(Names::default());
    let socket = UdpSocket::bind((dns::MACHINE, DNS_PORT))?;
    let served = names.clone();
    start_thread(move || served.serve(&socket));
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, REDIRECT_PORT))?;
    Forward::start(listener, machine, move |client| tunnel(client, &names))
}

/// Opens a connection through the machine's proxy to the name that the client was dialling.
fn tunnel(mut client: &TcpStream, names: &Names) -> io::Result<TcpStream> {
    let destination = sys::original_destination(client)?;
    let name = names
        .name_at(*destination.ip())
        .ok_or(io::ErrorKind::NotFound)?;
    let target = format!("{name}:{}", destination.port());
    let mut proxy = TcpStream::connect((Ipv4Addr::LOCALHOST, PROXY_PORT))?;
    proxy.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").as_bytes())?;
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        proxy.read_exact(&mut byte)?;
        head.extend(byte);
    }
    // A client of plain HTTP takes a refusal for its server's reply, and shows the reason.
    if !head.starts_with(b"HTTP/1.1 200") {
        client.write_all(&head)?;
    }
    Ok(proxy)
}

/// Runs [`mirror_ports`] in a new thread of the network `source`, which is that of `side`.
fn start_mirror(side: usize, source: &Network, target: Network, mirrored: Mirrored) {
    let own = source.clone();
    source.spawn(move || mirror_ports(side, &own, &target, &mirrored));
}

/// Opens in `target` each port at which `source` listens, which is this thread's network. So
/// dockerd and a container with `--network host` have the machine's `localhost`, and it has theirs.
fn mirror_ports(side: usize, source: &Network, target: &Network, mirrored: &Mirrored) {
    let mut listeners = Listeners::default();
    let mut forwards = BTreeMap::new();
    loop {
        let mut mirrored = mirrored.lock().unwrap_or_else(PoisonError::into_inner);
        let mut ports = &listeners.scan() - &mirrored[side];
        ports.remove(&REDIRECT_PORT);
        forwards.retain(|port, _| ports.contains(port));
        for port in ports {
            if !forwards.contains_key(&port)
                && let Ok(listener) = target.listen((Ipv4Addr::UNSPECIFIED, port).into())
                && let Ok(forward) = Forward::start(listener, source, move |_| dial_loopback(port))
            {
                forwards.insert(port, forward);
            }
        }
        let other_side = 1 - side;
        mirrored[other_side] = forwards.keys().copied().collect();
        drop(mirrored);
        thread::sleep(MIRROR_INTERVAL);
    }
}

fn dial_loopback(port: u16) -> io::Result<TcpStream> {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port))
        .or_else(|_| TcpStream::connect((Ipv6Addr::LOCALHOST, port)))
}
