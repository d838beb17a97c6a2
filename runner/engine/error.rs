//! What can go wrong with an engine.

use std::path::PathBuf;

use crate::base::failure::Hinted;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to reach or to use an engine.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no container engine answers at {address}")]
    Absent {
        address: String,
        source: Option<Box<dyn std::error::Error + Send + Sync>>,
    },
    #[error("no permission to use the container engine's socket {}", .0.display())]
    Forbidden(PathBuf),
    #[error("the Docker context {0} does not exist")]
    NoContext(String),
    #[error("the engine runs {0} containers, and machines need Linux on x64 or arm64")]
    Platform(String),
    #[error("image {image} is {found}, and agents need glibc")]
    NotGlibc { image: String, found: &'static str },
    #[error("cannot pull image {image}: {reason}")]
    Pull { image: String, reason: String },
    #[error("cannot compile the guest for the engine's platform: {0}")]
    Guest(String),
    #[error("the engine cannot give a user namespace its ids: {0}")]
    Unmapped(String),
    #[error("the engine does not see this computer's {0}")]
    Unshared(String),
    #[error("volume {volume} has format {format}, which needs a newer acp-runner")]
    LaterFormat { volume: String, format: String },
    #[error("cannot use the Kubernetes configuration")]
    NoCluster(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("the cluster could not {action}: {reason}")]
    Cluster {
        action: String,
        status: u16,
        reason: String,
    },
    #[error("on Kubernetes, `machine.copy` cannot write {0}: it would cover the image's own files")]
    Uncopyable(String),
    #[error("the engine could not {action}: {reason}")]
    Refused {
        action: String,
        status: u16,
        reason: String,
    },
    #[error("the engine could not {action}")]
    Lost {
        action: String,
        source: Box<dyn std::error::Error + Send + Sync>,
    },
}

impl Hinted for Error {
    fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Absent { .. } => {
                "start Docker, or point DOCKER_HOST at an engine; \
                 in a checkout, `./x engine` starts one"
            }
            Self::Forbidden(_) => {
                "add yourself to the socket's group \
                 (`sudo usermod -aG docker $USER`) and sign in again"
            }
            Self::NoContext(_) => "`docker context ls` lists the contexts",
            Self::NotGlibc { .. } => "use an image based on Debian, Ubuntu or Fedora",
            Self::Pull { .. } => {
                "check the name, or bring the image in with `docker pull` or `docker load`"
            }
            Self::Unshared(_) => {
                "list it in `machine.hide`, or share it with the engine: \
                 in Docker Desktop's File sharing, or with `colima start --mount FOLDER:w`"
            }
            Self::Unmapped(_) => {
                "use a Docker or Podman that runs as root with no `userns-remap`, or a rootless \
                 one whose user has 65,536 ids in /etc/subuid"
            }
            Self::LaterFormat { .. } => {
                "a later release has used this runner home; install it again"
            }
            Self::NoCluster(_) => "`kubectl config current-context` must name a cluster",
            Self::Cluster { status: 403, .. } => {
                "images/kubernetes/role.yaml has the permissions that are needed"
            }
            Self::Uncopyable(_) => "give the copy a folder of its own, such as /opt/mine",
            Self::Lost { .. } => "`acp-runner doctor` checks the engine",
            _ => return None,
        };
        Some(hint.to_owned())
    }
}

impl Error {
    fn has_status(&self, wanted: u16) -> bool {
        match self {
            Self::Refused { status, .. } | Self::Cluster { status, .. } => *status == wanted,
            _ => false,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.has_status(404)
    }

    /// Returns whether the name is taken, or the object is in use.
    pub fn is_conflict(&self) -> bool {
        self.has_status(409)
    }
}

/// Turns "there is no such thing" into `None`.
pub fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
