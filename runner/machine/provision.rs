//! Turns a container that has just started into a machine: its bridges, files and workspace.

use std::collections::BTreeMap;
use std::mem::take;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::OnceCell;

use super::live::LiveFolders;
use super::services::{MachineContext, Services};
use super::{
    Groups, Launcher, Machine, PersonChannel, Purpose, Toolchains, bridging, copies, environment,
    keys, locale, network, own_files, seed, sign_in, spare, system_record, toolchains,
};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::machine_paths::IMAGE_CA_BUNDLE;
use crate::base::task::{self, Task};
use crate::config::answers::Permit;
use crate::config::part::Part;
use crate::config::record::{Agent, Environment};
use crate::engine::Running;
use crate::engine::join;
use crate::folders::Folders;
use crate::link::services::PROXY_PORT;
use crate::link::{Link, Spawn};
use crate::network::egress::Egress;
use crate::network::mcp;
use crate::part::Built;
use crate::toolchain::Choice;
use crate::volumes;
use crate::volumes::layout::Layout;

/// Another machine holds the state's lock for as long as its own seeding takes.
const SEED_TIMEOUT: Duration = Duration::from_mins(2);

/// What is read from the host before a container exists, so that bad input leaves nothing behind.
pub(super) struct Provisions {
    pub purpose: Purpose,
    pub env: Environment,
    pub policy: bridging::NetworkPolicy,
    pub intent: sign_in::Intent,
    pub seeds: seed::Seeds,
    pub locale: locale::Locale,
    /// The tools that the folders call for, unless tools are turned off.
    pub tools: Option<Choice>,
    /// What the person has agreed to for good in this folder.
    pub remembered: Vec<Permit>,
    /// Whether any machine has kept its system in this folder.
    pub has_kept_system: bool,
    /// Where this machine would keep its system.
    pub lineage: Option<system_record::Lineage>,
    pub layout: Layout,
    pub live: LiveFolders,
    pub copies: copies::Copies,
    pub parts: Vec<Part>,
    /// The parts as they were built. A spare that was claimed needs none.
    pub built: Vec<Built>,
    /// The toolchains that are being installed ahead.
    pub installs: Vec<Task>,
    /// The digest of all these provisions, which tells whether a spare has the same.
    pub digest: String,
    /// The agent of the spare that was claimed, whose machine has been given its files already.
    pub warm: Option<spare::StartedAgent>,
}

/// The machine's side of the network, before any port is open.
struct NetworkSetup {
    endpoints: spare::Endpoints,
    groups: Arc<Groups>,
    egress: Arc<Egress>,
    /// The files of certificate authorities that the machine's own bundle is made of.
    authorities: Vec<String>,
}

impl NetworkSetup {
    /// Sets up the proxy and its CA.
    ///
    /// A spare that was claimed keeps the stand-ins and the authority that its agent knows.
    fn new(launcher: &Arc<Launcher>, provisions: &mut Provisions) -> Result<Self> {
        let policy = &mut provisions.policy;
        let warm = provisions.warm.as_ref();
        let mut endpoints = warm.map(|warm| warm.endpoints.clone()).unwrap_or_default();
        endpoints.stand_ins = policy.brokered.adopt_stand_ins(&endpoints.stand_ins);
        let groups = Arc::new(Groups::new(launcher.clone(), policy.registries.clone()));
        let egress = Arc::new(policy.egress(launcher, &groups, endpoints.authority.as_deref())?);
        endpoints.authority = egress.authority.as_ref().map(|authority| authority.key());
        let mut authorities = network::take_authorities(&egress, &mut provisions.env);
        if launcher.agent.machine.image.is_some() {
            authorities.push(IMAGE_CA_BUNDLE.to_owned());
        }
        Ok(Self {
            endpoints,
            groups,
            egress,
            authorities,
        })
    }
}

