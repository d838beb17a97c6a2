//! Merges what is due: first the agent's changes out, and then the person's in.

use std::collections::BTreeSet;
use std::io;

use super::held::Holder;
use super::{Mirror, Round, Wait, author, likely_turn};
use crate::workspace::fs::RelPath;
use crate::workspace::history::{Bases, Effects, Pending, Side, Step, Workspace};
use crate::workspace::merge::{self, Merged, Target};
use crate::workspace::ops::Sides;
use crate::workspace::ops::writer::{self, Left};
use crate::workspace::store::{FolderModes, Version};
use crate::workspace::worktree::{Edit, USUAL_FOLDER_MODE};

/// `SQLite` keeps a part of a database in files with these endings. They cross with it or not at
/// all.
const COMPANIONS: [&str; 3] = ["-wal", "-shm", "-journal"];

impl Mirror {
    /// Merges each due path, first into the folder and then into the volume.
    pub(super) fn carry(
        &mut self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        round: Round,
    ) -> io::Result<()> {
        let taken = self.take_due(workspace, round);
        let mut due = self.without_open(taken, workspace, sides)?;
        for torn in due.extract_if(.., |path| is_torn_database(path, workspace)) {
            self.waiting.insert(torn, Wait::Conflict);
        }

        let mut holder = Holder::new(sides.folder_info, &self.folder.walker, &self.mounted);
        let mut steps = Vec::new();
        for path in &due {
            match plan_out(path, workspace, &mut holder)? {
                Plan::Nothing => {}
                Plan::Keep => drop(self.kept.insert(path.clone())),
                Plan::Write(step) => steps.push(step),
                Plan::Wait(wait) => drop(self.waiting.insert(path.clone(), wait)),
            }
        }
        self.write(Side::Folder, steps, workspace, sides, round)?;
        self.log_what_waits(workspace, round)?;

        let mut steps = Vec::new();
        for path in &due {
            steps.extend(plan_in(path, workspace)?);
        }
        self.write(Side::Volume, steps, workspace, sides, round)
    }

    /// Takes the paths that this cycle decides on. They no longer count as waiting.
    fn take_due(&mut self, workspace: &Workspace, round: Round) -> BTreeSet<RelPath> {
        let changed = std::mem::take(&mut self.due);
        let mut due = self.with_database_files(&changed, workspace);
        if round.is_shallow {
            // The agent's changes stay due: what is held cannot be told until the whole folder has
            // been seen.
            let is_agents =
                |path: &RelPath| workspace.current(path) != workspace.bases(path).common;
            self.due = due.extract_if(.., is_agents).collect();
        }
        for path in &due {
            self.waiting.remove(path);
        }
        due
    }

    /// Returns `paths` with the other files of each database among them, since those cross as one.
    fn with_database_files(
        &self,
        paths: &BTreeSet<RelPath>,
        workspace: &Workspace,
    ) -> BTreeSet<RelPath> {
        let databases: BTreeSet<_> = paths.iter().map(main_file).collect();
        let waiting = self
            .waiting
            .keys()
            .filter(|path| databases.contains(&main_file(path)));
        let mut all = paths.clone();
        all.extend(waiting.cloned());
        all.extend(paths.iter().flat_map(|path| family(path, workspace)));
        all
    }

    /// Leaves out the paths that a process has open for writing on either side.
    fn without_open(
        &mut self,
        mut due: BTreeSet<RelPath>,
        workspace: &Workspace,
        sides: &mut Sides,
    ) -> io::Result<BTreeSet<RelPath>> {
        let mut open = BTreeSet::new();
        for side in [Side::Folder, Side::Volume] {
            let watched = self.side(side);
            // The scan has just asked about the files that it read.
            let is_suspect = |path: &&RelPath| {
                workspace.files_of(side).get(path).is_some()
                    && !watched.written_at.contains_key(*path)
            };
            let suspects: Vec<_> = due.iter().filter(is_suspect).cloned().collect();
            open.extend(sides.worktree(side).open_for_writing(&suspects)?);
            open.extend(watched.open.iter().cloned());
        }
        let open: BTreeSet<_> = open.iter().map(main_file).collect();
        for path in due.extract_if(.., |path| open.contains(&main_file(path))) {
            if workspace.current(&path) != workspace.in_folder(&path) {
                self.waiting.insert(path, Wait::Open);
            }
        }
        Ok(due)
    }

