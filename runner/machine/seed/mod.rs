//! Seeds the state volume from the person's own settings, and lays the row's over them.

mod dotted;
mod gather;
mod kinds;
mod ledger;
mod references;
mod secrets;
mod servers;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

pub(super) use dotted::{merge, remove};
pub use gather::{Sources, left_out, undecided_text};
use serde_json::{Value, json};
pub use servers::Server;

use super::keys::BRIDGED;
use crate::base::digest;
use crate::base::document::{self, Format};
use crate::base::machine_paths::HOME;
use crate::config::record::Setting;
use crate::engine::archive::OWNER_ONLY;
use crate::link::Files;

const MAX_READ_BACK: u64 = 64 << 20;

/// One file that is to be seeded.
#[derive(Default)]
struct SeedFile {
    content: Vec<u8>,
    mode: u32,
    /// Keys that were left out, whose values in the machine are its own.
    dropped: Vec<String>,
    /// The only keys that were taken, if not all were.
    keep: Option<Vec<String>>,
    /// Where the agent keeps copies of it, which would outlast a secret's removal.
    backups: Vec<String>,
}

/// The files and settings that a machine's state is given, and what was left out of them.
#[derive(Default)]
pub struct Seeds {
    state: PathBuf,
    files: BTreeMap<String, SeedFile>,
    settings: Vec<Setting>,
    stale_settings: Vec<Setting>,
    /// Whether a file that is there, and was never seeded, is left as it is.
    keeps_own: bool,
    /// Where each seed is below the person's home, and below the state folder.
    links: BTreeMap<PathBuf, String>,
    /// The MCP servers that were taken out of the settings.
    pub servers: Vec<Server>,
    /// A phrase for each part of the set-up that the machine does not get.
    pub left_out: Vec<String>,
    /// The files and folders of free text that stay out until the person shares their set-up.
    withheld: Vec<String>,
    /// Whether there are any, and the person has yet to say yes or no.
    awaits_answer: bool,
}

impl Seeds {
    /// Returns a digest of the files' paths and contents.
    pub fn digest(&self) -> String {
        digest::short(
            self.files
                .iter()
                .flat_map(|(target, file)| [target.as_bytes(), &file.content]),
        )
    }

    /// Tells the person, as Markdown, that their free text waits for a yes, if it does.
    pub fn notice_of_withheld(&self, agent: &str) -> Option<String> {
        if !self.awaits_answer {
            return None;
        }
        Some(format!(
            "Your instructions, skills, hooks and plugins may hold secrets, so they stay out of \
             folders that you have not trusted. `acp-runner agents share {agent}` lets them into \
             later sessions; with `--no`, it ends this notice."
        ))
    }

    /// Makes seeds of texts, by their paths below `folder`. The machine's own files stay.
    pub fn of_texts<'a>(
        folder: &str,
        texts: impl Iterator<Item = (&'a &'a str, &'a String)>,
    ) -> Self {
        let file = |text: &String| SeedFile {
            content: text.clone().into(),
            mode: OWNER_ONLY,
            ..SeedFile::default()
        };
        let files = texts
            .map(|(path, text)| ((*path).to_owned(), file(text)))
            .collect();
        Self {
            state: folder.into(),
            files,
            keeps_own: true,
            ..Self::default()
        }
    }

    /// Makes seeds that only lay these settings over the files in `state`.
    pub fn of_settings(state: &str, settings: Vec<Setting>) -> Self {
        Self {
            state: state.into(),
            settings,
            ..Self::default()
        }
    }

    /// Returns a link from each seed's path on the host, if any spells out the person's home.
    pub fn host_links(&self, user: &Path) -> Vec<(PathBuf, PathBuf)> {
        let finder = memchr::memmem::Finder::new(user.as_os_str().as_encoded_bytes());
        let names_home = |file: &SeedFile| finder.find(&file.content).is_some();
        if user == Path::new(HOME) || !self.files.values().any(names_home) {
            return Vec::new();
        }
        self.links
            .iter()
            .map(|(below, target)| (user.join(below), self.state.join(target)))
            .collect()
    }

