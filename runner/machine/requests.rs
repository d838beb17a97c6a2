//! The tools of the MCP server `host` with which an agent asks the person for more.

use std::num::NonZeroU16;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::{Value, json};

use super::Machine;
use super::services::Ports;
use super::toolchains::Toolchains;
use crate::network::mcp::RequestTool;

const ENDED: &str = "the machine has ended";

/// Lists the tools with which this machine's agent can ask for more.
pub fn of(machine: &Machine) -> Vec<RequestTool> {
    let mut tools = Vec::new();
    if let Some(toolchains) = machine.toolchains() {
        tools.push(for_tool(toolchains));
    }
    tools.push(for_port(&machine.services.ports));
    tools
}

fn for_tool(toolchains: &Arc<Toolchains>) -> RequestTool {
    let toolchains = Arc::downgrade(toolchains);
    let version = json!({ "type": "string", "description": "Numbers only, as in 17 or 3.12" });
    RequestTool {
        name: "request_tool",
        about: "Asks the user to add a package of conda-forge to the sandbox, such as go or cmake \
            at a given version. For Debian's packages, run `sudo apt-get install` yourself.",
        schema: json!({
            "type": "object",
            "properties": { "name": { "type": "string" }, "version": version },
            "required": ["name"],
        }),
        make: Box::new(move |arguments| {
            let toolchains = toolchains.upgrade();
            let name = text_of(&arguments["name"]);
            let version = text_of(&arguments["version"]);
            let given: Vec<_> = name.into_iter().chain(version).collect();
            let asked = given.join("=");
            async move { toolchains.ok_or(ENDED)?.request(&asked).await }.boxed()
        }),
    }
}

fn for_port(ports: &Arc<Ports>) -> RequestTool {
    let ports = Arc::downgrade(ports);
    RequestTool {
        name: "request_port",
        about: "Asks the user to let the sandbox reach a service on their own computer, such as \
            their database. It is then at the same port of 127.0.0.1 in the sandbox.",
        schema: json!({
            "type": "object",
            "properties": { "port": { "type": "integer" } },
            "required": ["port"],
        }),
        make: Box::new(move |arguments| {
            let ports = ports.upgrade();
            let port = text_of(&arguments["port"])
                .unwrap_or_default()
                .parse::<NonZeroU16>();
            async move {
                let port = port.map_err(|_| "expected a port from 1 to 65535")?.get();
                let opened = ports.ok_or(ENDED)?.request(port).await;
                opened.map_err(|failure| failure.report())?;
                Ok(format!(
                    "127.0.0.1:{port} now reaches that port of the user's computer."
                ))
            }
            .boxed()
        }),
    }
}

/// Returns an argument as text, unless it is empty.
///
/// Models give a number as text, and a version as a number.
fn text_of(argument: &Value) -> Option<String> {
    match argument {
        Value::Number(number) => Some(number.to_string()),
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        _ => None,
    }
}
