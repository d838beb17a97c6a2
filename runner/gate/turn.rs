//! Makes room before and after each `session/prompt`, for what the machine has to do then.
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

use super::activity;
use super::channel::Channel;
use super::jsonrpc::{Answer, Body, Message, code, error_of};
use super::machine::{AfterTurn, Machine, PreparedTurn, Prompt};
use super::peer::Job;
use crate::base::failure::Result;
use crate::base::task::{self, lock};

const PROMPT: &str = "session/prompt";
/// The log has this many characters of a prompt.
const MAX_PROMPT: usize = 10_000;
/// How long a machine that is ending is kept for what follows its last turns.
const LAST_TURNS_TIMEOUT: Duration = Duration::from_secs(30);

/// The turns of one machine.
pub struct Turns {
    channel: Channel,
    machine: Arc<dyn Machine>,
    /// Where the calls go of each session that is in a turn.
    inboxes: Mutex<HashMap<String, mpsc::UnboundedSender<Job>>>,
    tasks: TaskTracker,
    /// Cancelled once no turn is to begin any more, and no review.
    closing: CancellationToken,
}

/// One session's calls, from a prompt until none is left.
struct SessionQueue {
    turns: Arc<Turns>,
    session: String,
    inbox: mpsc::UnboundedReceiver<Job>,
    /// The calls that have been taken from the inbox and held back.
    waiting: VecDeque<Job>,
}

impl Job {
    /// Returns the request's id, if it is a prompt.
    fn prompt_id(&self) -> Option<u64> {
        if self.call.method != PROMPT {
            return None;
        }
        self.call.id.as_ref()?.as_u64()
    }

    /// Returns the text of each of a prompt's blocks, or else its address.
    fn texts(&self) -> Vec<&str> {
        let blocks = self.call.params["prompt"].as_array().into_iter().flatten();
        blocks
            .filter_map(|block| block["text"].as_str().or(block["uri"].as_str()))
            .collect()
    }

    fn blocks(&mut self) -> Option<&mut Vec<Value>> {
        self.call.params.get_mut("prompt")?.as_array_mut()
    }

    /// Returns the address of each of a prompt's links.
    fn links(&mut self) -> impl Iterator<Item = &mut String> {
        let blocks = self.blocks().into_iter().flatten();
        blocks
            .filter(|block| block["type"] == "resource_link")
            .filter_map(|link| match link.get_mut("uri") {
                Some(Value::String(uri)) => Some(uri),
                _ => None,
            })
    }

    fn is_cancel(&self) -> bool {
        matches!(
            self.call.method.as_str(),
            "session/cancel" | "session/close" | "$/cancel_request"
        )
    }
}

impl Turns {
    pub fn new(channel: &Channel, machine: &Arc<dyn Machine>) -> Arc<Self> {
        Arc::new(Self {
            channel: channel.clone(),
            machine: machine.clone(),
            inboxes: Mutex::default(),
            tasks: TaskTracker::new(),
            closing: channel.gate.finished.child_token(),
        })
    }

