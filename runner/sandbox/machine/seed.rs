//! Seeds the state volume from the person's own settings, and lays the row's over them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::keys::{BRIDGED, Brokered};
use super::overlay::{Budget, HostFile};
use crate::base::digest;
use crate::base::document::{self, Format, Version1};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::config::record::{Agent, Row, Seed, Setting};
use crate::sandbox::link::Files;

/// This file in the state folder has the digest of each file as it was last seeded.
const LEDGER: &str = ".acp-runner-seeds.json";
const MAX_READ_BACK: u64 = 64 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    version: Version1,
    files: BTreeMap<String, String>,
}

struct File {
    content: Vec<u8>,
    mode: u32,
    /// Keys that were left out, whose values in the machine are its own.
    dropped: Vec<String>,
    keep: Option<Vec<String>>,
}

pub struct Seeds {
    state: PathBuf,
    files: BTreeMap<String, File>,
    settings: Vec<Setting>,
    stale_settings: Vec<Setting>,
    /// Whether a file that is there, and was never seeded, is left as it is.
    spares_own: bool,
}

impl Seeds {
    /// Settings files can hold keys, so without `is_exposed` only instructions are taken.
    pub fn gather(agent: &Agent, home: &Home, is_exposed: bool, keys: &Brokered) -> Result<Self> {
        let settings = [&agent.settings[..], &keys.settings].concat();
        let mut files = BTreeMap::new();
        let mut budget = Budget::default();
        for seed in &agent.machine.seed {
            let source = home.expand(&seed.source);
            if matches!(source.try_exists(), Ok(false)) {
                continue;
            }
            for found in
                budget.walk(&source).context(|| format!("cannot seed from {}", source.display()))?
            {
                let target = found.under(&seed.target);
                let target = if target.as_os_str().is_empty() {
                    source.file_name().unwrap_or_default().into()
                } else {
                    target
                };
                if is_login_file(&found.path, &target, agent.row) {
                    tracing::debug!("{} is a sign-in, and is not seeded", found.path.display());
                } else if is_exposed
                    || target.extension().is_some_and(|extension| extension == "md")
                {
                    files.insert(target.to_string_lossy().into_owned(), read(&found, seed)?);
                }
            }
        }
        // A file that cannot take the row's settings is reported under its name on the host.
        for seed in agent.machine.seed.iter().filter(|seed| files.contains_key(&seed.target)) {
            if settings.iter().any(|setting| setting.target == seed.target) {
                parse(&home.expand(&seed.source))?;
            }
        }
        Ok(Self {
            state: agent.machine.state.clone().into(),
            files,
            settings,
            stale_settings: keys.stale_settings.clone(),
            spares_own: false,
        })
    }

    pub fn digest(&self) -> String {
        digest::short(
            self.files.iter().flat_map(|(target, file)| [target.as_bytes(), &file.content]),
        )
    }

    /// Texts to keep in `folder`, by their paths below it. The machine's own files stay.
    pub fn of_texts<'a>(
        folder: &str,
        texts: impl Iterator<Item = (&'a &'a str, &'a String)>,
    ) -> Self {
        let file = |text: &String| File {
            content: text.clone().into(),
            mode: 0o600,
            dropped: Vec::new(),
            keep: None,
        };
        let files = texts.map(|(path, text)| ((*path).to_owned(), file(text))).collect();
        Self {
            state: folder.into(),
            files,
            settings: Vec::new(),
            stale_settings: Vec::new(),
            spares_own: true,
        }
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
        for target in stale.iter().map(|it| it.target.as_str()).collect::<BTreeSet<_>>() {
            let path = self.state.join(target);
            let before = read_back(files, &path).await?;
            let mut after = before.clone();
            for stale in
                stale.iter().filter(|it| it.target == target && was_laid(&before, &it.values))
            {
                unmerge(&mut after, &stale.values);
            }
            if after != before {
                files.write(&path, 0o600, Format::of(&path).print(&after)?.as_bytes()).await?;
                undone.push(target);
            }
        }
        Ok(undone)
    }

    /// Writes the files that have changed on the host, and removes those that are gone from it.
    pub async fn write_changed(&self, files: &mut Files, undone: &[&str]) -> io::Result<()> {
        let path = self.state.join(LEDGER);
        // The agent can write the ledger. At worst its own state is seeded again, or is not.
        let before = files
            .read(&path, MAX_READ_BACK)
            .await?
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut before: Ledger = before.unwrap_or_default();
        before.files.retain(|target, _| !undone.contains(&target.as_str()));
        let digests = self
            .files
            .iter()
            .map(|(target, file)| (target.clone(), digest::short([&file.content])));
        let mut now = Ledger { version: Version1, files: digests.collect() };
        for target in
            self.files.keys().filter(|it| self.spares_own && !before.files.contains_key(*it))
        {
            if files.read(&self.state.join(target), MAX_READ_BACK).await?.is_some() {
                now.files.remove(target);
            }
        }
        if now.files == before.files {
            return Ok(());
        }
        for (target, digest) in
            before.files.iter().filter(|(target, _)| !now.files.contains_key(*target))
        {
            // A file that the agent has changed since is its own.
            let held =
                files.read(&self.state.join(target), MAX_READ_BACK).await?.unwrap_or_default();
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
            files
                .write(&path, file.mode, merged.as_ref().map_or(&file.content, String::as_bytes))
                .await?;
        }
        files.write(&path, 0o600, &serde_json::to_vec(&now)?).await
    }

