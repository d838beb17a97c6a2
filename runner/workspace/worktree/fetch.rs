//! The one snapshot: it keeps the files whose stamps have changed, and says what differs.

use std::io;

use super::{Opened, Worktree};
use crate::workspace::fs::{RelPath, Stat};
use crate::workspace::store::{BlobId, Blobs, Entry, Seen, Snapshot};

#[derive(Debug, Clone, Copy)]
pub enum Fetched {
    File(Seen),
    Absent,
    Forbidden,
}

/// What a snapshot has to take in to be current. A path may have only a new stamp.
#[derive(Default)]
pub struct Updates {
    pub files: Vec<(RelPath, Option<Seen>)>,
    pub forbidden: Vec<RelPath>,
}

/// Compares the files of a scan with `last`, and keeps those that have changed in `blobs`.
///
/// At most `limit` bytes are kept. A path that `is_unseen` is never taken for deleted.
pub fn updates(
    tree: &mut dyn Worktree,
    scanned: &[(RelPath, Stat)],
    last: &Snapshot,
    is_unseen: impl Fn(&RelPath) -> bool,
    blobs: &Blobs,
    limit: u64,
) -> io::Result<Updates> {
    let mut suspects = Vec::new();
    let mut gone = Vec::new();
    // Both lists are in order.
    let mut known = last.iter().peekable();
    for (path, stat) in scanned {
        gone.extend(std::iter::from_fn(|| {
            known.next_if(|(known, _)| *known < path)
        }));
        let seen = known.next_if(|(known, _)| *known == path);
        if !seen.is_some_and(|(_, seen)| seen.has_stamp(stat.stamp)) {
            suspects.push((path.clone(), *stat));
        }
    }
    let gone = gone
        .into_iter()
        .chain(known)
        .filter(|(path, _)| !is_unseen(path));
    let mut updates = Updates {
        files: gone.map(|(path, _)| (path.clone(), None)).collect(),
        ..Updates::default()
    };

    let fetched = fetch(tree, &suspects, blobs, limit)?;
    for ((path, _), fetched) in suspects.into_iter().zip(fetched) {
        match fetched {
            Fetched::File(seen) => updates.files.push((path, Some(seen))),
            Fetched::Absent => updates.files.push((path, None)),
            Fetched::Forbidden => updates.forbidden.push(path),
        }
    }
    Ok(updates)
}

/// Reads files into `blobs`. Past `limit` bytes the largest are not read, and get an unkept id.
pub fn fetch(
    tree: &mut dyn Worktree,
    files: &[(RelPath, Stat)],
    blobs: &Blobs,
    limit: u64,
) -> io::Result<Vec<Fetched>> {
    let mut by_size: Vec<_> = (0..files.len()).collect();
    by_size.sort_by_key(|position| files[*position].1.size);
    let mut total = 0_u64;
    let fits = |position: &&usize| {
        total = total.saturating_add(files[**position].1.size);
        total <= limit
    };
    let count = by_size.iter().take_while(fits).count();
    let (kept, unkept) = by_size.split_at_mut(count);

    let mut fetched = vec![Fetched::Absent; files.len()];
    for position in unkept {
        let stat = files[*position].1;
        if let Some(kind) = stat.kind() {
            let entry = Entry {
                blob: BlobId::unkept(stat.exact_stamp),
                kind,
                mode: stat.mode,
            };
            fetched[*position] = Fetched::File(Seen {
                entry,
                stamp: stat.stamp,
            });
        }
    }

    kept.sort_unstable();
    let wanted: Vec<_> = kept
        .iter()
        .map(|position| files[*position].clone())
        .collect();
    let mut writer = blobs.writer(wanted.len());
    tree.read(&wanted, &mut |number, opened| {
        fetched[kept[number]] = match opened {
            Opened::File(kind, stat, content) => {
                let blob = writer.add(stat.size, content, &mut io::sink())?;
                Fetched::File(Seen {
                    entry: Entry {
                        blob,
                        kind,
                        mode: stat.mode,
                    },
                    stamp: stat.stamp,
                })
            }
            Opened::Absent => Fetched::Absent,
            Opened::Forbidden => Fetched::Forbidden,
        };
        Ok(())
    })?;
    writer.finish()?;
    Ok(fetched)
}
