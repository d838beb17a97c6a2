//! What the folder and its copy last had in common. It is kept on the host, out of the agent's reach.
//!
//! The file is a line with the format's version, and then one record for each path: its table (1
//! byte), kind (1), SHA-256 (32), two stamps (8 each), the path's length (4) and the path.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::beneath::About;
use super::path::CheckedPath;
use crate::disk;
use crate::failure::{Context, Failure, Result};

const HEADER: &[u8] = b"acp-runner copy 1\n";
/// A stamp that matches none, so that the content decides.
pub const UNKNOWN: u64 = 0;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    File,
    Executable,
    Link,
}

impl Kind {
    /// As git has it.
    pub fn mode(self) -> u32 {
        match self {
            Self::File => 0o100_644,
            Self::Executable => 0o100_755,
            Self::Link => 0o120_000,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Version {
    pub kind: Kind,
    pub sha256: [u8; 32],
}

impl Version {
    /// Hashes `content` on its way to `out`.
    pub fn of(kind: Kind, content: &mut dyn Read, out: &mut dyn Write) -> io::Result<Self> {
        let (mut hasher, mut buffer) = (Sha256::new(), [0; 16 << 10]);
        while let count @ 1.. = content.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
            out.write_all(&buffer[..count])?;
        }
        Ok(Self { kind, sha256: hasher.finalize().into() })
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Base {
    pub version: Version,
    /// The stamp that each side's file had when it was this version.
    pub on_host: u64,
    pub in_copy: u64,
}

impl Base {
    /// Whether the stamp of the host's file shows that it is still this version.
    pub fn is_on_host(&self, about: &About) -> bool {
        self.on_host == about.stamp && about.stamp != UNKNOWN
    }
}

pub type Table = BTreeMap<CheckedPath, Base>;

#[derive(Default)]
pub struct Ledger {
    pub files: Table,
    /// Paths below the git directory.
    pub history: Table,
    /// The changes that `diff` last showed. A deletion has the default version.
    pub shown: Table,
}

impl Ledger {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.context(|| format!("cannot read {}", path.display()))?,
        };
        bytes.strip_prefix(HEADER).and_then(Self::decode).ok_or_else(|| {
            Failure::new(format!("{} is damaged, or needs a newer acp-runner", path.display()))
                .with_hint("`acp-runner discard` gives up the copy")
        })
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let mut tables = [Vec::new(), Vec::new(), Vec::new()];
        while !bytes.is_empty() {
            let [table, kind] = take(&mut bytes)?.map(usize::from);
            let kind = *[Kind::File, Kind::Executable, Kind::Link].get(kind)?;
            let base = Base {
                version: Version { kind, sha256: take(&mut bytes)? },
                on_host: u64::from_be_bytes(take(&mut bytes)?),
                in_copy: u64::from_be_bytes(take(&mut bytes)?),
            };
            let length = u32::from_be_bytes(take(&mut bytes)?) as usize;
            tables.get_mut(table)?.push((CheckedPath::parse(bytes.split_off(..length)?)?, base));
        }
        let [files, history, shown] = tables.map(Table::from_iter);
        Some(Self { files, history, shown })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let mut bytes = HEADER.to_vec();
        for (number, table) in (0..).zip([&self.files, &self.history, &self.shown]) {
            for (path, base) in table {
                bytes.extend([number, base.version.kind as u8]);
                bytes.extend(base.version.sha256);
                bytes.extend(base.on_host.to_be_bytes());
                bytes.extend(base.in_copy.to_be_bytes());
                bytes.extend(u32::try_from(path.bytes().len()).unwrap_or_default().to_be_bytes());
                bytes.extend(path.bytes());
            }
        }
        disk::write(path, &bytes)
    }

    /// Notes that the copy's `version` of a path is no longer the agent's own work.
    pub fn settle(&mut self, path: &CheckedPath, version: Option<Version>, in_copy: u64) {
        match version {
            Some(version) => {
                self.files.insert(path.clone(), Base { version, on_host: UNKNOWN, in_copy })
            }
            None => self.files.remove(path),
        };
    }
}
