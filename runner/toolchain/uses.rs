//! What the host remembers of a set: who has used it, so that `prune` can tell when nobody will.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::key;
use crate::base::document::{self, Version1};
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::{disk, lock};
use crate::config::toolchain::{Scan, Wanted};

/// The record of the folders that have used one set.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Uses {
    version: Version1,
    /// Each folder in which it was used, and whether that folder's files called for it.
    folders: BTreeMap<PathBuf, bool>,
}

impl Uses {
    fn path(home: &Home, key: &str) -> PathBuf {
        home.data.join(format!("tools/{key}.json"))
    }

    /// Records that `folder` uses the set, which is not removed while the returned lock is held.
    pub fn note(home: &Home, key: &str, folder: &Path, is_found: bool) -> Result<File> {
        let path = Self::path(home, key);
        let in_use = lock::share(&path.with_extension("use"))?;
        let _writing = lock::block(&path)?;
        let mut uses: Self = document::read_or_default(&path)?;
        if uses.folders.insert(folder.to_owned(), is_found) != Some(is_found) {
            disk::write_json(&path, &uses)?;
        }
        Ok(in_use)
    }

    /// Returns a lock that keeps machines from using the set, or `None` if one is using it.
    pub fn lock_if_idle(home: &Home, key: &str) -> Option<File> {
        let path = Self::path(home, key).with_extension("use");
        lock::try_now(&path).ok().flatten()
    }

    /// Returns whether every folder that has used the set is gone, or now calls for another.
    ///
    /// A set that none has used yet was brought here for later, and is not outlived.
    pub fn is_outlived(home: &Home, wanted: &Wanted) -> bool {
        let path = Self::path(home, &key(wanted));
        let uses: Self = document::read_or_default(&path).unwrap_or_default();
        let still_needs = |(folder, was_found): (&PathBuf, &bool)| {
            if matches!(folder.try_exists(), Ok(false)) {
                return false;
            }
            if !was_found {
                return true;
            }
            let scan = Scan::of(folder, &home.user);
            scan.found.iter().any(|found| found.wanted == *wanted)
        };
        !uses.folders.is_empty() && !uses.folders.iter().any(still_needs)
    }

    /// Removes the set's record.
    pub fn forget(home: &Home, key: &str) {
        let _ = std::fs::remove_file(Self::path(home, key));
    }
}