    /// Makes `~` lead to each seed, as it does on the host. What the agent has put there stays.
    /// `files` holds the home's lock.
    pub async fn link_home(&self, files: &mut Files) -> io::Result<()> {
        let links: Vec<_> = self
            .links
            .iter()
            .map(|(below, target)| (Path::new(HOME).join(below), target))
            .collect();
        let folders: Vec<_> = links
            .iter()
            .map(|(link, _)| link.with_file_name(""))
            .collect();
        for ((link, target), beside) in links.iter().zip(files.list(&folders).await?) {
            let name = link.file_name().unwrap_or_default().as_encoded_bytes();
            if beside.is_some_and(|beside| beside.iter().all(|entry| entry.name != name)) {
                files.symlink(link, &self.state.join(target)).await?;
            }
        }
        Ok(())
    }

    /// Seeds the state, and lays the settings over it. `files` holds the state's lock.
    pub async fn write(&self, files: &mut Files) -> io::Result<()> {
        let undone = self.undo_stale_settings(files).await?;
        self.write_changed(files, &undone).await?;
        self.apply_settings(files).await
    }

    /// Takes out the broker's settings that an earlier start wrote, and that no longer apply.
    ///
    /// Returns the files that held any, whose seeds have values to put back.
    async fn undo_stale_settings(&self, files: &mut Files) -> io::Result<Vec<&str>> {
        let mut undone = Vec::new();
        let is_stale = |stale: &&Setting| {
            !self
                .settings
                .iter()
                .any(|now| now.target == stale.target && has_setting(&now.values, &stale.values))
        };
        let stale: Vec<_> = self.stale_settings.iter().filter(is_stale).collect();
        let targets: BTreeSet<_> = stale
            .iter()
            .map(|setting| setting.target.as_str())
            .collect();
        for target in targets {
            let path = self.state.join(target);
            let before = read_back(files, &path).await?;
            let mut after = before.clone();
            for setting in &stale {
                if setting.target == target && has_setting(&before, &setting.values) {
                    unmerge(&mut after, &setting.values);
                }
            }
            if after != before {
                write_back(files, &path, &after).await?;
                undone.push(target);
            }
        }
        Ok(undone)
    }

    /// Lays each setting over its file in the state.
    pub async fn apply_settings(&self, files: &mut Files) -> io::Result<()> {
        for setting in &self.settings {
            let path = self.state.join(&setting.target);
            let before = read_back(files, &path).await?;
            let mut after = before.clone();
            merge(&mut after, &setting.values);
            if after != before {
                write_back(files, &path, &after).await?;
            }
        }
        Ok(())
    }
}

/// Reads a file of settings in the machine. One that is missing or unreadable counts as empty.
pub(super) async fn read_back(files: &mut Files, path: &Path) -> io::Result<Value> {
    let bytes = files.read(path, MAX_READ_BACK).await?.unwrap_or_default();
    let parsed = document::text_from(&bytes[..]).and_then(|text| Format::of(path).parse(&text));
    Ok(parsed
        .ok()
        .filter(Value::is_object)
        .unwrap_or_else(|| json!({})))
}

/// Writes a file of settings in the machine, in the format that its name calls for.
pub(super) async fn write_back(files: &mut Files, path: &Path, settings: &Value) -> io::Result<()> {
    let text = Format::of(path).print(settings)?;
    files.write(path, OWNER_ONLY, text.as_bytes()).await
}

/// Returns whether `held` has every value of a broker's setting, with any bridged port as `{url}`.
fn has_setting(held: &Value, template: &Value) -> bool {
    match template {
        Value::Object(fields) => fields
            .iter()
            .all(|(name, value)| has_setting(&held[name], value)),
        _ if template.to_string().contains("{url}") => held.to_string().contains(BRIDGED),
        _ => held == template,
    }
}

/// Removes from `under` each value that `over` has a place for, and the objects that this empties.
fn unmerge(under: &mut Value, over: &Value) {
    let Some(fields) = under.as_object_mut() else {
        return;
    };
    fields.retain(|name, value| {
        let Some(laid) = over.get(name) else {
            return true;
        };
        unmerge(value, laid);
        value.as_object().is_some_and(|rest| !rest.is_empty())
    });
}
