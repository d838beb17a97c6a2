//! The flags of every command that starts a machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::{Args, FromArgMatches, ValueEnum};

use super::{output, place};
use crate::base::allow_entry::AllowEntry;
use crate::base::data_file::DataFile;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::config::record::{Agent, Catalog, Ports, Published};
use crate::config::shared_setups::SharedSetups;
use crate::config::toolchain::{Tools, Wanted};
use crate::config::trust::{Declined, Trust};
use crate::folders::{Folder, Folders, Task, Workspace};
use crate::machine::{self, Launcher, Mode, Options};
use crate::network::Network;
use crate::workspace::history::StoredWorkspace;
use crate::{gate, session};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Machine")]
pub struct MachineArgs {
    /// The folder to work in [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub folder: Option<PathBuf>,
    /// Work in a copy of this name; `new` makes one for each session
    #[arg(long, value_name = "NAME")]
    pub task: Option<Task>,
    /// Reach a port of the machine's at 127.0.0.1 on this computer
    #[arg(long, value_name = "[HOST_PORT:]PORT")]
    publish: Vec<Published>,
    /// Let the machine reach this port of this computer's 127.0.0.1
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    port: Vec<u16>,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Machine")]
pub struct PolicyArgs {
    /// How the folder gets in [default: live if trusted, else copy]
    #[arg(long, value_enum)]
    pub workspace: Option<Workspace>,
    /// Who answers the agent's permission requests [default: restricted]
    #[arg(long, value_enum)]
    pub mode: Option<Mode>,
    /// What the machine may reach [default: listed, or public with --mode full-access]
    #[arg(long, value_enum)]
    network: Option<Network>,
    /// Let the machine reach this host too; for downloads only, read:HOST or @packages
    #[arg(long, value_name = "HOST[:PORT]")]
    allow: Vec<AllowEntry>,
    /// Add a package of conda-forge, such as postgresql
    #[arg(long, value_name = "NAME[=VERSION]")]
    tool: Vec<Wanted>,
    /// Install no toolchain and no tool
    #[arg(long, conflicts_with = "tool")]
    no_tools: bool,
    /// Give the machine a Docker daemon of its own
    #[arg(long, conflicts_with = "no_tools")]
    docker: bool,
    /// Start from this glibc image; on Kubernetes, one that `image` made
    #[arg(long)]
    pub image: Option<String>,
    /// Hold a spare machine for the next launch, for this long after this one ends
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    keep: Option<Duration>,
    /// Never ask a question of the runner's own; the answer is no
    #[arg(long)]
    pub no_ask: bool,
}

#[derive(Clone, clap::Args)]
pub struct SessionArgs {
    /// The model to use, as the agent names it
    #[arg(long)]
    pub model: Option<String>,
    /// Use the model server at this address or local port, such as Ollama's 11434
    #[arg(long, value_name = "URL|PORT", value_parser = model_server)]
    local_model: Option<String>,
    /// Record the ACP traffic in this file, with secrets masked
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    pub machine: MachineArgs,
}

impl SessionArgs {
    pub fn launcher(&self, home: &Home, id: &str) -> Result<Arc<Launcher>> {
        let catalog = self.machine.catalog(home)?;
        let mut agent = catalog.agent(id)?;
        self.model
            .iter()
            .for_each(|model| agent.choose_model(model.clone()));
        if self.local_model.is_some() && agent.row.local_model.is_empty() {
            return Err(Failure::new(format!("{id} cannot use a local model"))
                .with_hint("goose, qwen, codex and claude can"));
        }
        let options = Options {
            local_model: self.local_model.clone(),
            flags: self.lasting_flags(),
            ..self.machine.options()?
        };
        Ok(Launcher::new(catalog.home, catalog.vault, agent, options))
    }

