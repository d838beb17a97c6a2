//! Turns any glibc image into one that machines start from: the guest, a name for the user, the
//! folders whose owner new volumes inherit, and the system's files that lead to a machine's own
//! settings. Done once, so a start costs nothing extra.

use std::borrow::Cow;
use std::io;

use bollard::models::ContainerConfig;
use bollard::query_parameters::CommitContainerOptionsBuilder;

use super::{DockerEngine, Error, Result, WithAction, body, system_files};
use crate::base::arch::Arch;
use crate::base::digest;
use crate::base::machine_paths::{BASH_ENV, CA_BUNDLE, HOME, IMAGE_CA_BUNDLE, TOOLS_BASH_ENV};
use crate::engine::archive::{Archive, EXECUTABLE, READABLE};
use crate::engine::plan::User;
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
/// A file that pip reads beside `/etc/pip.conf`, which may be the image's own.
const PIP_SETTINGS: &str = "/etc/xdg/pip/pip.conf";
const RESTORE_VARIABLES: &str = include_str!("../../guest/restore.sh");

const PROFILE: &str = include_str!("../../guest/profile.sh");
const PIP_CONF: &[u8] = include_bytes!("../../guest/pip.conf");

/// What has been read from an image, on which the additions to it depend.
struct ImageFacts {
    passwd: Vec<u8>,
    group: Vec<u8>,
    shell: &'static str,
    guest: Cow<'static, [u8]>,
    /// The path of the image's store of certificates.
    ca_store: &'static str,
    /// What that store holds.
    ca_roots: Vec<u8>,
    has_pip_settings: bool,
    /// The image's own `BASH_ENV`.
    bash_env: Option<String>,
    /// The words in the paths of the system's files that this image does not get.
    left_out: Vec<&'static str>,
}

impl DockerEngine {
    /// Returns the prepared form of `image`, in which `user` owns each folder of `owned`.
    pub async fn prepare(&self, image: &str, user: User, owned: &[&str]) -> Result<String> {
        self.prepare_with(image, user, owned, None).await
    }

    /// Prepares an image for an agent's machine, which also gets `sudo` and its commands.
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

    /// Makes the prepared image unless it exists. With a `system_owner` it gets the system's files.
    async fn prepare_with(
        &self,
        image: &str,
        user: User,
        owned: &[&str],
        system_owner: Option<User>,
    ) -> Result<String> {
        let id = self.require_image(image).await?;
        let system_digest = match system_owner {
            Some(_) => system_files::digest(),
            None => String::new(),
        };
        let guest_digest = self.guest_digest();
        let user_ids = user.to_string();
        let inputs = [id.as_str(), &guest_digest, &user_ids, &system_digest];
        let key = digest::short(inputs.iter().chain(owned));
        let tag = format!("{REPOSITORY}:{key}");
        if self.image_id(&tag).await?.is_some() {
            return Ok(tag);
        }

        let prepare = async {
            // Another runner may have made it while this one waited for the lock.
            if self.image_id(&tag).await?.is_some() {
                return Ok(());
            }
            self.with_container(body::idle(&id, &[]), async |container| {
                let container = container.as_str();
                self.require_glibc(container, image).await?;
                let facts = self.read_facts(container).await?;
                let additions = facts
                    .pack_additions(user, owned, system_owner)
                    .with_action("prepare an image")?;
                self.upload(container, additions).await?;
                let options = CommitContainerOptionsBuilder::new()
                    .container(container)
                    .repo(REPOSITORY)
                    .tag(&key);
                let committed = self
                    .docker
                    .commit_container(options.build(), ContainerConfig::default())
                    .await;
                committed
                    .with_action(format!("prepare image {image}"))
                    .map(drop)
            })
            .await
        };
        self.with_lock(&key, Box::pin(prepare)).await?;
        Ok(tag)
    }

