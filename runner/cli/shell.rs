//! `shell AGENT [-- COMMAND…]`

use std::process::ExitCode;
use std::sync::Arc;

use super::launch::MachineArgs;
use super::output;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::fronts::tty;
use crate::sandbox::machine::{Launcher, Purpose};

const BEST_SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];

#[derive(clap::Args)]
pub struct Args {
    agent: String,
    /// Run this instead of a shell
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    machine: MachineArgs,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<ExitCode> {
        let launcher = launcher(&self.machine, home, &self.agent)?;
        let folders = self.machine.folders(&launcher)?;
        let machine = Box::pin(launcher.start(folders, Purpose::Shell)).await?;
        let command = if self.command.is_empty() {
            machine.command(BEST_SHELL)
        } else {
            machine.command(&self.command)
        };
        // In a live folder the shell is one long turn, so what is committed in it comes back.
        let is_live = !machine.folders.is_copy;
        if is_live {
            machine.before_turn().await?.iter().for_each(|notice| output::note(notice));
        }
        let ended = tty::attach(&machine, command).await;
        if is_live {
            machine.after_turn().await.iter().for_each(|notice| output::note(notice));
        }
        machine.stop().await;
        Ok(ended?.code().into())
    }
}

/// The launcher of a machine that is given no secrets, and so does not mind one that is missing.
pub fn launcher(flags: &MachineArgs, home: &Home, id: &str) -> Result<Arc<Launcher>> {
    let catalog = flags.catalog(home)?;
    let agent = catalog.describe(id)?;
    catalog.check_machine(&agent)?;
    flags.launcher(catalog, agent)
}
