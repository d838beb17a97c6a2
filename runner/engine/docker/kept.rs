//! Images that hold what a folder's machines have installed in their system.
//!
//! An agent wrote them, so only an agent's machine in that same folder starts from one.

use std::collections::HashMap;

use bollard::models::ContainerConfig;
use bollard::query_parameters::{
    CommitContainerOptionsBuilder, ListImagesOptionsBuilder, RemoveImageOptionsBuilder,
};

use super::{DockerEngine, Doing, Result, filter, found, registry, system_files};
use crate::engine::archive::Archive;
use crate::engine::plan::{Role, User, label};
use crate::link::GUEST;

/// Each machine that installs something adds a layer, and an engine takes 125.
const MAX_LAYERS: usize = 100;

pub struct KeptSystem {
    /// Its tag, or its id if a later one has taken that.
    pub name: String,
    pub is_replaced: bool,
    pub labels: HashMap<String, String>,
}

impl DockerEngine {
    /// Returns the id of the kept system with this tag, if a machine can start from it and add to
    /// it.
    pub async fn kept_system(&self, tag: &str) -> Result<Option<String>> {
        let inspected = found(
            self.docker
                .inspect_image(tag)
                .await
                .doing(format!("look up image {tag}")),
        )?;
        Ok(inspected.and_then(|image| {
            let layers = image.root_fs?.layers?.len();
            image.id.filter(|_| layers < MAX_LAYERS)
        }))
    }

    /// Makes `tag` of a running machine, without its mounts. Returns the image's id.
    pub async fn keep_system(&self, machine: &str, tag: &str, source: &str) -> Result<String> {
        let (repository, key) = registry::split_tag(tag);
        // The pause keeps a database's files consistent, but would end a link over a network.
        let options = CommitContainerOptionsBuilder::new()
            .container(machine)
            .repo(repository)
            .tag(key)
            .pause(!self.is_remote());
        let labels = [
            (label::ROLE, Role::System.name()),
            (label::SOURCE, source),
            (label::TASK, ""),
        ];
        let changes = labels
            .map(|(name, value)| format!("LABEL {name}={value:?}"))
            .join("\n");
        let options = options.changes(&changes).build();
        let committed = self
            .docker
            .commit_container(options, ContainerConfig::default())
            .await;
        Ok(committed.doing("keep the machine's system")?.id)
    }

    /// Removes one. If a machine is using it, it only loses its tag.
    pub async fn forget_system(&self, name: &str) -> Result<()> {
        let options = RemoveImageOptionsBuilder::new().force(true).build();
        match found(
            self.docker
                .remove_image(name, Some(options), None)
                .await
                .doing(format!("remove image {name}")),
        ) {
            Err(error) if error.is_conflict() => Ok(()),
            removed => removed.map(drop),
        }
    }

    /// Changes with the files that the runner adds to a machine's system.
    pub fn system_digest(&self) -> String {
        format!("{}{:?}", system_files::digest(), self.user)
    }

    /// Lists those of this runner home.
    pub async fn kept_systems(&self) -> Result<Vec<KeptSystem>> {
        let filters = filter("label", &format!("{}={}", label::ROLE, Role::System.name()));
        let options = ListImagesOptionsBuilder::new().filters(&filters).build();
        let images = self
            .docker
            .list_images(Some(options))
            .await
            .doing("list images")?;
        let systems = images.into_iter().map(|image| {
            let tag = image
                .repo_tags
                .into_iter()
                .find(|tag| !tag.starts_with('<'));
            KeptSystem {
                is_replaced: tag.is_none(),
                name: tag.unwrap_or(image.id),
                labels: image.labels,
            }
        });
        Ok(systems
            .filter(|system| self.owner.owns(system.label(label::HOME)))
            .collect())
    }

    /// Replaces the guest of a container that has not started.
    pub(super) async fn renew_guest(&self, container: &str) -> Result<()> {
        let mut archive = Archive::new(User::ROOT);
        let packed = archive
            .file(GUEST, 0o755, &self.guest().await?)
            .and_then(|()| archive.finish());
        self.upload(container, packed.doing("pack the guest")?)
            .await
    }
}

impl KeptSystem {
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }
}
