//! Reads and writes the files of a container, which need not be running.

use std::io::{self, Read};

use bollard::query_parameters::{
    ContainerArchiveInfoOptionsBuilder, DownloadFromContainerOptionsBuilder,
    UploadToContainerOptionsBuilder,
};
use futures_util::TryStreamExt;
use tokio::io::AsyncWrite;
use tokio_util::io::StreamReader;

use super::{DockerEngine, Result, WithAction, body, found};
use crate::engine::archive::{Archive, READABLE};
use crate::engine::plan::Mount;

impl DockerEngine {
    /// Unpacks a tar archive over the container's root.
    pub(super) async fn upload(&self, container: &str, archive: Vec<u8>) -> Result<()> {
        let options = UploadToContainerOptionsBuilder::new().path("/").build();
        let archive = bollard::body_full(archive.into());
        self.docker
            .upload_to_container(container, Some(options), archive)
            .await
            .with_action("copy files into the machine")
    }

    /// Writes a file that root owns and all can read.
    pub async fn write_as_root(&self, container: &str, path: &str, content: &[u8]) -> Result<()> {
        let archive =
            Archive::of_root_file(path, READABLE, content).with_action(format!("pack {path}"))?;
        self.upload(container, archive).await
    }

    /// Returns whether the container has anything at `path`.
    pub(super) async fn has_path(&self, container: &str, path: &str) -> Result<bool> {
        let options = ContainerArchiveInfoOptionsBuilder::new().path(path).build();
        let info = self
            .docker
            .get_container_archive_info(container, Some(options))
            .await;
        Ok(found(info.with_action("inspect the image"))?.is_some())
    }

    /// Returns a file's content, or `None` if there is no such file.
    pub(super) async fn download_file(
        &self,
        container: &str,
        path: &str,
    ) -> Result<Option<Vec<u8>>> {
        let action = format!("read {path}");
        let options = DownloadFromContainerOptionsBuilder::new()
            .path(path)
            .build();
        let download = self
            .docker
            .download_from_container(container, Some(options));
        let chunks = download.try_collect::<Vec<_>>().await;
        let Some(chunks) = found(chunks.with_action(&action))? else {
            return Ok(None);
        };
        first_entry(&chunks.concat()).with_action(action).map(Some)
    }

    /// Writes a tar archive of the folder `path` of `mount`, with that folder at its top.
    pub async fn export(
        &self,
        image: &str,
        mount: &Mount,
        path: &str,
        out: &mut (impl AsyncWrite + Unpin + Send),
    ) -> Result<()> {
        let idle = body::idle(image, std::slice::from_ref(mount));
        self.with_container(idle, async |container| {
            let container = container.as_str();
            let options = DownloadFromContainerOptionsBuilder::new()
                .path(path)
                .build();
            let download = self
                .docker
                .download_from_container(container, Some(options))
                .map_err(io::Error::other);
            let mut archive = StreamReader::new(Box::pin(download));
            let copied = tokio::io::copy_buf(&mut archive, out).await;
            copied.with_action(format!("export {path}")).map(drop)
        })
        .await
    }
}

/// Returns the content of a tar archive's first entry.
fn first_entry(archive: &[u8]) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if let Some(entry) = tar::Archive::new(archive).entries()?.next() {
        entry?.read_to_end(&mut content)?;
    }
    Ok(content)
}
