//! Runs one cycle of a live folder: its files, and then its repositories.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::git_dirs::GitDirs;
use super::words;
use crate::base::failure::Result;
use crate::base::secret;
use crate::base::task::lock;
use crate::link::{Link, Watcher};
use crate::volumes::connection::Connection;
use crate::volumes::live_git::{GitDir, Need};
use crate::volumes::watch::FolderWatcher;
use crate::volumes::{Handle, Opening, Reach};
use crate::workspace::fs::RelPath;
use crate::workspace::history::{Side, Workspace};
use crate::workspace::ops::Sides;
use crate::workspace::ops::mirror::{self, Cycled, Mirror, Round, Shelf, Wait};
use crate::workspace::store::record;

/// A cycle that has met the person's git at work is tried again after this long.
pub const GIT_RETRY: Duration = Duration::from_millis(15);
/// With no change to their files for this long, their git is only waiting for them.
pub const GIT_PATIENCE: Duration = Duration::from_secs(1);

/// How things stand after the last cycle, for whoever talks to the person or the agent.
#[derive(Default)]
pub struct MirrorStatus {
    /// Sentences that are said once.
    pub notices: Vec<String>,
    pub waiting: BTreeMap<RelPath, Wait>,
    pub bulk: BTreeSet<RelPath>,
    pub git_limits: Vec<String>,
    pub has_lfs: bool,
    pub hook_needs: BTreeSet<Need>,
    /// The git directory of a repository that begins above the folder.
    pub outer_repository: Option<GitDir>,
}

pub struct Watchers {
    pub folder: FolderWatcher,
    /// There is none until it is needed, nor after something in the machine has ended it.
    pub volume: Option<Watcher>,
}

pub struct Syncer {
    pub mirror: Mirror,
    pub git_dirs: GitDirs,
    /// A helper's single cycle needs none.
    pub watchers: Option<Watchers>,
    pub status: Arc<Mutex<MirrorStatus>>,
    /// The person's dependency folders that would not serve a machine. With none, none goes in.
    foreign: Option<BTreeSet<RelPath>>,
    is_new: bool,
    /// Whether the last cycle was a whole one at a boundary, and left nothing to try again.
    pub is_settled: bool,
}

/// What one cycle is to do.
#[derive(Clone, Copy)]
pub struct CycleOptions {
    pub round: Round,
    /// Whether the repositories are exchanged too.
    pub has_git: bool,
}

impl MirrorStatus {
    pub fn tell(&mut self, notice: String) {
        if !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }
}

impl Syncer {
    pub fn new(
        handle: &Handle,
        status: Arc<Mutex<MirrorStatus>>,
        foreign: Option<BTreeSet<RelPath>>,
    ) -> Self {
        Self {
            mirror: Mirror::new(handle.live.paths.clone()),
            git_dirs: GitDirs::default(),
            watchers: None,
            status,
            foreign,
            is_new: true,
            is_settled: false,
        }
    }

    /// Returns false if the person's git is at work, so that it has to be tried again.
    pub fn run(
        &mut self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        connection: &Connection,
        options: CycleOptions,
    ) -> io::Result<bool> {
        let handle = connection.handle;
        self.is_settled = false;
        if std::mem::take(&mut self.is_new) {
            Mirror::forget_bulk(workspace, sides, &handle.live.former_bulk)?;
            let given = handle.live.to_give.iter().cloned();
            workspace.state.live.given.extend(given);
        }
        // Whoever has ended by now has written nothing that the cycle misses.
        let dead_turns = workspace.log().dead_turns(&workspace.stored.name)?;
        let mut gone_visitors = workspace.stored.visitors()?;
        gone_visitors.retain(|visitor| !visitor.is_running);

        let mut notices = Vec::new();
        let cycled = self.cycle(workspace, sides, connection, options, &mut notices);
        self.publish(workspace, connection, notices);
        match cycled? {
            Cycled::Done => {}
            cycled => return Ok(!matches!(cycled, Cycled::GitIsBusy)),
        }
        if options.round.is_boundary && !options.round.is_shallow {
            for number in dead_turns {
                workspace.log().close(number)?;
            }
            // What their processes had open comes out once those have ended too.
            gone_visitors.retain(|_| connection.is_helper() || !self.mirror.waits_for_processes());
            for visitor in gone_visitors {
                record::remove(&visitor.path)?;
            }
            self.is_settled = self.mirror.waiting().is_empty() && !self.git_dirs.holds_work();
        }
        Ok(true)
    }

