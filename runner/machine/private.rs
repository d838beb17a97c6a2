//! Remembers which private volumes the machine's user owns already.
//!
//! A new volume is root's. Uploading its folder changes the owner, but costs a quarter of a launch.

use std::path::PathBuf;

use crate::base::disk;
use crate::base::home::Home;
use crate::engine::plan::Mount;

/// A file in the cache for each volume, which is there once a machine has started with it.
pub struct Ownership(Vec<PathBuf>);

impl Ownership {
    /// Returns the marks of these mounts' volumes.
    ///
    /// It forgets each volume that is not among the `existing` ones, since that will be root's
    /// again.
    pub fn of(home: &Home, mounts: &[Mount], existing: &[String]) -> Self {
        let mut marks = Vec::new();
        for mount in mounts {
            let Mount::Volume { name, .. } = mount else {
                continue;
            };
            let mark = home.cache.join("given").join(name);
            if !existing.contains(name) {
                drop(std::fs::remove_file(&mark));
            }
            marks.push(mark);
        }
        Self(marks)
    }

    /// Returns whether the machine's user owns every volume already.
    pub fn is_settled(&self) -> bool {
        self.0.iter().all(|mark| mark.exists())
    }

    /// Notes that a machine has started with the volumes.
    pub fn remember(&self) {
        for mark in self.0.iter().filter(|mark| !mark.exists()) {
            drop(disk::write_quickly(mark, b""));
        }
    }
}
