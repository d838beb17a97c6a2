//! The files of one side as they were last seen, with the stamps that spare reading them again.
//!
//! Most of a snapshot is stored as contents, in chunks that end where a path's hash says. So the
//! snapshots of one folder share nearly all of them. Recent changes are stored beside that, and
//! saving a few costs no more than they take.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use super::blobs::Blobs;
use super::entry::{BlobId, Entry};
use crate::workspace::fs::{RelPath, Stamp, UNKNOWN};

/// A chunk has about this many paths.
const CHUNK_PATHS: u32 = 256;
/// Past this many recent changes, the chunks are written anew.
const MAX_RECENT: usize = 1000;

/// A file as it was found.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Seen {
    pub entry: Entry,
    pub stamp: Stamp,
}

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct StoredSnapshot {
    chunks: Vec<BlobId>,
    /// A content with eight bytes for each path in the chunks.
    stamps: Option<BlobId>,
    recent: BTreeMap<RelPath, Option<Seen>>,
}

#[derive(Default)]
pub struct Snapshot {
    stored: StoredSnapshot,
    /// What the chunks hold, in order.
    settled: Vec<(RelPath, Seen)>,
}

impl Seen {
    /// Says whether a file that has `stamp` now is surely still this version.
    pub fn has_stamp(&self, stamp: Stamp) -> bool {
        self.stamp == stamp && stamp != UNKNOWN
    }
}

impl StoredSnapshot {
    pub fn rough_count(&self) -> usize {
        self.chunks.len() * CHUNK_PATHS as usize
    }

    pub fn load(self, blobs: &Blobs) -> io::Result<Snapshot> {
        let stamps = self
            .stamps
            .map(|id| blobs.read(&id))
            .transpose()?
            .unwrap_or_default();
        let mut stamps = stamps
            .as_chunks()
            .0
            .iter()
            .map(|stamp| Stamp::from_be_bytes(*stamp));
        let mut settled = Vec::with_capacity(stamps.len());
        for id in &self.chunks {
            let chunk: Vec<(RelPath, Entry)> =
                postcard::from_bytes(&blobs.read(id)?).map_err(io::Error::other)?;
            for (path, entry) in chunk {
                settled.push((
                    path,
                    Seen {
                        entry,
                        stamp: stamps.next().unwrap_or(UNKNOWN),
                    },
                ));
            }
        }
        Ok(Snapshot {
            stored: self,
            settled,
        })
    }
}

impl Snapshot {
    /// Makes a snapshot of files that are in order, and stores its chunks.
    pub fn new(settled: Vec<(RelPath, Seen)>, blobs: &Blobs) -> io::Result<Self> {
        let chunks: Vec<_> = settled
            .split_inclusive(|(path, _)| ends_chunk(path))
            .collect();
        let mut writer = blobs.writer(chunks.len());
        let mut add = |bytes: &[u8]| writer.add(bytes.len() as u64, &mut &*bytes, &mut io::sink());
        let mut stored = StoredSnapshot::default();
        for chunk in chunks {
            let entries: Vec<_> = chunk
                .iter()
                .map(|(path, seen)| (path, seen.entry))
                .collect();
            stored.chunks.push(add(
                &postcard::to_stdvec(&entries).map_err(io::Error::other)?
            )?);
        }
        let stamps: Vec<_> = settled
            .iter()
            .map(|(_, seen)| seen.stamp.to_be_bytes())
            .collect();
        stored.stamps = Some(add(stamps.as_flattened())?);
        writer.finish()?;
        blobs.sync(stored.chunks.iter().copied().chain(stored.stamps))?;
        Ok(Self { stored, settled })
    }

    /// Returns what has to be saved of it.
    pub fn store(&mut self, blobs: &Blobs) -> io::Result<&StoredSnapshot> {
        if self.stored.recent.len() > MAX_RECENT {
            let all = self
                .iter()
                .map(|(path, seen)| (path.clone(), seen))
                .collect();
            *self = Self::new(all, blobs)?;
        }
        Ok(&self.stored)
    }

    pub fn get(&self, path: &RelPath) -> Option<Seen> {
        self.stored
            .recent
            .get(path)
            .copied()
            .unwrap_or_else(|| self.get_settled(path))
    }

    fn get_settled(&self, path: &RelPath) -> Option<Seen> {
        let position = self
            .settled
            .binary_search_by(|(own, _)| own.cmp(path))
            .ok()?;
        Some(self.settled[position].1)
    }

    pub fn entry(&self, path: &RelPath) -> Option<Entry> {
        self.get(path).map(|seen| seen.entry)
    }

    pub fn set(&mut self, path: &RelPath, seen: Option<Seen>) {
        if seen.is_none() && self.get_settled(path).is_none() {
            self.stored.recent.remove(path);
        } else {
            self.stored.recent.insert(path.clone(), seen);
        }
    }

    /// Lists the files in order.
    pub fn iter(&self) -> impl Iterator<Item = (&RelPath, Seen)> {
        self.from(&[])
    }

