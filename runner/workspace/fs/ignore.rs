//! Git's ignore rules, with the meaning that they have to git.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix_ignore::glob::Pattern;
use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::wildmatch::Mode;

use super::dir::DirHandle;
use super::path::RelPath;
use crate::base::spelling::folded;

pub const FILE: &str = ".gitignore";
pub const MAX_FILE: u64 = 4 << 20;
/// Each path is held against every rule. The largest projects have a few thousand.
const MAX_RULES: usize = 50_000;
/// Git's own stores of passwords, unless the repository tracks one.
const CREDENTIALS: &[u8] = b".git-credentials\n.netrc\n";

/// The rules in force in one folder.
#[derive(Clone, Default)]
pub struct Rules {
    /// The later a file, the more it counts.
    files: Vec<Arc<RuleFile>>,
    /// How the files that are added from now on compare names.
    case: Case,
}

struct RuleFile {
    /// The folder that it speaks for, with a slash at its end.
    folder: PathBuf,
    patterns: Vec<Pattern>,
    case: Case,
}

impl Rules {
    /// Returns these rules, and over them those that hold in the whole work tree at `top`: the
    /// person's own in the file `personal`, and those of its git directory.
    pub fn with_work_tree(
        &self,
        top: &Path,
        git_dir: Option<&Path>,
        personal: &Path,
        folds_case: bool,
    ) -> io::Result<Self> {
        let case = if folds_case {
            Case::Fold
        } else {
            Case::Sensitive
        };
        let personal = read_linked(personal)?;
        let local = git_dir.map(|git_dir| read_linked(&git_dir.join("info/exclude")));
        let local = local.transpose()?.unwrap_or_default();
        Self {
            case,
            ..self.clone()
        }
        .with(top, &personal)?
        .with(top, CREDENTIALS)?
        .with(top, &local)
    }

    /// Returns these rules, and over them those of a host folder's own file.
    pub fn with_file(&self, folder: &Path) -> io::Result<Self> {
        self.with(
            folder,
            &DirHandle::open(folder)?.read_file(Path::new(FILE), MAX_FILE)?,
        )
    }

    /// Returns these rules, and over them those of a file that speaks for `folder`.
    pub fn with(&self, folder: &Path, text: &[u8]) -> io::Result<Self> {
        // Git ends the last line itself, and so drops a carriage return there too.
        let text = [text, b"\n"].concat();
        let room = MAX_RULES
            - self
                .files
                .iter()
                .map(|file| file.patterns.len())
                .sum::<usize>();
        let parsed = gix_ignore::parse(&text, false).map(|(pattern, ..)| pattern);
        let patterns: Vec<_> = parsed.take(room + 1).collect();
        if patterns.len() > room {
            let folder = folder.display();
            return Err(io::Error::other(format!(
                "{folder} has more than {MAX_RULES} ignore rules"
            )));
        }
        let mut rules = self.clone();
        if !patterns.is_empty() {
            rules.files.push(
                RuleFile {
                    folder: folder.join(""),
                    patterns,
                    case: self.case,
                }
                .into(),
            );
        }
        Ok(rules)
    }

    /// Says whether a rule covers the absolute `path` itself. The caller stays out of ignored
    /// folders.
    pub fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let decisive = self
            .files
            .iter()
            .rev()
            .find_map(|file| file.last_match(path, is_folder));
        decisive.is_some_and(|pattern| !pattern.is_negative())
    }

    /// Says whether a rule spells out a path below the absolute `folder`.
    pub fn names_path_below(&self, folder: &Path) -> bool {
        self.files.iter().any(|file| {
            let Ok(below) = folder.strip_prefix(&file.folder) else {
                return false;
            };
            let start = [below.as_os_str().as_bytes(), b"/"].concat();
            file.patterns
                .iter()
                .any(|pattern| pattern.text.starts_with(&start))
        })
    }
}

impl RuleFile {
    fn last_match(&self, path: &Path, is_folder: bool) -> Option<&Pattern> {
        let below = path
            .as_os_str()
            .as_bytes()
            .strip_prefix(self.folder.as_os_str().as_bytes())?;
        let name_start = memchr::memrchr(b'/', below).map(|slash| slash + 1);
        self.patterns.iter().rfind(|pattern| {
            pattern.matches_repo_relative_path(
                below.into(),
                name_start,
                Some(is_folder),
                self.case,
                Mode::NO_MATCH_SLASH_LITERAL,
            )
        })
    }
}

/// Says whether a file is named as files of ignore rules are. A setting can name any file.
pub fn may_hold_rules(path: &RelPath) -> bool {
    let name = folded(path.name());
    name.contains("ignore") || name.contains("exclude")
}

/// Reads a file of rules that git would follow a link to. Its text never enters a machine.
fn read_linked(path: &Path) -> io::Result<Vec<u8>> {
    // A device or a file of the kernel's has no size, and reading one may never end.
    match path
        .metadata()
        .ok()
        .filter(std::fs::Metadata::is_file)
        .map(|about| about.len())
    {
        None | Some(0) => Ok(Vec::new()),
        // Git also passes over a file that it may not read.
        Some(..=MAX_FILE) => Ok(std::fs::read(path).unwrap_or_default()),
        Some(_) => {
            let limit = MAX_FILE >> 20;
            Err(io::Error::other(format!(
                "{} is larger than {limit} MiB",
                path.display()
            )))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_rules_than_the_limit_are_refused() {
        let half = "a\n".repeat(MAX_RULES / 2);
        let add = |rules: Rules, text: &str| rules.with(Path::new("/top"), text.as_bytes());
        let full = add(add(Rules::default(), &half).unwrap(), &half).unwrap();
        let error = add(full, "b").err().unwrap();
        assert_eq!(error.to_string(), "/top has more than 50000 ignore rules");
    }
}
