//! The `folders` of `config.json`: what an agent is in one folder, and in those below it.

use std::path::{Path, PathBuf};

use super::Problem;
use super::agent::{Agent, InFolder, ResolveContext};
use super::format::{MachineBlock, Record, Settings};
use super::ports::Ports;
use super::values::InnerPath;
use crate::base::home::{Home, resolve_existing};
use crate::config::toolchain::Tools;

/// Checks an entry. The error is the rest of a sentence that names it.
pub(super) fn check(written: &str, block: &MachineBlock) -> Result<(), &'static str> {
    if !written.starts_with(['/', '~']) {
        Err("must be an absolute path, or start with ~")
    } else if written.contains('*') {
        Err("must be a folder; patterns with `*` are not supported")
    } else if block.part.is_some() || block.state.is_some() {
        Err("cannot set `part` or `state`, which belong to one agent")
    } else {
        Ok(())
    }
}

/// Returns the agent in each folder that has settings, outer folders first.
pub(super) fn resolve(
    record: &Record,
    context: &ResolveContext,
    home: &Home,
) -> Result<Vec<InFolder>, Problem> {
    let entries = entries(context.settings, home);
    let in_folder = |(path, own): &(PathBuf, &MachineBlock)| {
        let mut record = record.clone();
        for (_, block) in entries.iter().filter(|(above, _)| path.starts_with(above)) {
            let under = record.config.machine.take().unwrap_or_default();
            record.config.machine = Some((*block).clone().over(under));
        }
        let agent = Agent::resolve(record, context)?;
        Ok(InFolder {
            path: path.clone(),
            ports: Ports::of(own),
            agent,
        })
    };
    entries.iter().map(in_folder).collect()
}

/// Returns what the entries hide, as whole paths. So it is hidden in a session above or below them
/// too.
pub(super) fn hidden(settings: &Settings, home: &Home) -> Vec<InnerPath> {
    let mut hidden = Vec::new();
    for (folder, block) in entries(settings, home) {
        for InnerPath(path) in &block.hide {
            hidden.push(InnerPath(folder.join(path).to_string_lossy().into_owned()));
        }
    }
    hidden
}

/// Lists each entry with its resolved path, outer folders first.
fn entries<'a>(settings: &'a Settings, home: &Home) -> Vec<(PathBuf, &'a MachineBlock)> {
    let entries = settings.folders.iter();
    let mut entries: Vec<_> = entries
        .map(|(path, folder)| (resolve_existing(&home.expand(path)), &folder.machine))
        .collect();
    entries.sort_by(|(left, _), (right, _)| left.cmp(right));
    entries
}

impl Settings {
    /// Returns the tools that the settings for every agent name in `folder`.
    pub fn tools_in(&self, folder: &Path, home: &Home) -> Option<Tools> {
        let mut tools = self.machine.tools.clone();
        for (above, block) in entries(self, home) {
            if folder.starts_with(above) {
                tools = Tools::over(block.tools.clone(), tools);
            }
        }
        tools
    }
}

impl Agent {
    /// Returns the agent with the settings of `folder`, which has its links resolved.
    pub fn in_folder(&self, folder: &Path) -> &Self {
        let nearest = self
            .folders
            .iter()
            .rfind(|entry| folder.starts_with(&entry.path));
        match nearest {
            Some(entry) => &entry.agent,
            None => self,
        }
    }

    /// Returns the ports that the person has named for this very folder, and so whatever its trust.
    pub fn ports_named_for(&self, folder: &Path) -> Ports {
        let own = self.folders.iter().rfind(|entry| folder == entry.path);
        own.map(|entry| entry.ports.clone()).unwrap_or_default()
    }
}
