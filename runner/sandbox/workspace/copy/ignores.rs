//! Git's ignore rules, with the meaning that they have to git.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix_ignore::glob::Pattern;
use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::wildmatch::Mode;

use super::beneath::Beneath;
use super::path::{CheckedPath, folded};
use crate::sandbox::workspace::git::Config;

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
    /// person's own, and those of its git directory.
    pub fn with_work_tree(
        &self,
        top: &Path,
        git_dir: Option<&Path>,
        config: &Config,
    ) -> io::Result<Self> {
        // With no repository, nothing has noted whether the disk ignores case. A Mac's does.
        let folds =
            config.is_on("core.ignorecase") || git_dir.is_none() && cfg!(target_os = "macos");
        let case = if folds { Case::Fold } else { Case::Sensitive };
        let personal = read_linked(&config.excludes_file(top))?;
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
            &Beneath::open(folder)?.read_file(Path::new(FILE), MAX_FILE)?,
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
pub fn may_hold_rules(path: &CheckedPath) -> bool {
    let name = folded(path.as_path().file_name().unwrap_or_default().as_bytes());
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
    use std::collections::BTreeSet;
    use std::ffi::OsStr;
    use std::process::Command;

    use super::super::source::Source;
    use super::*;
    use crate::base::home::Home;

    const NAMES: [&[u8]; 14] = [
        b"a",
        b"B",
        b"a.log",
        b"b.LOG",
        b"{a}",
        b"{a,B}",
        b"caf\xe9",
        b"caf\xc3\xa9",
        b"a ",
        b"#a",
        b"!a",
        b"$a",
        b"[a]",
        b"a*",
    ];
    const GLOBS: [&[u8]; 20] = [
        b"*",
        b"**",
        b"?",
        b"A",
        b"b",
        b"*.log",
        b"*.LOG",
        b"\\{a\\}",
        b"\\{*",
        b"caf?",
        b"*\xe9",
        b"a\\ ",
        b"\\#a",
        b"\\!a",
        b"[a-c]",
        b"[!a]",
        b"[[:upper:]]",
        b"\\[a]",
        b"[a",
        b"a\\",
    ];

    fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a [u8]]) -> &'a [u8] {
        choices[random.usize(..choices.len())]
    }

    fn some_rules(random: &mut fastrand::Rng) -> Vec<u8> {
        let words = [&NAMES[..], &GLOBS].concat();
        let mut text = pick(random, &[b"", b"", b"\xef\xbb\xbf"]).to_vec();
        for _ in 0..random.usize(..5) {
            text.extend(pick(
                random,
                &[b"", b"", b"", b"!", b"/", b"!/", b"sub/", b"**/"],
            ));
            text.extend(pick(random, &words));
            text.extend(pick(
                random,
                &[b"", b"", b"", b"/", b"  ", b"/a", b"/*", b"/**"],
            ));
            text.extend(pick(random, &[b"\n", b"\r\n"]));
        }
        if random.bool() {
            text.pop();
        }
        text
    }

    fn git(folder: &Path, arguments: &[&str], input: &[u8]) -> Vec<u8> {
        let file = folder.with_file_name("input");
        std::fs::write(&file, input).unwrap();
        let mut git = Command::new("git");
        git.current_dir(folder)
            .args(arguments)
            .stdin(std::fs::File::open(file).unwrap());
        let output = git.env("GIT_CONFIG_GLOBAL", "/dev/null").output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
        output.stdout
    }

    #[test]
    fn a_copy_leaves_out_just_what_git_check_ignore_names() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().canonicalize().unwrap().join(path);
        let top = at("top");
        let mut files = Vec::new();
        for folder in ["", "sub/", "sub/A.log/", "other/sub/"] {
            std::fs::create_dir_all(top.join(folder)).unwrap();
            for path in NAMES.map(|name| [folder.as_bytes(), name].concat()) {
                // A Mac's disk takes only names in UTF-8.
                if std::fs::write(top.join(OsStr::from_bytes(&path)), "").is_ok() {
                    files.push(path);
                }
            }
        }
        git(&top, &["init", "--quiet"], b"");
        git(
            &top,
            &[
                "config",
                "core.excludesFile",
                at("personal").to_str().unwrap(),
            ],
            b"",
        );
        std::fs::create_dir_all(at("top/.git/info")).unwrap();
        let _ = std::fs::remove_file(at("top/.git/info/exclude"));
        std::os::unix::fs::symlink(at("linked"), at("top/.git/info/exclude")).unwrap();
        let source = Source::whole(&top, &Home::under(&at("home"), at("user")));

        for seed in 0..200 {
            if seed % 100 == 0 {
                git(
                    &top,
                    &["config", "core.ignorecase", &(seed > 0).to_string()],
                    b"",
                );
            }
            let mut random = fastrand::Rng::with_seed(seed);
            let texts =
                ["personal", "linked", "top/.gitignore", "top/sub/.gitignore"].map(|file| {
                    let text = some_rules(&mut random);
                    std::fs::write(at(file), &text).unwrap();
                    format!("{file}: {}", text.escape_ascii())
                });
            let named = git(&top, &["check-ignore", "-z", "--stdin"], &files.join(&0));
            let named: BTreeSet<_> = named.split(|byte| *byte == 0).collect();
            let copied = source.files().unwrap().files;
            for file in &files {
                let is_copied = copied.iter().any(|(path, _)| path.bytes() == file);
                let shown = file.escape_ascii();
                assert_ne!(
                    is_copied,
                    named.contains(&file[..]),
                    "{seed}: {shown} by {texts:#?}"
                );
            }
        }
    }

    #[test]
    fn more_rules_than_the_limit_are_refused() {
        let half = "a\n".repeat(MAX_RULES / 2);
        let add = |rules: Rules, text: &str| rules.with(Path::new("/top"), text.as_bytes());
        let full = add(add(Rules::default(), &half).unwrap(), &half).unwrap();
        let error = add(full, "b").err().unwrap();
        assert_eq!(error.to_string(), "/top has more than 50000 ignore rules");
    }
}
