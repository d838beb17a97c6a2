//! Installs a set, in a builder machine that has no folder, with the person's settings for conda.

use std::path::Path;

use super::{Choice, Uses, key, mount, prefix};
use crate::base::failure::{Context, Failure, Result};
use crate::base::progress::Progress;
use crate::config::toolchain::Wanted;
use crate::engine::plan::User;
use crate::link::{Output, Status};
use crate::part::{Builder, Channel, Store, last_lines};

/// The whole scripts. The first half of each defines the steps that `install.sh` leaves open.
const FROM_CONDA: &str = concat!(include_str!("conda.sh"), include_str!("install.sh"));
const FROM_DEBIAN: &str = concat!(include_str!("debian.sh"), include_str!("install.sh"));
/// The status of `install.sh` when it has failed with little room left in the store.
const STORE_IS_FULL: Status = Status::Code(74);
/// Prints each version of the package `$1` that the channel `$0` has.
const LIST_VERSIONS: &str = r#"micromamba search --override-channels --channel "$0" --json "$1" |
    jq -r --arg name "$1" '[.result.pkgs[] | select(.name == $name).version] | unique[]'"#;

/// A builder that can write to the store, and reach conda-forge.
pub struct Installer {
    builder: Builder,
    channel: Channel,
}

impl Installer {
    /// Installs a set. It returns at once if the set is there, and waits if another runner is
    /// installing it.
    pub async fn install(store: &Store, wanted: &Wanted) -> Result<()> {
        let Err(cause) = Self::install_in_builder(store, wanted).await else {
            return Ok(());
        };
        Err(cause.reworded(format!("cannot install {}: {cause}", wanted.title())))
    }

    async fn install_in_builder(store: &Store, wanted: &Wanted) -> Result<()> {
        let installer = Box::pin(Self::start(store, wanted)).await?;
        let installed = if is_debian(wanted) {
            installer.create(wanted, None, &[]).await
        } else {
            installer.install_with_extras(wanted).await
        };
        installer.builder.stop().await;
        installed
    }

    /// Installs those of the choice's essential sets that are missing. One failure stops no other.
    pub async fn install_ahead(
        store: &Store,
        choice: &Choice,
        folder: &Path,
        user: User,
    ) -> Vec<Failure> {
        let present = super::store::list(store).await.unwrap_or_default();
        let mut failures = Vec::new();
        for wanted in choice.essential(user == User::ROOT) {
            let key = key(&wanted);
            let _in_use = Uses::note(&store.home, &key, folder, choice.is_found(&wanted));
            let is_complete = matches!(present.get(&key), Some(Some(_)));
            if is_complete {
                continue;
            }
            let _progress = Progress::start(&format!("installing {}", wanted.title()));
            if let Err(failure) = Box::pin(Self::install(store, &wanted)).await {
                failures.push(failure);
            }
        }
        failures
    }

    async fn start(store: &Store, wanted: &Wanted) -> Result<Self> {
        let micromamba = if is_debian(wanted) {
            Vec::new()
        } else {
            store.require("micromamba").await?
        };
        let tools = mount(&store.engine.owner, false);
        let builder = Builder::start(store, Some(tools), &micromamba).await?;
        let channel = Channel::open(&builder, &store.home, &[]).await?;
        Ok(Self { builder, channel })
    }

    /// Installs the tool, with as many of its extras as can be had.
    async fn install_with_extras(&self, wanted: &Wanted) -> Result<()> {
        let mut extras = Vec::new();
        for extra in &wanted.extras {
            let versions = self.versions(extra).await;
            let is_absent = versions.is_some_and(|versions| versions.is_empty());
            if !is_absent {
                extras.push(extra.as_str());
            }
        }
        match self.install_or_nearest(wanted, &extras).await {
            // The network is sound, so one of them does not exist at this version.
            Err(failure) if !extras.is_empty() && failure.hint().is_none() => {
                self.install_or_nearest(wanted, &[]).await
            }
            installed => installed,
        }
    }

