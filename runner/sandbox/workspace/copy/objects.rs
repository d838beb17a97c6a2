//! Sends a machine the objects that the person's refs and index reach, and no others.
//!
//! The machine's own files say what it has, so whatever the agent removes comes again. Nothing is
//! taken away from it: the agent's commits may rest on that.

use std::io;
use std::path::{Path, PathBuf};

use super::PrivateCopy;
use super::repository::walk;
use super::scan::read_if_allowed;
use crate::base::{disk, task};
use crate::link::{Files, Putter};
use crate::sandbox::workspace::git::{Git, Held, Pack, Roots, Snapshot, objects};

/// This file in a git directory has the horizon of the last pack that was sent there.
const HORIZON: &str = "objects/info/acp-runner-horizon";
const MAX_HORIZON: u64 = 1 << 10;
/// The objects of a pack past these limits count as lacking. Linux has a third of the bytes.
const MAX_INDEX_BYTES: u64 = 1 << 30;
const MAX_PACKS: usize = 500;
const READ_ONLY: u32 = 0o100_444;

impl PrivateCopy {
    /// Sends the objects that the person has now, and returns their repository as it then was.
    pub(super) async fn send_history(&self, git: &Git) -> io::Result<Option<Snapshot>> {
        let Some(host) = self.host_history().await? else {
            return Ok(None);
        };
        self.send_objects(git, &host).await?;
        Ok(Some(host))
    }

    /// Lets the git directory borrow from the shared history, and sends it the rest.
    pub(super) async fn send_objects(&self, git: &Git, host: &Snapshot) -> io::Result<()> {
        let mut files = git.link.files().await?;
        let mut directories = vec![&*git.directory];
        let shared = self.shared_history().map(|(_, directory)| directory);
        // Git complains of a lender that has no objects folder.
        if let Some(shared) = &shared
            && !object_files(&mut files, shared).await?.is_empty()
        {
            let line = format!("{}/objects\n", shared.display());
            let alternates = git.directory.join("objects/info/alternates");
            files.write(&alternates, 0o644, line.as_bytes()).await?;
            directories.push(shared);
        }
        self.send_lacking(&mut files, &directories, host, Roots::of(host))
            .await
    }

    /// Puts into the first of these git directories what `roots` reach and none of them has.
    pub(super) async fn send_lacking(
        &self,
        files: &mut Files,
        directories: &[&Path],
        host: &Snapshot,
        roots: Roots,
    ) -> io::Result<()> {
        let mut held = Held::default();
        for directory in directories {
            add_held(&mut held, files, directory, &roots).await?;
        }
        let scratch = disk::scratch_file(&self.store.home.cache)?;
        let packing = task::blocking(move || {
            roots
                .pack(&held, &scratch)
                .map(|(pack, horizon)| (pack, horizon, scratch))
        });
        let (pack, horizon, mut scratch) = packing.await?;

        if let Some(Pack { name, size, index }) = pack {
            let folder = directories[0].join("objects/pack");
            files.remove_partials(std::slice::from_ref(&folder)).await?;
            let is_partial = host.config.is_partial();
            let send = move |putter: &mut Putter| {
                let path = |ending| folder.join(&name).with_extension(ending);
                io::copy(&mut scratch, putter.put(&path("pack"), READ_ONLY, size)?)?;
                if is_partial {
                    // With this file, git takes what the pack names and lacks for the remote's.
                    putter.put(&path("promisor"), READ_ONLY, 0)?;
                }
                // Git goes by the index, so that comes last.
                putter
                    .put(&path("idx"), READ_ONLY, index.len() as u64)?
                    .write_all(&index)
            };
            files.put_all(send).await?;
        }
        files
            .write(&directories[0].join(HORIZON), 0o644, horizon.as_bytes())
            .await?;
        files.settle().await
    }
}

async fn object_files(files: &mut Files, directory: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let found = walk(files, directory, |path| path.starts_with("objects")).await?;
    Ok(found
        .into_iter()
        .map(|(path, listed)| (path, listed.size))
        .collect())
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
                read_if_allowed(files, &directory.join(path), *size).await?,
                roots,
            );
        }
    }
    let has_horizon = found
        .iter()
        .any(|(path, size)| path == HORIZON && *size <= MAX_HORIZON);
    if has_horizon && held.horizon.is_none() {
        let horizon = read_if_allowed(files, &directory.join(HORIZON), MAX_HORIZON).await?;
        held.horizon = String::from_utf8(horizon).ok();
    }
    Ok(())
}
