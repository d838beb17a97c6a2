//! Seeds the state volume from the person's own settings, and lays the row's over them.

mod dotted;
mod gather;
mod kinds;
mod references;
mod secrets;
mod servers;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use dotted::pick;
pub(super) use dotted::{merge, remove};
pub use gather::{Sources, left_out, undecided_text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use servers::Server;

use super::keys::BRIDGED;
use crate::base::digest;
use crate::base::document::{self, Format, Version1};
use crate::base::machine_paths::HOME;
use crate::config::record::Setting;
use crate::link::{Answer, Files};

/// This file in the state folder has the digest of each file as it was last seeded.
const LEDGER: &str = ".acp-runner-seeds.json";
/// The name that it has in the home folder, whose registry settings have the first.
const SECOND_LEDGER: &str = ".acp-runner-state-seeds.json";
const MAX_READ_BACK: u64 = 64 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    version: Version1,
    files: BTreeMap<String, String>,
}

#[derive(Default)]
struct File {
    content: Vec<u8>,
    mode: u32,
    /// Keys that were left out, whose values in the machine are its own.
    dropped: Vec<String>,
    keep: Option<Vec<String>>,
    /// Where the agent keeps copies of it, which would outlast a secret's removal.
    backups: Vec<String>,
}

#[derive(Default)]
pub struct Seeds {
    state: PathBuf,
    files: BTreeMap<String, File>,
    settings: Vec<Setting>,
    stale_settings: Vec<Setting>,
    /// Whether a file that is there, and was never seeded, is left as it is.
    spares_own: bool,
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
    pub fn digest(&self) -> String {
        digest::short(
            self.files
                .iter()
                .flat_map(|(target, file)| [target.as_bytes(), &file.content]),
        )
    }

    /// Tells the person, as Markdown, that their free text waits for a yes, if it does.
    pub fn notice_of_withheld(&self, agent: &str) -> Option<String> {
        self.awaits_answer.then(|| {
            format!(
                "Your instructions, skills, hooks and plugins may hold secrets, so they stay out \
                 of folders that you have not trusted. `acp-runner agents share {agent}` lets them \
                 into later sessions; with `--no`, it ends this notice."
            )
        })
    }

    /// Texts to keep in `folder`, by their paths below it. The machine's own files stay.
    pub fn of_texts<'a>(
        folder: &str,
        texts: impl Iterator<Item = (&'a &'a str, &'a String)>,
    ) -> Self {
        let file = |text: &String| File {
            content: text.clone().into(),
            mode: 0o600,
            ..File::default()
        };
        let files = texts
            .map(|(path, text)| ((*path).to_owned(), file(text)))
            .collect();
        Self {
            state: folder.into(),
            files,
            spares_own: true,
            ..Self::default()
        }
    }

    pub fn of_settings(state: &str, settings: Vec<Setting>) -> Self {
        Self {
            state: state.into(),
            settings,
            ..Self::default()
        }
    }

    /// Links from the host's own paths, if a seed spells out the person's home.
    pub fn host_links(&self, user: &Path) -> Vec<(PathBuf, PathBuf)> {
        let finder = memchr::memmem::Finder::new(user.as_os_str().as_encoded_bytes());
        let is_named = user != Path::new(HOME)
            && self
                .files
                .values()
                .any(|it| finder.find(&it.content).is_some());
        let links = self.links.iter().filter(|_| is_named);
        links
            .map(|(below, target)| (user.join(below), self.state.join(target)))
            .collect()
    }

    /// Makes `~` lead to each seed, as it does on the host. What the agent has put there stays.
    /// `files` holds the home's lock.
    pub async fn link_home(&self, files: &mut Files) -> io::Result<()> {
        let links: Vec<_> = self
            .links
            .iter()
            .map(|(below, it)| (Path::new(HOME).join(below), it))
            .collect();
        let folders: Vec<_> = links
            .iter()
            .map(|(link, _)| link.with_file_name(""))
            .collect();
        for ((link, target), beside) in links.iter().zip(files.list(&folders).await?) {
            let name = link.file_name().unwrap_or_default().as_encoded_bytes();
            if beside.is_some_and(|beside| beside.iter().all(|it| it.name != name)) {
                files.symlink(link, &self.state.join(target)).await?;
            }
        }
        Ok(())
    }

    /// `files` holds the state's lock.
    pub async fn write(&self, files: &mut Files) -> io::Result<()> {
        let undone = self.undo_stale_settings(files).await?;
        self.write_changed(files, &undone).await?;
        self.apply_settings(files).await
    }

    /// Returns the files that held any, whose seeds have values to put back.
    async fn undo_stale_settings(&self, files: &mut Files) -> io::Result<Vec<&str>> {
        let mut undone = Vec::new();
        let is_stale = |stale: &&Setting| {
            !self
                .settings
                .iter()
                .any(|now| now.target == stale.target && was_laid(&now.values, &stale.values))
        };
        let stale: Vec<_> = self.stale_settings.iter().filter(is_stale).collect();
        for target in stale
            .iter()
            .map(|it| it.target.as_str())
            .collect::<BTreeSet<_>>()
        {
            let path = self.state.join(target);
            let before = read_back(files, &path).await?;
            let mut after = before.clone();
            for stale in stale
                .iter()
                .filter(|it| it.target == target && was_laid(&before, &it.values))
            {
                unmerge(&mut after, &stale.values);
            }
            if after != before {
                files
                    .write(&path, 0o600, Format::of(&path).print(&after)?.as_bytes())
                    .await?;
                undone.push(target);
            }
        }
        Ok(undone)
    }

