//! Reads the formats of earlier releases: ledgers 1 to 3, and version 1 of trees and turns.
//!
//! All but the first ledger are a line with the version, and then tables. A table is a tag
//! (1 byte), a length (8) and records. A record is a path and a value, each after its length (4).

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::base::digest;
use crate::base::failure::Failure;
use crate::base::home::Home;
use crate::workspace::fs::{FileKind, RelPath};
use crate::workspace::history::Operation;
use crate::workspace::store::record::{self, Format};
use crate::workspace::store::{BlobId, Delta, Deltas, Entry, Overlay, Seen, Version};

const LEDGERS: [Format; 3] = [ledger_format(1), ledger_format(2), ledger_format(3)];
const TREE: Format = Format {
    name: "tree",
    version: 1,
};
const TURN: Format = Format {
    name: "turn",
    version: 1,
};

const fn ledger_format(version: u32) -> Format {
    Format {
        name: "copy",
        version,
    }
}

#[derive(Default)]
pub struct Ledger {
    /// What the folder and the copy had in common, with the stamps of the copy.
    pub files: Vec<(RelPath, Seen)>,
    /// Where the copy differed from that.
    pub work: BTreeMap<RelPath, Option<Seen>>,
    pub shown: Overlay,
    pub declined: Overlay,
    /// What a sync set out to write.
    pub journal: Overlay,
    /// Those of its writes that are merges, each with the person's version and the copy's before.
    pub merges: BTreeMap<RelPath, [Version; 2]>,
    pub is_filling: bool,
}

/// A live folder's last snapshot.
pub struct Tree {
    pub files: Vec<(RelPath, Seen)>,
    pub left_out: BTreeSet<RelPath>,
}

pub struct Turn {
    pub operation: Operation,
    pub files: Deltas,
    pub is_open: bool,
}

/// Bytes that are read from the front. Each read gives `None` where they are damaged.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn field(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(self.array()?);
        self.0.split_off(..length as usize)
    }

    fn table(&mut self) -> Option<(u8, Self)> {
        let [tag] = self.array()?;
        let length = usize::try_from(u64::from_be_bytes(self.array()?)).ok()?;
        Some((tag, Self(self.0.split_off(..length)?)))
    }

    fn records<T>(mut self, value: fn(&mut Self) -> Option<T>) -> Option<BTreeMap<RelPath, T>> {
        let mut records = Vec::new();
        while !self.0.is_empty() {
            let path = RelPath::parse(self.field()?)?;
            records.push((path, value(&mut Self(self.field()?))?));
        }
        Some(records.into_iter().collect())
    }

    fn version(&mut self) -> Option<Version> {
        const KINDS: [Option<FileKind>; 4] = [
            Some(FileKind::File),
            Some(FileKind::Executable),
            Some(FileKind::Link),
            None,
        ];
        let [kind] = self.array()?;
        let blob = BlobId(self.array()?);
        let kind = KINDS.get(usize::from(kind))?;
        Some(kind.map(|kind| Entry {
            blob,
            kind,
            mode: kind.usual_mode(),
        }))
    }

    /// Reads a version with the stamps of the host and of the copy.
    fn base(&mut self) -> Option<Seen> {
        let entry = self.version()??;
        let _on_host = self.array::<8>()?;
        Some(Seen {
            entry,
            stamp: u64::from_be_bytes(self.array()?),
        })
    }

    /// Reads a version with its permissions and its stamp.
    #[expect(
        clippy::option_option,
        reason = "damage is told from a file that is not there"
    )]
    fn seen(&mut self) -> Option<Option<Seen>> {
        let version = self.version()?;
        let mode = u16::try_from(u32::from_be_bytes(self.array()?)).ok()?;
        let stamp = u64::from_be_bytes(self.array()?);
        Some(version.map(|entry| Seen {
            entry: Entry { mode, ..entry },
            stamp,
        }))
    }

    fn delta(&mut self) -> Option<Delta<Entry>> {
        let before = self.seen()?.map(|seen| seen.entry);
        Some(Delta {
            before,
            after: self.seen()?.map(|seen| seen.entry),
        })
    }

    /// Reads a list of records: a table's number (1 byte), a base and a path.
    fn first_ledger(mut self) -> Option<Ledger> {
        let mut ledger = Ledger::default();
        while let Some([table]) = self.array() {
            let seen = self.base()?;
            let path = RelPath::parse(self.field()?)?;
            match table {
                0 => ledger.files.push((path, seen)),
                1 => {}
                2 => drop(ledger.shown.insert(
                    path,
                    Some(seen.entry).filter(|entry| *entry != Entry::UNKNOWN),
                )),
                _ => return None,
            }
        }
        ledger.files.sort_by(|(one, _), (other, _)| one.cmp(other));
        Some(ledger)
    }

    fn ledger(mut self) -> Option<Ledger> {
        let mut ledger = Ledger::default();
        loop {
            match self.table()? {
                (b'F', table) => ledger.files = table.records(Self::base)?.into_iter().collect(),
                (b'W', table) => ledger.work = table.records(Self::seen)?,
                (b'S', table) => ledger.shown = table.records(Self::version)?,
                (b'D', table) => ledger.declined = table.records(Self::version)?,
                (b'N', _) => ledger.is_filling = true,
                // These held the stamps of git's files, and hunks that the bases now tell.
                (b'H' | b'A', _) => {}
                (b'.', _) => break,
                _ => return None,
            }
        }
        // A journal counts only if it is whole, since nothing was sent before it was.
        while let Some((tag, table)) = self.table() {
            let pair = |reader: &mut Self| Some([reader.version()?, reader.version()?]);
            match tag {
                b'M' => ledger.merges = table.records(pair).unwrap_or_default(),
                b'J' => ledger.journal = table.records(Self::version).unwrap_or_default(),
                _ => break,
            }
        }
        Some(ledger)
    }

    fn tree(mut self) -> Option<Tree> {
        let files = self.table()?.1.records(Self::seen)?;
        Some(Tree {
            files: files
                .into_iter()
                .filter_map(|(path, seen)| Some((path, seen?)))
                .collect(),
            left_out: self.table()?.1.records(|_| Some(()))?.into_keys().collect(),
        })
    }
}

