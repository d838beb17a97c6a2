//! Writes some of a repository's objects as one pack, with its index.
//!
//! What is packed already is copied as it is, unless it is a delta whose base stays out.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use flate2::write::ZlibEncoder;
use flate2::{Compression, Crc};
use gix_hash::ObjectId;
use gix_object::Kind;
use gix_pack::data::entry::Header;

use super::objects::{Location, Objects, damaged, unless_damaged};
use crate::base::digest::copy_hashed;

const PACK_HEADER: &[u8] = b"PACK\0\0\0\x02";
const INDEX_HEADER: &[u8] = b"\xfftOc\0\0\0\x02";
/// In an index, this bit says that the rest is a position in the table of large offsets.
const IS_LARGE: u32 = 1 << 31;
const BUFFER: usize = 1 << 20;

/// A pack that has been written to a file.
pub struct Pack {
    /// Its files' name, without an ending.
    pub name: String,
    pub size: u64,
    pub index: Vec<u8>,
}

struct Written {
    id: ObjectId,
    offset: u64,
    crc: u32,
}

/// Counts the pack's bytes, and sums those of one entry.
struct Output<'a> {
    file: BufWriter<&'a File>,
    end: u64,
    crc: Crc,
}

/// What is known of the pack that entries are being copied from.
#[derive(Default)]
struct Origin {
    number: Option<usize>,
    /// Where its entries begin, in order.
    offsets: Vec<u64>,
    /// The new offset of each of them that has been written.
    moved: HashMap<u64, u64>,
}

impl Pack {
    /// Replaces the content of `file`. `None` if there is nothing to pack.
    pub(super) fn write(
        objects: &mut Objects,
        mut wanted: Vec<(Location, ObjectId)>,
        mut file: &File,
    ) -> io::Result<Option<Self>> {
        // The base of a delta comes before it, in the old pack and so in the new one.
        wanted.sort_unstable();
        wanted.dedup();
        file.rewind()?;
        let mut out = Output {
            file: BufWriter::with_capacity(BUFFER, file),
            end: 0,
            crc: Crc::new(),
        };
        out.write_all(&[PACK_HEADER, &[0; 4]].concat())?;
        let mut origin = Origin::default();
        let mut written = Vec::new();
        for (place, id) in wanted {
            let offset = out.end;
            out.crc.reset();
            if unless_damaged(&id, add(objects, &id, place, &mut origin, &mut out))?.is_some() {
                written.push(Written {
                    id,
                    offset,
                    crc: out.crc.sum(),
                });
            } else {
                out.end = out.file.seek(SeekFrom::Start(offset))?;
            }
        }
        out.flush()?;
        if written.is_empty() {
            return Ok(None);
        }

        file.set_len(out.end)?;
        file.write_all_at(
            &count(written.len())?.to_be_bytes(),
            PACK_HEADER.len() as u64,
        )?;
        file.rewind()?;
        let sum = checksum(objects.hash, file)?;
        file.write_all(&sum)?;
        file.rewind()?;
        Ok(Some(Self {
            name: format!("pack-{}", hex::encode(&sum)),
            size: out.end + sum.len() as u64,
            index: index(written, &sum, objects.hash)?,
        }))
    }
}

fn add(
    objects: &mut Objects,
    id: &ObjectId,
    place: Location,
    origin: &mut Origin,
    out: &mut Output,
) -> io::Result<()> {
    let Location::Packed { pack, offset } = place else {
        return add_whole(objects, id, place, out);
    };
    if origin.number != Some(pack) {
        let offsets = objects.packs[pack].index.sorted_offsets();
        *origin = Origin {
            number: Some(pack),
            offsets,
            moved: HashMap::new(),
        };
    }
    let start = out.end;
    if !origin.copy(&objects.packs[pack], offset, out)? {
        add_whole(objects, id, place, out)?;
    }
    origin.moved.insert(offset, start);
    Ok(())
}

