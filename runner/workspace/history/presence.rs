//! Says who may have changed a copy since its last snapshot. With nobody, no machine need be asked.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use super::stored::StoredWorkspace;
use crate::base::lock;
use crate::workspace::store::record::{self, Durability};

const FOLDER: &str = "visitors";
const AGENT: &str = "agent-";
const SHELL: &str = "shell-";

/// A machine's note that it has the copy. It stays until a snapshot has followed its holder's end.
pub struct Presence {
    _lock: File,
}

pub struct Visitor {
    pub path: PathBuf,
    /// The machine's id.
    pub machine: String,
    /// A shell changes files between turns too.
    pub is_shell: bool,
    pub is_running: bool,
}

impl StoredWorkspace {
    pub fn enter(&self, machine: &str, is_shell: bool) -> io::Result<Presence> {
        let kind = if is_shell { SHELL } else { AGENT };
        let path = self.path(FOLDER).join(format!("{kind}{machine}"));
        self.note_use()?;
        Ok(Presence {
            _lock: lock::share(&path)?,
        })
    }

    /// Notes that the copy may have changed with no snapshot.
    pub fn suspect_changes(&self) -> io::Result<()> {
        record::write(
            &self.path(FOLDER).join(format!("{SHELL}.lock")),
            b"",
            Durability::Cached,
        )
    }

    pub fn visitors(&self) -> io::Result<Vec<Visitor>> {
        let visitor = |name: &String| {
            let stem = name.strip_suffix(".lock")?;
            let path = self.path(FOLDER).join(name);
            let is_running = File::open(&path).is_ok_and(|file| file.try_lock().is_err());
            Some(Visitor {
                machine: stem
                    .strip_prefix(AGENT)
                    .or(stem.strip_prefix(SHELL))?
                    .to_owned(),
                is_shell: stem.starts_with(SHELL),
                is_running,
                path,
            })
        };
        Ok(record::names_in(&self.path(FOLDER))?
            .iter()
            .filter_map(visitor)
            .collect())
    }
}
