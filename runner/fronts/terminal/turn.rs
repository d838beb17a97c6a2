//! Follows one turn: shows what happens, puts the agent's questions, and cancels when told to.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use crate::base::failure::{Context, Failure, Result};
use crate::fronts::tty::Keys;
use crate::session::schema::{
    PermissionOption, PermissionOptionKind as Kind, RequestPermissionRequest, SessionId,
    SessionUpdate, StopReason,
};
use crate::session::{Client, Event, Permission};

/// How long an agent has to end a turn that a signal or a deadline cancelled.
const CANCEL_GRACE: Duration = Duration::from_secs(5);
const CTRL_C: u8 = 0x03;

/// Who is told of a turn.
pub trait Audience {
    fn update(&mut self, update: SessionUpdate);
    /// `None`: the question was withdrawn.
    fn answered(&mut self, request: &RequestPermissionRequest, chosen: Option<&PermissionOption>);
    /// Puts a question to the person.
    fn ask(&mut self, _request: &RequestPermissionRequest) {}
    /// Shows the answer so far to a question with this many options.
    fn echo(&mut self, _options: usize, _typed: &str) {}
    fn cancelling(&mut self) {}
}

/// Why a turn was cancelled from our side.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    Interrupted,
    Terminated,
    TimedOut,
}

pub enum Ending {
    Stopped(StopReason),
    Failed(Failure),
    Halted(Halt),
    /// Cancelled, and the agent is still at it.
    Abandoned(Halt),
}

pub struct Taken {
    pub ending: Ending,
    /// What the person typed meanwhile, other than answers.
    pub typed_ahead: String,
}

impl Ending {
    pub fn words(&self) -> &'static str {
        match self {
            Self::Stopped(StopReason::EndTurn) => "the turn is over",
            Self::Stopped(StopReason::Refusal) => "the agent refused",
            Self::Stopped(StopReason::MaxTokens) => "the agent reached its limit of tokens",
            Self::Stopped(StopReason::MaxTurnRequests) => "the agent reached its limit of requests",
            Self::Stopped(_) => "the agent cut the turn short",
            Self::Failed(_) => "the turn failed",
            Self::Halted(Halt::TimedOut) | Self::Abandoned(Halt::TimedOut) => "the time ran out",
            Self::Halted(_) | Self::Abandoned(_) => "cancelled",
        }
    }
}

struct Follower<'a> {
    audience: &'a mut dyn Audience,
    has_person: bool,
    /// The question on the screen.
    question: Option<Box<Permission>>,
    answer: Vec<u8>,
    /// What came while a question was open, so that nothing is printed over it.
    held: VecDeque<Event>,
    typed_ahead: Vec<u8>,
    halt: Option<Halt>,
}

/// With no person at the terminal, every question is answered no.
pub async fn take_turn(
    client: &mut Client,
    session: &SessionId,
    prompt: &str,
    audience: &mut dyn Audience,
    has_person: bool,
    halted: impl Future<Output = Halt>,
) -> Result<Taken> {
    let mut keys =
        has_person.then(Keys::quiet).transpose().context(|| "cannot use the terminal")?;
    let mut follower = Follower {
        audience,
        has_person,
        question: None,
        answer: Vec::new(),
        held: VecDeque::new(),
        typed_ahead: Vec::new(),
        halt: None,
    };
    let (mut turn, mut halted) = (client.prompt(session, prompt), std::pin::pin!(halted.fuse()));
    let mut deadline = None;
    let ending = loop {
        let halt = tokio::select! {
            event = client.next(&mut turn) => match (event, follower.halt) {
                (Event::Ended(_), Some(halt)) => break Ending::Halted(halt),
                (Event::Ended(ended), None) => break ended.map_or_else(Ending::Failed, Ending::Stopped),
                (event, _) => {
                    follower.hear(event);
                    continue;
                }
            },
            Some(typed) = async { keys.as_mut()?.next().await } => {
                if !typed.contains(&CTRL_C) {
                    follower.take_keys(&typed);
                    continue;
                }
                Halt::Interrupted
            }
            halt = &mut halted => {
                deadline = Some(Instant::now() + CANCEL_GRACE);
                halt
            }
            () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => Halt::TimedOut,
        };
        if let Some(first) = follower.halt {
            break Ending::Abandoned(first);
        }
        client.cancel(session);
        follower.withdraw(halt);
        follower.audience.cancelling();
    };
    follower.withdraw(Halt::Interrupted);
    follower.take_keys(&keys.map(Keys::finish).unwrap_or_default());
    Ok(Taken { ending, typed_ahead: String::from_utf8_lossy(&follower.typed_ahead).into_owned() })
}

impl Follower<'_> {
    fn hear(&mut self, event: Event) {
        self.held.push_back(event);
        self.go_on();
    }

    fn go_on(&mut self) {
        while self.question.is_none()
            && let Some(event) = self.held.pop_front()
        {
            match event {
                Event::Update(update) => self.audience.update(*update),
                Event::Permission(permission) => self.put(permission),
                Event::Ended(_) => {}
            }
        }
    }

    fn put(&mut self, permission: Box<Permission>) {
        let options = &permission.request.options;
        if self.halt.is_some() || options.is_empty() {
            self.settle(*permission, None);
        } else if self.has_person {
            self.audience.ask(&permission.request);
            self.audience.echo(options.len(), "");
            self.question = Some(permission);
        } else {
            // Never "always": the agent would remember it for the person's own sessions.
            let no = position(options, Kind::RejectOnce);
            self.settle(*permission, no);
        }
    }

    fn settle(&mut self, permission: Permission, choice: Option<usize>) {
        let chosen = choice.and_then(|index| permission.request.options.get(index));
        self.audience.answered(&permission.request, chosen);
        permission.select(choice);
    }

    /// Cancels the open question and all that follow.
    fn withdraw(&mut self, halt: Halt) {
        self.halt = Some(halt);
        if let Some(permission) = self.question.take() {
            self.settle(*permission, None);
        }
        self.go_on();
    }

    fn take_keys(&mut self, typed: &[u8]) {
        // Arrows and the like arrive whole, and mean nothing here.
        let keys = typed.iter().take_while(|key| **key != 0x1b);
        for &key in keys {
            let Some(permission) = self.question.take() else {
                edit(&mut self.typed_ahead, key);
                continue;
            };
            let options = &permission.request.options;
            if !matches!(key, b'\r' | b'\n') {
                edit(&mut self.answer, key);
            } else if let Some(choice) = choice(&std::mem::take(&mut self.answer), options) {
                self.settle(*permission, Some(choice));
                // What was typed with this answer cannot be meant for a question not yet seen.
                return self.go_on();
            }
            self.audience.echo(options.len(), &String::from_utf8_lossy(&self.answer));
            self.question = Some(permission);
        }
    }
}

fn edit(line: &mut Vec<u8>, key: u8) {
    const BACKSPACE: [u8; 2] = [0x08, 0x7f];
    if BACKSPACE.contains(&key) {
        // Back to the first byte of the last character.
        while line.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {}
    } else if !key.is_ascii_control() {
        line.push(key);
    }
}

fn choice(answer: &[u8], options: &[PermissionOption]) -> Option<usize> {
    match String::from_utf8_lossy(answer).to_lowercase().as_str() {
        "y" | "yes" => position(options, Kind::AllowOnce),
        "n" | "no" => position(options, Kind::RejectOnce),
        number => number.parse::<usize>().ok()?.checked_sub(1).filter(|at| *at < options.len()),
    }
}

fn position(options: &[PermissionOption], kind: Kind) -> Option<usize> {
    options.iter().position(|option| option.kind == kind)
}
