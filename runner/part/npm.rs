//! Runs npm in a builder, with the person's registry, proxy and CA settings.

use std::io;
use std::path::Path;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::builder::Builder;
use super::proxy::{AUTHORITIES, Proxy};
use super::{Error, Miss, lock};
use crate::base::allow_entry::AllowEntry;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::host::Destination;
use crate::base::net::{self, Dialer};
use crate::base::progress::Progress;
use crate::config::part::{LOCK, PACKAGE, Part};
use crate::config::registries::NpmSettings;
use crate::link::{Output, Status, Stream};
use crate::network::Network;
use crate::network::egress::Egress;

const NPMRC: &str = "/tmp/npmrc";
/// Only its owner may read the file of settings, which has the person's tokens.
const NPMRC_MODE: u32 = 0o600;
const ERROR_LINES_SHOWN: usize = 4;
const MAX_STDOUT_BYTES: u64 = 1 << 20;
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

/// npm in a builder, ready to run. The builder has no way out once this is dropped.
pub struct Npm<'a> {
    builder: &'a Builder,
    env: Vec<String>,
    proxy: Proxy,
}

/// Installs the packages of the part's lock. A part that has no lock gets one at its first build.
pub async fn install(
    builder: &Builder,
    part: &Part,
    home: &Home,
    progress: &Progress,
) -> Result<(), Miss> {
    let npm = Npm::set_up(builder, home).await?;
    let package = &part.files[PACKAGE];
    let lock = if let Some(shipped) = part.files.get(LOCK) {
        shipped.clone()
    } else {
        let recorded = lock::recorded(home, part, package, npm.lock(part, package)).await?;
        format!("{recorded:#}\n")
    };
    builder.put(PACKAGE, package).await?;
    builder.put(LOCK, &lock).await?;

    let package_count = lock.matches("\"integrity\"").count() as u64;
    let bar = progress.count("npm ci", package_count);
    npm.run(part, &["ci"], || bar.inc(1)).await?;

    // The finishing commands run the packages' own code, which must find no token.
    builder.put(NPMRC, "").await?;
    Ok(())
}

/// Returns the path in the part of the command that `npx` would run.
pub async fn main_command(builder: &Builder, package: &str) -> Result<String> {
    let manifest_path = format!("node_modules/{package}/{PACKAGE}");
    let manifest = builder.read(&manifest_path).await?;
    let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
    let name = package.rsplit('/').next().unwrap_or(package);
    let Some(command) = choose_command(&manifest["bin"], name) else {
        return Err(Failure::new(format!(
            "package {package} has no command, or several and none named {name}"
        )));
    };
    Ok(format!("node_modules/.bin/{command}"))
}

/// Returns a manifest's only command, or else the one that has the package's `name`.
fn choose_command<'a>(bin: &'a Value, name: &'a str) -> Option<&'a str> {
    let command = if let Some(commands) = bin.as_object()
        && let Some((first, path)) = commands.iter().next()
        && commands.values().all(|other| other == path)
    {
        first.as_str()
    } else if bin.is_string() || bin.get(name).is_some() {
        name
    } else {
        return None;
    };
    Path::new(command).file_name()?.to_str()
}

impl<'a> Npm<'a> {
    /// Gives the builder the person's npm settings, and starts a proxy for it.
    pub async fn set_up(builder: &'a Builder, home: &Home) -> Result<Self> {
        let cannot = || "cannot set up npm in the builder";
        let settings = NpmSettings::read(home)?;
        let authorities = format!("{}{}", net::authorities(), settings.authorities(home)?);
        let npmrc = format!("{}{FETCH_SETTINGS}", settings.for_builder());
        builder
            .write(NPMRC, NPMRC_MODE, &npmrc)
            .await
            .context(cannot)?;
        builder.put(AUTHORITIES, &authorities).await?;
        let mut env = vec![
            format!("npm_config_userconfig={NPMRC}"),
            format!("NODE_EXTRA_CA_CERTS={AUTHORITIES}"),
        ];

        let registry = match settings.get("registry") {
            Some(registry) => registry.to_owned(),
            None => {
                builder
                    .run(&["npm", "config", "get", "registry"], &env)
                    .await?
            }
        };
        let egress = egress(&settings, registry.trim());
        let proxy = Proxy::start(builder.link(), egress).await.context(cannot)?;
        env.push(format!("npm_config_proxy={}", proxy.url()));
        env.push(format!("npm_config_https_proxy={}", proxy.url()));
        Ok(Self {
            builder,
            env,
            proxy,
        })
    }

