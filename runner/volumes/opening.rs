//! Finds or makes the copy that a machine is about to mount.

use std::io;
use std::path::Path;
use std::rc::Rc;

use super::connection::Reach;
use super::{ENV_FILES, Handle, listing, shared};
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::{digest, lock, secret, task};
use crate::config::record::Agent;
use crate::engine::plan::{Role, label};
use crate::engine::{Engine, Volume};
use crate::link::Link;
use crate::workspace::fs::RelPath;
use crate::workspace::fs::ignore::Rules;
use crate::workspace::history::{About, Stage, State, upgrade};
use crate::workspace::ops;
use crate::workspace::worktree::{HostWorktree, LeftOut, Scan};

/// A copy that is locked until it has been filled, or brought up to date.
pub struct Opening {
    pub held: Handle,
    /// Whether its volume may still have to be made, and given to the caller.
    pub is_unfilled: bool,
    scan: Scan,
}

/// Returns the handle that the copy of this name would have, with no volume yet.
fn draft(home: &Home, agent: &Agent, folder: &str, task: Option<&str>) -> Result<Handle> {
    let about = About {
        task: task.map(str::to_owned),
        ..About::default()
    };
    Handle::draft(home, agent, folder, about)
}

impl Opening {
    /// Reads the folder first, so that one that is too large is refused with nothing made.
    pub async fn begin(
        engine: &Engine,
        home: &Home,
        agent: &Agent,
        folder: &str,
        task: Option<&str>,
    ) -> Result<Self> {
        let draft = draft(home, agent, folder, task)?.hold().await?;
        let reader = draft.clone();
        let scanned = task::blocking(move || reader.scan_folder());
        let (scanned, all) =
            tokio::join!(scanned, listing::copies(engine, home, Some(draft.top())));
        let scan = scanned.context(|| format!("cannot copy {folder}"))?;
        let mut namesakes = all?;
        namesakes.retain(|copy| copy.is_active() && copy.is_namesake_of(&draft));

        let found = namesakes.iter().find(|copy| !copy.is_stray()).cloned();
        if let (None, Some(stray)) = (&found, namesakes.first()) {
            let title = stray.title();
            tracing::warn!(
                "{title} is kept apart, as another folder has that path now; {}",
                stray.way_back()
            );
        }
        let engine = engine.clone();
        let prepared = task::blocking(move || {
            let held = match found {
                Some(found) => Handle {
                    stored: found.stored,
                    volume: found.volume,
                    ..draft
                },
                None => draft.with_new_volume(&engine)?,
            };
            upgrade::finish(&held.stored)?;
            held.stored.note_use()?;
            let is_unfilled = held
                .stored
                .read_state()
                .is_ok_and(|state| state.stage == Stage::Filling);
            io::Result::Ok(Self {
                held,
                is_unfilled,
                scan,
            })
        });
        prepared.await.context(|| format!("cannot copy {folder}"))
    }

    /// Returns notices for the person. During another's turn, the sync is left to our own first.
    pub async fn finish(self, link: Option<&Link>) -> Result<Vec<String>> {
        let Self {
            held,
            is_unfilled,
            scan,
            ..
        } = self;
        let turn = lock::try_now(&held.stored.turn_lock_path())?;
        if turn.is_none() && !is_unfilled {
            return Ok(Vec::new());
        }
        let verb = if is_unfilled { "make" } else { "update" };
        let synced = held.run(verb, Reach::through(link), |workspace, sides| {
            ops::sync(workspace, sides, scan)
        });
        Ok(held.describe_all(&synced.await?))
    }

    pub fn left_out(&self) -> LeftOut {
        let mut left_out = self.scan.left_out.clone();
        let included = Vec::from_iter(&self.scan.included);
        left_out.ignored.retain(|path| {
            !self.scan.included.contains(path) && !path.has_below(&included, |path| path)
        });
        left_out.special.extend(self.scan.unread.keys().cloned());
        left_out
    }
}

impl Handle {
    /// Says whether both are of one agent, path, kind and task.
    pub fn is_namesake_of(&self, other: &Self) -> bool {
        let kind = |handle: &Self| (handle.is_live(), handle.stored.about.is_untrusted);
        self.record() == other.record()
            && self.top() == other.top()
            && self.task() == other.task()
            && kind(self) == kind(other)
    }

    /// Returns this handle without the lock that it holds.
    #[must_use]
    pub fn released(&self) -> Self {
        Self {
            held: None,
            ..self.clone()
        }
    }

