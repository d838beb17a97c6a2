//! Toolchains: packages of conda-forge or Debian, installed once into a store that machines read.
//!
//! Each runner home has one store, a volume. A *set* is a folder in it, with one tool at one
//! version. It counts only once it has its description, which is written last.

mod choice;
mod install;
pub mod store;
mod uses;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

pub use choice::{Choice, Chosen, Origin};
pub use install::Installer;
use serde::Deserialize;
pub use uses::Uses;

use crate::base::digest;
use crate::base::document::Version1;
use crate::base::machine_paths::TOOLS;
use crate::config::toolchain::{Version, Wanted};
use crate::engine::Owner;
use crate::engine::plan::{Mount, Role};
use crate::link::Files;
use crate::part::base;

const DESCRIPTION: &str = ".acp-runner.json";
const MAX_DESCRIPTION: u64 = 1 << 20;
/// How many digits of its recipe's digest a set's key has.
const KEY_DIGITS: usize = 8;

/// A set's description, as `install.sh` has written it.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installed {
    #[serde(rename = "version")]
    _version: Version1,
    pub wanted: Wanted,
    /// The version that was installed.
    pub release: String,
    pub bytes: u64,
    /// The commands of the tool's own package.
    pub commands: Vec<String>,
    /// The commands of the packages that it needs.
    pub more_commands: Vec<String>,
    /// Every package in it.
    #[serde(default)]
    pub packages: Vec<String>,
    /// What the packages' activation scripts set. `PATH` has the set's own folders alone.
    pub env: BTreeMap<String, String>,
}

/// Returns the name of a set's folder, which changes with the way in which the set is made.
pub fn key(wanted: &Wanted) -> String {
    let digest = digest::short([wanted.to_string(), recipe(wanted)]);
    let title = wanted.title().replace(' ', "-");
    format!("{title}-{}", &digest[..KEY_DIGITS])
}

/// Returns all that the table says of how to make the set, as text for a digest.
fn recipe(wanted: &Wanted) -> String {
    let Some(tool) = wanted.tool() else {
        return String::new();
    };
    let mut recipe = format!(
        "{:?}{}{}{:?}",
        tool.packages, tool.alone, tool.finish, tool.shows
    );
    // Debian's packages come without what the base image has.
    if tool.debian {
        recipe.push_str(&base::tag());
    }
    recipe
}

/// Returns the set's folder in a machine.
pub fn prefix(key: &str) -> String {
    format!("{TOOLS}/{key}")
}

/// Returns the name of the volume that is a runner home's store.
pub fn volume(owner: &Owner) -> String {
    format!("acp-runner-tools-{}", digest::short([&owner.id]))
}

/// Returns the mount that gives a machine the store.
pub fn mount(owner: &Owner, read_only: bool) -> Mount {
    let labels = Role::Tools.labels_for("", &owner.id, "");
    Mount::Volume {
        name: volume(owner),
        target: TOOLS.into(),
        read_only,
        labels,
    }
}

impl Installed {
    /// Reads a set's description in a machine. A set that is not complete has none.
    pub async fn read(files: &mut Files, key: &str) -> io::Result<Option<Self>> {
        let path = Path::new(&prefix(key)).join(DESCRIPTION);
        match files.read(&path, MAX_DESCRIPTION).await? {
            Some(bytes) => Ok(Some(serde_json::from_slice(&bytes)?)),
            None => Ok(None),
        }
    }

    /// Returns sentences on how it differs from what was asked for, if it does.
    pub fn differences(&self) -> Option<String> {
        let title = self.wanted.title();
        let mut sentences = Vec::new();
        if let Some(asked) = &self.wanted.version
            && let Some((release, _)) = Version::first_in(&self.release)
            && !release.starts_with(asked)
        {
            sentences.push(format!(
                "conda-forge has no {title}, so {release}, the nearest, is used."
            ));
        }
        for extra in &self.wanted.extras {
            if !self.packages.contains(extra) {
                sentences.push(format!(
                    "conda-forge has no {extra} for {title}, so that is missing."
                ));
            }
        }
        if sentences.is_empty() {
            return None;
        }
        Some(sentences.join(" "))
    }
}
