//! Turns any glibc image into one that machines start from: the guest, a name for the user, and
//! the folders whose owner new volumes inherit. Done once, so a start costs nothing extra.

use std::io::{self, Read};

use bollard::models::{ContainerConfig, ContainerCreateBody, HostConfig};
use bollard::query_parameters::{
    CommitContainerOptionsBuilder, ContainerArchiveInfoOptionsBuilder,
    DownloadFromContainerOptionsBuilder,
};
use futures_util::TryStreamExt;
use tokio::io::AsyncWrite;

use super::{DockerEngine, Doing, Error, Result, container, found};
use crate::base::arch::Arch;
use crate::base::digest;
use crate::base::machine_paths::HOME;
use crate::sandbox::archive::Archive;
use crate::sandbox::link::GUEST;
use crate::sandbox::plan::{Mount, Role, User};

const REPOSITORY: &str = "acp-runner/machine";

impl DockerEngine {
    /// The prepared form of `image`, in which `user` owns each folder of `owned`.
    pub async fn prepare(&self, image: &str, user: User, owned: &[&str]) -> Result<String> {
        let id = self.require_image(image).await?;
        let key = digest::short(
            [id.as_str(), &self.guest_digest(), &format!("{}:{}", user.uid, user.gid)]
                .iter()
                .chain(owned),
        );
        let tag = format!("{REPOSITORY}:{key}");
        if self.image_id(&tag).await?.is_some() {
            return Ok(tag);
        }
        let prepare = async {
            if self.image_id(&tag).await?.is_some() {
                return Ok(());
            }
            self.with_container(idle(&id, &[]), async |container| {
                let container = container.as_str();
                self.require_glibc(container, image).await?;
                self.upload(container, self.additions(container, user, owned).await?).await?;
                let options = CommitContainerOptionsBuilder::new()
                    .container(container)
                    .repo(REPOSITORY)
                    .tag(&key);
                let committed =
                    self.docker.commit_container(options.build(), ContainerConfig::default()).await;
                committed.doing(format!("prepare image {image}")).map(drop)
            })
            .await
        };
        self.with_lock(&key, Box::pin(prepare)).await?;
        Ok(tag)
    }

    /// Writes a tar archive of the folder `path` of `mount`, with that folder at its top.
    pub async fn export(
        &self,
        image: &str,
        mount: &Mount,
        path: &str,
        out: &mut (impl AsyncWrite + Unpin + Send),
    ) -> Result<()> {
        self.with_container(idle(image, std::slice::from_ref(mount)), async |container| {
            let container = container.as_str();
            let options = DownloadFromContainerOptionsBuilder::new().path(path).build();
            let archive = self
                .docker
                .download_from_container(container, Some(options))
                .map_err(io::Error::other);
            let mut archive = tokio_util::io::StreamReader::new(Box::pin(archive));
            tokio::io::copy_buf(&mut archive, out).await.doing(format!("export {path}")).map(drop)
        })
        .await
    }

    pub(super) async fn with_container<T, F>(
        &self,
        body: ContainerCreateBody,
        work: impl FnOnce(String) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let id = self.create(None, body).await?;
        let result = work(id.clone()).await;
        self.remove(&id).await?;
        result
    }

    async fn require_glibc(&self, container: &str, image: &str) -> Result<()> {
        let (glibc, musl) = match self.arch {
            Arch::X64 => ("/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"),
            Arch::Arm64 => ("/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-aarch64.so.1"),
        };
        // Alpine's gcompat supplies glibc's loader and Debian can hold musl's, so neither settles
        // it.
        let found = if self.holds(container, musl).await?
            && !self.holds(container, "/etc/ld.so.conf").await?
        {
            "built on musl"
        } else if !self.holds(container, glibc).await? {
            "without glibc's loader for this architecture"
        } else {
            return Ok(());
        };
        Err(Error::NotGlibc { image: image.to_owned(), found })
    }

    async fn holds(&self, container: &str, path: &str) -> Result<bool> {
        let options = ContainerArchiveInfoOptionsBuilder::new().path(path).build();
        Ok(found(
            self.docker
                .get_container_archive_info(container, Some(options))
                .await
                .doing("inspect the image"),
        )?
        .is_some())
    }

    async fn additions(&self, container: &str, user: User, owned: &[&str]) -> Result<Vec<u8>> {
        let passwd = self.download_file(container, "/etc/passwd").await?.unwrap_or_default();
        let group = self.download_file(container, "/etc/group").await?.unwrap_or_default();
        let shell = if self.holds(container, "/bin/bash").await? { "/bin/bash" } else { "/bin/sh" };
        let guest = self.guest().await?;
        let pack = || -> io::Result<Vec<u8>> {
            let mut archive = Archive::new(User::ROOT);
            archive.file(GUEST, 0o755, &guest)?;
            let profile = include_bytes!("../../guest/profile.sh");
            archive.file("/etc/profile.d/00-acp-runner.sh", 0o644, profile)?;
            archive.file(
                "/etc/passwd",
                0o644,
                with_entry(&passwd, user.uid, &format!("{}::{HOME}:{shell}", user.gid)).as_bytes(),
            )?;
            archive.file("/etc/group", 0o644, with_entry(&group, user.gid, "").as_bytes())?;
            archive.owner = user;
            owned.iter().try_for_each(|folder| archive.folder(folder))?;
            archive.finish()
        };
        pack().doing("prepare an image")
    }

    pub(super) async fn download_file(
        &self,
        container: &str,
        path: &str,
    ) -> Result<Option<Vec<u8>>> {
        let options = DownloadFromContainerOptionsBuilder::new().path(path).build();
        let chunks =
            self.docker.download_from_container(container, Some(options)).try_collect::<Vec<_>>();
        let Some(chunks) = found(chunks.await.doing(format!("read {path}")))? else {
            return Ok(None);
        };
        let unpack = || -> io::Result<Vec<u8>> {
            let mut content = Vec::new();
            if let Some(entry) = tar::Archive::new(&chunks.concat()[..]).entries()?.next() {
                entry?.read_to_end(&mut content)?;
            }
            Ok(content)
        };
        unpack().doing(format!("read {path}")).map(Some)
    }
}

/// A container that is never started, to read and write an image's files.
pub(super) fn idle(image: &str, mounts: &[Mount]) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.to_owned()),
        entrypoint: Some(vec![GUEST.into()]),
        labels: Some(Role::Builder.labels()),
        host_config: Some(HostConfig {
            network_mode: Some("none".into()),
            mounts: Some(mounts.iter().map(container::mount).collect()),
            ..HostConfig::default()
        }),
        ..ContainerCreateBody::default()
    }
}

/// A passwd or group file in which `id` has one entry, ours, under the name it had if any.
fn with_entry(file: &[u8], id: u32, rest: &str) -> String {
    let (file, id) = (String::from_utf8_lossy(file), id.to_string());
    let (same, others): (Vec<_>, Vec<_>) =
        file.lines().partition(|line| line.split(':').nth(2) == Some(&id));
    let name = same.first().and_then(|line| line.split(':').next()).unwrap_or("acp-runner");
    [format!("{name}:x:{id}:{rest}").as_str()]
        .into_iter()
        .chain(others)
        .flat_map(|line| [line, "\n"])
        .collect()
}
