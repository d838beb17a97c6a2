//! Lays a record over its row and `config.json`, and fills in every default.

use std::path::Path;

use super::Id;
use super::agent::{Agent, MachineSettings, Millis, ResolveContext};
use super::env::{Name, Source, Variables};
use super::format::{MachineBlock, Record, Seed};
use super::ports::Ports;
use super::row::{NO_ROW, Row};
use super::values::{StatePath, tidy};
use super::vendor_keys::is_key_variable;
use super::{Problem, shell_keys};
use crate::base::text;
use crate::config::vault::SecretName;

const DEFAULT_FIND_FRESH_MS: u32 = 2000;
const DEFAULT_LISTING_IDLE_MS: u32 = 0;
const DEFAULT_SESSION_LIST_MAX_PAGES: u32 = 50;
const DEFAULT_EXIT_GRACE_MS: u32 = 1000;
const DEFAULT_STDERR_BYTES: u32 = 8192;
const DEFAULT_KILL_GRACE_MS: u32 = 5000;
const DEFAULT_CLOSE_GRACE_MS: u32 = 1000;

impl Agent {
    /// Describes the agent of a record.
    pub(super) fn resolve(record: Record, context: &ResolveContext) -> Result<Self, Problem> {
        let Record {
            id, owner, config, ..
        } = record;
        let (base, row) = find_row(&id, config.base.as_deref())?;
        let under = row.config.clone();
        let settings = context.settings;

        let has_own_sign_in = config.authenticate.is_some();
        let own_machine = config.machine.unwrap_or_default();
        let own_machine = own_machine.over(settings.machine.clone());
        let (mut machine, state) = over_row(own_machine, under.machine.unwrap_or_default(), &id);

        let key_variables = key_variables(config.keys, row);

        let mut written = Vec::from_iter(config.env);
        written.extend(std::mem::take(&mut machine.env));
        let weak_keys = weak_keys(row, &written);
        let mut env = with_state(under.env, &state);
        env.extend(inherited(&key_variables, row, context));
        env.extend(written.into_iter().filter(|entry| !is_empty_key(entry)));
        let mut agent = Self {
            name: record.name.unwrap_or_else(|| default_name(&id, row)),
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
            find_fresh_ms: millis(
                config.find_fresh_ms,
                under.find_fresh_ms,
                DEFAULT_FIND_FRESH_MS,
            ),
            listing_idle_ms: millis(
                config.listing_idle_ms,
                under.listing_idle_ms,
                DEFAULT_LISTING_IDLE_MS,
            ),
            session_list_max_pages: config
                .session_list_max_pages
                .unwrap_or(DEFAULT_SESSION_LIST_MAX_PAGES),
            exit_grace_ms: millis(
                config.exit_grace_ms,
                under.exit_grace_ms,
                DEFAULT_EXIT_GRACE_MS,
            ),
            stderr_bytes: config.stderr_bytes.unwrap_or(DEFAULT_STDERR_BYTES),
            kill_grace_ms: millis(
                config.kill_grace_ms,
                under.kill_grace_ms,
                DEFAULT_KILL_GRACE_MS,
            ),
            close_grace_ms: millis(
                config.close_grace_ms,
                under.close_grace_ms,
                DEFAULT_CLOSE_GRACE_MS,
            ),
            stderr_tail: config.stderr_tail.unwrap_or_default(),
            install: config.install.or(under.install),
            page: config.page.or(under.page),
            machine: MachineSettings::resolve(machine, state)?,
            row,
            key_variables,
            settings: row.settings.clone(),
            mcp_servers: settings.mcp_servers.clone(),
            has_sign_in: row.login.oauth.is_some()
                && (context.in_vault)(&SecretName::of_sign_in(&id)),
            has_stored_key: false,
            weak_keys,
            stray_keys: Vec::new(),
            folders: Vec::new(),
            id,
        };
        if let Some(model) = record.model {
            agent.choose_model(model.0);
        }
        agent.choose_keys(context, has_own_sign_in);
        Ok(agent)
    }

    /// Decides which keys it has, and what follows from that.
    fn choose_keys(&mut self, context: &ResolveContext, has_own_sign_in: bool) {
        let mut weak_keys = std::mem::take(&mut self.weak_keys);
        // A record that names a gateway means the key to go there.
        weak_keys.retain(|key| !shell_keys::is_moved(self, key));
        self.env
            .retain(|Name(name), _| !(self.has_sign_in && weak_keys.contains(name)));
        self.weak_keys = weak_keys;
        self.stray_keys = shell_keys::leave_out_strays(self, context);
        self.adopt_default_key(context);

        let env = &self.env;
        self.machine
            .broker
            .retain(|_, broker| !broker.unless.iter().any(|name| env.contains_key(name)));

        let wanted = &self.row.authenticate_when;
        let lacks_wanted = !wanted.is_empty() && !wanted.iter().any(|name| self.sets(name));
        if lacks_wanted && !has_own_sign_in {
            self.authenticate = None;
        }
    }

