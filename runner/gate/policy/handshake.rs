//! What each side is told of the other in `initialize`.

use serde_json::{Map, Value, json};

use crate::base::digest;
use crate::config::record::Agent;
use crate::gate::jsonrpc::is_alias;

/// The word after which nothing on the command line of `up` is a flag.
pub const LOGIN_WORD: &str = "login";
/// The key in `_meta` with which an editor offers, and a method asks, to run a command.
const TERMINAL_AUTH: &str = "terminal-auth";
/// The fields with which a sign-in method can name a program.
const COMMAND_FIELDS: [&str; 4] = ["command", "args", "env", TERMINAL_AUTH];
/// The fields of a sign-in method that are only shown.
const TEXT_FIELDS: [&str; 3] = ["id", "name", "description"];

/// Returns the editor's `initialize` as the agent gets it: ACP v1, with no terminals, and the
/// editor's files only `with_files`.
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

/// Returns the agent's answer as the editor gets it. `init_request` is what the agent was sent.
pub fn for_editor(answer: &Value, init_request: &Value, agent: &Agent) -> Value {
    let mut result = answer.clone();
    strip_commands(&mut result);
    let mut result = result.as_object().cloned().unwrap_or_default();
    result.insert("protocolVersion".into(), 1.into());

    // The runner bridges these itself, whatever the agent can do.
    let capabilities = object_at(&mut result, "agentCapabilities");
    let mcp = object_at(capabilities, "mcpCapabilities");
    mcp.shift_remove("acp");
    mcp.insert("http".into(), true.into());
    mcp.insert("sse".into(), false.into());

    let methods = auth_methods(answer, init_request, agent);
    result.insert("authMethods".into(), methods.into());
    result.into()
}

/// Returns the sign-in methods that the editor is offered. None names a program of the agent's.
fn auth_methods(answer: &Value, init_request: &Value, agent: &Agent) -> Vec<Value> {
    let login = &agent.row.login;
    let mut methods = Vec::new();
    for method in answer["authMethods"].as_array().into_iter().flatten() {
        let Some(id) = method["id"].as_str() else {
            continue;
        };
        if login.replaces.iter().any(|replaced| replaced == id) {
            continue;
        }
        if names_command(method) {
            methods.push(through_runner(method, init_request, agent));
        } else {
            methods.push(sanitised(method));
        }
    }

    let capabilities = &init_request["clientCapabilities"];
    let has_terminal =
        capabilities["auth"]["terminal"] == true || capabilities["_meta"][TERMINAL_AUTH] == true;
    let has_terminal_method = methods.iter().any(|method| method["type"] == "terminal");
    // The agent's other methods would open a browser, which its machine does not have.
    if has_terminal && !has_terminal_method && !login.command.is_empty() {
        let own = json!({ "id": "acp-runner-login", "name": "Sign in from a terminal" });
        methods.push(through_runner(&own, init_request, agent));
    }
    methods
}

/// Returns the word that tells `acp-runner login` which method is meant. No agent chooses its form.
pub fn method_handle(id: &str) -> String {
    digest::short([id])
}

/// Returns whether a sign-in method asks the editor to run a program, itself or in its `_meta`.
pub fn names_command(method: &Value) -> bool {
    has_command_field(method) || has_command_field(&method["_meta"])
}

fn has_command_field(value: &Value) -> bool {
    let Some(fields) = value.as_object() else {
        return false;
    };
    let kind = value["type"].as_str().unwrap_or_default();
    let is_command_field = |name: &String| COMMAND_FIELDS.contains(&name.to_lowercase().as_str());
    kind.eq_ignore_ascii_case("terminal") || fields.keys().any(is_command_field)
}

/// Returns only a method's text. Other fields could name a program in some client's dialect.
fn text_fields(method: &Value) -> Map<String, Value> {
    let mut kept = Map::new();
    for name in TEXT_FIELDS {
        if let Some(text) = method[name].as_str() {
            kept.insert(name.into(), text.into());
        }
    }
    kept
}

/// Returns a method's text, with its `_meta` if nothing in that names a program.
fn sanitised(method: &Value) -> Value {
    let mut kept = text_fields(method);
    let mut meta = method["_meta"].clone();
    if meta.is_object() && !mentions_command(&meta) {
        strip_commands(&mut meta);
        kept.insert("_meta".into(), meta);
    }
    kept.into()
}

/// Returns whether anything in `value`, at any depth, names a program.
fn mentions_command(value: &Value) -> bool {
    match value {
        Value::Object(fields) => names_command(value) || fields.values().any(mentions_command),
        Value::Array(items) => items.iter().any(mentions_command),
        _ => false,
    }
}

/// Returns a method that runs `acp-runner login` in place of the given one.
fn through_runner(method: &Value, init_request: &Value, agent: &Agent) -> Value {
    let handle = method_handle(method["id"].as_str().unwrap_or_default());
    let mut replaced = text_fields(method);
    // The editor appends these to the command that it was configured with: `acp-runner up AGENT`.
    replaced.insert("type".into(), "terminal".into());
    replaced.insert("args".into(), json!([LOGIN_WORD, handle]));
    replaced.insert("env".into(), json!({}));
    if init_request["clientCapabilities"]["_meta"][TERMINAL_AUTH] == true {
        let runner = match std::env::current_exe() {
            Ok(path) => path.to_string_lossy().into_owned(),
            Err(_) => "acp-runner".into(),
        };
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
            fields
                .retain(|name, _| !is_alias(name, "authMethods") && !is_alias(name, TERMINAL_AUTH));
            fields.values_mut().for_each(strip_commands);
        }
        Value::Array(items) => items.iter_mut().for_each(strip_commands),
        _ => {}
    }
}

/// Returns the object at `name`, which is made empty if it is missing or anything else.
fn object_at<'a>(parent: &'a mut Map<String, Value>, name: &str) -> &'a mut Map<String, Value> {
    let value = parent.entry(name).or_insert(Value::Null);
    if !value.is_object() {
        *value = json!({});
    }
    value.as_object_mut().expect("it was just made an object")
}