    async fn require_glibc(&self, container: &str, image: &str) -> Result<()> {
        let (glibc, musl) = match self.arch {
            Arch::X64 => ("/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"),
            Arch::Arm64 => ("/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-aarch64.so.1"),
        };
        // Alpine's gcompat supplies glibc's loader and Debian can hold musl's, so neither alone
        // settles it.
        let is_musl = self.has_path(container, musl).await?
            && !self.has_path(container, "/etc/ld.so.conf").await?;
        let found = if is_musl {
            "built on musl"
        } else if !self.has_path(container, glibc).await? {
            "without glibc's loader for this architecture"
        } else {
            return Ok(());
        };
        Err(Error::NotGlibc {
            image: image.to_owned(),
            found,
        })
    }

    async fn read_facts(&self, container: &str) -> Result<ImageFacts> {
        let passwd = self.download_file(container, "/etc/passwd").await?;
        let group = self.download_file(container, "/etc/group").await?;
        let has_bash = self.has_path(container, "/bin/bash").await?;
        let guest = self.guest().await?;
        let (ca_store, ca_roots) = self.ca_store(container).await?;
        let has_pip_settings = self.has_path(container, PIP_SETTINGS).await?;
        let bash_env = self.variable(container, "BASH_ENV").await?;
        let mut left_out = Vec::new();
        for condition in system_files::CONDITIONS {
            if self.has_path(container, condition.program).await? != condition.must_exist {
                left_out.push(condition.word);
            }
        }
        Ok(ImageFacts {
            passwd: passwd.unwrap_or_default(),
            group: group.unwrap_or_default(),
            shell: if has_bash { "/bin/bash" } else { "/bin/sh" },
            guest,
            ca_store,
            ca_roots,
            has_pip_settings,
            bash_env,
            left_out,
        })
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
            .with_action("inspect the image")?
            .config
            .unwrap_or_default();
        let value = |entry: &String| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned());
        Ok(config.env.unwrap_or_default().iter().find_map(value))
    }
}

impl ImageFacts {
    /// Packs the files that make the image a prepared one.
    fn pack_additions(
        &self,
        user: User,
        owned: &[&str],
        system_owner: Option<User>,
    ) -> io::Result<Vec<u8>> {
        let mut archive = Archive::new(User::ROOT);
        let bash_env = bash_env(self.bash_env.as_deref());
        archive.file(GUEST, EXECUTABLE, &self.guest)?;
        archive.file(BASH_ENV, READABLE, bash_env.as_bytes())?;
        archive.file(IMAGE_CA_BUNDLE, READABLE, &self.ca_roots)?;

        if let Some(owner) = system_owner {
            archive.owner = owner;
            system_files::add(&mut archive, &self.left_out)?;
        }
        let profile = [RESTORE_VARIABLES, PROFILE].concat();
        archive.file(
            "/etc/profile.d/00-acp-runner.sh",
            READABLE,
            profile.as_bytes(),
        )?;
        archive.symlink(self.ca_store, CA_BUNDLE)?;
        if !self.has_pip_settings {
            archive.folders_above(PIP_SETTINGS)?;
            archive.file(PIP_SETTINGS, READABLE, PIP_CONF)?;
        }

        let account = format!("{}::{HOME}:{}", user.gid, self.shell);
        let passwd = with_entry(&self.passwd, user.uid, &account);
        let group = with_entry(&self.group, user.gid, "");
        archive.file("/etc/passwd", READABLE, passwd.as_bytes())?;
        archive.file("/etc/group", READABLE, group.as_bytes())?;

        archive.owner = user;
        for folder in owned {
            archive.folder(folder)?;
        }
        // A machine that has a CA of its own replaces this.
        archive.file(CA_BUNDLE, READABLE, &self.ca_roots)?;
        archive.finish()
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

/// Returns a passwd or group file in which `id` has one entry, ours, under any name that it had.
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
    let mut text = format!("{name}:x:{id}:{rest}\n");
    for line in others {
        text.push_str(line);
        text.push('\n');
    }
    text
}
