//! Brings the person's own edits into a copy, for the files that the agent has not changed.
//!
//! It may be cut short at any byte. What it is about to write goes into the ledger's journal first,
//! and whoever next opens the ledger looks at which of those writes were made.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use super::beneath::{Beneath, Shape};
use super::ledger::{FileState, Ledger, UNKNOWN, Version, Versions};
use super::path::{CheckedPath, PARTIAL};
use super::scan::{self, Listing, Scan, Unread};
use super::send::{self, Step};
use super::source::Survey;
use super::spool::Spool;
use super::{Locked, repository};
use crate::base::failure::{Context, Result};
use crate::base::text::quoted;
use crate::sandbox::link::{Files, Link};

/// What the copy has at some paths.
struct Sighting {
    /// It includes the files and links that stand where one of the paths needs a folder.
    listing: Listing,
    /// A path that cannot be read is left out.
    versions: Versions,
}

impl Locked {
    /// Returns notices for the person.
    pub(super) async fn catch_up(
        &self,
        mut survey: Survey,
        ledger: Ledger,
        link: Option<&Link>,
    ) -> Result<Vec<String>> {
        let (copy, mut ledger) = (&self.copy, self.recover(ledger, link).await?);
        let mut notices = Vec::from_iter(self.notice_of_loss(&ledger));
        let read = self.blocking(move |copy| {
            let cannot = || copy.cannot("update");
            let history = repository::host_changes(copy, &ledger, &mut survey).context(cannot)?;
            // Whoever sends the agent back to work knows that an earlier diff is out of date.
            let had_shown = !std::mem::take(&mut ledger.shown).is_empty();
            let mut edits = Versions::new();
            if !ledger.is_filling {
                let has_new_stamps;
                (edits, has_new_stamps) =
                    find_edits(&mut ledger, &survey, copy.top()).context(cannot)?;
                let is_stale = had_shown || has_new_stamps || ledger.file == FileState::Missing;
                if edits.is_empty() && is_stale {
                    copy.keep(&mut ledger)?;
                }
            }
            Ok((ledger, survey, edits, history))
        });
        let (mut ledger, survey, edits, history) = read.await?;
        if !ledger.is_filling && edits.is_empty() && history.is_none() {
            return Ok(notices);
        }

        let visit = copy.visit(link, false).await?;
        let delivered = async {
            if ledger.is_filling {
                ledger = self.fill(survey, ledger, &visit.link).await?;
            } else if !edits.is_empty() {
                ledger = self.update(edits, ledger, &visit.link).await?;
            }
            if let Some(history) = history {
                let delivered = repository::deliver(copy, history, &mut ledger, &visit.link).await;
                notices.extend(delivered.context(|| copy.cannot("update"))?);
                self.store(ledger).await?;
            }
            Ok(notices)
        }
        .await;
        visit.end().await;
        delivered
    }

    pub(super) fn notice_of_loss(&self, ledger: &Ledger) -> Option<String> {
        (ledger.file == FileState::Missing).then(|| {
            format!(
                "the ledger of the copy of {} is missing, so the copy is compared with the folder \
                 afresh. Nothing is deleted on either side, and a file that differs is a conflict.",
                quoted(self.copy.top().display())
            )
        })
    }

    /// The helper of a runner that was killed may still be writing what it had been sent.
    async fn only_writer(&self, link: &Link) -> io::Result<Files> {
        let mut files = link.files().await?;
        files.lock_soon(self.copy.top()).await.map(|()| files)
    }

    /// Makes the first copy. Whatever an earlier try has left is the runner's own, and goes.
    async fn fill(&self, survey: Survey, mut ledger: Ledger, link: &Link) -> Result<Ledger> {
        let top = self.copy.top();
        let filled = async {
            let mut files = self.only_writer(link).await?;
            let left = files.list(&[top.to_owned()]).await?.pop().flatten().unwrap_or_default();
            for path in left.iter().filter_map(|entry| CheckedPath::default().child(&entry.name)) {
                files.remove(&top.join(path.as_path())).await?;
            }
            let paths = survey.files.into_iter().map(|(path, _)| path).collect();
            send::everything(paths, &mut files, top).await
        };
        ledger.files = filled.await.context(|| self.copy.cannot("make"))?;
        ledger.is_filling = false;
        self.store(ledger).await
    }

    async fn update(&self, edits: Versions, mut ledger: Ledger, link: &Link) -> Result<Ledger> {
        let (top, mut spool) = (self.copy.top(), self.copy.spool()?);
        let cannot = || self.copy.cannot("update");
        let mut files = self.only_writer(link).await.context(cannot)?;
        let seen = look(&edits, &ledger, &mut files, top, &mut spool).await.context(cannot)?;
        let steps = plan(edits, &seen, &mut ledger);
        if !steps.is_empty() {
            ledger.pending = steps.iter().map(|step| (step.path.clone(), step.version)).collect();
            let noted = self.blocking(move |copy| {
                ledger.write_journal(&copy.store.ledger(&copy.volume)).map(|()| ledger)
            });
            ledger = noted.await?;
            send::carry_out(steps, &mut ledger.files, &mut files, top).await.context(cannot)?;
            ledger.pending.clear();
        }
        self.store(ledger).await
    }

