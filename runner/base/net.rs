//! How the host reaches the network: its own proxy and its own certificate authorities.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use pem::{EncodeConfig, LineEnding, Pem};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

use crate::base::host::{Destination, Host};
use crate::base::task;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for a TLS handshake, or for each byte of a proxy's answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
/// How long after one address of a host the next is tried.
const NEXT_ADDRESS_DELAY: Duration = Duration::from_millis(250);
/// The size of the buffer below a TLS connection. By itself, rustls reads 4 KiB and writes one
/// record at a time.
pub const TLS_BUFFER: usize = 128 << 10;
const MAX_PROXY_ANSWER: usize = 16 << 10;
/// The `User-Agent` of the host's own requests. Bot filters refuse a request that has none.
const USER_AGENT: &str = concat!("acp-runner/", env!("CARGO_PKG_VERSION"));

/// Anything that can be both read and written.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A connection of any kind.
pub type Socket = Box<dyn Duplex>;

/// Returns the certificates that the host trusts, as PEM.
pub fn authorities() -> &'static str {
    static PEM: LazyLock<String> = LazyLock::new(|| {
        let for_node = std::env::var_os("NODE_EXTRA_CA_CERTS")
            .and_then(|path| std::fs::read_to_string(path).ok())
            .unwrap_or_default();
        let native = rustls_native_certs::load_native_certs().certs;
        let distinct: BTreeSet<String> = native
            .into_iter()
            .chain(certificates(&for_node))
            .map(|certificate| pem(&certificate))
            .collect();
        distinct.into_iter().collect()
    });
    &PEM
}

/// Returns the certificates in a PEM text. It passes over the rest, which may be a private key.
pub fn certificates(pem: &str) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()
}

/// Encodes a certificate as PEM.
pub fn pem(certificate: &[u8]) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    pem::encode_config(&Pem::new("CERTIFICATE", certificate), config)
}

/// Returns the provider of TLS's algorithms.
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    #[expect(
        deprecated,
        reason = "bollard brings ring, and a second provider would double the build"
    )]
    rustls::crypto::ring::default_provider()
}

/// Makes [`cryptography`] the process's default, for the libraries that take that.
pub fn choose_cryptography() {
    // Fails only if it has been done before.
    let _ = cryptography().install_default();
}

/// Starts an HTTP client that follows the host's proxy variables, except for loopback.
pub fn http_client() -> reqwest::ClientBuilder {
    http_client_by(Dialer::from_environment())
}

/// Starts an HTTP client with the proxies and the authorities of `dialer`.
pub fn http_client_by(dialer: Dialer) -> reqwest::ClientBuilder {
    choose_cryptography();
    let pem = format!("{}{}", authorities(), dialer.more_authorities);
    let proxy = reqwest::Proxy::custom(move |url| {
        let proxy = dialer.proxy_for(&Destination::of_url(url)?, url.scheme())?;
        url_with_credentials(&proxy)
    });
    let roots = reqwest::Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
    let builder = reqwest::Client::builder().user_agent(USER_AGENT);
    builder
        .proxy(proxy)
        .tls_certs_only(roots)
        .connect_timeout(CONNECT_TIMEOUT)
}

/// Returns a proxy's address with its user and password in it, as reqwest takes them.
fn url_with_credentials(proxy: &Intercept) -> Option<url::Url> {
    let mut url = url::Url::parse(&proxy.uri().to_string()).ok()?;
    if let Some((user, password)) = basic_credentials(proxy) {
        url.set_username(&user).ok()?;
        url.set_password(Some(&password)).ok()?;
    }
    Some(url)
}

/// Returns the user and the password in a proxy's `Basic` header.
fn basic_credentials(proxy: &Intercept) -> Option<(String, String)> {
    let header = proxy.basic_auth()?.to_str().ok()?;
    let decoded = STANDARD.decode(header.strip_prefix("Basic ")?).ok()?;
    let pair = String::from_utf8(decoded).ok()?;
    let (user, password) = pair.split_once(':')?;
    Some((user.to_owned(), password.to_owned()))
}

/// Opens the host's connections, with its proxies and its certificate authorities.
pub struct Dialer {
    proxies: Matcher,
    /// The certificates that are trusted beside the host's own, as PEM.
    more_authorities: String,
    /// The TLS client. It is made at its first use, since reading the host's certificates would
    /// slow every start.
    tls: OnceCell<TlsConnector>,
}

impl Dialer {
    pub fn from_environment() -> Self {
        Self::with(Matcher::from_env())
    }

    /// Returns a dialer that uses `proxy` for all hosts but those in the `NO_PROXY` list `except`.
    pub fn through(proxy: &str, except: &str) -> Self {
        Self::with(Matcher::builder().all(proxy).no(except).build())
    }

    fn with(proxies: Matcher) -> Self {
        Self {
            proxies,
            more_authorities: String::new(),
            tls: OnceCell::new(),
        }
    }

    /// Trusts these PEM certificates beside the host's own.
    #[must_use]
    pub fn trusting(self, more_authorities: String) -> Self {
        Self {
            more_authorities,
            ..self
        }
    }

