//! One machine and its agent, from the first request that needs it to its end.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::sync::{Notify, SetOnce, mpsc, oneshot};
use tokio::time::timeout;

use super::cache::Cache;
use super::from_editor::OPENS_SESSION;
use super::message::{Answer, Call, Message, code, error, error_of};
use super::outbox::{Drain, Outbox, Share};
use super::stderr::Tail;
use super::table::{Asker, Pending};
use super::turn::Turns;
use super::{Gate, Hop};
use crate::base::failure::{Failure, Result};
use crate::base::task::{self, lock};
use crate::config::record::StderrTail;
use crate::sandbox::link::{Exit, Status};
use crate::sandbox::machine::{Machine, Mode, Purpose};
use crate::sandbox::workspace::Folders;

/// The slowest shipped agent answers in 12 s on a busy computer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_mins(2);
/// A session that failed to open is often tried again at once, after a sign-in.
const LINGER: Duration = Duration::from_secs(3);
/// For requests that were piped in just before the end of the input.
const LAST_ANSWERS_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Peer {
    pub number: u64,
    pub folders: Folders,
    pub stdin: Outbox,
    pub machine: OnceLock<Weak<Machine>>,
    /// Why it ended, without the agent's stderr.
    pub ending: OnceLock<String>,
    /// Told whenever a request is answered or a session leaves.
    pub work_finished: Notify,
    /// The agent's own answer to `initialize`.
    init_response: SetOnce<Result<Value>>,
    jobs: mpsc::UnboundedSender<Job>,
}

/// A call of the editor's, under the ids that the agent knows.
pub struct Job {
    pub call: Call,
    pub extra: Map<String, Value>,
    pub share: Option<Share>,
    /// The session that it names, as the editor knows it.
    pub session: Option<String>,
}

struct Run {
    gate: Arc<Gate>,
    peer: Arc<Peer>,
    jobs: mpsc::UnboundedReceiver<Job>,
    signs_in: bool,
}

impl Peer {
    pub fn start(gate: &Arc<Gate>, number: u64, folders: Folders, signs_in: bool) -> Arc<Self> {
        let (stdin, drain) = Outbox::new(gate.options.trace.clone(), Hop::ToAgent);
        let (jobs, queue) = mpsc::unbounded_channel();
        let peer = Arc::new(Self {
            number,
            folders,
            stdin,
            machine: OnceLock::new(),
            ending: OnceLock::new(),
            work_finished: Notify::new(),
            init_response: SetOnce::new(),
            jobs,
        });
        gate.tasks.spawn(Box::pin(
            Run { gate: gate.clone(), peer: peer.clone(), jobs: queue, signs_in }.run(drain),
        ));
        peer
    }

    /// The agent's answer to `initialize`, from a machine with no folder that then ends.
    pub async fn introduce(gate: &Arc<Gate>) -> Result<Value> {
        let number = gate.table().next_id();
        Self::start(gate, number, Folders::NONE, false).init_response.wait().await.clone()
    }

    pub fn enqueue(&self, job: Job) {
        drop(self.jobs.send(job));
    }

    /// Sends a request of the gate's own, ahead of the editor's that are waiting.
    pub fn request(
        &self,
        gate: &Gate,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Answer> + use<> {
        let (sender, receiver) = oneshot::channel();
        let mut table = gate.table();
        if self.ending.get().is_none() {
            let id = table.expect(Pending::new(self, method, Asker::Gate(sender)));
            self.stdin.push(Message::call(Some(id.into()), method, params), None);
        }
        async {
            receiver.await.unwrap_or_else(|_| Err(error(code::INTERNAL, "the machine has ended")))
        }
    }

    pub async fn close_session(&self, gate: &Gate, own_id: &str) {
        let params = json!({ "sessionId": own_id });
        if self.can("/sessionCapabilities/close") {
            let _ = timeout(
                gate.launcher.agent.close_grace_ms.duration(),
                self.request(gate, "session/close", params),
            )
            .await;
        } else {
            self.stdin.push(Message::call(None, "session/cancel", params), None);
        }
        self.work_finished.notify_one();
    }

    fn can(&self, capability: &str) -> bool {
        let init_response =
            self.init_response.get().and_then(|init_response| init_response.as_ref().ok());
        init_response
            .and_then(|init_response| init_response["agentCapabilities"].pointer(capability))
            .is_some_and(|found| found.is_object() || *found == true)
    }
}

impl Run {
    async fn run(mut self, drain: Drain) {
        let (gate, peer) = (self.gate.clone(), self.peer.clone());
        let started = gate
            .gone
            .run_until_cancelled(Box::pin(gate.launcher.start_or_claim(
                peer.folders.clone(),
                Purpose::Agent,
                gate.init_request.get(),
            )))
            .await;
        match started {
            Some(Ok(machine)) => {
                let machine = Arc::new(machine);
                let turns = Turns::new(&gate, &peer, &machine);
                let ended = self.serve(&machine, &turns, drain).await;
                // Told first: stopping may take the whole grace period.
                self.end(ended);
                turns.finish().await;
                machine.stop().await;
                let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
                tracing::debug!("a machine is gone, and {tasks} tasks are left");
            }
            Some(Err(failure)) => self.end(Err(failure)),
            None => self.end(Ok(())),
        }
    }

