//! A running machine: its container, its seeded state and its bridges.

mod attachments;
mod bridging;
mod copies;
mod design;
mod environment;
mod groups;
mod keys;
mod launcher;
mod live;
mod locale;
mod network;
mod overlay;
mod own_files;
mod private;
mod seed;
mod shared_files;
mod sign_in;
mod spare;
mod start;
mod toolchains;
mod tools;
mod tui;

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::OptionFuture;
use serde_json::Value;
use tokio::sync::OnceCell;

pub use groups::Groups;
pub use keys::untrusted_hint;
pub use launcher::{Launcher, Mode, Options, Purpose, build};
use live::LiveFolders;
use network::PROXY_PORT;
pub use seed::{left_out, undecided_text};
pub use sign_in::is_in_state as holds_sign_in;
pub use spare::{hold as hold_spare, spares};
pub use toolchains::{ToolApproval, Toolchains};

use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::machine_paths::IMAGE_CA_BUNDLE;
use crate::base::task::{self, Task};
use crate::base::{digest, disk, text};
use crate::config::record::Agent;
use crate::link::{Link, Output, Process, Spawn, menu};
use crate::sandbox::bridges::egress::{Egress, HostApproval};
use crate::sandbox::bridges::{HostLog, mcp};
use crate::sandbox::engine::Running;
use crate::sandbox::folders::Folders;
use crate::sandbox::join;
use crate::sandbox::layout::Layout;
use crate::sandbox::toolchain::Choice;
use crate::sandbox::workspaces::{self, Handle};
use crate::workspace::worktree::LeftOut;

/// Another machine holds the state's lock for as long as its own seeding takes.
const SEED_TIMEOUT: Duration = Duration::from_mins(2);

pub struct Machine {
    pub folders: Folders,
    launcher: Arc<Launcher>,
    running: Running,
    /// What every process of the agent's starts with.
    template: Spawn,
    copies: copies::Copies,
    live: LiveFolders,
    broken_hooks: OnceCell<Option<String>>,
    /// What the start had to say about the workspace, for the first turn.
    notices: Mutex<Vec<String>>,
    /// Where git here differs from the person's, for every session.
    limits: OnceCell<Vec<String>>,
    egress: Arc<Egress>,
    pub groups: Arc<Groups>,
    /// Whether the agent uses a sign-in in its state, and so was given no key.
    pub is_signed_in: bool,
    mcp: mcp::Bridge,
    /// The MCP servers of the agent's own settings.
    own_servers: Vec<seed::Server>,
    /// What it lacks of the person's set-up.
    left_out: Vec<String>,
    toolchains: Option<toolchains::Served>,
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
    reach: bridging::Reach,
    intent: sign_in::Intent,
    seeds: seed::Seeds,
    locale: locale::Locale,
    /// `None` if tools are turned off.
    tools: Option<Choice>,
    layout: Layout,
    live: LiveFolders,
    copies: copies::Copies,
    parts: Vec<crate::config::part::Part>,
    /// The parts as they were built. A spare that was claimed needs none.
    built: Vec<crate::sandbox::part::Built>,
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
        let home = launcher.home();
        let (mut reach, warm) = (provisions.reach, provisions.warm.as_ref());
        let mut endpoints = warm.map(|warm| warm.endpoints.clone()).unwrap_or_default();
        endpoints.stand_ins = reach.brokered.adopt_stand_ins(&endpoints.stand_ins);
        let groups = Arc::new(Groups::new(launcher.clone(), reach.registries.clone()));
        let egress = match reach.egress(&launcher, &groups, endpoints.authority.as_deref()) {
            Ok(egress) => Arc::new(egress),
            Err(failure) => return Err((running, failure)),
        };
        endpoints.authority = egress.authority.as_ref().map(|authority| authority.key());

        let mut authorities = network::take_authorities(&egress, &mut provisions.env);
        if agent.machine.image.is_some() {
            authorities.push(IMAGE_CA_BUNDLE.to_owned());
        }
        let publishes = !folders.list.is_empty() && provisions.purpose != Purpose::Spare;
        let bridge = Box::pin(async {
            let (bridges, mcp) = reach.open(&launcher, link, &egress, publishes).await?;
            let choice = provisions.tools.take();
            let tools = choice.map(|choice| {
                Toolchains::open(&launcher, &folders, link, choice, &provisions.built)
            });
            Ok((bridges, mcp, OptionFuture::from(tools).await.transpose()?))
        });
        let files = Box::pin(async {
            if let Some(warm) = warm {
                return Ok(warm.endpoints.is_signed_in);
            }
            let state = write_state(link, agent, &provisions.seeds, &provisions.intent);
            let own = own_files::write(link, home, &egress, &authorities, &provisions.seeds);
            let (has_tokens, ()) = tokio::try_join!(state, own)?;
            Ok(has_tokens && agent.prefers_sign_in())
        });
        let workspace = Box::pin(async {
            if !folders.is_read_only {
                let stays = provisions.purpose != Purpose::Spare;
                provisions.live.start(&running, stays).await?;
            }
            Box::pin(provisions.copies.catch_up(link)).await
        });
        let locale = Box::pin(async { Ok(provisions.locale.variables(link).await) });
        let ((mut bridges, mcp, toolchains), is_signed_in, (), locale) =
            match tokio::try_join!(bridge, files, workspace, locale) {
                Ok(provisioned) => provisioned,
                Err(failure) => return Err((running, failure)),
            };