    /// Returns those of the flags that a task keeps, each as one word.
    fn lasting_flags(&self) -> Vec<String> {
        let MachineArgs {
            publish,
            port,
            policy,
            ..
        } = &self.machine;
        let values = [
            ("mode", Vec::from_iter(policy.mode.as_ref().map(word_for))),
            (
                "network",
                Vec::from_iter(policy.network.as_ref().map(word_for)),
            ),
            (
                "allow",
                policy.allow.iter().map(ToString::to_string).collect(),
            ),
            (
                "tool",
                policy.tool.iter().map(ToString::to_string).collect(),
            ),
            ("port", port.iter().map(ToString::to_string).collect()),
            (
                "publish",
                publish
                    .iter()
                    .map(|own| format!("{}:{}", own.host, own.machine))
                    .collect(),
            ),
            ("image", Vec::from_iter(policy.image.clone())),
            ("model", Vec::from_iter(self.model.clone())),
            ("local-model", Vec::from_iter(self.local_model.clone())),
        ];
        let with_values = values.into_iter().flat_map(|(name, values)| {
            values
                .into_iter()
                .map(move |value| format!("--{name}={value}"))
        });
        let switches = [("--docker", policy.docker), ("--no-tools", policy.no_tools)];
        let switches = switches.into_iter().filter(|(_, is_on)| *is_on);
        with_values
            .chain(switches.map(|(flag, _)| flag.to_owned()))
            .collect()
    }

    fn parse(flags: &[String]) -> Result<Self> {
        let command = Self::augment_args(clap::Command::new("task").no_binary_name(true));
        let parsed = command.try_get_matches_from(flags);
        parsed
            .and_then(|matches| Self::from_arg_matches(&matches))
            .context(|| "a task's flags")
    }

    /// Returns the flags with which a task took its last turn.
    pub fn kept_by(task: &StoredWorkspace) -> Result<Self> {
        Self::parse(&task.flags().context(|| "cannot read the task's flags")?)
    }

    /// Takes each flag that is not given from the task's last turn, and says so.
    pub fn inherit(&mut self, home: &Home, agent: &str) -> Result<()> {
        self.machine.name_task();
        let task = self.machine.task.as_ref().and_then(Task::name);
        let folder = place::resolve(self.machine.folder.as_deref().unwrap_or(Path::new(".")))?;
        let stored =
            task.map(|task| StoredWorkspace::find(home, &folder, agent, Some(task), false));
        let Some(stored) = stored
            .transpose()
            .context(|| "cannot read the task")?
            .flatten()
        else {
            return Ok(());
        };
        let given = self.lasting_flags();
        let name_of = |flag: &String| match flag.split('=').next().unwrap_or_default() {
            // These exclude each other.
            "--no-tools" | "--tool" | "--docker" => "tools".to_owned(),
            name => name.to_owned(),
        };
        let mut kept = stored.flags().context(|| "cannot read the task's flags")?;
        kept.retain(|flag| given.iter().all(|own| name_of(own) != name_of(flag)));
        if kept.is_empty() {
            return Ok(());
        }
        output::note(&format!("the task keeps {}", kept.join(" ")));
        let mut all = Self::parse(&[kept, given].concat())?;
        all.trace = self.trace.take();
        all.machine.folder = self.machine.folder.take();
        all.machine.task = self.machine.task.take();
        all.machine.policy.workspace = self.machine.policy.workspace;
        all.machine.policy.keep = self.machine.policy.keep;
        all.machine.policy.no_ask = self.machine.policy.no_ask;
        *self = all;
        Ok(())
    }

    pub fn gate_options(&self) -> Result<gate::Options> {
        let trace = self
            .trace
            .as_deref()
            .map(gate::Trace::to_file)
            .transpose()?
            .unwrap_or_default();
        Ok(gate::Options {
            trace,
            ..gate::Options::default()
        })
    }

    /// The options for a front that prints to a terminal, which draws no Markdown and no form.
    pub fn terminal_options(&self) -> Result<session::Options> {
        let gate = gate::Options {
            is_plain_text: true,
            ..self.gate_options()?
        };
        Ok(session::Options {
            gate,
            has_forms: false,
        })
    }
}

impl PolicyArgs {
    pub fn options(&self) -> Options {
        let usual = if self.mode == Some(Mode::FullAccess) {
            Network::Public
        } else {
            Network::Listed
        };
        Options {
            workspace: self.workspace,
            mode: self.mode.unwrap_or_default(),
            no_ask: self.no_ask,
            network: self.network.unwrap_or(usual),
            allow: self.allow.clone(),
            tools: if self.no_tools {
                Some(Tools::Off)
            } else {
                named_tools(&self.tool)
            },
            docker: self.docker,
            keep: self.keep,
            ..Options::default()
        }
    }
}

impl MachineArgs {
    /// Gives `--task new` its name, for a command that has one session.
    pub fn name_task(&mut self) {
        if let Some(task) = self.task.as_mut().filter(|task| task.is_new()) {
            *task = task.named();
            output::note(&format!(
                "the new task is {}",
                task.name().unwrap_or_default()
            ));
        }
    }

