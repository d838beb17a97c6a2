//! What Tab completes in the chat: commands, and the paths of the folder.

use std::path::PathBuf;

use rustyline::completion::{Completer, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};

use crate::base::text;

/// What the line editor completes from.
pub struct Completion {
    pub folder: PathBuf,
    /// The commands' names, with no slash.
    pub commands: Vec<String>,
}

impl Completion {
    /// Returns where the last word of `typed` begins, and what could take its place.
    fn candidates(&self, typed: &str) -> (usize, Vec<String>) {
        let is_unescaped = |(position, _): &(usize, &str)| !typed[..*position].ends_with('\\');
        let start = match typed.rmatch_indices(' ').find(is_unescaped) {
            Some((space, _)) => space + 1,
            None => 0,
        };
        let word = &typed[start..];
        let mut found = match word.strip_prefix('/') {
            Some(begun) if start == 0 => self.commands_from(begun),
            _ => self.paths(word),
        };
        // An agent names its commands, and a stranger the files.
        found.retain(|candidate| text::one_line(candidate) == *candidate);
        found.sort();
        (start, found)
    }

    /// Returns the commands whose names start with `begun`, each with its slash.
    fn commands_from(&self, begun: &str) -> Vec<String> {
        let names = self.commands.iter().filter(|name| name.starts_with(begun));
        names.map(|name| format!("/{name}")).collect()
    }

    /// Returns the paths that `word` could be the start of. A hidden file needs its dot typed.
    fn paths(&self, word: &str) -> Vec<String> {
        let name_start = match word.rfind('/') {
            Some(slash) => slash + 1,
            None if word.starts_with('@') => 1,
            None => 0,
        };
        let (before, begun) = word.split_at(name_start);
        let relative = before.trim_start_matches('@').replace("\\ ", " ");
        let Ok(entries) = self.folder.join(relative).read_dir() else {
            return Vec::new();
        };

        let mut paths = Vec::new();
        for entry in entries.flatten() {
            let Ok(name) = entry.file_name().into_string() else {
                continue;
            };
            let name = name.replace(' ', "\\ ");
            let is_hidden = name.starts_with('.') && begun.is_empty();
            if name.starts_with(begun) && !is_hidden {
                let slash = if entry.path().is_dir() { "/" } else { "" };
                paths.push(format!("{before}{name}{slash}"));
            }
        }
        paths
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
