//! Decides when a live folder's cycles run: soon after a change, and at once for a barrier.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::Instant;

use super::syncer::{CycleOptions, GIT_PATIENCE, GIT_RETRY, Syncer, Watchers};
use super::words;
use crate::base::failure::{Context, Failure, Result};
use crate::base::task::{self, Task, lock};
use crate::link::{Link, Report};
use crate::volumes::watch::FolderWatcher;
use crate::volumes::{Handle, Reach};
use crate::workspace::fs::RelPath;
use crate::workspace::history::Side;
use crate::workspace::ops::mirror::{self, Round};
use crate::workspace::store::Overlay;

/// An editor's save is several events, which have all come after this long.
const GATHER: Duration = Duration::from_millis(3);
/// While changes keep coming, a cycle waits for a pause, but no longer than this.
const MAX_DELAY: Duration = Duration::from_millis(300);
/// The agent's git has finished a command, such as a rebase, once it is quiet for this long.
const GIT_QUIET: Duration = Duration::from_millis(250);
/// A side that lacks watches is scanned this often, but for no more than a tenth of the time.
const POLL: Duration = Duration::from_secs(2);
/// A barrier waits this long for the person's git, whatever that does.
const MAX_GIT_WAIT: Duration = Duration::from_mins(1);
/// A barrier gives up on a file that is saved again each time that it is about to be written.
const MAX_CYCLES: usize = 4;
/// A folder of up to this many files is brought up to date whole before its agent starts.
const SMALL_FOLDER: usize = 5000;
/// The rest of a larger one leaves the processors to the agent's start for this long.
const AGENT_START: Duration = Duration::from_secs(1);

/// Waits until all that is pending in one live folder has crossed.
#[derive(Clone)]
pub struct Barrier(mpsc::UnboundedSender<Request>);

