//! `tasks`

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::json;

use super::output;
use super::place::resolve;
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::sandbox::engine::Engine;
use crate::sandbox::folders::Task;
use crate::sandbox::workspaces;
use crate::session::Summary;
use crate::session::detached::{Detached, Order};
use crate::workspace::history::{History, Operation, OperationKind, StoredWorkspace};

#[derive(clap::Args)]
pub struct Args {
    /// Those of every folder, and not only of the current one
    #[arg(long)]
    all: bool,
    #[arg(long)]
    json: bool,
}

/// A copy, a detached run, or both.
#[derive(Default)]
struct Found {
    /// The workspace's operations, the oldest first.
    operations: Vec<Operation>,
    is_in_turn: bool,
    files: usize,
    run: Option<(Detached, Order)>,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let here = resolve(Path::new("."))?;
        let mut tasks = find(home, |folder| self.all || here.starts_with(folder))
            .await?
            .into_iter();
        if self.json {
            let describe = |((folder, agent, name), found): (Key, Found)| {
                let time = found
                    .last_activity()
                    .map(|time| humantime::format_rfc3339_seconds(time).to_string());
                json!({
                    "name": name,
                    "agent": agent,
                    "folder": folder,
                    "state": found.state(),
                    "files": found.files,
                    "lastActivity": time,
                    "prompt": found.last_turn().map(|turn| &turn.prompt),
                })
            };
            output::print_json(&tasks.map(describe).collect::<Vec<_>>());
        } else if tasks.len() == 0 {
            output::note(if self.all {
                "no tasks"
            } else {
                "no tasks here; --all lists those of other folders"
            });
        } else {
            let rows = tasks.by_ref().map(|((folder, agent, name), found)| {
                let age = found.last_activity().and_then(|time| time.elapsed().ok());
                let age = age.map_or("-".into(), |age| {
                    format!("{:#} ago", indicatif::HumanDuration(age))
                });
                [
                    name,
                    agent,
                    found.state().into(),
                    found.files.to_string(),
                    age,
                    folder.display().to_string(),
                ]
            });
            output::print_table(
                ["NAME", "AGENT", "STATE", "FILES", "ACTIVE", "FOLDER"],
                rows,
            );
        }
        Ok(())
    }
}

/// The folder, the agent and the name.
type Key = (PathBuf, String, String);

async fn find(home: &Home, is_wanted: impl Fn(&Path) -> bool) -> Result<BTreeMap<Key, Found>> {
    let key = |folder: &Path, agent: &str, task: Option<&str>| {
        (
            folder.to_owned(),
            agent.to_owned(),
            task.unwrap_or(Task::DEFAULT).to_owned(),
        )
    };
    let mut tasks = BTreeMap::<_, Found>::new();
    let mut logs = HashMap::new();
    let cannot = || "cannot read the histories";
    for copy in workspaces::copies(&Engine::connect(home).await?, home, None).await? {
        if copy.is_active() && is_wanted(copy.top()) {
            let mut found = Found::of(&copy.stored, &mut logs).context(cannot)?;
            found.files = copy.stored.read_state().map_or(0, |state| state.unapplied);
            tasks
                .entry(key(copy.top(), copy.record(), copy.task()))
                .or_insert(found);
        }
    }
    let histories = History::all(home, None).context(cannot)?;
    for (run, order) in Detached::all(home) {
        let folder = Path::new(&order.folder);
        if !is_wanted(folder) {
            continue;
        }
        let key = key(folder, &order.agent, order.task.as_deref());
        let history = histories
            .iter()
            .find(|history| history.top() == folder && !history.is_stray());
        let history = history.filter(|_| order.task.is_none() && !tasks.contains_key(&key));
        let stored = history.map(History::workspaces).transpose();
        let stored = stored.context(cannot)?.into_iter().flatten();
        let own = stored.filter(|stored| stored.about.is_live && stored.about.agent == order.agent);
        if let Some(live) = own.min_by_key(StoredWorkspace::idle_time) {
            let mut found = Found::of(&live, &mut logs).context(cannot)?;
            let last = found
                .last_turn()
                .cloned()
                .map(|turn| Summary::of(turn, &live.history.log()));
            found.files = last.map_or(0, |summary| summary.files.len());
            tasks.insert(key.clone(), found);
        }
        tasks.entry(key).or_default().run = Some((run, order));
    }
    Ok(tasks)
}

impl Found {
    /// `logs` has the operations of each history that has been read, by its id.
    fn of(
        stored: &StoredWorkspace,
        logs: &mut HashMap<String, Vec<Operation>>,
    ) -> io::Result<Self> {
        let log = stored.history.log();
        let all = match logs.entry(stored.history.id()) {
            Entry::Occupied(read) => read.into_mut(),
            Entry::Vacant(unread) => unread.insert(log.operations()?),
        };
        let own = all
            .iter()
            .filter(|operation| operation.workspace == stored.name);
        let is_in_turn = log.running(&stored.name).is_some();
        Ok(Self {
            operations: own.cloned().collect(),
            is_in_turn,
            ..Self::default()
        })
    }

    fn last_turn(&self) -> Option<&Operation> {
        self.operations
            .iter()
            .rfind(|operation| operation.kind == OperationKind::Turn)
    }

    fn state(&self) -> &'static str {
        if let Some((run, _)) = self.run.as_ref().filter(|(run, _)| run.is_running()) {
            return if run.question().is_some() {
                "waiting"
            } else {
                "running"
            };
        } else if self.is_in_turn {
            return "running";
        }
        let turn = self.last_turn().map(|turn| {
            (
                turn.started_at.clone(),
                turn.stop_reason.as_deref() == Some("end_turn"),
            )
        });
        let run = self.run.as_ref().map(|(run, order)| match run.end() {
            Some(end) => (end.ended_at, end.exit_code == 0),
            None => (order.started_at.clone(), false),
        });
        if turn.max(run).is_none_or(|(_, has_finished)| has_finished) {
            "done"
        } else {
            "failed"
        }
    }

    fn last_activity(&self) -> Option<SystemTime> {
        let turn = self.operations.last().and_then(Operation::time);
        turn.max(self.run.as_ref().and_then(|(run, _)| run.last_output()))
    }
}
