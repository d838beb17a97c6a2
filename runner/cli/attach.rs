//! `attach [NAME]`

use std::process::ExitCode;

use super::guess::{TargetArgs, Wanted};
use super::launch::{self, SessionArgs};
use super::place::Place;
use super::{output, up};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::folders::{Task, Workspace};
use crate::fronts::terminal::{self, Resume};
use crate::fronts::tty;
use crate::gate;
use crate::machine::LaunchSpec;
use crate::session::detached::{Detached, POLL};
use crate::volumes::Handle;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<ExitCode> {
        let place = self.target.place(home, Wanted::RunningTurn)?;
        let here = place.here()?;
        let mut runs = Detached::all(home);
        runs.retain(|(_, info)| info.matches(&place.agent, place.task(), &here));
        let Some((run, info)) = runs.into_iter().max_by_key(|(_, info)| info.folder.len()) else {
            return Box::pin(chat_in_task(home, &place)).await;
        };

        let has_person = tty::is_present();
        if !terminal::attach(&run, &info.folder, has_person).await? {
            output::note(&format!(
                "the run goes on; {} ends it",
                Task::down(&info.launch.agent, place.task())
            ));
            return Ok(ExitCode::SUCCESS);
        }
        let end = run.end();
        if end.is_none() {
            output::note("the run was killed");
        }
        if !has_person {
            return Ok(end.map_or(ExitCode::FAILURE, |end| end.exit_code.into()));
        }

        for workspace in Box::pin(place.workspaces(home)).await.unwrap_or_default() {
            if workspace.task() == place.task() {
                wait_for_turn(&workspace).await;
            }
        }
        let resume = Resume {
            session: None,
            shows_history: false,
        };
        chat(home, &info.launch, resume).await
    }
}

/// Goes on with the conversation of a task that an editor or a plain `run` has made.
async fn chat_in_task(home: &Home, place: &Place) -> Result<ExitCode> {
    let copy = Box::pin(place.copy(home)).await?;
    if !tty::is_present() {
        let hint = format!("`acp-runner log {}` lists its turns", place.arguments());
        return Err(Failure::new(format!("{} has no detached run", copy.title())).with_hint(hint));
    }
    wait_for_turn(&copy).await;

    let mut flags = SessionArgs::kept_by(&copy.stored)?;
    flags.machine.folder = Some(copy.top().to_owned());
    flags.machine.task.clone_from(&place.task);
    flags
        .machine
        .policy
        .workspace
        .get_or_insert(Workspace::Copy);
    // This fails if the kept flags no longer suit the agent.
    flags.launcher(home, &place.agent)?;
    let resume = Resume {
        session: None,
        shows_history: true,
    };
    chat(home, &flags.spec(&place.agent)?, resume).await
}

async fn chat(home: &Home, spec: &LaunchSpec, resume: Resume) -> Result<ExitCode> {
    let make_launcher = || spec.launcher(home);
    let folders = make_launcher()?.folders(None, &[])?;
    let options = launch::for_terminal(gate::Options::default());
    Box::pin(up::chat(make_launcher, &folders, options, Some(resume))).await?;
    Ok(ExitCode::SUCCESS)
}

/// Waits until no turn runs in the workspace, since the session would be opened without that turn.
async fn wait_for_turn(workspace: &Handle) {
    let running = || workspace.log().running(&workspace.stored.name);
    if let Some(turn) = running() {
        output::note(&format!(
            "waiting for turn {turn}, which is running in an editor or another terminal"
        ));
    }
    while running().is_some() {
        tokio::time::sleep(POLL).await;
    }
}
