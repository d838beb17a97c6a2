//! Reads the person's set-up for one agent.
//!
//! A record's own seeds are taken as they are. Those of a row lose their secrets and their MCP
//! servers, bring the files that they name, and never keep a session from opening by their size.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use serde_json::{Value, json};

use super::dotted::{find, find_mut, pick, remove};
use super::kinds::{is_login_file, is_manifest, is_markdown, leads_astray};
use super::servers::{self, Found};
use super::{File, Seeds, references, secrets};
use crate::base::digest;
use crate::base::document::{self, Format};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::base::text::some_of;
use crate::config::record::{Agent, CheckStep, Seed, Setting};
use crate::config::shared_setups::SharedSetups;
use crate::sandbox::folders::Folders;
use crate::sandbox::machine::keys::Brokered;
use crate::sandbox::machine::overlay::{Budget, HostFile};

/// Agents follow imports no deeper.
const MAX_DEPTH: usize = 5;
const SCRIPTS: [&str; 10] = [
    "sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "rb", "yaml",
];
const UNTRUSTED: &str = "the folder is not trusted";

pub struct Sources<'a> {
    pub agent: &'a Agent,
    pub home: &'a Home,
    /// The folder that a row's `~` stands for.
    pub user: &'a Path,
    pub folders: &'a Folders,
}

struct Gatherer<'a> {
    from: &'a Sources<'a>,
    seeds: Seeds,
    budget: Budget,
    /// Whether the machine may have what could hold a secret.
    is_exposed: bool,
    /// Whether it may have the person's instructions, skills, hooks and plugins.
    has_free_text: bool,
    /// The servers that some settings turn off by name.
    disabled: Vec<Value>,
    /// The only servers that some settings allow, if any do.
    allowed: Option<Vec<Value>>,
    programs: Vec<(PathBuf, bool)>,
}

/// What a trusted and an untrusted folder do not get.
pub fn left_out(agent: &Agent, home: &Home) -> [Vec<String>; 2] {
    [true, false].map(|trusted| match gather_for_any(agent, home, trusted) {
        Ok(Seeds {
            left_out, withheld, ..
        }) => {
            let hint = format!("until `acp-runner agents share {}`", agent.id);
            let withheld = withheld.into_iter().map(|text| format!("{text} ({hint})"));
            withheld.chain(left_out).collect()
        }
        Err(failure) => vec![failure.to_string()],
    })
}

/// Lists the free text that an untrusted folder lacks, unless the person has decided about it.
pub fn undecided_text(agent: &Agent, home: &Home) -> Result<Vec<String>> {
    let seeds = gather_for_any(agent, home, false)?;
    Ok(if seeds.awaits_answer {
        seeds.withheld
    } else {
        Vec::new()
    })
}

fn gather_for_any(agent: &Agent, home: &Home, trusted: bool) -> Result<Seeds> {
    let folders = Folders {
        trusted,
        ..Folders::NONE
    };
    Sources {
        agent,
        home,
        user: &home.user,
        folders: &folders,
    }
    .gather(&Brokered::default())
}

impl Sources<'_> {
    pub fn gather(&self, keys: &Brokered) -> Result<Seeds> {
        let agent = self.agent;
        let seeds = Seeds {
            state: agent.machine.state.clone().into(),
            settings: [&agent.settings[..], &keys.settings].concat(),
            stale_settings: keys.stale_settings.clone(),
            ..Seeds::default()
        };
        let is_exposed = self.folders.trusted || agent.expose_to_untrusted;
        let answer = if is_exposed {
            Some(true)
        } else {
            SharedSetups::answer(self.home, &agent.id)?
        };
        let mut gatherer = Gatherer {
            from: self,
            seeds,
            budget: Budget::default(),
            is_exposed,
            has_free_text: answer == Some(true),
            disabled: Vec::new(),
            allowed: None,
            programs: Vec::new(),
        };
        for seed in &agent.machine.seed {
            gatherer.take(seed)?;
        }
        let mut seeds = gatherer.finish();
        seeds.awaits_answer = answer.is_none() && !seeds.withheld.is_empty();
        Ok(seeds)
    }

    fn source(&self, seed: &Seed) -> PathBuf {
        let below = seed.source.strip_prefix("~/").filter(|_| seed.of_row);
        below.map_or_else(
            || self.home.expand(&seed.source),
            |below| self.user.join(below),
        )
    }

    fn shown(&self, path: &Path) -> String {
        path.strip_prefix(self.user).map_or_else(
            |_| path.display().to_string(),
            |it| format!("~/{}", it.display()),
        )
    }
}

