//! Many contents in one file, since a file for each would take longer than a copy itself.
//!
//! A pack is a line with the format's version, the contents, a sorted index of hashes (32 bytes),
//! offsets (8) and sizes (8), and the index's length (8).

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::NamedTempFile;

use super::entry::BlobId;
use super::record::{self, Format};
use crate::base::disk;
use crate::workspace::fs::crash;

const FORMAT: Format = Format {
    name: "contents",
    version: 1,
};
const RECORD: usize = 48;
const NUMBER: u64 = 8;
const BUFFER: usize = 1 << 20;

pub struct Pack {
    pub path: PathBuf,
    pub file: Arc<File>,
    index: Vec<u8>,
}

/// Where a content is in its file.
#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: u64,
    pub size: u64,
}

pub struct PackWriter {
    out: BufWriter<NamedTempFile>,
    end: u64,
    index: BTreeMap<BlobId, Extent>,
}

impl Pack {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let read = |offset: Option<u64>, length: u64| {
            let offset = offset.ok_or_else(|| record::damaged(path))?;
            let mut bytes = vec![0; usize::try_from(length).map_err(io::Error::other)?];
            file.read_exact_at(&mut bytes, offset)
                .map_err(|_| record::damaged(path))?;
            io::Result::Ok(bytes)
        };
        FORMAT.body(path, &read(Some(0), FORMAT.header().len() as u64)?)?;
        let end = file.metadata()?.len() - NUMBER;
        let length = number(&read(Some(end), NUMBER)?).saturating_mul(RECORD as u64);
        let index = read(end.checked_sub(length), length)?;
        Ok(Self {
            path: path.to_owned(),
            file: file.into(),
            index,
        })
    }

    pub fn find(&self, id: &BlobId) -> Option<Extent> {
        let records = self.index.as_chunks::<RECORD>().0;
        let position = records
            .binary_search_by(|record| record[..32].cmp(&id.0))
            .ok()?;
        Some(decode(&records[position]).1)
    }

    pub fn contents(&self) -> impl Iterator<Item = (BlobId, Extent)> {
        self.index.as_chunks().0.iter().map(decode)
    }
}

fn decode(record: &[u8; RECORD]) -> (BlobId, Extent) {
    let (id, numbers) = record
        .split_first_chunk()
        .expect("a record begins with a hash");
    (
        BlobId(*id),
        Extent {
            offset: number(&numbers[..8]),
            size: number(&numbers[8..]),
        },
    )
}

fn number(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(bytes.try_into().expect("a number has eight bytes"))
}

impl PackWriter {
    /// Begins a pack in the folder `partials`.
    pub fn new(partials: &Path) -> io::Result<Self> {
        let mut out = BufWriter::with_capacity(BUFFER, disk::partial_file(partials)?);
        let header = FORMAT.header();
        out.write_all(header.as_bytes())?;
        Ok(Self {
            out,
            end: header.len() as u64,
            index: BTreeMap::new(),
        })
    }

    pub fn add(&mut self, id: BlobId, content: &[u8]) -> io::Result<()> {
        if let std::collections::btree_map::Entry::Vacant(place) = self.index.entry(id) {
            self.out.write_all(content)?;
            place.insert(Extent {
                offset: self.end,
                size: content.len() as u64,
            });
            self.end += content.len() as u64;
        }
        Ok(())
    }

    /// Ends the pack, and gives it the name `path`.
    pub fn finish(mut self, path: &Path) -> io::Result<Pack> {
        for (id, extent) in &self.index {
            self.out.write_all(&id.0)?;
            self.out.write_all(&extent.offset.to_be_bytes())?;
            self.out.write_all(&extent.size.to_be_bytes())?;
        }
        self.out
            .write_all(&(self.index.len() as u64).to_be_bytes())?;
        crash::before_write()?;
        self.out.into_inner()?.persist(path)?;
        Pack::open(path)
    }
}
