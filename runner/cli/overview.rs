//! The command with no arguments: what is on this computer, and the next thing to type.

use std::path::Path;

use console::style;

use super::task_list::{self, TaskInfo, TaskState};
use super::{output, place};
use crate::base::data_file::DataFile;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::base::text;
use crate::config::record::{Agent, Catalog};
use crate::config::trust::Trust;
use crate::engine::Engine;

pub async fn run(home: &Home) -> Result<()> {
    let here = place::resolve(Path::new("."))?;
    let catalog = Catalog::open(home)?;
    let ids = catalog.ids()?;
    let agents: Vec<_> = ids.iter().filter_map(|id| catalog.agent(id).ok()).collect();
    let with_key: Vec<_> = agents.iter().filter(|agent| has_key(agent)).collect();
    let is_installed = |agent: &&Agent| {
        let first_seed = agent.machine.seed.first();
        first_seed.is_some_and(|seed| home.expand(&seed.source).exists())
    };
    let installed: Vec<_> = agents.iter().filter(is_installed).collect();
    let engine = Engine::connect(home).await;
    let tasks = match engine {
        Ok(_) => task_list::find(home, |folder| here.starts_with(folder)).await?,
        Err(_) => Vec::new(),
    };

    let names = |agents: &[&Agent]| match agents {
        [] => "none".to_owned(),
        _ => text::some_of(agents.iter().map(|agent| agent.id.to_string()).collect()),
    };
    let trust = if Trust::read(home)?.covers(&here) {
        "trusted, so agents work in it directly"
    } else {
        "not trusted, so agents work in a copy"
    };
    let described = tasks
        .iter()
        .map(|task| format!("{} ({})", task.name, task.state));
    let engine_state = match &engine {
        Ok(_) => "running".to_owned(),
        Err(failure) => failure.to_string(),
    };
    output::print("acp-runner runs a coding agent in a container that sees one folder.\n");
    for (subject, finding) in [
        ("Docker or Podman", engine_state),
        ("Agents with a key", names(&with_key)),
        ("Agents that you have set up", names(&installed)),
        ("This folder", trust.into()),
        ("Tasks here", text::some_of(described.collect())),
    ] {
        if !finding.is_empty() {
            output::print(format_args!("  {subject:29}{}", text::one_line(&finding)));
        }
    }

    let agent = with_key
        .first()
        .or(installed.first())
        .map_or("claude", |agent| &agent.id);
    let (next, why) = next_step(engine.is_ok(), &tasks, agent);
    output::print(format_args!(
        "\nNext: {} {why}.",
        style(format!("acp-runner {next}")).bold()
    ));
    output::print(format_args!(
        "`acp-runner agents list` has all {} agents, and `acp-runner --help` all commands.",
        ids.len()
    ));
    Ok(())
}

/// Returns the arguments of the command to suggest, and a phrase on what it does.
fn next_step(has_engine: bool, tasks: &[TaskInfo], agent: &str) -> (String, &'static str) {
    let waiting = tasks.iter().find(|task| task.state == TaskState::Waiting);
    if !has_engine {
        ("doctor".to_owned(), "says how to get an engine running")
    } else if let Some(waiting) = waiting {
        (
            format!("attach {}", waiting.arguments()),
            "answers its question",
        )
    } else if tasks.iter().any(|task| task.files > 0) {
        ("review".to_owned(), "shows the work that waits for you")
    } else {
        (agent.to_owned(), "starts that agent here")
    }
}

pub fn has_key(agent: &Agent) -> bool {
    agent.key_kind().is_some_and(|kind| kind != "none")
}
