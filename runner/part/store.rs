//! The parts in an engine.
//!
//! A build fills a volume of its own, and then creates an empty *seal* volume that names it. So a
//! part counts only when complete, and a rebuild never touches files that a machine is using.

use std::collections::HashMap;
use std::pin::Pin;

use crate::base::failure::Result;
use crate::base::home::Home;
use crate::config::part::Part;
use crate::engine::plan::{Mount, Role};
use crate::engine::{DockerEngine, Engine, Volume};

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

    pub async fn find(&self, part: &Part) -> Result<Option<Built>> {
        Ok(self.among(&self.engine.volumes(NAME).await?, part))
    }

    pub(super) fn among(&self, volumes: &[Volume], part: &Part) -> Option<Built> {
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

    pub(super) fn seal_name(&self, part: &Part) -> String {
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
    pub(super) async fn discard(&self, digest: &str) -> Result<()> {
        for volume in self.engine.volumes(&format!("{DIGEST}={digest}")).await? {
            self.engine.sweep_builders_of(&volume.name).await?;
            self.engine.remove_volume(&volume.name).await?;
        }
        Ok(())
    }

    pub(super) fn labels(&self, part: &Part) -> HashMap<String, String> {
        let mut labels = Role::Part.labels();
        labels.extend([
            (NAME.into(), part.name.to_string()),
            (DIGEST.into(), part.digest(self.engine.arch)),
        ]);
        labels
    }
}
