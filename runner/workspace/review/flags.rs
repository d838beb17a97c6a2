//! Changes that could act on the host later with nobody running them on purpose.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use crate::base::home::resolve_existing;
use crate::workspace::fs::{RelPath, folded, is_dot_git};

const LISTS: &str = include_str!("flags.txt");

/// What kind of file it is, if it is one that runs by itself.
pub fn of_path(path: &RelPath) -> Option<&'static str> {
    let names: Vec<_> = path
        .bytes()
        .split(|&byte| byte == b'/')
        .map(folded)
        .collect();
    let matches = |pattern: &str| {
        names.iter().any(|name| match pattern.split_once('*') {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => name == pattern,
        })
    };
    let mut lists = LISTS
        .split("\n\n")
        .filter_map(|list| list.split_once(":\n"));
    lists
        .find(|(_, patterns)| patterns.split_whitespace().any(matches))
        .map(|(kind, _)| kind)
}

/// Whether a link at `path` could lead out of the folder `top`, or into a `.git`.
pub fn points_outside(top: &Path, path: &RelPath, target: &[u8]) -> bool {
    let mut reached = top.join(path.as_path());
    reached.pop();
    let mut has_descended = false;
    for step in Path::new(OsStr::from_bytes(target)).components() {
        match step {
            Component::CurDir => {}
            // The step before may be a link, now or later, and then `..` could lead anywhere.
            Component::ParentDir if has_descended || reached == top => return true,
            Component::ParentDir => drop(reached.pop()),
            _ => {
                has_descended = true;
                reached.push(step);
            }
        }
    }
    [resolve_existing(&reached), reached].iter().any(|reached| {
        let inside = reached.strip_prefix(top);
        inside.map_or(true, |inside| {
            inside.iter().any(|name| is_dot_git(name.as_bytes()))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> RelPath {
        RelPath::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn files_that_run_by_themselves_are_flagged_at_any_depth_and_in_any_case() {
        let flagged = ".vscode/tasks.json a/.VSCode .claude/settings.json .github/workflows/a.yml \
                       web/package.json build.rs .envrc .husky/pre-commit a.code-workspace \
                       bare/HEAD";
        for text in flagged.split_whitespace() {
            assert!(of_path(&path(text)).is_some(), "{text}");
        }
        for text in [
            "src/main.rs",
            "README.md",
            "docs/package.md",
            "a.py",
            "data.json",
            ".gitignore",
        ] {
            assert_eq!(of_path(&path(text)), None, "{text}");
        }
    }

    #[test]
    fn only_a_link_that_stays_inside_is_plain() {
        let leaves =
            |target: &str| points_outside(Path::new("/no/top"), &path("a/link"), target.as_bytes());
        for target in [
            "/etc",
            "../../b",
            "../../top/b",
            "b/../../c",
            "../.git/config",
        ] {
            assert!(leaves(target), "{target}");
        }
        for target in ["b", "../b/c", "./b", "/no/top/b"] {
            assert!(!leaves(target), "{target}");
        }
    }
}
