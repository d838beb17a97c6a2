//! Carries connections from one socket to another, across network namespaces.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use crate::relay::relay;
use crate::sys::{self, PollFd, READABLE};

type Work = Box<dyn FnOnce() + Send>;

/// A function that makes the connection to which a client's is joined.
pub trait Dial: Fn(&TcpStream) -> io::Result<TcpStream> + Clone + Send + 'static {}

impl<F: Fn(&TcpStream) -> io::Result<TcpStream> + Clone + Send + 'static> Dial for F {}

/// A network namespace. A socket belongs to that of the thread which made it.
#[derive(Clone)]
pub struct Network(mpsc::Sender<Work>);

/// A listener whose connections are carried on. It is closed once this has been dropped.
pub struct Forward {
    /// A pipe whose closing ends the thread that accepts.
    stop: Option<PipeWriter>,
    acceptor: Option<JoinHandle<()>>,
}

impl Network {
    /// Returns the one that the calling thread is in now.
    pub fn current() -> Self {
        let (sender, queue) = mpsc::channel::<Work>();
        thread::spawn(move || {
            for work in queue {
                start_thread(work);
            }
        });
        Self(sender)
    }

    /// Runs `work` in a new thread of this namespace.
    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        let _ = self.0.send(Box::new(work));
    }

    /// Listens at an address of this namespace.
    pub fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let (sender, outcome) = mpsc::channel();
        self.spawn(move || drop(sender.send(TcpListener::bind(address))));
        outcome.recv().map_err(io::Error::other)?
    }
}

impl Forward {
    /// Joins each connection to the one that `dial` makes for it in `network`.
    pub fn start(listener: TcpListener, network: &Network, dial: impl Dial) -> io::Result<Self> {
        let (stopped, stop) = io::pipe()?;
        let network = network.clone();
        listener.set_nonblocking(true)?;
        let accept = move || accept_until(&stopped, &listener, &network, &dial);
        Ok(Self {
            stop: Some(stop),
            acceptor: Some(thread::Builder::new().spawn(accept)?),
        })
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        self.stop = None;
        if let Some(acceptor) = self.acceptor.take() {
            let _ = acceptor.join();
        }
    }
}

/// Carries on each of the listener's connections, until the pipe `stopped` is closed.
fn accept_until(stopped: &PipeReader, listener: &TcpListener, network: &Network, dial: &impl Dial) {
    loop {
        let mut awaited = [
            PollFd::new(stopped, READABLE),
            PollFd::new(listener, READABLE),
        ];
        if sys::wait(&mut awaited, None).is_err() || awaited[0].is_ready() {
            return;
        }
        let Ok((near, _)) = listener.accept() else {
            continue;
        };
        let dial = dial.clone();
        network.spawn(move || {
            if let Ok(far) = dial(&near) {
                let _ = near.set_nodelay(true);
                let _ = far.set_nodelay(true);
                splice(near, far);
            }
        });
    }
}

/// Starts a thread. At the limit of processes the work is dropped, and its connection with it.
pub fn start_thread(work: impl FnOnce() + Send + 'static) {
    let _ = thread::Builder::new().spawn(work);
}

/// Carries bytes both ways between two sockets, until both sides have finished.
pub fn splice(one: impl Into<OwnedFd>, other: impl Into<OwnedFd>) {
    let one = File::from(one.into());
    let other = File::from(other.into());
    let carry = |from: &File, to: &File| {
        if relay(from, to).is_ok() {
            sys::half_close(to);
        } else {
            sys::hang_up(from);
            sys::hang_up(to);
        }
    };
    thread::scope(|scope| {
        let forth = thread::Builder::new().spawn_scoped(scope, || carry(&one, &other));
        if forth.is_ok() {
            carry(&other, &one);
        }
    });
}
