//! What happens to a workspace around a turn.

use super::Handle;
use super::connection::Reach;
use crate::base::failure::{Context, Result};
use crate::base::task;
use crate::link::Link;
use crate::workspace::history::{News, OpenTurn, Operation, Workspace};
use crate::workspace::ops::{self, Sides, Unapplied, Updated};
use crate::workspace::store::record::Durability;

/// What an error says that the runner could not do around a turn.
const SNAPSHOT: &str = "take a snapshot of";

impl Handle {
    /// Brings in the person's edits and commits, unless this is a task. Returns notices for them.
    pub async fn sync(&self, link: Option<&Link>) -> Result<Vec<String>> {
        let handle = self.clone();
        let synced = self.run("update", Reach::through(link), move |workspace, sides| {
            let sync = |workspace: &mut Workspace, sides: &mut Sides| {
                let scan = ops::scan_folder(sides.folder, sides.folder_info, handle.home())?;
                Ok(handle.describe_all(&ops::sync(workspace, sides, scan)?))
            };
            match &handle.idle_watch {
                Some(idle_watch) => idle_watch.sync(workspace, sides, sync),
                None => sync(workspace, sides),
            }
        });
        synced.await
    }

    /// Merges the folder as it is now into the copy. The caller has the turn.
    pub async fn update(&self, link: Option<&Link>, session: Option<&str>) -> Result<Updated> {
        self.require_copy("an update")?;
        let session = session.map(str::to_owned);
        let reach = link.cloned().map_or(Reach::WritingWithGit, Reach::Through);
        let updated = self.run("update", reach, move |workspace, sides| {
            ops::update(workspace, sides, session.as_deref())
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
        let visitors = self.stored.visitors().unwrap_or_default();
        let was_left = visitors.iter().any(|visitor| !visitor.is_running);
        if self.is_live() && (has_dead_turn || was_left) && self.can_deliver() {
            Box::pin(self.deliver()).await?;
        } else if has_dead_turn && self.volume.is_some() {
            self.refresh(None).await?;
        } else if is_cut_short {
            self.run("mend", Reach::Writing, |_, _| Ok(())).await?;
        }
        Ok(())
    }

    /// Says whether this live workspace has a volume, and a folder to mirror that with.
    pub(super) fn can_deliver(&self) -> bool {
        self.volume.is_some() && self.is_active() && !self.is_stray()
    }

    /// Opens a turn, and returns what the agent has to be told.
    pub async fn begin_turn(&self, operation: Operation, link: &Link) -> Result<(OpenTurn, News)> {
        if self.is_live() {
            let begin = |workspace: &mut _| ops::begin_turn(workspace, None, operation);
            return self.run_without_sides(SNAPSHOT, begin).await;
        }
        let begin = |workspace: &mut _, sides: &mut Sides| {
            ops::begin_turn(workspace, Some(sides), operation)
        };
        self.run(SNAPSHOT, Reach::Through(link.clone()), begin)
            .await
    }

    /// Closes a turn. One whose files cannot be seen now gets them from the next snapshot.
    pub async fn end_turn(&self, mut turn: OpenTurn, link: &Link) -> Result<Unapplied> {
        let number = turn.operation.number;
        turn.has_begun = true;
        let unapplied = if self.is_live() {
            let end = move |workspace: &mut _| ops::end_turn(workspace, None, &mut turn);
            self.run_without_sides(SNAPSHOT, end).await?
        } else {
            self.end_turn_in_copy(turn, link).await?
        };
        self.trim_if_due(number).await;
        Ok(unapplied)
    }

    async fn end_turn_in_copy(&self, mut turn: OpenTurn, link: &Link) -> Result<Unapplied> {
        let reach = Reach::Through(link.clone());
        let idle_watch = self.idle_watch.clone();
        let ended = self.run_connected(SNAPSHOT, reach, move |workspace, sides, connection| {
            let mut end = |workspace: &mut Workspace, sides: Option<&mut Sides>| {
                ops::end_turn(workspace, sides, &mut turn)
            };
            match idle_watch {
                Some(idle_watch) => idle_watch.end_turn(workspace, sides, connection, end),
                None => end(workspace, Some(sides)),
            }
        });
        ended.await
    }

    /// Frees what undo no longer needs, if that is due after turn `number`.
    async fn trim_if_due(&self, number: u64) {
        let history = self.stored.history.clone();
        let cache = self.cache.clone();
        let trim = move || {
            if history.is_trim_due(number)? {
                // Nothing is trimmed while anyone has the contents open.
                drop(cache.and_then(|cache| cache.take()));
                history.trim()?;
            }
            std::io::Result::Ok(())
        };
        if let Err(error) = task::blocking(trim).await {
            tracing::debug!(
                "the history of {} is not trimmed: {error}",
                self.top().display()
            );
        }
    }

    /// Lists a turn that has no snapshots, and returns its number.
    pub fn note_turn(&self, operation: Operation) -> Result<u64> {
        let added = self.log().append(operation, Durability::Cached);
        Ok(added
            .context(|| format!("cannot log a turn in {}", self.title()))?
            .number)
    }
}
