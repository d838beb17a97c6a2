//! Records and `config.json`, field by field, as they are written.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::sync::OnceLock;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Id;
use super::broker::Brokers;
use super::env::{Name, Variables};
use super::values::{Cpus, InnerPath, MachinePath, Memory, Model, Published, StatePath};
use crate::base::allow_entry::AllowEntry;
use crate::base::document::{self, Version1};
use crate::base::home::Home;
use crate::config::toolchain::Tools;

/// A record as it is written. `C` is `Value` until the record's engine is known to be ours.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record<C = Config> {
    #[serde(default, rename = "version")]
    _version: Version1,
    #[serde(default, rename = "$schema")]
    _schema: IgnoredAny,
    pub id: Id,
    pub engine: String,
    pub owner: String,
    pub name: Option<String>,
    pub description: Option<String>,
    pub icon: Option<Value>,
    pub model: Option<Model>,
    #[serde(default)]
    pub config: C,
}

/// The `config` of a record or a row.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub base: Option<String>,
    pub command: Option<String>,
    pub args: Option<Vec<String>>,
    pub env: Variables,
    pub keys: Vec<Name>,
    pub cwd: Option<MachinePath>,
    pub authenticate: Option<Authenticate>,
    pub host_tools: Option<bool>,
    pub honours_trust: Option<bool>,
    pub tools_changed: Option<ToolsChanged>,
    pub cut_turns: Option<CutTurns>,
    pub modes: Option<Modes>,
    pub unreported_client_calls: Option<UnreportedClientCalls>,
    pub find_fresh_ms: Option<u32>,
    pub listing_idle_ms: Option<u32>,
    pub session_list_max_pages: Option<u32>,
    pub exit_grace_ms: Option<u32>,
    pub stderr_bytes: Option<u32>,
    pub kill_grace_ms: Option<u32>,
    pub close_grace_ms: Option<u32>,
    pub stderr_tail: Option<StderrTail>,
    pub install: Option<Value>,
    pub page: Option<String>,
    pub machine: Option<MachineBlock>,
    pub mcp_allow: Option<Vec<String>>,
    pub expose_to_untrusted: Option<bool>,
    pub editor_files: Option<bool>,
}

/// A `machine` as it is written: in a record, a row, `config.json` or one of its `folders`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MachineBlock {
    pub env: Variables,
    pub copy: Option<Vec<Copy>>,
    pub part: Option<Id>,
    pub state: Option<StatePath>,
    pub seed: Option<Vec<Seed>>,
    pub image: Option<String>,
    pub cpus: Option<Cpus>,
    pub memory: Option<Memory>,
    pub runtime: Option<String>,
    pub allow: Vec<AllowEntry>,
    pub ports: Option<Vec<NonZeroU16>>,
    pub publish: Option<Vec<Published>>,
    pub broker: Brokers,
    pub hide: Vec<InnerPath>,
    pub private: Option<Vec<InnerPath>>,
    pub mount: Option<Vec<InnerPath>>,
    pub include: Vec<String>,
    pub tools: Option<Tools>,
    pub docker: Option<bool>,
}

impl MachineBlock {
    /// Lays `self` over `under`: `env` and `broker` by variable, `allow`, `hide`, `include` and
    /// `tools` added, the rest by key.
    pub fn over(self, under: Self) -> Self {
        Self {
            env: under.env.into_iter().chain(self.env).collect(),
            copy: self.copy.or(under.copy),
            part: self.part.or(under.part),
            state: self.state.or(under.state),
            seed: self.seed.or(under.seed),
            image: self.image.or(under.image),
            cpus: self.cpus.or(under.cpus),
            memory: self.memory.or(under.memory),
            runtime: self.runtime.or(under.runtime),
            allow: [under.allow, self.allow].concat(),
            ports: self.ports.or(under.ports),
            publish: self.publish.or(under.publish),
            broker: self.broker.over(under.broker),
            hide: [under.hide, self.hide].concat(),
            include: [under.include, self.include].concat(),
            private: self.private.or(under.private),
            mount: self.mount.or(under.mount),
            tools: Tools::over(self.tools, under.tools),
            docker: self.docker.or(under.docker),
        }
    }
}

/// The ACP method with which the agent is signed in.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Authenticate {
    pub method_id: String,
}

/// A path of the host's to copy into the machine.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Copy {
    pub source: String,
    pub target: MachinePath,
}

