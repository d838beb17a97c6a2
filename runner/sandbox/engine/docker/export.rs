//! Makes one image of a prepared image and parts, for engines that cannot mount our volumes.

use std::io::Seek;

use bollard::models::ContainerConfig;
use bollard::query_parameters::{CommitContainerOptionsBuilder, UploadToContainerOptionsBuilder};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::{DockerEngine, Doing, Result, prepare, registry};
use crate::base::disk;
use crate::base::machine_paths::PARTS;
use crate::sandbox::archive::Archive;
use crate::sandbox::plan::{Mount, User};

impl DockerEngine {
    pub async fn bake(
        &self,
        prepared: &str,
        parts: &[Mount],
        user: User,
        image: &str,
    ) -> Result<()> {
        self.with_container(prepare::idle(prepared, &[]), async |container| {
            let mut folder = Archive::new(User::ROOT);
            self.upload(
                &container,
                folder.folder(PARTS).and_then(|()| folder.finish()).doing("pack a folder")?,
            )
            .await?;
            for part in parts {
                let mut file = tokio::fs::File::from_std(
                    disk::scratch_file(&self.cache).doing("save a part")?,
                );
                self.export(prepared, part, &mut file).await?;
                file.flush().await.doing("save a part")?;
                let mut file = file.into_std().await;
                file.rewind().doing("save a part")?;
                let content = bollard::body_try_stream(ReaderStream::with_capacity(
                    tokio::fs::File::from_std(file),
                    256 << 10,
                ));
                let options = UploadToContainerOptionsBuilder::new().path(PARTS).build();
                self.docker
                    .upload_to_container(&container, Some(options), content)
                    .await
                    .doing("add a part")?;
            }
            let (name, tag) = registry::split_tag(image);
            let options =
                CommitContainerOptionsBuilder::new().container(&container).repo(name).tag(tag);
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
