//! A running machine: its container, its seeded state and its bridges.

mod attachments;
mod bridging;
mod copies;
mod environment;
mod first_start;
mod groups;
mod keys;
mod launcher;
mod live;
mod locale;
mod network;
mod overlay;
mod own_files;
mod person;
mod planner;
mod private;
mod provision;
mod requests;
mod seed;
mod services;
mod shared_files;
mod sign_in;
mod spare;
mod start;
mod system_record;
mod toolchains;
mod tools;
mod tui;

use std::sync::{Arc, Mutex};

use futures_util::future::OptionFuture;
use serde_json::Value;
use tokio::sync::OnceCell;

pub use groups::Groups;
pub use keys::untrusted_hint;
pub use launcher::{LaunchSpec, Launcher, Mode, Options, Purpose, build};
use live::LiveFolders;
pub use person::{Approval, Confirmation, Confirmer, PersonChannel};
pub use seed::{left_out, undecided_text};
use services::Services;
pub use services::{try_sidecar, try_sudo};
pub use sign_in::is_in_state as holds_sign_in;
pub use spare::{hold as hold_spare, spares};
pub use system_record::SystemRecord;
pub use toolchains::Toolchains;

use crate::base::failure::{Context, Failure, Result};
use crate::base::task::{self, Task};
use crate::base::{digest, disk, text};
use crate::engine::Running;
use crate::folders::Folders;
use crate::link::{Link, Output, Process, Spawn, menu};
use crate::network::egress::{Egress, HostApproval};
use crate::network::{HostLog, mcp};
use crate::volumes::Handle;
use crate::workspace::worktree::LeftOut;

/// The container in which an agent runs, with all that the runner keeps open for it.
pub struct Machine {
    pub folders: Folders,
    launcher: Arc<Launcher>,
    running: Running,
    /// What every process of the agent's starts with.
    template: Spawn,
    copies: copies::Copies,
    live: LiveFolders,
    /// The person's git hooks that cannot start here, once they have been looked for.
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
    toolchains: Option<toolchains::ToolServer>,
    pub person: Arc<PersonChannel>,
    pub services: Services,
    _bridges: Vec<Task>,
    /// The digest of all that it was given, by which a spare is matched with a launch.
    digest: String,
    /// What it must hand over if it is a spare.
    endpoints: spare::Endpoints,
    /// The running agent of the spare that it was, until that is taken.
    warm: Mutex<Option<spare::StartedAgent>>,
}

impl Machine {
    pub fn link(&self) -> &Link {
        &self.running.link
    }

    /// Returns the machine's tools, unless tools are turned off.
    pub fn toolchains(&self) -> Option<&Arc<Toolchains>> {
        self.toolchains.as_ref().map(|server| &server.tools)
    }

    /// Makes the machine ready for a turn. It waits for the packages that an earlier machine had,
    /// and for the tools whose commands cannot wait by themselves. Returns notices, as Markdown.
    pub async fn prepare_tools(&self, tell: &(dyn Fn(&str) + Sync)) -> Vec<String> {
        self.services.ports.watch();
        let tools = OptionFuture::from(self.toolchains().map(|tools| tools.before_turn(tell)));
        let (of_tools, of_system) =
            tokio::join!(tools, Box::pin(self.services.system.restore(tell)));
        of_tools.into_iter().flatten().chain(of_system).collect()
    }

    /// Lets each task keep the flags with which this machine was started.
    pub fn keep_flags(&self) {
        for task in self.copies.handles() {
            if task.task().is_some()
                && let Err(error) = task.stored.keep_flags(&self.launcher.options.flags)
            {
                tracing::warn!("{} will not keep its flags: {error}", task.title());
            }
        }
    }

    /// Returns each copy, with what was left out of it.
    pub fn copies(&self) -> &[(Handle, LeftOut)] {
        &self.copies.all
    }

    /// Returns the workspace of each folder.
    pub fn workspaces(&self) -> Vec<Handle> {
        let copies = self.copies.handles();
        let live = self.live_folders().iter().map(|live| &live.handle);
        copies.chain(live).cloned().collect()
    }

    /// Returns its link, if that can write its copies.
    pub fn writing_link(&self) -> Option<&Link> {
        if self.folders.is_read_only {
            None
        } else {
            Some(self.link())
        }
    }

    /// Notes that from now on its copies may change, until it stops.
    pub fn enter_copies(&self, is_shell: bool) -> Result<()> {
        if self.folders.is_read_only {
            return Ok(());
        }
        self.copies.enter(&self.running.id, is_shell)
    }

