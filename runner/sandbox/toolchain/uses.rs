//! What the host remembers of a set: who has used it, so that `prune` can tell when nobody will.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::document::{self, Version1};
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::{disk, lock};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Uses {
    version: Version1,
    /// Each folder in which it was used, and whether that folder's files called for it.
    pub folders: BTreeMap<PathBuf, bool>,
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
}
