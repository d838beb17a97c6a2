//! `serve`

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use tokio::net::TcpListener;

use super::launch::PolicyArgs;
use super::{output, signals};
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::fronts::ahp::{DEFAULT_PORT, Host, Settings};
use crate::session::EngineMachines;

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1, or 0 for any that is free
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// A folder that clients may look into and start sessions in [default: the current one]
    #[arg(long = "folder", value_name = "DIR")]
    folders: Vec<PathBuf>,
    #[command(flatten)]
    policy: PolicyArgs,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let signalled = signals::catch().context(|| "cannot catch signals")?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port))
            .await
            .context(|| format!("cannot listen on port {}", self.port))
            .map_err(|failure| failure.with_hint("choose another with --port"))?;
        let settings = Settings {
            home: home.clone(),
            folders: self.folders,
            machine: self.policy.options(),
            image: self.policy.image,
            agents: BTreeMap::new(),
        };
        let host = Host::start(settings, EngineMachines::new(), listener).await?;
        output::print(host.url());
        host.serve_until(signalled).await;
        Ok(())
    }
}
