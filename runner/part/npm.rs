//! Runs npm in a builder, with the person's registry, proxy and CA settings.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::builder::Builder;
use super::{Error, Miss, lock};
use crate::base::allow_entry::AllowEntry;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::host::Destination;
use crate::base::net::{self, Dialer};
use crate::base::progress::Progress;
use crate::base::task::Task;
use crate::config::part::Part;
use crate::config::part::{LOCK, PACKAGE};
use crate::config::registries::NpmSettings;
use crate::link::Status;
use crate::network::Network;
use crate::network::egress::Egress;

const NPMRC: &str = "/tmp/npmrc";
const AUTHORITIES: &str = "/tmp/ca.pem";
const MAX_PRINTED: u64 = 1 << 20;
/// npm's own defaults spend minutes on a registry that is not there.
const FETCH_SETTINGS: &str = "fetch-retries=1\nfetch-retry-mintimeout=500\n\
    fetch-retry-maxtimeout=500\nfetch-timeout=300000\naudit=false\nfund=false\n\
    update-notifier=false\nomit-lockfile-registry-resolved=true\nloglevel=http\n";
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
    let package = &part.files[PACKAGE];
    let lock = match part.files.get(LOCK) {
        Some(lock) => lock.clone(),
        None => {
            format!(
                "{:#}\n",
                lock::recorded(home, part, package, npm.lock(part, package)).await?
            )
        }
    };
    builder.put(PACKAGE, package).await?;
    builder.put(LOCK, &lock).await?;
    let bar = progress.count("npm ci", lock.matches("\"integrity\"").count() as u64);
    npm.run(part, &["ci"], || bar.inc(1)).await?;
    // The finishing commands run the packages' own code, which must find no token.
    Ok(builder.put(NPMRC, "").await?)
}

/// The path in the part of the command that `npx` would run.
pub async fn main_command(builder: &Builder, package: &str) -> Result<String> {
    let manifest = builder
        .read(&format!("node_modules/{package}/{PACKAGE}"))
        .await?;
    let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
    let name = package.rsplit('/').next().unwrap_or(package);
    let only = manifest["bin"].as_object().and_then(|commands| {
        let (first, path) = commands.iter().next()?;
        commands
            .values()
            .all(|other| other == path)
            .then_some(first.as_str())
    });
    let has_own = manifest["bin"].is_string() || manifest["bin"].get(name).is_some();
    let command = only
        .or(has_own.then_some(name))
        .and_then(|it| Path::new(it).file_name()?.to_str());
    let command = command.ok_or_else(|| {
        Failure::new(format!(
            "package {package} has no command, or several and none named {name}"
        ))
    })?;
    Ok(format!("node_modules/.bin/{command}"))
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
            files
                .write(Path::new(AUTHORITIES), 0o644, authorities.as_bytes())
                .await?;
            files.flush().await?;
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
            None => {
                builder
                    .run(&["npm", "config", "get", "registry"], &env)
                    .await?
            }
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
        Ok(Self {
            builder,
            env,
            _proxy: egress.clone().serve(listener),
            egress,
        })
    }

    /// The lock for a `package.json`.
    pub async fn lock(&self, part: &Part, package: &str) -> Result<Value, Miss> {
        self.builder.put(PACKAGE, package).await?;
        self.run(part, &["install", "--package-lock-only"], || ())
            .await?;
        let lock = self.builder.read(LOCK).await?;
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
                (&mut npm.stdio)
                    .take(MAX_PRINTED)
                    .read_to_string(&mut printed)
                    .await?;
                tokio::io::copy(&mut npm.stdio, &mut tokio::io::sink()).await
            };
            tokio::try_join!(read_errors, read_output)?;
            std::io::Result::Ok((npm.exit.wait().await?, printed, errors))
        };
        let (status, printed, errors) = run
            .await
            .context(|| format!("cannot run npm for part {}", part.name))?;
        if status == Status::Code(0) {
            return Ok(printed);
        }
        let code = errors
            .iter()
            .find_map(|line| line.strip_prefix("code "))
            .unwrap_or_default();
        let said = errors
            .iter()
            .take(4)
            .map(|line| line.trim())
            .collect::<Vec<_>>()
            .join(" / ");
        Err(match self.egress.last_fault() {
            _ if code == "EINTEGRITY" => Error::Integrity {
                part: part.name.to_string(),
            }
            .into(),
            Some(fault) => Miss::Unreachable(format!("npm: {fault}")),
            None if UNREACHABLE.iter().any(|known| code.starts_with(known)) => {
                Miss::Unreachable(format!("npm: {said}"))
            }
            None => Failure::new(format!("npm {status} for part {}: {said}", part.name)).into(),
        })
    }
}
