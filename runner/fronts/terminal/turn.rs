//! Takes one turn on a terminal, and cancels it when told to.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::mpsc;

use super::conversation::Conversation;
use super::follower::{self, Input, TurnObserver};
use super::prompt::Prompt;
use crate::base::failure::{Context, Failure, Result};
use crate::fronts::tty::Keys;
use crate::session::acp::StopReason;
use crate::session::detached::Detached;
use crate::session::{self, Approver, Stop};

/// How long an agent has to end a turn that a signal or a deadline cancelled.
const CANCEL_GRACE: Duration = Duration::from_secs(5);
/// How long the last output of a cancelled turn waits for someone to read it.
pub const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);
pub const CTRL_C: u8 = 0x03;

/// Who answers a turn's questions.
#[derive(Clone, Copy)]
pub enum Person<'a> {
    /// Every question is answered no.
    Nobody,
    AtTerminal,
    /// Whoever attaches to this run.
    Attaching(&'a Detached),
}

/// Why a turn was cancelled from our side.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CancelReason {
    Interrupted,
    Terminated,
    TimedOut,
}

/// How a turn on a terminal ended.
pub enum Ending {
    Stopped(StopReason),
    Failed(Failure),
    Cancelled(CancelReason),
    /// The turn was cancelled, and the agent is still at it.
    Abandoned(CancelReason),
}

/// What a turn leaves for its caller.
pub struct TurnOutcome {
    pub ending: Ending,
    /// What the person typed meanwhile, other than answers.
    pub typed_ahead: String,
}

impl Ending {
    /// Combines how the session's turn ended with why it was cancelled, if it was.
    fn of(ending: session::Ending, halt: Option<CancelReason>) -> Self {
        match (ending, halt) {
            (session::Ending::Abandoned, Some(halt)) => Self::Abandoned(halt),
            (_, Some(halt)) => Self::Cancelled(halt),
            (ending, None) => match ending.into_result() {
                Ok(Stop {
                    reason: Some(reason),
                    ..
                }) => Self::Stopped(reason),
                Ok(Stop { name, .. }) => Self::Failed(Failure::new(format!(
                    "the agent gave `{name}` as its stop reason, which ACP does not have"
                ))),
                Err(failure) => Self::Failed(failure),
            },
        }
    }

    /// Returns the ending as a phrase for the person.
    pub fn words(&self) -> &'static str {
        match self {
            Self::Stopped(StopReason::EndTurn) => "the turn is over",
            Self::Stopped(StopReason::Refusal) => "the agent refused",
            Self::Stopped(StopReason::MaxTokens) => "the agent reached its limit of tokens",
            Self::Stopped(StopReason::MaxTurnRequests) => "the agent reached its limit of requests",
            Self::Stopped(_) => "the agent cut the turn short",
            Self::Failed(_) => "the turn failed",
            Self::Cancelled(CancelReason::TimedOut) | Self::Abandoned(CancelReason::TimedOut) => {
                "the time ran out"
            }
            Self::Cancelled(_) | Self::Abandoned(_) => "cancelled",
        }
    }
}

impl Conversation {
    /// Sends a prompt, and shows its turn to `audience`. Ctrl-C or `halted` cancels the turn, and a
    /// second of those abandons it.
    pub async fn take_turn(
        &mut self,
        prompt: Prompt,
        audience: Arc<Mutex<dyn TurnObserver>>,
        person: Person<'_>,
        halted: impl Future<Output = CancelReason>,
    ) -> Result<TurnOutcome> {
        let mut keys = None;
        if matches!(person, Person::AtTerminal) {
            keys = Some(Keys::quiet().context(|| "cannot use the terminal")?);
        }
        let has_person = !matches!(person, Person::Nobody);
        let detached = match person {
            Person::Attaching(run) => Some(run),
            _ => None,
        };
        self.session.set_approver(Approver {
            allows_all: false,
            has_person,
        });

        let (inputs, receiver) = mpsc::unbounded_channel();
        let mut shown = Box::pin(follower::follow(audience, &mut self.queue, receiver));
        let turn = self.session.prompt(&prompt.blocks(&self.session.client));
        let mut turn = Box::pin(turn.ending());
        let mut halted = std::pin::pin!(halted.fuse());
        let mut first_halt = None;

        let mut ending = loop {
            let (halt, grace) = tokio::select! {
                ending = &mut turn => break Ending::of(ending, first_halt),
                _ = &mut shown => unreachable!("it goes on until its inputs end"),
                Some(typed) = async { keys.as_mut()?.next().await } => {
                    if !typed.contains(&CTRL_C) {
                        drop(inputs.send(Input::Keys(typed)));
                        continue;
                    }
                    // A person can press it again.
                    (CancelReason::Interrupted, Duration::MAX)
                }
                Some(answer) = OptionFuture::from(detached.map(Detached::next_answer)) => {
                    drop(inputs.send(Input::Answer(answer)));
                    continue;
                }
                halt = &mut halted => (halt, CANCEL_GRACE),
            };
            if let Some(first) = first_halt.replace(halt) {
                break Ending::Abandoned(first);
            }
            self.session.cancel(grace);
            drop(inputs.send(Input::Cancelling));
        };
        drop(turn);

        // The follower ends when its inputs do, after it has shown the last events.
        let last_keys = keys.map(Keys::finish).unwrap_or_default();
        drop(inputs.send(Input::Keys(last_keys)));
        drop(inputs);
        let typed_ahead = tokio::select! {
            biased;
            typed = shown => typed,
            halt = halted => {
                ending = Ending::Cancelled(first_halt.unwrap_or(halt));
                String::new()
            }
            () = tokio::time::sleep(LAST_OUTPUT_TIMEOUT), if first_halt.is_some() => String::new(),
        };
        Ok(TurnOutcome {
            ending,
            typed_ahead,
        })
    }
}
