//! Lets a builder reach conda-forge and Python's index, with the person's settings for them.

use super::Builder;
use super::conda::OLDEST_GLIBC;
use super::proxy::{AUTHORITIES, Proxy};
use crate::base::allow_entry::{AllowEntry, Ecosystem};
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::{net, task};
use crate::config::registries::{CONDA_FORGE, Registries};
use crate::network::Network;
use crate::network::egress::Egress;

/// A builder's access to conda-forge. The builder has no way out once this is dropped.
pub struct Channel {
    /// The address of conda-forge, or of the person's mirror, for micromamba.
    pub address: String,
    /// The `NAME=value` entries that a client needs to use the proxy.
    pub env: Vec<String>,
    pub proxy: Proxy,
}

impl Channel {
    /// Starts a proxy for the builder, and gives it the person's settings for conda and `others`.
    /// The credentials stay on the host.
    pub async fn open(builder: &Builder, home: &Home, others: &[Ecosystem]) -> Result<Self> {
        let home = home.clone();
        let others = others.to_vec();
        let (registries, dialer) =
            task::blocking(move || Registries::for_conda(&home, &others)).await;
        let address = registries.conda_mirror().unwrap_or(CONDA_FORGE).to_owned();

        let authority = Proxy::new_authority()?;
        builder
            .put(
                AUTHORITIES,
                &authority.trust_bundle(net::authorities(), &registries.authorities()),
            )
            .await?;
        let client_variables = write_client_settings(builder, &registries).await?;

        let allowed = registries
            .hosts()
            .map(|host| AllowEntry::Any(host.clone().into()))
            .collect();
        // Registries redirect to storage hosts. No folder has a say in what is fetched.
        let egress = Egress::new(Network::Public, allowed, dialer, None);
        let egress = Proxy::inspecting(egress, authority, registries.into());
        let proxy = Proxy::start(builder.link(), egress)
            .await
            .context(|| "cannot set up the builder")?;

        let mut env = vec![
            format!("http_proxy={}", proxy.url()),
            format!("https_proxy={}", proxy.url()),
            format!("MAMBA_SSL_VERIFY={AUTHORITIES}"),
            format!("SSL_CERT_FILE={AUTHORITIES}"),
            "MAMBA_ROOT_PREFIX=/tmp/mamba".into(),
            format!("CONDA_OVERRIDE_GLIBC={OLDEST_GLIBC}"),
        ];
        env.extend(client_variables);
        Ok(Self {
            address,
            env,
            proxy,
        })
    }
}

/// Writes the files of settings for every ecosystem but conda, and returns their variables.
async fn write_client_settings(builder: &Builder, registries: &Registries) -> Result<Vec<String>> {
    let mut env = Vec::new();
    for (ecosystem, settings) in &registries.0 {
        if *ecosystem == Ecosystem::Conda {
            continue;
        }
        for (path, text) in &settings.files {
            let path = format!("{}/{path}", Builder::HOME);
            builder.put(&path, text).await?;
        }
        for (name, value) in &settings.variables {
            env.push(format!("{name}={value}"));
        }
    }
    Ok(env)
}
