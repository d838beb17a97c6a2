//! All that happens before and after a `session/prompt`, in every kind of workspace.
//!
//! A turn has a task of its own, so that a slow one holds up neither a cancel nor another session.
//! While it lasts its session's calls go through that task, which keeps them in order.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Gate;
use super::message::{Body, Message};
use super::peer::{Job, Peer};
use crate::base::failure::Result;
use crate::base::task::lock;
use crate::sandbox::machine::Machine;
use crate::sandbox::workspace::Workspace;
use crate::sandbox::workspace::copy::Turn;

const PROMPT: &str = "session/prompt";
/// How long a machine that is ending is kept for what follows its last turns.
const LAST_TURNS_TIMEOUT: Duration = Duration::from_secs(30);

/// The turns of one machine.
pub struct Turns {
    gate: Arc<Gate>,
    peer: Arc<Peer>,
    machine: Arc<Machine>,
    /// Where the calls go of each session that is in a turn.
    inboxes: Mutex<HashMap<String, mpsc::UnboundedSender<Job>>>,
    tasks: TaskTracker,
    /// No turn is to begin any more, and no review.
    closing: CancellationToken,
}

/// One session's calls, from a prompt until none is left.
struct Lane {
    turns: Arc<Turns>,
    session: String,
    inbox: mpsc::UnboundedReceiver<Job>,
    waiting: VecDeque<Job>,
}

impl Job {
    fn prompt_id(&self) -> Option<u64> {
        self.call.id.as_ref().filter(|_| self.call.method == PROMPT)?.as_u64()
    }

    fn is_cancel(&self) -> bool {
        matches!(self.call.method.as_str(), "session/cancel" | "session/close" | "$/cancel_request")
    }
}

impl Turns {
    pub fn new(gate: &Arc<Gate>, peer: &Arc<Peer>, machine: &Arc<Machine>) -> Arc<Self> {
        Arc::new(Self {
            gate: gate.clone(),
            peer: peer.clone(),
            machine: machine.clone(),
            inboxes: Mutex::default(),
            tasks: TaskTracker::new(),
            closing: gate.finished.child_token(),
        })
    }

    /// Sends a call to the agent, now or when its session is ready for it.
    pub fn pass(self: &Arc<Self>, job: Job) {
        let Some(session) = self.session_of(&job) else { return self.forward(job) };
        let mut inboxes = lock(&self.inboxes);
        if let Some(inbox) = inboxes.get(&session) {
            drop(inbox.send(job));
        } else if job.prompt_id().is_some() {
            let (sender, inbox) = mpsc::unbounded_channel();
            inboxes.insert(session.clone(), sender);
            let lane = Lane { turns: self.clone(), session, inbox, waiting: [job].into() };
            let (turns, session) = (self.clone(), lane.session.clone());
            let tell = move |wait: &str| turns.tell(&session, vec![wait.to_owned()]);
            self.tasks.spawn(crate::base::lock::telling(tell, Box::pin(lane.run())));
        } else {
            self.forward(job);
        }
    }

    /// Waits for the turns that the agent's end has cut short.
    pub async fn finish(&self) {
        self.closing.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(LAST_TURNS_TIMEOUT, self.tasks.wait()).await;
    }

    fn session_of(&self, job: &Job) -> Option<String> {
        if job.call.method != "$/cancel_request" {
            return job.session.clone();
        }
        let table = self.gate.table();
        let pending = table.pending.get(&job.call.params["requestId"].as_u64()?)?;
        pending.session.clone().filter(|_| pending.method == PROMPT)
    }

    fn forward(&self, Job { call, extra, share, .. }: Job) {
        self.peer.stdin.push(Message { body: Body::Call(call), extra }, share);
    }

    /// Forwards a call. For a prompt, returns where its answer will come.
    fn forward_in_turn(&self, job: Job) -> Option<oneshot::Receiver<Message>> {
        let answer = job.prompt_id().map(|id| {
            let (sender, receiver) = oneshot::channel();
            self.gate.table().pending.entry(id).and_modify(|it| it.turn = Some(sender));
            receiver
        });
        self.forward(job);
        answer
    }

    /// Returns the turn that it has waited for in each copy.
    async fn before(&self, session: &str) -> Result<Vec<Turn>> {
        self.gate.tell_of_copies(&self.machine, session);
        let mut held = Vec::new();
        // Every machine has its copies in the same order, so no two wait for each other.
        for (copy, _) in self.machine.copies() {
            held.push(copy.take_turn().await?);
        }
        self.tell(session, self.machine.before_turn().await?);
        Ok(held)
    }

