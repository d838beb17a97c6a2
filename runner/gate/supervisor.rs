//! Runs one machine and its agent, from the first request that needs it to its end.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared, join_all};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::timeout;

use super::cache::Cache;
use super::channel::Channel;
use super::from_agent;
use super::jsonrpc::{self, Drain, Hop, Lines, Message, Outbox, code, error_of};
use super::machine::{AgentProcess, Machine, Machines};
use super::peer::{Job, Peer, PeerState};
use super::state::Gate;
use super::stderr::Tail;
use super::table::{OPENS_SESSION, Requester};
use super::turn::Turns;
use crate::base::failure::{Failure, Kind, Result};
use crate::base::task::{self, lock};
use crate::config::record::StderrTail;
use crate::folders::Folders;
use crate::link::{MORE_MEMORY, Status};

/// How long an agent has for each request of the handshake. The slowest shipped one takes 12 s on
/// a busy computer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_mins(2);
/// How long an idle machine with a folder stays. A session that failed to open is often tried
/// again at once, after a sign-in.
const LINGER: Duration = Duration::from_secs(3);
/// How long requests that were piped in just before the end of the input may still take.
const LAST_ANSWERS_TIMEOUT: Duration = Duration::from_secs(30);

/// Where the agent's answer to `initialize` is sent.
type InitSender = oneshot::Sender<Result<Value>>;

/// The task that runs one machine.
struct Supervisor {
    channel: Channel,
    jobs: mpsc::UnboundedReceiver<Job>,
    /// Set if the machine is there only to answer `initialize`. It then signs in to nothing.
    init_sender: Option<InitSender>,
}

/// Starts a machine in the background, and returns its peer. That takes calls from now on, and
/// passes them on when its agent is ready.
pub fn start(
    gate: &Arc<Gate>,
    machines: &Arc<dyn Machines>,
    number: u64,
    folders: Folders,
    init_sender: Option<InitSender>,
) -> Arc<Peer> {
    let (stdin, drain) = Outbox::new(gate.options.trace.clone(), Hop::ToAgent);
    let (sender, jobs) = mpsc::unbounded_channel();
    let images = if folders.trusted || gate.options.is_plain_text {
        None
    } else {
        Some(Mutex::default())
    };
    let peer = Arc::new(Peer {
        number,
        images,
        launcher: gate.launcher.in_folders(&folders),
        folders,
        stdin,
        jobs: sender,
        state: PeerState::Starting.into(),
        activities: Mutex::default(),
        work_finished: Notify::new(),
    });
    let channel = Channel {
        gate: gate.clone(),
        peer: peer.clone(),
    };
    let supervisor = Supervisor {
        channel,
        jobs,
        init_sender,
    };
    gate.tasks
        .spawn(Box::pin(supervisor.run(machines.clone(), drain)));
    peer
}

/// Returns the agent's answer to `initialize`, from a machine with no folder that then ends.
pub async fn fetch_init_response(gate: &Arc<Gate>, machines: &Arc<dyn Machines>) -> Result<Value> {
    let (sender, answer) = oneshot::channel();
    let number = gate.table().next_id();
    start(gate, machines, number, Folders::NONE, Some(sender));
    answer.await.unwrap_or_else(|_| Err(stopped()))
}

fn stopped() -> Failure {
    Failure::new("the machine was stopped")
}

/// Returns `failure` with the last of the agent's stderr after its message.
fn with_stderr(failure: &Failure, tail: &str) -> Failure {
    failure.reworded(format!("{failure}\nthe last of its stderr:\n{tail}"))
}

impl Supervisor {
    /// Starts the machine, serves its agent, and stops it.
    async fn run(mut self, machines: Arc<dyn Machines>, drain: Drain) {
        let channel = self.channel.clone();
        let start = task::caught(machines.start(channel.clone()));
        let Some(started) = channel.gate.gone.run_until_cancelled(start).await else {
            return self.end(Ok(()));
        };
        let machine = match started.flatten() {
            Ok(machine) => machine,
            Err(failure) => return self.end(Err(failure)),
        };

        let turns = Turns::new(&channel, &machine);
        let ended = task::caught(self.serve(&*machine, &turns, drain)).await;

        // The editor is told first, since stopping may take the whole grace period.
        self.end(ended.flatten());
        turns.finish().await;
        machine.stop().await;
        let runtime = tokio::runtime::Handle::current();
        let tasks = runtime.metrics().num_alive_tasks();
        tracing::debug!("a machine is gone, and {tasks} tasks are left");
    }

