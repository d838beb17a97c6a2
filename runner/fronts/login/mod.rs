//! An agent's own sign-in, in a machine that has no folder and no secrets.

mod callback;
mod method;

use std::path::Path;
use std::sync::Arc;

use crate::base::failure::{Context, Failure, Result};
use crate::fronts::tty;
use crate::sandbox::link::Status;
use crate::sandbox::machine::{Launcher, Machine, Purpose};
use crate::sandbox::workspace::Folders;

/// Far above any file of tokens.
const MAX_LOGIN_FILE: u64 = 16 << 20;

/// Runs the sign-in that `handle` stands for, or the agent's usual one.
pub async fn sign_in(launcher: &Arc<Launcher>, handle: Option<&str>) -> Result<()> {
    let machine = Box::pin(launcher.start(Folders::NONE, Purpose::Login)).await?;
    let ended = async {
        let command = method::command(&machine, &launcher.agent, handle).await?;
        let bridges = callback::bridge(machine.link().clone()).await?;
        Result::<_>::Ok((tty::attach(&machine, command).await?, bridges))
    }
    .await;
    // The bridges outlive the machine, so that the browser gets the whole of its last page.
    machine.stop().await;
    match ended?.0 {
        Status::Code(0) => Ok(()),
        status => Err(Failure::new(format!("the sign-in of {} {status}", launcher.agent.id))),
    }
}

/// Whether the record's state holds one of the files in which its row says a sign-in is kept.
pub async fn is_signed_in(launcher: &Arc<Launcher>) -> Result<bool> {
    if launcher.agent.row.login.files.is_empty() {
        return Ok(false);
    }
    let machine = Box::pin(launcher.start(Folders::NONE, Purpose::Shell)).await?;
    let found = holds_login_file(&machine, launcher).await;
    machine.stop().await;
    found.context(|| format!("cannot read the state of {}", launcher.agent.id))
}

async fn holds_login_file(machine: &Machine, launcher: &Launcher) -> std::io::Result<bool> {
    let mut files = machine.link().files().await?;
    for file in launcher.agent.row.login.files.values() {
        let path = Path::new(&launcher.agent.machine.state).join(file);
        // Some agents write `{}` at their first start.
        let content = files.read(&path, MAX_LOGIN_FILE).await?.unwrap_or_default();
        if content.iter().any(u8::is_ascii_alphanumeric) {
            return Ok(true);
        }
    }
    Ok(false)
}
