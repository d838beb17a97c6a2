//! A machine's way to the person at whose request it runs.

use std::sync::{Mutex, OnceLock};

use futures_util::future::BoxFuture;

use crate::base::failure::Failure;
use crate::base::task::lock;
use crate::config::answers::Permit;

/// The log lists this many refused requests of a turn.
const MAX_REFUSED: usize = 100;

/// A function that tells the person something, which it is given as Markdown.
pub type Listener = Box<dyn Fn(&str) + Send + Sync>;
/// A function that asks the person for a permit.
///
/// There is no answer if they cannot be asked now, or have not given one.
pub type Approval = Box<dyn Fn(Permit) -> BoxFuture<'static, Option<bool>> + Send + Sync>;
/// A function that asks the person in the same way about something that is done once.
pub type Confirmer = Box<dyn Fn(Confirmation) -> BoxFuture<'static, Option<bool>> + Send + Sync>;

/// A question about something that is to be done in the person's name.
pub struct Confirmation {
    /// The kind of the question, such as `push`.
    pub about: &'static str,
    pub title: String,
    /// What exactly would be done, as Markdown.
    pub text: String,
    /// The words of the option that agrees.
    pub yes: &'static str,
    /// What a yes for good would remember, with that option's words.
    pub for_good: Option<(Permit, &'static str)>,
}

/// A machine's way to tell the person things, and to ask them.
#[derive(Default)]
pub struct PersonChannel {
    /// Who is told, once anybody listens.
    pub listener: OnceLock<Listener>,
    /// Who is asked for permits, once there is anybody to ask.
    pub approval: OnceLock<Approval>,
    pub confirmer: OnceLock<Confirmer>,
    /// Whether they read what the machine's commands print, as in a shell.
    pub(super) reads_output: bool,
    /// What they had agreed to for good when the machine started.
    pub(super) remembered: Vec<Permit>,
    /// What they have not agreed to since the last turn ended.
    pub(super) refused: Mutex<Vec<String>>,
}

impl PersonChannel {
    /// Tells the person something, if anybody listens.
    pub fn tell(&self, markdown: &str) {
        if let Some(listener) = self.listener.get() {
            listener(markdown);
        }
    }

    /// Tells the person of a failure. Its words are quoted, as they may be a machine's.
    pub fn tell_failure(&self, failure: &Failure) {
        self.tell(&failure.to_markdown());
    }

    /// Returns whether the person had agreed to this for good when the machine started.
    pub fn has_agreed_to(&self, permit: &Permit) -> bool {
        self.remembered.contains(permit)
    }

    /// Asks for a permit unless it is remembered. Returns `None` if nobody has answered.
    pub async fn agrees_to(&self, permit: Permit) -> Option<bool> {
        if self.has_agreed_to(&permit) {
            return Some(true);
        }
        let answer = match self.approval.get() {
            Some(ask) => ask(permit.clone()).await,
            None => None,
        };
        // The machine does not ask for a port to be published. It merely listens.
        if !matches!(permit, Permit::Publish(_)) {
            self.note_answer(&format!("a request that needs {}", permit.flag()), answer);
        }
        answer
    }

    pub fn can_confirm(&self) -> bool {
        self.confirmer.get().is_some()
    }

    /// Asks the person to confirm one action. Returns `None` if nobody has answered.
    pub async fn confirms(&self, confirmation: Confirmation) -> Option<bool> {
        let request = confirmation.title.trim_end_matches('?').to_owned();
        let answer = match self.confirmer.get() {
            Some(ask) => ask(confirmation).await,
            None => None,
        };
        self.note_answer(&format!("a request to {request}"), answer);
        answer
    }

    /// Adds a request to the refused ones, unless the answer was yes.
    fn note_answer(&self, request: &str, answer: Option<bool>) {
        let words = match answer {
            Some(true) => return,
            Some(false) => request.to_owned(),
            None => format!("{request}, as nobody answered"),
        };
        let mut refused = lock(&self.refused);
        if refused.len() < MAX_REFUSED && !refused.contains(&words) {
            refused.push(words);
        }
    }

    /// Returns the requests that have been refused since the last call.
    pub fn take_refused(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.refused))
    }
}
