//! Keeps a live folder and its workspace the same, in both directions.
//!
//! One *cycle* looks at the folders that were touched on either side, and then merges twice. The
//! agent's changes come out as an apply's do, and the person's go in as a sync's do. What cannot
//! cross *waits*: both versions stay where they are, and it is an unapplied change like a copy's.

mod carry;
mod fill;
mod held;
mod scan;
mod shelf;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

pub use shelf::{Shelf, take_shelf};

use super::Sides;
use crate::config::toolchain::TABLE;
use crate::workspace::fs::RelPath;
use crate::workspace::git::refs::{self, Checkout};
use crate::workspace::history::{Effects, OperationKind, Side, SideEffects, Stage, Workspace};
use crate::workspace::review::OtherBranch;
use crate::workspace::store::record::Durability;
use crate::workspace::store::{Delta, Deltas, Version};
use crate::workspace::worktree::{FolderInfo, Walker};

/// What is written with no turn open goes into one entry of the log for this long.
const BACKGROUND_ENTRY: Duration = Duration::from_hours(1);

const NO_ROOM: &str = "it is over 16 GiB, or would fill your disk";

/// What one runner knows of a live folder between cycles. All of it can be found again by a scan.
#[derive(Default)]
pub struct Mirror {
    folder: Watched,
    volume: Watched,
    /// The paths that the machine has mounts on.
    mounted: BTreeSet<RelPath>,
    /// The paths whose versions have not been merged since they changed.
    due: BTreeSet<RelPath>,
    /// The agent's changes among them.
    fresh: Deltas,
    waiting: BTreeMap<RelPath, Wait>,
    /// The files that the agent deleted, and that stay because the person had changed them.
    kept: BTreeSet<RelPath>,
    has_looked: bool,
    has_lost_race: bool,
    /// The workspace as the last cycle left it.
    revision: Option<u64>,
}

/// One side.
#[derive(Default)]
struct Watched {
    walker: Walker,
    /// The changed files that a process has open for writing, and that have not been read.
    open: BTreeSet<RelPath>,
    /// The changed files that have not been read because the host has no room for them.
    unfit: BTreeSet<RelPath>,
    /// When each changed file was written. They cross in that order, which `make` goes by.
    written_at: BTreeMap<RelPath, u64>,
    /// The empty folders that it has gained, and the folders that it has lost.
    made_folders: BTreeSet<RelPath>,
    gone_folders: BTreeSet<RelPath>,
}

/// Why a change does not cross.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Wait {
    /// Both changed the same lines, or something that has none.
    Conflict,
    /// The person's computer runs such a file unasked, so it needs a yes. This says what it is.
    Held(&'static str),
    /// A process has it open for writing.
    Open,
    Failed(String),
}

/// Begins to watch these folders of one side.
pub type Watch<'a> = &'a mut dyn FnMut(Side, &[RelPath]) -> io::Result<()>;

/// What one cycle is to do.
#[derive(Debug, Clone, Copy, Default)]
pub struct Round {
    /// Whether a turn begins or ends here, or a session does. What has failed is then tried again.
    pub is_boundary: bool,
    /// The turn that this is a boundary of.
    pub own_turn: Option<u64>,
    /// Whether only what an agent reads as it starts is looked at: the top, and its dot-folders.
    pub is_shallow: bool,
    /// Whether it goes on although the person's git holds its lock, as that does with an editor
    /// open.
    pub is_impatient: bool,
}

/// How a cycle has ended. Only with `Done` has anything been written.
pub enum Cycled {
    Done,
    /// The person's git is changing their files, and may be about to name another branch.
    GitIsBusy,
    /// The person is on another branch than a running turn.
    Paused(OtherBranch),
    /// The person is on another branch than these changes of the agent's.
    Parted(Vec<RelPath>),
    /// The folder has lost all that it held, as if its disk were gone.
    FolderIsEmpty,
}

impl Mirror {
    pub fn new(mounted: BTreeSet<RelPath>) -> Self {
        Self {
            mounted,
            ..Self::default()
        }
    }

    pub fn walker(&mut self, side: Side) -> &mut Walker {
        &mut self.side(side).walker
    }

    fn side(&mut self, side: Side) -> &mut Watched {
        match side {
            Side::Folder => &mut self.folder,
            Side::Volume => &mut self.volume,
        }
    }

