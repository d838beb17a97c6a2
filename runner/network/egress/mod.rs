//! The HTTP proxy that is a machine's only way to the network.
//!
//! Most hosts get a blind tunnel. For a brokered host, and one that is open for downloads only, the
//! proxy ends TLS itself, and `inspect` judges each request. So it does for a host of which only
//! some addresses are open.

mod authority;
mod connection;
mod download;
mod forge;
mod inspect;
mod redirects;
mod request;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

pub use authority::Authority;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use connection::InspectedConnection;
use forge::Forges;
use futures_util::future::BoxFuture;
use hyper::upgrade::Upgraded;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use redirects::Redirects;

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

/// What decides on a call to a destination that is not on the list. `None` is a refusal.
pub type HostApproval = Box<dyn Fn(Call) -> BoxFuture<'static, Option<Grant>> + Send + Sync>;

/// One machine's proxy.
pub struct Egress {
    /// The allow list.
    pub allowed: Vec<AllowEntry>,
    /// The hosts that are refused without a question or a warning.
    pub quiet: Vec<HostPattern>,
    /// The paths of inspected hosts whose refusal gives no warning.
    pub quiet_paths: Vec<String>,
    /// What answers for the groups on the list.
    pub groups: Option<HostApproval>,
    /// The hosts at which a group opens only some addresses.
    pub partly_in_groups: Vec<Destination>,
    /// What asks the person. It is unset while there is nobody to ask.
    pub host_approval: OnceLock<HostApproval>,
    /// The CA for inspected hosts. Without one, no host is to be inspected.
    pub authority: Option<Arc<Authority>>,
    pub broker: Broker,
    pub registries: Arc<Registries>,
    /// Whether the person's credential helper may serve a git fetch.
    pub is_trusted: bool,
    upstreams: Upstreams,
    forges: Forges,
    redirects: Redirects,
    warnings: AtomicUsize,
    last_refusal: Mutex<Option<String>>,
}

/// What a machine may do at one destination.
#[derive(Clone, Copy)]
struct Admission {
    /// What it may send. With none, only what the broker takes.
    access: Option<Access>,
    /// The addresses to which the name may lead.
    addresses: Addresses,
    /// The same for a download. A `read:` entry opens a private address for downloads alone.
    download_addresses: Addresses,
    /// Why it may, as the log says it.
    reason: &'static str,
}

