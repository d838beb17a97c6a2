//! Git in the copy of a folder that is below its repository's top.
//!
//! The copy has the real commits and trees, so its commits fit the person's repository. Of the
//! files outside the folder it has only the names, as a sparse checkout of a partial clone has.

use std::io;

use super::command::Git;
use super::index::{self, Entries, IndexEntry};
use super::refs::HEAD;
use super::settings::{Settings, pattern_for};
use crate::workspace::fs::RelPath;

/// Git obeys these files in the folders above, and fails where it cannot read one.
const RULE_FILES: [&[u8]; 3] = [b".gitignore", b".gitattributes", b".gitmodules"];

pub const LIMIT: &str = "The folder is below its repository's top, so the agent's git has all the \
    commits but only this folder's files. A command that needs another file's content fails.";

/// Prints something if a merge or the like has staged its result.
const IS_MERGING: &str = r#"cd "$GIT_DIR"
ls -d MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD rebase-merge rebase-apply 2>/dev/null || true"#;

/// Where a path of the repository is, as seen from the folder that a copy has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Placement {
    /// A folder on the way there, this many names below the top.
    Above(usize),
    /// The folder, all that is in it, and the rule files above it.
    Inside,
    Outside,
}

impl Placement {
    /// Returns the zone of the repository's top, for the folder at `prefix`.
    pub fn of_top(prefix: &RelPath) -> Self {
        if prefix.is_top() {
            Self::Inside
        } else {
            Self::Above(0)
        }
    }

    /// Returns the zone of a file or a folder, given its path from the top.
    pub fn of_path(path: &[u8], is_folder: bool, prefix: &RelPath) -> Self {
        let mut names = names_of(path);
        let last = names.next_back().unwrap_or_default();
        let parent = names.fold(Self::of_top(prefix), |zone, name| {
            zone.of_entry(name, true, prefix)
        });
        parent.of_entry(last, is_folder, prefix)
    }

    /// Returns the zone of an entry in a folder of this zone.
    pub fn of_entry(self, name: &[u8], is_folder: bool, prefix: &RelPath) -> Self {
        let Self::Above(depth) = self else {
            return self;
        };
        let mut way = names_of(prefix.bytes()).skip(depth);
        let is_on_the_way = is_folder && way.next() == Some(name);
        if is_on_the_way && way.next().is_some() {
            Self::Above(depth + 1)
        } else if is_on_the_way || !is_folder && RULE_FILES.contains(&name) {
            Self::Inside
        } else {
            Self::Outside
        }
    }
}

/// Splits a path into its names. A sparse index ends a folder's path with a slash.
fn names_of(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
        .filter(|name| !name.is_empty())
}

/// Says whether a path of the index is in the folder at `prefix`.
pub fn is_in_folder(path: &[u8], prefix: &RelPath) -> bool {
    let rest = path.strip_prefix(prefix.bytes());
    prefix.is_top() || rest.is_some_and(|rest| rest.starts_with(b"/"))
}

/// Keeps git from checking out, and from comparing unasked, what is outside the folder.
pub fn confine(settings: &mut Settings) {
    settings.set("core", None, "sparsecheckout", "true");
    settings.set("core", None, "sparsecheckoutcone", "false");
    settings.set("index", None, "sparse", "false");
    settings.set("diff", None, "relative", "true");
    settings.set("merge", None, "stat", "false");
}

/// Returns the patterns of a sparse checkout of the folder at `prefix`, less the paths `excluded`.
/// Of the `persons` own patterns, those for paths in the folder hold too.
pub fn sparse_patterns(prefix: &RelPath, persons: &[u8], excluded: &[String]) -> Vec<u8> {
    let mut patterns = pattern_for(&prefix.to_string()) + "/\n";
    let start = format!("/{prefix}/");
    for line in String::from_utf8_lossy(persons).lines() {
        if line.trim_start_matches('!').starts_with(&start) {
            patterns.extend([line, "\n"]);
        }
    }
    for path in excluded {
        patterns.extend(["!", &pattern_for(path), "\n"]);
    }
    patterns.into()
}

