//! The variables of a machine's processes, and the copy of them that outlasts an agent's filter.

use crate::base::failure::{Context, Result};
use crate::base::machine_paths::{BASH_ENV, HOME};
use crate::config::part::Part;
use crate::config::record::{Agent, Environment};
use crate::link::menu::CANARY_VARIABLE;
use crate::link::{GUEST, Link, Spawn};

const OF_EVERY_MACHINE: [(&str, &str); 7] = [
    ("HOME", HOME),
    // A repository's subfolder is a mount of its own.
    ("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1"),
    (CANARY_VARIABLE, "1"),
    ("BASH_ENV", BASH_ENV),
    // An outermost bash whose input is a socket, as under Node, would skip `BASH_ENV`.
    ("SHLVL", "1"),
    // Testcontainers sees that it is in a container, and would look for ports at a gateway.
    ("TESTCONTAINERS_HOST_OVERRIDE", "localhost"),
    // Its Python client goes to that host only in this mode.
    ("TESTCONTAINERS_CONNECTION_MODE", "docker_host"),
];

/// Makes what each process starts with. The variables of the record win over those that were
/// `made` for this machine, and those over the parts'.
pub fn template(
    parts: &[Part],
    made: impl Iterator<Item = (String, String)>,
    of_record: &Environment,
) -> Spawn {
    let of_parts = parts.iter().rev().flat_map(|part| &part.env);
    let mut env: Vec<_> = of_parts.map(|(name, value)| entry(name, value)).collect();
    env.extend(OF_EVERY_MACHINE.map(|(name, value)| entry(name, value)));
    env.extend(made.map(|(name, value)| entry(&name, &value)));
    env.extend(of_record.iter().map(|(name, value)| entry(name, value)));
    let path = parts
        .iter()
        .map(|part| format!("{}/bin", part.root()))
        .collect();
    Spawn {
        env,
        path,
        ..Spawn::default()
    }
}

fn entry(name: &str, value: &str) -> String {
    format!("{name}={value}")
}

fn name_of(entry: &str) -> &str {
    entry.split_once('=').map_or(entry, |(name, _)| name)
}

/// Returns the template less each variable that may hold a secret.
pub fn without_secrets(mut template: Spawn, agent: &Agent) -> Spawn {
    // A key may have been moved to another of the row's variables, by the way that it begins.
    let is_secret = |name: &str| {
        agent.secrets().any(|(secret, _)| secret == name)
            || agent.key_variables.iter().any(|key| key == name)
    };
    template.env.retain(|entry| !is_secret(name_of(entry)));
    template
}

/// Has the guest keep the variables in a file, from which shells put back what an agent drops.
pub async fn save(link: &Link, template: &Spawn, agent: &Agent) -> Result<()> {
    let mut command = without_secrets(template.clone(), agent);
    command.argv = vec![GUEST.into(), "save-environment".into()];
    command.cwd = "/".into();
    let saved = link.run(&command).await;
    saved
        .map(drop)
        .context(|| "cannot save the machine's variables")
}
