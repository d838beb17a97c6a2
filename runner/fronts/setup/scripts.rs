//! The entries for editors whose settings are programs: Neovim's CodeCompanion, and Emacs's
//! agent-shell. Each gets a file of its own, which the person's settings load.

use std::fmt::Write;

use serde_json::Value;

/// The comment that begins each file.
const MARK: &str = "Written by `acp-runner setup`, which replaces it.";

/// The way to start one agent.
pub struct AgentCommand {
    pub agent: String,
    pub command: Vec<String>,
    pub variables: Vec<(String, String)>,
}

/// Returns a string literal. Lua and Emacs Lisp read the escapes of JSON that a path can need.
fn quote(text: &str) -> String {
    Value::from(text).to_string()
}

fn quote_all(words: &[String], separator: &str) -> String {
    words
        .iter()
        .map(|word| quote(word))
        .collect::<Vec<_>>()
        .join(separator)
}

impl AgentCommand {
    /// Returns the command behind `env`, which sets the variables. CodeCompanion would take a
    /// variable's value for the name of another.
    fn with_env(&self) -> Vec<String> {
        let mut command = vec!["env".to_owned()];
        for (name, value) in &self.variables {
            command.push(format!("{name}={value}"));
        }
        command.extend_from_slice(&self.command);
        command
    }
}

/// Returns a Lua module that has a CodeCompanion adapter for each agent.
pub fn for_neovim(entries: &[AgentCommand]) -> String {
    let mut lua = format!(
        "-- {MARK}
local function adapter(name, command)
  return function()
    return {{
      name = name,
      formatted_name = name,
      type = \"acp\",
      roles = {{ llm = \"assistant\", user = \"user\" }},
      opts = {{ vision = true }},
      commands = {{ default = command }},
      defaults = {{ mcpServers = {{}}, timeout = 120000 }},
      parameters = {{
        protocolVersion = 1,
        clientCapabilities = {{ fs = {{ readTextFile = true, writeTextFile = true }} }},
        clientInfo = {{ name = \"CodeCompanion.nvim\", version = \"1.0.0\" }},
      }},
      handlers = {{
        -- The runner has the key.
        auth = function() return true end,
        form_messages = function(...)
          return require(\"codecompanion.adapters.acp.helpers\").form_messages(...)
        end,
      }},
    }}
  end
end

return {{
"
    );
    for entry in entries {
        let name = quote(&format!("{}_acp_runner", entry.agent));
        let command = quote_all(&entry.with_env(), ", ");
        let _ = writeln!(lua, "  [{name}] = adapter({name}, {{ {command} }}),");
    }
    lua + "}\n"
}

/// Returns an Emacs Lisp file that defines a command for each agent.
pub fn for_emacs(entries: &[AgentCommand]) -> String {
    let mut lisp = format!(";; {MARK} -*- lexical-binding: t -*-\n(require 'agent-shell)\n");
    for entry in entries {
        let agent = &entry.agent;
        let prompt = quote(&format!("{agent}> "));
        let title = quote(&format!("{agent} (acp-runner)"));
        let arguments = quote_all(&entry.with_env()[1..], " ");
        let _ = write!(
            lisp,
            "
(defun acp-runner-{agent} ()
  \"Start {agent} in a container, in agent-shell.\"
  (interactive)
  (agent-shell-start
   :config (agent-shell-make-agent-config
            :mode-line-name {title}
            :buffer-name {title}
            :shell-prompt {prompt}
            :shell-prompt-regexp {prompt}
            :client-maker (lambda (buffer)
                            (acp-make-client :command \"env\"
                                             :command-params '({arguments})
                                             :context-buffer buffer)))))
"
        );
    }
    lisp
}
