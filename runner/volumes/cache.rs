//! Keeps an open workspace in memory between the operations of one session.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::base::blocking::Waiter;
use crate::base::task::{Task, lock};
use crate::workspace::history::Workspace;

/// An idle session gives the memory back after this long, and lets the history be trimmed.
const LIFE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Cache(Arc<Mutex<Option<(Workspace, Task)>>>);

impl Cache {
    pub fn take(&self) -> Option<Workspace> {
        lock(&self.0).take().map(|(workspace, _)| workspace)
    }

    /// Keeps a workspace for a while. All that has been done to the workspace must have been saved.
    pub fn keep(&self, workspace: Workspace, waiter: &Waiter) {
        let slot = Arc::downgrade(&self.0);
        let expiry = waiter.spawn(async move {
            tokio::time::sleep(LIFE).await;
            drop(slot.upgrade().map(|slot| lock(&slot).take()));
        });
        *lock(&self.0) = Some((workspace, expiry));
    }
}