impl Egress {
    /// Makes a proxy with no keys, groups or CA. See [`Upstreams::new`] for `scripted`.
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
            last_refusal: Mutex::default(),
        }
    }

    /// Turns off warnings, for a machine whose refusals are nothing to the person.
    #[must_use]
    pub fn without_warnings(self) -> Self {
        Self {
            warnings: MAX_WARNINGS.into(),
            ..self
        }
    }

    /// Serves the proxy on a machine's port.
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
                let admission = Some(egress.admit(&destination, None).await);
                let inspected = InspectedConnection {
                    egress,
                    destination,
                    is_spelled_plainly: true,
                    admission,
                    is_tls: false,
                };
                inspected.serve(Box::new(connection)).await;
            }
        })
    }

    /// Returns whether the machine may send anything to `destination` with no question.
    pub fn is_open_in_full(&self, destination: &Destination) -> bool {
        let mut listed = self.allowed.iter().filter_map(AllowEntry::for_anything);
        self.broker.network == Network::Public || listed.any(|pattern| pattern.matches(destination))
    }

    /// Returns why the latest request that failed did so. Clients often hide a proxy's own words.
    pub fn last_refusal(&self) -> Option<String> {
        lock(&self.last_refusal).clone()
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

    /// Admits a request to the proxy, and passes it on blindly or has it inspected.
    async fn pass_on(
        self: &Arc<Self>,
        request: Request<Body>,
        to: &Destination,
    ) -> Result<Response, Refusal> {
        let admission = if self.is_partly_open(to) {
            None
        } else {
            Some(self.admit(to, None).await?)
        };
        let is_connect = request.method() == Method::CONNECT;
        if let Some(admission) = admission
            && !self.must_inspect(to, admission)
        {
            let response = if is_connect {
                self.open_tunnel(request, to, admission.addresses).await?
            } else {
                self.send_plain(request, to, admission.addresses).await?
            };
            self.note_allowed(to, admission.reason);
            return Ok(response);
        }

        let inspected = InspectedConnection {
            egress: self.clone(),
            destination: to.clone(),
            is_spelled_plainly: request.uri().host() == Some(&to.host.to_string()),
            admission: admission.map(Ok),
            is_tls: false,
        };
        if is_connect {
            Ok(accept_connect(request, |machine| {
                inspected.serve(Box::new(machine))
            }))
        } else {
            Ok(inspected.answer(request).await)
        }
    }

    /// Returns whether the proxy has to see each request to a destination, to judge it or to add a
    /// secret to it.
    fn must_inspect(&self, to: &Destination, admission: Admission) -> bool {
        admission.access != Some(Access::Any)
            || admission.addresses != admission.download_addresses
            || self.broker.guards(to)
            || self.registries.has_secret_for(to)
            || self.redirects.has_masked_address_at(to)
    }

    /// Answers a CONNECT with a blind tunnel.
    async fn open_tunnel(
        &self,
        request: Request<Body>,
        to: &Destination,
        addresses: Addresses,
    ) -> Result<Response, Refusal> {
        let server = self.upstreams.tunnel(to, addresses).await?;
        Ok(accept_connect(request, |machine| {
            ports::splice(machine, server)
        }))
    }

    /// Passes on a request in plain HTTP, without judging it.
    async fn send_plain(
        &self,
        mut request: Request<Body>,
        to: &Destination,
        addresses: Addresses,
    ) -> Result<Response, Refusal> {
        // The address is written from what was checked, however the request spells it.
        let path = http::path_and_query(request.uri());
        *request.uri_mut() = http::address_at(&to.origin("http"), path)?;
        self.upstreams
            .send(request, addresses, Mask::default())
            .await
    }

    /// Returns whether a destination that is not on the list has addresses that are open by
    /// themselves. A tunnel does not show the address, so the decision then waits for each request.
    fn is_partly_open(&self, to: &Destination) -> bool {
        let network = self.broker.network;
        network == Network::Listed
            && rule::access(network, &self.allowed, to).is_none()
            && !self.broker.guards(to)
            // One of the person's own registries needs its credential, and so an admission.
            && !self.is_own_registry(to)
            && (self.partly_in_groups.contains(to) || self.redirects.has_address_at(to))
    }

    fn is_own_registry(&self, destination: &Destination) -> bool {
        self.registries.hosts().any(|own| own == destination)
    }

    /// Decides what the machine may do at a destination. It goes by name alone, so that a refused
    /// name is never even looked up. See [`Call`] for `download`.
    async fn admit(
        &self,
        to: &Destination,
        download: Option<String>,
    ) -> Result<Admission, Refusal> {
        let network = self.broker.network;
        let access = rule::access(network, &self.allowed, to);
        let reason = match access {
            Some(Access::Any) if network == Network::Public => "public",
            Some(Access::Any) => "listed",
            Some(Access::Downloads) => "downloads",
            None if self.broker.guards(to) => "brokered",
            None if network == Network::None => return Err(rule::closed(to)),
            None => return self.admit_unlisted(to, download).await,
        };
        Ok(self.admission(to, access, reason))
    }

    /// Admits a destination that is not on the list, if a group has it or the person agrees.
    async fn admit_unlisted(
        &self,
        to: &Destination,
        download: Option<String>,
    ) -> Result<Admission, Refusal> {
        let unlisted = || rule::unlisted(to, self.groups.is_some());
        if !rule::may_ask(to) || self.is_quiet(to) {
            return Err(unlisted());
        }
        let call = Call {
            destination: to.clone(),
            download,
        };
        let approvals = [
            (self.groups.as_ref(), "packages"),
            (self.host_approval.get(), "asked"),
        ];
        for (approval, reason) in approvals {
            if let Some(ask) = approval
                && let Some(grant) = ask(call.clone()).await
            {
                return Ok(self.admission_for_grant(to, grant, reason));
            }
        }
        Err(unlisted())
    }

    fn admission_for_grant(
        &self,
        to: &Destination,
        grant: Grant,
        reason: &'static str,
    ) -> Admission {
        let access = match grant {
            Grant::Any => Access::Any,
            Grant::Downloads | Grant::Packages => Access::Downloads,
        };
        let mut admission = self.admission(to, Some(access), reason);
        let may_be_private =
            grant == Grant::Packages || self.is_own_registry(to) || rule::shows_its_address(to);
        if may_be_private {
            admission.addresses = Addresses::Any;
            admission.download_addresses = Addresses::Any;
        }
        admission
    }

    /// Returns an admission under which the name may lead to a private address only if the list
    /// names this very host.
    fn admission(
        &self,
        to: &Destination,
        access: Option<Access>,
        reason: &'static str,
    ) -> Admission {
        let addresses_by = |pattern_of: fn(&AllowEntry) -> Option<&HostPattern>| {
            let mut patterns = self.allowed.iter().filter_map(pattern_of);
            if patterns.any(|pattern| pattern.names(to)) {
                Addresses::Any
            } else {
                Addresses::Checked
            }
        };
        Admission {
            access,
            addresses: addresses_by(AllowEntry::for_anything),
            download_addresses: addresses_by(AllowEntry::pattern),
            reason,
        }
    }

    fn is_quiet(&self, destination: &Destination) -> bool {
        self.quiet
            .iter()
            .any(|pattern| pattern.matches(destination))
    }

    fn note_allowed(&self, destination: &Destination, reason: &'static str) {
        if self.log().note(destination, Ok(reason)) {
            tracing::debug!("allowed {destination}");
        }
    }

    /// Logs a refusal, and returns it as a response. `path` is empty unless the request was
    /// inspected.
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
        let lacks_only_network = is_closed && (is_listed || !path.is_empty());
        if refusal.status.is_client_error() && !is_quiet && !lacks_only_network {
            self.log().note_surprise(format!("{to}{path}"));
        }

        let is_new = if is_quiet {
            self.log().note_quietly(to, Err(refusal.code))
        } else {
            self.log().note(to, Err(refusal.code))
        };
        let is_expected = is_quiet || is_closed || self.upstreams.is_scripted();
        if is_new && !is_expected && self.warnings.fetch_add(1, Ordering::Relaxed) < MAX_WARNINGS {
            tracing::warn!("{refusal}");
        } else {
            tracing::debug!("{refusal}");
        }
        *lock(&self.last_refusal) = Some(refusal.to_string());
        refusal.response()
    }
}

/// Returns the response that accepts a CONNECT, and has `serve` take the connection in a task of
/// its own. That ends with either connection, and the machine's ends with the link.
fn accept_connect<F: Future<Output = ()> + Send>(
    request: Request<Body>,
    serve: impl FnOnce(TokioIo<Upgraded>) -> F + Send + 'static,
) -> Response {
    tokio::spawn(async move {
        if let Ok(machine) = hyper::upgrade::on(request).await {
            serve(TokioIo::new(machine)).await;
        }
    });
    StatusCode::OK.into_response()
}

/// Returns the destination of a CONNECT, or of a request with a whole `http://` address.
fn destination_of(request: &Request<Body>) -> Option<Destination> {
    let uri = request.uri();
    let port = match uri.scheme_str() {
        None if request.method() == Method::CONNECT => uri.port_u16()?,
        Some("http") if request.method() != Method::CONNECT => {
            uri.port_u16().unwrap_or(http::HTTP_PORT)
        }
        _ => return None,
    };
    Some(Destination {
        host: uri.host()?.parse().ok()?,
        port,
    })
}
