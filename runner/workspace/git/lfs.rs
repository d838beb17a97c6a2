//! Git LFS, whose commits hold a pointer with a content's SHA-256 in the place of the content.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::Git;
use crate::workspace::fs::{DirHandle, FileKind, NewFile};
use crate::workspace::store::{BlobId, Blobs};

/// Where a git directory has the contents.
pub const OBJECTS: &str = "lfs/objects";
/// Git LFS takes no larger file for a pointer.
pub const MAX_POINTER: u64 = 1024;

/// Returns the content that a text points at, if it is a pointer.
pub fn pointed_at(text: &[u8]) -> Option<BlobId> {
    let mut lines = str::from_utf8(text.strip_prefix(b"version ")?)
        .ok()?
        .lines();
    let hash = lines.find_map(|line| line.strip_prefix("oid sha256:"))?;
    Some(BlobId(hex::decode(hash).ok()?.try_into().ok()?))
}

pub fn pointer_to(id: &BlobId, size: u64) -> String {
    format!("version https://git-lfs.github.com/spec/v1\noid sha256:{id}\nsize {size}\n")
}

/// Returns a content's path in a git directory.
pub fn path_of(id: &BlobId) -> PathBuf {
    let name = id.to_string();
    Path::new(OBJECTS)
        .join(&name[..2])
        .join(&name[2..4])
        .join(&name)
}

/// Gives a git directory a content that `blobs` have.
pub fn store(directory: &mut DirHandle, id: &BlobId, blobs: &Blobs) -> io::Result<()> {
    let path = path_of(id);
    if directory.stat(&path)?.is_some() {
        return Ok(());
    }
    let content = &mut blobs.reader(id)?;
    directory.write(
        &path,
        NewFile {
            kind: FileKind::File,
            mode: 0o666,
            obeys_umask: true,
            is_synced: true,
            content,
        },
    )
}

impl Git {
    /// Lists the contents in LFS that these objects point at.
    pub async fn lfs_contents(&self, objects: &[u8]) -> io::Result<BTreeSet<BlobId>> {
        let sizes = self.run(&["cat-file", "--batch-check"], objects).await?;
        let sizes = String::from_utf8_lossy(&sizes);
        let small = sizes.lines().filter_map(|line| line.split_once(" blob "));
        let small =
            small.filter(|(_, size)| size.parse().is_ok_and(|size: u64| size <= MAX_POINTER));
        let ids: String = small.flat_map(|(id, _)| [id, "\n"]).collect();

        let printed = self
            .run(&["cat-file", "--batch=%(objectsize)"], ids.as_bytes())
            .await?;
        let mut rest = &printed[..];
        let texts = std::iter::from_fn(|| {
            let line = rest.split_off(..=memchr::memchr(b'\n', rest)?)?;
            let size: usize = str::from_utf8(line).ok()?.trim().parse().ok()?;
            rest.split_off(..=size)
        });
        Ok(texts.filter_map(pointed_at).collect())
    }
}
