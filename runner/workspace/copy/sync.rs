//! Brings the person's own edits into a copy, for the files that the agent has not changed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::beneath::{Beneath, Opened, Shape};
use super::ledger::{Base, Ledger, Table, UNKNOWN, Version};
use super::path::CheckedPath;
use super::scan::{self, Spool};
use super::source::Survey;
use crate::link::{Files, Putter};

/// What the host has that the ledger does not.
#[derive(Default)]
pub struct News {
    /// `None` for a file that is gone.
    edits: BTreeMap<CheckedPath, Option<Version>>,
    /// Whether the ledger was changed on the way, for files that were only touched.
    pub has_new_stamps: bool,
}

/// What to do in the copy.
#[derive(Default)]
struct Work {
    remove: Vec<CheckedPath>,
    /// Each with the host's folder that it is read from.
    put: Vec<(PathBuf, CheckedPath)>,
}

impl News {
    /// For a copy that is still empty, where nothing needs comparing.
    pub fn everything(survey: Survey) -> Self {
        let unread = survey.files.into_iter().map(|(path, _)| (path, Some(Version::default())));
        Self { edits: unread.collect(), has_new_stamps: false }
    }

    /// Blocks while it reads the files whose stamps have changed.
    pub fn since(ledger: &mut Ledger, survey: Survey, top: &Path) -> io::Result<Self> {
        let (mut news, mut host) = (Self::default(), Beneath::open(top)?);
        // Both are sorted.
        let mut known = ledger.files.iter_mut().peekable();
        for (path, about) in survey.files {
            while let Some((gone, _)) = known.next_if(|(known, _)| **known < path) {
                news.edits.insert(gone.clone(), None);
            }
            let base = known.next_if(|(known, _)| **known == path).map(|(_, base)| base);
            if base.as_ref().is_some_and(|base| base.is_on_host(&about)) {
                continue;
            }
            let Some((kind, about, mut content)) = readable(&mut host, &path)? else { continue };
            let version = Version::of(kind, &mut content, &mut io::sink())?;
            match base {
                Some(base) if base.version == version => {
                    (base.on_host, news.has_new_stamps) = (about.stamp, true);
                }
                _ => drop(news.edits.insert(path, Some(version))),
            }
        }
        news.edits.extend(known.map(|(gone, _)| (gone.clone(), None)));
        Ok(news)
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    /// The copy is at `top` in the machine, as the folder is on the host.
    pub async fn deliver(
        self,
        ledger: &mut Ledger,
        files: &mut Files,
        top: &Path,
        spool: &mut Spool,
    ) -> io::Result<()> {
        let work = plan_edits(self.edits, ledger, files, top, spool).await?;
        carry_out(work, &mut ledger.files, files, top).await
    }
}

/// A file that has gone since the survey, or is not ours to read, is left for the next time.
fn readable(host: &mut Beneath, path: &CheckedPath) -> io::Result<Option<Opened>> {
    match host.read(path.as_path()) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            tracing::warn!("{path} is left out of the copy: {error}");
            Ok(None)
        }
        read => read.map_err(|error| io::Error::other(format!("{path}: {error}"))),
    }
}

async fn plan_edits(
    edits: BTreeMap<CheckedPath, Option<Version>>,
    ledger: &mut Ledger,
    files: &mut Files,
    top: &Path,
    spool: &mut Spool,
) -> io::Result<Work> {
    let is_on_the_way = |path: &CheckedPath| edits.contains_key(path) || path.has_below(&edits);
    let mut listing = scan::scan(files, top, is_on_the_way).await?;
    listing.retain(|_, found| found.shape != Shape::Folder);
    let is_suspect = |(path, found): &(&CheckedPath, &scan::Found)| {
        edits.contains_key(path)
            && ledger.files.get(path).is_none_or(|it| it.in_copy != found.stamp)
    };
    let suspects: Vec<_> = listing.iter().filter(is_suspect).collect();
    let fetched = spool.fetch(files, top, &suspects).await?;
    let fetched: BTreeMap<_, _> = suspects.iter().map(|(path, _)| *path).zip(fetched).collect();

    let (mut work, mut removed) = (Work::default(), BTreeSet::new());
    for (path, on_host) in edits {
        let base = ledger.files.get(&path).map(|base| base.version);
        let in_copy = match (listing.get(&path), fetched.get(&path)) {
            (Some(_), Some(content)) => content.map(|content| content.version),
            (Some(_), None) => base,
            (None, _) => None,
        };
        // Through a link of the agent's, the file would land elsewhere and then seem deleted.
        let is_blocked = || {
            !listing.is_empty()
                && path.parents().any(|it| listing.contains_key(&it) && !removed.contains(&it))
        };
        if in_copy == on_host {
            ledger.settle(&path, in_copy, listing.get(&path).map_or(UNKNOWN, |found| found.stamp));
        } else if in_copy == base && on_host.is_none() {
            removed.insert(path);
        } else if in_copy == base && !is_blocked() {
            work.put.push((top.to_owned(), path));
        }
    }
    work.remove.extend(removed);
    Ok(work)
}

async fn carry_out(work: Work, table: &mut Table, files: &mut Files, to: &Path) -> io::Result<()> {
    for path in &work.remove {
        table.remove(path);
    }
    let to = to.to_owned();
    let (sent, stamps) = files.put_all(move |putter| send(work, &to, putter)).await?;
    for ((path, base), stamp) in sent.into_iter().zip(stamps) {
        // With no stamp, a folder of the agent's was in the way.
        table.extend(stamp.map(|in_copy| (path, Base { in_copy, ..base })));
    }
    Ok(())
}

fn send(work: Work, to: &Path, putter: &mut Putter) -> io::Result<Vec<(CheckedPath, Base)>> {
    for path in work.remove {
        putter.discard(&to.join(path.as_path()))?;
    }
    let (mut sent, mut opened) = (Vec::new(), None::<(PathBuf, Beneath)>);
    for (from, path) in work.put {
        let host = match &mut opened {
            Some((top, host)) if top.as_os_str() == from.as_os_str() => host,
            _ => &mut opened.insert((from.clone(), Beneath::open(&from)?)).1,
        };
        let Some((kind, about, content)) = readable(host, &path)? else { continue };
        // The size is promised first. A file that shrinks meanwhile is sent again next time.
        let mut content = content.chain(io::repeat(0)).take(about.size);
        let out = putter.put(&to.join(path.as_path()), kind.mode(), about.size)?;
        let version = Version::of(kind, &mut content, out)?;
        sent.push((path, Base { version, on_host: about.stamp, in_copy: UNKNOWN }));
    }
    Ok(sent)
}
