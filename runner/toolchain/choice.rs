//! Which sets a session is offered: those that the person names, that its folders call for, and the
//! everyday ones.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::config::toolchain::{Found, Scan, TABLE, Wanted};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    Named,
    /// In this folder, and from this file.
    Found(PathBuf, PathBuf),
    /// Another tool needs it.
    Needed,
    Everyday,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chosen {
    pub wanted: Wanted,
    pub origin: Origin,
}

#[derive(Debug, Clone, Default)]
pub struct Choice {
    /// Where no folder decides, the first that has a command serves it.
    pub sets: Vec<Chosen>,
    pub environments: Vec<PathBuf>,
    /// Sentences for the person, as Markdown.
    pub problems: Vec<String>,
}

impl Choice {
    /// The folders have their links resolved. `user` is the person's home folder.
    pub fn make<'a>(
        named: &[Wanted],
        folders: impl IntoIterator<Item = &'a Path>,
        user: &Path,
    ) -> Self {
        let mut choice = Self::default();
        for Scan {
            found,
            environments,
            problems,
        } in folders.into_iter().map(|it| Scan::of(it, user))
        {
            for Found {
                wanted,
                folder,
                file,
            } in found
            {
                choice.push(wanted, Origin::Found(folder, file));
            }
            choice.environments.extend(environments);
            choice.problems.extend(problems);
        }
        named.iter().rev().for_each(|wanted| choice.name(wanted));
        choice.complete();
        choice
    }

    /// Adds a tool in place of every other version of it.
    pub fn name(&mut self, wanted: &Wanted) {
        self.sets.retain(|it| it.wanted.name != wanted.name);
        self.sets.insert(
            0,
            Chosen {
                wanted: wanted.clone(),
                origin: Origin::Named,
            },
        );
    }

    /// Adds the tools that the others need, and the everyday ones.
    pub fn complete(&mut self) {
        let tools: Vec<_> = self.sets.iter().filter_map(|it| it.wanted.tool()).collect();
        let needed = tools
            .into_iter()
            .flat_map(|tool| &tool.needs)
            .map(|it| (it, Origin::Needed));
        let everyday = TABLE.tools.iter().filter(|(_, tool)| tool.everyday);
        for (name, origin) in needed.chain(everyday.map(|(name, _)| (name, Origin::Everyday))) {
            if self.sets.iter().all(|it| it.wanted.name != *name) {
                self.push(Wanted::usual(name), origin);
            }
        }
    }

    fn push(&mut self, wanted: Wanted, origin: Origin) {
        self.sets.push(Chosen { wanted, origin });
    }

    /// Those to install ahead where nothing can be installed later: all but the everyday ones, with
    /// what they need if the machine's user is root.
    pub fn essential(&self, is_root: bool) -> BTreeSet<Wanted> {
        let sets = self
            .sets
            .iter()
            .filter(|it| it.origin != Origin::Everyday)
            .map(|it| &it.wanted);
        let helpers = sets
            .clone()
            .filter_map(|it| it.tool()?.for_root.as_deref())
            .filter(|_| is_root);
        sets.cloned().chain(helpers.map(Wanted::usual)).collect()
    }

    /// Whether a folder's files call for it.
    pub fn is_found(&self, wanted: &Wanted) -> bool {
        self.sets
            .iter()
            .any(|it| it.wanted == *wanted && it.folder().is_some())
    }

    /// The set of this tool that serves in `folder`.
    pub fn serving(&self, name: &str, folder: &Path) -> Option<&Chosen> {
        let sets = || self.sets.iter().filter(|it| it.wanted.name == name);
        let is_around = |it: &&Chosen| it.folder().is_some_and(|own| folder.starts_with(own));
        sets().rfind(is_around).or_else(|| sets().next())
    }
}

impl Chosen {
    pub fn folder(&self) -> Option<&Path> {
        match &self.origin {
            Origin::Found(folder, _) => Some(folder),
            _ => None,
        }
    }
}
