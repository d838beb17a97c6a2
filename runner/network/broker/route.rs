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

/// The key goes in no other header, since a server may quote those back in any form.
const AUTH_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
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

#[derive(Clone)]
pub enum Key {
    Fixed(Secret),
    SignIn(Arc<SignIn>),
}

/// One key, and the only places where it may go.
pub struct Route {
    pub stand_in: String,
    /// Where the key comes from, and how to replace it.
    pub origin: [String; 2],
    pub(super) key: Key,
    pub(super) places: Vec<Place>,
}

#[derive(Clone)]
pub struct Place {
    /// What the agent dials.
    pub host: HostPattern,
    /// The address that the agent believes in, and the one that gets its requests. With none, they
    /// go by HTTPS to the host that it dialled.
    pub addresses: Option<[Url; 2]>,
    /// As the upstream spells them. `None`: any.
    pub paths: Option<Vec<String>>,
    /// Paths that can be read with no key. They go to the host that the agent dialled.
    pub open: Vec<String>,
}

/// A header that carries a stand-in.
pub(super) struct Carrier<'a> {
    pub header: &'static str,
    pub scheme: &'static str,
    pub route: &'a Route,
}

pub(super) enum Verdict<'a> {
    Keyed {
        address: Url,
        is_moved: bool,
        carriers: Vec<Carrier<'a>>,
    },
    Open(Url),
    /// It has none of this host's stand-ins.
    Foreign,
}

impl Route {
    pub fn new(key: Key, places: Vec<Place>) -> Self {
        let stand_in = match &key {
            Key::Fixed(_) => format!("{STAND_IN_PREFIX}{}", secret::random_hex::<16>()),
            Key::SignIn(sign_in) => sign_in.stand_in(),
        };
        Self {
            stand_in,
            origin: Default::default(),
            key,
            places,
        }
    }

    /// A bridged port has one place, whatever host was dialled.
    fn places_at(&self, dialled: Option<&Destination>) -> impl Iterator<Item = &Place> {
        self.places
            .iter()
            .filter(move |place| dialled.is_none_or(|it| place.host.matches(it)))
    }

    /// The upstream's address for a request, and whether a record has moved that.
    fn address(&self, dialled: Option<&Destination>, head: &Parts) -> Option<(Url, bool)> {
        self.places_at(dialled)
            .find_map(|it| Some((it.address(dialled, head)?, it.is_moved())))
    }

    /// The scheme before the stand-in, if the header's value is one.
    fn scheme_in(&self, value: &[u8]) -> Option<&'static str> {
        let begins = |scheme: &&str| {
            value
                .get(..scheme.len())
                .is_some_and(|it| it.eq_ignore_ascii_case(scheme.as_bytes()))
        };
        let scheme = SCHEMES.into_iter().find(begins).unwrap_or_default();
        // A sign-in's stand-in is the signature of a token.
        let token = value[scheme.len()..].rsplit(|byte| *byte == b'.').next()?;
        // Digests are compared, so that the timing gives nothing away.
        (digest::short([token]) == digest::short([&self.stand_in])).then_some(scheme)
    }
}

impl Place {
    fn is_moved(&self) -> bool {
        self.addresses
            .as_ref()
            .is_some_and(|[seen, upstream]| seen != upstream)
    }

    /// The upstream's address for a request, if its path is allowed.
    fn address(&self, dialled: Option<&Destination>, head: &Parts) -> Option<Url> {
        let (base, path) = match &self.addresses {
            Some([seen, upstream]) if self.is_moved() => (
                upstream.clone(),
                moved_path(head.uri.path(), seen, upstream),
            ),
            Some([_, upstream]) => (upstream.clone(), head.uri.path().to_owned()),
            None => (
                format!("https://{}", dialled?).parse().ok()?,
                head.uri.path().to_owned(),
            ),
        };
        within(base, &path, head, self.paths.as_deref())
    }
}

