//! The contents of files, found by their hashes.
//!
//! A folder's first contents go into one pack, since a file for each would take longer than the
//! copy itself. The pack is a line with the format's version, the contents, a sorted index of
//! hashes (32 bytes), offsets (8) and sizes (8), and the index's length (8). Later ones are loose.
//!
//! Nothing here waits for the disk, so each content is checked against its hash as it is read. A
//! writer holds the lock of the folder or the copy.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::base::disk;
use crate::sandbox::workspace::copy::ledger::{Kind, Version};

/// A larger file of the person's is not kept, so it is neither merged nor restored.
pub const MAX_FILE: u64 = 32 << 20;
/// The most that one look at a folder or a copy keeps.
pub const MAX_LOOK: u64 = 2 << 30;

const HEADER: &[u8] = b"acp-runner contents 1\n";
const RECORD: u64 = 48;

pub type Hash = [u8; 32];

#[derive(Clone)]
pub struct Contents {
    folder: PathBuf,
}

/// One content, which fails at its end unless it has the right hash.
pub struct Kept {
    pub size: u64,
    bytes: io::Take<File>,
    hasher: Sha256,
    hash: Hash,
    loose: PathBuf,
}

/// Writes the pack. A disk that is full costs the pack, and not the work that it goes beside.
pub struct Packer {
    folder: PathBuf,
    out: io::Result<BufWriter<NamedTempFile>>,
    end: u64,
    index: Vec<(Hash, u64, u64)>,
}

impl Contents {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn loose(&self, hash: &Hash) -> PathBuf {
        self.folder.join("loose").join(hex::encode(hash))
    }

    pub fn has_pack(&self) -> bool {
        self.folder.join("pack").exists()
    }

    pub fn open(&self, hash: &Hash) -> Option<Kept> {
        let loose = self.loose(hash);
        let found = File::open(&loose).and_then(|file| Ok((file.metadata()?.len(), file)));
        let (size, file) = found.ok().or_else(|| self.find_in_pack(hash))?;
        Some(Kept {
            size,
            bytes: file.take(size),
            hasher: Sha256::new(),
            hash: *hash,
            loose,
        })
    }

