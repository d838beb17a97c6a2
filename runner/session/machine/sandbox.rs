//! One real machine as the gate sees it, with the steps before and after each turn.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::held::describe_held;
use super::notifier::Notifier;
use super::review::Review;
use super::snapshots::{EndedTurn, Notices, Snapshots};
use super::{EngineMachines, commands, model};
use crate::base::failure::{Failure, Result};
use crate::base::{digest, lock, task};
use crate::folders::Workspace;
use crate::gate::jsonrpc::Answer;
use crate::gate::{self, AfterTurn, AgentProcess, Command, PreparedTurn, Prompt};
use crate::machine::Machine;
use crate::network::mcp::Ticket;
use crate::session::store::{Front, Record, Store};
use crate::volumes::{Access, TurnLock};
use crate::workspace::history::{Activity, Log, OperationKind};

/// An agent that never ends its tool calls costs no more memory than this many.
const MAX_TOOL_CALLS: usize = 1000;
/// The log keeps this many characters of the stop reason that an agent gives.
const MAX_STOP_REASON: usize = 64;

/// A running machine, with the state of its sessions' turns.
pub struct Sandbox {
    machines: Arc<EngineMachines>,
    machine: Arc<Machine>,
    notifier: Arc<Notifier>,
    /// Each session's running turn in live folders.
    turns: Mutex<HashMap<String, LiveTurn>>,
}

/// What tells whose a change is while several turns share a workspace.
struct LiveTurn {
    /// Its number in the log of each folder.
    numbers: Vec<(Log, u64)>,
    /// The ids of its tool calls that have not ended.
    tool_calls: HashSet<String>,
}

