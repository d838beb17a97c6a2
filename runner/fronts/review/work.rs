//! One task's work, with what the person has dropped of it and said about it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::io;

use super::rows::{self, Row, RowKind};
use crate::base::text::shortened;
use crate::workspace::fs::RelPath;
use crate::workspace::review::{Change, Changes};

/// How much of the line that a comment is about goes into the prompt.
const MAX_QUOTE: usize = 200;

/// One task's changes, and the person's marks and comments on them.
pub struct TaskReview {
    /// The task's name on its tab, such as "login (claude)".
    pub title: String,
    pub state: String,
    pub prompt: String,
    pub answer: String,
    changes: Changes,
    /// The position in the list of changes of each one that is shown.
    shown: Vec<usize>,
    dropped_files: BTreeSet<RelPath>,
    dropped_hunks: BTreeSet<(RelPath, usize)>,
    /// The comments, by file and row. One on the answer has no file.
    pub(super) comments: BTreeMap<(Option<RelPath>, usize), Comment>,
}

/// What the person has written about a row.
pub(super) struct Comment {
    pub about: Row,
    pub text: String,
}

/// How much of a file is to be taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Taken {
    All,
    Some,
    None,
}

impl TaskReview {
    pub fn new(title: String, changes: Changes) -> Self {
        Self {
            title,
            state: String::new(),
            prompt: String::new(),
            answer: String::new(),
            shown: shown_in(&changes),
            changes,
            dropped_files: BTreeSet::new(),
            dropped_hunks: BTreeSet::new(),
            comments: BTreeMap::new(),
        }
    }

    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    /// Takes the changes as they are now. A file that the agent has changed again loses its hunks'
    /// marks.
    pub fn update(&mut self, changes: Changes) {
        let versions = |changes: &Changes| -> BTreeMap<_, _> {
            let all = changes.list.iter();
            all.map(|change| (change.path.clone(), (change.old, change.new)))
                .collect()
        };
        let before = versions(&self.changes);
        let now = versions(&changes);
        // Where the other hunks have been applied, the dropped ones are all that is left.
        let is_rest = |path: &&RelPath| match (before.get(*path), now.get(*path)) {
            (Some((old_before, new_before)), Some((old_now, new_now))) => {
                old_before != old_now && new_before == new_now
            }
            _ => false,
        };
        let partly_dropped = self.dropped_hunks.iter().map(|(path, _)| path);
        self.dropped_files
            .extend(partly_dropped.filter(is_rest).cloned());
        self.dropped_files.retain(|path| now.contains_key(path));
        self.dropped_hunks
            .retain(|(path, _)| before.get(path) == now.get(path));
        self.shown = shown_in(&changes);
        self.changes = changes;
    }

    pub fn file_count(&self) -> usize {
        self.shown.len()
    }

    /// Returns the change at a position among those that are shown.
    pub(super) fn file(&self, position: usize) -> Option<&Change> {
        self.changes.list.get(*self.shown.get(position)?)
    }

    /// Returns the file at an entry of the list, whose first entry is the answer.
    pub(super) fn file_at_entry(&self, entry: usize) -> Option<&Change> {
        self.file(entry.checked_sub(1)?)
    }

    /// Returns the rows of a file, or with none those of the prompt and the answer.
    pub(super) fn rows(&self, path: Option<&RelPath>) -> Vec<Row> {
        let Some(path) = path else {
            let mut all = rows::of_text("Prompt", &self.prompt);
            all.extend(rows::of_text("Answer", &self.answer));
            for (path, why) in &self.changes.unread {
                let reason = why.reason();
                all.push(Row::note(format!("cannot compare {path}: {reason}")));
            }
            return all;
        };
        match self.changes.list.iter().find(|change| change.path == *path) {
            Some(change) => rows::of_patch(&self.changes.patch(change), change.remark()),
            None => vec![Row::note("This task has not changed it.")],
        }
    }

