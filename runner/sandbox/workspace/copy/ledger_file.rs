//! The ledger on disk.
//!
//! A line with the format's version comes first, and then tables. The table [`END`] closes the
//! ledger. A sync appends a journal after that, which counts only if it is whole, since nothing is
//! sent before it is. Version 2 lacks the tables [`WORK`] and [`MERGES`].

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::path::Path;

use super::ledger::{AppliedWork, Base, FileState, Ledger, Table, Version};
use super::path::CheckedPath;
use super::table::{Value, push_table, records, take, take_field, take_table};
use crate::base::disk;
use crate::base::failure::{Context, Failure, Result};

const HEADER: &[u8] = b"acp-runner copy 3\n";
const SECOND_HEADER: &[u8] = b"acp-runner copy 2\n";
const FIRST_HEADER: &[u8] = b"acp-runner copy 1\n";

const FILES: u8 = b'F';
const HISTORY: u8 = b'H';
const SHOWN: u8 = b'S';
const DECLINED: u8 = b'D';
const APPLIED: u8 = b'A';
const WORK: u8 = b'W';
const FILLING: u8 = b'N';
const END: u8 = b'.';
const MERGES: u8 = b'M';
const JOURNAL: u8 = b'J';

impl Value for Base {
    fn encode(&self, out: &mut Vec<u8>) {
        Some(self.version).encode(out);
        self.on_host.encode(out);
        self.in_copy.encode(out);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let version = Option::<Version>::decode(bytes)??;
        Some(Self {
            version,
            on_host: u64::decode(bytes)?,
            in_copy: u64::decode(bytes)?,
        })
    }
}

impl Value for AppliedWork {
    fn encode(&self, out: &mut Vec<u8>) {
        self.version.encode(out);
        self.hunks.iter().for_each(|hunk| hunk.encode(out));
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let version = Value::decode(bytes)?;
        Some(Self {
            version,
            hunks: std::iter::from_fn(|| u64::decode(bytes)).collect(),
        })
    }
}

