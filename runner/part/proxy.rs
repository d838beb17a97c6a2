//! The proxy through which a machine with no folder reaches package registries.

use std::io;
use std::sync::Arc;

use crate::base::failure::{Context, Result};
use crate::base::task::Task;
use crate::config::registries::Registries;
use crate::link::Link;
use crate::network::egress::{Authority, Egress};

/// The file in a builder that has the certificates which its clients trust.
pub(super) const AUTHORITIES: &str = "/tmp/ca.pem";

/// An HTTP proxy on a machine's loopback. It closes when this is dropped.
pub struct Proxy {
    pub port: u16,
    pub egress: Arc<Egress>,
    _server: Task,
}

impl Proxy {
    /// Serves `egress` at a free port of the machine.
    pub async fn start(link: &Link, egress: Egress) -> io::Result<Self> {
        let listener = link.listen(0).await?;
        let egress = Arc::new(egress);
        Ok(Self {
            port: listener.port,
            _server: egress.clone().serve(listener),
            egress,
        })
    }

    /// Makes the CA with which a proxy ends TLS.
    pub fn new_authority() -> Result<Arc<Authority>> {
        let authority = Authority::new(None, None).context(|| "cannot make a CA")?;
        Ok(Arc::new(authority))
    }

    /// Lets `egress` inspect requests and add the credentials of `registries`, which so stay on the
    /// host. It does not warn the person of what it refuses.
    pub fn inspecting(
        mut egress: Egress,
        authority: Arc<Authority>,
        registries: Arc<Registries>,
    ) -> Egress {
        egress.authority = Some(authority);
        egress.registries = registries;
        egress.without_warnings()
    }

    /// Returns the proxy's address in the machine.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Returns why the latest request that failed did so. Clients often hide a proxy's own words.
    pub fn last_refusal(&self) -> Option<String> {
        self.egress.last_refusal()
    }
}
