//! The `folders` of `config.json`: what an agent is in one folder, and in those below it.

use std::path::{Path, PathBuf};

use super::Problem;
use super::agent::{Agent, InFolder, Surroundings};
use super::format::{MachineBlock, Record, Settings};
use super::ports::Ports;
use super::values::InnerPath;
use crate::base::home::{Home, resolve_existing};
use crate::config::toolchain::Tools;

/// What is wrong with an entry, as the rest of a sentence that names it.
pub(super) fn check(written: &str, block: &MachineBlock) -> Result<(), &'static str> {
    if !(written.starts_with(['/', '~'])) {
        Err("must be an absolute path, or start with ~")
    } else if written.contains('*') {
        Err("must be a folder; patterns with `*` are not supported")
    } else if block.part.is_some() || block.state.is_some() {
        Err("cannot set `part` or `state`, which belong to one agent")
    } else {
        Ok(())
    }
}

/// The agent in each folder that has settings, outer folders first.
pub(super) fn resolve(
    record: &Record,
    around: &Surroundings,
    home: &Home,
) -> Result<Vec<InFolder>, Problem> {
    let entries = entries(around.settings, home);
    let in_folder = |(path, own): &(PathBuf, &MachineBlock)| {
        let mut record = record.clone();
        for (_, block) in entries.iter().filter(|(above, _)| path.starts_with(above)) {
            let under = record.config.machine.take().unwrap_or_default();
            record.config.machine = Some((*block).clone().over(under));
        }
        let agent = Agent::resolve(record, around)?;
        Ok(InFolder {
            path: path.clone(),
            ports: Ports::of(own),
            agent,
        })
    };
    entries.iter().map(in_folder).collect()
}

/// What the entries hide, as whole paths. So it is hidden in a session above or below them too.
pub(super) fn hidden(settings: &Settings, home: &Home) -> Vec<InnerPath> {
    let of_entry = |(folder, block): (PathBuf, &MachineBlock)| {
        let whole = |it: &InnerPath| InnerPath(folder.join(&it.0).to_string_lossy().into_owned());
        block.hide.iter().map(whole).collect::<Vec<_>>()
    };
    entries(settings, home)
        .into_iter()
        .flat_map(of_entry)
        .collect()
}

fn entries<'a>(settings: &'a Settings, home: &Home) -> Vec<(PathBuf, &'a MachineBlock)> {
    let entries = settings.folders.iter();
    let mut entries: Vec<_> = entries
        .map(|(path, it)| (resolve_existing(&home.expand(path)), &it.machine))
        .collect();
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    entries
}

impl Settings {
    /// The tools that the settings for every agent name in `folder`.
    pub fn tools_in(&self, folder: &Path, home: &Home) -> Option<Tools> {
        let own = entries(self, home)
            .into_iter()
            .filter(|(above, _)| folder.starts_with(above));
        own.fold(self.machine.tools.clone(), |under, (_, it)| {
            Tools::over(it.tools.clone(), under)
        })
    }
}

impl Agent {
    /// The agent with the settings of `folder`, which has its links resolved.
    pub fn in_folder(&self, folder: &Path) -> &Self {
        let nearest = self.folders.iter().rfind(|it| folder.starts_with(&it.path));
        nearest.map_or(self, |it| &it.agent)
    }

    /// The ports that the person has named for this very folder, and so whatever its trust.
    pub fn ports_named_for(&self, folder: &Path) -> Ports {
        let own = self.folders.iter().rfind(|it| folder == it.path);
        own.map(|it| it.ports.clone()).unwrap_or_default()
    }
}
