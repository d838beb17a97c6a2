//! Shows, applies and discards a copy's changes.

use std::sync::Arc;

use super::Handle;
use super::connection::Reach;
use super::words::describe_ignored;
use crate::base::failure::{Context, Result};
use crate::base::task;
use crate::base::text::{counted, some_of};
use crate::link::Link;
use crate::workspace::fs::RelPath;
use crate::workspace::history::State;
use crate::workspace::ops::{self, Applied, Applying, Left};
use crate::workspace::review::{Change, Changes};
use crate::workspace::store::Overlay;

impl Handle {
    /// Returns all of the agent's work. No machine is asked unless one may have changed the copy.
    pub async fn changes(&self, link: Option<&Link>) -> Result<Changes> {
        let found = self.run(
            "read",
            Reach::through_or_reading(link),
            |workspace, sides| {
                ops::refresh_if_stale(workspace, sides)?;
                ops::changes(workspace, sides, &[])
            },
        );
        found.await
    }

    /// Returns the work as of a snapshot that was taken a moment ago.
    pub async fn changes_as_seen(&self) -> Result<Changes> {
        self.run("read", Reach::Reading, |workspace, sides| {
            ops::changes(workspace, sides, &[])
        })
        .await
    }

    /// Returns the work, with these paths among the changes even if git ignores them.
    pub async fn changes_with(&self, mut named: Vec<RelPath>) -> Result<Changes> {
        let found = self.run("read", Reach::Reading, move |workspace, sides| {
            // To name a folder of source, such as `.`, is not to name the ignored files in it.
            named.retain(|name| !workspace.has_source_below(name));
            ops::refresh_with(&named, workspace, sides)?;
            ops::changes(workspace, sides, &named)
        });
        found.await
    }

    /// Returns what one operation changed in the workspace.
    pub async fn changes_of(&self, number: u64) -> Result<Changes> {
        let found = self.run("read", Reach::Reading, move |workspace, sides| {
            let effects = workspace.log().effects(number)?;
            let files = effects.side(workspace.stored.turn_side()).files.clone();
            Ok(Changes::of_deltas(
                files,
                sides.folder_info,
                Arc::clone(&workspace.blobs),
            ))
        });
        found.await
    }

    /// Remembers what the person is about to see, for [`Handle::unseen`].
    pub async fn note_shown(&self, changes: &Changes) -> Result<()> {
        let shown = changes.versions();
        self.edit_state(move |state| state.shown.extend(shown))
            .await
    }

    /// Remembers that the person does not want these applied unasked.
    pub async fn note_declined(&self, changes: &Changes) -> Result<()> {
        let declined = changes.versions();
        self.edit_state(move |state| state.declined.extend(declined))
            .await
    }

    async fn edit_state(&self, edit: impl FnOnce(&mut State) + Send + 'static) -> Result<()> {
        let held = self.hold().await?;
        let edited = task::blocking(move || held.stored.edit_state(edit)).await;
        edited.context(|| format!("cannot take note in {}", self.title()))
    }

    /// Returns a change that is not as `diff` showed it, if that has run since the last turn.
    pub fn unseen<'a>(&self, changes: &'a Changes) -> Result<Option<&'a Change>> {
        let state = self
            .stored
            .read_state()
            .context(|| format!("cannot read {}", self.title()))?;
        let differs = |change: &&Change| {
            state.shown.get(&change.path) != Some(&change.new)
                && !state.included.contains(&change.path)
        };
        Ok(changes
            .list
            .iter()
            .find(differs)
            .filter(|_| !state.shown.is_empty()))
    }

    /// Writes these changes into the folder. With `turn`, they are undone together with that turn.
    pub async fn apply(
        &self,
        changes: &Changes,
        how: Applying,
        turn: Option<u64>,
        session: Option<&str>,
    ) -> Result<Applied> {
        let approved = changes.list.clone();
        let session = session.map(str::to_owned);
        let applied = self.run("apply", Reach::Reading, move |workspace, sides| {
            ops::apply(workspace, sides, &approved, how, turn, session.as_deref())
        });
        let mut applied = applied.await?;
        if let Some(other) = &applied.other_branch {
            return Err(self.refuse_on(other));
        }
        applied.left.extend(
            changes
                .unread
                .iter()
                .map(|(path, why)| (path.clone(), Left::Unread(*why))),
        );
        Ok(applied)
    }

    /// Gives up these changes, but for the versions that are `kept` of some. Returns those that
    /// stay. The caller has the turn.
    pub async fn discard(&self, changes: Changes, kept: Overlay) -> Result<Vec<(RelPath, Left)>> {
        let left = self.run("change", Reach::Writing, move |workspace, sides| {
            ops::discard(workspace, sides, &changes, &kept)
        });
        left.await
    }

    /// Says what would be lost with the copy, by a new look at its volume. `None` if nothing would.
    pub async fn work(&self) -> Option<String> {
        self.describe_work(false).await
    }

    /// Describes the work that a live workspace holds. A live workspace's work is what is left once
    /// all that can cross has done so.
    async fn describe_live_work(&self) -> Option<String> {
        if self.can_deliver()
            && let Err(failure) = self.deliver().await
        {
            return Some(format!("work that cannot be checked ({failure})"));
        }
        let (Ok(state), Ok(visitors)) = (self.stored.read_state(), self.stored.visitors()) else {
            return Some("work that cannot be checked".into());
        };
        let count = counted(state.unapplied, "change");
        let repositories = state.findings.repositories.iter();
        let mut work: Vec<_> = repositories
            .map(|folder| format!("a nested repository in {folder}"))
            .collect();
        work.extend((state.unapplied > 0).then(|| format!("{count} that your folder lacks")));
        work.extend(
            state
                .live
                .has_git_work
                .then(|| "commits that have not come back".into()),
        );
        work.extend((!visitors.is_empty()).then(|| "what a killed session may have left".into()));
        (!work.is_empty()).then(|| work.join(", "))
    }

    /// Does as [`Handle::work`] does, and can count applied work that the person has rewritten.
    pub(super) async fn describe_work(&self, counts_reworked: bool) -> Option<String> {
        if self.is_live() {
            return Box::pin(self.describe_live_work()).await;
        }
        if self.is_stray() {
            return Some(format!(
                "what may be work, and has lost its folder ({})",
                self.way_back()
            ));
        }
        let changes = match self.changes_with(Vec::new()).await {
            Ok(changes) => changes,
            Err(failure) => return Some(format!("work that cannot be checked ({failure})")),
        };
        let mut work = Vec::new();
        if !changes.is_empty() {
            let names = changes
                .shown()
                .map(Change::title)
                .chain(changes.unread.keys().map(ToString::to_string));
            let count = counted(changes.count(), "unapplied change");
            work.push(format!("{count} ({})", some_of(names.collect())));
        }
        if counts_reworked && !changes.reworked.is_empty() {
            let paths = some_of(changes.reworked.iter().map(ToString::to_string).collect());
            work.push(format!(
                "applied work that you have changed since ({paths})"
            ));
        }
        work.extend(describe_ignored(&changes));
        work.extend((!changes.other_work.is_empty()).then(|| some_of(changes.other_work)));
        (!work.is_empty()).then(|| work.join(", "))
    }
}
