//! Decides which MCP servers a session gets, and starts them on the host.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Machine, requests};
use crate::base::failure::Result;
use crate::base::secret::Secret;
use crate::base::task;
use crate::config::record::{Environment, McpServer, ToolsChanged, holds_secret};
use crate::network::Network;
use crate::network::mcp::{HostTools, Offer, Transport, Upstream};

/// The name of the runner's own MCP server.
const HOST: &str = "host";

/// An entry of ACP's `mcpServers`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RequestedServer {
    name: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<Vec<Pair>>,
    url: Option<String>,
    headers: Option<Vec<Pair>>,
}

/// A variable or a header of a requested server.
#[derive(Deserialize)]
struct Pair {
    name: String,
    value: String,
}

/// Starts a session's servers, and returns each with the name that the agent sees.
pub async fn offers(machine: &Machine, requested: &[Value]) -> Result<Vec<(String, Offer)>> {
    let agent = &machine.launcher.agent;
    let notifies = agent.tools_changed == ToolsChanged::Notify;
    // In an untrusted folder, `npx` or `python -m` would run that folder's code on the host.
    let cwd = match machine.folders.list.first() {
        Some(folder) if machine.folders.trusted => PathBuf::from(&folder.spelled),
        _ => PathBuf::from("/"),
    };

    let mut offers = Vec::new();
    if agent.host_tools {
        let tools = host_tools(machine, requested, &cwd).await?;
        offers.push((HOST.to_owned(), Offer::host(tools, notifies)));
    }

    for entry in requested {
        if !entry["clientTools"].is_null() {
            continue;
        }
        let name = entry["name"].as_str().unwrap_or_default();
        let transport = transport_of(entry, cwd.clone());
        if !is_admitted(machine, name) {
            tracing::info!("MCP server {name} is left out, since the folder is not trusted");
        } else if let Some(transport) = transport {
            let mut shown = name.to_owned();
            while is_taken(&offers, &shown) {
                shown += "-editor";
            }
            let offer = Offer::relay(Upstream::start(name, transport), notifies);
            offers.push((shown, offer));
        } else {
            tracing::warn!(
                "MCP server {name} is left out: only stdio and streamable HTTP servers are bridged"
            );
        }
    }

    for server in &machine.own_servers {
        let name = server.entry["name"].as_str().unwrap_or_default();
        let cwd = match &server.cwd {
            Some(given) => match given.strip_prefix("~") {
                Ok(below) => machine.launcher.home().user.join(below),
                Err(_) => cwd.join(given),
            },
            None => cwd.clone(),
        };
        // The editor's own server of the same name takes its place.
        if let Some(transport) = transport_of(&server.entry, cwd)
            && !is_taken(&offers, name)
        {
            let offer = Offer::relay(Upstream::start(name, transport), notifies);
            offers.push((name.to_owned(), offer.with_filter(server.tools.clone())));
        }
    }
    Ok(offers)
}

fn is_taken(offers: &[(String, Offer)], name: &str) -> bool {
    offers.iter().any(|(taken, _)| taken == name)
}

/// Returns whether the server of this name may serve the machine's folder.
fn is_admitted(machine: &Machine, name: &str) -> bool {
    let allowed = &machine.launcher.agent.mcp_allow;
    machine.folders.trusted || allowed.iter().any(|allowed| allowed == name)
}

/// Gathers what the server `host` offers, and starts the servers of `config.json` in `cwd`.
async fn host_tools(machine: &Machine, requested: &[Value], cwd: &Path) -> Result<HostTools> {
    let agent = &machine.launcher.agent;
    // No server starts until the settings of all have been read.
    let mut transports = Vec::new();
    for (name, server) in &agent.mcp_servers {
        if is_admitted(machine, name) {
            let transport = configured(machine, server.clone(), cwd.to_owned()).await?;
            transports.push((name, transport, server.tools.clone()));
        }
    }
    let servers = transports
        .into_iter()
        .map(|(name, transport, only)| (Upstream::start(name, transport), only))
        .collect();
    let allowed = if machine.folders.trusted {
        None
    } else {
        Some(agent.mcp_allow.clone())
    };
    let client_tools = requested
        .iter()
        .find_map(|entry| machine.launcher.client_tools.named_by(entry))
        .map(|client_tools| (client_tools, allowed));
    Ok(HostTools {
        machine_info: describe(machine),
        requests: requests::of(machine),
        servers,
        client_tools,
    })
}

