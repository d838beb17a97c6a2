//! One task's work, with what the person has dropped of it and said about it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::io;

use super::rows::{self, Row};
use crate::workspace::fs::RelPath;
use crate::workspace::review::{Change, Changes};

pub struct Work {
    /// Words such as "login (claude)".
    pub title: String,
    pub state: String,
    pub prompt: String,
    pub answer: String,
    changes: Changes,
    /// The position in the list of changes of each one that is shown.
    shown: Vec<usize>,
    dropped_files: BTreeSet<RelPath>,
    dropped_hunks: BTreeSet<(RelPath, usize)>,
    /// By file and row. One on the answer has no file.
    pub(super) comments: BTreeMap<(Option<RelPath>, usize), Comment>,
}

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

impl Work {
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
            (Some(before), Some(now)) => before.0 != now.0 && before.1 == now.1,
            _ => false,
        };
        let parted = self.dropped_hunks.iter().map(|(path, _)| path);
        self.dropped_files.extend(parted.filter(is_rest).cloned());
        self.dropped_files.retain(|path| now.contains_key(path));
        self.dropped_hunks
            .retain(|(path, _)| before.get(path) == now.get(path));
        self.shown = shown_in(&changes);
        self.changes = changes;
    }

    pub fn file_count(&self) -> usize {
        self.shown.len()
    }

    pub(super) fn file(&self, position: usize) -> Option<&Change> {
        self.changes.list.get(*self.shown.get(position)?)
    }

    /// Returns the rows of a file, or with none those of the prompt and the answer.
    pub(super) fn rows(&self, path: Option<&RelPath>) -> Vec<Row> {
        let Some(path) = path else {
            let unread = self.changes.unread.iter();
            let unread = unread
                .map(|(path, why)| Row::note(format!("cannot compare {path}: {}", why.reason())));
            let texts = [
                rows::of_text("Prompt", &self.prompt),
                rows::of_text("Answer", &self.answer),
            ];
            return texts.into_iter().flatten().chain(unread).collect();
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

    pub(super) fn is_dropped(&self, path: &RelPath, hunk: Option<usize>) -> bool {
        self.dropped_files.contains(path)
            || hunk.is_some_and(|hunk| self.dropped_hunks.contains(&(path.clone(), hunk)))
    }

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

    pub fn has_dropped(&self) -> bool {
        !self.dropped_files.is_empty() || !self.dropped_hunks.is_empty()
    }

    /// Narrows `changes`, which must be the very ones that were shown, to what is taken.
    pub fn narrow(&self, changes: &mut Changes) -> io::Result<()> {
        changes.list.retain(|change| {
            let mut names = change.twin.iter().chain([&change.path]);
            // A conflict cannot be taken in parts.
            let is_parted = change.conflict.is_some() && self.taken(&change.path) == Taken::Some;
            !names.any(|path| self.dropped_files.contains(path)) && !is_parted
        });
        if self.dropped_hunks.is_empty() {
            return Ok(());
        }
        let mut counts = BTreeMap::<_, usize>::new();
        changes.pick(|_, change, _| {
            let count = counts.entry(change.path.clone()).or_default();
            *count += 1;
            !self
                .dropped_hunks
                .contains(&(change.path.clone(), *count - 1))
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
                rows::Kind::Plain | rows::Kind::Added | rows::Kind::Removed
            ) {
                let _ = writeln!(
                    prompt,
                    "> {}",
                    crate::base::text::shortened(&about.text, 200)
                );
            }
            let _ = writeln!(prompt, "{text}");
        }
        prompt
    }

    pub fn forget_comments(&mut self) {
        self.comments.clear();
    }
}

fn shown_in(changes: &Changes) -> Vec<usize> {
    let positions = 0..changes.list.len();
    positions
        .filter(|position| !changes.list[*position].is_old_name())
        .collect()
}
