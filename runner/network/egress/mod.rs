//! The HTTP proxy that is a machine's only way to the network.
//!
//! Most hosts get a blind tunnel. For a brokered host, and one that is open for downloads only, the
//! proxy ends TLS itself, and `inspect` judges each request. So it does for a host of which only
//! some addresses are open.

mod authority;
mod download;
mod forge;
mod inspect;
mod redirects;
mod trip;
mod visit;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

pub use authority::Authority;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use forge::Forges;
use futures_util::future::BoxFuture;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use redirects::Redirects;
use visit::Visit;

use super::broker::Broker;
use super::http::{self, Refusal};
use super::mask::Mask;
use super::rule::{self, Access};
use super::upstream::Addresses;
use super::{HostLog, Network, Upstreams, ports};
use crate::base::allow_entry::AllowEntry;
use crate::base::host::{Destination, HostPattern};
use crate::base::net::Dialer;
use crate::base::task::{Task, lock};
use crate::config::registries::Registries;
use crate::link::Listener;

/// After this many different hosts, refusals are no longer worth a warning each.
const MAX_WARNINGS: usize = 100;

/// What is granted for a destination that is not on the list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Grant {
    Any,
    Downloads,
    /// Downloads, since it is a host of a package registry.
    Packages,
}

/// What a machine asks of a destination that is not on the list.
#[derive(Debug, Clone)]
pub struct Call {
    pub destination: Destination,
    /// The whole address, if the call is one GET or HEAD and the grant is for that request alone.
    pub download: Option<String>,
}

pub type HostApproval = Box<dyn Fn(Call) -> BoxFuture<'static, Option<Grant>> + Send + Sync>;

pub struct Egress {
    pub allowed: Vec<AllowEntry>,
    /// Refused without a question or a warning.
    pub quiet: Vec<HostPattern>,
    /// The same for paths of inspected hosts.
    pub quiet_paths: Vec<String>,
    /// Answers for the groups on the list.
    pub groups: Option<HostApproval>,
    /// The hosts at which a group opens only some addresses.
    pub partly_in_groups: Vec<Destination>,
    /// Unset while there is nobody to ask.
    pub host_approval: OnceLock<HostApproval>,
    /// Without one, no host is to be inspected.
    pub authority: Option<Arc<Authority>>,
    pub broker: Broker,
    pub registries: Arc<Registries>,
    /// Whether the person's credential helper may serve a git fetch.
    pub is_trusted: bool,
    upstreams: Upstreams,
    forges: Forges,
    redirects: Redirects,
    warnings: AtomicUsize,
    last_fault: Mutex<Option<String>>,
}

/// What a machine may do at one destination.
#[derive(Clone, Copy)]
struct Pass {
    /// With none, only what the broker takes.
    access: Option<Access>,
    addresses: Addresses,
    /// A `read:` entry opens a private address for downloads alone.
    download_addresses: Addresses,
    reason: &'static str,
}

impl Egress {
    /// See [`Upstreams::new`] for `scripted`.
    pub fn new(
        network: Network,
        allowed: Vec<AllowEntry>,
        dialer: Dialer,
        scripted: Option<u16>,
    ) -> Self {
        let listed = allowed
            .iter()
            .filter_map(AllowEntry::for_anything)
            .cloned()
            .collect();
        // A registry's own CA must not vouch for a vendor, so the broker has its own connections.
        let for_keys = Upstreams::new(Dialer::from_environment(), Vec::new(), scripted);
        Self {
            allowed,
            quiet: Vec::new(),
            quiet_paths: Vec::new(),
            groups: None,
            partly_in_groups: Vec::new(),
            host_approval: OnceLock::new(),
            authority: None,
            broker: Broker::new(network, for_keys),
            registries: Arc::default(),
            is_trusted: false,
            upstreams: Upstreams::new(dialer, listed, scripted),
            forges: Forges::default(),
            redirects: Redirects::default(),
            warnings: AtomicUsize::new(0),
            last_fault: Mutex::default(),
        }
    }

    /// For a machine whose refusals are nothing to the person.
    #[must_use]
    pub fn without_warnings(self) -> Self {
        Self {
            warnings: MAX_WARNINGS.into(),
            ..self
        }
    }

