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

    /// The set is not removed while the returned lock is held.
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

    /// Keeps machines from taking the set up. `None` if one has.
    pub fn lock_if_idle(home: &Home, key: &str) -> Option<File> {
        lock::try_now(&Self::path(home, key).with_extension("use"))
            .ok()
            .flatten()
    }

    /// Whether every folder that has used it is gone, or has moved on to another version.
    /// A set that none has used yet was brought here for later.
    pub fn is_outlived(home: &Home, wanted: &Wanted) -> bool {
        let uses: Self =
            document::read_or_default(&Self::path(home, &key(wanted))).unwrap_or_default();
        let still_needs = |(folder, was_found): (&PathBuf, &bool)| {
            let is_found = || {
                Scan::of(folder, &home.user)
                    .found
                    .iter()
                    .any(|it| it.wanted == *wanted)
            };
            !matches!(folder.try_exists(), Ok(false)) && (!was_found || is_found())
        };
        !uses.folders.is_empty() && !uses.folders.iter().any(still_needs)
    }

    pub fn forget(home: &Home, key: &str) {
        let _ = std::fs::remove_file(Self::path(home, key));
    }
}
