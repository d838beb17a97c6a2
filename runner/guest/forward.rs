//! Carries connections from one socket to another, across network namespaces.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use crate::shim::relay;
use crate::sys::{self, PollFd, READABLE};

type Work = Box<dyn FnOnce() + Send>;

/// A network namespace. A socket belongs to that of the thread which made it.
#[derive(Clone)]
pub struct Network(mpsc::Sender<Work>);

/// A listener whose connections are carried on. It is closed once this has been dropped.
pub struct Forward {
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

    pub fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let (sender, outcome) = mpsc::channel();
        self.spawn(move || drop(sender.send(TcpListener::bind(address))));
        outcome.recv().map_err(io::Error::other)?
    }
}

impl Forward {
    /// Joins each connection to the one that `dial` makes for it in `network`.
    pub fn start(
        listener: TcpListener,
        network: &Network,
        dial: impl Fn(&TcpStream) -> io::Result<TcpStream> + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let (stopped, stop) = io::pipe()?;
        let network = network.clone();
        listener.set_nonblocking(true)?;
        let accept = move || {
            loop {
                let mut awaited = [
                    PollFd::new(&stopped, READABLE),
                    PollFd::new(&listener, READABLE),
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
                        let _ = near.set_nodelay(true).and(far.set_nodelay(true));
                        splice(near, far);
                    }
                });
            }
        };
        Ok(Self {
            stop: Some(stop),
            acceptor: Some(thread::Builder::new().spawn(accept)?),
        })
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.acceptor.take().map(JoinHandle::join);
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
    let carry = |from: &File, to: &File| match relay(from, to) {
        Ok(()) => sys::half_close(to),
        Err(_) => [from, to].into_iter().for_each(sys::hang_up),
    };
    thread::scope(|scope| {
        if thread::Builder::new()
            .spawn_scoped(scope, || carry(&one, &other))
            .is_ok()
        {
            carry(&other, &one);
        }
    });
}
