//! Runs npm in a builder, with the person's registry, proxy and CA settings.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::builder::Builder;
use super::{Error, Miss};
use crate::base::allow_entry::AllowEntry;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::host::Destination;
use crate::base::net::{self, Dialer};
use crate::base::progress::Progress;
use crate::base::task::Task;
use crate::base::{digest, disk, document};
use crate::config::part::Part;
use crate::config::part::{LOCK, PACKAGE};
use crate::config::registries::NpmSettings;
use crate::sandbox::bridges::Network;
use crate::sandbox::bridges::egress::Egress;
use crate::sandbox::link::Status;

const NPMRC: &str = "/tmp/npmrc";
const AUTHORITIES: &str = "/tmp/ca.pem";
/// Locks of the shipped parts are under a hundredth of this.
const MAX_LOCK: u64 = 64 << 20;
const MAX_PRINTED: u64 = 1 << 20;
/// npm's own defaults spend minutes on a registry that is not there.
const FETCH_SETTINGS: &str = "fetch-retries=1\nfetch-retry-mintimeout=500\nfetch-retry-maxtimeout=500\nfetch-timeout=300000\n\
                      audit=false\nfund=false\nupdate-notifier=false\nomit-lockfile-registry-resolved=true\nloglevel=http\n";
/// The error codes that mean the packages could not be had from here.
const UNREACHABLE: [&str; 10] = [
    "E403",
    "E404",
    "E5",
    "ETARGET",
    "ECONN",
    "ETIMEDOUT",
    "ENOTFOUND",
    "EAI_AGAIN",
    "FETCH_ERROR",
    "EIDLETIMEOUT",
];

/// npm, ready to run. The builder has no way out once this is dropped.
pub struct Npm<'a> {
    builder: &'a Builder,
    env: Vec<String>,
    egress: Arc<Egress>,
    _proxy: Task,
}

pub async fn install(
    builder: &Builder,
    part: &Part,
    home: &Home,
    progress: &Progress,
) -> Result<(), Miss> {
    let npm = Npm::set_up(builder, home).await?;
    let lock = match part.files.get(LOCK) {
        Some(lock) => lock.clone(),
        None => recorded_lock(&npm, part, home).await?,
    };
    npm.put(PACKAGE, &part.files[PACKAGE]).await?;
    npm.put(LOCK, &lock).await?;
    let bar = progress.count("npm ci", lock.matches("\"integrity\"").count() as u64);
    npm.run(part, &["ci"], || bar.inc(1)).await.map(drop)
}

/// For a part that comes with no lock, the first download records one.
async fn recorded_lock(npm: &Npm<'_>, part: &Part, home: &Home) -> Result<String, Miss> {
    let package = &part.files[PACKAGE];
    let path = home.data.join(format!("locks/{}-{}.json", part.name, digest::short([package])));
    if path.exists() {
        return Ok(document::read_text(&path)?);
    }
    let lock = format!("{:#}\n", npm.lock(part, package).await?);
    tracing::warn!(
        "no checksums are known for part {}; recording those of this first download in {}",
        part.name,
        path.display()
    );
    disk::write(&path, lock.as_bytes())?;
    Ok(lock)
}