    /// Writes to one side, with the folders that the other has gained or lost.
    fn write(
        &mut self,
        target: Side,
        steps: Vec<Step>,
        workspace: &mut Workspace,
        sides: &mut Sides,
        round: Round,
    ) -> io::Result<()> {
        let source = self.side(target.other());
        let written_at = std::mem::take(&mut source.written_at);
        let mut gone = std::mem::take(&mut source.gone_folders);
        // An undo removes files and their folders with no scan seeing them go.
        let removed = steps.iter().filter(|step| step.edit.new.is_none());
        let around = removed.flat_map(|step| step.edit.path.parents());
        gone.extend(around.filter(|folder| !source.walker.has_entered(folder)));
        let mode_of = |folder: RelPath| {
            let mode = source.walker.folder_modes.get(&folder).copied();
            (folder, mode.unwrap_or(USUAL_FOLDER_MODE))
        };
        let mut made: FolderModes = std::mem::take(&mut source.made_folders)
            .into_iter()
            .map(mode_of)
            .collect();
        made.retain(|folder, _| !sides.folder_info.hides(folder));
        let (removals, mut others): (Vec<_>, Vec<_>) =
            steps.into_iter().partition(|step| step.edit.new.is_none());
        others.sort_by_key(|step| written_at.get(&step.edit.path).copied());

        // A file can take the place of a folder only once that has gone.
        self.write_steps(target, removals, workspace, sides, round)?;
        if !made.is_empty() || !gone.is_empty() {
            sides.worktree(target).set_folders(&made, &gone)?;
            let empty = &mut workspace.state.live.empty_folders;
            empty.retain(|folder| !gone.contains(folder));
            empty.extend(made.into_keys());
        }
        self.write_steps(target, others, workspace, sides, round)
    }

    fn write_steps(
        &mut self,
        target: Side,
        steps: Vec<Step>,
        workspace: &mut Workspace,
        sides: &mut Sides,
        round: Round,
    ) -> io::Result<()> {
        if steps.is_empty() {
            return Ok(());
        }
        let modes = self.walker(target.other()).folder_modes.clone();
        let is_out = target == Side::Folder;
        let pending = Pending {
            operation: is_out.then(|| author(workspace, round)).transpose()?,
            steps,
            folder_modes: [(target, modes)].into(),
            checkout: sides.folder_info.checkout(),
            is_mirror: true,
            ..Pending::default()
        };
        let outcome = writer::write(workspace, sides, pending)?;
        for (path, why) in outcome.left {
            if matches!(why, Left::Changed) {
                // The next scan finds what it has become.
                self.walker(target).touch(&path.parent());
                self.has_lost_race = true;
            }
            self.waiting
                .entry(path)
                .or_insert_with(|| Wait::Failed(why.to_string()));
        }
        Ok(())
    }

    /// Gives a turn those of its changes that stay in the workspace, so that its undo has them.
    fn log_what_waits(&mut self, workspace: &Workspace, round: Round) -> io::Result<()> {
        let mut effects = Effects::default();
        effects.volume.files = std::mem::take(&mut self.fresh);
        effects.volume.files.retain(|path, _| {
            matches!(self.waiting.get(path), Some(Wait::Conflict | Wait::Held(_)))
        });
        if !effects.is_empty()
            && let Some(turn) = likely_turn(workspace, round)?
        {
            let log = workspace.log();
            log.add_effects(turn, &effects, &*workspace.blobs)?;
        }
        Ok(())
    }
}

enum Plan {
    Nothing,
    /// The agent has deleted what the person has changed, and gets it back.
    Keep,
    Write(Step),
    Wait(Wait),
}

