//! Starts a host, for `serve` and for a program that embeds one.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::session::ServedSession;
use super::store::{self, Store};
use super::{Core, HostState, Settings, socket};
use crate::base::document::Format;
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::secret::Secret;
use crate::config::record::Catalog;
use crate::folders::{Folder, Scope};
use crate::gate::Machines;
use crate::machine;
use crate::session::{EngineMachines, Pool};

/// An Agent Host Protocol host, which runs every session in a container.
///
/// ```no_run
/// # async fn serve() -> Result<(), Box<dyn std::error::Error>> {
/// use acp_runner::{Agent, Host};
///
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:9187").await?;
/// let host = Host::builder().agent(Agent::named("gemini")).listen(listener).await?;
/// println!("{}", host.url());
/// host.serve_until(tokio::signal::ctrl_c()).await;
/// # Ok(())
/// # }
/// ```
pub struct Host {
    core: Arc<Core>,
    listener: TcpListener,
    address: SocketAddr,
    token: Secret,
}

/// Gathers what a [`Host`] serves.
#[derive(Default)]
#[must_use]
pub struct Builder {
    agents: Vec<Agent>,
    folders: Vec<PathBuf>,
}

/// An agent for a [`Host`] to serve.
pub struct Agent(Source);

enum Source {
    Named(String),
    Record(String),
}

/// Why a [`Host`] could not start, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.report())]
pub struct Error(Failure);

impl Agent {
    /// Chooses a shipped row or a stored record, by its name in `acp-runner agents list`.
    pub fn named(id: impl Into<String>) -> Self {
        Self(Source::Named(id.into()))
    }

    /// Describes an agent by the JSON text of a record, which is not stored.
    pub fn record(json: impl Into<String>) -> Self {
        Self(Source::Record(json.into()))
    }

    /// Returns the agent's id, and its record if that was given as text.
    fn into_entry(self) -> Result<(String, Option<String>)> {
        match self.0 {
            Source::Named(id) => Ok((id, None)),
            Source::Record(text) => {
                let record = Format::Json.parse(&text);
                let record = record.map_err(|problem| problem.in_file(Path::new("a record")))?;
                let id = record["id"]
                    .as_str()
                    .ok_or_else(|| Failure::new("a record has no `id`"))?;
                Ok((id.to_owned(), Some(text)))
            }
        }
    }
}

impl Builder {
    /// Serves this agent. With none, the host serves all the runner's, and clients may add more.
    pub fn agent(mut self, agent: Agent) -> Self {
        self.agents.push(agent);
        self
    }

    /// Lets clients look into this folder and start sessions in it. With none, the current one.
    pub fn folder(mut self, path: impl Into<PathBuf>) -> Self {
        self.folders.push(path.into());
        self
    }

    /// Checks the agents and the folders. `listener` has to be on loopback.
    pub async fn listen(self, listener: TcpListener) -> Result<Host, Error> {
        let settings = self.into_settings().map_err(Error)?;
        Host::start(settings, EngineMachines::new(), listener)
            .await
            .map_err(Error)
    }

    fn into_settings(self) -> Result<Settings> {
        let agents = self.agents.into_iter().map(Agent::into_entry);
        Ok(Settings {
            home: Home::find()?,
            folders: self.folders,
            machine: machine::Options::default(),
            image: None,
            agents: agents.collect::<Result<BTreeMap<_, _>>>()?,
        })
    }
}

impl Host {
    /// Returns a builder with no agents or folders chosen yet.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Checks the listener, the folders and the chosen agents, and loads the stored sessions.
    pub(crate) async fn start(
        settings: Settings,
        machines: Arc<dyn Machines>,
        listener: TcpListener,
    ) -> Result<Self> {
        let address = listener
            .local_addr()
            .context(|| "cannot read the listener's address")?;
        if !address.ip().is_loopback() {
            let message =
                format!("{address} is not on loopback, and the token would travel in clear");
            return Err(Failure::new(message));
        }
        crate::engine::Owner::settle_origin(&settings.home)?;
        let token = store::token(&settings.home)?;
        let core = Arc::new(Core {
            folders: open_folders(&settings)?,
            state: Mutex::default(),
            store: Store::new(&settings.home),
            pool: Pool::new(machines),
            records: tokio::sync::Mutex::default(),
            stopped: CancellationToken::new(),
            settings,
        });

        let chosen: Vec<_> = core.settings.agents.keys().cloned().collect();
        let check_chosen = move |catalog: &Catalog| {
            for id in &chosen {
                catalog.agent(id)?;
            }
            Ok(())
        };
        core.change_records(check_chosen).await?;
        core.restore();
        Ok(Self {
            core,
            listener,
            address,
            token,
        })
    }

    /// Returns the address that clients connect to. It holds the token, so it is a secret.
    pub fn url(&self) -> String {
        format!("ws://{}/?tkn={}", self.address, self.token.expose())
    }

    /// Serves until `stop` is ready, and returns when the sessions are stored and the machines
    /// gone.
    pub async fn serve_until(self, stop: impl Future) {
        let Self {
            core,
            listener,
            token,
            ..
        } = self;
        // If this future is dropped, the tasks must not outlive it.
        let stopper = core.stopped.clone().drop_guard();
        core.spawn(core.clone().release_idle_sessions());
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let serve = async {
            tokio::select! {
                _ = axum::serve(listener, socket::routes(core.clone(), &token)) => {}
                _ = stop => {}
            }
            drop(stopper);
        };
        tokio::join!(serve, core.store.write_until(&core.stopped));

        // The sessions are dropped with the state unlocked.
        let ended = std::mem::take(&mut *core.state());
        drop::<HostState>(ended);
        core.pool.stop().await;
    }
}

/// Opens the folders that the settings name, or else the default one.
fn open_folders(settings: &Settings) -> Result<Vec<Folder>> {
    if !settings.folders.is_empty() {
        return settings
            .folders
            .iter()
            .map(|path| Ok(Folder::open(path)?))
            .collect();
    }
    // As for any machine, the home folder is served only when it is named.
    let scope = Scope::new(settings.home.clone());
    Ok(scope.inspect(&scope.default_folder()?, &[])?.list)
}

impl Core {
    /// Loads what an earlier process stored. Sessions of other hosts stay on the disk.
    fn restore(&self) {
        let state = &mut *self.state();
        for profile in self.store.profiles() {
            state
                .agents
                .profiles
                .insert(profile.provider.clone(), profile);
        }
        state.agents.publish(&mut state.hub);

        let chosen = &self.settings.agents;
        for record in self.store.sessions() {
            let is_admitted = |folder: &String| self.admit(Path::new(folder)).is_ok();
            let serves_folders =
                !record.working_directory.is_empty() && record.folders().iter().all(is_admitted);
            let serves_agent = chosen.is_empty() || chosen.contains_key(&record.agent);
            if serves_folders && serves_agent {
                state
                    .sessions
                    .insert(record.id.clone(), ServedSession::stored(record));
            }
        }
    }
}
