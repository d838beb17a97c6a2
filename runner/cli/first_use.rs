//! What is settled before an agent's first download: its key or sign-in, and package downloads.

use std::path::Path;

use super::{output, vault};
use crate::base::allow_entry::AllowEntry;
use crate::base::data_file::DataFile;
use crate::base::failure::{Failure, Kind, Result};
use crate::config::allow::AllowedHosts;
use crate::config::answers::{Answers, Permit};
use crate::config::record::{Agent, Catalog};
use crate::config::trust::Declined;
use crate::folders::Folders;
use crate::machine::Launcher;
use crate::network::Network;

/// How the person wants the agent to reach its model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModelAccess {
    Key,
    SignIn,
    OwnSettings,
}

/// Returns whether nothing that the host holds gives the agent a model.
fn has_no_credential(launcher: &Launcher) -> Result<bool> {
    let agent = &launcher.agent;
    let record = Catalog::open(launcher.home())?.path_of(&agent.id);
    let has_record = record.is_some_and(|path| path.exists());
    let takes_one = agent.lacks_key() || agent.key_variables.is_empty();
    Ok(takes_one && !has_record && agent.secrets().next().is_none())
}

/// Returns whether the agent has had a machine, where it may have a sign-in.
async fn has_been_used(launcher: &Launcher) -> Result<bool> {
    let volumes = launcher
        .engine()
        .await?
        .volume_names(&launcher.agent.id)
        .await?;
    Ok(!volumes.is_empty())
}

/// Returns the failure of an agent that has no way to its model.
pub fn needs_credential(agent: &Agent) -> Failure {
    Failure::new(format!("{} needs a key or a sign-in", agent.id))
}

/// Fails if the agent surely has no model, which is better known before its download.
pub async fn require_key(launcher: &Launcher) -> Result<()> {
    let agent = &launcher.agent;
    if !agent.row.needs_key || !has_no_credential(launcher)? || has_been_used(launcher).await? {
        return Ok(());
    }
    Err(needs_credential(agent)
        .with_hint(agent.sign_in_hint())
        .with_kind(Kind::NeedsSignIn))
}

/// Asks how the agent is to reach its model, and stores a key. A sign-in is left to the caller.
pub async fn ask_about_key(launcher: &Launcher, folders: &Folders) -> Result<ModelAccess> {
    let agent = &launcher.agent;
    let may_do_without = folders.trusted || !agent.row.needs_key;
    if !has_no_credential(launcher)? || may_do_without && has_been_used(launcher).await? {
        return Ok(ModelAccess::OwnSettings);
    }

    let login = &agent.row.login;
    let mut choices = Vec::new();
    if !agent.key_variables.is_empty() && (folders.trusted || agent.brokers_key()) {
        let variable = &agent.key_variables[0];
        choices.push((ModelAccess::Key, format!("Paste an API key ({variable})")));
    }
    if !login.command.is_empty() && (folders.trusted || login.oauth.is_some()) {
        choices.push((ModelAccess::SignIn, "Sign in with your account".into()));
    } else if !login.command.is_empty() {
        output::note("A sign-in serves only in folders that you trust.");
    }
    if !agent.row.needs_key {
        choices.push((
            ModelAccess::OwnSettings,
            "Go on with its own settings".into(),
        ));
    }

    let (choices, words): (Vec<_>, Vec<_>) = choices.into_iter().unzip();
    let chosen = if choices.len() > 1 {
        output::note(&format!("How should {} reach its model?", agent.name));
        output::choose("Which?", &words)
    } else {
        Some(0)
    };
    let Some(&access) = chosen.and_then(|position| choices.get(position)) else {
        return Err(needs_credential(agent).with_hint(agent.sign_in_hint()));
    };
    if access == ModelAccess::Key {
        let prompt = format!("Paste your {} (it is not shown): ", agent.key_variables[0]);
        vault::store_typed(&launcher.vault, &agent.default_secret(), &prompt)?;
    }
    Ok(access)
}

/// Asks once for the folder whether its machines may download packages.
pub fn ask_about_packages(launcher: &Launcher, folders: &Folders) -> Result<()> {
    let home = launcher.home();
    let folder = folders.main();
    let packages: AllowEntry = "@packages".parse().expect("it is a group");
    let permit = Permit::Host(packages.clone());
    let options = &launcher.options;
    let of_agent = &launcher.agent.in_folder(Path::new(folder)).machine.allow;
    let is_settled = options.network != Network::Listed
        || options.allow.contains(&packages)
        || of_agent.contains(&packages)
        || AllowedHosts::read(home)?.hosts.contains(&packages)
        || Answers::read(home)?
            .in_folder(Path::new(folder))
            .contains(&permit)
        || Declined::read(home)?.packages.contains(folder);
    if is_settled {
        return Ok(());
    }

    let question = "May agents here download packages, as with npm, pip, cargo and apt?";
    match output::yes_or_no(question) {
        Some(true) => Answers::remember(home, Path::new(folder), permit),
        Some(false) => {
            Declined::edit(home, |declined| Ok(declined.packages.insert(folder.into())))?;
            Ok(())
        }
        None => Ok(()),
    }
}