    /// Starts the agent, and relays its messages until it is no longer needed or has failed.
    async fn serve(
        &mut self,
        machine: &dyn Machine,
        turns: &Arc<Turns>,
        drain: Drain,
    ) -> Result<()> {
        let channel = self.channel.clone();
        let Channel { gate, peer } = &channel;
        let agent = &channel.launcher().agent;
        let AgentProcess {
            stdin,
            stdout,
            stderr,
            exit,
            init_response,
            is_signed_in,
        } = machine.spawn_agent().await?;
        let tail = Tail::follow(stderr, agent, gate.options.is_logged);
        let _writer = task::spawn(drain.write_to(stdin));
        let reader = from_agent::listen(&channel, machine, Lines::new(stdout), exit.clone());
        let mut reader = std::pin::pin!(reader);
        let grace = agent.exit_grace_ms.duration();

        let failure = tokio::select! {
            () = &mut reader => self.why_output_ended(machine, exit).await,
            relayed = self.relay_calls(machine, turns, init_response, is_signed_in) => {
                let Err(failure) = relayed else {
                    peer.stdin.end();
                    let exit = async {
                        reader.await;
                        exit.await
                    };
                    let exit = timeout(grace, exit).await;
                    lock(&gate.exits).push(exit.ok().flatten());
                    return Ok(());
                };
                failure
            }
        };

        peer.end(&failure);
        let tail = tail.finish(grace).await;
        if tail.is_empty() || agent.stderr_tail == StderrTail::Log {
            return Err(failure);
        }
        Err(with_stderr(&failure, &tail))
    }

    /// Returns why the agent's output has ended.
    async fn why_output_ended(
        &self,
        machine: &dyn Machine,
        exit: Shared<BoxFuture<'static, Option<Status>>>,
    ) -> Failure {
        let agent = &self.channel.launcher().agent;
        let id = &agent.id;
        let hint = format!(
            "run again with -v to see all that it printed; \
             `acp-runner shell {id}` opens its machine"
        );
        match timeout(agent.exit_grace_ms.duration(), exit).await {
            // An agent's launcher ends with a code of its own when its child is killed.
            Ok(Some(status)) if let Some(limit) = machine.limit_that_killed() => Failure::new(
                format!("{id} {status}; its machine has only {limit} of memory"),
            )
            .with_hint(MORE_MEMORY),
            Ok(Some(status)) => Failure::new(format!("{id} {status}")).with_hint(hint),
            Ok(None) => machine.why_lost().await,
            Err(_) => Failure::new(format!("{id} closed its output")).with_hint(hint),
        }
    }

    /// Passes on the editor's calls, until it has no more for this machine.
    async fn relay_calls(
        &mut self,
        machine: &dyn Machine,
        turns: &Arc<Turns>,
        init_response: Option<Value>,
        is_signed_in: bool,
    ) -> Result<()> {
        let Channel { gate, peer } = self.channel.clone();
        let init_response = self.initialize(init_response).await?;
        match self.init_sender.take() {
            Some(sender) => drop(sender.send(Ok(init_response))),
            None => self.sign_in(is_signed_in).await?,
        }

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

    /// Sends the agent `initialize`, marks the peer as ready, and returns the agent's answer.
    /// `given` is the answer that a spare has given already.
    async fn initialize(&self, given: Option<Value>) -> Result<Value> {
        let peer = &self.channel.peer;
        let init_request = self.channel.init_request();
        let init_response = match given {
            Some(init_response) => init_response,
            None => self.request("initialize", init_request.clone()).await?,
        };
        if init_response["protocolVersion"] != 1 {
            let id = &peer.launcher.agent.id;
            return Err(Failure::new(format!(
                "{id} does not speak version 1 of ACP"
            )));
        }

        // What an untrusted folder's agent says of itself is not kept for others.
        if peer.folders.trusted {
            Cache::of(&peer.launcher, init_request)?.write(&init_response);
        }
        *peer.state() = PeerState::Ready {
            init_response: init_response.clone(),
        };
        Ok(init_response)
    }

    /// Sends the agent its record's `authenticate`, unless it `is_signed_in`. A trusted folder's
    /// agent is then sent the editor's earlier sign-ins.
    async fn sign_in(&self, is_signed_in: bool) -> Result<()> {
        let Channel { gate, peer } = &self.channel;
        let agent = &peer.launcher.agent;
        if !is_signed_in
            && let Some(params) = &agent.authenticate
            && let Err(failure) = self.request("authenticate", json!(params)).await
        {
            let failure = failure.with_hint(agent.sign_in_hint());
            return Err(failure.with_kind(Kind::NeedsSignIn));
        }

        if peer.folders.trusted {
            let sign_ins = gate.table().sign_ins.clone();
            for (method, params) in sign_ins {
                if let Err(failure) = self.request(&method, params).await {
                    tracing::warn!("{failure}");
                }
            }
        }
        Ok(())
    }

    /// Sends the agent a request of the handshake, and returns its result.
    async fn request(&self, method: &str, params: Value) -> Result<Value> {
        let id = &self.channel.gate.launcher.agent.id;
        match timeout(HANDSHAKE_TIMEOUT, self.channel.request(method, params)).await {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(error)) => {
                let cause = jsonrpc::describe(&error);
                Err(Failure::new(format!("{id} refused `{method}`: {cause}")))
            }
            Err(_) => {
                let seconds = HANDSHAKE_TIMEOUT.as_secs();
                let message = format!("{id} did not answer `{method}` in {seconds} s");
                let hint = "check that the record's `command` and `args` start it in ACP mode";
                Err(Failure::new(message).with_hint(hint))
            }
        }
    }