    /// Resolves a `package.json`, and returns its lock.
    pub async fn lock(&self, part: &Part, package: &str) -> Result<Value, Miss> {
        self.builder.put(PACKAGE, package).await?;
        self.run(part, &["install", "--package-lock-only"], || ())
            .await?;
        let lock = self.builder.read(LOCK).await?;
        Ok(serde_json::from_slice(&lock).context(|| "npm wrote no lock")?)
    }

    /// Runs npm, and returns its standard output. It calls `on_fetch` for each request of npm's.
    pub async fn run(
        &self,
        part: &Part,
        args: &[&str],
        on_fetch: impl Fn(),
    ) -> Result<String, Miss> {
        let output = self.output(args, on_fetch).await;
        let output = output.context(|| format!("cannot run npm for part {}", part.name))?;
        if output.status == Status::Code(0) {
            Ok(output.stdout)
        } else {
            Err(self.explain(part, &output))
        }
    }

    /// Runs npm to its end. Of its standard error, only the error messages are kept.
    async fn output(&self, args: &[&str], on_fetch: impl Fn()) -> io::Result<Output> {
        let argv = [&["npm", "--ignore-scripts"], args].concat();
        let mut npm = self.builder.spawn(&argv, &self.env).await?;
        npm.stdio.shutdown().await?;
        let (stderr, stdout) = tokio::try_join!(
            read_errors(&mut npm.stderr, on_fetch),
            read_stdout(&mut npm.stdio)
        )?;
        let status = npm.exit.wait().await?;
        Ok(Output {
            status,
            stdout,
            stderr,
        })
    }

    /// Returns why npm has failed.
    fn explain(&self, part: &Part, output: &Output) -> Miss {
        let mut lines = output.stderr.lines();
        let code = lines
            .find_map(|line| line.strip_prefix("code "))
            .unwrap_or_default();
        if code == "EINTEGRITY" {
            let part = part.name.to_string();
            return Error::Integrity { part }.into();
        }
        if let Some(fault) = self.proxy.last_refusal() {
            return Miss::Unreachable(format!("npm: {fault}"));
        }

        let shown = output.stderr.lines().take(ERROR_LINES_SHOWN);
        let summary = shown.map(str::trim).collect::<Vec<_>>().join(" / ");
        if UNREACHABLE.iter().any(|known| code.starts_with(known)) {
            return Miss::Unreachable(format!("npm: {summary}"));
        }
        let status = output.status;
        Failure::new(format!("npm {status} for part {}: {summary}", part.name)).into()
    }
}

/// Returns the rules of a proxy that reaches the main registry, the scoped ones and public hosts.
fn egress(settings: &NpmSettings, main_registry: &str) -> Egress {
    let registries = settings.scoped_registries().chain([main_registry]);
    let allowed = registries
        .filter_map(|url| Destination::of_url(&url.parse().ok()?))
        .map(|host| AllowEntry::Any(host.into()))
        .collect();
    let dialer = match settings.get("https-proxy").or(settings.get("proxy")) {
        Some(proxy) => Dialer::through(proxy, settings.get("noproxy").unwrap_or_default()),
        None => Dialer::from_environment(),
    };
    // Registries redirect to storage hosts. No package's code runs while this is open.
    Egress::new(Network::Public, allowed, dialer, None)
}

/// Reads npm's log to its end, and returns the lines that are errors, without their prefix.
async fn read_errors(log: &mut Stream, on_fetch: impl Fn()) -> io::Result<String> {
    let mut errors = String::new();
    let mut lines = BufReader::new(log).lines();
    while let Some(line) = lines.next_line().await? {
        tracing::debug!("{line}");
        if line.starts_with("npm http fetch") {
            on_fetch();
        }
        if let Some(error) = line.strip_prefix("npm error ") {
            errors.push_str(error);
            errors.push('\n');
        }
    }
    Ok(errors)
}

/// Reads npm's standard output to its end, and returns as much as [`MAX_STDOUT_BYTES`] allows.
async fn read_stdout(stdout: &mut Stream) -> io::Result<String> {
    let mut text = String::new();
    let mut kept = (&mut *stdout).take(MAX_STDOUT_BYTES);
    kept.read_to_string(&mut text).await?;
    tokio::io::copy(stdout, &mut tokio::io::sink()).await?;
    Ok(text)
}
