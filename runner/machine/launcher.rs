//! What the machines of one agent have in common: its options, its engine and its parts.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::OnceCell;

use super::system_record::wants_hand_over;
use crate::base::allow_entry::AllowEntry;
use crate::base::arch::Arch;
use crate::base::data_file::DataFile;
use crate::base::digest;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::machine_paths::{HOME, RUN, SCRATCH};
use crate::config::answers::{Answers, Permit};
use crate::config::part::Part;
use crate::config::record::{Agent, Catalog, Ports};
use crate::config::toolchain::Tools;
use crate::config::vault::Vault;
use crate::engine::Engine;
use crate::engine::plan::User;
use crate::folders::{Folder, Folders, Scope, Task, Workspace};
use crate::network::mcp::ClientToolRegistry;
use crate::network::{HostLog, Network};
use crate::part::{self, Built};

/// What the command line adds to a record.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Options {
    pub folder: Option<Folder>,
    pub workspace: Option<Workspace>,
    pub task: Option<Task>,
    pub mode: Mode,
    /// Whether the runner's own questions are left unasked, and so answered with no.
    pub no_ask: bool,
    pub network: Network,
    pub allow: Vec<AllowEntry>,
    /// The ports that flags name. They are bridged whatever the folder's trust.
    pub ports: Ports,
    /// The tools that flags name, which are laid over the record's.
    pub tools: Option<Tools>,
    pub docker: bool,
    /// Keeps every volume apart under this name, with one more at `/scratch`, for a trial run.
    pub scratch: Option<String>,
    /// The loopback port of a server that answers for every brokered host, for a trial run.
    pub scripted_model: Option<u16>,
    /// Stands for the person's home in a row's seeds, for a trial run.
    pub seed_home: Option<PathBuf>,
    /// How long to hold a spare machine for the next launch.
    pub keep: Option<Duration>,
    /// The address of a model server that takes the vendor's place.
    pub local_model: Option<String>,
    /// The flags that a task keeps, as they were typed.
    pub flags: Vec<String>,
}

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    serde::Serialize,
    serde::Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// The agent's permission requests come to you
    #[default]
    Restricted,
    /// The folder is read-only; reads are allowed and the rest rejected
    DryRun,
    /// Permission requests are allowed without asking
    Unrestricted,
    /// As unrestricted, and any public host can be reached
    FullAccess,
}

/// A description of a launch, from which any process can make the same [`Launcher`].
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct LaunchSpec {
    /// The agent's id.
    pub agent: String,
    /// The model to use instead of the record's.
    pub model: Option<String>,
    /// The image to use instead of the record's.
    pub image: Option<String>,
    pub options: Options,
}

/// What a machine is started for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Agent,
    /// An agent that no session has yet, so no port is published.
    Spare,
    /// A sign-in. The machine gets no secrets, and reaches the hosts of the row's sign-in.
    Login,
    /// A shell. The machine gets no secrets.
    Shell,
}

/// Starts the machines of one agent, and holds what they share.
#[derive(Clone)]
pub struct Launcher {
    pub agent: Agent,
    pub options: Options,
    pub scope: Scope,
    pub vault: Vault,
    pub client_tools: Arc<ClientToolRegistry>,
    pub hosts: Arc<HostLog>,
    engine: Arc<OnceCell<Engine>>,
    /// The processes that hold spares. Each one's time starts when its input closes.
    pub(super) holders: Arc<Mutex<Vec<tokio::process::Child>>>,
}

impl LaunchSpec {
    /// Makes a launcher from the agent's record and the vault as they are now.
    pub fn launcher(&self, home: &Home) -> Result<Arc<Launcher>> {
        let mut catalog = Catalog::open(home)?;
        catalog.image.clone_from(&self.image);
        let mut agent = catalog.agent(&self.agent)?;
        if let Some(model) = &self.model {
            agent.choose_model(model.clone());
        }
        let options = self.options.clone();
        Ok(Launcher::new(catalog.home, catalog.vault, agent, options))
    }
}

impl Launcher {
    pub fn new(home: Home, vault: Vault, mut agent: Agent, options: Options) -> Arc<Self> {
        if let Some(address) = &options.local_model {
            agent.use_local_model(address);
        }
        let hosts = Arc::new(HostLog::new(&home, &agent.id));
        let scope = Scope {
            named: options.folder.clone(),
            honours_trust: agent.honours_trust,
            workspace: options.workspace,
            task: options.task.clone(),
            is_dry_run: options.mode == Mode::DryRun,
            home,
        };
        Arc::new(Self {
            agent,
            options,
            scope,
            vault,
            client_tools: Arc::default(),
            hosts,
            engine: Arc::default(),
            holders: Arc::default(),
        })
    }

    /// Returns the launcher with the person's settings for the main one of `folders`.
    pub fn in_folders(self: &Arc<Self>, folders: &Folders) -> Arc<Self> {
        let folder = Path::new(folders.main());
        let agent = self.agent.in_folder(folder);
        if std::ptr::eq(agent, &raw const self.agent) {
            return self.clone();
        }
        let ports = self
            .options
            .ports
            .clone()
            .over(self.agent.ports_named_for(folder));
        Arc::new(Self {
            agent: agent.clone(),
            options: Options {
                ports,
                ..self.options.clone()
            },
            ..Self::clone(self)
        })
    }