impl Ledger {
    /// A ledger that is missing is an empty one.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Self {
                    file: FileState::Missing,
                    ..Self::default()
                });
            }
            read => read.context(|| format!("cannot read {}", path.display()))?,
        };
        let first = || {
            bytes
                .strip_prefix(FIRST_HEADER)
                .and_then(Self::decode_first)
        };
        let second = || bytes.strip_prefix(SECOND_HEADER).and_then(Self::decode);
        let second = || {
            second().map(|ledger| Self {
                file: FileState::Other,
                ..ledger
            })
        };
        bytes
            .strip_prefix(HEADER)
            .and_then(Self::decode)
            .or_else(second)
            .or_else(first)
            .ok_or_else(|| {
                Failure::new(format!(
                    "{} is damaged, or needs a newer acp-runner",
                    path.display()
                ))
                .with_hint(
                    "remove that file to keep the copy's work, which is then compared afresh",
                )
            })
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut ledger = Self::default();
        loop {
            match take_table(&mut bytes)? {
                (FILES, table) => ledger.files = records(table)?,
                (HISTORY, table) => ledger.history = records(table)?,
                (SHOWN, table) => ledger.shown = records(table)?,
                (DECLINED, table) => ledger.declined = records(table)?,
                (APPLIED, table) => ledger.applied = records(table)?,
                (WORK, table) => ledger.work = records(table)?,
                (FILLING, _) => ledger.is_filling = true,
                (END, _) => break,
                _ => return None,
            }
        }
        if bytes.is_empty() {
            ledger.file = FileState::Clean;
        }
        while let Some((tag, table)) = take_table(&mut bytes) {
            match tag {
                MERGES => ledger.merges = records(table).unwrap_or_default(),
                JOURNAL => ledger.pending = records(table).unwrap_or_default(),
                _ => break,
            }
        }
        Some(ledger)
    }

    /// Version 1 is a list of records: a table's number (1 byte), a base and a path.
    fn decode_first(mut bytes: &[u8]) -> Option<Self> {
        let mut tables = [Vec::new(), Vec::new(), Vec::new()];
        while let Some([table]) = take(&mut bytes) {
            let (base, path) = (Base::decode(&mut bytes)?, take_field(&mut bytes)?);
            tables
                .get_mut(usize::from(table))?
                .push((CheckedPath::parse(path)?, base));
        }
        let [files, history, shown] = tables.map(Table::from_iter);
        let version = |base: Base| Some(base.version).filter(|it| *it != Version::default());
        let shown = shown
            .into_iter()
            .map(|(path, base)| (path, version(base)))
            .collect();
        Some(Self {
            files,
            history,
            shown,
            ..Self::default()
        })
    }

    pub fn write(&mut self, path: &Path) -> Result<()> {
        let mut bytes = HEADER.to_vec();
        push_table(&mut bytes, FILES, &self.files);
        push_table(&mut bytes, HISTORY, &self.history);
        push_table(&mut bytes, SHOWN, &self.shown);
        push_table(&mut bytes, DECLINED, &self.declined);
        push_table(&mut bytes, APPLIED, &self.applied);
        push_table(&mut bytes, WORK, &self.work);
        if self.is_filling {
            push_table(&mut bytes, FILLING, &Table::new());
        }
        push_table(&mut bytes, END, &Table::new());
        if !self.pending.is_empty() {
            self.push_journal(&mut bytes);
        }
        disk::write(path, &bytes)?;
        self.file = if self.pending.is_empty() {
            FileState::Clean
        } else {
            FileState::Other
        };
        Ok(())
    }

    fn push_journal(&self, out: &mut Vec<u8>) {
        push_table(out, MERGES, &self.merges);
        push_table(out, JOURNAL, &self.pending);
    }

    /// Makes `pending` last, at a cost that does not grow with the folder.
    pub fn write_journal(&mut self, path: &Path) -> Result<()> {
        if std::mem::take(&mut self.file) != FileState::Clean {
            return self.write(path);
        }
        let mut bytes = Vec::new();
        self.push_journal(&mut bytes);
        let file = OpenOptions::new().append(true).open(path);
        file.and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_data()))
            .context(|| format!("cannot write {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::ledger::Kind;
    use super::*;

    fn path(text: &str) -> CheckedPath {
        CheckedPath::parse(text.as_bytes()).unwrap()
    }

    fn first_record(table: u8, kind: u8, hash: u8, name: &str) -> Vec<u8> {
        let length = u32::try_from(name.len()).unwrap().to_be_bytes();
        let stamps = [5_u64.to_be_bytes(), 7_u64.to_be_bytes()];
        [
            &[table, kind][..],
            &[hash; 32],
            stamps.as_flattened(),
            &length,
            name.as_bytes(),
        ]
        .concat()
    }

    #[test]
    fn version_1_opens_whole_and_is_written_as_todays() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let records = [
            (0, 1, 1, "a/run"),
            (1, 0, 2, "HEAD"),
            (2, 2, 3, "link"),
            (2, 0, 0, "gone"),
        ];
        let records =
            records.map(|(table, kind, hash, name)| first_record(table, kind, hash, name));
        std::fs::write(&file, [FIRST_HEADER, &records.concat()].concat()).unwrap();
        let version = |kind, hash| {
            Some(Version {
                kind,
                sha256: [hash; 32],
            })
        };

        for _ in 0..2 {
            let mut ledger = Ledger::read(file.path()).unwrap();
            let base = ledger.files[&path("a/run")];
            assert_eq!(Some(base.version), version(Kind::Executable, 1));
            assert_eq!(
                (base.on_host, base.in_copy, ledger.is_filling),
                (5, 7, false)
            );
            assert_eq!(
                Some(ledger.history[&path("HEAD")].version),
                version(Kind::File, 2)
            );
            let shown = [(path("gone"), None), (path("link"), version(Kind::Link, 3))];
            assert_eq!(ledger.shown, shown.into());
            ledger.write_journal(file.path()).unwrap();
            assert!(std::fs::read(&file).unwrap().starts_with(HEADER));
        }
    }

    #[test]
    fn a_journal_that_is_cut_at_any_byte_is_no_journal_and_a_ledger_that_is_cut_is_damaged() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut ledger = Ledger::default();
        let work = AppliedWork {
            version: None,
            hunks: vec![1, 2],
        };
        ledger.applied.insert(path("a"), work.clone());
        ledger.write(file.path()).unwrap();
        let end = std::fs::read(&file).unwrap().len();
        ledger.pending = [(path("b"), None), (path("c"), Some(Version::default()))].into();
        ledger.write_journal(file.path()).unwrap();
        assert_eq!(Ledger::read(file.path()).unwrap().pending, ledger.pending);

        let whole = std::fs::read(&file).unwrap();
        for cut in 0..whole.len() {
            std::fs::write(&file, &whole[..cut]).unwrap();
            let read = Ledger::read(file.path());
            assert_eq!(read.is_ok(), cut >= end, "{cut}");
            if let Ok(read) = read {
                assert_eq!((&read.applied[&path("a")], read.pending.len()), (&work, 0));
                assert_eq!(read.file == FileState::Clean, cut == end);
            }
        }
    }
}