    async fn serve(
        &mut self,
        machine: &Arc<Machine>,
        turns: &Arc<Turns>,
        drain: Drain,
    ) -> Result<()> {
        let (gate, peer) = (self.gate.clone(), self.peer.clone());
        let agent = &gate.launcher.agent;
        let _ = peer.machine.set(Arc::downgrade(machine));
        if !gate.launcher.options.no_ask && gate.launcher.options.mode != Mode::DryRun {
            machine.ask_about_hosts(super::host_approval::host_approval(&gate, &peer));
        }
        let (process, init_response) = machine.spawn_agent().await?;
        let tail = Tail::follow(process.stderr, agent, gate.options.is_logged);
        let _writer = task::spawn(drain.write_to(process.stdio.clone()));
        let mut reader = std::pin::pin!(gate.listen_to_agent(&peer, process.stdio, &process.exit));
        let grace = agent.exit_grace_ms.duration();

        let failure = tokio::select! {
            () = &mut reader => self.why_silent(machine, &process.exit).await,
            worked = self.work(machine, turns, init_response) => {
                let Err(failure) = worked else {
                    peer.stdin.end();
                    let exit = async {
                        reader.await;
                        process.exit.wait().await
                    };
                    let exit = timeout(grace, exit).await;
                    lock(&gate.exits).push(exit.ok().and_then(Result::ok));
                    return Ok(());
                };
                failure
            }
        };
        let _ = peer.ending.set(failure.to_string());
        let tail = tail.finish(grace).await;
        if tail.is_empty() || agent.stderr_tail == StderrTail::Log {
            return Err(failure);
        }
        let told = Failure::new(format!("{failure}\nthe last of its stderr:\n{tail}"));
        Err(failure.hint().into_iter().fold(told, Failure::with_hint))
    }

    async fn why_silent(&self, machine: &Machine, exit: &Exit) -> Failure {
        let agent = &self.gate.launcher.agent;
        let id = &agent.id;
        let look = format!(
            "run again with -v to see all that it printed; `acp-runner shell {id}` opens its machine"
        );
        match timeout(agent.exit_grace_ms.duration(), exit.wait()).await {
            Ok(Ok(status @ Status::Signal(9))) if let Some(limit) = agent.machine.memory => {
                let limit = crate::base::progress::size(limit.0.unsigned_abs());
                Failure::new(format!(
                    "{id} {status}, most likely for using more than its {limit} of memory"
                ))
                .with_hint("raise `machine.memory`")
            }
            Ok(Ok(status)) => Failure::new(format!("{id} {status}")).with_hint(look),
            Ok(Err(_)) => Failure::new(format!("{id} has ended: {}", machine.ending().await))
                .with_hint(machine.hint_after_ending()),
            Err(_) => Failure::new(format!("{id} closed its output")).with_hint(look),
        }
    }

    /// Passes on the editor's calls, until it has no more for this machine.
    async fn work(
        &mut self,
        machine: &Machine,
        turns: &Arc<Turns>,
        init_response: Option<Value>,
    ) -> Result<()> {
        let (gate, peer) = (self.gate.clone(), self.peer.clone());
        self.shake_hands(init_response).await?;
        let linger = if peer.folders.list.is_empty() {
            gate.launcher.agent.listing_idle_ms.duration()
        } else {
            LINGER
        };
        loop {
            let is_idle = self.jobs.is_empty() && gate.table().is_idle(&peer);
            tokio::select! {
                biased;
                Some(job) = self.jobs.recv() => self.pass(machine, turns, job).await,
                () = gate.finished.cancelled() => break,
                () = peer.work_finished.notified() => {}
                () = tokio::time::sleep(linger.max(gate.options.linger)), if is_idle => {
                    let mut table = gate.table();
                    if table.is_idle(&peer) {
                        table.retire(&peer);
                        return Ok(());
                    }
                }
            }
        }
        self.wind_down().await;
        Ok(())
    }

