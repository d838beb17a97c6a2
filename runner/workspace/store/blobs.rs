//! The contents of a folder's files, found by their hashes. All its workspaces share them.
//!
//! Contents are in packs, or loose in a file each. Adding one takes no lock and does not wait for
//! the disk, so each is checked against its hash as it is read.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use super::entry::{BlobId, copy_hashed};
use super::pack::{Extent, Pack, PackWriter};
use super::record;
use crate::base::{disk, lock, secret, task};
use crate::workspace::fs::{SparseWriter, crash};

/// A larger content is always loose, and never held in memory.
const MAX_PACKED: u64 = 1 << 20;
/// A writer of more contents than this makes a pack.
const MAX_LOOSE: usize = 64;
/// Past this many packs, a collection joins them.
const MAX_PACKS: usize = 16;
/// A larger file is shown and merged as a binary one is: only as a whole.
const MAX_TEXT: u64 = 8 << 20;

/// The store of one folder. Nothing is removed from it while one of these is open.
pub struct Blobs {
    folder: PathBuf,
    /// The packs, once they have been listed.
    packs: Mutex<Option<Arc<Vec<Arc<Pack>>>>>,
    _lock: File,
}

/// One content, which fails at its end unless it has the right hash.
pub struct BlobReader {
    pub size: u64,
    file: Arc<File>,
    rest: Extent,
    hasher: Sha256,
    id: BlobId,
    loose: PathBuf,
}

/// Adds many contents. They can be read only after [`BlobWriter::finish`].
pub struct BlobWriter<'a> {
    blobs: &'a Blobs,
    makes_pack: bool,
    pack: Option<PackWriter>,
    buffer: Vec<u8>,
}

impl Blobs {
    pub fn open(folder: &Path) -> io::Result<Self> {
        Ok(Self::with_lock(folder, lock::share(folder)?))
    }

    /// Opens the store for [`Blobs::retain`]. `None` if anyone else has it open.
    pub fn open_alone(folder: &Path) -> io::Result<Option<Self>> {
        Ok(lock::try_now(folder)?.map(|lock| Self::with_lock(folder, lock)))
    }

    fn with_lock(folder: &Path, lock: File) -> Self {
        Self {
            folder: folder.to_owned(),
            packs: None.into(),
            _lock: lock,
        }
    }

    fn loose(&self, id: &BlobId) -> PathBuf {
        self.folder.join("loose").join(id.to_string())
    }

    fn partials(&self) -> PathBuf {
        self.folder.join("partial")
    }

    fn new_pack_path(&self) -> io::Result<PathBuf> {
        let folder = self.folder.join("packs");
        disk::make_folder(&folder)?;
        Ok(folder.join(secret::random_hex::<8>()))
    }

    fn packs(&self) -> io::Result<Arc<Vec<Arc<Pack>>>> {
        let known = task::lock(&self.packs).clone();
        known.map_or_else(|| self.list_packs(), Ok)
    }

    /// Finds the packs that have been added, by this process or another.
    fn list_packs(&self) -> io::Result<Arc<Vec<Arc<Pack>>>> {
        let mut known = task::lock(&self.packs);
        let mut packs = known.as_deref().cloned().unwrap_or_default();
        let folder = self.folder.join("packs");
        for path in record::names_in(&folder)?
            .iter()
            .map(|name| folder.join(name))
        {
            if packs.iter().all(|pack| pack.path != path) {
                packs.extend(record::unless_damaged(Pack::open(&path).map(Some))?.map(Arc::new));
            }
        }
        Ok(known.insert(packs.into()).clone())
    }

    fn find(&self, id: &BlobId) -> io::Result<Option<(Arc<File>, Extent)>> {
        let find_in = |packs: Arc<Vec<Arc<Pack>>>| {
            packs
                .iter()
                .find_map(|pack| Some((pack.file.clone(), pack.find(id)?)))
        };
        if let Ok(file) = File::open(self.loose(id)) {
            let size = file.metadata()?.len();
            // A power cut can leave a file empty.
            if size > 0 || *id == BlobId::of(b"") {
                return Ok(Some((file.into(), Extent { offset: 0, size })));
            }
        }
        match find_in(self.packs()?) {
            None => Ok(find_in(self.list_packs()?)),
            found => Ok(found),
        }
    }

    /// Returns a content's size, if it is kept.
    pub fn size(&self, id: &BlobId) -> Option<u64> {
        self.find(id).ok()?.map(|(_, extent)| extent.size)
    }

    pub fn has(&self, id: &BlobId) -> bool {
        self.size(id).is_some()
    }

    pub fn reader(&self, id: &BlobId) -> io::Result<BlobReader> {
        let missing = || io::Error::other("its content is not in the history");
        let (file, extent) = self.find(id)?.ok_or_else(missing)?;
        Ok(BlobReader {
            size: extent.size,
            file,
            rest: extent,
            hasher: Sha256::new(),
            id: *id,
            loose: self.loose(id),
        })
    }