    async fn apply_settings(&self, files: &mut Files) -> io::Result<()> {
        for setting in &self.settings {
            let path = self.state.join(&setting.target);
            let before = read_back(files, &path).await?;
            let mut after = before.clone();
            merge(&mut after, &setting.values);
            if after != before {
                files.write(&path, 0o600, Format::of(&path).print(&after)?.as_bytes()).await?;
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
        let mut merged =
            format.parse(&String::from_utf8_lossy(&self.content)).map_err(io::Error::other)?;
        merge(&mut merged, &own);
        format.print(&merged).map(Some)
    }
}

/// What the agent has made unreadable is replaced.
pub(super) async fn read_back(files: &mut Files, path: &Path) -> io::Result<Value> {
    let bytes = files.read(path, MAX_READ_BACK).await?.unwrap_or_default();
    let parsed = document::text_from(&bytes[..]).and_then(|text| Format::of(path).parse(&text));
    Ok(parsed.ok().filter(Value::is_object).unwrap_or_else(|| json!({})))
}

/// Refreshing a copied token would sign the host out.
fn is_login_file(source: &Path, target: &Path, row: &Row) -> bool {
    let real = source.canonicalize().unwrap_or_else(|_| source.to_owned());
    let mut on_hosts = Row::all().flat_map(|row| row.login.files.keys());
    row.login.files.values().any(|in_state| target == Path::new(in_state))
        || on_hosts.any(|known| source.ends_with(known) || real.ends_with(known))
}

fn read(found: &HostFile, seed: &Seed) -> Result<File> {
    let reading = || format!("cannot seed from {}", found.path.display());
    if seed.keep.is_none() && seed.drop.is_empty() {
        return Ok(File {
            content: std::fs::read(&found.path).context(reading)?,
            mode: found.mode,
            dropped: Vec::new(),
            keep: None,
        });
    }
    if !found.below.as_os_str().is_empty() {
        return Err(Failure::new(format!(
            "`keep` and `drop` apply to a file, and the seed {} is a folder",
            seed.source
        )));
    }
    let mut value = parse(&found.path)?;
    if let Some(keep) = &seed.keep {
        value = pick(&value, keep);
    }
    seed.drop.iter().for_each(|key| remove(&mut value, key));
    let content =
        Format::of(&found.under(&seed.target)).print(&value).context(reading)?.into_bytes();
    Ok(File { content, mode: found.mode, dropped: seed.drop.clone(), keep: seed.keep.clone() })
}

fn parse(path: &Path) -> Result<Value> {
    match Format::of(path)
        .parse(&document::read_text(path)?)
        .map_err(|problem| problem.in_file(path))?
    {
        Value::Null => Ok(json!({})),
        settings @ Value::Object(_) => Ok(settings),
        _ => {
            Err(Failure::new(format!("{}: line 1: expected an object of settings", path.display())))
        }
    }
}

/// Each way to read `key` as a name in an object and the rest of a path. Names may have dots.
fn readings(key: &str) -> impl Iterator<Item = (&str, &str)> {
    key.match_indices('.').map(|(dot, _)| (&key[..dot], &key[dot + 1..]))
}

pub(super) fn remove(value: &mut Value, key: &str) {
    let Some(object) = value.as_object_mut() else { return };
    object.shift_remove(key);
    for (name, rest) in readings(key) {
        object.get_mut(name).into_iter().for_each(|inner| remove(inner, rest));
    }
}

fn pick(value: &Value, keys: &[impl AsRef<str>]) -> Value {
    let mut picked = json!({});
    for key in keys.iter().map(AsRef::as_ref) {
        let whole = value.get(key).map(|found| (key, found.clone()));
        let nested = readings(key)
            .filter_map(|(name, rest)| Some((name, pick(value.get(name)?, &[rest]))))
            .filter(|(_, inner)| *inner != json!({}));
        whole
            .into_iter()
            .chain(nested)
            .for_each(|(name, found)| merge(&mut picked, &json!({ name: found })));
    }
    picked
}

pub(super) fn merge(under: &mut Value, over: &Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => over
            .iter()
            .for_each(|(name, value)| merge(under.entry(name).or_insert(Value::Null), value)),
        (under, over) => *under = over.clone(),
    }
}

/// Whether `held` has every value of a broker's setting, with any bridged port for its `{url}`.
fn was_laid(held: &Value, template: &Value) -> bool {
    match template {
        Value::Object(fields) => fields.iter().all(|(name, value)| was_laid(&held[name], value)),
        _ if template.to_string().contains("{url}") => held.to_string().contains(BRIDGED),
        _ => held == template,
    }
}

fn unmerge(under: &mut Value, over: &Value) {
    let Some(fields) = under.as_object_mut() else { return };
    fields.retain(|name, value| {
        let Some(laid) = over.get(name) else { return true };
        unmerge(value, laid);
        value.as_object().is_some_and(|rest| !rest.is_empty())
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dotted_keys_reach_nested_and_flat_settings() {
        let mut settings = json!({ "a": { "b": 1, "c": 2 }, "a.b": 3, "d": 4 });
        assert_eq!(pick(&settings, &["a.b", "x.y"]), json!({ "a.b": 3, "a": { "b": 1 } }));
        remove(&mut settings, "a.b");
        assert_eq!(settings, json!({ "a": { "c": 2 }, "d": 4 }));
    }
}
