//! Which requests get a key, and where they go. Pure: nothing here dials.

use std::sync::Arc;

use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, StatusCode};
use url::Url;

use super::sign_in::SignIn;
use crate::base::digest;
use crate::base::host::{Destination, HostPattern};
use crate::base::secret::{self, STAND_IN_PREFIX, Secret};
use crate::config::record::moved_path;
use crate::network::http::{self, Refusal};

/// The headers that can carry a key. It goes in no other, since a server may quote those back in
/// any form.
const AUTH_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
const STAND_IN_BYTES: usize = 16;
const SCHEMES: [&str; 2] = ["Bearer ", "token "];
/// The other ways in which a request can say whose account it is for.
const AUTH_PARAMETERS: [&str; 6] = [
    "key",
    "$key",
    "api_key",
    "api-key",
    "access_token",
    "oauth_token",
];

/// A real credential, which stays on the host.
#[derive(Clone)]
pub enum Key {
    Fixed(Secret),
    SignIn(Arc<SignIn>),
}

/// One key, and the only places where it may go.
pub struct Route {
    /// What the machine has in the key's place.
    pub stand_in: String,
    /// Where the key comes from, and how to replace it.
    pub origin: [String; 2],
    pub(super) key: Key,
    pub(super) scopes: Vec<KeyScope>,
}

/// A host at which a key may be used, and the paths for which it may.
#[derive(Clone)]
pub struct KeyScope {
    /// What the agent dials.
    pub host: HostPattern,
    /// The address that the agent believes in, and the one that gets its requests. With none, they
    /// go by HTTPS to the host that it dialled.
    pub addresses: Option<[Url; 2]>,
    /// The paths that get the key, as the upstream spells them. With no list, any does.
    pub paths: Option<Vec<String>>,
    /// Paths that can be read with no key. They go to the host that the agent dialled.
    pub open: Vec<String>,
}

/// A header that carries a stand-in.
pub(super) struct StandInHeader<'a> {
    pub name: &'static str,
    /// What stands before the stand-in, such as `Bearer `. It may be empty.
    pub scheme: &'static str,
    pub route: &'a Route,
}

/// Where a request goes, and with which keys.
pub(super) enum Routing<'a> {
    /// It goes to the upstream with the keys that its stand-ins stand for.
    Keyed {
        address: Url,
        /// Whether a record has given the key another upstream than the agent believes in.
        is_moved: bool,
        stand_ins: Vec<StandInHeader<'a>>,
    },
    /// It reads a path that needs no key.
    Open(Url),
    /// It has none of this host's stand-ins.
    Foreign,
}

impl Route {
    pub fn new(key: Key, scopes: Vec<KeyScope>) -> Self {
        let stand_in = match &key {
            Key::Fixed(_) => {
                let random = secret::random_hex::<STAND_IN_BYTES>();
                format!("{STAND_IN_PREFIX}{random}")
            }
            Key::SignIn(sign_in) => sign_in.stand_in(),
        };
        Self {
            stand_in,
            origin: Default::default(),
            key,
            scopes,
        }
    }

    /// Returns the scopes at the host that was dialled. On a bridged port that is all of them.
    fn scopes_at(&self, dialled: Option<&Destination>) -> impl Iterator<Item = &KeyScope> {
        self.scopes
            .iter()
            .filter(move |scope| dialled.is_none_or(|host| scope.host.matches(host)))
    }

    /// Returns the upstream's address for a request, and whether a record has moved that.
    fn address(&self, dialled: Option<&Destination>, head: &Parts) -> Option<(Url, bool)> {
        self.scopes_at(dialled)
            .find_map(|scope| Some((scope.address(dialled, head)?, scope.is_moved())))
    }

    /// Returns the scheme before the stand-in, if the header's value is one.
    fn scheme_in(&self, value: &[u8]) -> Option<&'static str> {
        let begins = |scheme: &&str| {
            value
                .get(..scheme.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
        };
        let scheme = SCHEMES.into_iter().find(begins).unwrap_or_default();
        // A sign-in's stand-in is the signature of a token.
        let token = value[scheme.len()..].rsplit(|byte| *byte == b'.').next()?;
        // Digests are compared, so that the timing gives nothing away.
        if digest::short([token]) != digest::short([&self.stand_in]) {
            return None;
        }
        Some(scheme)
    }
}

impl KeyScope {
    fn is_moved(&self) -> bool {
        self.addresses
            .as_ref()
            .is_some_and(|[seen, upstream]| seen != upstream)
    }

    /// Returns the upstream's address for a request, if its path is allowed.
    fn address(&self, dialled: Option<&Destination>, head: &Parts) -> Option<Url> {
        let path = head.uri.path();
        let allowed = self.paths.as_deref();
        match &self.addresses {
            Some([seen, upstream]) if seen != upstream => {
                let moved = moved_path(path, seen, upstream);
                within(upstream.clone(), &moved, head, allowed)
            }
            Some([_, upstream]) => within(upstream.clone(), path, head, allowed),
            None => within(https_origin(dialled?)?, path, head, allowed),
        }
    }

