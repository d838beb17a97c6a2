//! A private copy of a folder, at the folder's own path in the machine.
//!
//! The ledger says what the two last had in common. `sync` brings in what has changed on the host
//! since then, `work` finds what has changed in the copy, and `apply` brings that back.

mod anchor;
mod apply;
pub mod beneath;
mod branch;
mod bundle;
mod changes;
mod committed;
mod flags;
mod forced;
mod git_patch;
mod history;
pub mod ignores;
mod keeper;
pub mod ledger;
mod ledger_file;
mod look;
pub(super) mod merge;
mod objects;
mod patch;
mod path;
mod pick;
mod repository;
mod scan;
mod send;
mod shared;
pub(super) mod source;
mod spelling;
pub(super) mod spool;
mod store;
mod sync;
pub(super) mod table;
mod turns;
mod undone;
mod withheld;
mod work;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use apply::{Applied, Applying};
pub use changes::{Change, Changes};
use forced::Forced;
use ledger::Ledger;
pub use look::Sight;
pub use patch::Patch;
pub use path::{CheckedPath, folded};
use source::Survey;
pub use source::{LeftOut, Source};
use spool::Spool;
pub use store::CopyStore;
pub use withheld::Withheld;

use crate::base::failure::{Context, Result};
use crate::base::lock::FolderLock;
use crate::base::text::quoted;
use crate::base::{lock, task};
use crate::config::record::Agent;
use crate::link::Link;
use crate::sandbox::engine::Volume;
use crate::sandbox::plan::Mount;
use crate::sandbox::workspace::snapshots::Log;
use crate::sandbox::workspace::snapshots::contents::Contents;

/// Its methods take the link of a machine that can write the copy. With none, they start a
/// keeper.
#[derive(Clone)]
pub struct PrivateCopy {
    store: CopyStore,
    source: Source,
    volume: Volume,
    /// The record's own image, if it names one.
    image: Option<String>,
    state: String,
    forced: Forced,
    folder_lock: Option<Arc<FolderLock>>,
}

/// A copy whose ledger no other runner reads or writes meanwhile.
#[derive(Clone)]
pub struct Locked {
    pub copy: PrivateCopy,
    _lock: Arc<File>,
}

/// The right to change a copy's files, or to take them for finished. One has it at a time, and
/// takes it before the copy is [`Locked`].
#[derive(Debug)]
pub struct Turn {
    _lock: File,
}

/// A copy that is locked until it has been filled, or brought up to date.
pub struct Opening {
    pub locked: Locked,
    survey: Survey,
    ledger: Ledger,
}

impl Opening {
    /// Reads the folder first, so that one that is too large is refused with nothing made.
    pub async fn begin(store: CopyStore, agent: &Agent) -> Result<Self> {
        let lock = store.lock().await?;
        let source = Source::new(store.folder(), agent, &store.home);
        let (survey, found) = tokio::join!(task::blocking(move || source.survey()), store.volume());
        let (survey, found) = (survey?, found?);
        let is_new = found.is_none();
        let volume = match found {
            Some(volume) => volume,
            None => shared::new_volume(&store, survey.history.as_ref()).await?,
        };
        let locked = Locked {
            copy: PrivateCopy::new(store, volume, agent),
            _lock: lock.into(),
        };
        // The ledger comes before the volume, which would otherwise look like one that lost it.
        let ledger = if is_new {
            locked
                .store(Ledger {
                    is_filling: true,
                    ..Ledger::default()
                })
                .await?
        } else {
            locked.ledger().await?
        };
        Ok(Self {
            locked,
            survey,
            ledger,
        })
    }

    /// Whether its volume may still have to be made, and given to the caller.
    pub fn needs_keeper(&self) -> bool {
        self.ledger.files.is_empty()
    }

    /// Returns notices for the person. During another's turn, the sync is left to our own first.
    pub async fn finish(self, link: Option<&Link>) -> Result<Vec<String>> {
        let turn = lock::try_now(&self.locked.copy.turn_path())?;
        if turn.is_none() && !self.ledger.is_filling {
            return Ok(Vec::new());
        }
        Box::pin(self.locked.catch_up(self.survey, self.ledger, link)).await
    }

    pub fn left_out(&self) -> LeftOut {
        self.survey.left_out.clone()
    }
}

