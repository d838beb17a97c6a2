//! Lets a builder reach conda-forge and Python's index, with the person's settings for them.

use std::sync::Arc;

use super::Builder;
use crate::base::allow_entry::{AllowEntry, Ecosystem};
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::net;
use crate::base::task::{self, Task};
use crate::config::registries::{CONDA_FORGE, Registries};
use crate::network::Network;
use crate::network::egress::{Authority, Egress};

const AUTHORITIES: &str = "/tmp/ca.pem";

/// The builder has no way out once this is dropped. The credentials stay on the host.
pub struct Channel {
    /// conda-forge, as micromamba is to be told it.
    pub address: String,
    pub env: Vec<String>,
    pub egress: Arc<Egress>,
    _proxy: Task,
}

impl Channel {
    /// `others` are the ecosystems whose settings the builder gets too.
    pub async fn open(builder: &Builder, home: &Home, others: &[Ecosystem]) -> Result<Self> {
        let home = home.clone();
        let others = others.to_vec();
        let (registries, dialer) =
            task::blocking(move || Registries::for_conda(&home, &others)).await;
        let address = registries.conda_mirror().unwrap_or(CONDA_FORGE).to_owned();
        let own = registries
            .hosts()
            .map(|host| AllowEntry::Any(host.clone().into()))
            .collect();
        // Registries redirect to storage hosts. No folder has a say in what is fetched.
        let mut egress = Egress::new(Network::Public, own, dialer, None).without_warnings();
        let authority = Authority::new(None, None).context(|| "cannot make a CA")?;
        let more: String = net::certificates(&registries.authorities())
            .map(|it| net::pem(&it))
            .collect();
        let pem = format!("{}{}{more}", authority.certificate, net::authorities());
        builder.put(AUTHORITIES, &pem).await?;

        let listener = builder
            .link()
            .listen(0)
            .await
            .context(|| "cannot set up the builder")?;
        let mut env = vec![
            format!("http_proxy=http://127.0.0.1:{}", listener.port),
            format!("https_proxy=http://127.0.0.1:{}", listener.port),
            format!("MAMBA_SSL_VERIFY={AUTHORITIES}"),
            format!("SSL_CERT_FILE={AUTHORITIES}"),
            "MAMBA_ROOT_PREFIX=/tmp/mamba".into(),
            // The oldest glibc that a machine's image may have, and not the builder's.
            "CONDA_OVERRIDE_GLIBC=2.28".into(),
        ];
        for (_, settings) in registries
            .0
            .iter()
            .filter(|(it, _)| **it != Ecosystem::Conda)
        {
            for (path, text) in &settings.files {
                builder
                    .put(&format!("{}/{path}", Builder::HOME), text)
                    .await?;
            }
            env.extend(
                settings
                    .variables
                    .iter()
                    .map(|(name, it)| format!("{name}={it}")),
            );
        }
        (egress.authority, egress.registries) = (Some(authority.into()), registries.into());
        let egress = Arc::new(egress);
        Ok(Self {
            address,
            env,
            _proxy: egress.clone().serve(listener),
            egress,
        })
    }
}