    pub fn catalog(&self, home: &Home) -> Result<Catalog> {
        let mut catalog = Catalog::open(home)?;
        catalog.image.clone_from(&self.policy.image);
        Ok(catalog)
    }

    pub fn launcher(&self, catalog: Catalog, agent: Agent) -> Result<Arc<Launcher>> {
        Ok(Launcher::new(
            catalog.home,
            catalog.vault,
            agent,
            self.options()?,
        ))
    }

    fn options(&self) -> Result<Options> {
        let folder = self.folder.as_deref().map(Folder::open).transpose()?;
        let ports = Ports {
            reached: self.port.clone(),
            published: self.publish.clone(),
        };
        Ok(Options {
            folder,
            task: self.task.clone(),
            ports: ports.over(Ports::default()),
            ..self.policy.options()
        })
    }

    /// The folder to work in. On a terminal, the person is asked whether they trust it, and if
    /// not, whether it may have their set-up.
    pub fn folders(&self, launcher: &Launcher) -> Result<Folders> {
        // A question that got no clear answer is not put again by the next step of one command.
        static HAS_ASKED: AtomicBool = AtomicBool::new(false);
        let is_first = !HAS_ASKED.swap(true, Ordering::Relaxed);
        let asks = is_first && !self.policy.no_ask && output::is_interactive();
        let found = launcher
            .scope
            .inspect(&launcher.scope.default_folder()?, &[])?;
        if asks && !found.trusted && self.policy.workspace.is_none() {
            ask_about_trust(launcher.home(), found.main())?;
        }
        let folders = launcher.folders(None, &[])?;
        if asks && !folders.trusted {
            ask_about_setup(
                launcher.home(),
                launcher.agent.in_folder(Path::new(folders.main())),
            )?;
        }
        Ok(folders)
    }
}

fn ask_about_trust(home: &Home, folder: &str) -> Result<()> {
    if Declined::read(home)?.folders.contains(folder) {
        return Ok(());
    }
    let question = format!(
        "Agents run a folder's own hooks and scripts. Do you trust what is in {}? If not, it \
         opens as a copy.",
        text::one_line(folder)
    );
    match output::yes_or_no(&question) {
        Some(true) => Trust::add(home, Path::new(folder), false)?,
        Some(false) => {
            Declined::edit(home, |declined| Ok(declined.folders.insert(folder.into())))?;
            output::note("you will not be asked again; `acp-runner trust` trusts it");
        }
        None => {}
    }
    Ok(())
}

fn ask_about_setup(home: &Home, agent: &Agent) -> Result<()> {
    let texts = machine::undecided_text(agent, home)?;
    if texts.is_empty() {
        return Ok(());
    }
    let id = &agent.id;
    let question = format!(
        "Code in a folder that you do not trust can read what {id} is given, and any secret \
         written there. Give {id} {} in such folders too?",
        text::one_line(&texts.join(", "))
    );
    if let Some(is_shared) = output::yes_or_no(&question) {
        SharedSetups::set_answer(home, id, is_shared)?;
        let other = if is_shared { " --no" } else { "" };
        output::note(&format!(
            "you will not be asked again; `acp-runner agents share {id}{other}` changes it"
        ));
    }
    Ok(())
}

pub fn named_tools(flags: &[Wanted]) -> Option<Tools> {
    (!flags.is_empty()).then(|| Tools::On(flags.to_vec()))
}

fn word_for(value: &impl ValueEnum) -> String {
    value
        .to_possible_value()
        .map(|word| word.get_name().to_owned())
        .unwrap_or_default()
}

/// Returns the server's address with no `/v1`, which each row adds if its agent needs that.
fn model_server(given: &str) -> Result<String, &'static str> {
    if let Ok(port) = given.parse::<u16>() {
        return Ok(format!("http://127.0.0.1:{port}"));
    }
    let url = url::Url::parse(given)
        .ok()
        .filter(|url| url.scheme().starts_with("http"));
    let url = url.ok_or("expected a port, or an address such as http://127.0.0.1:11434")?;
    Ok(url
        .as_str()
        .trim_end_matches('/')
        .trim_end_matches("/v1")
        .to_owned())
}

/// A bare number is seconds.
pub fn duration(given: &str) -> Result<Duration, humantime::DurationError> {
    given
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(given))
}
