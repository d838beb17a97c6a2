//! Lays a record over its row and `config.json`, and fills in every default.

use std::path::Path;

use super::Id;
use super::agent::{Agent, MachineSettings, Millis, Surroundings};
use super::env::{Name, Source, Variables};
use super::format::{MachineBlock, Record, Seed};
use super::ports::Ports;
use super::row::{NO_ROW, Row};
use super::values::tidy;
use super::vendor_keys::is_key_variable;
use super::{Problem, shell_keys};
use crate::base::text;
use crate::config::vault::SecretName;

impl Agent {
    pub(super) fn resolve(record: Record, around: &Surroundings) -> Result<Self, Problem> {
        let Record {
            id, owner, config, ..
        } = record;
        let (base, row) = find_row(&id, config.base.as_deref())?;
        let under = row.config.clone();
        let settings = around.settings;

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
        let env = &self.env;
        let wanted = &self.row.authenticate_when;
        self.machine
            .broker
            .retain(|_, broker| !broker.unless.iter().any(|it| env.contains_key(it)));
        if !wanted.is_empty() && !wanted.iter().any(|name| self.sets(name)) && !has_own_sign_in {
            self.authenticate = None;
        }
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
    matches!(source, Source::Literal(value) if value.is_empty()) && is_key_variable(name)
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
