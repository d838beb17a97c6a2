//! Brings the person's own edits into a copy, merged with the agent's where both changed a file.
//!
//! It may be cut short at any byte. What it is about to write goes into the ledger's journal first,
//! and whoever next opens the ledger looks at which of those writes were made.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::beneath::{Beneath, Shape};
use super::ledger::{FileState, Ledger, Seen, UNKNOWN, Version, Versions, version_of};
use super::merge::Merged;
use super::path::CheckedPath;
use super::scan::{self, Listing, Scan};
use super::send::{self, Step};
use super::source::Survey;
use super::spool::{Content, Spool};
use super::{Locked, look, repository};
use crate::base::failure::{Context, Result};
use crate::base::text::{quoted, some_of};
use crate::link::{Files, Link};
use crate::sandbox::workspace::snapshots::Log;
use crate::sandbox::workspace::snapshots::contents::{Contents, MAX_FILE, MAX_LOOK};

/// What the copy has at some paths.
pub(super) struct Sighting {
    /// It includes the files and links that stand where one of the paths needs a folder.
    pub listing: Listing,
    /// The paths that can be read.
    pub paths: Vec<CheckedPath>,
    /// The files among them whose stamps have changed.
    fetched: std::collections::BTreeMap<CheckedPath, Content>,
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
        notices.extend(notice_of_withheld(&survey.left_out.withheld));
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
                keep_bases(&copy.contents(), &edits, &survey, copy.top()).context(cannot)?;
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

