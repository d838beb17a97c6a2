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
        let is_free = |command: &&Command| {
            !list.iter().any(|it| {
                it["name"].as_str().map(|it| it.trim_start_matches('/')) == Some(command.name)
            })
        };
        let free: Vec<_> = ours.iter().filter(is_free).collect();
        list.extend(free.iter().filter(|_| !self.gate.options.has_no_menu).map(
            |Command { name, description }| json!({ "name": name, "description": description }),
        ));
        if let Some(route) = self.gate.table().sessions.get_mut(session) {
            route.commands = Some(free.iter().map(|command| command.name).collect());
        }
    }

    /// Follows a session's opening, since an agent with no commands sends no list.
    pub(super) fn offer_commands(&self, ours: &'static [Command], session: &str) {
        let is_due = self
            .gate
            .table()
            .sessions
            .get(session)
            .is_some_and(|it| it.commands.is_none());
        if is_due && !ours.is_empty() {
            let mut update = json!({ "sessionUpdate": UPDATE, "availableCommands": [] });
            self.add_commands(ours, session, &mut update);
            if !self.gate.options.has_no_menu {
                self.update(session, &update);
            }
        }
    }

    /// Says whether the person can type this command of ours in the session.
    pub fn has_command(&self, session: &str, name: &str) -> bool {
        !self.gate.options.has_no_menu && self.own_command(session, &format!("/{name}")).is_some()
    }

    /// The command of ours that a prompt's text is, and the words after it.
    pub(super) fn own_command(&self, session: &str, text: &str) -> Option<(&'static str, String)> {
        let text = text.trim().strip_prefix('/')?;
        let (name, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let table = self.gate.table();
        let command = table
            .sessions
            .get(session)?
            .commands
            .as_ref()?
            .iter()
            .find(|it| **it == name)?;
        Some((*command, rest.trim().to_owned()))
    }
}
