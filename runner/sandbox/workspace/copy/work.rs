//! Finds the agent's work in a copy, and notes what the person has seen or said of it.

use super::changes::{Change, Changes};
use super::committed::Committed;
use super::ledger::Ledger;
use super::look::Sight;
use super::{Locked, PrivateCopy, repository, scan, undone};
use crate::base::failure::{Context, Result};
use crate::link::Link;

/// How much is asked of git in the copy.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    /// Nothing.
    Files,
    /// Which work there is besides files.
    Counted,
    /// Which changes undo the person's work.
    Offered,
    /// Both.
    Whole,
}

impl PrivateCopy {
    /// All of the agent's work, with its files fetched to the host.
    pub async fn changes(&self, link: Option<&Link>) -> Result<Changes> {
        self.lock().await?.find_changes(link, Depth::Whole).await
    }

    /// The changed files, as of a look that was taken a moment ago.
    pub async fn changes_in(&self, sight: &Sight, link: &Link) -> Result<Changes> {
        let locked = self.lock().await?;
        locked
            .compare(sight, locked.ledger().await?, link, Depth::Offered)
            .await
    }

    /// Locks the copy to apply changes that were found a while ago, and drops from them what has
    /// been applied or discarded since.
    pub async fn lock_for(&self, changes: &mut Changes, link: &Link) -> Result<Locked> {
        let locked = self.lock().await?;
        let now = locked.find_changes(Some(link), Depth::Files).await?.list;
        changes
            .list
            .retain(|change| now.binary_search_by(|it| it.path.cmp(&change.path)).is_ok());
        Ok(locked)
    }

    /// What would be lost with the copy, if anything.
    pub async fn unapplied(&self) -> Result<Option<String>> {
        let changes = self
            .lock()
            .await?
            .find_changes(None, Depth::Counted)
            .await?;
        let files = match changes.count() {
            0 => None,
            1 => Some("1 unapplied change".to_owned()),
            count => Some(format!("{count} unapplied changes")),
        };
        let work: Vec<_> = files.into_iter().chain(changes.other_work).collect();
        Ok((!work.is_empty()).then(|| work.join(", ")))
    }

    /// Remembers what the person is about to see, for [`PrivateCopy::unseen`].
    pub async fn note_shown(&self, changes: &Changes) -> Result<()> {
        let shown: Vec<_> = changes
            .list
            .iter()
            .map(|it| (it.path.clone(), it.version()))
            .collect();
        self.lock()
            .await?
            .edit(move |ledger| ledger.shown.extend(shown))
            .await
    }

    /// Remembers that the person does not want these applied unasked.
    pub async fn note_declined(&self, changes: &Changes) -> Result<()> {
        let left: Vec<_> = changes
            .list
            .iter()
            .map(|it| (it.path.clone(), it.version()))
            .collect();
        self.lock()
            .await?
            .edit(move |ledger| ledger.declined.extend(left))
            .await
    }

    /// A change that is not as `diff` showed it, if `diff` has been run since the last turn.
    pub fn unseen<'a>(&self, changes: &'a Changes) -> Result<Option<&'a Change>> {
        let shown = self.ledger()?.shown;
        let differs = |change: &&Change| shown.get(&change.path) != Some(&change.version());
        Ok(changes
            .list
            .iter()
            .find(differs)
            .filter(|_| !shown.is_empty()))
    }

    /// Gives up these changes: their files become the host's again.
    pub async fn revert(&self, changes: Changes) -> Result<()> {
        let (locked, unread) = (self.lock().await?, changes.unread);
        let purged: Vec<_> = unread
            .keys()
            .map(|path| self.top().join(path.as_path()))
            .collect();
        // The ledger forgets them first, so that a cut leaves nothing that looks like a deletion.
        let forget = locked.edit(move |ledger| {
            for change in &changes.list {
                change.settle(ledger);
            }
            ledger
                .files
                .retain(|path, _| !scan::is_unread(path, &unread));
            ledger
                .work
                .retain(|path, _| !scan::is_unread(path, &unread));
        });
        forget.await?;
        let visit = self.visit(None, false).await?;
        let reverted = async {
            let purge = async {
                let mut files = visit.link.files().await?;
                for path in &purged {
                    files.purge(path).await?;
                }
                files.settle().await
            };
            purge.await.context(|| self.cannot("update"))?;
            locked.sync(Some(&visit.link)).await
        }
        .await;
        visit.end().await;
        reverted.map(|notices| notices.iter().for_each(|notice| tracing::info!("{notice}")))
    }
}

impl Locked {
    async fn find_changes(&self, link: Option<&Link>, depth: Depth) -> Result<Changes> {
        let (copy, ledger) = (&self.copy, self.recover(self.ledger().await?, link).await?);
        if ledger.is_filling {
            return Ok(Changes::none(copy.top().to_owned(), copy.spool()?));
        }
        if let Some(notice) = self.notice_of_loss(&ledger) {
            tracing::warn!("{notice}");
        }
        let visit = copy.visit(link, true).await?;
        let found = async {
            let (sight, ledger) = self.look(ledger, &visit.link).await?;
            self.compare(&sight, ledger, &visit.link, depth).await
        };
        let found = Box::pin(found).await;
        visit.end().await;
        found
    }

    async fn compare(
        &self,
        sight: &Sight,
        mut ledger: Ledger,
        link: &Link,
        depth: Depth,
    ) -> Result<Changes> {
        let copy = &self.copy;
        let mut changes = Changes::none(copy.top().to_owned(), copy.spool()?);
        let listed = async { changes.list(sight, &ledger, &mut link.files().await?).await };
        listed.await.context(|| copy.cannot("read"))?;
        let compared = self.blocking(move |copy| {
            let count = changes.list.len();
            changes
                .compare(&mut ledger)
                .context(|| copy.cannot("compare"))?;
            if changes.list.len() < count {
                copy.keep(&mut ledger)?;
            }
            Ok((changes, ledger))
        });
        let (mut changes, ledger) = compared.await?;
        if matches!(depth, Depth::Counted | Depth::Whole) {
            let work = repository::work(copy, &ledger, link).await;
            changes.other_work = work.context(|| copy.cannot("read"))?;
        }
        let is_offered = matches!(depth, Depth::Offered | Depth::Whole);
        if changes.list.is_empty() || sight.outline.history.is_none() || !is_offered {
            return Ok(changes);
        }
        let committed = Committed::fetch(link, &mut changes).await;
        let Some(committed) = committed.context(|| copy.cannot("ask git about"))? else {
            return Ok(changes);
        };
        self.blocking(move |copy| {
            let held = undone::hold_back(&mut changes, &committed, &ledger);
            held.context(|| copy.cannot("compare")).map(|()| changes)
        })
        .await
    }

    async fn edit(&self, change: impl FnOnce(&mut Ledger) + Send + 'static) -> Result<()> {
        self.blocking(move |copy| {
            let mut ledger = copy.ledger()?;
            change(&mut ledger);
            copy.keep(&mut ledger)
        })
        .await
    }
}
