//! The live folders of one machine, from before its start to after its end.

use std::collections::HashMap;
use std::fs::{DirEntry, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;

use super::finder::{Area, Finder, Found};
use super::git_dir::GitDir;
use super::guard::Guards;
use super::janitor::Janitor;
use super::layout::Layout;
use super::mount_point;
use super::plan::Plan;
use super::surroundings::{self, Paths};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::task::{self, Task, lock};
use crate::base::text::{quoted, some_of};
use crate::config::record::Agent;
use crate::link::Link;
use crate::sandbox::engine::{self, Engine, Running};
use crate::sandbox::folders::Folders;
use crate::workspace::git::Git;
use crate::workspace::git::refs::RefDeltas;

const AFTER_A_LAPSE: &str = "load the session again, and its new machine has that path covered";

pub struct Live {
    /// Sentences for a session's first message.
    pub notes: Vec<String>,
    git_dirs: Vec<GitDir>,
    home: Home,
    watch: Arc<Watch>,
    /// By the top of each repository of which the machine has only a subfolder.
    checked_out: Mutex<HashMap<PathBuf, Arc<CheckedOut>>>,
    held: Mutex<Held>,
}

/// The rest of a repository, as it was last checked out in the machine.
#[derive(Default)]
struct CheckedOut {
    /// The stamp that the person's index had.
    index: u64,
    paths: Paths,
}

/// What lasts until the machine is gone.
#[derive(Default)]
struct Held {
    locks: Vec<File>,
    janitor: Option<Janitor>,
    watcher: Option<Task>,
}

struct Watch {
    area: Area,
    is_read_only: bool,
    guards: Mutex<Guards>,
    /// The repositories that have been covered, or named to the person.
    known: Mutex<(Finder, Found)>,
    turns: Mutex<Turns>,
    has_killed: AtomicBool,
}

struct Turns {
    running: usize,
    /// The folders that held no repository when the last turn ended.
    plain: Vec<PathBuf>,
}

impl Live {
    pub(super) fn plan(
        folders: &Folders,
        agent: &Agent,
        environments: &[PathBuf],
        home: &Home,
        layout: Layout,
    ) -> Result<(Layout, Self)> {
        let mut plan = Plan::new(folders, agent, environments, home, layout)?;
        let made = plan.make();
        let Plan {
            area,
            layout,
            guards,
            git_dirs,
            locks,
            notes,
            ..
        } = plan;
        let janitor = (!locks.is_empty()).then(|| Janitor::hire(home)).flatten();
        made?;
        let watch = Watch {
            turns: Turns {
                running: 0,
                plain: plain_folders(&area),
            }
            .into(),
            area,
            is_read_only: folders.is_read_only,
            guards: guards.into(),
            known: Mutex::default(),
            has_killed: false.into(),
        };
        let held = Held {
            locks,
            janitor,
            watcher: None,
        }
        .into();
        let checked_out = Mutex::default();
        Ok((
            layout,
            Self {
                notes,
                git_dirs,
                home: home.clone(),
                watch: watch.into(),
                checked_out,
                held,
            },
        ))
    }

    /// Differs for a machine that was started before a barrier lapsed.
    pub fn digest(&self) -> String {
        lock(&self.watch.guards).digest()
    }

    /// From now on, the machine is killed as soon as a barrier lapses. Comes before any agent.
    pub async fn start(&self, machine: &Running) -> Result<Vec<String>> {
        lock(&self.held)
            .janitor
            .iter_mut()
            .for_each(|janitor| janitor.wait_for(&machine.id));
        let watch = self.watch.clone();
        let events = task::blocking(move || {
            let events = lock(&watch.guards).events();
            watch.new_repositories();
            events
        });
        let shared = require_shared(&self.watch.area.folders, &machine.link);
        let (events, notices, shared) = tokio::join!(events, self.exchange(machine), shared);
        shared?;
        let (watch, link, engine, id) = (
            self.watch.clone(),
            machine.link.clone(),
            machine.engine.clone(),
            machine.id.clone(),
        );
        lock(&self.held).watcher = Some(task::spawn(async move {
            loop {
                let shared = watch.clone();
                if let Some(lapse) = task::blocking(move || shared.lapse()).await {
                    return watch.kill(&link, &engine, &id, &lapse).await;
                }
                events.next().await;
            }
        }));
        Ok(notices)
    }

    /// Returns sentences for the person. [`Live::after_turn`] must follow, unless this fails.
    pub async fn before_turn(&self, machine: &Running) -> Result<Vec<String>> {
        let watch = self.watch.clone();
        if let Some(lapse) = task::blocking(move || watch.lapse_before_turn()).await {
            self.watch
                .kill(&machine.link, &machine.engine, &machine.id, &lapse)
                .await;
            return Err(Failure::new(machine.link.closed().await).with_hint(AFTER_A_LAPSE));
        }
        let notices = self.exchange(machine).await;
        // What came back just now is of no turn's.
        for git_dir in &self.git_dirs {
            lock(&git_dir.moved_refs).clear();
        }
        // This comes after the last wait, since a turn that is cancelled sooner has no end.
        lock(&self.watch.turns).running += 1;
        Ok(notices)
    }

    pub async fn after_turn(&self, machine: &Running) -> Vec<String> {
        let watch = self.watch.clone();
        let (new, mut notices) = tokio::join!(
            task::blocking(move || watch.end_turn()),
            self.exchange(machine)
        );
        let names: Vec<_> = new.iter().map(|(path, _)| quoted(path.display())).collect();
        notices.extend((!names.is_empty()).then(|| {
            format!(
                "There is a new git repository in {}. The agent may have written its settings \
                 and hooks, and your git would run them there.",
                some_of(names)
            )
        }));
        notices
    }

    /// Returns the refs that the agent's work has moved in the repository that `folder` is in.
    pub fn take_moved_refs(&self, folder: &Path) -> RefDeltas {
        let top = |git_dir: &&GitDir| git_dir.about.repository.top.clone();
        let around = self
            .git_dirs
            .iter()
            .filter(|git_dir| folder.starts_with(top(git_dir)));
        let nearest = around.max_by_key(top);
        nearest
            .map(|git_dir| std::mem::take(&mut *lock(&git_dir.moved_refs)))
            .unwrap_or_default()
    }

    async fn exchange(&self, machine: &Running) -> Vec<String> {
        let one = async |git_dir: &GitDir| {
            let exchanged = async {
                let notices = git_dir
                    .exchange(&machine.engine, &machine.link, true)
                    .await?;
                self.check_out_the_rest(git_dir, &machine.link)
                    .await
                    .map(|()| notices)
            };
            Box::pin(exchanged).await.unwrap_or_else(|error| {
                let top = quoted(git_dir.about.repository.top.display());
                vec![format!(
                    "Git in the machine is out of step with {top}: {}.",
                    quoted(error)
                )]
            })
        };
        let all: Vec<_> = self.git_dirs.iter().map(one).collect();
        futures_util::stream::iter(all).buffered(4).concat().await
    }

    async fn check_out_the_rest(&self, git_dir: &GitDir, link: &Link) -> std::io::Result<()> {
        let (repository, area) = (&git_dir.about.repository, &self.watch.area);
        if area.holds(&repository.top) {
            return Ok(());
        }
        let index = git_dir.baseline()?.index;
        let before = lock(&self.checked_out)
            .get(&repository.top)
            .cloned()
            .unwrap_or_default();
        if index != 0 && index == before.index {
            return Ok(());
        }
        let folders = area
            .folders
            .iter()
            .map(|folder| folder.strip_prefix(&repository.top));
        let folders: Vec<_> = folders.flatten().collect();
        let git = Git::new(link, &repository.own, &repository.top);
        let paths = match surroundings::check_out(&git, &folders, &before.paths).await {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Paths::new(),
            paths => paths?,
        };
        lock(&self.checked_out).insert(repository.top.clone(), CheckedOut { index, paths }.into());
        Ok(())
    }

    /// What the person can do, if the machine was killed because a barrier lapsed.
    pub fn hint(&self) -> Option<&'static str> {
        self.watch
            .has_killed
            .load(Ordering::SeqCst)
            .then_some(AFTER_A_LAPSE)
    }

    pub fn has_lfs(&self) -> bool {
        self.git_dirs.iter().any(|it| it.about.repository.has_lfs())
    }

    /// Leaves the clean-up to another process, which has taken the machine over.
    pub fn hand_over(&self) {
        std::mem::take(&mut *lock(&self.held))
            .janitor
            .into_iter()
            .for_each(Janitor::dismiss);
    }

    /// Brings back what the agent did last, and tidies up. The machine must be gone.
    pub async fn end(&self, engine: &Engine) -> Vec<String> {
        let Held { locks, janitor, .. } = std::mem::take(&mut *lock(&self.held));
        if locks.is_empty() {
            return Vec::new();
        }
        drop(locks);
        mount_point::sweep(&self.home);
        let mut notices = Vec::new();
        for git_dir in &self.git_dirs {
            notices.extend(super::janitor::tidy_up_after(engine, git_dir).await);
        }
        janitor.into_iter().for_each(Janitor::dismiss);
        notices
    }
}