    fn cycle(
        &mut self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        connection: &Connection,
        CycleOptions { round, has_git }: CycleOptions,
        notices: &mut Vec<String>,
    ) -> io::Result<Cycled> {
        let handle = connection.handle;
        let mut cycled = self.cycle_files(workspace, sides, connection, round)?;
        if let Cycled::Parted(paths) = &cycled {
            self.shelve(workspace, sides, connection, round, paths, notices)?;
            cycled = self.cycle_files(workspace, sides, connection, round)?;
        }
        match &cycled {
            Cycled::Done => {}
            Cycled::Paused(other) => notices.push(words::paused(other)),
            Cycled::FolderIsEmpty => notices.push(handle.describe_emptied()),
            Cycled::Parted(_) | Cycled::GitIsBusy => return Ok(Cycled::GitIsBusy),
        }
        if !matches!(cycled, Cycled::Done) || round.is_shallow {
            return Ok(cycled);
        }

        if has_git {
            let follows = self.git_dirs.has_news() || round.is_boundary;
            let due = self.find_due_git_dirs(sides, connection, round, notices)?;
            let git_dirs = &mut self.git_dirs;
            let brought = git_dirs.bring_back(connection, &due, round.is_boundary, notices)?;
            mirror::note_git_work(workspace, sides, round, brought)?;
            if follows || git_dirs.has_changed {
                git_dirs.follow(connection, round.is_boundary, notices)?;
            }
            // That may have made a git directory anew.
            self.watch_git(connection, &due)?;
            workspace.state.live.has_git_work = self.git_dirs.holds_work();
        }
        if let Some(foreign) = self.foreign.as_ref().filter(|_| round.is_boundary) {
            self.mirror.seed(workspace, sides, foreign)?;
        }
        workspace.save().map(|()| cycled)
    }

    fn cycle_files(
        &mut self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        connection: &Connection,
        round: Round,
    ) -> io::Result<Cycled> {
        let top = connection.handle.top();
        let watchers = &mut self.watchers;
        let mut watch = |side, folders: &[RelPath]| {
            let Some(watchers) = watchers.as_mut().filter(|_| !folders.is_empty()) else {
                return Ok(());
            };
            let absolute = |folder: &RelPath| top.join(folder.as_path()).components().collect();
            let paths: Vec<PathBuf> = folders.iter().map(absolute).collect();
            match (side, &mut watchers.volume) {
                (Side::Folder, _) => watchers.folder.watch_folders(&paths),
                (Side::Volume, Some(volume)) => {
                    connection.waiter.wait(volume.watch_folders(&paths))?
                }
                (Side::Volume, None) => {}
            }
            Ok(())
        };
        let cycled = self.mirror.cycle(workspace, sides, round, &mut watch)?;
        // The agent's commits take the folder's lock for themselves.
        sides.folder.unlock().map(|()| cycled)
    }

    /// Lists the machine's git directories whose work is due to come back, and watches them.
    fn find_due_git_dirs(
        &mut self,
        sides: &Sides,
        connection: &Connection,
        round: Round,
        notices: &mut Vec<String>,
    ) -> io::Result<BTreeSet<PathBuf>> {
        let persons = self.mirror.walker(Side::Folder).repositories.clone();
        let in_volume = &self.mirror.walker(Side::Volume).repositories;
        let git_dirs = &mut self.git_dirs;
        notices.extend(git_dirs.update(connection, sides.folder_info, &persons, in_volume)?);
        if let Some(watchers) = &mut self.watchers
            && (git_dirs.is_persons_touched || git_dirs.has_changed)
        {
            let repositories = git_dirs.all.values().map(|git_dir| &git_dir.repository);
            let directories = repositories.flat_map(|each| [&each.own, &each.common]);
            for directory in directories.collect::<BTreeSet<_>>() {
                watchers.folder.watch_git_directory(directory);
            }
        }
        let due = git_dirs.take_due(round.is_boundary);
        self.watch_git(connection, &due).map(|()| due)
    }

    fn watch_git(&mut self, connection: &Connection, due: &BTreeSet<PathBuf>) -> io::Result<()> {
        let watchers = self.watchers.as_mut().filter(|_| !due.is_empty());
        let Some(volume) = watchers.and_then(|watchers| watchers.volume.as_mut()) else {
            return Ok(());
        };
        let directories: Vec<_> = due.iter().cloned().collect();
        let watched = volume.watch_git_directories(&directories);
        connection.waiter.wait(watched)
    }

