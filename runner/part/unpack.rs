//! Unpacks a tar archive, a zip archive or a bare program into a machine, refusing entries that
//! climb out.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};

use indicatif::ProgressBar;
use tar::EntryType;
use tokio::io::{AsyncRead, ReadBuf};

use crate::base::task;
use crate::link::Files;

/// The largest shipped part is under a tenth of each.
pub const MAX_BYTES: u64 = 16 << 30;
const MAX_ENTRIES: usize = 500_000;
/// Linux's own limit on a link's target.
const MAX_TARGET: u64 = 4096;

#[derive(Clone, Copy)]
pub enum Shape {
    Tar,
    Zip,
    Program,
}

/// Where a download goes.
pub struct Placement {
    pub root: PathBuf,
    /// How many leading folders to take off an archive's paths.
    pub strip: usize,
    /// The path below `root` for a bare program.
    pub program: Option<PathBuf>,
}

/// The files that have been sent so far.
struct Tree {
    to: Placement,
    files: Files,
    links: HashSet<PathBuf>,
    entries: usize,
    bytes: u64,
}

enum Entry<R> {
    Folder,
    File {
        is_executable: bool,
        size: u64,
        content: R,
    },
    HardLink(PathBuf),
    Symlink(PathBuf),
    Other,
}

pub async fn into_machine(
    file: File,
    to: Placement,
    files: Files,
    bar: ProgressBar,
) -> io::Result<()> {
    let send = async move || {
        let mut tree = Tree {
            to,
            files,
            links: HashSet::new(),
            entries: 0,
            bytes: 0,
        };
        match shape_of(&file)?.unwrap_or(Shape::Tar) {
            Shape::Tar => tree.add_tar(decompressed(bar.wrap_read(file))?).await?,
            Shape::Zip => tree.add_zip(BufReader::new(bar.wrap_read(file))).await?,
            Shape::Program => {
                tree.add_program(file.metadata()?.len(), bar.wrap_read(file))
                    .await?
            }
        }
        if tree.entries == 0 {
            return Err(io::Error::other("nothing is left of it after `strip`"));
        }
        tree.files.flush().await
    };
    let runtime = tokio::runtime::Handle::current();
    task::blocking(move || runtime.block_on(send())).await
}

/// Goes by how the file begins, and leaves it rewound.
pub fn shape_of(mut file: &File) -> io::Result<Option<Shape>> {
    let mut start = [0; 4];
    file.read_at(&mut start, 0)?;
    if let [0x7f, b'E', b'L', b'F'] | [b'#', b'!', ..] = start {
        return Ok(Some(Shape::Program));
    } else if start == *b"PK\x03\x04" {
        return Ok(Some(Shape::Zip));
    }
    let mut archive = tar::Archive::new(decompressed(file.try_clone()?)?);
    let is_tar = archive.entries()?.next().is_some_and(|entry| entry.is_ok());
    file.rewind().map(|()| is_tar.then_some(Shape::Tar))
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

impl Tree {
    async fn add_tar(&mut self, archive: impl Read) -> io::Result<()> {
        for entry in tar::Archive::new(archive).entries()? {
            let entry = entry?;
            let name = entry.path()?.into_owned();
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            let entry = match entry.header().entry_type() {
                EntryType::Directory => Entry::Folder,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let is_executable = entry.header().mode()? & 0o111 != 0;
                    Entry::File {
                        is_executable,
                        size: entry.size(),
                        content: entry,
                    }
                }
                EntryType::Link => Entry::HardLink(target),
                EntryType::Symlink => Entry::Symlink(target),
                EntryType::XGlobalHeader => continue,
                _ => Entry::Other,
            };
            self.add(&name, entry).await?;
        }
        Ok(())
    }

    async fn add_zip(&mut self, archive: impl Read + Seek + Unpin) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(archive)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let name = PathBuf::from(&*entry.name()?);
            let entry = if entry.is_dir() {
                Entry::Folder
            } else if entry.is_symlink() {
                Entry::Symlink(io::read_to_string(entry.take(MAX_TARGET))?.into())
            } else {
                // An archive from Windows does not say which of its files are programs.
                let is_executable = entry.unix_mode().is_none_or(|mode| mode & 0o111 != 0);
                Entry::File {
                    is_executable,
                    size: entry.size(),
                    content: entry,
                }
            };
            self.add(&name, entry).await?;
        }
        Ok(())
    }

    async fn add_program(&mut self, size: u64, content: impl Read + Unpin) -> io::Result<()> {
        let unnamed = || io::Error::other("it is a bare program, and `bin` gives it no path");
        let name = self.to.program.take().ok_or_else(unnamed)?;
        self.to.strip = 0;
        self.add(
            &name,
            Entry::File {
                is_executable: true,
                size,
                content,
            },
        )
        .await
    }

    async fn add(&mut self, name: &Path, entry: Entry<impl Read + Unpin>) -> io::Result<()> {
        let refused = |why| io::Error::other(format!("its entry {} {why}", name.display()));
        let climbs = || refused("leads outside the part");
        let path = self.place(name).ok_or_else(climbs)?;
        if path == self.to.root {
            return Ok(());
        }
        self.entries += 1;
        if let Entry::File { size, .. } = entry {
            self.bytes = self.bytes.saturating_add(size);
        }
        if self.entries > MAX_ENTRIES || self.bytes > MAX_BYTES {
            return Err(io::Error::other(format!(
                "it holds more than {MAX_ENTRIES} entries or {} GiB",
                MAX_BYTES >> 30
            )));
        }
        match entry {
            Entry::Folder => self.files.make_folder(&path).await,
            Entry::File {
                is_executable,
                size,
                content,
            } => {
                let mode = if is_executable { 0o755 } else { 0o644 };
                self.files
                    .write_from(&path, mode, size, Blocking(content))
                    .await
            }
            Entry::HardLink(target) => {
                let target = self.place(&target).ok_or_else(climbs)?;
                self.files.hard_link(&path, &target).await
            }
            Entry::Symlink(target) if stays_inside(&path, &target, &self.to.root) => {
                self.links.insert(path.clone());
                self.files.symlink(&path, &target).await
            }
            Entry::Symlink(_) => Err(climbs()),
            Entry::Other => Err(refused("is not a file, a folder or a link")),
        }
    }

    /// `None` if the name climbs, or leads through a link.
    fn place(&self, name: &Path) -> Option<PathBuf> {
        let path = self.to.root.join(inner(name, self.to.strip)?);
        (!path.ancestors().any(|step| self.links.contains(step))).then_some(path)
    }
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
        Poll::Ready(
            self.0
                .read(buffer.initialize_unfilled())
                .map(|count| buffer.advance(count)),
        )
    }
}
