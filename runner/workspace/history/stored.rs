//! A workspace as its folder's history stores it, whether or not anyone has it open.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::History;
use super::operation::{Operation, OperationKind, Side, Status};
use super::state::State;
use crate::base::document::Version1;
use crate::base::home::Home;
use crate::base::{digest, disk};
use crate::workspace::store::record::{self, Durability, Format};

const STATE: Format = Format {
    name: "workspace",
    version: 1,
};
const ABOUT: &str = "about.json";
const FLAGS: &str = "flags.json";
/// This file's time is that of the workspace's last use.
const USED: &str = "used";

#[derive(Clone)]
pub struct StoredWorkspace {
    pub history: History,
    /// A copy has the name of its volume, so no state is ever set against another's files.
    pub name: String,
    pub about: About,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub version: Version1,
    pub agent: String,
    pub task: Option<String>,
    /// Whether it is mirrored with the folder.
    pub is_live: bool,
    /// Whether it is live in a folder that is not trusted. No trusted machine gets what it holds.
    #[serde(default)]
    pub is_untrusted: bool,
    pub status: Status,
}

impl History {
    /// Returns the history of the folder `top`, and makes none.
    pub fn existing(home: &Home, top: &Path) -> io::Result<Option<Self>> {
        let mut around = Self::all(home, Some(top))?.into_iter();
        Ok(around.find(|history| history.top() == top && !history.is_stray()))
    }

    fn workspace_directory(&self, name: &str) -> PathBuf {
        self.directory.join("workspaces").join(name)
    }

    pub fn workspaces(&self) -> io::Result<Vec<StoredWorkspace>> {
        let names = record::names_in(&self.directory.join("workspaces"))?;
        names
            .iter()
            .filter_map(|name| self.workspace(name).transpose())
            .collect()
    }

    /// Finds the workspace of this name. A copy whose description is damaged is described again
    /// from its volume's labels.
    pub fn workspace(&self, name: &str) -> io::Result<Option<StoredWorkspace>> {
        let file = self.workspace_directory(name).join(ABOUT);
        let about = record::unless_damaged(record::read_json(&file))?;
        Ok(about.map(|about| StoredWorkspace {
            history: self.clone(),
            name: name.into(),
            about,
        }))
    }

    /// Returns the workspace that has the turns which `agent` took in the folder under an earlier
    /// release. It has no volume.
    pub(super) fn former_live_workspace(&self, agent: &str) -> io::Result<StoredWorkspace> {
        let name = format!("live-{agent}");
        if let Some(stored) = self.workspace(&name)? {
            return Ok(stored);
        }
        let about = About {
            agent: agent.into(),
            is_live: true,
            status: Status::Removed,
            ..About::default()
        };
        let stored = StoredWorkspace {
            history: self.clone(),
            name,
            about,
        };
        stored.save_about().map(|()| stored)
    }
}

/// The flags of the command line with which a task took its last turn.
#[derive(Serialize, Deserialize)]
struct Flags {
    version: Version1,
    flags: Vec<String>,
}

impl StoredWorkspace {
    /// Returns the active workspace of this name in the folder `top`, if there is one.
    pub fn find(
        home: &Home,
        top: &Path,
        agent: &str,
        task: Option<&str>,
        is_live: bool,
    ) -> io::Result<Option<Self>> {
        let Some(history) = History::existing(home, top)? else {
            return Ok(None);
        };
        let mut all = history.workspaces()?;
        all.retain(|Self { about, .. }| {
            let is_named = about.agent == agent && about.task.as_deref() == task;
            is_named && about.is_live == is_live && about.status == Status::Active
        });
        Ok(all.into_iter().min_by_key(Self::idle_time))
    }

    pub fn flags(&self) -> io::Result<Vec<String>> {
        let stored: Option<Flags> = record::unless_damaged(record::read_json(&self.path(FLAGS)))?;
        Ok(stored.map(|stored| stored.flags).unwrap_or_default())
    }

    pub fn keep_flags(&self, flags: &[String]) -> io::Result<()> {
        if self.flags()? == flags {
            return Ok(());
        }
        let flags = Flags {
            version: Version1,
            flags: flags.to_vec(),
        };
        record::write_json(&self.path(FLAGS), &flags, Durability::Synced)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.history.workspace_directory(&self.name).join(file)
    }

    pub fn has_volume(&self) -> bool {
        self.about.status != Status::Removed
    }

    /// Returns the side on which a turn's changes are logged.
    pub fn turn_side(&self) -> Side {
        if self.about.is_live {
            Side::Folder
        } else {
            Side::Volume
        }
    }

