//! Lays a record over its row and `config.json`, and fills in every default.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::Id;
use super::env::{self, Name, Source, Variables};
use super::folders::{InFolder, Ports};
use super::format::{
    Authenticate, Config, Copy, CutTurns, MachineBlock, McpServer, Modes, Record, Seed, Settings,
    StderrTail, ToolsChanged, UnreportedClientCalls,
};
use super::row::{NO_ROW, Row, Setting};
use super::values::{Cpus, InnerPath, Memory, Published, tidy};
use super::{Broker, Problem, StrayKey, shell_keys};
use crate::base::allow_entry::AllowEntry;
use crate::base::text;
use crate::config::toolchain::Tools;
use crate::config::vault::SecretName;

/// Serialised, it is what `agents show` prints.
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
    weak_keys: Vec<String>,
    /// Keys of the runner's environment that it is not given.
    #[serde(skip)]
    pub stray_keys: Vec<StrayKey>,
    /// What it is in each folder that has settings of its own.
    #[serde(skip)]
    pub folders: Vec<InFolder>,
}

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
    pub tools: Tools,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Millis(pub u32);

impl Millis {
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0.into())
    }
}

/// What an agent's description depends on, beyond the files.
pub struct Surroundings<'a> {
    pub settings: &'a Settings,
    /// A variable of the runner's own environment, unless it is empty.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub in_vault: &'a dyn Fn(&SecretName) -> bool,
}

impl Agent {
    pub(super) fn resolve(record: Record, around: &Surroundings) -> Result<Self, Problem> {
        let Record {
            id, owner, config, ..
        } = record;
        let (base, row) = find_row(&id, config.base.as_deref())?;
        let (under, settings) = (row.config.clone(), around.settings);

        let has_own_sign_in = config.authenticate.is_some();
        let own_machine = config.machine.unwrap_or_default();
        let own_machine = own_machine.over(settings.machine.clone());
        let (mut machine, state) = over_row(own_machine, under.machine.unwrap_or_default(), &id);

        let key_variables = key_variables(config.keys, row);
        let inherited = key_variables
            .iter()
            .chain(&row.model_variables)
            .filter(|name| (around.variable)(name).is_some());
        let mut written = Vec::from_iter(config.env);
        written.extend(std::mem::take(&mut machine.env));
        let weak_keys = weak_keys(row, &written);
        let mut env = with_state(under.env, &state);
        env.extend(inherited.map(|name| (Name(name.clone()), Source::FromEnv(name.clone()))));
        env.extend(written.into_iter().filter(|entry| !says_nothing(entry)));

        let millis =
            |own: Option<u32>, rows: Option<u32>, default| Millis(own.or(rows).unwrap_or(default));
        let mut agent = Self {
            name: record.name.unwrap_or_else(|| {
                if row.name.is_empty() {
                    id.to_string()
                } else {
                    row.name.clone()
                }
            }),
            description: record
                .description
                .unwrap_or_else(|| row.description.clone()),
            icon: record.icon,
            owner,
            model: None,
            base,
            command: config
                .command
                .or(under.command)
                .filter(|command| !command.trim().is_empty())
                .ok_or(Problem::NoCommand)?,
            args: config.args.or(under.args).unwrap_or_default(),
            cwd: config.cwd.or(under.cwd).map(|cwd| cwd.0),
            env,
            authenticate: config.authenticate.or(under.authenticate),
            host_tools: config.host_tools.or(settings.host_tools).unwrap_or(true),
            honours_trust: config
                .honours_trust
                .or(under.honours_trust)
                .unwrap_or(false),
            expose_to_untrusted: config.expose_to_untrusted.unwrap_or(false),
            editor_files: config.editor_files.unwrap_or(false),
            mcp_allow: config.mcp_allow.unwrap_or_default(),
            tools_changed: config
                .tools_changed
                .or(settings.tools_changed)
                .unwrap_or_default(),
            cut_turns: config.cut_turns.unwrap_or_default(),
            modes: config.modes.unwrap_or_default(),
            unreported_client_calls: config.unreported_client_calls.unwrap_or_default(),
            find_fresh_ms: millis(config.find_fresh_ms, under.find_fresh_ms, 2000),
            listing_idle_ms: millis(config.listing_idle_ms, under.listing_idle_ms, 0),
            session_list_max_pages: config.session_list_max_pages.unwrap_or(50),
            exit_grace_ms: millis(config.exit_grace_ms, under.exit_grace_ms, 1000),
            stderr_bytes: config.stderr_bytes.unwrap_or(8192),
            kill_grace_ms: millis(config.kill_grace_ms, under.kill_grace_ms, 5000),
            close_grace_ms: millis(config.close_grace_ms, under.close_grace_ms, 1000),
            stderr_tail: config.stderr_tail.unwrap_or_default(),
            install: config.install.or(under.install),
            page: config.page.or(under.page),
            machine: MachineSettings::resolve(machine, state)?,
            row,
            key_variables,
            settings: row.settings.clone(),
            mcp_servers: settings.mcp_servers.clone(),
            has_sign_in: row.login.oauth.is_some()
                && (around.in_vault)(&SecretName::of_sign_in(&id)),
            has_stored_key: false,
            weak_keys,
            stray_keys: Vec::new(),
            folders: Vec::new(),
            id,
        };
        if let Some(model) = record.model {
            agent.choose_model(model.0);
        }
        agent.settle_keys(around, has_own_sign_in);
        Ok(agent)
    }

