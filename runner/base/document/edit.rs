//! Changes a JSON file's text, and keeps its comments and its layout.

use std::path::Path;

use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::Value;

use super::{Format, json_options};
use crate::base::failure::{Context, Failure, Result};

/// What becomes of a list that is there already.
#[derive(Clone, Copy)]
pub enum Lists {
    /// It only gains objects, which are matched by `name`.
    Keep,
    Replace,
}

/// `path` is only for messages.
pub fn lay_over(path: &Path, text: &str, wanted: &Value, lists: Lists) -> Result<String> {
    Format::Json
        .parse(text)
        .map_err(|problem| problem.in_file(path))?;
    let root = CstRootNode::parse(text, &json_options())
        .context(|| format!("cannot read {}", path.display()))?;
    let laid = root
        .object_value_or_create()
        .ok_or_else(|| "the file".to_owned());
    laid.and_then(|object| lay(&object, wanted, lists))
        .map_err(|what| Failure::new(format!("{}: {what} is not a JSON object", path.display())))?;
    Ok(root.to_string())
}

/// The error names a field that holds something else where an object must go.
fn lay(object: &CstObject, wanted: &Value, lists: Lists) -> Result<(), String> {
    for (name, value) in wanted.as_object().into_iter().flatten() {
        let Some(field) = object.get(name) else {
            object.append(name, input(value));
            continue;
        };
        let present = field
            .value()
            .and_then(|node| node.to_serde_value())
            .unwrap_or_default();
        match (field.object_value(), value) {
            (Some(inner), Value::Object(_)) => lay(&inner, value, lists)?,
            (None, Value::Object(_)) if !present.is_null() => return Err(format!("`{name}`")),
            (_, Value::Array(entries))
                if let (Some(list), Lists::Keep) = (field.array_value(), lists) =>
            {
                for entry in entries.iter().filter(|entry| entry.is_object()) {
                    let is_same = |it: &CstObject| {
                        it.to_serde_value()
                            .is_some_and(|it| it["name"] == entry["name"])
                    };
                    match list
                        .elements()
                        .iter()
                        .filter_map(CstNode::as_object)
                        .find(is_same)
                    {
                        Some(listed) => lay(&listed, entry, lists)?,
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
            fields
                .iter()
                .map(|(name, inner)| (name.clone(), input(inner)))
                .collect(),
        ),
    }
}
