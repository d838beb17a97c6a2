//! The tasks of some folders, and how each went.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fmt, io};

use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::engine::Engine;
use crate::folders::Task;
use crate::session::Summary;
use crate::session::detached::{Detached, RunInfo};
use crate::volumes::{self, Handle};
use crate::workspace::history::{EXITS_BY_SIGNAL, Operation, OperationKind, StoredWorkspace};

/// How a task stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TaskState {
    Running,
    /// A detached run has a question.
    Waiting,
    Done,
    /// All of its work is in the person's folder.
    Applied,
    Cancelled,
    Failed,
}

/// What is known of one task, from its copy, its detached run, or both.
pub struct TaskInfo {
    pub folder: PathBuf,
    pub agent: String,
    pub name: String,
    pub state: TaskState,
    /// How many changes have not been applied.
    pub files: usize,
    pub last_turn: Option<Operation>,
    pub last_activity: Option<SystemTime>,
    /// Its copy. A run in a live folder has none.
    pub copy: Option<Handle>,
}

/// A task's folder, agent and name.
pub type TaskKey = (PathBuf, String, String);

/// How many lines some changes add and remove.
#[derive(Clone, Copy, Default)]
pub struct LineCounts {
    pub added: usize,
    pub removed: usize,
}

/// The operations of each history that has been read, by its id.
type Logs = HashMap<String, Vec<Operation>>;

impl fmt::Display for TaskState {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl TaskState {
    pub fn is_at_work(self) -> bool {
        matches!(self, Self::Running | Self::Waiting)
    }
}

/// Lists the tasks in each folder that `is_wanted`, in the order of their keys.
pub async fn find(home: &Home, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<TaskInfo>> {
    let copies = volumes::copies(&Engine::connect(home).await?, home, None).await?;
    list(home, copies, is_wanted).context(|| "cannot read the histories")
}

fn list(
    home: &Home,
    copies: Vec<Handle>,
    is_wanted: impl Fn(&Path) -> bool,
) -> io::Result<Vec<TaskInfo>> {
    let mut tasks = BTreeMap::new();
    let mut logs = Logs::new();
    for copy in copies
        .into_iter()
        .filter(|copy| copy.is_active() && is_wanted(copy.top()))
    {
        let mut task = TaskInfo::new(copy.top(), copy.record(), copy.task());
        task.files = copy.stored.read_state().map_or(0, |state| state.unapplied);
        task.read_log(&copy.stored, &mut logs)?;
        task.copy = Some(copy);
        tasks.entry(task.key()).or_insert(task);
    }

    for (run, info) in Detached::all(home) {
        let folder = Path::new(&info.folder);
        if !is_wanted(folder) {
            continue;
        }
        let fresh = TaskInfo::new(folder, &info.launch.agent, info.task.as_deref());
        let task = tasks.entry(fresh.key()).or_insert(fresh);
        if task.copy.is_none()
            && info.task.is_none()
            && let Some(live) = StoredWorkspace::find(home, folder, &info.launch.agent, None, true)?
        {
            task.read_log(&live, &mut logs)?;
            let last = task
                .last_turn
                .clone()
                .map(|turn| Summary::of(turn, &live.history.log()));
            task.files = last.map_or(0, |summary| summary.files.len());
        }
        task.read_run(&run, &info);
    }
    Ok(tasks.into_values().collect())
}

impl TaskInfo {
    fn new(folder: &Path, agent: &str, task: Option<&str>) -> Self {
        Self {
            folder: folder.to_owned(),
            agent: agent.to_owned(),
            name: task.unwrap_or(Task::DEFAULT).to_owned(),
            state: TaskState::Done,
            files: 0,
            last_turn: None,
            last_activity: None,
            copy: None,
        }
    }

    pub fn key(&self) -> TaskKey {
        (self.folder.clone(), self.agent.clone(), self.name.clone())
    }

    /// Returns the words that name it in a command.
    pub fn arguments(&self) -> String {
        Task::arguments(
            &self.agent,
            Some(&*self.name).filter(|name| *name != Task::DEFAULT),
        )
    }

    /// Takes its state from its workspace's operations.
    fn read_log(&mut self, stored: &StoredWorkspace, logs: &mut Logs) -> io::Result<()> {
        let log = stored.history.log();
        let id = stored.history.id();
        if !logs.contains_key(&id) {
            logs.insert(id.clone(), log.operations()?);
        }
        let latest_first = || {
            logs[&id]
                .iter()
                .rev()
                .filter(|own| own.workspace == stored.name)
        };
        self.last_activity = latest_first().next().and_then(Operation::time);
        self.last_turn = latest_first()
            .find(|own| own.kind == OperationKind::Turn)
            .cloned();

        let has_applied = || {
            let last_change = latest_first().find(|own| log.has_effects(own.number));
            let last_change = last_change.filter(|own| own.kind != OperationKind::Undo);
            let effects = last_change.and_then(|own| log.effects(own.number).ok());
            effects.is_some_and(|effects| effects.applications().next().is_some())
        };
        self.state = match &self.last_turn {
            _ if log.running(&stored.name).is_some() => TaskState::Running,
            _ if self.files == 0 && !stored.about.is_live && has_applied() => TaskState::Applied,
            Some(turn) if turn.is_cancelled() => TaskState::Cancelled,
            Some(turn) if !turn.has_finished() => TaskState::Failed,
            _ => TaskState::Done,
        };
        Ok(())
    }

    /// Takes what its detached run knows better.
    fn read_run(&mut self, run: &Detached, info: &RunInfo) {
        self.last_activity = self.last_activity.max(run.last_output());
        let has_no_turn = self
            .last_turn
            .as_ref()
            .is_none_or(|turn| turn.started_at < info.started_at);
        if run.is_running() {
            self.state = if run.question().is_some() {
                TaskState::Waiting
            } else {
                TaskState::Running
            };
        } else if has_no_turn && self.state != TaskState::Running {
            self.state = match run.end().map(|end| end.exit_code) {
                Some(0) => TaskState::Done,
                Some(code) if EXITS_BY_SIGNAL.contains(&code) => TaskState::Cancelled,
                _ => TaskState::Failed,
            };
        }
    }

    pub fn prompt(&self) -> &str {
        self.last_turn.as_ref().map_or("", |turn| &turn.prompt)
    }

    /// Returns the cause of its failure, or else its answer.
    pub fn outcome(&self) -> &str {
        let Some(turn) = &self.last_turn else {
            return "";
        };
        match &turn.activity.error {
            Some(cause) if self.state == TaskState::Failed => cause,
            _ => &turn.activity.answer,
        }
    }

    /// Counts the lines that its unapplied changes add and remove, as the runner last saw them.
    pub async fn lines(&self) -> Option<LineCounts> {
        let copy = self.copy.as_ref()?;
        if self.files == 0 || copy.is_stray() {
            return None;
        }
        // A turn's sync may have the lock, and a list must not wait for that.
        if self.state.is_at_work() {
            return None;
        }

        let changes = Box::pin(copy.changes_as_seen()).await.ok()?;
        let mut counts = LineCounts::default();
        for change in changes.shown() {
            let patch = changes.patch(change);
            counts.added += patch.additions;
            counts.removed += patch.deletions;
        }
        Some(counts)
    }
}
