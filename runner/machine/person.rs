//! A machine's way to the person at whose request it runs.

use std::sync::{Mutex, OnceLock};

use futures_util::future::{BoxFuture, OptionFuture};

use crate::base::failure::Failure;
use crate::base::task::lock;
use crate::base::text;
use crate::config::answers::Permit;

/// The log lists this many refused requests of a turn.
const MAX_REFUSED: usize = 100;

/// It is told what the person should know, as Markdown.
pub type Listener = Box<dyn Fn(&str) + Send + Sync>;
/// It asks the person. There is no answer if they cannot be asked now, or have not given one.
pub type Approval = Box<dyn Fn(Permit) -> BoxFuture<'static, Option<bool>> + Send + Sync>;
/// The same, for something that is done once.
pub type Confirmer = Box<dyn Fn(Confirmation) -> BoxFuture<'static, Option<bool>> + Send + Sync>;

/// A question about something that is to be done in the person's name.
pub struct Confirmation {
    pub about: &'static str,
    pub title: String,
    /// What exactly would be done, as Markdown.
    pub text: String,
    pub yes: &'static str,
    /// What a yes for good would remember, with that option's words.
    pub for_good: Option<(Permit, &'static str)>,
}

#[derive(Default)]
pub struct Person {
    /// Unset while nobody listens.
    pub listener: OnceLock<Listener>,
    /// Unset while there is nobody to ask.
    pub approval: OnceLock<Approval>,
    pub confirmer: OnceLock<Confirmer>,
    /// What they had agreed to for good when the machine started.
    pub(super) remembered: Vec<Permit>,
    /// What they have not agreed to since the last turn ended.
    pub(super) refused: Mutex<Vec<String>>,
}

impl Person {
    pub fn tell(&self, markdown: &str) {
        if let Some(listener) = self.listener.get() {
            listener(markdown);
        }
    }

    /// The failure's words may be a machine's, or a package's.
    pub fn tell_failure(&self, failure: &Failure) {
        self.tell(&as_markdown(failure));
    }

    pub fn has_agreed_to(&self, permit: &Permit) -> bool {
        self.remembered.contains(permit)
    }

    pub async fn agrees_to(&self, permit: Permit) -> Option<bool> {
        if self.has_agreed_to(&permit) {
            return Some(true);
        }
        let answer = OptionFuture::from(self.approval.get().map(|ask| ask(permit.clone())));
        let answer = answer.await.flatten();
        // The machine does not ask for a port to be published. It merely listens.
        if !matches!(permit, Permit::Publish(_)) {
            self.note_answer(&format!("a request that needs {}", permit.flag()), answer);
        }
        answer
    }

    pub fn can_confirm(&self) -> bool {
        self.confirmer.get().is_some()
    }

    pub async fn confirms(&self, confirmation: Confirmation) -> Option<bool> {
        let request = confirmation.title.trim_end_matches('?').to_owned();
        let answer = OptionFuture::from(self.confirmer.get().map(|ask| ask(confirmation)));
        let answer = answer.await.flatten();
        self.note_answer(&format!("a request to {request}"), answer);
        answer
    }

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

    pub fn take_refused(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.refused))
    }
}

pub fn as_markdown(failure: &Failure) -> String {
    let hint = failure.hint().map(|hint| format!(" Hint: {hint}."));
    format!("{}.{}", text::quoted(failure), hint.unwrap_or_default())
}
