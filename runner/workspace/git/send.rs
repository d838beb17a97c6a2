//! Sends a machine the objects that the person's refs and index reach, and no others.
//!
//! The machine's own files say what it has, so whatever the agent removes comes again. Nothing is
//! taken away from it: the agent's commits may rest on that.

use std::io;
use std::path::{Path, PathBuf};

use super::{Git, Held, Pack, Roots, Snapshot, objects};
use crate::base::{disk, task};
use crate::link::{Files, Uploader};
use crate::workspace::fs::Shape;

/// This file in a git directory has the horizon of the last pack that was sent there.
const HORIZON: &str = "objects/info/acp-runner-horizon";
const MAX_HORIZON: u64 = 1 << 10;
/// The objects of a pack past these limits count as lacking. Linux has a third of the bytes.
const MAX_INDEX_BYTES: u64 = 1 << 30;
const MAX_PACKS: usize = 500;
const READ_ONLY: u32 = 0o100_444;

impl Git {
    /// Lets the git directory borrow from the `shared` one, and sends it the rest. A pack is made
    /// in the folder `cache`.
    pub async fn send_objects(
        &self,
        host: &Snapshot,
        shared: Option<&Path>,
        cache: &Path,
    ) -> io::Result<()> {
        let mut files = self.files().await?;
        let mut directories = vec![&*self.directory];
        // Git complains of a lender that has no objects folder.
        if let Some(shared) = shared
            && !object_files(&mut files, shared).await?.is_empty()
        {
            let line = format!("{}/objects\n", shared.display());
            let alternates = self.directory.join("objects/info/alternates");
            files.write(&alternates, 0o644, line.as_bytes()).await?;
            directories.push(shared);
        }
        send_lacking(&mut files, &directories, host, Roots::of(host), cache).await
    }
}

/// Puts into the first of these git directories what `roots` reach and none of them has.
pub async fn send_lacking(
    files: &mut Files,
    directories: &[&Path],
    host: &Snapshot,
    roots: Roots,
    cache: &Path,
) -> io::Result<()> {
    let mut held = Held::default();
    for directory in directories {
        add_held(&mut held, files, directory, &roots).await?;
    }
    let scratch = disk::scratch_file(cache)?;
    let packing = task::blocking(move || {
        roots
            .pack(&held, &scratch)
            .map(|(pack, horizon)| (pack, horizon, scratch))
    });
    let (pack, horizon, mut scratch) = packing.await?;

    if let Some(Pack { name, size, index }) = pack {
        let folder = directories[0].join("objects/pack");
        files.remove_partials(std::slice::from_ref(&folder)).await?;
        let is_partial = host.lacks_objects();
        let send = move |uploader: &mut Uploader| {
            let path = |ending| folder.join(&name).with_extension(ending);
            io::copy(&mut scratch, uploader.put(&path("pack"), READ_ONLY, size)?)?;
            if is_partial {
                // With this file, git takes what the pack names and lacks for the remote's.
                uploader.put(&path("promisor"), READ_ONLY, 0)?;
            }
            // Git goes by the index, so that comes last.
            uploader
                .put(&path("idx"), READ_ONLY, index.len() as u64)?
                .write_all(&index)
        };
        files.put_all(send).await?;
    }
    files
        .write(&directories[0].join(HORIZON), 0o644, horizon.as_bytes())
        .await?;
    files.flush().await
}

/// Lists the files among a git directory's objects, each with its size.
async fn object_files(files: &mut Files, directory: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let objects = Path::new("objects");
    let top = files
        .list(&[directory.join(objects)])
        .await?
        .pop()
        .flatten()
        .unwrap_or_default();
    let names = top
        .into_iter()
        .filter(|entry| Shape::of_mode(entry.mode) == Shape::Folder);
    let names = names.filter_map(|entry| String::from_utf8(entry.name).ok());
    let names = names.filter(|name| name.len() == 2 || name == "pack" || name == "info");
    let folders: Vec<_> = names.map(|name| objects.join(name)).collect();
    let absolute: Vec<_> = folders
        .iter()
        .map(|folder| directory.join(folder))
        .collect();

    let mut found = Vec::new();
    for (folder, entries) in folders.iter().zip(files.list(&absolute).await?) {
        for entry in entries.unwrap_or_default() {
            found.push((
                folder.join(&*String::from_utf8_lossy(&entry.name)),
                entry.size,
            ));
        }
    }
    Ok(found)
}

/// Adds the objects of one git directory, and its horizon unless an earlier one had one.
async fn add_held(
    held: &mut Held,
    files: &mut Files,
    directory: &Path,
    roots: &Roots,
) -> io::Result<()> {
    let found = object_files(files, directory).await?;
    for id in found.iter().filter_map(|(path, _)| objects::loose_id(path)) {
        held.add_loose(id);
    }
    let mut indexes = objects::pack_indexes(&found);
    indexes.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
    let mut room = MAX_INDEX_BYTES;
    for (path, size) in indexes.into_iter().take(MAX_PACKS) {
        if let Some(rest) = room.checked_sub(*size) {
            room = rest;
            held.add_pack(
                files.read_if_allowed(&directory.join(path), *size).await?,
                roots,
            );
        }
    }
    let has_horizon = found
        .iter()
        .any(|(path, size)| path == HORIZON && *size <= MAX_HORIZON);
    if has_horizon && held.horizon.is_none() {
        let horizon = files
            .read_if_allowed(&directory.join(HORIZON), MAX_HORIZON)
            .await?;
        held.horizon = String::from_utf8(horizon).ok();
    }
    Ok(())
}
