//! The host's connections to the servers that one machine may reach.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::response::Response;
use futures_util::future::BoxFuture;
use hyper::header::{self, HeaderValue};
use hyper::{Request, StatusCode, Uri};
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

#[derive(Clone)]
pub struct Upstreams {
    roads: Arc<Roads>,
    /// Two pools, so that no request borrows a connection that it could not have made.
    any: Client<Connector, Body>,
    checked: Client<Connector, Body>,
}

struct Roads {
    dialer: Dialer,
    listed: Vec<HostPattern>,
    scripted: Option<u16>,
}

impl Upstreams {
    /// With `scripted`, that port on loopback gets every request, and no name is looked up.
    pub fn new(dialer: Dialer, listed: Vec<HostPattern>, scripted: Option<u16>) -> Self {
        let roads = Arc::new(Roads {
            dialer,
            listed,
            scripted,
        });
        let client = |addresses| {
            let mut builder = Client::builder(TokioExecutor::new());
            builder
                .pool_timer(TokioTimer::new())
                .build(Connector(roads.clone(), addresses))
        };
        Self {
            any: client(Addresses::Any),
            checked: client(Addresses::Checked),
            roads,
        }
    }

    pub fn is_scripted(&self) -> bool {
        self.roads.scripted.is_some()
    }

    /// A connection on which the machine speaks for itself.
    pub(super) async fn tunnel(
        &self,
        to: &Destination,
        addresses: Addresses,
    ) -> Result<Socket, Refusal> {
        Ok(self.roads.dial(to, "https", addresses).await?.socket)
    }

    /// Sends a request to the whole address that it has, and streams the reply through `mask`.
    /// No redirect is followed.
    pub(super) async fn send(
        &self,
        mut request: Request<Body>,
        addresses: Addresses,
        mask: Mask,
    ) -> Result<Response, Refusal> {
        let (to, scheme) = split(request.uri())?;
        let upgrade = http::is_websocket(&request).then(|| hyper::upgrade::on(&mut request));
        *request.version_mut() = hyper::Version::HTTP_11;
        let headers = request.headers_mut();
        http::remove_hop_headers(headers);
        // The client writes `Host` from the address that was checked.
        headers.remove(header::HOST);
        headers.remove(header::EXPECT);
        mask.prepare(headers);
        if upgrade.is_some() {
            headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
            headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
        }
        let proxy = self
            .roads
            .dialer
            .proxy_for(&to, scheme)
            .filter(|_| scheme == "http");
        let credentials = proxy.and_then(|proxy| proxy.basic_auth().cloned());
        headers.extend(credentials.map(|value| (header::PROXY_AUTHORIZATION, value)));

        let client = if addresses == Addresses::Any {
            &self.any
        } else {
            &self.checked
        };
        let address = request.uri().clone();
        let mut reply = client.request(request).await.map_err(|error| {
            let cause = std::error::Error::source(&error);
            let own = cause
                .and_then(|cause| cause.downcast_ref::<Refusal>())
                .cloned();
            own.unwrap_or_else(|| unreachable(&to, cause.unwrap_or(&error)))
        })?;
        match upgrade.filter(|_| reply.status() == StatusCode::SWITCHING_PROTOCOLS) {
            Some(near) => {
                let far = hyper::upgrade::on(&mut reply);
                let mask = mask.clone();
                // It ends with either connection, and the machine's ends with the link.
                tokio::spawn(async move {
                    if let Ok((near, far)) = tokio::try_join!(near, far) {
                        mask.splice(TokioIo::new(near), TokioIo::new(far)).await;
                    }
                });
            }
            None => http::remove_hop_headers(reply.headers_mut()),
        }
        *reply.version_mut() = hyper::Version::HTTP_11;
        let reply = reply.map(Body::new);
        let target = http::redirect_target(&address, &reply);
        let redirect = target.map(|target| RealRedirect {
            target,
            mask: mask.clone(),
        });
        let mut reply = mask.reply(reply).ok_or_else(|| {
            Refusal::bad_gateway(format!("{to} compressed its reply, though asked not to"))
        })?;
        if let Some(redirect) = redirect {
            reply.extensions_mut().insert(redirect);
        }
        Ok(reply)
    }
}

