//! The key broker: the agent sends a stand-in, and the host sends the request on with the real key.

mod alarm;
mod cookies;
mod route;
mod sign_in;

use std::sync::Arc;

pub use alarm::Alarm;
use axum::body::{Body, HttpBody};
use axum::response::Response;
use cookies::Cookies;
use hyper::header::HeaderValue;
use hyper::{Method, Request, StatusCode};
pub use route::{Key, Place, Route};
use route::{Verdict, judge};
pub use sign_in::SignIn;
use url::Url;

use super::http::{self, Refusal};
use super::mask::Mask;
use super::upstream::Addresses;
use super::{HostLog, Network, Upstreams, rule};
use crate::base::host::{Destination, HostPattern};
use crate::base::task::Task;
use crate::link::Listener;

pub struct Broker {
    pub routes: Vec<Route>,
    pub network: Network,
    pub log: Arc<HostLog>,
    pub alarm: Arc<Alarm>,
    upstreams: Upstreams,
    cookies: Cookies,
}

pub(super) enum Relayed {
    Answered(Response),
    /// The request is none of the broker's business.
    Foreign(Box<Request<Body>>),
}

impl Route {
    /// The hosts that the proxy inspects for this key.
    pub fn hosts(&self) -> Vec<HostPattern> {
        let token_host = self
            .sign_in()
            .and_then(SignIn::token_host)
            .map(HostPattern::from);
        self.places
            .iter()
            .map(|place| place.host.clone())
            .chain(token_host)
            .collect()
    }

    fn sign_in(&self) -> Option<&SignIn> {
        match &self.key {
            Key::SignIn(sign_in) => Some(sign_in),
            Key::Fixed(_) => None,
        }
    }
}

impl Broker {
    pub(super) fn new(network: Network, upstreams: Upstreams) -> Self {
        Self {
            routes: Vec::new(),
            network,
            log: Arc::default(),
            alarm: Arc::default(),
            upstreams,
            cookies: Cookies::default(),
        }
    }

    /// Makes the broker of a bridged port, which shares this one's log and connections.
    #[must_use]
    pub fn for_port(&self, routes: Vec<Route>) -> Self {
        let fresh = Self::new(self.network, self.upstreams.clone());
        Self {
            routes,
            log: self.log.clone(),
            alarm: self.alarm.clone(),
            ..fresh
        }
    }

    /// Serves a bridged port, for an agent that was given that as its model's address.
    pub fn serve(self, listener: Listener) -> Task {
        let broker = Arc::new(self);
        listener.serve(move |connection| {
            let broker = broker.clone();
            http::serve(Box::new(connection), move |request| {
                broker.clone().answer(request)
            })
        })
    }

    async fn answer(self: Arc<Self>, request: Request<Body>) -> Response {
        let relayed = if http::is_websocket(&request) {
            Err(no_websocket("this port"))
        } else {
            self.relay(request, None).await
        };
        let refusal = match relayed {
            Ok(Relayed::Answered(response)) => return response,
            Ok(Relayed::Foreign(_)) => {
                let sentence = "this port takes only its own stand-in key, in an auth header";
                Refusal::new(StatusCode::UNAUTHORIZED, "bad-key", sentence.into())
            }
            Err(refusal) => refusal,
        };
        tracing::debug!("broker: {refusal}");
        refusal.response()
    }

    pub(super) fn guards(&self, destination: &Destination) -> bool {
        self.routes
            .iter()
            .flat_map(Route::hosts)
            .any(|host| host.matches(destination))
    }

