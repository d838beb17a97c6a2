//! Entries for editors' settings that start agents through the runner.

mod scripts;
mod settings;

use std::path::PathBuf;

use clap::ValueEnum;
use scripts::AgentCommand;
use serde_json::{Map, Value, json};

pub use settings::{Settings, Written, write};

use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::config::record::EngineKind;

/// The variables that say where the runner's files, its engine, and the helpers for credentials
/// are. An editor that is started from the desktop lacks the shell's.
const INHERITED_VARIABLES: [&str; 11] = [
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

/// An editor whose settings the runner can write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Editor {
    Zed,
    Jetbrains,
    Vscode,
    /// With CodeCompanion
    #[value(alias = "nvim")]
    Neovim,
    /// With agent-shell
    Emacs,
}

impl Editor {
    /// Returns the path of the file that `setup` writes for this editor.
    pub fn settings_file(self, home: &Home) -> PathBuf {
        let config = match std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from) {
            Some(path) if cfg!(target_os = "linux") && path.is_absolute() => path,
            _ => home.user.join(".config"),
        };
        match self {
            Self::Zed => config.join("zed/settings.json"),
            Self::Jetbrains => home.user.join(".jetbrains/acp.json"),
            Self::Vscode if cfg!(target_os = "macos") => home
                .user
                .join("Library/Application Support/Code/User/settings.json"),
            Self::Vscode => config.join("Code/User/settings.json"),
            Self::Neovim => config.join("nvim/lua/acp-runner.lua"),
            Self::Emacs if config.join("emacs").is_dir() => config.join("emacs/acp-runner.el"),
            Self::Emacs => home.user.join(".emacs.d/acp-runner.el"),
        }
    }

    /// Returns what the person has left to do once the file is written.
    pub fn next_step(self, home: &Home, agent: &str) -> Option<String> {
        match self {
            Self::Zed | Self::Jetbrains => None,
            Self::Vscode => {
                Some("VS Code connects while `acp-runner serve --folder DIR` runs".into())
            }
            Self::Neovim => Some(format!(
                "give CodeCompanion's setup `adapters = {{ acp = require(\"acp-runner\") }}`, and \
                 run `:CodeCompanionChat adapter={agent}_acp_runner`"
            )),
            Self::Emacs => Some(format!(
                "add `(load {})` to your init file, and run `M-x acp-runner-{agent}`",
                json!(self.settings_file(home))
            )),
        }
    }

    /// Returns what its settings must hold to offer these agents.
    pub fn settings(self, home: &Home, agents: &[String], port: u16) -> Result<Settings> {
        if self == Self::Vscode {
            return vscode_settings(home, port);
        }
        let runner = std::env::current_exe().context(|| "cannot find acp-runner's own path")?;
        let runner = runner
            .to_str()
            .ok_or_else(|| Failure::new("our own path is not UTF-8"))?;
        let entry = |agent: &String| AgentCommand {
            agent: agent.clone(),
            command: up_command(runner, agent),
            variables: variables_for_editor(home),
        };
        let entries: Vec<_> = agents.iter().map(entry).collect();
        Ok(match self {
            Self::Neovim => Settings::Script(scripts::for_neovim(&entries)),
            Self::Emacs => Settings::Script(scripts::for_emacs(&entries)),
            _ => Settings::Json(json!({ "agent_servers": self.servers(entries) })),
        })
    }

    /// Returns the `agent_servers` of Zed or of JetBrains.
    fn servers(self, entries: Vec<AgentCommand>) -> Map<String, Value> {
        let server = |entry: AgentCommand| {
            let mut server = if self == Self::Zed {
                json!({ "type": "custom" })
            } else {
                json!({})
            };
            server["command"] = json!(entry.command[0]);
            server["args"] = json!(entry.command[1..]);
            server["env"] = entry.variables.into_iter().collect();
            // The name is not the bare id, which an editor may keep for its own copy of the agent.
            (format!("{} (acp-runner)", entry.agent), server)
        };
        entries.into_iter().map(server).collect()
    }
}

/// Returns the settings by which VS Code connects to `serve` at this port.
fn vscode_settings(home: &Home, port: u16) -> Result<Settings> {
    let address = format!("ws://127.0.0.1:{port}");
    let token = crate::fronts::ahp::token(home)?;
    let host = json!({
        "name": "acp-runner",
        "address": address,
        "connectionToken": token.expose(),
    });
    let wanted = json!({ "chat.remoteAgentHostsEnabled": true, "chat.remoteAgentHosts": [host] });
    Ok(Settings::Json(wanted))
}

/// Returns the command line that starts an agent, on the engine that was chosen if one was.
fn up_command(runner: &str, agent: &str) -> Vec<String> {
    let mut command = vec![runner.to_owned(), "up".to_owned(), agent.to_owned()];
    if let Some(engine) = EngineKind::chosen().and_then(|engine| engine.to_possible_value()) {
        command.push("--engine".to_owned());
        command.push(engine.get_name().to_owned());
    }
    command
}

/// Returns the variables that an editor has to give the runner. None of them is empty.
fn variables_for_editor(home: &Home) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    if home.is_custom {
        let path = home.data.to_string_lossy().into_owned();
        variables.push(("ACP_RUNNER_HOME".to_owned(), path));
    }
    for name in INHERITED_VARIABLES {
        if let Ok(value) = std::env::var(name) {
            variables.push((name.to_owned(), value));
        }
    }
    variables.retain(|(_, value)| !value.is_empty());
    variables
}
