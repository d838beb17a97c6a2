//! The ACP relay and all protocol policy. Every front goes through it.
//!
//! `from_editor` sorts the editor's messages among machines, `peer` runs one machine and its
//! agent, `turn` does what goes around a prompt, and `from_agent` passes back what `policy`
//! allows. They meet in `table`.

mod cache;
mod from_agent;
mod from_editor;
mod host_approval;
#[cfg(any(test, fuzzing))]
pub mod invariants;
mod lines;
mod message;
mod outbox;
mod peer;
mod policy;
mod question;
mod review;
mod stderr;
mod table;
#[cfg(test)]
mod tests;
mod trace;
mod turn;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use lines::{Line, Lines};
pub use message::describe as describe_error;
use message::{Answer, Body, Call, Message, Parsed, code};
use outbox::Outbox;
pub use policy::handshake::{LOGIN_WORD, method_handle, names_command};
pub use question::OWN_META;
use table::{Asker, Pending, Table};
use trace::Hop;
pub use trace::Trace;

use crate::base::failure::Failure;
use crate::base::task::{self, lock};
use crate::sandbox::link::Status;
use crate::sandbox::machine::Launcher;
use crate::sandbox::workspace::copy::Turn;

/// How long a client that has closed our input is given to read the last of our output.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Options {
    pub trace: Trace,
    /// Whether failures and the agent's stderr go to our stderr too. A front that shows errors
    /// itself leaves this off.
    pub is_logged: bool,
    /// The least time that a machine with no session stays.
    pub linger: Duration,
    /// Whether the front will apply a finished turn's work, and so wants it in [`Outcome::turns`].
    pub will_apply: bool,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// The last failure of the runner's or of a machine, if there was one.
    pub failure: Option<Failure>,
    /// How each agent ended when its input was closed. `None`: it had to be stopped.
    pub exits: Vec<Option<Status>>,
    /// While these last, no other turn begins in their copies.
    pub turns: Vec<Turn>,
}

struct Gate {
    launcher: Arc<Launcher>,
    options: Options,
    editor: Outbox,
    table: Mutex<Table>,
    /// The `initialize` that every machine's agent is sent.
    init_request: OnceLock<Value>,
    exits: Mutex<Vec<Option<Status>>>,
    kept_turns: Mutex<Vec<Turn>>,
    tasks: TaskTracker,
    /// The editor will send nothing more.
    finished: CancellationToken,
    /// The editor will read nothing more.
    gone: CancellationToken,
}

/// Serves one ACP client until it closes `input`, and returns when every machine is gone.
pub async fn serve(
    launcher: Arc<Launcher>,
    options: Options,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin + Send + 'static,
) -> Outcome {
    let (editor, drain) = Outbox::new(options.trace.clone(), Hop::ToClient);
    let gate = Arc::new(Gate {
        launcher,
        options,
        editor,
        table: Mutex::default(),
        init_request: OnceLock::new(),
        exits: Mutex::default(),
        kept_turns: Mutex::default(),
        tasks: TaskTracker::new(),
        finished: CancellationToken::new(),
        gone: CancellationToken::new(),
    });
    let gone = gate.gone.clone().drop_guard();
    let writer = task::spawn(async move {
        let _gone = gone;
        drain.write_to(output).await
    });
    // If this future is dropped, the machines must not wait for an editor.
    let finished = gate.finished.clone().drop_guard();
    gate.gone.run_until_cancelled(gate.listen_to_editor(Lines::new(input))).await;
    drop(finished);

    gate.tasks.close();
    gate.tasks.wait().await;
    gate.editor.end();
    let _ = tokio::time::timeout(FLUSH_TIMEOUT, writer).await;
    Outcome {
        failure: gate.table().last_failure.take(),
        exits: std::mem::take(&mut lock(&gate.exits)),
        turns: std::mem::take(&mut lock(&gate.kept_turns)),
    }
}

/// Answers a client's first requests with `failure`, when there is no agent to serve. An editor
/// shows the answer to `initialize`, and seldom the stderr of a process that exited.
pub async fn refuse(
    failure: &Failure,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin + Send + 'static,
) {
    let (editor, drain) = Outbox::new(Trace::default(), Hop::ToClient);
    let writer = task::spawn(drain.write_to(output));
    let (mut lines, mut patience) = (Lines::new(input), Duration::from_secs(10));
    while let Ok(Ok(Some(line))) = tokio::time::timeout(patience, lines.next()).await {
        if let Parsed::Message(Message { body: Body::Call(Call { id: Some(id), .. }), .. }) =
            message::parse(line)
        {
            editor
                .push(Message::response(id, Err(message::error_of(code::INTERNAL, failure))), None);
            patience = Duration::from_secs(1);
        }
    }
    editor.end();
    let _ = tokio::time::timeout(FLUSH_TIMEOUT, writer).await;
}

impl Gate {
    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }

    /// Answers one of the editor's requests in the agent's place.
    fn answer_for_agent(&self, id: u64, answer: Answer) {
        if let Some(Pending { asker: Asker::Editor(id), .. }) = self.table().pending.remove(&id) {
            self.editor.push(Message::response(id, answer), None);
        }
    }

    fn fail(&self, id: u64, failure: &Failure) {
        self.report(failure);
        self.answer_for_agent(id, Err(message::error_of(code::INTERNAL, failure)));
    }

    /// Notes a failure that the editor is about to be told of.
    fn report(&self, failure: &Failure) {
        if self.options.is_logged {
            tracing::error!("{}", failure.report());
        }
        self.table().last_failure = Some(failure.clone());
    }
}
