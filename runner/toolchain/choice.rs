//! Which sets a session is offered: those that the person names, that its folders call for, and the
//! everyday ones.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::config::toolchain::{DetectedTool, Scan, TABLE, Wanted};

/// Why a set is offered.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    /// The person has named it.
    Named,
    /// A folder calls for it. The second path is the file that says so.
    Found(PathBuf, PathBuf),
    /// Another tool needs it.
    Needed,
    /// The table offers it to every session.
    Everyday,
}

/// A set that is offered, with the reason.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chosen {
    pub wanted: Wanted,
    pub origin: Origin,
}

/// The sets that one session is offered.
#[derive(Debug, Clone, Default)]
pub struct Choice {
    /// The sets in order. Where no folder decides, the first that has a command serves it.
    pub sets: Vec<Chosen>,
    pub environments: Vec<PathBuf>,
    /// Sentences for the person, as Markdown.
    pub problems: Vec<String>,
}

impl Choice {
    /// Chooses the sets for these folders, whose links must be resolved. `user` is the person's
    /// home folder.
    pub fn make<'a>(
        named: &[Wanted],
        folders: impl IntoIterator<Item = &'a Path>,
        user: &Path,
    ) -> Self {
        let mut choice = Self::default();
        for folder in folders {
            let scan = Scan::of(folder, user);
            for DetectedTool {
                wanted,
                folder,
                file,
            } in scan.found
            {
                choice.push(wanted, Origin::Found(folder, file));
            }
            choice.environments.extend(scan.environments);
            choice.problems.extend(scan.problems);
        }
        // Each goes to the front, so this keeps them in their order.
        for wanted in named.iter().rev() {
            choice.name(wanted);
        }
        choice.complete();
        choice
    }

    /// Adds a tool in place of every other version of it.
    pub fn name(&mut self, wanted: &Wanted) {
        self.sets.retain(|set| set.wanted.name != wanted.name);
        let chosen = Chosen {
            wanted: wanted.clone(),
            origin: Origin::Named,
        };
        self.sets.insert(0, chosen);
    }

    /// Adds the tools that the others need, and the everyday ones. Doing it again changes nothing.
    pub fn complete(&mut self) {
        self.sets
            .retain(|set| matches!(set.origin, Origin::Named | Origin::Found(..)));
        let tools: Vec<_> = self
            .sets
            .iter()
            .filter_map(|set| set.wanted.tool())
            .collect();
        for name in tools.into_iter().flat_map(|tool| &tool.needs) {
            self.push_if_missing(name, Origin::Needed);
        }
        for (name, tool) in TABLE.tools.iter().filter(|(_, tool)| tool.everyday) {
            self.push_if_missing(name, Origin::Everyday);
            for need in &tool.needs {
                self.push_if_missing(need, Origin::Everyday);
            }
        }
    }

    /// Adds the usual version of a tool, unless some version of it is offered.
    fn push_if_missing(&mut self, name: &str, origin: Origin) {
        if self.sets.iter().all(|set| set.wanted.name != name) {
            self.push(Wanted::usual(name), origin);
        }
    }

    fn push(&mut self, wanted: Wanted, origin: Origin) {
        self.sets.push(Chosen { wanted, origin });
    }

    /// Returns the sets to install ahead where nothing can be installed later.
    ///
    /// They are all but the everyday ones, with what they need if the machine's user is root.
    pub fn essential(&self, is_root: bool) -> BTreeSet<Wanted> {
        let mut essential = BTreeSet::new();
        for set in &self.sets {
            if set.origin == Origin::Everyday {
                continue;
            }
            essential.insert(set.wanted.clone());
            if is_root
                && let Some(tool) = set.wanted.tool()
                && let Some(helper) = &tool.for_root
            {
                essential.insert(Wanted::usual(helper));
            }
        }
        essential
    }

    /// Returns whether a folder's files call for the set.
    pub fn is_found(&self, wanted: &Wanted) -> bool {
        let mut sets = self.sets.iter();
        sets.any(|set| set.wanted == *wanted && set.folder().is_some())
    }

    /// Returns the set of this tool that serves in `folder`.
    pub fn serving(&self, name: &str, folder: &Path) -> Option<&Chosen> {
        let sets = || self.sets.iter().filter(|set| set.wanted.name == name);
        let covers_folder = |set: &&Chosen| set.folder().is_some_and(|own| folder.starts_with(own));
        sets().rfind(covers_folder).or_else(|| sets().next())
    }
}

impl Chosen {
    /// Returns the folder that calls for the set, if one does.
    pub fn folder(&self) -> Option<&Path> {
        match &self.origin {
            Origin::Found(folder, _) => Some(folder),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_everyday_tool_needs_is_needed_only_once_that_is_named() {
        let origin_of_ffmpeg = |choice: &Choice| {
            let chosen = choice.serving("ffmpeg", Path::new("/"));
            chosen.unwrap().origin.clone()
        };
        let mut choice = Choice::make(&[], [], Path::new("/"));
        let first = choice.sets.clone();
        choice.complete();
        assert_eq!(choice.sets, first);
        assert_eq!(origin_of_ffmpeg(&choice), Origin::Everyday);

        choice.name(&Wanted::usual("chromium"));
        choice.complete();
        assert_eq!(origin_of_ffmpeg(&choice), Origin::Needed);
    }
}