    /// Says whether a cycle would have anything to do.
    pub fn has_news(&self) -> bool {
        self.folder.walker.is_touched() || self.volume.walker.is_touched() || !self.due.is_empty()
    }

    /// Says whether the last cycle found a file changed just as it was about to replace it.
    pub fn has_lost_race(&self) -> bool {
        self.has_lost_race
    }

    /// Lists what does not cross now, each with the reason.
    pub fn waiting(&self) -> BTreeMap<RelPath, Wait> {
        let open = self.volume.open.iter().chain(&self.folder.open);
        let mut all: BTreeMap<_, _> = open.map(|path| (path.clone(), Wait::Open)).collect();
        for (path, why) in &self.volume.walker.unread {
            all.insert(path.clone(), Wait::Failed(why.reason().into()));
        }
        for path in self.volume.unfit.iter().chain(&self.folder.unfit) {
            all.insert(path.clone(), Wait::Failed(NO_ROOM.into()));
        }
        all.extend(self.waiting.clone());
        all
    }

    /// Returns the files whose deletion by the agent was taken back since the last call.
    pub fn take_kept(&mut self) -> BTreeSet<RelPath> {
        std::mem::take(&mut self.kept)
    }

    /// Says whether the end of the machine's processes may let more of the agent's work come out.
    pub fn waits_for_processes(&self) -> bool {
        !self.volume.open.is_empty() || self.waiting.values().any(|wait| *wait == Wait::Open)
    }

    /// Says whether a file at this path is the same on both sides, and would cross if it changed.
    pub fn crosses(
        &self,
        path: &RelPath,
        workspace: &Workspace,
        folder_info: &FolderInfo,
    ) -> io::Result<bool> {
        let mut names = path.bytes().split(|byte| *byte == b'/');
        let is_generated = names.any(|name| TABLE.generated.is_name(name));
        let excluded = [
            &self.mounted,
            &workspace.state.live.bulk,
            &self.folder.walker.dependencies,
            &self.volume.walker.dependencies,
        ];
        let is_excluded = excluded.iter().any(|paths| path.is_within_any(paths))
            || is_generated && workspace.current(path).is_none()
            || folder_info.hides(path);
        let origin = workspace.state.origin.checkout.as_ref();
        let is_in_step = OtherBranch::find(origin, folder_info).is_none()
            && !self.waiting().contains_key(path)
            && workspace.current(path) == workspace.in_folder(path);
        let mut holder = held::Holder::new(folder_info, &self.folder.walker, &self.mounted);
        Ok(!is_excluded && is_in_step && holder.reason(path, None, &workspace.blobs)?.is_none())
    }

    pub fn cycle(
        &mut self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        round: Round,
        watch: Watch,
    ) -> io::Result<Cycled> {
        self.has_lost_race = false;
        let cycled = self.try_cycle(workspace, sides, round, watch);
        let cycled = cycled.and_then(|cycled| workspace.save().map(|()| cycled));
        match cycled {
            Ok(_) => self.revision = Some(workspace.revision()),
            // Some of what was touched has not been looked at.
            Err(_) => *self = Self::new(std::mem::take(&mut self.mounted)),
        }
        cycled
    }

    /// Has the folders around each removed file listed again. An undo removes the folders that it
    /// empties, and their events may not have been heard yet.
    fn touch_around_removals(&mut self, workspace: &Workspace) {
        let due = self.due.iter();
        let removed = due.filter(|path| workspace.in_folder(path).is_none());
        let folders: BTreeSet<_> = removed.flat_map(RelPath::parents).collect();
        for folder in folders {
            self.folder.walker.touch(&folder.parent());
        }
    }

