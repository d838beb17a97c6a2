//! A private copy of a folder, at the folder's own path in the machine.
//!
//! The ledger says what the two last had in common. `sync` brings in what has changed on the host
//! since then, `changes` finds what has changed in the copy, and `apply` brings that back.

mod anchor;
mod apply;
pub(super) mod beneath;
mod bundle;
mod changes;
mod flags;
mod history;
pub(super) mod ignores;
mod index;
mod keeper;
mod ledger;
mod patch;
mod path;
mod repository;
mod scan;
mod shelf;
mod source;
mod sync;

use std::fs::File;
use std::path::Path;

pub use apply::Applied;
pub use changes::{Change, Changes};
use ledger::{Base, Ledger};
pub use patch::Patch;
pub use path::CheckedPath;
use scan::Spool;
pub use shelf::Shelf;
pub use source::LeftOut;
use source::{Source, Survey};
use sync::News;

use crate::failure::{Context, Result};
use crate::link::Link;
use crate::plan::Mount;
use crate::record::Agent;
use crate::{disk, task};

/// Its methods take the link of a machine that can write the copy. With none, they start a
/// keeper.
#[derive(Clone)]
pub struct PrivateCopy {
    shelf: Shelf,
    source: Source,
    volume: String,
    /// The record's own.
    image: Option<String>,
    state: String,
}

/// A copy that is locked until it has been filled, or brought up to date.
pub struct Opening {
    pub copy: PrivateCopy,
    /// Whether its volume is still to be made, and given to the caller.
    pub is_new: bool,
    survey: Survey,
    lock: File,
}

impl Opening {
    /// Reads the folder first, so that one that is too large is refused with nothing made.
    pub async fn begin(shelf: Shelf, agent: &Agent) -> Result<Self> {
        let lock = shelf.lock().await?;
        let source = Source::new(shelf.folder(), agent, &shelf.home);
        let (survey, found) = tokio::join!(task::blocking(move || source.survey()), shelf.find());
        let (survey, found) = (survey?, found?);
        let is_new = found.is_none();
        if is_new && let Err(failure) = shelf.clear().await {
            tracing::debug!("a copy that was never finished stays: {failure}");
        }
        let volume = found.unwrap_or_else(|| shelf.new_volume());
        Ok(Self { copy: PrivateCopy::new(shelf, volume, agent), is_new, survey, lock })
    }

    /// Returns the lock, to hold until a machine has the copy and so keeps it from being discarded.
    /// It comes with notices for the person.
    pub async fn finish(self, link: Option<&Link>) -> Result<(File, Vec<String>)> {
        let notices = self.copy.catch_up(self.survey, self.is_new, link).await?;
        Ok((self.lock, notices))
    }

    pub fn left_out(&self) -> LeftOut {
        self.survey.left_out.clone()
    }
}

impl PrivateCopy {
    fn new(shelf: Shelf, volume: String, agent: &Agent) -> Self {
        let source = Source::new(shelf.folder(), agent, &shelf.home);
        let (image, state) = (agent.machine.image.clone(), agent.machine.state.clone());
        Self { shelf, source, volume, image, state }
    }

    pub async fn find(shelf: Shelf, agent: &Agent) -> Result<Option<Self>> {
        Ok(shelf.find().await?.map(|volume| Self::new(shelf, volume, agent)))
    }

    pub fn top(&self) -> &Path {
        &self.source.top
    }

    pub fn mount(&self, read_only: bool) -> Mount {
        let (name, target) = (self.volume.clone(), self.top().to_string_lossy().into_owned());
        Mount::Volume { name, target, read_only, labels: self.shelf.labels() }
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
        let (_lock, source) = (self.shelf.lock().await?, self.source.clone());
        self.catch_up(task::blocking(move || source.survey()).await?, false, link).await
    }

    async fn catch_up(
        &self,
        mut survey: Survey,
        is_new: bool,
        link: Option<&Link>,
    ) -> Result<Vec<String>> {
        let copy = self.clone();
        let (news, history, mut ledger) = task::blocking(move || {
            let mut ledger = if is_new { Ledger::default() } else { copy.ledger()? };
            // Whoever sends the agent back to work knows that an earlier diff is out of date.
            let had_shown = !std::mem::take(&mut ledger.shown).is_empty();
            let history =
                repository::news(&copy, &ledger, &mut survey).context(|| copy.cannot("update"))?;
            let news = if is_new {
                News::everything(survey)
            } else {
                News::since(&mut ledger, survey, copy.top()).context(|| copy.cannot("update"))?
            };
            if news.is_empty() && (had_shown || news.has_new_stamps) {
                copy.keep(&ledger)?;
            }
            Result::<_>::Ok((news, history, ledger))
        })
        .await?;
        if !is_new && news.is_empty() && history.is_none() {
            return Ok(Vec::new());
        }
        let (mut spool, visit) = (self.spool()?, self.visit(link, false).await?);
        let delivered = async {
            let mut files = visit.link.files().await?;
            news.deliver(&mut ledger, &mut files, self.top(), &mut spool).await?;
            let Some(history) = history else { return Ok(Vec::new()) };
            repository::deliver(self, history, &mut ledger, &visit.link).await
        }
        .await;
        visit.end().await;
        let (notices, copy) = (delivered.context(|| self.cannot("update"))?, self.clone());
        task::blocking(move || copy.keep(&ledger)).await.map(|()| notices)
    }

