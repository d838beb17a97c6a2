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

/// What `install.sh` has written of a set.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Installed {
    #[serde(rename = "version")]
    _version: Version1,
    pub wanted: Wanted,
    /// The version that was installed.
    pub release: String,
    pub bytes: u64,
    /// Those of the tool's own package, and those of the packages that it needs.
    pub commands: Vec<String>,
    pub more_commands: Vec<String>,
    /// Every package in it.
    #[serde(default)]
    pub packages: Vec<String>,
    /// What the packages' activation scripts set. `PATH` has the set's own folders alone.
    pub env: BTreeMap<String, String>,
}

/// The name of a set's folder. It changes with the way in which the set is made.
pub fn key(wanted: &Wanted) -> String {
    let recipe = wanted.tool().map(|tool| {
        // Debian's packages come without what the base image has.
        let base = tool.debian.then(base::tag).unwrap_or_default();
        format!(
            "{:?}{}{}{:?}{base}",
            tool.packages, tool.alone, tool.finish, tool.shows
        )
    });
    let digest = digest::short([wanted.to_string(), recipe.unwrap_or_default()]);
    format!("{}-{}", wanted.title().replace(' ', "-"), &digest[..8])
}

pub fn prefix(key: &str) -> String {
    format!("{TOOLS}/{key}")
}

pub fn volume(owner: &Owner) -> String {
    format!("acp-runner-tools-{}", digest::short([&owner.id]))
}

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
    pub async fn read(files: &mut Files, key: &str) -> io::Result<Option<Self>> {
        let path = Path::new(&prefix(key)).join(DESCRIPTION);
        let found = files.read(&path, MAX_DESCRIPTION).await?;
        found
            .map(|bytes| Ok(serde_json::from_slice(&bytes)?))
            .transpose()
    }

    /// Returns sentences on how it differs from what was asked for, if it does.
    pub fn compromise(&self) -> Option<String> {
        let lacking = self
            .wanted
            .extras
            .iter()
            .filter(|extra| !self.packages.contains(extra));
        let title = self.wanted.title();
        let lacks = lacking
            .map(|extra| format!("conda-forge has no {extra} for {title}, so that is missing."));
        let sentences: Vec<_> = self.other_version().into_iter().chain(lacks).collect();
        (!sentences.is_empty()).then(|| sentences.join(" "))
    }

    fn other_version(&self) -> Option<String> {
        let (asked, (release, _)) = (
            self.wanted.version.as_ref()?,
            Version::first_in(&self.release)?,
        );
        (!release.starts_with(asked)).then(|| {
            format!(
                "conda-forge has no {}, so {release}, the nearest, is used.",
                self.wanted.title()
            )
        })
    }
}