    /// Passes on one call of the editor's, with bridges in place of its MCP servers.
    async fn pass(&self, machine: &dyn Machine, turns: &Arc<Turns>, mut job: Job) {
        let Channel { gate, peer } = &self.channel;
        let call = &mut job.call;
        // The editor's servers never cross as given, whatever the method.
        let requested = take_mcp_servers(&mut call.params);
        if OPENS_SESSION.contains(&call.method.as_str())
            && let Some(id) = call.id.as_ref().and_then(Value::as_u64)
        {
            let over_http = peer.can("/mcpCapabilities/http");
            let tickets = match machine.bridge_tools(requested, over_http).await {
                Ok(tickets) => tickets,
                Err(failure) => return gate.fail(id, &failure),
            };
            call.params["mcpServers"] = tickets.iter().map(|ticket| ticket.entry.clone()).collect();
            if let Some(request) = gate.table().pending.get_mut(&id) {
                request.tickets = tickets;
            }
        }
        turns.pass(job);
    }

    /// Waits for the last answers but those to prompts, and then closes the agent's sessions.
    async fn wind_down(&self) {
        let Channel { gate, peer } = &self.channel;
        let is_waiting = || {
            gate.table()
                .pending_on(peer)
                .any(|(_, request)| request.method != "session/prompt")
        };
        let answered = gate.gone.run_until_cancelled(async {
            while is_waiting() {
                peer.work_finished.notified().await;
            }
        });
        let _ = timeout(LAST_ANSWERS_TIMEOUT, answered).await;
        from_agent::withdraw_questions(&self.channel);

        let open: Vec<_> = gate
            .table()
            .open_sessions(peer)
            .map(|(_, session)| session.own_id.clone())
            .collect();
        join_all(open.iter().map(|own_id| self.channel.close_session(own_id))).await;
        // An open MCP stream keeps some agents from exiting.
        gate.table().drop_tickets(peer);
    }

    /// Marks the peer as ended, and gives every request that is still open its one answer.
    fn end(&mut self, ended: Result<()>) {
        let Channel { gate, peer } = &self.channel;
        let failure = match ended {
            Ok(()) => stopped(),
            Err(failure) => {
                gate.report(&failure);
                failure
            }
        };

        let mut table = gate.table();
        peer.end(&failure);
        let (requests, questions) = table.remove(peer);
        drop(table);

        for id in questions {
            gate.withdraw(id);
        }
        for request in requests {
            if let Requester::Editor(id) = request.requester {
                let error = error_of(code::INTERNAL, &failure);
                gate.editor.push(Message::response(id, Err(error)), None);
            }
        }
        if let Some(sender) = self.init_sender.take() {
            drop(sender.send(Err(failure)));
        }
    }
}

/// Returns the `mcpServers` of a call, and leaves an empty list in their place.
fn take_mcp_servers(params: &mut Value) -> Vec<Value> {
    let Some(servers) = params.get_mut("mcpServers") else {
        return Vec::new();
    };
    match std::mem::replace(servers, json!([])) {
        Value::Array(list) => list,
        _ => Vec::new(),
    }
}
