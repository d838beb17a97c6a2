//! Moves what earlier releases stored into the histories, once. Nothing else knows their formats.
//!
//! They kept a copy's files beside one another in `copies/`, named after its volume, and a live
//! folder's in `snapshots/`. Each is read whole before anything is written, and removed last.

mod formats;

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use formats::{Ledger, Turn};

use super::state::{Bases, Pending, Stage, State, Step};
use super::{About, Anchor, Effects, History, Side, StoredWorkspace, Workspace};
use crate::base::home::Home;
use crate::base::lock;
use crate::workspace::fs::{RelPath, UNKNOWN};
use crate::workspace::git::refs::Checkout;
use crate::workspace::git::{Baseline, HOST_REF};
use crate::workspace::store::record::{self, Durability};
use crate::workspace::store::{BlobId, Blobs, Delta, Deltas, Seen, Snapshot};
use crate::workspace::worktree::{self, Edit, FolderInfo, HostWorktree, MAX_BYTES, Purpose};

/// What a copy's volume says of itself.
pub struct VolumeLabels {
    pub name: String,
    pub agent: String,
    pub task: Option<String>,
    pub folder: String,
    pub is_live: bool,
    pub is_untrusted: bool,
}

/// A workspace that has its place in a history, and whose files are still in an earlier format.
struct Waiting {
    stored: StoredWorkspace,
    /// Its old folder of contents and turns.
    snapshots: PathBuf,
}

fn beside(home: &Home, volume: &str, ending: &str) -> PathBuf {
    home.data.join("copies").join(format!("{volume}.{ending}"))
}

/// Says whether an earlier release has left the files of this copy here.
pub fn has_files_of(home: &Home, volume: &str) -> bool {
    ["ledger", "folder"]
        .iter()
        .any(|ending| beside(home, volume, ending).exists())
}

/// Says whether an earlier release has left any copy of this agent's.
pub fn has_copies_of(home: &Home, agent: &str) -> bool {
    let start = format!("acp-runner-copy-{agent}-");
    let names = record::names_in(&home.data.join("copies")).unwrap_or_default();
    names.iter().any(|name| {
        name.starts_with(&start)
            && Path::new(name)
                .extension()
                .is_some_and(|ending| ending == "ledger")
    })
}

/// Gives these volumes, which no history knows, their workspaces, and upgrades all that waits.
///
/// One that cannot be read is left as it is, and [`finish`] says why to whoever opens it.
pub fn adopt(home: &Home, volumes: &[VolumeLabels], near: Option<&Path>) -> io::Result<()> {
    let live = record::names_in(&home.data.join("snapshots"))?;
    let live: Vec<_> = live
        .iter()
        .map(|name| home.data.join("snapshots").join(name))
        .collect();
    if volumes.is_empty() && !live.iter().any(|folder| folder.is_dir()) {
        return Ok(());
    }
    let _only_upgrade = lock::block(&home.data.join("upgrade"))?;
    let mut waiting = Vec::new();
    for volume in volumes {
        waiting.push(place_copy(home, volume, near)?);
    }
    for folder in live {
        waiting.extend(place_live(home, folder)?);
    }
    // An undo goes by the order of a folder's log.
    waiting.sort_by_cached_key(|waiting| formats::last_turn_time(&waiting.snapshots));
    for waiting in waiting {
        if let Err(error) = waiting.upgrade() {
            tracing::debug!("{} stays in its old format: {error}", waiting.stored.name);
        }
    }
    Ok(())
}

/// Upgrades what an earlier release has left of this workspace, or fails with the reason.
pub fn finish(stored: &StoredWorkspace) -> io::Result<()> {
    let home = &stored.history.home;
    let snapshots = if stored.about.is_live && !stored.has_volume() {
        formats::live_folder(home, &stored.about.agent, stored.history.top())
    } else {
        beside(home, &stored.name, "snapshots")
    };
    if !snapshots.exists() && !has_files_of(home, &stored.name) {
        return Ok(());
    }
    let _only_upgrade = lock::block(&home.data.join("upgrade"))?;
    Waiting {
        stored: stored.clone(),
        snapshots,
    }
    .upgrade()
}

