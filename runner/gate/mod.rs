//! The ACP relay: framing, routing and protocol policy. Every front goes through it.
//!
//! `from_editor` sorts the editor's messages among machines, `supervisor` runs one machine and its
//! agent, `turn` keeps a session's calls in order around a prompt, and `from_agent` passes back
//! what `policy` allows. They meet in `table`, and `ids` translates between the ids that each side
//! knows. Machines are behind the traits in `machine`.

mod activity;
mod cache;
mod channel;
mod commands;
mod files;
mod from_agent;
mod from_editor;
mod ids;
#[cfg(any(test, fuzzing))]
pub mod invariants;
pub mod jsonrpc;
mod machine;
mod peer;
mod policy;
mod request_folders;
#[cfg(any(test, fuzzing))]
pub mod scripted;
mod sign_in;
mod state;
mod stderr;
mod supervisor;
mod table;
#[cfg(test)]
mod tests;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

pub use channel::Channel;
use from_editor::Router;
use jsonrpc::{Body, Call, Hop, Lines, Message, Outbox, Parsed, code};
pub use jsonrpc::{OWN_META, Trace};
pub use machine::{AfterTurn, AgentProcess, Command, Machine, Machines, PreparedTurn, Prompt};
pub use peer::has_capability;
pub use policy::handshake::{LOGIN_WORD, method_handle, names_command};
pub use policy::permission;
use state::Gate;
pub use state::Options;

use crate::base::failure::Failure;
use crate::base::task::{self, lock};
use crate::link::Status;
use crate::machine::Launcher;

/// How long a client that has closed our input is given to read the last of our output.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
/// How long [`refuse`] waits for a client's first request, and for each later one.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const NEXT_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

/// How serving a client ended.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The last failure of the runner's or of a machine, if there was one.
    pub failure: Option<Failure>,
    /// How each agent ended when its input was closed. One that had to be stopped has no status.
    pub exits: Vec<Option<Status>>,
}

/// Serves one ACP client until it closes `input`, and returns when every machine is gone.
pub async fn serve(
    launcher: Arc<Launcher>,
    machines: Arc<dyn Machines>,
    options: Options,
    input: impl AsyncRead + Send + 'static,
    output: impl AsyncWrite + Unpin + Send + 'static,
) -> Outcome {
    let (gate, drain) = Gate::new(launcher, options);
    let gone = gate.gone.clone().drop_guard();
    let writer = task::spawn(async move {
        let _gone = gone;
        drain.write_to(Box::pin(output)).await
    });

    // If this future is dropped, the machines must not wait for an editor.
    let finished = gate.finished.clone().drop_guard();
    let router = Router {
        gate: gate.clone(),
        machines,
    };
    let lines = Lines::new(Box::pin(input));
    let listening = Box::pin(router.listen(lines));
    gate.gone.run_until_cancelled(listening).await;
    drop(finished);

    gate.tasks.close();
    gate.tasks.wait().await;
    gate.editor.end();
    let _ = tokio::time::timeout(FLUSH_TIMEOUT, writer).await;
    Outcome {
        failure: gate.table().last_failure.take(),
        exits: std::mem::take(&mut lock(&gate.exits)),
    }
}

/// Answers a client's first requests with `failure`, when there is no agent to serve. An editor
/// shows the answer to `initialize`, and seldom the stderr of a process that exited.
pub async fn refuse(
    failure: &Failure,
    input: impl AsyncRead + Send + 'static,
    output: impl AsyncWrite + Send + 'static,
) {
    let (editor, drain) = Outbox::new(Trace::default(), Hop::ToClient);
    let writer = task::spawn(drain.write_to(Box::pin(output)));
    let mut lines = Lines::new(Box::pin(input));
    let mut limit = FIRST_REQUEST_TIMEOUT;
    while let Ok(Ok(Some(line))) = tokio::time::timeout(limit, lines.next()).await {
        if let Parsed::Message(Message {
            body: Body::Call(Call { id: Some(id), .. }),
            ..
        }) = jsonrpc::parse(line)
        {
            let error = jsonrpc::error_of(code::INTERNAL, failure);
            editor.push(Message::response(id, Err(error)), None);
            limit = NEXT_REQUEST_TIMEOUT;
        }
    }
    editor.end();
    let _ = tokio::time::timeout(FLUSH_TIMEOUT, writer).await;
}
