//! `AGENT [FLAGS] [-- ARGUMENTS…]`, which starts that agent here.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

use super::first_use::{self, ModelAccess};
use super::{output, tui, up};
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::fronts::{login, tty};

/// Start an agent in this folder, in its own interface if it has one
#[derive(Parser)]
#[command(name = "acp-runner", max_term_width = 100)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    tui: tui::Args,
}

impl Args {
    /// Parses `words`, which begin with the agent's name.
    pub fn from_words(words: Vec<OsString>) -> Self {
        Self::parse_from(["acp-runner".into()].into_iter().chain(words))
    }

    pub async fn run(self, home: &Home) -> Result<ExitCode> {
        let tui::Args { agent, session, .. } = &self.tui;
        let as_chat = up::Args::new(agent.clone(), session.clone());
        if !tty::is_present() {
            return Box::pin(as_chat.run(home)).await;
        }

        let launcher = session.launcher(home, agent)?;
        launcher.engine().await?;
        let folders = session.machine.folders(&launcher)?;
        if !launcher.options.no_ask && output::is_interactive() {
            let access = first_use::ask_about_key(&launcher, &folders).await?;
            first_use::ask_about_packages(&launcher, &folders)?;
            if access == ModelAccess::SignIn {
                Box::pin(login::sign_in(&launcher, None)).await?;
            }
        }
        if launcher.agent.row.tui.command.is_empty() {
            Box::pin(as_chat.run(home)).await
        } else {
            Box::pin(self.tui.run(home)).await
        }
    }
}