fn place_copy(home: &Home, volume: &VolumeLabels, near: Option<&Path>) -> io::Result<Waiting> {
    let snapshots = beside(home, &volume.name, "snapshots");
    for history in History::all(home, near)? {
        if let Some(stored) = history.workspace(&volume.name)? {
            return Ok(Waiting { stored, snapshots });
        }
    }
    let anchor = match record::read_json::<Anchor>(&beside(home, &volume.name, "folder")) {
        Ok(Some(anchor)) if anchor.holds() => anchor,
        Ok(Some(anchor)) => anchor.follow(near).unwrap_or(anchor),
        Ok(None) => Anchor::guess(&volume.folder, &beside(home, &volume.name, "ledger")),
        Err(_) => Anchor::lost(&volume.folder),
    };
    let history = History::anchored(home, anchor)?;
    let about = About {
        agent: volume.agent.clone(),
        task: volume.task.clone(),
        is_live: volume.is_live,
        is_untrusted: volume.is_untrusted,
        ..About::default()
    };
    let stored = StoredWorkspace {
        history,
        name: volume.name.clone(),
        about,
    };
    stored.save_about()?;
    Ok(Waiting { stored, snapshots })
}

fn place_live(home: &Home, snapshots: PathBuf) -> io::Result<Option<Waiting>> {
    let Some((agent, folder)) = formats::live_owner(&snapshots) else {
        return Ok(None);
    };
    let history = History::anchored(home, Anchor::guess(&folder, &snapshots.join("tree")))?;
    Ok(Some(Waiting {
        stored: history.former_live_workspace(&agent)?,
        snapshots,
    }))
}

impl Waiting {
    fn old(&self, ending: &str) -> PathBuf {
        beside(&self.stored.history.home, &self.stored.name, ending)
    }

    fn upgrade(&self) -> io::Result<()> {
        // The state is written last, so with one only the old files remain to be removed.
        if self.stored.about.is_live {
            self.convert_live()?;
        } else if !self.stored.path("state").exists() {
            self.convert()?;
        }
        if self.snapshots.exists() {
            fs::remove_dir_all(&self.snapshots)?;
        }
        record::remove(&self.snapshots.with_added_extension("lock"))?;
        let endings = ["git.json", "history", "turn.lock", "ledger", "folder"];
        endings
            .iter()
            .try_for_each(|ending| record::remove(&self.old(ending)))
    }

    fn convert(&self) -> io::Result<()> {
        record::unless_damaged(record::read_json::<Anchor>(&self.old("folder")))?;
        let ledger = formats::read_ledger(&self.old("ledger"))?;
        let tree = formats::read_tree(&self.snapshots.join("tree"))?;
        let turns = formats::read_turns(&self.snapshots)?;
        let baseline = Baseline::read(&self.old("git.json"))?;

        let mut workspace = Workspace::open(self.stored.clone())?;
        self.take_history(turns, &workspace.blobs)?;
        for (ending, name) in [("git.json", "git.json"), ("history", "shared.json")] {
            if let Some(bytes) = record::read_if_there(&self.old(ending))? {
                record::write(&self.stored.path(name), &bytes, Durability::Synced)?;
            }
        }
        if let Some(tree) = tree {
            workspace.start_from(Snapshot::new(tree.files, &workspace.blobs)?);
            workspace.state.stage = Stage::Ready;
        }
        if let Some(ledger) = ledger {
            take_ledger(&mut workspace, ledger)?;
            let checkout = Checkout::of(&baseline.refs).map(|checkout| Checkout {
                commit: baseline.refs.get(HOST_REF).cloned(),
                ..checkout
            });
            workspace.state.origin.advance(checkout, false);
        }
        self.stored.suspect_changes()?;
        workspace.save()
    }

    /// Takes the turns of a folder that was mounted. One that was killed gets what has changed
    /// since.
    fn convert_live(&self) -> io::Result<()> {
        let tree = formats::read_tree(&self.snapshots.join("tree"))?;
        let turns = formats::read_turns(&self.snapshots)?;
        let history = &self.stored.history;
        let blobs = history.blobs()?;
        self.take_history(turns, &blobs)?;
        let log = history.log();
        let dead_turns = log.dead_turns(&self.stored.name)?;
        let mut effects = Effects::default();
        if let Some(tree) = tree.filter(|_| !dead_turns.is_empty() && !history.is_stray()) {
            effects.folder.files = changes_since(tree, history, &blobs)?;
        }
        for number in dead_turns {
            log.add_effects(number, &effects, &blobs)?;
            log.close(number)?;
        }
        Ok(())
    }

