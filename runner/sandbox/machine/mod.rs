//! A running machine: its container, its seeded state and its bridges.

mod copies;
mod design;
mod keys;
mod launcher;
mod overlay;
mod seed;
mod spare;
mod tools;

use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::sync::OnceCell;

pub use keys::untrusted_hint;
pub use launcher::{Launcher, Mode, Options, Purpose, build};
pub use spare::{hold as hold_spare, spares};

use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::machine_paths::{HOME, RUN};
use crate::base::net::{self, Dialer};
use crate::base::task::{self, Task};
use crate::config::record::Agent;
use crate::sandbox::bridges::broker::Broker;
use crate::sandbox::bridges::egress::{Egress, HostApproval, Network};
use crate::sandbox::bridges::{mcp, ports};
use crate::sandbox::engine::Running;
use crate::sandbox::link::{Link, Output, Process, Spawn};
use crate::sandbox::workspace::copy::{LeftOut, PrivateCopy};
use crate::sandbox::workspace::git::{Config, settings};
use crate::sandbox::workspace::{Folders, Layout, Live};

pub struct Machine {
    pub folders: Folders,
    launcher: Arc<Launcher>,
    running: Running,
    /// What every process of the agent's starts with.
    template: Spawn,
    copies: copies::Copies,
    live: Option<Live>,
    /// What the start had to say about the workspace, for the first turn.
    notices: Mutex<Vec<String>>,
    /// Where git here differs from the person's, for every session.
    limits: OnceCell<Vec<String>>,
    egress: Arc<Egress>,
    mcp: mcp::Bridge,
    _bridges: Vec<Task>,
    /// What a spare must hand over, and what one has.
    digest: String,
    endpoints: spare::Endpoints,
    warm: Mutex<Option<spare::Warm>>,
}

/// What is read from the host before a container exists, so that bad input leaves nothing behind.
struct Provisions {
    purpose: Purpose,
    env: crate::config::record::Environment,
    brokered: keys::Brokered,
    seeds: seed::Seeds,
    layout: Layout,
    live: Option<Live>,
    copies: copies::Copies,
    allowed: Vec<crate::base::host::HostPattern>,
    /// The `bin` folders of the parts.
    path: Vec<String>,
    /// The digest of all these provisions, which tells whether a spare has the same.
    digest: String,
    /// A spare that was claimed has been given its files already.
    warm: Option<spare::Warm>,
}

impl Machine {
    async fn provision(
        launcher: Arc<Launcher>,
        folders: Folders,
        running: Running,
        mut provisions: Provisions,
    ) -> Result<Self, (Running, Failure)> {
        let (agent, link) = (&launcher.agent, &running.link);
        let network = launcher.options.network;
        let mut egress = Egress::new(network, provisions.allowed, Dialer::from_environment());
        let brokered_hosts = provisions.brokered.hosts.into_iter().map(Into::into);
        egress.quiet = agent.row.quiet_hosts.iter().cloned().chain(brokered_hosts).collect();
        egress.log = launcher.hosts.clone();
        let egress = Arc::new(egress);

        let mut endpoints = spare::Endpoints::default();
        let routes = provisions.brokered.ports.values_mut().flatten();
        match &provisions.warm {
            Some(warm) => {
                endpoints.proxy = warm.endpoints.proxy;
                routes
                    .zip(&warm.endpoints.stand_ins)
                    .for_each(|(route, given)| route.stand_in.clone_from(given));
            }
            None => endpoints.stand_ins = routes.map(|route| route.stand_in.clone()).collect(),
        }
        let bridge = async {
            // The fixed ports first, before one is taken by chance.
            let mut bridges = bridge_ports(link, agent, &folders, provisions.purpose).await?;
            for (port, routes) in provisions.brokered.ports {
                let listener = link
                    .listen(port)
                    .await
                    .context(|| format!("cannot open the key broker's port {port}"))?;
                bridges.push(Broker::serve(routes, network, launcher.hosts.clone(), listener));
            }
            let (proxy, mcp) =
                tokio::try_join!(biased; link.listen(endpoints.proxy), mcp::Bridge::open(link))
                    .context(|| "cannot open the machine's ports")?;
            endpoints.proxy = proxy.port;
            bridges.push(egress.clone().serve(proxy));
            Ok((bridges, mcp))
        };
        let files = async {
            if provisions.warm.is_some() {
                return Ok(false);
            }
            Ok(tokio::try_join!(
                provisions.seeds.write(link),
                write_own_files(link, launcher.home(), network)
            )?
            .1)
        };
        let workspace = Box::pin(async {
            match &provisions.live {
                Some(live) => Ok(live.start(&running).await),
                None => provisions.copies.catch_up(link).await.map(|()| Vec::new()),
            }
        });
        let ((bridges, mcp), has_authorities, notices) =
            match tokio::try_join!(bridge, files, workspace) {
                Ok(provisioned) => provisioned,
                Err(failure) => return Err((running, failure)),
            };

        let own = own_variables(endpoints.proxy, has_authorities);
        let env =
            own.iter().map(|(name, value)| (*name, value.as_str())).chain(provisions.env.iter());
        let template = Spawn {
            env: env.map(|(name, value)| format!("{name}={value}")).collect(),
            path: provisions.path,
            cwd: agent.cwd.clone().unwrap_or_else(|| folders.cwd().to_owned()),
            ..Spawn::default()
        };
        Ok(Self {
            folders,
            launcher,
            running,
            template,
            copies: provisions.copies,
            live: provisions.live,
            notices: notices.into(),
            limits: OnceCell::new(),
            egress,
            mcp,
            _bridges: bridges,
            digest: provisions.digest,
            endpoints,
            warm: provisions.warm.into(),
        })
    }

