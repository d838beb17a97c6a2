//! Builds a branch that holds the agent's change and nothing of the person's uncommitted work.
//!
//! The change is merged onto a commit that the workspace has had as its base. The agent's own
//! commits are kept as they are where they can be. One that took in the person's uncommitted work,
//! as after `git add --all`, is made again without it. So is one with a change that was discarded.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::workspace::fs::{FileKind, RelPath};
use crate::workspace::merge::{self, Texts};
use crate::workspace::store::{BlobId, Overlay, Tree, Version};

/// A repository that has the person's history and the agent's commits. Its entries hold git's own
/// ids, of contents as git stores them.
pub trait Commits: Texts {
    /// Returns a commit's files. With no commit there are none.
    fn tree(&self, commit: Option<&str>) -> io::Result<Tree>;
    fn is_ancestor(&self, older: &str, newer: &str) -> io::Result<bool>;
    /// Says whether a ref of the person's reaches the commit.
    fn is_persons_commit(&self, commit: &str) -> io::Result<bool>;
    /// Says whether the person's repository has the content, as it has one that they have staged.
    fn is_persons_content(&self, blob: &BlobId) -> bool;
    /// Lists, parents first, the commits that `tip` reaches and neither the person nor `bases` do.
    fn own_commits(&self, tip: &str, bases: &[String]) -> io::Result<Vec<Commit>>;
    /// Returns what a commit changes in its first parent.
    fn edits(&self, commit: &Commit) -> io::Result<Overlay>;
    /// Commits edits to the first parent, with the author and the message of the commit `like`.
    fn commit(&self, parents: &[String], edits: &Overlay, like: Option<&str>)
    -> io::Result<String>;
}

#[derive(Debug, Clone)]
pub struct Commit {
    pub id: String,
    pub parents: Vec<String>,
}

/// One path that the agent has changed.
#[derive(Debug, Clone, Copy)]
pub struct Changed {
    /// The person's version, which may hold uncommitted work.
    pub base: Version,
    /// The same with the work that has been applied.
    pub common: Version,
    pub current: Version,
}

pub struct Work<'a> {
    pub changed: BTreeMap<RelPath, Changed>,
    /// The commits that the branch may start from, the best first.
    pub bases: Vec<String>,
    /// Whether the workspace was made before the repository's first commit.
    pub may_be_root: bool,
    /// Whether the result may be a commit that the person has already.
    pub may_be_known: bool,
    /// The commit that the agent has checked out.
    pub tip: Option<String>,
    /// The paths at which the agent may have committed an earlier version of the person's, or one
    /// that the person has discarded.
    pub replaced: &'a BTreeSet<RelPath>,
    /// Says whether a path that is no change belongs to the person, or is a dependency.
    pub is_not_agents: &'a dyn Fn(&RelPath) -> bool,
}

pub struct Built {
    pub tip: String,
    /// The commit that the change was merged onto.
    pub base: Option<String>,
    /// Whether some of the agent's commits had to be made again.
    pub is_rewritten: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// These changes cannot be parted from work that the person has not committed.
    RestsOnUncommitted(Vec<RelPath>),
    InSubmodule(Vec<RelPath>),
    NothingNew,
    /// The branch to be advanced has lost the commit that it was last given.
    Rewritten,
    /// The person's own commits on that branch have changed the same lines.
    Conflicts(Vec<RelPath>),
}

struct Builder<'a> {
    work: &'a Work<'a>,
    commits: &'a dyn Commits,
    base: Option<String>,
    base_tree: Tree,
    /// The contents that the person had at the changed paths, under whatever name they turn up.
    persons_versions: BTreeSet<BlobId>,
    /// The tree that the branch ends in.
    result: Tree,
}

pub fn build(work: &Work, commits: &dyn Commits) -> io::Result<Result<Built, Refusal>> {
    let mut bases = Vec::new();
    let mut fork = None;
    for base in &work.bases {
        if commits.is_persons_commit(base)? {
            let is_fork = match (&fork, &work.tip) {
                (None, Some(tip)) => commits.is_ancestor(base, tip)?,
                _ => false,
            };
            // The agent's commits can stay as they are only on the commit that they started from.
            if is_fork {
                fork = Some(base.clone());
            }
            bases.insert(if is_fork { 0 } else { bases.len() }, Some(base.clone()));
        }
    }
    if work.may_be_root {
        bases.push(None);
    }

    let mut refusal = None;
    for base in bases {
        let base_tree = commits.tree(base.as_deref())?;
        match merge_onto(&base_tree, work, commits)? {
            Ok(result) => {
                let is_moved = fork.is_some() && fork != base;
                let persons = work.changed.values().filter_map(|changed| changed.base);
                return Builder {
                    persons_versions: persons.map(|entry| entry.blob).collect(),
                    work,
                    commits,
                    base,
                    base_tree,
                    result,
                }
                .finish(is_moved);
            }
            Err(reason) => refusal = refusal.or(Some(reason)),
        }
    }
    let all_paths = || Refusal::RestsOnUncommitted(work.changed.keys().cloned().collect());
    Ok(Err(refusal.unwrap_or_else(all_paths)))
}

