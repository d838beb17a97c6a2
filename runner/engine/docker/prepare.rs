//! Turns any glibc image into one that machines start from: the guest, a name for the user, the
//! folders whose owner new volumes inherit, and the system's files that lead to a machine's own
//! settings. Done once, so a start costs nothing extra.

use std::io::{self, Read};

use bollard::models::{ContainerConfig, ContainerCreateBody, HostConfig};
use bollard::query_parameters::{
    CommitContainerOptionsBuilder, ContainerArchiveInfoOptionsBuilder,
    DownloadFromContainerOptionsBuilder,
};
use futures_util::TryStreamExt;
use tokio::io::AsyncWrite;

use super::{DockerEngine, Doing, Error, Result, container, found, system_files};
use crate::base::arch::Arch;
use crate::base::digest;
use crate::base::machine_paths::{BASH_ENV, CA_BUNDLE, HOME, IMAGE_CA_BUNDLE, TOOLS_BASH_ENV};
use crate::engine::archive::Archive;
use crate::engine::plan::{Mount, Role, User};
use crate::link::GUEST;

const REPOSITORY: &str = "acp-runner/machine";
/// The repository of the images whose system has been handed over to the engine's user.
pub(super) const HANDED_OVER: &str = "acp-runner/owned";
/// Where Debian, Fedora and SUSE keep the certificates that programs trust.
const CA_STORES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/var/lib/ca-certificates/ca-bundle.pem",
];
/// pip reads this file beside `/etc/pip.conf`, which may be the image's own.
const PIP_SETTINGS: &str = "/etc/xdg/pip/pip.conf";
const RESTORE_VARIABLES: &str = include_str!("../../guest/restore.sh");

impl DockerEngine {
    /// The prepared form of `image`, in which `user` owns each folder of `owned`.
    pub async fn prepare(&self, image: &str, user: User, owned: &[&str]) -> Result<String> {
        self.prepare_with(image, user, owned, None).await
    }

    /// The same for an agent's machine, which also gets `sudo` and the commands that go with it.
    pub async fn prepare_for_agent(
        &self,
        image: &str,
        user: User,
        owned: &[&str],
    ) -> Result<String> {
        let system_owner = if image.starts_with(HANDED_OVER) {
            user
        } else {
            User::ROOT
        };
        self.prepare_with(image, user, owned, Some(system_owner))
            .await
    }

