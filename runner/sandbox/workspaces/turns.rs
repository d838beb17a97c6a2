//! What happens to a workspace around a turn.

use super::Handle;
use super::connection::Reach;
use crate::base::failure::{Context, Result};
use crate::base::task;
use crate::link::Link;
use crate::workspace::git::refs::RefDeltas;
use crate::workspace::history::{News, OpenTurn, Operation};
use crate::workspace::ops::{self, Unapplied, Updated};
use crate::workspace::store::record::Durability;

impl Handle {
    /// Brings in the person's edits and commits, unless this is a task. Returns notices for them.
    pub async fn sync(&self, link: Option<&Link>) -> Result<Vec<String>> {
        let synced = self.run("update", Reach::through(link), |workspace, sides| {
            let scan = ops::survey(sides.folder, sides.outline, &workspace.stored.history.home)?;
            ops::sync(workspace, sides, scan)
        });
        Ok(self.describe_all(&synced.await?))
    }

    /// Merges the folder as it is now into the copy. The caller has the turn.
    pub async fn update(&self, link: Option<&Link>, session: Option<&str>) -> Result<Updated> {
        let session = session.map(str::to_owned);
        let reach = link.cloned().map_or(Reach::WritingWithGit, Reach::Through);
        let updated = self.run("update", reach, move |workspace, sides| {
            ops::refresh_if_stale(workspace, sides)?;
            let scan = ops::survey(sides.folder, sides.outline, &workspace.stored.history.home)?;
            ops::update(workspace, sides, scan, session.as_deref())
        });
        updated.await
    }

    /// Takes a snapshot.
    pub async fn refresh(&self, link: Option<&Link>) -> Result<()> {
        self.run("read", Reach::through_or_reading(link), ops::refresh)
            .await
    }

    /// Finishes what was cut short, so that the log has all that has happened.
    pub async fn catch_up(&self) -> Result<()> {
        let has_dead_turn = self
            .log()
            .dead_turns(&self.stored.name)
            .is_ok_and(|dead| !dead.is_empty());
        let is_cut_short = self
            .stored
            .read_state()
            .is_ok_and(|state| state.pending.is_some());
        let can_be_reached = self.stored.about.is_live || self.volume.is_some();
        if has_dead_turn && can_be_reached {
            self.refresh(None).await?;
        } else if is_cut_short {
            self.run("mend", Reach::Writing, |_, _| Ok(())).await?;
        }
        Ok(())
    }

    /// Opens a turn, and returns what the agent has to be told.
    pub async fn begin_turn(&self, operation: Operation, link: &Link) -> Result<(OpenTurn, News)> {
        let begin = |workspace: &mut _, sides: &mut ops::Sides| {
            ops::begin_turn(workspace, sides, operation)
        };
        self.run("take a snapshot of", Reach::Through(link.clone()), begin)
            .await
    }

    /// Closes a turn. One whose files cannot be seen now gets them from the next snapshot.
    pub async fn end_turn(
        &self,
        mut turn: OpenTurn,
        moved: RefDeltas,
        link: &Link,
    ) -> Result<Unapplied> {
        let number = turn.operation.number;
        turn.has_begun = true;
        let reach = Reach::Through(link.clone());
        let ended = self.run("take a snapshot of", reach, move |workspace, sides| {
            ops::end_turn(workspace, sides, &mut turn, moved)
        });
        let unapplied = ended.await?;
        let history = self.stored.history.clone();
        if let Err(error) = task::blocking(move || history.trim_if_due(number)).await {
            tracing::debug!(
                "the history of {} is not trimmed: {error}",
                self.top().display()
            );
        }
        Ok(unapplied)
    }

    /// Lists a turn that has no snapshots, and returns its number.
    pub fn note_turn(&self, operation: Operation) -> Result<u64> {
        let added = self.log().append(operation, Durability::Cached);
        Ok(added
            .context(|| format!("cannot log a turn in {}", self.title()))?
            .number)
    }
}
