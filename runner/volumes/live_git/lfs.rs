//! Brings back the files that git-lfs has stored in a machine's git directory.

use std::collections::BTreeSet;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use crate::base::{digest, disk, task};
use crate::link::Files;
use crate::workspace::fs::{DirHandle, Shape};
use crate::workspace::git::lfs::{OBJECTS, path_of};
use crate::workspace::git::transfer::MAX_PACK;
use crate::workspace::store::BlobId;

/// An object is at `ab/cd/abcd…`, which is this many levels down.
const DEPTH: usize = 3;
/// The length of the names of its two folders.
const FOLDER_DIGITS: usize = 2;
/// The length of its own name, a SHA-256.
const NAME_DIGITS: usize = 64;

/// Copies from the git directory `from` what `to` lacks, by way of a file in the folder `cache`.
pub async fn bring_back(
    files: &mut Files,
    from: &Path,
    to: DirHandle,
    cache: &Path,
) -> io::Result<()> {
    let all = list(files, from).await?;
    copy(files, from, all, to, cache).await
}

/// Copies as [`bring_back`] does, but only the `wanted` objects.
pub async fn fetch_lfs(
    files: &mut Files,
    from: &Path,
    wanted: &BTreeSet<BlobId>,
    to: DirHandle,
    cache: &Path,
) -> io::Result<()> {
    let objects = wanted.iter().map(|id| (path_of(id), id.to_string()));
    copy(files, from, objects.collect(), to, cache).await
}

/// Copies each of `objects`, a path and a name, that `to` lacks.
///
/// A file's name is the SHA-256 of its content, and one whose name lies is left behind.
async fn copy(
    files: &mut Files,
    from: &Path,
    objects: Vec<(PathBuf, String)>,
    mut to: DirHandle,
    cache: &Path,
) -> io::Result<()> {
    for (path, name) in objects {
        if to.stat(&path)?.is_some() {
            continue;
        }
        let mut scratch = disk::scratch_file(cache)?;
        files
            .read_into(&[from.join(&path)], MAX_PACK, &mut scratch)
            .await?;
        let written = task::blocking(move || {
            scratch.rewind()?;
            if digest::sha256_of(&mut scratch)? == name {
                scratch.rewind()?;
                to.write_file(&path, &mut scratch)?;
            }
            io::Result::Ok(to)
        });
        to = written.await?;
    }
    Ok(())
}

/// Lists the path of each object in the git directory, with its name.
async fn list(files: &mut Files, directory: &Path) -> io::Result<Vec<(PathBuf, String)>> {
    let mut objects = Vec::new();
    let mut folders = vec![PathBuf::from(OBJECTS)];
    for _ in 0..DEPTH {
        let absolute: Vec<_> = folders.iter().map(|path| directory.join(path)).collect();
        let listings = files.list(&absolute).await?;
        for (folder, listing) in std::mem::take(&mut folders).into_iter().zip(listings) {
            for entry in listing.unwrap_or_default() {
                let name = String::from_utf8_lossy(&entry.name).into_owned();
                if !name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                    continue;
                }
                if Shape::of_mode(entry.mode) == Shape::Folder && name.len() == FOLDER_DIGITS {
                    folders.push(folder.join(name));
                } else if name.len() == NAME_DIGITS && folder == folder_of(&name) {
                    objects.push((folder.join(&name), name));
                }
            }
        }
    }
    Ok(objects)
}

/// Returns the folder in which the object of this name belongs.
fn folder_of(name: &str) -> PathBuf {
    let (first, rest) = name.split_at(FOLDER_DIGITS);
    Path::new(OBJECTS).join(first).join(&rest[..FOLDER_DIGITS])
}