    /// A spare has given its `init_response` already.
    async fn shake_hands(&self, init_response: Option<Value>) -> Result<()> {
        let (gate, agent) = (&self.gate, &self.gate.launcher.agent);
        let init_request = gate.init_request.get().expect("no machine starts before `initialize`");
        let init_response = match init_response {
            Some(init_response) => init_response,
            None => self.demand("initialize", init_request.clone()).await?,
        };
        if init_response["protocolVersion"] != 1 {
            return Err(Failure::new(format!("{} does not speak version 1 of ACP", agent.id)));
        }
        // What an untrusted folder's agent says of itself is not kept for others.
        if self.peer.folders.trusted {
            Cache::of(&gate.launcher, init_request)?.write(&init_response);
        }
        let _ = self.peer.init_response.set(Ok(init_response));
        if !self.signs_in {
            return Ok(());
        }
        if let Some(sign_in) = &agent.authenticate {
            self.demand("authenticate", json!(sign_in))
                .await
                .map_err(|failure| failure.with_hint(agent.sign_in_hint()))?;
        }
        let told =
            if self.peer.folders.trusted { gate.table().sign_ins.clone() } else { Vec::new() };
        for (method, params) in told {
            if let Err(failure) = self.demand(&method, params).await {
                tracing::warn!("{failure}");
            }
        }
        Ok(())
    }

    async fn demand(&self, method: &str, params: Value) -> Result<Value> {
        let id = &self.gate.launcher.agent.id;
        match timeout(HANDSHAKE_TIMEOUT, self.peer.request(&self.gate, method, params)).await {
            Ok(answer) => answer.map_err(|error| {
                Failure::new(format!(
                    "{id} refused `{method}`: {}",
                    super::message::describe(&error)
                ))
            }),
            Err(_) => Err(Failure::new(format!(
                "{id} did not answer `{method}` in {} s",
                HANDSHAKE_TIMEOUT.as_secs()
            ))
            .with_hint("check that the record's `command` and `args` start it in ACP mode")),
        }
    }

    async fn pass(&self, machine: &Machine, turns: &Arc<Turns>, mut job: Job) {
        let call = &mut job.call;
        let id = call.id.as_ref().and_then(Value::as_u64);
        // They never cross as given, whatever the method.
        let requested = call
            .params
            .get_mut("mcpServers")
            .map(|servers| std::mem::replace(servers, json!([])))
            .unwrap_or_default();
        if let Some(id) = id.filter(|_| OPENS_SESSION.contains(&call.method.as_str())) {
            let requested = requested.as_array().map_or(&[][..], Vec::as_slice);
            match machine.bridge_tools(requested, self.peer.can("/mcpCapabilities/http")).await {
                Ok(tickets) => {
                    call.params["mcpServers"] =
                        tickets.iter().map(|ticket| ticket.entry.clone()).collect();
                    self.gate
                        .table()
                        .pending
                        .entry(id)
                        .and_modify(|pending| pending.tickets = tickets);
                }
                Err(failure) => return self.gate.fail(id, &failure),
            }
        }
        turns.pass(job);
    }

    async fn wind_down(&self) {
        let (gate, peer) = (&self.gate, &self.peer);
        let answered = async {
            while gate
                .table()
                .pending_on(peer)
                .any(|(_, pending)| pending.method != "session/prompt")
            {
                peer.work_finished.notified().await;
            }
        };
        let _ = timeout(LAST_ANSWERS_TIMEOUT, gate.gone.run_until_cancelled(answered)).await;
        gate.withdraw_questions(peer);
        let open: Vec<_> =
            gate.table().open_sessions(peer).map(|session| session.own_id.clone()).collect();
        futures_util::future::join_all(open.iter().map(|own_id| peer.close_session(gate, own_id)))
            .await;
        // An open MCP stream keeps some agents from exiting.
        for session in gate.table().sessions.values_mut() {
            if session.peer.number == peer.number {
                session.tickets.clear();
            }
        }
    }

    /// Gives every request that is still open its one answer.
    fn end(&self, ended: Result<()>) {
        let (gate, peer) = (&self.gate, &self.peer);
        let failure = ended
            .inspect_err(|failure| gate.report(failure))
            .err()
            .unwrap_or_else(|| Failure::new("the machine was stopped"));
        let mut table = gate.table();
        let _ = peer.ending.set(failure.to_string());
        let (pending, questions) = table.remove(peer);
        drop(table);
        for id in questions {
            gate.editor
                .push(Message::call(None, "$/cancel_request", json!({ "requestId": id })), None);
        }
        for pending in pending {
            if let Asker::Editor(id) = pending.asker {
                gate.editor
                    .push(Message::response(id, Err(error_of(code::INTERNAL, &failure))), None);
            }
        }
        let _ = peer.init_response.set(Err(failure));
    }
}
