//! Which keys of the runner's own environment an agent may be given.
//!
//! A key and a base URL come as a pair, and the address is never taken from the environment, which
//! an editor may have from the project. So a key whose address is not the agent's stays behind.

use super::agent::{Agent, Surroundings};
use super::env::{Name, Source};
use super::{Broker, StrayKey};
use crate::base::host::Destination;

/// What follows a vendor's name in the variables that give its address.
const ENDINGS: [&str; 3] = ["BASE_URL", "API_BASE", "HOST"];

/// Takes out of the agent's variables each key that is meant for another company, and says why.
pub fn leave_out_strays(agent: &mut Agent, around: &Surroundings) -> Vec<StrayKey> {
    let mut strays = Vec::new();
    for key in &agent.key_variables.clone() {
        let is_inherited =
            matches!(agent.env.get(&Name(key.clone())), Some(Source::FromEnv(from)) if from == key);
        let broker = || {
            agent
                .machine
                .broker
                .get(key)
                .cloned()
                .or_else(|| agent.row.broker(key))
        };
        let Some(broker) = is_inherited.then(broker).flatten() else {
            continue;
        };
        let Some(upstream) = upstream_of(agent, &broker) else {
            continue;
        };
        let vendor = key.split('_').next().unwrap_or(key);
        let variables = broker
            .url_env
            .iter()
            .cloned()
            .chain(ENDINGS.map(|end| format!("{vendor}_{end}")));
        let given: Vec<_> = variables
            .filter_map(|name| Some((destination(&(around.variable)(&name)?)?, name)))
            .collect();
        if given.iter().any(|(host, _)| *host == upstream) {
            continue;
        }
        if let Some((_, variable)) = given.into_iter().next() {
            let field = broker.url_env.clone().unwrap_or_else(|| variable.clone());
            let id = agent.id.clone();
            let key = key.clone();
            strays.push(StrayKey {
                id,
                key,
                variable,
                field,
                upstream,
            });
        } else if !has_own_key_for_moved(agent, &broker) {
            continue;
        }
        agent.env.remove(&Name(key.clone()));
    }
    strays
}

/// Whether the record sends the key elsewhere than its row does.
pub fn is_moved(agent: &Agent, key: &str) -> bool {
    agent.row.broker(key).is_some_and(|usual| {
        let own = agent.machine.broker.get(key).unwrap_or(&usual);
        upstream_of(agent, own) != Destination::of_url(&usual.upstream.0)
    })
}

fn upstream_of(agent: &Agent, broker: &Broker) -> Option<Destination> {
    match broker
        .url_env
        .as_ref()
        .and_then(|name| agent.env.get(&Name(name.clone())))
    {
        Some(Source::Literal(address)) if !address.is_empty() => destination(address),
        // Only the vault knows where that leads.
        Some(Source::Vault(_)) => None,
        _ => Destination::of_url(&broker.upstream.0),
    }
}

/// A record that names a gateway and its key does not mean the vendor's key to go there too.
fn has_own_key_for_moved(agent: &Agent, broker: &Broker) -> bool {
    let is_own = |name: &String| {
        let source = agent.env.get(&Name(name.clone()));
        source.is_some_and(|it| !matches!(it, Source::FromEnv(from) if from == name))
    };
    let mut siblings = agent
        .machine
        .broker
        .iter()
        .filter(|(_, other)| other.url_env == broker.url_env);
    broker.url_env.as_ref().is_some_and(is_own) && siblings.any(|(key, _)| is_own(key))
}

fn destination(address: &str) -> Option<Destination> {
    let scheme = if address.contains("://") {
        ""
    } else {
        "https://"
    };
    Destination::of_url(&format!("{scheme}{}", address.trim()).parse().ok()?)
}
