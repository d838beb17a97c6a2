//! The entries for editors whose settings are programs: Neovim's CodeCompanion, and Emacs's
//! agent-shell. Each gets a file of its own, which the person's settings load.

use std::fmt::Write;

use serde_json::Value;

const MARK: &str = "Written by `acp-runner setup`, which replaces it.";

/// The way to start one agent.
pub struct Entry {
    pub agent: String,
    pub command: Vec<String>,
    pub variables: Vec<(String, String)>,
}

/// Lua and Emacs Lisp read the escapes of JSON that a path can need.
fn string(text: &str) -> String {
    Value::from(text).to_string()
}

fn strings(words: &[String], separator: &str) -> String {
    words
        .iter()
        .map(|word| string(word))
        .collect::<Vec<_>>()
        .join(separator)
}

impl Entry {
    /// CodeCompanion would take a variable's value for the name of another, so `env` sets them.
    fn with_env(&self) -> Vec<String> {
        let variables = self
            .variables
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        ["env".to_owned()]
            .into_iter()
            .chain(variables)
            .chain(self.command.clone())
            .collect()
    }
}

pub fn for_neovim(entries: &[Entry]) -> String {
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
        let name = string(&format!("{}_acp_runner", entry.agent));
        let command = strings(&entry.with_env(), ", ");
        let _ = writeln!(lua, "  [{name}] = adapter({name}, {{ {command} }}),");
    }
    lua + "}\n"
}

pub fn for_emacs(entries: &[Entry]) -> String {
    let mut lisp = format!(";; {MARK} -*- lexical-binding: t -*-\n(require 'agent-shell)\n");
    for entry in entries {
        let agent = &entry.agent;
        let prompt = string(&format!("{agent}> "));
        let title = string(&format!("{agent} (acp-runner)"));
        let arguments = strings(&entry.with_env()[1..], " ");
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
