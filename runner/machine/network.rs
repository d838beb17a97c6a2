//! A machine's way out: its proxy, and what its programs must be told in order to use that.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::seed::Seeds;
use crate::base::allow_entry::AllowEntry;
use crate::base::host::HostPattern;
use crate::base::machine_paths::{CA_BUNDLE, HOME, RUN};
use crate::base::net;
use crate::base::task::{self, Task};
use crate::config::record::Environment;
use crate::engine::archive::READABLE;
use crate::link::{Files, GUEST, Link};
use crate::network::Network;
use crate::network::broker::Route;
use crate::network::egress::Egress;

/// The hosts that are reached without the proxy. No agent bypasses a proxy for loopback by itself,
/// and the bridges are there.
pub const NOT_BY_PROXY: &str = "127.0.0.1,localhost,::1";

/// The variables that name the proxy.
const PROXY_READERS: [&str; 6] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "http_proxy",
    "https_proxy",
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
];
/// The variables that name a file of trusted certificates.
const CA_READERS: [&str; 11] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "CONDA_SSL_VERIFY",
    "MAMBA_SSL_VERIFY",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
];

/// The most bytes that are read of a file of certificates. A system's whole bundle is a twentieth
/// of this.
const MAX_AUTHORITIES: u64 = 4 << 20;

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const JKS_VERSION: u32 = 2;
/// The tag of an entry that holds a trusted certificate.
const JKS_TRUSTED_TAG: u32 = 2;

/// Returns the path of Java's store of trusted certificates.
fn java_path() -> String {
    format!("{RUN}/ca.jks")
}

/// Lists every host that the proxy may inspect without a question or a group.
pub fn inspected_hosts(egress: &Egress) -> Vec<HostPattern> {
    let brokered = egress.broker.routes.iter().flat_map(Route::hosts);
    let for_downloads = egress
        .allowed
        .iter()
        .filter_map(AllowEntry::for_downloads)
        .cloned();
    brokered
        .chain(for_downloads)
        .chain(egress.registries.hosts().cloned().map(Into::into))
        .collect()
}

pub fn proxy_address(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

/// Returns the command that git runs in place of `ssh`.
pub fn ssh_command() -> String {
    format!("{GUEST} ssh")
}

/// Returns the variables that send a machine's programs to the proxy and to the registries.
pub fn variables(egress: &Egress, proxy_port: u16) -> BTreeMap<String, String> {
    let proxy = proxy_address(proxy_port);
    let mut variables = vec![
        ("NODE_USE_ENV_PROXY", "1".to_owned()),
        // npm and Go set this variable if it is unset, and it wins over git's settings.
        ("GIT_SSH_COMMAND", ssh_command()),
    ];
    variables.extend(PROXY_READERS.map(|name| (name, proxy.clone())));
    variables.extend(["NO_PROXY", "no_proxy"].map(|name| (name, NOT_BY_PROXY.into())));
    if egress.authority.is_some() {
        variables.extend(CA_READERS.map(|name| (name, CA_BUNDLE.to_owned())));
    }
    if egress.broker.network != Network::None {
        variables.push(("JAVA_TOOL_OPTIONS", java_options(proxy_port)));
    }
    if egress.broker.network == Network::Listed {
        // An audit is a POST, so every install would end with a refusal.
        variables.push(("npm_config_audit", "false".into()));
    }
    let own = variables
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value));
    let of_registries = egress
        .registries
        .0
        .values()
        .flat_map(|settings| settings.variables.clone());
    own.chain(of_registries).collect()
}

/// Returns the value of `JAVA_TOOL_OPTIONS`.
///
/// Java reads none of the usual variables, and Maven must be told to read even these.
fn java_options(port: u16) -> String {
    format!(
        "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port} \
         -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port} \
         -Djavax.net.ssl.trustStore={} -Djavax.net.ssl.trustStoreType=JKS \
         -Daether.connector.http.useSystemProperties=true \
         -Daether.transport.apache.useSystemProperties=true",
        java_path()
    )
}

