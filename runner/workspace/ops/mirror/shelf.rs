//! Makes a task of the work that the person has left behind on another branch.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::workspace::fs::RelPath;
use crate::workspace::fs::ignore::{self, Rules};
use crate::workspace::git::HOST_REF;
use crate::workspace::git::refs::{self, Checkout, HEAD, RefDeltas, SYMBOLIC};
use crate::workspace::history::{Bases, Pending, Rebase, Side, Step, Withheld, Workspace};
use crate::workspace::ops::{Sides, writer};
use crate::workspace::review::flags;
use crate::workspace::store::{Delta, Overlay, Tree};
use crate::workspace::worktree::{Edit, FolderInfo};

/// A live workspace as a task should have it.
pub struct Shelf {
    /// The branch that the work was done on, at its present commit.
    pub checkout: Checkout,
    /// The files that git does not ignore.
    files: Tree,
    /// What the agent's changes count from.
    bases: Overlay,
    /// The paths that the live workspace knows nothing of.
    excluded: BTreeSet<RelPath>,
}

/// Tells which files of a workspace git ignores, by the rules that the workspace itself has.
struct Ignored<'a> {
    workspace: &'a Workspace,
    folder_info: &'a FolderInfo,
    tracked: &'a [RelPath],
    /// The rules in each folder. One that is ignored has none.
    rules: BTreeMap<RelPath, Option<Rules>>,
}

impl Ignored<'_> {
    fn has(&mut self, path: &RelPath) -> bool {
        let absolute = self.folder_info.top.join(path.as_path());
        let rules = self.rules_in(&path.parent());
        rules.is_none_or(|rules| rules.ignores(&absolute, false))
            && self.tracked.binary_search(path).is_err()
    }

    fn rules_in(&mut self, folder: &RelPath) -> Option<Rules> {
        if let Some(known) = self.rules.get(folder) {
            return known.clone();
        }
        let absolute = self.folder_info.top.join(folder.as_path());
        let above = if folder.is_top() {
            Some(self.folder_info.rules.clone())
        } else {
            let above = self.rules_in(&folder.parent());
            above.filter(|rules| !rules.ignores(&absolute, true))
        };
        let file = folder.child(ignore::FILE.as_bytes());
        let entry = file.and_then(|file| self.workspace.current(&file));
        let text = entry.and_then(|entry| self.workspace.blobs.read_small(&entry.blob));
        // Rules that cannot be read may be the ones that hide a secret.
        let rules = above.and_then(|above| above.with(&absolute, &text.unwrap_or_default()).ok());
        self.rules.insert(folder.clone(), rules.clone());
        rules
    }
}

/// Runs `sort` with a test of whether git ignores a path.
fn with_ignored<T>(
    workspace: &Workspace,
    sides: &mut Sides,
    sort: impl FnOnce(&mut dyn FnMut(&RelPath) -> bool) -> T,
) -> io::Result<T> {
    let tracked = sides.folder.tracked(&RelPath::default())?;
    let mut ignored = Ignored {
        workspace,
        folder_info: sides.folder_info,
        tracked: &tracked,
        rules: BTreeMap::new(),
    };
    Ok(sort(&mut |path| ignored.has(path)))
}

/// Lists the agent's changes that belong to a branch. Ignored files belong to none, and those that
/// wait for a yes go on waiting.
pub(super) fn undelivered(workspace: &Workspace, sides: &mut Sides) -> io::Result<Vec<RelPath>> {
    let mut paths: Vec<_> = workspace.unapplied().cloned().collect();
    paths.retain(|path| {
        flags::runs_unasked(path).is_none()
            && !sides.folder_info.hides(path)
            && workspace.current(path) != workspace.in_folder(path)
    });
    if paths.is_empty() {
        return Ok(paths);
    }
    with_ignored(workspace, sides, |is_ignored| {
        paths.retain(|path| !is_ignored(path));
        paths
    })
}

