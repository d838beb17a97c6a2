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
use super::peer::{Job, Life, Peer};
use super::state::Gate;
use super::stderr::Tail;
use super::table::{Asker, OPENS_SESSION};
use super::turn::Turns;
use crate::base::failure::{Failure, Kind, Result};
use crate::base::task::{self, lock};
use crate::config::record::StderrTail;
use crate::folders::Folders;
use crate::link::{MORE_MEMORY, Status};

/// The slowest shipped agent answers in 12 s on a busy computer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_mins(2);
/// A session that failed to open is often tried again at once, after a sign-in.
const LINGER: Duration = Duration::from_secs(3);
/// How long requests that were piped in just before the end of the input may still take.
const LAST_ANSWERS_TIMEOUT: Duration = Duration::from_secs(30);

/// Takes the agent's answer to `initialize`.
type Introduction = oneshot::Sender<Result<Value>>;

struct Supervisor {
    channel: Channel,
    jobs: mpsc::UnboundedReceiver<Job>,
    /// A machine that has one is there only to give it, and signs in to nothing.
    introduction: Option<Introduction>,
}

/// Returns at once. The peer takes calls from now on, and passes them on when its agent is ready.
pub fn start(
    gate: &Arc<Gate>,
    machines: &Arc<dyn Machines>,
    number: u64,
    folders: Folders,
    introduction: Option<Introduction>,
) -> Arc<Peer> {
    let (stdin, drain) = Outbox::new(gate.options.trace.clone(), Hop::ToAgent);
    let (sender, jobs) = mpsc::unbounded_channel();
    let peer = Arc::new(Peer {
        number,
        images: (!folders.trusted && !gate.options.is_plain_text).then(Mutex::default),
        launcher: gate.launcher.in_folders(&folders),
        folders,
        stdin,
        jobs: sender,
        life: Life::Starting.into(),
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
        introduction,
    };
    gate.tasks
        .spawn(Box::pin(supervisor.run(machines.clone(), drain)));
    peer
}

/// The agent's answer to `initialize`, from a machine with no folder that then ends.
pub async fn introduce(gate: &Arc<Gate>, machines: &Arc<dyn Machines>) -> Result<Value> {
    let ((introduction, answer), number) = (oneshot::channel(), gate.table().next_id());
    start(gate, machines, number, Folders::NONE, Some(introduction));
    answer
        .await
        .unwrap_or_else(|_| Err(Failure::new("the machine was stopped")))
}

impl Supervisor {
    async fn run(mut self, machines: Arc<dyn Machines>, drain: Drain) {
        let channel = self.channel.clone();
        let start = task::caught(machines.start(channel.clone()));
        match channel
            .gate
            .gone
            .run_until_cancelled(start)
            .await
            .map(Result::flatten)
        {
            Some(Ok(machine)) => {
                let turns = Turns::new(&channel, &machine);
                let ended = task::caught(self.serve(&*machine, &turns, drain))
                    .await
                    .flatten();
                // The editor is told first, since stopping may take the whole grace period.
                self.end(ended);
                turns.finish().await;
                machine.stop().await;
                let tasks = tokio::runtime::Handle::current()
                    .metrics()
                    .num_alive_tasks();
                tracing::debug!("a machine is gone, and {tasks} tasks are left");
            }
            Some(Err(failure)) => self.end(Err(failure)),
            None => self.end(Ok(())),
        }
    }

    async fn serve(
        &mut self,
        machine: &dyn Machine,
        turns: &Arc<Turns>,
        drain: Drain,
    ) -> Result<()> {
        let channel = self.channel.clone();
        let (Channel { gate, peer }, agent) = (&channel, &channel.launcher().agent);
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
        let mut reader = std::pin::pin!(from_agent::listen(
            &channel,
            machine,
            Lines::new(stdout),
            exit.clone()
        ));
        let grace = agent.exit_grace_ms.duration();

        let failure = tokio::select! {
            () = &mut reader => self.why_silent(machine, exit).await,
            worked = self.work(machine, turns, init_response, is_signed_in) => {
                let Err(failure) = worked else {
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
        let told = Failure::new(format!("{failure}\nthe last of its stderr:\n{tail}"));
        Err(failure
            .hint()
            .into_iter()
            .fold(told, Failure::with_hint)
            .with_kind(failure.kind()))
    }

    async fn why_silent(
        &self,
        machine: &dyn Machine,
        exit: Shared<BoxFuture<'static, Option<Status>>>,
    ) -> Failure {
        let agent = &self.channel.launcher().agent;
        let id = &agent.id;
        let look = format!(
            "run again with -v to see all that it printed; \
             `acp-runner shell {id}` opens its machine"
        );
        match timeout(agent.exit_grace_ms.duration(), exit).await {
            // An agent's launcher ends with a code of its own when its child is killed.
            Ok(Some(status)) if let Some(limit) = machine.limit_that_killed() => Failure::new(
                format!("{id} {status}; its machine has only {limit} of memory"),
            )
            .with_hint(MORE_MEMORY),
            Ok(Some(status)) => Failure::new(format!("{id} {status}")).with_hint(look),
            Ok(None) => machine.why_lost().await,
            Err(_) => Failure::new(format!("{id} closed its output")).with_hint(look),
        }
    }

    /// Passes on the editor's calls, until it has no more for this machine.
    async fn work(
        &mut self,
        machine: &dyn Machine,
        turns: &Arc<Turns>,
        init_response: Option<Value>,
        is_signed_in: bool,
    ) -> Result<()> {
        let Channel { gate, peer } = self.channel.clone();
        self.shake_hands(init_response, is_signed_in).await?;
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
    async fn shake_hands(
        &mut self,
        init_response: Option<Value>,
        is_signed_in: bool,
    ) -> Result<()> {
        let gate = &self.channel.gate;
        let init_request = self.channel.init_request();
        let agent = &self.channel.launcher().agent;
        let init_response = match init_response {
            Some(init_response) => init_response,
            None => self.demand("initialize", init_request.clone()).await?,
        };
        if init_response["protocolVersion"] != 1 {
            return Err(Failure::new(format!(
                "{} does not speak version 1 of ACP",
                agent.id
            )));
        }
        // What an untrusted folder's agent says of itself is not kept for others.
        if self.channel.peer.folders.trusted {
            Cache::of(self.channel.launcher(), init_request)?.write(&init_response);
        }
        *self.channel.peer.life() = Life::Ready {
            init_response: init_response.clone(),
        };
        if let Some(introduction) = self.introduction.take() {
            drop(introduction.send(Ok(init_response)));
            return Ok(());
        }
        if let Some(sign_in) = agent.authenticate.as_ref().filter(|_| !is_signed_in) {
            self.demand("authenticate", json!(sign_in))
                .await
                .map_err(|failure| {
                    failure
                        .with_hint(agent.sign_in_hint())
                        .with_kind(Kind::NeedsSignIn)
                })?;
        }
        let told = if self.channel.peer.folders.trusted {
            gate.table().sign_ins.clone()
        } else {
            Vec::new()
        };
        for (method, params) in told {
            if let Err(failure) = self.demand(&method, params).await {
                tracing::warn!("{failure}");
            }
        }
        Ok(())
    }

    async fn demand(&self, method: &str, params: Value) -> Result<Value> {
        let id = &self.channel.gate.launcher.agent.id;
        match timeout(HANDSHAKE_TIMEOUT, self.channel.request(method, params)).await {
            Ok(answer) => answer.map_err(|error| {
                Failure::new(format!(
                    "{id} refused `{method}`: {}",
                    jsonrpc::describe(&error)
                ))
            }),
            Err(_) => Err(Failure::new(format!(
                "{id} did not answer `{method}` in {} s",
                HANDSHAKE_TIMEOUT.as_secs()
            ))
            .with_hint("check that the record's `command` and `args` start it in ACP mode")),
        }
    }

    async fn pass(&self, machine: &dyn Machine, turns: &Arc<Turns>, mut job: Job) {
        let call = &mut job.call;
        let id = call.id.as_ref().and_then(Value::as_u64);
        // The editor's servers never cross as given, whatever the method.
        let requested = call
            .params
            .get_mut("mcpServers")
            .map(|servers| std::mem::replace(servers, json!([])))
            .unwrap_or_default();
        if let Some(id) = id.filter(|_| OPENS_SESSION.contains(&call.method.as_str())) {
            let requested = if let Value::Array(list) = requested {
                list
            } else {
                Vec::new()
            };
            let over_http = self.channel.peer.can("/mcpCapabilities/http");
            match machine.bridge_tools(requested, over_http).await {
                Ok(tickets) => {
                    call.params["mcpServers"] = tickets.iter().map(|it| it.entry.clone()).collect();
                    let mut table = self.channel.gate.table();
                    table
                        .pending
                        .entry(id)
                        .and_modify(|pending| pending.tickets = tickets);
                }
                Err(failure) => return self.channel.gate.fail(id, &failure),
            }
        }
        turns.pass(job);
    }

    async fn wind_down(&self) {
        let Channel { gate, peer } = &self.channel;
        let answered = async {
            while gate
                .table()
                .pending_on(peer)
                .any(|(_, pending)| pending.method != "session/prompt")
            {
                peer.work_finished.notified().await;
            }
        };
        let _ = timeout(
            LAST_ANSWERS_TIMEOUT,
            gate.gone.run_until_cancelled(answered),
        )
        .await;
        from_agent::withdraw_questions(&self.channel);
        let open: Vec<_> = gate
            .table()
            .open_sessions(peer)
            .map(|(_, session)| session.own_id.clone())
            .collect();
        join_all(open.iter().map(|own_id| self.channel.close_session(own_id))).await;
        // An open MCP stream keeps some agents from exiting.
        for session in gate.table().sessions.values_mut() {
            if session.peer.number == peer.number {
                session.tickets.clear();
            }
        }
    }

    /// Gives every request that is still open its one answer.
    fn end(&mut self, ended: Result<()>) {
        let Channel { gate, peer } = &self.channel;
        let failure = ended
            .inspect_err(|failure| gate.report(failure))
            .err()
            .unwrap_or_else(|| Failure::new("the machine was stopped"));
        let mut table = gate.table();
        peer.end(&failure);
        let (pending, questions) = table.remove(peer);
        drop(table);
        for id in questions {
            gate.withdraw(id);
        }
        for pending in pending {
            if let Asker::Editor(id) = pending.asker {
                gate.editor.push(
                    Message::response(id, Err(error_of(code::INTERNAL, &failure))),
                    None,
                );
            }
        }
        drop(
            self.introduction
                .take()
                .map(|introduction| introduction.send(Err(failure))),
        );
    }
}
