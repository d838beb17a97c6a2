//! Which keys of the runner's own environment an agent may be given.
//!
//! A key and a base URL come as a pair, and the address is never taken from the environment, which
//! an editor may have from the project. So a key whose address is not the agent's stays behind.

use super::agent::{Agent, ResolveContext};
use super::env::{Name, Source};
use super::{Broker, StrayKey};
use crate::base::host::Destination;

/// What follows a vendor's name in the variables that give its address.
const ENDINGS: [&str; 3] = ["BASE_URL", "API_BASE", "HOST"];

/// Takes out of the agent's variables each key that is meant for another company, and says why.
pub fn leave_out_strays(agent: &mut Agent, context: &ResolveContext) -> Vec<StrayKey> {
    let mut strays = Vec::new();
    for key in &agent.key_variables.clone() {
        if !is_inherited(agent, key) {
            continue;
        }
        let own_broker = agent.machine.broker.get(key).cloned();
        let Some(broker) = own_broker.or_else(|| agent.row.broker(key)) else {
            continue;
        };
        let Some(upstream) = upstream_of(agent, &broker) else {
            continue;
        };
        let addresses = addresses_beside(key, &broker, context);
        if addresses.iter().any(|(_, address)| *address == upstream) {
            continue;
        }

        if let Some((variable, _)) = addresses.into_iter().next() {
            strays.push(StrayKey {
                id: agent.id.clone(),
                key: key.clone(),
                field: broker.url_env.unwrap_or_else(|| variable.clone()),
                variable,
                upstream,
            });
            agent.env.remove(&Name(key.clone()));
        } else if has_own_key_for_moved(agent, &broker) {
            agent.env.remove(&Name(key.clone()));
        }
    }
    strays
}

/// Returns whether a variable comes from the one of the same name in the runner's environment.
fn is_inherited(agent: &Agent, variable: &str) -> bool {
    matches!(agent.source_of(variable), Some(Source::FromEnv(from)) if from == variable)
}

/// Lists the variables of the runner's environment that give an address for `key`, each with it.
fn addresses_beside(
    key: &str,
    broker: &Broker,
    context: &ResolveContext,
) -> Vec<(String, Destination)> {
    let vendor = key.split('_').next().unwrap_or(key);
    let usual = ENDINGS.iter().map(|end| format!("{vendor}_{end}"));
    let mut addresses = Vec::new();
    for variable in broker.url_env.iter().cloned().chain(usual) {
        if let Some(value) = (context.variable)(&variable)
            && let Some(address) = destination(&value)
        {
            addresses.push((variable, address));
        }
    }
    addresses
}

/// Returns whether the record sends the key elsewhere than its row does.
pub fn is_moved(agent: &Agent, key: &str) -> bool {
    agent.row.broker(key).is_some_and(|usual| {
        let own = agent.machine.broker.get(key).unwrap_or(&usual);
        upstream_of(agent, own) != Destination::of_url(&usual.upstream.0)
    })
}

/// Returns where a broker's requests go, if that can be told without the vault.
fn upstream_of(agent: &Agent, broker: &Broker) -> Option<Destination> {
    let variable = broker.url_env.as_ref();
    match variable.and_then(|name| agent.source_of(name)) {
        Some(Source::Literal(address)) if !address.is_empty() => destination(address),
        // Only the vault knows where that leads.
        Some(Source::Vault(_)) => None,
        _ => Destination::of_url(&broker.upstream.0),
    }
}

/// Returns whether the record names both a gateway and a key for it. Such a record does not mean
/// the vendor's key to go there too.
fn has_own_key_for_moved(agent: &Agent, broker: &Broker) -> bool {
    let is_own = |name: &String| agent.sets(name) && !is_inherited(agent, name);
    let mut siblings = agent
        .machine
        .broker
        .iter()
        .filter(|(_, other)| other.url_env == broker.url_env);
    broker.url_env.as_ref().is_some_and(is_own) && siblings.any(|(key, _)| is_own(key))
}

/// Parses an address, which is taken for HTTPS if it has no scheme.
fn destination(address: &str) -> Option<Destination> {
    let scheme = if address.contains("://") {
        ""
    } else {
        "https://"
    };
    Destination::of_url(&format!("{scheme}{}", address.trim()).parse().ok()?)
}
