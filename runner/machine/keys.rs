//! Decides which keys the broker holds and which the agent really gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::failure::{Failure, Kind, Result};
use crate::base::home::Home;
use crate::base::host::{Destination, HostPattern};
use crate::base::secret::Secret;
use crate::base::text;
use crate::config::record::{Address, Agent, Broker, Environment, OAuth, Setting};
use crate::network::broker::{Key, KeyScope, Route, SignIn};

/// The first of the broker's ports, above the range that Linux hands out by chance.
///
/// The ports are fixed because they are written into settings files, which the record's machines
/// share.
const FIRST_PORT: u16 = 61_100;
const HTTPS_PORT: u16 = 443;
/// How the address of each of the broker's ports begins.
pub const BRIDGED: &str = "http://127.0.0.1:611";

/// The keys that the broker holds for one machine, and what the agent is told instead.
#[derive(Default)]
pub struct Brokered {
    /// The keys of agents that dial their vendor, through the proxy.
    pub inspected: Vec<Route>,
    /// The keys of agents that dial a bridged port.
    pub ports: BTreeMap<u16, Vec<Route>>,
    /// The upstreams, which the agent no longer reaches by itself.
    pub hosts: Vec<Destination>,
    /// The settings that send the agent to the broker.
    pub settings: Vec<Setting>,
    /// The settings that an earlier start may have written, with `{url}` not filled in.
    pub stale_settings: Vec<Setting>,
}

impl Brokered {
    fn routes(&mut self) -> impl Iterator<Item = &mut Route> {
        self.inspected
            .iter_mut()
            .chain(self.ports.values_mut().flatten())
    }

