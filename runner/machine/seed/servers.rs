//! The MCP servers in an agent's own settings. Agents spell the same few fields in many ways.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::network::mcp::ToolFilter;

pub struct Server {
    /// As an editor would ask for it.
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
        Regex::new(r"\$([A-Za-z0-9_]+)|\$\{([A-Za-z0-9_]+)(?::-([^}]*))?\}|\{env:([A-Za-z0-9_]+)\}")
            .expect("it is valid")
    });
    if !text.contains(['$', '{']) {
        return text.to_owned();
    }
    let value = |found: &Captures| {
        let name = [1, 2, 4]
            .into_iter()
            .find_map(|group| found.get(group))
            .map_or("", |it| it.as_str());
        std::env::var(name)
            .unwrap_or_else(|_| found.get(3).map_or(&found[0], |it| it.as_str()).to_owned())
    };
    VARIABLE.replace_all(text, value).into_owned()
}

fn words(value: &Value) -> Vec<String> {
    let list = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    list.iter().filter_map(Value::as_str).map(expand).collect()
}

fn pairs(fields: &Value) -> impl Iterator<Item = (String, String)> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), expand);
    fields
        .as_object()
        .into_iter()
        .flatten()
        .map(move |(name, value)| (name.clone(), text(value)))
}

pub fn read(name: &str, given: &Value) -> Found {
    let field = |names: &[&str]| {
        let found = names
            .iter()
            .flat_map(|name| [&given[name], &given["transport"][name]])
            .find(|it| !it.is_null());
        found.unwrap_or(&Value::Null)
    };
    let listed = |pairs: Vec<(String, String)>| {
        pairs
            .into_iter()
            .map(|(name, value)| json!({ "name": name, "value": value }))
            .collect::<Value>()
    };
    let mut command = [words(field(&["command", "cmd"])), words(field(&["args"]))].concat();
    let entry = match words(field(&["httpUrl", "url", "uri"])).pop() {
        None if field(&["command", "cmd"]).is_null() || command.is_empty() => {
            return Found::BuiltIn;
        }
        _ if given["enabled"] == false || given["disabled"] == true => return Found::Disabled,
        _ if field(&["type"]) == "sse" => {
            return Found::Unusable("only stdio and streamable HTTP are bridged");
        }
        Some(url) => {
            let from_env =
                |(header, variable)| Some((header, std::env::var::<String>(variable).ok()?));
            let bearer = given["bearer_token_env_var"]
                .as_str()
                .and_then(|it| std::env::var(it).ok());
            let headers = pairs(field(&["headers", "http_headers"]))
                .chain(pairs(&given["env_http_headers"]).filter_map(from_env))
                .chain(bearer.map(|token| ("Authorization".into(), format!("Bearer {token}"))));
            json!({
                "type": "http",
                "name": name,
                "url": url,
                "headers": listed(headers.collect()),
            })
        }
        None => {
            let env = listed(pairs(field(&["env", "environment", "envs"])).collect());
            json!({ "name": name, "command": command.remove(0), "args": command, "env": env })
        }
    };
    // In the last spelling alone, an empty list means all.
    let listed_tools = field(&["includeTools", "enabled_tools", "tools"]);
    let only = listed_tools.is_array().then(|| words(listed_tools));
    let only = only.or_else(|| Some(words(&given["available_tools"])).filter(|it| !it.is_empty()));
    let tools = ToolFilter {
        only: only.filter(|only| only.iter().all(|it| it != "*")),
        except: words(field(&["excludeTools", "disabled_tools"])),
    };
    Found::Server(
        Server {
            entry,
            cwd: given["cwd"].as_str().map(|it| expand(it).into()),
            tools,
        }
        .into(),
    )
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
