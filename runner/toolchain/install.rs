//! Installs a set, in a builder machine that has no folder, with the person's settings for conda.

use std::path::Path;

use super::{Choice, Uses, key, mount, prefix};
use crate::base::failure::{Context, Failure, Result};
use crate::base::progress::Progress;
use crate::config::toolchain::Wanted;
use crate::engine::plan::User;
use crate::link::{Output, Status};
use crate::part::{Builder, Channel, Store, last_lines};

/// Each defines the steps that `install.sh` leaves open.
const FROM_CONDA: &str = concat!(include_str!("conda.sh"), include_str!("install.sh"));
const FROM_DEBIAN: &str = concat!(include_str!("debian.sh"), include_str!("install.sh"));
/// What the system, curl and libarchive say of it.
const FULL_DISK: [&str; 4] = [
    "No space left",
    "quota exceeded",
    "Failed writing received data",
    "Write failed",
];

pub struct Installer {
    builder: Builder,
    channel: Channel,
}

impl Installer {
    /// Returns at once if the set is there, and waits if another runner is installing it.
    pub async fn install(store: &Store, wanted: &Wanted) -> Result<()> {
        let installed = async {
            let installer = Box::pin(Self::start(store, wanted)).await?;
            let installed = if is_debian(wanted) {
                installer.create(wanted, None, &[]).await
            } else {
                installer.install_with_extras(wanted).await
            };
            installer.builder.stop().await;
            installed
        };
        installed.await.map_err(|failure| {
            let whole = Failure::new(format!("cannot install {}: {failure}", wanted.title()));
            failure.hint().into_iter().fold(whole, Failure::with_hint)
        })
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
            let _in_use = Uses::note(&store.home, &key(&wanted), folder, choice.is_found(&wanted));
            if present.get(&key(&wanted)).is_none_or(Option::is_none) {
                let _progress = Progress::start(&format!("installing {}", wanted.title()));
                failures.extend(Box::pin(Self::install(store, &wanted)).await.err());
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
        Ok(Self {
            channel: Channel::open(&builder, &store.home, &[]).await?,
            builder,
        })
    }

    /// Installs the tool, with as many of its extras as can be had.
    async fn install_with_extras(&self, wanted: &Wanted) -> Result<()> {
        let mut extras = Vec::new();
        for extra in &wanted.extras {
            if self
                .versions(extra)
                .await
                .is_none_or(|versions| !versions.is_empty())
            {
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

    async fn install_or_nearest(&self, wanted: &Wanted, extras: &[&str]) -> Result<()> {
        let asked = wanted.version.as_ref().map(ToString::to_string);
        let Err(failure) = self.create(wanted, asked.as_deref(), extras).await else {
            return Ok(());
        };
        let Some(existing) = self.versions(package(wanted)).await else {
            return Err(failure);
        };
        if existing.is_empty() {
            return Err(Failure::new(format!(
                "conda-forge has no package {}",
                package(wanted)
            )));
        }
        let nearest = wanted
            .version
            .as_ref()
            .and_then(|it| it.nearest(existing.lines()));
        let is_asked = |it: &&str| {
            format!("{it}.").starts_with(&format!("{}.", asked.as_deref().unwrap_or("")))
        };
        match nearest.filter(|it| !is_asked(it)) {
            Some(nearest) => self.create(wanted, Some(nearest), extras).await,
            None => Err(failure),
        }
    }

    async fn create(&self, wanted: &Wanted, version: Option<&str>, extras: &[&str]) -> Result<()> {
        let tool = wanted.tool();
        let package = package(wanted);
        let prefix = prefix(&key(wanted));
        let name = wanted.to_string();
        let spec = version.map_or(package.to_owned(), |version| format!("{package}={version}"));
        let finish = tool.map_or("", |tool| &tool.finish);
        let script = if is_debian(wanted) {
            FROM_DEBIAN
        } else {
            FROM_CONDA
        };
        let mut argv = vec![
            "bash", "-c", script, "install", &prefix, &name, package, finish, &spec,
        ];
        argv.extend(
            tool.iter()
                .flat_map(|tool| tool.packages.iter().skip(1))
                .map(String::as_str),
        );
        argv.extend(extras);
        argv.extend(tool.filter(|tool| tool.alone).map(|_| "--no-deps"));
        // A package that the person names may be a library, whose headers need its dependencies'.
        let shown = tool.map_or("*".into(), |tool| {
            [&tool.packages[..], &tool.shows].concat().join(" ")
        });
        let own = [
            format!("CHANNEL={}", self.channel.address),
            format!("SHOWN={package} {shown}"),
        ];
        let env = [&self.channel.env[..], &own].concat();
        let output = async { self.builder.spawn(&argv, &env).await?.output().await }.await;
        let output = output.context(|| "its builder has ended")?;
        if output.status == Status::Code(0) {
            Ok(())
        } else {
            Err(self.explain(&output))
        }
    }

    fn explain(&self, Output { status, stderr, .. }: &Output) -> Failure {
        if FULL_DISK.iter().any(|it| stderr.contains(it)) {
            return Failure::new("the engine's disk is full")
                .with_hint("`acp-runner prune` frees what is no longer needed");
        }
        match self.channel.proxy.last_fault() {
            Some(fault) => Failure::new(fault).with_hint(
                "check your proxy and the mirror in your .condarc, \
                 or bring it here with `acp-runner parts import`",
            ),
            None => Failure::new(format!("its installer {status}: {}", last_lines(stderr))),
        }
    }

    /// A line for each. `None` if the channel cannot be asked.
    async fn versions(&self, package: &str) -> Option<String> {
        let script = r#"micromamba search --override-channels --channel "$0" --json "$1" |
            jq -r --arg name "$1" '[.result.pkgs[] | select(.name == $name).version] | unique[]'"#;
        let argv = [
            "bash",
            "-o",
            "pipefail",
            "-c",
            script,
            &self.channel.address,
            package,
        ];
        let versions = self.builder.run(&argv, &self.channel.env).await.ok();
        versions.filter(|_| self.channel.proxy.last_fault().is_none())
    }
}

fn is_debian(wanted: &Wanted) -> bool {
    wanted.tool().is_some_and(|tool| tool.debian)
}

fn package(wanted: &Wanted) -> &str {
    wanted
        .tool()
        .and_then(|tool| tool.packages.first())
        .unwrap_or(&wanted.name)
}
