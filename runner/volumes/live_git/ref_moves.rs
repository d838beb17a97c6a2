//! Decides which of the agent's refs the person's repository takes, and keeps the others aside.

use std::collections::BTreeSet;
use std::io;

use crate::base::text::{quoted, some_of};
use crate::workspace::git::refs::{self, BRANCHES, DELETED, HEAD, Move, Refs, SYMBOLIC, is_id};
use crate::workspace::git::{Baseline, Git};

/// The remote-tracking refs. A fetch makes these again, so nothing of them needs keeping.
const REMOTES: &str = "refs/remotes/";

/// Returns the refs that the agent has made, moved or deleted, and that may come back.
pub fn moved(agent: &Refs, base: &Baseline) -> Vec<String> {
    let names: BTreeSet<_> = agent.keys().chain(base.refs.keys()).collect();
    let mut moved = Vec::new();
    for name in names {
        let value = agent.get(name);
        if base.is_moved(name, value) && may_come_back(name, value, base) {
            moved.push(name.clone());
        }
    }
    moved
}

/// Returns whether the person's repository may take this value of a ref, or its deletion.
fn may_come_back(name: &str, value: Option<&String>, base: &Baseline) -> bool {
    if name == HEAD {
        let on_branch = format!("{SYMBOLIC}{BRANCHES}");
        return value.is_some_and(|value| is_id(value) || value.starts_with(&on_branch));
    }
    // A replacement would make the person's git show other commits than those it has.
    if name.starts_with("refs/replace/") || name == DELETED {
        return false;
    }
    let is_direct = |value: &String| is_id(value);
    value.is_none_or(is_direct) && base.refs.get(name).is_none_or(is_direct)
}

/// A three-way merge of the agent's refs into the person's.
pub struct RefMerge<'a> {
    pub agent: &'a Refs,
    pub host: Refs,
    /// The branches that other worktrees have checked out.
    pub in_use: Vec<String>,
}

/// What is to become of the refs that the agent has moved, other than `HEAD`.
#[derive(Default)]
struct MovePlan {
    moves: Vec<Move>,
    /// The refs that stay as the person has them.
    contested: Vec<String>,
    /// The refs among `moves` that are deleted, each with its last value.
    deleted: Vec<(String, String)>,
}

/// Returns the branch and the commit that are checked out.
fn checkout(refs: &Refs) -> (Option<&str>, Option<&String>) {
    (refs::branch(refs), refs::commit(refs))
}

