//! Makes one image of a prepared image and parts, for engines that cannot mount our volumes.

use std::io::{self, Seek};

use bollard::models::ContainerConfig;
use bollard::query_parameters::{CommitContainerOptionsBuilder, UploadToContainerOptionsBuilder};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::{DockerEngine, Result, UPLOAD_CHUNK_BYTES, WithAction, body, registry};
use crate::base::disk;
use crate::base::machine_paths::{PARTS, TOOLS};
use crate::engine::archive::Archive;
use crate::engine::plan::{Mount, User};

impl DockerEngine {
    /// Makes `image` of the `prepared` one with the parts copied into it.
    ///
    /// `parts` are the folders to add, each with the mount that holds it.
    pub async fn bake(
        &self,
        prepared: &str,
        parts: &[(Mount, String)],
        user: User,
        image: &str,
    ) -> Result<()> {
        self.with_container(body::idle(prepared, &[]), async |container| {
            let folders = pack_folders().with_action("pack a folder")?;
            self.upload(&container, folders).await?;
            for (mount, path) in parts {
                self.copy_part(prepared, mount, path, &container).await?;
            }

            let (name, tag) = registry::split_tag(image);
            let options = CommitContainerOptionsBuilder::new()
                .container(&container)
                .repo(name)
                .tag(tag);
            let config = ContainerConfig {
                user: Some(user.to_string()),
                ..ContainerConfig::default()
            };
            self.docker
                .commit_container(options.build(), config)
                .await
                .with_action(format!("make image {image}"))
                .map(drop)
        })
        .await
    }

    /// Copies the folder `path` of `mount` to the same path in `container`.
    async fn copy_part(
        &self,
        prepared: &str,
        mount: &Mount,
        path: &str,
        container: &str,
    ) -> Result<()> {
        let scratch = disk::scratch_file(&self.cache).with_action("save a part")?;
        let mut file = tokio::fs::File::from_std(scratch);
        self.export(prepared, mount, path, &mut file).await?;
        file.flush().await.with_action("save a part")?;
        let mut file = file.into_std().await;
        file.rewind().with_action("save a part")?;

        let file = tokio::fs::File::from_std(file);
        let chunks = ReaderStream::with_capacity(file, UPLOAD_CHUNK_BYTES);
        let (parent, _) = path.rsplit_once('/').unwrap_or_default();
        let options = UploadToContainerOptionsBuilder::new().path(parent).build();
        self.docker
            .upload_to_container(container, Some(options), bollard::body_try_stream(chunks))
            .await
            .with_action("add a part")
    }
}

/// Packs the folders in which parts and tools are put.
fn pack_folders() -> io::Result<Vec<u8>> {
    let mut folders = Archive::new(User::ROOT);
    folders.folder(PARTS)?;
    folders.folder(TOOLS)?;
    folders.finish()
}
