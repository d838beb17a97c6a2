//! The folders that the person trusts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::data_file::DataFile;
use crate::base::disk;
use crate::base::document::Version1;
use crate::base::failure::Result;
use crate::base::home::Home;

/// The content of `trust.json`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trust {
    version: Version1,
    pub folders: Vec<TrustedFolder>,
}

/// One folder that the person trusts.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrustedFolder {
    /// The folder's path, with its links resolved.
    pub path: PathBuf,
    /// Whether other repositories below it are covered too.
    #[serde(default)]
    pub recursive: bool,
    /// When the folder was made. Unlike an inode, that outlasts a new mount of any disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    birth: Option<Duration>,
}

impl TrustedFolder {
    /// Returns whether another folder has taken its path, as a stranger's clone may.
    pub fn is_replaced(&self) -> bool {
        match (self.birth, birth_of(&self.path)) {
            (Some(then), Some(now)) => then != now,
            _ => false,
        }
    }

    /// Returns whether its trust extends to `folder`.
    fn covers(&self, folder: &Path) -> bool {
        if !folder.starts_with(&self.path) || self.is_replaced() {
            return false;
        }
        let is_repository = |step: &Path| step.join(".git").symlink_metadata().is_ok();
        let mut between = folder.ancestors().take_while(|step| *step != self.path);
        self.recursive || !between.any(is_repository)
    }
}

/// Returns when a folder was made, if its disk knows.
pub(super) fn birth_of(folder: &Path) -> Option<Duration> {
    disk::since_1970(folder.metadata().ok()?.created())
}

impl DataFile for Trust {
    const FILE: &str = "trust.json";
}

/// The folders that the person has said they do not trust, and is not asked about again.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declined {
    version: Version1,
    pub folders: BTreeSet<String>,
    /// The folders in which they did not want package downloads to be open from the start.
    pub packages: BTreeSet<String>,
}

impl DataFile for Declined {
    const FILE: &str = "declined.json";
}

impl Trust {
    /// Trusts a folder. `path` must have its links resolved.
    pub fn add(home: &Home, path: &Path, recursive: bool) -> Result<()> {
        Self::edit(home, |trust| {
            trust.folders.retain(|trusted| trusted.path != path);
            let birth = birth_of(path);
            trust.folders.push(TrustedFolder {
                path: path.to_owned(),
                recursive,
                birth,
            });
            Ok(())
        })
    }

    /// Returns whether a folder is trusted, itself or through one above it. `folder` must have its
    /// links resolved.
    pub fn covers(&self, folder: &Path) -> bool {
        self.folders.iter().any(|trusted| trusted.covers(folder))
    }
}
