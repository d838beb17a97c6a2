//! How to point the real agents at the scripted model, and what they call their tools.

use std::path::Path;

use serde_json::{Value, json};

use super::{Host, Model, Step};

#[derive(Clone, Copy)]
pub struct RealAgent {
    pub id: &'static str,
    key_variable: &'static str,
    url_variable: &'static str,
    env: &'static [(&'static str, &'static str)],
    shell_tool: &'static str,
    /// The tool, and its argument for the path.
    write_tool: (&'static str, &'static str),
    /// With `{server}` and `{tool}`.
    mcp_tool: &'static str,
}

pub fn call(tool: &str, arguments: Value) -> Step {
    Step::Call {
        tool: tool.to_owned(),
        arguments,
    }
}

impl RealAgent {
    pub const KEY: &str = "scripted-key-8f3a";

    pub const GEMINI: Self = Self {
        id: "gemini",
        key_variable: "GEMINI_API_KEY",
        url_variable: "GOOGLE_GEMINI_BASE_URL",
        env: &[("GEMINI_MODEL", "gemini-2.5-flash")],
        shell_tool: "run_shell_command",
        write_tool: ("write_file", "file_path"),
        mcp_tool: "mcp_{server}_{tool}",
    };
    pub const GOOSE: Self = Self {
        id: "goose",
        key_variable: "OPENAI_API_KEY",
        url_variable: "OPENAI_HOST",
        env: &[("GOOSE_PROVIDER", "openai"), ("GOOSE_MODEL", "scripted")],
        shell_tool: "shell",
        write_tool: ("write", "path"),
        mcp_tool: "{server}__{tool}",
    };
    pub const CLAUDE: Self = Self {
        id: "claude",
        key_variable: "ANTHROPIC_API_KEY",
        url_variable: "ANTHROPIC_BASE_URL",
        env: &[],
        shell_tool: "Bash",
        write_tool: ("Write", "file_path"),
        mcp_tool: "mcp__{server}__{tool}",
    };

    pub const CODEX: Self = Self {
        id: "codex",
        key_variable: "OPENAI_API_KEY",
        url_variable: "OPENAI_BASE_URL",
        env: &[],
        shell_tool: "exec",
        write_tool: ("", ""),
        mcp_tool: "mcp__{server}__{tool}",
    };

    /// Writes the agent's record, with `more` laid over it. Run it with `--network none`.
    pub fn install(self, host: &Host, model: &Model, more: &Value) {
        host.secret("host:scripted", Self::KEY);
        let mut env: Value = self.env.iter().copied().collect();
        env[self.key_variable] = json!({ "$secret": "host:scripted" });
        env[self.url_variable] = model.url().into();
        let config = json!({ "env": env, "machine": { "ports": [model.port] } });
        host.record(self.id, &super::merged(config, more));
    }

    pub fn shell(self, command: &str) -> Step {
        if self.id != Self::CODEX.id {
            return call(self.shell_tool, json!({ "command": command }));
        }
        // Its tool runs JavaScript, and its row has the script that waits for a command.
        let row: toml::Value = toml::from_str(include_str!("../../../seeds/codex.toml")).unwrap();
        let script = row["check"]["shell"]["arguments"].as_str().unwrap();
        call(
            self.shell_tool,
            script
                .replace(r#""{command}""#, &json!(command).to_string())
                .into(),
        )
    }

    pub fn write(self, path: &Path, content: &str) -> Step {
        call(
            self.write_tool.0,
            json!({ self.write_tool.1: path, "content": content }),
        )
    }

    pub fn mcp(self, server: &str, tool: &str, arguments: Value) -> Step {
        call(
            &self
                .mcp_tool
                .replace("{server}", server)
                .replace("{tool}", tool),
            arguments,
        )
    }
}
