//! Merges two texts that come from one, line by line, as git does.

use std::iter::Peekable;
use std::ops::Range;

use crate::base::diff::{self, LineEdit};

pub struct MergedText {
    pub text: Vec<u8>,
    pub has_markers: bool,
}

/// One of the two texts, with its edits of the base that have not been passed yet.
struct Side<'a> {
    lines: Vec<&'a [u8]>,
    edits: Peekable<std::vec::IntoIter<LineEdit>>,
    /// The last edit that was passed.
    last: LineEdit,
}

impl<'a> Side<'a> {
    fn new(base: &[&'a [u8]], text: &'a [u8]) -> Self {
        let lines = diff::lines(text);
        let edits = diff::line_edits(base, &lines).into_iter().peekable();
        Self {
            lines,
            edits,
            last: LineEdit {
                old: 0..0,
                new: 0..0,
            },
        }
    }

    fn next_start(&mut self) -> Option<usize> {
        self.edits.peek().map(|edit| edit.old.start)
    }

    /// Returns where a line of the base is in this text, if it follows the last edit passed.
    fn place_of(&self, base_line: usize) -> usize {
        self.last.new.end + (base_line - self.last.old.end)
    }

    /// Passes the next edit if it touches `region`, which then grows to hold it.
    fn take_touching(&mut self, region: &mut Range<usize>) -> bool {
        let Some(edit) = self.edits.next_if(|edit| edit.old.start <= region.end) else {
            return false;
        };
        region.end = region.end.max(edit.old.end);
        self.last = edit;
        true
    }
}

/// Merges `first` and `second`, which `labels` name in the markers of a conflict.
pub fn merge(base: &[u8], first: &[u8], second: &[u8], labels: [&str; 2]) -> MergedText {
    let base = diff::lines(base);
    let mut first = Side::new(&base, first);
    let mut second = Side::new(&base, second);
    let mut merged = MergedText {
        text: Vec::new(),
        has_markers: false,
    };
    let mut next = 0;
    while let Some(start) = first
        .next_start()
        .into_iter()
        .chain(second.next_start())
        .min()
    {
        let first_start = first.place_of(start);
        let second_start = second.place_of(start);
        let mut region = start..start;
        while first.take_touching(&mut region) || second.take_touching(&mut region) {}
        let first_lines = &first.lines[first_start..first.place_of(region.end)];
        let second_lines = &second.lines[second_start..second.place_of(region.end)];

        merged.push(&base[next..start]);
        next = region.end;
        if first_lines == &base[region.clone()] {
            merged.push(second_lines);
        } else if second_lines == &base[region] || second_lines == first_lines {
            merged.push(first_lines);
        } else {
            merged.push_conflict(first_lines, second_lines, labels);
        }
    }
    merged.push(&base[next..]);
    merged
}

impl MergedText {
    fn push(&mut self, lines: &[&[u8]]) {
        self.text.extend(lines.iter().copied().flatten());
    }

    /// Writes both versions, with the lines that they begin and end with outside the markers.
    fn push_conflict(&mut self, first: &[&[u8]], second: &[&[u8]], labels: [&str; 2]) {
        let is_same = |(one, other): &(&&[u8], &&[u8])| one == other;
        let head = first.iter().zip(second).take_while(is_same).count();
        self.push(&first[..head]);
        let first = &first[head..];
        let second = &second[head..];
        let tail = first
            .iter()
            .rev()
            .zip(second.iter().rev())
            .take_while(is_same)
            .count();

        let is_crlf = first
            .iter()
            .chain(second)
            .next()
            .is_some_and(|line| line.ends_with(b"\r\n"));
        let ending = if is_crlf { "\r\n" } else { "\n" };
        self.push_marker(&format!("<<<<<<< {}", labels[0]), ending);
        self.push(&first[..first.len() - tail]);
        self.push_marker("=======", ending);
        self.push(&second[..second.len() - tail]);
        self.push_marker(&format!(">>>>>>> {}", labels[1]), ending);
        self.push(&first[first.len() - tail..]);
        self.has_markers = true;
    }

    fn push_marker(&mut self, marker: &str, ending: &str) {
        if self.text.last().is_some_and(|byte| *byte != b'\n') {
            self.text.extend(ending.bytes());
        }
        self.text.extend(marker.bytes().chain(ending.bytes()));
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn edited(base: &[String], author: &str, random: &mut fastrand::Rng) -> String {
        let mut lines = base.to_vec();
        for _ in 0..random.usize(..4) {
            let start = random.usize(..=lines.len());
            let end = lines.len().min(start + random.usize(..3));
            let new: Vec<_> = (0..random.usize(..3))
                .map(|_| format!("{author} {}\n", random.u32(..)))
                .collect();
            lines.splice(start..end, new);
        }
        lines.concat()
    }

    #[test]
    fn it_conflicts_where_git_does_and_otherwise_gives_gits_text() {
        let scratch = tempfile::tempdir().unwrap();
        let base: Vec<_> = (0..20).map(|number| format!("line {number}\n")).collect();
        let mut conflicts = 0;
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let texts = [
                edited(&base, "a", &mut random),
                base.concat(),
                edited(&base, "b", &mut random),
            ];
            let names = ["first", "base", "second"];
            for (name, text) in names.iter().zip(&texts) {
                std::fs::write(scratch.path().join(name), text).unwrap();
            }
            let mut git = Command::new("git");
            git.current_dir(scratch.path())
                .args(["merge-file", "--stdout"])
                .args(names);
            let gits = git.output().unwrap();

            let [first, base, second] = texts.each_ref().map(String::as_bytes);
            let ours = merge(base, first, second, ["first", "second"]);
            assert_eq!(ours.has_markers, !gits.status.success(), "{seed}");
            assert!(ours.has_markers || ours.text == gits.stdout, "{seed}");
            conflicts += usize::from(ours.has_markers);
        }
        assert!((30..270).contains(&conflicts), "{conflicts}");
    }
}