    /// Makes a task of the agent's changes at `paths`, and lets the person's branch replace them.
    fn shelve(
        &mut self,
        workspace: &mut Workspace,
        sides: &mut Sides,
        connection: &Connection,
        round: Round,
        paths: &[RelPath],
        notices: &mut Vec<String>,
    ) -> io::Result<()> {
        let round = Round {
            is_boundary: true,
            ..round
        };
        let due = self.find_due_git_dirs(sides, connection, round, notices)?;
        let brought = self.git_dirs.bring_back(connection, &due, true, notices)?;
        let moved = brought.refs.clone();
        mirror::note_git_work(workspace, sides, round, brought)?;
        self.git_dirs.is_persons_touched = true;
        let handle = connection.handle;
        if let Some(shelf) = Shelf::of(workspace, sides, paths, &moved)? {
            let branch = shelf.checkout.title();
            let task = connection.waiter.wait(handle.make_task_of(shelf))?;
            notices.push(task.describe_shelved(&branch));
        } else if let Some(checkout) = &workspace.state.origin.checkout {
            notices.push(words::committed_on(checkout));
        }
        self.mirror.give_up(workspace, sides, paths);
        workspace.save()
    }

    fn publish(&mut self, workspace: &Workspace, connection: &Connection, notices: Vec<String>) {
        let mut status = lock(&self.status);
        let kept = words::kept(&self.mirror.take_kept());
        for notice in notices.into_iter().chain(kept) {
            status.tell(notice);
        }
        status.waiting = self.mirror.waiting();
        status.bulk.clone_from(&workspace.state.live.bulk);
        if !std::mem::take(&mut self.git_dirs.has_changed) {
            return;
        }
        let all = || self.git_dirs.all.values();
        status.git_limits = self.git_dirs.limits.values().flatten().cloned().collect();
        status.has_lfs = all().any(|git_dir| git_dir.repository.has_lfs());
        status.hook_needs = all().flat_map(GitDir::hook_needs).collect();
        let top = connection.handle.top();
        let outer = all().find(|git_dir| !git_dir.repository.top.starts_with(top));
        status.outer_repository = outer.cloned();
    }
}

impl Handle {
    /// Runs one cycle, through this link or else a helper. Returns as [`Syncer::run`] does.
    pub(super) async fn run_cycle(
        &self,
        syncer: &Arc<tokio::sync::Mutex<Syncer>>,
        link: Option<&Link>,
        options: CycleOptions,
    ) -> Result<bool> {
        let mut syncer = syncer.clone().lock_owned().await;
        let reach = Reach::through(link);
        let cycled = self.run_connected("mirror", reach, move |workspace, sides, connection| {
            syncer.run(workspace, sides, connection, options)
        });
        cycled.await
    }

    /// Lets all that is pending cross, with no machine of an agent's.
    pub(super) async fn mirror_by_helper(&self, syncer: Syncer) -> Result<()> {
        let syncer = Arc::new(tokio::sync::Mutex::new(syncer));
        let began = Instant::now();
        loop {
            let round = Round {
                is_boundary: true,
                is_impatient: began.elapsed() > GIT_PATIENCE,
                ..Round::default()
            };
            let options = CycleOptions {
                round,
                has_git: true,
            };
            if self.run_cycle(&syncer, None, options).await? {
                return Ok(());
            }
            tokio::time::sleep(GIT_RETRY).await;
            let mirror = &mut syncer.lock().await.mirror;
            mirror.walker(Side::Folder).touch_tree(&RelPath::default());
        }
    }

    /// Delivers what a live workspace holds, and warns of what the person has to know.
    pub(in crate::volumes) async fn deliver(&self) -> Result<()> {
        let handle = self.clone().with_mounts(Vec::new()).await?;
        let status = Arc::<Mutex<MirrorStatus>>::default();
        let syncer = Syncer::new(&handle, status.clone(), None);
        let delivered = handle.mirror_by_helper(syncer).await;
        for notice in &lock(&status).notices {
            tracing::warn!("{notice}");
        }
        delivered
    }

    async fn make_task_of(&self, shelf: Shelf) -> Result<Self> {
        let name = format!("left-{}", secret::random_hex::<2>());
        let folder = self.top().to_string_lossy();
        let agent = self.agent()?;
        let opening = Opening::begin(self.engine()?, self.home(), &agent, &folder, Some(&name));
        let opening = opening.await?;
        let task = opening.held.clone();
        opening.finish(None).await?;
        let taken = task.run("make", Reach::Writing, move |workspace, sides| {
            mirror::take_shelf(workspace, sides, &shelf)
        });
        taken.await.map(|()| task.released())
    }
}
