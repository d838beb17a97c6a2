//! Writes a machine's settings where git and the package clients look for them.
//!
//! Variables say the same, but an agent may keep those from its commands.

use std::io;
use std::path::Path;

use super::network::{self, NOT_BY_PROXY};
use super::seed::Seeds;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::machine_paths::{CA_BUNDLE, HOME};
use crate::base::task;
use crate::engine::archive::{OWNER_ONLY, READABLE};
use crate::link::services::PROXY_PORT;
use crate::link::{Files, Link};
use crate::network::egress::Egress;
use crate::workspace::git::Config;
use crate::workspace::git::settings::{self, Settings};

/// npm's settings, which pnpm, Yarn 1 and Bun read too.
const NPMRC: &str = ".npmrc";
const MAX_NPMRC: u64 = 64 << 20;

/// Writes the person's settings for git and for the network, with the machine's own.
/// `authorities` are files in the machine whose certificates are trusted too.
pub async fn write(
    link: &Link,
    home: &Home,
    egress: &Egress,
    authorities: &[String],
    seeds: &Seeds,
) -> Result<()> {
    let user = home.user.clone();
    let git = task::blocking(move || {
        let config = Config::read(&user, None, false).unwrap_or_else(|error| {
            tracing::warn!("git in the machine lacks your settings: {error}");
            Config::default()
        });
        settings::for_home(&config, Path::new(HOME), &git_settings())
    })
    .await;
    let write = async {
        let mut files = link.files().await?;
        // Other machines share this home.
        files.lock(Path::new(HOME)).await?;
        for (path, content) in &git {
            files.write(path, READABLE, content).await?;
        }
        seeds.link_home(&mut files).await?;
        network::write_authorities(egress, authorities, &mut files).await?;
        write_client_settings(egress, &mut files).await?;
        files.flush().await
    };
    write
        .await
        .context(|| "cannot write the machine's own files")
}

fn git_settings() -> Settings {
    let mut settings = Settings::default();
    settings.set("http", None, "proxy", &network::proxy_address(PROXY_PORT));
    settings.set("http", None, "sslcainfo", CA_BUNDLE);
    settings.set("core", None, "sshcommand", &network::ssh_command());
    settings
}

fn npm_settings() -> String {
    let proxy = network::proxy_address(PROXY_PORT);
    format!("proxy={proxy}\nhttps-proxy={proxy}\nnoproxy={NOT_BY_PROXY}\ncafile={CA_BUNDLE}\n")
}

/// Writes the person's registries, and makes sure that there is an `.npmrc`.
///
/// One with no registry is not seeded, so that it is the machine's own once it is edited there.
async fn write_client_settings(egress: &Egress, files: &mut Files) -> io::Result<()> {
    let npmrc = Path::new(HOME).join(NPMRC);
    let plain = npm_settings();
    let mut settings = network::registry_settings(egress);
    if let Some(registries) = settings.get_mut(NPMRC) {
        registries.insert_str(0, &plain);
        let held = files.read(&npmrc, MAX_NPMRC).await?;
        if held.is_some_and(|held| held == plain.as_bytes()) {
            files.remove(&npmrc).await?;
        }
    }
    network::write_settings(egress, &settings, files).await?;
    if !has_npmrc(files).await? {
        files.write(&npmrc, OWNER_ONLY, plain.as_bytes()).await?;
    }
    Ok(())
}

async fn has_npmrc(files: &mut Files) -> io::Result<bool> {
    let listings = files.list(&[HOME.into()]).await?;
    Ok(listings
        .iter()
        .flatten()
        .flatten()
        .any(|entry| entry.name == NPMRC.as_bytes()))
}