/// Adds newly built work to a branch at `current`, which was last given the commit `last`. No
/// commit of the branch is dropped. Returns the commit that has the work, and the new tip.
pub fn advance(
    built: &Built,
    last: &str,
    current: &str,
    commits: &dyn Commits,
) -> io::Result<Result<[String; 2], Refusal>> {
    if !commits.is_ancestor(last, current)? {
        return Ok(Err(Refusal::Rewritten));
    }
    let last_tree = commits.tree(Some(last))?;
    let edits = differences(&last_tree, &commits.tree(Some(&built.tip))?);
    let mut parents = vec![last.to_owned()];
    if let Some(base) = &built.base
        && !commits.is_ancestor(base, last)?
    {
        parents.push(base.clone());
    }
    let work = if commits.is_ancestor(last, &built.tip)? {
        built.tip.clone()
    } else if edits.is_empty() && parents.len() == 1 {
        last.to_owned()
    } else {
        commits.commit(&parents, &edits, None)?
    };
    if commits.is_ancestor(&work, current)? {
        return Ok(Ok([work, current.to_owned()]));
    } else if commits.is_ancestor(current, &work)? {
        return Ok(Ok([work.clone(), work]));
    }

    let current_tree = commits.tree(Some(current))?;
    let mut merged = Overlay::new();
    let mut conflicts = Vec::new();
    for (path, version) in edits {
        let [base, persons] = [&last_tree, &current_tree].map(|tree| tree.get(&path).copied());
        match merge::try_merge(base, persons, version, commits)? {
            Some(version) => drop(merged.insert(path, version)),
            None => conflicts.push(path),
        }
    }
    if !conflicts.is_empty() {
        return Ok(Err(Refusal::Conflicts(conflicts)));
    }
    let tip = commits.commit(&[current.to_owned(), work.clone()], &merged, None)?;
    Ok(Ok([work, tip]))
}

/// Returns a commit's tree with the agent's change.
fn merge_onto(tree: &Tree, work: &Work, texts: &dyn Texts) -> io::Result<Result<Tree, Refusal>> {
    let is_submodule = |folder: RelPath| {
        tree.get(&folder)
            .is_some_and(|entry| entry.kind == FileKind::Submodule)
    };
    let inside: Vec<_> = work
        .changed
        .keys()
        .filter(|path| path.parents().any(is_submodule))
        .cloned()
        .collect();
    if !inside.is_empty() {
        return Ok(Err(Refusal::InSubmodule(inside)));
    }

    let mut result = tree.clone();
    let mut conflicts = Vec::new();
    for (path, changed) in &work.changed {
        let committed = tree.get(path).copied();
        let base = merge::effective_base(changed.base, changed.common, committed, texts)?;
        match merge::try_merge(base, committed, changed.current, texts)? {
            Some(Some(entry)) => drop(result.insert(path.clone(), entry)),
            Some(None) => drop(result.remove(path)),
            None => conflicts.push(path.clone()),
        }
    }
    conflicts.extend(moved_untracked(tree, work));
    let clashes = |path: &&RelPath| {
        let start = path.with_slash();
        let from_start = (
            std::ops::Bound::Included(&start[..]),
            std::ops::Bound::Unbounded,
        );
        let next = result.range::<[u8], _>(from_start).next();
        let has_below = next.is_some_and(|(next, _)| next.is_within(path));
        result.contains_key(*path)
            && (has_below || path.parents().any(|folder| result.contains_key(&folder)))
    };
    conflicts.extend(work.changed.keys().filter(clashes).cloned());
    Ok(if conflicts.is_empty() {
        Ok(result)
    } else {
        Err(Refusal::RestsOnUncommitted(conflicts))
    })
}

/// Lists the person's untracked files that the agent has renamed, whose text no diff has shown.
fn moved_untracked(tree: &Tree, work: &Work) -> Vec<RelPath> {
    let added = work
        .changed
        .values()
        .filter(|changed| changed.base.is_none());
    let added: BTreeSet<_> = added
        .filter_map(|changed| Some(changed.current?.blob))
        .collect();
    let is_moved = |(path, changed): &(&RelPath, &Changed)| {
        let is_elsewhere = changed
            .base
            .is_some_and(|entry| added.contains(&entry.blob));
        is_elsewhere && changed.current.is_none() && !tree.contains_key(*path)
    };
    let moved = work.changed.iter().filter(is_moved);
    moved.map(|(path, _)| path.clone()).collect()
}

