//! Discards a copy, and removes its volume once no undo can want it.

use std::time::Duration;

use super::{Handle, listing};
use crate::base::disk;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::engine::plan::{Role, label};
use crate::engine::{Engine, Volume};
use crate::folders::Task;
use crate::workspace::history::{RETENTION, Status, upgrade};
use crate::workspace::ops;

/// A session looks for expired workspaces this often.
const INTERVAL: Duration = Duration::from_hours(24);

/// Removes the workspaces that nobody has used for as long as an undo lasts: those that were
/// discarded, and those that hold no work and are no task.
pub async fn remove_expired(engine: &Engine, home: &Home) -> Result<()> {
    for workspace in listing::all(engine, home, None).await? {
        let is_kept = workspace.is_active() && workspace.task().is_some();
        if is_kept || workspace.stored.idle_time() <= RETENTION {
            continue;
        }
        // No machine starts under the lock, so one that is idle first cannot change.
        let held = workspace.hold().await?;
        let is_spare = held.stored.idle_time() > RETENTION
            && held.require_idle().await.is_ok()
            && (!held.is_active() || held.work().await.is_none());
        if is_spare {
            held.remove().await?;
        }
    }
    Ok(())
}

/// Does as [`remove_expired`] does, unless that was done in the last day.
pub async fn remove_expired_daily(engine: &Engine, home: &Home) -> Result<()> {
    let marker = home.cache.join("expired");
    let done = marker.metadata().and_then(|stat| stat.modified());
    let age = done.ok().map(|time| time.elapsed().unwrap_or_default());
    if age.is_some_and(|age| age > INTERVAL) {
        remove_expired(engine, home).await?;
    }
    if age.is_none_or(|age| age > INTERVAL) {
        let written = disk::write_quickly(&marker, b"");
        written.context(|| format!("cannot write {}", marker.display()))?;
    }
    Ok(())
}

impl Handle {
    /// Fails if a machine has the copy mounted.
    pub async fn require_idle(&self) -> Result<()> {
        let Some((engine, volume)) = &self.volume else {
            return Ok(());
        };
        let idle = engine.idle_volumes(label::ROLE).await?;
        if idle.contains_key(&volume.name) {
            Ok(())
        } else {
            Err(self.in_use())
        }
    }

    fn in_use(&self) -> Failure {
        let down = Task::down(self.record(), self.task());
        Failure::new(format!("a machine is using {}", self.title()))
            .with_hint(format!("close its session, or run {down} in its folder"))
    }

    /// Discards the whole copy, and says what work it held. One that held any is kept for an undo,
    /// unless this `purges`.
    pub async fn discard_whole(&self, purges: bool) -> Result<Option<String>> {
        // No machine starts under the lock, so a copy that is idle first cannot change.
        let mut held = self.hold().await?;
        held.require_idle().await?;
        let cannot = || format!("cannot discard {}", self.title());
        upgrade::finish(&held.stored).context(cannot)?;
        let work = held.describe_work(true).await;
        if work.is_some() && !purges {
            ops::discard_whole(&mut held.stored).context(cannot)?;
            held.remove_private_volumes().await?;
        } else {
            held.remove().await?;
        }
        Ok(work)
    }

    /// Removes a copy that stands where another is to be, unless it is in use or holds work.
    pub(super) async fn make_way(&self) -> Result<()> {
        let held = self.hold().await?;
        held.require_idle().await?;
        match held.work().await {
            Some(work) => Err(Failure::new(format!(
                "the folder already has {}, which holds {work}",
                self.title()
            ))
            .with_hint("apply or discard that first")),
            None => held.remove().await,
        }
    }

    /// Removes the volume for good, with those that nothing else needs then.
    pub async fn remove(&self) -> Result<()> {
        let held = self.hold().await?;
        let Some((engine, volume)) = &held.volume else {
            return Ok(());
        };
        if !engine.remove_volume(&volume.name).await? {
            return Err(self.in_use());
        }
        held.remove_private_volumes().await?;
        if let Some(shared) = volume.labels.get(label::HISTORY)
            && engine
                .volumes(&format!("{}={shared}", label::HISTORY))
                .await?
                .is_empty()
        {
            engine.remove_volume(shared).await?;
        }
        held.stored
            .forget_volume()
            .context(|| format!("cannot remove {}", self.title()))
    }

    /// Removes a task's own `machine.private` paths, unless a newer task of that name has them.
    async fn remove_private_volumes(&self) -> Result<()> {
        let Some((engine, own)) = self.volume.as_ref().filter(|_| self.task().is_some()) else {
            return Ok(());
        };
        let others = self.stored.history.workspaces().unwrap_or_default();
        let has_successor = others.iter().any(|other| {
            other.name != own.name
                && other.about.status == Status::Active
                && other.lock_path() == self.stored.lock_path()
        });
        let is_own = |volume: &&Volume| {
            let names = [label::RECORD, label::FOLDER, label::TASK];
            volume.label(label::ROLE) == Role::Private.name()
                && names
                    .iter()
                    .all(|name| volume.label(name) == own.label(name))
        };
        let volumes = engine
            .volumes(&format!("{}={}", label::HOME, own.label(label::HOME)))
            .await?;
        for volume in volumes.iter().filter(is_own).filter(|_| !has_successor) {
            engine.remove_volume(&volume.name).await?;
        }
        Ok(())
    }
}