impl gate::Machine for Sandbox {
    fn spawn_agent(&self) -> BoxFuture<'_, Result<AgentProcess>> {
        Box::pin(async {
            let (process, init_response) = self.machine.spawn_agent().await?;
            let exit = process.exit;
            Ok(AgentProcess {
                stdin: Box::pin(process.stdio.clone()),
                stdout: Box::pin(process.stdio),
                stderr: Box::pin(process.stderr),
                exit: async move { exit.wait().await.ok() }.boxed().shared(),
                init_response,
                is_signed_in: self.machine.is_signed_in,
            })
        })
    }

    fn bridge_tools(
        &self,
        requested: Vec<Value>,
        over_http: bool,
    ) -> BoxFuture<'_, Result<Vec<Ticket>>> {
        Box::pin(async move { self.machine.bridge_tools(&requested, over_http).await })
    }

    fn session_opened(&self, own_id: &str, result: &Value) -> Option<BoxFuture<'static, Answer>> {
        let channel = &self.notifier.channel;
        // The spare starts only now, so that it does not slow this machine's start.
        if channel.launcher().options.keep.is_some() {
            let own_channel = channel.clone();
            channel.spawn(async move {
                let launcher = own_channel.launcher();
                launcher
                    .keep_spare(own_channel.folders(), own_channel.init_request())
                    .await
            });
        }
        model::choose(channel, own_id, result)
    }

    fn before_turn(
        self: Arc<Self>,
        session: String,
        prompt: Prompt,
    ) -> BoxFuture<'static, Result<PreparedTurn>> {
        let listener = self.notifier.listener(&session);
        Box::pin(lock::with_listener(listener, async move {
            let Prompt { text, mut links } = prompt;
            let (locks, mut snapshots) = self.begin_turn(&session, text, &mut links).await?;
            let news = snapshots.news.take();
            let after: AfterTurn = Box::new(move |reason, activity, stop| {
                let listener = self.notifier.listener(&session);
                Box::pin(lock::with_listener(listener, async move {
                    self.end_turn(&session, reason, activity, locks, snapshots, &stop)
                        .await;
                }))
            });
            Ok(PreparedTurn { links, news, after })
        }))
    }

    fn commands(&self) -> &'static [Command] {
        if self.machine.folders.list.is_empty() {
            &[]
        } else {
            &commands::COMMANDS
        }
    }

    fn run_command(
        self: Arc<Self>,
        session: String,
        name: &str,
        rest: String,
    ) -> BoxFuture<'static, ()> {
        let name = name.to_owned();
        let listener = self.notifier.listener(&session);
        Box::pin(lock::with_listener(listener, async move {
            self.review(&session).run_command(&name, &rest).await;
        }))
    }

    fn note_tool_call(&self, session: &str, id: &str, is_running: bool) {
        let mut turns = task::lock(&self.turns);
        let Some(turn) = turns.get_mut(session) else {
            return;
        };
        let has_changed = if is_running {
            turn.tool_calls.len() < MAX_TOOL_CALLS && turn.tool_calls.insert(digest::short([id]))
        } else {
            turn.tool_calls.remove(&digest::short([id])) && turn.tool_calls.is_empty()
        };
        if !has_changed {
            return;
        }
        for (log, number) in &turn.numbers {
            if let Err(error) = log.set_busy(*number, is_running) {
                tracing::debug!("cannot mark turn {number}: {error}");
            }
        }
    }

    fn barrier(&self, session: Option<&str>) -> BoxFuture<'_, ()> {
        let session = session.map(str::to_owned);
        Box::pin(async move {
            self.machine.barriers().wait().await;
            if let Some(session) = session {
                let notices = self.machine.take_live_notices();
                self.notifier.notify_once(&session, notices);
            }
        })
    }

    fn lend_file(&self, path: PathBuf, access: Access) -> BoxFuture<'_, bool> {
        Box::pin(async move { self.machine.lend_file(&path, access).await })
    }

    fn take_back_file(&self, path: PathBuf) -> BoxFuture<'static, ()> {
        let machine = self.machine.clone();
        Box::pin(async move { machine.take_back_file(&path).await })
    }

    fn read_or_write_file(
        &self,
        path: PathBuf,
        content: Option<String>,
    ) -> BoxFuture<'_, io::Result<Option<String>>> {
        Box::pin(async move { self.machine.text_file(&path, content).await })
    }

    fn limit_that_killed(&self) -> Option<String> {
        self.machine.link().limit_that_killed()
    }

    fn why_lost(&self) -> BoxFuture<'_, Failure> {
        Box::pin(async {
            let id = &self.notifier.channel.launcher().agent.id;
            let cause = self.machine.ending().await;
            let failure = Failure::new(format!("{id} has ended: {cause}"));
            if !self.machine.link().was_filling_a_disk() {
                return failure.with_hint("`acp-runner doctor` checks the engine");
            }
            let task = match &self.machine.folders.task {
                Some(task) => format!(" --task {task}"),
                None => String::new(),
            };
            failure.with_hint(format!(
                "delete what it wrote in `acp-runner shell {id}{task}`, or free other space, as \
                 with `acp-runner prune`"
            ))
        })
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.machine.stop())
    }
}

impl Sandbox {
    pub fn new(
        machines: Arc<EngineMachines>,
        machine: Arc<Machine>,
        notifier: Arc<Notifier>,
    ) -> Self {
        Self {
            machines,
            machine,
            notifier,
            turns: Mutex::default(),
        }
    }

    /// Prepares the machine for a prompt, and opens the turn in each folder. Returns the lock that
    /// it has waited for in each copy, and the open turn.
    async fn begin_turn(
        &self,
        session: &str,
        prompt: String,
        links: &mut [String],
    ) -> Result<(Vec<TurnLock>, Snapshots)> {
        self.review(session).introduce_copies();
        self.review(session).ask_about_env().await?;
        self.remember(session);
        self.machine.keep_flags();
        let listener = self.notifier.listener(session);
        self.notifier
            .notify_once(session, self.machine.prepare_tools(&listener).await);

        let mut locks = Vec::new();
        let mut notices = Vec::new();
        // Every machine has its copies in the same order, so no two wait for each other.
        for (copy, _) in self.machine.copies() {
            locks.push(copy.take_turn().await?);
        }
        let begun = Snapshots::begin(
            &self.machine,
            OperationKind::Turn,
            &prompt,
            Some(session),
            &mut notices,
        );
        let mut snapshots = Box::pin(begun).await?;
        for notice in Box::pin(self.machine.attach(links)).await {
            self.notifier.notify(session, &notice);
        }

        let mut numbers = Vec::new();
        for (live, number) in self.machine.live_folders().iter().zip(snapshots.numbers()) {
            if let Some(number) = number {
                numbers.push((live.handle.log(), number));
            }
        }
        let turn = LiveTurn {
            numbers,
            tool_calls: HashSet::new(),
        };
        task::lock(&self.turns).insert(session.to_owned(), turn);
        snapshots.commit();
        self.notifier.notify_once(session, notices);
        Ok((locks, snapshots))
    }