/// `docker run --volume` leaves an empty folder in a virtual machine that lacks ours, and work that
/// is done there would be lost.
async fn require_shared(folders: &[PathBuf], link: &Link) -> Result<()> {
    let listed = async { link.files().await?.list(folders).await }.await;
    for (folder, seen) in folders
        .iter()
        .zip(listed.context(|| "cannot list the workspace")?)
    {
        let Some(seen) = seen else { continue };
        let is_file = |mode: u32| mode & 0o170_000 == 0o100_000;
        // The engine makes each mount point, and those are all that such a folder has.
        let has_own = seen.iter().any(|it| it.size > 0 && is_file(it.mode));
        let is_lacking = |it: DirEntry| {
            seen.iter()
                .all(|seen| seen.name != it.file_name().as_encoded_bytes())
        };
        if !has_own
            && std::fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .any(is_lacking)
        {
            return Err(engine::Error::Unshared(folder.display().to_string()).into());
        }
    }
    Ok(())
}

fn plain_folders(area: &Area) -> Vec<PathBuf> {
    area.folders
        .iter()
        .filter(|folder| !has_dot_git(folder))
        .cloned()
        .collect()
}

fn has_dot_git(folder: &Path) -> bool {
    folder.join(".git").symlink_metadata().is_ok()
}

