//! Drops links to the host's files outside the session's folders, which the editor would open.

use serde_json::{Map, Value, json};

use crate::folders::Folders;
use crate::gate::jsonrpc::{OWN_META, is_alias};

/// Data that editors only show, and the agent's own forms.
const FREE_FORM: [&str; 4] = ["rawInput", "rawOutput", "requestedSchema", "_meta"];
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

/// False if the message is shaped so as to get around the checks.
pub fn confine(value: &mut Value, folders: &Folders) -> bool {
    match value {
        Value::Object(fields) => confine_object(fields, folders),
        Value::Array(items) => items.iter_mut().all(|item| confine(item, folders)),
        _ => true,
    }
}

fn confine_object(fields: &mut Map<String, Value>, folders: &Folders) -> bool {
    let is_disguised = |name: &str| {
        CHECKED
            .iter()
            .any(|checked| name != *checked && is_alias(name, checked))
    };
    // Nearly every message is streamed text, and looking up each name below would slow it.
    if fields.keys().all(|name| PLAIN.contains(&name.as_str()))
        && !fields.values().any(Value::is_array)
    {
        return fields.values_mut().all(|inner| confine(inner, folders));
    }
    fields.retain(|name, _| !is_disguised(name));
    // Only the runner speaks in the runner's name.
    if let Some(Value::Object(meta)) = fields.get_mut("_meta") {
        meta.shift_remove(OWN_META);
    }
    // Serde reads a struct from a list of its fields, in which no check would find a name.
    if MUST_BE_OBJECTS
        .iter()
        .any(|name| fields.get(*name).is_some_and(Value::is_array))
    {
        return false;
    }
    if let Some(Value::Array(content)) = fields.get_mut("content") {
        content.retain(Value::is_object);
    }

    let holds = |path: &Value| path.as_str().is_some_and(|path| folders.holds(path));
    if let Some(Value::Array(locations)) = fields.get_mut("locations") {
        locations.retain(|location| holds(&location["path"]));
    }
    if let Some(Value::Array(folders)) = fields.get_mut("additionalDirectories") {
        folders.retain(holds);
    }
    if let Some(cwd) = fields
        .get_mut("cwd")
        .filter(|cwd| !cwd.is_null() && !holds(cwd))
    {
        *cwd = folders.cwd().into();
    }
    for name in ["path", "oldPath", "uri"] {
        let is_safe = |link: &Value| {
            link.is_null()
                || if name == "uri" {
                    is_safe_uri(link, folders)
                } else {
                    holds(link)
                }
        };
        if fields.get(name).is_some_and(|link| !is_safe(link)) {
            unlink(fields, name);
        }
    }
    // An embedded resource cannot do without its address, so it becomes its text.
    if let Some(resource) = fields.get("resource").filter(|resource| {
        resource
            .get("uri")
            .is_some_and(|uri| !is_safe_uri(uri, folders))
    }) {
        *fields = object(text_block(
            resource["text"]
                .as_str()
                .unwrap_or("(a file in the machine)"),
        ));
    }
    fields
        .iter_mut()
        .filter(|(name, _)| !FREE_FORM.contains(&name.as_str()))
        .all(|(_, inner)| confine(inner, folders))
}

fn is_safe_uri(uri: &Value, folders: &Folders) -> bool {
    let Some(uri) = uri.as_str() else {
        return false;
    };
    match url::Url::parse(uri) {
        Ok(url) if url.scheme() == "file" => {
            // The parser has already folded `..`, which an editor might hand to the system instead.
            let is_direct = !uri
                .to_lowercase()
                .replace("%2e", ".")
                .split(['/', '\\'])
                .any(|step| step == "..");
            is_direct
                && url
                    .to_file_path()
                    .is_ok_and(|path| path.to_str().is_some_and(|path| folders.holds(path)))
        }
        // Any other scheme starts a program on the host.
        Ok(url) => matches!(url.scheme(), "http" | "https"),
        Err(_) => folders.holds(uri),
    }
}

/// Keeps what there is to read, without the link.
fn unlink(fields: &mut Map<String, Value>, name: &str) {
    let link = fields.shift_remove(name).unwrap_or_default();
    let note = format!(
        "`{}` (outside the session's folders)",
        link.as_str()
            .unwrap_or_default()
            .replace(['`', '\n', '\r'], " ")
    );
    match fields.get("type").and_then(Value::as_str) {
        Some("diff") => {
            let text = |name| fields.get(name).and_then(Value::as_str).unwrap_or_default();
            let lines = |sign, text: &str| {
                text.lines()
                    .flat_map(|line| ["    ", sign, line, "\n"])
                    .collect::<String>()
            };
            let shown = format!(
                "{note}\n\n{}{}",
                lines("-", text("oldText")),
                lines("+", text("newText"))
            );
            *fields = object(json!({ "type": "content", "content": text_block(&shown) }));
        }
        Some("resource_link") => *fields = object(text_block(&note)),
        _ => {}
    }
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
