//! Entries for editors' settings that start agents through the runner.

mod settings;

use std::path::PathBuf;

use serde_json::{Map, Value, json};

pub use settings::{Written, write};

use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::config::record::EngineKind;

/// An editor started from the desktop lacks the shell's variables. These say where the runner's
/// files, its engine, and the helpers for credentials are.
const CARRIED: [&str; 11] = [
    "ACP_RUNNER_VAULT",
    "DOCKER_CERT_PATH",
    "DOCKER_CONFIG",
    "DOCKER_CONTEXT",
    "DOCKER_HOST",
    "DOCKER_TLS_VERIFY",
    "KUBECONFIG",
    "PATH",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Editor {
    Zed,
    Jetbrains,
    Vscode,
}

impl Editor {
    pub fn settings_file(self, home: &Home) -> PathBuf {
        let config = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
        let config = config.filter(|path| cfg!(target_os = "linux") && path.is_absolute());
        let config = config.unwrap_or_else(|| home.user.join(".config"));
        match self {
            Self::Zed => config.join("zed/settings.json"),
            Self::Jetbrains => home.user.join(".jetbrains/acp.json"),
            Self::Vscode if cfg!(target_os = "macos") => home
                .user
                .join("Library/Application Support/Code/User/settings.json"),
            Self::Vscode => config.join("Code/User/settings.json"),
        }
    }

    /// What its settings must hold to offer these agents.
    pub fn settings(self, home: &Home, agents: &[String], port: u16) -> Result<Value> {
        if self == Self::Vscode {
            let (address, token) = (
                format!("ws://127.0.0.1:{port}"),
                crate::fronts::ahp::token(home)?,
            );
            let host = json!({
                "name": "acp-runner",
                "address": address,
                "connectionToken": token.expose(),
            });
            return Ok(
                json!({ "chat.remoteAgentHostsEnabled": true, "chat.remoteAgentHosts": [host] }),
            );
        }
        let runner = std::env::current_exe().context(|| "cannot find acp-runner's own path")?;
        let runner = runner
            .to_str()
            .ok_or_else(|| Failure::new("our own path is not UTF-8"))?;
        let mut servers = Map::new();
        for id in agents {
            let mut entry = if self == Self::Zed {
                json!({ "type": "custom" })
            } else {
                json!({})
            };
            entry["command"] = runner.into();
            entry["args"] = EngineKind::chosen().map_or(json!(["up", id]), |engine| {
                json!(["up", id, "--engine", engine])
            });
            entry["env"] = carried(home).into();
            // The name is not the bare id, which an editor may keep for its own copy of the agent.
            servers.insert(format!("{id} (acp-runner)"), entry);
        }
        Ok(json!({ "agent_servers": servers }))
    }
}

fn carried(home: &Home) -> Map<String, Value> {
    let mut variables = Map::new();
    if home.is_custom {
        variables.insert("ACP_RUNNER_HOME".into(), home.data.to_string_lossy().into());
    }
    for name in CARRIED {
        if let Some(value) = std::env::var(name).ok().filter(|value| !value.is_empty()) {
            variables.insert(name.into(), value.into());
        }
    }
    variables
}