/// What provisioning has opened in a container.
struct Opened {
    template: Spawn,
    notices: Vec<String>,
    mcp: mcp::Bridge,
    toolchains: Option<toolchains::ToolServer>,
    person: Arc<PersonChannel>,
    services: Services,
    bridges: Vec<Task>,
}

impl Machine {
    /// Makes a machine of a started container. A failure gives that back, for the caller to end.
    pub(super) async fn provision(
        launcher: Arc<Launcher>,
        folders: Folders,
        running: Running,
        mut provisions: Provisions,
    ) -> Result<Self, (Running, Failure)> {
        let opened = async {
            let mut network = NetworkSetup::new(&launcher, &mut provisions)?;
            let opened = open(&launcher, &folders, &running, &mut provisions, &mut network).await?;
            Ok((network, opened))
        };
        let (network, opened) = match Box::pin(opened).await {
            Ok(opened) => opened,
            Err(failure) => return Err((running, failure)),
        };
        Ok(Self {
            folders,
            launcher,
            running,
            template: opened.template,
            copies: provisions.copies,
            live: provisions.live,
            broken_hooks: OnceCell::new(),
            notices: opened.notices.into(),
            limits: OnceCell::new(),
            egress: network.egress,
            groups: network.groups,
            is_signed_in: network.endpoints.is_signed_in,
            mcp: opened.mcp,
            own_servers: provisions.seeds.servers,
            left_out: provisions.seeds.left_out,
            toolchains: opened.toolchains,
            person: opened.person,
            services: opened.services,
            _bridges: opened.bridges,
            digest: provisions.digest,
            endpoints: network.endpoints,
            warm: provisions.warm.into(),
        })
    }
}

/// Takes the keys away from an agent that is signed in. Returns what the person should know.
fn settle_keys(
    launcher: &Launcher,
    provisions: &mut Provisions,
    is_signed_in: bool,
) -> Vec<String> {
    let agent = &launcher.agent;
    let mut notices = Vec::new();
    if is_signed_in {
        for key in agent.keys() {
            provisions.env.unset(key);
        }
    } else {
        notices.extend(keys::notices(agent, launcher.home()));
    }
    if let Some(notice) = provisions.seeds.notice_of_withheld(&agent.id) {
        notices.push(notice);
    }
    notices
}

