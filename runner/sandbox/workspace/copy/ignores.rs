//! Git's ignore rules, from text that the caller has read.

use std::io;
use std::path::Path;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::beneath::Beneath;
use crate::sandbox::workspace::git::Config;

pub const FILE: &str = ".gitignore";
pub const MAX_FILE: u64 = 4 << 20;
/// Git's own stores of passwords, unless the repository tracks one.
const CREDENTIALS: &[u8] = b".git-credentials\n.netrc\n";

/// The rules in force in one folder.
#[derive(Clone, Default)]
pub struct Rules(Vec<Arc<Gitignore>>);

impl Rules {
    /// The person's own, which hold in every folder.
    pub fn global(top: &Path, config: &Config) -> io::Result<Self> {
        Self::default().with(top, &config.excludes(top))?.with(top, CREDENTIALS)
    }

    /// These rules, and over them those of a host folder's own file.
    pub fn with_file(&self, folder: &Path) -> io::Result<Self> {
        self.with(folder, &Beneath::open(folder)?.read_file(Path::new(FILE), MAX_FILE)?)
    }

    /// These rules, and over them those of a file that speaks for `folder`.
    pub fn with(&self, folder: &Path, text: &[u8]) -> io::Result<Self> {
        let mut rules = self.clone();
        if text.is_empty() {
            return Ok(rules);
        }
        let mut builder = GitignoreBuilder::new(folder);
        builder.case_insensitive(cfg!(target_os = "macos")).map_err(io::Error::other)?;
        for line in String::from_utf8_lossy(text).trim_start_matches('\u{feff}').lines() {
            // Braces mean nothing to git, which also passes over a pattern that is malformed.
            let _ = builder.add_line(None, &line.replace('{', "[{]").replace('}', "[}]"));
        }
        let built = builder.build().map_err(|error| {
            io::Error::other(format!("the ignore rules of {}: {error}", folder.display()))
        })?;
        rules.0.push(built.into());
        Ok(rules)
    }

    /// `path` is absolute.
    pub fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}
