//! Locks that live in the engine, so that they hold across runner homes, users and hosts.
//!
//! A lock is a container's name. Its guest exits when the holder's link closes, so a holder that
//! is killed frees the lock.

use std::pin::Pin;
use std::time::Duration;

use serde_json::json;

use super::{DockerEngine, Result, Running, WithAction};
use crate::base::arch::Arch;
use crate::base::digest;
use crate::engine::archive::{Archive, EXECUTABLE, READABLE};
use crate::engine::objects::NAME_PREFIX;
use crate::engine::plan::{Plan, Role, User};
use crate::link::GUEST;

/// How often a waiter checks for a lock whose holder died before starting it.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// A container's name is taken a moment before the container can be waited for.
const MIN_NAME_WAIT: Duration = Duration::from_millis(50);

impl DockerEngine {
    /// Waits for the lock named `key`, and holds it while `work` runs. It is boxed, or every
    /// start's future would be as large as a build's.
    pub async fn with_lock<T, E: From<super::Error>>(
        &self,
        key: &str,
        work: Pin<Box<impl Future<Output = Result<T, E>>>>,
    ) -> Result<T, E> {
        let lock = Box::pin(self.lock(key)).await?;
        let result = work.await;
        lock.stop().await;
        result
    }

    /// Starts a machine that holds the guest and nothing else.
    pub async fn start_bare(&self) -> Result<Running> {
        let plan = Plan::new(Role::Builder, self.guest_image().await?, User::ROOT);
        self.start(&plan).await
    }

    async fn lock(&self, key: &str) -> Result<Running> {
        let name = format!("{NAME_PREFIX}lock-{key}");
        let plan = Plan {
            name: Some(name.clone()),
            ..Plan::new(Role::Lock, self.guest_image().await?, User::ROOT)
        };
        loop {
            match self.start(&plan).await {
                Err(error) if error.is_conflict() => {
                    tracing::debug!("waiting for another runner to finish {key}");
                }
                other => return other,
            }
            self.wait_for_name(&name, SWEEP_INTERVAL).await?;
        }
    }

    /// Waits until the container that has this name is gone, for as long as `patience`.
    pub async fn wait_for_name(&self, name: &str, patience: Duration) -> Result<()> {
        let pause = tokio::time::sleep(MIN_NAME_WAIT);
        let _ = tokio::join!(
            pause,
            tokio::time::timeout(patience, self.until_removed(name))
        );
        self.sweep().await.map(drop)
    }

    /// Returns an image of the guest alone. It is always the same, so loading it needs no lock.
    pub async fn guest_image(&self) -> Result<String> {
        let tag = self.guest_tag();
        if self.image_id(&tag).await?.is_none() {
            let archive = image_archive(&tag, self.arch, &self.guest().await?)
                .with_action("pack the guest")?;
            self.load_image(std::io::Cursor::new(archive)).await?;
        }
        Ok(tag)
    }
}

/// Packs an image whose one file is the guest, in the form that `docker load` takes.
fn image_archive(tag: &str, arch: Arch, guest: &[u8]) -> std::io::Result<Vec<u8>> {
    let layer = Archive::of_root_file(GUEST, EXECUTABLE, guest)?;
    let config = json!({
        "os": "linux",
        "architecture": if arch == Arch::X64 { "amd64" } else { "arm64" },
        "config": {},
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", digest::sha256(&layer))] },
    });
    let manifest = json!([{ "Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"] }]);

    let mut image = Archive::new(User::ROOT);
    image.file("layer.tar", READABLE, &layer)?;
    image.file("config.json", READABLE, config.to_string().as_bytes())?;
    image.file("manifest.json", READABLE, manifest.to_string().as_bytes())?;
    image.finish()
}
