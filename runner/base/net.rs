//! How the host reaches the network: its own proxy and its own certificate authorities.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::base::host::{Destination, Host};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PROXY_ANSWER: usize = 16 << 10;

/// The certificates that the host trusts, as PEM.
pub fn authorities() -> &'static str {
    static PEM: LazyLock<String> = LazyLock::new(|| {
        let certificates =
            rustls_native_certs::load_native_certs().certs.into_iter().map(|certificate| {
                let encoded = base64::engine::general_purpose::STANDARD.encode(certificate);
                let lines: Vec<_> =
                    encoded.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
                format!(
                    "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                    lines.join("\n")
                )
            });
        let for_node = std::env::var_os("NODE_EXTRA_CA_CERTS")
            .and_then(|path| std::fs::read_to_string(path).ok());
        // Certificates only: such a file can hold a private key too.
        let for_node = for_node
            .iter()
            .flat_map(|pem| pem.split_inclusive("-----END CERTIFICATE-----"))
            .filter_map(|block| {
                Some(format!("{}\n", &block[block.find("-----BEGIN CERTIFICATE-----")?..]))
            });
        certificates
            .chain(for_node)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect()
    });
    &PEM
}

pub fn choose_cryptography() {
    // Fails only if it has been done before.
    #[expect(
        deprecated,
        reason = "bollard brings ring, and a second provider would double the build"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Follows the host's proxy variables, except for loopback.
pub fn http_client() -> reqwest::ClientBuilder {
    choose_cryptography();
    let dialer = Dialer::from_environment();
    let proxy = reqwest::Proxy::custom(move |url| {
        let proxy = dialer.proxy_for(&Destination::of_url(url)?, url.scheme())?;
        let mut address = url::Url::parse(&proxy.uri().to_string()).ok()?;
        let encoded =
            proxy.basic_auth().and_then(|header| header.to_str().ok()?.strip_prefix("Basic "));
        let credentials = encoded.and_then(|text| {
            String::from_utf8(base64::engine::general_purpose::STANDARD.decode(text).ok()?).ok()
        });
        if let Some((user, password)) = credentials.as_deref().and_then(|pair| pair.split_once(':'))
        {
            address.set_username(user).and(address.set_password(Some(password))).ok()?;
        }
        Some(address)
    });
    let roots = reqwest::Certificate::from_pem_bundle(authorities().as_bytes()).unwrap_or_default();
    reqwest::Client::builder().proxy(proxy).tls_certs_only(roots).connect_timeout(CONNECT_TIMEOUT)
}

pub struct Dialer(Matcher);

impl Dialer {
    pub fn from_environment() -> Self {
        Self(Matcher::from_env())
    }

    pub fn through(proxy: &str, except: &str) -> Self {
        Self(Matcher::builder().all(proxy).no(except).build())
    }

    /// The host's own proxy for this destination, if it has one.
    pub fn proxy_for(&self, destination: &Destination, scheme: &str) -> Option<Intercept> {
        self.0
            .intercept(&format!("{scheme}://{destination}").parse().ok()?)
            .filter(|_| !destination.host.is_loopback())
    }
}

pub async fn resolve(destination: &Destination) -> io::Result<Vec<IpAddr>> {
    match &destination.host {
        Host::Address(address) => Ok(vec![*address]),
        Host::Name(name) => {
            let found = tokio::time::timeout(
                CONNECT_TIMEOUT,
                tokio::net::lookup_host((name.as_str(), destination.port)),
            )
            .await??;
            Ok(found.map(|address| address.ip().to_canonical()).collect())
        }
    }
}

/// Connects to the first address that answers. Each starts a little after the one before.
pub async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let attempts: Vec<_> = (0..)
        .zip(addresses)
        .map(|(turn, address)| {
            Box::pin(async move {
                tokio::time::sleep(Duration::from_millis(250) * turn).await;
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
    Ok(socket)
}

pub async fn connect_to_proxy(proxy: &Intercept) -> io::Result<TcpStream> {
    let address =
        url::Url::parse(&proxy.uri().to_string()).ok().filter(|url| url.scheme() == "http");
    let address = address
        .as_ref()
        .and_then(Destination::of_url)
        .ok_or_else(|| io::Error::other("the host's proxy must be an http:// address"))?;
    let connected = async { connect(&resolve(&address).await?, address.port).await }.await;
    connected.map_err(|error| io::Error::other(format!("the host's proxy {address}: {error}")))
}

/// Asks the host's proxy for a tunnel.
pub async fn tunnel(proxy: &Intercept, destination: &Destination) -> io::Result<TcpStream> {
    let mut socket = connect_to_proxy(proxy).await?;
    let credentials = proxy
        .basic_auth()
        .and_then(|header| header.to_str().ok())
        .map(|header| format!("Proxy-Authorization: {header}\r\n"));
    let request = format!(
        "CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{}\r\n",
        credentials.unwrap_or_default()
    );
    socket.write_all(request.as_bytes()).await?;
    // Byte by byte, so that none of the tunnel's own bytes are taken.
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") && answer.len() < MAX_PROXY_ANSWER {
        answer.push(tokio::time::timeout(3 * CONNECT_TIMEOUT, socket.read_u8()).await??);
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
        Err(io::Error::other(format!("the host's proxy answered {status}")))
    }
}
