//! `tasks`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde_json::json;

use super::output;
use super::place::resolve;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::sandbox::engine::Engine;
use crate::sandbox::folders::Task;
use crate::sandbox::workspace::copy::CopyStore;
use crate::sandbox::workspace::snapshots::{Entry, LiveFolder, Log, Stored};
use crate::session::detached::{Detached, Order};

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
    log: Option<Log>,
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
                    .map(|it| humantime::format_rfc3339_seconds(it).to_string());
                json!({
                    "name": name, "agent": agent, "folder": folder, "state": found.state(), "files": found.files,
                    "lastActivity": time, "prompt": found.last_turn().map(|turn| turn.prompt),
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
    for store in CopyStore::all(&Engine::connect(home).await?, home).await? {
        if is_wanted(store.folder())
            && let Some((log, files)) = store.glance().await?
        {
            let found = Found {
                log: Some(log),
                files,
                run: None,
            };
            tasks
                .entry(key(store.folder(), store.record(), store.task()))
                .or_insert(found);
        }
    }
    let live = LiveFolder::all(home);
    for (run, order) in Detached::all(home)
        .into_iter()
        .filter(|(_, it)| is_wanted(Path::new(&it.folder)))
    {
        let found = tasks
            .entry(key(
                Path::new(&order.folder),
                &order.agent,
                order.task.as_deref(),
            ))
            .or_default();
        if found.log.is_none() && order.task.is_none() {
            found.log = live
                .iter()
                .find(|it| it.agent == order.agent && it.folder == order.folder)
                .map(Stored::log);
            found.files = found
                .log
                .as_ref()
                .zip(found.last_turn())
                .map_or(0, |(log, it)| log.changed(it.turn).len());
        }
        found.run = Some((run, order));
    }
    Ok(tasks)
}

impl Found {
    fn last_turn(&self) -> Option<Entry> {
        self.log
            .as_ref()?
            .entries()
            .rfind(|entry| entry.undoes.is_none())
    }

    fn state(&self) -> &'static str {
        if let Some((run, _)) = self.run.as_ref().filter(|(run, _)| run.is_running()) {
            return if run.question().is_some() {
                "waiting"
            } else {
                "running"
            };
        } else if self.log.as_ref().is_some_and(|log| log.running().is_some()) {
            return "running";
        }
        let turn = self
            .last_turn()
            .map(|it| (it.started_at, it.stop_reason.as_deref() == Some("end_turn")));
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
        let entry = self.log.as_ref().and_then(|log| log.entries().next_back());
        let turn = entry
            .and_then(|it| humantime::parse_rfc3339(&it.ended_at.unwrap_or(it.started_at)).ok());
        turn.max(self.run.as_ref().and_then(|(run, _)| run.last_output()))
    }
}
