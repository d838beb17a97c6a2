//! The parts in an engine, and how a missing one comes to be.
//!
//! A build fills a volume of its own, and then creates an empty *seal* volume that names it. So a
//! part counts only when complete, and a rebuild never touches files that a machine is using.

use std::collections::HashMap;
use std::pin::Pin;

use futures_util::future::{BoxFuture, OptionFuture};

use super::builder::Builder;
use super::unpack::Placement;
use super::{Error, Miss, conda, download, npm, pypi};
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::progress::Progress;
use crate::base::secret;
use crate::config::part::Part;
use crate::config::part::{Kind, Source};
use crate::sandbox::engine::{DockerEngine, Engine, Volume};
use crate::sandbox::plan::{Mount, Role};

pub(super) const NAME: &str = "acp-runner.part";
pub(super) const DIGEST: &str = "acp-runner.digest";
pub(super) const VERSION: &str = "acp-runner.version";
/// A seal's label, which names the volume that holds the files.
pub(super) const TREE: &str = "acp-runner.tree";

#[derive(Clone)]
pub struct Store {
    pub engine: DockerEngine,
    pub home: Home,
}

#[derive(Debug, Clone)]
pub struct Built {
    pub root: String,
    pub version: String,
    pub volume: String,
}

impl Built {
    pub fn mount(&self) -> Mount {
        Mount::Volume {
            name: self.volume.clone(),
            target: self.root.clone(),
            read_only: true,
            labels: HashMap::new(),
        }
    }
}

impl Store {
    /// `None` for an engine that builds nothing.
    pub fn of(engine: &Engine, home: &Home) -> Option<Self> {
        Some(Self {
            engine: engine.builder()?.clone(),
            home: home.clone(),
        })
    }

    pub async fn connect(home: &Home) -> Result<Self> {
        Ok(Self {
            engine: DockerEngine::connect(home).await?,
            home: home.clone(),
        })
    }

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

    pub async fn find(&self, part: &Part) -> Result<Option<Built>> {
        Ok(self.among(&self.engine.volumes(NAME).await?, part))
    }

    fn among(&self, volumes: &[Volume], part: &Part) -> Option<Built> {
        let seal = volumes
            .iter()
            .find(|volume| volume.name == self.seal_name(part))?;
        let tree = volumes
            .iter()
            .find(|volume| volume.name == seal.label(TREE))?;
        Some(Built {
            root: part.root(),
            version: seal.label(VERSION).to_owned(),
            volume: tree.name.clone(),
        })
    }

    fn seal_name(&self, part: &Part) -> String {
        format!(
            "acp-runner-part-{}-{}",
            part.name,
            part.digest(self.engine.arch)
        )
    }

    /// Runs `fill` and seals what it made, unless another runner has done so meanwhile.
    pub async fn add(
        &self,
        part: &Part,
        fill: Pin<Box<impl Future<Output = Result<Built>>>>,
    ) -> Result<Built> {
        let digest = part.digest(self.engine.arch);
        let add = async {
            if let Some(built) = self.among(&self.claim(std::slice::from_ref(part)).await?, part) {
                return Ok(built);
            }
            self.discard(&digest).await?;
            let built = match fill.await {
                Ok(built) => built,
                Err(failure) => return self.discard(&digest).await.and(Err(failure)),
            };
            let mut labels = self.labels(part);
            labels.extend([
                (TREE.into(), built.volume.clone()),
                (VERSION.into(), built.version.clone()),
            ]);
            self.engine
                .create_volume(Volume {
                    name: self.seal_name(part),
                    labels,
                })
                .await?;
            Ok(built)
        };
        self.engine
            .with_lock(&format!("{}-{digest}", part.name), Box::pin(add))
            .await
    }

    /// Removes what failed or killed builds left.
    async fn discard(&self, digest: &str) -> Result<()> {
        for volume in self.engine.volumes(&format!("{DIGEST}={digest}")).await? {
            self.engine.sweep_builders_of(&volume.name).await?;
            self.engine.remove_volume(&volume.name).await?;
        }
        Ok(())
    }

    fn labels(&self, part: &Part) -> HashMap<String, String> {
        let mut labels = Role::Part.labels();
        labels.extend([
            (NAME.into(), part.name.to_string()),
            (DIGEST.into(), part.digest(self.engine.arch)),
        ]);
        labels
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
            match self.build_from(part, source, needs).await {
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
        let (owned, home, version) = (part.clone(), self.home.clone(), source.version.clone());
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
