//! Holds back a change that undoes work of the person's, as `git stash` or `git checkout` does.
//!
//! The person's work in a file is the hunks by which its base differs from a commit. A hunk is
//! undone when the agent's file has the committed text there again.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use super::changes::{Change, Conflict};
use crate::base::diff::{self, LineEdit};
use crate::workspace::fs::{FileKind, RelPath};
use crate::workspace::git::Committed;
use crate::workspace::history::Workspace;
use crate::workspace::store::{Blobs, Version};

/// A hunk's place is a range of lines, or one of these.
const WHOLE: Range<usize> = 0..usize::MAX - 2;
const MODE: Range<usize> = usize::MAX - 1..usize::MAX;

/// Reads some paths of a commit of the person's, or with `None` of the state before the first.
pub type ReadCommit<'a> = &'a mut dyn FnMut(Option<&str>, &[RelPath]) -> io::Result<Committed>;

/// One version of a file.
struct Text {
    version: Version,
    /// `None` if it can be compared only as a whole.
    bytes: Option<Vec<u8>>,
}

/// The versions of one change.
struct Versions {
    /// The person's, with nothing of the agent's.
    base: Text,
    /// The one that the change starts from.
    old: Text,
    new: Text,
    /// Whether any change to the person's work is a loss, whatever takes its place.
    is_dropped: bool,
}

/// Marks the changes that undo the person's work.
pub fn hold_back(
    list: &mut [Change],
    workspace: &Workspace,
    committed: ReadCommit,
) -> io::Result<()> {
    let state = &workspace.state;
    let Some(checkout) = &state.origin.checkout else {
        return Ok(());
    };
    let paths: Vec<_> = list.iter().map(|change| change.path.clone()).collect();
    let last = committed(checkout.commit.as_deref(), &paths)?;
    let fork = state
        .git
        .fork_point
        .as_deref()
        .map(|commit| committed(Some(commit), &paths));
    let fork = fork.transpose()?.unwrap_or_default();

    let mut held = BTreeSet::new();
    for change in list.iter_mut() {
        let path = &change.path;
        change.is_in_lfs = last.in_lfs.contains(path);
        let base = workspace.bases(path).base;
        let earlier = [
            fork.files.get(path).copied(),
            state.reworked.get(path).copied().map(Some),
        ];
        let commits = [last.files.get(path).copied()]
            .into_iter()
            .chain(earlier)
            .enumerate();
        // The old name of a renamed file takes nothing with it.
        for (rank, commit) in commits.filter(|_| !change.is_old_name()) {
            let Some(commit) = commit.filter(|commit| *commit != base) else {
                continue;
            };
            let read = |version| Text::read(version, &workspace.blobs);
            let is_dropped =
                rank == 0 && (change.new.is_none() || state.git.stashed.contains(path));
            let versions = Versions {
                base: read(base),
                old: read(change.old),
                new: read(change.new),
                is_dropped,
            };
            if versions.undoes_work_since(&read(commit)) {
                held.extend(change.twin.iter().chain([path]).cloned());
            }
        }
    }
    for change in list.iter_mut().filter(|change| held.contains(&change.path)) {
        // A file with markers would undo that work outside them.
        let had_markers = change.marked.take().is_some();
        if had_markers || change.conflict.is_none() {
            change.conflict = Some(Conflict::RevertsYourWork);
        }
    }
    Ok(())
}

impl Versions {
    fn undoes_work_since(&self, commit: &Text) -> bool {
        let in_old = hunks(commit, &self.old);
        let in_new = hunks(commit, &self.new);
        let changed = hunks(&self.base, &self.new);
        hunks(commit, &self.base).iter().any(|own| {
            touches(&in_old, &own.old)
                && touches(&changed, &own.new)
                && (self.is_dropped || !touches(&in_new, &own.old))
        })
    }
}

impl Text {
    fn read(version: Version, blobs: &Blobs) -> Self {
        Self {
            version,
            bytes: version.and_then(|entry| blobs.read_small(&entry.blob)),
        }
    }