    fn take_contents(&self, blobs: &Blobs) -> io::Result<()> {
        let pack = self.snapshots.join("pack");
        if pack.exists() {
            blobs.link(&pack, None)?;
        }
        let loose = self.snapshots.join("loose");
        for name in record::names_in(&loose)? {
            let mut id = BlobId([0; 32]);
            if hex::decode_to_slice(&name, &mut id.0).is_ok() {
                blobs.link(&loose.join(name), Some(id))?;
            }
        }
        Ok(())
    }

    fn take_history(&self, turns: Vec<Turn>, blobs: &Blobs) -> io::Result<()> {
        self.take_contents(blobs)?;
        let log = self.stored.history.log();
        // An upgrade that was cut short has taken some of them already.
        let mut taken = log.operations()?;
        taken.retain(|operation| operation.workspace == self.stored.name);
        let mut numbers = HashMap::new();
        for Turn {
            mut operation,
            files,
            is_open,
        } in turns
        {
            let old_number = operation.number;
            operation.agent.clone_from(&self.stored.about.agent);
            operation.task.clone_from(&self.stored.about.task);
            operation.workspace.clone_from(&self.stored.name);
            operation.undoes = operation
                .undoes
                .map(|old| numbers.get(&old).copied().unwrap_or(old));
            let twin = taken
                .iter()
                .position(|earlier| earlier.started_at == operation.started_at);
            let number = match twin {
                Some(position) => taken.remove(position).number,
                None => log.append(operation, Durability::Synced)?.number,
            };
            numbers.insert(old_number, number);

            let mut effects = Effects::default();
            effects.side_mut(self.stored.turn_side()).files = files;
            log.add_effects(number, &effects, blobs)?;
            if is_open {
                log.leave_open(number)?;
            }
        }
        Ok(())
    }
}

/// Compares a folder with its last snapshot, but for what that snapshot left out.
fn changes_since(tree: formats::Tree, history: &History, blobs: &Blobs) -> io::Result<Deltas> {
    let folder_info = Rc::new(FolderInfo::read(history.top(), None, &history.home)?);
    let mut folder = HostWorktree::open(folder_info.clone(), &history.home, None)?;
    let known = Snapshot::new(tree.files, blobs)?;
    let purpose = Purpose::Work {
        known: &known,
        named: &[],
        untracked_dependencies: None,
    };
    let mut scan = worktree::scan(&mut folder, &folder_info, purpose)?;
    let mut unseen = tree.left_out;
    unseen.extend(scan.dependencies.into_iter().chain(scan.unread.into_keys()));
    let is_unseen = |path: &RelPath| path.is_within_any(&unseen);
    scan.files.retain(|(path, _)| !is_unseen(path));
    let updates = worktree::updates(
        &mut folder,
        &scan.files,
        &known,
        is_unseen,
        blobs,
        MAX_BYTES,
    )?;
    let delta = |(path, seen): (RelPath, Option<Seen>)| {
        let before = known.entry(&path);
        let after = seen.map(|seen| seen.entry);
        (before != after).then_some((path, Delta { before, after }))
    };
    Ok(updates.files.into_iter().filter_map(delta).collect())
}

fn take_ledger(workspace: &mut Workspace, ledger: Ledger) -> io::Result<()> {
    workspace.start_from(Snapshot::new(ledger.files, &workspace.blobs)?);
    for (path, seen) in ledger.work {
        // What the old limits kept out of the snapshots is read again.
        let is_kept = seen.is_some_and(|seen| workspace.blobs.has(&seen.entry.blob));
        let stamp = |seen: Seen| if is_kept { seen.stamp } else { UNKNOWN };
        workspace.observe(
            &path,
            seen.map(|seen| Seen {
                stamp: stamp(seen),
                ..seen
            }),
        );
    }
    let step = |(path, new)| {
        let merge = ledger.merges.get(&path).copied();
        let [common, expected] = merge.unwrap_or([new, workspace.bases(&path).common]);
        let edit = Edit {
            path,
            expected,
            new,
        };
        Step {
            side: Side::Volume,
            edit,
            bases: Some(Bases::both(common)),
        }
    };
    let steps: Vec<_> = ledger.journal.into_iter().map(step).collect();
    workspace.state = State {
        stage: if ledger.is_filling {
            Stage::Filling
        } else {
            Stage::Ready
        },
        shown: ledger.shown,
        declined: ledger.declined,
        pending: (!steps.is_empty()).then(|| Pending {
            steps,
            ..Pending::default()
        }),
        ..std::mem::take(&mut workspace.state)
    };
    Ok(())
}

#[cfg(test)]
mod tests;
