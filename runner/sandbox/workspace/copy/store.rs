//! Where a copy is kept: its files in a volume, and its ledger, anchor and lock on the host.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::PrivateCopy;
use super::anchor::{Anchor, Mark};
use super::ledger::Ledger;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::{digest, disk, lock, secret, text};
use crate::config::record::Catalog;
use crate::sandbox::engine::{Engine, Volume};
use crate::sandbox::folders::Task;
use crate::sandbox::plan::{Role, label};
use crate::sandbox::workspace::snapshots::Log;

/// Where one record's copy of one folder is kept, whether or not there is a copy.
#[derive(Clone)]
pub struct CopyStore {
    pub engine: Engine,
    pub home: Home,
    record: String,
    folder: String,
    task: Option<String>,
    /// The folder that was at the path when this value was made.
    mark: Option<Mark>,
    /// The volume that a listing found. With none, each call asks the engine.
    listed: Option<Volume>,
    is_stray: bool,
    held: Option<Arc<File>>,
}

impl CopyStore {
    pub fn new(
        engine: &Engine,
        home: &Home,
        record: &str,
        folder: &str,
        task: Option<&str>,
    ) -> Self {
        Self {
            engine: engine.clone(),
            home: home.clone(),
            record: record.to_owned(),
            folder: folder.to_owned(),
            task: task.map(str::to_owned),
            mark: Mark::of(Path::new(folder)),
            listed: None,
            is_stray: false,
            held: None,
        }
    }

    /// One store for each copy of this runner home's.
    pub async fn all(engine: &Engine, home: &Home) -> Result<Vec<Self>> {
        Self::list(engine, home, None, None).await
    }

    /// Lists one record's copies, and finds a folder that has moved to `near` or above it.
    pub async fn near(
        engine: &Engine,
        home: &Home,
        record: &str,
        near: &Path,
    ) -> Result<Vec<Self>> {
        Self::list(engine, home, Some(record), Some(near)).await
    }

    async fn list(
        engine: &Engine,
        home: &Home,
        record: Option<&str>,
        near: Option<&Path>,
    ) -> Result<Vec<Self>> {
        let mut volumes = engine
            .volumes(&format!("{}={}", label::ROLE, Role::Copy.name()))
            .await?;
        volumes.retain(|volume| {
            record.is_none_or(|record| volume.label(label::RECORD) == record)
                && Self::is_ours(engine, home, volume)
        });
        // The first release, run again, makes a second copy of a folder. The first in this order is
        // the one that sessions use.
        volumes.sort_by_cached_key(|volume| {
            let is_inherited = volume.label(label::HOME) != engine.owner().id;
            (
                !beside(home, &volume.name, "ledger").exists(),
                is_inherited,
                volume.name.clone(),
            )
        });
        let mut stores = Vec::<Self>::new();
        for volume in volumes {
            let anchor = locate(home, &volume, near);
            let mut store = Self::new(
                engine,
                home,
                volume.label(label::RECORD),
                &anchor.path,
                volume.task(),
            );
            let is_rival = |other: &Self| !other.is_stray && other.key() == store.key();
            store.is_stray = !anchor.holds() || stores.iter().any(is_rival);
            stores.push(Self {
                listed: Some(volume),
                ..store
            });
        }
        stores.sort_by(|a, b| a.key().cmp(&b.key()));
        Ok(stores)
    }

    /// Whether the files here speak of a copy at or above `folder`. It asks no engine.
    pub fn may_exist(home: &Home, record: &str, folder: &Path) -> bool {
        let (files, start) = (
            home.data.join("copies").read_dir(),
            format!("acp-runner-copy-{record}-"),
        );
        files.into_iter().flatten().flatten().any(|file| {
            file.file_name()
                .to_str()
                .is_some_and(|it| it.starts_with(&start) && it.ends_with("folder"))
                && Anchor::read(&file.path())
                    .is_ok_and(|it| it.is_some_and(|it| folder.starts_with(it.path)))
        })
    }

    /// A copy with another id may be another computer's, unless its files are in this home.
    pub fn is_ours(engine: &Engine, home: &Home, volume: &Volume) -> bool {
        let (owner, id) = (engine.owner(), volume.label(label::HOME));
        let has = |ending: &&str| beside(home, &volume.name, ending).exists();
        id == owner.id || owner.resembles(id) && ["ledger", "folder"].iter().any(has)
    }

    fn key(&self) -> (&str, &str, Option<&str>) {
        (&self.record, &self.folder, self.task())
    }

    pub fn task(&self) -> Option<&str> {
        self.task.as_deref()
    }

    /// The words that name it in a command.
    pub fn arguments(&self) -> String {
        Task::arguments(&self.record, self.task())
    }