    fn find_in_pack(&self, hash: &Hash) -> Option<(u64, File)> {
        let (mut pack, mut record) = (File::open(self.folder.join("pack")).ok()?, [0; 48]);
        let number = |bytes: &[u8]| bytes.try_into().ok().map(u64::from_be_bytes);
        let end = pack.metadata().ok()?.len().checked_sub(8)?;
        pack.read_exact_at(&mut record[..8], end).ok()?;
        let mut range = 0..number(&record[..8])?;
        let index = end.checked_sub(range.end.checked_mul(RECORD)?)?;
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            pack.read_exact_at(&mut record, index + middle * RECORD)
                .ok()?;
            match record[..32].cmp(hash) {
                std::cmp::Ordering::Less => range.start = middle + 1,
                std::cmp::Ordering::Greater => range.end = middle,
                std::cmp::Ordering::Equal => {
                    pack.seek(SeekFrom::Start(number(&record[32..40])?)).ok()?;
                    return Some((number(&record[40..])?, pack));
                }
            }
        }
        None
    }

    /// Returns the version that it read, whether or not it could be kept.
    pub fn add(&self, kind: Kind, content: &mut dyn Read) -> io::Result<Version> {
        let mut out = disk::partial_file(&self.partials());
        let version = Version::of(kind, content, &mut Beside(&mut io::sink(), &mut out))?;
        if self.open(&version.sha256).is_none() {
            let kept = disk::make_folder(&self.folder.join("loose"))
                .and_then(|()| Ok(out?.persist(self.loose(&version.sha256))?));
            if let Err(error) = kept {
                tracing::warn!(
                    "cannot keep a snapshot in {}: {error}",
                    self.folder.display()
                );
            }
        }
        Ok(version)
    }

    /// Returns the folder in which contents are written until they are whole.
    fn partials(&self) -> PathBuf {
        self.folder.join("partial")
    }

    /// Removes what writers that were killed have left.
    fn remove_partials(&self) {
        let _ = fs::remove_dir_all(self.partials());
    }

    pub fn loose_size(&self, hash: &Hash) -> u64 {
        self.loose(hash).metadata().map_or(0, |about| about.len())
    }

    /// Removes the other loose contents.
    pub fn retain(&self, needed: &HashSet<Hash>) {
        self.remove_partials();
        for entry in self
            .folder
            .join("loose")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
        {
            let mut hash = Hash::default();
            let is_hash =
                hex::decode_to_slice(entry.file_name().as_encoded_bytes(), &mut hash).is_ok();
            if !is_hash || !needed.contains(&hash) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    pub fn packer(&self) -> Packer {
        self.remove_partials();
        let create = || {
            let file = disk::partial_file(&self.partials())?;
            let mut out = BufWriter::with_capacity(1 << 20, file);
            out.write_all(HEADER).map(|()| out)
        };
        let (folder, end) = (self.folder.clone(), HEADER.len() as u64);
        Packer {
            folder,
            out: create(),
            end,
            index: Vec::new(),
        }
    }
}

impl Packer {
    /// Hashes exactly `size` bytes on their way to `out`, and keeps them if the limits allow.
    pub fn add(
        &mut self,
        (kind, size): (Kind, u64),
        content: &mut dyn Read,
        out: &mut dyn Write,
    ) -> io::Result<Version> {
        if size > MAX_FILE || self.end + size > MAX_LOOK {
            return Version::of(kind, content, out);
        }
        let mut exact = content.chain(io::repeat(0)).take(size);
        let version = Version::of(kind, &mut exact, &mut Beside(out, &mut self.out))?;
        self.index.push((version.sha256, self.end, size));
        self.end += size;
        Ok(version)
    }

    pub fn finish(mut self) {
        self.index.sort_unstable();
        let finished = self.out.and_then(|mut out| {
            for (hash, offset, size) in &self.index {
                out.write_all(hash)?;
                out.write_all([offset.to_be_bytes(), size.to_be_bytes()].as_flattened())?;
            }
            out.write_all(&(self.index.len() as u64).to_be_bytes())?;
            io::Result::Ok(out.into_inner()?.persist(self.folder.join("pack"))?)
        });
        if let Err(error) = finished {
            tracing::warn!(
                "cannot keep a snapshot in {}: {error}",
                self.folder.display()
            );
        }
    }
}

/// Writes to both. The second gives way to its first error.
struct Beside<'a, W>(&'a mut dyn Write, &'a mut io::Result<W>);

impl<W: Write> Write for Beside<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Ok(Err(error)) = self.1.as_mut().map(|out| out.write_all(bytes)) {
            *self.1 = Err(error);
        }
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Read for Kept {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        if count == 0 && !buffer.is_empty() && self.hasher.clone().finalize()[..] != self.hash {
            // Whoever still has the content can then keep it again.
            let _ = fs::remove_file(&self.loose);
            return Err(io::Error::other("its snapshot is damaged"));
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(contents: &Contents, version: Version) -> io::Result<String> {
        io::read_to_string(
            contents
                .open(&version.sha256)
                .ok_or(io::ErrorKind::NotFound)?,
        )
    }

    #[test]
    fn packed_and_loose_contents_are_found_and_a_damaged_one_is_never_returned() {
        let folder = tempfile::tempdir().unwrap();
        let contents = Contents::new(folder.path().to_owned());
        let (mut packer, texts) = (contents.packer(), ["", "a", "bb", "a", "ccc"]);
        let packed = texts.map(|text| {
            packer.add(
                (Kind::File, text.len() as u64),
                &mut text.as_bytes(),
                &mut io::sink(),
            )
        });
        packer.finish();
        for (version, text) in packed.into_iter().zip(texts) {
            assert_eq!(read(&contents, version.unwrap()).unwrap(), text);
        }

        let loose = contents.add(Kind::File, &mut &b"later"[..]).unwrap();
        assert_eq!(read(&contents, loose).unwrap(), "later");
        fs::write(contents.loose(&loose.sha256), "").unwrap();
        assert_eq!(
            read(&contents, loose).unwrap_err().to_string(),
            "its snapshot is damaged"
        );
        assert!(contents.open(&loose.sha256).is_none());
    }
}
