//! The HTTP proxy that is a machine's only way to the network.

mod log;
mod rule;

use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Method, Request, StatusCode};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;

pub use log::HostLog;
pub use rule::Network;
use rule::Refusal;

use super::{http, ports};
use crate::base::host::{Destination, HostPattern};
use crate::base::net::{self, Dialer};
use crate::base::task::{Task, lock};
use crate::sandbox::link::Listener;

/// After this many different hosts, refusals are no longer worth a warning each.
const MAX_WARNINGS: usize = 100;

/// Says whether the person lets an unlisted destination through.
pub type HostApproval = Box<dyn Fn(Destination) -> BoxFuture<'static, bool> + Send + Sync>;

pub struct Egress {
    pub network: Network,
    pub allowed: Vec<HostPattern>,
    /// Refused without a question or a warning.
    pub quiet: Vec<HostPattern>,
    pub log: Arc<HostLog>,
    /// Unset while there is nobody to ask.
    pub host_approval: OnceLock<HostApproval>,
    dialer: Dialer,
    warnings: AtomicUsize,
    last_fault: Mutex<Option<String>>,
}

enum Route {
    Direct(Vec<IpAddr>),
    Proxied(Box<Intercept>),
}

enum Fault {
    Refused(Refusal),
    Unreachable(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error)
    }
}

impl Egress {
    pub fn new(network: Network, allowed: Vec<HostPattern>, dialer: Dialer) -> Self {
        Self {
            network,
            allowed,
            quiet: Vec::new(),
            log: Arc::default(),
            host_approval: OnceLock::new(),
            dialer,
            warnings: AtomicUsize::new(0),
            last_fault: Mutex::default(),
        }
    }

    pub fn serve(self: Arc<Self>, listener: Listener) -> Task {
        listener.serve(move |connection| {
            let egress = self.clone();
            http::serve(connection, move |request| egress.clone().answer(request))
        })
    }

    /// Why the latest request that failed did so. Clients often hide a proxy's own words.
    pub fn last_fault(&self) -> Option<String> {
        lock(&self.last_fault).clone()
    }

    async fn answer(self: Arc<Self>, request: Request<Body>) -> Response {
        let Some(destination) = destination_of(&request) else {
            return http::refusal(
                StatusCode::BAD_REQUEST,
                "bad-request",
                "this is a proxy; send CONNECT, or a whole http:// address",
            );
        };
        let outcome = if request.method() == Method::CONNECT {
            self.tunnel(request, &destination).await
        } else {
            self.forward(request, &destination).await
        };
        let (status, code, sentence) = match outcome {
            Ok(response) => return response,
            Err(Fault::Refused(refusal)) => {
                (StatusCode::FORBIDDEN, refusal.code(), refusal.sentence(&destination))
            }
            Err(Fault::Unreachable(error)) => (
                StatusCode::BAD_GATEWAY,
                "unreachable",
                format!("cannot reach {destination}: {error}"),
            ),
        };
        let is_expected = self.network == Network::None || self.is_quiet(&destination);
        if self.log.note(&destination, Err(code))
            && !is_expected
            && self.warnings.fetch_add(1, Ordering::Relaxed) < MAX_WARNINGS
        {
            tracing::warn!("{sentence}");
        } else {
            tracing::debug!("{sentence}");
        }
        *lock(&self.last_fault) = Some(sentence.clone());
        http::refusal(status, code, &sentence)
    }

    fn is_quiet(&self, destination: &Destination) -> bool {
        self.quiet.iter().any(|pattern| pattern.matches(destination))
    }

