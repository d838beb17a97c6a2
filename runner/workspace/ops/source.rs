//! The folder as a copy gets it: what git would track there, less what has ever been left out.

use std::collections::BTreeSet;
use std::io::{self, Read};

use super::Sides;
use crate::base::failure::Failure;
use crate::base::home::Home;
use crate::workspace::fs::{RelPath, Stat};
use crate::workspace::git::objects;
use crate::workspace::history::{History, Withheld, Workspace};
use crate::workspace::store::{Blobs, Entry, FolderModes, Seen, Snapshot};
use crate::workspace::worktree::{
    self, FolderInfo, MAX_BYTES, Opened, Purpose, Scan, Unread, Worktree, is_private,
};

/// Lists what goes into a copy, and remembers what is ignored. It refuses a folder past the limits.
pub fn scan_folder(
    folder: &mut dyn Worktree,
    folder_info: &FolderInfo,
    home: &Home,
) -> io::Result<Scan> {
    let withheld = Withheld::read(home, &folder_info.top)?.paths();
    let scan = match worktree::scan(
        folder,
        folder_info,
        Purpose::Source {
            withheld: &withheld,
        },
    ) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            return Err(too_large(folder_info, &error.to_string()));
        }
        scan => scan?,
    };
    if let Some((path, why)) = scan
        .unread
        .iter()
        .find(|(_, why)| **why != Unread::Forbidden)
    {
        return Err(too_large(folder_info, &format!("{path}: {}", why.reason())));
    }
    let mut bytes = scan
        .files
        .iter()
        .fold(0_u64, |sum, (_, stat)| sum.saturating_add(stat.size));
    // A subfolder gets only a part of the objects, however large its repository is.
    if let Some(carried) = folder_info
        .carried()
        .filter(|_| folder_info.prefix.is_top())
    {
        let objects = objects::files(&carried.repository.common).unwrap_or_default();
        bytes = objects
            .iter()
            .fold(bytes, |sum, (_, size)| sum.saturating_add(*size));
    }
    if bytes > MAX_BYTES {
        let excess = format!(
            "it holds more than {} GiB, the limit of a copy",
            MAX_BYTES >> 30
        );
        return Err(too_large(folder_info, &excess));
    }

    folder.remove_partials(&scan.untidy)?;
    let ignored = scan
        .left_out
        .ignored
        .iter()
        .filter(|path| !withheld.contains(*path));
    let new: BTreeSet<_> = ignored.cloned().collect();
    if !new.is_empty() {
        Withheld::remember(home, &folder_info.top, new)?;
    }
    Ok(scan)
}

fn too_large(folder_info: &FolderInfo, excess: &str) -> io::Error {
    Failure::new(format!(
        "cannot copy {}: {excess}",
        folder_info.top.display()
    ))
    .with_hint(
        "open a smaller folder, list the bulk in `.gitignore` or `machine.hide`, or trust the \
             folder with `acp-runner trust`",
    )
    .into()
}

/// Returns the files of a scan with their contents kept. What cannot be read goes into `unread`.
pub fn snapshot(
    folder: &mut dyn Worktree,
    scan: &mut Scan,
    history: &History,
    blobs: &Blobs,
) -> io::Result<Snapshot> {
    let mut seen = history.seen(blobs)?;
    let updates = worktree::updates(folder, &scan.files, &seen, |_| false, blobs, MAX_BYTES)?;
    let has_news = !updates.files.is_empty();
    for (path, file) in updates.files {
        seen.set(&path, file);
    }
    for path in updates.forbidden {
        seen.set(&path, None);
        scan.unread.insert(path, Unread::Forbidden);
    }
    if has_news {
        history.save_seen(&mut seen, blobs)?;
    }
    Ok(seen)
}

/// Makes the first copy, reading each file once for the volume and the history alike. Returns the
/// volume's snapshot.
pub fn fill(
    sides: &mut Sides,
    scan: &Scan,
    history: &History,
    blobs: &Blobs,
) -> io::Result<Snapshot> {
    // Whatever an earlier try has left is the runner's own.
    sides.volume.empty()?;
    let mut folders = scan.folder_modes.clone();
    folders.retain(|_, mode| is_private(*mode));
    let sent = send(sides, &scan.files, &folders, blobs, &|| ())?;
    history.save_seen(&mut Snapshot::new(sent.in_folder, blobs)?, blobs)?;
    Snapshot::new(sent.in_volume, blobs)
}

/// The files of a first copy, in order, with the stamps that they have on each side.
pub struct Sent {
    pub in_folder: Vec<(RelPath, Seen)>,
    pub in_volume: Vec<(RelPath, Seen)>,
}

/// Copies files and folders into a volume that nobody uses yet, and calls `advance` for each file.
pub fn send(
    sides: &mut Sides,
    files: &[(RelPath, Stat)],
    folders: &FolderModes,
    blobs: &Blobs,
    advance: &dyn Fn(),
) -> io::Result<Sent> {
    let folder = &mut *sides.folder;
    let mut writer = blobs.writer(files.len());
    let mut sent: Vec<(RelPath, Seen)> = Vec::with_capacity(files.len());
    let stamps = sides.volume.fill(&mut |filler| {
        for (path, mode) in folders {
            filler.folder(path, *mode)?;
        }
        folder.read(files, &mut |position, opened| {
            advance();
            let path = &files[position].0;
            let Opened::File(kind, stat, content) = opened else {
                return Ok(());
            };
            // The size is promised first. A file that shrinks meanwhile is sent again next time.
            let mut exact = content.chain(io::repeat(0)).take(stat.size);
            let out = filler.file(path, kind, stat.mode, stat.size)?;
            let entry = Entry {
                blob: writer.add(stat.size, &mut exact, out)?,
                kind,
                mode: stat.mode,
            };
            sent.push((
                path.clone(),
                Seen {
                    entry,
                    stamp: stat.stamp,
                },
            ));
            Ok(())
        })
    })?;
    writer.finish()?;

    let in_volume = sent.iter().zip(stamps).filter_map(|((path, seen), stamp)| {
        Some((
            path.clone(),
            Seen {
                stamp: stamp?,
                ..*seen
            },
        ))
    });
    let mut sent = Sent {
        in_volume: in_volume.collect(),
        in_folder: sent,
    };
    for files in [&mut sent.in_folder, &mut sent.in_volume] {
        files.sort_by(|(one, _), (other, _)| one.cmp(other));
    }
    Ok(sent)
}

/// Remembers all that is ignored in the folder now, and returns what stays out although it is not.
pub fn withheld_in_whole_folder(
    workspace: &Workspace,
    sides: &mut Sides,
) -> io::Result<BTreeSet<RelPath>> {
    let home = &workspace.stored.history.home;
    // Another record may not hide what this one does, but that may be too much for any copy.
    let unhidden = FolderInfo::read(&sides.folder_info.top, None, home);
    let scan = unhidden.and_then(|folder_info| scan_folder(sides.folder, &folder_info, home));
    let scan = scan.or_else(|_| scan_folder(sides.folder, sides.folder_info, home))?;
    Ok(scan.left_out.withheld.into_iter().collect())
}