    pub fn read(&self, id: &BlobId) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader(id)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Returns a content that is kept and small enough to compare in memory.
    pub fn read_small(&self, id: &BlobId) -> Option<Vec<u8>> {
        self.size(id).filter(|size| *size <= MAX_TEXT)?;
        self.read(id).ok()
    }

    /// Returns a content that has lines: one that is small and holds no zero byte.
    pub fn text(&self, id: &BlobId) -> Option<Vec<u8>> {
        self.read_small(id)
            .filter(|bytes| memchr::memchr(0, bytes).is_none())
    }

    pub fn add(&self, content: &[u8]) -> io::Result<BlobId> {
        let id = BlobId::of(content);
        if !self.has(&id) {
            self.add_loose(&mut &content[..], &mut io::sink())?;
        }
        Ok(id)
    }

    fn add_loose(&self, content: &mut dyn Read, copy: &mut dyn Write) -> io::Result<BlobId> {
        let file = disk::partial_file(&self.partials())?;
        let mut out = SparseWriter::new(file.as_file());
        let id = copy_hashed(content, &mut Both(&mut out, copy))?;
        out.finish()?;
        if !self.has(&id) {
            crash::before_write()?;
            disk::make_folder(&self.folder.join("loose"))?;
            file.persist(self.loose(&id))?;
        }
        Ok(id)
    }

    /// Returns a writer for about `count` contents.
    pub fn writer(&self, count: usize) -> BlobWriter<'_> {
        BlobWriter {
            blobs: self,
            makes_pack: count > MAX_LOOSE,
            pack: None,
            buffer: Vec::new(),
        }
    }

    /// Waits until these contents would outlast a power cut.
    pub fn sync(&self, ids: impl IntoIterator<Item = BlobId>) -> io::Result<()> {
        let mut synced = BTreeSet::new();
        for id in ids {
            if let Some((file, _)) = self.find(&id)?
                && synced.insert(file.metadata()?.ino())
            {
                crash::sync(&file)?;
            }
        }
        for name in ["loose", "packs"]
            .into_iter()
            .filter(|_| !synced.is_empty())
        {
            if let Ok(folder) = File::open(self.folder.join(name)) {
                crash::sync(&folder)?;
            }
        }
        Ok(())
    }

    /// Takes in a pack or a loose content that another store has in the same format.
    pub fn link(&self, file: &Path, id: Option<BlobId>) -> io::Result<()> {
        let target = match id {
            Some(id) => self.loose(&id),
            None if record::unless_damaged(Pack::open(file).map(Some))?.is_none() => return Ok(()),
            None => self.new_pack_path()?,
        };
        disk::make_folder(&self.folder.join("loose"))?;
        match fs::hard_link(file, &target) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                fs::copy(file, target).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Removes all other contents. The store must have been opened alone.
    pub fn retain(&self, needed: &HashSet<BlobId>) -> io::Result<()> {
        let _ = fs::remove_dir_all(self.partials());
        let loose = self.folder.join("loose");
        for name in record::names_in(&loose)? {
            let mut id = BlobId([0; 32]);
            if hex::decode_to_slice(&name, &mut id.0).is_ok() && !needed.contains(&id) {
                record::remove(&loose.join(name))?;
            }
        }
        self.repack(needed)
    }

    /// Joins the packs into one, if they are many or over a third of them is not needed.
    fn repack(&self, needed: &HashSet<BlobId>) -> io::Result<()> {
        let packs = self.list_packs()?;
        let all = || packs.iter().flat_map(|pack| pack.contents());
        let mut kept = HashSet::new();
        let is_kept = |(id, _): &(BlobId, Extent)| needed.contains(id) && kept.insert(*id);
        let kept_bytes: u64 = all().filter(is_kept).map(|(_, extent)| extent.size).sum();
        let all_bytes: u64 = all().map(|(_, extent)| extent.size).sum();
        if packs.len() <= MAX_PACKS && all_bytes <= kept_bytes + kept_bytes / 2 {
            return Ok(());
        }

        let mut joined = PackWriter::new(&self.partials())?;
        for id in &kept {
            if self.size(id).is_some_and(|size| size > MAX_PACKED) {
                let file = disk::partial_file(&self.partials())?;
                io::copy(&mut self.reader(id)?, &mut file.as_file())?;
                crash::sync(file.as_file())?;
                disk::make_folder(&self.folder.join("loose"))?;
                file.persist(self.loose(id))?;
            } else if let Some(content) = record::unless_damaged(self.read(id).map(Some))? {
                joined.add(*id, &content)?;
            }
        }
        crash::sync(&joined.finish(&self.new_pack_path()?)?.file)?;
        crash::sync(&File::open(self.folder.join("packs"))?)?;
        *task::lock(&self.packs) = None;
        packs.iter().try_for_each(|pack| record::remove(&pack.path))
    }
}

