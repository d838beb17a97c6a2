//! Real machines for the gate, and all that happens around a turn in one.

mod host_approval;
mod model;
mod own_question;
mod review;
mod tool_approval;
mod voice;

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use review::Review;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use voice::Voice;

use crate::base::failure::{Failure, Result};
use crate::base::{lock, task};
use crate::gate::jsonrpc::Answer;
use crate::gate::{self, AfterTurn, AgentProcess, Channel};
use crate::sandbox::bridges::mcp::Ticket;
use crate::sandbox::link::Process;
use crate::sandbox::machine::{Machine, Purpose};
use crate::sandbox::workspace::Workspace;
use crate::sandbox::workspace::copy::Turn;

/// Starts machines on the engine.
#[derive(Default)]
pub struct Sandboxes {
    /// A front that applies a finished turn's work keeps its turn in the copy, until this is
    /// dropped.
    kept_turns: Option<Mutex<Vec<Turn>>>,
}

struct Sandbox {
    all: Arc<Sandboxes>,
    machine: Machine,
    voice: Arc<Voice>,
}

impl Sandboxes {
    /// With `will_apply`, a turn that finishes in a copy is not followed by a review.
    pub fn new(will_apply: bool) -> Arc<Self> {
        Arc::new(Self { kept_turns: will_apply.then(Mutex::default) })
    }
}

impl gate::Machines for Sandboxes {
    fn start(
        self: Arc<Self>,
        channel: Channel,
    ) -> BoxFuture<'static, Result<Arc<dyn gate::Machine>>> {
        Box::pin(async move {
            let (launcher, folders) = (channel.launcher().clone(), channel.folders().clone());
            let machine = launcher
                .start_or_claim(folders, Purpose::Agent, Some(channel.init_request()))
                .await?;
            let voice = Arc::new(Voice::new(channel));
            if launcher.asks() {
                let groups = machine.groups.clone();
                machine.ask_about_hosts(host_approval::through(voice.clone(), groups));
            }
            if let Some(toolchains) = machine.toolchains() {
                if launcher.asks() {
                    let _ = toolchains.approval.set(tool_approval::through(voice.clone()));
                }
                let voice = voice.clone();
                let _ =
                    toolchains.listener.set(Box::new(move |notice| voice.tell_prompted(notice)));
            }
            Ok(Arc::new(Sandbox { all: self, machine, voice }) as _)
        })
    }
}

impl gate::Machine for Sandbox {
    fn spawn_agent(&self) -> BoxFuture<'_, Result<AgentProcess>> {
        Box::pin(async {
            let (Process { stdio, stderr, exit }, init_response) =
                self.machine.spawn_agent().await?;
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
                of.launcher().keep_spare(of.folders(), of.init_request()).await
            });
        }
        model::choose(channel, own_id, result)
    }

    fn before_turn(self: Arc<Self>, session: String) -> BoxFuture<'static, Result<AfterTurn>> {
        Box::pin(lock::telling(self.voice.listener(&session), async move {
            let held = self.begin_turn(&session).await?;
            let after: AfterTurn = Box::new(move |reason, stop| {
                Box::pin(lock::telling(self.voice.listener(&session), async move {
                    self.end_turn(&session, reason, held, &stop).await;
                }))
            });
            Ok(after)
        }))
    }

    fn why_lost(&self) -> BoxFuture<'_, Failure> {
        Box::pin(async {
            let (id, cause) =
                (&self.voice.channel.launcher().agent.id, self.machine.ending().await);
            Failure::new(format!("{id} has ended: {cause}"))
                .with_hint(self.machine.hint_after_ending())
        })
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.machine.stop())
    }
}

impl Sandbox {
    /// Returns the turn that it has waited for in each copy.
    async fn begin_turn(&self, session: &str) -> Result<Vec<Turn>> {
        self.review(session).introduce_copies();
        let listener = self.voice.listener(session);
        self.voice.tell_once(session, self.machine.prepare_tools(&listener).await);
        let mut held = Vec::new();
        // Every machine has its copies in the same order, so no two wait for each other.
        for (copy, _) in self.machine.copies() {
            held.push(copy.take_turn().await?);
        }
        self.voice.tell_once(session, self.machine.before_turn().await?);
        Ok(held)
    }

    async fn end_turn(
        &self,
        session: &str,
        reason: Option<Value>,
        held: Vec<Turn>,
        stop: &CancellationToken,
    ) {
        self.voice.tell_once(session, self.machine.after_turn().await);
        let Some(reason) = reason.filter(|reason| reason != "cancelled") else { return };
        if let Some(kept) = self.all.kept_turns.as_ref().filter(|_| reason == "end_turn") {
            task::lock(kept).extend(held);
        } else if self.machine.folders.workspace() == Workspace::Copy {
            // The review is part of the turn, since editors show no question outside one.
            self.review(session).offer_changes(held, stop).await;
        }
    }

    fn review<'a>(&'a self, session: &'a str) -> Review<'a> {
        Review { voice: &self.voice, machine: &self.machine, session }
    }
}
