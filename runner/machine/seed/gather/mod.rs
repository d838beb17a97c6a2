//! Reads the person's set-up for one agent.
//!
//! A record's own seeds are taken as they are. Those of a row lose their secrets and their MCP
//! servers, bring the files that they name, and never keep a session from opening by their size.

mod imports;
mod programs;
mod settings;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::dotted::{pick, remove};
use super::kinds::{is_login_file, is_manifest, is_markdown, leads_astray};
use super::references::CommandPath;
use super::{SeedFile, Seeds, secrets};
use crate::base::document::{self, Format};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::config::record::{Agent, Seed};
use crate::config::shared_setups::SharedSetups;
use crate::folders::Folders;
use crate::machine::keys::Brokered;
use crate::machine::overlay::{Budget, HostFile};

/// How many levels of imports are followed. Agents go no deeper.
const MAX_DEPTH: usize = 5;

/// Where an agent's seeds are read from, and for which folders.
pub struct Sources<'a> {
    pub agent: &'a Agent,
    pub home: &'a Home,
    /// The folder that a row's `~` stands for.
    pub user: &'a Path,
    pub folders: &'a Folders,
}

/// The seeds that have been read so far, and what is still to be done about them.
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
    /// The paths that commands in the settings name.
    programs: Vec<CommandPath>,
}

/// Lists what a trusted folder does not get of the set-up, and then what an untrusted one does not.
pub fn left_out(agent: &Agent, home: &Home) -> [Vec<String>; 2] {
    [
        left_out_of(agent, home, true),
        left_out_of(agent, home, false),
    ]
}

fn left_out_of(agent: &Agent, home: &Home, trusted: bool) -> Vec<String> {
    let seeds = match gather_for_any(agent, home, trusted) {
        Ok(seeds) => seeds,
        Err(failure) => return vec![failure.to_string()],
    };
    let hint = format!("until `acp-runner agents share {}`", agent.id);
    let withheld = seeds.withheld.iter().map(|text| format!("{text} ({hint})"));
    withheld.chain(seeds.left_out).collect()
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

/// Gathers the seeds as for any folder of this trust, with no key brokered.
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
    /// Reads every seed of the agent's.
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

    /// Returns a seed's path on the host.
    fn source(&self, seed: &Seed) -> PathBuf {
        match seed.source.strip_prefix("~/") {
            Some(below) if seed.of_row => self.user.join(below),
            _ => self.home.expand(&seed.source),
        }
    }

    /// Writes a path for the person, with `~` for their home.
    fn shown(&self, path: &Path) -> String {
        match path.strip_prefix(self.user) {
            Ok(below) => format!("~/{}", below.display()),
            Err(_) => path.display().to_string(),
        }
    }

    fn is_in_folders(&self, path: &Path) -> bool {
        self.folders.list.iter().any(|folder| folder.holds(path))
    }
}

