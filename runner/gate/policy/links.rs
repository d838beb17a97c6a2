//! Drops links to the host's files outside the session's folders, which the editor would open.

use serde_json::{Map, Value, json};

use crate::folders::Folders;
use crate::gate::jsonrpc::{OWN_META, is_alias};

/// Data that editors only show, and the agent's own forms.
const FREE_FORM: [&str; 4] = ["rawInput", "rawOutput", "requestedSchema", "_meta"];
/// Fields that are refused as lists. Serde reads a struct from a list of its fields, in which no
/// check would find a name.
const MUST_BE_OBJECTS: [&str; 3] = ["update", "toolCall", "resource"];
/// Fields that name nothing on the host.
const PLAIN: [&str; 7] = [
    "sessionId",
    "update",
    "sessionUpdate",
    "messageId",
    "content",
    "type",
    "text",
];
/// The fields that any check reads.
const CHECKED: [&str; 16] = [
    "sessionId",
    "requestId",
    "elicitationId",
    "update",
    "toolCall",
    "resource",
    "content",
    "locations",
    "type",
    "path",
    "oldPath",
    "uri",
    "url",
    "cwd",
    "additionalDirectories",
    "text",
];

/// Takes out of `value` each link that leads outside `folders`. Returns false if it is shaped so as
/// to get around the checks.
pub fn confine(value: &mut Value, folders: &Folders) -> bool {
    match value {
        Value::Object(fields) => confine_object(fields, folders),
        Value::Array(items) => items.iter_mut().all(|item| confine(item, folders)),
        _ => true,
    }
}

fn confine_object(fields: &mut Map<String, Value>, folders: &Folders) -> bool {
    // Nearly every message is streamed text, and looking up each name below would slow it.
    let is_plain = fields.keys().all(|name| PLAIN.contains(&name.as_str()))
        && !fields.values().any(Value::is_array);
    if is_plain {
        return fields.values_mut().all(|inner| confine(inner, folders));
    }

    fields.retain(|name, _| !is_disguised(name));
    // Only the runner speaks in the runner's name.
    if let Some(Value::Object(meta)) = fields.get_mut("_meta") {
        meta.shift_remove(OWN_META);
    }
    let is_list = |name: &&str| fields.get(*name).is_some_and(Value::is_array);
    if MUST_BE_OBJECTS.iter().any(is_list) {
        return false;
    }
    if let Some(Value::Array(content)) = fields.get_mut("content") {
        content.retain(Value::is_object);
    }

    confine_places(fields, folders);
    confine_links(fields, folders);
    fields
        .iter_mut()
        .filter(|(name, _)| !FREE_FORM.contains(&name.as_str()))
        .all(|(_, inner)| confine(inner, folders))
}

/// Returns whether `name` is another spelling of a field that is checked.
fn is_disguised(name: &str) -> bool {
    CHECKED
        .iter()
        .any(|checked| name != *checked && is_alias(name, checked))
}

/// Drops the locations and folders that are outside, and replaces such a `cwd`.
fn confine_places(fields: &mut Map<String, Value>, folders: &Folders) {
    if let Some(Value::Array(locations)) = fields.get_mut("locations") {
        locations.retain(|location| is_safe_path(&location["path"], folders));
    }
    if let Some(Value::Array(additional)) = fields.get_mut("additionalDirectories") {
        additional.retain(|path| is_safe_path(path, folders));
    }
    if let Some(cwd) = fields.get_mut("cwd")
        && !cwd.is_null()
        && !is_safe_path(cwd, folders)
    {
        *cwd = folders.cwd().into();
    }
}

/// Takes out an object's own paths and addresses that lead outside.
fn confine_links(fields: &mut Map<String, Value>, folders: &Folders) {
    for name in ["path", "oldPath", "uri"] {
        let is_safe = match fields.get(name) {
            None | Some(Value::Null) => true,
            Some(uri) if name == "uri" => is_safe_uri(uri, folders),
            Some(path) => is_safe_path(path, folders),
        };
        if !is_safe {
            unlink(fields, name);
        }
    }
    // An embedded resource cannot do without its address, so it becomes its text.
    if let Some(resource) = fields.get("resource")
        && let Some(uri) = resource.get("uri")
        && !is_safe_uri(uri, folders)
    {
        let text = resource["text"].as_str();
        *fields = object(text_block(text.unwrap_or("(a file in the machine)")));
    }
}

fn is_safe_path(path: &Value, folders: &Folders) -> bool {
    path.as_str().is_some_and(|path| folders.holds(path))
}

/// Returns whether `uri` is a web address, or names a file in the folders.
fn is_safe_uri(uri: &Value, folders: &Folders) -> bool {
    let Some(uri) = uri.as_str() else {
        return false;
    };
    match url::Url::parse(uri) {
        Ok(url) if url.scheme() == "file" => {
            // The parser has already folded `..`, which an editor might hand to the system instead.
            if has_parent_step(uri) {
                return false;
            }
            let Ok(path) = url.to_file_path() else {
                return false;
            };
            path.to_str().is_some_and(|path| folders.holds(path))
        }
        // Any other scheme starts a program on the host.
        Ok(url) => matches!(url.scheme(), "http" | "https"),
        Err(_) => folders.holds(uri),
    }
}

fn has_parent_step(uri: &str) -> bool {
    let decoded = uri.to_lowercase().replace("%2e", ".");
    decoded.split(['/', '\\']).any(|step| step == "..")
}

/// Removes the link in the field `name`, and keeps what there is to read.
fn unlink(fields: &mut Map<String, Value>, name: &str) {
    let link = fields.shift_remove(name).unwrap_or_default();
    let link = link.as_str().unwrap_or_default();
    let link = link.replace(['`', '\n', '\r'], " ");
    let note = format!("`{link}` (outside the session's folders)");
    match fields.get("type").and_then(Value::as_str) {
        Some("diff") => {
            let removed = diff_lines("-", fields.get("oldText"));
            let added = diff_lines("+", fields.get("newText"));
            let shown = text_block(&format!("{note}\n\n{removed}{added}"));
            *fields = object(json!({ "type": "content", "content": shown }));
        }
        Some("resource_link") => *fields = object(text_block(&note)),
        _ => {}
    }
}

/// Returns one side of a diff as an indented block of Markdown, with `sign` before each line.
fn diff_lines(sign: &str, text: Option<&Value>) -> String {
    let text = text.and_then(Value::as_str).unwrap_or_default();
    text.lines()
        .flat_map(|line| ["    ", sign, line, "\n"])
        .collect()
}

fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value {
        fields
    } else {
        Map::new()
    }
}
