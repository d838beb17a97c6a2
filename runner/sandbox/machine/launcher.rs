//! Starts the machines of one agent.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::OnceCell;

use super::bridging::Reach;
use super::copies::Copies;
use super::design::Design;
use super::locale::Locale;
use super::private::Ownership;
use super::seed::Sources;
use super::sign_in::Intent;
use super::{Machine, Provisions, keys, overlay, spare};
use crate::base::allow_entry::AllowEntry;
use crate::base::arch::Arch;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::machine_paths::{HOME, RUN, SCRATCH};
use crate::base::{digest, task};
use crate::config::part::Part;
use crate::config::record::{Agent, Environment, Ports};
use crate::config::sign_in::Tokens;
use crate::config::toolchain::Tools;
use crate::config::vault::Vault;
use crate::sandbox::bridges::broker::SignIn;
use crate::sandbox::bridges::mcp::ClientToolRegistry;
use crate::sandbox::bridges::{HostLog, Network};
use crate::sandbox::engine::{Engine, Running};
use crate::sandbox::folders::{Folder, Folders, Scope, Task, Workspace};
use crate::sandbox::live::{self, Live};
use crate::sandbox::part::{self, Built};
use crate::sandbox::plan::User;
use crate::sandbox::toolchain;

/// What the command line adds to a record.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Options {
    pub folder: Option<Folder>,
    pub workspace: Option<Workspace>,
    pub task: Option<Task>,
    pub mode: Mode,
    /// The runner's own questions are not put, and the answer is no.
    pub no_ask: bool,
    pub network: Network,
    pub allow: Vec<AllowEntry>,
    /// They are bridged whatever the folder's trust.
    pub ports: Ports,
    /// They lie over the record's.
    pub tools: Option<Tools>,
    /// Keeps every volume apart under this name, with one more at `/scratch`, for a trial run.
    pub scratch: Option<String>,
    /// The loopback port of a server that answers for every brokered host, for a trial run.
    pub scripted_model: Option<u16>,
    /// Stands for the person's home in a row's seeds, for a trial run.
    pub seed_home: Option<PathBuf>,
    /// How long to hold a spare machine for the next launch.
    pub keep: Option<Duration>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Agent,
    /// An agent that no session has yet, so no port is published.
    Spare,
    /// It gets no secrets, and reaches the hosts of the row's sign-in.
    Login,
    /// It gets no secrets.
    Shell,
}

#[derive(Clone)]
pub struct Launcher {
    pub agent: Agent,
    pub options: Options,
    pub scope: Scope,
    pub vault: Vault,
    pub client_tools: Arc<ClientToolRegistry>,
    pub hosts: Arc<HostLog>,
    engine: Arc<OnceCell<Engine>>,
    /// The input of each spare's holder, whose time starts when this closes.
    pub(super) holders: Arc<Mutex<Vec<tokio::process::Child>>>,
}

