//! Which requests are downloads. Pure: nothing here dials.

use hyper::http::request::Parts;
use hyper::{Method, header};

use crate::network::http;

/// The headers with which some servers let a GET stand for another method.
const METHOD_HEADERS: [&str; 3] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
];

/// A kind of download. Each of git's has the path of its repository.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Download<'a> {
    Plain,
    /// The GET with which a fetch begins.
    GitRefs(&'a str),
    /// The POST that says which objects are wanted.
    GitObjects(&'a str),
    /// The POST that asks where LFS files are. Its body says whether it is for a download.
    LfsBatch(&'a str),
}

/// Returns the kind of download that a request is. The error says what the request is instead.
pub fn classify(head: &Parts) -> Result<Download<'_>, String> {
    let path = head.uri.path();
    let query = head.uri.query();
    let parameters: Vec<_> =
        url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()).collect();
    let is_disguised = METHOD_HEADERS
        .iter()
        .any(|name| head.headers.contains_key(*name))
        || parameters.iter().any(|(name, _)| name == "_method");
    if is_disguised {
        return Err("a request that names another method".into());
    }
    if head.headers.contains_key(header::UPGRADE) && !http::offers_only_h2c(&head.headers) {
        return Err("a WebSocket".into());
    }
    if path.ends_with("/git-receive-pack")
        || parameters
            .iter()
            .any(|(_, value)| value == "git-receive-pack")
    {
        return Err("a git push".into());
    }

    match head.method {
        Method::GET | Method::HEAD if http::has_body(head) => {
            Err(format!("a {} with a body", head.method))
        }
        Method::GET
            if query == Some("service=git-upload-pack")
                && let Some(repository) = path.strip_suffix("/info/refs") =>
        {
            Ok(Download::GitRefs(repository))
        }
        Method::GET | Method::HEAD => Ok(Download::Plain),
        Method::POST if let Some(download) = classify_post(head) => Ok(download),
        _ => Err(format!("{} {path}", head.method)),
    }
}

/// Returns the step of a git fetch that a POST is, if it is one.
fn classify_post(head: &Parts) -> Option<Download<'_>> {
    if head.uri.query().is_some() {
        return None;
    }
    let path = head.uri.path();
    let content_type = head.headers.get(header::CONTENT_TYPE)?.to_str().ok()?;
    match content_type.split(';').next()? {
        "application/x-git-upload-pack-request" => path
            .strip_suffix("/git-upload-pack")
            .map(Download::GitObjects),
        "application/vnd.git-lfs+json" => path
            .strip_suffix("/info/lfs/objects/batch")
            .map(Download::LfsBatch),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_get_or_a_step_of_a_git_fetch_is_a_download() {
        let methods = [
            "GET", "GET", "HEAD", "POST", "POST", "PUT", "DELETE", "PATCH", "OPTIONS", "get",
        ];
        let ends = [
            "",
            "/info/refs",
            "/git-upload-pack",
            "/git-receive-pack",
            "/info/lfs/objects/batch",
            "/git-upload-pack/x",
        ];
        let queries = [
            "",
            "",
            "",
            "?service=git-upload-pack",
            "?service=git-receive-pack",
            "?%5fmethod=PUT",
        ];
        let headers = [
            ("accept", "*/*"),
            ("content-length", "0"),
            ("content-length", "7"),
            ("transfer-encoding", "chunked"),
            ("upgrade", "websocket"),
            ("x-http-method-override", "PUT"),
            ("content-type", "application/x-git-upload-pack-request"),
            (
                "content-type",
                "application/vnd.git-lfs+json; charset=utf-8",
            ),
        ];
        let mut random = fastrand::Rng::with_seed(13);
        let mut kinds = std::collections::HashSet::new();
        for _ in 0..20_000 {
            let method = random.choice(methods).unwrap();
            let end = random.choice(ends).unwrap();
            let query = random.choice(queries).unwrap();
            let given: Vec<_> = (0..random.usize(..3))
                .map(|_| random.choice(headers).unwrap())
                .collect();
            let mut request = hyper::Request::builder()
                .method(method)
                .uri(format!("/a{end}{query}"));
            for (name, value) in &given {
                request = request.header(*name, *value);
            }
            let (head, ()) = request.body(()).unwrap().into_parts();
            let has = |value: &str| given.iter().any(|(_, given)| *given == value);
            let is_marked = has("PUT")
                || has("websocket")
                || head.uri.to_string().contains("receive")
                || query.contains("PUT");
            let is_bare_get = ["GET", "HEAD"].contains(&method) && !has("7") && !has("chunked");
            let Ok(download) = classify(&head) else {
                assert!(is_marked || !is_bare_get, "{head:?}");
                continue;
            };
            assert!(!is_marked, "{head:?}");
            match download {
                Download::Plain | Download::GitRefs("/a") => assert!(is_bare_get, "{head:?}"),
                Download::GitObjects("/a") | Download::LfsBatch("/a") => {
                    assert!(method == "POST" && query.is_empty(), "{head:?}");
                }
                _ => panic!("{head:?}"),
            }
            kinds.insert(format!("{download:?}"));
        }
        assert_eq!(kinds.len(), 4);
    }
}
