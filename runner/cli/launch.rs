//! The flags of every command that starts a machine.

use std::fmt::Display;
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
use crate::machine::{self, LaunchSpec, Launcher, Mode, Options};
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
    #[arg(long, value_name = "[LOCAL_PORT:]PORT")]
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
    /// Returns the launch of the agent `id` that these flags describe.
    pub fn spec(&self, id: &str) -> Result<LaunchSpec> {
        let options = Options {
            local_model: self.local_model.clone(),
            flags: self.lasting_flags(),
            ..self.machine.options()?
        };
        Ok(LaunchSpec {
            agent: id.to_owned(),
            model: self.model.clone(),
            image: self.machine.policy.image.clone(),
            options,
        })
    }

    /// Makes the launcher of the agent `id`, and fails if these flags do not suit that agent.
    pub fn launcher(&self, home: &Home, id: &str) -> Result<Arc<Launcher>> {
        let launcher = self.spec(id)?.launcher(home)?;
        if self.local_model.is_some() && launcher.agent.row.local_model.is_empty() {
            return Err(Failure::new(format!("{id} cannot use a local model"))
                .with_hint("goose, qwen, codex and claude can"));
        }
        Ok(launcher)
    }

    /// Returns those of the flags that a task keeps, each as one word.
    fn lasting_flags(&self) -> Vec<String> {
        let machine = &self.machine;
        let policy = &machine.policy;
        let mut flags = Vec::new();
        let mut add = |name: &str, value: &dyn Display| flags.push(format!("--{name}={value}"));
        if let Some(mode) = &policy.mode {
            add("mode", &word_for(mode));
        }
        if let Some(network) = &policy.network {
            add("network", &word_for(network));
        }
        for host in &policy.allow {
            add("allow", host);
        }
        for tool in &policy.tool {
            add("tool", tool);
        }
        for port in &machine.port {
            add("port", port);
        }
        for ports in &machine.publish {
            add("publish", &format!("{}:{}", ports.host, ports.machine));
        }
        if let Some(image) = &policy.image {
            add("image", image);
        }
        if let Some(model) = &self.model {
            add("model", model);
        }
        if let Some(address) = &self.local_model {
            add("local-model", address);
        }

        if policy.docker {
            flags.push("--docker".into());
        }
        if policy.no_tools {
            flags.push("--no-tools".into());
        }
        flags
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
        let folder = place::resolve_or_current(self.machine.folder.as_deref())?;
        if task.is_none() {
            return Ok(());
        }
        let stored = StoredWorkspace::find(home, &folder, agent, task, false);
        let Some(stored) = stored.context(|| "cannot read the task")? else {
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
        let trace = open_trace(self.trace.as_deref())?;
        Ok(gate::Options {
            trace,
            ..gate::Options::default()
        })
    }

    /// Returns the options of a front that prints to a terminal, with the trace that a flag names.
    pub fn terminal_options(&self) -> Result<session::Options> {
        Ok(for_terminal(self.gate_options()?))
    }
}

impl PolicyArgs {
    pub fn options(&self) -> Options {
        let default_network = if self.mode == Some(Mode::FullAccess) {
            Network::Public
        } else {
            Network::Listed
        };
        Options {
            workspace: self.workspace,
            mode: self.mode.unwrap_or_default(),
            no_ask: self.no_ask,
            network: self.network.unwrap_or(default_network),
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

    /// Makes the launcher of a machine that is given no secrets, and so does not mind one that is
    /// missing.
    pub fn launcher_without_secrets(&self, home: &Home, id: &str) -> Result<Arc<Launcher>> {
        let mut catalog = Catalog::open(home)?;
        catalog.image.clone_from(&self.policy.image);
        let agent = catalog.describe(id)?;
        catalog.check_machine(&agent)?;
        let options = self.options()?;
        Ok(Launcher::new(catalog.home, catalog.vault, agent, options))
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

    /// Returns the folders to work in. On a terminal, the person is first asked whether they trust
    /// the folder, and if not, whether it may have their set-up.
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

/// Returns the options of a front that prints to a terminal, which draws no Markdown and no form.
pub fn for_terminal(mut gate: gate::Options) -> session::Options {
    gate.is_plain_text = true;
    session::Options {
        gate,
        has_forms: false,
    }
}

/// Opens the trace that `--trace` names. With no file, nothing is recorded.
pub fn open_trace(file: Option<&Path>) -> Result<gate::Trace> {
    match file {
        Some(file) => gate::Trace::to_file(file),
        None => Ok(gate::Trace::default()),
    }
}

/// Asks whether the person trusts the folder, unless they have said no before.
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

/// Asks whether the person's set-up of the agent may enter folders that they do not trust.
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

/// Returns the tools that `--tool` names, or `None` if that flag is not given.
pub fn named_tools(flags: &[Wanted]) -> Option<Tools> {
    if flags.is_empty() {
        return None;
    }
    Some(Tools::On(flags.to_vec()))
}

/// Returns a flag's value as it is typed.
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

/// Parses a duration such as `90s` or `10m`. A bare number is seconds.
pub fn duration(given: &str) -> Result<Duration, humantime::DurationError> {
    given
        .parse()
        .map(Duration::from_secs)
        .or_else(|_| humantime::parse_duration(given))
}
