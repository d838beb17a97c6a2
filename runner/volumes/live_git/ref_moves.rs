//! Decides which of the agent's refs the person's repository takes, and keeps the others aside.

use std::collections::BTreeSet;
use std::io;

use crate::base::text::{quoted, some_of};
use crate::workspace::git::refs::{self, BRANCHES, DELETED, HEAD, Move, Refs, SYMBOLIC, is_id};
use crate::workspace::git::{Baseline, Git};

/// A fetch makes these again, so nothing of them needs keeping.
const REMOTES: &str = "refs/remotes/";

/// The refs that the agent has made, moved or deleted, and that may come back.
pub fn moved(own: &Refs, base: &Baseline) -> Vec<String> {
    let names: BTreeSet<_> = own.keys().chain(base.refs.keys()).collect();
    let may_return = |name: &str| match own.get(name) {
        Some(value) if name == HEAD => {
            is_id(value) || value.starts_with(&format!("{SYMBOLIC}{BRANCHES}"))
        }
        None if name == HEAD => false,
        // A replacement would make the person's git show other commits than those it has.
        _ if name.starts_with("refs/replace/") || name == DELETED => false,
        value => value
            .into_iter()
            .chain(base.refs.get(name))
            .all(|value| is_id(value)),
    };
    names
        .into_iter()
        .filter(|name| base.is_moved(name, own.get(*name)) && may_return(name))
        .cloned()
        .collect()
}

/// The refs of the two sides.
pub struct Meeting<'a> {
    pub own: &'a Refs,
    pub host: Refs,
    /// The branches that other worktrees have checked out.
    pub in_use: Vec<String>,
}

fn checkout(refs: &Refs) -> (Option<&str>, Option<&String>) {
    (refs::branch(refs), refs::commit(refs))
}

impl Meeting<'_> {
    /// Whether each side has changed what is checked out, in its own way.
    pub fn have_parted(&self, base: &Baseline) -> bool {
        let [own, host, base] = [self.own, &self.host, &base.refs].map(checkout);
        own != base && host != base && own != host
    }

    /// Moves the person's refs, never one that they have moved, and notes each in `base`.
    pub async fn settle(
        mut self,
        git: &Git,
        moved: &[String],
        base: &mut Baseline,
        why: &str,
        notices: &mut Vec<String>,
    ) -> io::Result<()> {
        let have_parted = self.have_parted(base);
        if have_parted {
            self.in_use
                .extend(refs::branch(&self.host).map(str::to_owned));
        }
        let mut moves = Vec::new();
        let mut contested = Vec::new();
        let mut deleted = Vec::new();
        for name in moved.iter().filter(|name| *name != HEAD) {
            let it = Move {
                name: name.clone(),
                old: self.host.get(name).cloned(),
                new: self.own.get(name).cloned(),
            };
            let is_free = it.old.as_ref() == base.refs.get(name) && !self.in_use.contains(name);
            match (&it.old, &it.new) {
                (old, new) if old == new => {}
                // Deleting the branch that is checked out would leave the person with no history.
                (_, None) if refs::branch(self.own) == Some(name) => {}
                (Some(old), None) if is_free && !name.starts_with(REMOTES) => {
                    git.remember(name, old).await?;
                    deleted.push(refs::describe(name));
                    moves.push(it);
                }
                _ if is_free => moves.push(it),
                _ => contested.push(name.clone()),
            }
        }
        contested.extend(
            git.move_refs(moves, why)
                .await
                .into_iter()
                .map(|(it, _)| it.name),
        );

        let mut head = self
            .own
            .get(HEAD)
            .filter(|it| self.host.get(HEAD) != Some(it))
            .cloned();
        if !moved.iter().any(|name| name == HEAD) {
            head = None;
        } else if have_parted {
            contested.extend(head.take().map(|_| HEAD.to_owned()));
        } else if let Some(branch) = refs::branch(self.own)
            && contested
                .iter()
                .chain(&self.in_use)
                .any(|name| name == branch)
        {
            // The files are those of the agent's commit, which that branch does not have here.
            head = refs::commit(self.own).cloned();
        }
        for name in &contested {
            notices.extend(self.keep_aside(git, name, why).await?);
        }
        if head.is_some() {
            let it = Move {
                name: HEAD.into(),
                old: self.host.get(HEAD).cloned(),
                new: head,
            };
            git.move_refs(vec![it], why)
                .await
                .pop()
                .map_or(Ok(()), |(_, error)| Err(error))?;
        }
        if !deleted.is_empty() {
            let command = quoted(format!("git reflog {DELETED}"));
            notices.push(format!(
                "The agent deleted {}. {command} still has the commits.",
                some_of(deleted)
            ));
        }
        for name in moved {
            base.mark_synced(name, self.own.get(name));
        }
        Ok(())
    }

    async fn keep_aside(&self, git: &Git, name: &str, why: &str) -> io::Result<Option<String>> {
        let Some(ours) = self
            .own
            .get(name)
            .filter(|it| is_id(it) && !name.starts_with(REMOTES))
        else {
            return Ok(None);
        };
        let theirs = if name == HEAD {
            refs::commit(&self.host)
        } else {
            self.host.get(name)
        };
        if let Some(theirs) = theirs
            && git.is_ancestor(ours, theirs).await
        {
            return Ok(None);
        }
        let aside = refs::aside(name, ours);
        let it = Move {
            name: aside.clone(),
            old: None,
            new: Some(ours.clone()),
        };
        if self.host.get(&aside) != Some(ours)
            && let Some((_, error)) = git.move_refs(vec![it], why).await.pop()
        {
            return Err(error);
        }
        let name = refs::describe(name);
        let aside = refs::describe(&aside);
        Ok(Some(format!(
            "You have moved or checked out {name}, so it stays as you have it. The agent's \
             commits are on {aside}."
        )))
    }
}
