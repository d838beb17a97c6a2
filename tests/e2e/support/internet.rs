//! Servers on loopback that answer at any name, as a host behind a company's proxy sees them.

use std::collections::HashMap;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Host, listen, write};

const RELAY_BUFFER_BYTES: usize = 64 << 10;
/// A proxy's answers to `CONNECT`.
pub(super) const ACCEPTED: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";
pub(super) const REFUSED: &[u8] = b"HTTP/1.1 403 Forbidden\r\n\r\n";

/// The host for which [`Host::behind_proxy`] shows the certificate of another.
pub const LIAR: &str = "liar.test";

/// A certificate authority of the test's own, which signs for any name.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// The path of its certificate, for `SSL_CERT_FILE`.
    pub file: String,
}

impl Authority {
    /// Makes an authority, and writes its certificate into the host's root.
    pub fn new(host: &Host) -> Arc<Self> {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "the test's authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let der = params.self_signed(&key).unwrap().der().to_vec();
        let certificate = pem::Pem::new("CERTIFICATE", der);
        let encoding = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let path = host.root.join("authority.pem");
        write(&path, pem::encode_config(&certificate, encoding));
        Arc::new(Self {
            issuer: Issuer::new(params, key),
            file: path.display().to_string(),
        })
    }

    /// Returns a port that speaks TLS as `name`, in front of the plain server at `port`.
    pub fn serve(self: &Arc<Self>, name: &'static str, port: u16) -> u16 {
        let authority = self.clone();
        listen(move |socket| {
            let authority = authority.clone();
            async move { authority.relay(socket, name, port).await }
        })
    }

    /// Ends TLS on `socket` as `name`, and relays it to the plain server at `port`.
    async fn relay(&self, socket: TcpStream, name: &str, port: u16) -> std::io::Result<()> {
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(self.server_config(name)));
        let mut client = acceptor.accept(socket).await?;
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        tokio::io::copy_bidirectional_with_sizes(
            &mut client,
            &mut server,
            RELAY_BUFFER_BYTES,
            RELAY_BUFFER_BYTES,
        )
        .await?;
        Ok(())
    }

    /// Returns the settings of a TLS server with a new certificate for `name`.
    fn server_config(&self, name: &str) -> rustls::ServerConfig {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.into()]).unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());

        #[expect(deprecated, reason = "the one provider that is built")]
        let provider = rustls::crypto::ring::default_provider();
        rustls::ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())
            .unwrap()
    }
}

/// Reads an HTTP request up to the empty line after its headers, and no further.
pub async fn read_request_head(socket: &mut TcpStream) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(socket.read_u8().await?.into());
    }
    Ok(head)
}

/// Reads a `CONNECT` request, and returns the `host:port` that it asks for.
pub(super) async fn read_connect_target(socket: &mut TcpStream) -> std::io::Result<String> {
    let head = read_request_head(socket).await?;
    Ok(head.split(' ').nth(1).unwrap_or_default().to_owned())
}

/// Serves one connection to the proxy. `ports` has the plain server for each `host:port`.
async fn proxy_connection(
    authority: Arc<Authority>,
    ports: Arc<HashMap<String, u16>>,
    mut socket: TcpStream,
) -> std::io::Result<()> {
    let target = read_connect_target(&mut socket).await?;
    let Some(port) = ports.get(&target) else {
        return socket.write_all(REFUSED).await;
    };
    socket.write_all(ACCEPTED).await?;

    let certified_name = match target.trim_end_matches(":443") {
        LIAR => "other.test",
        name => name,
    };
    authority.relay(socket, certified_name, *port).await
}

impl Host {
    /// Puts this host behind a proxy at which `https://NAME` leads to the plain server on its port,
    /// and no other name leads anywhere. `part` is built first, while its download can still be
    /// reached.
    pub fn behind_proxy(&mut self, part: &str, names: &[(&str, u16)]) {
        self.run(&["parts", "build", part]).ok();
        let authority = Authority::new(self);
        self.env.insert("SSL_CERT_FILE", authority.file.clone());
        let ports: HashMap<_, _> = names
            .iter()
            .map(|(name, port)| (format!("{name}:443"), *port))
            .collect();
        let ports = Arc::new(ports);
        let proxy =
            listen(move |socket| proxy_connection(authority.clone(), ports.clone(), socket));

        for name in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
            self.env.insert(name, format!("http://127.0.0.1:{proxy}"));
        }
        for name in ["NO_PROXY", "no_proxy"] {
            self.env.insert(name, String::new());
        }
    }
}