fn appeared(path: &Path) -> String {
    format!(
        "a repository was made in {}, and your git obeys its settings",
        path.display()
    )
}

impl Watch {
    fn lapse(&self) -> Option<String> {
        let turns = lock(&self.turns);
        // During a turn the agent may have made it, and the turn's end names it.
        let mut plain = turns
            .plain
            .iter()
            .filter(|_| turns.running == 0 && !self.is_read_only);
        let made = plain
            .find(|folder| has_dot_git(folder))
            .map(|folder| appeared(folder));
        let is_idle = turns.running == 0;
        drop(turns);
        made.or_else(|| lock(&self.guards).lapse(is_idle))
    }

    fn new_repositories(&self) -> Found {
        if self.is_read_only {
            return Found::new();
        }
        let (finder, known) = &mut *lock(&self.known);
        let before = std::mem::replace(known, finder.all(&self.area));
        known.difference(&before).cloned().collect()
    }

    fn lapse_before_turn(&self) -> Option<String> {
        self.lapse().or_else(|| {
            let is_idle = lock(&self.turns).running == 0;
            let new = is_idle
                .then(|| self.new_repositories())
                .filter(|new| !new.is_empty())?;
            new.intersection(&self.area.working_repositories())
                .next()
                .map(|(path, _)| appeared(path))
        })
    }

    fn end_turn(&self) -> Found {
        let (plain, new) = (plain_folders(&self.area), self.new_repositories());
        let mut turns = lock(&self.turns);
        *turns = Turns {
            running: turns.running.saturating_sub(1),
            plain,
        };
        new
    }

    /// Gives no grace, in which the machine could go on reading and writing.
    async fn kill(&self, link: &Link, engine: &Engine, id: &str, lapse: &str) {
        self.has_killed.store(true, Ordering::SeqCst);
        link.close_because(&format!("its machine was stopped because {lapse}"));
        if let Err(error) = engine.remove(id).await {
            tracing::warn!("{error}");
        }
    }
}
