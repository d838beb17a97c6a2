//! The operations on one folder, in order.
//!
//! Operation 7 is `7.json`, and `7.effects` if it changed anything. A turn's runner holds
//! `open/7.lock`, which stays until a snapshot has seen the turn's end. A turn with that file and
//! no holder is *dead*. Whoever writes an operation holds the lock of its workspace.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::operation::{Effects, Operation, OperationKind, now};
use crate::base::lock;
use crate::workspace::merge::Texts;
use crate::workspace::store::record::{self, Durability, Format};

/// A turn has `open/7.busy` while it is in a tool call.
const BUSY: &str = "busy";
const EFFECTS: Format = Format {
    name: "effects",
    version: 1,
};

#[derive(Clone)]
pub struct Log {
    folder: PathBuf,
}

/// A turn that is running. Unless its prompt was sent, dropping it takes it out of the log.
pub struct OpenTurn {
    pub operation: Operation,
    pub has_begun: bool,
    log: Log,
    _lock: File,
}

impl Log {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn path(&self, number: u64, ending: &str) -> PathBuf {
        self.folder.join(format!("{number}.{ending}"))
    }

    fn open_path(&self, number: u64) -> PathBuf {
        self.folder.join("open").join(number.to_string())
    }

    fn open_lock(&self, number: u64) -> PathBuf {
        self.open_path(number).with_extension("lock")
    }

    /// Lists every operation, the oldest first.
    pub fn operations(&self) -> io::Result<Vec<Operation>> {
        self.read_all(numbers_in(&self.folder, ".json")?)
    }

    pub fn operations_after(&self, number: u64) -> io::Result<Vec<Operation>> {
        let mut numbers = numbers_in(&self.folder, ".json")?;
        numbers.retain(|later| *later > number);
        self.read_all(numbers)
    }

    fn read_all(&self, numbers: Vec<u64>) -> io::Result<Vec<Operation>> {
        numbers
            .into_iter()
            .filter_map(|number| self.operation(number).transpose())
            .collect()
    }

    /// Returns the newest operation that `is_meant` accepts.
    pub fn latest(&self, is_meant: impl Fn(&Operation) -> bool) -> io::Result<Option<Operation>> {
        for number in numbers_in(&self.folder, ".json")?.into_iter().rev() {
            if let Some(operation) = self.operation(number)?.filter(&is_meant) {
                return Ok(Some(operation));
            }
        }
        Ok(None)
    }

    /// Reads one operation, unless it is missing or damaged. A power cut can damage an operation
    /// only while it has changed nothing.
    pub fn operation(&self, number: u64) -> io::Result<Option<Operation>> {
        record::unless_damaged(record::read_json(&self.path(number, "json")))
    }

    pub fn has_effects(&self, number: u64) -> bool {
        self.path(number, "effects").exists()
    }

    pub fn effects(&self, number: u64) -> io::Result<Effects> {
        Ok(EFFECTS
            .read(&self.path(number, "effects"))?
            .unwrap_or_default())
    }

    /// Adds an operation under the next number, or under its own if that is higher.
    pub fn append(&self, operation: Operation, durability: Durability) -> io::Result<Operation> {
        let _only_writer = lock::block(&self.folder)?;
        let next = numbers_in(&self.folder, ".json")?
            .last()
            .map_or(1, |last| last + 1);
        let operation = Operation {
            number: next.max(operation.number),
            ..operation
        };
        record::write_json(&self.path(operation.number, "json"), &operation, durability)?;
        Ok(operation)
    }

    /// Stores an operation as it is now, with the present time as its end unless it has one.
    pub fn end(&self, operation: &mut Operation) -> io::Result<()> {
        operation.ended_at.get_or_insert_with(now);
        let has_effects = self.has_effects(operation.number);
        let durability = if has_effects {
            Durability::Synced
        } else {
            Durability::Cached
        };
        record::write_json(&self.path(operation.number, "json"), operation, durability)
    }

    pub fn add_effects(&self, number: u64, more: &Effects, texts: &dyn Texts) -> io::Result<()> {
        if more.is_empty() && more.checkout.is_none() {
            return Ok(());
        }
        let mut effects = self.effects(number)?;
        effects.extend(more, texts)?;
        let path = self.path(number, "effects");
        if effects.is_empty() {
            return record::remove(&path);
        }
        record::write(&path, &EFFECTS.encode(&effects)?, Durability::Synced)
    }

    pub fn remove(&self, number: u64) -> io::Result<()> {
        record::remove(&self.path(number, "effects"))?;
        self.close(number)?;
        record::remove(&self.path(number, "json"))
    }

    pub fn begin_turn(&self, operation: Operation) -> io::Result<OpenTurn> {
        let operation = self.append(operation, Durability::Cached)?;
        let lock = lock::block(&self.open_path(operation.number))?;
        Ok(OpenTurn {
            operation,
            has_begun: false,
            log: self.clone(),
            _lock: lock,
        })
    }

    /// Lists a workspace's turns whose end no snapshot has seen.
    pub fn open_turns(&self, workspace: &str) -> io::Result<Vec<Operation>> {
        let mut open = self.read_all(numbers_in(&self.folder.join("open"), ".lock")?)?;
        open.retain(|operation| operation.workspace == workspace);
        Ok(open)
    }

    pub fn is_running(&self, number: u64) -> bool {
        lock::is_held(&self.open_lock(number))
    }

    /// Notes whether a turn is in the middle of a tool call. Another call makes that time new.
    pub fn set_busy(&self, number: u64, is_busy: bool) -> io::Result<()> {
        let marker = self.open_path(number).with_extension(BUSY);
        if is_busy {
            File::create(marker)?.set_modified(SystemTime::now())
        } else {
            record::remove(&marker)
        }
    }

    /// Returns when a turn that is in the middle of tool calls began the last of them.
    pub fn busy_since(&self, number: u64) -> Option<SystemTime> {
        let marker = self.open_path(number).with_extension(BUSY);
        marker.metadata().and_then(|stat| stat.modified()).ok()
    }

    /// Returns the number of a turn that is running in this workspace.
    pub fn running(&self, workspace: &str) -> Option<u64> {
        let open = self.open_turns(workspace).unwrap_or_default();
        open.iter()
            .filter(|turn| turn.kind == OperationKind::Turn)
            .map(|turn| turn.number)
            .rfind(|number| self.is_running(*number))
    }

    pub fn dead_turns(&self, workspace: &str) -> io::Result<Vec<u64>> {
        let numbers = self
            .open_turns(workspace)?
            .into_iter()
            .map(|turn| turn.number);
        Ok(numbers.filter(|number| !self.is_running(*number)).collect())
    }

    /// Leaves a turn open with no runner, so that the next snapshot gives it its files.
    pub(super) fn leave_open(&self, number: u64) -> io::Result<()> {
        record::write(&self.open_lock(number), b"", Durability::Cached)
    }

    /// Notes that a snapshot has seen the turn's end.
    pub fn close(&self, number: u64) -> io::Result<()> {
        self.set_busy(number, false)?;
        record::remove(&self.open_lock(number))
    }
}

fn numbers_in(folder: &Path, ending: &str) -> io::Result<Vec<u64>> {
    let names = record::names_in(folder)?;
    let mut numbers: Vec<_> = names
        .iter()
        .filter_map(|name| name.strip_suffix(ending)?.parse().ok())
        .collect();
    numbers.sort_unstable();
    Ok(numbers)
}

impl Drop for OpenTurn {
    fn drop(&mut self) {
        if !self.has_begun {
            let _ = self.log.remove(self.operation.number);
        }
    }
}