    /// Installs the version that is wanted, or the nearest one if the channel lacks that.
    async fn install_or_nearest(&self, wanted: &Wanted, extras: &[&str]) -> Result<()> {
        let asked = wanted.version.as_ref().map(ToString::to_string);
        let Err(failure) = self.create(wanted, asked.as_deref(), extras).await else {
            return Ok(());
        };

        let package = package(wanted);
        let Some(existing) = self.versions(package).await else {
            return Err(failure);
        };
        if existing.is_empty() {
            return Err(Failure::new(format!(
                "conda-forge has no package {package}"
            )));
        }
        let Some(version) = &wanted.version else {
            return Err(failure);
        };
        let Some(nearest) = version.nearest(existing.lines()) else {
            return Err(failure);
        };
        let was_tried = format!("{nearest}.").starts_with(&format!("{version}."));
        if was_tried {
            return Err(failure);
        }
        self.create(wanted, Some(nearest), extras).await
    }

    /// Runs `install.sh` once, for the tool at `version` and with these extra packages.
    async fn create(&self, wanted: &Wanted, version: Option<&str>, extras: &[&str]) -> Result<()> {
        let argv = install_command(wanted, version, extras);
        let mut env = self.channel.env.clone();
        env.push(format!("CHANNEL={}", self.channel.address));
        env.push(format!(
            "SHOWN={} {}",
            package(wanted),
            shown_packages(wanted)
        ));

        let output = self.builder.output(&argv, &env).await;
        let output = output.context(|| "its builder has ended")?;
        if output.status == Status::Code(0) {
            Ok(())
        } else {
            Err(self.explain(&output))
        }
    }

    /// Returns why the script has failed.
    fn explain(&self, Output { status, stderr, .. }: &Output) -> Failure {
        // A fault of the network is certain, while little room only suggests the cause.
        if let Some(fault) = self.channel.proxy.last_refusal() {
            return Failure::new(fault).with_hint(
                "check your proxy and the mirror in your .condarc, \
                 or bring it here with `acp-runner parts import`",
            );
        }
        if *status == STORE_IS_FULL {
            return Failure::new("the engine's disk is full")
                .with_hint("`acp-runner prune` frees what is no longer needed");
        }
        Failure::new(format!("its installer {status}: {}", last_lines(stderr)))
    }

    /// Returns the package's versions, one to a line, or `None` if the channel cannot be asked.
    async fn versions(&self, package: &str) -> Option<String> {
        let mut argv = vec!["bash", "-o", "pipefail", "-c", LIST_VERSIONS];
        argv.extend([&self.channel.address, package]);
        let versions = self.builder.run(&argv, &self.channel.env).await.ok()?;
        if self.channel.proxy.last_refusal().is_some() {
            return None;
        }
        Some(versions)
    }
}

/// Returns the command that runs `install.sh`, with the arguments that its first lines describe.
fn install_command(wanted: &Wanted, version: Option<&str>, extras: &[&str]) -> Vec<String> {
    let tool = wanted.tool();
    let script = if is_debian(wanted) {
        FROM_DEBIAN
    } else {
        FROM_CONDA
    };
    let prefix = prefix(&key(wanted));
    let name = wanted.to_string();
    let package = package(wanted);
    let finish = tool.map_or("", |tool| &tool.finish);
    let spec = match version {
        Some(version) => format!("{package}={version}"),
        None => package.to_owned(),
    };

    let mut argv = vec!["bash", "-c", script, "install"];
    argv.extend([&prefix, &name, package, finish, &spec]);
    if let Some(tool) = tool {
        argv.extend(tool.packages.iter().skip(1).map(String::as_str));
    }
    argv.extend(extras);
    if tool.is_some_and(|tool| tool.alone) {
        argv.push("--no-deps");
    }
    argv.into_iter().map(str::to_owned).collect()
}

/// Returns the packages whose headers and libraries a build may find, or `*` for all.
fn shown_packages(wanted: &Wanted) -> String {
    match wanted.tool() {
        Some(tool) => [&tool.packages[..], &tool.shows].concat().join(" "),
        // A package that the person names may be a library, whose headers need its dependencies'.
        None => "*".into(),
    }
}

fn is_debian(wanted: &Wanted) -> bool {
    wanted.tool().is_some_and(|tool| tool.debian)
}

/// Returns the tool's main package. A name that the table lacks is taken for a package's.
fn package(wanted: &Wanted) -> &str {
    wanted
        .tool()
        .and_then(|tool| tool.packages.first())
        .unwrap_or(&wanted.name)
}
