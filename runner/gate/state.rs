//! What the tasks that serve one editor have in common.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::jsonrpc::{Answer, Drain, Hop, Message, Outbox, Trace, code, error_of};
use super::table::{Question, QuestionSource, Requester, Table};
use crate::base::failure::Failure;
use crate::base::task::lock;
use crate::link::Status;
use crate::machine::Launcher;

/// How a front wants the gate to behave.
#[derive(Clone, Default)]
pub struct Options {
    pub trace: Trace,
    /// Whether failures and the agent's stderr go to our stderr too. A front that shows errors
    /// itself leaves this off.
    pub is_logged: bool,
    /// The least time that a machine with no session stays.
    pub linger: Duration,
    /// Whether the front shows the agent's words as plain text, and so never fetches an image.
    pub is_plain_text: bool,
    /// Whether the front has no menu of commands, and so is not sent ours.
    pub has_no_menu: bool,
    /// Whether the person may be at another computer, whose links then mean nothing on this one.
    pub is_served: bool,
}

/// The state of one editor's connection.
pub struct Gate {
    pub launcher: Arc<Launcher>,
    pub options: Options,
    /// The messages on their way to the editor.
    pub editor: Outbox,
    table: Mutex<Table>,
    /// The `initialize` that every machine's agent is sent.
    pub init_request: OnceLock<Value>,
    /// How each agent ended when its input was closed.
    pub exits: Mutex<Vec<Option<Status>>>,
    pub tasks: TaskTracker,
    /// Cancelled once the editor will send nothing more.
    pub finished: CancellationToken,
    /// Cancelled once the editor will read nothing more.
    pub gone: CancellationToken,
}

impl Gate {
    /// Returns a new gate, and the drain of all that it sends to the editor.
    pub fn new(launcher: Arc<Launcher>, options: Options) -> (Arc<Self>, Drain) {
        let (editor, drain) = Outbox::new(options.trace.clone(), Hop::ToClient);
        let gate = Self {
            launcher,
            options,
            editor,
            table: Mutex::default(),
            init_request: OnceLock::new(),
            exits: Mutex::default(),
            tasks: TaskTracker::new(),
            finished: CancellationToken::new(),
            gone: CancellationToken::new(),
        };
        (gate.into(), drain)
    }

    pub fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }

    /// Answers one of the editor's requests in the agent's place.
    pub fn answer_for_agent(&self, id: u64, answer: Answer) {
        let mut table = self.table();
        if let Some(pending) = table.pending.remove(&id)
            && let Requester::Editor(editor_id) = pending.requester
        {
            self.editor.push(Message::response(editor_id, answer), None);
        }
    }

    /// Reports a failure, and answers one of the editor's requests with it.
    pub fn fail(&self, id: u64, failure: &Failure) {
        self.report(failure);
        self.answer_for_agent(id, Err(error_of(code::INTERNAL, failure)));
    }

    /// Notes a failure that the editor is about to be told of.
    pub fn report(&self, failure: &Failure) {
        if self.options.is_logged {
            tracing::error!("{}", failure.report());
        }
        self.table().last_failure = Some(failure.clone());
    }

    /// Tells the editor that nobody waits for its answer any more.
    pub fn withdraw(&self, question: u64) {
        let params = json!({ "requestId": question });
        self.editor
            .push(Message::call(None, "$/cancel_request", params), None);
    }

    /// Takes back the runner's open questions in a session whose turn is over.
    pub fn withdraw_own_questions(&self, table: &mut Table, name: &str) {
        let is_meant = |_: &u64, question: &mut Question| match &question.source {
            QuestionSource::Gate { session, .. } => session == name,
            QuestionSource::Agent(_) => false,
        };
        for (id, _) in table.questions.extract_if(is_meant) {
            self.withdraw(id);
        }
    }
}
