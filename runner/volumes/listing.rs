//! Finds the workspaces that one runner home has on an engine, each in its folder's history.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::Handle;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::task;
use crate::engine::plan::{Role, label};
use crate::engine::{Engine, Owner, Volume};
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
    // The engine checks the format of each volume that it lists. With every role asked for, this
    // one request of a launch's covers the agent's state and home too.
    let mut volumes = engine.volumes(label::ROLE).await?;
    volumes.retain(|volume| volume.label(label::ROLE) == role.name());

    let engine = engine.clone();
    let home = home.clone();
    let near = near.map(Path::to_owned);
    let listed = task::blocking(move || handles_of(volumes, &engine, &home, near.as_deref()));
    listed.await.context(|| CANNOT_LIST)
}

/// Pairs this home's volumes with what their histories store of them, and sorts them.
fn handles_of(
    volumes: Vec<Volume>,
    engine: &Engine,
    home: &Home,
    near: Option<&Path>,
) -> io::Result<Vec<Handle>> {
    let mut known = stored_by_name(home, near)?;
    let mut unknown = Vec::new();
    for volume in &volumes {
        if is_ours(volume, engine.owner(), home) && !known.contains_key(&volume.name) {
            unknown.push(labels_of(volume));
        }
    }
    upgrade::adopt(home, &unknown, near)?;
    if !unknown.is_empty() {
        known = stored_by_name(home, near)?;
    }

    let mut handles = Vec::new();
    for volume in volumes {
        if let Some(stored) = known.remove(&volume.name) {
            handles.push(Handle {
                volume: Some((engine.clone(), volume)),
                ..Handle::without_volume(stored)
            });
        }
    }
    handles.sort_by_cached_key(|handle| {
        let about = handle.stored.about.clone();
        (
            about.agent,
            handle.top().to_owned(),
            about.task,
            handle.stored.idle_time(),
        )
    });
    Ok(handles)
}

/// Returns whether a workspace's volume is this home's.
///
/// One with another id may be another computer's, unless its files are in this home.
fn is_ours(volume: &Volume, owner: &Owner, home: &Home) -> bool {
    let id = volume.label(label::HOME);
    if id == owner.id {
        return true;
    }
    owner.first_release.would_take_for_ours(id) && upgrade::has_files_of(home, &volume.name)
}

/// Gives the histories what earlier releases kept of live folders. It needs no engine.
pub fn upgrade_live(home: &Home, near: Option<&Path>) -> Result<()> {
    upgrade::adopt(home, &[], near).context(|| CANNOT_LIST)
}

/// Reads the workspaces of every history, by the names of their volumes.
fn stored_by_name(
    home: &Home,
    near: Option<&Path>,
) -> io::Result<HashMap<String, StoredWorkspace>> {
    let mut known = HashMap::new();
    for history in History::all(home, near)? {
        for stored in history.workspaces()? {
            known.insert(stored.name.clone(), stored);
        }
    }
    Ok(known)
}

/// Returns what a volume's labels say of its workspace.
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
