//! Remembers which private volumes have been given to the caller.
//!
//! A new one is root's. An upload gives it away, but costs a quarter of a launch.

use std::path::PathBuf;

use crate::base::disk;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::sandbox::engine::Engine;
use crate::sandbox::plan::{Mount, label};

/// A file in the cache for each volume, which is there once a machine has started with it.
pub struct Given(Vec<PathBuf>);

impl Given {
    /// Forgets each of the volumes that the engine no longer has.
    pub async fn find(home: &Home, engine: &Engine, id: &str, mounts: Vec<Mount>) -> Result<Self> {
        let name = |mount| if let Mount::Volume { name, .. } = mount { Some(name) } else { None };
        let names: Vec<_> = mounts.into_iter().filter_map(name).collect();
        let marks: Vec<_> = names.iter().map(|name| home.cache.join("given").join(name)).collect();
        if !names.is_empty() {
            let volumes = engine.volumes(&format!("{}={id}", label::RECORD)).await?;
            for (name, mark) in names.iter().zip(&marks) {
                if volumes.iter().all(|volume| volume.name != *name) {
                    drop(std::fs::remove_file(mark));
                }
            }
        }
        Ok(Self(marks))
    }

    pub fn is_all(&self) -> bool {
        self.0.iter().all(|mark| mark.exists())
    }

    pub fn remember(&self) {
        for mark in self.0.iter().filter(|mark| !mark.exists()) {
            drop(disk::write_quickly(mark, b""));
        }
    }
}
