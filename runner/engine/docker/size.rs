//! The memory limit of a machine that names none, which follows from the engine's size.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::DockerEngine;
use crate::base::document::Version1;
use crate::base::{digest, disk};
use crate::engine::file_age;

const MIB: i64 = 1 << 20;
/// An older answer still serves, and is renewed for the next start.
const FRESH_FOR: Duration = Duration::from_mins(1);
/// Asking keeps the engine busy, so a renewal waits until the launch is over.
const RENEWAL_DELAY: Duration = Duration::from_secs(3);

/// What an engine has said of itself. It is kept, since asking takes longer than a start.
#[derive(Serialize, Deserialize)]
struct Size {
    version: Version1,
    /// Its memory in bytes. There is none if the engine cannot limit memory.
    memory: Option<i64>,
}

impl DockerEngine {
    /// Returns three quarters of the engine's memory, so that one machine cannot take all of it.
    pub(super) async fn default_memory_limit(&self) -> Option<i64> {
        let size = match self.cached_size() {
            Some(size) => size,
            None => self.ask_size().await?,
        };
        size.memory.map(|bytes| bytes / 4 * 3 / MIB * MIB)
    }

    /// Returns the engine's last answer, and renews it in the background if it is old.
    fn cached_size(&self) -> Option<Size> {
        let path = self.size_file();
        let size = serde_json::from_slice(&std::fs::read(&path).ok()?).ok()?;
        let age = file_age(&path)?;
        if age > FRESH_FOR {
            let engine = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(RENEWAL_DELAY).await;
                engine.ask_size().await;
            });
        }
        Some(size)
    }

    /// Asks the engine for its size, and caches the answer.
    async fn ask_size(&self) -> Option<Size> {
        let warn = |error: &_| {
            tracing::warn!(
                "the engine did not give its size, so only `machine.memory` limits memory: {error}"
            );
        };
        let about = Box::pin(self.docker.info()).await.inspect_err(warn).ok()?;
        let can_limit = about.memory_limit == Some(true);
        let size = Size {
            version: Version1,
            memory: if can_limit { about.mem_total } else { None },
        };
        let _ = disk::write_quickly(&self.size_file(), &serde_json::to_vec(&size).ok()?);
        Some(size)
    }

    fn size_file(&self) -> PathBuf {
        self.cache.join(format!(
            "engine-{}.json",
            digest::short([&self.address, &self.version])
        ))
    }
}