    /// Decides which keys it has, and what follows from that.
    fn settle_keys(&mut self, around: &Surroundings, has_own_sign_in: bool) {
        let mut weak_keys = std::mem::take(&mut self.weak_keys);
        // A record that names a gateway means the key to go there.
        weak_keys.retain(|key| !shell_keys::is_moved(self, key));
        self.env
            .retain(|Name(name), _| !(self.has_sign_in && weak_keys.contains(name)));
        self.weak_keys = weak_keys;
        self.stray_keys = shell_keys::leave_out_strays(self, around);
        self.adopt_default_key(around);
        let (env, wanted) = (&self.env, &self.row.authenticate_when);
        self.machine
            .broker
            .retain(|_, broker| !broker.unless.iter().any(|it| env.contains_key(it)));
        if !wanted.is_empty() && !wanted.iter().any(|name| self.sets(name)) && !has_own_sign_in {
            self.authenticate = None;
        }
    }

    pub fn choose_model(&mut self, model: String) {
        self.folders
            .iter_mut()
            .for_each(|it| it.agent.choose_model(model.clone()));
        if let Some(variable) = self.row.model_variables.first() {
            self.set(variable, model.clone());
        }
        self.model = Some(model);
    }

    pub fn set(&mut self, variable: &str, value: String) {
        self.env
            .insert(Name(variable.to_owned()), Source::Literal(value));
    }

    pub fn sets(&self, variable: &str) -> bool {
        self.env.contains_key(&Name(variable.to_owned()))
    }

    pub fn takes_from_environment(&self, variable: &str) -> bool {
        matches!(
            self.env.get(&Name(variable.to_owned())),
            Some(Source::FromEnv(_))
        )
    }

    /// Each secret variable that has a value, and whether the broker keeps that on the host.
    pub fn secrets(&self) -> impl Iterator<Item = (&str, bool)> {
        self.env.iter().filter_map(|(Name(name), source)| {
            let is_brokered = self.machine.broker.contains_key(name);
            (is_brokered || source.is_secret(name, &self.row.model_variables))
                .then_some((name.as_str(), is_brokered))
        })
    }

    /// Whether it takes a key, and there is neither one nor a sign-in that the host holds.
    pub fn lacks_key(&self) -> bool {
        !self.key_variables.is_empty() && self.keys().next().is_none() && !self.has_sign_in
    }

    /// The key variables that are set.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.key_variables.iter().filter(|name| self.sets(name))
    }

    /// Whether it has keys, but only such as give way to a sign-in.
    pub fn prefers_sign_in(&self) -> bool {
        self.keys().next().is_some() && self.keys().all(|key| self.weak_keys.contains(key))
    }

    /// Whether a stored key stays on the host, and so serves in an untrusted folder too.
    pub fn brokers_key(&self) -> bool {
        self.key_variables
            .first()
            .is_some_and(|key| self.machine.broker.contains_key(key))
    }

    /// The secret that serves as the key with no record to name it.
    pub fn default_secret(&self) -> SecretName {
        format!("host:{}", self.id)
            .parse()
            .expect("an id is a valid name for a secret")
    }

    fn adopt_default_key(&mut self, around: &Surroundings) {
        self.has_stored_key =
            !self.key_variables.is_empty() && (around.in_vault)(&self.default_secret());
        if self.has_stored_key && self.keys().next().is_none() {
            self.env.insert(
                Name(self.key_variables[0].clone()),
                Source::Vault(self.default_secret()),
            );
        }
    }

    /// How to give the agent a key, if it takes one.
    pub fn key_hint(&self) -> Option<String> {
        let (key, secret) = (self.key_variables.first()?, self.default_secret());
        Some(format!(
            "set {key}, or store it with `acp-runner vault set {secret}`"
        ))
    }

    /// How to give the agent a key or a sign-in.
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

