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
use super::{File, Seeds, secrets};
use crate::base::document::{self, Format};
use crate::base::failure::{Context, Failure, Result};
use crate::base::home::Home;
use crate::config::record::{Agent, Seed, Setting};
use crate::config::shared_setups::SharedSetups;
use crate::folders::Folders;
use crate::machine::keys::Brokered;
use crate::machine::overlay::{Budget, HostFile};

/// Agents follow imports no deeper.
const MAX_DEPTH: usize = 5;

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

    fn finish(mut self) -> Seeds {
        self.take_programs();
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
