//! Changes a JSON file's text, and keeps its comments and its layout.

use std::path::Path;

use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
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

/// Returns `text` with the fields of `wanted` merged into it. `path` is only for messages.
pub fn lay_over(path: &Path, text: &str, wanted: &Value, lists: Lists) -> Result<String> {
    Format::Json
        .parse(text)
        .map_err(|problem| problem.in_file(path))?;
    let root = CstRootNode::parse(text, &json_options())
        .context(|| format!("cannot read {}", path.display()))?;
    let not_an_object =
        |what: &str| Failure::new(format!("{}: {what} is not a JSON object", path.display()));
    let object = root
        .object_value_or_create()
        .ok_or_else(|| not_an_object("the file"))?;
    merge_object(&object, wanted, lists).map_err(|field| not_an_object(&field))?;
    Ok(root.to_string())
}

/// Merges the fields of `wanted` into `object`. The error names a field that holds something else
/// where an object must go.
fn merge_object(object: &CstObject, wanted: &Value, lists: Lists) -> Result<(), String> {
    for (name, value) in wanted.as_object().into_iter().flatten() {
        let Some(field) = object.get(name) else {
            object.append(name, to_cst(value));
            continue;
        };
        let present = field
            .value()
            .and_then(|node| node.to_serde_value())
            .unwrap_or_default();
        match (field.object_value(), value) {
            (Some(inner), Value::Object(_)) => merge_object(&inner, value, lists)?,
            (None, Value::Object(_)) if !present.is_null() => return Err(format!("`{name}`")),
            (_, Value::Array(entries))
                if let (Some(list), Lists::Keep) = (field.array_value(), lists) =>
            {
                merge_list(&list, entries)?;
            }
            _ if present == *value => {}
            _ => field.set_value(to_cst(value)),
        }
    }
    Ok(())
}

/// Merges each object of `wanted` into the one in `list` that has its `name`, or appends it.
fn merge_list(list: &CstArray, wanted: &[Value]) -> Result<(), String> {
    for entry in wanted.iter().filter(|entry| entry.is_object()) {
        let has_same_name = |object: &CstObject| {
            object
                .to_serde_value()
                .is_some_and(|listed| listed["name"] == entry["name"])
        };
        let elements = list.elements();
        let mut objects = elements.iter().filter_map(CstNode::as_object);
        if let Some(listed) = objects.find(has_same_name) {
            merge_object(&listed, entry, Lists::Keep)?;
        } else {
            list.append(to_cst(entry));
        }
    }
    Ok(())
}

fn to_cst(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_cst).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields
                .iter()
                .map(|(name, inner)| (name.clone(), to_cst(inner)))
                .collect(),
        ),
    }
}
