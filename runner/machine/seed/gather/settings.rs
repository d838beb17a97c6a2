//! Takes the person's settings, less their secrets, their MCP servers and what an untrusted
//! folder may not have.

use std::path::Path;

use serde_json::Value;

use super::{Gatherer, parse};
use crate::base::document::Format;
use crate::base::failure::{Context, Result};
use crate::base::text::some_of;
use crate::config::record::{CheckStep, Seed};
use crate::machine::overlay::HostFile;
use crate::machine::seed::dotted::{find, find_mut, pick, remove};
use crate::machine::seed::servers::{self, Found};
use crate::machine::seed::{SeedFile, references, secrets};

const UNTRUSTED: &str = "the folder is not trusted";

impl Gatherer<'_> {
    /// Takes a file of settings that the row names.
    pub(super) fn take_settings(
        &mut self,
        seed: &Seed,
        found: &HostFile,
        target: &str,
    ) -> Result<()> {
        let written = parse(&found.path)?;
        let mut settings = written.clone();
        self.take_servers(seed, &mut settings);
        if let Some(keep) = &seed.keep {
            settings = pick(&settings, keep);
        }
        for key in &seed.drop {
            remove(&mut settings, key);
        }
        let mut keep = seed.keep.clone();
        if !self.is_exposed {
            // Free text is among these, so that what was once seeded of it is removed again.
            let keys = [
                seed.restricts.clone().unwrap_or_default(),
                seed.free_text.clone(),
            ]
            .concat();
            settings = self.for_untrusted(seed, &found.path, settings, &keys);
            keep = Some(keys);
        }
        self.take_secrets(&found.path, &mut settings);
        self.move_names(&mut settings);

        let cannot = || self.from.shown(&found.path);
        // A file that has lost nothing keeps its comments.
        let content = if settings == written && keep.is_none() && seed.drop.is_empty() {
            std::fs::read(&found.path).context(cannot)?
        } else {
            Format::of(Path::new(target))
                .print(&settings)
                .context(cannot)?
                .into_bytes()
        };
        let file = SeedFile {
            content,
            mode: found.mode,
            dropped: seed.drop.clone(),
            keep,
            backups: seed.backups.clone(),
        };
        self.seeds.files.insert(target.to_owned(), file);
        Ok(())
    }

    /// Takes the secrets out of a plugin's or a hook's own settings.
    pub(super) fn take_manifest(&mut self, path: &Path, file: &mut SeedFile) -> Result<()> {
        let mut settings = parse(path)?;
        if self.take_secrets(path, &mut settings) {
            file.content = Format::of(path)
                .print(&settings)
                .context(|| self.from.shown(path))?
                .into();
        }
        Ok(())
    }

    /// Takes the secrets out, and notes the programs that the rest name. Returns whether it had
    /// any.
    fn take_secrets(&mut self, path: &Path, settings: &mut Value) -> bool {
        let mut keys = Vec::new();
        secrets::take_out(settings, "", &mut keys);
        if self.has_free_text {
            self.programs
                .extend(references::programs(settings, false, self.from.user));
        }
        let has_any = !keys.is_empty();
        if has_any {
            self.leave_out(
                path,
                format_args!(
                    "the secret in {}; a record's `env` can name one in the vault",
                    some_of(keys)
                ),
            );
        }
        has_any
    }

    /// Returns those of `keys` that an untrusted folder may have, and names the other settings.
    fn for_untrusted(
        &mut self,
        seed: &Seed,
        path: &Path,
        mut all: Value,
        keys: &[String],
    ) -> Value {
        let mut given = pick(&all, keys);
        for key in keys {
            remove(&mut all, key);
        }
        let is_set = |value: &Value| value.as_object().is_none_or(|fields| !fields.is_empty());
        let others = all
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| is_set(value));
        let lost: Vec<_> = others.map(|(name, _)| name.clone()).collect();
        if !lost.is_empty() {
            let lost = some_of(lost);
            self.leave_out(
                path,
                format_args!("{lost}, unless it only restricts: {UNTRUSTED}"),
            );
        }
        if self.has_free_text {
            return given;
        }
        for key in &seed.free_text {
            if find(&given, key).is_some_and(is_set) {
                self.seeds
                    .withheld
                    .push(format!("{key} in {}", self.from.shown(path)));
            }
            remove(&mut given, key);
        }
        given
    }

    /// Moves the MCP servers out of the settings, and notes which the settings turn off or allow.
    fn take_servers(&mut self, seed: &Seed, settings: &mut Value) {
        let folders = self.from.folders;
        let for_folder = |key: &str| key.replace("{folder}", folders.main());
        for key in &seed.disabled_servers {
            let names = server_names(settings, &for_folder(key));
            self.disabled.extend(names.unwrap_or_default());
        }
        if let Some(key) = &seed.allowed_servers
            && let Some(names) = server_names(settings, &for_folder(key))
        {
            self.allowed = Some(names);
        }
        for key in &seed.servers {
            if let Some(Value::Object(entries)) = find_mut(settings, &for_folder(key)) {
                entries.retain(|name, given| !self.take_server(name, given));
            }
        }
    }

    /// Takes one server for bridging, or leaves it out. Returns false if it stays in the settings.
    fn take_server(&mut self, name: &str, given: &Value) -> bool {
        let agent = self.from.agent;
        let is_allowed = agent.mcp_allow.iter().any(|allowed| allowed == name);
        let takes_none = agent.row.check.unsupported.contains_key(&CheckStep::Mcp);
        let why = match servers::read(name, given) {
            Found::BuiltIn => return false,
            Found::Disabled => return true,
            Found::Unusable(why) => why,
            Found::Server(_) if !self.from.folders.trusted && !is_allowed => UNTRUSTED,
            Found::Server(_) if takes_none => "the agent takes no bridged server",
            Found::Server(server) => {
                self.seeds
                    .servers
                    .retain(|other| other.entry["name"] != name);
                self.seeds.servers.push(*server);
                return true;
            }
        };
        self.seeds
            .left_out
            .push(format!("MCP server {name} ({why})"));
        true
    }

    /// Renames each field that is named after a seed's path on the host to its path in the machine.
    ///
    /// An agent may know a file by its path, as Codex does the hooks that the person has approved.
    fn move_names(&self, settings: &mut Value) {
        let Some(fields) = settings.as_object_mut() else {
            return;
        };
        for (name, mut value) in std::mem::take(fields) {
            self.move_names(&mut value);
            fields.insert(self.path_in_machine(&name).unwrap_or(name), value);
        }
    }

    /// Returns where the machine has a path of the host's, if that is in a seed.
    fn path_in_machine(&self, path: &str) -> Option<String> {
        if !path.starts_with('/') {
            return None;
        }
        self.from.agent.machine.seed.iter().find_map(|seed| {
            let rest = path.strip_prefix(self.from.source(seed).to_str()?)?;
            let target = self.seeds.state.join(&seed.target);
            Some(format!("{}{rest}", target.display()))
        })
    }
}

/// Returns the names in the list at `key`. An item is a name, or has one as its `serverName`.
fn server_names(settings: &Value, key: &str) -> Option<Vec<Value>> {
    let items = find(settings, key)?.as_array()?;
    let names = items
        .iter()
        .map(|item| item.get("serverName").unwrap_or(item));
    Some(names.cloned().collect())
}
