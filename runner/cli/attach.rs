//! `attach [NAME]`

use std::process::ExitCode;

use super::guess::{Wanted, Which};
use super::launch::SessionArgs;
use super::{output, up};
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::config::record::Catalog;
use crate::folders::{Task, Workspace};
use crate::fronts::terminal::{self, Resume};
use crate::fronts::tty;
use crate::machine::{Launcher, Options};
use crate::session::detached::{Detached, POLL};
use crate::volumes::Handle;
use crate::{gate, session};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<ExitCode> {
        let place = self.which.place(home, Wanted::RunningTurn)?;
        let here = place.here()?;
        let has_person = tty::is_present();
        let mut runs = Detached::all(home);
        runs.retain(|(_, it)| {
            it.agent == place.agent
                && it.task.as_deref() == place.task()
                && here.starts_with(&it.folder)
        });
        let Some((run, order)) = runs.into_iter().max_by_key(|(_, order)| order.folder.len())
        else {
            // A task that an editor or a plain `run` has made has its conversation all the same.
            let copy = Box::pin(place.copy(home)).await?;
            if !has_person {
                return Err(
                    Failure::new(format!("{} has no detached run", copy.title())).with_hint(
                        format!("`acp-runner log {}` lists its turns", place.arguments()),
                    ),
                );
            }
            wait_for_turn(&copy).await;
            let mut session = SessionArgs::kept_by(&copy.stored)?;
            session.machine.folder = Some(copy.top().to_owned());
            session.machine.task.clone_from(&place.task);
            session
                .machine
                .policy
                .workspace
                .get_or_insert(Workspace::Copy);
            let options = session.launcher(home, &place.agent)?.options.clone();
            let named = [session.model, session.machine.policy.image];
            return Self::chat(home, &place.agent, options, named, true).await;
        };

        if !terminal::attach(&run, &order.folder, has_person).await? {
            output::note(&format!(
                "the run goes on; {} ends it",
                Task::down(&order.agent, place.task())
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
        Self::chat(
            home,
            &place.agent,
            order.options,
            [order.model, order.image],
            false,
        )
        .await
    }

    async fn chat(
        home: &Home,
        agent: &str,
        options: Options,
        [model, image]: [Option<String>; 2],
        shows_history: bool,
    ) -> Result<ExitCode> {
        let launcher = || {
            let mut catalog = Catalog::open(home)?;
            catalog.image.clone_from(&image);
            let mut agent = catalog.agent(agent)?;
            if let Some(model) = &model {
                agent.choose_model(model.clone());
            }
            Ok(Launcher::new(
                catalog.home,
                catalog.vault,
                agent,
                options.clone(),
            ))
        };
        let folders = launcher()?.folders(None, &[])?;
        let gate = gate::Options {
            is_plain_text: true,
            ..gate::Options::default()
        };
        let resume = Resume {
            session: None,
            shows_history,
        };
        let chat = up::chat(
            launcher,
            &folders,
            session::Options {
                gate,
                has_forms: false,
            },
            Some(resume),
        );
        Box::pin(chat).await.map(|()| ExitCode::SUCCESS)
    }
}

/// The session would be opened without a turn that is still running in it.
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
