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
use hyper::{HeaderMap, Method, Request, StatusCode};
pub use route::{Key, KeyScope, Route};
use route::{Routing, StandInHeader, judge};
pub use sign_in::SignIn;
use url::Url;

use super::http::{self, Refusal};
use super::mask::Mask;
use super::upstream::Addresses;
use super::{HostLog, Network, Upstreams, rule};
use crate::base::host::{Destination, HostPattern};
use crate::base::secret::Secret;
use crate::base::task::Task;
use crate::link::Listener;

/// What swaps stand-ins for keys, at the inspected hosts or on one bridged port.
pub struct Broker {
    pub routes: Vec<Route>,
    pub network: Network,
    pub log: Arc<HostLog>,
    pub alarm: Arc<Alarm>,
    upstreams: Upstreams,
    cookies: Cookies,
}

/// What the broker made of a request.
pub(super) enum Relayed {
    Answered(Response),
    /// The request is none of the broker's business.
    Foreign(Box<Request<Body>>),
}

impl Route {
    /// Returns the hosts that the proxy inspects for this key.
    pub fn hosts(&self) -> Vec<HostPattern> {
        let mut hosts: Vec<_> = self.scopes.iter().map(|scope| scope.host.clone()).collect();
        if let Some(token_host) = self.sign_in().and_then(SignIn::token_host) {
            hosts.push(token_host.into());
        }
        hosts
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

    /// Returns whether any key is brokered at the destination.
    pub(super) fn guards(&self, destination: &Destination) -> bool {
        self.routes
            .iter()
            .flat_map(Route::hosts)
            .any(|host| host.matches(destination))
    }

    /// Sends a request on with the real keys in place of its stand-ins, or hands it back if it is
    /// not the broker's. `dialled` is the inspected host. There is none on a bridged port.
    pub(super) async fn relay(
        &self,
        request: Request<Body>,
        dialled: Option<&Destination>,
    ) -> Result<Relayed, Refusal> {
        let is_websocket = http::is_websocket(&request);
        let (head, body) = request.into_parts();
        if let Some(sign_in) = self.routes.iter().find_map(Route::sign_in)
            && sign_in.is_refresh(dialled, head.uri.path())
        {
            return sign_in.answer_refresh(body).await.map(Relayed::Answered);
        }

        let routing = judge(&self.routes, dialled, &head)?;
        let request = Request::from_parts(head, body);
        let (address, is_moved, stand_ins) = match routing {
            Routing::Keyed {
                address,
                is_moved,
                stand_ins,
            } => (address, is_moved, stand_ins),
            Routing::Open(address) => (address, false, Vec::new()),
            Routing::Foreign => return Ok(Relayed::Foreign(request.into())),
        };

        let upstream = self
            .admit(&address)
            .inspect_err(|refusal| self.note_unreachable(&stand_ins, refusal))?;
        let request = self.readdress(request, &address, &upstream, dialled.is_some())?;
        let reply = self
            .send(request, &upstream, &stand_ins, is_websocket)
            .await?;

        // The agent takes a gateway for its vendor, and would try again and again.
        if is_websocket && is_moved && reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            let refusal = no_websocket(&upstream.to_string());
            return Ok(Relayed::Answered(refusal.response()));
        }
        Ok(Relayed::Answered(reply))
    }

    /// Gives a request the upstream's address. One for an inspected host also loses the cookies
    /// that the upstream has not set.
    fn readdress(
        &self,
        mut request: Request<Body>,
        address: &Url,
        upstream: &Destination,
        is_inspected: bool,
    ) -> Result<Request<Body>, Refusal> {
        let uri = address.as_str().parse();
        *request.uri_mut() = uri.map_err(|_| Refusal::bad_request("its address"))?;
        if is_inspected {
            self.cookies.remove_unknown(upstream, request.headers_mut());
        }
        Ok(request)
    }

    /// Sends a request with the real keys, and notes what its reply says of them.
    async fn send(
        &self,
        mut request: Request<Body>,
        upstream: &Destination,
        stand_ins: &[StandInHeader<'_>],
        is_websocket: bool,
    ) -> Result<Response, Refusal> {
        let keys = self.insert_keys(request.headers_mut(), stand_ins).await?;
        self.log.note(upstream, Ok("brokered"));
        let method = request.method().clone();
        let size = if is_websocket {
            None
        } else {
            request.body().size_hint().exact()
        };
        let reply = self
            .upstreams
            .send(request, Addresses::Any, Mask::of(&keys))
            .await
            .inspect_err(|refusal| self.note_unreachable(stand_ins, refusal))?;

        self.cookies.remember(upstream, reply.headers());
        if let Some(first) = stand_ins.first() {
            // Any other GET only reads about models or the account.
            if method != Method::GET || is_websocket {
                self.note_reply(upstream, size, reply.status());
            }
            self.alarm.on_reply(&method, &reply, upstream, first.route);
        }
        if reply.status() == StatusCode::UNAUTHORIZED {
            for (stand_in, key) in stand_ins.iter().zip(&keys) {
                if let Some(sign_in) = stand_in.route.sign_in() {
                    sign_in.note_rejection(key);
                }
            }
        }
        Ok(reply)
    }

    /// Puts the real key in place of each stand-in, and returns the keys in the same order.
    async fn insert_keys(
        &self,
        headers: &mut HeaderMap,
        stand_ins: &[StandInHeader<'_>],
    ) -> Result<Vec<Secret>, Refusal> {
        let mut keys = Vec::new();
        for stand_in in stand_ins {
            let key = match &stand_in.route.key {
                Key::Fixed(key) => key.clone(),
                Key::SignIn(sign_in) => sign_in
                    .token(headers)
                    .await
                    .inspect_err(|refusal| self.note_unreachable(stand_ins, refusal))?,
            };
            let text = format!("{}{}", stand_in.scheme, key.expose().trim());
            let mut value = HeaderValue::try_from(text).map_err(|_| {
                Refusal::bad_gateway("the key holds a character that no header can".into())
            })?;
            value.set_sensitive(true);
            headers.insert(stand_in.name, value);
            keys.push(key);
        }
        Ok(keys)
    }

    /// Notes that a request found no server, if it had a key and so may have been for the model.
    fn note_unreachable(&self, stand_ins: &[StandInHeader], refusal: &Refusal) {
        if !stand_ins.is_empty() {
            self.log.model_calls.note_unreachable(refusal.to_string());
        }
    }

    /// Notes the model's reply to a call of `size` bytes.
    fn note_reply(&self, upstream: &Destination, size: Option<u64>, status: StatusCode) {
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            self.log.model_calls.note_answer(size);
        } else {
            let cause = format!("{upstream} answered {status}");
            self.log.model_calls.note_rejection(size, cause);
        }
    }

    /// Returns the destination of an address, unless `--network none` refuses it.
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

/// Returns the refusal of a WebSocket. On its status, clients fall back to plain HTTP at once.
fn no_websocket(server: &str) -> Refusal {
    let sentence = format!("{server} carries no WebSocket");
    Refusal::new(StatusCode::UPGRADE_REQUIRED, "no-websocket", sentence)
}
