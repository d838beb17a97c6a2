//! The cache of an agent's answers to the requests that come before a folder is known, so that an
//! editor's launch starts no machine.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::base::failure::Result;
use crate::base::{digest, disk, lock, task};
use crate::machine::Launcher;

const VERSION: u64 = 1;

/// The file of one cached answer.
pub struct Cache {
    /// With none, nothing is cached.
    path: Option<PathBuf>,
}

impl Cache {
    const DISABLED: Self = Self { path: None };

    /// Returns the cache for the agent's answer to `init_request`.
    pub fn of(launcher: &Launcher, init_request: &Value) -> Result<Self> {
        let key = digest::short([
            launcher.fingerprint()?,
            init_request["clientCapabilities"].to_string(),
        ]);
        // A trial run is there to see the real thing.
        if launcher.options.scratch.is_some() {
            return Ok(Self::DISABLED);
        }
        let name = format!("{}-{key}.json", launcher.agent.id);
        let path = launcher.home().cache.join("initialize").join(name);
        Ok(Self { path: Some(path) })
    }

    /// Returns the cache for an `authenticate` that only names a method. No other is kept, since it
    /// may carry a key.
    pub fn of_sign_in(&self, params: &Value) -> Self {
        if let Some(path) = &self.path
            && let Some(method) = params["methodId"].as_str()
            && *params == json!({ "methodId": method })
        {
            let extension = format!("{}.json", digest::short([method]));
            let path = path.with_extension(extension);
            return Self { path: Some(path) };
        }
        Self::DISABLED
    }

    /// Returns the cached result, if there is one that can be used.
    pub fn read(&self) -> Option<Value> {
        let bytes = std::fs::read(self.path.as_ref()?).ok()?;
        let mut stored: Value = serde_json::from_slice(&bytes).ok()?;
        if stored["version"] != VERSION || !stored["result"].is_object() {
            return None;
        }
        Some(stored["result"].take())
    }

    /// Lets one runner fill the cache while the others wait. A cache that cannot be written only
    /// costs time.
    pub async fn lock(&self) -> Option<std::fs::File> {
        let path = self.path.clone()?;
        task::blocking(move || lock::block(&path)).await.ok()
    }

    /// Stores `result`, unless the cache has it already.
    pub fn write(&self, result: &Value) {
        let Some(path) = &self.path else { return };
        if self.read().as_ref() == Some(result) {
            return;
        }
        let stored = json!({ "version": VERSION, "result": result });
        if let Err(failure) = disk::write_json(path, &stored) {
            tracing::debug!("{failure}");
        }
    }
}
