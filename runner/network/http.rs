//! Serves HTTP on a stream of the link, and has what the proxy and the broker both ask of requests.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use hyper::header::HeaderName;
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use url::Url;

use crate::base::net::Socket;
use crate::base::secret;

/// Bounds the headers that one connection can make the host hold.
const MAX_BUFFER: usize = 128 << 10;
pub const HTTP_PORT: u16 = 80;
pub const HTTPS_PORT: u16 = 443;
/// The headers that describe one connection, beside those that `Connection` lists.
const HOP_HEADERS: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Answers each request on `connection` with `handle`, until the connection ends.
pub async fn serve<F: Future<Output = Response> + Send + 'static>(
    connection: Socket,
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
#[derive(Debug, Clone, thiserror::Error)]
#[error("{sentence}")]
pub struct Refusal {
    pub status: StatusCode,
    pub code: &'static str,
    sentence: String,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, sentence: String) -> Self {
        Self {
            status,
            code,
            sentence,
        }
    }

    pub fn forbidden(code: &'static str, sentence: String) -> Self {
        Self::new(StatusCode::FORBIDDEN, code, sentence)
    }

    pub fn bad_gateway(sentence: String) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "unreachable", sentence)
    }

    /// Returns the refusal for a request of which `part` is not valid.
    pub fn bad_request(part: &str) -> Self {
        let sentence = format!("the request cannot be passed on, because {part} is not valid");
        Self::new(StatusCode::BAD_REQUEST, "bad-request", sentence)
    }

    /// Returns the refusal as the machine gets it, with secrets masked.
    pub fn response(&self) -> Response {
        let text = format!("acp-runner: {}\n", secret::mask(&self.sentence));
        (self.status, [("x-acp-runner-refusal", self.code)], text).into_response()
    }
}

pub fn is_websocket(request: &Request<Body>) -> bool {
    let protocol = request.headers().get(header::UPGRADE);
    request.method() == hyper::Method::GET
        && protocol.is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Returns whether a request offers no upgrade but to HTTP/2. Java and libcurl offer that on plain
/// connections, and do well without it.
pub fn offers_only_h2c(headers: &HeaderMap) -> bool {
    headers
        .get_all(header::UPGRADE)
        .iter()
        .all(|protocol| protocol == "h2c")
}

pub fn has_body(head: &Parts) -> bool {
    head.headers.contains_key(header::TRANSFER_ENCODING)
        || head
            .headers
            .get_all(header::CONTENT_LENGTH)
            .iter()
            .any(|length| length != "0")
}

/// Returns the path of an address, with its query.
pub fn path_and_query(address: &Uri) -> &str {
    address.path_and_query().map_or("/", |path| path.as_str())
}

/// Returns the whole address of `path` at `origin`.
pub fn address_at(origin: &str, path: &str) -> Result<Uri, Refusal> {
    format!("{origin}{path}")
        .parse()
        .map_err(|_| Refusal::bad_request("its path"))
}

/// Returns a copy of the headers whose names are `wanted`.
pub fn copy_headers(headers: &HeaderMap, wanted: &[HeaderName]) -> HeaderMap {
    headers
        .iter()
        .filter(|(name, _)| wanted.contains(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Returns the whole address to which a reply sends the request for `address`, if it is a redirect.
pub fn redirect_target(address: &Uri, reply: &Response) -> Option<Url> {
    if !reply.status().is_redirection() {
        return None;
    }
    let location = reply.headers().get(header::LOCATION)?.to_str().ok()?;
    let base = Url::parse(&address.to_string()).ok()?;
    base.join(location).ok()
}

/// Returns whether a server might fold a step of the path into `..`, however that is disguised.
pub fn may_climb(path: &str) -> bool {
    path.to_lowercase().replace("%2e", ".").contains("..")
}

/// Returns whether `path` is `folder` or below it. A colon counts as a slash does, since Google's
/// APIs name a method after one.
pub fn is_below(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', ':']))
}

/// Takes out the headers that describe one connection and must not be passed to the next.
pub fn remove_hop_headers(headers: &mut HeaderMap) {
    let listed: Vec<_> = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|names| names.split(','))
        .map(|name| name.trim().to_owned())
        .collect();
    for name in listed.iter().map(String::as_str).chain(HOP_HEADERS) {
        headers.remove(name);
    }
}
