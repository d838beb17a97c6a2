//! Brings the person's edits into a copy: `merge(common, workspace, folder)`.
//!
//! The default copy does so before each turn, and leaves a conflict for the apply. A task does so
//! only at an update, where a conflict gets markers.

use std::collections::BTreeSet;
use std::io;

use super::writer::{self, Left};
use super::{Notice, Sides, advance, observe, source};
use crate::workspace::fs::{RelPath, UNKNOWN};
use crate::workspace::history::{
    Bases, Operation, OperationKind, Pending, Side, Stage, Step, Workspace,
};
use crate::workspace::merge::{self, Merged, Target};
use crate::workspace::review::OtherBranch;
use crate::workspace::store::record::Durability;
use crate::workspace::store::{Entry, Overlay, Seen, Snapshot, Version};
use crate::workspace::worktree::{Edit, Found, Probe, Scan};

/// What an update has done.
#[derive(Default)]
pub struct Updated {
    /// The files that it changed in the workspace.
    pub files: Vec<Edit>,
    /// Those among them that now have the markers of a conflict.
    pub marked: Vec<RelPath>,
    /// The person's changes that did not go in.
    pub left: Vec<(RelPath, Left)>,
    pub notices: Vec<Notice>,
    /// Its number in the log, once it has changed anything.
    operation: Option<u64>,
}

/// Makes the copy ready for a turn. `scan` is the folder's [`source::scan_folder`].
pub fn sync(
    workspace: &mut Workspace,
    sides: &mut Sides,
    mut scan: Scan,
) -> io::Result<Vec<Notice>> {
    let mut notices = withheld(&scan);
    if workspace.state.stage == Stage::Filling {
        sides.git.send_ahead()?;
        let files = source::fill(sides, &scan, &workspace.stored.history, &workspace.blobs)?;
        workspace.start_from(files);
        workspace
            .state
            .findings
            .folder_modes
            .clone_from(&scan.folder_modes);
        notices.extend(advance::advance(workspace, sides, scan)?);
        workspace.state.stage = Stage::Ready;
        return workspace.save().map(|()| notices);
    }

    let mut edits = persons_edits(workspace, sides, &mut scan, &mut notices)?;
    let other_branch =
        OtherBranch::find(workspace.state.origin.checkout.as_ref(), sides.folder_info);
    let is_lacking = |path: &RelPath| edits.get(path) != Some(&workspace.current(path));
    let held_back = other_branch.filter(|_| workspace.unapplied().any(is_lacking));
    if workspace.is_task() {
        // A file that has just been let in is the one thing that a task gets unasked.
        let is_let_in = |path: &RelPath| {
            scan.included.contains(path) && !workspace.state.included.contains(path)
        };
        let let_in: Overlay = edits.extract_if(.., |path, _| is_let_in(path)).collect();
        if !edits.is_empty() || workspace.state.origin.checkout != sides.folder_info.checkout() {
            notices.push(Notice::MovedOn { files: edits.len() });
        }
        workspace.state.included.extend(let_in.keys().cloned());
        bring_in(workspace, sides, &scan, &let_in, None)?;
    } else if let Some(other) = held_back {
        notices.push(Notice::StaysOnBranch(other));
    } else {
        notices.extend(drop_applied(workspace, sides, &scan, &mut edits)?);
        bring_in(workspace, sides, &scan, &edits, None)?;
        notices.extend(advance::advance(workspace, sides, scan)?);
    }
    workspace.save().map(|()| notices)
}

/// Merges the folder as it is now into the workspace, whatever branch it is on.
pub fn update(
    workspace: &mut Workspace,
    sides: &mut Sides,
    session: Option<&str>,
) -> io::Result<Updated> {
    observe::refresh_if_stale(workspace, sides)?;
    let home = &workspace.stored.history.home;
    let mut scan = source::scan_folder(sides.folder, sides.folder_info, home)?;
    if workspace.state.stage == Stage::Filling {
        return Ok(Updated {
            notices: sync(workspace, sides, scan)?,
            ..Updated::default()
        });
    }
    let mut notices = withheld(&scan);
    let edits = persons_edits(workspace, sides, &mut scan, &mut notices)?;
    let operation = workspace.stored.operation(OperationKind::Update, session);
    let updated = bring_in(workspace, sides, &scan, &edits, Some(operation.clone()))?;
    let (sentences, effects) = advance::recorded(workspace, sides, scan)?;
    notices.extend(sentences);
    if !effects.is_empty() {
        let log = workspace.log();
        let number = if let Some(number) = updated.operation {
            number
        } else {
            let mut logged = log.append(operation, Durability::Synced)?;
            log.end(&mut logged).map(|()| logged.number)?
        };
        log.add_effects(number, &effects, &*workspace.blobs)?;
    }
    workspace.state.shown.clear();
    workspace.save().map(|()| Updated { notices, ..updated })
}

