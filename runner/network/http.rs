//! Serves HTTP on a stream of the link.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use url::Url;

use crate::base::net::Socket;
use crate::base::secret;

/// Bounds the headers that one connection can make the host hold.
const MAX_BUFFER: usize = 128 << 10;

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

    pub fn bad_request(part: &str) -> Self {
        let sentence = format!("the request cannot be passed on, because {part} is not valid");
        Self::new(StatusCode::BAD_REQUEST, "bad-request", sentence)
    }

    pub fn response(&self) -> Response {
        let text = format!("acp-runner: {}\n", secret::mask(&self.sentence));
        (self.status, [("x-acp-runner-refusal", self.code)], text).into_response()
    }
}

pub fn is_websocket(request: &Request<Body>) -> bool {
    let protocol = request.headers().get(header::UPGRADE);
    request.method() == hyper::Method::GET
        && protocol.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Java and libcurl offer HTTP/2 on plain connections, and do well without it.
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

/// The whole address to which a reply sends the request for `address`, if it is a redirect.
pub fn redirect_target(address: &Uri, reply: &Response) -> Option<Url> {
    let location = reply
        .headers()
        .get(header::LOCATION)
        .filter(|_| reply.status().is_redirection());
    Url::parse(&address.to_string())
        .ok()?
        .join(location?.to_str().ok()?)
        .ok()
}

/// Whether a server might fold a step of the path into `..`, however that is disguised.
pub fn may_climb(path: &str) -> bool {
    path.to_lowercase().replace("%2e", ".").contains("..")
}

/// Google's APIs name a method after a colon.
pub fn is_below(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', ':']))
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
