//! Tables of paths, as bytes.
//!
//! A table is a tag (1 byte), a length (8) and records. A record is a path and a value, each after
//! its length (4).

use std::collections::BTreeMap;

use super::ledger::{Kind, Seen, Version};
use super::path::CheckedPath;

/// This stands in the place of a kind, for a file that is not there.
const NO_FILE: u8 = 3;

pub trait Value: Sized {
    fn encode(&self, out: &mut Vec<u8>);
    fn decode(bytes: &mut &[u8]) -> Option<Self>;
}

impl Value for u64 {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.to_be_bytes());
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        take(bytes).map(Self::from_be_bytes)
    }
}

impl Value for Option<Version> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.map_or(NO_FILE, |version| version.kind as u8));
        out.extend_from_slice(&self.unwrap_or_default().sha256);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let ([kind], sha256) = (take(bytes)?, take(bytes)?);
        let kinds = [
            Some(Kind::File),
            Some(Kind::Executable),
            Some(Kind::Link),
            None,
        ];
        Some(
            kinds
                .get(usize::from(kind))?
                .map(|kind| Version { kind, sha256 }),
        )
    }
}

impl Value for Option<Seen> {
    fn encode(&self, out: &mut Vec<u8>) {
        let Seen { mode, stamp, .. } = self.unwrap_or_default();
        self.map(|seen| seen.version).encode(out);
        out.extend_from_slice(&mode.to_be_bytes());
        stamp.encode(out);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let (version, mode) = (
            Option::<Version>::decode(bytes)?,
            u32::from_be_bytes(take(bytes)?),
        );
        let stamp = u64::decode(bytes)?;
        Some(version.map(|version| Seen {
            version,
            mode,
            stamp,
        }))
    }
}

impl<T: Value> Value for [T; 2] {
    fn encode(&self, out: &mut Vec<u8>) {
        for value in self {
            value.encode(out);
        }
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        Some([T::decode(bytes)?, T::decode(bytes)?])
    }
}

pub fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

pub fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(take(bytes)?);
    bytes.split_off(..length as usize)
}

pub fn take_table<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let ([tag], length) = (take(bytes)?, u64::decode(bytes)?);
    Some((tag, bytes.split_off(..usize::try_from(length).ok()?)?))
}

pub fn records<T: Value>(mut table: &[u8]) -> Option<BTreeMap<CheckedPath, T>> {
    let mut records = Vec::new();
    while !table.is_empty() {
        let path = CheckedPath::parse(take_field(&mut table)?)?;
        records.push((path, T::decode(&mut take_field(&mut table)?)?));
    }
    Some(records.into_iter().collect())
}

pub fn push_table<T: Value>(out: &mut Vec<u8>, tag: u8, table: &BTreeMap<CheckedPath, T>) {
    out.push(tag);
    0.encode(out);
    let (start, mut encoded) = (out.len(), Vec::new());
    for (path, value) in table {
        encoded.clear();
        value.encode(&mut encoded);
        for field in [path.bytes(), &encoded] {
            out.extend_from_slice(&u32::try_from(field.len()).unwrap_or_default().to_be_bytes());
            out.extend_from_slice(field);
        }
    }
    let length = (out.len() - start) as u64;
    out[start - 8..start].copy_from_slice(&length.to_be_bytes());
}