/// Returns the way to the server of an entry of `mcpServers`, if it is one that can be bridged.
fn transport_of(entry: &Value, cwd: PathBuf) -> Option<Transport> {
    let server = RequestedServer::deserialize(entry).ok()?;
    if server.name.is_empty() {
        return None;
    }
    match server.kind.as_deref() {
        None | Some("stdio") => Some(Transport::Stdio {
            command: server.command?,
            args: server.args.unwrap_or_default(),
            env: note_secrets(server.env).collect(),
            cwd,
        }),
        Some("http") => Some(Transport::Http {
            url: server.url?,
            headers: note_secrets(server.headers).collect(),
        }),
        Some(_) => None,
    }
}

/// Returns the pairs as they are, and makes each secret among them known as one.
fn note_secrets(pairs: Option<Vec<Pair>>) -> impl Iterator<Item = (String, String)> {
    pairs.into_iter().flatten().map(|Pair { name, value }| {
        if holds_secret(&name, &value) {
            // Making a secret is what has its text masked from now on.
            drop(Secret::new(&value));
        }
        (name, value)
    })
}

/// Returns the way to a server of `config.json`, with its secrets fetched from the vault.
async fn configured(machine: &Machine, server: McpServer, cwd: PathBuf) -> Result<Transport> {
    let vault = machine.launcher.vault.clone();
    let home = machine.launcher.home().clone();
    task::blocking(move || {
        let fetch = |variables| {
            Environment::fetch(variables, &[], &vault).map(|values| {
                values
                    .iter()
                    .map(|(name, value)| (name.to_owned(), value.to_owned()))
                    .collect()
            })
        };
        Ok(match server.command {
            Some(command) => {
                let command = if command.contains('/') {
                    home.expand(&command).to_string_lossy().into()
                } else {
                    command
                };
                Transport::Stdio {
                    command,
                    args: server.args,
                    env: fetch(&server.env)?,
                    cwd,
                }
            }
            None => Transport::Http {
                url: server.url.unwrap_or_default(),
                headers: fetch(&server.headers)?,
            },
        })
    })
    .await
}

/// Returns the function that answers the `machine_info` tool.
fn describe(machine: &Machine) -> Box<dyn Fn() -> Value + Send + Sync> {
    let folders = &machine.folders;
    let egress = &machine.egress;
    let tools = machine.toolchains().map(Arc::downgrade).unwrap_or_default();
    let additional_folders: Vec<_> = folders
        .list
        .iter()
        .skip(1)
        .map(|folder| &folder.spelled)
        .collect();
    let allowed_hosts = if egress.broker.network == Network::None {
        &[][..]
    } else {
        &egress.allowed
    };
    let fixed = json!({
        "agent": machine.launcher.agent.id,
        "folder": folders.cwd(),
        "additionalFolders": additional_folders,
        "workspace": folders.workspace(),
        "trusted": folders.trusted,
        "mode": machine.launcher.options.mode,
        "network": egress.broker.network,
        "allowedHosts": allowed_hosts,
    });
    let docker = Arc::downgrade(&machine.services.docker);
    Box::new(move || {
        let mut all = fixed.clone();
        all["tools"] = tools.upgrade().map_or(json!([]), |tools| tools.describe());
        all["docker"] = docker.upgrade().is_some_and(|docker| docker.is_on()).into();
        all
    })
}
