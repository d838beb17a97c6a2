//! Contents on the host's disk, where the agent cannot change them between showing and applying.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::beneath::Shape;
use super::ledger::{Kind, Seen, Version};
use super::path::CheckedPath;
use super::scan::{FORBIDDEN, Found, Unread};
use super::source::MAX_BYTES;
use crate::base::disk;
use crate::base::failure::{Context, Result};
use crate::link::{Answer, Files};
use crate::sandbox::workspace::snapshots::contents::{Contents, MAX_LOOK};

/// A larger file is shown and merged as a binary one is: only as a whole.
pub const MAX_TEXT: u64 = 8 << 20;
const TOO_LARGE: &str = "with it the changes pass 16 GiB, the limit of a copy";

/// One version of a file, held in a [`Spool`].
#[derive(Debug, Clone, Copy)]
pub struct Content {
    pub version: Version,
    pub size: u64,
    /// The permission bits that it had.
    pub mode: u32,
    /// `None` if it is among the snapshots.
    offset: Option<u64>,
}

pub struct Spool {
    pub file: File,
    pub snapshots: Contents,
}

impl Content {
    pub fn seen(&self, stamp: u64) -> Seen {
        Seen {
            version: self.version,
            mode: self.mode,
            stamp,
        }
    }
}

impl Spool {
    pub fn new(cache: &Path, snapshots: Contents) -> Result<Self> {
        let file =
            disk::scratch_file(cache).context(|| format!("cannot write in {}", cache.display()))?;
        Ok(Self { file, snapshots })
    }

    /// A version that the snapshots have.
    pub fn kept(&self, Seen { version, mode, .. }: Seen) -> Option<Content> {
        Some(Content {
            version,
            mode,
            size: self.snapshots.open(&version.sha256)?.size,
            offset: None,
        })
    }

    /// Adds contents to the snapshots, the smallest first, as far as the limit allows.
    pub fn keep<'a>(&self, contents: impl IntoIterator<Item = &'a Content>) -> io::Result<()> {
        let (mut contents, mut room) = (Vec::from_iter(contents), MAX_LOOK);
        contents.sort_by_key(|content| content.size);
        for content in contents {
            if self.snapshots.open(&content.version.sha256).is_none() && content.size <= room {
                room -= content.size;
                self.snapshots
                    .add(content.version.kind, &mut self.open(content))?;
            }
        }
        Ok(())
    }

    pub fn add(&mut self, kind: Kind, mode: u32, content: &mut dyn Read) -> io::Result<Content> {
        let offset = self.end()?;
        let version = Version::of(kind, content, &mut self.file)?;
        Ok(Content {
            version,
            mode,
            size: self.file.stream_position()? - offset,
            offset: Some(offset),
        })
    }

    /// Where the next bytes that are written to it go.
    pub fn end(&mut self) -> io::Result<u64> {
        self.file.seek(SeekFrom::End(0))
    }

    /// Describes bytes that it holds already.
    pub fn content_at(&self, offset: u64, size: u64, kind: Kind) -> io::Result<Content> {
        let version = Version::of(kind, &mut self.from(offset).take(size), &mut io::sink())?;
        Ok(Content {
            version,
            size,
            mode: kind.mode() & 0o777,
            offset: Some(offset),
        })
    }

    /// Fetches files and links of the copy at `top`. One that has gone meanwhile is left out, and
    /// one that cannot be had goes into `unread`.
    pub async fn fetch(
        &mut self,
        files: &mut Files,
        top: &Path,
        mut wanted: Vec<(&CheckedPath, &Found)>,
        unread: &mut Unread,
    ) -> io::Result<BTreeMap<CheckedPath, Content>> {
        // The smallest come first, so that the limit is charged to the largest.
        wanted.sort_by_key(|(_, found)| found.size);
        let (mut fetched, mut to_read, mut room) = (BTreeMap::new(), Vec::new(), MAX_BYTES);
        for (path, found) in wanted {
            match (found.shape, room.checked_sub(found.size)) {
                (Shape::Leaf(Kind::Link), _) => {
                    let link = self.add(Kind::Link, found.mode, &mut &found.target[..])?;
                    fetched.insert(path.clone(), link);
                }
                (Shape::Leaf(kind), Some(left)) => {
                    room = left;
                    to_read.push((path, kind, found.mode));
                }
                (Shape::Leaf(_), None) => drop(unread.insert(path.clone(), TOO_LARGE)),
                _ => {}
            }
        }
        let paths: Vec<_> = to_read
            .iter()
            .map(|(path, ..)| top.join(path.as_path()))
            .collect();
        let mut offset = self.end()?;
        let mut out = io::BufWriter::new(&self.file);
        let answers = files.read_into(&paths, MAX_BYTES, &mut out).await?;
        out.flush()?;

        for ((path, kind, mode), answer) in to_read.into_iter().zip(answers) {
            match answer {
                Answer::Size(size) => {
                    let content = Content {
                        mode,
                        ..self.content_at(offset, size, kind)?
                    };
                    fetched.insert(path.clone(), content);
                    offset += size;
                }
                Answer::Unreadable => drop(unread.insert(path.clone(), FORBIDDEN)),
                Answer::Absent => {}
            }
        }
        Ok(fetched)
    }

    pub fn open(&self, content: &Content) -> Box<dyn Read + '_> {
        match content.offset {
            Some(offset) => Box::new(self.from(offset).take(content.size)),
            None => match self.snapshots.open(&content.version.sha256) {
                Some(kept) => Box::new(kept),
                None => Box::new(Gone),
            },
        }
    }

    pub fn read(&self, content: &Content) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(content).read_to_end(&mut bytes).map(|_| bytes)
    }

    /// The content of a file that has lines: one that is not too large, and holds no zero byte.
    pub fn text(&self, content: &Content) -> Option<Vec<u8>> {
        let bytes = (content.size <= MAX_TEXT)
            .then(|| self.read(content))?
            .ok()?;
        memchr::memchr(0, &bytes).is_none().then_some(bytes)
    }

    pub fn from(&self, offset: u64) -> impl Read + use<'_> {
        Cursor {
            file: &self.file,
            offset,
        }
    }
}

struct Gone;

impl Read for Gone {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("its snapshot has just been removed"))
    }
}

struct Cursor<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