fn add_whole(
    objects: &mut Objects,
    id: &ObjectId,
    place: Location,
    out: &mut Output,
) -> io::Result<()> {
    let (kind, size, mut content) = objects.stream(id, place)?;
    let header = match kind {
        Kind::Commit => Header::Commit,
        Kind::Tree => Header::Tree,
        Kind::Blob => Header::Blob,
        Kind::Tag => Header::Tag,
    };
    header.write_to(size, out)?;
    let mut encoder = ZlibEncoder::new(out, Compression::fast());
    if io::copy(&mut content, &mut encoder)? < size {
        return Err(damaged("it is cut short"));
    }
    encoder.finish().map(drop)
}

impl Origin {
    /// Copies an entry without unpacking it. False for a delta whose base has not been written.
    fn copy(&self, from: &gix_pack::Bundle, offset: u64, out: &mut Output) -> io::Result<bool> {
        let entry = from.pack.entry(offset).map_err(damaged)?;
        let mut header = entry.header;
        if header.is_delta() {
            let base = match header {
                Header::OfsDelta { base_distance } => entry.checked_base_pack_offset(base_distance),
                Header::RefDelta { base_id } => from
                    .index
                    .lookup(base_id)
                    .map(|number| from.index.pack_offset_at_index(number)),
                _ => None,
            };
            let Some(base) = base.and_then(|base| self.moved.get(&base)) else {
                return Ok(false);
            };
            header = Header::OfsDelta {
                base_distance: out.end - base,
            };
        }
        let next = self
            .offsets
            .get(self.offsets.partition_point(|start| *start <= offset));
        let end = next.copied().unwrap_or(from.pack.pack_end() as u64);
        let packed = from.pack.entry_slice(entry.data_offset..end);
        let packed = packed.ok_or_else(|| damaged("it lies outside its pack"))?;
        header.write_to(entry.decompressed_size, out)?;
        out.write_all(packed).map(|()| true)
    }
}

/// Makes an index of version 2.
fn index(mut written: Vec<Written>, sum: &[u8], hash: gix_hash::Kind) -> io::Result<Vec<u8>> {
    written.sort_unstable_by_key(|entry| entry.id);
    let mut index = INDEX_HEADER.to_vec();
    for first in 0..=u8::MAX {
        let up_to_here = written.partition_point(|entry| entry.id.as_slice()[0] <= first);
        index.extend(count(up_to_here)?.to_be_bytes());
    }
    index.extend(written.iter().flat_map(|entry| entry.id.as_slice()));
    index.extend(written.iter().flat_map(|entry| entry.crc.to_be_bytes()));
    let mut large = Vec::new();
    for entry in &written {
        if let Ok(small @ ..IS_LARGE) = u32::try_from(entry.offset) {
            index.extend(small.to_be_bytes());
        } else {
            index.extend((IS_LARGE | count(large.len())?).to_be_bytes());
            large.push(entry.offset.to_be_bytes());
        }
    }
    index.extend(large.as_flattened());
    index.extend(sum);
    index.extend(checksum(hash, &index[..])?);
    Ok(index)
}

fn count(number: usize) -> io::Result<u32> {
    u32::try_from(number).map_err(|_| io::Error::other("it has too many objects for one pack"))
}

pub(super) fn checksum(hash: gix_hash::Kind, content: impl Read) -> io::Result<Vec<u8>> {
    if hash == gix_hash::Kind::Sha1 {
        Ok(copy_hashed::<sha1::Sha1>(content, io::sink())?.to_vec())
    } else {
        Ok(copy_hashed::<sha2::Sha256>(content, io::sink())?.to_vec())
    }
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.crc.update(&bytes[..count]);
        self.end += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_finds_entries_past_two_and_four_gibibytes() {
        let offsets = [12, 5 << 30, (1 << 31) - 1, 1 << 31];
        let id = |number: u8| ObjectId::from_bytes_or_panic(&[number * 80; 20]);
        let written = (0..).zip(offsets).map(|(n, offset)| Written {
            id: id(n),
            offset,
            crc: 0,
        });
        let hash = gix_hash::Kind::Sha1;
        let bytes = index(written.collect(), &[0; 20], hash).unwrap();
        let read = gix_pack::index::File::from_data(bytes, "".into(), hash).unwrap();
        let found =
            [0, 1, 2, 3].map(|number| read.pack_offset_at_index(read.lookup(id(number)).unwrap()));
        assert_eq!(found, offsets);
    }
}