impl RefMerge<'_> {
    /// Returns whether each side has changed what is checked out, in its own way.
    pub fn checkouts_diverge(&self, base: &Baseline) -> bool {
        let agent = checkout(self.agent);
        let host = checkout(&self.host);
        let base = checkout(&base.refs);
        agent != base && host != base && agent != host
    }

    /// Moves the person's refs, never one that they have moved, and marks each as synced in `base`.
    ///
    /// `reason` is the message for the reflog.
    pub async fn apply(
        mut self,
        git: &Git,
        moved: &[String],
        base: &mut Baseline,
        reason: &str,
        notices: &mut Vec<String>,
    ) -> io::Result<()> {
        let checkouts_diverge = self.checkouts_diverge(base);
        if checkouts_diverge && let Some(branch) = refs::branch(&self.host) {
            self.in_use.push(branch.to_owned());
        }

        let MovePlan {
            moves,
            mut contested,
            deleted,
        } = self.plan(moved, base);
        for (name, id) in &deleted {
            git.remember(name, id).await?;
        }
        for (refused, _) in git.move_refs(moves, reason).await {
            contested.push(refused.name);
        }

        let mut new_head = None;
        if moved.iter().any(|name| name == HEAD) {
            if !checkouts_diverge {
                new_head = self.new_head(&contested);
            } else if self.differing_head().is_some() {
                contested.push(HEAD.to_owned());
            }
        }
        for name in &contested {
            if let Some(notice) = self.keep_aside(git, name, reason).await? {
                notices.push(notice);
            }
        }
        if let Some(head) = new_head {
            move_ref(git, HEAD, self.host.get(HEAD), head, reason).await?;
        }

        if !deleted.is_empty() {
            notices.push(describe_deletions(&deleted));
        }
        for name in moved {
            base.mark_synced(name, self.agent.get(name));
        }
        Ok(())
    }

    fn plan(&self, moved: &[String], base: &Baseline) -> MovePlan {
        let mut plan = MovePlan::default();
        for name in moved {
            let old = self.host.get(name);
            let new = self.agent.get(name);
            if name == HEAD || old == new {
                continue;
            }
            // Deleting the branch that is checked out would leave the person with no history.
            if new.is_none() && refs::branch(self.agent) == Some(name) {
                continue;
            }
            if old != base.refs.get(name) || self.in_use.contains(name) {
                plan.contested.push(name.clone());
                continue;
            }

            if let Some(id) = old
                && new.is_none()
                && !name.starts_with(REMOTES)
            {
                plan.deleted.push((name.clone(), id.clone()));
            }
            plan.moves.push(Move {
                name: name.clone(),
                old: old.cloned(),
                new: new.cloned(),
            });
        }
        plan
    }

    /// Returns the agent's `HEAD`, unless the person's is the same.
    fn differing_head(&self) -> Option<&String> {
        let head = self.agent.get(HEAD);
        head.filter(|head| self.host.get(HEAD) != Some(head))
    }

    /// Returns the value that the person's `HEAD` takes to follow the agent's, if it has to change.
    fn new_head(&self, contested: &[String]) -> Option<&String> {
        let mut unavailable = contested.iter().chain(&self.in_use);
        if let Some(branch) = refs::branch(self.agent)
            && unavailable.any(|name| name == branch)
        {
            // The files are those of the agent's commit, which that branch does not have here.
            return refs::commit(self.agent);
        }
        self.differing_head()
    }

    /// Keeps the agent's commits on a contested ref under another name, unless the person has them.
    /// Returns a sentence that says where they are.
    async fn keep_aside(&self, git: &Git, name: &str, reason: &str) -> io::Result<Option<String>> {
        let Some(agent_id) = self.agent.get(name) else {
            return Ok(None);
        };
        if !is_id(agent_id) || name.starts_with(REMOTES) {
            return Ok(None);
        }
        let host_id = if name == HEAD {
            refs::commit(&self.host)
        } else {
            self.host.get(name)
        };
        if let Some(host_id) = host_id
            && git.is_ancestor(agent_id, host_id).await
        {
            return Ok(None);
        }

        let aside = refs::aside(name, agent_id);
        if self.host.get(&aside) != Some(agent_id) {
            move_ref(git, &aside, None, agent_id, reason).await?;
        }
        let name = refs::describe(name);
        let aside = refs::describe(&aside);
        Ok(Some(format!(
            "You have moved or checked out {name}, so it stays as you have it. The agent's \
             commits are on {aside}."
        )))
    }
}

/// Moves one ref from `old` to `new`.
async fn move_ref(
    git: &Git,
    name: &str,
    old: Option<&String>,
    new: &str,
    reason: &str,
) -> io::Result<()> {
    let change = Move {
        name: name.to_owned(),
        old: old.cloned(),
        new: Some(new.to_owned()),
    };
    match git.move_refs(vec![change], reason).await.pop() {
        Some((_, error)) => Err(error),
        None => Ok(()),
    }
}

fn describe_deletions(deleted: &[(String, String)]) -> String {
    let names: Vec<_> = deleted
        .iter()
        .map(|(name, _)| refs::describe(name))
        .collect();
    let command = quoted(format!("git reflog {DELETED}"));
    format!(
        "The agent deleted {}. {command} still has the commits.",
        some_of(names)
    )
}
