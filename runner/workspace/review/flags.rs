//! Changes that could act on the host later with nobody running them on purpose.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use crate::base::home::resolve_existing;
use crate::workspace::fs::{RelPath, folded};

const LISTS: &str = include_str!("flags.txt");
/// This ends the title of a list whose files run with no command of the person's.
const UNASKED: &str = " (unasked)";

pub const LINK_OUT: &str = "a link that points outside the folder";

/// Says what kind of file it is, if it is one that runs by itself.
pub fn of_path(path: &RelPath) -> Option<&'static str> {
    let title = titles(path).next()?;
    Some(title.strip_suffix(UNASKED).unwrap_or(title))
}

/// Says whether a forge's CI reads the file.
pub fn is_ci(path: &RelPath) -> bool {
    titles(path).any(|title| title == "CI")
}

/// Says what kind of file it is, if an editor, an agent, a shell or git runs it just by being
/// there.
pub fn runs_unasked(path: &RelPath) -> Option<&'static str> {
    // With this file a folder is a bare repository, whose settings git obeys in there.
    let is_head = folded(path.name()) == "head";
    titles(path).find_map(|title| {
        let of_repository = is_head.then_some(title);
        title.strip_suffix(UNASKED).or(of_repository)
    })
}

/// Lists the titles of the lists that have the path.
fn titles(path: &RelPath) -> impl Iterator<Item = &'static str> {
    let names: Vec<_> = path
        .bytes()
        .split(|&byte| byte == b'/')
        .map(folded)
        .collect();
    let matches = move |pattern: &str| {
        names.iter().any(|name| match pattern.split_once('*') {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => name == pattern,
        })
    };
    let lists = LISTS
        .split("\n\n")
        .filter_map(|list| list.split_once(":\n"));
    lists
        .filter(move |(_, patterns)| patterns.split_whitespace().any(&matches))
        .map(|(title, _)| title)
}

/// Says whether a link at `path` could lead out of the folder `top`, or into a `.git`.
pub fn points_outside(top: &Path, path: &RelPath, target: &[u8]) -> bool {
    link_target(top, path, target).is_none()
}

/// Returns where a link at `path` leads, unless that could be out of `top` or in a `.git`.
pub fn link_target(top: &Path, path: &RelPath, target: &[u8]) -> Option<RelPath> {
    let mut reached = top.join(path.as_path());
    reached.pop();
    let mut has_descended = false;
    for step in Path::new(OsStr::from_bytes(target)).components() {
        match step {
            Component::CurDir => {}
            // The step before may be a link, now or later, and then `..` could lead anywhere.
            Component::ParentDir if has_descended || reached == top => return None,
            Component::ParentDir => drop(reached.pop()),
            _ => {
                has_descended = true;
                reached.push(step);
            }
        }
    }
    let inside = |reached: &Path| {
        let is_top = (reached == top).then(RelPath::default);
        is_top.or_else(|| RelPath::below(top, reached))
    };
    inside(&reached).and(inside(&resolve_existing(&reached)))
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
