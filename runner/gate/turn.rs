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
use super::jsonrpc::{Body, Message, code, error_of};
use super::machine::{Begun, Machine, Prompt};
use super::peer::Job;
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
        self.call
            .id
            .as_ref()
            .filter(|_| self.call.method == PROMPT)?
            .as_u64()
    }

    fn blocks(&mut self) -> Option<&mut Vec<Value>> {
        self.call.params.get_mut("prompt")?.as_array_mut()
    }

    fn links(&mut self) -> impl Iterator<Item = &mut String> {
        let links = self
            .blocks()
            .into_iter()
            .flatten()
            .filter(|block| block["type"] == "resource_link");
        links.filter_map(|link| {
            if let Value::String(uri) = link.get_mut("uri")? {
                Some(uri)
            } else {
                None
            }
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
            self.channel.with_guard(|guard| guard.note_prompt(&session));
        }
        let mut inboxes = lock(&self.inboxes);
        if let Some(inbox) = inboxes.get(&session) {
            drop(inbox.send(job));
        } else if job.prompt_id().is_some() {
            let (sender, inbox) = mpsc::unbounded_channel();
            inboxes.insert(session.clone(), sender);
            let lane = Lane {
                turns: self.clone(),
                session,
                inbox,
                waiting: [job].into(),
            };
            self.tasks.spawn(lane.run());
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
        let table = self.channel.gate.table();
        let pending = table.pending.get(&job.call.params["requestId"].as_u64()?)?;
        pending.session.clone().filter(|_| pending.method == PROMPT)
    }

    fn forward(
        &self,
        Job {
            call, extra, share, ..
        }: Job,
    ) {
        self.channel.peer.stdin.push(
            Message {
                body: Body::Call(call),
                extra,
            },
            share,
        );
    }

    /// Forwards a call. For a prompt, returns where its answer will come.
    fn forward_in_turn(&self, job: Job) -> Option<oneshot::Receiver<Message>> {
        let answer = job.prompt_id().map(|id| {
            let (sender, receiver) = oneshot::channel();
            self.channel
                .gate
                .table()
                .pending
                .entry(id)
                .and_modify(|it| it.turn = Some(sender));
            receiver
        });
        self.forward(job);
        answer
    }
}

impl Lane {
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

    /// The lane closes under the lock that [`Turns::pass`] takes, so no call is left in it.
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

    async fn take_turn(&mut self, id: u64, mut prompt: Job) {
        let turns = self.turns.clone();
        let session = self.session.clone();
        let stop = turns.closing.child_token();
        let machine = turns.machine.clone();
        if self.waiting.iter().any(Job::is_cancel) {
            stop.cancel();
        }
        let stopped = |reason| {
            turns
                .channel
                .gate
                .answer_for_agent(id, Ok(json!({ "stopReason": reason })))
        };
        let blocks = prompt.call.params["prompt"]
            .as_array()
            .into_iter()
            .flatten();
        let words: Vec<_> = blocks
            .filter_map(|block| block["text"].as_str().or(block["uri"].as_str()))
            .collect();
        if let Some((name, rest)) = words
            .first()
            .and_then(|it| turns.channel.own_command(&session, it))
        {
            let obeyed = stop.run_until_cancelled(machine.run_command(session, name, rest));
            return stopped(
                self.during(obeyed, &stop, |_| true)
                    .await
                    .map_or("cancelled", |()| "end_turn"),
            );
        }
        let text = activity::for_log(&words.join(" "), MAX_PROMPT);
        let is_command = text.starts_with('/');
        let links = prompt
            .links()
            .filter(|_| !turns.channel.gate.options.is_served)
            .map(|it| it.clone())
            .collect();
        let before =
            stop.run_until_cancelled(machine.before_turn(session.clone(), Prompt { text, links }));
        let Begun { links, news, after } = match self.during(before, &stop, |_| true).await {
            Some(Ok(begun)) => begun,
            Some(Err(failure)) => return turns.channel.gate.fail(id, &failure),
            None => return stopped("cancelled"),
        };
        prompt
            .links()
            .zip(links)
            .for_each(|(given, placed)| *given = placed);
        // An agent would take more words for its command's arguments.
        if let (Some(news), Some(blocks)) = (news.filter(|_| !is_command), prompt.blocks()) {
            blocks.push(json!({ "type": "text", "text": news }));
        }

        lock(&turns.channel.peer.activities).begin(&session);
        let mut answer = self.converse(prompt).await;
        let response = answer.as_ref().and_then(|answer| match &answer.body {
            Body::Response { answer, .. } => Some(answer),
            Body::Call(_) => None,
        });
        let activity = lock(&turns.channel.peer.activities).end(&session, response);
        let result = response.and_then(|response| response.as_ref().ok());
        let reason = result.map(|result| result["stopReason"].clone());
        let stop = turns.closing.child_token();
        let after = task::caught(async { after(reason, activity, stop.clone()).await });
        if let Err(failure) = self
            .during(after, &stop, |job| job.prompt_id().is_some())
            .await
        {
            turns.channel.gate.report(&failure);
            // The request has left the table, so only its answer can carry the failure.
            if let Some(Message {
                body: Body::Response { answer, .. },
                ..
            }) = &mut answer
            {
                *answer = Err(error_of(code::INTERNAL, &failure));
            }
        }
        if let Some(answer) = answer {
            turns.channel.gate.editor.send(answer).await;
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
                    Some(answer) => turns.channel.gate.editor.send(answer).await,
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
