//! Joins a row, `config.json` and a record into one validated description of an agent.

mod agent;
mod broker;
mod catalog;
mod env;
mod folders;
mod format;
mod key_origin;
mod ports;
mod put;
mod resolve;
mod row;
mod shell_keys;
#[cfg(test)]
mod tests;
mod values;
mod vendor_keys;

pub use agent::Agent;
pub use broker::{Address, Broker, moved_path};
pub use catalog::{Catalog, State};
pub use env::{Environment, Source, holds_secret};
pub use format::{
    CutTurns, EngineKind, KubernetesSettings, McpServer, Modes, Seed, Settings, StderrTail,
    ToolsChanged, UnreportedClientCalls,
};
pub use ports::Ports;
pub use row::{CheckStep, Choice, OAuth, Row, ToolCall, fill};
pub use values::{Cpus, Published, Setting};
pub use vendor_keys::key_variables;

pub use super::id::Id;

use crate::base::document::{self, FieldError};
use crate::base::failure::{Failure, Hinted};
use crate::base::host::Destination;
use crate::base::text;

/// Why an agent cannot be described or run. Each message is one line that names the cause and no
/// value.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no agent {id}")]
    Unknown { id: String, nearest: Option<String> },
    #[error(transparent)]
    Unreadable(#[from] document::Error),
    #[error("record {id}: {problem}")]
    Bad { id: Id, problem: Problem },
}

/// A key in the runner's environment that is meant for another address than the agent's.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{key} is not sent to {upstream}, since {variable} beside it names another address")]
pub struct StrayKey {
    id: Id,
    key: String,
    variable: String,
    /// The variable with which a record gives the address.
    field: String,
    upstream: Destination,
}

impl StrayKey {
    /// Returns how to have the key used.
    pub fn hint(&self) -> String {
        let Self {
            id,
            variable,
            field,
            ..
        } = self;
        let config = format!(r#"{{"env": {{"{field}": "ADDRESS"}}}}"#);
        let record =
            format!(r#"{{"id": "{id}", "engine": "acp", "owner": "host", "config": {config}}}"#);
        format!(
            "unset {variable}, or use its address with `acp-runner agents put` \
             and the record {record}"
        )
    }
}

/// What is wrong with a record.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("its `id` is {0}, which is not its file's name")]
    Misnamed(Id),
    #[error("no engine `{0}` is registered; acp-runner runs the engine `acp`")]
    OtherEngine(String),
    #[error("{0}")]
    Field(FieldError),
    #[error("only a record owned by the host may set `config.{0}`")]
    HostOnly(String),
    #[error("`config.base` names no shipped agent")]
    UnknownBase { nearest: Option<String> },
    #[error("`config.command` is missing, and the record names no shipped agent")]
    NoCommand,
    #[error("it has neither a part nor an image, and no agent runs on the host")]
    NoMachine,
    #[error("{0}")]
    Part(Failure),
    #[error("`config.machine.seed[{index}]` {problem}")]
    Seed { index: usize, problem: &'static str },
    #[error("`config.machine.broker.{key}` needs {needs}")]
    Broker { key: String, needs: &'static str },
    #[error("{variable} is to come from {source_name}, which is not set")]
    Unset {
        variable: String,
        source_name: String,
    },
    #[error("{0}")]
    StrayKey(Box<StrayKey>),
    #[error("{0}")]
    Secret(Failure),
}

impl Hinted for Problem {
    fn hint(&self) -> Option<String> {
        match self {
            Self::UnknownBase { nearest } => nearest.as_deref().map(did_you_mean),
            Self::NoMachine | Self::NoCommand => Some(
                "set `config.command`, \
                 and `config.machine.part` (such as \"node\") or `config.machine.image`"
                    .into(),
            ),
            Self::Secret(failure) | Self::Part(failure) => failure.hint().map(str::to_owned),
            Self::Unset { source_name, .. } => Some(format!(
                "set {source_name} where acp-runner is started, or use a `$secret`"
            )),
            Self::StrayKey(stray) => Some(stray.hint()),
            _ => None,
        }
    }
}

fn did_you_mean(nearest: &str) -> String {
    format!("did you mean {}?", text::shell_word(nearest))
}

impl Hinted for Error {
    fn hint(&self) -> Option<String> {
        match self {
            Self::Unknown {
                nearest: Some(nearest),
                ..
            } => Some(did_you_mean(nearest)),
            Self::Unknown { .. } => Some("`acp-runner agents list` shows the agents".into()),
            Self::Unreadable(_) => None,
            Self::Bad { problem, .. } => problem.hint(),
        }
    }
}