    /// Returns the host's own proxy for this destination, if it has one.
    pub fn proxy_for(&self, destination: &Destination, scheme: &str) -> Option<Intercept> {
        if destination.host.is_loopback() {
            return None;
        }
        let uri = format!("{scheme}://{destination}").parse().ok()?;
        self.proxies.intercept(&uri)
    }

    /// Speaks TLS on `socket`, to a server whose certificate must be good for `host`.
    pub async fn secure(&self, socket: Socket, host: &Host) -> io::Result<Socket> {
        let tls = self.tls.get_or_init(|| {
            let more = self.more_authorities.clone();
            task::blocking(move || tls_connector(&more))
        });
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            Host::Address(address) => (*address).into(),
        };
        let buffered = tokio::io::BufReader::with_capacity(TLS_BUFFER, socket);
        let handshake = tls.await.connect(name, buffered);
        let secured = tokio::time::timeout(ANSWER_TIMEOUT, handshake).await??;
        Ok(Box::new(secured))
    }

    /// Connects to the host's proxy itself, with TLS if its address asks for that.
    pub async fn connect_to_proxy(&self, proxy: &Intercept) -> io::Result<Socket> {
        let url = url::Url::parse(&proxy.uri().to_string()).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let address = url.as_ref().and_then(Destination::of_url).ok_or_else(|| {
            io::Error::other("the host's proxy must be an http:// or https:// address")
        })?;
        let connected = async {
            let socket = connect(&resolve(&address).await?, address.port).await?;
            let is_plain = proxy.uri().scheme_str() == Some("http");
            if is_plain {
                Ok(socket)
            } else {
                self.secure(socket, &address.host).await
            }
        };
        let named = |error| io::Error::other(format!("the host's proxy {address}: {error}"));
        connected.await.map_err(named)
    }

    /// Asks the host's proxy for a tunnel.
    pub async fn tunnel(&self, proxy: &Intercept, destination: &Destination) -> io::Result<Socket> {
        ask_for_tunnel(self.connect_to_proxy(proxy).await?, proxy, destination).await
    }
}

/// Builds a TLS client that trusts the host's authorities and `more_authorities`.
fn tls_connector(more_authorities: &str) -> TlsConnector {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(certificates(authorities()));
    roots.add_parsable_certificates(certificates(more_authorities));
    let config = rustls::ClientConfig::builder_with_provider(cryptography().into())
        .with_safe_default_protocol_versions()
        .expect("ring has them")
        .with_root_certificates(roots)
        .with_no_client_auth();
    Arc::new(config).into()
}

/// Looks up the addresses of a destination's host.
pub async fn resolve(destination: &Destination) -> io::Result<Vec<IpAddr>> {
    match &destination.host {
        Host::Address(address) => Ok(vec![*address]),
        Host::Name(name) => {
            let lookup = tokio::net::lookup_host((name.as_str(), destination.port));
            let found = tokio::time::timeout(CONNECT_TIMEOUT, lookup).await??;
            Ok(found.map(|address| address.ip().to_canonical()).collect())
        }
    }
}

/// Connects to the first address that answers. Each starts a little after the one before.
pub async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<Socket> {
    let attempts: Vec<_> = (0..)
        .zip(addresses)
        .map(|(turn, address)| {
            Box::pin(async move {
                tokio::time::sleep(NEXT_ADDRESS_DELAY * turn).await;
                TcpStream::connect(SocketAddr::new(*address, port)).await
            })
        })
        .collect();
    if attempts.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    let (socket, _) =
        tokio::time::timeout(CONNECT_TIMEOUT, futures_util::future::select_ok(attempts)).await??;
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}

/// Sends `CONNECT` on a connection to a proxy, and reads the head of its answer.
///
/// hyper-util's `Tunnel` does not serve here. It drops the bytes that arrive with the head, such as
/// an SSH server's greeting, and does not give a refusal's status.
async fn ask_for_tunnel(
    mut socket: Socket,
    proxy: &Intercept,
    destination: &Destination,
) -> io::Result<Socket> {
    let credentials = proxy
        .basic_auth()
        .and_then(|header| header.to_str().ok())
        .map(|header| format!("Proxy-Authorization: {header}\r\n"));
    let request = format!(
        "CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{}\r\n",
        credentials.unwrap_or_default()
    );
    socket.write_all(request.as_bytes()).await?;
    socket.flush().await?;
    // Byte by byte, so that none of the tunnel's own bytes are taken.
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") && answer.len() < MAX_PROXY_ANSWER {
        answer.push(tokio::time::timeout(ANSWER_TIMEOUT, socket.read_u8()).await??);
    }
    let answer = String::from_utf8_lossy(&answer);
    let status = answer
        .lines()
        .next()
        .and_then(|line| line.split_once(' '))
        .map_or("", |(_, status)| status);
    if status.starts_with('2') {
        Ok(socket)
    } else {
        Err(io::Error::other(format!(
            "the host's proxy answered {status}"
        )))
    }
}
