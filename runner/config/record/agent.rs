//! The description of an agent, with every default filled in.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::Id;
use super::env::{Name, Source, Variables};
use super::format::{
    Authenticate, Config, Copy, CutTurns, McpServer, Modes, Seed, Settings, StderrTail,
    ToolsChanged, UnreportedClientCalls,
};
use super::ports::Ports;
use super::row::Row;
use super::values::{Cpus, InnerPath, Memory, Published, Setting};
use super::vendor_keys::is_key_variable;
use super::{Broker, Problem, StrayKey};
use crate::base::allow_entry::AllowEntry;
use crate::config::toolchain::Tools;
use crate::config::vault::SecretName;

/// The description of an agent. Serialised, it is what `agents show` prints.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub id: Id,
    pub name: String,
    pub description: String,
    pub icon: Option<Value>,
    pub owner: String,
    pub model: Option<String>,
    pub base: Option<String>,
    pub command: String,
    pub args: Vec<String>,
    pub cwd: Option<String>,
    #[serde(serialize_with = "show_variables")]
    pub env: Variables,
    pub authenticate: Option<Authenticate>,
    pub host_tools: bool,
    pub honours_trust: bool,
    pub expose_to_untrusted: bool,
    pub editor_files: bool,
    pub mcp_allow: Vec<String>,
    pub tools_changed: ToolsChanged,
    pub cut_turns: CutTurns,
    pub modes: Modes,
    pub unreported_client_calls: UnreportedClientCalls,
    pub find_fresh_ms: Millis,
    pub listing_idle_ms: Millis,
    pub session_list_max_pages: u32,
    pub exit_grace_ms: Millis,
    pub stderr_bytes: u32,
    pub kill_grace_ms: Millis,
    pub close_grace_ms: Millis,
    pub stderr_tail: StderrTail,
    pub install: Option<Value>,
    pub page: Option<String>,
    pub machine: MachineSettings,
    #[serde(skip)]
    pub row: &'static Row,
    /// The variables that hold its key: the record's, and then the row's.
    #[serde(skip)]
    pub key_variables: Vec<String>,
    #[serde(skip)]
    pub settings: Vec<Setting>,
    #[serde(skip)]
    pub mcp_servers: BTreeMap<Id, McpServer>,
    /// Whether the vault holds a sign-in for it.
    #[serde(skip)]
    pub has_sign_in: bool,
    /// Whether the vault holds its default secret.
    #[serde(skip)]
    pub has_stored_key: bool,
    /// The keys that give way to a sign-in, since they merely happen to be in the person's shell.
    #[serde(skip)]
    pub(super) weak_keys: Vec<String>,
    /// Keys of the runner's environment that it is not given.
    #[serde(skip)]
    pub stray_keys: Vec<StrayKey>,
    /// What it is in each folder that has settings of its own.
    #[serde(skip)]
    pub folders: Vec<InFolder>,
}

/// The settings of an agent's machine, with every default filled in.
#[derive(Debug, Clone, Serialize)]
pub struct MachineSettings {
    pub part: Option<Id>,
    pub image: Option<String>,
    pub state: String,
    pub seed: Vec<Seed>,
    pub copy: Vec<Copy>,
    pub cpus: Option<Cpus>,
    pub memory: Option<Memory>,
    pub runtime: Option<String>,
    pub allow: Vec<AllowEntry>,
    pub ports: Vec<u16>,
    pub publish: Vec<Published>,
    /// The broker of each variable that holds a key.
    pub broker: BTreeMap<String, Broker>,
    pub hide: Vec<InnerPath>,
    pub private: Vec<InnerPath>,
    /// The folders of a live folder that are mounted writable, and not mirrored.
    pub mount: Vec<InnerPath>,
    /// The patterns of the ignored files that a trusted folder's copies get.
    pub include: Vec<String>,
    pub tools: Tools,
    pub docker: bool,
}

/// What an agent is in one folder that has settings of its own.
#[derive(Debug, Clone)]
pub struct InFolder {
    /// The folder's path, with its links resolved.
    pub(super) path: PathBuf,
    /// The ports that the folder's own entry names.
    pub(super) ports: Ports,
    pub(super) agent: Agent,
}

/// A time in milliseconds.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Millis(pub u32);

impl Millis {
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0.into())
    }
}

/// What an agent's description depends on, beyond the files.
pub struct ResolveContext<'a> {
    pub settings: &'a Settings,
    /// A variable of the runner's own environment, unless it is empty.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub in_vault: &'a dyn Fn(&SecretName) -> bool,
}

impl Agent {
    /// Sets the model, here and in each folder that has settings of its own.
    pub fn choose_model(&mut self, model: String) {
        for folder in &mut self.folders {
            folder.agent.choose_model(model.clone());
        }
        if let Some(variable) = self.row.model_variables.first() {
            self.set(variable, model.clone());
        }
        self.model = Some(model);
    }

