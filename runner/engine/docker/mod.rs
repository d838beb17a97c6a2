//! Docker, and Podman through the same API. Only this folder knows `bollard`.

mod body;
mod confinement;
mod container;
mod export;
mod files;
mod guest;
mod hand_over;
mod hosts;
mod image;
mod kept;
mod locate;
mod lock;
mod mapper;
mod prepare;
mod registry;
mod sharing;
mod size;
mod ssh;
mod system_files;

mod volume;

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use bollard::Docker;
use bollard::errors::Error as ApiError;

use super::error::found;
use super::plan::User;
use super::{Container, Error, Owner, Result, Running, Volume};
use crate::base::arch::Arch;
use crate::base::home::Home;

/// The size of the pieces in which an archive is sent to the engine.
const UPLOAD_CHUNK_BYTES: usize = 256 << 10;
/// The status that stands for an error in the middle of a streamed answer.
const STREAM_ERROR_STATUS: u16 = 500;

/// Turns an error into the engine's, which says "the engine could not {action}".
trait WithAction<T> {
    fn with_action(self, action: impl Into<String>) -> Result<T>;
}

impl<T> WithAction<T> for Result<T, ApiError> {
    fn with_action(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|error| match error {
            ApiError::DockerResponseServerError {
                status_code,
                message,
            } => Error::Refused {
                action: action.into(),
                status: status_code,
                reason: message,
            },
            ApiError::DockerStreamError { error } => Error::Refused {
                action: action.into(),
                status: STREAM_ERROR_STATUS,
                reason: error,
            },
            other => Error::Lost {
                action: action.into(),
                source: other.into(),
            },
        })
    }
}

impl<T> WithAction<T> for std::io::Result<T> {
    fn with_action(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|error| Error::Lost {
            action: action.into(),
            source: error.into(),
        })
    }
}

/// Returns the filters of a listing that has one condition.
fn filter(name: &str, value: &str) -> HashMap<String, Vec<String>> {
    HashMap::from([(name.to_owned(), vec![value.to_owned()])])
}

/// A connection to Docker or Podman.
#[derive(Clone)]
pub struct DockerEngine {
    docker: Docker,
    cache: PathBuf,
    is_podman: bool,
    /// Whether it runs on another kernel than ours, as that of Docker Desktop or Colima.
    pub(super) is_in_vm: bool,
    pub address: String,
    pub version: String,
    pub arch: Arch,
    /// Who the caller is in a container.
    pub user: User,
    pub owner: Arc<Owner>,
}

impl DockerEngine {
    /// Finds the engine and connects to it.
    pub async fn connect(home: &Home) -> crate::base::failure::Result<Self> {
        let (address, docker, about) = locate::connect(&home.user).await?;
        let os = about.os.unwrap_or_default();
        let arch = about.arch.unwrap_or_default();
        let arch = match (os.as_str(), arch.as_str()) {
            ("linux", "amd64") => Arch::X64,
            ("linux", "arm64") => Arch::Arm64,
            _ => return Err(Error::Platform(format!("{os}/{arch}")).into()),
        };
        let components = about.components.unwrap_or_default();
        let is_podman = components
            .iter()
            .any(|component| component.name.contains("Podman"));
        let our_system = rustix::system::uname();
        let is_in_vm = about
            .kernel_version
            .is_some_and(|kernel| kernel.as_bytes() != our_system.release().to_bytes());

        let mut engine = Self {
            docker,
            cache: home.cache.clone(),
            is_podman,
            is_in_vm,
            address,
            version: about.version.unwrap_or_default(),
            arch,
            user: User::caller(),
            owner: Owner::on_docker(home)?.into(),
        };
        if engine.user != User::ROOT && engine.is_rootless().await? {
            engine.user = User::ROOT;
        }
        Ok(engine)
    }

    /// Returns whether the engine runs as the caller, who is then root in its containers.
    async fn is_rootless(&self) -> Result<bool> {
        // Asking is slow, so only an engine whose socket is the caller's own is asked.
        let Some(socket) = self.address.strip_prefix("unix://") else {
            return Ok(false);
        };
        let is_own = std::fs::metadata(socket).is_ok_and(|about| about.uid() == self.user.uid);
        if !is_own {
            return Ok(false);
        }
        // Podman does not list the option, and only a rootless one has such a socket.
        Ok(self.is_podman || self.has_option("rootless").await?)
    }

    /// Returns whether the engine has a security option such as `rootless` or `selinux`.
    pub async fn has_option(&self, name: &str) -> Result<bool> {
        let info = self.docker.info().await.with_action("describe itself")?;
        let options = info.security_options.unwrap_or_default();
        let wanted = format!("name={name}");
        Ok(options.iter().any(|option| option.starts_with(&wanted)))
    }

    /// Returns whether root in a container is root of the engine's computer.
    pub fn has_real_root(&self) -> bool {
        self.user == User::caller()
    }

    /// Returns whether the engine is reached over a network.
    pub fn is_remote(&self) -> bool {
        !self.address.starts_with("unix://")
    }
}
