//! A repository's refs, read from its files with no git, or listed and moved by git in a machine.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::command::Git;
use crate::workspace::store::Delta;

pub const HEAD: &str = "HEAD";
pub const STASH: &str = "refs/stash";
pub const BRANCHES: &str = "refs/heads/";
/// What the value of a symbolic ref begins with.
pub const SYMBOLIC: &str = "ref: ";
/// The largest mirrors of code review servers have under a million.
pub const MAX_COUNT: usize = 1_000_000;
pub const MAX_FILE: u64 = 256 << 20;
/// Its reflog keeps the commits that an agent deleted, or that an undo took back.
pub const DELETED: &str = "refs/acp-runner/deleted";
/// Each worktree has its own of these.
const PER_WORKTREE: [&str; 3] = ["refs/bisect/", "refs/worktree/", "refs/rewritten/"];

/// Object ids or symbolic values, by the ref's full name. `HEAD` is one of them.
pub type Refs = BTreeMap<String, String>;

pub type RefDeltas = BTreeMap<String, Delta<String>>;

/// What a work tree has checked out. A new repository has no commit, and a detached one no branch.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkout {
    pub branch: Option<String>,
    pub commit: Option<String>,
}

impl Checkout {
    /// Returns what is checked out, unless these are no repository's refs.
    pub fn of(refs: &Refs) -> Option<Self> {
        refs.contains_key(HEAD).then(|| Self {
            branch: branch(refs).map(str::to_owned),
            commit: commit(refs).cloned(),
        })
    }

    /// Says whether a repository with these refs is on another branch. One that was renamed or has
    /// just been branched off, and so is at the very same commit, is no other.
    pub fn is_left_by(&self, refs: &Refs) -> bool {
        let tip = self.branch.as_ref().and_then(|name| refs.get(name));
        Self::of(refs).is_some_and(|now| {
            now.branch != self.branch && now.commit != self.commit && now.commit.as_ref() != tip
        })
    }

    /// Returns words such as "branch main", as plain text.
    pub fn title(&self) -> String {
        match (&self.branch, &self.commit) {
            (Some(name), _) => format!("branch {}", kind_and_name(name).1),
            (None, commit) => format!("commit {:.8}", commit.as_deref().unwrap_or_default()),
        }
    }
}

/// Lists the refs that differ.
pub fn deltas(before: &Refs, after: &Refs) -> RefDeltas {
    let names = before.keys().chain(after.keys());
    let changed = names.filter(|name| before.get(*name) != after.get(*name));
    let delta = |name| Delta {
        before: before.get(name).cloned(),
        after: after.get(name).cloned(),
    };
    changed.map(|name| (name.clone(), delta(name))).collect()
}

/// Returns the refs as they are after these moves.
pub fn after(refs: &Refs, moves: &RefDeltas) -> Refs {
    let mut refs = refs.clone();
    for (name, delta) in moves {
        match &delta.after {
            Some(value) => refs.insert(name.clone(), value.clone()),
            None => refs.remove(name),
        };
    }
    refs
}

/// Adds to `plan` the way back from the moves that were `made` before those that it takes back.
pub fn take_back(plan: &mut RefDeltas, made: &RefDeltas) {
    for (name, Delta { before, after }) in made {
        let back = plan.entry(name.clone()).or_insert(Delta {
            before: after.clone(),
            after: None,
        });
        back.after.clone_from(before);
    }
    plan.retain(|_, delta| delta.before != delta.after);
}

