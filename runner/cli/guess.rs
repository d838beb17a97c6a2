//! Finds the agent and the task that a command means, from as little as the person has typed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::output;
use super::place::{Place, resolve_or_current};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::config::record::Catalog;
use crate::folders::Task;
use crate::session::detached::Detached;
use crate::workspace::history::{History, Status};

#[derive(Clone, clap::Args)]
pub struct TargetArgs {
    /// A task or an agent [default: the one that has worked here]
    #[arg(value_name = "NAME")]
    pub name: Option<String>,
    /// The folder that it worked in, or one inside it [default: the current one]
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
    /// One of the agent's tasks there
    #[arg(long, value_name = "TASK")]
    task: Option<Task>,
}

/// What a command is about. Where only one workspace has that, it is the one that is meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Changes,
    RunningTurn,
    /// Nothing makes one workspace likelier than another.
    Workspace,
    /// Any workspace's past, even if it has been discarded.
    History,
}

/// An agent, and its task.
type AgentAndTask = (String, Option<String>);

#[derive(Default)]
struct Names {
    agents: BTreeSet<String>,
    tasks: BTreeSet<String>,
}

impl TargetArgs {
    /// Returns the agent and task that are meant. If several could be, the person is asked.
    pub fn place(&self, home: &Home, wanted: Wanted) -> Result<Place> {
        let mut task_name = self
            .task
            .as_ref()
            .map(|task| task.name().unwrap_or(Task::DEFAULT));
        if let Some(name) = &self.name {
            let mut agents = Catalog::open(home)?.ids()?;
            if agents.contains(name) || self.task.is_some() {
                return Ok(self.named(name.clone(), self.task.clone()));
            }
            let worked = self.worked_here(home)?;
            if !worked.tasks.contains(name) {
                // Work outlives its agent's record.
                agents.extend(worked.agents);
                refuse_mistyped_task(name, &worked.tasks, &agents)?;
                return Ok(self.named(name.clone(), None));
            }
            task_name = Some(name);
        }

        let mut found = self.candidates(home, wanted)?;
        if let Some(name) = task_name {
            found.retain(|(_, task), _| task.as_deref().unwrap_or(Task::DEFAULT) == name);
        }
        if found.values().any(|is_likely| *is_likely) {
            found.retain(|_, is_likely| *is_likely);
        }

        // An agent's log has all of its tasks.
        let is_whole_log = wanted == Wanted::History && task_name.is_none();
        let names = found.into_keys().map(|(agent, task)| {
            if is_whole_log {
                (agent, None)
            } else {
                (agent, task)
            }
        });
        let (agent, task) = choose(names.collect(), &self.here()?)?;
        let task = task
            .and_then(|task| task.parse().ok())
            .or(self.task.clone());
        Ok(self.named(agent, task))
    }

    /// Takes the name away if it is a path, for a command that takes those after it.
    pub fn take_path(&mut self, home: &Home) -> Result<Option<PathBuf>> {
        let Some(name) = &self.name else {
            return Ok(None);
        };
        let catalog = Catalog::open(home)?;
        let agents = catalog.ids()?;
        let is_name = agents.contains(name)
            || self.task.is_none() && self.worked_here(home)?.tasks.contains(name);
        let is_typo = text::nearest(name, agents.iter().map(String::as_str)).is_some();
        let is_path = name.contains(['/', '.']) || self.here()?.join(name).exists() || !is_typo;
        if is_path && !is_name {
            Ok(self.name.take().map(PathBuf::from))
        } else {
            Ok(None)
        }
    }

    /// Returns the names in the past of the folder and of those above it.
    fn worked_here(&self, home: &Home) -> Result<Names> {
        let mut names = Names::default();
        for (agent, task) in self.candidates(home, Wanted::History)?.into_keys() {
            let task = task.unwrap_or_else(|| Task::DEFAULT.into());
            names.agents.insert(agent);
            names.tasks.insert(task);
        }
        Ok(names)
    }

    pub fn here(&self) -> Result<PathBuf> {
        resolve_or_current(self.folder.as_deref())
    }

    fn named(&self, agent: String, task: Option<Task>) -> Place {
        Place {
            agent,
            folder: self.folder.clone(),
            task,
        }
    }

    /// Lists the workspaces and runs at or above the folder, and whether each has what is wanted.
    fn candidates(&self, home: &Home, wanted: Wanted) -> Result<BTreeMap<AgentAndTask, bool>> {
        let here = self.here()?;
        let mut found = BTreeMap::new();
        let mut read = || {
            let mut histories = History::all(home, Some(&here))?;
            histories.retain(|history| here.starts_with(history.top()) && !history.is_stray());
            for history in histories {
                for stored in history.workspaces()? {
                    let is_active = stored.about.status == Status::Active;
                    let is_likely = wanted == Wanted::Changes
                        && stored.read_state().is_ok_and(|state| state.unapplied > 0);
                    if is_active || wanted == Wanted::History {
                        let name = (stored.about.agent, stored.about.task);
                        *found.entry(name).or_default() |= is_likely;
                    }
                }
            }
            io::Result::Ok(())
        };
        read().context(|| "cannot read the histories")?;

        for (run, info) in Detached::all(home) {
            if here.starts_with(&info.folder) {
                let is_likely =
                    matches!(wanted, Wanted::Changes | Wanted::RunningTurn) && run.is_running();
                *found.entry((info.launch.agent, info.task)).or_default() |= is_likely;
            }
        }
        Ok(found)
    }
}

/// Fails if `name` is most likely a slip for a task's.
fn refuse_mistyped_task(
    name: &str,
    tasks: &BTreeSet<String>,
    agents: &BTreeSet<String>,
) -> Result<()> {
    let known = tasks.iter().chain(agents).map(String::as_str);
    match text::nearest(name, known) {
        Some(meant) if tasks.contains(meant) => {
            let message = format!("there is no task or agent {}", text::one_line(name));
            Err(Failure::new(message).with_hint(format!("did you mean {meant}?")))
        }
        _ => Ok(()),
    }
}

/// Returns the only one of `names`, or asks which one is meant.
fn choose(names: BTreeSet<AgentAndTask>, here: &Path) -> Result<AgentAndTask> {
    let mut names = Vec::from_iter(names);
    let spelled = |(agent, task): &AgentAndTask| Task::arguments(agent, task.as_deref());
    if names.is_empty() {
        return Err(
            Failure::new(format!("no such work has been done in {}", here.display()))
                .with_hint("`acp-runner tasks --all` lists the tasks of every folder"),
        );
    } else if names.len() == 1 {
        return Ok(names.remove(0));
    }
    let options: Vec<_> = names.iter().map(spelled).collect();
    let chosen = if output::is_interactive() {
        output::choose("Which one?", &options)
    } else {
        None
    };
    match chosen {
        Some(position) => Ok(names.swap_remove(position)),
        None => Err(Failure::new("several agents or tasks have worked here")
            .with_hint(format!("name one: {}", text::some_of(options)))),
    }
}
