//! `up AGENT`

use std::process::ExitCode;
use std::sync::Arc;

use tokio::io::{stdin, stdout};

use super::launch::SessionArgs;
use super::{first_use, login, output, resume, stdio, vault};
use crate::base::failure::{Context, Failure, Kind, Result};
use crate::base::home::Home;
use crate::base::task;
use crate::folders::Folders;
use crate::fronts::terminal::{self, Resume};
use crate::fronts::{autohand, tty};
use crate::gate;
use crate::machine::Launcher;
use crate::session::{self, Client, EngineMachines};

#[derive(clap::Args)]
pub struct Args {
    /// An agent, as `agents list` names it
    agent: String,
    /// In a chat, go on with this folder's latest session, or with the one named
    #[arg(long, value_name = "SESSION", num_args = 0..=1, require_equals = true)]
    #[expect(
        clippy::option_option,
        reason = "how clap spells a flag whose value is optional"
    )]
    resume: Option<Option<String>>,
    /// The protocol on stdio
    #[arg(long, value_enum, default_value = "acp", conflicts_with = "resume")]
    wire: Wire,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Wire {
    Acp,
    /// The line protocol on Autohand's "ACP Mode" page
    Autohand,
}

impl Args {
    pub fn new(agent: String, session: SessionArgs) -> Self {
        Self {
            agent,
            resume: None,
            wire: Wire::Acp,
            session,
        }
    }

    pub async fn run(self, home: &Home) -> Result<ExitCode> {
        if self.wire == Wire::Autohand {
            return self.speak_autohand(home).await.map(|()| ExitCode::SUCCESS);
        }
        if tty::is_present() {
            return self.chat(home).await.map(|()| ExitCode::SUCCESS);
        }
        self.relay(home).await
    }

    /// Serves the agent to an editor over ACP on stdio.
    async fn relay(self, home: &Home) -> Result<ExitCode> {
        let (launcher, options) = match self.prepare_relay(home) {
            Ok(prepared) => prepared,
            Err(failure) => {
                output::print_failure(&failure);
                gate::refuse(&failure, stdin(), stdout()).await;
                return Ok(ExitCode::FAILURE);
            }
        };
        let relay = task::spawn(gate::serve(
            launcher,
            EngineMachines::new(),
            options,
            stdio::input(),
            stdio::output(),
        ));
        let outcome = relay.await.context(|| "the relay failed")?;
        Ok(if outcome.failure.is_some() {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }

    fn prepare_relay(&self, home: &Home) -> Result<(Arc<Launcher>, gate::Options)> {
        let launcher = self.session.launcher(home, &self.agent)?;
        if self.resume.is_some() {
            return Err(Failure::new(
                "--resume is for the chat, which needs a terminal",
            ));
        }
        let mut options = self.session.gate_options()?;
        options.is_logged = true;
        Ok((launcher, options))
    }

    /// Returns the sign-in that an editor asks for by appending to the command that it was given.
    pub fn into_login(self, method: Option<String>) -> login::Args {
        login::Args {
            agent: self.agent,
            method,
            machine: self.session.machine,
        }
    }

    async fn speak_autohand(self, home: &Home) -> Result<()> {
        let gate = self.session.gate_options()?;
        let usual = self.session.launcher(home, &self.agent)?;
        let home = home.clone();
        let launchers = Box::new(move |mode, model: Option<&str>| {
            let mut flags = self.session.clone();
            flags.machine.policy.mode = Some(mode);
            flags.model = model.map(str::to_owned).or(flags.model);
            flags.launcher(&home, &self.agent)
        });
        let settings = autohand::Settings {
            usual,
            launchers,
            machines: EngineMachines::new(),
            gate,
        };
        autohand::serve(settings, stdin(), stdout()).await
    }

    async fn chat(mut self, home: &Home) -> Result<()> {
        self.session.inherit(home, &self.agent)?;
        let resume = self.resume.map(|session| Resume {
            session,
            shows_history: true,
        });
        let options = self.session.terminal_options()?;
        let launcher = || self.session.launcher(home, &self.agent);
        let folders = self.session.machine.folders(&*launcher()?)?;
        chat(launcher, &folders, options, resume).await
    }
}

/// Chats with the agent, and starts over if the person gives it a key or a sign-in that it lacked.
/// `make_launcher` is called for each start.
pub async fn chat(
    make_launcher: impl Fn() -> Result<Arc<Launcher>>,
    folders: &Folders,
    options: session::Options,
    resume: Option<Resume>,
) -> Result<()> {
    loop {
        let launcher = make_launcher()?;
        let agent = &launcher.agent;
        let folders = &resume::folders(&launcher, folders.clone(), resume.as_ref());
        if resume.is_some() {
            resume::require_idle(&launcher, folders)?;
        }
        let machines = EngineMachines::new();
        let client = Client::start(launcher.clone(), machines.clone(), options.clone());
        let run_chat = terminal::run_chat(&client, &machines, folders, resume.as_ref());
        let Err(failure) = Box::pin(run_chat).await else {
            return Ok(());
        };

        let takes_sign_in = failure.kind() == Kind::NeedsSignIn;
        // A sign-in stays out of an untrusted folder's machine, but a brokered key serves.
        let takes_key =
            failure.kind() == Kind::NeedsBrokeredKey && agent.lacks_key() && agent.brokers_key();
        if !takes_sign_in && !takes_key {
            return Err(failure);
        }
        let Some(hint) = failure.hint() else {
            return Err(failure);
        };
        output::note(&failure.to_string());
        if !offer_sign_in(&launcher, takes_sign_in).await? {
            return Err(first_use::needs_credential(agent).with_hint(hint));
        }
    }
}

/// Offers to store a key, and then to sign in. Returns whether the person did either.
async fn offer_sign_in(launcher: &Arc<Launcher>, takes_sign_in: bool) -> Result<bool> {
    let agent = &launcher.agent;
    if !output::is_interactive() {
        return Ok(false);
    }
    if let Some(variable) = agent.key_variables.first()
        && agent.lacks_key()
        && output::confirm(&format!("Store a key for {variable}?"))
    {
        vault::store_from_stdin(&launcher.vault, &agent.default_secret())?;
        return Ok(true);
    }
    let may_sign_in = agent.row.keys.is_empty() || !agent.row.login.command.is_empty();
    let would_serve = takes_sign_in || agent.row.login.oauth.is_some();
    if would_serve && may_sign_in && output::confirm(&format!("Sign in to {}?", agent.name)) {
        crate::fronts::login::sign_in(launcher, None).await?;
        return Ok(true);
    }
    Ok(false)
}
