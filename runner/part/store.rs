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

/// The label with a part's name, which its trees, seals and claims all have.
pub(super) const NAME: &str = "acp-runner.part";
pub(super) const DIGEST: &str = "acp-runner.digest";
pub(super) const VERSION: &str = "acp-runner.version";
/// A seal's label, which names the volume that holds the files.
pub(super) const TREE: &str = "acp-runner.tree";
/// A claim's label, whose value is the digest of the part.
pub(super) const CLAIM: &str = "acp-runner.claim";

/// The parts in one engine, as one runner home sees them.
#[derive(Clone)]
pub struct Store {
    pub engine: DockerEngine,
    pub home: Home,
}

/// A part that is complete, and can be mounted.
#[derive(Debug, Clone)]
pub struct Built {
    /// The folder at which machines have it.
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

    /// Returns the folder of the part's commands in a machine.
    pub fn bin_folder(&self) -> String {
        format!("{}/bin", self.root)
    }
}

impl Store {
    /// Returns the engine's store, or `None` for an engine that builds nothing.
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

    /// Returns the part, if it has been built.
    pub async fn find(&self, part: &Part) -> Result<Option<Built>> {
        Ok(self.among(&self.engine.volumes(NAME).await?, part))
    }

    /// Returns the part, if `volumes` has both its seal and its tree.
    pub(super) fn among(&self, volumes: &[Volume], part: &Part) -> Option<Built> {
        let named = |name: &str| volumes.iter().find(|volume| volume.name == name);
        let seal = named(&self.seal_name(part))?;
        let tree = named(seal.label(TREE))?;
        Some(Built {
            root: part.root(),
            version: seal.label(VERSION).to_owned(),
            volume: tree.name.clone(),
        })
    }

    pub(super) fn seal_name(&self, part: &Part) -> String {
        let digest = part.digest(self.engine.arch);
        format!("acp-runner-part-{}-{digest}", part.name)
    }

    /// Runs `fill` and seals what it made, unless another runner has done so meanwhile.
    pub async fn add(
        &self,
        part: &Part,
        fill: Pin<Box<impl Future<Output = Result<Built>>>>,
    ) -> Result<Built> {
        let digest = part.digest(self.engine.arch);
        let add = async {
            let volumes = self.claim(std::slice::from_ref(part)).await?;
            if let Some(built) = self.among(&volumes, part) {
                return Ok(built);
            }
            self.discard(&digest).await?;
            match fill.await {
                Ok(built) => {
                    self.seal(part, &built).await?;
                    Ok(built)
                }
                Err(failure) => {
                    self.discard(&digest).await?;
                    Err(failure)
                }
            }
        };
        self.with_part_lock(&part.name, &digest, Box::pin(add))
            .await
    }

    /// Runs `work` while no other runner builds or removes this pin of the part.
    pub(super) async fn with_part_lock<T>(
        &self,
        name: &str,
        digest: &str,
        work: Pin<Box<impl Future<Output = Result<T>>>>,
    ) -> Result<T> {
        let lock_name = format!("{name}-{digest}");
        self.engine.with_lock(&lock_name, work).await
    }

    /// Marks a build as complete.
    async fn seal(&self, part: &Part, built: &Built) -> Result<()> {
        let mut labels = self.labels(part);
        labels.insert(TREE.into(), built.volume.clone());
        labels.insert(VERSION.into(), built.version.clone());
        let name = self.seal_name(part);
        self.engine.create_volume(Volume { name, labels }).await?;
        Ok(())
    }

    /// Removes what failed or killed builds left.
    pub(super) async fn discard(&self, digest: &str) -> Result<()> {
        for volume in self.engine.volumes(&format!("{DIGEST}={digest}")).await? {
            self.engine.sweep_builders_of(&volume.name).await?;
            self.engine.remove_volume(&volume.name).await?;
        }
        Ok(())
    }

    /// Returns the labels that the part's tree and its seal have in common.
    pub(super) fn labels(&self, part: &Part) -> HashMap<String, String> {
        let mut labels = Role::Part.labels();
        labels.insert(NAME.into(), part.name.to_string());
        labels.insert(DIGEST.into(), part.digest(self.engine.arch));
        labels
    }
}
