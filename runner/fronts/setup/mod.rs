//! Entries for editors' settings that start agents through the runner.

mod scripts;
mod settings;

use std::path::PathBuf;

use clap::ValueEnum;
use scripts::Entry;
use serde_json::{Map, Value, json};

pub use settings::{Settings, Written, write};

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
    /// With CodeCompanion
    #[value(alias = "nvim")]
    Neovim,
    /// With agent-shell
    Emacs,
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

    /// What its settings must hold to offer these agents.
    pub fn settings(self, home: &Home, agents: &[String], port: u16) -> Result<Settings> {
        if self == Self::Vscode {
            let address = format!("ws://127.0.0.1:{port}");
            let token = crate::fronts::ahp::token(home)?;
            let host = json!({
                "name": "acp-runner",
                "address": address,
                "connectionToken": token.expose(),
            });
            let wanted =
                json!({ "chat.remoteAgentHostsEnabled": true, "chat.remoteAgentHosts": [host] });
            return Ok(Settings::Json(wanted));
        }
        let runner = std::env::current_exe().context(|| "cannot find acp-runner's own path")?;
        let runner = runner
            .to_str()
            .ok_or_else(|| Failure::new("our own path is not UTF-8"))?;
        let entry = |agent: &String| {
            let engine = EngineKind::chosen().and_then(|engine| engine.to_possible_value());
            let engine = engine
                .iter()
                .flat_map(|engine| ["--engine", engine.get_name()]);
            Entry {
                agent: agent.clone(),
                command: [runner, "up", agent]
                    .into_iter()
                    .chain(engine)
                    .map(str::to_owned)
                    .collect(),
                variables: carried(home),
            }
        };
        let entries: Vec<_> = agents.iter().map(entry).collect();
        Ok(match self {
            Self::Neovim => Settings::Script(scripts::for_neovim(&entries)),
            Self::Emacs => Settings::Script(scripts::for_emacs(&entries)),
            _ => Settings::Json(json!({ "agent_servers": self.servers(entries) })),
        })
    }

    fn servers(self, entries: Vec<Entry>) -> Map<String, Value> {
        let server = |entry: Entry| {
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

fn carried(home: &Home) -> Vec<(String, String)> {
    let own_home = home
        .is_custom
        .then(|| home.data.to_string_lossy().into_owned());
    let inherited = CARRIED.map(|name| (name, std::env::var(name).ok()));
    let all = [("ACP_RUNNER_HOME", own_home)].into_iter().chain(inherited);
    all.filter_map(|(name, value)| {
        Some((name.to_owned(), value.filter(|value| !value.is_empty())?))
    })
    .collect()
}
