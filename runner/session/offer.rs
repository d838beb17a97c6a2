//! The steps of offering and applying a copy's changes that the terminal and a session share.
//!
//! Each of those asks and reports in its own words.

use std::collections::BTreeMap;

use crate::base::failure::Result;
use crate::volumes::Handle;
use crate::workspace::fs::RelPath;
use crate::workspace::ops::{Applied, Applying};
use crate::workspace::review::{Change, Changes, OtherBranch};
use crate::workspace::worktree::Unread;

/// A copy's changes, divided into those that a plain yes applies and the rest.
pub struct Offer {
    /// The changes that are neither flagged nor in conflict.
    pub changes: Changes,
    /// The title of each change that is flagged or in conflict, with the reason.
    pub blocked: Vec<(String, &'static str)>,
    /// The paths that cannot be compared, and so cannot be applied.
    pub unread: BTreeMap<RelPath, Unread>,
    /// The number of all these, as a person would count them.
    pub total: usize,
}

impl Offer {
    pub fn new(mut changes: Changes) -> Self {
        let total = changes.count();
        let mut blocked = Vec::new();
        for change in changes.shown() {
            if let Some(reason) = change.obstacle() {
                blocked.push((change.title(), reason));
            }
        }
        let unread = std::mem::take(&mut changes.unread);
        changes.list.retain(|change| change.obstacle().is_none());
        Self {
            changes,
            blocked,
            unread,
            total,
        }
    }

    /// Writes the offered changes that still fit into the folder. With `turn`, they are undone
    /// together with that turn.
    pub async fn apply(
        &self,
        copy: &Handle,
        turn: Option<u64>,
        session: Option<&str>,
    ) -> Result<Applied> {
        copy.apply(&self.changes, Applying::WhatFits, turn, session)
            .await
    }
}

/// Returns both branches if there are changes, and they are for another branch than the person's.
pub fn other_branch(changes: &Changes) -> Option<&OtherBranch> {
    if changes.list.is_empty() {
        return None;
    }
    changes.other_branch.as_ref()
}

/// Fails if there are changes, and they are for another branch than the person's.
pub fn require_same_branch(copy: &Handle, changes: &Changes) -> Result<()> {
    match other_branch(changes) {
        Some(other) => Err(copy.refuse_on(other)),
        None => Ok(()),
    }
}

/// Lists the changes that were applied, with a renamed file only under its new name.
pub fn applied_changes(applied: &Applied) -> impl Iterator<Item = &Change> {
    applied.done.iter().filter(|change| !change.is_old_name())
}