    /// Returns the address for a request with no key, if its path is an open one.
    fn open_address(&self, dialled: &Destination, head: &Parts) -> Option<Url> {
        within(
            https_origin(dialled)?,
            head.uri.path(),
            head,
            Some(&self.open),
        )
    }
}

fn https_origin(destination: &Destination) -> Option<Url> {
    format!("https://{destination}").parse().ok()
}

/// Returns `address` with `path` and the request's query, unless that leaves the `allowed` paths.
/// With no list, any path is allowed.
fn within(mut address: Url, path: &str, head: &Parts, allowed: Option<&[String]>) -> Option<Url> {
    address.set_path(path);
    address.set_query(head.uri.query());
    let Some(allowed) = allowed else {
        return Some(address);
    };
    // The path is judged as the parser has left it, which is how it will be sent.
    let path = address.path();
    let is_below = allowed.iter().any(|folder| http::is_below(path, folder));
    if !is_below || http::may_climb(path) {
        return None;
    }
    Some(address)
}

/// Decides where a request goes, and with which keys. `dialled` is the inspected host. There is
/// none on a bridged port.
pub(super) fn judge<'a>(
    routes: &'a [Route],
    dialled: Option<&Destination>,
    head: &Parts,
) -> Result<Routing<'a>, Refusal> {
    let mut stand_ins = Vec::new();
    let mut has_other_credential = has_auth_parameter(head);
    for (name, value) in auth_headers(&head.headers) {
        match find_stand_in(routes, dialled, name, value) {
            Some(stand_in) => stand_ins.push(stand_in),
            None => has_other_credential = true,
        }
    }

    if stand_ins.is_empty() {
        if !has_other_credential && let Some(address) = open_address(routes, dialled, head) {
            return Ok(Routing::Open(address));
        }
        return Ok(Routing::Foreign);
    }
    if has_other_credential && dialled.is_some() {
        let sentence = "the request has another credential beside the stand-in key".into();
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "bad-key", sentence));
    }

    let Some((address, is_moved)) = keyed_address(&stand_ins, dialled, head) else {
        let method = &head.method;
        let path = head.uri.path();
        let sentence = format!("{method} {path} is not among `machine.broker`'s `paths`");
        return Err(Refusal::forbidden("path-not-allowed", sentence));
    };
    Ok(Routing::Keyed {
        address,
        is_moved,
        stand_ins,
    })
}

/// Returns the stand-in in a header, if it is that of a route with a scope at the dialled host.
fn find_stand_in<'a>(
    routes: &'a [Route],
    dialled: Option<&Destination>,
    name: &'static str,
    value: &[u8],
) -> Option<StandInHeader<'a>> {
    for route in routes {
        let is_here = route.scopes_at(dialled).next().is_some();
        if is_here && let Some(scheme) = route.scheme_in(value) {
            return Some(StandInHeader {
                name,
                scheme,
                route,
            });
        }
    }
    None
}

/// Returns the address for a request that only reads a path that is open with no key.
fn open_address(routes: &[Route], dialled: Option<&Destination>, head: &Parts) -> Option<Url> {
    if !matches!(head.method, Method::GET | Method::HEAD) || http::has_body(head) {
        return None;
    }
    routes
        .iter()
        .flat_map(|route| route.scopes_at(dialled))
        .find_map(|scope| scope.open_address(dialled?, head))
}

/// Returns what [`Route::address`] does, if the routes of all the stand-ins agree on it.
fn keyed_address(
    stand_ins: &[StandInHeader],
    dialled: Option<&Destination>,
    head: &Parts,
) -> Option<(Url, bool)> {
    // TRACE asks the server to send the request's headers back.
    let is_unsafe_method = matches!(head.method.as_str(), "TRACE" | "TRACK" | "CONNECT");
    if is_unsafe_method || !head.uri.path().starts_with('/') {
        return None;
    }
    let (first, others) = stand_ins.split_first()?;
    let found = first.route.address(dialled, head)?;
    for other in others {
        if other.route.address(dialled, head)? != found {
            return None;
        }
    }
    Some(found)
}

/// Returns the name and value of each header that can carry a key and is not empty.
fn auth_headers(headers: &HeaderMap) -> impl Iterator<Item = (&'static str, &[u8])> {
    let values = |name| {
        headers
            .get_all(name)
            .iter()
            .map(move |value| (name, value.as_bytes()))
    };
    // Some clients send the header of a key that they do not have.
    AUTH_HEADERS
        .into_iter()
        .flat_map(values)
        .filter(|(_, value)| !value.is_empty())
}