    fn try_cycle(
        &mut self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        mut round: Round,
        watch: Watch,
    ) -> io::Result<Cycled> {
        if workspace.state.stage == Stage::Filling {
            self.fill(workspace, sides, watch)?;
        }
        if self.revision != Some(workspace.revision()) {
            self.waiting.clear();
            self.due.extend(workspace.differences());
            self.touch_around_removals(workspace);
        }
        let other = OtherBranch::find(workspace.state.origin.checkout.as_ref(), sides.folder_info);
        if let Some(other) = &other
            && is_held_by_turn(workspace, round)?
        {
            return Ok(Cycled::Paused(other.clone()));
        }
        // Whoever has ended by now has written nothing that the scan misses.
        let dead_turns = workspace.log().dead_turns(&workspace.stored.name)?;
        round.is_shallow &= other.is_none() && dead_turns.is_empty();
        if !self.scan(workspace, sides, round, watch)? {
            return Ok(Cycled::FolderIsEmpty);
        }
        if !self.due.is_empty() && sides.folder_info.is_being_changed(!round.is_impatient) {
            return Ok(Cycled::GitIsBusy);
        }
        if other.is_some() {
            let undelivered = shelf::undelivered(workspace, sides)?;
            if !undelivered.is_empty() {
                return Ok(Cycled::Parted(undelivered));
            }
        }

        let checkout = sides.folder_info.checkout();
        workspace.state.origin.advance(checkout, false);
        workspace.state.stage = Stage::Ready;
        self.carry(workspace, sides, round)?;
        Ok(Cycled::Done)
    }
}

/// Says whether an agent is in the middle of a turn, other than the one that the round is for.
fn is_held_by_turn(workspace: &Workspace, round: Round) -> io::Result<bool> {
    let log = workspace.log();
    let open = log.open_turns(&workspace.stored.name)?;
    Ok(open.iter().any(|turn| {
        turn.kind == OperationKind::Turn
            && Some(turn.number) != round.own_turn
            && log.is_running(turn.number)
    }))
}

/// Returns the open turn that has most likely made the changes that are found now.
///
/// Turns that share a volume cannot be told apart by their files. So it is the one that began a
/// tool call last and is still in it, or else the one that is ending, or else the newest.
fn likely_turn(workspace: &Workspace, round: Round) -> io::Result<Option<u64>> {
    let log = workspace.log();
    let open = log.open_turns(&workspace.stored.name)?;
    let rank = |number: &u64| {
        let is_own = round.own_turn == Some(*number);
        // A killed turn's last changes are what the first scan after it finds.
        let is_dead = !log.is_running(*number);
        let busy_since = log.busy_since(*number).filter(|_| !is_dead);
        (busy_since, is_own, !is_dead, *number)
    };
    Ok(open.iter().map(|turn| turn.number).max_by_key(rank))
}

/// Returns the operation that gets what is written into the folder now.
fn author(workspace: &Workspace, round: Round) -> io::Result<u64> {
    if let Some(turn) = likely_turn(workspace, round)? {
        return Ok(turn);
    }
    let log = workspace.log();
    let latest = log.latest(|operation| operation.workspace == workspace.stored.name)?;
    let latest = latest.filter(|operation| {
        operation.kind == OperationKind::Background && operation.age() < BACKGROUND_ENTRY
    });
    if let Some(operation) = latest {
        return Ok(operation.number);
    }
    let operation = workspace.stored.operation(OperationKind::Background, None);
    let mut operation = log.append(operation, Durability::Synced)?;
    log.end(&mut operation).map(|()| operation.number)
}

/// Logs as the agent's own what the editor has written for it, over the version `before`.
pub fn note_editors_write(
    workspace: &Workspace,
    path: &RelPath,
    before: Version,
) -> io::Result<()> {
    let after = workspace.in_folder(path);
    if after == before {
        return Ok(());
    }
    let mut effects = Effects {
        checkout: workspace.state.origin.checkout.clone(),
        ..Effects::default()
    };
    let delta = Delta { before, after };
    effects.folder.files.insert(path.clone(), delta);
    workspace.blobs.sync(effects.blob_ids())?;
    let number = author(workspace, Round::default())?;
    let log = workspace.log();
    log.add_effects(number, &effects, &*workspace.blobs)
}

/// Logs what the agent's git has changed in the person's, and notes where that leaves them.
pub fn note_git_work(
    workspace: &mut Workspace,
    sides: &Sides,
    round: Round,
    brought: SideEffects,
) -> io::Result<()> {
    if brought.is_empty() {
        return Ok(());
    }
    let origin = &mut workspace.state.origin;
    if OtherBranch::find(origin.checkout.as_ref(), sides.folder_info).is_none() {
        let checkout = Checkout::of(&refs::after(&sides.folder_info.refs, &brought.refs));
        origin.advance(checkout, false);
    }
    let effects = Effects {
        folder: brought,
        checkout: origin.checkout.clone(),
        ..Effects::default()
    };
    let number = author(workspace, round)?;
    let log = workspace.log();
    log.add_effects(number, &effects, &*workspace.blobs)?;
    workspace.save()
}