impl Gatherer<'_> {
    /// Notes that the machine does not get a file, and why.
    fn leave_out(&mut self, path: &Path, why: impl std::fmt::Display) {
        self.seeds
            .left_out
            .push(format!("{} ({why})", self.from.shown(path)));
    }

    /// Takes the files of one seed, as far as the machine may have them.
    fn take(&mut self, seed: &Seed) -> Result<()> {
        let source = self.from.source(seed);
        if matches!(source.try_exists(), Ok(false)) {
            return Ok(());
        }
        let mut budget = self.budget;
        let found = match budget.walk(&source, seed.of_row) {
            Err(error) if seed.of_row => {
                self.leave_out(&source, error);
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

        let count_before = self.seeds.files.len();
        self.budget = budget;
        for file in &found {
            self.take_file(seed, &source, file)?;
        }
        let has_taken_any = self.seeds.files.len() > count_before;
        if seed.of_row
            && has_taken_any
            && let Some(below) = seed.source.strip_prefix("~/")
        {
            self.seeds.links.insert(below.into(), seed.target.clone());
        }
        Ok(())
    }

    /// Takes one of the files that were found at a seed's `source`.
    fn take_file(&mut self, seed: &Seed, source: &Path, found: &HostFile) -> Result<()> {
        let mut target = found.under(&seed.target);
        if target.as_os_str().is_empty() {
            target = source.file_name().unwrap_or_default().into();
        }
        let name = target.to_string_lossy().into_owned();
        let gets_settings = self
            .seeds
            .settings
            .iter()
            .any(|setting| setting.target == name);

        if is_login_file(&found.path, &target, self.from.agent.row) {
            tracing::debug!("{} is a sign-in, and is not seeded", found.path.display());
        } else if seed.of_row {
            match self.take_of_row(seed, found, &name) {
                // A file that cannot take the row's settings is reported under its name on the
                // host.
                Err(failure) if gets_settings && self.is_exposed => return Err(failure),
                Err(failure) => self.seeds.left_out.push(failure.to_string()),
                Ok(()) => {}
            }
        } else if self.is_exposed || is_markdown(&target) {
            if gets_settings {
                parse(&found.path)?;
            }
            self.seeds.files.insert(name, read(found, seed)?);
        }
        Ok(())
    }

    /// Takes a file that the row names, less its secrets and with the files that it imports.
    fn take_of_row(&mut self, seed: &Seed, found: &HostFile, target: &str) -> Result<()> {
        if seed.restricts.is_some() {
            return self.take_settings(seed, found, target);
        }
        if leads_astray(found, &self.from.source(seed)) {
            let why = "a link inside your set-up leads to it from elsewhere";
            self.leave_out(&found.path, why);
            return Ok(());
        }
        let may_hold_secret = self.is_exposed || is_manifest(target);
        let Some(mut file) = self.read_unless_secret(found, may_hold_secret)? else {
            return Ok(());
        };
        if is_manifest(target) {
            self.take_manifest(&found.path, &mut file)?;
        }
        let depth = if seed.imports { MAX_DEPTH } else { 0 };
        self.take_with_imports(&found.path, target, file, depth);
        Ok(())
    }

    /// Reads a file as it is, unless its name, or without `may_hold_secret` its text, shows a
    /// secret.
    fn read_unless_secret(
        &mut self,
        found: &HostFile,
        may_hold_secret: bool,
    ) -> Result<Option<SeedFile>> {
        let content = std::fs::read(&found.path).context(|| self.from.shown(&found.path))?;
        let real = found.path.canonicalize().unwrap_or_default();
        let has_secret_name =
            secrets::is_secrets_file(&found.path) || secrets::is_secrets_file(&real);
        if has_secret_name || (!may_hold_secret && secrets::is_in(&content)) {
            self.leave_out(
                &found.path,
                "it may hold a secret; a hook that needs it will not run",
            );
            return Ok(None);
        }
        Ok(Some(SeedFile {
            content,
            mode: found.mode,
            ..SeedFile::default()
        }))
    }

    /// Reads a file that no seed names, and that is taken because another file names it.
    fn read_referenced(&mut self, path: &Path) -> Option<SeedFile> {
        let read = match self.budget.walk(path, false) {
            Ok(found) => self.read_unless_secret(found.first()?, false),
            Err(error) => Err(Failure::new(format!("{}: {error}", self.from.shown(path)))),
        };
        read.unwrap_or_else(|failure| {
            self.seeds.left_out.push(failure.to_string());
            None
        })
    }

    /// Takes the scripts that the settings name, and drops the servers that they turn off.
    fn finish(mut self) -> Seeds {
        self.take_programs();
        let is_off = |name: &Value| {
            self.disabled.contains(name)
                || self
                    .allowed
                    .as_ref()
                    .is_some_and(|allowed| !allowed.contains(name))
        };
        self.seeds
            .servers
            .retain(|server| !is_off(&server.entry["name"]));
        self.seeds.left_out.dedup();
        self.seeds
    }
}

/// Reads a file of a record's own seed, with its `keep` and `drop` applied.
fn read(found: &HostFile, seed: &Seed) -> Result<SeedFile> {
    let reading = || format!("cannot seed from {}", found.path.display());
    let file = SeedFile {
        mode: found.mode,
        dropped: seed.drop.clone(),
        keep: seed.keep.clone(),
        ..SeedFile::default()
    };
    if seed.keep.is_none() && seed.drop.is_empty() {
        return Ok(SeedFile {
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
    for key in &seed.drop {
        remove(&mut value, key);
    }
    let content = Format::of(&found.under(&seed.target))
        .print(&value)
        .context(reading)?
        .into_bytes();
    Ok(SeedFile { content, ..file })
}

/// Reads a file of settings, which must hold an object or nothing.
fn parse(path: &Path) -> Result<Value> {
    let text = document::read_text(path)?;
    let parsed = Format::of(path).parse(&text);
    match parsed.map_err(|problem| problem.in_file(path))? {
        Value::Null => Ok(json!({})),
        settings @ Value::Object(_) => Ok(settings),
        _ => Err(Failure::new(format!(
            "{}: line 1: expected an object of settings",
            path.display()
        ))),
    }
}
