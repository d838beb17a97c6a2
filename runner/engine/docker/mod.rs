//! Docker, and Podman through the same API. Only this folder knows `bollard`.

mod confinement;
mod container;
mod export;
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
mod usage;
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

trait Doing<T> {
    fn doing(self, action: impl Into<String>) -> Result<T>;
}

impl<T> Doing<T> for Result<T, ApiError> {
    fn doing(self, action: impl Into<String>) -> Result<T> {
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
                status: 500,
                reason: error,
            },
            other => Error::Lost {
                action: action.into(),
                source: other.into(),
            },
        })
    }
}

impl<T> Doing<T> for std::io::Result<T> {
    fn doing(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|error| Error::Lost {
            action: action.into(),
            source: error.into(),
        })
    }
}

fn filter(name: &str, value: &str) -> HashMap<String, Vec<String>> {
    HashMap::from([(name.to_owned(), vec![value.to_owned()])])
}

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
    pub async fn connect(home: &Home) -> crate::base::failure::Result<Self> {
        let (address, docker, about) = locate::connect(&home.user).await?;
        let os = about.os.unwrap_or_default();
        let arch = about.arch.unwrap_or_default();
        let arch = match (os.as_str(), arch.as_str()) {
            ("linux", "amd64") => Arch::X64,
            ("linux", "arm64") => Arch::Arm64,
            _ => return Err(Error::Platform(format!("{os}/{arch}")).into()),
        };
        let mut engine = Self {
            docker,
            cache: home.cache.clone(),
            is_podman: about
                .components
                .iter()
                .flatten()
                .any(|it| it.name.contains("Podman")),
            is_in_vm: about
                .kernel_version
                .is_some_and(|it| it.as_bytes() != rustix::system::uname().release().to_bytes()),
            address,
            version: about.version.unwrap_or_default(),
            arch,
            user: User::caller(),
            owner: Owner::on_docker(home)?.into(),
        };
        // Asking is slow, so only an engine whose socket is the caller's own is asked. Podman
        // does not list the option, and only a rootless one has such a socket.
        let socket = engine
            .address
            .strip_prefix("unix://")
            .and_then(|path| std::fs::metadata(path).ok());
        if engine.user != User::ROOT
            && socket.is_some_and(|it| it.uid() == engine.user.uid)
            && (engine.is_podman || engine.has_option("rootless").await?)
        {
            engine.user = User::ROOT;
        }
        Ok(engine)
    }

    /// Whether it has a security option such as `rootless` or `selinux`.
    pub async fn has_option(&self, name: &str) -> Result<bool> {
        let options = self
            .docker
            .info()
            .await
            .doing("describe itself")?
            .security_options;
        Ok(options
            .into_iter()
            .flatten()
            .any(|option| option.starts_with(&format!("name={name}"))))
    }

    /// Says whether root in a container is root of the engine's computer.
    pub fn has_real_root(&self) -> bool {
        self.user == User::caller()
    }

    pub fn is_remote(&self) -> bool {
        !self.address.starts_with("unix://")
    }
}
