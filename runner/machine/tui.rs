//! Makes the command of an agent's own terminal interface, from its row.

use std::path::Path;

use serde_json::{Value, json};

use super::Machine;
use super::seed::Seeds;
use crate::base::failure::{Context, Result};
use crate::base::text::shell_word;
use crate::config::record::{Setting, fill};
use crate::engine::plan::User;
use crate::link::Spawn;
use crate::network::mcp::Ticket;

/// Claude knows a key that the person has approved by this many of its last characters.
const KEY_TAIL: usize = 20;
/// The file that lists the bridged MCP servers, and its place if root must own it.
const SERVERS: &str = "/run/acp-runner/mcp-servers.json";
const ROOTS_SERVERS: &str = "/ahpd/mcp-servers.json";

impl Machine {
    /// The MCP servers are bridged for as long as the tickets live.
    pub async fn tui(&self, arguments: &[String]) -> Result<(Spawn, Vec<Ticket>)> {
        let agent = &self.launcher.agent;
        let tui = &agent.row.tui;
        // Nothing in a machine can act as real root, but an engine can. A cluster cannot.
        let docker = self.running.engine.builder();
        let as_root = docker.filter(|docker| tui.servers_by_root && docker.user != User::ROOT);
        let file = if as_root.is_some() {
            ROOTS_SERVERS
        } else {
            SERVERS
        };
        let over_http = !tui.server_args.iter().any(|word| word.contains("{shim}"));
        let takes_servers = !tui.server.is_null() || !tui.server_args.is_empty();
        let tickets = if takes_servers {
            self.bridge_tools(&[], over_http).await?
        } else {
            Vec::new()
        };
        if !takes_servers && !self.own_servers.is_empty() {
            tracing::warn!(
                "{}'s own interface cannot be given your MCP servers; `acp-runner up` has them",
                agent.id
            );
        }
        let mut words = json!(tui.command);
        let mut servers = json!({});
        fill(&mut words, &[("{servers}", file)]);
        for Ticket { entry, .. } in &tickets {
            let name = text_at(entry, "/name");
            servers[name] = filled_for(entry, tui.server.clone());
            let more = filled_for(entry, json!(tui.server_args));
            words
                .as_array_mut()
                .into_iter()
                .zip(more.as_array())
                .for_each(|(words, more)| words.extend_from_slice(more));
        }

        let settings = self.tui_settings();
        let listing = json!({ &tui.servers_key: servers }).to_string();
        if let Some(docker) = as_root {
            docker
                .write_as_root(&self.running.id, file, listing.as_bytes())
                .await?;
        }
        let write = async {
            let mut files = self.link().files().await?;
            if as_root.is_none() {
                files
                    .write(Path::new(file), 0o600, listing.as_bytes())
                    .await?;
            }
            files.lock(Path::new(&agent.machine.state)).await?;
            Seeds::of_settings(&agent.machine.state, settings)
                .apply_settings(&mut files)
                .await?;
            files.flush().await
        };
        write
            .await
            .context(|| format!("cannot prepare {}'s terminal interface", agent.id))?;

        let words = words
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let mut command = self.command(words.chain(arguments.iter().map(String::as_str)));
        command.env.extend(
            tui.env
                .iter()
                .map(|(name, value)| format!("{name}={}", value.replace("{servers}", file))),
        );
        Ok((command, tickets))
    }

    /// Returns the settings that skip the first-run screens, with their blanks filled in.
    fn tui_settings(&self) -> Vec<Setting> {
        let agent = &self.launcher.agent;
        let value_of = |name: &String| {
            let mut variables = self.template.env.iter();
            variables.find_map(|variable| variable.strip_prefix(name)?.strip_prefix('='))
        };
        let key = agent.key_variables.iter().find_map(value_of);
        let key = key.unwrap_or_default().trim();
        let tail_start = key.floor_char_boundary(key.len().saturating_sub(KEY_TAIL));
        let blanks = [
            ("{folder}", self.folders.main()),
            ("{key}", &key[tail_start..]),
        ];
        let mut settings = agent.row.tui.settings.clone();
        for setting in &mut settings {
            fill(&mut setting.values, &blanks);
        }
        settings
    }
}

/// Fills in the blanks of `template` for the bridged server that has this `entry` of `mcpServers`.
fn filled_for(entry: &Value, mut template: Value) -> Value {
    let text = |pointer| text_at(entry, pointer);
    let variable = format!("{}={}", text("/env/0/name"), text("/env/0/value"));
    let shim = [
        &*variable,
        text("/command"),
        text("/args/0"),
        text("/args/1"),
    ];
    let shim = shim.map(shell_word).join(" ");
    let blanks = [
        ("{name}", text("/name")),
        ("{url}", text("/url")),
        ("{authorization}", text("/headers/0/value")),
        ("{shim}", &shim),
    ];
    fill(&mut template, &blanks);
    template
}

/// Returns the string at `pointer`, or an empty one.
fn text_at<'a>(entry: &'a Value, pointer: &str) -> &'a str {
    entry
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}