    /// Lists the files below a folder, in order.
    pub fn below(&self, folder: &RelPath) -> impl Iterator<Item = (&RelPath, Seen)> {
        let start = folder.with_slash();
        self.from(&start)
            .take_while(move |(path, _)| path.bytes().starts_with(&start))
    }

    /// Lists the paths at which the two have different versions.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a RelPath> {
        let mut differing = Vec::new();
        // Both lists are in order.
        let mut own = self.iter().peekable();
        for (path, seen) in other.iter() {
            let earlier = std::iter::from_fn(|| own.next_if(|(own, _)| *own < path));
            differing.extend(earlier.map(|(path, _)| path));
            let twin = own.next_if(|(own, _)| *own == path);
            if twin.is_none_or(|(_, own)| own.entry != seen.entry) {
                differing.push(path);
            }
        }
        differing.extend(own.map(|(path, _)| path));
        differing
    }

    pub fn has_below(&self, folder: &RelPath) -> bool {
        self.below(folder).next().is_some()
    }

    /// Lists what is directly in a folder, each with whether it is a folder itself.
    pub fn children(&self, folder: &RelPath) -> Vec<(RelPath, bool)> {
        let prefix = if folder.is_top() {
            Vec::new()
        } else {
            folder.with_slash()
        };
        let mut children = Vec::new();
        let mut paths = self.from(&prefix);
        while let Some((path, _)) = paths.next()
            && let Some(rest) = path.bytes().strip_prefix(&prefix[..])
        {
            let name = rest.split(|byte| *byte == b'/').next().unwrap_or(rest);
            let is_folder = name.len() < rest.len();
            children.extend(folder.child(name).map(|child| (child, is_folder)));
            if is_folder {
                // The byte after the slash skips all that is below.
                paths = self.from(&[&prefix, name, &[b'/' + 1]].concat());
            }
        }
        children
    }

    fn from<'a>(&'a self, start: &[u8]) -> impl Iterator<Item = (&'a RelPath, Seen)> + use<'a> {
        use std::ops::Bound::{Included, Unbounded};
        let first = self
            .settled
            .partition_point(|(path, _)| path.bytes() < start);
        let mut settled = self.settled[first..].iter().peekable();
        let mut recent = self
            .stored
            .recent
            .range::<[u8], _>((Included(start), Unbounded))
            .peekable();
        let next = move || {
            let next_recent = recent.peek().map(|(path, _)| *path);
            let is_earlier =
                |(path, _): &&(RelPath, Seen)| next_recent.is_none_or(|next| path < next);
            if let Some((path, seen)) = settled.next_if(is_earlier) {
                return Some((path, Some(*seen)));
            }
            let (path, seen) = recent.next()?;
            settled.next_if(|(replaced, _)| replaced == path);
            Some((path, *seen))
        };
        std::iter::from_fn(next).filter_map(|(path, seen)| Some((path, seen?)))
    }

    /// Lists the contents that it needs: those of its files, and its own.
    pub fn blob_ids(&self) -> impl Iterator<Item = BlobId> {
        let own = self.stored.chunks.iter().copied().chain(self.stored.stamps);
        own.chain(self.iter().map(|(_, seen)| seen.entry.blob))
    }
}

fn ends_chunk(path: &RelPath) -> bool {
    let mut crc = flate2::Crc::new();
    crc.update(path.bytes());
    crc.sum().is_multiple_of(CHUNK_PATHS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_acts_as_a_map_through_saves_and_a_small_change_shares_most_chunks() {
        let scratch = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(&scratch.path().join("blobs")).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut snapshot = Snapshot::default();
        let mut model = BTreeMap::new();
        for step in 1..20_000 {
            let name = format!("{}/{}", random.u8(..50), random.u8(..));
            let path = RelPath::parse(name.as_bytes()).unwrap();
            let seen = (random.u8(..4) > 0).then_some(Seen {
                entry: Entry::UNKNOWN,
                stamp: step,
            });
            snapshot.set(&path, seen);
            model.insert(path, seen.map(|seen| seen.stamp));
            if step % 700 == 0 {
                snapshot = snapshot
                    .store(&blobs)
                    .unwrap()
                    .clone()
                    .load(&blobs)
                    .unwrap();
            }
        }
        let expected = model
            .iter()
            .filter_map(|(path, stamp)| Some((path, (*stamp)?)));
        assert!(
            snapshot
                .iter()
                .map(|(path, seen)| (path, seen.stamp))
                .eq(expected.clone())
        );
        let folder = RelPath::parse(b"4").unwrap();
        let below = expected.filter(|(path, _)| path.is_within(&folder));
        assert_eq!(snapshot.below(&folder).count(), below.count());

        let files: Vec<_> = snapshot
            .iter()
            .map(|(path, seen)| (path.clone(), seen))
            .collect();
        let whole = Snapshot::new(files.clone(), &blobs).unwrap().stored.chunks;
        let shorter = Snapshot::new(files[1..].to_vec(), &blobs)
            .unwrap()
            .stored
            .chunks;
        assert!(whole.len() > 10);
        assert_eq!(whole[1..], shorter[1..]);
    }
}
