//! What the agent has done in a copy's git directory, and the way to take it back.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::refs::{self, HEAD, Move, RefDeltas, Refs, STASH};
use super::{BASE_INDEX, Baseline, Carried, Git, HOST_REF, index};
use crate::workspace::fs::RelPath;

/// The runner's own refs.
const OURS: &str = "refs/acp-runner/";
const REFLOG: &str = "acp-runner: undo";
const MAX_HEAD: u64 = 1 << 20;

const LIST_STASHED: &str = "git diff -z --name-only --no-renames --relative refs/stash^ refs/stash
git ls-tree -r -z --name-only refs/stash^3 2>/dev/null || true";

/// Lists the changes from commit `$1` to commit `$2`, either of which may be empty.
const LIST_CHANGES: &str = r#"empty=$(git hash-object -t tree /dev/null)
git diff-tree -r -z --no-renames "${1:-$empty}" "${2:-$empty}""#;

/// A copy's git as it was last seen. With it, no later question needs a machine.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GitState {
    /// The refs that an undo takes back.
    pub refs: Refs,
    /// The refs, and a detached `HEAD`, that hold something that the person's repository lacks.
    pub own: Vec<String>,
    /// Whether the index differs from the commit that is checked out.
    pub has_staged: bool,
    /// Whether the agent has staged a content that is in no file and no commit.
    pub has_staged_only: bool,
    /// The paths that the newest stash changes.
    pub stashed: BTreeSet<RelPath>,
    /// The last commit in common, if the agent's branch lacks some of the person's.
    pub fork_point: Option<String>,
    /// Why git there cannot be asked.
    pub problem: Option<String>,
    /// The folders whose `.git` is the runner's own, and so no work.
    pub submodules: BTreeSet<RelPath>,
    /// A phrase for each piece of work in a submodule's git.
    pub work_in_submodules: Vec<String>,
}

impl GitState {
    /// Returns the state of a repository in which git fails.
    pub fn unchecked(error: &io::Error) -> Self {
        Self {
            problem: Some(error.to_string()),
            ..Self::default()
        }
    }

    /// Makes its paths, which are from the repository's top, those of the folder at `prefix`.
    pub fn narrow_to(&mut self, prefix: &Path) {
        let in_folder = |path: &RelPath| RelPath::below(prefix, path.as_path());
        self.stashed = self.stashed.iter().filter_map(in_folder).collect();
    }

    /// Returns a phrase for each piece of work.
    pub fn work(&self) -> Vec<String> {
        let describe = |name: &String| match (name.as_str(), refs::kind_and_name(name)) {
            (HEAD, _) => "commits on no branch".to_owned(),
            (STASH, _) => "a stash".to_owned(),
            (_, ("branch", name)) => format!("commits of its own on branch {name}"),
            (_, (kind, name)) => format!("{kind} {name}"),
        };
        let mut work: Vec<_> = self.own.iter().map(describe).collect();
        work.extend(
            self.has_staged_only
                .then(|| "content that is only staged".to_owned()),
        );
        let unchecked = |problem| format!("a git history that cannot be checked ({problem})");
        work.extend(self.problem.as_ref().map(unchecked));
        work.extend_from_slice(&self.work_in_submodules);
        work
    }
}

impl Git {
    /// Says whether the git directory is there. It needs no git.
    pub async fn exists(&self) -> io::Result<bool> {
        let mut files = self.files().await?;
        let path = self.directory.join(HEAD);
        Ok(!files.read_if_allowed(&path, MAX_HEAD).await?.is_empty())
    }

    /// Finds out what the agent has done since `base`. The person has the refs `host`.
    pub async fn state(&self, base: &Baseline, host: &Refs) -> io::Result<GitState> {
        if !self.exists().await? {
            return Ok(GitState::default());
        }
        let is_clean = self.ask(&["diff-index", "--cached", "--quiet", HEAD, "--"]);
        let (mut own, is_clean) = tokio::try_join!(self.refs(), is_clean)?;
        let mut state = GitState {
            own: self.own_refs(&own, base, host).await,
            has_staged: is_clean.is_none(),
            ..GitState::default()
        };
        if state.has_staged {
            state.has_staged_only = self.has_staged_only().await?;
        }
        if own.contains_key(STASH) {
            let listed = self.script(LIST_STASHED, &[]).await?;
            state.stashed = index::names(&listed).filter_map(RelPath::parse).collect();
        }
        if let (Some(ours), Some(theirs)) = (refs::commit(&own), own.get(HOST_REF))
            && ours != theirs
        {
            let shared = self.ask(&["merge-base", ours, theirs]).await?;
            state.fork_point = shared.filter(|id| refs::is_id(id) && id != theirs);
        }
        own.retain(|name, _| can_be_undone(name));
        Ok(GitState { refs: own, ..state })
    }