    pub fn record(&self) -> &str {
        &self.record
    }

    pub fn folder(&self) -> &Path {
        Path::new(&self.folder)
    }

    /// Whether no folder has this copy: its own is gone or replaced, or has another.
    pub fn is_stray(&self) -> bool {
        self.is_stray
    }

    /// How to get at a stray copy.
    pub fn way_back(&self) -> String {
        let from = text::shell_word(&self.folder);
        format!(
            "run `acp-runner diff {} --from {from}` in the folder that it is for",
            self.arguments()
        )
    }

    fn stem(&self, owner: &str) -> String {
        let Self { record, folder, .. } = self;
        let digest = digest::short([owner, record, folder].into_iter().chain(self.task()));
        format!("acp-runner-copy-{record}-{digest}")
    }

    /// Fails once another folder is at the path, so that an open session leaves that one alone.
    pub async fn lock(&self) -> Result<File> {
        // The name is the first release's, which may be running too.
        let path = self
            .home
            .data
            .join("copies")
            .join(self.stem(&self.engine.owner().former));
        let lock = match &self.held {
            Some(held) => held
                .try_clone()
                .context(|| format!("cannot lock {}", path.display()))?,
            None => {
                lock::wait(
                    &path,
                    &format!("the copy of {}", text::quoted(&self.folder)),
                )
                .await?
            }
        };
        if self.mark.is_some_and(|mark| !mark.is_at(self.folder())) {
            return Err(
                Failure::new(format!("{} has been moved or replaced", self.folder))
                    .with_hint("the copy is kept; open a session in the folder's new place"),
            );
        }
        Ok(lock)
    }

    /// This store, locked for as long as the result lives. Its own [`CopyStore::lock`] does not
    /// wait.
    pub async fn hold(&self) -> Result<Self> {
        Ok(Self {
            held: Some(self.lock().await?.into()),
            ..self.clone()
        })
    }

    /// Each volume has a name of its own, so no ledger is ever set against another's files. An
    /// empty volume would look like the deletion of them all.
    pub fn ledger(&self, volume: &str) -> PathBuf {
        beside(&self.home, volume, "ledger")
    }

    /// The volume of the copy, if there is one.
    pub async fn find(&self) -> Result<Option<String>> {
        Ok(self.volume().await?.map(|volume| volume.name))
    }

    pub(super) async fn volume(&self) -> Result<Option<Volume>> {
        if self.listed.is_some() {
            return Ok(self.listed.clone());
        }
        let mut here = Self::near(&self.engine, &self.home, &self.record, self.folder()).await?;
        here.retain(|store| store.key() == self.key());
        let found = here.iter().find(|store| !store.is_stray);
        if let (None, Some(stray)) = (found, here.first()) {
            let (copy, way_back) = (stray.title(), stray.way_back());
            tracing::warn!("{copy} is kept apart, as another folder has that path now; {way_back}");
        }
        Ok(found.and_then(|store| store.listed.clone()))
    }

    /// A new volume, which the engine makes when a machine first mounts it.
    pub(super) fn new_volume(&self, history: Option<&str>) -> Volume {
        let owner = &self.engine.owner().id;
        let name = format!("{}-{}", self.stem(owner), secret::random_hex::<4>());
        // With no anchor the copy goes by its label, and only a rename is missed.
        if let Err(failure) = self.anchor(&name) {
            tracing::debug!("{failure}");
        }
        let mut labels = Role::Copy.labels_for(&self.record, owner, &self.folder);
        labels.extend(self.task.clone().map(|task| (label::TASK.into(), task)));
        labels.extend(history.map(|name| (label::HISTORY.into(), name.to_owned())));
        Volume { name, labels }
    }

    /// Returns a digest that the copies of one folder have in common, whatever their records.
    pub(super) fn family(&self) -> String {
        digest::short([
            &self.engine.owner().id,
            &self.folder,
            &format!("{:?}", self.mark),
        ])
    }

    /// Makes `volume` this folder's copy.
    pub fn anchor(&self, volume: &str) -> Result<()> {
        disk::write_json(
            &beside(&self.home, volume, "folder"),
            &Anchor::to(&self.folder),
        )
    }

    pub fn title(&self) -> String {
        match self.task() {
            Some(task) => format!("{}'s task {task} in {}", self.record, self.folder),
            None => format!("{}'s copy of {}", self.record, self.folder),
        }
    }

    /// Its turns, and how many paths were work at the last look. It asks no machine.
    pub async fn glance(&self) -> Result<Option<(Log, usize)>> {
        let Some(volume) = self.find().await? else {
            return Ok(None);
        };
        let count = Ledger::read(&self.ledger(&volume)).map_or(0, |ledger| ledger.work.len());
        Ok(Some((
            Log::new(beside(&self.home, &volume, "snapshots")),
            count,
        )))
    }

