//! Stores and removes records, keeping their keys in the vault.

use std::path::Path;

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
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

/// What [`Catalog::put`] has stored.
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
            moved.extend(self.move_secrets(&id, block, &root, &written, &before)?);
        }
        disk::write(&path, root.to_string().as_bytes())?;
        Ok(Stored { id, moved })
    }

    /// Moves the literal keys of one block of variables to the vault, and returns their names.
    ///
    /// `root` is the record's text, in which references take their place. `written` is the same
    /// record as a value, and `before` the one that it replaces.
    fn move_secrets(
        &self,
        id: &str,
        block: &[&str],
        root: &CstRootNode,
        written: &Value,
        before: &Value,
    ) -> Result<Vec<SecretName>> {
        let Some(node) = find_block(root, block) else {
            return Ok(Vec::new());
        };
        let pointer = format!("/config/{}", block.join("/"));
        let variables = written.pointer(&pointer).and_then(Value::as_object);
        let earlier = before.pointer(&pointer).unwrap_or(&Value::Null);

        let mut moved = Vec::new();
        for (variable, value) in variables.into_iter().flatten() {
            let Some(value) = value.as_str() else {
                continue;
            };
            if env::holds_secret(variable, value) {
                let name = format!("{}{}.{variable}", secret_prefix(id), block.join("."));
                let name: SecretName = name.parse().map_err(Failure::new)?;
                self.vault.set(&name, &Secret::new(value))?;
                refer_to_secret(&node, variable, name.as_str());
                moved.push(name);
            } else if value.is_empty()
                && let Some(kept) = earlier[variable]["$secret"].as_str()
            {
                // A form that was never shown the key sends it back empty.
                refer_to_secret(&node, variable, kept);
            }
        }
        Ok(moved)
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
                    "{id} is a shipped agent, and has no record to remove"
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
        for name in names.keys() {
            let was_moved_out = name.as_str().starts_with(&secret_prefix(id));
            if was_moved_out && !others.contains(name.as_str()) {
                self.vault.remove(name)?;
            }
        }
        Ok(())
    }

    fn lock_records(&self) -> Result<std::fs::File> {
        lock::block(&self.home.data.join("agents"))
    }
}

/// Returns how the names of the secrets begin that were moved out of a record.
fn secret_prefix(id: &str) -> String {
    format!("host:agent/{id}/")
}

/// Returns the object at the path `block` below a record's `config`.
fn find_block(root: &CstRootNode, block: &[&str]) -> Option<CstObject> {
    let mut node = root.object_value()?.object_value("config")?;
    for step in block {
        node = node.object_value(step)?;
    }
    Some(node)
}

/// Replaces a variable's value with a reference to a secret.
fn refer_to_secret(variables: &CstObject, variable: &str, secret: &str) {
    if let Some(field) = variables.get(variable) {
        let reference = vec![("$secret".into(), CstInputValue::String(secret.to_owned()))];
        field.set_value(CstInputValue::Object(reference));
    }
}
