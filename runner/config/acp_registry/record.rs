//! Stores an entry's part and record, and keeps what the person has changed in an earlier one.

use std::path::Path;
use std::str::FromStr;

use serde_json::{Value, json};

use super::entry::{ListedAgent, Offer, is_variable_name, part_name};
use crate::base::document::{self, Format, edit};
use crate::base::failure::{Context, Failure, Result};
use crate::base::machine_paths::HOME;
use crate::base::{disk, text};
use crate::config::part::{LOCK, MANIFEST, PACKAGE, Part};
use crate::config::record::{Address, Catalog, Row};

/// A key's variable, and the only address that the key goes to.
#[derive(Clone)]
pub struct Key {
    variable: String,
    address: Address,
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(given: &str) -> Result<Self, Self::Err> {
        let expected = "expected VARIABLE=HOST, as in ACME_API_KEY=api.acme.example";
        let (variable, host) = given.split_once('=').ok_or(expected)?;

        // What has no dot is more likely to be the key itself.
        if !is_variable_name(variable) || !host.contains('.') || host.contains('*') {
            return Err(expected);
        }
        let scheme = if host.contains("://") { "" } else { "https://" };
        let address: Address = format!("{scheme}{host}").parse().map_err(|_| expected)?;
        if address.is_loopback() {
            return Err(
                "a host on this computer needs a `urlEnv` in the record's `machine.broker`",
            );
        }
        Ok(Self {
            variable: variable.to_owned(),
            address,
        })
    }
}

impl ListedAgent {
    /// Returns the text of the record that an earlier `agents add` wrote. Any other agent of that
    /// id is an error, since the entry's program would get its keys and its sign-in.
    pub fn earlier_record(&self, catalog: &Catalog) -> Result<Option<String>> {
        let id = &self.id;
        if let Some(row) = Row::ids().find(|row| row.eq_ignore_ascii_case(id)) {
            return Err(Failure::new(format!("{row} ships with acp-runner"))
                .with_hint(format!("`acp-runner up {row}` starts it")));
        }
        let path = catalog.path_of(id).expect("an id is a valid file name");
        let text = match document::read_text(&path) {
            Err(error) if error.is_missing() => return Ok(None),
            text => text?,
        };
        let record = Format::Json
            .parse(&text)
            .map_err(|problem| problem.in_file(&path))?;
        if record["config"]["machine"]["part"] != part_name(id) {
            return Err(Failure::new(format!("you have a record {id} of your own"))
                .with_hint(format!("`acp-runner agents rm {id}` removes it")));
        }
        Ok(Some(text))
    }
}

/// Writes an entry's part and its record. Returns a sentence for each thing of an earlier record's
/// that was replaced.
pub fn store(
    catalog: &Catalog,
    entry: &ListedAgent,
    offer: &Offer,
    keys: &[Key],
) -> Result<Vec<String>> {
    let id = &entry.id;
    let part = &offer.part;
    let earlier = entry.earlier_record(catalog)?;
    let folder = Part::own_folder(&catalog.home).join(&*part.name);
    let before = Format::Json
        .parse(earlier.as_deref().unwrap_or("{}"))
        .unwrap_or_default();
    let has_part_changed = Part::files_in(&folder).ok().as_ref() != Some(&part.files);

    let mut record = match earlier {
        Some(_) => json!({}),
        None => new_record(entry, offer),
    };
    let mut notes = Vec::new();
    let args = &before["config"]["args"];
    if earlier.is_some() && has_part_changed && *args != json!(offer.args) {
        notes.push(text::one_line(&format!(
            "its arguments were {args}, and are now the entry's"
        )));
        record["config"]["args"] = json!(offer.args);
    }
    add_keys(&mut record, &before, keys);
    let path = catalog.path_of(id).expect("an id is a valid file name");
    let text = match &earlier {
        Some(text) => edit::lay_over(&path, text, &record, edit::Lists::Replace)?,
        None => format!("{record:#}\n"),
    };

    if has_part_changed {
        write_part(part, &folder)?;
    }
    catalog.put(&path, &text)?;
    Ok(notes)
}

/// Returns the record for an entry that has none yet.
fn new_record(entry: &ListedAgent, offer: &Offer) -> Value {
    // Nobody knows where such an agent keeps its sign-in, so its whole home is its state.
    let machine = json!({ "part": offer.part.name, "state": HOME });
    json!({
        "id": entry.id,
        "engine": "acp",
        "owner": "host",
        "name": entry.name,
        "description": entry.description,
        "config": { "command": entry.id, "args": offer.args, "machine": machine },
    })
}

/// Adds each key and its broker to `record`, after the keys that the record had `before`.
fn add_keys(record: &mut Value, before: &Value, keys: &[Key]) {
    let mut variables = before["config"]["keys"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    for Key { variable, address } in keys {
        let name = Value::from(variable.as_str());
        if !variables.contains(&name) {
            variables.push(name);
        }
        record["config"]["keys"] = variables.clone().into();
        record["config"]["machine"]["broker"][variable]["address"] = json!(address);
    }
}

/// Makes the files in `folder` those of `part`.
fn write_part(part: &Part, folder: &Path) -> Result<()> {
    // With its manifest last, a part counts only when whole.
    for file in [LOCK, PACKAGE, MANIFEST] {
        let path = folder.join(file);
        if let Some(text) = part.files.get(file) {
            disk::write(&path, text.as_bytes())?;
        } else {
            // A lock that `parts bump` left is for another version.
            let _ = std::fs::remove_file(path);
        }
    }
    Ok(())
}

/// Removes the part that was added with a record which is now gone, unless another record has it.
pub fn remove_part(catalog: &Catalog, id: &str) -> Result<()> {
    let name = part_name(id);
    let folder = Part::own_folder(&catalog.home).join(&name);
    let records = catalog
        .ids()?
        .into_iter()
        .filter_map(|id| catalog.path_of(&id));
    let mut texts = records.filter_map(|path| document::read_text(&path).ok());
    if folder.is_dir() && !texts.any(|text| text.contains(&format!("\"{name}\""))) {
        std::fs::remove_dir_all(&folder)
            .context(|| format!("cannot remove {}", folder.display()))?;
    }
    Ok(())
}