    pub fn serve(self: Arc<Self>, listener: Listener) -> Task {
        listener.serve(move |connection| {
            let egress = self.clone();
            http::serve(Box::new(connection), move |request| {
                egress.clone().answer(request)
            })
        })
    }

    /// Stands for a server on the host's loopback, which no client asks a proxy for.
    pub fn serve_as(self: Arc<Self>, destination: Destination, listener: Listener) -> Task {
        listener.serve(move |connection| {
            let egress = self.clone();
            let destination = destination.clone();
            async move {
                let pass = Some(egress.admit(&destination, None).await);
                let visit = Visit {
                    egress,
                    destination,
                    is_spelled_plainly: true,
                    pass,
                    is_tls: false,
                };
                visit.serve(Box::new(connection)).await;
            }
        })
    }

    /// Says whether the machine may send anything to `destination` with no question.
    pub fn is_open_in_full(&self, destination: &Destination) -> bool {
        let mut listed = self.allowed.iter().filter_map(AllowEntry::for_anything);
        self.broker.network == Network::Public || listed.any(|pattern| pattern.matches(destination))
    }

    /// Why the latest request that failed did so. Clients often hide a proxy's own words.
    pub fn last_fault(&self) -> Option<String> {
        lock(&self.last_fault).clone()
    }

    fn log(&self) -> &HostLog {
        &self.broker.log
    }

    async fn answer(self: Arc<Self>, request: Request<Body>) -> Response {
        let Some(destination) = destination_of(&request) else {
            let sentence = "this is a proxy; send CONNECT, or a whole http:// address".into();
            return Refusal::new(StatusCode::BAD_REQUEST, "bad-request", sentence).response();
        };
        let passed = Box::pin(self.pass_on(request, &destination)).await;
        passed.unwrap_or_else(|refusal| self.refuse(&destination, "", &refusal))
    }

    async fn pass_on(
        self: &Arc<Self>,
        mut request: Request<Body>,
        to: &Destination,
    ) -> Result<Response, Refusal> {
        let upstreams = &self.upstreams;
        let pass = if self.is_partly_open(to) {
            None
        } else {
            Some(self.admit(to, None).await?)
        };
        let blind = pass.filter(|pass| {
            pass.access == Some(Access::Any)
                && pass.addresses == pass.download_addresses
                && !self.broker.guards(to)
                && !self.registries.has_secret_for(to)
                && !self.redirects.hide_something_at(to)
        });
        let visit = Visit {
            egress: self.clone(),
            destination: to.clone(),
            is_spelled_plainly: request.uri().host() == Some(&to.host.to_string()),
            pass: pass.map(Ok),
            is_tls: false,
        };
        if request.method() != Method::CONNECT {
            let Some(pass) = blind else {
                return Ok(visit.answer(request).await);
            };
            // Written from what was checked, however the request spells it.
            let path = request
                .uri()
                .path_and_query()
                .map_or("/", |path| path.as_str());
            let address = format!("{}{path}", to.origin("http")).parse();
            *request.uri_mut() = address.map_err(|_| Refusal::bad_request("its path"))?;
            let reply = upstreams
                .send(request, pass.addresses, Mask::default())
                .await?;
            self.allowed(to, pass.reason);
            return Ok(reply);
        }
        let socket = if let Some(pass) = blind {
            let socket = upstreams.tunnel(to, pass.addresses).await?;
            self.allowed(to, pass.reason);
            Some(socket)
        } else {
            None
        };
        // It ends with either connection, and the machine's ends with the link.
        tokio::spawn(async move {
            match (hyper::upgrade::on(request).await.map(TokioIo::new), socket) {
                (Ok(connection), Some(socket)) => ports::splice(connection, socket).await,
                (Ok(connection), None) => visit.serve(Box::new(connection)).await,
                (Err(_), _) => {}
            }
        });
        Ok(StatusCode::OK.into_response())
    }

    /// Whether a destination that is not on the list has addresses that are open by themselves. A
    /// tunnel does not show the address, so the decision then waits for each request.
    fn is_partly_open(&self, to: &Destination) -> bool {
        let network = self.broker.network;
        network == Network::Listed
            && rule::access(network, &self.allowed, to).is_none()
            && !self.broker.guards(to)
            // One of the person's own registries needs its credential, and so a pass.
            && !self.registries.hosts().any(|own| own == to)
            && (self.partly_in_groups.contains(to) || self.redirects.lead_to(to))
    }

