//! Makes the command of an agent's own terminal interface, from its row.

use std::path::Path;

use serde_json::{Value, json};

use super::Machine;
use super::seed::Seeds;
use crate::base::failure::{Context, Result};
use crate::base::text::shell_word;
use crate::config::record::{Setting, fill};
use crate::engine::DockerEngine;
use crate::engine::archive::OWNER_ONLY;
use crate::engine::plan::User;
use crate::link::Spawn;
use crate::network::mcp::Ticket;

/// Claude knows a key that the person has approved by this many of its last characters.
const KEY_TAIL: usize = 20;
/// The file that lists the bridged MCP servers, and its place if root must own it.
const SERVERS: &str = "/run/acp-runner/mcp-servers.json";
const ROOTS_SERVERS: &str = "/ahpd/mcp-servers.json";

impl Machine {
    /// Prepares the agent's own terminal interface, and returns its command.
    ///
    /// The MCP servers are bridged for as long as the tickets live.
    pub async fn tui(&self, arguments: &[String]) -> Result<(Spawn, Vec<Ticket>)> {
        let agent = &self.launcher.agent;
        let tui = &agent.row.tui;
        // Nothing in a machine can act as real root, but an engine can. A cluster cannot.
        let docker = self.running.engine.builder();
        let as_root = docker.filter(|docker| tui.servers_by_root && docker.user != User::ROOT);
        let file = servers_file(as_root);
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
        fill(&mut words, &[("{servers}", file)]);
        let mut lists_of_words = vec![words];
        let mut servers = json!({});
        for Ticket { entry, .. } in &tickets {
            servers[text_at(entry, "/name")] = filled_for(entry, tui.server.clone());
            lists_of_words.push(filled_for(entry, json!(tui.server_args)));
        }
        let listing = json!({ &tui.servers_key: servers }).to_string();
        self.write_tui_files(&listing, as_root).await?;

        let words = lists_of_words
            .iter()
            .filter_map(Value::as_array)
            .flatten()
            .filter_map(Value::as_str);
        let mut command = self.command(words.chain(arguments.iter().map(String::as_str)));
        for (name, value) in &tui.env {
            let value = value.replace("{servers}", file);
            command.env.push(format!("{name}={value}"));
        }
        Ok((command, tickets))
    }

    /// Writes the `listing` of the MCP servers, through the engine `as_root` if given, and the
    /// settings.
    async fn write_tui_files(&self, listing: &str, as_root: Option<&DockerEngine>) -> Result<()> {
        let agent = &self.launcher.agent;
        let file = servers_file(as_root);
        let seeds = Seeds::of_settings(&agent.machine.state, self.tui_settings());
        if let Some(docker) = as_root {
            docker
                .write_as_root(&self.running.id, file, listing.as_bytes())
                .await?;
        }
        let write = async {
            let mut files = self.link().files().await?;
            if as_root.is_none() {
                files
                    .write(Path::new(file), OWNER_ONLY, listing.as_bytes())
                    .await?;
            }
            files.lock(Path::new(&agent.machine.state)).await?;
            seeds.apply_settings(&mut files).await?;
            files.flush().await
        };
        write
            .await
            .context(|| format!("cannot prepare {}'s terminal interface", agent.id))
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

fn servers_file(as_root: Option<&DockerEngine>) -> &'static str {
    if as_root.is_some() {
        ROOTS_SERVERS
    } else {
        SERVERS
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