    /// `dialled` is the inspected host. There is none on a bridged port.
    pub(super) async fn relay(
        &self,
        request: Request<Body>,
        dialled: Option<&Destination>,
    ) -> Result<Relayed, Refusal> {
        let (is_websocket, (mut head, body)) = (http::is_websocket(&request), request.into_parts());
        if let Some(sign_in) = self.routes.iter().find_map(Route::sign_in)
            && sign_in.is_refresh(dialled, head.uri.path())
        {
            return sign_in.answer_refresh(body).await.map(Relayed::Answered);
        }
        let (address, is_moved, carriers) = match judge(&self.routes, dialled, &head)? {
            Verdict::Keyed {
                address,
                is_moved,
                carriers,
            } => (address, is_moved, carriers),
            Verdict::Open(address) => (address, false, Vec::new()),
            Verdict::Foreign => {
                return Ok(Relayed::Foreign(Request::from_parts(head, body).into()));
            }
        };
        let is_keyed = !carriers.is_empty();
        let note_unreachable = |refusal: &Refusal| {
            if is_keyed {
                self.log.model_calls.note_unreachable(refusal.to_string());
            }
        };
        let upstream = self.admit(&address).inspect_err(note_unreachable)?;
        head.uri = address
            .as_str()
            .parse()
            .map_err(|_| Refusal::bad_request("its address"))?;
        if dialled.is_some() {
            self.cookies.sift(&upstream, &mut head.headers);
        }
        let mut keys = Vec::new();
        for carrier in &carriers {
            let key = match &carrier.route.key {
                Key::Fixed(key) => key.clone(),
                Key::SignIn(sign_in) => sign_in
                    .token(&head.headers)
                    .await
                    .inspect_err(note_unreachable)?,
            };
            let value = HeaderValue::try_from(format!("{}{}", carrier.scheme, key.expose().trim()));
            let mut value = value.map_err(|_| {
                Refusal::bad_gateway("the key holds a character that no header can".into())
            })?;
            value.set_sensitive(true);
            head.headers.insert(carrier.header, value);
            keys.push(key);
        }
        self.log.note(&upstream, Ok("brokered"));
        let size = body.size_hint().exact().filter(|_| !is_websocket);
        let method = head.method.clone();
        let request = Request::from_parts(head, body);
        let reply = self
            .upstreams
            .send(request, Addresses::Any, Mask::of(&keys))
            .await;
        let reply = reply.inspect_err(note_unreachable)?;
        self.cookies.remember(&upstream, reply.headers());
        // Any other GET only reads about models or the account.
        if is_keyed && (method != Method::GET || is_websocket) {
            self.note_reply(&upstream, size, reply.status());
        }
        if let Some(carrier) = carriers.first() {
            self.alarm.hear(&method, &reply, &upstream, carrier.route);
        }
        if reply.status() == StatusCode::UNAUTHORIZED {
            let held = carriers.iter().zip(&keys);
            for (sign_in, key) in held.filter_map(|(it, key)| Some((it.route.sign_in()?, key))) {
                sign_in.was_rejected(key);
            }
        }
        // The agent takes a gateway for its vendor, and would try again and again.
        if is_websocket && is_moved && reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(Relayed::Answered(
                no_websocket(&upstream.to_string()).response(),
            ));
        }
        Ok(Relayed::Answered(reply))
    }

    fn note_reply(&self, upstream: &Destination, size: Option<u64>, status: StatusCode) {
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            self.log.model_calls.note_answer(size);
        } else {
            let cause = format!("{upstream} answered {status}");
            self.log.model_calls.note_rejection(size, cause);
        }
    }

    fn admit(&self, address: &Url) -> Result<Destination, Refusal> {
        let upstream = Destination::of_url(address)
            .ok_or_else(|| Refusal::bad_gateway("the upstream has no valid host name".into()))?;
        let is_here = upstream.host.is_loopback() || self.upstreams.is_scripted();
        if self.network == Network::None && !is_here {
            self.log.note(&upstream, Err(rule::CLOSED));
            return Err(rule::closed(&upstream));
        }
        Ok(upstream)
    }
}

/// On this status, clients fall back to plain HTTP at once.
fn no_websocket(server: &str) -> Refusal {
    let sentence = format!("{server} carries no WebSocket");
    Refusal::new(StatusCode::UPGRADE_REQUIRED, "no-websocket", sentence)
}
