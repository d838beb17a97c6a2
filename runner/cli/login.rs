//! `login AGENT`

use super::launch::MachineArgs;
use super::output;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::fronts::login;

#[derive(clap::Args)]
pub struct Args {
    /// An agent, as `agents list` names it
    pub agent: String,
    /// The sign-in method, by the handle that an editor was given for it
    #[arg(long, value_name = "HANDLE")]
    pub method: Option<String>,
    #[command(flatten)]
    pub machine: MachineArgs,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let launcher = self.machine.launcher_without_secrets(home, &self.agent)?;
        login::sign_in(&launcher, self.method.as_deref()).await?;
        let id = &self.agent;
        output::note(&if launcher.agent.row.login.oauth.is_some() {
            format!(
                "the vault keeps {id}'s sign-in, which serves every folder; \
                 `acp-runner vault rm login:{id}` signs out"
            )
        } else {
            format!("{id} keeps its sign-in for the folders that you trust")
        });
        Ok(())
    }
}
