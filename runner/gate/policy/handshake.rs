//! What each side is told of the other in `initialize`.

use serde_json::{Map, Value, json};

use crate::base::digest;
use crate::config::record::Agent;

/// The word after which nothing on the command line of `up` is a flag.
pub const LOGIN_WORD: &str = "login";
const TERMINAL_AUTH: &str = "terminal-auth";

/// The editor's `initialize` as the agent gets it: ACP v1, with no terminals, and the editor's
/// files only `with_files`.
pub fn for_agent(offered: &Value, with_files: bool) -> Value {
    let mut params = offered.as_object().cloned().unwrap_or_default();
    // v2 has other names for these, and some agents refuse or switch on seeing them.
    for (v2, v1) in [
        ("capabilities", "clientCapabilities"),
        ("info", "clientInfo"),
    ] {
        if let Some(value) = params.shift_remove(v2) {
            params.entry(v1).or_insert(value);
        }
    }
    params.insert("protocolVersion".into(), 1.into());
    let capabilities = object_at(&mut params, "clientCapabilities");
    let has = |name| with_files && capabilities.get("fs").is_some_and(|fs| fs[name] == true);
    let fs = json!({ "readTextFile": has("readTextFile"), "writeTextFile": has("writeTextFile") });
    capabilities.insert("fs".into(), fs);
    capabilities.insert("terminal".into(), false.into());
    if let Some(terminal) = capabilities
        .get_mut("auth")
        .and_then(|auth| auth.get_mut("terminal"))
    {
        *terminal = (terminal.is_object() || *terminal == true).into();
    }
    params.into()
}

/// The agent's answer as the editor gets it. `init_request` is what the agent was sent.
pub fn for_editor(answer: &Value, init_request: &Value, agent: &Agent) -> Value {
    let mut result = answer.clone();
    strip_commands(&mut result);
    let mut result = result.as_object().cloned().unwrap_or_default();
    result.insert("protocolVersion".into(), 1.into());

    // The runner bridges these itself, whatever the agent can do.
    let mcp = object_at(
        object_at(&mut result, "agentCapabilities"),
        "mcpCapabilities",
    );
    mcp.shift_remove("acp");
    mcp.extend([("http".into(), true.into()), ("sse".into(), false.into())]);

    let given = answer["authMethods"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|method| method["id"].is_string())
        .filter(|method| {
            !agent
                .row
                .login
                .replaces
                .iter()
                .any(|id| method["id"] == **id)
        });
    let mut methods: Vec<_> = given
        .map(|method| {
            if names_command(method) {
                through_runner(method, init_request, agent)
            } else {
                harmless(method)
            }
        })
        .collect();
    let capabilities = &init_request["clientCapabilities"];
    let has_terminal =
        capabilities["auth"]["terminal"] == true || capabilities["_meta"][TERMINAL_AUTH] == true;
    // The agent's other methods would open a browser, which its machine does not have.
    if has_terminal
        && !agent.row.login.command.is_empty()
        && methods.iter().all(|method| method["type"] != "terminal")
    {
        methods.push(through_runner(
            &json!({ "id": "acp-runner-login", "name": "Sign in from a terminal" }),
            init_request,
            agent,
        ));
    }
    result.insert("authMethods".into(), methods.into());
    result.into()
}

/// How `acp-runner login` is told which method is meant, in a form that no agent chooses.
pub fn method_handle(id: &str) -> String {
    digest::short([id])
}

pub fn names_command(method: &Value) -> bool {
    let names = |object: &Value| {
        object["type"]
            .as_str()
            .is_some_and(|kind| kind.eq_ignore_ascii_case("terminal"))
            || object.as_object().is_some_and(|fields| {
                fields.keys().any(|name| {
                    ["command", "args", "env", TERMINAL_AUTH]
                        .contains(&name.to_lowercase().as_str())
                })
            })
    };
    names(method) || names(&method["_meta"])
}

/// Keeps only a method's words, since other fields could name a program in some client's dialect.
fn words(method: &Value) -> Map<String, Value> {
    ["id", "name", "description"]
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), method[name].as_str()?.into())))
        .collect()
}

fn harmless(method: &Value) -> Value {
    let mut kept = words(method);
    let mut meta = method["_meta"].clone();
    if meta.is_object() && !mentions_command(&meta) {
        strip_commands(&mut meta);
        kept.insert("_meta".into(), meta);
    }
    kept.into()
}

fn mentions_command(value: &Value) -> bool {
    match value {
        Value::Object(fields) => names_command(value) || fields.values().any(mentions_command),
        Value::Array(items) => items.iter().any(mentions_command),
        _ => false,
    }
}

fn through_runner(method: &Value, init_request: &Value, agent: &Agent) -> Value {
    let handle = method_handle(method["id"].as_str().unwrap_or_default());
    let mut replaced = words(method);
    // The editor appends these to the command that it was configured with: `acp-runner up AGENT`.
    replaced.extend([
        ("type".into(), "terminal".into()),
        ("args".into(), json!([LOGIN_WORD, handle])),
        ("env".into(), json!({})),
    ]);
    if init_request["clientCapabilities"]["_meta"][TERMINAL_AUTH] == true {
        let runner = std::env::current_exe().map_or_else(
            |_| "acp-runner".into(),
            |path| path.to_string_lossy().into_owned(),
        );
        let command = json!({
            "label": format!("acp-runner login {}", agent.id),
            "command": runner,
            "args": [LOGIN_WORD, agent.id, "--method", handle],
            "env": {},
        });
        replaced.insert("_meta".into(), json!({ TERMINAL_AUTH: command }));
    }
    replaced.into()
}

/// Takes sign-in methods out of a message, wherever they stand.
pub fn strip_commands(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| {
                !["authMethods", TERMINAL_AUTH]
                    .iter()
                    .any(|known| crate::gate::jsonrpc::is_alias(name, known))
            });
            fields.values_mut().for_each(strip_commands);
        }
        Value::Array(items) => items.iter_mut().for_each(strip_commands),
        _ => {}
    }
}

fn object_at<'a>(parent: &'a mut Map<String, Value>, name: &str) -> &'a mut Map<String, Value> {
    let value = parent.entry(name).or_insert(Value::Null);
    if !value.is_object() {
        *value = json!({});
    }
    value.as_object_mut().expect("it was just made an object")
}