impl Roads {
    /// The name is resolved once, and only an address that was checked is dialled.
    async fn dial(
        &self,
        to: &Destination,
        scheme: &str,
        addresses: Addresses,
    ) -> Result<Dialled, Refusal> {
        let admits = |address: &IpAddr| {
            (addresses == Addresses::Any && rule::suits_a_name(to, *address))
                || rule::admits_address(&self.listed, to, *address)
        };
        let failed = |error: io::Error| unreachable(to, &error);
        let Some(proxy) = self.dialer.proxy_for(to, scheme) else {
            let found: Vec<_> = net::resolve(to)
                .await
                .map_err(failed)?
                .into_iter()
                .filter(admits)
                .collect();
            if found.is_empty() {
                return Err(rule::private(to));
            }
            return Ok(Dialled::to_server(
                net::connect(&found, to.port).await.map_err(failed)?,
            ));
        };
        // Behind a proxy the host often cannot resolve names, and the proxy picks the address.
        if addresses == Addresses::Checked
            && net::resolve(to)
                .await
                .is_ok_and(|found| !found.iter().all(admits))
        {
            return Err(rule::private(to));
        }
        let is_proxy = scheme == "http";
        let socket = if is_proxy {
            self.dialer.connect_to_proxy(&proxy).await
        } else {
            self.dialer.tunnel(&proxy, to).await
        };
        Ok(Dialled {
            socket: socket.map_err(failed)?,
            is_proxy,
        })
    }

    async fn connect(&self, uri: &Uri, addresses: Addresses) -> Result<Dialled, Refusal> {
        let (to, scheme) = split(uri)?;
        let socket = if let Some(port) = self.scripted {
            net::connect(&[Ipv4Addr::LOCALHOST.into()], port).await
        } else if scheme == "https" {
            self.dialer
                .secure(self.dial(&to, scheme, addresses).await?.socket, &to.host)
                .await
        } else {
            return self.dial(&to, scheme, addresses).await;
        };
        socket
            .map(Dialled::to_server)
            .map_err(|error| unreachable(&to, &error))
    }
}

fn split(uri: &Uri) -> Result<(Destination, &'static str), Refusal> {
    let (scheme, usual) = if uri.scheme_str() == Some("https") {
        ("https", 443)
    } else {
        ("http", 80)
    };
    let host = uri.host().and_then(|host| host.parse().ok());
    let host = host.ok_or_else(|| Refusal::bad_gateway("the address has no valid host".into()))?;
    Ok((
        Destination {
            host,
            port: uri.port_u16().unwrap_or(usual),
        },
        scheme,
    ))
}

fn unreachable(to: &Destination, error: &(dyn std::error::Error + 'static)) -> Refusal {
    Refusal::bad_gateway(format!("cannot reach {to}: {}", with_causes(error)))
}

#[derive(Clone)]
struct Connector(Arc<Roads>, Addresses);

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<Dialled>;
    type Error = Refusal;
    type Future = BoxFuture<'static, Result<Self::Response, Refusal>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Refusal>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Self(roads, addresses) = self.clone();
        Box::pin(async move { roads.connect(&uri, addresses).await.map(TokioIo::new) })
    }
}

struct Dialled {
    socket: Socket,
    /// Whether the host's proxy is at the other end, and so needs whole addresses.
    is_proxy: bool,
}

impl Dialled {
    fn to_server(socket: Socket) -> Self {
        Self {
            socket,
            is_proxy: false,
        }
    }
}

impl Connection for Dialled {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_proxy)
    }
}

impl AsyncRead for Dialled {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Dialled {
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
