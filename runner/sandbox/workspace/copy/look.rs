//! Finds out what a copy holds now. Only the files whose stamps have changed are fetched.

use std::collections::BTreeMap;
use std::io;

use super::Locked;
use super::beneath::Shape;
use super::ledger::{Ledger, Seen, version_of};
use super::path::CheckedPath;
use super::scan::{self, Listing, Scan, Unread};
use super::source::Outline;
use super::spool::{Content, Spool};
use crate::base::digest;
use crate::base::failure::{Context, Result};
use crate::link::Link;
use crate::sandbox::workspace::snapshots::log::{Deltas, Log};

/// What a look found, besides what it noted in the ledger.
pub struct Sight {
    pub(super) outline: Outline,
    /// The files that are the agent's work.
    pub(super) listing: Listing,
    pub unread: Unread,
    /// The permissions of each folder that others may not read.
    pub(super) private_folders: BTreeMap<CheckedPath, u32>,
    /// It is the same for the same work.
    pub digest: String,
    /// How many paths differ from what the folder and the copy had in common.
    pub count: usize,
}

impl Sight {
    /// The ledger's work, less what is out of sight.
    pub(super) fn work<'a>(&self, ledger: &'a Ledger) -> Vec<(&'a CheckedPath, Option<Seen>)> {
        let is_seen = |path| !self.outline.is_apart(path) && !scan::is_unread(path, &self.unread);
        ledger
            .work
            .iter()
            .filter(|(path, _)| is_seen(path))
            .map(|(path, it)| (path, *it))
            .collect()
    }
}

impl Locked {
    pub(super) async fn look(&self, ledger: Ledger, link: &Link) -> Result<(Sight, Ledger)> {
        let (copy, mut spool) = (&self.copy, self.copy.spool()?);
        let outline = self.blocking(|copy| copy.source.outline()).await?;
        let found = async {
            let (mut files, top) = (link.files().await?, copy.top());
            let Scan {
                mut listing,
                mut unread,
            } = scan::scan_tracked(&mut files, top, &outline, &ledger.files, &copy.forced).await?;
            let folders = listing.extract_if(.., |_, found| found.shape == Shape::Folder);
            let private = folders.filter(|(_, found)| found.mode & 0o055 != 0o055);
            let private_folders = private.map(|(path, found)| (path, found.mode)).collect();
            let (suspects, gone) = differences(&ledger, &listing);
            let wanted = suspects.iter().map(|path| (path, &listing[path])).collect();
            let fetched = spool.fetch(&mut files, top, wanted, &mut unread).await?;
            let sight = Sight {
                outline,
                listing,
                unread,
                private_folders,
                digest: String::new(),
                count: 0,
            };
            io::Result::Ok((sight, [suspects, gone].concat(), fetched))
        };
        let (mut sight, mut paths, fetched) = found.await.context(|| copy.cannot("read"))?;
        paths.retain(|path| {
            (fetched.contains_key(path) || ledger.in_copy(path).is_some())
                && !(sight.outline.is_apart(path) || scan::is_unread(path, &sight.unread))
        });

        self.blocking(move |copy| {
            let mut ledger = ledger;
            let (log, is_news) = (copy.log(), !paths.is_empty());
            note(&mut ledger, paths, &sight.listing, &fetched, &spool, &log)
                .context(|| copy.cannot("read"))?;
            if is_news {
                copy.keep(&mut ledger)?;
            }
            log.close_dead();
            log.follow_work().context(|| log.cannot_write())?;
            let work = sight.work(&ledger);
            let listed = work
                .iter()
                .filter_map(|(path, _)| sight.listing.remove_entry(path));
            sight.listing = listed.collect();
            let changed = work
                .iter()
                .map(|(path, it)| format!("{path}\0{:?}", it.map(|it| it.version)));
            sight.digest =
                digest::short(changed.chain(sight.unread.keys().map(ToString::to_string)));
            sight.count = work.len() + sight.unread.len();
            Ok((sight, ledger))
        })
        .await
    }
}

/// The paths whose stamps are not those last seen, and those that have gone.
fn differences(ledger: &Ledger, listing: &Listing) -> (Vec<CheckedPath>, Vec<CheckedPath>) {
    let (mut suspects, mut gone) = (Vec::new(), Vec::new());
    // Both lists are sorted.
    let mut known = ledger.files.iter().peekable();
    for (path, found) in listing {
        gone.extend(std::iter::from_fn(|| {
            known.next_if(|(known, _)| *known < path)
        }));
        let base = known
            .next_if(|(known, _)| *known == path)
            .map(|(_, base)| base.in_copy);
        let stamp = ledger
            .work
            .get(path)
            .map_or(base, |seen| seen.map(|seen| seen.stamp));
        if stamp != Some(found.stamp) {
            suspects.push(path.clone());
        }
    }
    let gone = gone.into_iter().chain(known).map(|(path, _)| path);
    let gone = gone.filter(|path| !ledger.work.contains_key(path));
    let own = ledger
        .work
        .iter()
        .filter(|(path, seen)| seen.is_some() && !listing.contains_key(path));
    (
        suspects,
        gone.chain(own.map(|(path, _)| path)).cloned().collect(),
    )
}

/// Notes what is at `paths` now, which is nothing unless it was fetched.
pub(super) fn note(
    ledger: &mut Ledger,
    paths: Vec<CheckedPath>,
    listing: &Listing,
    fetched: &BTreeMap<CheckedPath, Content>,
    spool: &Spool,
    log: &Log,
) -> io::Result<()> {
    spool.keep(fetched.values())?;
    let mut deltas = Deltas::new();
    for path in paths {
        let found = fetched.get(&path).zip(listing.get(&path));
        let now = found.map(|(content, found)| content.seen(found.stamp));
        let before = ledger.see(&path, now);
        deltas.extend((version_of(before) != version_of(now)).then_some((path, [before, now])));
    }
    log.add(&deltas)
}
