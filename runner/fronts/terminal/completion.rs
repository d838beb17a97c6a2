//! What Tab completes in the chat: commands, and the paths of the folder.

use std::path::PathBuf;

use rustyline::completion::{Completer, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};

use crate::base::text;

pub struct Completion {
    pub folder: PathBuf,
    /// Their names, with no slash.
    pub commands: Vec<String>,
}

impl Completion {
    /// Returns where the last word of `typed` begins, and what could take its place.
    fn candidates(&self, typed: &str) -> (usize, Vec<String>) {
        let is_break = |(at, _): &(usize, &str)| !typed[..*at].ends_with('\\');
        let start = typed
            .rmatch_indices(' ')
            .find(is_break)
            .map_or(0, |(at, _)| at + 1);
        let word = &typed[start..];
        let mut found: Vec<_> = if let Some(name) = word.strip_prefix('/').filter(|_| start == 0) {
            let names = self
                .commands
                .iter()
                .filter(|command| command.starts_with(name));
            names.map(|command| format!("/{command}")).collect()
        } else {
            self.paths(word)
        };
        // An agent names its commands, and a stranger the files.
        found.retain(|candidate| text::one_line(candidate) == *candidate);
        found.sort();
        (start, found)
    }

    fn paths(&self, word: &str) -> Vec<String> {
        let name_start = word
            .rfind('/')
            .map_or(usize::from(word.starts_with('@')), |at| at + 1);
        let (before, begun) = word.split_at(name_start);
        let folder = self
            .folder
            .join(before.trim_start_matches('@').replace("\\ ", " "));
        let candidate = |entry: std::fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?.replace(' ', "\\ ");
            let is_meant = name.starts_with(begun) && (!name.starts_with('.') || !begun.is_empty());
            let slash = if entry.path().is_dir() { "/" } else { "" };
            is_meant.then(|| format!("{before}{name}{slash}"))
        };
        folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(candidate)
            .collect()
    }
}

impl Completer for Completion {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        end: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (start, found) = self.candidates(&line[..end]);
        let pair = |replacement: String| Pair {
            display: replacement.clone(),
            replacement,
        };
        Ok((start, found.into_iter().map(pair).collect()))
    }
}

impl Hinter for Completion {
    type Hint = String;
}
impl Highlighter for Completion {}
impl Validator for Completion {}
impl Helper for Completion {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_completed_at_the_start_and_a_path_anywhere() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("my src")).unwrap();
        for name in ["my src/main.rs", "my src/m\x1b[2J", ".env"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        let completion = Completion {
            folder: folder.path().into(),
            commands: vec!["diff".into(), "undo".into()],
        };
        for (typed, start, found) in [
            ("/d", 0, "/diff"),
            ("read @", 5, "@my\\ src/"),
            ("read my\\ src/m", 5, "my\\ src/main.rs"),
        ] {
            assert_eq!(
                completion.candidates(typed),
                (start, vec![found.to_owned()])
            );
        }
    }
}
