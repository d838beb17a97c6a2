//! The key broker: the agent sends a stand-in, and the host sends the request on with the real key.

mod mask;

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Request, StatusCode};
use tokio::sync::OnceCell;
use url::Url;

use super::egress::{HostLog, Network};
use super::http;
use crate::base::failure::with_causes;
use crate::base::host::Destination;
use crate::base::secret::{self, Secret};
use crate::base::task::{self, Task};
use crate::base::{digest, net};
use crate::sandbox::link::Listener;

pub const STAND_IN_PREFIX: &str = "acp-runner-stand-in-";
/// The key goes in no other header, since a server may quote those back in any form.
const AUTH_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];

/// One key, and the only place where it may go.
pub struct Route {
    pub stand_in: String,
    key: Secret,
    upstream: Url,
    paths: Option<Vec<String>>,
}

pub struct Broker {
    routes: Vec<Route>,
    network: Network,
    log: Arc<HostLog>,
    client: OnceCell<reqwest::Client>,
}

struct Refusal(StatusCode, &'static str, String);

impl Route {
    pub fn new(key: Secret, upstream: Url, paths: Option<Vec<String>>) -> Self {
        let stand_in = format!("{STAND_IN_PREFIX}{}", secret::random_hex::<16>());
        Self { stand_in, key, upstream, paths }
    }

    /// The headers that carry the stand-in, each with the scheme before it.
    fn carriers(&self, headers: &HeaderMap) -> Vec<(&'static str, &'static str)> {
        let carries = |name| {
            let value = headers.get(name)?.to_str().ok()?;
            let (scheme, token) = match value.split_once(' ') {
                Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                    ("Bearer ", token)
                }
                _ => ("", value),
            };
            // Digests are compared, so that the timing gives nothing away.
            (digest::short([token]) == digest::short([&self.stand_in])).then_some((name, scheme))
        };
        AUTH_HEADERS.into_iter().filter_map(carries).collect()
    }

    /// The upstream's address for a request, if its path is allowed.
    fn address(&self, path: &str, query: Option<&str>) -> Option<Url> {
        let mut address = self.upstream.clone();
        address.set_path(path);
        address.set_query(query);
        let Some(paths) = &self.paths else { return Some(address) };
        let path = address.path();
        let is_below = |allowed: &String| {
            let rest = path.strip_prefix(allowed.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', ':']))
        };
        // The parser has folded plain `..` steps. A server might fold disguised ones too.
        let climbs = path.to_lowercase().replace("%2e", ".").contains("..");
        (paths.iter().any(is_below) && !climbs).then_some(address)
    }
}

impl Broker {
    pub fn serve(routes: Vec<Route>, network: Network, log: Arc<HostLog>, on: Listener) -> Task {
        let broker = Arc::new(Self { routes, network, log, client: OnceCell::new() });
        on.serve(move |connection| {
            let broker = broker.clone();
            http::serve(connection, move |request| broker.clone().answer(request))
        })
    }

    async fn answer(self: Arc<Self>, request: Request<Body>) -> Response {
        self.relay(request).await.unwrap_or_else(|Refusal(status, code, sentence)| {
            tracing::debug!("broker: {sentence}");
            http::refusal(status, code, &secret::mask(&sentence))
        })
    }

    async fn relay(&self, request: Request<Body>) -> Result<Response, Refusal> {
        let (mut head, body) = request.into_parts();
        if head.headers.contains_key(header::UPGRADE) && head.method == hyper::Method::GET {
            // On this status, clients fall back to plain HTTP at once.
            let sentence = "the key broker carries no WebSocket".into();
            return Err(Refusal(StatusCode::UPGRADE_REQUIRED, "no-websocket", sentence));
        }
        let route = self.routes.iter().find(|route| !route.carriers(&head.headers).is_empty());
        let route = route.ok_or_else(|| {
            let sentence = "this port takes only its own stand-in key, in an auth header".into();
            Refusal(StatusCode::UNAUTHORIZED, "bad-key", sentence)
        })?;
        let address = self.admit(route, &head)?;
        swap_key(route, &mut head.headers)?;

        let mut outgoing = self.client().await?.request(head.method, address).headers(head.headers);
        if !body.is_end_stream() {
            outgoing = outgoing.body(reqwest::Body::wrap_stream(body.into_data_stream()));
        }
        let origin = route.upstream.origin().ascii_serialization();
        let reply = outgoing.send().await.map_err(|error| {
            bad_gateway(format!("cannot reach {origin}: {}", with_causes(&error.without_url())))
        })?;
        if reply.headers().get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity")
        {
            return Err(bad_gateway(format!("{origin} compressed its reply, though asked not to")));
        }
        Ok(mask::reply(reply, route.key.expose()))
    }

    fn admit(&self, route: &Route, head: &hyper::http::request::Parts) -> Result<Url, Refusal> {
        let forbidden = |code, sentence| Refusal(StatusCode::FORBIDDEN, code, sentence);
        let destination = Destination::of_url(&route.upstream)
            .ok_or_else(|| bad_gateway("the upstream has no valid host name".into()))?;
        if self.network == Network::None && !destination.host.is_loopback() {
            self.log.note(&destination, Err("network-none"));
            let sentence = format!("{destination} is out of reach with `--network none`");
            return Err(forbidden("network-none", sentence));
        }
        let path = head.uri.path();
        // TRACE asks the server to send the request's headers back.
        let address = route.address(path, head.uri.query()).filter(|_| {
            path.starts_with('/') && !matches!(head.method.as_str(), "TRACE" | "TRACK" | "CONNECT")
        });
        let address = address.ok_or_else(|| {
            let sentence =
                format!("{} {path} is not among `machine.broker`'s `paths`", head.method);
            forbidden("path-not-allowed", sentence)
        })?;
        self.log.note(&destination, Ok("brokered"));
        Ok(address)
    }

    /// Made at the first request: reading the host's certificates would slow every start.
    async fn client(&self) -> Result<&reqwest::Client, Refusal> {
        // A redirect would carry the key to another server.
        let build = || net::http_client().redirect(reqwest::redirect::Policy::none()).build();
        let client = self.client.get_or_try_init(|| task::blocking(build)).await;
        client.map_err(|error| bad_gateway(with_causes(&error)))
    }
}

fn bad_gateway(sentence: String) -> Refusal {
    Refusal(StatusCode::BAD_GATEWAY, "unreachable", sentence)
}

fn swap_key(route: &Route, headers: &mut HeaderMap) -> Result<(), Refusal> {
    let carriers = route.carriers(headers);
    http::remove_hop_headers(headers);
    // The client writes `Host`. A reply in pieces, or compressed, could not be masked.
    for name in [header::HOST, header::RANGE, header::EXPECT] {
        headers.remove(name);
    }
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for (name, scheme) in carriers {
        let mut value = HeaderValue::try_from(format!("{scheme}{}", route.key.expose().trim()))
            .map_err(|_| bad_gateway("the key holds a character that no header can".into()))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_path_leaves_the_list_or_the_upstream() {
        let upstream = "https://api.test/v1".parse().unwrap();
        let route = Route::new(Secret::new("k"), upstream, Some(vec!["/v1/models".into()]));
        for path in ["/v1/models", "/v1/models/a:b", "/v1/x/../models"] {
            assert_eq!(route.address(path, None).unwrap().host_str(), Some("api.test"), "{path}");
        }
        let refused = "/v1/modelsx /v1/models/../files /v1/models/%2E%2e/files //other.test/v1/models \
                       /v1/models/..%2ffiles /v1/models/..;/files /v1/models\\..\\files";
        for path in refused.split_whitespace() {
            assert_eq!(route.address(path, None), None, "{path}");
        }
    }
}
