//! What the person has granted for good: vouched folders and allowed hosts.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::document::{self, Version1};
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::host::HostPattern;
use crate::base::{disk, lock};

pub trait Grants: Default + Serialize + DeserializeOwned {
    const FILE: &str;

    fn read(home: &Home) -> Result<Self> {
        Ok(document::read_or_default(&home.data.join(Self::FILE))?)
    }

    fn edit<T>(home: &Home, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let path = home.data.join(Self::FILE);
        let _lock = lock::block(&path)?;
        let mut grants = Self::read(home)?;
        let outcome = change(&mut grants)?;
        disk::write_json(&path, &grants)?;
        Ok(outcome)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AllowedHosts {
    version: Version1,
    pub hosts: Vec<HostPattern>,
}

impl Grants for AllowedHosts {
    const FILE: &str = "allow.json";
}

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

impl Grants for Trust {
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
