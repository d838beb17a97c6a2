//! What the gate needs of a machine. The session layer gives it real ones, and tests scripted ones.

use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use futures_util::future::{BoxFuture, Shared};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use super::channel::Channel;
use super::jsonrpc::Answer;
use crate::base::failure::{Failure, Result};
use crate::folders::Folders;
use crate::link::Status;
use crate::machine::Launcher;
use crate::network::mcp::Ticket;
use crate::volumes::Access;
use crate::workspace::history::Activity;

/// What starts machines, and knows where earlier sessions ran.
pub trait Machines: Send + Sync {
    /// Starts a machine for the channel's folders.
    fn start(self: Arc<Self>, channel: Channel) -> BoxFuture<'static, Result<Arc<dyn Machine>>>;

    /// Returns the folders in which a stored session can go on, if the editor names these.
    fn folders_of_session(
        &self,
        _launcher: &Launcher,
        folders: Folders,
        _session: &str,
    ) -> Folders {
        folders
    }

    /// Returns whether the agent has taken a turn in these folders.
    fn has_history(&self, _launcher: &Launcher, _folders: &Folders) -> bool {
        false
    }

    /// Returns the task in which a stored session of this folder's took its turns.
    fn task_of(&self, _launcher: &Launcher, _folder: &str, _session: &str) -> Option<String> {
        None
    }
}

/// One running machine.
pub trait Machine: Send + Sync {
    /// Starts the agent, or takes over the one that a spare has started.
    fn spawn_agent(&self) -> BoxFuture<'_, Result<AgentProcess>>;

    /// Bridges the MCP servers of a session that is about to open.
    fn bridge_tools(
        &self,
        requested: Vec<Value>,
        over_http: bool,
    ) -> BoxFuture<'_, Result<Vec<Ticket>>>;

    /// Follows the agent's `result` for a session that it knows as `own_id`. If work is returned,
    /// the editor gets that work's answer instead.
    fn session_opened(&self, own_id: &str, result: &Value) -> Option<BoxFuture<'static, Answer>>;

    /// Prepares the machine for a turn. The prompt waits for this, and a cancel drops it.
    fn before_turn(
        self: Arc<Self>,
        session: String,
        prompt: Prompt,
    ) -> BoxFuture<'static, Result<PreparedTurn>>;

    /// Returns the slash commands that [`Machine::run_command`] takes.
    fn commands(&self) -> &'static [Command] {
        &[]
    }

    /// Answers a prompt in the agent's place. `rest` is what follows the command's name.
    fn run_command(
        self: Arc<Self>,
        _session: String,
        _name: &str,
        _rest: String,
    ) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Notes that a tool call in a session has begun, or has ended.
    fn note_tool_call(&self, _session: &str, _id: &str, _is_running: bool) {}

    /// Waits until the person's folder has all that the agent has done so far.
    fn barrier(&self, _session: Option<&str>) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Returns whether the editor may read or write the file at `path` for the agent.
    fn lend_file(&self, _path: PathBuf, _access: Access) -> BoxFuture<'_, bool> {
        Box::pin(async { false })
    }

    /// Waits until the machine has what the editor has written to a file that was lent.
    fn take_back_file(&self, _path: PathBuf) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }

    /// Reads a text in the machine, or with `content` writes it.
    fn read_or_write_file(
        &self,
        _path: PathBuf,
        _content: Option<String>,
    ) -> BoxFuture<'_, io::Result<Option<String>>> {
        Box::pin(async { Err(io::ErrorKind::Unsupported.into()) })
    }

    /// Returns the machine's memory limit, if a process has just been killed for memory.
    fn limit_that_killed(&self) -> Option<String> {
        None
    }

    /// Returns why the agent can no longer be reached.
    fn why_lost(&self) -> BoxFuture<'_, Failure>;

    /// Stops the machine, and returns once it is gone.
    fn stop(&self) -> BoxFuture<'_, ()>;
}

/// A slash command that the runner answers itself.
pub struct Command {
    pub name: &'static str,
    pub description: &'static str,
}

/// What a machine is told of a prompt before its turn.
pub struct Prompt {
    /// Its words, as the log keeps them.
    pub text: String,
    /// The address of each of its links.
    pub links: Vec<String>,
}

/// What a machine returns when it is ready for a turn.
pub struct PreparedTurn {
    /// The prompt's links, as they are in the machine.
    pub links: Vec<String>,
    /// Words for the agent, which go at the end of the prompt.
    pub news: Option<String>,
    pub after: AfterTurn,
}

/// The work that follows a turn, for which the prompt's answer waits. It takes the agent's stop
/// reason, unless the turn failed, what the agent did, and a token that a cancel trips.
pub type AfterTurn =
    Box<dyn FnOnce(Option<Value>, Activity, CancellationToken) -> BoxFuture<'static, ()> + Send>;

/// An agent that is running in a machine.
pub struct AgentProcess {
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
    pub stdout: Pin<Box<dyn AsyncRead + Send>>,
    pub stderr: Pin<Box<dyn AsyncRead + Send>>,
    /// How it exits. There is no status if the machine was lost first.
    pub exit: Shared<BoxFuture<'static, Option<Status>>>,
    /// Its answer to `initialize`, if it is a spare's agent and has given one already.
    pub init_response: Option<Value>,
    /// Whether it has a sign-in, which the record's `authenticate` would set aside.
    pub is_signed_in: bool,
}
