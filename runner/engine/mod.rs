//! Makes a machine from a plan and returns its link. All above this is the same for every engine.

pub mod archive;
mod docker;
mod error;
pub mod join;
mod kubernetes;
mod objects;
mod owner;
pub mod plan;
mod upgrade;

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

pub use docker::DockerEngine;
pub use error::{Error, Result};
pub use kubernetes::{Cluster, POD_USER};

pub use objects::{Container, Running, Volume};
pub use owner::Owner;

use crate::base::home::Home;
use crate::config::record::{EngineKind, Settings};
use crate::engine::plan::{Plan, User, label};

/// The engine that runs machines: Docker, Podman or Kubernetes.
#[derive(Clone)]
pub enum Engine {
    Docker(DockerEngine),
    Kubernetes(Box<Cluster>),
}

/// Calls the method that both engines have.
macro_rules! either {
    ($engine:ident.$method:ident($($argument:expr),*)) => {
        match $engine {
            Self::Docker(docker) => Box::pin(docker.$method($($argument),*)).await,
            Self::Kubernetes(cluster) => Box::pin(cluster.$method($($argument),*)).await,
        }
    };
}

impl Engine {
    /// Connects to the engine that `config.json` chooses.
    pub async fn connect(home: &Home) -> crate::base::failure::Result<Self> {
        let settings = Settings::read(home)?;
        match settings.engine {
            EngineKind::Docker => {
                let docker = Box::pin(DockerEngine::connect(home)).await?;
                Ok(Self::Docker(docker))
            }
            EngineKind::Kubernetes => {
                let cluster = Box::pin(Cluster::connect(home, settings.kubernetes)).await?;
                Ok(Self::Kubernetes(Box::new(cluster)))
            }
        }
    }

    /// Returns the engine, if it is one that builds images and parts.
    pub fn builder(&self) -> Option<&DockerEngine> {
        match self {
            Self::Docker(docker) => Some(docker),
            Self::Kubernetes(_) => None,
        }
    }

    pub fn address(&self) -> &str {
        match self {
            Self::Docker(docker) => &docker.address,
            Self::Kubernetes(cluster) => &cluster.address,
        }
    }

    /// Returns whether the engine is reached over a network.
    pub fn is_remote(&self) -> bool {
        self.builder().is_none_or(DockerEngine::is_remote)
    }

    /// Returns whether a mount of this computer's files is sure to be there, readable and never
    /// stale.
    pub fn mounts_reliably(&self) -> bool {
        let shares_kernel = self.builder().is_some_and(|docker| !docker.is_in_vm);
        let selinux = std::fs::read("/sys/fs/selinux/enforce").unwrap_or_default();
        !self.is_remote() && shares_kernel && !selinux.starts_with(b"1")
    }

    /// Returns who agents run as.
    pub fn user(&self) -> User {
        self.builder().map_or(POD_USER, |docker| docker.user)
    }

    /// Returns what tells this home's machines and volumes from others'.
    pub fn owner(&self) -> &Owner {
        match self {
            Self::Docker(docker) => &docker.owner,
            Self::Kubernetes(cluster) => &cluster.owner,
        }
    }

    /// Lists the names of a record's volumes, whichever home they belong to.
    pub async fn volume_names(&self, record: &str) -> crate::base::failure::Result<Vec<String>> {
        let volumes = self.volumes(&format!("{}={record}", label::RECORD)).await?;
        Ok(volumes.into_iter().map(|volume| volume.name).collect())
    }

    /// Returns an image that has the guest, for a helper that mounts `volume`. `own` is the
    /// record's image.
    pub async fn helper_image(&self, own: Option<&str>, volume: &str) -> Result<String> {
        match (self, own) {
            (Self::Docker(docker), _) => docker.guest_image().await,
            (Self::Kubernetes(_), Some(own)) => Ok(own.to_owned()),
            (Self::Kubernetes(cluster), None) => cluster.image_of(volume).await,
        }
    }

    /// Fails unless machines are known to have no network of their own.
    pub async fn require_isolation(&self, image: &str) -> crate::base::failure::Result<()> {
        match self {
            Self::Docker(_) => Ok(()),
            Self::Kubernetes(cluster) => Box::pin(cluster.require_isolation(image)).await,
        }
    }

    pub async fn start(&self, plan: &Plan) -> Result<Running> {
        either!(self.start(plan))
    }

    /// Kills and removes a machine, and returns once it is gone.
    pub async fn remove(&self, id: &str) -> Result<()> {
        either!(self.remove(id))
    }

    /// Asks a machine to end its processes, and removes it by force after `patience`.
    pub async fn stop(&self, id: &str, patience: Duration) -> Result<()> {
        either!(self.stop(id, patience))
    }

    /// Lists the running machines that carry `label`, given as `name` or `name=value`.
    pub async fn containers(&self, label: &str) -> Result<Vec<Container>> {
        either!(self.containers(label))
    }

    /// Removes the machines that the engine would keep for ever, and says how many.
    pub async fn sweep(&self) -> Result<usize> {
        either!(self.sweep())
    }

    /// Lists the volumes that carry `label`. Fails if one of this home's has a later format.
    pub async fn volumes(&self, label: &str) -> Result<Vec<Volume>> {
        either!(self.volumes(label))
    }

    /// Lists the volumes that carry `label` and that no machine mounts, each with its age.
    pub async fn idle_volumes(&self, label: &str) -> Result<HashMap<String, Duration>> {
        either!(self.idle_volumes(label))
    }

    /// Removes a volume. Returns false if a machine is using it, in which case it stays.
    pub async fn remove_volume(&self, name: &str) -> Result<bool> {
        either!(self.remove_volume(name))
    }
}

/// Returns how long ago a file was last written, if that can be told.
fn file_age(path: &Path) -> Option<Duration> {
    let modified = path.metadata().ok()?.modified().ok()?;
    modified.elapsed().ok()
}
