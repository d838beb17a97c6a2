//! A copy's side of the snapshots: its looks, and its undo.

use std::collections::BTreeSet;
use std::io;

use super::ledger::Ledger;
use super::look::Sight;
use super::{Locked, PrivateCopy, send, sync};
use crate::base::failure::{Context, Result};
use crate::link::{Link, Putter};
use crate::sandbox::workspace::snapshots::undo::{CHANGED_SINCE, Plan, Undone};

impl PrivateCopy {
    pub(in super::super) async fn undo(
        &self,
        to: Option<u64>,
        link: Option<&Link>,
    ) -> Result<Undone> {
        let (_turn, locked) = (self.take_turn().await?, self.lock().await?);
        let visit = self.visit(link, false).await?;
        let undone = Box::pin(locked.undo(to, &visit.link)).await;
        visit.end().await;
        undone
    }
}

impl Locked {
    /// `None` for a copy that is still being made.
    pub(in super::super) async fn look_through(
        &self,
        link: Option<&Link>,
    ) -> Result<Option<Sight>> {
        let ledger = self.recover(self.ledger().await?, link).await?;
        if ledger.is_filling {
            return Ok(None);
        }
        if let Some(notice) = self.notice_of_loss(&ledger) {
            tracing::warn!("{notice}");
        }
        let visit = self.copy.visit(link, true).await?;
        let looked = self.look(ledger, &visit.link).await;
        visit.end().await;
        Ok(Some(looked?.0))
    }

    pub(in super::super) async fn trim(&self) -> Result<()> {
        self.blocking(|copy| {
            let Ledger { files, work, .. } = copy.ledger()?;
            let work = work.values().flatten().map(|seen| seen.version);
            copy.log().trim(
                files
                    .values()
                    .map(|base| base.version)
                    .chain(work)
                    .map(|it| it.sha256),
            );
            Ok(())
        })
        .await
    }

    async fn undo(&self, to: Option<u64>, link: &Link) -> Result<Undone> {
        let (copy, log, mut spool) = (&self.copy, self.copy.log(), self.copy.spool()?);
        self.look_through(Some(link)).await?;
        let (plan, mut ledger) = (Plan::new(&log, to)?, self.ledger().await?);
        let (cannot, top) = (|| copy.cannot("undo in"), copy.top().to_owned());
        let mut files = self.only_writer(link).await.context(cannot)?;
        files
            .remove_partials(&sync::folders_of(plan.steps.keys(), &top))
            .await
            .context(cannot)?;
        let seen = sync::look_at(&plan.steps, &ledger, &mut files, &top, &mut spool)
            .await
            .context(cannot)?;
        seen.note(&mut ledger, &spool, &log).context(cannot)?;
        let mut undone = plan
            .changes(|path| ledger.in_copy(path), &mut spool)
            .context(cannot)?;
        undone.was_applied = undone
            .done
            .iter()
            .any(|it| ledger.applied.contains_key(&it.path));
        // Whoever asks for an undo knows that an earlier diff is out of date.
        ledger.shown.clear();
        self.store(ledger).await?;
        if undone.done.is_empty() {
            return Ok(undone);
        }

        // Removals come first, which makes room where a folder becomes a file.
        undone.done.sort_by_key(|change| change.new.is_some());
        let removed = undone
            .done
            .iter()
            .filter(|it| it.new.is_none())
            .map(|it| it.path.clone());
        let removed: BTreeSet<_> = removed.collect();
        let blocked = undone
            .done
            .extract_if(.., |it| seen.is_blocked(&it.path, &removed));
        undone
            .left
            .extend(blocked.map(|it| (it.path, "a file or a link is in its way".into())));
        let mut open = log.begin(plan.entry()).context(|| log.cannot_write())?;
        open.end().context(|| log.cannot_write())?;
        let changes = std::mem::take(&mut undone.done);
        let write = move |putter: &mut Putter| {
            for change in &changes {
                let (to, found) = (
                    top.join(change.path.as_path()),
                    seen.listing.get(&change.path),
                );
                let over = found.map(|found| found.exact_stamp);
                match &change.new {
                    Some(content) => send::swap(putter, &to, content, over, &spool)?,
                    None => putter.discard_if(&to, over.unwrap_or_default())?,
                }
            }
            io::Result::Ok(changes)
        };
        let (changes, stamps) = files.put_all(write).await.context(cannot)?;
        for (change, stamp) in changes.into_iter().zip(stamps) {
            match stamp {
                Some(_) => undone.done.push(change),
                None => undone.left.push((change.path, CHANGED_SINCE.into())),
            }
        }
        drop(files);
        self.look_through(Some(link)).await?;
        open.close();
        undone.done.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(undone)
    }
}
