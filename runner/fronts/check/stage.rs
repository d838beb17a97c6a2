//! Makes an agent ready for its trial, with none of the person's keys or choices.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use tempfile::TempDir;

use super::model::Model;
use super::{Step, Verdict};
use crate::base::secret::STAND_IN_PREFIX;
use crate::config::record::{Agent, Source, holds_secret};
use crate::config::toolchain::Tools;

/// What stands for every secret that a record names.
pub const KEY: &str = "sk-acp-runner-check-key";
/// What must not be left on the disk. Where the agent leaves a broker's stand-in, it would leave a
/// key that no broker holds.
pub const KEY_FORMS: [&str; 2] = [KEY, STAND_IN_PREFIX];

/// The instruction in the trial's home.
pub const INSTRUCTION: &str = "Sign every answer as Quillfeather.";
/// The name of the skill in the trial's home. Some agents tell the model of a skill by its name
/// alone.
pub const SKILL: &str = "polish-a-marrowglass";

/// How long an agent has to exit. It is far more than a record's own grace, so that a busy computer
/// fails no agent.
const EXIT_TIMEOUT_MS: u32 = 30_000;
pub const EXIT_TIMEOUT: Duration = Duration::from_millis(EXIT_TIMEOUT_MS as u64);

/// Gives the agent the trial's key in place of the person's, and points it at the scripted model
/// if its row says how.
pub fn prepare(agent: &mut Agent, model: &Model) {
    replace_secrets(agent);
    if agent.authenticate.is_none() {
        agent
            .authenticate
            .clone_from(&agent.row.config.authenticate);
    }
    agent.has_sign_in = false;
    agent.has_stored_key = false;
    agent.stray_keys.clear();
    agent.mcp_servers.clear();
    agent.host_tools = true;
    agent.exit_grace_ms.0 = EXIT_TIMEOUT_MS;
    if agent.row.check.shell.is_some() {
        use_scripted_model(agent, model);
    }
}

/// Puts [`KEY`] in the agent's first key variable, and in place of any other secret.
fn replace_secrets(agent: &mut Agent) {
    agent
        .env
        .retain(|name, _| !agent.key_variables.contains(&name.0));
    for (name, source) in &mut agent.env {
        let is_secret = match source {
            Source::Literal(value) => holds_secret(&name.0, value),
            Source::FromEnv(from) => holds_secret(&name.0, from) || std::env::var(from).is_err(),
            Source::Vault(_) => true,
        };
        if is_secret {
            *source = Source::Literal(KEY.to_owned());
        }
    }
    if let Some(variable) = key_variable(agent).map(str::to_owned) {
        agent.set(&variable, KEY.to_owned());
    }
}

fn use_scripted_model(agent: &mut Agent, model: &Model) {
    let row = agent.row;
    // The person's own settings and choices may name another provider.
    agent.machine.seed.retain(|seed| seed.of_row);
    agent.model = None;
    agent
        .env
        .retain(|name, _| !row.model_variables.contains(&name.0));

    for (name, value) in &row.check.env {
        agent.set(name, value.clone());
    }
    if let Some(name) = &row.check.model {
        agent.choose_model(name.clone());
    }
    for (path, answer) in &row.check.answers {
        model.answer_at(path, answer.clone());
    }

    // The model is reached through the broker, even if the record has turned that off.
    if let Some(key) = key_variable(agent)
        && let Some(broker) = row.broker(key)
    {
        agent.machine.broker.entry(key.to_owned()).or_insert(broker);
    }
}

/// Makes a home folder with one instruction and one skill, where the row says people keep them.
pub fn home_for(agent: &Agent) -> io::Result<TempDir> {
    let home = tempfile::tempdir()?;
    let write = |path: &str, text: &str| {
        let path = home.path().join(path);
        std::fs::create_dir_all(path.with_file_name(""))?;
        std::fs::write(path, text)
    };
    let check = &agent.row.check;
    if let Some(instructions) = &check.instructions {
        write(instructions, INSTRUCTION)?;
    }
    if let Some(skills) = &check.skills {
        let header = format!("---\nname: {SKILL}\ndescription: Says how to {SKILL}\n---\n");
        write(
            &format!("{skills}/{SKILL}/SKILL.md"),
            &format!("{header}Do nothing.\n"),
        )?;
    }
    Ok(home)
}

/// Returns the variable in which the agent gets [`KEY`].
pub fn key_variable(agent: &Agent) -> Option<&str> {
    agent.key_variables.first().map(String::as_str)
}

/// Returns the steps that the agent's row declares it cannot take, and those that need them.
pub fn unsupported(agent: &Agent) -> BTreeMap<Step, Verdict> {
    let check = &agent.row.check;
    let mut reasons = check.unsupported.clone();
    if check.shell.is_none() {
        let reason = match reasons.get(&Step::Session) {
            Some(reason) => reason.clone(),
            None => "no row says how to script its turns".to_owned(),
        };
        reasons.entry(Step::Turn).or_insert(reason);
    }
    if check.shell.is_some() && !agent.machine.seed.iter().any(|seed| seed.of_row) {
        reasons
            .entry(Step::Setup)
            .or_insert_with(|| "its record has seeds of its own".into());
    }
    if agent.machine.tools == Tools::Off {
        reasons
            .entry(Step::Work)
            .or_insert_with(|| "its record turns tools off".into());
    }

    // Each step up to the turn is needed by all that follow it.
    if let Some((&gap, reason)) = reasons.first_key_value()
        && gap <= Step::Turn
    {
        let reason = reason.clone();
        for step in Step::ALL.into_iter().filter(|step| *step > gap) {
            reasons.entry(step).or_insert_with(|| reason.clone());
        }
    }
    reasons
        .into_iter()
        .map(|(step, reason)| (step, Verdict::Unsupported(reason)))
        .collect()
}
