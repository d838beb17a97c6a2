//! A container's published port, which is opened on the machine's loopback.
//!
//! dockerd starts `guest publish` for each, in place of its own `docker-proxy`. That process is in
//! dockerd's network namespace and cannot leave it, so it has `guest sidecar` listen for it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};

use crate::forward::{Forward, Network, start_thread};
use crate::parse;
use crate::relay::drain;
use crate::services::SIDECAR;

/// Where dockerd reads whether the port is open: a line of `0`, or of `1` and then the reason.
const STATUS: &str = "/proc/self/fd/3";

fn control_socket() -> String {
    format!("{SIDECAR}/publish.sock")
}

/// Has the port opened for as long as this process lives. The arguments are `docker-proxy`'s.
pub fn request(args: &[&str]) -> io::Result<()> {
    let mut sidecar = UnixStream::connect(control_socket())?;
    writeln!(sidecar, "{}", args.join(" "))?;
    let mut answers = BufReader::new(sidecar);
    let mut reason = String::new();
    answers.read_line(&mut reason)?;
    let mut status = File::options().write(true).open(STATUS)?;
    if reason != "\n" {
        return write!(status, "1\n{}", reason.trim());
    }
    status.write_all(b"0\n")?;
    drain(answers)
}

/// Starts a thread that serves the requests of `guest publish`.
pub fn serve(machine: Network, docker: Network) -> io::Result<()> {
    let listener = UnixListener::bind(control_socket())?;
    start_thread(move || {
        for caller in listener.incoming().flatten() {
            let machine = machine.clone();
            let docker = docker.clone();
            start_thread(move || drop(answer(&caller, &machine, &docker)));
        }
    });
    Ok(())
}

/// Opens the port that the caller describes, and keeps it until the caller has gone.
fn answer(mut caller: &UnixStream, machine: &Network, docker: &Network) -> io::Result<()> {
    let mut line = String::new();
    BufReader::new(caller).read_line(&mut line)?;
    match open(&line, machine, docker) {
        Ok(_forward) => {
            writeln!(caller)?;
            drain(caller)
        }
        Err(error) => writeln!(caller, "{error}"),
    }
}

/// Opens the port that the arguments describe. Only TCP is carried.
fn open(args: &str, machine: &Network, docker: &Network) -> io::Result<Option<Forward>> {
    let value = |flag: &str| {
        let mut words = args.split_whitespace().skip_while(|word| *word != flag);
        words.nth(1).unwrap_or_default()
    };
    if value("-proto") != "tcp" {
        return Ok(None);
    }
    let container = SocketAddr::new(
        parse(value("-container-ip"))?,
        parse(value("-container-port"))?,
    );
    let port = parse(value("-host-port"))?;
    let listener = match parse(value("-host-ip"))? {
        IpAddr::V4(_) => machine.listen((Ipv4Addr::LOCALHOST, port).into())?,
        // A machine may have no IPv6.
        IpAddr::V6(_) => match machine.listen((Ipv6Addr::LOCALHOST, port).into()) {
            Ok(listener) => listener,
            Err(_) => return Ok(None),
        },
    };
    Forward::start(listener, docker, move |_| TcpStream::connect(container)).map(Some)
}