impl MachineSettings {
    /// Fills in the defaults of a block whose state folder is `state`.
    fn resolve(machine: MachineBlock, state: String) -> Result<Self, Problem> {
        let ports = Ports::of(&machine).over(Ports::default());
        Ok(Self {
            part: machine.part,
            image: machine.image,
            seed: resolve_seeds(machine.seed.unwrap_or_default(), &state)?,
            state,
            copy: machine.copy.unwrap_or_default(),
            cpus: machine.cpus,
            memory: machine.memory,
            runtime: machine.runtime,
            allow: machine.allow,
            ports: ports.reached,
            publish: ports.published,
            broker: machine.broker.resolve()?,
            hide: machine.hide,
            private: machine.private.unwrap_or_default(),
            tools: machine.tools.unwrap_or_default(),
        })
    }
}

/// Lays the person's machine settings over the row's. Returns them with the state folder.
fn over_row(mut own: MachineBlock, mut of_row: MachineBlock, id: &Id) -> (MachineBlock, String) {
    let state = own.state.take().or(of_row.state.take());
    let state = state.map_or_else(|| format!("/ahpd/{id}"), |state| state.0);
    of_row.env = with_state(of_row.env, &state);
    for seed in of_row.seed.iter_mut().flatten() {
        seed.of_row = true;
    }
    (own.over(of_row), state)
}

/// Lists the keys that give way to a sign-in, which those that are `written` out do not.
fn weak_keys(row: &Row, written: &[(Name, Source)]) -> Vec<String> {
    let is_written = |key: &String| written.iter().any(|(Name(name), _)| name == key);
    let beaten = row.login.beats.iter();
    beaten.filter(|key| !is_written(key)).cloned().collect()
}

/// A template's key variables are empty, and say nothing.
fn says_nothing((Name(name), source): &(Name, Source)) -> bool {
    matches!(source, Source::Literal(value) if value.is_empty()) && env::is_key_variable(name)
}

fn find_row(id: &str, base: Option<&str>) -> Result<(Option<String>, &'static Row), Problem> {
    let name = base.unwrap_or(id);
    match Row::named(name) {
        Some(row) => Ok((Some(name.to_owned()), row)),
        None if base.is_none() => Ok((None, &NO_ROW)),
        None => Err(Problem::UnknownBase {
            nearest: text::nearest(name, Row::ids()).map(str::to_owned),
        }),
    }
}

fn with_state(mut variables: Variables, state: &str) -> Variables {
    for source in variables.values_mut() {
        if let Source::Literal(value) = source {
            *value = value.replace("{state}", state);
        }
    }
    variables
}

fn resolve_seeds(seeds: Vec<Seed>, state: &str) -> Result<Vec<Seed>, Problem> {
    let resolve = |(index, mut seed): (usize, Seed)| {
        let target = match Path::new(&seed.target) {
            _ if seed.target.is_empty() => Path::new(&seed.source).file_name().map(Path::new),
            target if target.is_absolute() => target.strip_prefix(state).ok(),
            target => Some(target),
        };
        let target = target.and_then(|target| match target.to_str()? {
            "" | "." | "./" => Some(".".to_owned()),
            below => tidy(below),
        });
        seed.target = target.ok_or(Problem::Seed {
            index,
            problem: "needs a `target` inside the state folder",
        })?;
        Ok(seed)
    };
    seeds.into_iter().enumerate().map(resolve).collect()
}

fn key_variables(named: Vec<Name>, row: &Row) -> Vec<String> {
    let named = named.into_iter().map(|Name(name)| name);
    named
        .filter(|it| !row.keys.contains(it))
        .chain(row.keys.iter().cloned())
        .collect()
}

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
    let field = fields
        .into_iter()
        .find(|(_, is_set)| *is_set)
        .map(|(field, _)| field.to_owned());
    let variable = config
        .env
        .iter()
        .find_map(|(Name(name), source)| match source {
            Source::FromEnv(_) => Some(format!("env.{name}.fromEnv")),
            _ => (!env::is_key_variable(name)).then(|| format!("env.{name}")),
        });
    field
        .or(variable)
        .map_or(Ok(()), |field| Err(Problem::HostOnly(field)))
}

fn show_variables<S: serde::Serializer>(variables: &Variables, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(
        variables
            .iter()
            .map(|(Name(name), source)| (name, source.shown(name))),
    )
}
