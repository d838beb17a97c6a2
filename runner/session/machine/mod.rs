//! Real machines for the gate, and all that happens around a turn in one.

mod commands;
mod confirmation;
mod consent;
mod diffs;
mod held;
mod host_approval;
mod model;
mod own_question;
mod past;
mod permits;
mod review;
mod snapshots;
mod voice;

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use consent::Consent;
pub use consent::Respondent;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
pub use held::describe_held;
pub use own_question::OwnQuestion;
pub use past::as_begun;
use review::Review;
use serde_json::Value;
pub use snapshots::{Notices, Snapshots, Summary};
use tokio_util::sync::CancellationToken;
use voice::Voice;

use crate::base::failure::{Failure, Result};
use crate::base::{digest, lock, task};
use crate::folders::{Folders, Workspace};
use crate::gate::jsonrpc::Answer;
use crate::gate::{self, AfterTurn, AgentProcess, Begun, Channel, Command, Prompt};
use crate::link::Process;
use crate::machine::{Launcher, Machine, Purpose};
use crate::network::mcp::Ticket;
use crate::session::store::{Front, Record, Store};
use crate::volumes::{Access, TurnLock};
use crate::workspace::history::{Activity, Log, OperationKind};

/// An agent that never ends its tool calls costs no more memory than this many.
const MAX_TOOL_CALLS: usize = 1000;

/// Starts machines on the engine.
#[derive(Default)]
pub struct EngineMachines {
    /// A front that applies a finished turn's work keeps its turn in the copy, until this is
    /// dropped.
    kept_turns: Option<Mutex<Vec<TurnLock>>>,
    /// Whether a turn's changes are only named, since nobody is waiting to be asked about them.
    is_unattended: bool,
    /// Whether each machine ends with its first turn.
    is_for_one_turn: bool,
    has_tried: AtomicBool,
    last_turn: Mutex<Option<Summary>>,
    model_failure: Mutex<Option<Failure>>,
}

struct Sandbox {
    all: Arc<EngineMachines>,
    machine: Arc<Machine>,
    voice: Arc<Voice>,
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

impl EngineMachines {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// With `will_apply`, a turn that finishes in a copy is not followed by a review.
    pub fn for_run(will_apply: bool, is_unattended: bool) -> Arc<Self> {
        Arc::new(Self {
            kept_turns: will_apply.then(Mutex::default),
            is_unattended,
            is_for_one_turn: true,
            ..Self::default()
        })
    }

    /// Says whether a machine has been asked for.
    pub fn has_tried(&self) -> bool {
        self.has_tried.load(Ordering::Relaxed)
    }

    pub fn last_turn(&self) -> Option<Summary> {
        task::lock(&self.last_turn).clone()
    }

    /// Returns a failure if the agent was left without its model, however it ended its last turn.
    pub fn model_failure(&self) -> Option<Failure> {
        task::lock(&self.model_failure).clone()
    }
}

/// Makes `respondent` the one whom the machine tells its news, and asks if it may ask at all.
pub fn introduce(machine: &Machine, launcher: &Launcher, respondent: Arc<dyn Respondent>) {
    if launcher.asks() {
        let consent = Consent::new(
            respondent.clone(),
            &launcher.agent.id,
            launcher.home(),
            machine.folders.main(),
        );
        let consent = Arc::new(consent);
        machine.ask_about_hosts(host_approval::through(
            consent.clone(),
            machine.groups.clone(),
        ));
        let _ = machine
            .person
            .approval
            .set(permits::through(consent.clone()));
        let _ = machine.person.confirmer.set(confirmation::through(consent));
    }
    let _ = machine
        .person
        .listener
        .set(Box::new(move |notice| respondent.tell(notice)));
}

impl gate::Machines for EngineMachines {
    fn start(
        self: Arc<Self>,
        channel: Channel,
    ) -> BoxFuture<'static, Result<Arc<dyn gate::Machine>>> {
        self.has_tried.store(true, Ordering::Relaxed);
        Box::pin(async move {
            let launcher = channel.launcher().clone();
            let folders = channel.folders().clone();
            let machine = launcher
                .start_or_claim(folders, Purpose::Agent, Some(channel.init_request()))
                .await?;
            let voice = Arc::new(Voice::new(channel, !self.is_unattended));
            let speaker = voice.clone();
            let warn = move |words: &str| {
                if let Some(session) = speaker.channel.prompted_session() {
                    speaker.tell(&session, words);
                } else {
                    tracing::warn!("{words}");
                }
            };
            machine.link().tell_of_kills(warn.clone());
            machine.tell_of_refusals(warn);
            introduce(&machine, &launcher, voice.clone());
            Ok(Arc::new(Sandbox {
                all: self,
                machine: machine.into(),
                voice,
                turns: Mutex::default(),
            }) as _)
        })
    }

