//! Every agent that this runner home knows: the shipped rows and `agents/<id>.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

use super::agent::{self, Agent, ResolveContext};
use super::env::{self, Name, Source};
use super::format::{EngineKind, Record, Settings};
use super::{Error, Id, Problem, Row, folders};
use crate::base::document::{self, Format};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::config::part::Part;
use crate::config::vault::{self, Vault};

/// Whether an agent can run, as lists show it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ready,
    Invalid,
    Unavailable,
}

impl State {
    /// Returns the state that the outcome of describing an agent means.
    pub fn of<T>(outcome: &Result<T, Error>) -> Self {
        match outcome {
            Ok(_) => Self::Ready,
            Err(Error::Bad {
                problem: Problem::OtherEngine(_) | Problem::NoMachine,
                ..
            }) => Self::Unavailable,
            Err(_) => Self::Invalid,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Invalid => "invalid",
            Self::Unavailable => "unavailable",
        }
    }
}

/// The agents of one runner home, with the settings and the vault that describe them.
pub struct Catalog {
    pub home: Home,
    pub vault: Vault,
    settings: Settings,
    /// An image that replaces that of every record, with `{agent}` for its id.
    pub image: Option<String>,
    /// The texts of records that a program gave, by id. They win over stored ones.
    pub given: BTreeMap<String, String>,
}

impl Catalog {
    /// Reads and checks `config.json`, and opens the vault.
    pub fn open(home: &Home) -> Result<Self> {
        let path = home.config.join("config.json");
        let settings = Settings::read(home)?;
        for (name, server) in &settings.mcp_servers {
            if server.command.is_some() == server.url.is_some() {
                return Err(Failure::new(format!(
                    "{}: `mcpServers.{name}` needs either `command` or `url`",
                    path.display()
                )));
            }
        }
        for (folder, own) in &settings.folders {
            folders::check(folder, &own.machine).map_err(|problem| {
                Failure::new(format!("{}: `folders.{folder}` {problem}", path.display()))
            })?;
        }
        Ok(Self {
            home: home.clone(),
            vault: Vault::open(home)?,
            settings,
            image: None,
            given: BTreeMap::new(),
        })
    }

