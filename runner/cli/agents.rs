//! `agents list | show | put | rm | share`, and the way to `registry`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{input, output, registry};
use crate::base::document;
use crate::base::failure::{Failure, Hinted, Result, with_causes};
use crate::base::home::Home;
use crate::base::text;
use crate::config::acp_registry;
use crate::config::record::{self, Catalog, State};
use crate::config::shared_setups::SharedSetups;
use crate::machine;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the shipped rows and your records
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show an agent with its row, your record and config.json laid together
    Show {
        /// An agent, as `agents list` names it
        id: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the agents of the public ACP registry
    Search(registry::Search),
    /// Add one of them, or move it to the registry's version
    Add(registry::Add),
    /// Store a record, moving any key in it to the vault
    Put {
        /// The record's file, or - for standard input
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a record, and the keys that were moved out of it
    Rm {
        /// The record's id
        id: String,
    },
    /// Let your instructions, skills, hooks and plugins into folders that you have not trusted
    Share {
        /// An agent, as `agents list` names it
        id: String,
        /// Keep them out, and do not ask
        #[arg(long)]
        no: bool,
    },
}

impl Command {
    pub async fn run(self, home: &Home) -> Result<()> {
        let catalog = Catalog::open(home)?;
        match self {
            Self::List { json } => list(&catalog, json)?,
            Self::Show { id, json: true } => output::print_json(&details(&catalog, &id)?),
            Self::Show { id, json: false } => print_fields("", &details(&catalog, &id)?),
            Self::Put { file, json } => put(&catalog, &file, json)?,
            Self::Search(search) => search.run(&catalog).await?,
            Self::Add(add) => {
                add.run(&catalog).await?;
                print_state(&catalog, &add.id, add.json);
            }
            Self::Share { id, no } => {
                catalog.describe(&id)?;
                SharedSetups::set_answer(home, &id, !no)?;
                let verb = if no { "stays out of" } else { "now enters" };
                output::note(&format!(
                    "your set-up for {id} {verb} folders that are not trusted"
                ));
            }
            Self::Rm { id } => {
                catalog.remove(&id)?;
                acp_registry::remove_part(&catalog, &id)?;
            }
        }
        Ok(())
    }
}

fn list(catalog: &Catalog, as_json: bool) -> Result<()> {
    let ids = catalog.ids()?;
    let agents: Vec<_> = ids.iter().map(|id| summary(catalog, id)).collect();
    if as_json {
        output::print_json(&agents);
        return Ok(());
    }
    let row = |agent: &Value| {
        ["id", "name", "state", "key", "reason"]
            .map(|field| agent[field].as_str().unwrap_or_default().to_owned())
    };
    let header = ["ID", "NAME", "STATE", "KEY", "REASON"];
    output::print_table(header, agents.iter().map(row));
    Ok(())
}

/// Returns an agent's entry in `agents list`.
fn summary(catalog: &Catalog, id: &str) -> Value {
    let described = catalog.describe(id);
    let name = described.as_ref().ok().map(|agent| agent.name.clone());
    let key = described.as_ref().ok().and_then(record::Agent::key_kind);
    let checked = described.and_then(|agent| catalog.check(&agent));
    let problem = checked.as_ref().err();
    json!({
        "id": id,
        "name": name,
        "state": State::of(&checked),
        "key": key,
        "reason": problem.map(|problem| text::one_line(&with_causes(problem))),
        "hint": problem.and_then(Hinted::hint),
    })
}

/// Returns what `agents show` prints. An agent that cannot be described has only its summary.
fn details(catalog: &Catalog, id: &str) -> Result<Value> {
    let mut shown = summary(catalog, id);
    let agent = match catalog.describe(id) {
        Err(unknown @ record::Error::Unknown { .. }) => return Err(unknown.into()),
        Err(_) => return Ok(shown),
        Ok(agent) => agent,
    };

    let mut keys = serde_json::Map::new();
    let unset = agent
        .key_variables
        .iter()
        .map(|key| (&**key, agent.machine.broker.contains_key(key)));
    for (name, is_brokered) in unset.chain(agent.secrets()) {
        let place = if is_brokered {
            "brokered"
        } else {
            "held by the agent"
        };
        keys.insert(name.to_owned(), place.into());
    }
    let [left_out, of_untrusted] = machine::left_out(&agent, &catalog.home);
    let more = [
        json!(agent),
        json!({
            "keys": keys,
            "hasKey": agent.secrets().next().is_some(),
            "asksPermission": agent.base.as_ref().map(|_| agent.row.asks_permission),
            "agentModes": agent.row.modes,
            "leftOut": left_out,
            "leftOutIfUntrusted": of_untrusted,
        }),
    ];
    for (name, value) in more.iter().filter_map(Value::as_object).flatten() {
        shown[name] = value.clone();
    }
    Ok(shown)
}

/// Prints a line for each field that has a value, with the names of nested ones joined by dots.
fn print_fields(prefix: &str, value: &Value) {
    for (name, value) in value.as_object().into_iter().flatten() {
        let shown = match value {
            Value::Null => continue,
            Value::Array(items) if items.is_empty() => continue,
            Value::Object(_) if !prefix.ends_with("env.") => {
                print_fields(&format!("{prefix}{name}."), value);
                continue;
            }
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        output::print(text::one_line(&format!("{prefix}{name}: {shown}")));
    }
}

fn put(catalog: &Catalog, file: &Path, json: bool) -> Result<()> {
    let (origin, record) = if file == Path::new("-") {
        (Path::new(input::NAME), input::read_text(std::io::stdin())?)
    } else {
        (file, document::read_text(file)?)
    };
    let stored = catalog.put(origin, &record)?;
    for name in &stored.moved {
        output::note(&format!("moved a key to the vault as {name}"));
    }
    print_state(catalog, &stored.id, json);
    Ok(())
}

/// Prints whether an agent can start, and warns of the reason if it cannot.
fn print_state(catalog: &Catalog, id: &str, json: bool) {
    let checked = catalog.agent(id);
    if json {
        output::print_json(&summary(catalog, id));
    } else {
        output::print(format_args!("{id} is {}", State::of(&checked).name()));
    }
    if let Err(problem) = checked {
        tracing::warn!("{}", Failure::from(problem).report());
    }
}
