//! Decides which MCP servers a session gets, and starts them on the host.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Machine, requests};
use crate::base::failure::Result;
use crate::base::secret::Secret;
use crate::base::task;
use crate::config::record::{Environment, McpServer, ToolsChanged};
use crate::network::Network;
use crate::network::mcp::{HostTools, Offer, Transport, Upstream};

const HOST: &str = "host";

/// An entry of ACP's `mcpServers`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Requested {
    name: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    command: Option<String>,
    args: Option<Vec<String>>,
    env: Option<Vec<Pair>>,
    url: Option<String>,
    headers: Option<Vec<Pair>>,
}

#[derive(Deserialize)]
struct Pair {
    name: String,
    value: String,
}

pub async fn offers(machine: &Machine, requested: &[Value]) -> Result<Vec<(String, Offer)>> {
    let agent = &machine.launcher.agent;
    let notifies = agent.tools_changed == ToolsChanged::Notify;
    // Started in an untrusted folder, `npx` or `python -m` would run that folder's code on the
    // host.
    let cwd = PathBuf::from(
        machine
            .folders
            .list
            .first()
            .filter(|_| machine.folders.trusted)
            .map_or("/", |folder| &folder.spelled),
    );

    let mut offers = Vec::new();
    if agent.host_tools {
        let tools = host_tools(machine, requested, &cwd).await?;
        offers.push((HOST.to_owned(), Offer::host(tools, notifies)));
    }
    for entry in requested
        .iter()
        .filter(|entry| entry["clientTools"].is_null())
    {
        let name = entry["name"].as_str().unwrap_or_default();
        match Requested::deserialize(entry)
            .ok()
            .and_then(|entry| entry.transport(cwd.clone()))
        {
            _ if !is_admitted(machine, name) => {
                tracing::info!("MCP server {name} is left out, since the folder is not trusted")
            }
            None => tracing::warn!(
                "MCP server {name} is left out: only stdio and streamable HTTP servers are bridged"
            ),
            Some(transport) => {
                let mut shown = name.to_owned();
                while offers.iter().any(|(taken, _)| *taken == shown) {
                    shown += "-editor";
                }
                offers.push((
                    shown,
                    Offer::relay(Upstream::start(name, transport), notifies),
                ));
            }
        }
    }
    // The editor's own server of the same name takes its place.
    for server in &machine.own_servers {
        let name = server.entry["name"].as_str().unwrap_or_default();
        let cwd = match server
            .cwd
            .as_deref()
            .map(|it| it.strip_prefix("~").map_err(|_| it))
        {
            Some(Ok(below)) => machine.launcher.home().user.join(below),
            Some(Err(given)) => cwd.join(given),
            None => cwd.clone(),
        };
        let transport = Requested::deserialize(&server.entry)
            .ok()
            .and_then(|it| it.transport(cwd));
        if let Some(transport) = transport.filter(|_| offers.iter().all(|(taken, _)| taken != name))
        {
            let offer = Offer::relay(Upstream::start(name, transport), notifies);
            offers.push((name.to_owned(), offer.with_only(server.tools.clone())));
        }
    }
    Ok(offers)
}

/// Says whether the server of this name may serve the machine's folder.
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
    let allowed = (!machine.folders.trusted).then(|| agent.mcp_allow.clone());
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

impl Requested {
    fn transport(self, cwd: PathBuf) -> Option<Transport> {
        let pairs = |pairs: Option<Vec<Pair>>| {
            let pairs = pairs
                .into_iter()
                .flatten()
                .map(|pair| (pair.name, pair.value));
            pairs
                .inspect(|(name, value)| {
                    drop(
                        crate::config::record::holds_secret(name, value)
                            .then(|| Secret::new(value)),
                    );
                })
                .collect()
        };
        match self.kind.as_deref() {
            _ if self.name.is_empty() => None,
            None | Some("stdio") => Some(Transport::Stdio {
                command: self.command?,
                args: self.args.unwrap_or_default(),
                env: pairs(self.env),
                cwd,
            }),
            Some("http") => Some(Transport::Http {
                url: self.url?,
                headers: pairs(self.headers),
            }),
            Some(_) => None,
        }
    }
}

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

/// The answer of the `machine_info` tool.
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
