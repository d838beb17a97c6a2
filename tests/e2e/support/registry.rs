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

type Files = Arc<Mutex<HashMap<String, Bytes>>>;

/// Returns its address.
pub fn start() -> String {
    let routes = axum::Router::new()
        .fallback(answer)
        .layer(DefaultBodyLimit::disable());
    format!(
        "127.0.0.1:{}",
        super::serve(routes.with_state(Files::default()))
    )
}

async fn answer(
    State(files): State<Files>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    if headers
        .get("authorization")
        .is_none_or(|given| *given != format!("Basic {CREDENTIALS}"))
    {
        return (
            StatusCode::UNAUTHORIZED,
            [("www-authenticate", "Basic realm=\"test\"")],
        )
            .into_response();
    }
    let mut files = files.lock().unwrap();
    let name = uri.path().rsplit('/').next().unwrap().to_owned();
    let digest_of = |bytes: &[u8]| format!("sha256:{}", super::digest::sha256(bytes));
    match method {
        Method::POST => (
            StatusCode::ACCEPTED,
            [("location", format!("{}{}", uri.path(), fastrand::u64(..)))],
        )
            .into_response(),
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
            let digest = digest_of(&whole);
            files.extend([(digest.clone(), whole.clone()), (name, whole)]);
            (StatusCode::CREATED, [("docker-content-digest", digest)]).into_response()
        }
        _ if name.is_empty() => StatusCode::OK.into_response(),
        _ => match files.get(&name) {
            Some(found) => ([("content-type", MANIFEST)], found.clone()).into_response(),
            None => StatusCode::NOT_FOUND.into_response(),
        },
    }
}
