//! Shares the history that a folder's copies were made with.
//!
//! It is in a volume that every machine mounts read-only, and that each copy's git borrows from.
//! So a task cannot change another's history. A new copy shares such a volume only while the
//! person's refs still reach all that is in it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;
use serde::{Deserialize, Serialize};

use super::Handle;
use crate::base::document::Version1;
use crate::base::machine_paths::HISTORIES;
use crate::base::{digest, task};
use crate::engine::plan::{Mount, Role, label};
use crate::link::Link;
use crate::workspace::git::{Roots, Snapshot, send_lacking};
use crate::workspace::history::StoredWorkspace;
use crate::workspace::store::record::{self, Durability};

const NOTE: &str = "shared.json";

/// The note beside a copy's state that says what its shared history holds.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Shared {
    version: Version1,
    /// It is the same for the copies that may share a history.
    family: String,
    /// The history is all that these objects reach.
    tips: BTreeSet<String>,
}

impl Shared {
    /// Returns the history of another of the folder's copies if that may be shared, or a new one.
    fn choose(copy: &StoredWorkspace, family: String, roots: &Roots) -> io::Result<Self> {
        let mut others: Vec<_> = copy
            .history
            .workspaces()?
            .iter()
            .filter_map(Self::read)
            .collect();
        others.retain(|other| other.family == family);
        let unreached = roots.unreached(&others.iter().flat_map(Self::ids).collect())?;
        let usable = others
            .into_iter()
            .find(|other| other.ids().is_disjoint(&unreached));
        let tips = roots.tips.iter().map(ToString::to_string).collect();
        Ok(usable.unwrap_or(Self {
            version: Version1,
            family,
            tips,
        }))
    }

    fn read(copy: &StoredWorkspace) -> Option<Self> {
        record::read_json(&copy.path(NOTE)).ok().flatten()
    }

    fn ids(&self) -> BTreeSet<ObjectId> {
        self.tips
            .iter()
            .filter_map(|tip| ObjectId::from_hex(tip.as_bytes()).ok())
            .collect()
    }

    fn volume(&self) -> String {
        format!(
            "acp-runner-history-{}",
            digest::short(self.tips.iter().chain([&self.family]))
        )
    }
}

/// Notes which history a new copy shares, and returns the name of that volume. It blocks.
pub fn choose(copy: &StoredWorkspace, owner: &str, host: &Snapshot) -> io::Result<String> {
    let roots = Roots::of(host);
    let family = digest::short([owner, &copy.history.id(), &roots.bounds()]);
    let shared = Shared::choose(copy, family, &roots)?;
    record::write_json(&copy.path(NOTE), &shared, Durability::Synced)?;
    Ok(shared.volume())
}

impl Handle {
    /// Returns the git directory from which the copy borrows, as its machines have it.
    pub(super) fn shared_directory(&self) -> Option<PathBuf> {
        let (_, volume) = self.volume.as_ref()?;
        Some(Path::new(HISTORIES).join(volume.labels.get(label::HISTORY)?))
    }

    pub(super) fn history_mount(&self, read_only: bool) -> Option<Mount> {
        let (_, volume) = self.volume.as_ref()?;
        let owner = volume.label(label::HOME);
        Some(Mount::Volume {
            name: volume.labels.get(label::HISTORY)?.clone(),
            target: self.shared_directory()?.to_str()?.into(),
            read_only,
            labels: Role::History.labels_for("", owner, volume.label(label::FOLDER)),
        })
    }

    /// Puts into the shared history what it lacks, through a machine that can write it.
    pub(super) async fn fill_shared_history(&self, link: &Link, host: &Snapshot) -> io::Result<()> {
        let (Some(note), Some(directory)) = (Shared::read(&self.stored), self.shared_directory())
        else {
            return Ok(());
        };
        let roots = Roots::of(host);
        let shared = roots.only(note.ids());
        // A first copy that was cut short may be finished much later.
        if !task::blocking(move || roots.unreached(&note.ids()))
            .await?
            .is_empty()
        {
            return Ok(());
        }
        let mut files = link.files().await?;
        // Other tasks may be starting too.
        files.lock(&directory).await?;
        send_lacking(&mut files, &[&directory], host, shared, &self.home().cache).await
    }
}
