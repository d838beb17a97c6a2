//! Sends the host's files to a copy, which is at `top` in the machine as the folder is on the host.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::beneath::{About, Beneath, Opened};
use super::ledger::{Base, Kind, Ledger, Table, UNKNOWN, Version};
use super::path::CheckedPath;
use super::spool::{Content, Spool};
use crate::link::{Files, Putter};
use crate::sandbox::workspace::snapshots::contents::Contents;

/// One write, which is made only if both sides are still as they were seen.
pub struct Step {
    pub path: CheckedPath,
    /// The host's. `None` for a removal.
    pub version: Option<Version>,
    /// The stamp of the copy's file. `None` if there is none.
    pub over: Option<u64>,
    /// What is written instead of the host's file, where the agent has changed it too.
    pub merged: Option<Content>,
}

struct Sender<'a> {
    top: PathBuf,
    host: Beneath,
    putter: &'a mut Putter,
    folders: HashSet<CheckedPath>,
}

/// Fills a copy that is empty and that nobody uses. Returns what it then holds.
pub async fn everything(
    paths: Vec<CheckedPath>,
    snapshots: Contents,
    files: &mut Files,
    top: &Path,
) -> io::Result<Table> {
    let top = top.to_owned();
    let send = move |putter: &mut Putter| {
        let (mut sender, mut sent) = (Sender::new(top, putter)?, Vec::new());
        let mut packer = snapshots.packer();
        for path in paths {
            let Some((kind, about, mut content)) = sender.open(&path)? else {
                continue;
            };
            let to = sender.top.join(path.as_path());
            let out = sender
                .putter
                .put_in_place(&to, mode_of(kind, &about), about.size)?;
            let version = packer.add((kind, about.size), &mut content, out)?;
            sent.push((
                path,
                Base {
                    version,
                    on_host: about.stamp,
                    in_copy: UNKNOWN,
                },
            ));
        }
        packer.finish();
        Ok(sent)
    };
    let (sent, stamps) = files.put_all(send).await?;
    let placed = |((path, base), stamp)| {
        Some((
            path,
            Base {
                in_copy: stamp?,
                ..base
            },
        ))
    };
    Ok(sent.into_iter().zip(stamps).filter_map(placed).collect())
}

/// Notes in the ledger each step that was taken. The others are left for the next sync.
pub async fn carry_out(
    steps: Vec<Step>,
    spool: Spool,
    ledger: &mut Ledger,
    files: &mut Files,
    top: &Path,
) -> io::Result<()> {
    let top = top.to_owned();
    let send = move |putter: &mut Putter| {
        let mut sender = Sender::new(top, putter)?;
        let sent = steps
            .into_iter()
            .filter_map(|step| sender.take(step, &spool).transpose());
        sent.collect::<io::Result<Vec<_>>>()
    };
    let (sent, stamps) = files.put_all(send).await?;
    for (
        (
            Step {
                path,
                version,
                merged,
                ..
            },
            on_host,
        ),
        stamp,
    ) in sent.into_iter().zip(stamps)
    {
        let Some(in_copy) = stamp else { continue };
        if let Some(merged) = merged {
            ledger.settle_merge(&path, ledger.merges[&path], merged.seen(in_copy));
        } else if let Some(version) = version {
            ledger.files.insert(
                path,
                Base {
                    version,
                    on_host,
                    in_copy,
                },
            );
        } else {
            ledger.files.remove(&path);
        }
    }
    Ok(())
}

impl<'a> Sender<'a> {
    fn new(top: PathBuf, putter: &'a mut Putter) -> io::Result<Self> {
        Ok(Self {
            host: Beneath::open(&top)?,
            top,
            putter,
            folders: HashSet::new(),
        })
    }

    /// Returns a step that the machine will answer, with the stamp of the host's file.
    fn take(&mut self, step: Step, spool: &Spool) -> io::Result<Option<(Step, u64)>> {
        let to = self.top.join(step.path.as_path());
        if let Some(merged) = &step.merged {
            swap(self.putter, &to, merged, step.over, spool)?;
            return Ok(Some((step, UNKNOWN)));
        }
        let Some(version) = step.version else {
            self.putter.discard_if(&to, step.over.unwrap_or_default())?;
            return Ok(Some((step, UNKNOWN)));
        };
        let Some((kind, about, mut content)) = self.open(&step.path)? else {
            return Ok(None);
        };
        // The journal names one version, so a file that has changed since is dropped on arrival.
        self.putter
            .swap(&to, (mode_of(kind, &about), about.size), step.over, |out| {
                Ok(Version::of(kind, &mut content, out)? == version)
            })?;
        Ok(Some((step, about.stamp)))
    }

    /// Makes the file's folders if others may not read them, and gives exactly its size in bytes.
    fn open(&mut self, path: &CheckedPath) -> io::Result<Option<Opened>> {
        let new: Vec<_> = path
            .parents()
            .take_while(|it| !self.folders.contains(it))
            .collect();
        for folder in new.into_iter().rev() {
            let mode = self
                .host
                .about(folder.as_path())
                .ok()
                .flatten()
                .map(|it| it.permissions());
            if let Some(mode) = mode.filter(|mode| mode & 0o055 != 0o055) {
                self.putter
                    .put_folder(&self.top.join(folder.as_path()), mode | 0o700)?;
            }
            self.folders.insert(folder);
        }
        let Some((kind, about, content)) = readable(&mut self.host, path)? else {
            return Ok(None);
        };
        // The size is promised first. A file that shrinks meanwhile is sent again next time.
        Ok(Some((
            kind,
            about,
            Box::new(content.chain(io::repeat(0)).take(about.size)),
        )))
    }
}

/// Writes `content` over the copy's file, if that still has the stamp `over`.
pub fn swap(
    putter: &mut Putter,
    to: &Path,
    content: &Content,
    over: Option<u64>,
    spool: &Spool,
) -> io::Result<()> {
    let Content {
        version,
        size,
        mode,
        ..
    } = *content;
    putter.swap(
        to,
        (version.kind.mode() & (mode | !0o077), size),
        over,
        |out| io::copy(&mut spool.open(content), out).map(|_| true),
    )
}

/// The mode that git would check a file out with, but no wider than the person has it.
fn mode_of(kind: Kind, about: &About) -> u32 {
    kind.mode() & (about.permissions() | !0o077)
}

/// A file that has gone since the survey, or is not ours to read, is left for the next time.
pub fn readable(host: &mut Beneath, path: &CheckedPath) -> io::Result<Option<Opened>> {
    match host.read(path.as_path()) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            tracing::warn!("{path} is left out of the copy: {error}");
            Ok(None)
        }
        read => read.map_err(|error| io::Error::other(format!("{path}: {error}"))),
    }
}
