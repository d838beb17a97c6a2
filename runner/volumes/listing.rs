//! Finds the workspaces that one runner home has on an engine, each in its folder's history.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::Handle;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::task;
use crate::engine::plan::{Role, label};
use crate::engine::{Engine, Volume};
use crate::workspace::history::upgrade::{self, VolumeLabels};
use crate::workspace::history::{History, StoredWorkspace};

const CANNOT_LIST: &str = "cannot read the histories";

/// Lists the copies, discarded ones too, with the one that was used last first among its namesakes.
///
/// It finds a folder that has moved to `near` or above it. A volume that no history knows is given
/// to its folder's.
pub async fn copies(engine: &Engine, home: &Home, near: Option<&Path>) -> Result<Vec<Handle>> {
    list(engine, home, near, Role::Copy).await
}

/// Lists the live workspaces, as [`copies`] does the copies.
pub async fn live(engine: &Engine, home: &Home, near: Option<&Path>) -> Result<Vec<Handle>> {
    list(engine, home, near, Role::Live).await
}

/// Lists the copies, and then the live workspaces.
pub async fn all(engine: &Engine, home: &Home, near: Option<&Path>) -> Result<Vec<Handle>> {
    let mut all = copies(engine, home, near).await?;
    all.extend(live(engine, home, near).await?);
    Ok(all)
}

async fn list(
    engine: &Engine,
    home: &Home,
    near: Option<&Path>,
    role: Role,
) -> Result<Vec<Handle>> {
    let volumes = engine
        .volumes(&format!("{}={}", label::ROLE, role.name()))
        .await?;
    let engine = engine.clone();
    let home = home.clone();
    let near = near.map(Path::to_owned);
    let list = move || {
        let mut known = stored_by_name(&home, near.as_deref())?;
        let owner = engine.owner();
        // A copy with another id may be another computer's, unless its files are in this home.
        let is_unknown = |volume: &&Volume| {
            let id = volume.label(label::HOME);
            let is_ours =
                id == owner.id || owner.resembles(id) && upgrade::has_files_of(&home, &volume.name);
            is_ours && !known.contains_key(&volume.name)
        };
        let unknown: Vec<_> = volumes.iter().filter(is_unknown).map(labels_of).collect();
        upgrade::adopt(&home, &unknown, near.as_deref())?;
        if !unknown.is_empty() {
            known = stored_by_name(&home, near.as_deref())?;
        }

        let handle = |volume: Volume| {
            let handle = Handle::without_volume(known.remove(&volume.name)?);
            Some(Handle {
                volume: Some((engine.clone(), volume)),
                ..handle
            })
        };
        let mut handles: Vec<_> = volumes.into_iter().filter_map(handle).collect();
        handles.sort_by_cached_key(|handle| {
            let about = handle.stored.about.clone();
            (
                about.agent,
                handle.top().to_owned(),
                about.task,
                handle.stored.idle_time(),
            )
        });
        io::Result::Ok(handles)
    };
    task::blocking(list).await.context(|| CANNOT_LIST)
}

/// Gives the histories what earlier releases kept of live folders. It needs no engine.
pub fn upgrade_live(home: &Home, near: Option<&Path>) -> Result<()> {
    upgrade::adopt(home, &[], near).context(|| CANNOT_LIST)
}

fn stored_by_name(
    home: &Home,
    near: Option<&Path>,
) -> io::Result<HashMap<String, StoredWorkspace>> {
    let mut known = HashMap::new();
    for history in History::all(home, near)? {
        known.extend(
            history
                .workspaces()?
                .into_iter()
                .map(|stored| (stored.name.clone(), stored)),
        );
    }
    Ok(known)
}

pub(super) fn labels_of(volume: &Volume) -> VolumeLabels {
    VolumeLabels {
        name: volume.name.clone(),
        agent: volume.label(label::RECORD).to_owned(),
        task: volume.task().map(str::to_owned),
        folder: volume.label(label::FOLDER).to_owned(),
        is_live: volume.label(label::ROLE) == Role::Live.name(),
        is_untrusted: !volume.label(label::UNTRUSTED).is_empty(),
    }
}