    /// A sentence on the work that the copy holds, or may hold. `None` if it holds none.
    pub async fn work(&self) -> Option<String> {
        if self.is_stray {
            let (copy, way_back) = (self.title(), self.way_back());
            return Some(format!(
                "{copy}, which may hold work and has lost its folder ({way_back})"
            ));
        }
        let look = async {
            let agent = Catalog::open(&self.home)?.describe(&self.record)?;
            match PrivateCopy::find(self.clone(), &agent).await? {
                Some(copy) => copy.unapplied().await,
                None => Ok(None),
            }
        };
        let held = Box::pin(look)
            .await
            .unwrap_or_else(|failure| Some(format!("work that cannot be checked ({failure})")))?;
        Some(format!("{}, which holds {held}", self.title()))
    }

    /// Fails if a machine has the copy mounted.
    pub async fn require_idle(&self) -> Result<()> {
        let idle = self.engine.idle_volumes(label::ROLE).await?;
        match self.find().await? {
            Some(volume) if !idle.contains_key(&volume) => Err(self.in_use()),
            _ => Ok(()),
        }
    }

    fn in_use(&self) -> Failure {
        Failure::new(format!("a machine is using {}", self.title())).with_hint(format!(
            "close its session, or run {} in its folder",
            Task::down(&self.record, self.task())
        ))
    }

    /// The volumes that nothing needs once this copy's is gone: a history that no other copy
    /// shares, and a task's private ones.
    async fn left_behind(&self, gone: &Volume) -> Result<Vec<String>> {
        let mut volumes = self
            .engine
            .volumes(&format!("{}={}", label::HOME, gone.label(label::HOME)))
            .await?;
        let history = gone.labels.get(label::HISTORY);
        let history =
            history.filter(|name| !volumes.iter().any(|it| it.label(label::HISTORY) == *name));
        volumes.retain(|it| {
            it.label(label::ROLE) == Role::Private.name()
                && gone.task().is_some()
                && [label::RECORD, label::FOLDER, label::TASK]
                    .iter()
                    .all(|name| it.label(name) == gone.label(name))
        });
        Ok(volumes
            .into_iter()
            .map(|it| it.name)
            .chain(history.cloned())
            .collect())
    }

    /// Removes the copy with every file named after it, and says whether there was one. The caller
    /// holds the lock.
    pub async fn clear(&self) -> Result<bool> {
        let Some(volume) = self.volume().await? else {
            return Ok(false);
        };
        if !self.engine.remove_volume(&volume.name).await? {
            return Err(self.in_use());
        }
        for name in self.left_behind(&volume).await? {
            self.engine.remove_volume(&name).await?;
        }
        let (copies, prefix) = (self.home.data.join("copies"), format!("{}.", volume.name));
        let remove = || {
            for entry in copies.read_dir()? {
                let entry = entry?;
                if entry
                    .file_name()
                    .as_encoded_bytes()
                    .starts_with(prefix.as_bytes())
                {
                    let is_folder = entry.file_type()?.is_dir();
                    let remove = if is_folder {
                        std::fs::remove_dir_all
                    } else {
                        std::fs::remove_file
                    };
                    remove(entry.path())?;
                }
            }
            std::io::Result::Ok(true)
        };
        remove().context(|| format!("cannot remove {prefix}* from {}", copies.display()))
    }
}

fn beside(home: &Home, volume: &str, ending: &str) -> PathBuf {
    home.data.join("copies").join(format!("{volume}.{ending}"))
}

/// The anchor of a copy, brought up to date if its folder has moved.
fn locate(home: &Home, volume: &Volume, near: Option<&Path>) -> Anchor {
    let (file, labelled) = (
        beside(home, &volume.name, "folder"),
        volume.label(label::FOLDER),
    );
    let fresh = match Anchor::read(&file) {
        Ok(Some(anchor)) if anchor.holds() => return anchor,
        Ok(Some(anchor)) => match anchor.follow(near) {
            Some(moved) => moved,
            None => return anchor,
        },
        Ok(None) => Anchor::guess(labelled, &beside(home, &volume.name, "ledger")),
        // One unreadable note must not hide the other copies.
        Err(failure) => {
            tracing::warn!("{failure}");
            return Anchor::lost(labelled);
        }
    };
    // A folder that is missing may be on a disk that is not mounted yet.
    if fresh.holds()
        && let Err(failure) = disk::write_json(&file, &fresh)
    {
        tracing::debug!("{failure}");
    }
    fresh
}