impl<'a> Npm<'a> {
    pub async fn set_up(builder: &'a Builder, home: &Home) -> Result<Self> {
        let settings = NpmSettings::read(home)?;
        let authorities = format!("{}{}", net::authorities(), settings.authorities(home)?);
        let write = async {
            let mut files = builder.link().files().await?;
            files
                .write(
                    Path::new(NPMRC),
                    0o600,
                    format!("{}{FETCH_SETTINGS}", settings.for_builder()).as_bytes(),
                )
                .await?;
            files.write(Path::new(AUTHORITIES), 0o644, authorities.as_bytes()).await?;
            files.settle().await?;
            builder.link().listen(0).await
        };
        let listener = write.await.context(|| "cannot set up npm in the builder")?;
        let env = vec![
            format!("npm_config_userconfig={NPMRC}"),
            format!("npm_config_proxy=http://127.0.0.1:{}", listener.port),
            format!("npm_config_https_proxy=http://127.0.0.1:{}", listener.port),
            format!("NODE_EXTRA_CA_CERTS={AUTHORITIES}"),
        ];

        let main = match settings.get("registry") {
            Some(registry) => registry.to_owned(),
            None => builder.run(&["npm", "config", "get", "registry"], &env).await?,
        };
        let registries = settings.scoped_registries().chain([main.trim()]);
        let named = registries
            .filter_map(|url| Destination::of_url(&url.parse().ok()?))
            .map(|host| AllowEntry::Any(host.into()))
            .collect();
        let dialer = match settings.get("https-proxy").or(settings.get("proxy")) {
            Some(proxy) => Dialer::through(proxy, settings.get("noproxy").unwrap_or_default()),
            None => Dialer::from_environment(),
        };
        // Registries redirect to storage hosts. No package's code runs while this is open.
        let egress = Arc::new(Egress::new(Network::Public, named, dialer, None));
        Ok(Self { builder, env, _proxy: egress.clone().serve(listener), egress })
    }

    /// Writes a file in the folder that npm runs in.
    pub async fn put(&self, name: &str, text: &str) -> Result<()> {
        let write = async {
            let mut files = self.builder.link().files().await?;
            files.write(&Path::new(&self.builder.root).join(name), 0o644, text.as_bytes()).await?;
            files.settle().await
        };
        write.await.context(|| format!("cannot write {name} in the builder"))
    }

    /// The lock for a `package.json`.
    pub async fn lock(&self, part: &Part, package: &str) -> Result<Value, Miss> {
        self.put(PACKAGE, package).await?;
        self.run(part, &["install", "--package-lock-only"], || ()).await?;
        let path = Path::new(&self.builder.root).join(LOCK);
        let read = async { self.builder.link().files().await?.read(&path, MAX_LOCK).await };
        let lock = read.await.context(|| "cannot read the new lock")?.unwrap_or_default();
        Ok(serde_json::from_slice(&lock).context(|| "npm wrote no lock")?)
    }

    /// Returns what it printed.
    pub async fn run(
        &self,
        part: &Part,
        args: &[&str],
        on_package: impl Fn(),
    ) -> Result<String, Miss> {
        let run = async {
            let mut npm = self
                .builder
                .spawn(&[&["npm", "--ignore-scripts"], args].concat(), &self.env)
                .await?;
            npm.stdio.shutdown().await?;
            let mut errors = Vec::new();
            let read_errors = async {
                let mut lines = BufReader::new(npm.stderr).lines();
                while let Some(line) = lines.next_line().await? {
                    tracing::debug!("{line}");
                    if line.starts_with("npm http fetch") {
                        on_package();
                    }
                    errors.extend(line.strip_prefix("npm error ").map(str::to_owned));
                }
                Ok(())
            };
            let mut printed = String::new();
            let read_output = async {
                (&mut npm.stdio).take(MAX_PRINTED).read_to_string(&mut printed).await?;
                tokio::io::copy(&mut npm.stdio, &mut tokio::io::sink()).await
            };
            tokio::try_join!(read_errors, read_output)?;
            std::io::Result::Ok((npm.exit.wait().await?, printed, errors))
        };
        let (status, printed, errors) =
            run.await.context(|| format!("cannot run npm for part {}", part.name))?;
        if status == Status::Code(0) {
            return Ok(printed);
        }
        let code = errors.iter().find_map(|line| line.strip_prefix("code ")).unwrap_or_default();
        let said = errors.iter().take(4).map(|line| line.trim()).collect::<Vec<_>>().join(" / ");
        Err(match self.egress.last_fault() {
            _ if code == "EINTEGRITY" => Error::Integrity { part: part.name.to_string() }.into(),
            Some(fault) => Miss::Unreachable(format!("npm: {fault}")),
            None if UNREACHABLE.iter().any(|known| code.starts_with(known)) => {
                Miss::Unreachable(format!("npm: {said}"))
            }
            None => Failure::new(format!("npm {status} for part {}: {said}", part.name)).into(),
        })
    }
}
