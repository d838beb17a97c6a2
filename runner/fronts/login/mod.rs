//! An agent's own sign-in, in a machine that has no folder and no secrets.

mod callback;
mod method;

use std::path::Path;
use std::sync::Arc;

use crate::base::failure::{Context, Failure, Result};
use crate::base::machine_paths::SCRATCH;
use crate::base::task;
use crate::config::record::OAuth;
use crate::config::sign_in::Tokens;
use crate::config::vault::MAX_SECRET;
use crate::folders::Folders;
use crate::fronts::tty;
use crate::link::Status;
use crate::machine::{Launcher, Machine, Purpose, holds_sign_in};

/// Runs the sign-in that `handle` stands for, or the agent's usual one.
pub async fn sign_in(launcher: &Arc<Launcher>, handle: Option<&str>) -> Result<()> {
    let machine = Box::pin(launcher.start(Folders::NONE, Purpose::Login)).await?;
    let ended = async {
        let command = method::command(&machine, &launcher.agent, handle).await?;
        let bridges = callback::bridge(machine.link().clone()).await?;
        let status = tty::attach(command, |command| machine.spawn(command)).await?;
        if let (Status::Code(0), Some(oauth)) = (status, &launcher.agent.row.login.oauth) {
            store_tokens(&machine, launcher, oauth).await?;
        }
        Result::<_>::Ok((status, bridges))
    }
    .await;
    // The bridges outlive the machine, so that the browser gets the whole of its last page.
    machine.stop().await;
    let (status, _bridges) = ended?;
    match status {
        Status::Code(0) => Ok(()),
        status => Err(Failure::new(format!(
            "the sign-in of {} {status}",
            launcher.agent.id
        ))),
    }
}

/// Moves the tokens that the sign-in wrote to the vault. They were never in a volume.
async fn store_tokens(machine: &Machine, launcher: &Launcher, oauth: &'static OAuth) -> Result<()> {
    let id = launcher.agent.id.clone();
    let vault = launcher.vault.clone();
    let path = Path::new(SCRATCH).join(&oauth.file);
    let read = async {
        let mut files = machine.link().files().await?;
        files.read(&path, MAX_SECRET as u64).await
    };
    let file = read
        .await
        .context(|| format!("cannot read the sign-in of {id}"))?;
    let file = serde_json::from_slice(&file.unwrap_or_default()).ok();
    let tokens = file.and_then(|file| Tokens::take_from(file, oauth));
    let mut tokens =
        tokens.ok_or_else(|| Failure::new(format!("the sign-in of {id} left no tokens")))?;

    let _lock = Tokens::lock(launcher.home(), &id).await?;
    task::blocking(move || {
        // The machines that are running know the earlier stand-in.
        if let Ok(earlier) = Tokens::load(&vault, &id) {
            tokens.stand_in = earlier.stand_in;
        }
        tokens.store(&vault, &id)
    })
    .await
}

/// Returns whether the vault or the record's state holds a sign-in.
pub async fn is_signed_in(launcher: &Arc<Launcher>) -> Result<bool> {
    let agent = &launcher.agent;
    if agent.has_sign_in || agent.row.login.files.is_empty() {
        return Ok(agent.has_sign_in);
    }
    let machine = Box::pin(launcher.start(Folders::NONE, Purpose::Shell)).await?;
    let found = async {
        let mut files = machine.link().files().await?;
        holds_sign_in(agent, &mut files).await
    }
    .await;
    machine.stop().await;
    found.context(|| format!("cannot read the state of {}", agent.id))
}
