//! What a live folder or a copy held before and after each turn. It is kept on the host, out of
//! the agent's reach.
//!
//! A *look* compares the files with what was last seen of them, keeps what has changed in
//! `contents`, and adds it to each turn that is open in the `log`.

pub(super) mod contents;
mod entry;
mod live;
pub(super) mod log;
pub(super) mod undo;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

pub use entry::{Activity, Cost, Entry, Tokens};
pub use live::{LiveFolder, Stored};
pub use log::{Log, Open};
pub use undo::Undone;

use super::copy::{Change, Changes, Locked, PrivateCopy, Sight};
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::lock::FolderLock;
use crate::base::task;
use crate::config::record::Agent;
use crate::link::Link;

/// The turns in one folder or copy. A copy's methods take the link of a machine that can write
/// it, and with none start a keeper.
#[derive(Clone)]
pub enum Timeline {
    Copy(Box<PrivateCopy>),
    Live(Arc<LiveFolder>),
}

enum Held {
    Copy(Box<Locked>),
    Live(Arc<LiveFolder>, Arc<File>),
}

impl Timeline {
    pub fn live(home: &Home, agent: &Agent, top: &Path) -> Self {
        Self::Live(LiveFolder::new(home, agent, top).into())
    }

    pub fn log(&self) -> Log {
        match self {
            Self::Copy(copy) => copy.log(),
            Self::Live(folder) => folder.log(),
        }
    }

    pub fn top(&self) -> &Path {
        match self {
            Self::Copy(copy) => copy.top(),
            Self::Live(folder) => folder.top(),
        }
    }

    async fn hold(&self) -> Result<Held> {
        Ok(match self {
            Self::Copy(copy) => Held::Copy(copy.lock().await?.into()),
            Self::Live(folder) => Held::Live(folder.clone(), folder.lock().await?.into()),
        })
    }

    /// Opens a turn. What has changed until now is no part of it.
    pub async fn begin(&self, entry: Entry, link: &Link) -> Result<Open> {
        let (held, log) = (self.hold().await?, self.log());
        // Only turns change a copy, and each is followed by a look unless it was killed.
        if matches!(self, Self::Live(_)) || log.has_dead() || !log.follows_work() {
            held.look(Some(link)).await?;
        }
        log.begin(entry).context(|| log.cannot_write())
    }

    /// Closes a turn. One whose files cannot be seen now gets them from the next look.
    pub async fn end(&self, open: &mut Open, link: &Link) -> Result<Option<Sight>> {
        let (held, log) = (self.hold().await?, self.log());
        open.end().context(|| log.cannot_write())?;
        let sight = held.look(Some(link)).await?;
        open.close();
        if log.needs_trim(open.entry.turn) {
            held.trim().await?;
        }
        Ok(sight)
    }

    /// Lists a turn that could change no file, and returns its number.
    pub async fn note(&self, entry: Entry) -> Result<u64> {
        let (_held, log) = (self.hold().await?, self.log());
        let mut open = log.begin(entry).context(|| log.cannot_write())?;
        open.end().context(|| log.cannot_write())?;
        open.close();
        Ok(open.entry.turn)
    }

    /// Gives the turns that were cut short their files.
    pub async fn catch_up(&self) -> Result<()> {
        if self.log().has_dead() {
            self.hold().await?.look(None).await?;
        }
        Ok(())
    }

    /// Puts the files back as they were before turn `to`, or before the last that changed any.
    pub async fn undo(&self, to: Option<u64>, link: Option<&Link>) -> Result<Undone> {
        match self {
            Self::Copy(copy) => Box::pin(copy.undo(to, link)).await,
            Self::Live(folder) => {
                let (folder, lock) = (folder.clone(), folder.lock().await?);
                let writing = FolderLock::wait(&folder.home, folder.top()).await?;
                task::blocking(move || folder.undo(to, &writing).inspect(|_| drop(lock))).await
            }
        }
    }

    /// What one turn changed, less the files that the snapshots lack.
    pub fn changes_of(&self, turn: u64) -> Result<Changes> {
        let spool = match self {
            Self::Copy(copy) => copy.spool()?,
            Self::Live(folder) => folder.spool()?,
        };
        let mut changes = Changes::none(self.top().to_owned(), spool);
        for (path, sides) in self.log().files(turn) {
            match sides.map(|side| side.map(|seen| changes.spool.kept(seen))) {
                [Some(None), _] | [_, Some(None)] => {
                    changes.unread.insert(path, undo::NOT_KEPT);
                }
                [old, new] => changes
                    .list
                    .push(Change::new(path, old.flatten(), new.flatten())),
            }
        }
        changes.pair_renames();
        Ok(changes)
    }
}

impl Held {
    async fn look(&self, link: Option<&Link>) -> Result<Option<Sight>> {
        match self {
            Self::Copy(locked) => Box::pin(locked.look_through(link)).await,
            Self::Live(folder, lock) => {
                let (folder, lock) = (folder.clone(), lock.clone());
                task::blocking(move || folder.look().map(|_| drop(lock)))
                    .await
                    .map(|()| None)
            }
        }
    }

    async fn trim(&self) -> Result<()> {
        match self {
            Self::Copy(locked) => locked.trim().await,
            Self::Live(folder, lock) => {
                let (folder, lock) = (folder.clone(), lock.clone());
                task::blocking(move || folder.trim().map(|()| drop(lock))).await
            }
        }
    }
}
