//! The host's connections to the servers that one machine may reach.

use std::error::Error;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::response::Response;
use futures_util::future::BoxFuture;
use hyper::header::{self, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, Request, StatusCode, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::http::{self, Refusal};
use super::mask::Mask;
use super::rule;
use crate::base::failure::with_causes;
use crate::base::host::{Destination, HostPattern};
use crate::base::net::{self, Dialer, Socket};

/// Whether a destination's name may lead to a private address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Addresses {
    /// The person, their record or their package client has named this very host.
    Any,
    /// Public ones, and those on the allow list.
    Checked,
}

/// A redirect as it was before `mask` was applied. It is among a reply's extensions, which are not
/// sent.
#[derive(Clone)]
pub struct RealRedirect {
    pub target: url::Url,
    pub mask: Mask,
}

/// The host's HTTP clients and tunnels for one machine.
#[derive(Clone)]
pub struct Upstreams {
    dialer: Arc<CheckingDialer>,
    /// Two pools, so that no request borrows a connection that it could not have made.
    any: Client<Connector, Body>,
    checked: Client<Connector, Body>,
}

/// A dialer that checks each address that a name leads to.
struct CheckingDialer {
    inner: Dialer,
    /// The allow list's entries, which may name private addresses.
    listed: Vec<HostPattern>,
    /// See [`Upstreams::new`].
    scripted: Option<u16>,
}

impl Upstreams {
    /// Makes the clients. With `scripted`, that port on loopback gets every request, and no name is
    /// looked up.
    pub fn new(dialer: Dialer, listed: Vec<HostPattern>, scripted: Option<u16>) -> Self {
        let dialer = Arc::new(CheckingDialer {
            inner: dialer,
            listed,
            scripted,
        });
        let client = |addresses| {
            let mut builder = Client::builder(TokioExecutor::new());
            builder.pool_timer(TokioTimer::new()).build(Connector {
                dialer: dialer.clone(),
                addresses,
            })
        };
        Self {
            any: client(Addresses::Any),
            checked: client(Addresses::Checked),
            dialer,
        }
    }

    pub fn is_scripted(&self) -> bool {
        self.dialer.scripted.is_some()
    }

    /// Opens a connection on which the machine speaks for itself.
    pub(super) async fn tunnel(
        &self,
        to: &Destination,
        addresses: Addresses,
    ) -> Result<Socket, Refusal> {
        Ok(self.dialer.dial(to, "https", addresses).await?.socket)
    }

    /// Sends a request to the whole address that it has, and streams the reply through `mask`.
    /// No redirect is followed.
    pub(super) async fn send(
        &self,
        mut request: Request<Body>,
        addresses: Addresses,
        mask: Mask,
    ) -> Result<Response, Refusal> {
        let (to, scheme) = destination_and_scheme(request.uri())?;
        let mut upgrade = None;
        if http::is_websocket(&request) {
            upgrade = Some(hyper::upgrade::on(&mut request));
        }
        *request.version_mut() = hyper::Version::HTTP_11;
        prepare_headers(request.headers_mut(), &mask, upgrade.is_some());
        if scheme == "http"
            && let Some(proxy) = self.dialer.inner.proxy_for(&to, scheme)
            && let Some(credentials) = proxy.basic_auth()
        {
            let headers = request.headers_mut();
            headers.insert(header::PROXY_AUTHORIZATION, credentials.clone());
        }

        let client = match addresses {
            Addresses::Any => &self.any,
            Addresses::Checked => &self.checked,
        };
        let address = request.uri().clone();
        let sent = client.request(request).await;
        let mut reply = sent.map_err(|error| refusal_for(&to, &error))?;

        match upgrade {
            Some(machine) if reply.status() == StatusCode::SWITCHING_PROTOCOLS => {
                spawn_websocket(machine, hyper::upgrade::on(&mut reply), mask.clone());
            }
            _ => http::remove_hop_headers(reply.headers_mut()),
        }
        *reply.version_mut() = hyper::Version::HTTP_11;
        mask_reply(&address, reply.map(Body::new), mask).ok_or_else(|| {
            Refusal::bad_gateway(format!("{to} compressed its reply, though asked not to"))
        })
    }
}

