//! A machine's own certificate authority, with which the proxy ends TLS for inspected hosts.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints, SanType,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

use crate::base::host::{Host, HostPattern};
use crate::base::task::lock;
use crate::base::{digest, net};

/// The most certificates that are kept. A wildcard entry lets a machine name hosts without end.
const MAX_CERTIFICATES: usize = 256;
/// The prefix lengths of a subnet that has one address.
const IPV4_BITS: u8 = 32;
const IPV6_BITS: u8 = 128;

/// A certificate authority. Its key is never written to a disk, and never enters the machine.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// Its own certificate, as PEM.
    pub certificate: String,
    servers: Mutex<HashMap<Host, TlsAcceptor>>,
}

impl Authority {
    /// Returns all that a machine trusts, as PEM: this authority, `roots`, and whatever in `more`
    /// is a certificate.
    pub fn trust_bundle(&self, roots: &str, more: &str) -> String {
        let more: String = net::certificates(more).map(|der| net::pem(&der)).collect();
        format!("{}{roots}{more}", self.certificate)
    }

    /// Makes an authority. With `only`, it can vouch for no other host. `key` is that of one that a
    /// machine has already.
    pub fn new(only: Option<&[HostPattern]>, key: Option<&[u8]>) -> io::Result<Self> {
        let key = match key {
            Some(der) => KeyPair::try_from(der),
            None => KeyPair::generate(),
        };
        let key = key.map_err(io::Error::other)?;
        let fingerprint = digest::short([key.public_key_raw()]);

        let mut params = params_named(&format!("acp-runner {fingerprint}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = only.map(|hosts| NameConstraints {
            permitted_subtrees: subtrees(hosts),
            excluded_subtrees: Vec::new(),
        });
        let signed = params.self_signed(&key).map_err(io::Error::other)?;
        let certificate = net::pem(signed.der());
        Ok(Self {
            issuer: Issuer::new(params, key),
            certificate,
            servers: Mutex::default(),
        })
    }

    /// Returns the private key, in the form that [`Authority::new`] takes.
    pub fn key(&self) -> Vec<u8> {
        self.issuer.key().serialize_der()
    }

    /// Returns what ends TLS for `host`, with a certificate that is issued at its first use.
    pub(super) fn server(&self, host: &Host) -> io::Result<TlsAcceptor> {
        let mut servers = lock(&self.servers);
        if !servers.contains_key(host) {
            if servers.len() >= MAX_CERTIFICATES {
                servers.clear();
            }
            servers.insert(host.clone(), self.issue(host).map_err(io::Error::other)?);
        }
        Ok(servers[host].clone())
    }

    fn issue(&self, host: &Host) -> Result<TlsAcceptor, Box<dyn std::error::Error + Send + Sync>> {
        let mut params = params_named("inspected by acp-runner");
        params.subject_alt_names = vec![match host {
            Host::Name(name) => SanType::DnsName(name.as_str().try_into()?),
            Host::Address(address) => SanType::IpAddress(*address),
        }];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 and later insist on it.
        params.use_authority_key_identifier_extension = true;

        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(net::cryptography().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}

fn params_named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// Returns the name constraints that permit only `hosts`.
fn subtrees(hosts: &[HostPattern]) -> Vec<GeneralSubtree> {
    // A kind of name that has no subtree is not limited, so each kind gets one that leads nowhere.
    let nowhere = [
        Host::Name("invalid".into()),
        Host::Address(Ipv4Addr::UNSPECIFIED.into()),
    ];
    let subtree = |host: &Host| match host {
        Host::Name(name) => GeneralSubtree::DnsName(name.clone()),
        Host::Address(address) => {
            let bits = match address {
                IpAddr::V4(_) => IPV4_BITS,
                IpAddr::V6(_) => IPV6_BITS,
            };
            GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(*address, bits))
        }
    };
    hosts
        .iter()
        .map(HostPattern::host)
        .chain(&nowhere)
        .map(subtree)
        .collect()
}