/// A file or a folder of the person's to copy into the agent's state folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Seed {
    pub source: String,
    /// A path below the state folder. If the record leaves it out, it is empty until resolved.
    #[serde(default)]
    pub target: String,
    /// Dotted paths of the only keys to take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<Vec<String>>,
    /// Dotted paths of keys to leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drop: Vec<String>,
    /// Whether it is one of a row's. The fields below count only then.
    #[serde(skip)]
    pub of_row: bool,
    /// The keys that an untrusted folder gets, if it is a file of settings.
    #[serde(default, skip_serializing)]
    pub restricts: Option<Vec<String>>,
    /// The keys that hold free text, such as hooks' commands. An untrusted folder gets them too,
    /// once the person has shared their set-up.
    #[serde(default, skip_serializing)]
    pub free_text: Vec<String>,
    /// The keys that hold MCP servers by name. `{folder}` stands for the session's.
    #[serde(default, skip_serializing)]
    pub servers: Vec<String>,
    /// The keys that list the names of servers which are turned off.
    #[serde(default, skip_serializing)]
    pub disabled_servers: Vec<String>,
    /// The key that lists the only servers which may run.
    #[serde(default, skip_serializing)]
    pub allowed_servers: Option<String>,
    /// The paths in the state folder where the agent keeps copies of it.
    #[serde(default, skip_serializing)]
    pub backups: Vec<String>,
    /// Whether its `@path`s are followed.
    #[serde(default, skip_serializing)]
    pub imports: bool,
}

/// Declares an enum that is written as one lower-case word. The first variant is the default.
macro_rules! choice {
    ($name:ident: $default:ident, $other:ident) => {
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum $name {
            #[default]
            $default,
            $other,
        }
    };
}

choice!(ToolsChanged: Notify, List);
choice!(CutTurns: Error, Complete);
choice!(Modes: Refreshed, Preset);
choice!(UnreportedClientCalls: Row, Error);
choice!(StderrTail: Sentence, Log);

/// `config.json`: the answers for every agent.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    #[serde(rename = "version")]
    _version: Version1,
    pub host_tools: Option<bool>,
    pub tools_changed: Option<ToolsChanged>,
    pub mcp_servers: BTreeMap<Id, McpServer>,
    pub machine: MachineBlock,
    /// The settings of single folders, by each one's path as it is written.
    pub folders: BTreeMap<String, FolderSettings>,
    pub engine: EngineKind,
    pub kubernetes: KubernetesSettings,
}

/// One entry of `folders`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FolderSettings {
    pub machine: MachineBlock,
}

impl Settings {
    /// Reads `config.json`, and lays over it the engine that the command line chose.
    pub fn read(home: &Home) -> Result<Self, document::Error> {
        let settings: Self = document::read_or_default(&home.config.join("config.json"))?;
        Ok(Self {
            engine: EngineKind::chosen().unwrap_or(settings.engine),
            ..settings
        })
    }
}

/// What runs the machines.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    /// Docker or Podman
    #[default]
    Docker,
    /// The cluster of your kubeconfig
    Kubernetes,
}

static CHOSEN_ENGINE: OnceLock<EngineKind> = OnceLock::new();

impl EngineKind {
    /// Sets this process's engine over that of `config.json`, as `--engine` does.
    pub fn choose(self) {
        let _ = CHOSEN_ENGINE.set(self);
    }

    /// Returns the engine that [`Self::choose`] has set.
    pub fn chosen() -> Option<Self> {
        CHOSEN_ENGINE.get().copied()
    }
}

/// The `kubernetes` of `config.json`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct KubernetesSettings {
    pub context: Option<String>,
    pub namespace: Option<String>,
    /// The image of every agent. `{agent}` in it stands for the record's id.
    pub image: Option<String>,
    pub storage_class: Option<String>,
    pub volume_size: String,
    pub access_mode: String,
    pub start_timeout_seconds: u64,
    pub accept_open_network: bool,
}

const DEFAULT_START_TIMEOUT_SECONDS: u64 = 300;

impl Default for KubernetesSettings {
    fn default() -> Self {
        Self {
            context: None,
            namespace: None,
            image: None,
            storage_class: None,
            volume_size: "5Gi".into(),
            access_mode: "ReadWriteOnce".into(),
            start_timeout_seconds: DEFAULT_START_TIMEOUT_SECONDS,
            accept_open_network: false,
        }
    }
}

/// An MCP server of the host's: a `command` to start or a `url` to dial.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    /// Other programs' configurations carry it, and `command` or `url` already says it.
    #[serde(rename = "type")]
    _kind: IgnoredAny,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: Variables,
    pub url: Option<String>,
    pub headers: Variables,
    /// The only tools to offer.
    pub tools: Option<Vec<String>>,
}