    pub fn link(&self) -> &Link {
        &self.running.link
    }

    /// Each copy, with what was left out of it.
    pub fn copies(&self) -> &[(PrivateCopy, LeftOut)] {
        &self.copies.all
    }

    /// Brings in what the person has changed. Returns notices for them, as Markdown.
    pub async fn before_turn(&self) -> Result<Vec<String>> {
        let limits = self.limits.get_or_init(|| self.find_limits()).await.clone();
        let news = match &self.live {
            Some(live) => Box::pin(live.before_turn(&self.running)).await?,
            None => {
                self.copies.sync(Some(self.link()).filter(|_| !self.folders.is_read_only)).await?
            }
        };
        Ok([limits, std::mem::take(&mut task::lock(&self.notices)), news].concat())
    }

    /// Follows every turn, however it ended. Returns notices for the person, as Markdown.
    pub async fn after_turn(&self) -> Vec<String> {
        match &self.live {
            Some(live) => Box::pin(live.after_turn(&self.running)).await,
            None => Vec::new(),
        }
    }

    async fn find_limits(&self) -> Vec<String> {
        let (mut limits, mut has_lfs) = (Vec::new(), false);
        if let Some(live) = &self.live {
            (limits, has_lfs) = (live.notes.clone(), live.has_lfs());
        }
        for copy in self.copies().iter().map(|(copy, _)| copy.clone()) {
            let (more, uses_lfs) = task::blocking(move || copy.git_limits()).await;
            limits.extend(more);
            has_lfs |= uses_lfs;
        }
        if has_lfs && self.run(&["git-lfs", "version"]).await.is_err() {
            limits.push(
                "The machine's image has no git-lfs, so git there fails on LFS files.".into(),
            );
        }
        limits
    }

    /// From now on an unlisted host is put to `host_approval` before it is refused.
    pub fn ask_about_hosts(&self, host_approval: HostApproval) {
        let _ = self.egress.host_approval.set(host_approval);
    }

    /// Waits until the link has ended, and says why.
    pub async fn ending(&self) -> String {
        self.running.ending().await
    }

