//! Contents on the host's disk, where the agent cannot change them between showing and applying.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::beneath::Shape;
use super::ledger::{Kind, Version};
use super::path::CheckedPath;
use super::scan::{FORBIDDEN, Found, Unread};
use super::source::MAX_BYTES;
use crate::sandbox::link::{Answer, Files};

const TOO_LARGE: &str = "with it the changes pass 16 GiB, the limit of a copy";

/// One version of a file, held in a [`Spool`].
#[derive(Debug, Clone, Copy)]
pub struct Content {
    pub version: Version,
    pub size: u64,
    /// The permission bits that it had.
    pub mode: u32,
    offset: u64,
}

pub struct Spool(pub File);

impl Spool {
    pub fn add(&mut self, kind: Kind, mode: u32, content: &mut dyn Read) -> io::Result<Content> {
        let offset = self.end()?;
        let version = Version::of(kind, content, &mut self.0)?;
        Ok(Content { version, mode, offset, size: self.0.stream_position()? - offset })
    }

    /// Where the next bytes that are written to it go.
    pub fn end(&mut self) -> io::Result<u64> {
        self.0.seek(SeekFrom::End(0))
    }

    /// Describes bytes that it holds already.
    pub fn content_at(&self, offset: u64, size: u64, kind: Kind) -> io::Result<Content> {
        let version = Version::of(kind, &mut self.from(offset).take(size), &mut io::sink())?;
        Ok(Content { version, size, mode: kind.mode() & 0o777, offset })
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
        let paths: Vec<_> = to_read.iter().map(|(path, ..)| top.join(path.as_path())).collect();
        let mut offset = self.end()?;
        let mut out = io::BufWriter::new(&self.0);
        let answers = files.read_into(&paths, MAX_BYTES, &mut out).await?;
        out.flush()?;

        for ((path, kind, mode), answer) in to_read.into_iter().zip(answers) {
            match answer {
                Answer::Size(size) => {
                    let content = Content { mode, ..self.content_at(offset, size, kind)? };
                    fetched.insert(path.clone(), content);
                    offset += size;
                }
                Answer::Unreadable => drop(unread.insert(path.clone(), FORBIDDEN)),
                Answer::Absent => {}
            }
        }
        Ok(fetched)
    }

    pub fn open(&self, content: &Content) -> impl Read + use<'_> {
        self.from(content.offset).take(content.size)
    }

    pub fn from(&self, offset: u64) -> impl Read + use<'_> {
        Cursor { file: &self.0, offset }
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