/// Brings in, as an operation that can be undone, those of the `edits` that drop applied work.
fn drop_applied(
    workspace: &mut Workspace,
    sides: &mut Sides,
    scan: &Scan,
    edits: &mut Overlay,
) -> io::Result<Option<Notice>> {
    let mut dropping = Overlay::new();
    for (path, &persons) in &*edits {
        let common = workspace.bases(path).common;
        let fits = || merge::try_merge(common, workspace.current(path), persons, &*workspace.blobs);
        if fits()?.is_some() && workspace.counts_from(path, persons)? != common {
            dropping.insert(path.clone(), persons);
        }
    }
    edits.retain(|path, _| !dropping.contains_key(path));
    let paths = dropping.keys().cloned().collect();
    let operation = workspace.stored.operation(OperationKind::Update, None);
    let logged = bring_in(workspace, sides, scan, &dropping, Some(operation))?.operation;
    // On another branch the work is not lost, only elsewhere.
    let has_switched =
        OtherBranch::find(workspace.state.origin.checkout.as_ref(), sides.folder_info);
    let logged = logged.filter(|_| has_switched.is_none());
    Ok(logged.map(|operation| Notice::Dropped { paths, operation }))
}

fn withheld(scan: &Scan) -> Vec<Notice> {
    let paths = &scan.left_out.withheld;
    Vec::from_iter((!paths.is_empty()).then(|| Notice::Withheld(paths.clone())))
}

/// Gives a copy of which nothing is known its bases. Nothing is deleted on either side, and a file
/// that differs is a conflict.
pub(super) fn compare_afresh(workspace: &mut Workspace, sides: &mut Sides) -> io::Result<()> {
    let history = workspace.stored.history.clone();
    let mut scan = source::scan_folder(sides.folder, sides.folder_info, &history.home)?;
    let folder = source::snapshot(sides.folder, &mut scan, &history, &workspace.blobs)?;
    workspace.state.untracked_dependencies = scan.dependencies;
    workspace.start_from(Snapshot::default());
    // These are followed even where the copy ignores them.
    for (path, seen) in folder.iter() {
        workspace.observe(
            path,
            Some(Seen {
                stamp: UNKNOWN,
                ..seen
            }),
        );
    }
    observe::refresh(workspace, sides)?;
    for (path, seen) in folder.iter() {
        let base = match workspace.current(path) {
            Some(own) if own != seen.entry => Some(Entry::UNKNOWN),
            own => own,
        };
        workspace.set_bases(path, Bases::both(base));
    }
    workspace
        .state
        .origin
        .advance(sides.folder_info.checkout(), false);
    workspace.state.stage = Stage::Ready;
    workspace.save()
}

/// Lists the paths at which the folder differs from what it had in common with the workspace.
fn persons_edits(
    workspace: &mut Workspace,
    sides: &mut Sides,
    scan: &mut Scan,
    notices: &mut Vec<Notice>,
) -> io::Result<Overlay> {
    if workspace.state.stage == Stage::Unknown {
        compare_afresh(workspace, sides)?;
        notices.push(Notice::ComparedAfresh);
    }
    let folder = source::snapshot(
        sides.folder,
        scan,
        &workspace.stored.history,
        &workspace.blobs,
    )?;
    let mut suspects: BTreeSet<_> = workspace.work().map(|(path, _)| path).collect();
    suspects.extend(workspace.files().differences(&folder));

    let left_out = scan.left_out.ignored.iter().chain(&scan.left_out.withheld);
    let left_out: BTreeSet<_> = left_out.cloned().collect();
    let mut edits = Overlay::new();
    for path in suspects {
        let bases = workspace.bases(path);
        let version = folder.entry(path);
        // An ignored file of the agent's stays in the copy once it is applied.
        let is_applied_unseen =
            version.is_none() && bases.base != bases.common && path.is_within_any(&left_out);
        let is_unread = path.lineage().any(|step| scan.unread.contains_key(step));
        if version != bases.common && !is_applied_unseen && !is_unread {
            edits.insert(path.clone(), version);
        }
    }
    Ok(edits)
}

