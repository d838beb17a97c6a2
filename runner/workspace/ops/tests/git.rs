//! The person's repository and a copy's, as far as the operations can tell.

use std::collections::BTreeMap;
use std::io;

use crate::workspace::fs::{FileKind, RelPath};
use crate::workspace::git::refs::{self, BRANCHES, HEAD, RefDeltas, Refs, SYMBOLIC};
use crate::workspace::git::{Committed, GitState, Staging};
use crate::workspace::history::{Rebase, Side};
use crate::workspace::ops::Repositories;
use crate::workspace::store::{Blobs, Entry};
use crate::workspace::worktree::memory::Texts;

#[derive(Default)]
pub struct Repository {
    pub refs: Refs,
    commits: BTreeMap<String, Texts>,
}

/// The git directory of a copy.
#[derive(Default)]
pub struct CopyRepository {
    pub refs: Refs,
    /// The person's refs when it last followed them.
    followed: Refs,
}

pub struct Both<'a> {
    pub host: &'a mut Repository,
    pub copy: &'a mut CopyRepository,
}

impl Repository {
    /// Makes a commit of these files, and moves the branch that is checked out to it.
    pub fn commit(&mut self, files: Texts) {
        let id = format!("{:040x}", self.commits.len() + 1);
        self.commits.insert(id.clone(), files);
        let branch = refs::branch(&self.refs).unwrap().to_owned();
        self.refs.insert(branch, id);
    }

    /// Checks out a branch. A new one begins at the present commit.
    pub fn switch(&mut self, name: &str) {
        let branch = format!("{BRANCHES}{name}");
        if let Some(commit) = refs::commit(&self.refs).cloned() {
            self.refs.entry(branch.clone()).or_insert(commit);
        }
        self.refs.insert(HEAD.into(), format!("{SYMBOLIC}{branch}"));
    }

    /// Returns the files of the commit that is checked out.
    pub fn files(&self) -> &Texts {
        &self.commits[refs::commit(&self.refs).unwrap()]
    }
}

impl Repositories for Both<'_> {
    fn committed(
        &mut self,
        commit: &str,
        paths: &[RelPath],
        blobs: &Blobs,
    ) -> io::Result<Committed> {
        let mut committed = Committed::default();
        for path in paths {
            let text = self.host.commits[commit].get(&path.to_string());
            let blob = text.map(|text| blobs.add(text.as_bytes())).transpose()?;
            let entry = blob.map(|blob| Entry {
                blob,
                kind: FileKind::File,
                mode: 0o644,
            });
            committed.files.insert(path.clone(), entry);
        }
        Ok(committed)
    }

    fn state(&mut self) -> io::Result<GitState> {
        let moved = refs::deltas(&self.copy.followed, &self.copy.refs);
        Ok(GitState {
            refs: self.copy.refs.clone(),
            own: moved.into_keys().collect(),
            ..GitState::default()
        })
    }

    fn has_news(&mut self) -> io::Result<bool> {
        Ok(self.copy.followed != self.host.refs)
    }

    fn follow(&mut self) -> io::Result<Vec<String>> {
        let news = refs::deltas(&self.copy.followed, &self.host.refs);
        shift(&mut self.copy.refs, &news);
        self.copy.followed.clone_from(&self.host.refs);
        Ok(Vec::new())
    }

    fn followed(&mut self) -> io::Result<Refs> {
        Ok(self.copy.followed.clone())
    }

    fn shift_followed(&mut self, rebase: &Rebase) -> io::Result<()> {
        shift(&mut self.copy.followed, &rebase.followed);
        Ok(())
    }

    fn shift_refs(&mut self, side: Side, deltas: &RefDeltas) -> io::Result<Vec<String>> {
        Ok(match side {
            Side::Folder => shift(&mut self.host.refs, deltas),
            Side::Volume => shift(&mut self.copy.refs, deltas),
        })
    }

    fn restage(&mut self, _staging: Staging) -> io::Result<Staging> {
        unreachable!("a repository in memory has no index")
    }
}

/// Moves each ref that still has its old value, and returns the others.
fn shift(refs: &mut Refs, deltas: &RefDeltas) -> Vec<String> {
    let mut left = Vec::new();
    for (name, delta) in deltas {
        if refs.get(name) == delta.before.as_ref() {
            refs.remove(name);
            refs.extend(delta.after.clone().map(|value| (name.clone(), value)));
        } else if refs.get(name) != delta.after.as_ref() {
            left.push(name.clone());
        }
    }
    left
}