    async fn route(&self, destination: &Destination, scheme: &str) -> Result<Route, Fault> {
        let mut allowed = self.allowed.clone();
        let host_approval = self.host_approval.get();
        let host_approval =
            host_approval.filter(|_| rule::may_ask(destination) && !self.is_quiet(destination));
        let reason = match (rule::check_name(self.network, &allowed, destination), host_approval) {
            (Ok(()), _) if self.network == Network::Public => "public",
            (Ok(()), _) => "listed",
            (Err(Refusal::Unlisted), Some(ask)) if ask(destination.clone()).await => {
                allowed.extend(rule::entry_for_yes(destination));
                "asked"
            }
            (Err(refusal), _) => return Err(Fault::Refused(refusal)),
        };
        let route = self.resolve(destination, scheme, &allowed).await?;
        if self.log.note(destination, Ok(reason)) {
            tracing::debug!("allowed {destination}");
        }
        Ok(route)
    }

    /// The name is resolved once, and only an address that was checked is dialled.
    async fn resolve(
        &self,
        destination: &Destination,
        scheme: &str,
        allowed: &[HostPattern],
    ) -> Result<Route, Fault> {
        let resolved = net::resolve(destination).await;
        let admits = |address: &IpAddr| rule::admits_address(allowed, destination, *address);
        if let Some(proxy) = self.dialer.proxy_for(destination, scheme) {
            // Behind a proxy the host often cannot resolve names, and the proxy picks the address.
            let is_private = resolved.is_ok_and(|addresses| !addresses.iter().all(admits));
            return if is_private {
                Err(Fault::Refused(Refusal::Private))
            } else {
                Ok(Route::Proxied(proxy.into()))
            };
        }
        let addresses: Vec<_> = resolved?.into_iter().filter(admits).collect();
        if addresses.is_empty() {
            Err(Fault::Refused(Refusal::Private))
        } else {
            Ok(Route::Direct(addresses))
        }
    }

    async fn tunnel(
        &self,
        request: Request<Body>,
        destination: &Destination,
    ) -> Result<Response, Fault> {
        let socket = match self.route(destination, "https").await? {
            Route::Direct(addresses) => net::connect(&addresses, destination.port).await?,
            Route::Proxied(proxy) => net::tunnel(&proxy, destination).await?,
        };
        // It ends with either connection, and the machine's ends with the link.
        tokio::spawn(async move {
            if let Ok(upgraded) = hyper::upgrade::on(request).await {
                ports::splice(TokioIo::new(upgraded), socket).await;
            }
        });
        Ok(StatusCode::OK.into_response())
    }

    async fn forward(
        &self,
        mut request: Request<Body>,
        destination: &Destination,
    ) -> Result<Response, Fault> {
        let route = self.route(destination, "http").await?;
        http::remove_hop_headers(request.headers_mut());
        // Written from what was checked, whatever the request's own `Host` says.
        let authority = if destination.port == 80 {
            destination.host.to_string()
        } else {
            destination.to_string()
        };
        request
            .headers_mut()
            .insert(HOST, HeaderValue::try_from(&authority).map_err(io::Error::other)?);
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str()).to_owned();
        let (socket, target) = match route {
            Route::Direct(addresses) => (net::connect(&addresses, destination.port).await?, path),
            Route::Proxied(proxy) => {
                request.headers_mut().extend(
                    proxy
                        .basic_auth()
                        .map(|credentials| (PROXY_AUTHORIZATION, credentials.clone())),
                );
                (net::connect_to_proxy(&proxy).await?, format!("http://{authority}{path}"))
            }
        };
        *request.uri_mut() = target.parse().map_err(io::Error::other)?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket))
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(connection);
        let mut response = sender.send_request(request).await.map_err(io::Error::other)?;
        http::remove_hop_headers(response.headers_mut());
        Ok(response.map(Body::new))
    }
}

fn destination_of(request: &Request<Body>) -> Option<Destination> {
    let uri = request.uri();
    let port = match uri.scheme_str() {
        None if request.method() == Method::CONNECT => uri.port_u16()?,
        Some("http") if request.method() != Method::CONNECT => uri.port_u16().unwrap_or(80),
        _ => return None,
    };
    Some(Destination { host: uri.host()?.parse().ok()?, port })
}
