//! Servers and free ports on loopback.
//!
//! Tests share one loopback, and a machine's ports are bridged to it under their own numbers. So
//! each port is given out once, and none is one that a kernel would choose by itself.

use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use super::{RUNTIME, wait_until};

/// These lie above the ports that browsers and `fetch` refuse, and below those that the kernel and
/// Kubernetes hand out.
const PORTS: Range<u16> = 11_000..30_000;

/// The ports that have not been given out. They are shuffled, so that two runs rarely meet.
static UNUSED: LazyLock<Mutex<Vec<u16>>> = LazyLock::new(|| {
    let mut ports: Vec<_> = PORTS.collect();
    fastrand::shuffle(&mut ports);
    Mutex::new(ports)
});

/// Serves `routes` over HTTP until the tests end, and returns the port.
pub fn serve(routes: axum::Router) -> u16 {
    let (listener, port) = take_async_port();
    RUNTIME.spawn(async { axum::serve(listener, routes).await });
    port
}

/// Answers every HTTP request with `text` until the tests end, and returns the port.
pub fn serve_text(text: &'static str) -> u16 {
    serve(axum::Router::new().fallback(text))
}

/// Gives each TCP connection to `handle` until the tests end, and returns the port.
pub fn listen<F: Future<Output = std::io::Result<()>> + Send + 'static>(
    handle: impl Fn(tokio::net::TcpStream) -> F + Send + 'static,
) -> u16 {
    let (listener, port) = take_async_port();
    RUNTIME.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(handle(socket));
        }
    });
    port
}

/// Does as [`take_port`] does, for a server on the tests' runtime.
fn take_async_port() -> (tokio::net::TcpListener, u16) {
    let (listener, port) = take_port();
    listener.set_nonblocking(true).unwrap();
    let _runtime = RUNTIME.enter();
    (tokio::net::TcpListener::from_std(listener).unwrap(), port)
}

/// Binds a [free port](free_port). It is taken for as long as the listener lives.
pub fn take_port() -> (TcpListener, u16) {
    let port = free_port();
    (TcpListener::bind(("127.0.0.1", port)).unwrap(), port)
}

/// Returns a port on which nothing listens, and which no other test is given.
pub fn free_port() -> u16 {
    loop {
        let port = UNUSED.lock().unwrap().pop().unwrap();
        // A listener made to try the port could live on in a child that another test is starting.
        if TcpStream::connect(("127.0.0.1", port)).is_err() {
            return port;
        }
    }
}

/// Waits until a connection to `port` is accepted.
#[track_caller]
pub fn wait_for_port(port: u16) {
    wait_until("it listens", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
}
