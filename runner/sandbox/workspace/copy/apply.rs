//! Writes changes into the host's folder.
//!
//! Each file changes in one step, and one that already matches the copy is no change. So a run
//! that is killed leaves only whole files, and the next finds just the rest to do.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::beneath::Beneath;
use super::changes::{CHANGED_TOO, Change, Changes, Common, IN_THE_WAY};
use super::ledger::{AppliedWork, Version};
use super::path::CheckedPath;
use super::spelling::Spelling;
use super::spool::{Content, Spool};
use super::{Locked, ignores};
use crate::base::failure::{Context, Result};
use crate::base::lock::FolderLock;
use crate::base::{disk, secret, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Applying {
    WhatFits,
    /// The person's own work gives way, and is kept aside.
    Overwriting,
    /// If one change cannot be written, those before it are taken back.
    AllOrNothing,
}

#[derive(Default)]
pub struct Applied {
    pub done: Vec<Change>,
    /// Each with why it was left. Both versions are still there.
    pub left: Vec<(CheckedPath, String)>,
    /// The folder that has the person's versions of what was overwritten.
    pub kept_in: Option<PathBuf>,
    /// The person's files that git ignored until now.
    uncovered: Vec<CheckedPath>,
}

impl Applied {
    /// Returns the outcome of an apply that wrote nothing, because of these paths.
    pub fn refused(left: Vec<(CheckedPath, String)>) -> Self {
        Self {
            left,
            ..Self::default()
        }
    }

    /// Warns, in Markdown, if the changes have taken ignore rules off files of the person's.
    pub fn warning(&self) -> Option<String> {
        (!self.uncovered.is_empty()).then(|| {
            let paths = text::some_of(self.uncovered.iter().map(text::quoted).collect());
            format!("Git no longer ignores {paths}. Copies leave that out, but `git add` takes it.")
        })
    }
}

struct Writer {
    host: Beneath,
    spool: Spool,
    /// The permissions for each folder that has to be made, where they are not the usual ones.
    folders: BTreeMap<CheckedPath, u32>,
}

impl Changes {
    /// Writes those that fit into the folder, with no ledger.
    pub(in super::super) fn write(self, lock: &FolderLock) -> io::Result<Applied> {
        apply(self, Applying::WhatFits, Path::new(""), lock)
    }

    /// Turns each conflict between lines into a file with markers, and returns their paths.
    pub fn mark_conflicts(&mut self) -> Vec<CheckedPath> {
        let mark = |change: &mut Change| {
            (change.new, change.conflict) = (Some(change.marked.take()?), None);
            Some(change.path.clone())
        };
        self.list.iter_mut().filter_map(mark).collect()
    }
}

impl Locked {
    pub async fn apply(&self, changes: Changes, how: Applying) -> Result<Applied> {
        let lock = self.copy.lock_folder().await?;
        self.blocking(move |copy| {
            let mut ledger = copy.ledger()?;
            let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
            let name = format!("{}-{}", now.replace(':', ""), secret::random_hex::<2>());
            let aside = copy.store.home.data.join("overwritten").join(name);
            let parts = changes
                .list
                .iter()
                .filter(|it| matches!(it.common, Common::Part));
            changes
                .spool
                .keep(parts.flat_map(|it| &it.new))
                .context(|| copy.cannot("apply"))?;
            // What has appeared since the last sync must be remembered while it is still ignored.
            let changes_rules = changes
                .list
                .iter()
                .any(|change| ignores::may_hold_rules(&change.path));
            let before = changes_rules
                .then(|| copy.source.survey_unhidden())
                .transpose()?;
            let mut applied =
                apply(changes, how, &aside, &lock).context(|| copy.cannot("apply"))?;
            if let Some(before) = before
                && let Ok(after) = copy.source.survey_unhidden()
            {
                let known: BTreeSet<_> = before.left_out.withheld.into_iter().collect();
                applied.uncovered = after.left_out.withheld;
                applied.uncovered.retain(|path| !known.contains(path));
            }
            for change in &applied.done {
                change.settle(&mut ledger);
                if matches!(change.common, Common::All) {
                    ledger.shown.remove(&change.path);
                }
                let work = AppliedWork {
                    version: change.version(),
                    hunks: change.own_hunks.clone(),
                };
                ledger.applied.insert(change.path.clone(), work);
            }
            copy.keep(&mut ledger).map(|()| applied)
        })
        .await
    }
}

fn apply(changes: Changes, how: Applying, aside: &Path, lock: &FolderLock) -> io::Result<Applied> {
    let Changes {
        top,
        mut list,
        unread,
        private_folders,
        spool,
        ..
    } = changes;
    let mut writer = Writer {
        host: Beneath::open_locked(&top, lock)?,
        spool,
        folders: private_folders,
    };
    let left = unread
        .into_iter()
        .map(|(path, why)| (path, why.to_owned()))
        .collect();
    let (mut applied, mut own_folders) = (
        Applied {
            left,
            ..Applied::default()
        },
        BTreeMap::new(),
    );
    // Deletions first, which makes room where a file has become a folder or changed its case.
    list.sort_by_key(|change| change.new.is_some());
    for change in list {
        let mut write = || {
            match (change.conflict, change.old) {
                (Some(why), _) if how != Applying::Overwriting || why == IN_THE_WAY => {
                    return Err(io::Error::other(why));
                }
                (Some(_), Some(own)) => {
                    keep_aside(aside, &change.path, &own, &writer.spool)?;
                    applied.kept_in = Some(aside.to_owned());
                }
                _ => {}
            }
            if change.new.is_none() {
                writer.note_folders(&change.path, &mut own_folders)?;
            }
            writer.replace(&change.path, change.old, change.new)
        };
        match write() {
            Ok(()) => applied.done.push(change),
            Err(error) => applied.left.push((change.path, error.to_string())),
        }
        if how == Applying::AllOrNothing && !applied.left.is_empty() {
            writer.folders = own_folders;
            applied.done.reverse();
            applied
                .done
                .retain(|it| writer.replace(&it.path, it.new, it.old).is_err());
            break;
        }
    }
    applied.done.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(applied)
}

impl Writer {
    /// Fails unless the host still has `old`. Time has passed if the person was asked.
    fn replace(
        &mut self,
        path: &CheckedPath,
        old: Option<Content>,
        new: Option<Content>,
    ) -> io::Result<()> {
        let version = |(kind, _, mut content): (_, _, Box<dyn io::Read>)| {
            Version::of(kind, &mut content, &mut io::sink())
        };
        let on_host = self.host.read(path.as_path())?.map(version).transpose()?;
        if on_host != old.map(|old| old.version) {
            return if on_host.is_some() && Spelling::default().of(&mut self.host, path)? != *path {
                Err(io::Error::other(IN_THE_WAY))
            } else if on_host == new.map(|new| new.version) {
                Ok(())
            } else {
                Err(io::Error::other(CHANGED_TOO))
            };
        }
        let Some(new) = new else {
            return self.host.remove(path.as_path());
        };
        for folder in path.parents().collect::<Vec<_>>().iter().rev() {
            if let Some(mode) = self.folders.get(folder) {
                self.host.make_folder(folder.as_path(), mode | 0o700)?;
            }
        }
        let mode = widened(new.mode, new.version.kind.mode());
        self.host.write(
            path.as_path(),
            new.version.kind,
            mode,
            &mut self.spool.open(&new),
        )
    }

    /// A deletion takes the folders that it leaves empty, and taking it back has to make them
    /// again.
    fn note_folders(
        &mut self,
        path: &CheckedPath,
        modes: &mut BTreeMap<CheckedPath, u32>,
    ) -> io::Result<()> {
        for folder in path.parents() {
            if !modes.contains_key(&folder)
                && let Some(about) = self.host.about(folder.as_path())?
            {
                modes.insert(folder, about.permissions());
            }
        }
        Ok(())
    }
}

/// A file with the `usual` permissions of a machine gets those of the person's own umask.
fn widened(mode: u32, usual: u32) -> u32 {
    if mode == usual & 0o777 {
        mode | 0o022
    } else {
        mode
    }
}

fn keep_aside(aside: &Path, path: &CheckedPath, own: &Content, spool: &Spool) -> io::Result<()> {
    let keep = || {
        disk::make_folder(aside)?;
        let mut kept = Beneath::open(aside)?;
        for folder in path.parents().collect::<Vec<_>>().iter().rev() {
            kept.make_folder(folder.as_path(), 0o700)?;
        }
        kept.write(
            path.as_path(),
            own.version.kind,
            own.mode & 0o700,
            &mut spool.open(own),
        )
    };
    keep().map_err(|error| {
        io::Error::other(format!(
            "cannot keep your version in {}: {error}",
            aside.display()
        ))
    })
}