impl PrivateCopy {
    fn new(store: CopyStore, volume: Volume, agent: &Agent) -> Self {
        let agent = agent.in_folder(store.folder());
        let source = Source::new(store.folder(), agent, &store.home);
        let (image, state) = (agent.machine.image.clone(), agent.machine.state.clone());
        Self {
            store,
            source,
            volume,
            image,
            state,
            forced: Forced::default(),
            folder_lock: None,
        }
    }

    pub async fn find(store: CopyStore, agent: &Agent) -> Result<Option<Self>> {
        Ok(store
            .volume()
            .await?
            .map(|volume| Self::new(store, volume, agent)))
    }

    pub fn top(&self) -> &Path {
        &self.source.top
    }

    pub fn store(&self) -> &CopyStore {
        &self.store
    }

    pub fn mounts(&self, read_only: bool) -> Vec<Mount> {
        let (Volume { name, labels }, target) = (self.volume.clone(), self.top().to_string_lossy());
        let own = Mount::Volume {
            name,
            target: target.into_owned(),
            read_only,
            labels,
        };
        [own].into_iter().chain(self.history_mount(true)).collect()
    }

    /// Makes folders to mount on, as the caller. The engine would make them as root.
    pub async fn make_folders(&self, paths: &[String]) -> Result<()> {
        let visit = self.visit(None, false).await?;
        let made = async {
            let mut files = visit.link.files().await?;
            for path in paths {
                files.make_folder(Path::new(path)).await?;
            }
            files.settle().await
        }
        .await;
        visit.end().await;
        made.context(|| self.cannot("make mount points in"))
    }

    /// Brings in the person's edits and commits, and returns notices for them.
    pub async fn sync(&self, link: Option<&Link>) -> Result<Vec<String>> {
        self.lock().await?.sync(link).await
    }

    /// Waits until no other turn is running.
    pub async fn take_turn(&self) -> Result<Turn> {
        let what = format!("a turn in the copy of {}", quoted(self.top().display()));
        Ok(Turn {
            _lock: lock::wait(&self.turn_path(), &what).await?,
        })
    }

    pub async fn lock(&self) -> Result<Locked> {
        Ok(Locked {
            copy: self.clone(),
            _lock: self.store.lock().await?.into(),
        })
    }

    /// Returns this copy with its folder locked, so that what is compared with the folder is still
    /// there when it is applied.
    pub async fn hold_folder(&self) -> Result<Self> {
        // Every writer takes the copy's lock before the folder's.
        let store = self.store.hold().await?;
        Ok(Self {
            store,
            folder_lock: Some(self.lock_folder().await?),
            ..self.clone()
        })
    }

    async fn lock_folder(&self) -> Result<Arc<FolderLock>> {
        match &self.folder_lock {
            Some(held) => Ok(held.clone()),
            None => FolderLock::wait(&self.store.home, self.top())
                .await
                .map(Arc::new),
        }
    }

    fn turn_path(&self) -> PathBuf {
        self.store.ledger(&self.volume.name).with_extension("turn")
    }

    fn ledger(&self) -> Result<Ledger> {
        Ledger::read(&self.store.ledger(&self.volume.name))
    }

    fn keep(&self, ledger: &mut Ledger) -> Result<()> {
        ledger.write(&self.store.ledger(&self.volume.name))
    }

    fn snapshots(&self) -> PathBuf {
        self.store
            .ledger(&self.volume.name)
            .with_extension("snapshots")
    }

    fn contents(&self) -> Contents {
        Contents::new(self.snapshots())
    }

    pub fn log(&self) -> Log {
        Log::new(self.snapshots())
    }

    pub(super) fn spool(&self) -> Result<Spool> {
        Spool::new(&self.store.home.cache, self.contents())
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the copy of {}", self.top().display())
    }
}

impl Locked {
    async fn sync(&self, link: Option<&Link>) -> Result<Vec<String>> {
        let survey = self.blocking(|copy| copy.source.survey());
        let (survey, ledger) = tokio::try_join!(survey, self.ledger())?;
        Box::pin(self.catch_up(survey, ledger, link)).await
    }

    /// The thread keeps the lock, since it goes on even if the caller is cancelled.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&PrivateCopy) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let locked = self.clone();
        task::blocking(move || {
            let done = work(&locked.copy);
            drop(locked);
            done
        })
        .await
    }

    async fn ledger(&self) -> Result<Ledger> {
        self.blocking(PrivateCopy::ledger).await
    }

    async fn store(&self, mut ledger: Ledger) -> Result<Ledger> {
        self.blocking(move |copy| copy.keep(&mut ledger).map(|()| ledger))
            .await
    }
}
