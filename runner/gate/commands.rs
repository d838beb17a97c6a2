//! The slash commands that the runner offers beside the agent's own, and answers itself.

use serde_json::{Value, json};

use super::channel::Channel;
use super::machine::Command;

const UPDATE: &str = "available_commands_update";

impl Channel {
    /// Adds ours to the agent's list, if `update` is one, and notes the names that it has taken.
    pub(super) fn add_commands(&self, ours: &'static [Command], session: &str, update: &mut Value) {
        if update["sessionUpdate"] != UPDATE {
            return;
        }
        let Some(list) = update
            .get_mut("availableCommands")
            .and_then(Value::as_array_mut)
        else {
            return;
        };
        let free: Vec<_> = ours
            .iter()
            .filter(|command| !is_listed(list, command.name))
            .collect();
        if !self.gate.options.has_no_menu {
            for Command { name, description } in &free {
                list.push(json!({ "name": name, "description": description }));
            }
        }
        if let Some(route) = self.gate.table().sessions.get_mut(session) {
            route.commands = Some(free.iter().map(|command| command.name).collect());
        }
    }

    /// Offers ours in a session that has just opened, unless that is done already. An agent with no
    /// commands sends no list to add them to.
    pub(super) fn offer_commands(&self, ours: &'static [Command], session: &str) {
        let is_due = self
            .gate
            .table()
            .sessions
            .get(session)
            .is_some_and(|route| route.commands.is_none());
        if is_due && !ours.is_empty() {
            let mut update = json!({ "sessionUpdate": UPDATE, "availableCommands": [] });
            self.add_commands(ours, session, &mut update);
            if !self.gate.options.has_no_menu {
                self.update(session, &update);
            }
        }
    }

    /// Returns whether the person can type this command of ours in the session.
    pub fn has_command(&self, session: &str, name: &str) -> bool {
        !self.gate.options.has_no_menu && self.own_command(session, &format!("/{name}")).is_some()
    }

    /// Returns the command of ours that a prompt's text is, and the words after it.
    pub(super) fn own_command(&self, session: &str, text: &str) -> Option<(&'static str, String)> {
        let text = text.trim().strip_prefix('/')?;
        let (name, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let table = self.gate.table();
        let offered = table.sessions.get(session)?.commands.as_ref()?;
        let command = offered.iter().find(|command| **command == name)?;
        Some((*command, rest.trim().to_owned()))
    }
}

/// Returns whether the agent's list has a command of this name, with or without a slash.
fn is_listed(list: &[Value], name: &str) -> bool {
    list.iter()
        .filter_map(|command| command["name"].as_str())
        .any(|listed| listed.trim_start_matches('/') == name)
}
