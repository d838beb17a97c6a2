//! Finds the agent's work in a copy, and notes what the person has seen or said of it.

use std::io;

use super::changes::{Change, Changes};
use super::committed::Committed;
use super::ledger::Ledger;
use super::source::Outline;
use super::{Locked, PrivateCopy, repository, scan, undone};
use crate::base::failure::{Context, Result};
use crate::sandbox::link::Link;

impl PrivateCopy {
    /// All of the agent's work, with its files fetched to the host.
    pub async fn changes(&self, link: Option<&Link>) -> Result<Changes> {
        self.lock().await?.find_changes(link, true, |_| true).await
    }

    /// The changed files, unless they still have the [`Changes::digest`] that is `known`.
    pub async fn changes_since(&self, link: &Link, known: Option<&str>) -> Result<Option<Changes>> {
        let is_new = |changes: &Changes| known != Some(&changes.digest());
        let changes = self.lock().await?.find_changes(Some(link), false, is_new).await?;
        Ok(Some(changes).filter(is_new))
    }

    /// Locks the copy to apply changes that were found a while ago, and drops from them what has
    /// been applied or discarded since.
    pub async fn lock_for(&self, changes: &mut Changes, link: &Link) -> Result<Locked> {
        let locked = self.lock().await?;
        let now = locked.find_changes(Some(link), false, |_| false).await?.list;
        changes.list.retain(|change| now.binary_search_by(|it| it.path.cmp(&change.path)).is_ok());
        Ok(locked)
    }

    /// What would be lost with the copy, if anything.
    pub async fn unapplied(&self) -> Result<Option<String>> {
        let changes = self.lock().await?.find_changes(None, true, |_| false).await?;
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
        let shown: Vec<_> = changes.list.iter().map(|it| (it.path.clone(), it.version())).collect();
        self.lock().await?.edit(move |ledger| ledger.shown.extend(shown)).await
    }

    /// Remembers that the person does not want these applied unasked.
    pub async fn note_declined(&self, changes: &Changes) -> Result<()> {
        let left: Vec<_> = changes.list.iter().map(|it| (it.path.clone(), it.version())).collect();
        self.lock().await?.edit(move |ledger| ledger.declined.extend(left)).await
    }

    /// A change that is not as `diff` showed it, if `diff` has been run since the last turn.
    pub fn unseen<'a>(&self, changes: &'a Changes) -> Result<Option<&'a Change>> {
        let shown = self.ledger()?.shown;
        let differs = |change: &&Change| shown.get(&change.path) != Some(&change.version());
        Ok(changes.list.iter().find(differs).filter(|_| !shown.is_empty()))
    }

    /// Gives up these changes: their files become the host's again.
    pub async fn revert(&self, changes: Changes) -> Result<()> {
        let (locked, unread) = (self.lock().await?, changes.unread);
        let purged: Vec<_> = unread.keys().map(|path| self.top().join(path.as_path())).collect();
        // The ledger forgets them first, so that a cut leaves nothing that looks like a deletion.
        let forget = locked.edit(move |ledger| {
            for change in &changes.list {
                ledger.settle(&change.path, change.version(), change.stamp);
            }
            ledger.files.retain(|path, _| !scan::is_unread(path, &unread));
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
    /// Asks git which changes undo the person's work only if `will_be_offered` says so.
    async fn find_changes(
        &self,
        link: Option<&Link>,
        with_other_work: bool,
        will_be_offered: impl Fn(&Changes) -> bool,
    ) -> Result<Changes> {
        let (copy, ledger) = (&self.copy, self.recover(self.ledger().await?, link).await?);
        let changes = Changes::none(copy.top().to_owned(), copy.spool()?);
        if ledger.is_filling {
            return Ok(changes);
        }
        if let Some(notice) = self.notice_of_loss(&ledger) {
            tracing::warn!("{notice}");
        }
        let outline = self.blocking(|copy| copy.source.outline()).await?;
        let visit = copy.visit(link, true).await?;
        let found = async {
            let (mut changes, ledger) =
                self.compare(changes, ledger, &outline, &visit.link).await?;
            if with_other_work {
                let work = repository::work(copy, &ledger, &visit.link).await;
                changes.other_work = work.context(|| copy.cannot("read"))?;
            }
            if changes.list.is_empty() || outline.history.is_none() || !will_be_offered(&changes) {
                return Ok(changes);
            }
            let committed = Committed::fetch(&visit.link, &mut changes).await;
            let Some(committed) = committed.context(|| copy.cannot("ask git about"))? else {
                return Ok(changes);
            };
            self.blocking(move |copy| {
                let held = undone::hold_back(&mut changes, &committed, &ledger);
                held.context(|| copy.cannot("compare")).map(|()| changes)
            })
            .await
        }
        .await;
        visit.end().await;
        found
    }

    async fn compare(
        &self,
        mut changes: Changes,
        mut ledger: Ledger,
        outline: &Outline,
        link: &Link,
    ) -> Result<(Changes, Ledger)> {
        let copy = &self.copy;
        let fetched: io::Result<()> = async {
            let (mut files, known) = (link.files().await?, &ledger.files);
            let scan = scan::scan_tracked(&mut files, copy.top(), outline, known, &copy.forced);
            changes.fetch(scan.await?, &ledger, outline, &mut files).await
        }
        .await;
        fetched.context(|| copy.cannot("read"))?;
        self.blocking(move |copy| {
            let count = changes.list.len();
            changes.compare(&mut ledger).context(|| copy.cannot("compare"))?;
            if changes.list.len() < count {
                copy.keep(&mut ledger)?;
            }
            Ok((changes, ledger))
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
