//! Reads the objects of the person's repository, with no git. It follows no link and borrows from
//! no other repository.
//!
//! An error's kind is `NotFound` where the person's git has packed a file away meanwhile.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::read::ZlibDecoder;
use gix_hash::ObjectId;
use gix_object::Kind;
use gix_pack::Bundle;
use gix_pack::cache::lru::MemoryCappedHashmap;

use crate::base::digest;
use crate::workspace::fs::{DirHandle, FileKind};

/// The most that is unpacked in memory. Git makes no delta of a file that is half as large.
const MAX_UNPACKED: usize = 1 << 30;
/// As much as git keeps of the bases of deltas.
const CACHE_BYTES: usize = 96 << 20;
const MAX_LOOSE_HEADER: u64 = 32;

pub struct Objects {
    pub hash: gix_hash::Kind,
    pub packs: Vec<Bundle>,
    loose: HashSet<ObjectId>,
    directory: DirHandle,
    inflate: gix_zlib::Inflate,
    cache: MemoryCappedHashmap,
}

/// Where an object is. Locations sort in the order of their packs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    Packed { pack: usize, offset: u64 },
    Loose,
}

/// An object's kind, its size and its content.
pub type Opened = (Kind, u64, Box<dyn Read>);

/// Lists the plain files that hold a git directory's objects, each with its size.
pub fn files(git_dir: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let mut directory = DirHandle::open(git_dir)?;
    let names = directory
        .list(Path::new("objects"))?
        .into_iter()
        .map(|(name, _)| name);
    let fans = names
        .filter_map(|name| String::from_utf8(name).ok())
        .filter(|name| name.len() == 2);
    let mut files = Vec::new();
    // The packs come last, since git writes one before it removes the loose objects in it.
    for folder in fans
        .chain(["pack".to_owned()])
        .map(|name| Path::new("objects").join(name))
    {
        for (name, about) in directory.list(&folder)? {
            if about.kind().is_some_and(FileKind::is_regular)
                && let Ok(name) = String::from_utf8(name)
            {
                files.push((folder.join(name), about.size));
            }
        }
    }
    Ok(files)
}

/// Returns a digest of the names of a git directory's packs.
pub fn digest_of_packs(git_dir: &Path) -> io::Result<String> {
    let listing = DirHandle::open(git_dir)?.list(Path::new("objects/pack"))?;
    let names = listing.into_iter().map(|(name, _)| name);
    let mut indexes: Vec<_> = names.filter(|name| name.ends_with(b".idx")).collect();
    indexes.sort();
    Ok(digest::short(indexes))
}

/// Returns the id of the loose object at this path of a git directory.
pub fn loose_id(path: &Path) -> Option<ObjectId> {
    let (fan, rest) = path.to_str()?.strip_prefix("objects/")?.split_once('/')?;
    ObjectId::from_hex([fan, rest].concat().as_bytes()).ok()
}

/// Picks the indexes of whole packs from the files of a git directory.
pub fn pack_indexes(files: &[(PathBuf, u64)]) -> Vec<&(PathBuf, u64)> {
    let ending_in = |ending: &'static str| {
        files.iter().filter(move |(path, _)| {
            path.starts_with("objects/pack") && path.extension().is_some_and(|own| own == ending)
        })
    };
    let packs: HashSet<_> = ending_in("pack")
        .map(|(path, _)| path.with_extension("idx"))
        .collect();
    ending_in("idx")
        .filter(|(path, _)| packs.contains(path))
        .collect()
}

pub fn damaged(error: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error.to_string())
}

/// Turns damage into `None`. One bad object costs a copy what it costs the person, and no more.
pub fn unless_damaged<T>(id: &ObjectId, result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    match result {
        Err(error) if matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof) => {
            tracing::warn!("git's object {id} cannot be read: {error}");
            Ok(None)
        }
        other => other.map(Some),
    }
}

impl Objects {
    pub fn open(git_dir: &Path, hash: gix_hash::Kind) -> io::Result<Self> {
        let files = files(git_dir)?;
        let mut packs = Vec::new();
        for index in pack_indexes(&files)
            .into_iter()
            .map(|(path, _)| git_dir.join(path))
        {
            match Bundle::at(&index, hash) {
                Ok(Bundle { pack, index }) => {
                    let pack = pack.with_alloc_limit_bytes(Some(MAX_UNPACKED));
                    packs.push(Bundle { pack, index });
                }
                Err(_) if !index.exists() || !index.with_extension("pack").exists() => {
                    return Err(io::ErrorKind::NotFound.into());
                }
                Err(error) => tracing::warn!("{} cannot be read: {error}", index.display()),
            }
        }
        // Most objects are then found at the first try.
        packs.sort_by_key(|bundle| std::cmp::Reverse(bundle.index.num_objects()));
        let paths = files.iter().map(|(path, _)| path);
        Ok(Self {
            hash,
            packs,
            loose: paths.filter_map(|path| loose_id(path)).collect(),
            directory: DirHandle::open(git_dir)?,
            inflate: gix_zlib::Inflate::default(),
            cache: MemoryCappedHashmap::new(CACHE_BYTES),
        })
    }

    pub fn find(&self, id: &ObjectId) -> Option<Location> {
        let packed = self
            .packs
            .iter()
            .enumerate()
            .find_map(|(pack, Bundle { index, .. })| {
                Some(Location::Packed {
                    pack,
                    offset: index.pack_offset_at_index(index.lookup(id)?),
                })
            });
        packed.or_else(|| self.loose.contains(id).then_some(Location::Loose))
    }

    pub fn read(&mut self, id: &ObjectId, place: Location) -> io::Result<(Kind, Vec<u8>)> {
        let mut content = Vec::new();
        let Location::Packed { pack, .. } = place else {
            let (kind, _, reader) = self.open_loose(id)?;
            reader.take(MAX_UNPACKED as u64).read_to_end(&mut content)?;
            return Ok((kind, content));
        };
        let found = self.packs[pack].find(id, &mut content, &mut self.inflate, &mut self.cache);
        let (object, _) = found
            .map_err(damaged)?
            .ok_or_else(|| damaged("its pack lacks it"))?;
        Ok((object.kind, content))
    }

    /// Does as [`Objects::read`] does, but a loose object may be of any size.
    pub fn stream(&mut self, id: &ObjectId, place: Location) -> io::Result<Opened> {
        if place == Location::Loose {
            return self.open_loose(id);
        }
        let (kind, content) = self.read(id, place)?;
        Ok((
            kind,
            content.len() as u64,
            Box::new(io::Cursor::new(content)),
        ))
    }

    fn open_loose(&mut self, id: &ObjectId) -> io::Result<Opened> {
        let name = id.to_string();
        let path = Path::new("objects").join(&name[..2]).join(&name[2..]);
        let (_, _, file) = self.directory.read(&path)?.ok_or(io::ErrorKind::NotFound)?;
        let mut content = BufReader::new(ZlibDecoder::new(file));
        let mut header = Vec::new();
        content
            .by_ref()
            .take(MAX_LOOSE_HEADER)
            .read_until(0, &mut header)?;
        let (kind, size, _) = gix_object::decode::loose_header(&header).map_err(damaged)?;
        Ok((kind, size, Box::new(content.take(size))))
    }
}
