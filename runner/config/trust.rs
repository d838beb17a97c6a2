//! The folders that the person trusts.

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
    pub folders: Vec<Vouched>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vouched {
    /// With its links resolved.
    pub path: PathBuf,
    /// Whether other repositories below it are covered too.
    #[serde(default)]
    pub recursive: bool,
}

impl DataFile for Trust {
    const FILE: &str = "trust.json";
}

impl Trust {
    /// `path` must have its links resolved.
    pub fn vouch(home: &Home, path: &Path, recursive: bool) -> Result<()> {
        Self::edit(home, |trust| {
            trust.folders.retain(|vouched| vouched.path != path);
            trust.folders.push(Vouched { path: path.to_owned(), recursive });
            Ok(())
        })
    }

    /// `folder` must have its links resolved.
    pub fn covers(&self, folder: &Path) -> bool {
        self.folders.iter().filter(|vouched| folder.starts_with(&vouched.path)).any(|vouched| {
            let mut between = folder.ancestors().take_while(|step| *step != vouched.path);
            vouched.recursive || !between.any(|step| step.join(".git").symlink_metadata().is_ok())
        })
    }
}
