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

/// The permissions of a file that is not a program.
pub const FILE_MODE: u32 = 0o644;
const PROGRAM_MODE: u32 = 0o755;
const EXECUTE_BITS: u32 = 0o111;
const BUFFER_BYTES: usize = 64 << 10;

pub const GIB: u64 = 1 << 30;
/// The most that a part may hold. The largest shipped one is under a tenth of both limits.
pub const MAX_BYTES: u64 = 16 * GIB;
const MAX_ENTRIES: usize = 500_000;
/// Linux's own limit on a link's target.
const MAX_LINK_TARGET: u64 = 4096;

/// The kind of file that a download is.
#[derive(Clone, Copy)]
pub enum Format {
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

/// Sends an archive's members to a machine, and counts them.
struct Unpacker {
    to: Placement,
    files: Files,
    /// The symbolic links so far, through which no later path may lead.
    links: HashSet<PathBuf>,
    entries: usize,
    bytes: u64,
}

/// One entry of an archive.
enum Member<R> {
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

/// Unpacks `file` into the machine of `files`. The bar follows the bytes that have been read.
pub async fn into_machine(
    file: File,
    to: Placement,
    files: Files,
    bar: ProgressBar,
) -> io::Result<()> {
    let unpacker = Unpacker {
        to,
        files,
        links: HashSet::new(),
        entries: 0,
        bytes: 0,
    };
    let runtime = tokio::runtime::Handle::current();
    task::blocking(move || runtime.block_on(unpacker.unpack(file, &bar))).await
}

/// Returns the file's format, going by how it begins. A file that was rewound is left so.
pub fn format_of(mut file: &File) -> io::Result<Option<Format>> {
    let mut start = [0; 4];
    file.read_at(&mut start, 0)?;
    if start.starts_with(b"\x7fELF") || start.starts_with(b"#!") {
        return Ok(Some(Format::Program));
    }
    if start.starts_with(b"PK\x03\x04") {
        return Ok(Some(Format::Zip));
    }

    let mut archive = tar::Archive::new(decompressed(file.try_clone()?)?);
    let first_entry = archive.entries()?.next();
    file.rewind()?;
    match first_entry {
        Some(Ok(_)) => Ok(Some(Format::Tar)),
        _ => Ok(None),
    }
}

/// Returns a reader that undoes gzip, bzip2 or xz, if the archive begins as one of those.
fn decompressed(archive: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let mut archive = BufReader::with_capacity(BUFFER_BYTES, archive);
    Ok(match archive.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(archive)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(archive)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new(archive, true)),
        _ => Box::new(archive),
    })
}

impl Unpacker {
    async fn unpack(mut self, file: File, bar: &ProgressBar) -> io::Result<()> {
        match format_of(&file)?.unwrap_or(Format::Tar) {
            Format::Tar => self.add_tar(decompressed(bar.wrap_read(file))?).await?,
            Format::Zip => self.add_zip(BufReader::new(bar.wrap_read(file))).await?,
            Format::Program => {
                let size = file.metadata()?.len();
                self.add_program(size, bar.wrap_read(file)).await?;
            }
        }
        if self.entries == 0 {
            return Err(io::Error::other("nothing is left of it after `strip`"));
        }
        self.files.flush().await
    }

    async fn add_tar(&mut self, archive: impl Read) -> io::Result<()> {
        for entry in tar::Archive::new(archive).entries()? {
            let entry = entry?;
            let name = entry.path()?.into_owned();
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            let member = match entry.header().entry_type() {
                EntryType::Directory => Member::Folder,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let is_executable = entry.header().mode()? & EXECUTE_BITS != 0;
                    Member::File {
                        is_executable,
                        size: entry.size(),
                        content: entry,
                    }
                }
                EntryType::Link => Member::HardLink(target),
                EntryType::Symlink => Member::Symlink(target),
                EntryType::XGlobalHeader => continue,
                _ => Member::Other,
            };
            self.add(&name, member).await?;
        }
        Ok(())
    }

    async fn add_zip(&mut self, archive: impl Read + Seek + Unpin) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(archive)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let name = PathBuf::from(&*entry.name()?);
            let member = if entry.is_dir() {
                Member::Folder
            } else if entry.is_symlink() {
                Member::Symlink(io::read_to_string(entry.take(MAX_LINK_TARGET))?.into())
            } else {
                // An archive from Windows does not say which of its files are programs.
                let is_executable = entry
                    .unix_mode()
                    .is_none_or(|mode| mode & EXECUTE_BITS != 0);
                Member::File {
                    is_executable,
                    size: entry.size(),
                    content: entry,
                }
            };
            self.add(&name, member).await?;
        }
        Ok(())
    }

    async fn add_program(&mut self, size: u64, content: impl Read + Unpin) -> io::Result<()> {
        let unnamed = || io::Error::other("it is a bare program, and `bin` gives it no path");
        let name = self.to.program.take().ok_or_else(unnamed)?;
        self.to.strip = 0;
        let member = Member::File {
            is_executable: true,
            size,
            content,
        };
        self.add(&name, member).await
    }

    async fn add(&mut self, name: &Path, member: Member<impl Read + Unpin>) -> io::Result<()> {
        let refused = |why| io::Error::other(format!("its entry {} {why}", name.display()));
        let climbs = || refused("leads outside the part");
        let path = self.place(name).ok_or_else(climbs)?;
        if path == self.to.root {
            return Ok(());
        }
        self.count(&member)?;

        match member {
            Member::Folder => self.files.make_folder(&path).await,
            Member::File {
                is_executable,
                size,
                content,
            } => {
                let mode = if is_executable {
                    PROGRAM_MODE
                } else {
                    FILE_MODE
                };
                self.files
                    .write_from(&path, mode, size, Blocking(content))
                    .await
            }
            Member::HardLink(target) => {
                let target = self.place(&target).ok_or_else(climbs)?;
                self.files.hard_link(&path, &target).await
            }
            Member::Symlink(target) if stays_inside(&path, &target, &self.to.root) => {
                self.links.insert(path.clone());
                self.files.symlink(&path, &target).await
            }
            Member::Symlink(_) => Err(climbs()),
            Member::Other => Err(refused("is not a file, a folder or a link")),
        }
    }

    /// Adds the member to the totals, and fails if they pass a limit.
    fn count<R>(&mut self, member: &Member<R>) -> io::Result<()> {
        self.entries += 1;
        if let Member::File { size, .. } = member {
            self.bytes = self.bytes.saturating_add(*size);
        }
        if self.entries > MAX_ENTRIES || self.bytes > MAX_BYTES {
            return Err(io::Error::other(format!(
                "it holds more than {MAX_ENTRIES} entries or {} GiB",
                MAX_BYTES / GIB
            )));
        }
        Ok(())
    }

    /// Returns where a member goes, or `None` if its name climbs or leads through a link.
    fn place(&self, name: &Path) -> Option<PathBuf> {
        let path = self.to.root.join(stripped(name, self.to.strip)?);
        if path.ancestors().any(|step| self.links.contains(step)) {
            return None;
        }
        Some(path)
    }
}

/// Returns the path without its first `strip` folders, or `None` if it is absolute or climbs.
fn stripped(name: &Path, strip: usize) -> Option<PathBuf> {
    let mut steps = Vec::new();
    for step in name.components() {
        match step {
            Component::Normal(step) => steps.push(step),
            Component::CurDir => {}
            _ => return None,
        }
    }
    Some(steps.into_iter().skip(strip).collect())
}

/// Returns whether a symbolic link at `link` to `target` leads to a path below `root`.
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
        let count = self.0.read(buffer.initialize_unfilled())?;
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}
