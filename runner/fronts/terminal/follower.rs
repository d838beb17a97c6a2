//! Shows a turn's events, and takes the person's answers to its questions.
//!
//! Each step runs on a thread that may block, since nobody may be reading the output. The events
//! then wait in their queue, which holds the agent up, and signals are still handled.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use futures_util::future::OptionFuture;
use tokio::sync::mpsc;

use crate::base::task::{self, lock};
use crate::session::detached::Note;
use crate::session::{Event, Permission, Queue, SessionEvent};

const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 0x08;
const DELETE: u8 = 0x7f;

/// Who is told of a turn.
pub trait TurnObserver: Send {
    /// Shows an event of the session.
    fn on_event(&mut self, received: SessionEvent);
    /// Shows how a question ended. `choice` is the index of an option, unless the question was
    /// withdrawn.
    fn answered(&mut self, permission: &Permission, choice: Option<usize>);
    /// Puts a question to the person.
    fn ask(&mut self, _permission: &Permission) {}
    /// Shows the answer so far to a question with this many options.
    fn echo(&mut self, _options: usize, _typed: &str) {}
    /// Returns whether a no may be followed by a reason for the agent.
    fn takes_reasons(&self) -> bool {
        false
    }
    /// Takes the reason that the person gave with a no.
    fn on_reason(&mut self, _reason: &str) {}
    /// Shows that the turn is being cancelled.
    fn cancelling(&mut self) {}
    /// Finishes the output of a turn.
    fn end_turn(&mut self) {}
}

/// What reaches a turn from the person's side.
pub enum Input {
    Keys(Vec<u8>),
    /// An answer that was given in another process.
    Answer(Note),
    Cancelling,
}

struct Follower {
    audience: Arc<Mutex<dyn TurnObserver>>,
    /// The question on the screen. No event is shown meanwhile, so that none is printed over it.
    question: Option<Permission>,
    /// What has been typed so far in answer to it.
    answer: Vec<u8>,
    unshown: VecDeque<SessionEvent>,
    typed_ahead: Vec<u8>,
}

/// Shows the queue's events until `inputs` has ended and all is shown. Returns what the person
/// typed other than answers.
pub async fn follow(
    audience: Arc<Mutex<dyn TurnObserver>>,
    queue: &mut Queue,
    mut inputs: mpsc::UnboundedReceiver<Input>,
) -> String {
    let mut follower = Follower {
        audience,
        question: None,
        answer: Vec::new(),
        unshown: VecDeque::new(),
        typed_ahead: Vec::new(),
    };
    loop {
        let asked = follower.question.as_ref();
        let withdrawn = OptionFuture::from(asked.map(|asked| asked.question.closed()));
        let is_free = follower.question.is_none();
        let input = tokio::select! {
            // Keys that were typed before a question was shown are no answer to it.
            biased;
            input = inputs.recv() => if input.is_some() { input } else { break },
            Some(()) = withdrawn => None,
            () = async {}, if is_free && !follower.unshown.is_empty() => None,
            received = queue.next(), if is_free => {
                follower.unshown.push_back(received);
                follower.unshown.extend(queue.waiting());
                None
            }
        };
        follower = task::blocking(move || {
            follower.step(input);
            follower
        })
        .await;
    }

    follower.unshown.extend(queue.waiting());
    task::blocking(move || {
        follower.step(None);
        while !follower.unshown.is_empty() {
            follower.step(None);
        }
        lock(&follower.audience).end_turn();
        String::from_utf8_lossy(&follower.typed_ahead).into_owned()
    })
    .await
}

impl Follower {
    /// Drops a question that was withdrawn, and then handles an input, or with none shows events.
    fn step(&mut self, input: Option<Input>) {
        let audience = self.audience.clone();
        let audience = &mut *lock(&audience);
        if let Some(withdrawn) = self.question.take_if(|asked| !asked.question.is_open()) {
            self.answer.clear();
            audience.answered(&withdrawn, None);
        }
        match input {
            Some(Input::Keys(typed)) => self.on_keys(&typed, audience),
            Some(Input::Answer(answer)) => self.on_answer(&answer, audience),
            Some(Input::Cancelling) => audience.cancelling(),
            None => self.show(audience),
        }
    }

