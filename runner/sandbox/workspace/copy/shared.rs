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

use super::{CopyStore, PrivateCopy};
use crate::base::document::{self, Version1};
use crate::base::failure::{Context, Result};
use crate::base::machine_paths::HISTORIES;
use crate::base::{digest, disk, task};
use crate::link::Link;
use crate::sandbox::engine::Volume;
use crate::sandbox::plan::{Mount, Role, label};
use crate::sandbox::workspace::git::{Roots, Snapshot};

const ENDING: &str = "history";

/// The note beside a copy's ledger that says what its shared history holds.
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
    /// Returns the history of another copy in `folder` if that may be shared, or else a new one.
    fn choose(folder: &Path, family: String, roots: &Roots) -> io::Result<Self> {
        let files = folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let files = files.filter(|file| file.extension().is_some_and(|ending| ending == ENDING));
        let mut others: Vec<_> = files.filter_map(|file| Self::read(&file)).collect();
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

    fn read(file: &Path) -> Option<Self> {
        document::read_or_default(file).ok().flatten()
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

/// Names the volume of a new copy, and notes which history it shares.
pub async fn new_volume(store: &CopyStore, host: Option<&Snapshot>) -> Result<Volume> {
    // A cluster's volume can be on one node only, and tasks would have to crowd there.
    let Some(host) = host.filter(|_| store.engine.builder().is_some()) else {
        return Ok(store.new_volume(None));
    };
    let roots = Roots::of(host);
    let family = digest::short([store.family(), roots.depth()]);
    let folder = store.home.data.join("copies");
    let shared = task::blocking(move || Shared::choose(&folder, family, &roots)).await;
    let shared = shared.context(|| format!("cannot copy {}", store.folder().display()))?;
    let volume = store.new_volume(Some(&shared.volume()));
    disk::write_json(&store.ledger(&volume.name).with_extension(ENDING), &shared)?;
    Ok(volume)
}

impl PrivateCopy {
    pub(super) fn shared_history(&self) -> Option<(&String, PathBuf)> {
        let name = self.volume.labels.get(label::HISTORY)?;
        Some((name, Path::new(HISTORIES).join(name)))
    }

    pub(super) fn history_mount(&self, read_only: bool) -> Option<Mount> {
        let (name, target) = self.shared_history()?;
        let labels = Role::History.labels_for(
            "",
            self.volume.label(label::HOME),
            self.volume.label(label::FOLDER),
        );
        Some(Mount::Volume {
            name: name.clone(),
            target: target.to_str()?.into(),
            read_only,
            labels,
        })
    }

    /// Puts into the shared history what it lacks, through a machine that can write it.
    pub(super) async fn fill_shared_history(&self, link: &Link, host: &Snapshot) -> io::Result<()> {
        let note = Shared::read(&self.store.ledger(&self.volume.name).with_extension(ENDING));
        let (Some(note), Some((_, directory))) = (note, self.shared_history()) else {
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
        self.send_lacking(&mut files, &[&directory], host, shared)
            .await
    }
}
