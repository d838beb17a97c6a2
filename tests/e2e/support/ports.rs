//! Servers and free ports on loopback.

use std::net::{TcpListener, TcpStream};
use std::ops::Range;

use super::{RUNTIME, wait_until};

/// Ports below those that the kernel hands out by chance, on the host or in a machine.
const LOW_PORTS: Range<u16> = 10_000..30_000;

/// Serves `routes` over HTTP until the tests end, and returns the port.
pub fn serve(routes: axum::Router) -> u16 {
    let (listener, port) = bind_any_port();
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
    let (listener, port) = bind_any_port();
    RUNTIME.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(handle(socket));
        }
    });
    port
}

fn bind_any_port() -> (tokio::net::TcpListener, u16) {
    let binding = tokio::net::TcpListener::bind("127.0.0.1:0");
    let listener = RUNTIME.block_on(binding).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// Returns a port on which nothing listens at this moment.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

/// Returns a free port that no kernel would choose by itself, so that a machine can use it too.
pub fn free_low_port() -> u16 {
    let (_, port) = take_low_port();
    port
}

/// Binds a port as [`free_low_port`] chooses it. It is taken for as long as the listener lives.
pub fn take_low_port() -> (TcpListener, u16) {
    loop {
        let port = fastrand::u16(LOW_PORTS);
        if let Ok(listener) = TcpListener::bind(("127.0.0.1", port)) {
            return (listener, port);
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