impl Shelf {
    /// Gathers these changes, unless the agent's commits hold them all. Those commits have `moved`
    /// the person's refs.
    pub fn of(
        workspace: &Workspace,
        sides: &mut Sides,
        paths: &[RelPath],
        moved: &RefDeltas,
    ) -> io::Result<Option<Self>> {
        let Some(mut checkout) = workspace.state.origin.checkout.clone() else {
            return Ok(None);
        };
        let common = |path: &RelPath| (path.clone(), workspace.bases(path).common);
        let mut bases: Overlay = paths.iter().map(common).collect();
        let persons_refs = refs::after(&sides.folder_info.refs, moved);
        checkout
            .branch
            .take_if(|name| !persons_refs.contains_key(name));
        let own_move = checkout.branch.as_ref().and_then(|name| moved.get(name));
        if let Some(tip) = own_move.and_then(|delta| delta.after.clone()) {
            let blobs = &workspace.blobs;
            let before = checkout.commit.as_ref();
            let before = before.map(|commit| sides.git.committed(commit, paths, blobs));
            let before = before.transpose()?.unwrap_or_default().files;
            for (path, version) in sides.git.committed(&tip, paths, blobs)?.files {
                if before.get(&path).copied().flatten() != version {
                    bases.insert(path, version);
                }
            }
            checkout.commit = Some(tip);
        }
        bases.retain(|path, base| *base != workspace.current(path));
        if bases.is_empty() {
            return Ok(None);
        }

        let home = &workspace.stored.history.home;
        let mut excluded = Withheld::read(home, &sides.folder_info.top)?.paths();
        excluded.retain(|path| !bases.contains_key(path));
        excluded.extend(workspace.state.live.bulk.iter().cloned());
        let mut files = Tree::new();
        with_ignored(workspace, sides, |is_ignored| {
            for (path, seen) in workspace.files().iter() {
                if is_ignored(path) {
                    excluded.insert(path.clone());
                } else {
                    files.insert(path.clone(), seen.entry);
                }
            }
        })?;
        Ok(Some(Self {
            checkout,
            files,
            bases,
            excluded,
        }))
    }
}

/// Turns a task that has just been made of the folder into the shelved work, on that work's branch.
pub fn take_shelf(task: &mut Workspace, sides: &mut Sides, shelf: &Shelf) -> io::Result<()> {
    let own = task.files().iter().map(|(path, _)| path);
    let mut paths: BTreeSet<_> = own.chain(shelf.files.keys()).collect();
    paths.retain(|path| !path.is_within_any(&shelf.excluded));
    paths.extend(shelf.bases.keys());
    let step = |path: &RelPath| {
        let new = shelf.files.get(path).copied();
        let base = shelf.bases.get(path).copied().unwrap_or(new);
        let edit = Edit {
            path: path.clone(),
            expected: task.current(path),
            new,
        };
        (edit.expected != new || base != new).then_some(Step {
            side: Side::Volume,
            edit,
            bases: Some(Bases::both(base)),
        })
    };
    let steps: Vec<_> = paths.into_iter().filter_map(step).collect();

    let Checkout { branch, commit } = &shelf.checkout;
    let head = branch.as_ref().map(|name| format!("{SYMBOLIC}{name}"));
    let followed = sides.git.followed()?;
    let moves = [(HEAD, head.or(commit.clone())), (HOST_REF, commit.clone())];
    let delta = |(name, after): (&str, _)| {
        let before = followed.get(name).cloned();
        (name.to_owned(), Delta { before, after })
    };
    let moves: RefDeltas = moves.into_iter().map(delta).collect();
    let mut to = task.state.origin.clone();
    to.advance(Some(shelf.checkout.clone()), false);
    let rebase = Rebase {
        from: task.state.origin.clone(),
        to,
        followed: moves.clone(),
    };
    let pending = Pending {
        steps,
        refs: [(Side::Volume, moves)].into(),
        rebase: Some(rebase),
        ..Pending::default()
    };
    let outcome = writer::write(task, sides, pending)?;
    match outcome.left.first() {
        Some((path, why)) => Err(io::Error::other(format!("{path}: {why}"))),
        None => Ok(()),
    }
}
