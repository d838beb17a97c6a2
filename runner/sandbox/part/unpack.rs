//! Unpacks a tar archive into a machine, refusing entries that climb out.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Component, Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};

use tar::EntryType;
use tokio::io::{AsyncRead, ReadBuf};

use crate::base::task;
use crate::sandbox::link::Files;

/// The largest shipped part is under a tenth of each.
pub const MAX_BYTES: u64 = 16 << 30;
const MAX_ENTRIES: usize = 500_000;

pub async fn into_machine(
    archive: impl Read + Send + 'static,
    strip: usize,
    root: PathBuf,
    mut files: Files,
) -> io::Result<()> {
    let runtime = tokio::runtime::Handle::current();
    task::blocking(move || runtime.block_on(send(decompressed(archive)?, strip, &root, &mut files)))
        .await
}

/// Whether the file begins as a tar archive does, plain or compressed. Leaves it rewound.
pub fn is_archive(mut file: &File) -> io::Result<bool> {
    let mut archive = tar::Archive::new(decompressed(file.try_clone()?)?);
    let is_archive = archive.entries()?.next().is_some_and(|entry| entry.is_ok());
    file.rewind().map(|()| is_archive)
}

fn decompressed(archive: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let mut archive = BufReader::with_capacity(1 << 16, archive);
    Ok(match archive.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(archive)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(archive)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(archive, true)),
        _ => Box::new(archive),
    })
}

async fn send(archive: impl Read, strip: usize, root: &Path, files: &mut Files) -> io::Result<()> {
    let mut links = HashSet::new();
    let (mut bytes, mut is_empty) = (0_u64, true);
    for (count, entry) in tar::Archive::new(archive).entries()?.enumerate() {
        let entry = entry?;
        bytes = bytes.saturating_add(entry.size());
        if count >= MAX_ENTRIES || bytes > MAX_BYTES {
            return Err(io::Error::other(format!(
                "it holds more than {MAX_ENTRIES} entries or {} GiB",
                MAX_BYTES >> 30
            )));
        }
        let name = entry.path()?.into_owned();
        let climbs =
            || io::Error::other(format!("its entry {} leads outside the part", name.display()));
        let place = |name: &Path| {
            let path = root.join(inner(name, strip)?);
            (!path.ancestors().any(|step| links.contains(step))).then_some(path)
        };
        let path = place(&name).ok_or_else(climbs)?;
        if path == root {
            continue;
        }
        is_empty = false;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match entry.header().entry_type() {
            EntryType::Directory => files.make_folder(&path).await?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mode = if entry.header().mode()? & 0o111 == 0 { 0o644 } else { 0o755 };
                files.write_from(&path, mode, entry.size(), Blocking(entry)).await?;
            }
            EntryType::Link => files.hard_link(&path, &place(&target).ok_or_else(climbs)?).await?,
            EntryType::Symlink if stays_inside(&path, &target, root) => {
                files.symlink(&path, &target).await?;
                links.insert(path);
            }
            EntryType::Symlink => return Err(climbs()),
            EntryType::XGlobalHeader => {}
            _ => {
                return Err(io::Error::other(format!(
                    "its entry {} is not a file, a folder or a link",
                    name.display()
                )));
            }
        }
    }
    if is_empty {
        return Err(io::Error::other("nothing is left of it after `strip`"));
    }
    files.settle().await
}

/// The path without its first `strip` folders, unless it is absolute or climbs.
fn inner(name: &Path, strip: usize) -> Option<PathBuf> {
    let steps = name.components().filter(|step| *step != Component::CurDir);
    let steps: Vec<_> = steps
        .map(|step| matches!(step, Component::Normal(_)).then_some(step))
        .collect::<Option<_>>()?;
    Some(steps.into_iter().skip(strip).collect())
}

fn stays_inside(link: &Path, target: &Path, root: &Path) -> bool {
    let mut reached = link.parent().unwrap_or(root).to_owned();
    let mut has_descended = false;
    for step in target.components() {
        match step {
            // The step before may itself be a link, and then `..` could lead anywhere.
            Component::ParentDir if has_descended => return false,
            Component::ParentDir => drop(reached.pop()),
            Component::CurDir => {}
            _ => {
                has_descended = true;
                reached.push(step);
            }
        }
    }
    reached.starts_with(root)
}

/// Reads in place, which is right only on a thread that may block.
struct Blocking<R>(R);

impl<R: Read + Unpin> AsyncRead for Blocking<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.read(buffer.initialize_unfilled()).map(|count| buffer.advance(count)))
    }
}