    /// Lists what a copy gets of the folder. It blocks.
    fn scan_folder(&self) -> io::Result<Scan> {
        let folder_info = Rc::new(self.folder_info()?);
        let mut folder = HostWorktree::open(folder_info.clone(), self.home(), None)?;
        ops::scan_folder(&mut folder, &folder_info, self.home())
    }

    /// Stores a new workspace. The engine makes its volume when a machine first mounts it.
    pub(super) fn with_new_volume(mut self, engine: &Engine) -> io::Result<Self> {
        let owner = &engine.owner().id;
        let folder = self.top().to_string_lossy().into_owned();
        let place = digest::short(
            [owner, self.record(), &folder]
                .into_iter()
                .chain(self.task()),
        );
        let role = if self.is_live() {
            Role::Live
        } else {
            Role::Copy
        };
        let name = format!(
            "acp-runner-{}-{}-{place}-{}",
            role.name(),
            self.record(),
            secret::random_hex::<4>()
        );
        self.stored.name.clone_from(&name);
        let mut labels = role.labels_for(self.record(), owner, &folder);
        if self.stored.about.is_untrusted {
            labels.insert(label::UNTRUSTED.into(), "true".into());
        }
        labels.extend(
            self.task()
                .map(|task| (label::TASK.into(), task.to_owned())),
        );

        // A cluster's volume can be on one node only, and tasks that shared one would crowd there.
        if engine.builder().is_some()
            && !self.is_live()
            && let Some(carried) = self.folder_info()?.carried()
            && let Ok(host) = carried.snapshot(&self.top().join(".git"))
        {
            labels.insert(
                label::HISTORY.into(),
                shared::choose(&self.stored, owner, &host)?,
            );
        }
        // The state comes before the volume, which would otherwise look like one that lost it.
        self.stored.write_state(&State::at(Stage::Filling), &[])?;
        self.stored.save_about()?;
        Ok(Self {
            volume: Some((engine.clone(), Volume { name, labels })),
            ..self
        })
    }

    /// Makes folders to mount on, as the caller. The engine would make them as root.
    pub async fn make_folders(&self, paths: Vec<String>) -> Result<()> {
        let made = self.run_connected(
            "make mount points in",
            Reach::Writing,
            move |_, _, connection| {
                let link = connection.link()?;
                connection.waiter.wait(async {
                    let mut files = link.files().await?;
                    for path in &paths {
                        files.make_folder(Path::new(path)).await?;
                    }
                    files.flush().await
                })
            },
        );
        made.await
    }

    /// Returns sentences on where git in the copy differs from the person's, and whether it needs
    /// git-lfs. It blocks.
    pub fn git_limits(&self) -> (Vec<String>, bool) {
        self.folder_info()
            .map(|folder_info| folder_info.git_limits())
            .unwrap_or_default()
    }

    /// Lists the `.env` files that a task lacks, unless the person has answered or cannot be asked.
    pub fn env_to_ask_about(&self, left_out: &LeftOut) -> Vec<RelPath> {
        let env = Rules::default()
            .with(Path::new(""), ENV_FILES)
            .unwrap_or_default();
        let mut lacking = left_out.ignored.clone();
        lacking.retain(|path| env.ignores(path.as_path(), false));
        let is_open = || {
            let is_unanswered = self.stored.history.answers()?.includes_env.is_none();
            io::Result::Ok(is_unanswered && self.folder_info()?.is_trusted)
        };
        if self.task().is_none() || lacking.is_empty() || !is_open().unwrap_or(false) {
            lacking.clear();
        }
        lacking
    }

    pub fn answer_about_env(&self, includes: bool) -> Result<()> {
        self.stored
            .history
            .answer(includes)
            .context(|| "cannot keep your answer")
    }
}

/// Returns the `.env` files that a new task would lack, with a handle that takes the answer.
pub fn lacking_env(
    home: &Home,
    agent: &Agent,
    folder: &str,
    task: &str,
) -> Result<(Handle, Vec<RelPath>)> {
    let held = draft(home, agent, folder, Some(task))?;
    let scan = held
        .scan_folder()
        .context(|| format!("cannot copy {folder}"))?;
    let opening = Opening {
        held,
        is_unfilled: true,
        scan,
    };
    let lacking = opening.held.env_to_ask_about(&opening.left_out());
    Ok((opening.held, lacking))
}