fn within(mut address: Url, path: &str, head: &Parts, paths: Option<&[String]>) -> Option<Url> {
    address.set_path(path);
    address.set_query(head.uri.query());
    let Some(paths) = paths else {
        return Some(address);
    };
    let climbs = http::may_climb(address.path());
    (paths.iter().any(|it| http::is_below(address.path(), it)) && !climbs).then_some(address)
}

/// `dialled` is the inspected host. There is none on a bridged port.
pub(super) fn judge<'a>(
    routes: &'a [Route],
    dialled: Option<&Destination>,
    head: &Parts,
) -> Result<Verdict<'a>, Refusal> {
    let here = || {
        routes
            .iter()
            .flat_map(|route| route.places_at(dialled).map(move |it| (route, it)))
    };
    let mut carriers = Vec::new();
    let mut has_other = has_auth_parameter(head);
    for (header, value) in auth_headers(&head.headers) {
        let ours = here().find_map(|(route, _)| Some((route, route.scheme_in(value)?)));
        match ours {
            Some((route, scheme)) => carriers.push(Carrier {
                header,
                scheme,
                route,
            }),
            None => has_other = true,
        }
    }
    let Some(first) = carriers.first() else {
        let is_read = matches!(head.method, Method::GET | Method::HEAD) && !has_other;
        let open = here()
            .filter(|_| is_read && !http::has_body(head))
            .find_map(|(_, place)| {
                let base = format!("https://{}", dialled?).parse().ok()?;
                within(base, head.uri.path(), head, Some(&place.open))
            });
        return Ok(open.map_or(Verdict::Foreign, Verdict::Open));
    };
    if has_other && dialled.is_some() {
        let sentence = "the request has another credential beside the stand-in key".into();
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "bad-key", sentence));
    }
    // TRACE asks the server to send the request's headers back.
    let is_sound = head.uri.path().starts_with('/')
        && !matches!(head.method.as_str(), "TRACE" | "TRACK" | "CONNECT");
    let found = first.route.address(dialled, head).filter(|found| {
        is_sound
            && carriers
                .iter()
                .all(|it| it.route.address(dialled, head).as_ref() == Some(found))
    });
    let (address, is_moved) = found.ok_or_else(|| {
        let method = &head.method;
        let path = head.uri.path();
        Refusal::forbidden(
            "path-not-allowed",
            format!("{method} {path} is not among `machine.broker`'s `paths`"),
        )
    })?;
    Ok(Verdict::Keyed {
        address,
        is_moved,
        carriers,
    })
}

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
        let addresses: [Url; 2] = [seen, upstream].map(|it| it.parse().unwrap());
        let place = Place {
            host: Destination::of_url(&addresses[0]).unwrap().into(),
            addresses: Some(addresses),
            paths: Some(vec![path.into()]),
            open: vec!["/open".into()],
        };
        Route::new(Key::Fixed(Secret::new("k")), vec![place])
    }

    fn at(host: &str) -> Destination {
        Destination {
            host: host.parse().unwrap(),
            port: 443,
        }
    }

    fn sent_to(routes: &[Route], path: &str) -> Option<String> {
        let request = hyper::Request::post(path).header("x-api-key", &routes[0].stand_in);
        match judge(
            routes,
            Some(&at("api.test")),
            &request.body(()).ok()?.into_parts().0,
        ) {
            Ok(Verdict::Keyed { address, .. }) => Some(address.into()),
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
                Ok(Verdict::Keyed { address, .. }) => {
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
                Ok(Verdict::Open(address)) => {
                    assert!(tokens.is_empty() && method == "GET" && !query.contains("theirs"));
                    assert!(
                        address
                            .as_str()
                            .starts_with(&format!("https://{host}/open"))
                    );
                    open += 1;
                }
                Ok(Verdict::Foreign) | Err(_) => {}
            }
        }
        assert!(keyed > 100 && open > 10, "{keyed} {open}");
    }
}