        let mut notices = Vec::new();
        endpoints.is_signed_in = is_signed_in;
        if is_signed_in {
            agent.keys().for_each(|key| provisions.env.unset(key));
        } else {
            notices.extend(keys::notices(agent, home));
        }
        notices.extend(provisions.seeds.notice_of_withheld(&agent.id));
        let made = locale
            .into_iter()
            .chain(network::variables(&egress, PROXY_PORT));
        let mut template = environment::template(&provisions.parts, made, &provisions.env);
        template.cwd = agent
            .cwd
            .clone()
            .unwrap_or_else(|| folders.cwd().to_owned());
        if let Some(toolchains::Served { tools, .. }) = &toolchains {
            tools.equip(&mut template);
            groups.learn_with(tools);
        }
        if warm.is_none()
            && let Err(failure) = environment::save(link, &template, agent).await
        {
            return Err((running, failure));
        }
        if provisions.purpose == Purpose::Agent && !folders.list.is_empty() {
            let template = environment::without_secrets(template.clone(), agent);
            bridges.push(join::admit(home, &running.id, link.clone(), template));
            bridges.push(free_idle_workspaces(&running, home));
        }
        Ok(Self {
            folders,
            launcher,
            running,
            template,
            copies: provisions.copies,
            live: provisions.live,
            broken_hooks: OnceCell::new(),
            notices: notices.into(),
            limits: OnceCell::new(),
            egress,
            groups,
            is_signed_in,
            mcp,
            own_servers: provisions.seeds.servers,
            left_out: provisions.seeds.left_out,
            toolchains,
            _bridges: bridges,
            digest: provisions.digest,
            endpoints,
            warm: provisions.warm.into(),
        })
    }

    pub fn link(&self) -> &Link {
        &self.running.link
    }

    /// `None` if tools are turned off.
    pub fn toolchains(&self) -> Option<&Arc<Toolchains>> {
        self.toolchains.as_ref().map(|it| &it.tools)
    }

    /// Waits for the tools whose commands cannot wait by themselves. Returns notices, as Markdown.
    pub async fn prepare_tools(&self, tell: &(dyn Fn(&str) + Sync)) -> Vec<String> {
        OptionFuture::from(self.toolchains().map(|it| it.before_turn(tell)))
            .await
            .unwrap_or_default()
    }

    /// Each copy, with what was left out of it.
    pub fn copies(&self) -> &[(Handle, LeftOut)] {
        &self.copies.all
    }

    /// Returns the workspace of each folder.
    pub fn workspaces(&self) -> Vec<Handle> {
        let copies = self.copies().iter().map(|(copy, _)| copy);
        let live = self.live_folders().iter().map(|live| &live.handle);
        copies.chain(live).cloned().collect()
    }

    /// Returns its link, if that can write its copies.
    pub fn writing_link(&self) -> Option<&Link> {
        Some(self.link()).filter(|_| !self.folders.is_read_only)
    }

    /// Notes that from now on its copies may change, until it stops.
    pub fn enter_copies(&self, is_shell: bool) -> Result<()> {
        if self.folders.is_read_only {
            return Ok(());
        }
        self.copies.enter(&self.running.id, is_shell)
    }

    pub fn hosts(&self) -> &HostLog {
        &self.egress.broker.log
    }

    /// Brings in what the person has changed. Returns notices for them, as Markdown.
    pub async fn before_turn(&self) -> Result<Vec<String>> {
        let mut news = self.pass_boundary(&[]).await?;
        news.extend(self.copies.sync(self.writing_link()).await?);
        let limits = self.limits.get_or_init(|| self.find_limits()).await.clone();
        let left_out = Vec::from_iter(self.notice_of_left_out());
        Ok([
            limits,
            std::mem::take(&mut task::lock(&self.notices)),
            left_out,
            news,
        ]
        .concat())
    }

    /// The same list is named once, whichever runner does it.
    fn notice_of_left_out(&self) -> Option<String> {
        let id = &self.launcher.agent.id;
        let digest = digest::short(self.left_out.iter().map(String::as_str).chain([&**id]));
        let told = self.launcher.home().cache.join("told").join(digest);
        (!self.left_out.is_empty() && !told.exists()).then(|| {
            let _ = disk::write_quickly(&told, b"");
            let list = text::some_of(self.left_out.iter().map(text::quoted).collect());
            format!(
                "Left out of your set-up: {list}. `acp-runner agents show {id}` lists this again."
            )
        })
    }

    async fn find_limits(&self) -> Vec<String> {
        let mut has_lfs = self.live_folders().iter().any(|live| live.limits().1);
        let describe = |hooks| {
            format!(
                "These git hooks of yours cannot start in the machine: {hooks}. `--tool NAME` adds \
                 a program."
            )
        };
        let mut limits = Vec::from_iter(self.broken_hooks().await.map(describe));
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

    /// From now on `listener` hears of a vendor's refusals, as Markdown.
    pub fn tell_of_refusals(&self, listener: impl Fn(&str) + Send + Sync + 'static) {
        let _ = self.egress.broker.alarm.listener.set(Box::new(listener));
    }

    /// Waits until the link has ended, and says why.
    pub async fn ending(&self) -> String {
        self.running.ending().await
    }

    /// The agent, with its answer to `initialize` if it comes from a spare.
    pub async fn spawn_agent(&self) -> Result<(Process, Option<Value>)> {
        let warm = task::lock(&self.warm).take();
        if let Some(warm) = warm {
            return Ok((warm.process, Some(warm.init_response)));
        }
        let agent = &self.launcher.agent;
        let mut command = self.command([&agent.command].into_iter().chain(&agent.args));
        command
            .env
            .push(format!("{}={}", menu::AGENT_VARIABLE, agent.id));
        Ok((self.spawn(command).await?, None))
    }

    /// A command with the agent's environment and working directory, to adjust and then spawn.
    pub fn command(&self, argv: impl IntoIterator<Item = impl AsRef<str>>) -> Spawn {
        Spawn {
            argv: argv
                .into_iter()
                .map(|word| word.as_ref().to_owned())
                .collect(),
            ..self.template.clone()
        }
    }

    pub async fn spawn(&self, command: Spawn) -> Result<Process> {
        let program = command.argv.first().map_or("", String::as_str);
        self.link().spawn(&command).await.map_err(|error| {
            if error.kind() != std::io::ErrorKind::NotFound {
                return Failure::new(format!("cannot start `{program}` in the machine: {error}"));
            }
            let (agent, missing) = (
                &self.launcher.agent,
                Failure::new(format!("command `{program}` was not found in the machine")),
            );
            if program != agent.command && self.toolchains.is_some() {
                return missing.with_hint("`--tool NAME` adds any package of conda-forge");
            }
            let install = agent
                .install
                .as_ref()
                .and_then(|install| install.get("linux").unwrap_or(install).as_str());
            let install = install
                .map(|line| format!("; in an image, install it with `{line}`"))
                .or_else(|| Some(format!("; see {}", agent.page.as_ref()?)));
            missing.with_hint(format!(
                "it must come from the record's `machine.part`, \
                 `machine.image` or `machine.copy`{}",
                install.unwrap_or_default()
            ))
        })
    }

    /// Runs a command to its end, and returns what it printed.
    pub async fn run(&self, argv: &[&str]) -> Result<String> {
        let output = self.spawn(self.command(argv)).await?.output().await;
        output
            .and_then(Output::checked)
            .context(|| format!("`{}` failed in the machine", argv[0]))
    }

    /// Bridges one session's MCP servers: those that the editor asked for, and `host`.
    pub async fn bridge_tools(
        &self,
        requested: &[Value],
        over_http: bool,
    ) -> Result<Vec<mcp::Ticket>> {
        let offers = tools::offers(self, requested).await?;
        let barriers = self.barriers();
        let barrier: mcp::Barrier = Arc::new(move || {
            let barriers = barriers.clone();
            Box::pin(async move { barriers.wait().await })
        });
        let ticket = |(name, offer): (String, mcp::Offer)| {
            let offer = offer.with_barrier(barrier.clone());
            self.mcp.offer(&name, offer, over_http)
        };
        Ok(offers.into_iter().map(ticket).collect())
    }

    /// Returns once the container is gone.
    pub async fn stop(&self) {
        Box::pin(self.copies.leave(self.link())).await;
        self.leave_live_folders().await;
        self.running.stop().await;
        task::finish().await;
        self.finish_live_folders().await;
    }
}

/// Frees, beside a session, the workspaces that nobody has wanted for a long time.
fn free_idle_workspaces(running: &Running, home: &Home) -> Task {
    let engine = running.engine.clone();
    let home = home.clone();
    task::spawn(async move {
        if let Err(failure) = Box::pin(workspaces::remove_expired_daily(&engine, &home)).await {
            tracing::debug!("{failure}");
        }
    })
}

/// Returns whether the state has OAuth tokens of its own.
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
        files.settle().await.map(|()| has_tokens)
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