impl BlobWriter<'_> {
    /// Keeps a content of about `size` bytes, which it copies to `copy` on the way.
    pub fn add(
        &mut self,
        size: u64,
        content: &mut dyn Read,
        copy: &mut dyn Write,
    ) -> io::Result<BlobId> {
        if size > MAX_PACKED {
            return self.blobs.add_loose(content, copy);
        }
        self.buffer.clear();
        self.buffer
            .resize(usize::try_from(size).map_err(io::Error::other)?, 0);
        let mut length = 0;
        while length < self.buffer.len() {
            match content.read(&mut self.buffer[length..])? {
                0 => self.buffer.truncate(length),
                count => length += count,
            }
        }
        copy.write_all(&self.buffer)?;
        if !self.makes_pack {
            return self.blobs.add(&self.buffer);
        }

        let id = BlobId::of(&self.buffer);
        if self
            .blobs
            .packs()?
            .iter()
            .all(|pack| pack.find(&id).is_none())
        {
            let pack = match &mut self.pack {
                Some(pack) => pack,
                None => self.pack.insert(PackWriter::new(&self.blobs.partials())?),
            };
            pack.add(id, &self.buffer)?;
        }
        Ok(id)
    }

    pub fn finish(self) -> io::Result<()> {
        if let Some(pack) = self.pack {
            pack.finish(&self.blobs.new_pack_path()?)?;
            self.blobs.list_packs()?;
        }
        Ok(())
    }
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = usize::try_from(self.rest.size)
            .unwrap_or(usize::MAX)
            .min(buffer.len());
        let count = self.file.read_at(&mut buffer[..wanted], self.rest.offset)?;
        self.rest.offset += count as u64;
        self.rest.size -= count as u64;
        self.hasher.update(&buffer[..count]);
        let has_ended = count == 0 && !buffer.is_empty();
        if has_ended && self.hasher.clone().finalize()[..] != self.id.0 {
            // Whoever still has the content can then keep it again.
            let _ = fs::remove_file(&self.loose);
            let message = "its content in the history is damaged";
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(count)
    }
}

/// Writes to two writers.
struct Both<'a>(&'a mut dyn Write, &'a mut dyn Write);

impl Write for Both<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes)?;
        self.1.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store() -> (tempfile::TempDir, Blobs) {
        let scratch = tempfile::tempdir().unwrap();
        let blobs = Blobs::open_alone(&scratch.path().join("blobs"))
            .unwrap()
            .unwrap();
        (scratch, blobs)
    }

    fn add_packed(blobs: &Blobs, texts: &[String]) -> Vec<BlobId> {
        let mut writer = blobs.writer(usize::MAX);
        let add = |text: &String| {
            writer
                .add(text.len() as u64, &mut text.as_bytes(), &mut io::sink())
                .unwrap()
        };
        let ids = texts.iter().map(add).collect();
        writer.finish().unwrap();
        ids
    }

    fn bytes_on_disk(folder: &Path) -> u64 {
        let files = walkdir::WalkDir::new(folder).into_iter().flatten();
        files
            .map(|file| file.metadata().unwrap().blocks() * 512)
            .sum()
    }

    #[test]
    fn a_damaged_content_is_never_returned_and_can_be_kept_again() {
        let (_scratch, blobs) = store();
        let id = blobs.add(b"later").unwrap();
        fs::write(blobs.loose(&id), "other").unwrap();
        assert_eq!(
            blobs.read(&id).unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
        blobs.add(b"later").unwrap();
        assert_eq!(blobs.read(&id).unwrap(), b"later");
    }

    #[test]
    fn zeros_take_no_room_and_a_content_is_kept_once() {
        let (scratch, blobs) = store();
        let size = 40 << 20;
        let mut zeros = io::repeat(0).take(size);
        let id = blobs
            .writer(1)
            .add(size, &mut zeros, &mut io::sink())
            .unwrap();
        assert_eq!(
            io::copy(&mut blobs.reader(&id).unwrap(), &mut io::sink()).unwrap(),
            size
        );
        assert!(bytes_on_disk(scratch.path()) < 1 << 20);

        let texts: Vec<_> = (0..200).map(|number| format!("{number:>5000}")).collect();
        add_packed(&blobs, &texts);
        let once = bytes_on_disk(scratch.path());
        add_packed(&blobs, &texts);
        assert_eq!(bytes_on_disk(scratch.path()), once);
    }

    #[test]
    fn a_collection_keeps_just_what_is_needed_and_waits_for_no_reader() {
        let (scratch, blobs) = store();
        let texts: Vec<_> = (0..100).map(|number| number.to_string()).collect();
        let packed = add_packed(&blobs, &texts);
        let loose = [blobs.add(b"kept").unwrap(), blobs.add(b"gone").unwrap()];
        blobs.retain(&[packed[7], loose[0]].into()).unwrap();
        assert_eq!(blobs.read(&packed[7]).unwrap(), b"7");
        assert_eq!(
            [packed[8], loose[0], loose[1]].map(|id| blobs.has(&id)),
            [false, true, false]
        );

        drop(blobs);
        let _reader = Blobs::open(&scratch.path().join("blobs")).unwrap();
        assert!(
            Blobs::open_alone(&scratch.path().join("blobs"))
                .unwrap()
                .is_none()
        );
    }
}
