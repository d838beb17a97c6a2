//! Writes changes into the host's folder.
//!
//! Each file changes in one step, and one that already matches the copy is no change. So a run
//! that is killed leaves only whole files, and the next finds just the rest to do.

use std::io;

use super::beneath::Beneath;
use super::changes::{CHANGED_TOO, Change, Changes};
use super::ledger::{Ledger, Version};

#[derive(Default)]
pub struct Applied {
    pub done: Vec<Change>,
    /// Each with why it was left. Both versions are still there.
    pub left: Vec<(Change, String)>,
}

/// With `overwrites`, the person's own edits give way.
pub fn apply(changes: Changes, overwrites: bool, ledger: &mut Ledger) -> io::Result<Applied> {
    let Changes { top, mut list, spool, .. } = changes;
    let (mut host, mut applied) = (Beneath::open(&top)?, Applied::default());
    // Deletions first, which makes room where a file has become a folder.
    list.sort_by_key(|change| change.new.is_some());
    for change in list {
        let path = change.path.as_path();
        let mut write = || {
            if let Some(conflict) = change.conflict.filter(|it| !overwrites || *it != CHANGED_TOO) {
                return Err(io::Error::other(conflict));
            }
            // Time has passed if the person was asked.
            let version = |(kind, _, mut content): (_, _, Box<dyn io::Read>)| {
                Version::of(kind, &mut content, &mut io::sink())
            };
            let on_host = host.read(path)?.map(version).transpose()?;
            match change.new {
                _ if on_host == change.version() => Ok(()),
                _ if on_host != change.old.map(|old| old.version) => {
                    Err(io::Error::other(CHANGED_TOO))
                }
                Some(new) => host.write(path, new.version.kind, &mut spool.open(&new)),
                None => host.remove(path),
            }
        };
        match write() {
            Ok(()) => {
                ledger.settle(&change.path, change.version(), change.stamp);
                applied.done.push(change);
            }
            Err(error) => applied.left.push((change, error.to_string())),
        }
    }
    applied.done.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(applied)
}