impl Builder<'_> {
    /// Adds the agent's commits, and one for what they lack of the result. With `is_moved` they
    /// go onto another commit than the one that they started from.
    fn finish(self, mut is_moved: bool) -> io::Result<Result<Built, Refusal>> {
        let own = match &self.work.tip {
            Some(tip) => self.commits.own_commits(tip, &self.work.bases)?,
            None => Vec::new(),
        };
        let own_ids: BTreeSet<_> = own.iter().map(|commit| &commit.id).collect();
        let mut is_clean = true;
        for commit in &own {
            let edits = self.commits.edits(commit)?;
            is_clean &= self.without_persons_work(&edits)? == edits;
            for parent in commit
                .parents
                .iter()
                .filter(|parent| !own_ids.contains(parent))
            {
                // The person has since dropped this commit, as by amending it.
                is_moved |= !self.commits.is_persons_commit(parent)?;
            }
        }

        let is_rewritten = !own.is_empty() && (is_moved || !is_clean);
        let mut tip = if is_rewritten {
            self.rewrite(&own, is_moved)?
        } else if own.is_empty() && !self.is_tip_ahead()? {
            self.base.clone()
        } else {
            self.work.tip.clone()
        };
        let rest = differences(&self.commits.tree(tip.as_deref())?, &self.result);
        if !rest.is_empty() {
            tip = Some(self.commits.commit(tip.as_slice(), &rest, None)?);
        }
        match tip {
            Some(tip) if self.work.may_be_known || !self.commits.is_persons_commit(&tip)? => {
                Ok(Ok(Built {
                    tip,
                    base: self.base,
                    is_rewritten,
                }))
            }
            _ => Ok(Err(Refusal::NothingNew)),
        }
    }

    /// Says whether the agent has switched to a later commit of the person's that was never a base.
    fn is_tip_ahead(&self) -> io::Result<bool> {
        let (Some(base), Some(tip)) = (&self.base, &self.work.tip) else {
            return Ok(false);
        };
        Ok(!self.work.bases.contains(tip)
            && self.commits.is_persons_commit(tip)?
            && self.commits.is_ancestor(base, tip)?)
    }

    /// Makes the line of first parents again, and returns its last commit.
    fn rewrite(&self, own: &[Commit], is_moved: bool) -> io::Result<Option<String>> {
        let by_id: BTreeMap<_, _> = own.iter().map(|commit| (&commit.id, commit)).collect();
        let first_parent = |commit: &&Commit| by_id.get(commit.parents.first()?).copied();
        let line: Vec<_> = std::iter::successors(own.last(), first_parent).collect();
        let fork = line.last().and_then(|first| first.parents.first().cloned());
        let mut tip = if is_moved { self.base.clone() } else { fork };
        let mut tree = self.commits.tree(tip.as_deref())?;

        for commit in line.into_iter().rev() {
            let original = self.commits.edits(commit)?;
            let mut edits = self.without_persons_work(&original)?;
            edits.retain(|path, version| tree.get(path) != version.as_ref());
            let mut parents = Vec::from_iter(tip.clone());
            for merged in commit.parents.iter().skip(1).filter(|_| !is_moved) {
                parents.extend(
                    self.commits
                        .is_persons_commit(merged)?
                        .then(|| merged.clone()),
                );
            }
            if edits.is_empty() && !original.is_empty() && parents.len() < 2 {
                continue;
            }
            tip = Some(self.commits.commit(&parents, &edits, Some(&commit.id))?);
            for (path, version) in edits {
                match version {
                    Some(entry) => tree.insert(path, entry),
                    None => tree.remove(&path),
                };
            }
        }
        Ok(tip)
    }

    fn without_persons_work(&self, edits: &Overlay) -> io::Result<Overlay> {
        let clean = |(path, version): (&RelPath, &Version)| {
            Ok((path.clone(), self.agents_part(path, *version)?))
        };
        edits.iter().map(clean).collect()
    }

    /// Returns a version that the agent committed, less all that may be the person's. Where the
    /// two cannot be told apart, that is the version that the branch ends in.
    fn agents_part(&self, path: &RelPath, version: Version) -> io::Result<Version> {
        let last = self.result.get(path).copied();
        let committed = self.base_tree.get(path).copied();
        let is_persons_content = version.is_some_and(|entry| {
            entry.kind == FileKind::Submodule
                || self.commits.is_persons_content(&entry.blob)
                || self.persons_versions.contains(&entry.blob)
        });
        if version == last || is_persons_content || self.work.replaced.contains(path) {
            return Ok(last);
        }
        let Some(changed) = self.work.changed.get(path) else {
            // The agent may make a file and remove it again, as it does by renaming it.
            let is_own = committed.is_none() && !(self.work.is_not_agents)(path);
            // Such a file may be a replaced one under its earlier name, even with other contents.
            let is_kept = is_own && self.work.replaced.is_empty();
            return Ok(if is_kept { version } else { last });
        };
        Ok(merge::try_merge(changed.base, committed, version, self.commits)?.unwrap_or(last))
    }
}

/// Lists the edits that lead from one tree to another. Submodules stay as they are.
fn differences(from: &Tree, to: &Tree) -> Overlay {
    let is_submodule = |tree: &Tree, path| {
        tree.get::<RelPath>(path)
            .is_some_and(|entry| entry.kind == FileKind::Submodule)
    };
    let paths = from
        .keys()
        .chain(to.keys())
        .filter(|path| from.get(*path) != to.get(*path));
    let paths = paths.filter(|path| !is_submodule(from, *path) && !is_submodule(to, *path));
    paths
        .map(|path| (path.clone(), to.get(path).copied()))
        .collect()
}