enum Request {
    Pass(Round, oneshot::Sender<Result<()>>),
    /// The editor is to read this file for the agent, or to write it.
    Lend(RelPath, Access, oneshot::Sender<bool>),
    /// The editor has written this file.
    TakeBack(RelPath, oneshot::Sender<()>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub struct Driver {
    handle: Handle,
    link: Link,
    syncer: Arc<Mutex<Syncer>>,
    /// When the oldest change that has not crossed was heard of.
    first_event: Option<Instant>,
    /// When the next cycle runs by itself.
    due: Option<Instant>,
    /// No cycle runs by itself before this, so that a busy build keeps half of the time.
    rested: Instant,
    folder_changed: Instant,
    agents_git_changed: Instant,
    /// The sides on which the system has refused a watch.
    unwatched: Vec<Side>,
    /// The files that the editor is writing for the agent, as they were before.
    lent: Overlay,
}

impl Barrier {
    /// Waits until all that is pending has crossed. A failure is told to the person with the next
    /// notices.
    pub async fn wait(&self) {
        let _ = self.pass(Round::default()).await;
    }

    pub(super) async fn pass(&self, round: Round) -> Result<()> {
        let answer = self.ask(|answer| Request::Pass(round, answer)).await;
        answer.unwrap_or_else(|| Err(Failure::new("the machine has ended")))
    }

    /// Lets all that is pending cross, and says whether the editor may have this file for the
    /// agent. What it writes then counts as the agent's, until [`Barrier::take_back`].
    pub async fn lend(&self, path: RelPath, access: Access) -> bool {
        let answer = self.ask(|answer| Request::Lend(path, access, answer)).await;
        answer.unwrap_or(false)
    }

    /// Waits until what the editor has written is in the workspace.
    pub async fn take_back(&self, path: RelPath) {
        self.ask(|answer| Request::TakeBack(path, answer)).await;
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Option<T> {
        let (sender, answer) = oneshot::channel();
        self.0.send(request(sender)).ok()?;
        answer.await.ok()
    }
}

impl Driver {
    pub fn new(handle: Handle, link: Link, mut syncer: Syncer) -> Self {
        syncer.watchers = Some(Watchers {
            folder: FolderWatcher::new(handle.top()),
            volume: None,
        });
        let now = Instant::now();
        Self {
            handle,
            link,
            syncer: Arc::new(syncer.into()),
            first_event: None,
            due: None,
            rested: now,
            folder_changed: now,
            agents_git_changed: now,
            unwatched: Vec::new(),
            lent: Overlay::new(),
        }
    }

    /// Brings in what an agent reads as it starts, through the handle `first`, and then goes on by
    /// itself. The rest of a large folder follows before any prompt.
    pub async fn start(mut self, first: Handle) -> Result<(Barrier, Task)> {
        let state = first.stored.read_state();
        let round = Round {
            is_boundary: true,
            is_shallow: state.is_ok_and(|state| state.is_larger_than(SMALL_FOLDER)),
            ..Round::default()
        };
        let lasting = std::mem::replace(&mut self.handle, first);
        self.pass(round).await?;
        self.handle = lasting;
        let (sender, requests) = mpsc::unbounded_channel();
        Ok((Barrier(sender), task::spawn(self.drive(requests))))
    }

    async fn drive(mut self, mut requests: mpsc::UnboundedReceiver<Request>) {
        loop {
            let due = self.due.map(|due| due.max(self.rested));
            let syncer = self.syncer.clone();
            tokio::select! {
                biased;
                request = requests.recv() => match request {
                    Some(request) => self.answer(request).await,
                    None => return,
                },
                () = sleep_until(due) => self.run_by_itself().await,
                () = changed(&syncer) => {
                    let read = self.read_events().await;
                    self.tell_failure(&read);
                    self.schedule().await;
                }
            }
        }
    }

    async fn answer(&mut self, request: Request) {
        match request {
            Request::Pass(round, answer) => {
                let passed = self.pass(round).await;
                if !round.is_boundary {
                    self.tell_failure(&passed);
                }
                drop(answer.send(passed));
            }
            Request::Lend(path, access, answer) => {
                let lent = self.lend(path, access).await;
                self.tell_failure(&lent);
                let _ = answer.send(lent.unwrap_or(false));
            }
            Request::TakeBack(path, answer) => {
                let taken = self.take_back(path).await;
                self.tell_failure(&taken);
                let _ = answer.send(());
            }
        }
    }

    /// Passes a barrier that has a change to this file of the person's, however late its event is.
    async fn pass_at(&mut self, path: &RelPath) -> Result<()> {
        let mut syncer = self.syncer.lock().await;
        syncer.mirror.walker(Side::Folder).touch(&path.parent());
        drop(syncer);
        self.pass(Round::default()).await
    }

    async fn lend(&mut self, path: RelPath, access: Access) -> Result<bool> {
        self.pass_at(&path).await?;
        let syncer = self.syncer.clone().lock_owned().await;
        let reach = Reach::Through(self.link.clone());
        let asked = path.clone();
        let found = self.handle.run("mirror", reach, move |workspace, sides| {
            let crosses = syncer
                .mirror
                .crosses(&asked, workspace, sides.folder_info)?;
            Ok(crosses.then(|| workspace.in_folder(&asked)))
        });
        let version = found.await?;
        if access == Access::Write {
            self.lent.extend(version.map(|version| (path, version)));
        }
        Ok(version.is_some())
    }

    async fn take_back(&mut self, path: RelPath) -> Result<()> {
        let before = self.lent.remove(&path);
        self.pass_at(&path).await?;
        let Some(before) = before else { return Ok(()) };
        let reach = Reach::Through(self.link.clone());
        let noted = self.handle.run("mirror", reach, move |workspace, _| {
            mirror::note_editors_write(workspace, &path, before)
        });
        noted.await
    }

    /// Runs cycles until all that was pending has crossed.
    async fn pass(&mut self, mut round: Round) -> Result<()> {
        let began = Instant::now();
        let mut cycles = 0;
        loop {
            self.read_events().await?;
            self.touch_unwatched(round.is_boundary).await;
            let syncer = self.syncer.lock().await;
            let has_news = syncer.mirror.has_news() || syncer.git_dirs.has_news();
            // A turn in which nothing has happened ends as it began.
            let ends_idle_turn = round.own_turn.is_some() && syncer.is_settled;
            drop(syncer);
            if !has_news && (!round.is_boundary || ends_idle_turn) {
                return Ok(());
            }
            let quiet_time = self.folder_changed.max(began).elapsed();
            round.is_impatient = quiet_time > GIT_PATIENCE || began.elapsed() > MAX_GIT_WAIT;
            if !self.cycle(round, true).await? {
                tokio::time::sleep(GIT_RETRY).await;
                continue;
            }
            // A file that was saved just as it was to be replaced is merged again.
            cycles += 1;
            let has_lost_race = self.syncer.lock().await.mirror.has_lost_race();
            if !has_lost_race || cycles == MAX_CYCLES {
                return Ok(());
            }
        }
    }

    async fn run_by_itself(&mut self) {
        let began = Instant::now();
        self.due = Some(began + POLL);
        let cycled = async {
            self.read_events().await?;
            self.touch_unwatched(false).await;
            let round = Round {
                is_impatient: self.folder_changed.elapsed() > GIT_PATIENCE,
                ..Round::default()
            };
            let has_git = self.agents_git_changed.elapsed() >= GIT_QUIET;
            self.cycle(round, has_git).await
        };
        let cycled = cycled.await;
        self.tell_failure(&cycled);
        let took = began.elapsed();
        self.rested = Instant::now() + if cycled.is_ok() { took } else { POLL };
        if !self.unwatched.is_empty() {
            self.rested = self.rested.max(began + took * 10);
        }
    }

    /// Returns false if the person's git was at work.
    async fn cycle(&mut self, round: Round, has_git: bool) -> Result<bool> {
        self.first_event = None;
        // This holds if the cycle fails.
        self.due = Some(Instant::now() + POLL);
        let options = CycleOptions { round, has_git };
        let cycled = self
            .handle
            .run_cycle(&self.syncer, Some(&self.link), options);
        let has_run = cycled.await?;

        let now = Instant::now();
        let syncer = self.syncer.lock().await;
        let soonest = [
            (!has_run).then(|| now + GIT_RETRY),
            round.is_shallow.then(|| now + AGENT_START),
            (!has_git && syncer.git_dirs.has_news()).then(|| self.agents_git_changed + GIT_QUIET),
            (!self.unwatched.is_empty()).then(|| now + POLL),
        ];
        self.due = soonest.into_iter().flatten().min();
        Ok(has_run)
    }

    async fn schedule(&mut self) {
        let now = Instant::now();
        let syncer = self.syncer.lock().await;
        if syncer.mirror.has_news() || syncer.git_dirs.is_persons_touched {
            let first = *self.first_event.get_or_insert(now);
            // The first edit crosses at once. Only a flood has to pause.
            let pause = (now - first).min(MAX_DELAY / 10);
            self.due = Some((now + pause).min(first + MAX_DELAY));
        } else if syncer.git_dirs.has_news() {
            self.due = Some(self.agents_git_changed + GIT_QUIET);
        }
    }

    /// Takes both sides' reports.
    async fn read_events(&mut self) -> Result<()> {
        let syncer = self.syncer.clone();
        let syncer = &mut *syncer.lock().await;
        let Some(watchers) = &mut syncer.watchers else {
            return Ok(());
        };
        let of_folder = watchers.folder.take_report();
        let of_volume = report_of_volume(watchers, &self.link).await;
        self.note(syncer, Side::Folder, of_folder);
        let of_volume = of_volume.context(|| format!("cannot watch {}", self.handle.title()))?;
        self.note(syncer, Side::Volume, of_volume);
        Ok(())
    }

    fn note(&mut self, syncer: &mut Syncer, side: Side, report: Report) {
        let top = self.handle.top();
        let inside = |path: &Path| {
            let is_top = (path == top).then(RelPath::default);
            is_top.or_else(|| RelPath::below(top, path))
        };
        let walker = syncer.mirror.walker(side);
        for folder in report.folders.iter().filter_map(|path| inside(path)) {
            walker.touch(&folder);
        }
        for tree in report.trees.iter().filter_map(|path| inside(path)) {
            walker.touch_tree(&tree);
        }
        if report.has_gap {
            touch_all(syncer, side);
        }
        if report.lacks_watches && !self.unwatched.contains(&side) {
            self.unwatched.push(side);
            self.due.get_or_insert_with(Instant::now);
            lock(&syncer.status).tell(words::lacks_watches(side));
        }
        let has_git = !report.git_directories.is_empty();
        if has_git {
            syncer.mirror.walker(side).touch_index();
        }
        if side == Side::Volume && has_git {
            self.agents_git_changed = Instant::now();
            syncer.git_dirs.touched.extend(report.git_directories);
        } else if side == Side::Folder {
            syncer.git_dirs.is_persons_touched |= has_git;
            if report.has_gap || !report.folders.is_empty() {
                self.folder_changed = Instant::now();
            }
        }
    }

    /// Takes a side for changed if its reports may lack something.
    async fn touch_unwatched(&mut self, is_boundary: bool) {
        let syncer = &mut *self.syncer.lock().await;
        let is_exact = |watchers: &Watchers| watchers.folder.is_exact();
        if is_boundary && !syncer.watchers.as_ref().is_some_and(is_exact) {
            touch_all(syncer, Side::Folder);
        }
        for side in &self.unwatched {
            touch_all(syncer, *side);
        }
    }

    fn tell_failure<T>(&self, outcome: &Result<T>) {
        if let (Err(failure), Ok(syncer)) = (outcome, self.syncer.try_lock()) {
            lock(&syncer.status).tell(words::failed(failure));
        }
    }
}

fn touch_all(syncer: &mut Syncer, side: Side) {
    syncer.mirror.walker(side).touch_tree(&RelPath::default());
    let git_dirs = &mut syncer.git_dirs;
    if side == Side::Folder {
        git_dirs.is_persons_touched = true;
    } else {
        let directories = git_dirs
            .all
            .values()
            .map(|git_dir| git_dir.directory.clone());
        git_dirs.touched.extend(directories);
    }
}

/// Starts a watcher if there is none, or if something in the machine has ended the last.
async fn report_of_volume(watchers: &mut Watchers, link: &Link) -> std::io::Result<Report> {
    if let Some(volume) = &mut watchers.volume {
        match volume.take_report().await {
            Ok(report) => return Ok(report),
            Err(error) => tracing::debug!("the workspace's watcher has ended: {error}"),
        }
    }
    watchers.volume = None;
    watchers.volume = Some(link.watcher().await?);
    Ok(Report {
        has_gap: true,
        ..Report::default()
    })
}

/// Waits until either side has something to report.
async fn changed(syncer: &Mutex<Syncer>) {
    let mut syncer = syncer.lock().await;
    let Some(Watchers { folder, volume }) = &mut syncer.watchers else {
        return std::future::pending().await;
    };
    match volume {
        Some(volume) => tokio::select! {
            () = folder.changed() => {}
            () = volume.changed() => {}
        },
        None => folder.changed().await,
    }
    tokio::time::sleep(GATHER).await;
}

async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time).await,
        None => std::future::pending().await,
    }
}