fn step(side: Side, path: &RelPath, [expected, new, common]: [Version; 3]) -> Step {
    let edit = Edit {
        path: path.clone(),
        expected,
        new,
    };
    Step {
        side,
        edit,
        bases: Some(Bases::both(common)),
    }
}

/// Plans `merge(common, folder, workspace)`.
fn plan_out(path: &RelPath, workspace: &mut Workspace, holder: &mut Holder) -> io::Result<Plan> {
    let common = workspace.bases(path).common;
    let agents = workspace.current(path);
    let persons = workspace.in_folder(path);
    if agents == common {
        return Ok(Plan::Nothing);
    }
    if agents != persons && holder.folder_info.hides(path) {
        return Ok(Plan::Wait(Wait::Failed("its name is hidden".into())));
    }
    let plan = match merge::merge(common, persons, agents, Target::Person, &*workspace.blobs)? {
        Merged::Clean(new) if new == persons => Plan::Nothing,
        Merged::Clean(new) => {
            return Ok(match holder.reason(path, new, &workspace.blobs)? {
                Some(what) => Plan::Wait(Wait::Held(what)),
                None => Plan::Write(step(Side::Folder, path, [persons, new, agents])),
            });
        }
        _ if agents.is_none() => Plan::Keep,
        _ => return Ok(Plan::Wait(Wait::Conflict)),
    };
    workspace.set_bases(path, Bases::both(agents));
    Ok(plan)
}

/// Plans `merge(common, workspace, folder)`. A conflict has been named on the way out.
fn plan_in(path: &RelPath, workspace: &mut Workspace) -> io::Result<Option<Step>> {
    let common = workspace.bases(path).common;
    let agents = workspace.current(path);
    let persons = workspace.in_folder(path);
    if persons == common {
        return Ok(None);
    }
    let merged = merge::merge(common, agents, persons, Target::Agent, &*workspace.blobs)?;
    let Some(mut new) = merged.clean() else {
        return Ok(None);
    };
    if let (Some(new), Some(persons)) = (&mut new, persons) {
        new.mode &= persons.mode | 0o700;
    }
    Ok(Some(step(Side::Volume, path, [agents, new, persons])))
}

/// Returns the database that a file is a part of, or else the file itself.
fn main_file(path: &RelPath) -> RelPath {
    let stem = |ending: &&str| RelPath::parse(path.bytes().strip_suffix(ending.as_bytes())?);
    COMPANIONS
        .iter()
        .find_map(stem)
        .unwrap_or_else(|| path.clone())
}

/// Lists the files of the database that a path is a part of, if that has more than one.
fn family(path: &RelPath, workspace: &Workspace) -> Vec<RelPath> {
    let main = main_file(path);
    let is_known = |path: &RelPath| {
        let versions = [workspace.in_folder(path), workspace.bases(path).common];
        versions.iter().any(Option::is_some) || workspace.current(path).is_some()
    };
    let companion = |ending: &&str| RelPath::parse(&[main.bytes(), ending.as_bytes()].concat());
    let mut members: Vec<_> = COMPANIONS.iter().filter_map(companion).collect();
    members.retain(is_known);
    if members.is_empty() || !is_known(&main) {
        return Vec::new();
    }
    members.push(main);
    members
}

/// Says whether the two sides have changed parts of one database, which no merge may mix.
fn is_torn_database(path: &RelPath, workspace: &Workspace) -> bool {
    let mut members = family(path, workspace);
    members.retain(|member| workspace.current(member) != workspace.in_folder(member));
    let has_changed = |side: Side| {
        let files = workspace.files_of(side);
        // Closing a database removes its companions, which changes no data.
        let is_changed = |member: &RelPath| {
            let version = files.entry(member);
            version.is_some() && version != workspace.bases(member).common
        };
        members.iter().any(is_changed)
    };
    members.contains(path)
        && members.len() > 1
        && has_changed(Side::Folder)
        && has_changed(Side::Volume)
}
