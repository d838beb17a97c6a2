//! Makes one image of a prepared image and parts, for engines that cannot mount our volumes.

use std::io::Seek;

use bollard::models::ContainerConfig;
use bollard::query_parameters::{CommitContainerOptionsBuilder, UploadToContainerOptionsBuilder};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::{DockerEngine, Doing, Result, prepare, registry};
use crate::base::disk;
use crate::base::machine_paths::{PARTS, TOOLS};
use crate::engine::archive::Archive;
use crate::engine::plan::{Mount, User};

impl DockerEngine {
    /// `parts` are the folders to add, each with the mount that holds it.
    pub async fn bake(
        &self,
        prepared: &str,
        parts: &[(Mount, String)],
        user: User,
        image: &str,
    ) -> Result<()> {
        self.with_container(prepare::idle(prepared, &[]), async |container| {
            let mut folders = Archive::new(User::ROOT);
            let packed = folders
                .folder(PARTS)
                .and(folders.folder(TOOLS))
                .and(folders.finish());
            self.upload(&container, packed.doing("pack a folder")?)
                .await?;
            for (mount, path) in parts {
                let mut file = tokio::fs::File::from_std(
                    disk::scratch_file(&self.cache).doing("save a part")?,
                );
                self.export(prepared, mount, path, &mut file).await?;
                file.flush().await.doing("save a part")?;
                let mut file = file.into_std().await;
                file.rewind().doing("save a part")?;
                let content = bollard::body_try_stream(ReaderStream::with_capacity(
                    tokio::fs::File::from_std(file),
                    256 << 10,
                ));
                let (above, _) = path.rsplit_once('/').unwrap_or_default();
                let options = UploadToContainerOptionsBuilder::new().path(above).build();
                self.docker
                    .upload_to_container(&container, Some(options), content)
                    .await
                    .doing("add a part")?;
            }
            let (name, tag) = registry::split_tag(image);
            let options = CommitContainerOptionsBuilder::new()
                .container(&container)
                .repo(name)
                .tag(tag);
            let config = ContainerConfig {
                user: Some(format!("{}:{}", user.uid, user.gid)),
                ..ContainerConfig::default()
            };
            self.docker
                .commit_container(options.build(), config)
                .await
                .doing(format!("make image {image}"))
                .map(drop)
        })
        .await
    }
}