    /// Sends a call to the agent, now or when its session is ready for it.
    pub fn pass(self: &Arc<Self>, job: Job) {
        let Some(session) = self.session_of(&job) else {
            return self.forward(job);
        };
        if job.prompt_id().is_some() {
            self.channel
                .with_image_guard(|guard| guard.note_prompt(&session));
        }
        let mut inboxes = lock(&self.inboxes);
        if let Some(inbox) = inboxes.get(&session) {
            drop(inbox.send(job));
        } else if job.prompt_id().is_some() {
            let (sender, inbox) = mpsc::unbounded_channel();
            inboxes.insert(session.clone(), sender);
            let queue = SessionQueue {
                turns: self.clone(),
                session,
                inbox,
                waiting: [job].into(),
            };
            self.tasks.spawn(queue.run());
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

    /// Returns the session that a call names, or that of the prompt that it cancels.
    fn session_of(&self, job: &Job) -> Option<String> {
        if job.call.method != "$/cancel_request" {
            return job.session.clone();
        }
        let cancelled = job.call.params["requestId"].as_u64()?;
        let table = self.channel.gate.table();
        let request = table.pending.get(&cancelled)?;
        if request.method != PROMPT {
            return None;
        }
        request.session.clone()
    }

    /// Sends a call to the agent now.
    fn forward(&self, job: Job) {
        let message = Message {
            body: Body::Call(job.call),
            extra: job.extra,
        };
        self.channel.peer.stdin.push(message, job.share);
    }

    /// Forwards a call. For a prompt, returns where its answer will come.
    fn forward_in_turn(&self, job: Job) -> Option<oneshot::Receiver<Message>> {
        let Some(id) = job.prompt_id() else {
            self.forward(job);
            return None;
        };
        let (sender, receiver) = oneshot::channel();
        if let Some(request) = self.channel.gate.table().pending.get_mut(&id) {
            request.turn = Some(sender);
        }
        self.forward(job);
        Some(receiver)
    }

    /// Answers a prompt that never reached the agent.
    fn end_prompt(&self, id: u64, stop_reason: &str) {
        let result = json!({ "stopReason": stop_reason });
        self.channel.gate.answer_for_agent(id, Ok(result));
    }
}

impl SessionQueue {
    async fn run(mut self) {
        while let Some(job) = self.next() {
            match job.prompt_id() {
                Some(id) => {
                    if let Err(failure) = task::caught(self.take_turn(id, job)).await {
                        self.turns.channel.gate.fail(id, &failure);
                    }
                }
                None => self.turns.forward(job),
            }
        }
    }

    /// Returns the next call, or closes the queue if there is none. It closes under the lock that
    /// [`Turns::pass`] takes, so no call is left in it.
    fn next(&mut self) -> Option<Job> {
        let mut inboxes = lock(&self.turns.inboxes);
        let job = self
            .waiting
            .pop_front()
            .or_else(|| self.inbox.try_recv().ok());
        if job.is_none() {
            inboxes.remove(&self.session);
        }
        job
    }

    /// Runs one prompt up to its answer, as a command of the runner's or as a turn of the agent's.
    async fn take_turn(&mut self, id: u64, mut prompt: Job) {
        let turns = self.turns.clone();
        let stop = turns.closing.child_token();
        if self.waiting.iter().any(Job::is_cancel) {
            stop.cancel();
        }

        let texts = prompt.texts();
        if let Some(first) = texts.first()
            && let Some((name, rest)) = turns.channel.own_command(&self.session, first)
        {
            let machine = turns.machine.clone();
            let command = machine.run_command(self.session.clone(), name, rest);
            let stop_reason = match self.run_cancellable(command, &stop).await {
                Some(()) => "end_turn",
                None => "cancelled",
            };
            return turns.end_prompt(id, stop_reason);
        }

        let text = activity::for_log(&texts.join(" "), MAX_PROMPT);
        let after = match self.begin_turn(&mut prompt, text, &stop).await {
            Some(Ok(after)) => after,
            Some(Err(failure)) => return turns.channel.gate.fail(id, &failure),
            None => return turns.end_prompt(id, "cancelled"),
        };
        lock(&turns.channel.peer.activities).begin(&self.session);
        let response = self.converse(prompt).await;
        self.end_turn(response, after).await;
    }

    /// Has the machine prepare for a turn, and puts its links and news into the prompt. Returns the
    /// work that is to follow the turn, or `None` if `stop` came first.
    async fn begin_turn(
        &mut self,
        prompt: &mut Job,
        text: String,
        stop: &CancellationToken,
    ) -> Option<Result<AfterTurn>> {
        let is_agents_command = text.starts_with('/');
        let links = if self.turns.channel.is_served() {
            Vec::new()
        } else {
            prompt.links().map(|link| link.clone()).collect()
        };
        let machine = self.turns.machine.clone();
        let before = machine.before_turn(self.session.clone(), Prompt { text, links });
        let PreparedTurn { links, news, after } = match self.run_cancellable(before, stop).await? {
            Ok(begun) => begun,
            Err(failure) => return Some(Err(failure)),
        };

        for (given, in_machine) in prompt.links().zip(links) {
            *given = in_machine;
        }
        // An agent would take more words for its command's arguments.
        if !is_agents_command
            && let Some(news) = news
            && let Some(blocks) = prompt.blocks()
        {
            blocks.push(json!({ "type": "text", "text": news }));
        }
        Some(Ok(after))
    }

    /// Runs the work that follows a turn, and then sends the editor the agent's `response`, if the
    /// agent lived to give one.
    async fn end_turn(&mut self, mut response: Option<Message>, after: AfterTurn) {
        let turns = self.turns.clone();
        let Channel { gate, peer } = &turns.channel;
        let answer = response.as_mut().and_then(answer_in);
        let activity = lock(&peer.activities).end(&self.session, answer.as_deref());
        let stop_reason = match answer.as_deref() {
            Some(Ok(result)) => Some(result["stopReason"].clone()),
            _ => None,
        };

        let stop = turns.closing.child_token();
        let after = task::caught(async { after(stop_reason, activity, stop.clone()).await });
        let is_prompt = |job: &Job| job.prompt_id().is_some();
        if let Err(failure) = self.run_holding(after, &stop, is_prompt).await {
            gate.report(&failure);
            // The request has left the table, so only its answer can carry the failure.
            if let Some(answer) = answer {
                *answer = Err(error_of(code::INTERNAL, &failure));
            }
        }
        if let Some(response) = response {
            gate.editor.send(response).await;
        }
    }

    /// Sends a prompt, and returns the agent's last answer, unless it ended first. A prompt that
    /// comes meanwhile joins the turn, since some agents let a person steer them that way.
    async fn converse(&mut self, prompt: Job) -> Option<Message> {
        let turns = &self.turns;
        let calls = [prompt].into_iter().chain(self.waiting.drain(..));
        let mut answers: FuturesUnordered<_> =
            calls.filter_map(|job| turns.forward_in_turn(job)).collect();
        loop {
            tokio::select! {
                Some(job) = self.inbox.recv() => {
                    if let Some(answer) = turns.forward_in_turn(job) {
                        answers.push(answer);
                    }
                }
                answer = answers.next() => match answer?.ok() {
                    answer if answers.is_empty() => return answer,
                    Some(answer) => turns.channel.gate.editor.send(answer).await,
                    None => {}
                },
            }
        }
    }

    /// Runs `work` while all of the session's calls wait. Returns `None` if `stop` came first.
    async fn run_cancellable<T>(
        &mut self,
        work: impl Future<Output = T>,
        stop: &CancellationToken,
    ) -> Option<T> {
        let work = stop.run_until_cancelled(work);
        self.run_holding(work, stop, |_| true).await
    }

    /// Runs `work`. A call that `must_wait` waits, as do all behind it, and a cancel trips `stop`.
    async fn run_holding<T>(
        &mut self,
        work: impl Future<Output = T>,
        stop: &CancellationToken,
        must_wait: impl Fn(&Job) -> bool,
    ) -> T {
        let mut work = std::pin::pin!(work);
        let gate = &self.turns.channel.gate;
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

fn answer_in(message: &mut Message) -> Option<&mut Answer> {
    match &mut message.body {
        Body::Response { answer, .. } => Some(answer),
        Body::Call(_) => None,
    }
}
