//! Shows a turn's events, and takes the person's answers to its questions.
//!
//! Each step runs on a thread that may block, since nobody may be reading the output. The events
//! then wait in their queue, which holds the agent up, and signals are still heard.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use futures_util::future::OptionFuture;
use tokio::sync::mpsc;

use crate::base::task::{self, lock};
use crate::session::detached::Note;
use crate::session::{Event, Permission, Queue, SessionEvent};

/// Who is told of a turn.
pub trait Audience: Send {
    fn hear(&mut self, heard: SessionEvent);
    /// `choice` is the index of an option, unless the question was withdrawn.
    fn answered(&mut self, permission: &Permission, choice: Option<usize>);
    /// Puts a question to the person.
    fn ask(&mut self, _permission: &Permission) {}
    /// Shows the answer so far to a question with this many options.
    fn echo(&mut self, _options: usize, _typed: &str) {}
    /// Says whether a no may be followed by words for the agent.
    fn takes_reasons(&self) -> bool {
        false
    }
    fn hear_reason(&mut self, _reason: &str) {}
    fn cancelling(&mut self) {}
    fn end_turn(&mut self) {}
}

pub enum Input {
    Keys(Vec<u8>),
    /// An answer that was given in another process.
    Answer(Note),
    Cancelling,
}

struct Follower {
    audience: Arc<Mutex<dyn Audience>>,
    /// The question on the screen. No event is shown meanwhile, so that none is printed over it.
    question: Option<Permission>,
    answer: Vec<u8>,
    unshown: VecDeque<SessionEvent>,
    typed_ahead: Vec<u8>,
}

/// Returns what the person typed other than answers, once `inputs` has ended and all is shown.
pub async fn follow(
    audience: Arc<Mutex<dyn Audience>>,
    queue: &mut Queue,
    mut inputs: mpsc::UnboundedReceiver<Input>,
) -> String {
    let (answer, unshown, typed_ahead) = Default::default();
    let mut follower = Follower {
        audience,
        question: None,
        answer,
        unshown,
        typed_ahead,
    };
    loop {
        let withdrawn =
            OptionFuture::from(follower.question.as_ref().map(|it| it.question.closed()));
        let is_free = follower.question.is_none();
        let input = tokio::select! {
            // Keys that were typed before a question was shown are no answer to it.
            biased;
            input = inputs.recv() => if input.is_some() { input } else { break },
            Some(()) = withdrawn => None,
            () = async {}, if is_free && !follower.unshown.is_empty() => None,
            heard = queue.next(), if is_free => {
                follower.unshown.extend([heard].into_iter().chain(queue.waiting()));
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
    fn step(&mut self, input: Option<Input>) {
        let audience = self.audience.clone();
        let audience = &mut *lock(&audience);
        if let Some(withdrawn) = self.question.take_if(|it| !it.question.is_open()) {
            self.answer.clear();
            audience.answered(&withdrawn, None);
        }
        match input {
            Some(Input::Keys(typed)) => self.take_keys(&typed, audience),
            Some(Input::Answer(answer)) => self.take_answer(&answer, audience),
            Some(Input::Cancelling) => audience.cancelling(),
            None => self.show(audience),
        }
    }

    /// A question gets a step of its own.
    fn show(&mut self, audience: &mut dyn Audience) {
        while let Some(heard) = self.unshown.pop_front() {
            match heard.event {
                Event::Permission(permission) if permission.question.is_open() => {
                    audience.ask(&permission);
                    audience.echo(permission.options.len(), "");
                    self.question = Some(permission);
                    return;
                }
                Event::Permission(permission) => audience.answered(&permission, None),
                Event::Answered(permission, choice) => audience.answered(&permission, choice),
                _ => audience.hear(heard),
            }
            if self
                .unshown
                .front()
                .is_some_and(|next| matches!(next.event, Event::Permission(_)))
            {
                return;
            }
        }
    }

    fn take_answer(&mut self, answer: &Note, audience: &mut dyn Audience) {
        let Some(asked) = self
            .question
            .as_ref()
            .filter(|it| *it.question.id() == answer.id)
        else {
            return;
        };
        if let Some(choice) = asked
            .options
            .iter()
            .position(|it| answer.body == *it.option_id.0)
        {
            audience.answered(asked, Some(choice));
            asked.select(Some(choice));
            self.question = None;
        }
    }

    fn take_keys(&mut self, typed: &[u8], audience: &mut dyn Audience) {
        // Arrows and the like arrive whole, and mean nothing here.
        for &key in typed.iter().take_while(|key| **key != 0x1b) {
            let Some(permission) = &self.question else {
                edit(&mut self.typed_ahead, key);
                continue;
            };
            if !matches!(key, b'\r' | b'\n') {
                edit(&mut self.answer, key);
            } else if let line = String::from_utf8_lossy(&std::mem::take(&mut self.answer))
                && let (word, reason) = with_reason(&line, audience.takes_reasons())
                && let Some(choice) = choice(word, permission)
            {
                audience.answered(permission, Some(choice));
                permission.select(Some(choice));
                if let Some(reason) = reason {
                    audience.hear_reason(reason);
                }
                // What was typed with this answer cannot be meant for a question not yet seen.
                self.question = None;
                return;
            }
            audience.echo(
                permission.options.len(),
                &String::from_utf8_lossy(&self.answer),
            );
        }
    }
}

fn edit(line: &mut Vec<u8>, key: u8) {
    const BACKSPACE: [u8; 2] = [0x08, 0x7f];
    if BACKSPACE.contains(&key) {
        // This goes back to the first byte of the last character.
        while line.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {}
    } else if !key.is_ascii_control() {
        line.push(key);
    }
}

/// Parts a line such as "no, use the other file" into the answer and its reason.
fn with_reason(line: &str, takes_reasons: bool) -> (&str, Option<&str>) {
    match line.split_once([' ', ',']) {
        Some((word, reason)) if takes_reasons && ["n", "no"].contains(&&*word.to_lowercase()) => (
            word,
            Some(reason.trim()).filter(|reason| !reason.is_empty()),
        ),
        _ => (line, None),
    }
}

fn choice(answer: &str, permission: &Permission) -> Option<usize> {
    match answer.to_lowercase().as_str() {
        "y" | "yes" => permission.once(true),
        "n" | "no" => permission.once(false),
        number => number
            .parse::<usize>()
            .ok()?
            .checked_sub(1)
            .filter(|at| *at < permission.options.len()),
    }
}