    /// Returns the log of the hosts that the machine has tried to reach.
    pub fn hosts(&self) -> &HostLog {
        &self.egress.broker.log
    }

    /// Brings in what the person has changed. Returns notices for them, as Markdown.
    pub async fn before_turn(&self) -> Result<Vec<String>> {
        let mut news = self.pass_boundary(&[]).await?;
        news.extend(self.copies.sync(self.writing_link()).await?);

        let mut notices = self.limits.get_or_init(|| self.find_limits()).await.clone();
        notices.append(&mut task::lock(&self.notices));
        if let Some(left_out) = self.notice_of_left_out() {
            notices.push(left_out);
        }
        notices.append(&mut news);
        Ok(notices)
    }

    /// Names what the machine lacks of the person's set-up, unless any runner has named that list.
    fn notice_of_left_out(&self) -> Option<String> {
        let id = &self.launcher.agent.id;
        let digest = digest::short(self.left_out.iter().map(String::as_str).chain([&**id]));
        let told = self.launcher.home().cache.join("told").join(digest);
        if self.left_out.is_empty() || told.exists() {
            return None;
        }
        let _ = disk::write_quickly(&told, b"");
        let list = text::some_of(self.left_out.iter().map(text::quoted).collect());
        Some(format!(
            "Left out of your set-up: {list}. `acp-runner agents show {id}` lists this again."
        ))
    }

    /// Finds where git in the machine differs from the person's.
    async fn find_limits(&self) -> Vec<String> {
        let mut has_lfs = self.live_folders().iter().any(|live| live.limits().1);
        let mut limits = Vec::new();
        if let Some(hooks) = self.broken_hooks().await {
            limits.push(format!(
                "These git hooks of yours cannot start in the machine: {hooks}. `--tool NAME` adds \
                 a program."
            ));
        }
        for copy in self.copies.handles() {
            let copy = copy.clone();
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

    /// Has each unlisted host put to `host_approval`, from now on, before it is refused.
    pub fn ask_about_hosts(&self, host_approval: HostApproval) {
        let _ = self.egress.host_approval.set(host_approval);
    }

    /// Has `listener` told of a vendor's refusals from now on, as Markdown.
    pub fn tell_of_refusals(&self, listener: impl Fn(&str) + Send + Sync + 'static) {
        let _ = self.egress.broker.alarm.listener.set(Box::new(listener));
    }

    /// Waits until the link has ended, and says why.
    pub async fn ending(&self) -> String {
        self.running.ending().await
    }

    /// Starts the agent, or takes a spare's. That one comes with its answer to `initialize`.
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

    /// Returns a command with the agent's environment and working directory, to adjust and spawn.
    pub fn command(&self, argv: impl IntoIterator<Item = impl AsRef<str>>) -> Spawn {
        Spawn {
            argv: argv
                .into_iter()
                .map(|word| word.as_ref().to_owned())
                .collect(),
            ..self.template.clone()
        }
    }

    /// Starts a process in the machine.
    pub async fn spawn(&self, command: Spawn) -> Result<Process> {
        let program = command.argv.first().map_or("", String::as_str);
        match self.link().spawn(&command).await {
            Ok(process) => Ok(process),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                let message = format!("command `{program}` was not found in the machine");
                Err(Failure::new(message).with_hint(self.hint_for_missing(program)))
            }
            Err(error) => Err(Failure::new(format!(
                "cannot start `{program}` in the machine: {error}"
            ))),
        }
    }

    /// Says how the machine can get a program that it lacks.
    fn hint_for_missing(&self, program: &str) -> String {
        let agent = &self.launcher.agent;
        if program != agent.command && self.toolchains.is_some() {
            return "`--tool NAME` adds any package of conda-forge".to_owned();
        }
        let hint =
            "it must come from the record's `machine.part`, `machine.image` or `machine.copy`";
        if let Some(install) = &agent.install
            && let Some(line) = install.get("linux").unwrap_or(install).as_str()
        {
            format!("{hint}; in an image, install it with `{line}`")
        } else if let Some(page) = &agent.page {
            format!("{hint}; see {page}")
        } else {
            hint.to_owned()
        }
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

    /// Brings back the machine's last changes, stops it, and returns once the container is gone.
    pub async fn stop(&self) {
        Box::pin(self.copies.leave(self.link())).await;
        self.leave_live_folders().await;
        Box::pin(self.services.close()).await;
        self.running.stop().await;
        task::finish().await;
        self.finish_live_folders().await;
    }
}
