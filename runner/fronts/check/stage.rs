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

/// Stands for every secret that a record names.
pub const KEY: &str = "sk-acp-runner-check-key";
/// Where the agent leaves a broker's stand-in, it would leave a key that no broker holds.
pub const KEY_FORMS: [&str; 2] = [KEY, STAND_IN_PREFIX];

pub const INSTRUCTION: &str = "Sign every answer as Quillfeather.";
/// Some agents tell the model of a skill by its name alone.
pub const SKILL: &str = "polish-a-marrowglass";

/// Far more than a record's own grace, so that a busy computer fails no agent.
const EXIT_PATIENCE_MS: u32 = 30_000;
pub const EXIT_PATIENCE: Duration = Duration::from_millis(EXIT_PATIENCE_MS as u64);

pub fn prepare(agent: &mut Agent, model: &Model) {
    let row = agent.row;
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
    agent.authenticate = agent
        .authenticate
        .take()
        .or(row.config.authenticate.clone());
    (agent.has_sign_in, agent.has_stored_key) = (false, false);
    agent.stray_keys.clear();
    agent.mcp_servers.clear();
    agent.host_tools = true;
    agent.exit_grace_ms.0 = EXIT_PATIENCE_MS;
    if row.check.shell.is_some() {
        // The person's own settings and choices may name another provider.
        agent.machine.seed.retain(|seed| seed.of_row);
        agent.model = None;
        agent
            .env
            .retain(|name, _| !row.model_variables.contains(&name.0));
        row.check
            .env
            .iter()
            .for_each(|(name, value)| agent.set(name, value.clone()));
        row.check
            .model
            .iter()
            .for_each(|model| agent.choose_model(model.clone()));
        row.check
            .answers
            .iter()
            .for_each(|(path, answer)| model.answer_at(path, answer.clone()));
        // The model is reached through the broker, even if the record has turned that off.
        if let Some((key, broker)) =
            key_variable(agent).and_then(|key| Some((key, row.broker(key)?)))
        {
            agent.machine.broker.entry(key.to_owned()).or_insert(broker);
        }
    }
}

/// A home folder with one instruction and one skill, where the row says that people keep them.
pub fn home_for(agent: &Agent) -> io::Result<TempDir> {
    let home = tempfile::tempdir()?;
    let check = &agent.row.check;
    let skill = format!("---\nname: {SKILL}\ndescription: Says how to {SKILL}\n---\nDo nothing.\n");
    let skill = check
        .skills
        .iter()
        .map(|skills| (format!("{skills}/{SKILL}/SKILL.md"), skill.clone()));
    for (path, text) in check
        .instructions
        .iter()
        .map(|it| (it.clone(), INSTRUCTION.into()))
        .chain(skill)
    {
        let path = home.path().join(path);
        std::fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| std::fs::write(path, text))?;
    }
    Ok(home)
}

pub fn key_variable(agent: &Agent) -> Option<&str> {
    agent.key_variables.first().map(String::as_str)
}

/// The steps that the agent's row declares it cannot take, and those that need them.
pub fn unsupported(agent: &Agent) -> BTreeMap<Step, Verdict> {
    let check = &agent.row.check;
    let mut reasons = check.unsupported.clone();
    if check.shell.is_none() {
        let reason = "no row says how to script its turns";
        let reason = reasons
            .get(&Step::Session)
            .map_or(reason, String::as_str)
            .to_owned();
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
    let gap = reasons
        .first_key_value()
        .filter(|(step, _)| **step <= Step::Turn);
    if let Some((&gap, reason)) = gap.map(|(step, reason)| (step, reason.clone())) {
        for step in Step::ALL.into_iter().filter(|step| *step > gap) {
            reasons.entry(step).or_insert_with(|| reason.clone());
        }
    }
    reasons
        .into_iter()
        .map(|(step, reason)| (step, Verdict::Unsupported(reason)))
        .collect()
}