    pub(super) fn taken(&self, path: &RelPath) -> Taken {
        let mut hunks = self.dropped_hunks.range((path.clone(), 0)..);
        if self.dropped_files.contains(path) {
            Taken::None
        } else if hunks.next().is_some_and(|(own, _)| own == path) {
            Taken::Some
        } else {
            Taken::All
        }
    }

    /// Returns whether the whole file is dropped, or this hunk of it.
    pub(super) fn is_dropped(&self, path: &RelPath, hunk: Option<usize>) -> bool {
        self.dropped_files.contains(path)
            || hunk.is_some_and(|hunk| self.dropped_hunks.contains(&(path.clone(), hunk)))
    }

    /// Drops a file of which all is taken, and otherwise takes all of it.
    pub(super) fn toggle_file(&mut self, path: &RelPath) {
        if self.taken(path) == Taken::All {
            self.dropped_files.insert(path.clone());
        } else {
            self.dropped_files.remove(path);
            self.dropped_hunks.retain(|(own, _)| own != path);
        }
    }

    /// Takes or drops one of a file's `count` hunks.
    pub(super) fn toggle_hunk(&mut self, path: &RelPath, hunk: usize, count: usize) {
        let all = || (0..count).map(|hunk| (path.clone(), hunk));
        if self.dropped_files.remove(path) {
            self.dropped_hunks.extend(all());
        }
        if !self.dropped_hunks.remove(&(path.clone(), hunk)) {
            self.dropped_hunks.insert((path.clone(), hunk));
        }
        if all().all(|key| self.dropped_hunks.contains(&key)) {
            self.dropped_hunks.retain(|(own, _)| own != path);
            self.dropped_files.insert(path.clone());
        }
    }

    /// Returns whether the person has dropped any file or hunk.
    pub fn has_dropped(&self) -> bool {
        !self.dropped_files.is_empty() || !self.dropped_hunks.is_empty()
    }

    /// Narrows `changes`, which must be the very ones that were shown, to what is taken.
    pub fn narrow(&self, changes: &mut Changes) -> io::Result<()> {
        changes.list.retain(|change| {
            let mut names = change.twin.iter().chain([&change.path]);
            // A conflict cannot be taken in parts.
            let is_split_conflict =
                change.conflict.is_some() && self.taken(&change.path) == Taken::Some;
            !names.any(|path| self.dropped_files.contains(path)) && !is_split_conflict
        });
        if self.dropped_hunks.is_empty() {
            return Ok(());
        }
        let mut counts = BTreeMap::<_, usize>::new();
        changes.pick(|_, change, _| {
            let count = counts.entry(change.path.clone()).or_default();
            let hunk = (change.path.clone(), *count);
            *count += 1;
            !self.dropped_hunks.contains(&hunk)
        })
    }

    pub fn comment_count(&self) -> usize {
        self.comments.len()
    }

    /// Returns the comments as the agent's next prompt.
    pub fn comments_as_prompt(&self) -> String {
        let mut prompt = "Address my review comments.\n".to_owned();
        for ((path, _), Comment { about, text }) in &self.comments {
            let place = match (path, about.line) {
                (Some(path), Some(line)) => format!("{path}:{line}"),
                (Some(path), None) => path.to_string(),
                (None, _) => "Your answer".to_owned(),
            };
            let _ = write!(prompt, "\n{place}\n");
            if matches!(
                about.kind,
                RowKind::Plain | RowKind::Added | RowKind::Removed
            ) {
                let quoted = shortened(&about.text, MAX_QUOTE);
                let _ = writeln!(prompt, "> {quoted}");
            }
            let _ = writeln!(prompt, "{text}");
        }
        prompt
    }

    pub fn forget_comments(&mut self) {
        self.comments.clear();
    }
}

/// Returns the positions of the changes to show, which leave out the old name of a renamed file.
fn shown_in(changes: &Changes) -> Vec<usize> {
    let positions = 0..changes.list.len();
    positions
        .filter(|position| !changes.list[*position].is_old_name())
        .collect()
}