    pub fn home(&self) -> &Home {
        &self.scope.home
    }

    /// Returns the folders of a session in `cwd`, or in the folder that the command line gave.
    pub fn folders(&self, cwd: Option<&Path>, additional: &[PathBuf]) -> Result<Folders> {
        match cwd {
            Some(cwd) => self.scope.folders(cwd, additional),
            None => self
                .scope
                .folders(&self.scope.default_folder()?, additional),
        }
    }

    /// Returns the engine, and connects to it at the first call.
    pub async fn engine(&self) -> Result<&Engine> {
        self.engine
            .get_or_try_init(|| Engine::connect(self.home()))
            .await
    }

    /// Returns the engine if it is connected already.
    pub(super) fn connected(&self) -> Option<&Engine> {
        self.engine.get()
    }

    /// Builds whatever is missing. Returns the image to start from, and the parts to mount.
    pub async fn build(&self) -> Result<(String, Vec<Built>)> {
        let engine = self.engine().await?;
        let id = &self.agent.id;
        let store = part::Store::of(engine, self.home());
        match (store, &self.agent.machine.image) {
            (Some(store), _) => build(&store, &self.agent, None).await,
            (None, Some(image)) => Ok((image.clone(), Vec::new())),
            (None, None) => {
                let failure = Failure::new(format!("on Kubernetes, {id} needs an image"));
                Err(failure.with_hint(format!(
                    "make one with `acp-runner image {id} --tag NAME --push`, \
                     and name it with --image"
                )))
            }
        }
    }

    /// Returns whether a flag or a setting has turned Docker on.
    pub(super) fn has_docker(&self) -> bool {
        self.options.docker || self.agent.machine.docker
    }

    /// Returns the ports that flags and settings name for a folder of this trust.
    pub(super) fn named_ports(&self, is_trusted: bool) -> Ports {
        let machine = &self.agent.machine;
        let of_flags = self.options.ports.clone();
        if !is_trusted && !self.agent.expose_to_untrusted {
            return of_flags;
        }
        of_flags.over(Ports {
            reached: machine.ports.clone(),
            published: machine.publish.clone(),
        })
    }

    /// Returns what the person has agreed to for good in the main folder.
    pub(super) fn remembered(&self, folders: &Folders) -> Result<Vec<Permit>> {
        let answers = Answers::read(self.home())?;
        Ok(answers.in_folder(Path::new(folders.main())).to_vec())
    }

    /// Returns whether each session gets a task of its own.
    pub fn makes_tasks(&self) -> bool {
        self.options.task.as_ref().is_some_and(Task::is_new)
    }

    /// Returns whether a spare machine is to be kept for these folders.
    pub(super) fn keeps(&self, folders: &Folders) -> bool {
        self.options.keep.is_some_and(|keep| !keep.is_zero())
            && !folders.list.is_empty()
            && !self.makes_tasks()
    }

    /// Returns the agent's part, with the parts that it needs.
    pub(super) fn parts(&self) -> Result<Vec<Part>> {
        match &self.agent.machine.part {
            Some(part) => Part::with_needs(self.home(), part),
            None => Ok(Vec::new()),
        }
    }

    /// Returns a digest that changes whenever the agent might introduce itself differently.
    pub fn fingerprint(&self) -> Result<String> {
        let parts = self.parts()?;
        let mut inputs: Vec<_> = parts.iter().map(|part| part.digest(Arch::X64)).collect();
        for copy in &self.agent.machine.copy {
            let metadata = self.home().expand(&copy.source).metadata().ok();
            let stamp = metadata.map(|metadata| (metadata.len(), metadata.modified().ok()));
            inputs.push(format!("{stamp:?}"));
        }
        inputs.push(env!("CARGO_PKG_VERSION").to_owned());
        inputs.push(serde_json::json!(self.agent).to_string());
        Ok(digest::short(inputs))
    }
}

/// Returns the image to start from, and the agent's parts, each built if it is missing. The image
/// is for this engine's machines, or else for pods that run as `pod_user`.
pub async fn build(
    store: &part::Store,
    agent: &Agent,
    pod_user: Option<User>,
) -> Result<(String, Vec<Built>)> {
    let machine = &agent.machine;
    let engine = &store.engine;
    let prepare = async {
        let source = match &machine.image {
            Some(image) => image.clone(),
            None => part::base::require(store).await?,
        };
        let may_be_large = machine.image.is_some() && !wants_hand_over(&store.home, &source);
        let source = if pod_user.is_some() || may_be_large {
            source
        } else {
            engine.hand_over(&source).await?
        };
        let owned = ["/run", HOME, SCRATCH, RUN, &machine.state];
        let user = pod_user.unwrap_or(engine.user);
        Result::<_>::Ok(engine.prepare_for_agent(&source, user, &owned).await?)
    };
    let parts = async {
        match &machine.part {
            Some(part) => store.require(part).await,
            None => Ok(Vec::new()),
        }
    };

    if machine.image.is_some() {
        // An image of the person's that cannot be used should not cost a part's build.
        return Ok((Box::pin(prepare).await?, Box::pin(parts).await?));
    }
    // A part is downloaded while the image is built, and then waits for that.
    tokio::try_join!(Box::pin(prepare), Box::pin(parts))
}
