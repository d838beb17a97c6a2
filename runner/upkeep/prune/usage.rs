//! Says what one runner home takes of the disk.

use std::collections::BTreeMap;

use super::size::{VOLUMES_PER_MACHINE, sizes};
use crate::base::failure::{Context, Result};
use crate::base::task;
use crate::engine::Volume;
use crate::engine::plan::{Role, label};
use crate::part::Store;
use crate::workspace::history::History;

/// The space that one runner home takes, added up in two ways.
#[derive(Default)]
pub struct Usage {
    /// The bytes of each kind of thing.
    pub kinds: BTreeMap<&'static str, u64>,
    /// The bytes that are kept for each folder, whatever their kind.
    pub folders: BTreeMap<String, u64>,
}

impl Usage {
    /// Measures the home's volumes and its histories.
    pub async fn measure(store: &Store) -> Result<Self> {
        let mut usage = Self::default();
        let mut volumes = store.engine.volumes(label::HOME).await?;
        volumes.retain(|volume| store.engine.owner.owns(volume.label(label::HOME)));
        for batch in volumes.chunks(VOLUMES_PER_MACHINE) {
            let names: Vec<_> = batch.iter().map(|volume| volume.name.clone()).collect();
            let sizes = sizes(store, &names).await?;
            for volume in batch {
                let bytes = sizes.get(&volume.name).copied().unwrap_or_default();
                usage.add(kind_of(volume), volume.label(label::FOLDER), bytes);
            }
        }
        let home = store.home.clone();
        let measured = task::blocking(move || {
            for history in History::all(&home, None)? {
                let folder = history.top().to_string_lossy();
                usage.add("undo", &folder, history.bytes());
            }
            std::io::Result::Ok(usage)
        });
        measured.await.context(|| "cannot read the histories")
    }

    fn add(&mut self, kind: &'static str, folder: &str, bytes: u64) {
        *self.kinds.entry(kind).or_default() += bytes;
        if !folder.is_empty() {
            *self.folders.entry(folder.to_owned()).or_default() += bytes;
        }
    }
}

/// Returns the heading under which a volume is counted.
fn kind_of(volume: &Volume) -> &'static str {
    let is_any = |roles: &[Role]| {
        let own = volume.label(label::ROLE);
        roles.iter().any(|role| role.name() == own)
    };
    if is_any(&[Role::Live]) {
        "live workspaces"
    } else if is_any(&[Role::Copy, Role::History]) {
        "copies and tasks"
    } else if is_any(&[Role::Docker]) {
        "machines' Docker"
    } else if is_any(&[Role::Tools]) {
        "tools"
    } else {
        "agents' state and caches"
    }
}