    /// Returns the path of the lock on its state, which its forerunners of the same name have too.
    pub fn lock_path(&self) -> PathBuf {
        let About {
            agent,
            task,
            is_live,
            is_untrusted,
            ..
        } = &self.about;
        let kind = match (is_live, is_untrusted) {
            (true, true) => "untrusted",
            (true, false) => "live",
            (false, _) => "copy",
        };
        let name = digest::short([kind, agent].into_iter().chain(task.as_deref()));
        self.history.directory.join("locks").join(name)
    }

    /// Returns the path of the lock that a turn holds.
    pub fn turn_lock_path(&self) -> PathBuf {
        self.lock_path().with_extension("turn")
    }

    pub fn save_about(&self) -> io::Result<()> {
        record::write_json(&self.path(ABOUT), &self.about, Durability::Synced)?;
        self.note_use()
    }

    pub fn note_use(&self) -> io::Result<()> {
        record::write(&self.path(USED), b"", Durability::Cached)
    }

    /// Returns how long ago it was last used.
    pub fn idle_time(&self) -> Duration {
        let used = self.path(USED).metadata().and_then(|stat| stat.modified());
        used.ok()
            .and_then(|time| time.elapsed().ok())
            .unwrap_or_default()
    }

    /// Returns a new operation of this workspace's.
    pub fn operation(&self, kind: OperationKind, session: Option<&str>) -> Operation {
        Operation {
            agent: self.about.agent.clone(),
            task: self.about.task.clone(),
            workspace: self.name.clone(),
            ..Operation::new(kind, session)
        }
    }

    pub fn read_state(&self) -> io::Result<State> {
        self.read_state_and_bytes().map(|(state, _)| state)
    }

    pub(super) fn read_state_and_bytes(&self) -> io::Result<(State, Vec<u8>)> {
        let path = self.path("state");
        match record::read_if_there(&path)? {
            Some(bytes) => Ok((STATE.decode(&path, &bytes)?, bytes)),
            None => Ok(Default::default()),
        }
    }

    /// Changes a part of the state that is no file. The caller holds the workspace's lock.
    pub fn edit_state(&self, edit: impl FnOnce(&mut State)) -> io::Result<()> {
        let (mut state, saved) = self.read_state_and_bytes()?;
        edit(&mut state);
        self.write_state(&state, &saved).map(drop)
    }

    /// Writes the state unless it is `saved` already, and returns its bytes.
    pub fn write_state(&self, state: &State, saved: &[u8]) -> io::Result<Vec<u8>> {
        let bytes = STATE.encode(state)?;
        if bytes != saved {
            record::write(&self.path("state"), &bytes, Durability::Synced)?;
        }
        Ok(bytes)
    }

    /// Removes all that is stored of it but its operations.
    pub fn delete(&self) -> io::Result<()> {
        record::remove(&self.path(ABOUT))?;
        match fs::remove_dir_all(self.path("")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// Notes that its volume is gone. It stays, empty, for as long as its operations do.
    pub fn forget_volume(&self) -> io::Result<()> {
        let about = About {
            status: Status::Removed,
            ..self.about.clone()
        };
        self.delete()?;
        Self {
            about,
            ..self.clone()
        }
        .save_about()
    }

    /// Gives the workspace, with its operations and their contents, to another folder's history.
    pub fn move_to(&self, history: &History) -> io::Result<Self> {
        let from = self.history.blobs()?;
        let to = history.blobs()?;
        let log = self.history.log();
        let mut operations = log.operations()?;
        operations.retain(|operation| operation.workspace == self.name);

        let mut needed = self.read_state()?.needs(&from)?;
        for operation in &operations {
            needed.extend(log.effects(operation.number)?.blob_ids());
        }
        let mut writer = to.writer(needed.len());
        for mut content in needed.iter().filter_map(|id| from.reader(id).ok()) {
            writer.add(content.size, &mut content, &mut io::sink())?;
        }
        writer.finish()?;
        to.sync(needed)?;

        let moved = Self {
            history: history.clone(),
            ..self.clone()
        };
        disk::make_folder(&history.directory.join("workspaces"))?;
        fs::rename(self.path(""), moved.path(""))?;
        for operation in operations {
            let effects = log.effects(operation.number)?;
            let number = operation.number;
            let added = history.log().append(operation, Durability::Synced)?;
            history.log().add_effects(added.number, &effects, &to)?;
            log.remove(number)?;
        }
        Ok(moved)
    }
}
