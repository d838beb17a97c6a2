//! The cache of an agent's answers to the requests that come before a folder is known, so that an
//! editor's launch starts no machine.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::base::failure::Result;
use crate::base::{digest, disk, lock, task};
use crate::machine::Launcher;

pub struct Cache(Option<PathBuf>);

impl Cache {
    pub fn of(launcher: &Launcher, init_request: &Value) -> Result<Self> {
        let key = digest::short([
            launcher.fingerprint()?,
            init_request["clientCapabilities"].to_string(),
        ]);
        let path = launcher
            .home()
            .cache
            .join("initialize")
            .join(format!("{}-{key}.json", launcher.agent.id));
        // A trial run is there to see the real thing.
        Ok(Self(launcher.options.scratch.is_none().then_some(path)))
    }

    /// The cache for an `authenticate` that only names a method. No other is kept, since it may
    /// carry a key.
    pub fn of_sign_in(&self, params: &Value) -> Self {
        let method = params["methodId"]
            .as_str()
            .filter(|id| *params == json!({ "methodId": id }));
        let ending = method.map(|id| format!("{}.json", digest::short([id])));
        Self(
            self.0
                .as_ref()
                .zip(ending)
                .map(|(path, ending)| path.with_extension(ending)),
        )
    }

    pub fn read(&self) -> Option<Value> {
        let mut stored: Value =
            serde_json::from_slice(&std::fs::read(self.0.as_ref()?).ok()?).ok()?;
        (stored["version"] == 1)
            .then(|| stored["result"].take())
            .filter(Value::is_object)
    }

    /// Lets one runner fill the cache while the others wait. A cache that cannot be written only
    /// costs time.
    pub async fn lock(&self) -> Option<std::fs::File> {
        let path = self.0.clone()?;
        task::blocking(move || lock::block(&path)).await.ok()
    }

    pub fn write(&self, result: &Value) {
        if let Some(path) = self
            .0
            .as_ref()
            .filter(|_| self.read().as_ref() != Some(result))
            && let Err(failure) = disk::write_json(path, &json!({ "version": 1, "result": result }))
        {
            tracing::debug!("{failure}");
        }
    }
}
