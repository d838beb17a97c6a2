//! Writes the seeds that have changed since the last start, by a ledger that the machine keeps.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::dotted::{merge, pick, remove};
use super::{MAX_READ_BACK, SeedFile, Seeds, read_back};
use crate::base::digest;
use crate::base::document::{Format, Version1};
use crate::base::machine_paths::HOME;
use crate::engine::archive::OWNER_ONLY;
use crate::link::{Answer, Files};

/// This file in the state folder has the digest of each file as it was last seeded.
const LEDGER: &str = ".acp-runner-seeds.json";
/// The name that it has in the home folder, whose registry settings have the first.
const SECOND_LEDGER: &str = ".acp-runner-state-seeds.json";

/// The digest of each file as it was last seeded, by its path.
#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    version: Version1,
    files: BTreeMap<String, String>,
}

impl Ledger {
    /// Reads the ledger. One that is missing or unreadable counts as empty.
    ///
    /// The agent can write it. At worst its own state is seeded again, or is not.
    async fn read(files: &mut Files, path: &Path) -> io::Result<Self> {
        let bytes = files.read(path, MAX_READ_BACK).await?.unwrap_or_default();
        Ok(serde_json::from_slice(&bytes).unwrap_or_default())
    }
}

impl Seeds {
    /// Writes the files that have changed on the host, and removes those that are gone from it.
    pub async fn write_changed(&self, files: &mut Files, undone: &[&str]) -> io::Result<()> {
        let path = self.ledger_path();
        let mut before = Ledger::read(files, &path).await?;
        before
            .files
            .retain(|target, _| !undone.contains(&target.as_str()));
        let now = self.next_ledger(files, &before).await?;
        if now.files == before.files {
            return Ok(());
        }

        let is_new = |target: &&String| {
            !before.files.contains_key(*target) && !undone.contains(&target.as_str())
        };
        let new_targets = now.files.keys().filter(is_new).collect();
        self.keep_replaced(files, new_targets).await?;
        for (target, digest) in &before.files {
            if !now.files.contains_key(target) {
                self.remove_if_unchanged(files, target, digest).await?;
            }
        }
        for (target, file) in &self.files {
            if before.files.get(target) != now.files.get(target) {
                self.write_file(files, target, file).await?;
            }
        }
        files
            .write(&path, OWNER_ONLY, &serde_json::to_vec(&now)?)
            .await
    }

    fn ledger_path(&self) -> PathBuf {
        let is_state_at_home = self.state == Path::new(HOME) && !self.keeps_own;
        let name = if is_state_at_home {
            SECOND_LEDGER
        } else {
            LEDGER
        };
        self.state.join(name)
    }

    /// Returns the ledger as it will be, without the files that stay the machine's own.
    async fn next_ledger(&self, files: &mut Files, before: &Ledger) -> io::Result<Ledger> {
        let mut ledger = Ledger::default();
        for (target, file) in &self.files {
            if self.keeps_own && !before.files.contains_key(target) {
                let own = files.read(&self.state.join(target), MAX_READ_BACK).await?;
                if own.is_some() {
                    continue;
                }
            }
            ledger
                .files
                .insert(target.clone(), digest::short([&file.content]));
        }
        Ok(ledger)
    }

    /// Removes a file that was seeded with this digest. One that the agent has changed is its own.
    async fn remove_if_unchanged(
        &self,
        files: &mut Files,
        target: &str,
        digest: &str,
    ) -> io::Result<()> {
        let path = self.state.join(target);
        let held = files.read(&path, MAX_READ_BACK).await?.unwrap_or_default();
        if digest::short([held]) == digest {
            files.remove(&path).await?;
        }
        Ok(())
    }

    async fn write_file(&self, files: &mut Files, target: &str, file: &SeedFile) -> io::Result<()> {
        let path = self.state.join(target);
        let merged = file.with_own_keys(files, &path).await?;
        for backup in &file.backups {
            files.remove(&self.state.join(backup)).await?;
        }
        let content = match &merged {
            Some(merged) => merged.as_bytes(),
            None => &file.content,
        };
        files.write(&path, file.mode, content).await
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
            let is_readable = matches!(answer, Answer::Size(..=MAX_READ_BACK));
            let has_settings = self
                .settings
                .iter()
                .any(|setting| setting.target == *target);
            if !is_readable || file.keep.is_some() || has_settings {
                continue;
            }
            if let Some(own) = files.read(&path, MAX_READ_BACK).await?
                && own != file.content
            {
                let kept = path.with_added_extension("replaced");
                files.write(&kept, OWNER_ONLY, &own).await?;
                tracing::info!(
                    "your {target} replaces the machine's own, which is kept as {}",
                    kept.display()
                );
            }
        }
        Ok(())
    }
}

impl SeedFile {
    /// Returns the content with what the machine holds under the keys that are left out, if any
    /// are.
    ///
    /// A sign-in made in the machine lives there, and must outlast a change to the host's file.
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
