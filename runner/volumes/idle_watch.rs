//! Spares a copy's turn the scan of a side on which nothing has happened since the last one.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::connection::Connection;
use super::watch::FolderWatcher;
use crate::base::blocking::Waiter;
use crate::base::task::lock;
use crate::link::{Report, Watcher};
use crate::workspace::fs::RelPath;
use crate::workspace::git::Carried;
use crate::workspace::history::{Side, Withheld, Workspace};
use crate::workspace::ops::Sides;
use crate::workspace::worktree::BeforeListing;

/// The watches of one session on one copy and its folder.
#[derive(Clone, Default)]
pub struct IdleWatch(Arc<Mutex<Watched>>);

#[derive(Default)]
struct Watched {
    folder: Option<FolderWatcher>,
    volume: Option<Watcher>,
    /// The sides that have been scanned whole, with no event since that began.
    still: BTreeSet<Side>,
    /// The workspace as this session's last sync or turn left it.
    revision: Option<u64>,
    /// What the last sync went by, other than the folder's files.
    rules: Option<Rules>,
    /// What that sync had to say.
    notices: Vec<String>,
}

#[derive(PartialEq)]
struct Rules {
    withheld: BTreeSet<RelPath>,
    is_trusted: bool,
    includes_env: Option<bool>,
}

impl IdleWatch {
    /// Returns what watches each folder of one side as it is about to be listed.
    pub fn before_listing(&self, side: Side, top: &Path, waiter: &Waiter) -> BeforeListing {
        let watched = self.0.clone();
        let top = top.to_owned();
        let waiter = waiter.clone();
        Box::new(move |folders| {
            let watched = &mut *lock(&watched);
            let paths: Vec<PathBuf> = folders
                .iter()
                .map(|path| top.join(path.as_path()))
                .collect();
            match (side, &mut watched.folder, &mut watched.volume) {
                (Side::Folder, Some(folder), _) => folder.watch_folders(&paths),
                (Side::Volume, _, Some(volume)) => {
                    let answer = waiter.wait(volume.watch_folders(&paths));
                    if answer.is_err() {
                        watched.volume = None;
                    }
                }
                _ => {}
            }
        })
    }

    /// Runs a sync that returns its notices, unless it would do just what the last one did.
    pub fn sync(
        &self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        sync: impl FnOnce(&mut Workspace, &mut Sides) -> io::Result<Vec<String>>,
    ) -> io::Result<Vec<String>> {
        let history = &workspace.stored.history;
        let rules = Some(Rules {
            withheld: Withheld::read(&history.home, history.top())?.paths(),
            is_trusted: sides.folder_info.is_trusted,
            includes_env: history.answers()?.includes_env,
        });
        let mut watched = lock(&self.0);
        watched.read_folder_events(workspace, sides);
        let is_still = watched.still.contains(&Side::Folder) && watched.rules == rules;
        // The person's own settings of git are in no folder that is watched.
        if is_still && (workspace.is_task() || !sides.git.has_news()?) {
            return Ok(watched.notices.clone());
        }
        watched.still.remove(&Side::Folder);
        drop(watched);

        let notices = sync(workspace, sides)?;
        let mut watched = lock(&self.0);
        watched.still.insert(Side::Folder);
        watched.revision = Some(workspace.revision());
        watched.rules = rules;
        watched.notices.clone_from(&notices);
        Ok(notices)
    }

    /// Runs the end of a turn, which gets the sides only if the volume has to be scanned again.
    pub fn end_turn<T>(
        &self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        connection: &Connection,
        end: impl FnOnce(&mut Workspace, Option<&mut Sides>) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut watched = lock(&self.0);
        watched.read_folder_events(workspace, sides);
        if let Err(error) = watched.read_volume_events(connection) {
            tracing::debug!("the copy is not watched: {error}");
            watched.volume = None;
        }
        // A submodule's git directory is not watched.
        let is_still = watched.still.remove(&Side::Volume)
            && watched.volume.is_some()
            && workspace.state.git.submodules.is_empty();
        drop(watched);

        let revision = workspace.revision();
        let ended = end(workspace, if is_still { None } else { Some(sides) })?;
        let mut watched = lock(&self.0);
        watched.still.insert(Side::Volume);
        if workspace.revision() != revision {
            // What the agent holds decides whether the copy follows the person.
            watched.still.remove(&Side::Folder);
        }
        watched.revision = Some(workspace.revision());
        Ok(ended)
    }
}

impl Watched {
    fn read_folder_events(&mut self, workspace: &Workspace, sides: &Sides) {
        if self.revision != Some(workspace.revision()) {
            self.still.clear();
        }
        let folder_info = sides.folder_info;
        let watcher = self
            .folder
            .get_or_insert_with(|| FolderWatcher::new(&folder_info.top));
        let report = watcher.take_report();
        // What counts as the agent's own commit depends on the person's refs.
        if !report.git_directories.is_empty() {
            self.still.clear();
        }
        let has_submodules = !workspace.state.git.submodules.is_empty();
        if report != Report::default() || !watcher.is_exact() || has_submodules {
            self.still.remove(&Side::Folder);
        }
        if !self.still.contains(&Side::Folder) {
            for directory in folder_info.repository.iter().flat_map(Carried::directories) {
                watcher.watch_git_directory(directory);
            }
        }
    }

    fn read_volume_events(&mut self, connection: &Connection) -> io::Result<()> {
        let waiter = &connection.waiter;
        let volume = if let Some(volume) = &mut self.volume {
            volume
        } else {
            self.still.remove(&Side::Volume);
            let started = waiter.wait(connection.link()?.watcher())?;
            self.volume.insert(started)
        };
        if waiter.wait(volume.take_report())? != Report::default() {
            self.still.remove(&Side::Volume);
        }
        if !self.still.contains(&Side::Volume) {
            let directory = connection.handle.top().join(".git");
            waiter.wait(volume.watch_git_directories(&[directory]))?;
        }
        Ok(())
    }
}
