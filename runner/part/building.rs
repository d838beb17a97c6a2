//! How a part that the store lacks comes to be.

use futures_util::future::{BoxFuture, OptionFuture};

use super::builder::Builder;
use super::store::{Built, Store};
use super::unpack::Placement;
use super::{Error, Miss, conda, download, npm, pypi};
use crate::base::failure::Result;
use crate::base::progress::Progress;
use crate::base::secret;
use crate::config::part::Part;
use crate::config::part::{Kind, Source};
use crate::engine::plan::Mount;

impl Store {
    /// The named part and all that it needs, itself first, each built if it is missing.
    pub async fn require(&self, name: &str) -> Result<Vec<Built>> {
        self.require_all(&Part::with_needs(&self.home, name)?).await
    }

    /// `parts` are in the order of [`Part::with_needs`].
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
    pub async fn in_builder<E: From<crate::base::failure::Failure>>(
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
        let worked = work(&builder).await;
        builder.stop().await;
        worked.map(|()| Built {
            root: part.root(),
            version: version.to_owned(),
            volume,
        })
    }

    async fn build(&self, part: &Part, needs: &[Built]) -> Result<Built> {
        let mut reasons = Vec::new();
        for source in part.sources_for(self.engine.arch) {
            match Box::pin(self.build_from(part, source, needs)).await {
                Ok(built) => return Ok(built),
                Err(Miss::Failed(failure)) => return Err(failure),
                Err(Miss::Unreachable(reason)) => {
                    tracing::info!("part {}: {reason}", part.name);
                    reasons.push(reason);
                    self.discard(&part.digest(self.engine.arch)).await?;
                }
            }
        }
        Err(if reasons.is_empty() {
            Error::NoSource {
                part: part.name.to_string(),
                arch: self.engine.arch,
            }
            .into()
        } else {
            Error::Unreachable {
                what: format!("part {}", part.name),
                reasons,
            }
            .into()
        })
    }

    async fn build_from(
        &self,
        part: &Part,
        source: Source,
        needs: &[Built],
    ) -> Result<Built, Miss> {
        let mut beside = needs.to_vec();
        let installer = match source.kind {
            Kind::Npm => self.installer("node").await?,
            Kind::Pypi => self.installer("micromamba").await?,
            Kind::Archive | Kind::Conda => Vec::new(),
        };
        beside.extend(
            installer
                .into_iter()
                .filter(|it| needs.iter().all(|need| need.root != it.root)),
        );
        let progress = Progress::start(&format!("building part {} {}", part.name, source.version));
        let archive = match source.kind {
            Kind::Archive => Some(download::fetch(&source, &self.home, &progress).await?),
            Kind::Conda => Some(
                conda::pack(
                    &source,
                    &part.root(),
                    self.engine.arch,
                    &self.home,
                    &progress,
                )
                .await?,
            ),
            Kind::Npm | Kind::Pypi => None,
        };
        self.install(part, source, archive, &beside, progress).await
    }

    pub async fn install(
        &self,
        part: &Part,
        mut source: Source,
        archive: Option<std::fs::File>,
        beside: &[Built],
        progress: Progress,
    ) -> Result<Built, Miss> {
        let owned = part.clone();
        let home = self.home.clone();
        let version = source.version.clone();
        self.in_builder(part, &version, beside, move |builder| {
            Box::pin(async move {
                let main = if let Some(archive) = archive {
                    let program = source.bin.values().next().map(Into::into);
                    let to = Placement {
                        root: (&builder.root).into(),
                        strip: source.strip,
                        program,
                    };
                    builder.unpack(archive, to, &progress).await?;
                    None
                } else if source.kind == Kind::Pypi {
                    pypi::install(builder, &owned, &source, &home, &progress).await?;
                    Some(pypi::main_command(&source.package))
                } else {
                    npm::install(builder, &owned, &home, &progress).await?;
                    let main = source
                        .main
                        .as_ref()
                        .map(|_| npm::main_command(builder, &source.package));
                    OptionFuture::from(main).await.transpose()?
                };
                source.bin.extend(source.main.clone().zip(main));
                Ok(builder.finish(&source, &progress).await?)
            })
        })
        .await
    }

    /// Boxed, since building a part may need another built.
    pub(super) fn installer(&self, name: &'static str) -> BoxFuture<'_, Result<Vec<Built>>> {
        Box::pin(self.require(name))
    }
}
