//! The MCP servers in an agent's own settings. Agents spell the same few fields in many ways.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::network::mcp::ToolFilter;

/// An MCP server that was taken out of an agent's settings.
pub struct Server {
    /// Its entry in `mcpServers`, as an editor would ask for it.
    pub entry: Value,
    pub cwd: Option<PathBuf>,
    pub tools: ToolFilter,
}

/// What one entry of the settings turns out to be.
pub enum Found {
    Server(Box<Server>),
    /// Why it cannot be bridged.
    Unusable(&'static str),
    Disabled,
    /// One of the agent's own tools, which stays in its settings.
    BuiltIn,
}

/// Fills in `$NAME`, `${NAME}`, `${NAME:-default}` and `{env:NAME}` from the runner's environment.
fn expand(text: &str) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            r"\$(?<bare>[A-Za-z0-9_]+)",
            r"\$\{(?<braced>[A-Za-z0-9_]+)(?::-(?<default>[^}]*))?\}",
            r"\{env:(?<prefixed>[A-Za-z0-9_]+)\}",
        ];
        Regex::new(&forms.join("|")).expect("the forms are valid")
    });
    if !text.contains(['$', '{']) {
        return text.to_owned();
    }
    let value = |found: &Captures| {
        let name = found
            .name("bare")
            .or(found.name("braced"))
            .or(found.name("prefixed"));
        let name = name.map_or("", |name| name.as_str());
        let fallback = found
            .name("default")
            .map_or(&found[0], |default| default.as_str());
        std::env::var(name).unwrap_or_else(|_| fallback.to_owned())
    };
    VARIABLE.replace_all(text, value).into_owned()
}

/// Returns a string, or the strings of a list, with their variables filled in.
fn words(value: &Value) -> Vec<String> {
    let list = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    list.iter().filter_map(Value::as_str).map(expand).collect()
}

/// Returns the fields of an object as texts, with their variables filled in.
fn pairs(fields: &Value) -> impl Iterator<Item = (String, String)> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), expand);
    fields
        .as_object()
        .into_iter()
        .flatten()
        .map(move |(name, value)| (name.clone(), text(value)))
}

/// Returns the first of a field's spellings that the entry has, at its top or in its `transport`.
fn field<'a>(given: &'a Value, spellings: &[&str]) -> &'a Value {
    let mut places = spellings
        .iter()
        .flat_map(|name| [&given[name], &given["transport"][name]]);
    places
        .find(|value| !value.is_null())
        .unwrap_or(&Value::Null)
}

/// Writes pairs as ACP lists its headers and variables.
fn as_acp_list(pairs: impl IntoIterator<Item = (String, String)>) -> Value {
    pairs
        .into_iter()
        .map(|(name, value)| json!({ "name": name, "value": value }))
        .collect()
}

/// Reads the entry `name` of an agent's list of servers.
pub fn read(name: &str, given: &Value) -> Found {
    let program = field(given, &["command", "cmd"]);
    let mut command = words(program);
    command.extend(words(field(given, &["args"])));
    let url = words(field(given, &["httpUrl", "url", "uri"])).pop();

    let has_command = !program.is_null() && !command.is_empty();
    if url.is_none() && !has_command {
        return Found::BuiltIn;
    }
    if given["enabled"] == false || given["disabled"] == true {
        return Found::Disabled;
    }
    if field(given, &["type"]) == "sse" {
        return Found::Unusable("only stdio and streamable HTTP are bridged");
    }

    let entry = if let Some(url) = url {
        let headers = as_acp_list(headers(given));
        json!({ "type": "http", "name": name, "url": url, "headers": headers })
    } else {
        let env = as_acp_list(pairs(field(given, &["env", "environment", "envs"])));
        json!({ "name": name, "command": command.remove(0), "args": command, "env": env })
    };
    Found::Server(Box::new(Server {
        entry,
        cwd: given["cwd"].as_str().map(|cwd| expand(cwd).into()),
        tools: tool_filter(given),
    }))
}

/// Returns a server's headers, with those that it takes from the runner's environment.
fn headers(given: &Value) -> Vec<(String, String)> {
    let mut headers: Vec<_> = pairs(field(given, &["headers", "http_headers"])).collect();
    for (header, variable) in pairs(&given["env_http_headers"]) {
        if let Ok(value) = std::env::var(variable) {
            headers.push((header, value));
        }
    }
    if let Some(variable) = given["bearer_token_env_var"].as_str()
        && let Ok(token) = std::env::var(variable)
    {
        headers.push(("Authorization".into(), format!("Bearer {token}")));
    }
    headers
}

fn tool_filter(given: &Value) -> ToolFilter {
    let included = field(given, &["includeTools", "enabled_tools", "tools"]);
    let available = words(&given["available_tools"]);
    let only = if included.is_array() {
        Some(words(included))
    } else if available.is_empty() {
        // In this spelling alone, an empty list means all.
        None
    } else {
        Some(available)
    };
    ToolFilter {
        only: only.filter(|only| only.iter().all(|tool| tool != "*")),
        except: words(field(given, &["excludeTools", "disabled_tools"])),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_agents_spelling_gives_the_same_server() {
        let spellings = [
            json!({ "command": "tool", "args": ["${ABSENT_1:-a}"], "env": { "N": "1" } }),
            json!({
                "type": "stdio",
                "cmd": "tool",
                "args": ["a"],
                "envs": { "N": 1 },
                "enabled": true,
            }),
            json!({ "type": "local", "command": ["tool", "a"], "environment": { "N": "1" } }),
            json!({ "transport": { "command": "tool", "args": ["a"], "env": { "N": "1" } } }),
        ];
        for given in spellings {
            let Found::Server(server) = read("s", &given) else {
                panic!("{given}")
            };
            let env = [json!({ "name": "N", "value": "1" })];
            assert_eq!(
                server.entry,
                json!({ "name": "s", "command": "tool", "args": ["a"], "env": env })
            );
        }
        assert!(matches!(
            read("s", &json!({ "type": "builtin" })),
            Found::BuiltIn
        ));
        assert!(matches!(
            read("s", &json!({ "url": "u", "enabled": false })),
            Found::Disabled
        ));
        assert!(matches!(
            read("s", &json!({ "url": "u", "type": "sse" })),
            Found::Unusable(_)
        ));
    }
}