fn has_auth_parameter(head: &Parts) -> bool {
    url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
        .any(|(name, _)| AUTH_PARAMETERS.contains(&name.to_lowercase().as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(seen: &str, upstream: &str, path: &str) -> Route {
        let addresses: [Url; 2] = [seen.parse().unwrap(), upstream.parse().unwrap()];
        let scope = KeyScope {
            host: Destination::of_url(&addresses[0]).unwrap().into(),
            addresses: Some(addresses),
            paths: Some(vec![path.into()]),
            open: vec!["/open".into()],
        };
        Route::new(Key::Fixed(Secret::new("k")), vec![scope])
    }

    fn at(host: &str) -> Destination {
        Destination {
            host: host.parse().unwrap(),
            port: 443,
        }
    }

    fn sent_to(routes: &[Route], path: &str) -> Option<String> {
        let request = hyper::Request::post(path).header("x-api-key", &routes[0].stand_in);
        let (head, ()) = request.body(()).ok()?.into_parts();
        match judge(routes, Some(&at("api.test")), &head) {
            Ok(Routing::Keyed { address, .. }) => Some(address.into()),
            _ => None,
        }
    }

    #[test]
    fn no_spelling_of_a_path_leaves_the_list_or_the_upstream() {
        let routes = [route(
            "https://api.test/v1",
            "https://api.test/v1",
            "/v1/models",
        )];
        for path in ["/v1/models", "/v1/models/a:b", "/v1/x/../models"] {
            assert!(
                sent_to(&routes, path)
                    .unwrap()
                    .starts_with("https://api.test/"),
                "{path}"
            );
        }
        let refused = "/v1/modelsx /v1/models/../files /v1/models/%2E%2e/files \
            //other.test/v1/models /v1/models/..%2ffiles \
            /v1/models/..;/files /v1/models\\..\\files";
        for path in refused.split_whitespace() {
            assert_eq!(sent_to(&routes, path), None, "{path}");
        }
    }

    #[test]
    fn a_moved_upstream_gets_the_path_below_its_own() {
        let routes = [route(
            "https://api.test/v1",
            "http://gateway.test:81/ai/",
            "/ai/models",
        )];
        let sent = sent_to(&routes, "/v1/models/m?alt=sse");
        assert_eq!(
            sent.as_deref(),
            Some("http://gateway.test:81/ai/models/m?alt=sse")
        );
    }

    #[test]
    fn a_key_goes_only_to_its_own_host_and_paths_and_never_beside_another() {
        let routes = [
            route("https://api.test/v1", "https://api.test/v1", "/v1/models"),
            route(
                "https://other.test",
                "https://gateway.test/ai",
                "/ai/v1/models",
            ),
        ];
        let homes = [
            ("api.test", "https://api.test/v1/models"),
            ("other.test", "https://gateway.test/ai/v1/models"),
        ];
        let steps = [
            "v1", "v1", "models", "models", "open", "..", "%2e%2e", "", ".", "@a.test", "x", "%2f",
            "\\",
        ];
        let mut random = fastrand::Rng::with_seed(13);
        let mut keyed = 0;
        let mut open = 0;
        for _ in 0..60_000 {
            let mut pick = |choices: &[&str]| choices[random.usize(..choices.len())].to_owned();
            let host = pick(&["api.test", "other.test", "api.test.a.test"]);
            let method = pick(&["GET", "POST", "POST", "TRACE"]);
            let query = pick(&["", "", "?a=1", "?KEY=theirs", "?a=1&%6bey=theirs"]);
            let mut path = pick(&["", "/v1/models"]);
            for _ in 0..pick(&["a", "aa", "aaa"]).len() {
                path = format!("{path}/{}", pick(&steps));
            }
            let mut request = hyper::Request::builder()
                .method(&*method)
                .uri(path + &query);
            let mut tokens = Vec::new();
            for _ in 0..pick(&["", "a", "a", "aa"]).len() {
                tokens.push(pick(&[&routes[0].stand_in, &routes[1].stand_in, "theirs"]));
                let value = pick(&["", "bearer "]) + &tokens[tokens.len() - 1];
                request = request.header(pick(&AUTH_HEADERS), value);
            }
            let Ok((head, ())) = request.body(()).map(hyper::Request::into_parts) else {
                continue;
            };
            match judge(&routes, Some(&at(&host)), &head) {
                Ok(Routing::Keyed { address, .. }) => {
                    let own = homes
                        .iter()
                        .position(|(dialled, _)| *dialled == host)
                        .unwrap();
                    assert!(
                        tokens.iter().all(|token| *token == routes[own].stand_in),
                        "{head:?}"
                    );
                    assert!(address.as_str().starts_with(homes[own].1), "{head:?}");
                    assert!(
                        !address.path().replace("%2e", ".").contains(".."),
                        "{head:?}"
                    );
                    assert!(method != "TRACE" && !query.contains("theirs"), "{head:?}");
                    keyed += 1;
                }
                Ok(Routing::Open(address)) => {
                    assert!(tokens.is_empty() && method == "GET" && !query.contains("theirs"));
                    assert!(
                        address
                            .as_str()
                            .starts_with(&format!("https://{host}/open"))
                    );
                    open += 1;
                }
                Ok(Routing::Foreign) | Err(_) => {}
            }
        }
        assert!(keyed > 100 && open > 10, "{keyed} {open}");
    }
}
