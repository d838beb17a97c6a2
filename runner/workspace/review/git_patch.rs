//! Changes as `git apply` reads them.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::read::ZlibEncoder;
use sha2::Digest;

use super::changes::Changes;
use crate::base::diff::Hunks;
use crate::base::digest::copy_hashed;
use crate::workspace::fs::{FileKind, RelPath};
use crate::workspace::git::lfs;
use crate::workspace::store::{Entry, Version};

const BASE_85: &[u8] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line of a binary patch holds this many bytes.
const LINE: u64 = 52;

impl Changes {
    pub fn write_patch(&self, out: &mut dyn Write) -> io::Result<()> {
        let is_link = |entry: Entry| entry.kind == FileKind::Link;
        for change in self.shown() {
            let path = &change.path;
            match (&change.twin, change.old, change.new) {
                (Some(from), ..) => self.write_rename(from, path, out)?,
                // Git has no one step from a file to a link.
                (_, Some(old), Some(new)) if is_link(old) != is_link(new) => {
                    self.write_file(path, [Some(old), None], out)?;
                    self.write_file(path, [None, Some(new)], out)?;
                }
                // `git apply` reads a file in LFS as its pointer.
                (_, Some(old), new) if change.is_in_lfs => {
                    self.write_file(path, [Some(self.lfs_pointer(old)?), new], out)?;
                }
                (_, old, new) => self.write_file(path, [old, new], out)?,
            }
        }
        out.flush()
    }

    fn lfs_pointer(&self, entry: Entry) -> io::Result<Entry> {
        let pointer = lfs::pointer_to(&entry.blob, self.blobs.reader(&entry.blob)?.size);
        Ok(Entry {
            blob: self.blobs.add(pointer.as_bytes())?,
            ..entry
        })
    }

    fn write_rename(&self, from: &RelPath, to: &RelPath, out: &mut dyn Write) -> io::Result<()> {
        writeln!(
            out,
            "diff --git {} {}",
            self.quoted("a/", from),
            self.quoted("b/", to)
        )?;
        writeln!(out, "similarity index 100%")?;
        writeln!(out, "rename from {}", self.quoted("", from))?;
        writeln!(out, "rename to {}", self.quoted("", to))
    }

    fn write_file(
        &self,
        path: &RelPath,
        sides @ [old, new]: [Version; 2],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let [old_name, new_name] = ["a/", "b/"].map(|side| self.quoted(side, path));
        writeln!(out, "diff --git {old_name} {new_name}")?;
        let mut same_mode = String::new();
        match sides.map(|side| side.map(|entry| entry.kind.git_mode())) {
            [None, new] => writeln!(out, "new file mode {:o}", new.unwrap_or_default())?,
            [Some(old), None] => writeln!(out, "deleted file mode {old:o}")?,
            [Some(old), Some(new)] if old != new => {
                writeln!(out, "old mode {old:o}\nnew mode {new:o}")?
            }
            [Some(mode), _] => same_mode = format!(" {mode:o}"),
        }
        if old.map(|entry| entry.blob) == new.map(|entry| entry.blob) {
            return Ok(());
        }
        writeln!(
            out,
            "index {}..{}{same_mode}",
            self.object_id(old)?,
            self.object_id(new)?
        )?;

        let [Some(old_text), Some(new_text)] = sides.map(|side| self.text(side)) else {
            writeln!(out, "GIT binary patch")?;
            // The second is for `git apply --reverse`.
            return [new, old]
                .into_iter()
                .try_for_each(|side| self.write_literal(side, out));
        };
        let hunks = Hunks::between(&old_text, &new_text).unified();
        if !hunks.is_empty() {
            writeln!(out, "--- {}", old.map_or("/dev/null", |_| &old_name))?;
            writeln!(out, "+++ {}", new.map_or("/dev/null", |_| &new_name))?;
        }
        out.write_all(&hunks.concat())
    }

    /// Returns git's id for a content. Git takes a binary patch only with the whole ids of both
    /// sides.
    fn object_id(&self, version: Version) -> io::Result<String> {
        fn hash<H: Digest>(size: u64, bytes: impl Read) -> io::Result<String> {
            let header = format!("blob {size}\0");
            let object = header.as_bytes().chain(bytes);
            Ok(hex::encode(copy_hashed::<H>(object, io::sink())?))
        }
        let Some(entry) = version else {
            return Ok("00".repeat(self.hash_length));
        };
        let content = self.blobs.reader(&entry.blob)?;
        if self.hash_length == 32 {
            hash::<sha2::Sha256>(content.size, content)
        } else {
            hash::<sha1::Sha1>(content.size, content)
        }
    }

    fn write_literal(&self, version: Version, out: &mut dyn Write) -> io::Result<()> {
        let content = version
            .map(|entry| self.blobs.reader(&entry.blob))
            .transpose()?;
        writeln!(
            out,
            "literal {}",
            content.as_ref().map_or(0, |content| content.size)
        )?;
        let bytes: Box<dyn Read> = match content {
            Some(content) => Box::new(content),
            None => Box::new(io::empty()),
        };
        let mut deflated = io::BufReader::new(ZlibEncoder::new(bytes, Compression::fast()));
        let mut bytes = Vec::new();
        while let count @ 1.. = (&mut deflated).take(LINE).read_to_end(&mut bytes)? {
            // The letters of the alphabet say how many bytes the line has.
            let mut line = vec![BASE_85[9 + count]];
            bytes.resize(count.next_multiple_of(4), 0);
            for word in bytes
                .as_chunks()
                .0
                .iter()
                .map(|word| u32::from_be_bytes(*word))
            {
                line.extend(
                    (0..5)
                        .rev()
                        .map(|at| BASE_85[(word / 85_u32.pow(at) % 85) as usize]),
                );
            }
            line.push(b'\n');
            out.write_all(&line)?;
            bytes.clear();
        }
        writeln!(out)
    }

    fn quoted(&self, side: &str, path: &RelPath) -> String {
        let path = self.prefix.join(path);
        let path = path.bytes();
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
        let spell = |byte: &u8| {
            if is_plain(byte) || *byte == b' ' {
                char::from(*byte).into()
            } else {
                format!("\\{byte:03o}")
            }
        };
        let quote = if path.iter().all(is_plain) { "" } else { "\"" };
        format!(
            "{quote}{side}{}{quote}",
            path.iter().map(spell).collect::<String>()
        )
    }
}