/// Makes the headers of a machine's request fit for the next connection.
fn prepare_headers(headers: &mut HeaderMap, mask: &Mask, is_websocket: bool) {
    http::remove_hop_headers(headers);
    // The client writes `Host` from the address that was checked.
    headers.remove(header::HOST);
    headers.remove(header::EXPECT);
    mask.prepare(headers);
    if is_websocket {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// Returns the dialer's own refusal, if that is why the client failed, or else makes one.
fn refusal_for(to: &Destination, error: &(dyn Error + 'static)) -> Refusal {
    let cause = error.source().unwrap_or(error);
    match cause.downcast_ref::<Refusal>() {
        Some(refusal) => refusal.clone(),
        None => unreachable(to, cause),
    }
}

/// Carries a WebSocket in a task of its own. That ends with either connection, and the machine's
/// ends with the link.
fn spawn_websocket(machine: OnUpgrade, server: OnUpgrade, mask: Mask) {
    tokio::spawn(async move {
        if let Ok((machine, server)) = tokio::try_join!(machine, server) {
            mask.splice(TokioIo::new(machine), TokioIo::new(server))
                .await;
        }
    });
}

/// Masks the reply to a request for `address`, and gives a redirect its [`RealRedirect`]. Returns
/// `None` if the reply cannot be masked.
fn mask_reply(address: &Uri, reply: Response, mask: Mask) -> Option<Response> {
    let redirect = http::redirect_target(address, &reply).map(|target| RealRedirect {
        target,
        mask: mask.clone(),
    });
    let mut reply = mask.reply(reply)?;
    if let Some(redirect) = redirect {
        reply.extensions_mut().insert(redirect);
    }
    Some(reply)
}

impl CheckingDialer {
    /// Connects to a destination, or to the host's proxy for it. Without a proxy the name is
    /// resolved once, and only an address that was checked is dialled.
    async fn dial(
        &self,
        to: &Destination,
        scheme: &str,
        addresses: Addresses,
    ) -> Result<UpstreamSocket, Refusal> {
        let admits = |address: &IpAddr| {
            (addresses == Addresses::Any && rule::suits_a_name(to, *address))
                || rule::admits_address(&self.listed, to, *address)
        };
        let failed = |error: io::Error| unreachable(to, &error);
        let Some(proxy) = self.inner.proxy_for(to, scheme) else {
            let resolved = net::resolve(to).await.map_err(failed)?;
            let admitted: Vec<_> = resolved.into_iter().filter(admits).collect();
            if admitted.is_empty() {
                return Err(rule::private(to));
            }
            let socket = net::connect(&admitted, to.port).await.map_err(failed)?;
            return Ok(UpstreamSocket::to_server(socket));
        };

        // Behind a proxy the host often cannot resolve names, and the proxy picks the address.
        if addresses == Addresses::Checked
            && let Ok(resolved) = net::resolve(to).await
            && !resolved.iter().all(admits)
        {
            return Err(rule::private(to));
        }
        let is_proxy = scheme == "http";
        let socket = if is_proxy {
            self.inner.connect_to_proxy(&proxy).await
        } else {
            self.inner.tunnel(&proxy, to).await
        };
        Ok(UpstreamSocket {
            socket: socket.map_err(failed)?,
            is_proxy,
        })
    }

    /// Opens a connection for an HTTP client, with TLS if the address asks for that.
    async fn connect(&self, uri: &Uri, addresses: Addresses) -> Result<UpstreamSocket, Refusal> {
        let (to, scheme) = destination_and_scheme(uri)?;
        let socket = if let Some(port) = self.scripted {
            net::connect(&[Ipv4Addr::LOCALHOST.into()], port).await
        } else if scheme == "https" {
            let plain = self.dial(&to, scheme, addresses).await?;
            self.inner.secure(plain.socket, &to.host).await
        } else {
            return self.dial(&to, scheme, addresses).await;
        };
        socket
            .map(UpstreamSocket::to_server)
            .map_err(|error| unreachable(&to, &error))
    }
}

fn destination_and_scheme(uri: &Uri) -> Result<(Destination, &'static str), Refusal> {
    let (scheme, default_port) = if uri.scheme_str() == Some("https") {
        ("https", http::HTTPS_PORT)
    } else {
        ("http", http::HTTP_PORT)
    };
    let host = uri.host().and_then(|host| host.parse().ok());
    let host = host.ok_or_else(|| Refusal::bad_gateway("the address has no valid host".into()))?;
    let port = uri.port_u16().unwrap_or(default_port);
    Ok((Destination { host, port }, scheme))
}

fn unreachable(to: &Destination, error: &(dyn Error + 'static)) -> Refusal {
    Refusal::bad_gateway(format!("cannot reach {to}: {}", with_causes(error)))
}

/// The dialer, in the form that an HTTP client takes.
#[derive(Clone)]
struct Connector {
    dialer: Arc<CheckingDialer>,
    addresses: Addresses,
}

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<UpstreamSocket>;
    type Error = Refusal;
    type Future = BoxFuture<'static, Result<Self::Response, Refusal>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Refusal>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Self { dialer, addresses } = self.clone();
        Box::pin(async move { dialer.connect(&uri, addresses).await.map(TokioIo::new) })
    }
}

/// A connection to a server, or to the host's proxy.
struct UpstreamSocket {
    socket: Socket,
    /// Whether the host's proxy is at the other end, and so needs whole addresses.
    is_proxy: bool,
}

impl UpstreamSocket {
    fn to_server(socket: Socket) -> Self {
        Self {
            socket,
            is_proxy: false,
        }
    }
}

impl Connection for UpstreamSocket {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_proxy)
    }
}

impl AsyncRead for UpstreamSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for UpstreamSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
