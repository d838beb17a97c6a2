//! Decides which keys the broker holds and which the agent really gets. A pure function.

use std::collections::BTreeMap;

use crate::base::failure::{Failure, Kind, Result};
use crate::base::host::Destination;
use crate::base::secret::Secret;
use crate::base::text;
use crate::config::record::{Agent, Broker, Environment, Setting};
use crate::sandbox::bridges::broker::Route;

/// Above the range that Linux hands out by chance. The ports are fixed because they are written
/// into settings files, which the record's machines share.
const FIRST_PORT: u16 = 61_100;

#[derive(Default)]
pub struct Brokered {
    pub ports: BTreeMap<u16, Vec<Route>>,
    /// The upstreams, which the agent no longer reaches by itself.
    pub hosts: Vec<Destination>,
    pub settings: Vec<Setting>,
    /// The settings of brokers that have no key, which an earlier start may have written.
    pub stale_settings: Vec<Setting>,
}

/// Puts stand-ins and bridged addresses into `env`.
pub fn broker(agent: &Agent, env: &mut Environment) -> Result<Brokered> {
    let mut brokered = Brokered::default();
    let written = env.clone();
    let mut port_of_variable = BTreeMap::new();
    for ((variable, usual), next_port) in agent.machine.broker.iter().zip(FIRST_PORT..) {
        let port = match &usual.url_env {
            Some(name) => *port_of_variable.entry(name).or_insert(next_port),
            None => next_port,
        };
        let Some(key) = written.get(variable).filter(|key| !key.is_empty()) else {
            let broker = redirected(agent, usual, &written).unwrap_or_else(|_| usual.clone());
            brokered.stale_settings.extend(settings(&broker, &address(&broker, port)));
            continue;
        };
        let broker = redirected(agent, usual, &written)?;
        let url = address(&broker, port);
        let route = Route::new(Secret::new(key), broker.upstream.clone(), broker.paths.clone());
        env.set(variable, route.stand_in.clone());
        if let Some(name) = &broker.url_env {
            env.set(name, url.clone());
        }
        for (name, template) in &broker.env {
            env.set(&name.0, template.replace("{url}", &url));
        }
        brokered.settings.extend(settings(&broker, &url));
        let upstreams = [&usual.upstream, &broker.upstream];
        brokered.hosts.extend(upstreams.into_iter().filter_map(Destination::of_url));
        brokered.ports.entry(port).or_default().push(route);
    }
    Ok(brokered)
}

fn address(broker: &Broker, port: u16) -> String {
    format!("http://127.0.0.1:{port}{}", broker.upstream.path().trim_end_matches('/'))
}

fn settings(broker: &Broker, url: &str) -> Vec<Setting> {
    let fill = |setting: &Setting| {
        // A parsed address holds nothing that JSON escapes.
        let values = setting.values.to_string().replace("{url}", url).parse();
        let mut filled = setting.clone();
        filled.values = values.expect("the text was JSON");
        filled
    };
    broker.settings.iter().map(fill).collect()
}

/// The broker at the address that the record itself gives, if it gives one.
fn redirected(agent: &Agent, broker: &Broker, env: &Environment) -> Result<Broker> {
    let given = broker.url_env.as_ref().and_then(|name| Some((name, env.get(name)?)));
    let Some((name, address)) = given.filter(|(_, address)| !address.is_empty()) else {
        return Ok(broker.clone());
    };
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

/// Leaves no real secret in `env`, for a folder that is not trusted.
pub fn withhold(agent: &Agent, env: &mut Environment, has_key: bool, folder: &str) -> Result<()> {
    if has_key {
        // Another vendor's key that merely happens to be in the person's shell is not missed.
        env.secret.retain(|name, _| {
            !(agent.row.keys.contains(name) && agent.takes_from_environment(name))
        });
    }
    let Some(variable) = env.secret.keys().next() else { return Ok(()) };
    let message = format!(
        "{variable} is a secret that no broker holds, and the folder that could read it is \
         not trusted"
    );
    Err(Failure::new(message)
        .with_hint(untrusted_hint(agent, folder))
        .with_kind(Kind::NeedsBrokeredKey))
}

/// How to give a key to an agent in a folder that is not trusted.
pub fn untrusted_hint(agent: &Agent, folder: &str) -> String {
    let trust = format!(
        "if you trust what is in the folder, run `acp-runner trust {}`",
        text::shell_word(folder)
    );
    let store = format!("`acp-runner vault set {}`", agent.default_secret());
    if agent.brokers_key() {
        format!("{trust}; or store a key with {store}, which stays on the host")
    } else {
        format!(
            "{trust}; or store the key with {store} and name it in the record's `machine.broker`"
        )
    }
}
