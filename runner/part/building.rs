//! Builds the parts that the store lacks.

use std::fs::File;

use futures_util::future::BoxFuture;

use super::builder::Builder;
use super::store::{Built, Store};
use super::unpack::Placement;
use super::{Error, Miss, conda, download, npm, pypi};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::progress::Progress;
use crate::base::secret;
use crate::config::part::{Kind, Part, Source};
use crate::engine::plan::Mount;

impl Store {
    /// Returns the named part and all that it needs, itself first. It builds those that are
    /// missing.
    pub async fn require(&self, name: &str) -> Result<Vec<Built>> {
        self.require_all(&Part::with_needs(&self.home, name)?).await
    }

    /// Returns these parts, and builds those that are missing. They must be in the order of
    /// [`Part::with_needs`].
    pub async fn require_all(&self, parts: &[Part]) -> Result<Vec<Built>> {
        let volumes = self.claim(parts).await?;
        let mut built = Vec::new();
        // Needs first, since a part's finishing commands may use them.
        for part in parts.iter().rev() {
            let next = match self.among(&volumes, part) {
                Some(found) => found,
                None => self.add(part, Box::pin(self.build(part, &built))).await?,
            };
            built.push(next);
        }
        built.reverse();
        Ok(built)
    }

    /// Runs `work` in a builder that has an empty volume at the part's root.
    pub async fn in_builder<E: From<Failure>>(
        &self,
        part: &Part,
        version: &str,
        beside: &[Built],
        work: impl for<'b> FnOnce(&'b Builder) -> BoxFuture<'b, Result<(), E>>,
    ) -> Result<Built, E> {
        let volume = format!("{}-{}", self.seal_name(part), secret::random_hex::<4>());
        let tree = Mount::Volume {
            name: volume.clone(),
            target: part.root(),
            read_only: false,
            labels: self.labels(part),
        };
        let builder = Builder::start(self, Some(tree), beside).await?;
        let outcome = work(&builder).await;
        builder.stop().await;
        outcome?;
        Ok(Built {
            root: part.root(),
            version: version.to_owned(),
            volume,
        })
    }

    /// Builds the part from the first of its sources that can be reached.
    async fn build(&self, part: &Part, needs: &[Built]) -> Result<Built> {
        let arch = self.engine.arch;
        let mut reasons = Vec::new();
        for source in part.sources_for(arch) {
            match Box::pin(self.build_from(part, source, needs)).await {
                Ok(built) => return Ok(built),
                Err(Miss::Failed(failure)) => return Err(failure),
                Err(Miss::Unreachable(reason)) => {
                    tracing::info!("part {}: {reason}", part.name);
                    reasons.push(reason);
                    self.discard(&part.digest(arch)).await?;
                }
            }
        }

        if reasons.is_empty() {
            let part = part.name.to_string();
            return Err(Error::NoSource { part, arch }.into());
        }
        let what = format!("part {}", part.name);
        Err(Error::Unreachable { what, reasons }.into())
    }

    async fn build_from(
        &self,
        part: &Part,
        source: Source,
        needs: &[Built],
    ) -> Result<Built, Miss> {
        let installers = match source.kind {
            Kind::Npm => self.installer("node").await?,
            Kind::Pypi => self.installer("micromamba").await?,
            Kind::Archive | Kind::Conda => Vec::new(),
        };
        let mut beside = needs.to_vec();
        for installer in installers {
            if needs.iter().all(|need| need.root != installer.root) {
                beside.push(installer);
            }
        }

        let progress = Progress::start(&format!("building part {} {}", part.name, source.version));
        let archive = match source.kind {
            Kind::Archive => Some(download::fetch(&source, &self.home, &progress).await?),
            Kind::Conda => {
                let arch = self.engine.arch;
                Some(conda::pack(&source, &part.root(), arch, &self.home, &progress).await?)
            }
            Kind::Npm | Kind::Pypi => None,
        };
        self.install(part, source, archive, &beside, progress).await
    }

    /// Fills a new volume with the part: from `archive`, or else from the source's registry.
    pub async fn install(
        &self,
        part: &Part,
        source: Source,
        archive: Option<File>,
        beside: &[Built],
        progress: Progress,
    ) -> Result<Built, Miss> {
        let owned_part = part.clone();
        let home = self.home.clone();
        let version = source.version.clone();
        self.in_builder(part, &version, beside, move |builder| {
            Box::pin(fill(builder, owned_part, source, archive, home, progress))
        })
        .await
    }

    /// Requires a part with which others are installed. It is boxed, since this recurses.
    pub(super) fn installer(&self, name: &'static str) -> BoxFuture<'_, Result<Vec<Built>>> {
        Box::pin(self.require(name))
    }
}

/// Puts the part's files into the builder's volume, and finishes them.
async fn fill(
    builder: &Builder,
    part: Part,
    mut source: Source,
    archive: Option<File>,
    home: Home,
    progress: Progress,
) -> Result<(), Miss> {
    if let Some(archive) = archive {
        let placement = Placement {
            root: (&builder.root).into(),
            strip: source.strip,
            program: source.bin.values().next().map(Into::into),
        };
        builder.unpack(archive, placement, &progress).await?;
    } else if source.kind == Kind::Pypi {
        pypi::install(builder, &part, &source, &home, &progress).await?;
        if let Some(command) = source.main.clone() {
            let path = pypi::main_command(&source.package);
            source.bin.insert(command, path);
        }
    } else {
        npm::install(builder, &part, &home, &progress).await?;
        if let Some(command) = source.main.clone() {
            let path = npm::main_command(builder, &source.package).await?;
            source.bin.insert(command, path);
        }
    }
    builder.finish(&source, &progress).await?;
    Ok(())
}