    /// What the person can do once the link has ended.
    pub fn hint_after_ending(&self) -> &'static str {
        self.live.as_ref().and_then(Live::hint).unwrap_or("`acp-runner doctor` checks the engine")
    }

    /// The agent, with its answer to `initialize` if it comes from a spare.
    pub async fn spawn_agent(&self) -> Result<(Process, Option<Value>)> {
        let warm = task::lock(&self.warm).take();
        if let Some(warm) = warm {
            return Ok((warm.process, Some(warm.init_response)));
        }
        let agent = &self.launcher.agent;
        Ok((self.spawn(self.command([&agent.command].into_iter().chain(&agent.args))).await?, None))
    }

    /// A command with the agent's environment and working directory, to adjust and then spawn.
    pub fn command(&self, argv: impl IntoIterator<Item = impl AsRef<str>>) -> Spawn {
        Spawn {
            argv: argv.into_iter().map(|word| word.as_ref().to_owned()).collect(),
            ..self.template.clone()
        }
    }

    pub async fn spawn(&self, command: Spawn) -> Result<Process> {
        let program = command.argv.first().map_or("", String::as_str);
        self.link().spawn(&command).await.map_err(|error| {
            if error.kind() != std::io::ErrorKind::NotFound {
                return Failure::new(format!("cannot start `{program}` in the machine: {error}"));
            }
            let agent = &self.launcher.agent;
            let install = agent.install.as_ref().and_then(|install| install.get("linux").unwrap_or(install).as_str());
            let install = install.map(|line| format!("; in an image, install it with `{line}`")).or_else(|| Some(format!("; see {}", agent.page.as_ref()?)));
            Failure::new(format!("command `{program}` was not found in the machine")).with_hint(format!(
                "it must come from the record's `machine.part`, `machine.image` or `machine.copy`{}",
                install.unwrap_or_default()
            ))
        })
    }

    /// Runs a command to its end, and returns what it printed.
    pub async fn run(&self, argv: &[&str]) -> Result<String> {
        let output = self.spawn(self.command(argv)).await?.output().await;
        output.and_then(Output::checked).context(|| format!("`{}` failed in the machine", argv[0]))
    }

    /// Bridges one session's MCP servers: those that the editor asked for, and `host`.
    pub async fn bridge_tools(
        &self,
        requested: &[Value],
        over_http: bool,
    ) -> Result<Vec<mcp::Ticket>> {
        let offers = tools::offers(self, requested).await?;
        Ok(offers
            .into_iter()
            .map(|(name, offer)| self.mcp.offer(&name, offer, over_http))
            .collect())
    }

    /// Returns once the container is gone.
    pub async fn stop(&self) {
        self.running.stop().await;
        if let Some(live) = &self.live {
            for notice in Box::pin(live.end(&self.running.engine)).await {
                tracing::warn!("{notice}");
            }
        }
    }
}

async fn bridge_ports(
    link: &Link,
    agent: &Agent,
    folders: &Folders,
    purpose: Purpose,
) -> Result<Vec<Task>> {
    let mut bridges = Vec::new();
    if !folders.trusted && !agent.expose_to_untrusted {
        return Ok(bridges);
    }
    for &port in &agent.machine.ports {
        bridges.push(
            ports::reach_host(link, port).await.context(|| format!("cannot bridge port {port}"))?,
        );
    }
    for &port in agent
        .machine
        .publish
        .iter()
        .filter(|_| !folders.list.is_empty() && purpose != Purpose::Spare)
    {
        // Another session of the same record may have it, which must not keep this one from
        // opening.
        match ports::publish(link.clone(), port).await {
            Ok(bridge) => bridges.push(bridge),
            Err(error) => tracing::warn!("cannot publish port {port} on 127.0.0.1: {error}"),
        }
    }
    Ok(bridges)
}

fn authorities_path() -> String {
    format!("{RUN}/ca.pem")
}

/// Writes the person's git settings, and says whether the host's CA roots were written too.
async fn write_own_files(link: &Link, home: &Home, network: Network) -> Result<bool> {
    let user = home.user.clone();
    let (git, authorities) = task::blocking(move || {
        let config = Config::read(&user, None, false).unwrap_or_else(|error| {
            tracing::warn!("git in the machine lacks your settings: {error}");
            Config::default()
        });
        let authorities = if network == Network::None { "" } else { net::authorities() };
        (settings::for_home(&config, Path::new(HOME)), authorities)
    })
    .await;
    let write = async {
        let mut files = link.files().await?;
        // Other machines share this home.
        files.lock(Path::new(HOME)).await?;
        for (path, content) in &git {
            files.write(path, 0o644, content).await?;
        }
        files.write(Path::new(&authorities_path()), 0o644, authorities.as_bytes()).await?;
        files.settle().await
    };
    write.await.context(|| "cannot write the machine's own files")?;
    Ok(!authorities.is_empty())
}

fn own_variables(proxy_port: u16, has_authorities: bool) -> Vec<(&'static str, String)> {
    let mut variables = vec![
        ("HOME", HOME.to_owned()),
        ("LANG", "C.UTF-8".to_owned()),
        ("NODE_USE_ENV_PROXY", "1".to_owned()),
        // A repository's subfolder is a mount of its own.
        ("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1".to_owned()),
    ];
    variables.extend(
        ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"]
            .map(|name| (name, format!("http://127.0.0.1:{proxy_port}"))),
    );
    // No agent bypasses a proxy for loopback by itself, and the bridges are there.
    variables
        .extend(["NO_PROXY", "no_proxy"].map(|name| (name, "127.0.0.1,localhost,::1".to_owned())));
    let readers = [
        "SSL_CERT_FILE",
        "NODE_EXTRA_CA_CERTS",
        "CURL_CA_BUNDLE",
        "REQUESTS_CA_BUNDLE",
        "GIT_SSL_CAINFO",
    ];
    variables.extend(
        readers.into_iter().filter(|_| has_authorities).map(|name| (name, authorities_path())),
    );
    variables
}