impl Gatherer<'_> {
    fn leave(&mut self, path: &Path, why: impl std::fmt::Display) {
        self.seeds
            .left_out
            .push(format!("{} ({why})", self.from.shown(path)));
    }

    fn take(&mut self, seed: &Seed) -> Result<()> {
        let source = self.from.source(seed);
        if matches!(source.try_exists(), Ok(false)) {
            return Ok(());
        }
        let mut budget = self.budget;
        let found = match budget.walk(&source, seed.of_row) {
            Err(error) if seed.of_row => {
                self.leave(&source, error);
                return Ok(());
            }
            found => found.context(|| format!("cannot seed from {}", source.display()))?,
        };
        let is_settings = seed.of_row && seed.restricts.is_some();
        if !self.has_free_text && !is_settings {
            if found
                .iter()
                .any(|file| seed.of_row || is_markdown(&file.path))
            {
                self.seeds.withheld.push(self.from.shown(&source));
            }
            return Ok(());
        }
        let count = self.seeds.files.len();
        self.budget = budget;
        for found in found {
            let target = found.under(&seed.target);
            let target = if target.as_os_str().is_empty() {
                source.file_name().unwrap_or_default().into()
            } else {
                target
            };
            let name = target.to_string_lossy().into_owned();
            let is_laid_over = self
                .seeds
                .settings
                .iter()
                .any(|it: &Setting| it.target == name);
            if is_login_file(&found.path, &target, self.from.agent.row) {
                tracing::debug!("{} is a sign-in, and is not seeded", found.path.display());
            } else if seed.of_row {
                match self.take_of_row(seed, &found, &name) {
                    // A file that cannot take the row's settings is reported under its
                    // name on the host.
                    Err(failure) if is_laid_over && self.is_exposed => return Err(failure),
                    Err(failure) => self.seeds.left_out.push(failure.to_string()),
                    Ok(()) => {}
                }
            } else if self.is_exposed || is_markdown(&target) {
                is_laid_over.then(|| parse(&found.path)).transpose()?;
                self.seeds.files.insert(name, read(&found, seed)?);
            }
        }
        if let Some(below) = seed
            .source
            .strip_prefix("~/")
            .filter(|_| seed.of_row && self.seeds.files.len() > count)
        {
            self.seeds.links.insert(below.into(), seed.target.clone());
        }
        Ok(())
    }

    fn take_of_row(&mut self, seed: &Seed, found: &HostFile, target: &str) -> Result<()> {
        if seed.restricts.is_some() {
            return self.take_settings(seed, found, target);
        }
        if leads_astray(found, &self.from.source(seed)) {
            self.leave(
                &found.path,
                "a link inside your set-up leads to it from elsewhere",
            );
        } else if let Some(mut file) = self.plain(found, self.is_exposed || is_manifest(target))? {
            if is_manifest(target) {
                self.take_manifest(&found.path, &mut file)?;
            }
            self.take_with_imports(
                &found.path,
                target,
                file,
                if seed.imports { MAX_DEPTH } else { 0 },
            );
        }
        Ok(())
    }

    /// A plugin's or a hook's own settings lose their secrets too.
    fn take_manifest(&mut self, path: &Path, file: &mut File) -> Result<()> {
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

    /// A file as it is, unless it has or may have a secret.
    fn plain(&mut self, found: &HostFile, may_hold_secret: bool) -> Result<Option<File>> {
        let content = std::fs::read(&found.path).context(|| self.from.shown(&found.path))?;
        let real = found.path.canonicalize().unwrap_or_default();
        if [&found.path, &real]
            .into_iter()
            .any(|it| secrets::is_their_file(it))
            || !may_hold_secret && secrets::is_in(&content)
        {
            self.leave(
                &found.path,
                "it may hold a secret; a hook that needs it will not run",
            );
            return Ok(None);
        }
        Ok(Some(File {
            content,
            mode: found.mode,
            ..File::default()
        }))
    }

    /// A file that no seed names, and that is taken because another names it.
    fn named(&mut self, path: &Path) -> Option<File> {
        let found = self
            .budget
            .walk(path, false)
            .map_err(|it| Failure::new(format!("{}: {it}", self.from.shown(path))));
        let found =
            found.and_then(|found| found.first().map_or(Ok(None), |it| self.plain(it, false)));
        found.unwrap_or_else(|failure| {
            self.seeds.left_out.push(failure.to_string());
            None
        })
    }

    /// An import that leaves the file's own folder is put below it, where every agent may follow.
    fn take_with_imports(&mut self, source: &Path, target: &str, mut file: File, depth: usize) {
        // This ends a circle of imports.
        self.seeds.files.insert(target.to_owned(), File::default());
        let text = if depth > 0 {
            String::from_utf8(file.content.clone()).unwrap_or_default()
        } else {
            String::new()
        };
        for range in references::imports(&text).into_iter().rev() {
            let given = PathBuf::from(text[range.clone()].replace("\\ ", " "));
            let beside = [source.to_owned(), source.canonicalize().unwrap_or_default()]
                .map(|it| it.with_file_name(&given));
            let in_home = given
                .strip_prefix("~")
                .map(|below| self.from.user.join(below));
            let found = in_home
                .into_iter()
                .chain(beside)
                .find(|it| it.is_file())
                .and_then(|it| it.canonicalize().ok());
            // The machine has the session's folders, and an agent may have written what is in them.
            let Some(path) =
                found.filter(|it| !self.from.folders.list.iter().any(|folder| folder.holds(it)))
            else {
                continue;
            };
            let mut below: PathBuf = given
                .components()
                .filter(|it| *it != Component::CurDir)
                .collect();
            if given.starts_with("~")
                || !below
                    .components()
                    .all(|it| matches!(it, Component::Normal(_)))
            {
                let name = path
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .replace(' ', "-");
                below = format!(
                    "imports/{}-{name}",
                    digest::short([path.as_os_str().as_encoded_bytes()])
                )
                .into();
                file.content
                    .splice(range, below.as_os_str().as_encoded_bytes().iter().copied());
            }
            let target = Path::new(target)
                .with_file_name(below)
                .to_string_lossy()
                .into_owned();
            if !self.seeds.files.contains_key(&target)
                && !is_login_file(&path, Path::new(&target), self.from.agent.row)
                && let Some(imported) = self.named(&path)
            {
                self.take_with_imports(&path, &target, imported, depth - 1);
            }
        }
        self.seeds.files.insert(target.to_owned(), file);
    }

    fn take_settings(&mut self, seed: &Seed, found: &HostFile, target: &str) -> Result<()> {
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
        let (dropped, backups) = (seed.drop.clone(), seed.backups.clone());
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
        let (agent, folders) = (self.from.agent, self.from.folders);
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

    fn finish(mut self) -> Seeds {
        for (path, is_program) in std::mem::take(&mut self.programs) {
            let below = path
                .strip_prefix(self.from.user)
                .ok()
                .filter(|it| it.components().all(|it| matches!(it, Component::Normal(_))));
            let is_there = ["/bin", "/usr/bin"].iter().any(|it| path.starts_with(it))
                || below.is_none()
                    && self
                        .from
                        .folders
                        .list
                        .iter()
                        .any(|folder| folder.holds(&path))
                || below
                    .is_some_and(|below| self.seeds.links.keys().any(|it| below.starts_with(it)));
            let Some(about) = path.metadata().ok().filter(|it| it.is_file() && !is_there) else {
                continue;
            };
            let is_script = about.permissions().mode() & 0o100 != 0
                || path.canonicalize().is_ok_and(|real| {
                    SCRIPTS
                        .iter()
                        .any(|it| real.extension().is_some_and(|own| own == *it))
                });
            match below.filter(|_| is_script) {
                Some(below) => {
                    let target = Path::new("home").join(below).to_string_lossy().into_owned();
                    if let Some(file) = self.named(&path) {
                        self.seeds.files.insert(target.clone(), file);
                        self.seeds.links.insert(below.to_owned(), target);
                    }
                }
                None if is_program || is_script || below.is_some() => {
                    self.leave(
                        &path,
                        "a command in the settings needs it, and will fail; \
                         `machine.copy` can bring it",
                    );
                }
                None => {}
            }
        }
        let is_off = |name: &Value| {
            self.disabled.contains(name)
                || self.allowed.as_ref().is_some_and(|it| !it.contains(name))
        };
        self.seeds
            .servers
            .retain(|server| !is_off(&server.entry["name"]));
        self.seeds.left_out.dedup();
        self.seeds
    }
}

fn read(found: &HostFile, seed: &Seed) -> Result<File> {
    let reading = || format!("cannot seed from {}", found.path.display());
    let file = File {
        mode: found.mode,
        dropped: seed.drop.clone(),
        keep: seed.keep.clone(),
        ..File::default()
    };
    if seed.keep.is_none() && seed.drop.is_empty() {
        return Ok(File {
            content: std::fs::read(&found.path).context(reading)?,
            ..file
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
    let content = Format::of(&found.under(&seed.target))
        .print(&value)
        .context(reading)?
        .into_bytes();
    Ok(File { content, ..file })
}

fn parse(path: &Path) -> Result<Value> {
    match Format::of(path)
        .parse(&document::read_text(path)?)
        .map_err(|problem| problem.in_file(path))?
    {
        Value::Null => Ok(json!({})),
        settings @ Value::Object(_) => Ok(settings),
        _ => Err(Failure::new(format!(
            "{}: line 1: expected an object of settings",
            path.display()
        ))),
    }
}