    /// Gives it the vault's default secret as its key, if it has no other.
    fn adopt_default_key(&mut self, context: &ResolveContext) {
        self.has_stored_key =
            !self.key_variables.is_empty() && (context.in_vault)(&self.default_secret());
        if self.has_stored_key && self.keys().next().is_none() {
            self.env.insert(
                Name(self.key_variables[0].clone()),
                Source::Vault(self.default_secret()),
            );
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
            include: machine.include,
            private: machine.private.unwrap_or_default(),
            mount: machine.mount.unwrap_or_default(),
            tools: machine.tools.unwrap_or_default(),
            docker: machine.docker.unwrap_or_default(),
        })
    }
}

/// Lays the person's machine settings over the row's. Returns them with the state folder.
fn over_row(mut own: MachineBlock, mut of_row: MachineBlock, id: &Id) -> (MachineBlock, String) {
    let state = own.state.take().or(of_row.state.take());
    let state = match state {
        Some(StatePath(path)) => path,
        None => format!("/ahpd/{id}"),
    };
    of_row.env = with_state(of_row.env, &state);
    for seed in of_row.seed.iter_mut().flatten() {
        seed.of_row = true;
    }
    (own.over(of_row), state)
}

/// Returns a time that the record gives, or else the row, or else `default`.
fn millis(own: Option<u32>, of_row: Option<u32>, default: u32) -> Millis {
    Millis(own.or(of_row).unwrap_or(default))
}

fn default_name(id: &Id, row: &Row) -> String {
    if row.name.is_empty() {
        id.to_string()
    } else {
        row.name.clone()
    }
}

/// Returns the key and model variables that are set in the runner's own environment.
fn inherited(key_variables: &[String], row: &Row, context: &ResolveContext) -> Variables {
    key_variables
        .iter()
        .chain(&row.model_variables)
        .filter(|name| (context.variable)(name).is_some())
        .map(|name| (Name(name.clone()), Source::FromEnv(name.clone())))
        .collect()
}

/// Lists the keys that give way to a sign-in, which those that are `written` out do not.
fn weak_keys(row: &Row, written: &[(Name, Source)]) -> Vec<String> {
    let is_written = |key: &String| written.iter().any(|(Name(name), _)| name == key);
    let beaten = row.login.beats.iter();
    beaten.filter(|key| !is_written(key)).cloned().collect()
}

/// Returns whether it is a key variable that is empty, as a template's are. Those say nothing.
fn is_empty_key((Name(name), source): &(Name, Source)) -> bool {
    matches!(source, Source::Literal(value) if value.is_empty()) && is_key_variable(name)
}

/// Returns the id and the row that `base` names, or else those of the record's own id.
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

/// Fills in `{state}` in each literal value.
fn with_state(mut variables: Variables, state: &str) -> Variables {
    for source in variables.values_mut() {
        if let Source::Literal(value) = source {
            *value = value.replace("{state}", state);
        }
    }
    variables
}

/// Makes each seed's target a path below the state folder.
fn resolve_seeds(mut seeds: Vec<Seed>, state: &str) -> Result<Vec<Seed>, Problem> {
    for (index, seed) in seeds.iter_mut().enumerate() {
        seed.target = target_below(seed, state).ok_or(Problem::Seed {
            index,
            problem: "needs a `target` inside the state folder",
        })?;
    }
    Ok(seeds)
}

/// Returns a seed's target relative to `state`, unless it is outside. It defaults to the name of
/// the source.
fn target_below(seed: &Seed, state: &str) -> Option<String> {
    let written = Path::new(&seed.target);
    let target = if seed.target.is_empty() {
        Path::new(Path::new(&seed.source).file_name()?)
    } else if written.is_absolute() {
        written.strip_prefix(state).ok()?
    } else {
        written
    };
    match target.to_str()? {
        "" | "." | "./" => Some(".".to_owned()),
        below => tidy(below),
    }
}

/// Lists the key variables that only the record names, and then the row's.
fn key_variables(named: Vec<Name>, row: &Row) -> Vec<String> {
    let named = named.into_iter().map(|Name(name)| name);
    named
        .filter(|name| !row.keys.contains(name))
        .chain(row.keys.iter().cloned())
        .collect()
}