    /// Stores the session as its task's latest, since that is the task's conversation in every
    /// front.
    fn remember(&self, session: &str) {
        let launcher = self.notifier.channel.launcher();
        let folders = &self.machine.folders;
        if folders.task.is_none() {
            return;
        }
        let store = Store::open(launcher.home(), Front::Terminal);
        let agent = &launcher.agent.id;
        let record = Record::latest(agent, folders, session);
        let stored = store.read(agent, &record.id).unwrap_or_default();
        if stored.is_none_or(|stored| stored.record.agent_session != record.agent_session)
            && let Err(failure) = store.write(&record.into())
        {
            tracing::warn!("the task will not find its session again: {failure}");
        }
    }

    /// Closes the turn in each folder and tells the person of it. If the agent gave a `reason`
    /// other than a cancel, the turn's ports and changes are then offered.
    async fn end_turn(
        &self,
        session: &str,
        reason: Option<Value>,
        activity: Activity,
        locks: Vec<TurnLock>,
        snapshots: Snapshots,
        stop: &CancellationToken,
    ) {
        let name = reason
            .as_ref()
            .and_then(Value::as_str)
            .map(|name| name.chars().take(MAX_STOP_REASON).collect());
        task::lock(&self.turns).remove(session);
        Box::pin(self.machine.services.system.keep_if_changed()).await;

        let mut notices = Notices::default();
        let ended = snapshots.end(&self.machine, name, activity, &mut notices);
        let (summary, turns) = Box::pin(ended).await;
        self.notifier.notify_once(session, notices.lasting);
        for notice in &notices.of_turn {
            self.notifier.notify(session, notice);
        }

        let has_news = !summary.files.is_empty();
        let agent = &self.notifier.channel.launcher().agent;
        *task::lock(&self.machines.model_failure) =
            model::failure(agent, self.machine.hosts(), &summary);
        *task::lock(&self.machines.last_turn) = Some(summary);

        let Some(reason) = reason.filter(|reason| reason != "cancelled") else {
            let held = self.machine.live_folders().iter().filter_map(describe_held);
            self.notifier.notify_once(session, held);
            return;
        };
        if !self.machines.is_for_one_turn {
            stop.run_until_cancelled(self.offer_ports(session)).await;
        }
        self.offer_held(session, &turns, stop).await;
        if let Some(kept) = &self.machines.kept_turns
            && reason == "end_turn"
        {
            task::lock(kept).extend(locks);
        } else if self.machine.folders.workspace() == Workspace::Copy {
            // The review is part of the turn, since editors show no question outside one.
            self.review(session)
                .offer_changes(locks, turns, has_news, stop)
                .await;
        }
    }

    /// Offers the changes that wait for a yes in each live folder whose turn has ended.
    async fn offer_held(
        &self,
        session: &str,
        turns: &[Option<EndedTurn>],
        stop: &CancellationToken,
    ) {
        for (live, turn) in self.machine.live_folders().iter().zip(turns) {
            if let Some(turn) = turn {
                let review = self.review(session);
                review.offer_held(live, Some(turn.number), stop).await;
            }
        }
    }

    /// Offers to publish the machine's ports before the turn ends. A server is often the last thing
    /// that an agent starts, and its question needs a turn.
    async fn offer_ports(&self, session: &str) {
        let _closing = self.notifier.keep_attention(session);
        self.machine.services.ports.offer().await;
    }

    fn review<'a>(&'a self, session: &'a str) -> Review<'a> {
        let asks =
            !(self.machines.is_unattended || self.notifier.channel.launcher().options.no_ask);
        Review {
            notifier: &self.notifier,
            machine: &self.machine,
            session,
            asks,
        }
    }
}
