//! Finds the command behind a sign-in method. The gate never lets an editor see it.

use std::time::Duration;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use crate::base::failure::{Context, Failure, Result};
use crate::base::task;
use crate::config::record::Agent;
use crate::gate::{method_handle, names_command};
use crate::link::Spawn;
use crate::machine::Machine;

/// The method that the gate adds for a row's own login command.
const ROW_METHOD: &str = "acp-runner-login";
const TERMINAL_AUTH: &str = "terminal-auth";
const ANSWER_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_LINE_BYTES: usize = 16 << 20;

/// Returns the command of the sign-in method that `handle` stands for, or of the first that the
/// agent has.
pub async fn command(machine: &Machine, agent: &Agent, handle: Option<&str>) -> Result<Spawn> {
    let login = &agent.row.login;
    let is_meant = |id: &str| handle.is_none_or(|handle| handle == method_handle(id));
    let (argv, env) = if is_meant(ROW_METHOD) && !login.command.is_empty() {
        (login.command.clone(), Vec::new())
    } else {
        let methods = offered(machine, agent).await?;
        let found = methods
            .iter()
            .find(|method| names_command(method) && method["id"].as_str().is_some_and(is_meant));
        let found = found.ok_or_else(|| not_offered(agent, handle))?;
        let mut own = vec![agent.command.clone()];
        own.extend_from_slice(&agent.args);
        invocation(found, own)
    };
    let mut command = machine.command(argv);
    for (name, value) in &login.env {
        command.env.push(format!("{name}={value}"));
    }
    command.env.extend(env);
    Ok(command)
}

fn not_offered(agent: &Agent, handle: Option<&str>) -> Failure {
    let id = &agent.id;
    if handle.is_some() {
        let hint = format!("restart the editor's agent, or run `acp-runner login {id}`");
        return Failure::new(format!("{id} does not offer this sign-in method")).with_hint(hint);
    }
    let hint = agent
        .key_hint()
        .unwrap_or_else(|| format!("`acp-runner shell {id}` opens its machine"));
    Failure::new(format!("{id} has no sign-in that runs on a terminal")).with_hint(hint)
}

/// Starts the agent, and returns the `authMethods` that it offers to a client with a terminal.
async fn offered(machine: &Machine, agent: &Agent) -> Result<Vec<Value>> {
    let (mut process, _) = machine.spawn_agent().await?;
    let _stderr =
        task::spawn(
            async move { tokio::io::copy(&mut process.stderr, &mut tokio::io::sink()).await },
        );
    let capabilities = json!({ "auth": { "terminal": true }, "_meta": { TERMINAL_AUTH: true } });
    let params = json!({ "protocolVersion": 1, "clientCapabilities": capabilities });
    let init_request =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params });

    let ask = async {
        process
            .stdio
            .write_all(format!("{init_request}\n").as_bytes())
            .await?;
        let codec =
            AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES);
        let mut lines = FramedRead::new(process.stdio, codec);
        while let Some(line) = lines.next().await {
            let line = line.map_err(std::io::Error::other)?;
            let message: Value = serde_json::from_slice(&line).unwrap_or_default();
            let is_answer = message["id"] == 1 && message.get("method").is_none();
            if is_answer {
                lines.get_mut().shutdown().await?;
                let methods = message["result"]["authMethods"].as_array();
                return Ok(methods.cloned().unwrap_or_default());
            }
        }
        let status = process.exit.wait().await?;
        Err(std::io::Error::other(format!("it {status}")))
    };
    let methods = async { tokio::time::timeout(ANSWER_TIMEOUT, ask).await? }.await;
    methods.context(|| format!("{} did not say how to sign in", agent.id))
}

/// Returns the arguments and `NAME=value` entries of a method. ACP's own form adds to the agent's
/// command line, `own`; the older ones may name a program instead.
fn invocation(method: &Value, own: Vec<String>) -> (Vec<String>, Vec<String>) {
    let forms = [&method["_meta"][TERMINAL_AUTH], method, &method["_meta"]];
    let with = |field: &str| forms.into_iter().find(|form| !form[field].is_null());
    let form = with("command").or(with("args")).unwrap_or(method);

    let mut argv = match form["command"].as_str() {
        Some(program) => vec![program.to_owned()],
        None => own,
    };
    let args = form["args"].as_array().into_iter().flatten();
    argv.extend(args.filter_map(Value::as_str).map(str::to_owned));

    let entry = |name: &str, value: &Value| Some(format!("{name}={}", value.as_str()?));
    let env = match &form["env"] {
        Value::Object(map) => map
            .iter()
            .filter_map(|(name, value)| entry(name, value))
            .collect(),
        Value::Array(list) => list
            .iter()
            .filter_map(|item| entry(item["name"].as_str()?, &item["value"]))
            .collect(),
        _ => Vec::new(),
    };
    (argv, env)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_method_gives_its_command() {
        let of = |method: Value| {
            let (argv, env) = invocation(&method, vec!["agent".into(), "acp".into()]);
            [env, argv].concat().join(" ")
        };
        assert_eq!(of(json!({ "type": "terminal" })), "agent acp");
        assert_eq!(
            of(json!({ "args": ["in"], "env": { "A": "1" } })),
            "A=1 agent acp in"
        );
        assert_eq!(
            of(json!({ "env": [{ "name": "A", "value": "1" }] })),
            "A=1 agent acp"
        );
        assert_eq!(
            of(json!({ "_meta": { "type": "terminal", "args": ["in"] } })),
            "agent acp in"
        );
        let older = json!({ TERMINAL_AUTH: { "command": "other", "args": ["login"] } });
        assert_eq!(of(json!({ "args": ["in"], "_meta": older })), "other login");
    }
}
