//! Serves HTTP on a stream of the link.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use hyper::{HeaderMap, Request, StatusCode, header};
use hyper_util::rt::TokioIo;

use crate::sandbox::link::Stream;

/// Bounds the headers that one connection can make the host hold.
const MAX_BUFFER: usize = 128 << 10;

pub async fn serve<F: Future<Output = Response> + Send + 'static>(
    connection: Stream,
    handle: impl Fn(Request<Body>) -> F + Send + 'static,
) {
    let service = hyper::service::service_fn(move |request: Request<hyper::body::Incoming>| {
        let response = handle(request.map(Body::new));
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    let served = http
        .max_buf_size(MAX_BUFFER)
        .serve_connection(TokioIo::new(connection), service)
        .with_upgrades();
    if let Err(error) = served.await {
        tracing::debug!("a bridged connection ended: {error}");
    }
}

/// A refusal that explains itself: a stable code, and a sentence.
pub fn refusal(status: StatusCode, code: &'static str, sentence: &str) -> Response {
    (status, [("x-acp-runner-refusal", code)], format!("acp-runner: {sentence}\n")).into_response()
}

/// Takes out the headers that describe one connection and must not be passed to the next.
pub fn remove_hop_headers(headers: &mut HeaderMap) {
    let listed = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|names| names.split(','));
    let listed: Vec<_> = listed.map(|name| name.trim().to_owned()).collect();
    let fixed = [
        "connection",
        "keep-alive",
        "proxy-connection",
        "proxy-authorization",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    for name in listed.iter().map(String::as_str).chain(fixed) {
        headers.remove(name);
    }
}
