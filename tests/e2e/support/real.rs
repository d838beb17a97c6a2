//! How to point the real agents at the scripted model, and what they call their tools.

use std::path::Path;

use serde_json::{Value, json};

use super::{Host, Model, Step};

/// A shipped agent, with what a test must know to drive it through the scripted [`Model`].
#[derive(Clone, Copy)]
pub struct RealAgent {
    pub id: &'static str,
    key_variable: &'static str,
    /// The variable that has the address of the model's API.
    url_variable: &'static str,
    env: &'static [(&'static str, &'static str)],
    shell_tool: &'static str,
    write_tool: &'static str,
    /// The argument of the write tool that takes the path.
    path_argument: &'static str,
    /// The agent's name for an MCP tool, with `{server}` and `{tool}` to fill in.
    mcp_tool: &'static str,
}

/// Returns the step in which the model calls `tool`.
pub fn call(tool: &str, arguments: Value) -> Step {
    Step::Call {
        tool: tool.to_owned(),
        arguments,
    }
}

impl RealAgent {
    /// The key that [`RealAgent::install`] stores in the vault, and that the model is then sent.
    pub const KEY: &str = "scripted-key-8f3a";

    pub const GEMINI: Self = Self {
        id: "gemini",
        key_variable: "GEMINI_API_KEY",
        url_variable: "GOOGLE_GEMINI_BASE_URL",
        env: &[("GEMINI_MODEL", "gemini-2.5-flash")],
        shell_tool: "run_shell_command",
        write_tool: "write_file",
        path_argument: "file_path",
        mcp_tool: "mcp_{server}_{tool}",
    };
    pub const GOOSE: Self = Self {
        id: "goose",
        key_variable: "OPENAI_API_KEY",
        url_variable: "OPENAI_HOST",
        env: &[("GOOSE_PROVIDER", "openai"), ("GOOSE_MODEL", "scripted")],
        shell_tool: "shell",
        write_tool: "write",
        path_argument: "path",
        mcp_tool: "{server}__{tool}",
    };
    pub const CLAUDE: Self = Self {
        id: "claude",
        key_variable: "ANTHROPIC_API_KEY",
        url_variable: "ANTHROPIC_BASE_URL",
        env: &[],
        shell_tool: "Bash",
        write_tool: "Write",
        path_argument: "file_path",
        mcp_tool: "mcp__{server}__{tool}",
    };

    pub const CODEX: Self = Self {
        id: "codex",
        key_variable: "OPENAI_API_KEY",
        url_variable: "OPENAI_BASE_URL",
        env: &[],
        shell_tool: "exec",
        write_tool: "",
        path_argument: "",
        mcp_tool: "mcp__{server}__{tool}",
    };

    /// Writes a record that points the agent at `model`, with `more` laid over it. Run the agent
    /// with `--network none`, so that it cannot call its vendor.
    pub fn install(self, host: &Host, model: &Model, more: &Value) {
        host.secret("host:scripted", Self::KEY);
        let mut env: Value = self.env.iter().copied().collect();
        env[self.key_variable] = json!({ "$secret": "host:scripted" });
        env[self.url_variable] = model.url().into();
        let config = json!({ "env": env, "machine": { "ports": [model.port] } });
        host.record(self.id, &super::merged(config, more));
    }

    /// Returns the step in which the agent runs a shell command.
    pub fn shell(self, command: &str) -> Step {
        if self.id != Self::CODEX.id {
            return call(self.shell_tool, json!({ "command": command }));
        }
        // Its tool runs JavaScript, and its row has the script that waits for a command.
        let row: toml::Value = toml::from_str(include_str!("../../../seeds/codex.toml")).unwrap();
        let script = row["check"]["shell"]["arguments"].as_str().unwrap();
        let script = script.replace(r#""{command}""#, &json!(command).to_string());
        call(self.shell_tool, script.into())
    }

    /// Returns the step in which the agent writes a file. It does not work for Codex.
    pub fn write(self, path: &Path, content: &str) -> Step {
        let arguments = json!({ self.path_argument: path, "content": content });
        call(self.write_tool, arguments)
    }

    /// Returns the step in which the agent calls a tool of an MCP server.
    pub fn mcp(self, server: &str, tool: &str, arguments: Value) -> Step {
        let name = self
            .mcp_tool
            .replace("{server}", server)
            .replace("{tool}", tool);
        call(&name, arguments)
    }
}