    /// Returns the lines without their endings, which git may convert.
    fn lines(&self) -> Option<Vec<&[u8]>> {
        let lines = self.bytes.as_ref()?.split(|byte| *byte == b'\n');
        Some(
            lines
                .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
                .collect(),
        )
    }
}

/// Lists in order the hunks that lead from one version to another.
fn hunks(from: &Text, to: &Text) -> Vec<LineEdit> {
    let everywhere = |place: Range<usize>| LineEdit {
        old: place.clone(),
        new: place,
    };
    let kinds = from
        .version
        .zip(to.version)
        .map(|(old, new)| [old.kind, new.kind]);
    let changed_kinds = kinds.filter(|[old, new]| old != new);
    if changed_kinds.is_some_and(|kinds| kinds.contains(&FileKind::Link)) {
        return vec![everywhere(WHOLE)];
    }
    let blob = |text: &Text| text.version.map(|entry| entry.blob);
    let mut hunks = match from.lines().zip(to.lines()) {
        _ if blob(from) == blob(to) => Vec::new(),
        Some((old, new)) => diff::line_edits(&old, &new),
        None => vec![everywhere(WHOLE)],
    };
    hunks.extend(changed_kinds.map(|_| everywhere(MODE)));
    hunks
}

/// Says whether one of these hunks changes the old lines at `place`.
fn touches(hunks: &[LineEdit], place: &Range<usize>) -> bool {
    let first = hunks.partition_point(|hunk| hunk.old.end < place.start);
    let near = hunks[first..]
        .iter()
        .take_while(|hunk| hunk.old.start <= place.end);
    near.map(|hunk| &hunk.old).any(|lines| {
        // An empty range is the place between two lines, and meets what begins or ends there.
        lines.is_empty() || place.is_empty() || lines.start < place.end && place.start < lines.end
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::store::{BlobId, Entry};

    /// Makes a file with one line for each letter. `-` is no file.
    fn text(letters: &str) -> Text {
        let bytes: Vec<_> = letters.bytes().flat_map(|letter| [letter, b'\n']).collect();
        let entry = Entry {
            blob: BlobId::of(&bytes),
            ..Entry::UNKNOWN
        };
        let is_there = letters != "-";
        Text {
            version: is_there.then_some(entry),
            bytes: is_there.then_some(bytes),
        }
    }

    fn undoes([commit, base, old, new]: [&str; 4]) -> bool {
        let versions = Versions {
            base: text(base),
            old: text(old),
            new: text(new),
            is_dropped: false,
        };
        versions.undoes_work_since(&text(commit))
    }

    #[test]
    fn only_a_return_to_the_committed_text_undoes_a_hunk() {
        let undone = [
            ["abcd", "aXcd", "abcd"],
            ["abcd", "aXcd", "abcY"],
            ["abcd", "XbcY", "Xbcd"],
            ["abcd", "acd", "abcd"],
            ["-", "ab", "-"],
            ["ab", "-", "ab"],
        ];
        for [commit, base, new] in undone {
            assert!(undoes([commit, base, base, new]), "{commit} {base} {new}");
        }
        let kept = [
            ["abcd", "abcd", "-"],
            ["abcd", "aXcd", "aXcY"],
            ["abcd", "aXcd", "aZcd"],
            ["aab", "aaab", "Yaaab"],
            ["-", "ab", "aY"],
        ];
        for [commit, base, new] in kept {
            assert!(!undoes([commit, base, base, new]), "{commit} {base} {new}");
        }
    }

    #[test]
    fn the_agent_may_take_back_its_own_hunk_but_not_the_one_beside_it() {
        assert!(!undoes(["abcd", "Xbcd", "XbcY", "Xbcd"]));
        assert!(undoes(["abcd", "Xbcd", "XbcY", "abcd"]));
        assert!(!undoes(["abcd", "Xbcd", "XYcd", "Xbcd"]));
        assert!(undoes(["abcd", "Xbcd", "XYcd", "abcd"]));
    }

    #[test]
    fn applied_work_that_the_person_has_committed_is_not_taken_for_theirs() {
        assert!(!undoes(["aYcd", "abcd", "aYcd", "aYcZ"]));
    }
}
