//! Adds to an editor's settings file, leaving every other byte of it as it is.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::Value;

use crate::base::disk;
use crate::base::document::{self, Format};
use crate::base::failure::{Context, Failure, Result};

pub enum Written {
    Unchanged,
    Created,
    Changed { backup: PathBuf },
}

/// Lays `wanted` over the file. A list that is there already stays, with any flags that the person
/// has added to it; its objects are matched by `name`.
pub fn write(path: &Path, wanted: &Value) -> Result<Written> {
    let before = match document::read_text(path) {
        Err(error) if error.is_missing() => None,
        text => Some(text?),
    };
    let text = before.as_deref().unwrap_or_default();
    Format::Json.parse(text).map_err(|problem| problem.in_file(path))?;
    let root = CstRootNode::parse(text, &document::json_options())
        .context(|| format!("cannot read {}", path.display()))?;
    let laid = root.object_value_or_create().ok_or_else(|| "the file".to_owned());
    laid.and_then(|object| lay(&object, wanted))
        .map_err(|what| Failure::new(format!("{}: {what} is not a JSON object", path.display())))?;

    let after = root.to_string();
    let written = match before {
        None => Written::Created,
        Some(before) if before == after => return Ok(Written::Unchanged),
        Some(_) => {
            let backup = back_up(path).context(|| format!("cannot back up {}", path.display()))?;
            Written::Changed { backup }
        }
    };
    disk::rewrite(path, after.as_bytes())?;
    Ok(written)
}

/// The error names a field that holds something else where an object must go.
fn lay(object: &CstObject, wanted: &Value) -> Result<(), String> {
    for (name, value) in wanted.as_object().into_iter().flatten() {
        let Some(field) = object.get(name) else {
            object.append(name, input(value));
            continue;
        };
        let present = field.value().and_then(|node| node.to_serde_value()).unwrap_or_default();
        match (field.object_value(), value) {
            (Some(inner), Value::Object(_)) => lay(&inner, value)?,
            (None, Value::Object(_)) if !present.is_null() => return Err(format!("`{name}`")),
            (_, Value::Array(entries)) if let Some(list) = field.array_value() => {
                for entry in entries.iter().filter(|entry| entry.is_object()) {
                    let is_same = |it: &CstObject| {
                        it.to_serde_value().is_some_and(|it| it["name"] == entry["name"])
                    };
                    match list.elements().iter().filter_map(CstNode::as_object).find(is_same) {
                        Some(listed) => lay(&listed, entry)?,
                        None => drop(list.append(input(entry))),
                    }
                }
            }
            _ if present == *value => {}
            _ => field.set_value(input(value)),
        }
    }
    Ok(())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields.iter().map(|(name, inner)| (name.clone(), input(inner))).collect(),
        ),
    }
}

/// Copies the file to a name that no earlier backup has. Only its owner can read the copy, since
/// settings hold tokens.
fn back_up(path: &Path) -> std::io::Result<PathBuf> {
    let content = std::fs::read(path)?;
    let mut backup = path.with_added_extension("bak");
    for number in 2_u32.. {
        match std::fs::File::options().write(true).create_new(true).mode(0o600).open(&backup) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                backup = path.with_added_extension(format!("bak{number}"));
            }
            file => {
                file?.write_all(&content)?;
                break;
            }
        }
    }
    Ok(backup)
}
