//! The folders that the person trusts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::data_file::DataFile;
use crate::base::document::Version1;
use crate::base::failure::Result;
use crate::base::home::Home;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trust {
    version: Version1,
    pub folders: Vec<TrustedFolder>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrustedFolder {
    /// The folder's path, with its links resolved.
    pub path: PathBuf,
    /// Whether other repositories below it are covered too.
    #[serde(default)]
    pub recursive: bool,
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
}

impl DataFile for Declined {
    const FILE: &str = "declined.json";
}

impl Trust {
    /// `path` must have its links resolved.
    pub fn add(home: &Home, path: &Path, recursive: bool) -> Result<()> {
        Self::edit(home, |trust| {
            trust.folders.retain(|trusted| trusted.path != path);
            trust.folders.push(TrustedFolder { path: path.to_owned(), recursive });
            Ok(())
        })
    }

    /// `folder` must have its links resolved.
    pub fn covers(&self, folder: &Path) -> bool {
        self.folders.iter().filter(|trusted| folder.starts_with(&trusted.path)).any(|trusted| {
            let mut between = folder.ancestors().take_while(|step| *step != trusted.path);
            trusted.recursive || !between.any(|step| step.join(".git").symlink_metadata().is_ok())
        })
    }
}
