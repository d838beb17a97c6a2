//! `setup EDITOR [AGENT…]`

use super::output;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::config::record::{Agent, Catalog};
use crate::fronts::login;
use crate::fronts::setup::{self, Editor, Settings, Written};
use crate::machine::{Launcher, Options};

#[derive(clap::Args)]
pub struct Args {
    /// The editor to add them to
    editor: Editor,
    /// [default: those that have a record of yours, or a key]
    #[arg(value_name = "AGENT")]
    agents: Vec<String>,
    /// Add the entries to the editor's settings, keeping a backup
    #[arg(long)]
    write: bool,
    /// Leave the engine alone: build nothing, and do not look for a sign-in
    #[arg(long)]
    no_build: bool,
    /// For VS Code, the port that `serve` listens on
    #[arg(long, default_value_t = crate::fronts::ahp::DEFAULT_PORT)]
    port: u16,
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let catalog = Catalog::open(home)?;
        let ids = if self.agents.is_empty() {
            in_use(&catalog)?
        } else {
            self.agents.clone()
        };
        // VS Code gets its list of agents from `serve`.
        if ids.is_empty() && self.editor != Editor::Vscode {
            return Err(Failure::new("no agent has a record or a key yet")
                .with_hint("name the agents to set up; `acp-runner agents list` shows them"));
        }
        let agents = ids
            .iter()
            .map(|id| catalog.agent(id))
            .collect::<Result<Vec<_>, _>>()?;

        let settings = self.editor.settings(home, &ids, self.port)?;
        let file = self.editor.settings_file(home);
        let shown = file.display();
        if self.write {
            output::note(&match setup::write(&file, &settings)? {
                Written::Unchanged => format!("{shown} has these entries already"),
                Written::Created => format!("created {shown}"),
                Written::Changed { backup } => {
                    format!("changed {shown}; the old one is {}", backup.display())
                }
            });
        } else {
            match &settings {
                Settings::Json(wanted) => output::print_json(wanted),
                Settings::Script(script) => output::print(script.trim_end()),
            }
            output::note(&format!("add this to {shown}, or run again with --write"));
        }

        let first = ids.first().map_or("", String::as_str);
        output::notes(&self.editor.next_step(home, first));
        for agent in agents {
            output::note(&self.prepare(home, agent).await?);
        }
        Ok(())
    }

    /// Builds what the agent needs, and returns a line on whether it has a key or a sign-in.
    async fn prepare(&self, home: &Home, agent: Agent) -> Result<String> {
        let vault = crate::config::vault::Vault::open(home)?;
        let launcher = Launcher::new(home.clone(), vault, agent, Options::default());
        let agent = &launcher.agent;
        let id = &launcher.agent.id;
        if !self.no_build {
            Box::pin(launcher.build()).await?;
        }

        let inherited = agent.key_variables.iter().find(|name| {
            let mut variables = agent.env.iter();
            variables
                .any(|(set, source)| set.0 == **name && source.shown(name)["fromEnv"].is_string())
        });
        Ok(if let Some(variable) = inherited {
            let secret = agent.default_secret();
            format!(
                "{id} takes {variable} from this shell, which an editor may not have; \
                 `acp-runner vault set {secret}` stores it"
            )
        } else if agent.key_variables.is_empty() && agent.row.login.files.is_empty() {
            format!("{id} is ready")
        } else if agent.keys().next().is_some() {
            format!("{id} has a key")
        } else if self.no_build && !agent.has_sign_in {
            format!("{id} has no key; {}", agent.sign_in_hint())
        } else if login::is_signed_in(&launcher).await? {
            format!("{id} is signed in")
        } else {
            format!("{id} has no key and no sign-in; {}", agent.sign_in_hint())
        })
    }
}

/// Lists the agents that have a record of the person's, or a key.
fn in_use(catalog: &Catalog) -> Result<Vec<String>> {
    let mut ids: Vec<_> = catalog.ids()?.into_iter().collect();
    ids.retain(|id| {
        let has_record = catalog.path_of(id).is_some_and(|path| path.exists());
        let has_key = |agent: Agent| !agent.key_variables.is_empty() && !agent.lacks_key();
        catalog
            .agent(id)
            .is_ok_and(|agent| has_record || has_key(agent))
    });
    Ok(ids)
}