    /// `reason` is the agent's for ending the turn, unless it failed.
    async fn after(
        &self,
        session: &str,
        reason: Option<&Value>,
        held: Vec<Turn>,
        stop: &CancellationToken,
    ) {
        self.tell(session, self.machine.after_turn().await);
        let Some(reason) = reason.filter(|reason| *reason != "cancelled") else { return };
        if self.gate.options.will_apply && reason == "end_turn" {
            lock(&self.gate.kept_turns).extend(held);
        } else if self.machine.folders.workspace() == Workspace::Copy {
            // The review is part of the turn, since editors show no question outside one.
            self.gate.review(&self.peer, &self.machine, session, held, stop).await;
        }
    }

    fn tell(&self, session: &str, notices: Vec<String>) {
        for notice in notices {
            let mut table = self.gate.table();
            if table
                .sessions
                .get_mut(session)
                .is_none_or(|it| it.told.notices.insert(notice.clone()))
            {
                self.gate.notice(session, &format!("acp-runner: {notice}"));
            }
        }
    }
}

impl Lane {
    async fn run(mut self) {
        while let Some(job) = self.next() {
            match job.prompt_id() {
                Some(id) => self.take_turn(id, job).await,
                None => self.turns.forward(job),
            }
        }
    }

    /// The lane closes under the lock that [`Turns::pass`] takes, so no call is left in it.
    fn next(&mut self) -> Option<Job> {
        let mut inboxes = lock(&self.turns.inboxes);
        let job = self.waiting.pop_front().or_else(|| self.inbox.try_recv().ok());
        if job.is_none() {
            inboxes.remove(&self.session);
        }
        job
    }

    async fn take_turn(&mut self, id: u64, prompt: Job) {
        let (turns, session) = (self.turns.clone(), self.session.clone());
        let stop = turns.closing.child_token();
        if self.waiting.iter().any(Job::is_cancel) {
            stop.cancel();
        }
        let before = stop.run_until_cancelled(Box::pin(turns.before(&session)));
        let held = match self.during(before, &stop, |_| true).await {
            Some(Ok(held)) => held,
            Some(Err(failure)) => return turns.gate.fail(id, &failure),
            None => {
                return turns.gate.answer_for_agent(id, Ok(json!({ "stopReason": "cancelled" })));
            }
        };

        let answer = self.converse(prompt).await;
        let reason = answer.as_ref().and_then(|answer| match &answer.body {
            Body::Response { answer: Ok(result), .. } => Some(&result["stopReason"]),
            _ => None,
        });
        let stop = turns.closing.child_token();
        let after = Box::pin(turns.after(&session, reason, held, &stop));
        self.during(after, &stop, |job| job.prompt_id().is_some()).await;
        if let Some(answer) = answer {
            turns.gate.editor.send(answer).await;
        }
    }

    /// Returns the agent's last answer, unless it ended first. A prompt that comes meanwhile joins
    /// the turn, since some agents let a person steer them that way.
    async fn converse(&mut self, prompt: Job) -> Option<Message> {
        let turns = &self.turns;
        let calls = [prompt].into_iter().chain(self.waiting.drain(..));
        let mut answers: FuturesUnordered<_> =
            calls.filter_map(|job| turns.forward_in_turn(job)).collect();
        loop {
            tokio::select! {
                Some(job) = self.inbox.recv() => answers.extend(turns.forward_in_turn(job)),
                answer = answers.next() => match answer?.ok() {
                    answer if answers.is_empty() => return answer,
                    Some(answer) => turns.gate.editor.send(answer).await,
                    None => {}
                },
            }
        }
    }

    /// Runs `work`. A call that `must_wait` waits, as do all behind it, and a cancel trips `stop`.
    async fn during<T>(
        &mut self,
        work: impl Future<Output = T>,
        stop: &CancellationToken,
        must_wait: impl Fn(&Job) -> bool,
    ) -> T {
        let (mut work, gate) = (std::pin::pin!(work), &self.turns.gate);
        loop {
            let job = tokio::select! {
                biased;
                done = &mut work => return done,
                Some(job) = self.inbox.recv() => job,
            };
            if job.is_cancel() {
                stop.cancel();
                gate.withdraw_own_questions(&mut gate.table(), &self.session);
            }
            if must_wait(&job) || !self.waiting.is_empty() {
                self.waiting.push_back(job);
            } else {
                self.turns.forward(job);
            }
        }
    }
}