/// One ref's change, to be made only if it still has the old value. `None` is no ref.
#[derive(Clone)]
pub struct Move {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

pub fn is_id(word: &str) -> bool {
    matches!(word.len(), 40 | 64) && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns the branch that `HEAD` names, unless it is detached.
pub fn branch(refs: &Refs) -> Option<&str> {
    refs.get(HEAD)?.strip_prefix(SYMBOLIC)
}

/// Returns the commit that is checked out, unless there is none yet.
pub fn commit(refs: &Refs) -> Option<&String> {
    refs.get(branch(refs).unwrap_or(HEAD))
        .filter(|value| is_id(value))
}

/// Returns a ref as a person would name it, such as "branch main".
pub fn describe(name: &str) -> String {
    let (kind, name) = kind_and_name(name);
    format!("{kind} {}", crate::base::text::quoted(name))
}

pub fn kind_and_name(name: &str) -> (&str, &str) {
    let kinds = [(BRANCHES, "branch"), ("refs/tags/", "tag")];
    let known = kinds
        .iter()
        .find_map(|(start, kind)| Some((*kind, name.strip_prefix(start)?)));
    known.unwrap_or(("ref", name))
}

/// Returns the branch that keeps the agent's commit `id` when the ref `name` cannot have it.
pub fn aside(name: &str, id: &str) -> String {
    let short = name
        .strip_prefix(BRANCHES)
        .or(name.strip_prefix("refs/"))
        .unwrap_or("detached");
    let kind = if name.starts_with("refs/tags/") {
        "tags"
    } else {
        "heads"
    };
    format!(
        "refs/{kind}/acp-runner/{}-{}",
        short.replace('/', "-"),
        &id[..8]
    )
}

/// Says whether all worktrees have this ref in common.
pub(super) fn is_shared(name: &str) -> bool {
    name.starts_with("refs/")
        && is_name(name)
        && !PER_WORKTREE.iter().any(|start| name.starts_with(start))
}

/// Says whether a ref's name stays on its line and in its folder. Git checks the rest.
pub fn is_name(name: &str) -> bool {
    !name.contains(|c: char| c.is_ascii_control() || c == ' ')
        && name
            .split('/')
            .all(|part| !part.is_empty() && !part.starts_with('.'))
        && name.rsplit_once('.').is_none_or(|(_, end)| end != "lock")
}

pub(super) fn is_value(value: &str) -> bool {
    value.strip_prefix(SYMBOLIC).map_or(is_id(value), is_shared)
}

impl Git {
    pub async fn refs(&self) -> io::Result<Refs> {
        let (listed, branch) = tokio::try_join!(
            self.text(&[
                "for-each-ref",
                "--format=%(refname) %(objectname) %(symref)"
            ]),
            self.ask(&["symbolic-ref", "--quiet", HEAD]),
        )?;
        let entry = |line: &str| {
            let (name, rest) = line.split_once(' ')?;
            let value = match rest.split_once(' ') {
                Some((_, target)) if !target.is_empty() => format!("{SYMBOLIC}{target}"),
                _ => rest.trim_end().to_owned(),
            };
            (is_shared(name) && is_value(&value)).then(|| (name.to_owned(), value))
        };
        let mut refs: Refs = listed.lines().filter_map(entry).collect();
        let head = match branch {
            Some(branch) => format!("{SYMBOLIC}{branch}"),
            None => self.text(&["rev-parse", "--verify", HEAD]).await?,
        };
        refs.extend(is_value(&head).then(|| (HEAD.to_owned(), head)));
        Ok(refs)
    }

    /// Makes the moves that can be made, and returns the others, each with git's reason.
    pub async fn move_refs(&self, moves: Vec<Move>, why: &str) -> Vec<(Move, io::Error)> {
        let is_symbolic =
            |value: &Option<String>| value.as_ref().is_some_and(|value| !is_id(value));
        let (symbolic, plain): (Vec<_>, Vec<_>) = moves
            .into_iter()
            .partition(|change| is_symbolic(&change.old) || is_symbolic(&change.new));
        // Deletions go first, which makes room where `a` becomes `a/b`.
        let (deletions, updates): (Vec<_>, Vec<_>) =
            plain.into_iter().partition(|change| change.new.is_none());
        let mut batches: Vec<_> = symbolic.into_iter().map(|one| vec![one]).collect();
        batches.extend([updates, deletions]);
        let mut refused = Vec::new();
        while let Some(mut batch) = batches.pop() {
            match self.move_at_once(&batch, why).await {
                Ok(()) => {}
                // One bad ref fails its whole transaction, and halving finds it.
                Err(error) if batch.len() > 1 && error.kind() == io::ErrorKind::InvalidData => {
                    batches.extend([batch.split_off(batch.len() / 2), batch]);
                }
                Err(error) => {
                    refused.extend(
                        batch
                            .into_iter()
                            .map(|change| (change, io::Error::other(error.to_string()))),
                    );
                }
            }
        }
        refused
    }

    async fn move_at_once(&self, moves: &[Move], why: &str) -> io::Result<()> {
        if let [
            Move {
                name,
                new: Some(new),
                ..
            },
        ] = moves
            && let Some(target) = new.strip_prefix(SYMBOLIC)
        {
            return self
                .text(&["symbolic-ref", "-m", why, name, target])
                .await
                .map(drop);
        }
        let command = |Move { name, old, new }: &Move| match (old.as_deref(), new) {
            (None, Some(new)) => format!("create {name}\0{new}\0"),
            // An empty old value is not checked, and a symbolic one cannot be.
            (old, new) => {
                let old = old.filter(|old| is_id(old)).unwrap_or_default();
                match new {
                    Some(new) => format!("update {name}\0{new}\0{old}\0"),
                    None => format!("delete {name}\0{old}\0"),
                }
            }
        };
        if !moves.is_empty() {
            let commands: String = moves.iter().map(command).collect();
            let arguments = ["update-ref", "-m", why, "--no-deref", "-z", "--stdin"];
            self.run(&arguments, commands.as_bytes()).await?;
        }
        Ok(())
    }

    /// Keeps the commit `id` reachable, under the words `what`.
    pub async fn remember(&self, what: &str, id: &str) -> io::Result<()> {
        let commit = format!("{id}^{{}}");
        self.text(&[
            "update-ref",
            "--create-reflog",
            "-m",
            what,
            DELETED,
            &commit,
        ])
        .await
        .map(drop)
    }

    /// Says whether one commit is an ancestor of another. A missing commit is none.
    pub async fn is_ancestor(&self, older: &str, newer: &str) -> bool {
        is_id(older)
            && is_id(newer)
            && self
                .text(&["merge-base", "--is-ancestor", older, newer])
                .await
                .is_ok()
    }
}