/// Opens the bridges, writes the files and readies the workspaces at once, then starts the
/// services.
async fn open(
    launcher: &Arc<Launcher>,
    folders: &Folders,
    running: &Running,
    provisions: &mut Provisions,
    network: &mut NetworkSetup,
) -> Result<Opened> {
    let agent = &launcher.agent;
    let home = launcher.home();
    let link = &running.link;
    let egress = &network.egress;
    let has_session = !folders.list.is_empty() && provisions.purpose != Purpose::Spare;
    let person = Arc::new(PersonChannel {
        reads_output: provisions.purpose == Purpose::Shell,
        remembered: take(&mut provisions.remembered),
        ..PersonChannel::default()
    });

    let bridge = Box::pin(async {
        let opened = provisions
            .policy
            .open(launcher, link, egress, has_session)
            .await?;
        let open_tools =
            |choice| Toolchains::open(launcher, folders, link, choice, &provisions.built, &person);
        let tools = OptionFuture::from(provisions.tools.take().map(open_tools));
        Ok((opened, tools.await.transpose()?))
    });
    let files = Box::pin(async {
        if let Some(warm) = &provisions.warm {
            return Ok(warm.endpoints.is_signed_in);
        }
        let state = write_state(link, agent, &provisions.seeds, &provisions.intent);
        let own = own_files::write(link, home, egress, &network.authorities, &provisions.seeds);
        let (has_tokens, ()) = tokio::try_join!(state, own)?;
        Ok(has_tokens && agent.prefers_sign_in())
    });
    let workspace = Box::pin(async {
        if !folders.is_read_only {
            let stays = provisions.purpose != Purpose::Spare;
            provisions.live.start(running, stays).await?;
        }
        Box::pin(provisions.copies.catch_up(link)).await
    });
    let locale = Box::pin(async { Ok(provisions.locale.variables(link).await) });
    let (bridged, is_signed_in, (), locale) = tokio::try_join!(bridge, files, workspace, locale)?;
    let (ports, toolchains) = bridged;
    let (mut bridges, mcp, requests) = ports;

    network.endpoints.is_signed_in = is_signed_in;
    let notices = settle_keys(launcher, provisions, is_signed_in);

    let mut template = make_template(agent, folders, provisions, egress, locale);
    if let Some(toolchains::ToolServer { tools, .. }) = &toolchains {
        tools.equip(&mut template);
        network.groups.set_toolchains(tools);
    }

    let without_secrets = environment::without_secrets(template.clone(), agent);
    let context = MachineContext {
        launcher: launcher.clone(),
        folders: folders.clone(),
        engine: running.engine.clone(),
        container: running.id.clone(),
        link: link.clone(),
        template: without_secrets.clone(),
        person: person.clone(),
        toolchains: toolchains.as_ref().map(|server| server.tools.clone()),
        egress: egress.clone(),
        copies: provisions.copies.handles().cloned().collect(),
        links: take(&mut provisions.layout.links),
        lineage: provisions.lineage.take(),
        has_session,
    };
    let saved = async {
        match provisions.warm {
            Some(_) => Ok(()),
            None => environment::save(link, &template, agent).await,
        }
    };
    let (services, ()) = tokio::try_join!(Services::open(context, requests), saved)?;

    if provisions.purpose == Purpose::Agent && !folders.list.is_empty() {
        bridges.push(join::admit(
            home,
            &running.id,
            link.clone(),
            without_secrets,
        ));
        bridges.push(free_idle_workspaces(running, home));
    }
    bridges.append(&mut provisions.installs);
    Ok(Opened {
        template,
        notices,
        mcp,
        toolchains,
        person,
        services,
        bridges,
    })
}

/// Makes what each of the agent's processes starts with, but for its tools.
fn make_template(
    agent: &Agent,
    folders: &Folders,
    provisions: &Provisions,
    egress: &Egress,
    locale: BTreeMap<String, String>,
) -> Spawn {
    let for_network = network::variables(egress, PROXY_PORT);
    let made = locale.into_iter().chain(for_network);
    let mut template = environment::template(&provisions.parts, made, &provisions.env);
    let cwd = agent.cwd.as_deref().unwrap_or(folders.cwd());
    cwd.clone_into(&mut template.cwd);
    template
}

/// Frees, beside a session, the workspaces that nobody has wanted for a long time.
fn free_idle_workspaces(running: &Running, home: &Home) -> Task {
    let engine = running.engine.clone();
    let home = home.clone();
    task::spawn(async move {
        if let Err(failure) = Box::pin(volumes::remove_expired_daily(&engine, &home)).await {
            tracing::debug!("{failure}");
        }
    })
}

/// Seeds the state volume, and sets its sign-in right. Returns whether it has OAuth tokens.
async fn write_state(
    link: &Link,
    agent: &Agent,
    seeds: &seed::Seeds,
    intent: &sign_in::Intent,
) -> Result<bool> {
    let write = async {
        let mut files = link.files().await?;
        // Held until all is written, so that no agent starts on half of it.
        files.lock(Path::new(&agent.machine.state)).await?;
        seeds.write(&mut files).await?;
        let has_tokens = sign_in::settle(agent, intent, &mut files).await?;
        files.flush().await?;
        std::io::Result::Ok(has_tokens)
    };
    let written = tokio::time::timeout(SEED_TIMEOUT, write)
        .await
        .unwrap_or_else(|_| {
            Err(std::io::Error::other(
                "another machine has held its lock for two minutes",
            ))
        });
    written.context(|| format!("cannot seed {}", agent.machine.state))
}