    /// Finds out how far a sync got that was cut short.
    pub(super) async fn recover(&self, mut ledger: Ledger, link: Option<&Link>) -> Result<Ledger> {
        let pending = std::mem::take(&mut ledger.pending);
        if pending.is_empty() {
            return Ok(ledger);
        }
        let (top, mut spool) = (self.copy.top(), self.copy.spool()?);
        let visit = self.copy.visit(link, false).await?;
        let seen = async {
            let mut files = self.only_writer(&visit.link).await?;
            let seen = look(&pending, &ledger, &mut files, top, &mut spool).await?;
            let partial = |path: &CheckedPath| top.join(path.as_path()).with_file_name(PARTIAL);
            let partials: BTreeSet<_> = pending.keys().map(partial).collect();
            files.put_all(move |out| partials.iter().try_for_each(|it| out.discard(it))).await?;
            io::Result::Ok(seen)
        }
        .await;
        visit.end().await;
        let seen = seen.context(|| self.copy.cannot("read"))?;
        for (path, sent) in pending {
            match seen.versions.get(&path) {
                Some(&found) if found == sent => ledger.settle(&path, sent, seen.stamp(&path)),
                Some(&found) if found == ledger.base(&path) => {}
                // The agent has written since, over one or the other. No file has this version, so
                // the path is a conflict.
                _ => ledger.settle(&path, Some(Version::default()), UNKNOWN),
            }
        }
        self.store(ledger).await
    }
}

/// What the host has that the ledger does not, and whether files that were only touched changed the
/// ledger on the way. Blocks while it reads the files whose stamps have changed.
fn find_edits(ledger: &mut Ledger, survey: &Survey, top: &Path) -> io::Result<(Versions, bool)> {
    let (mut edits, mut has_new_stamps) = (Versions::new(), false);
    let (mut host, mut gone) = (Beneath::open(top)?, Vec::new());
    // Both lists are sorted.
    let mut known = ledger.files.iter_mut().peekable();
    for (path, about) in &survey.files {
        gone.extend(std::iter::from_fn(|| known.next_if(|(known, _)| *known < path)));
        let base = known.next_if(|(known, _)| *known == path).map(|(_, base)| base);
        if base.as_ref().is_some_and(|base| base.is_on_host(about)) {
            continue;
        }
        let Some((kind, about, mut content)) = send::readable(&mut host, path)? else { continue };
        let version = Version::of(kind, &mut content, &mut io::sink())?;
        match base {
            Some(base) if base.version == version => {
                (base.on_host, has_new_stamps) = (about.stamp, true);
            }
            _ => drop(edits.insert(path.clone(), Some(version))),
        }
    }
    for (path, base) in gone.into_iter().chain(known) {
        // An ignored file that the agent made git track stays in the copy once it is applied.
        let is_forced = ledger.applied.get(path).is_some_and(|it| it.version == Some(base.version))
            && survey.left_out.ignored.iter().any(|ignored| path.is_within(ignored))
            && matches!(host.about(path.as_path()), Ok(Some(_)));
        if !is_forced {
            edits.insert(path.clone(), None);
        }
    }
    Ok((edits, has_new_stamps))
}

async fn look(
    at: &Versions,
    ledger: &Ledger,
    files: &mut Files,
    top: &Path,
    spool: &mut Spool,
) -> io::Result<Sighting> {
    let is_on_the_way = |path: &CheckedPath| at.contains_key(path) || path.has_below(at);
    let Scan { mut listing, mut unread } = scan::scan(files, top, is_on_the_way).await?;
    listing.retain(|_, found| found.shape != Shape::Folder);
    let is_as_known = |path: &CheckedPath| {
        listing.get(path).zip(ledger.files.get(path)).is_some_and(|(a, b)| a.stamp == b.in_copy)
    };
    let suspects = listing.iter().filter(|(path, _)| at.contains_key(path) && !is_as_known(path));
    let fetched = spool.fetch(files, top, suspects.collect(), &mut unread).await?;
    let version = |path: &CheckedPath| match fetched.get(path) {
        Some(content) => Some(content.version),
        None => ledger.base(path).filter(|_| is_as_known(path)),
    };
    let versions = readable(at, &unread).map(|path| (path.clone(), version(path))).collect();
    Ok(Sighting { listing, versions })
}

fn readable<'a>(paths: &'a Versions, unread: &Unread) -> impl Iterator<Item = &'a CheckedPath> {
    paths.keys().filter(|path| !scan::is_unread(path, unread))
}

impl Sighting {
    fn stamp(&self, path: &CheckedPath) -> u64 {
        self.listing.get(path).map_or(UNKNOWN, |found| found.stamp)
    }
}

/// The edits that the agent's work is not in the way of. Those that the copy has are settled.
fn plan(edits: Versions, seen: &Sighting, ledger: &mut Ledger) -> Vec<Step> {
    let (mut steps, mut removed) = (Vec::new(), BTreeSet::new());
    for (path, version) in edits {
        let Some(&in_copy) = seen.versions.get(&path) else { continue };
        // Through a link of the agent's, the file would land elsewhere and then seem deleted.
        let is_blocked =
            || path.parents().any(|it| seen.listing.contains_key(&it) && !removed.contains(&it));
        if in_copy == version {
            ledger.settle(&path, in_copy, seen.stamp(&path));
        } else if in_copy == ledger.base(&path) && !is_blocked() {
            removed.extend(version.is_none().then(|| path.clone()));
            let over = seen.listing.get(&path).map(|found| found.exact_stamp);
            steps.push(Step { path, version, over });
        }
    }
    // Removals come first, which makes room where a folder has become a file.
    steps.sort_by_key(|step| step.version.is_some());
    steps
}
