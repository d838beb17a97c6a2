//! Stores and removes records, keeping their keys in the vault.

use std::path::Path;

use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::Value;

use super::catalog::{self, Catalog};
use super::{Error, Id, Problem, env};
use crate::base::document::{self, Format};
use crate::base::failure::{Context, Failure, Result};
use crate::base::secret::Secret;
use crate::base::{disk, lock};
use crate::config::vault::SecretName;

/// Where a record's variables are, below `config`.
const VARIABLE_BLOCKS: [&[&str]; 2] = [&["env"], &["machine", "env"]];

pub struct Stored {
    pub id: Id,
    /// The secrets that the record's literal keys became.
    pub moved: Vec<SecretName>,
}

impl Catalog {
    /// Stores the record in `text` with its comments. `origin` is only for messages.
    pub fn put(&self, origin: &Path, text: &str) -> Result<Stored> {
        let id = match catalog::parse(origin, text) {
            Ok(record) => record.id,
            Err(Error::Bad {
                id,
                problem: Problem::OtherEngine(_),
            }) => id,
            Err(refusal) => return Err(refusal.into()),
        };
        let path = self.path_of(&id).expect("an id is a valid file name");
        let _lock = self.lock_records()?;
        let before = document::read_text(&path)
            .ok()
            .and_then(|text| Format::Json.parse(&text).ok())
            .unwrap_or_default();
        let written = Format::Json
            .parse(text)
            .map_err(|problem| problem.in_file(origin))?;
        let root = CstRootNode::parse(text, &document::json_options())
            .context(|| origin.display().to_string())?;

        let mut moved = Vec::new();
        for block in VARIABLE_BLOCKS {
            let pointer = format!("/config/{}", block.join("/"));
            let config = root
                .object_value()
                .and_then(|record| record.object_value("config"));
            let Some(node) = block
                .iter()
                .fold(config, |node, step| node?.object_value(step))
            else {
                continue;
            };
            let literals = written
                .pointer(&pointer)
                .and_then(Value::as_object)
                .into_iter()
                .flatten();
            for (variable, value) in
                literals.filter_map(|(name, value)| Some((name, value.as_str()?)))
            {
                let name = if env::holds_secret(variable, value) {
                    let name = format!("{}{}.{variable}", prefix(&id), block.join("."));
                    let name: SecretName = name.parse().map_err(Failure::new)?;
                    self.vault.set(&name, &Secret::new(value))?;
                    moved.push(name.clone());
                    name.to_string()
                } else if let (true, Some(kept)) = (
                    value.is_empty(),
                    before
                        .pointer(&pointer)
                        .and_then(|block| block[variable]["$secret"].as_str()),
                ) {
                    // A form that was never shown the key sends it back empty.
                    kept.to_owned()
                } else {
                    continue;
                };
                if let Some(field) = node.get(variable) {
                    field.set_value(CstInputValue::Object(vec![("$secret".into(), name.into())]));
                }
            }
        }
        disk::write(&path, root.to_string().as_bytes())?;
        Ok(Stored { id, moved })
    }

    /// Removes a record, and the secrets moved out of it that no other record names.
    pub fn remove(&self, id: &str) -> Result<()> {
        let _lock = self.lock_records()?;
        let Some(path) = self
            .path_of(id)
            .filter(|path| path.symlink_metadata().is_ok())
        else {
            return Err(match super::Row::named(id) {
                Some(_) => Failure::new(format!(
                    "{id} is a shipped row, and has no record to remove"
                )),
                None => self.unknown(id).into(),
            });
        };
        std::fs::remove_file(&path).context(|| format!("cannot remove {}", path.display()))?;

        let files = self
            .ids()?
            .into_iter()
            .filter_map(|id| self.path_of(&id))
            .chain([self.home.config.join("config.json")]);
        let others: String = files
            .filter_map(|path| document::read_text(&path).ok())
            .collect();
        let names = self.vault.names()?;
        let mut orphans = names.keys().filter(|name| {
            name.as_str().starts_with(&prefix(id)) && !others.contains(name.as_str())
        });
        orphans.try_for_each(|name| self.vault.remove(name))
    }

    fn lock_records(&self) -> Result<std::fs::File> {
        lock::block(&self.home.data.join("agents"))
    }
}

fn prefix(id: &str) -> String {
    format!("host:agent/{id}/")
}