/// Takes out of the record's variables those that name a CA file, since the machine's own has to
/// win, and returns the files.
pub fn take_authorities(egress: &Egress, env: &mut Environment) -> Vec<String> {
    if egress.authority.is_none() {
        return Vec::new();
    }
    CA_READERS
        .into_iter()
        .filter_map(|name| env.plain.remove(name))
        .collect()
}

/// Writes the CA roots, with those of the machine's files `own`, and the person's
/// registry settings.
/// `files` holds the home folder's lock.
pub async fn write_files(egress: &Egress, own: &[String], files: &mut Files) -> io::Result<()> {
    write_authorities(egress, own, files).await?;
    write_settings(egress, &registry_settings(egress), files).await
}

/// Writes the CA roots, with those of the machine's files `own`.
pub async fn write_authorities(
    egress: &Egress,
    own: &[String],
    files: &mut Files,
) -> io::Result<()> {
    let Some(authority) = egress.authority.clone() else {
        return Ok(());
    };
    let is_closed = egress.broker.network == Network::None;
    let mut more = egress.registries.authorities();
    for path in own {
        let pem = files
            .read(Path::new(path), MAX_AUTHORITIES)
            .await?
            .unwrap_or_default();
        more = format!("{more}\n{}", String::from_utf8_lossy(&pem));
    }
    let (pem, java) = task::blocking(move || {
        let roots = if is_closed { "" } else { net::authorities() };
        let pem = authority.trust_bundle(roots, &more);
        let java = java_key_store(&pem);
        (pem, java)
    })
    .await;
    files
        .write(Path::new(CA_BUNDLE), READABLE, pem.as_bytes())
        .await?;
    files.write(Path::new(&java_path()), READABLE, &java).await
}

/// Returns the person's settings for package clients, by their paths below the home folder.
pub fn registry_settings(egress: &Egress) -> BTreeMap<&'static str, String> {
    egress
        .registries
        .0
        .values()
        .flat_map(|settings| settings.files.clone())
        .collect()
}

/// Makes these the settings that the runner keeps in the home folder, whose lock `files` holds.
pub async fn write_settings(
    egress: &Egress,
    settings: &BTreeMap<&str, String>,
    files: &mut Files,
) -> io::Result<()> {
    // A machine that is given no settings leaves those of another, with which it shares its home.
    if egress.registries.0.is_empty() {
        return Ok(());
    }
    Seeds::of_texts(HOME, settings.iter())
        .write_changed(files, &[])
        .await
}

/// Returns the certificates in Java's JKS format.
///
/// Java reads the closing digest only if it is given a password, so that is left out.
fn java_key_store(pem: &str) -> Vec<u8> {
    let length = |count: usize| u32::try_from(count).unwrap_or(u32::MAX).to_be_bytes();
    // A text's length has two bytes.
    let text = |text: &str| [&length(text.len())[2..], text.as_bytes()].concat();
    let certificates: Vec<_> = net::certificates(pem).collect();
    let date = 0_u64;

    let mut store = JKS_MAGIC.to_vec();
    store.extend(JKS_VERSION.to_be_bytes());
    store.extend(length(certificates.len()));
    for (alias, certificate) in certificates.iter().enumerate() {
        store.extend(JKS_TRUSTED_TAG.to_be_bytes());
        store.extend(text(&alias.to_string()));
        store.extend(date.to_be_bytes());
        store.extend(text("X.509"));
        store.extend(length(certificate.len()));
        store.extend_from_slice(certificate);
    }
    store
}

/// Opens, in the machine, the port of each registry or `read:` host on the host's loopback.
pub async fn serve_loopback(egress: &Arc<Egress>, link: &Link) -> Vec<Task> {
    if egress.broker.network == Network::None {
        return Vec::new();
    }
    let hosts = inspected_hosts(egress);
    let on_loopback = hosts
        .iter()
        .filter_map(HostPattern::destination)
        .filter(|destination| destination.host.is_loopback());
    let mut bridges = Vec::new();
    for destination in on_loopback {
        // The port may be named twice, or be one that the record bridges whole.
        if let Ok(listener) = link.listen(destination.port).await {
            bridges.push(egress.clone().serve_as(destination, listener));
        }
    }
    bridges
}
