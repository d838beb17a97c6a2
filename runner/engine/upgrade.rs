//! Finds the volumes that the first release made. No other module knows how it labelled them.
//!
//! That release told runner homes apart on Docker by their path and uid alone, which two computers
//! may have in common. Today's id starts with that one, and its rest is random. An engine cannot
//! rename or relabel a volume, so those volumes are used under their old names for good.

use serde::{Deserialize, Serialize};

use crate::base::data_file::DataFile;
use crate::base::document::Version1;
use crate::base::failure::Result;
use crate::base::home::Home;

/// What the first release wrote in the data folder.
const TRACES: [&str; 11] = [
    "allow.json",
    "chats.json",
    "checksums.json",
    "copies",
    "identity.json",
    "locks",
    "logs",
    "serve",
    "transcripts",
    "trust.json",
    "vault.json",
];

/// What the first release knew of one runner home.
#[derive(Debug, Clone)]
pub struct FirstRelease {
    /// The id with which it labelled and named the home's volumes.
    home_id: String,
    /// Whether it ran in this home, so that the volumes with that id are this home's own.
    has_used_home: bool,
}

/// The stored answer of [`has_used`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Origin {
    version: Version1,
    inherits: Option<bool>,
}

impl DataFile for Origin {
    const FILE: &str = "origin.json";
}

impl FirstRelease {
    pub(super) fn on_docker(home: &Home) -> Result<Self> {
        Ok(Self {
            has_used_home: has_used(home)?,
            home_id: home.id(),
        })
    }

    /// Describes a home on a cluster, where its id has always been the same.
    pub(super) fn on_cluster(home_id: String) -> Self {
        Self {
            home_id,
            has_used_home: false,
        }
    }

    /// Returns whether it may have left volumes that this home still uses.
    pub fn may_have_left_volumes(&self) -> bool {
        self.has_used_home
    }

    /// Returns whether it made for this home a volume that is labelled with `id`.
    pub(super) fn made_for_this_home(&self, id: &str) -> bool {
        self.has_used_home && id == self.home_id
    }

    /// Returns the name of the volume that it left for this home, if that is among `existing`.
    ///
    /// `name_for` makes the volume's name from a home's id.
    pub fn left_volume(
        &self,
        name_for: impl Fn(&str) -> String,
        existing: &[String],
    ) -> Option<String> {
        if !self.has_used_home {
            return None;
        }
        let name = name_for(&self.home_id);
        existing.contains(&name).then_some(name)
    }

    /// Returns whether it would have taken the home with this `id` for ours.
    ///
    /// Such a home has our path and uid. It is this one, or one on another computer.
    pub fn would_take_for_ours(&self, id: &str) -> bool {
        id.starts_with(&self.home_id)
    }
}

/// Returns whether the first release has used this home, and stores the answer.
///
/// The first call must come before the runner writes anything else, which would look like that
/// release's work.
pub(super) fn has_used(home: &Home) -> Result<bool> {
    if let Some(answer) = Origin::read(home)?.inherits {
        return Ok(answer);
    }
    Origin::edit(home, |origin| {
        let answer = origin.inherits.get_or_insert_with(|| has_traces(home));
        Ok(*answer)
    })
}

fn has_traces(home: &Home) -> bool {
    home.cache.exists() || TRACES.iter().any(|name| home.data.join(name).exists())
}