    /// Writes the files that have changed on the host, and removes those that are gone from it.
    pub async fn write_changed(&self, files: &mut Files, undone: &[&str]) -> io::Result<()> {
        let is_state_at_home = self.state == Path::new(HOME) && !self.spares_own;
        let path = self.state.join(if is_state_at_home {
            SECOND_LEDGER
        } else {
            LEDGER
        });
        // The agent can write the ledger. At worst its own state is seeded again, or is not.
        let before = files
            .read(&path, MAX_READ_BACK)
            .await?
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut before: Ledger = before.unwrap_or_default();
        before
            .files
            .retain(|target, _| !undone.contains(&target.as_str()));
        let digests = self
            .files
            .iter()
            .map(|(target, file)| (target.clone(), digest::short([&file.content])));
        let mut now = Ledger {
            version: Version1,
            files: digests.collect(),
        };
        for target in self
            .files
            .keys()
            .filter(|it| self.spares_own && !before.files.contains_key(*it))
        {
            if files
                .read(&self.state.join(target), MAX_READ_BACK)
                .await?
                .is_some()
            {
                now.files.remove(target);
            }
        }
        if now.files == before.files {
            return Ok(());
        }
        let is_new =
            |it: &&String| !before.files.contains_key(*it) && !undone.contains(&it.as_str());
        self.keep_replaced(files, now.files.keys().filter(is_new).collect())
            .await?;
        for (target, digest) in before
            .files
            .iter()
            .filter(|(target, _)| !now.files.contains_key(*target))
        {
            // A file that the agent has changed since is its own.
            let held = files
                .read(&self.state.join(target), MAX_READ_BACK)
                .await?
                .unwrap_or_default();
            if digest::short([held]) == *digest {
                files.remove(&self.state.join(target)).await?;
            }
        }
        for (target, file) in self
            .files
            .iter()
            .filter(|(target, _)| before.files.get(*target) != now.files.get(*target))
        {
            let path = self.state.join(target);
            let merged = file.with_own_keys(files, &path).await?;
            for backup in &file.backups {
                files.remove(&self.state.join(backup)).await?;
            }
            files
                .write(
                    &path,
                    file.mode,
                    merged.as_ref().map_or(&file.content, String::as_bytes),
                )
                .await?;
        }
        files.write(&path, 0o600, &serde_json::to_vec(&now)?).await
    }

    /// Keeps what was made in the machine, at targets that are about to be seeded for the
    /// first time.
    async fn keep_replaced(&self, files: &mut Files, targets: Vec<&String>) -> io::Result<()> {
        let paths: Vec<_> = targets
            .iter()
            .map(|target| self.state.join(target))
            .collect();
        let answers = files.read_into(&paths, u64::MAX, &mut io::sink()).await?;
        for ((target, path), answer) in targets.into_iter().zip(paths).zip(answers) {
            let file = &self.files[target];
            if matches!(answer, Answer::Size(..=MAX_READ_BACK))
                && file.keep.is_none()
                && self
                    .settings
                    .iter()
                    .all(|setting| setting.target != *target)
                && let Some(own) = files
                    .read(&path, MAX_READ_BACK)
                    .await?
                    .filter(|it| *it != file.content)
            {
                let kept = path.with_added_extension("replaced");
                files.write(&kept, 0o600, &own).await?;
                tracing::info!(
                    "your {target} replaces the machine's own, which is kept as {}",
                    kept.display()
                );
            }
        }
        Ok(())
    }

    pub async fn apply_settings(&self, files: &mut Files) -> io::Result<()> {
        for setting in &self.settings {
            let path = self.state.join(&setting.target);
            let before = read_back(files, &path).await?;
            let mut after = before.clone();
            merge(&mut after, &setting.values);
            if after != before {
                files
                    .write(&path, 0o600, Format::of(&path).print(&after)?.as_bytes())
                    .await?;
            }
        }
        Ok(())
    }
}

impl File {
    /// The content, with what the machine holds under the keys that seeding leaves out. A sign-in
    /// made in the machine lives there, and must outlast a change to the host's file.
    async fn with_own_keys(&self, files: &mut Files, path: &Path) -> io::Result<Option<String>> {
        if self.dropped.is_empty() && self.keep.is_none() {
            return Ok(None);
        }
        let format = Format::of(path);
        let mut held = read_back(files, path).await?;
        let mut own = pick(&held, &self.dropped);
        if let Some(keep) = &self.keep {
            for key in keep {
                remove(&mut held, key);
            }
            merge(&mut own, &held);
        }
        let mut merged = format
            .parse(&String::from_utf8_lossy(&self.content))
            .map_err(io::Error::other)?;
        merge(&mut merged, &own);
        format.print(&merged).map(Some)
    }
}

/// What the agent has made unreadable is replaced.
pub(super) async fn read_back(files: &mut Files, path: &Path) -> io::Result<Value> {
    let bytes = files.read(path, MAX_READ_BACK).await?.unwrap_or_default();
    let parsed = document::text_from(&bytes[..]).and_then(|text| Format::of(path).parse(&text));
    Ok(parsed
        .ok()
        .filter(Value::is_object)
        .unwrap_or_else(|| json!({})))
}

/// Whether `held` has every value of a broker's setting, with any bridged port for its `{url}`.
fn was_laid(held: &Value, template: &Value) -> bool {
    match template {
        Value::Object(fields) => fields
            .iter()
            .all(|(name, value)| was_laid(&held[name], value)),
        _ if template.to_string().contains("{url}") => held.to_string().contains(BRIDGED),
        _ => held == template,
    }
}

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
