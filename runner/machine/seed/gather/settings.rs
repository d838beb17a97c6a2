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
use crate::machine::seed::{File, references, secrets};

const UNTRUSTED: &str = "the folder is not trusted";

impl Gatherer<'_> {
    pub(super) fn take_settings(
        &mut self,
        seed: &Seed,
        found: &HostFile,
        target: &str,
    ) -> Result<()> {
        let written = parse(&found.path)?;
        let mut settings = written.clone();
        self.take_servers(seed, &mut settings);
        settings = seed
            .keep
            .as_ref()
            .map_or(settings.clone(), |keep| pick(&settings, keep));
        seed.drop.iter().for_each(|key| remove(&mut settings, key));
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
        let dropped = seed.drop.clone();
        let backups = seed.backups.clone();
        self.seeds.files.insert(
            target.to_owned(),
            File {
                content,
                mode: found.mode,
                dropped,
                keep,
                backups,
            },
        );
        Ok(())
    }

    /// A plugin's or a hook's own settings lose their secrets too.
    pub(super) fn take_manifest(&mut self, path: &Path, file: &mut File) -> Result<()> {
        let mut settings = parse(path)?;
        if self.take_secrets(path, &mut settings) {
            file.content = Format::of(path)
                .print(&settings)
                .context(|| self.from.shown(path))?
                .into();
        }
        Ok(())
    }

    /// Says whether there were any, and notes the programs that the rest name.
    fn take_secrets(&mut self, path: &Path, settings: &mut Value) -> bool {
        let mut keys = Vec::new();
        secrets::take_out(settings, "", &mut keys);
        if self.has_free_text {
            self.programs
                .extend(references::programs(settings, false, self.from.user));
        }
        let has_any = !keys.is_empty();
        if has_any {
            self.leave(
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
            self.leave(
                path,
                format_args!("{lost}, unless it only restricts: {UNTRUSTED}"),
            );
        }
        for key in seed.free_text.iter().filter(|_| !self.has_free_text) {
            if find(&given, key).is_some_and(is_set) {
                self.seeds
                    .withheld
                    .push(format!("{key} in {}", self.from.shown(path)));
            }
            remove(&mut given, key);
        }
        given
    }

    fn take_servers(&mut self, seed: &Seed, settings: &mut Value) {
        let agent = self.from.agent;
        let folders = self.from.folders;
        let here = |key: &String| key.replace("{folder}", folders.main());
        let names = |key| {
            let list = find(settings, &here(key))?.as_array()?.iter();
            Some(
                list.map(|it| it.get("serverName").unwrap_or(it).clone())
                    .collect::<Vec<_>>(),
            )
        };
        self.disabled
            .extend(seed.disabled_servers.iter().filter_map(names).flatten());
        self.allowed = seed
            .allowed_servers
            .as_ref()
            .and_then(names)
            .or(self.allowed.take());
        for key in seed.servers.iter().map(here) {
            let Some(entries) = find_mut(settings, &key).and_then(Value::as_object_mut) else {
                continue;
            };
            entries.retain(|name, given| {
                let is_admitted = folders.trusted || agent.mcp_allow.contains(name);
                let why = match servers::read(name, given) {
                    Found::BuiltIn => return true,
                    Found::Disabled => return false,
                    Found::Unusable(why) => why,
                    Found::Server(_) if !is_admitted => UNTRUSTED,
                    Found::Server(_)
                        if agent.row.check.unsupported.contains_key(&CheckStep::Mcp) =>
                    {
                        "the agent takes no bridged server"
                    }
                    Found::Server(server) => {
                        self.seeds
                            .servers
                            .retain(|other| other.entry["name"] != **name);
                        self.seeds.servers.push(*server);
                        return false;
                    }
                };
                self.seeds
                    .left_out
                    .push(format!("MCP server {name} ({why})"));
                false
            });
        }
    }

    /// An agent may know a file by its path, as Codex does the hooks that the person has approved.
    fn move_names(&self, settings: &mut Value) {
        let Some(fields) = settings.as_object_mut() else {
            return;
        };
        let moved = |name: String| {
            let of_seed = |seed: &Seed| {
                let rest = name.strip_prefix(self.from.source(seed).to_str()?)?;
                Some(format!(
                    "{}{rest}",
                    self.seeds.state.join(&seed.target).display()
                ))
            };
            let mut seeds = self
                .from
                .agent
                .machine
                .seed
                .iter()
                .filter(|_| name.starts_with('/'));
            seeds.find_map(of_seed).unwrap_or(name)
        };
        *fields = std::mem::take(fields)
            .into_iter()
            .map(|(name, value)| (moved(name), value))
            .collect();
        fields.values_mut().for_each(|inner| self.move_names(inner));
    }
}