    /// Decides by name alone, so that a refused name is never even looked up. See [`Call`] for
    /// `download`.
    async fn admit(&self, to: &Destination, download: Option<String>) -> Result<Pass, Refusal> {
        let network = self.broker.network;
        let access = rule::access(network, &self.allowed, to);
        let names = |of: fn(&AllowEntry) -> Option<&HostPattern>| {
            self.allowed
                .iter()
                .filter_map(of)
                .any(|pattern| pattern.names(to))
        };
        let pass = |access, is_known: bool, reason| {
            let [addresses, download_addresses] = [AllowEntry::for_anything, AllowEntry::pattern]
                .map(|of| {
                    if is_known || names(of) {
                        Addresses::Any
                    } else {
                        Addresses::Checked
                    }
                });
            Ok(Pass {
                access,
                addresses,
                download_addresses,
                reason,
            })
        };
        match access {
            Some(Access::Any) if network == Network::Public => {
                return pass(access, false, "public");
            }
            Some(Access::Any) => return pass(access, false, "listed"),
            Some(Access::Downloads) => return pass(access, false, "downloads"),
            None if self.broker.guards(to) => return pass(None, false, "brokered"),
            None if network == Network::None => return Err(rule::closed(to)),
            None => {}
        }
        let unlisted = || rule::unlisted(to, self.groups.is_some());
        if !rule::may_ask(to) || self.is_quiet(to) {
            return Err(unlisted());
        }
        let asked = [
            (self.groups.as_ref(), "packages"),
            (self.host_approval.get(), "asked"),
        ];
        let call = Call {
            destination: to.clone(),
            download,
        };
        for (ask, reason) in asked
            .into_iter()
            .filter_map(|(ask, reason)| Some((ask?, reason)))
        {
            if let Some(grant) = ask(call.clone()).await {
                let access = if grant == Grant::Any {
                    Access::Any
                } else {
                    Access::Downloads
                };
                let is_known =
                    grant == Grant::Packages || self.registries.hosts().any(|it| it == to);
                return pass(
                    Some(access),
                    is_known || rule::shows_its_address(to),
                    reason,
                );
            }
        }
        Err(unlisted())
    }

    fn is_quiet(&self, destination: &Destination) -> bool {
        self.quiet
            .iter()
            .any(|pattern| pattern.matches(destination))
    }

    fn allowed(&self, destination: &Destination, reason: &'static str) {
        if self.log().note(destination, Ok(reason)) {
            tracing::debug!("allowed {destination}");
        }
    }

    /// `path` is empty unless the request was inspected.
    fn refuse(&self, to: &Destination, path: &str, refusal: &Refusal) -> Response {
        let is_quiet = if path.is_empty() {
            self.is_quiet(to)
        } else {
            self.quiet_paths
                .iter()
                .any(|quiet| http::is_below(path, quiet))
        };
        let is_closed = refusal.code == rule::CLOSED;
        let is_listed = rule::access(Network::Listed, &self.allowed, to).is_some();
        if !is_quiet
            && refusal.status.is_client_error()
            && !(is_closed && (is_listed || !path.is_empty()))
        {
            self.log().note_surprise(format!("{to}{path}"));
        }
        let note = if is_quiet {
            HostLog::note_quietly
        } else {
            HostLog::note
        };
        if note(self.log(), to, Err(refusal.code))
            && !(is_quiet || is_closed || self.upstreams.is_scripted())
            && self.warnings.fetch_add(1, Ordering::Relaxed) < MAX_WARNINGS
        {
            tracing::warn!("{refusal}");
        } else {
            tracing::debug!("{refusal}");
        }
        *lock(&self.last_fault) = Some(refusal.to_string());
        refusal.response()
    }
}

fn destination_of(request: &Request<Body>) -> Option<Destination> {
    let uri = request.uri();
    let port = match uri.scheme_str() {
        None if request.method() == Method::CONNECT => uri.port_u16()?,
        Some("http") if request.method() != Method::CONNECT => uri.port_u16().unwrap_or(80),
        _ => return None,
    };
    Some(Destination {
        host: uri.host()?.parse().ok()?,
        port,
    })
}
