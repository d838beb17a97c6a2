//! An image registry that wants a password.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};

/// `user:password`, as Docker's configuration and the header both spell it.
pub const CREDENTIALS: &str = "dXNlcjpwYXNzd29yZA==";
const MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

/// Uploads, blobs and manifests, each by the last part of its path.
type Files = Arc<Mutex<HashMap<String, Bytes>>>;

/// Starts an empty registry, and returns its `host:port`.
pub fn start() -> String {
    let routes = axum::Router::new()
        .fallback(answer)
        .layer(DefaultBodyLimit::disable());
    let port = super::serve(routes.with_state(Files::default()));
    format!("127.0.0.1:{port}")
}

/// Answers a request of a push or a pull. POST begins an upload, PATCH has its bytes, and PUT
/// finishes it or stores a manifest.
async fn answer(
    State(files): State<Files>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let expected = format!("Basic {CREDENTIALS}");
    if headers
        .get("authorization")
        .is_none_or(|given| *given != expected)
    {
        let challenge = [("www-authenticate", "Basic realm=\"test\"")];
        return (StatusCode::UNAUTHORIZED, challenge).into_response();
    }

    let mut files = files.lock().unwrap();
    let name = uri.path().rsplit('/').next().unwrap().to_owned();

    match method {
        Method::POST => {
            let upload = format!("{}{}", uri.path(), fastrand::u64(..));
            (StatusCode::ACCEPTED, [("location", upload)]).into_response()
        }
        Method::PATCH => {
            let progress = [
                ("location", uri.path().to_owned()),
                ("range", format!("0-{}", body.len() - 1)),
                ("docker-upload-uuid", name.clone()),
            ];
            files.insert(name, body);
            (StatusCode::ACCEPTED, progress).into_response()
        }
        Method::PUT => {
            let whole = if body.is_empty() {
                files[&name].clone()
            } else {
                body
            };
            let digest = format!("sha256:{}", super::digest::sha256(&whole));
            files.insert(digest.clone(), whole.clone());
            files.insert(name, whole);
            (StatusCode::CREATED, [("docker-content-digest", digest)]).into_response()
        }
        _ if name.is_empty() => StatusCode::OK.into_response(),
        _ => match files.get(&name) {
            Some(found) => ([("content-type", MANIFEST)], found.clone()).into_response(),
            None => StatusCode::NOT_FOUND.into_response(),
        },
    }
}