    /// The agent's work, fetched to the host.
    pub async fn changes(&self, link: Option<&Link>) -> Result<Changes> {
        let (_lock, copy) = (self.shelf.lock().await?, self.clone());
        let read =
            task::blocking(move || Result::<_>::Ok((copy.ledger()?, copy.source.outline()?)));
        let ((mut ledger, outline), mut spool) = (read.await?, self.spool()?);
        let visit = self.visit(link, true).await?;
        let fetched = async {
            let mut files = visit.link.files().await?;
            let suspects =
                changes::fetch(&ledger, &mut files, self.top(), &outline, &mut spool).await?;
            // A session's review is about files alone.
            let other_work = match link {
                Some(_) => Vec::new(),
                None => repository::work(self, &ledger, &visit.link).await?,
            };
            std::io::Result::Ok((suspects, other_work))
        }
        .await;
        visit.end().await;
        let ((suspects, other_work), copy) =
            (fetched.context(|| self.cannot("read"))?, self.clone());
        task::blocking(move || {
            let count = suspects.len();
            let changes = Changes::compare(suspects, &mut ledger, copy.top().to_owned(), spool);
            let changes = changes.context(|| copy.cannot("compare"))?;
            if changes.list.len() < count {
                copy.keep(&ledger)?;
            }
            Ok(Changes { other_work, ..changes })
        })
        .await
    }

    /// What would be lost with the copy, if anything.
    pub async fn unapplied(&self) -> Result<Option<String>> {
        let changes = self.changes(None).await?;
        let files = match changes.shown().count() {
            0 => None,
            1 => Some("1 unapplied change".to_owned()),
            count => Some(format!("{count} unapplied changes")),
        };
        let work: Vec<_> = files.into_iter().chain(changes.other_work).collect();
        Ok((!work.is_empty()).then(|| work.join(", ")))
    }

    /// Remembers what the person is about to see, for [`PrivateCopy::unseen`].
    pub async fn note_shown(&self, changes: &Changes) -> Result<()> {
        let shown = changes.list.iter().map(|change| {
            let version = change.version().unwrap_or_default();
            (change.path.clone(), Base { version, ..Base::default() })
        });
        let shown = shown.collect();
        self.edit(move |ledger| {
            ledger.shown.extend::<Vec<_>>(shown);
            Ok(())
        })
        .await
    }

    /// A change that is not as `diff` showed it, if `diff` has been run since the last turn.
    pub fn unseen<'a>(&self, changes: &'a Changes) -> Result<Option<&'a Change>> {
        let shown = self.ledger()?.shown;
        let differs = |change: &&Change| {
            let seen = shown.get(&change.path).map(|base| base.version);
            seen != Some(change.version().unwrap_or_default())
        };
        Ok(changes.list.iter().find(differs).filter(|_| !shown.is_empty()))
    }

    /// With `overwrites`, the person's own edits give way.
    pub async fn apply(&self, changes: Changes, overwrites: bool) -> Result<Applied> {
        self.edit(move |ledger| {
            let applied = apply::apply(changes, overwrites, ledger)?;
            for change in &applied.done {
                ledger.shown.remove(&change.path);
            }
            Ok(applied)
        })
        .await
    }

    /// Gives up these changes: their files become the host's again.
    pub async fn revert(&self, changes: Changes) -> Result<()> {
        self.edit(move |ledger| {
            for change in &changes.list {
                ledger.settle(&change.path, change.version(), change.stamp);
            }
            Ok(())
        })
        .await?;
        self.sync(None).await.map(drop)
    }

    async fn edit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Ledger) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (_lock, copy) = (self.shelf.lock().await?, self.clone());
        task::blocking(move || {
            let mut ledger = copy.ledger()?;
            let outcome = change(&mut ledger).context(|| copy.cannot("apply"))?;
            copy.keep(&ledger).map(|()| outcome)
        })
        .await
    }

    fn ledger(&self) -> Result<Ledger> {
        Ledger::read(&self.shelf.ledger(&self.volume))
    }

    fn keep(&self, ledger: &Ledger) -> Result<()> {
        ledger.write(&self.shelf.ledger(&self.volume))
    }

    fn spool(&self) -> Result<Spool> {
        let cache = &self.shelf.home.cache;
        disk::scratch_file(cache)
            .map(Spool)
            .context(|| format!("cannot write in {}", cache.display()))
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the copy of {}", self.top().display())
    }
}