/// Merges the person's `edits` into the workspace. As an `operation` it writes markers too.
fn bring_in(
    workspace: &mut Workspace,
    sides: &mut Sides,
    scan: &Scan,
    edits: &Overlay,
    operation: Option<Operation>,
) -> io::Result<Updated> {
    let mut updated = Updated::default();
    if edits.is_empty() {
        return Ok(updated);
    }
    sides.volume.lock()?;
    let paths = edits.keys().cloned().collect();
    let probe = Probe::take(
        sides.volume,
        &paths,
        workspace.files(),
        true,
        &workspace.blobs,
    )?;
    let readable = paths
        .iter()
        .filter(|path| !matches!(probe.at(path), Found::Unreadable));
    let found: Vec<_> = readable
        .map(|path| (path.clone(), probe.at(path).seen()))
        .collect();
    observe::note_files(workspace, found.clone())?;

    let mut pending = Pending::default();
    pending
        .folder_modes
        .insert(Side::Volume, scan.folder_modes.clone());
    for (path, _) in found {
        match plan(workspace, &path, edits[&path], operation.is_some())? {
            Some((step, has_markers)) => {
                updated.marked.extend(has_markers.then_some(path));
                pending.steps.push(step);
            }
            None => updated
                .left
                .push((path, Left::Conflict("the agent changed it too"))),
        }
    }
    if pending.steps.is_empty() {
        return Ok(updated);
    }
    workspace.state.note_replaced(&pending.steps);
    if operation.is_some() {
        note_news(workspace, &pending.steps, &updated.marked);
    }
    let outcome = match operation {
        Some(operation) => writer::write_as(operation, workspace, sides, pending)?,
        None => writer::write(workspace, sides, pending)?,
    };
    updated.operation = outcome.operation;
    let edits = outcome.done.into_iter().map(|step| step.edit);
    updated.files = edits.filter(|edit| edit.expected != edit.new).collect();
    updated
        .marked
        .retain(|path| outcome.left.iter().all(|(left, _)| left != path));
    updated.left.extend(outcome.left);
    Ok(updated)
}

/// Returns the step that brings in one edit, and whether it has markers. `None` is a conflict.
fn plan(
    workspace: &mut Workspace,
    path: &RelPath,
    persons: Version,
    is_update: bool,
) -> io::Result<Option<(Step, bool)>> {
    let blobs = workspace.blobs.clone();
    let Bases { base, mut common } = workspace.bases(path);
    let current = workspace.current(path);
    // A task keeps applied work that the person has dropped. The default copy drops it too.
    if workspace.is_task() {
        common = workspace.counts_from(path, persons)?;
    }
    let is_only_dropped = common != current && workspace.bases(path).common == current;
    let (mut new, has_markers) =
        match merge::merge(common, current, persons, Target::Agent, &*blobs)? {
            Merged::Clean(version) => (version, false),
            Merged::Marked(entry) if is_update => (Some(entry), true),
            _ => return Ok(None),
        };
    if let (Some(new), Some(persons)) = (&mut new, persons) {
        new.mode &= persons.mode | 0o700;
    }

    if is_only_dropped {
        workspace.state.declined.insert(path.clone(), new);
    }

    // If the person has all of the agent's work, it counts as applied however it got there.
    let applied = if new == persons { current } else { common };
    let new_base = merge::try_merge(applied, base, persons, &*blobs)?;
    if new_base.is_none() {
        workspace
            .state
            .reworked
            .extend(applied.map(|entry| (path.clone(), entry)));
    }
    let bases = Bases {
        base: new_base.unwrap_or(persons),
        common: persons,
    };
    let edit = Edit {
        path: path.clone(),
        expected: current,
        new,
    };
    Ok(Some((
        Step {
            side: Side::Volume,
            edit,
            bases: Some(bases),
        },
        has_markers,
    )))
}

/// Notes what the agent is to be told. That is saved with the plan, and so outlives a kill.
fn note_news(workspace: &mut Workspace, steps: &[Step], marked: &[RelPath]) {
    let state = &mut workspace.state;
    let writes = steps
        .iter()
        .filter(|step| step.edit.expected != step.edit.new);
    state
        .news
        .updated
        .extend(writes.map(|step| step.edit.path.clone()));
    state.news.marked.extend(marked.iter().cloned());
    state.marked.extend(marked.iter().cloned());
}
