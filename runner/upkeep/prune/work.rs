//! Which copies and histories go. A plain prune takes only what can be made again.

use std::collections::{HashMap, HashSet};
use std::io;

use super::{IdleVolumes, Scan, Scope, Target};
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::engine::plan::{Role, label};
use crate::engine::{Engine, Volume};
use crate::volumes::Handle;
use crate::workspace::history::{History, RETENTION, Stage, StoredWorkspace};

const SECONDS_PER_DAY: u64 = 24 * 60 * 60;
const RETENTION_DAYS: u64 = RETENTION.as_secs() / SECONDS_PER_DAY;

impl Scan {
    /// Names the copies that have this home's path and uid, and that no history here knows.
    pub(super) fn note_foreign_copies(
        &mut self,
        engine: &Engine,
        volumes: &[Volume],
        ours: &[Handle],
    ) {
        let first_release = &engine.owner().first_release;
        for volume in volumes {
            let is_copy = volume.label(label::ROLE) == Role::Copy.name();
            let is_known = ours.iter().any(|copy| copy.stored.name == volume.name);
            let may_be_ours = first_release.would_take_for_ours(volume.label(label::HOME));
            if is_copy && !is_known && may_be_ours {
                let agent = volume.label(label::RECORD);
                self.kept.push(format!(
                    "the copy of {agent} in {}, which has no history here and may be another \
                     computer's: if it is yours, run `acp-runner diff {agent} --from {}` in its \
                     folder",
                    volume.label(label::FOLDER),
                    volume.name
                ));
            }
        }
    }

    /// Adds the workspaces that can go. Returns whether each one stays, by the name of its volume.
    pub(super) async fn add_copies(
        &mut self,
        copies: Vec<Handle>,
        reach: Scope,
        idle: &IdleVolumes,
    ) -> HashMap<String, bool> {
        let mut staying = HashMap::new();
        for copy in copies {
            let volume = copy.stored.name.clone();
            let reason = if idle.contains_key(&volume) {
                reason_to_keep(&copy, reach).await
            } else {
                Some(": a machine is using it".to_owned())
            };
            staying.insert(volume.clone(), reason.is_some());
            if let Some(reason) = reason {
                self.kept.push(format!("{}{reason}", copy.title()));
                continue;
            }
            let name = format!("{} in {}", copy.arguments(), copy.top().display());
            let may_hold_work = reach.work || !copy.is_active();
            let role = if copy.is_live() {
                Role::Live
            } else {
                Role::Copy
            };
            let target = Target::Copy {
                copy: copy.into(),
                volumes: vec![volume],
                may_hold_work,
            };
            self.add(role.name(), name, None, target);
        }
        staying
    }

    /// Adds the histories that no workspace needs.
    ///
    /// A history may hold the only trace of an edit that an agent overwrote.
    pub(super) fn add_histories(
        &mut self,
        home: &Home,
        reach: Scope,
        staying: &HashMap<String, bool>,
    ) -> Result<()> {
        for history in History::all(home, None).context(|| "cannot read the histories")? {
            let name = history.top().display().to_string();
            let read = || io::Result::Ok((history.workspaces()?, history.log().operations()?));
            let (workspaces, operations) = match read() {
                Ok(read) => read,
                Err(error) => {
                    self.kept.push(format!("the history of {name}: {error}"));
                    continue;
                }
            };
            // A copy whose volume is not here may be on another engine.
            let is_needed = |stored: &StoredWorkspace| match staying.get(&stored.name) {
                Some(stays) => *stays,
                None => stored.has_volume() && !reach.work && !is_unmade(stored),
            };
            let is_recent = operations
                .last()
                .is_some_and(|last| last.age() <= RETENTION);
            let is_empty = workspaces.is_empty() && operations.is_empty();
            if workspaces.iter().any(is_needed) || (is_empty && !history.is_stray()) {
                continue;
            }
            if is_recent && !reach.work {
                self.kept.push(format!(
                    "the history of {name}, for undo: --work removes it"
                ));
                continue;
            }
            let bytes = Some(history.bytes());
            let copies = workspaces
                .into_iter()
                .filter(StoredWorkspace::has_volume)
                .map(|stored| stored.name);
            let lost = copies.filter(|name| !staying.contains_key(name)).collect();
            let target = Target::History(history, lost);
            self.add("history", name, bytes, target);
        }
        Ok(())
    }
}

/// Returns the end of a sentence on why an idle copy stays, if it does.
async fn reason_to_keep(copy: &Handle, reach: Scope) -> Option<String> {
    if reach.work {
        return None;
    }
    let is_recent = copy.stored.idle_time() <= RETENTION;
    let discard = format!("acp-runner discard {}", copy.arguments());
    if !copy.is_active() {
        let reason = format!(", which was discarded, for undo: `{discard} --purge` removes it");
        return is_recent.then_some(reason);
    }
    if let Some(work) = copy.work().await {
        return Some(format!(", which holds {work}: --work removes it"));
    }
    if copy.task().is_some() {
        return Some(format!(": `{discard}` removes it"));
    }
    // All of a live workspace can be made again, and its turns can be undone without it.
    let is_dispensable = copy.is_live() && (reach.all || copy.is_stray());
    if is_dispensable || !is_recent {
        return None;
    }
    Some(format!(
        ", which was used in the last {RETENTION_DAYS} days: --work removes it"
    ))
}

/// Returns whether a copy's making was given up before it had a volume.
fn is_unmade(stored: &StoredWorkspace) -> bool {
    stored.idle_time() > RETENTION
        && stored
            .read_state()
            .is_ok_and(|state| state.stage == Stage::Filling)
}

/// Removes a copy. Returns false if it has come into use, or has gained work that is to be kept.
pub(super) async fn remove_copy(copy: &Handle, may_hold_work: bool) -> Result<bool> {
    // Measuring takes long enough for a turn to have run. No machine starts under the lock, so a
    // copy that is idle first cannot change between the check and its end.
    let copy = copy.hold().await?;
    if copy.require_idle().await.is_err() {
        return Ok(false);
    }
    if !may_hold_work && copy.work().await.is_some() {
        return Ok(false);
    }
    Ok(copy.remove().await.is_ok())
}

/// Removes a history, with the `lost` copies that the scan found no volume of. Returns false if
/// it has come into use.
pub(super) fn remove_history(history: &History, lost: &HashSet<String>) -> Result<bool> {
    let remove = || {
        for stored in history.workspaces()? {
            if lost.contains(&stored.name) {
                stored.forget_volume()?;
            }
        }
        history.remove()
    };
    remove().context(|| format!("cannot remove the history of {}", history.top().display()))
}