    fn as_begun(&self, launcher: &Launcher, folders: Folders, session: &str) -> Folders {
        as_begun(launcher, folders, Some(session))
    }

    fn has_past(&self, launcher: &Launcher, folders: &Folders) -> bool {
        past::last_turn(launcher, folders, None).is_some()
    }

    fn task_of(&self, launcher: &Launcher, folder: &str, session: &str) -> Option<String> {
        let stored = Store::open(launcher.home(), Front::Terminal).list(&launcher.agent.id);
        let is_meant = |it: &Record| {
            it.agent_session.as_deref() == Some(session)
                && it.id == Record::latest_in(folder, it.task.as_deref())
        };
        stored
            .map(|it| it.record)
            .filter(is_meant)
            .max_by(|a, b| a.created_at.cmp(&b.created_at))?
            .task
    }
}

impl gate::Machine for Sandbox {
    fn spawn_agent(&self) -> BoxFuture<'_, Result<AgentProcess>> {
        Box::pin(async {
            let (
                Process {
                    stdio,
                    stderr,
                    exit,
                },
                init_response,
            ) = self.machine.spawn_agent().await?;
            Ok(AgentProcess {
                stdin: Box::pin(stdio.clone()),
                stdout: Box::pin(stdio),
                stderr: Box::pin(stderr),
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
        let channel = &self.voice.channel;
        // The spare starts only now, so that it does not slow this machine's start.
        if channel.launcher().options.keep.is_some() {
            let of = channel.clone();
            channel.spawn(async move {
                of.launcher()
                    .keep_spare(of.folders(), of.init_request())
                    .await
            });
        }
        model::choose(channel, own_id, result)
    }

    fn before_turn(
        self: Arc<Self>,
        session: String,
        prompt: Prompt,
    ) -> BoxFuture<'static, Result<Begun>> {
        Box::pin(lock::telling(self.voice.listener(&session), async move {
            let Prompt { text, mut links } = prompt;
            let (held, mut snapshots) = self.begin_turn(&session, text, &mut links).await?;
            let news = snapshots.news.take();
            let after: AfterTurn = Box::new(move |reason, activity, stop| {
                Box::pin(lock::telling(self.voice.listener(&session), async move {
                    self.end_turn(&session, reason, activity, (held, snapshots), &stop)
                        .await;
                }))
            });
            Ok(Begun { links, news, after })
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
        Box::pin(lock::telling(self.voice.listener(&session), async move {
            self.review(&session).run_command(&name, &rest).await;
        }))
    }

    fn note_tool_call(&self, session: &str, id: &str, is_running: bool) {
        let mut turns = task::lock(&self.turns);
        let Some(turn) = turns.get_mut(session) else {
            return;
        };
        let is_news = if is_running {
            turn.tool_calls.len() < MAX_TOOL_CALLS && turn.tool_calls.insert(digest::short([id]))
        } else {
            turn.tool_calls.remove(&digest::short([id])) && turn.tool_calls.is_empty()
        };
        for (log, number) in turn.numbers.iter().filter(|_| is_news) {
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
                self.voice.tell_once(&session, notices);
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

    fn own_file(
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
            let id = &self.voice.channel.launcher().agent.id;
            let cause = self.machine.ending().await;
            let failure = Failure::new(format!("{id} has ended: {cause}"));
            if !self.machine.link().was_filling_a_disk() {
                return failure.with_hint("`acp-runner doctor` checks the engine");
            }
            let task = self
                .machine
                .folders
                .task
                .as_ref()
                .map(|task| format!(" --task {task}"));
            failure.with_hint(format!(
                "delete what it wrote in `acp-runner shell {id}{}`, or free other space, as with \
                 `acp-runner prune`",
                task.unwrap_or_default()
            ))
        })
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.machine.stop())
    }
}

impl Sandbox {
    /// Returns the turn that it has waited for in each copy.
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
        let listener = self.voice.listener(session);
        self.voice
            .tell_once(session, self.machine.prepare_tools(&listener).await);
        let mut held = Vec::new();
        let mut notices = Vec::new();
        // Every machine has its copies in the same order, so no two wait for each other.
        for (copy, _) in self.machine.copies() {
            held.push(copy.take_turn().await?);
        }
        let begun = Snapshots::begin(
            &self.machine,
            OperationKind::Turn,
            &prompt,
            Some(session),
            &mut notices,
        );
        let mut snapshots = Box::pin(begun).await?;
        Box::pin(self.machine.attach(links))
            .await
            .iter()
            .for_each(|notice| self.voice.tell(session, notice));
        let logs = self
            .machine
            .live_folders()
            .iter()
            .map(|live| live.handle.log());
        let numbers = logs.zip(snapshots.numbers());
        let turn = LiveTurn {
            numbers: numbers
                .filter_map(|(log, number)| Some((log, number?)))
                .collect(),
            tool_calls: HashSet::new(),
        };
        task::lock(&self.turns).insert(session.to_owned(), turn);
        snapshots.commit();
        self.voice.tell_once(session, notices);
        Ok((held, snapshots))
    }

    /// A task's conversation is its latest session, in whichever front that was.
    fn remember(&self, session: &str) {
        let launcher = self.voice.channel.launcher();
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

    async fn end_turn(
        &self,
        session: &str,
        reason: Option<Value>,
        activity: Activity,
        (held, snapshots): (Vec<TurnLock>, Snapshots),
        stop: &CancellationToken,
    ) {
        let name = reason
            .as_ref()
            .and_then(Value::as_str)
            .map(|it| it.chars().take(64).collect());
        task::lock(&self.turns).remove(session);
        Box::pin(self.machine.services.system.keep_if_changed()).await;
        let mut notices = Notices::default();
        let ended = snapshots.end(&self.machine, name, activity, &mut notices);
        let (summary, turns) = Box::pin(ended).await;
        self.voice.tell_once(session, notices.lasting);
        for notice in &notices.of_turn {
            self.voice.tell(session, notice);
        }
        let has_news = !summary.files.is_empty();
        let agent = &self.voice.channel.launcher().agent;
        *task::lock(&self.all.model_failure) =
            model::failure(agent, self.machine.hosts(), &summary);
        *task::lock(&self.all.last_turn) = Some(summary);
        let Some(reason) = reason.filter(|reason| reason != "cancelled") else {
            let held = self.machine.live_folders().iter().filter_map(describe_held);
            return self.voice.tell_once(session, held);
        };
        if !self.all.is_for_one_turn {
            stop.run_until_cancelled(self.offer_ports(session)).await;
        }
        for (live, turn) in self.machine.live_folders().iter().zip(&turns) {
            if let Some(turn) = turn {
                let review = self.review(session);
                review.offer_held(live, Some(turn.number), stop).await;
            }
        }
        if let Some(kept) = self
            .all
            .kept_turns
            .as_ref()
            .filter(|_| reason == "end_turn")
        {
            task::lock(kept).extend(held);
        } else if self.machine.folders.workspace() == Workspace::Copy {
            // The review is part of the turn, since editors show no question outside one.
            self.review(session)
                .offer_changes(held, turns, has_news, stop)
                .await;
        }
    }

    /// A server is often the last thing that an agent starts, and its question needs a turn.
    async fn offer_ports(&self, session: &str) {
        let _closing = self.voice.keep_attention(session);
        self.machine.services.ports.offer().await;
    }

    fn review<'a>(&'a self, session: &'a str) -> Review<'a> {
        let asks = !(self.all.is_unattended || self.voice.channel.launcher().options.no_ask);
        Review {
            voice: &self.voice,
            machine: &self.machine,
            session,
            asks,
        }
    }
}
