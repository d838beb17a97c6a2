//! Where in the person's history a workspace's base is, and how an update moves it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::workspace::fs::RelPath;
use crate::workspace::git::refs::{self, Checkout, RefDeltas};

/// A workspace remembers this many of the commits that it has had as its base.
const MAX_BASE_COMMITS: usize = 100;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Origin {
    /// What the person had checked out at the last sync.
    pub checkout: Option<Checkout>,
    /// What they had at the syncs since the workspace last held no work, the oldest first.
    pub commits: Vec<Option<String>>,
    /// The paths that a sync or a discard has written while the agent had commits or staging of
    /// its own. What those hold there may enter no branch.
    #[serde(rename = "synced")]
    pub replaced: BTreeSet<RelPath>,
}

/// A move of a workspace's base to another of the person's commits or branches.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rebase {
    pub from: Origin,
    pub to: Origin,
    /// The changes to the person's refs, as the copy's git has followed them.
    pub followed: RefDeltas,
}

impl Origin {
    /// Notes what the person has checked out at a sync.
    pub fn advance(&mut self, checkout: Option<Checkout>, holds_work: bool) {
        if !holds_work {
            self.commits.clear();
        }
        if let Some(Checkout { commit, .. }) = &checkout {
            self.commits.retain(|known| known != commit);
            self.commits.push(commit.clone());
        }
        if self.commits.len() > MAX_BASE_COMMITS {
            // The oldest is the one that all the work surely fits.
            self.commits.remove(1);
        }
        self.checkout = checkout;
    }

    pub fn commit(&self) -> Option<&str> {
        self.checkout.as_ref()?.commit.as_deref()
    }
}

impl Rebase {
    /// Goes on back through an earlier move, which ended where this one does.
    pub fn take_back(&mut self, earlier: &Self) {
        self.to = earlier.from.clone();
        refs::take_back(&mut self.followed, &earlier.followed);
    }
}