    /// Lists the ids of the person's records and of the shipped rows.
    pub fn ids(&self) -> Result<BTreeSet<String>> {
        let folder = self.home.config.join("agents");
        let files = match std::fs::read_dir(&folder) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            listed => listed
                .and_then(Iterator::collect)
                .context(|| format!("cannot list {}", folder.display()))?,
        };
        let names = files
            .iter()
            .map(|file| file.file_name().to_string_lossy().into_owned());
        // Editors and macOS leave hidden files beside the real ones.
        let records = names
            .filter(|name| !name.starts_with('.'))
            .filter_map(|name| name.strip_suffix(".json").map(str::to_owned));
        Ok(records.chain(Row::ids().map(str::to_owned)).collect())
    }

    /// Returns where the record of this id is stored, unless the id can be no file's name.
    pub fn path_of(&self, id: &str) -> Option<PathBuf> {
        if id.is_empty() || id.contains(['/', '\0']) {
            return None;
        }
        Some(self.home.config.join("agents").join(format!("{id}.json")))
    }

    /// Returns the agent, if it is ready to run.
    pub fn agent(&self, id: &str) -> Result<Agent, Error> {
        let agent = self.describe(id)?;
        self.check(&agent)?;
        Ok(agent)
    }

    /// Returns the agent as written, whether or not what it needs is there.
    pub fn describe(&self, id: &str) -> Result<Agent, Error> {
        let record = self.read(id)?;
        let id = record.id.clone();
        let context = ResolveContext {
            settings: &self.settings,
            variable: &|name| std::env::var(name).ok().filter(|value| !value.is_empty()),
            in_vault: &|name| {
                self.vault
                    .names()
                    .is_ok_and(|names| names.contains_key(name))
            },
        };
        let bad = |problem| Error::Bad {
            id: id.clone(),
            problem,
        };
        let mut in_folders = folders::resolve(&record, &context, &self.home).map_err(bad)?;
        let mut agent = Agent::resolve(record, &context).map_err(bad)?;

        let image = self.image_for(&id);
        let hidden = folders::hidden(&self.settings, &self.home);
        let variants = in_folders.iter_mut().map(|folder| &mut folder.agent);
        for variant in variants.chain([&mut agent]) {
            if image.is_some() {
                variant.machine.image.clone_from(&image);
            }
            variant.machine.hide.extend(hidden.clone());
        }
        agent.folders = in_folders;
        Ok(agent)
    }

    /// Checks that the agent has a machine, and a value for every variable. The keyring is left
    /// alone, since it may put up a dialog.
    pub fn check(&self, agent: &Agent) -> Result<(), Error> {
        self.check_machine(agent)?;
        let bad = |problem| Error::Bad {
            id: agent.id.clone(),
            problem,
        };
        if agent.lacks_key()
            && let Some(stray) = agent.stray_keys.first()
        {
            return Err(bad(Problem::StrayKey(stray.clone().into())));
        }
        for (Name(variable), source) in &agent.env {
            self.check_variable(variable, source).map_err(bad)?;
        }
        Ok(())
    }

    /// Checks that a variable's value can be had.
    fn check_variable(&self, variable: &str, source: &Source) -> Result<(), Problem> {
        match source {
            Source::Literal(_) => Ok(()),
            Source::FromEnv(name) => env::from_env(variable, name).map(drop),
            Source::Vault(name) => {
                let stored = self.vault.names().map_err(Problem::Secret)?;
                if stored.contains_key(name) {
                    Ok(())
                } else {
                    Err(Problem::Secret(vault::Error::Missing(name.clone()).into()))
                }
            }
        }
    }

    /// Returns the image that replaces an agent's own: this catalog's, or else the cluster's.
    fn image_for(&self, id: &str) -> Option<String> {
        let of_cluster = match self.settings.engine {
            EngineKind::Kubernetes => self.settings.kubernetes.image.as_ref(),
            EngineKind::Docker => None,
        };
        let image = self.image.as_ref().or(of_cluster)?;
        Some(image.replace("{agent}", id))
    }

    /// Checks that the agent names a part that exists, or else an image.
    pub fn check_machine(&self, agent: &Agent) -> Result<(), Error> {
        let checked = match (&agent.machine.part, &agent.machine.image) {
            (None, None) => Err(Problem::NoMachine),
            (Some(part), _) => Part::named(&self.home, part)
                .map(drop)
                .map_err(Problem::Part),
            (None, Some(_)) => Ok(()),
        };
        checked.map_err(|problem| Error::Bad {
            id: agent.id.clone(),
            problem,
        })
    }

    /// Reads the record of this id. A shipped row that has none gets an empty one.
    fn read(&self, id: &str) -> Result<Record, Error> {
        let path = self.path_of(id).ok_or_else(|| self.unknown(id))?;
        let text = match self.given.get(id) {
            Some(text) => Ok(text.clone()),
            None => document::read_text(&path),
        };
        let text = match text {
            Err(error) if error.is_missing() && Row::named(id).is_some() => {
                json!({ "id": id, "engine": "acp", "owner": "host" }).to_string()
            }
            Err(error) if error.is_missing() && !path.is_symlink() => return Err(self.unknown(id)),
            text => text?,
        };
        let record = parse(&path, &text)?;
        match id.parse::<Id>() {
            Ok(id) if id == record.id => Ok(record),
            Ok(id) => Err(Error::Bad {
                id,
                problem: Problem::Misnamed(record.id),
            }),
            Err(_) => Err(Error::Bad {
                id: record.id.clone(),
                problem: Problem::Misnamed(record.id),
            }),
        }
    }

    /// Returns the error for an id that names no agent, with the nearest one that does.
    pub(super) fn unknown(&self, id: &str) -> Error {
        let ids = self.ids().unwrap_or_default();
        Error::Unknown {
            id: id.to_owned(),
            nearest: text::nearest(id, ids.iter().map(String::as_str)).map(str::to_owned),
        }
    }
}

/// Reads a record and applies the owner rules. `path` is only for messages.
pub(super) fn parse(path: &Path, text: &str) -> Result<Record, Error> {
    let header: Record<Value> =
        document::parse(Format::Json, text).map_err(|problem| problem.in_file(path))?;
    let bad = |problem| Error::Bad {
        id: header.id.clone(),
        problem,
    };
    if header.engine != "acp" {
        return Err(bad(Problem::OtherEngine(header.engine.clone())));
    }
    let value = Format::Json
        .parse(text)
        .map_err(|problem| problem.in_file(path))?;
    let record: Record =
        document::from_value(&value).map_err(|error| bad(Problem::Field(error)))?;
    agent::check_owner(&record.owner, &record.config).map_err(bad)?;
    Ok(record)
}