impl Launcher {
    pub fn new(home: Home, vault: Vault, agent: Agent, options: Options) -> Arc<Self> {
        let hosts = Arc::new(HostLog::new(&home, &agent.id));
        let scope = Scope {
            named: options.folder.clone(),
            honours_trust: agent.honours_trust,
            workspace: options.workspace,
            task: options.task.clone(),
            is_dry_run: options.mode == Mode::DryRun,
            is_remote: crate::sandbox::engine::is_remote(&home),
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

    /// The launcher with the settings that the person has made for these folders' main one.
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

    /// The folders of a session in `cwd`, or in the folder that the command line gave.
    pub fn folders(&self, cwd: Option<&Path>, additional: &[PathBuf]) -> Result<Folders> {
        match cwd {
            Some(cwd) => self.scope.folders(cwd, additional),
            None => self
                .scope
                .folders(&self.scope.default_folder()?, additional),
        }
    }

    pub async fn engine(&self) -> Result<&Engine> {
        self.engine
            .get_or_try_init(|| Engine::connect(self.home()))
            .await
    }

    pub(super) fn connected(&self) -> Option<&Engine> {
        self.engine.get()
    }

    /// Builds whatever is missing. Returns the image to start from, and the parts to mount.
    pub async fn build(&self) -> Result<(String, Vec<Built>)> {
        let (engine, id) = (self.engine().await?, &self.agent.id);
        match (
            part::Store::of(engine, self.home()),
            &self.agent.machine.image,
        ) {
            (Some(store), _) => build(&store, &self.agent, engine.user()).await,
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

    pub async fn start(self: &Arc<Self>, folders: Folders, purpose: Purpose) -> Result<Machine> {
        self.in_folders(&folders)
            .start_or_claim(folders, purpose, None)
            .await
    }

    /// With `init_request`, a spare whose agent has been sent that `initialize` will do. The
    /// launcher is that of [`Launcher::in_folders`].
    pub async fn start_or_claim(
        self: &Arc<Self>,
        folders: Folders,
        purpose: Purpose,
        init_request: Option<&serde_json::Value>,
    ) -> Result<Machine> {
        let (launcher, at) = (self.clone(), folders.clone());
        let (provisions, engine) = tokio::join!(
            task::blocking(move || launcher.gather(&at, purpose)),
            self.engine()
        );
        let (mut provisions, engine) = (provisions?, engine?);
        let claimed = match init_request.filter(|_| self.keeps(&folders)) {
            Some(init_request) => {
                Box::pin(spare::claim(
                    self,
                    &folders,
                    &provisions.digest,
                    init_request,
                ))
                .await?
            }
            None => None,
        };
        let running = if let Some((running, warm)) = claimed {
            provisions.warm = Some(warm);
            self.open_copies(&folders, &mut provisions).await?;
            running
        } else {
            let (running, swept) = tokio::join!(
                Box::pin(self.start_anew(&folders, &mut provisions)),
                engine.sweep()
            );
            if let Err(error) = swept {
                tracing::debug!("{error}");
            }
            running?
        };
        match Machine::provision(self.clone(), folders, running, provisions).await {
            Ok(machine) => Ok(machine),
            Err((running, failure)) => {
                running.stop().await;
                Err(failure)
            }
        }
    }

    async fn start_anew(
        self: &Arc<Self>,
        folders: &Folders,
        provisions: &mut Provisions,
    ) -> Result<Running> {
        let engine = self.engine().await?;
        let (image, parts) = self.build().await?;
        // The list is taken after the build, which can be long, and only if something
        // depends on it.
        let existing = if engine.owner().inherits || !provisions.layout.private.is_empty() {
            engine.volume_names(&self.agent.id).await?
        } else {
            Vec::new()
        };
        engine.require_isolation(&image).await?;
        let design = Design {
            agent: &self.agent,
            folders,
            owner: engine.owner(),
            existing: &existing,
            scratch: self.options.scratch.as_deref(),
        };
        let (launcher, at, mut layout, user) = (
            self.clone(),
            folders.clone(),
            provisions.layout.clone(),
            engine.user(),
        );
        let ownership = Ownership::of(self.home(), &design.private(&layout), &existing);
        // A cluster always gets the upload.
        if ownership.is_settled() && engine.builder().is_some() {
            layout.private.clear();
        }
        let overlay = task::blocking(move || {
            overlay::pack(&launcher.agent, &at, &layout, launcher.home(), user)
        })
        .await?;
        self.open_copies(folders, provisions).await?;
        // A cluster's image has its tools in it.
        if provisions.tools.is_some() && engine.builder().is_some() {
            provisions
                .layout
                .add(toolchain::mount(engine.owner(), true));
        }
        let plan = design.plan(image, user, &parts, &provisions.layout, overlay);
        provisions.built = parts;
        Ok(engine
            .start(&plan)
            .await
            .inspect(|_| ownership.remember())?)
    }

    async fn open_copies(&self, folders: &Folders, provisions: &mut Provisions) -> Result<()> {
        let opened = Copies::open(
            self.engine().await?,
            self.home(),
            &self.agent,
            folders,
            &mut provisions.layout,
        );
        provisions.copies = Box::pin(opened).await?;
        Ok(())
    }

    /// Whether each session gets a task of its own.
    pub fn makes_tasks(&self) -> bool {
        self.options.task.as_ref().is_some_and(Task::is_new)
    }

    pub(super) fn keeps(&self, folders: &Folders) -> bool {
        self.options.keep.is_some_and(|keep| !keep.is_zero())
            && !folders.list.is_empty()
            && !self.makes_tasks()
    }

    fn gather(&self, folders: &Folders, purpose: Purpose) -> Result<Provisions> {
        let (agent, home) = (&self.agent, self.home());
        let is_exposed = folders.trusted || agent.expose_to_untrusted;
        let mut variables = agent.env.clone();
        if matches!(purpose, Purpose::Login | Purpose::Shell) {
            variables.retain(|name, _| agent.secrets().all(|(secret, _)| secret != name.0));
        }
        let mut env = Environment::fetch(&variables, &agent.row.model_variables, &self.vault)?;
        let values = digest::short(env.iter().flat_map(<[_; 2]>::from));
        let mut brokered = keys::broker(agent, &mut env, folders.trusted)?;
        let sign_in = self.held_sign_in(purpose)?;
        if let (Some(sign_in), Some(oauth)) = (&sign_in, &agent.row.login.oauth) {
            brokered.add_sign_in(&agent.id, sign_in.clone(), oauth);
        }
        if !is_exposed {
            keys::withhold(agent, &mut env, !brokered.is_empty(), folders.main())?;
        }
        let intent = match purpose {
            Purpose::Shell => Intent::Leave,
            Purpose::Login => Intent::Login,
            Purpose::Agent | Purpose::Spare => Intent::Run(sign_in.as_ref().map(|it| it.file())),
        };
        if purpose == Purpose::Shell {
            // An agent may be running on the same state.
            brokered.stale_settings.clear();
        }
        let user = self.options.seed_home.as_ref().unwrap_or(&home.user);
        let seeds = Sources {
            agent,
            home,
            user,
            folders,
        }
        .gather(&brokered)?;
        let reach = Reach::gather(self, folders, purpose, brokered, &mut env)?;
        let tools = self.choose_tools(folders);
        let environments = tools.as_ref().map_or(&[][..], |it| &it.environments);
        let (mut layout, live) = live::lay_out(folders, agent, environments, home)?;
        seeds
            .host_links(user)
            .iter()
            .for_each(|(link, target)| layout.link_unless_taken(folders, link, target));
        let locale = Locale::of_host();
        let digest = if self.keeps(folders) {
            let Options { mode, network, .. } = &self.options;
            digest::short([
                self.fingerprint()?,
                values,
                seeds.digest(),
                reach.digest(),
                live.iter().map(Live::digest).collect(),
                format!("{folders:?}{layout:?}{mode:?}{network:?}{locale:?}{tools:?}"),
            ])
        } else {
            String::new()
        };
        Ok(Provisions {
            purpose,
            env,
            reach,
            intent,
            seeds,
            locale,
            tools,
            layout,
            live,
            parts: self.parts()?,
            built: Vec::new(),
            digest,
            copies: Copies::default(),
            warm: None,
        })
    }

    /// The sign-in in the vault, unless the agent is given a key.
    fn held_sign_in(&self, purpose: Purpose) -> Result<Option<Arc<SignIn>>> {
        let agent = &self.agent;
        let is_used = agent.has_sign_in && agent.keys().next().is_none();
        let oauth = agent.row.login.oauth.as_ref();
        let Some(oauth) =
            oauth.filter(|_| is_used && matches!(purpose, Purpose::Agent | Purpose::Spare))
        else {
            return Ok(None);
        };
        let tokens = Tokens::load(&self.vault, &agent.id)?;
        Ok(Some(Arc::new(SignIn::new(
            &agent.id,
            oauth,
            self.home(),
            &self.vault,
            tokens,
        ))))
    }

    pub(super) fn parts(&self) -> Result<Vec<Part>> {
        self.agent
            .machine
            .part
            .as_ref()
            .map_or(Ok(Vec::new()), |part| Part::with_needs(self.home(), part))
    }

    /// Changes whenever the agent might introduce itself differently.
    pub fn fingerprint(&self) -> Result<String> {
        let (agent, home) = (&self.agent, self.home());
        let parts = self.parts()?;
        let copies = agent.machine.copy.iter().map(|copy| {
            format!(
                "{:?}",
                home.expand(&copy.source)
                    .metadata()
                    .ok()
                    .map(|found| (found.len(), found.modified().ok()))
            )
        });
        let described = [
            env!("CARGO_PKG_VERSION").to_owned(),
            serde_json::json!(agent).to_string(),
        ];
        Ok(digest::short(
            parts
                .iter()
                .map(|part| part.digest(Arch::X64))
                .chain(copies)
                .chain(described),
        ))
    }
}

/// The image for `user` to start from, and the agent's parts, each built if it is missing.
pub async fn build(store: &part::Store, agent: &Agent, user: User) -> Result<(String, Vec<Built>)> {
    let machine = &agent.machine;
    let image = match &machine.image {
        Some(image) => image.clone(),
        None => part::base::require(store).await?,
    };
    // The image first: one that cannot be used should not cost a part's build.
    let image = store
        .engine
        .prepare(&image, user, &[HOME, SCRATCH, RUN, &machine.state])
        .await?;
    let parts = match &machine.part {
        Some(part) => store.require(part).await?,
        None => Vec::new(),
    };
    Ok((image, parts))
}
