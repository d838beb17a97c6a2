//! Images that hold what a folder's machines have installed in their system.
//!
//! An agent wrote them, so only an agent's machine in that same folder starts from one.

use std::collections::HashMap;

use bollard::models::ContainerConfig;
use bollard::query_parameters::{
    CommitContainerOptionsBuilder, ListImagesOptionsBuilder, RemoveImageOptionsBuilder,
};

use super::{DockerEngine, Result, WithAction, filter, found, registry, system_files};
use crate::engine::archive::{Archive, EXECUTABLE};
use crate::engine::plan::{Role, label};
use crate::link::GUEST;

/// Each machine that installs something adds a layer, and an engine takes 125.
const MAX_LAYERS: usize = 100;

/// An image of what a folder's machines have installed with `sudo`.
pub struct KeptSystem {
    /// Its tag, or its id if a later one has taken that.
    pub name: String,
    /// Whether a later image has taken its tag.
    pub is_replaced: bool,
    pub labels: HashMap<String, String>,
}

impl DockerEngine {
    /// Returns the id of the kept system with this tag, if it has room for one more layer.
    pub async fn kept_system(&self, tag: &str) -> Result<Option<String>> {
        let inspected = self.docker.inspect_image(tag).await;
        let Some(image) = found(inspected.with_action(format!("look up image {tag}")))? else {
            return Ok(None);
        };
        match image.root_fs.and_then(|root| root.layers) {
            Some(layers) if layers.len() < MAX_LAYERS => Ok(image.id),
            _ => Ok(None),
        }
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
        Ok(committed.with_action("keep the machine's system")?.id)
    }

    /// Removes a kept system. If a machine is using it, it only loses its tag.
    pub async fn forget_system(&self, name: &str) -> Result<()> {
        let options = RemoveImageOptionsBuilder::new().force(true).build();
        let removed = self.docker.remove_image(name, Some(options), None).await;
        match found(removed.with_action(format!("remove image {name}"))) {
            Err(error) if error.is_conflict() => Ok(()),
            removed => removed.map(drop),
        }
    }

    /// Returns a text that changes with the user and the files that the runner adds to a system.
    pub fn system_digest(&self) -> String {
        format!("{}{:?}", system_files::digest(), self.user)
    }

    /// Lists the kept systems of this runner home.
    pub async fn kept_systems(&self) -> Result<Vec<KeptSystem>> {
        let filters = filter("label", &Role::System.filter());
        let options = ListImagesOptionsBuilder::new().filters(&filters).build();
        let images = self
            .docker
            .list_images(Some(options))
            .await
            .with_action("list images")?;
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
        let guest = self.guest().await?;
        let archive =
            Archive::of_root_file(GUEST, EXECUTABLE, &guest).with_action("pack the guest")?;
        self.upload(container, archive).await
    }
}

impl KeptSystem {
    /// Returns a label's value, which is empty if there is no such label.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }
}