    /// Points it at a model server, which gets none of the person's keys.
    pub fn use_local_model(&mut self, address: &str) {
        for folder in &mut self.folders {
            folder.agent.use_local_model(address);
        }
        self.env
            .retain(|Name(name), _| !self.key_variables.contains(name));
        self.has_sign_in = false;
        self.weak_keys.clear();
        for (variable, value) in &self.row.local_model {
            self.set(variable, value.replace("{url}", address));
        }
    }

    /// Gives a variable a literal value.
    pub fn set(&mut self, variable: &str, value: String) {
        self.env
            .insert(Name(variable.to_owned()), Source::Literal(value));
    }

    /// Returns whether the agent is given this variable.
    pub fn sets(&self, variable: &str) -> bool {
        self.source_of(variable).is_some()
    }

    /// Returns where a variable's value comes from.
    pub(super) fn source_of(&self, variable: &str) -> Option<&Source> {
        self.env.get(&Name(variable.to_owned()))
    }

    /// Returns whether a variable's value comes from the runner's own environment.
    pub fn takes_from_environment(&self, variable: &str) -> bool {
        matches!(self.source_of(variable), Some(Source::FromEnv(_)))
    }

    /// Lists each secret variable that has a value, and whether the broker keeps that on the host.
    pub fn secrets(&self) -> impl Iterator<Item = (&str, bool)> {
        self.env.iter().filter_map(|(Name(name), source)| {
            let is_brokered = self.machine.broker.contains_key(name);
            let is_secret = is_brokered || source.is_secret(name, &self.row.model_variables);
            if is_secret {
                Some((name.as_str(), is_brokered))
            } else {
                None
            }
        })
    }

    /// Returns whether it takes a key, and there is neither one nor a sign-in that the host holds.
    pub fn lacks_key(&self) -> bool {
        !self.key_variables.is_empty() && self.keys().next().is_none() && !self.has_sign_in
    }

    /// Lists the key variables that are set.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.key_variables.iter().filter(|name| self.sets(name))
    }

    /// Returns whether it has keys, but only such as give way to a sign-in.
    pub fn prefers_sign_in(&self) -> bool {
        self.keys().next().is_some() && self.keys().all(|key| self.weak_keys.contains(key))
    }

    /// Returns whether a stored key stays on the host, and so serves in an untrusted folder too.
    pub fn brokers_key(&self) -> bool {
        self.key_variables
            .first()
            .is_some_and(|key| self.machine.broker.contains_key(key))
    }

    /// Returns the secret that serves as the key with no record to name it.
    pub fn default_secret(&self) -> SecretName {
        format!("host:{}", self.id)
            .parse()
            .expect("an id is a valid name for a secret")
    }

    /// Returns how to give the agent a key, if it takes one.
    pub fn key_hint(&self) -> Option<String> {
        let key = self.key_variables.first()?;
        let secret = self.default_secret();
        Some(format!(
            "set {key}, or store it with `acp-runner vault set {secret}`"
        ))
    }

    /// Returns how to give the agent a key or a sign-in.
    pub fn sign_in_hint(&self) -> String {
        let login = format!("sign in with `acp-runner login {}`", self.id);
        let Some(key) = self.key_hint() else {
            return login;
        };
        if self.base.is_some() && self.row.login.command.is_empty() {
            key
        } else {
            format!("{key}, or {login}")
        }
    }
}

/// Refuses what only a record that the host owns may set.
///
/// A command is where a program would come from, and a free environment can run one too.
pub(super) fn check_owner(owner: &str, config: &Config) -> Result<(), Problem> {
    if owner == "host" {
        return Ok(());
    }
    let fields = [
        ("base", config.base.is_some()),
        ("command", config.command.is_some()),
        ("args", config.args.is_some()),
        ("keys", !config.keys.is_empty()),
        ("cwd", config.cwd.is_some()),
        ("machine", config.machine.is_some()),
        ("install", config.install.is_some()),
        ("editorFiles", config.editor_files.is_some()),
        ("mcpAllow", config.mcp_allow.is_some()),
        ("exposeToUntrusted", config.expose_to_untrusted.is_some()),
    ];
    for (field, is_set) in fields {
        if is_set {
            return Err(Problem::HostOnly(field.to_owned()));
        }
    }
    for (Name(name), source) in &config.env {
        if matches!(source, Source::FromEnv(_)) {
            return Err(Problem::HostOnly(format!("env.{name}.fromEnv")));
        }
        if !is_key_variable(name) {
            return Err(Problem::HostOnly(format!("env.{name}")));
        }
    }
    Ok(())
}

fn show_variables<S: serde::Serializer>(variables: &Variables, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(
        variables
            .iter()
            .map(|(Name(name), source)| (name, source.shown(name))),
    )
}
