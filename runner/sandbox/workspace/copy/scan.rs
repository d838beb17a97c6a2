//! The machine's side of a copy, read over the link. Nothing that it says is trusted.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use super::beneath::Shape;
use super::forced::Forced;
use super::ignores::{self, Rules};
use super::ledger::{Kind, Table};
use super::path::{CheckedPath, MAX_DEPTH};
use super::source::{Outline, Tally};
use crate::link::{Files, Listed};

/// Folders listed in one round trip.
const BATCH: usize = 512;
const MAX_RULES: u64 = 64 << 20;
/// Linux takes no longer path.
const MAX_PATH: usize = 4095;

pub const FORBIDDEN: &str = "its permissions forbid reading it";
const TOO_DEEP: &str = "what it holds is more than 128 folders deep, the limit of a copy";
const TOO_LONG: &str = "it holds a path of more than 4,095 bytes, the limit of a copy";

#[derive(Debug, Clone)]
pub struct Found {
    pub shape: Shape,
    /// The permission bits.
    pub mode: u32,
    pub size: u64,
    pub stamp: u64,
    pub exact_stamp: u64,
    pub target: Vec<u8>,
}

pub type Listing = BTreeMap<CheckedPath, Found>;
/// Paths that nothing is known at or below, each with the reason.
pub type Unread = BTreeMap<CheckedPath, &'static str>;

#[derive(Default)]
pub struct Scan {
    pub listing: Listing,
    pub unread: Unread,
}

/// Whether `path` is one of `unread`, or below one.
pub fn is_unread(path: &CheckedPath, unread: &Unread) -> bool {
    !unread.is_empty()
        && (unread.contains_key(path) || path.parents().any(|it| unread.contains_key(&it)))
}

/// Lists the copy at `top`, taking the paths that `wanted` accepts and entering such folders.
pub async fn scan(
    files: &mut Files,
    top: &Path,
    wanted: impl Fn(&CheckedPath) -> bool,
) -> io::Result<Scan> {
    let (mut scan, mut tally) = (Scan::default(), Tally::default());
    let mut queue = vec![CheckedPath::default()];
    while !queue.is_empty() {
        let folders = queue.split_off(queue.len().saturating_sub(BATCH));
        let listed = list(files, top, &folders, &mut scan.unread).await?;
        for (path, found) in listed
            .into_iter()
            .flatten()
            .filter(|(path, _)| wanted(path))
        {
            tally.add(&path, 0)?;
            queue.extend((found.shape == Shape::Folder).then(|| path.clone()));
            scan.listing.insert(path, found);
        }
    }
    Ok(scan)
}

/// Lists what git would track in the copy, by its ignore files and its index, and all in `known`.
pub async fn scan_tracked(
    files: &mut Files,
    top: &Path,
    outline: &Outline,
    known: &Table,
    forced: &Forced,
) -> io::Result<Scan> {
    let (mut scan, mut tally, mut room) = (Scan::default(), Tally::default(), MAX_RULES);
    let mut indexed = None;
    // An ignored folder has no rules: it is entered only for the files that are tracked.
    let mut queue = vec![(CheckedPath::default(), Some(outline.rules.clone()))];
    while !queue.is_empty() {
        let (folders, rules): (Vec<_>, Vec<_>) =
            queue.drain(queue.len().saturating_sub(BATCH)..).unzip();
        let listed = list(files, top, &folders, &mut scan.unread).await?;
        for ((folder, mut rules), entries) in folders.iter().zip(rules).zip(listed) {
            if let Some(rules) = &mut rules {
                add_rules(
                    rules,
                    files,
                    &top.join(folder.as_path()),
                    &entries,
                    &mut room,
                )
                .await?;
            }
            for (path, found) in entries
                .into_iter()
                .filter(|(path, _)| !outline.is_apart(path))
            {
                let is_folder = found.shape == Shape::Folder;
                let admits = |rules: &&Rules| !rules.ignores(&top.join(path.as_path()), is_folder);
                let is_known = known.contains_key(&path);
                let rules = rules
                    .as_ref()
                    .filter(|rules| is_known && !is_folder || admits(rules));
                if !(rules.is_some() || is_known || path.has_below(known)) {
                    let indexed = match &indexed {
                        Some(indexed) => indexed,
                        None => indexed.insert(forced.paths(files, top, known).await?),
                    };
                    if !indexed.contains(&path) {
                        continue;
                    }
                }
                tally.add(&path, 0)?;
                queue.extend(is_folder.then(|| (path.clone(), rules.cloned())));
                scan.listing.insert(path, found);
            }
        }
    }
    Ok(scan)
}

/// An ignore file that cannot be read, or is past the limits, hides nothing.
async fn add_rules(
    rules: &mut Rules,
    files: &mut Files,
    folder: &Path,
    entries: &[(CheckedPath, Found)],
    room: &mut u64,
) -> io::Result<()> {
    let limit = ignores::MAX_FILE.min(*room);
    let is_rules = |(path, found): &(CheckedPath, Found)| {
        path.as_path().ends_with(ignores::FILE)
            && found.shape != Shape::Leaf(Kind::Link)
            && found.size <= limit
    };
    if entries.iter().any(is_rules) {
        let text = read_if_allowed(files, &folder.join(ignores::FILE), limit).await?;
        *room -= text.len() as u64;
        if let Ok(more) = rules.with(folder, &text) {
            *rules = more;
        }
    }
    Ok(())
}

/// A file's content, or nothing if it is absent or forbidden.
pub async fn read_if_allowed(files: &mut Files, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    match files.read(path, limit).await {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(Vec::new()),
        read => read.map(Option::unwrap_or_default),
    }
}

/// Each folder's entries. One that goes into `unread` has none.
async fn list(
    files: &mut Files,
    top: &Path,
    folders: &[CheckedPath],
    unread: &mut Unread,
) -> io::Result<Vec<Vec<(CheckedPath, Found)>>> {
    let paths: Vec<_> = folders
        .iter()
        .map(|folder| top.join(folder.as_path()))
        .collect();
    let mut listed = Vec::new();
    for (folder, entries) in folders.iter().zip(files.list(&paths).await?) {
        listed.push(match check(top, folder, entries) {
            Ok(entries) => entries,
            Err(why) if folder.bytes().is_empty() => return Err(io::Error::other(why)),
            Err(why) => {
                unread.insert(folder.clone(), why);
                Vec::new()
            }
        });
    }
    Ok(listed)
}

fn check(
    top: &Path,
    folder: &CheckedPath,
    entries: Option<Vec<Listed>>,
) -> Result<Vec<(CheckedPath, Found)>, &'static str> {
    let entries = entries.ok_or(FORBIDDEN)?;
    let room = MAX_PATH.saturating_sub(top.as_os_str().len() + folder.bytes().len() + 2);
    if !entries.is_empty() && folder.parents().count() + 1 >= MAX_DEPTH {
        return Err(TOO_DEEP);
    } else if entries.iter().any(|entry| entry.name.len() > room) {
        return Err(TOO_LONG);
    }
    let entry = |Listed {
                     name,
                     mode,
                     size,
                     stamp,
                     exact_stamp,
                     target,
                 }| {
        let (shape, mode) = (Shape::of_mode(mode), mode & 0o777);
        Some((
            folder.child(&name)?,
            Found {
                shape,
                mode,
                size,
                stamp,
                exact_stamp,
                target,
            },
        ))
    };
    Ok(entries.into_iter().filter_map(entry).collect())
}