/// Returns `core.worktree` for a git directory in the folder at `prefix`.
pub fn way_to_top(prefix: &RelPath) -> String {
    vec![".."; names_of(prefix.bytes()).count() + 1].join("/")
}

impl Git {
    /// Points git at the repository's top, which changes if the folder moves. Returns false for a
    /// repository that the agent has made, whose top is the folder itself.
    pub(super) async fn find_top(&self, prefix: &RelPath) -> io::Result<bool> {
        // Unlike the question below, this fails where git cannot read its settings.
        self.text(&["rev-parse", "--git-dir"]).await?;
        let Some(named) = self.ask(&["config", "--local", "core.worktree"]).await? else {
            return Ok(false);
        };
        let wanted = way_to_top(prefix);
        if named != wanted {
            self.text(&["config", "core.worktree", &wanted]).await?;
        }
        Ok(true)
    }

    /// Makes the next commit leave all outside the folder as it is, whatever the person has staged.
    ///
    /// `git reset` cannot do this, since it reads the contents.
    pub(super) async fn leave_outside_alone(
        &self,
        prefix: &RelPath,
        hash_length: usize,
    ) -> io::Result<()> {
        if !self.script(IS_MERGING, &[]).await?.is_empty() {
            return Ok(());
        }
        let (staged, mut changes) = tokio::try_join!(self.entries(), self.committed_entries())?;
        for (path, entry) in staged {
            match changes.get(&path) {
                Some(committed) if committed.stages == entry.stages => changes.remove(&path),
                Some(_) => continue,
                None => changes.insert(path, IndexEntry::default()),
            };
        }
        changes.retain(|path, _| !is_in_folder(path, prefix));
        self.set_entries(&changes, hash_length).await?;
        let outside = format!(":(exclude,literal){prefix}");
        self.mark("--skip-worktree", &[outside]).await
    }

    /// Returns the entries that an index has when nothing is staged.
    async fn committed_entries(&self) -> io::Result<Entries> {
        let commit = ["rev-parse", "--quiet", "--verify", HEAD];
        if self.ask(&commit).await?.is_none() {
            return Ok(Entries::new());
        }
        let listing = self.run(&["ls-tree", "-r", "-z", HEAD], b"").await?;
        let entry = |line: &[u8]| {
            let tab = memchr::memchr(b'\t', line)?;
            let mut words = str::from_utf8(&line[..tab]).ok()?.split(' ');
            let mode = words.next()?;
            let id = words.nth(1)?;
            let entry = IndexEntry {
                stages: vec![format!("{mode} {id} 0")],
                ..IndexEntry::default()
            };
            Some((line[tab + 1..].to_vec(), entry))
        };
        Ok(index::names(&listing).filter_map(entry).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_folder_and_the_rule_files_above_it_are_inside() {
        let prefix = RelPath::parse(b"apps/web").unwrap();
        let paths = [
            ("apps/", true, Placement::Above(1)),
            ("apps/web/", true, Placement::Inside),
            ("apps/web/src/a", false, Placement::Inside),
            ("apps/.gitignore", false, Placement::Inside),
            ("apps/web", false, Placement::Outside),
            ("apps/website/a", false, Placement::Outside),
            ("apps/.gitignore/a", false, Placement::Outside),
            ("other/.gitignore", false, Placement::Outside),
            ("other/apps/web/a", false, Placement::Outside),
            ("README", false, Placement::Outside),
        ];
        for (path, is_folder, zone) in paths {
            let found = Placement::of_path(path.as_bytes(), is_folder, &prefix);
            assert_eq!(found, zone, "{path}");
        }
    }

    #[test]
    fn the_persons_sparse_checkout_holds_only_within_the_folder() {
        let persons = b"/*\n!/*/\n/web/\n!/web/*/\n/web/src/\n/other/\n";
        let prefix = RelPath::parse(b"web").unwrap();
        let patterns = sparse_patterns(&prefix, persons, &["web/key".into()]);
        assert_eq!(
            String::from_utf8(patterns).unwrap(),
            "/web/\n/web/\n!/web/*/\n/web/src/\n!/web/key\n"
        );
    }
}