    async fn prepare_with(
        &self,
        image: &str,
        user: User,
        owned: &[&str],
        system_owner: Option<User>,
    ) -> Result<String> {
        let id = self.require_image(image).await?;
        let key = digest::short(
            [
                id.as_str(),
                &self.guest_digest(),
                &format!("{}:{}", user.uid, user.gid),
                &system_owner
                    .map(|_| system_files::digest())
                    .unwrap_or_default(),
            ]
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
                let additions = self.additions(container, user, owned, system_owner).await?;
                self.upload(container, additions).await?;
                let options = CommitContainerOptionsBuilder::new()
                    .container(container)
                    .repo(REPOSITORY)
                    .tag(&key);
                let committed = self
                    .docker
                    .commit_container(options.build(), ContainerConfig::default())
                    .await;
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
        self.with_container(
            idle(image, std::slice::from_ref(mount)),
            async |container| {
                let container = container.as_str();
                let options = DownloadFromContainerOptionsBuilder::new()
                    .path(path)
                    .build();
                let archive = self
                    .docker
                    .download_from_container(container, Some(options))
                    .map_err(io::Error::other);
                let mut archive = tokio_util::io::StreamReader::new(Box::pin(archive));
                tokio::io::copy_buf(&mut archive, out)
                    .await
                    .doing(format!("export {path}"))
                    .map(drop)
            },
        )
        .await
    }

    /// Writes a file that root owns and all can read, in a container that may be running.
    pub async fn write_as_root(&self, container: &str, path: &str, content: &[u8]) -> Result<()> {
        let mut archive = Archive::new(User::ROOT);
        let packed = archive
            .file(path, 0o644, content)
            .and_then(|()| archive.finish());
        self.upload(container, packed.doing(format!("pack {path}"))?)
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
        Err(Error::NotGlibc {
            image: image.to_owned(),
            found,
        })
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

    async fn additions(
        &self,
        container: &str,
        user: User,
        owned: &[&str],
        system_owner: Option<User>,
    ) -> Result<Vec<u8>> {
        let passwd = self
            .download_file(container, "/etc/passwd")
            .await?
            .unwrap_or_default();
        let group = self
            .download_file(container, "/etc/group")
            .await?
            .unwrap_or_default();
        let shell = if self.holds(container, "/bin/bash").await? {
            "/bin/bash"
        } else {
            "/bin/sh"
        };
        let guest = self.guest().await?;
        let (ca_store, image_roots) = self.ca_store(container).await?;
        let has_pip_settings = self.holds(container, PIP_SETTINGS).await?;
        let bash_env = bash_env(self.variable(container, "BASH_ENV").await?.as_deref());
        let mut left_out = Vec::new();
        for (word, program, is_needed) in system_files::CONDITIONS {
            if self.holds(container, program).await? != is_needed {
                left_out.push(word);
            }
        }
        let pack = || -> io::Result<Vec<u8>> {
            let mut archive = Archive::new(User::ROOT);
            archive.file(GUEST, 0o755, &guest)?;
            archive.file(BASH_ENV, 0o644, bash_env.as_bytes())?;
            archive.file(IMAGE_CA_BUNDLE, 0o644, &image_roots)?;
            if let Some(owner) = system_owner {
                archive.owner = owner;
                system_files::add(&mut archive, &left_out)?;
            }
            let profile = [RESTORE_VARIABLES, include_str!("../../guest/profile.sh")].concat();
            archive.file("/etc/profile.d/00-acp-runner.sh", 0o644, profile.as_bytes())?;
            archive.symlink(ca_store, CA_BUNDLE)?;
            if !has_pip_settings {
                archive.folders_above(PIP_SETTINGS)?;
                archive.file(PIP_SETTINGS, 0o644, include_bytes!("../../guest/pip.conf"))?;
            }
            archive.file(
                "/etc/passwd",
                0o644,
                with_entry(&passwd, user.uid, &format!("{}::{HOME}:{shell}", user.gid)).as_bytes(),
            )?;
            archive.file(
                "/etc/group",
                0o644,
                with_entry(&group, user.gid, "").as_bytes(),
            )?;
            archive.owner = user;
            owned.iter().try_for_each(|folder| archive.folder(folder))?;
            // A machine that has a CA of its own replaces this.
            archive.file(CA_BUNDLE, 0o644, &image_roots)?;
            archive.finish()
        };
        pack().doing("prepare an image")
    }

    /// Returns the path of the image's store of certificates, and what it holds.
    async fn ca_store(&self, container: &str) -> Result<(&'static str, Vec<u8>)> {
        for path in CA_STORES {
            let roots = self
                .download_file(container, path)
                .await?
                .unwrap_or_default();
            if !roots.is_empty() {
                return Ok((path, roots));
            }
        }
        Ok((CA_STORES[0], Vec::new()))
    }

    /// Returns the value that the container's image gives a variable.
    async fn variable(&self, container: &str, name: &str) -> Result<Option<String>> {
        let inspected = self.docker.inspect_container(container, None).await;
        let config = inspected
            .doing("inspect the image")?
            .config
            .unwrap_or_default();
        let value = |entry: &String| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned());
        Ok(config.env.unwrap_or_default().iter().find_map(value))
    }

    pub(super) async fn download_file(
        &self,
        container: &str,
        path: &str,
    ) -> Result<Option<Vec<u8>>> {
        let options = DownloadFromContainerOptionsBuilder::new()
            .path(path)
            .build();
        let chunks = self
            .docker
            .download_from_container(container, Some(options))
            .try_collect::<Vec<_>>();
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

/// Makes the script that each bash reads first, which ends with the image's own such file.
fn bash_env(of_image: Option<&str>) -> String {
    let read = |path: &str| format!("[ ! -r \"{path}\" ] || . \"{path}\"\n");
    // Under `bash -x`, these lines would otherwise be traced.
    let own = format!(
        "{{\n{RESTORE_VARIABLES}{}}} 2>/dev/null\n",
        read(TOOLS_BASH_ENV)
    );
    own + &of_image.map(read).unwrap_or_default()
}

/// A passwd or group file in which `id` has one entry, ours, under the name it had if any.
fn with_entry(file: &[u8], id: u32, rest: &str) -> String {
    let file = String::from_utf8_lossy(file);
    let id = id.to_string();
    let (same, others): (Vec<_>, Vec<_>) = file
        .lines()
        .partition(|line| line.split(':').nth(2) == Some(&id));
    let name = same
        .first()
        .and_then(|line| line.split(':').next())
        .unwrap_or("acp-runner");
    [format!("{name}:x:{id}:{rest}").as_str()]
        .into_iter()
        .chain(others)
        .flat_map(|line| [line, "\n"])
        .collect()
}
