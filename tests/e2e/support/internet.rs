//! Servers on loopback that answer at any name, as a host behind a company's proxy sees them.

use std::collections::HashMap;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Host, RUNTIME, write};

/// This host shows another's certificate.
pub const LIAR: &str = "liar.test";

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// For `SSL_CERT_FILE`.
    pub file: String,
}

pub fn listen<F: Future<Output = std::io::Result<()>> + Send + 'static>(
    handle: impl Fn(TcpStream) -> F + Send + 'static,
) -> u16 {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    RUNTIME.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(handle(socket));
        }
    });
    port
}

impl Authority {
    pub fn new(host: &Host) -> Arc<Self> {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "the test's authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let der = params.self_signed(&key).unwrap().der().to_vec();
        let text = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, der);
        let lines: Vec<_> = text
            .as_bytes()
            .chunks(64)
            .map(String::from_utf8_lossy)
            .collect();
        let path = host.root.join("authority.pem");
        let lines = lines.join("\n");
        write(
            &path,
            format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n"),
        );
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
            async move { authority.front(socket, name, port).await }
        })
    }

    async fn front(&self, socket: TcpStream, name: &str, port: u16) -> std::io::Result<()> {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.into()]);
        let chain = vec![
            params
                .unwrap()
                .signed_by(&key, &self.issuer)
                .unwrap()
                .der()
                .clone(),
        ];
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der());
        #[expect(deprecated, reason = "the one provider that is built")]
        let provider = rustls::crypto::ring::default_provider();
        let config = rustls::ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config
                    .with_no_client_auth()
                    .with_single_cert(chain, key.into())
            });
        let mut near = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()))
            .accept(socket)
            .await?;
        let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
        tokio::io::copy_bidirectional_with_sizes(&mut near, &mut far, 1 << 16, 1 << 16)
            .await
            .map(drop)
    }
}

impl Host {
    /// From now on each name leads to its port, and no other name leads anywhere. `part` is built
    /// first, while its download can still be reached.
    pub fn behind_proxy(&mut self, part: &str, names: &[(&str, u16)]) {
        self.run(&["parts", "build", part]).ok();
        let authority = Authority::new(self);
        self.env.insert("SSL_CERT_FILE", authority.file.clone());
        let ports: HashMap<_, _> = names
            .iter()
            .map(|(name, port)| (format!("{name}:443"), *port))
            .collect();
        let ports = Arc::new(ports);
        let proxy = listen(move |mut socket| {
            let authority = authority.clone();
            let ports = ports.clone();
            async move {
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") {
                    head.push(socket.read_u8().await?.into());
                }
                let target = head.split(' ').nth(1).unwrap_or_default();
                let Some(port) = ports.get(target) else {
                    return socket.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await;
                };
                socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                let name = target.trim_end_matches(":443");
                authority
                    .front(
                        socket,
                        if name == LIAR { "other.test" } else { name },
                        *port,
                    )
                    .await
            }
        });
        for name in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"] {
            self.env.insert(name, format!("http://127.0.0.1:{proxy}"));
        }
        self.env
            .extend([("NO_PROXY", String::new()), ("no_proxy", String::new())]);
    }
}