    /// Shows the waiting events up to the next question, which gets a step of its own.
    fn show(&mut self, audience: &mut dyn TurnObserver) {
        while let Some(received) = self.unshown.pop_front() {
            match received.event {
                Event::Permission(permission) if permission.question.is_open() => {
                    audience.ask(&permission);
                    audience.echo(permission.options.len(), "");
                    self.question = Some(permission);
                    return;
                }
                Event::Permission(permission) => audience.answered(&permission, None),
                Event::Answered(permission, choice) => audience.answered(&permission, choice),
                _ => audience.on_event(received),
            }
            if let Some(next) = self.unshown.front()
                && matches!(next.event, Event::Permission(_))
            {
                return;
            }
        }
    }

    /// Takes another process's answer, if it is to the question on the screen.
    fn on_answer(&mut self, answer: &Note, audience: &mut dyn TurnObserver) {
        let Some(asked) = &self.question else {
            return;
        };
        if *asked.question.id() != answer.id {
            return;
        }
        let mut options = asked.options.iter();
        if let Some(choice) = options.position(|option| answer.body == *option.option_id.0) {
            audience.answered(asked, Some(choice));
            asked.select(Some(choice));
            self.question = None;
        }
    }

    /// Adds keys to the answer, or with no question to what is typed ahead.
    fn on_keys(&mut self, typed: &[u8], audience: &mut dyn TurnObserver) {
        // Arrows and the like arrive whole, and mean nothing here.
        for &key in typed.iter().take_while(|key| **key != ESCAPE) {
            let Some(permission) = &self.question else {
                edit(&mut self.typed_ahead, key);
                continue;
            };
            if matches!(key, b'\r' | b'\n') {
                let line = std::mem::take(&mut self.answer);
                if submit(&String::from_utf8_lossy(&line), permission, audience) {
                    // What was typed with this answer cannot be meant for a question not yet seen.
                    self.question = None;
                    return;
                }
            } else {
                edit(&mut self.answer, key);
            }
            let so_far = String::from_utf8_lossy(&self.answer);
            audience.echo(permission.options.len(), &so_far);
        }
    }
}

/// Answers a question with a typed line. Returns whether the line chose one of its options.
fn submit(line: &str, permission: &Permission, audience: &mut dyn TurnObserver) -> bool {
    let (answer, reason) = with_reason(line, audience.takes_reasons());
    let Some(choice) = choice(answer, permission) else {
        return false;
    };
    audience.answered(permission, Some(choice));
    permission.select(Some(choice));
    if let Some(reason) = reason {
        audience.on_reason(reason);
    }
    true
}

/// Adds a key to a line, or for a backspace removes the line's last character.
fn edit(line: &mut Vec<u8>, key: u8) {
    if matches!(key, BACKSPACE | DELETE) {
        while line.pop().is_some_and(is_utf8_continuation) {}
    } else if !key.is_ascii_control() {
        line.push(key);
    }
}

fn is_utf8_continuation(byte: u8) -> bool {
    byte & 0b1100_0000 == 0b1000_0000
}

/// Splits a line such as "no, use the other file" into the answer and its reason.
fn with_reason(line: &str, takes_reasons: bool) -> (&str, Option<&str>) {
    if takes_reasons
        && let Some((answer, reason)) = line.split_once([' ', ','])
        && matches!(answer.to_lowercase().as_str(), "n" | "no")
    {
        return match reason.trim() {
            "" => (answer, None),
            reason => (answer, Some(reason)),
        };
    }
    (line, None)
}

/// Returns the index of the option that a yes, a no or a number stands for.
fn choice(answer: &str, permission: &Permission) -> Option<usize> {
    match answer.to_lowercase().as_str() {
        "y" | "yes" => permission.once(true),
        "n" | "no" => permission.once(false),
        number => {
            let index = number.parse::<usize>().ok()?.checked_sub(1)?;
            if index < permission.options.len() {
                Some(index)
            } else {
                None
            }
        }
    }
}