        let is_first = ledger.is_filling;
        let visit = if is_first {
            copy.visit_to_fill().await?
        } else {
            copy.visit(link, false).await?
        };
        let delivered = async {
            if ledger.is_filling {
                ledger = self.fill(survey, ledger, &visit.link).await?;
            } else if !edits.is_empty() {
                ledger = self.update(edits, ledger, &visit.link).await?;
            }
            if let Some(history) = history {
                let delivered =
                    repository::deliver(copy, history, &mut ledger, &visit.link, is_first).await;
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
    pub(super) async fn only_writer(&self, link: &Link) -> io::Result<Files> {
        let mut files = link.files().await?;
        files.lock_soon(self.copy.top()).await.map(|()| files)
    }

    /// Makes the first copy. Whatever an earlier try has left is the runner's own, and goes.
    async fn fill(&self, survey: Survey, mut ledger: Ledger, link: &Link) -> Result<Ledger> {
        let top = self.copy.top();
        let filled = async {
            let mut files = self.only_writer(link).await?;
            let left = files
                .list(&[top.to_owned()])
                .await?
                .pop()
                .flatten()
                .unwrap_or_default();
            for path in left
                .iter()
                .filter_map(|entry| CheckedPath::default().child(&entry.name))
            {
                files.remove(&top.join(path.as_path())).await?;
            }
            let paths = survey.files.into_iter().map(|(path, _)| path).collect();
            send::everything(paths, self.copy.contents(), &mut files, top).await
        };
        ledger.files = filled.await.context(|| self.copy.cannot("make"))?;
        ledger.is_filling = false;
        self.copy
            .log()
            .follow_work()
            .context(|| self.copy.cannot("make"))?;
        self.store(ledger).await
    }

    async fn update(&self, edits: Versions, mut ledger: Ledger, link: &Link) -> Result<Ledger> {
        let (top, mut spool) = (self.copy.top(), self.copy.spool()?);
        let cannot = || self.copy.cannot("update");
        let mut files = self.only_writer(link).await.context(cannot)?;
        let seen = look_at(&edits, &ledger, &mut files, top, &mut spool)
            .await
            .context(cannot)?;
        let planned = self.blocking(move |copy| {
            let cannot = || copy.cannot("update");
            seen.note(&mut ledger, &spool, &copy.log())
                .context(cannot)?;
            let steps = plan(&edits, &seen, &mut ledger, &mut spool).context(cannot)?;
            let sent = |step: &Step| step.merged.map(|it| it.version).or(step.version);
            ledger.pending = steps
                .iter()
                .map(|step| (step.path.clone(), sent(step)))
                .collect();
            if !steps.is_empty() {
                ledger.write_journal(&copy.store.ledger(&copy.volume.name))?;
            }
            Ok((steps, spool, ledger))
        });
        let (steps, spool, mut ledger) = planned.await?;
        if !steps.is_empty() {
            send::carry_out(steps, spool, &mut ledger, &mut files, top)
                .await
                .context(cannot)?;
            ledger.pending.clear();
            ledger.merges.clear();
        }
        self.store(ledger).await
    }

    /// Finds out how far a sync got that was cut short.
    pub(super) async fn recover(&self, mut ledger: Ledger, link: Option<&Link>) -> Result<Ledger> {
        let (pending, merges) = (
            std::mem::take(&mut ledger.pending),
            std::mem::take(&mut ledger.merges),
        );
        if pending.is_empty() {
            return Ok(ledger);
        }
        let (top, mut spool) = (self.copy.top(), self.copy.spool()?);
        let visit = self.copy.visit(link, false).await?;
        let seen = async {
            let mut files = self.only_writer(&visit.link).await?;
            let seen = look_at(&pending, &ledger, &mut files, top, &mut spool).await?;
            files
                .remove_partials(&folders_of(pending.keys(), top))
                .await?;
            io::Result::Ok(seen)
        }
        .await;
        visit.end().await;
        let seen = seen.context(|| self.copy.cannot("read"))?;
        for (path, sent) in pending {
            let merge = merges.get(&path).copied();
            let before = merge.map_or(ledger.base(&path), |[_, before]| before);
            let found = seen
                .paths
                .binary_search(&path)
                .is_ok()
                .then(|| seen.at(&path, &ledger));
            match (found.map(version_of), found.flatten(), merge) {
                (Some(version), Some(merged), Some(merge)) if version == sent => {
                    ledger.settle_merge(&path, merge, merged);
                }
                (Some(version), found, _) if version == sent => {
                    ledger.see(&path, found);
                    ledger.settle(&path, sent, found.map_or(UNKNOWN, |found| found.stamp));
                }
                (Some(version), ..) if version == before => {}
                // The agent has written since, over one or the other. No file has this version, so
                // the path is a conflict.
                _ => ledger.settle(&path, Some(Version::default()), UNKNOWN),
            }
        }
        self.store(ledger).await
    }
}

fn notice_of_withheld(paths: &[CheckedPath]) -> Option<String> {
    (!paths.is_empty()).then(|| {
        format!(
            "What was ignored once stays out of the copy: {}. \
             `acp-runner include PATH` lets it in.",
            some_of(paths.iter().map(quoted).collect())
        )
    })
}

/// Lists the folders that hold these paths of the copy at `top`.
pub(super) fn folders_of<'a>(
    paths: impl Iterator<Item = &'a CheckedPath>,
    top: &Path,
) -> Vec<PathBuf> {
    let folders: BTreeSet<_> = paths.filter_map(|path| path.as_path().parent()).collect();
    folders.into_iter().map(|folder| top.join(folder)).collect()
}

/// What the host has that the ledger does not, and whether files that were only touched changed the
/// ledger on the way. Blocks while it reads the files whose stamps have changed.
fn find_edits(ledger: &mut Ledger, survey: &Survey, top: &Path) -> io::Result<(Versions, bool)> {
    let (mut edits, mut has_new_stamps) = (Versions::new(), false);
    let (mut host, mut gone) = (Beneath::open(top)?, Vec::new());
    // Both lists are sorted.
    let mut known = ledger.files.iter_mut().peekable();
    for (path, about) in &survey.files {
        gone.extend(std::iter::from_fn(|| {
            known.next_if(|(known, _)| *known < path)
        }));
        let base = known
            .next_if(|(known, _)| *known == path)
            .map(|(_, base)| base);
        if base.as_ref().is_some_and(|base| base.is_on_host(about)) {
            continue;
        }
        let Some((kind, about, mut content)) = send::readable(&mut host, path)? else {
            continue;
        };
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
        let is_forced = ledger
            .applied
            .get(path)
            .is_some_and(|it| it.version == Some(base.version))
            && survey.left_out.covering(path).is_some()
            && matches!(host.about(path.as_path()), Ok(Some(_)));
        if !is_forced {
            edits.insert(path.clone(), None);
        }
    }
    Ok((edits, has_new_stamps))
}

/// Keeps the person's edits, since a later merge starts from them. A copy that an earlier release
/// made has no snapshots yet, and gets all that the folder holds.
fn keep_bases(
    snapshots: &Contents,
    edits: &Versions,
    survey: &Survey,
    top: &Path,
) -> io::Result<()> {
    let (mut host, mut room) = (Beneath::open(top)?, MAX_LOOK);
    if !snapshots.has_pack() {
        let mut packer = snapshots.packer();
        for (path, _) in survey
            .files
            .iter()
            .filter(|(_, about)| about.size <= MAX_FILE)
        {
            if let Some((kind, about, mut content)) = send::readable(&mut host, path)? {
                packer.add((kind, about.size), &mut content, &mut io::sink())?;
            }
        }
        packer.finish();
    }
    for (path, version) in edits {
        if version.is_some_and(|version| snapshots.open(&version.sha256).is_none())
            && let Some((kind, about, mut content)) = send::readable(&mut host, path)?
            && about.size <= MAX_FILE.min(room)
        {
            room -= about.size;
            snapshots.add(kind, &mut content)?;
        }
    }
    Ok(())
}

pub(super) async fn look_at<T>(
    at: &std::collections::BTreeMap<CheckedPath, T>,
    ledger: &Ledger,
    files: &mut Files,
    top: &Path,
    spool: &mut Spool,
) -> io::Result<Sighting> {
    let is_on_the_way = |path: &CheckedPath| at.contains_key(path) || path.has_below(at);
    let Scan {
        mut listing,
        mut unread,
    } = scan::scan(files, top, is_on_the_way).await?;
    listing.retain(|_, found| found.shape != Shape::Folder);
    let suspects = listing.iter().filter(|(path, found)| {
        at.contains_key(path)
            && ledger
                .in_copy(path)
                .is_none_or(|seen| seen.stamp != found.stamp)
    });
    let fetched = spool
        .fetch(files, top, suspects.collect(), &mut unread)
        .await?;
    let paths = at
        .keys()
        .filter(|path| !scan::is_unread(path, &unread))
        .cloned()
        .collect();
    Ok(Sighting {
        listing,
        paths,
        fetched,
    })
}

impl Sighting {
    fn at(&self, path: &CheckedPath, ledger: &Ledger) -> Option<Seen> {
        let stamp = self.listing.get(path)?.stamp;
        let fetched = self.fetched.get(path).map(|content| content.seen(stamp));
        fetched.or_else(|| ledger.in_copy(path).filter(|seen| seen.stamp == stamp))
    }