    /// Lists those of the refs `own` that hold something that the person's repository lacks.
    pub async fn own_refs(&self, own: &Refs, base: &Baseline, host: &Refs) -> Vec<String> {
        let mut names = Vec::new();
        for (name, ours) in own {
            if !refs::is_id(ours) || name.starts_with(OURS) || !base.is_moved(name, Some(ours)) {
                continue;
            }
            let theirs = if name == HEAD {
                refs::commit(host)
            } else {
                host.get(name)
            };
            match theirs {
                Some(theirs) if theirs == ours || self.is_ancestor(ours, theirs).await => {}
                _ => names.push(name.clone()),
            }
        }
        names
    }

    /// Says whether the agent has staged anything that it has not committed.
    pub(super) async fn has_own_staging(&self) -> io::Result<bool> {
        let list = ["diff", "-z", "--name-only", "--no-renames", "--cached"];
        let staged = self.run(&list, b"").await?;
        let agents = self.changes_since(&self.with_index(BASE_INDEX)).await?;
        Ok(index::names(&staged).any(|path| agents.contains_key(path)))
    }

    async fn has_staged_only(&self) -> io::Result<bool> {
        let unstaged = [
            "diff",
            "-z",
            "--name-only",
            "--no-ext-diff",
            "--no-textconv",
        ];
        let unstaged = self.run(&unstaged, b"").await?;
        if unstaged.is_empty() {
            return Ok(false);
        }
        let staged = self
            .run(&["diff", "-z", "--name-only", "--cached"], b"")
            .await?;
        let staged: BTreeSet<_> = index::names(&staged).collect();
        let mut both = index::names(&unstaged)
            .filter(|path| staged.contains(path))
            .peekable();
        if both.peek().is_none() {
            return Ok(false);
        }
        let agents = self.changes_since(&self.with_index(BASE_INDEX)).await?;
        Ok(both.any(|path| agents.contains_key(path)))
    }

    /// Does as [`Git::shift_refs_alone`] does, and lets the index follow.
    pub async fn shift_refs(&self, deltas: &RefDeltas) -> io::Result<Vec<String>> {
        let before = self.refs().await?;
        let left = self.shift_refs_alone(deltas).await?;
        let after = self.refs().await?;
        let commits = [&before, &after].map(|refs| refs::commit(refs).map(String::as_str));
        self.shift_index(commits).await.map(|()| left)
    }

    /// Moves each ref from its value before to its value after.
    ///
    /// Returns the refs that have moved on since, and so stay. No commit is lost.
    pub async fn shift_refs_alone(&self, deltas: &RefDeltas) -> io::Result<Vec<String>> {
        let now = self.refs().await?;
        let mut left = Vec::new();
        let mut moves = Vec::new();
        for (name, delta) in deltas {
            if now.get(name) == delta.before.as_ref() {
                moves.push(Move {
                    name: name.clone(),
                    old: delta.before.clone(),
                    new: delta.after.clone(),
                });
            } else if now.get(name) != delta.after.as_ref() {
                left.push(name.clone());
            }
        }
        for old in moves
            .iter()
            .filter_map(|step| step.old.as_ref())
            .filter(|old| refs::is_id(old))
        {
            self.remember(REFLOG, old).await?;
        }
        let refused = self.move_refs(moves, REFLOG).await;
        left.extend(refused.into_iter().map(|(step, _)| step.name));
        Ok(left)
    }

    /// Makes in the index the changes that lead from one commit to another.
    pub async fn shift_index(&self, commits: [Option<&str>; 2]) -> io::Result<()> {
        if commits[0] == commits[1] {
            return Ok(());
        }
        let commits = commits.map(Option::unwrap_or_default);
        let listed = self.script(LIST_CHANGES, &commits).await?;
        let lines = index::raw_changes(&listed)
            .flat_map(|(mode, id, path)| [mode, b" ", id, b"\t", path, b"\0"]);
        self.update_index("--index-info", &lines.collect::<Vec<_>>().concat())
            .await?;
        Ok(())
    }

    /// Does as [`Git::shift_refs`] does, in the copy of a folder of `carried`.
    pub async fn shift_refs_in(
        &self,
        carried: &Carried,
        deltas: &RefDeltas,
    ) -> io::Result<Vec<String>> {
        let left = self.shift_refs(deltas).await?;
        if !carried.prefix.is_top() && self.find_top(&carried.prefix).await? {
            // Git would take the files of the entries that have just been set for deleted.
            self.leave_outside_alone(&carried.prefix, carried.hash_length)
                .await?;
        }
        Ok(left)
    }
}

/// Says whether an undo moves this ref. A fetch makes remote branches, and a stash is kept.
pub fn can_be_undone(name: &str) -> bool {
    name != STASH && !name.starts_with(OURS) && !name.starts_with("refs/remotes/")
}