pub fn read_ledger(path: &Path) -> io::Result<Option<Ledger>> {
    let Some(bytes) = record::read_if_there(path)? else {
        return Ok(None);
    };
    let [first, second, third] = LEDGERS.map(|format| format.body(path, &bytes).map(Reader));
    let ledger = match (first, second.or(third)) {
        (Ok(first), _) => first.first_ledger(),
        (_, Ok(later)) => later.ledger(),
        (_, Err(error)) if error.kind() == io::ErrorKind::InvalidData => None,
        (_, Err(error)) => return Err(error),
    };
    let damaged = || {
        Failure::new(format!("{} is damaged", path.display()))
            .with_hint("remove that file to keep the copy's work, which is then compared afresh")
    };
    Ok(Some(ledger.ok_or_else(damaged)?))
}

/// Reads a file that was written with no wait for the disk, so that a damaged one counts as none.
fn read_cached<T>(
    path: &Path,
    format: Format,
    read: fn(Reader) -> Option<T>,
) -> io::Result<Option<T>> {
    let Some(bytes) = record::read_if_there(path)? else {
        return Ok(None);
    };
    record::unless_damaged(format.body(path, &bytes).map(|body| read(Reader(body))))
}

pub fn read_tree(path: &Path) -> io::Result<Option<Tree>> {
    #[expect(
        clippy::redundant_closure_for_method_calls,
        reason = "it must take any lifetime"
    )]
    read_cached(path, TREE, |reader| reader.tree())
}

/// Reads the turns in a folder of snapshots, the oldest first.
pub fn read_turns(snapshots: &Path) -> io::Result<Vec<Turn>> {
    let folder = snapshots.join("turns");
    let mut turns = Vec::new();
    for name in record::names_in(&folder)? {
        let path = folder.join(name);
        if path.extension().is_none_or(|ending| ending != "json") {
            continue;
        }
        let Some(operation) = read_operation(&path)? else {
            continue;
        };
        let files = read_cached(&path.with_extension("files"), TURN, |mut reader| {
            reader.table()?.1.records(Reader::delta)
        })?;
        let is_open = path.with_extension("open.lock").exists();
        turns.push(Turn {
            operation,
            files: files.unwrap_or_default(),
            is_open,
        });
    }
    turns.sort_by_key(|turn| turn.operation.number);
    Ok(turns)
}

fn read_operation(path: &Path) -> io::Result<Option<Operation>> {
    let read = record::unless_damaged(record::read_json::<Value>(path))?;
    let Some(mut fields @ Value::Object(_)) = read else {
        return Ok(None);
    };
    if fields["version"] != 1 {
        return Err(record::too_new(path));
    }
    fields["kind"] = json!(if fields["undoes"].is_null() {
        "turn"
    } else {
        "undo"
    });
    fields["agent"] = json!("");
    fields["workspace"] = json!("");
    Ok(serde_json::from_value(fields).ok())
}

pub fn last_turn_time(snapshots: &Path) -> Option<String> {
    read_turns(snapshots)
        .ok()?
        .pop()
        .map(|turn| turn.operation.started_at)
}

/// Returns where the snapshots of a live folder were kept.
pub fn live_folder(home: &Home, agent: &str, top: &Path) -> PathBuf {
    let name = digest::short([agent.as_bytes(), top.as_os_str().as_encoded_bytes()]);
    home.data.join("snapshots").join(name)
}

/// Returns the agent and the folder whose snapshots these are.
pub fn live_owner(snapshots: &Path) -> Option<(String, String)> {
    let about: Value = record::read_json(&snapshots.join("about.json")).ok()??;
    let text = |name| about[name].as_str().map(str::to_owned);
    text("agent")
        .zip(text("folder"))
        .filter(|_| about["version"] == 1)
}