    pub fn note(&self, ledger: &mut Ledger, spool: &Spool, log: &Log) -> io::Result<()> {
        let is_news = |path: &&CheckedPath| {
            self.fetched.contains_key(path)
                || self.at(path, ledger).is_some() != ledger.in_copy(path).is_some()
        };
        let paths = self.paths.iter().filter(is_news).cloned().collect();
        look::note(ledger, paths, &self.listing, &self.fetched, spool, log)
    }

    /// Through a link of the agent's, a file would land elsewhere and then seem deleted.
    pub fn is_blocked(&self, path: &CheckedPath, removed: &BTreeSet<CheckedPath>) -> bool {
        path.parents()
            .any(|it| self.listing.contains_key(&it) && !removed.contains(&it))
    }
}

/// The edits that do not conflict with the agent's work. Those that the copy has are settled.
fn plan(
    edits: &Versions,
    seen: &Sighting,
    ledger: &mut Ledger,
    spool: &mut Spool,
) -> io::Result<Vec<Step>> {
    let (mut steps, mut removed) = (Vec::new(), BTreeSet::new());
    for path in &seen.paths {
        let (version, base, in_copy) = (edits[path], ledger.base(path), ledger.in_copy(path));
        let over = seen.listing.get(path).map(|found| found.exact_stamp);
        let step = Step {
            path: path.clone(),
            version,
            over,
            merged: None,
        };
        if version_of(in_copy) == version {
            ledger.note_taken(path, version);
            ledger.settle(path, version, in_copy.map_or(UNKNOWN, |seen| seen.stamp));
        } else if version_of(in_copy) == base {
            if !seen.is_blocked(path, &removed) {
                removed.extend(version.is_none().then(|| path.clone()));
                steps.push(step);
            }
        } else if let Some(own) = in_copy
            && let [Some(base), Some(host), Some(agents)] =
                [base, version, Some(own.version)].map(|version| {
                    spool.kept(Seen {
                        version: version?,
                        ..own
                    })
                })
            && let Merged::Clean(mut merged) = spool.merge(Some(base), host, agents)?
        {
            merged.mode = own.mode | (merged.version.kind.mode() & (own.mode & 0o444) >> 2);
            spool.keep([&merged])?;
            ledger
                .merges
                .insert(path.clone(), [version, Some(own.version)]);
            steps.push(Step {
                merged: Some(merged),
                ..step
            });
        }
    }
    // Removals come first, which makes room where a folder has become a file.
    steps.sort_by_key(|step| step.version.is_some());
    Ok(steps)
}
