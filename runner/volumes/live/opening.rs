//! Finds or makes the live workspace that a machine is about to mount.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::LiveFolder;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::task;
use crate::config::record::Agent;
use crate::engine::Engine;
use crate::engine::plan::label;
use crate::folders::Folders;
use crate::volumes::layout::Layout;
use crate::volumes::live_git::upgrade;
use crate::volumes::{Handle, Reach, listing};
use crate::workspace::fs::RelPath;
use crate::workspace::history::{About, Stage, Status};
use crate::workspace::ops::mirror::Mirror;

impl LiveFolder {
    /// Opens one of the `folders`. `foreign` are the folders of dependencies that hold for the
    /// person's system alone.
    pub async fn open(
        engine: &Engine,
        home: &Home,
        agent: &Agent,
        folder: &str,
        folders: &Folders,
        foreign: &[PathBuf],
    ) -> Result<Self> {
        let about = About {
            is_live: true,
            is_untrusted: !folders.trusted,
            ..About::default()
        };
        let draft = Handle::draft(home, agent, folder, about)?;
        let top = draft.top().to_owned();
        let notices = Box::pin(upgrade::run(engine, home, Some(&top))).await;
        let draft = draft.hold().await?;
        let mut all = listing::live(engine, home, Some(&top)).await?;
        all.retain(|other| other.is_active() && !other.is_stray() && other.top() == top);
        let (own, others): (Vec<_>, Vec<_>) = all
            .into_iter()
            .partition(|other| other.is_namesake_of(&draft) && other.is_owned());

        let mut found = own.into_iter().next().map(|found| Handle {
            stored: found.stored,
            volume: found.volume,
            ..draft.clone()
        });
        if let Some(unfilled) = found.take_if(|found| found.is_unfilled()) {
            unfilled.abandon().await?;
        }
        let is_new = found.is_none();
        let held = match found {
            Some(found) => {
                // It has the lock too, which must not be held while another workspace's is awaited.
                drop(draft);
                found
            }
            None => draft.make_live(engine).await?,
        };
        let neighbours = folders.outermost().into_iter().map(PathBuf::from);
        let held = held.with_mounts(neighbours.collect()).await?;
        let used = held.stored.note_use();
        used.context(|| format!("cannot open {}", held.title()))?;
        let handle = held.released().for_session();
        let held = is_new.then_some(held);
        deliver_killed_turns(&others).await;

        let foreign = foreign.iter().filter_map(|path| RelPath::below(&top, path));
        let live = Self {
            reading: (!is_new).then(|| task::spawn(handle.clone().read_ahead())),
            handle,
            held,
            status: Arc::default(),
            driver: None,
            presence: Mutex::default(),
            foreign: foreign.collect(),
        };
        task::lock(&live.status).notices = notices;
        Ok(live)
    }

    /// Adds the workspace's mounts, and the folders that have to be given to the machine's user.
    pub fn lay_out(&self, layout: &mut Layout, is_read_only: bool) {
        for mount in self.handle.mounts(is_read_only) {
            layout.add(mount);
        }
        if !is_read_only {
            let paths = self.handle.live.to_give.iter();
            let paths = paths.map(|path| self.handle.top().join(path.as_path()));
            let texts = paths.map(|path| path.to_string_lossy().into_owned());
            layout.owned.extend(texts);
        }
    }
}

/// Lets an agent start on the last changes of another one, whose runner was killed in mid-turn.
async fn deliver_killed_turns(others: &[Handle]) {
    for other in others {
        let dead_turns = other.log().dead_turns(&other.stored.name);
        if dead_turns.is_ok_and(|dead| !dead.is_empty())
            && let Err(failure) = Box::pin(other.catch_up()).await
        {
            tracing::warn!("{failure}");
        }
    }
}

impl Handle {
    /// Says whether its files belong to the user that machines run as now.
    fn is_owned(&self) -> bool {
        let mut volume = self.volume.iter();
        volume.any(|(engine, volume)| engine.owner().id == volume.label(label::HOME))
    }

    fn is_unfilled(&self) -> bool {
        let state = self.stored.read_state();
        state.is_ok_and(|state| state.stage == Stage::Filling)
    }

    /// Gives up a workspace whose first copy was cut short. No agent has had it.
    async fn abandon(mut self) -> Result<()> {
        if self.remove().await.is_ok() {
            return Ok(());
        }
        // Its machine is still ending, so it goes with the expired ones.
        self.stored.about.status = Status::Discarded;
        let saved = self.stored.save_about();
        saved.context(|| format!("cannot discard {}", self.title()))
    }

    /// Stores a new workspace, unless the folder is too large for one.
    async fn make_live(self, engine: &Engine) -> Result<Self> {
        let cannot = format!("cannot make a workspace for {}", self.top().display());
        let engine = engine.clone();
        let made = task::blocking(move || self.with_new_volume(&engine)).await;
        let held = made.context(|| cannot)?;
        let shared = held.shared_paths()?;
        let scanned = held.run("mirror", Reach::Writing, |workspace, sides| {
            Mirror::new(shared).scan_folder(workspace, sides)
        });
        match scanned.await {
            Ok(()) => Ok(held),
            Err(failure) => {
                let _: io::Result<()> = held.stored.delete();
                Err(failure.with_hint("open a smaller folder, or list the bulk in `machine.hide`"))
            }
        }
    }
}
