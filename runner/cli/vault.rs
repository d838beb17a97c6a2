//! `vault set | list | rm`

use std::io::{IsTerminal, Read};
use std::str::FromStr;

use serde_json::json;

use super::{input, output};
use crate::base::failure::{Context, Result};
use crate::base::home::Home;
use crate::base::secret::Secret;
use crate::base::text;
use crate::config::record::Catalog;
use crate::config::vault::{MAX_SECRET, SecretName, Vault};

/// The most bytes that are read. It is a little past the vault's limit, so that the vault can name
/// that limit.
const MAX_INPUT: u64 = MAX_SECRET as u64 + 8;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store an agent's key, or another secret, read from standard input
    Set {
        /// An agent, or `host:NAME` for any secret
        #[arg(value_parser = secret_name)]
        name: SecretName,
    },
    /// List the secrets' names
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a secret
    Rm {
        /// An agent, or `host:NAME` for any secret
        #[arg(value_parser = secret_name)]
        name: SecretName,
    },
}

/// Parses a secret's name. An agent's name stands for its key.
fn secret_name(given: &str) -> Result<SecretName, <SecretName as FromStr>::Err> {
    if given.contains(':') {
        given.parse()
    } else {
        format!("host:{given}").parse()
    }
}

impl Command {
    pub fn run(self, home: &Home) -> Result<()> {
        let vault = Vault::open(home)?;
        match self {
            Self::Set { name } => {
                store_from_stdin(&vault, &name)?;
                output::notes(&remark_on(&name, home));
            }
            Self::List { json: true } => {
                let names = vault
                    .names()?
                    .into_iter()
                    .map(|(name, store)| json!({ "name": name, "store": store }));
                output::print_json(&names.collect::<Vec<_>>());
            }
            Self::List { json: false } => {
                let rows = vault
                    .names()?
                    .into_iter()
                    .map(|(name, store)| [name.to_string(), store.name().to_owned()]);
                output::print_table(["NAME", "STORE"], rows);
            }
            Self::Rm { name } => vault.remove(&name)?,
        }
        Ok(())
    }
}

/// Returns why the secret may not be used as the person expects.
fn remark_on(name: &SecretName, home: &Home) -> Option<String> {
    let catalog = Catalog::open(home).ok()?;
    let written = name.to_string();
    let ids = catalog.ids().ok()?;
    let id = written.strip_prefix("host:")?;
    if ids.contains(id) {
        return catalog.describe(id).ok()?.hidden_key();
    }
    let meant = text::nearest(id, ids.iter().map(String::as_str))?;
    Some(format!(
        "hint: there is no agent {id}, so only a record that names it will use it; \
         {meant}'s key is host:{meant}"
    ))
}

/// Stores a secret from standard input, with a prompt that names it.
pub fn store_from_stdin(vault: &Vault, name: &SecretName) -> Result<()> {
    store_typed(vault, name, &format!("value for {name}: "))
}

/// Stores a secret from standard input. On a terminal, it prints `prompt`, and what is typed is not
/// shown.
pub fn store_typed(vault: &Vault, name: &SecretName, prompt: &str) -> Result<()> {
    let value = if std::io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        terminal
            .write_str(prompt)
            .and_then(|()| terminal.read_secure_line())
            .context(|| "cannot read the terminal")?
    } else {
        input::read_text(std::io::stdin().take(MAX_INPUT))?
    };
    let store = vault.set(name, &Secret::new(value.trim()))?;
    output::note(&format!("stored {name} in the {}", store.name()));
    Ok(())
}