    /// Takes over the stand-ins that a spare's agent was `given`, and returns that of each route.
    pub fn adopt_stand_ins(&mut self, given: &[String]) -> Vec<String> {
        for (route, given) in self.routes().zip(given) {
            route.stand_in.clone_from(given);
        }
        self.routes().map(|route| route.stand_in.clone()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.inspected.is_empty() && self.ports.is_empty()
    }

    /// Returns whether the entry would let a request with the machine's own key past the broker.
    pub fn covers(&self, entry: &HostPattern) -> bool {
        let mut inspected = self.inspected.iter().flat_map(Route::hosts);
        self.hosts.iter().any(|host| entry.names(host)) || inspected.any(|host| host.covers(entry))
    }

    /// Has the broker hold the sign-in of the agent `id`.
    pub fn add_sign_in(&mut self, id: &str, sign_in: Arc<SignIn>, oauth: &OAuth) {
        let scopes = scope(&oauth.address, &oauth.address, Some(oauth.paths.clone()));
        let mut route = Route::new(Key::SignIn(sign_in), scopes.into_iter().collect());
        route.origin = [
            "your sign-in".into(),
            format!("run `acp-runner login {id}`"),
        ];
        self.inspected.push(route);
    }

    /// Adds a key's route, and tells the agent where to dial. `port` is the one to bridge, if any
    /// is.
    fn add_key(&mut self, route: Route, broker: &Broker, port: u16, env: &mut Environment) {
        let url = if let Some(address) = dialled_address(broker) {
            self.inspected.push(route);
            // An agent that dials its vendor's usual address need not be told any.
            if broker.follows_upstream {
                Some(address.0.to_string())
            } else {
                None
            }
        } else {
            self.ports.entry(port).or_default().push(route);
            let path = broker.upstream.0.path();
            Some(format!("http://127.0.0.1:{port}{path}"))
        };
        if let Some(url) = url {
            let settings = point_agent_at(broker, url.trim_end_matches('/'), env);
            self.settings.extend(settings);
        } else if let Some(name) = &broker.url_env {
            env.unset(name);
        }
    }
}

/// Puts stand-ins into `env`, and addresses for an agent that has to be told.
pub fn broker(agent: &Agent, env: &mut Environment, is_trusted: bool) -> Result<Brokered> {
    sort_by_prefix(agent, env);
    let mut brokered = Brokered::default();
    let written = env.clone();
    let mut port_of_variable = BTreeMap::new();
    for ((variable, usual), next_port) in agent.machine.broker.iter().zip(FIRST_PORT..) {
        let port = match &usual.url_env {
            Some(name) => *port_of_variable.entry(name).or_insert(next_port),
            None => next_port,
        };
        brokered
            .stale_settings
            .extend(usual.settings.iter().cloned());
        if let Some(key) = written.get(variable).filter(|key| !key.is_empty()) {
            let broker = redirected(agent, usual, &written)?;
            let mut route = route_for(&broker, key, is_trusted);
            route.origin = agent.key_origin(variable);
            env.set(variable, route.stand_in.clone());
            brokered.add_key(route, &broker, port, env);

            let addresses = [&usual.upstream, &broker.upstream]
                .into_iter()
                .chain(&usual.address);
            let hosts = addresses.filter_map(|address| Destination::of_url(&address.0));
            brokered.hosts.extend(hosts);
        }
    }
    Ok(brokered)
}

/// Returns the address that the agent dials through the proxy, unless it dials a bridged port.
fn dialled_address(broker: &Broker) -> Option<&Address> {
    let own = broker.address.as_ref()?;
    if !broker.follows_upstream {
        return Some(own);
    }
    let upstream = &broker.upstream;
    let is_public = upstream.0.scheme() == "https" && !upstream.is_loopback();
    is_public.then_some(upstream)
}

/// Makes the route of one key: where it may be sent, and a stand-in that begins as it does.
fn route_for(broker: &Broker, key: &str, is_trusted: bool) -> Route {
    let upstream = &broker.upstream;
    let dialled = dialled_address(broker);
    let mut scopes = Vec::new();
    if let Some(mut main) = scope(dialled.unwrap_or(upstream), upstream, broker.paths.clone()) {
        main.open.clone_from(&broker.open);
        scopes.push(main);
    }
    // A gateway's key is nothing to the vendor's other hosts.
    if dialled == Some(upstream) {
        for other in broker
            .also
            .iter()
            .filter(|other| is_trusted || !other.trusted)
        {
            scopes.push(KeyScope {
                host: other.host.or_at(HTTPS_PORT),
                addresses: None,
                paths: other.paths.clone(),
                open: Vec::new(),
            });
        }
    }

    let mut route = Route::new(Key::Fixed(Secret::new(key)), scopes);
    let matching = broker
        .prefixes
        .iter()
        .find(|prefix| key.starts_with(*prefix));
    if let Some(prefix) = matching.or(broker.prefixes.first()) {
        route.stand_in.insert_str(0, prefix);
    }
    route
}

/// Returns the scope that the agent dials as `dialled`, and that the broker sends to `upstream`.
fn scope(dialled: &Address, upstream: &Address, paths: Option<Vec<String>>) -> Option<KeyScope> {
    let host = Destination::of_url(&dialled.0)?.into();
    let addresses = [dialled.0.clone(), upstream.0.clone()];
    Some(KeyScope {
        host,
        addresses: Some(addresses),
        paths,
        open: Vec::new(),
    })
}

/// Moves a key whose beginning shows that it belongs in another of the row's variables.
fn sort_by_prefix(agent: &Agent, env: &mut Environment) {
    let Some(first) = agent.key_variables.first() else {
        return;
    };
    for (prefix, variable) in &agent.row.key_prefixes {
        let fits = env
            .get(first)
            .is_some_and(|key| key.trim().starts_with(prefix));
        if fits
            && env.get(variable).is_none()
            && let Some(key) = env.secret.remove(first)
        {
            env.secret.insert(variable.clone(), key);
        }
    }
}

/// Gives the agent the address to dial, and returns the settings that do so too.
fn point_agent_at(broker: &Broker, url: &str, env: &mut Environment) -> Vec<Setting> {
    if let Some(name) = &broker.url_env {
        env.set(name, url.to_owned());
    }
    for (name, template) in &broker.env {
        env.set(&name.0, template.replace("{url}", url));
    }
    let fill = |setting: &Setting| {
        // A parsed address holds nothing that JSON escapes.
        let values = setting.values.to_string().replace("{url}", url).parse();
        Setting {
            target: setting.target.clone(),
            values: values.expect("the text was JSON"),
        }
    };
    broker.settings.iter().map(fill).collect()
}

/// Returns the broker at the address that the record itself gives, if it gives one.
fn redirected(agent: &Agent, broker: &Broker, env: &Environment) -> Result<Broker> {
    let Some(name) = &broker.url_env else {
        return Ok(broker.clone());
    };
    let address = env.get(name).unwrap_or_default();
    if address.is_empty() {
        return Ok(broker.clone());
    }
    // An editor may have taken the runner's environment from the project.
    if agent.takes_from_environment(name) {
        tracing::warn!(
            "{name} comes from acp-runner's environment, so no key is sent there; write the \
             address in the record"
        );
        return Ok(broker.clone());
    }
    broker
        .at(address)
        .map_err(|problem| Failure::new(format!("record {}: {name}: {problem}", agent.id)))
}

/// Returns what the person should know of the keys in their shell, as Markdown.
pub fn notices(agent: &Agent, home: &Home) -> Vec<String> {
    let mut notices = Vec::new();
    for stray in &agent.stray_keys {
        notices.push(format!("{stray}; {}.", stray.hint()));
    }
    let mut login_files = agent.row.login.files.keys();
    if let Some(key) = agent.keys().next()
        && agent.prefers_sign_in()
        && login_files.any(|file| home.user.join(file).exists())
    {
        notices.push(format!(
            "{0} uses {key} from your shell, which is billed by use. \
             `acp-runner login {0}` signs it in to your plan.",
            agent.id
        ));
    }
    if let Some(notice) = agent.hidden_key() {
        notices.push(notice);
    }
    notices
}

/// Leaves no real secret in `env`, for a folder that is not trusted.
pub fn withhold(agent: &Agent, env: &mut Environment, has_key: bool, folder: &str) -> Result<()> {
    if has_key {
        // Another vendor's key that merely happens to be in the person's shell is not missed.
        env.secret.retain(|name, _| {
            !(agent.key_variables.contains(name) && agent.takes_from_environment(name))
        });
    }
    let Some(variable) = env.secret.keys().next() else {
        return Ok(());
    };
    let message = format!(
        "{variable} is a secret that no broker holds, and the folder that could read it is \
         not trusted"
    );
    Err(Failure::new(message)
        .with_hint(untrusted_hint(agent, folder))
        .with_kind(Kind::NeedsBrokeredKey))
}

/// Says how to give a key to an agent in a folder that is not trusted.
pub fn untrusted_hint(agent: &Agent, folder: &str) -> String {
    let trust = format!(
        "if you trust what is in the folder, run `acp-runner trust {}`",
        text::shell_word(folder)
    );
    let store = format!("`acp-runner vault set {}`", agent.default_secret());
    if agent.row.login.oauth.is_some() {
        let id = &agent.id;
        format!(
            "run `acp-runner login {id}`, or store a key with {store}, either of which stays on \
             the host; or {trust}"
        )
    } else if agent.brokers_key() {
        format!("store a key with {store}, which stays on the host; or {trust}")
    } else {
        format!(
            "{trust}; or store the key with {store} and name it in the record's `machine.broker`"
        )
    }
}
