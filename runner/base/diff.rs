//! The difference between two texts, line by line.

use std::hash::Hash;
use std::ops::Range;

use gix_imara_diff::{Algorithm, InternedInput};

/// How many unchanged lines a unified diff shows on each side of an edit.
const CONTEXT: usize = 3;

/// A unified diff, with its counts of added and deleted lines.
#[derive(Debug, Default)]
pub struct Diff {
    pub additions: usize,
    pub deletions: usize,
    /// The hunks of a unified diff.
    pub hunks: String,
}

/// One run of changed lines, by its place in the old text and in the new.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LineEdit {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// The hunks between two texts in any encoding.
pub struct Hunks<'a> {
    old: Vec<&'a [u8]>,
    new: Vec<&'a [u8]>,
    edits: Vec<LineEdit>,
}

/// Splits a text into lines with their endings. Only a line feed ends one, as in git.
pub fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

/// Lists the edits that lead from `old` to `new`, in order.
///
/// Myers' algorithm with git's heuristics keeps the time near linear for any input.
pub fn line_edits<T: Hash + Eq + Copy + Default>(old: &[T], new: &[T]) -> Vec<LineEdit> {
    let mut input = InternedInput::default();
    input.update_before(old.iter().copied());
    input.update_after(new.iter().copied());
    let mut diff = gix_imara_diff::Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_no_heuristic(&input);
    let widen = |range: Range<u32>| range.start as usize..range.end as usize;
    diff.hunks()
        .map(|hunk| LineEdit {
            old: widen(hunk.before),
            new: widen(hunk.after),
        })
        .collect()
}

impl Diff {
    pub fn between(old: &str, new: &str) -> Self {
        let hunks = Hunks::between(old.as_bytes(), new.as_bytes());
        Self {
            additions: hunks.edits.iter().map(|edit| edit.new.len()).sum(),
            deletions: hunks.edits.iter().map(|edit| edit.old.len()).sum(),
            hunks: String::from_utf8_lossy(&hunks.unified().concat()).into_owned(),
        }
    }
}

impl<'a> Hunks<'a> {
    pub fn between(old: &'a [u8], new: &'a [u8]) -> Self {
        let old = lines(old);
        let new = lines(new);
        Self {
            edits: line_edits(&old, &new),
            old,
            new,
        }
    }

    /// Groups the edits whose context touches.
    fn groups(&self) -> impl Iterator<Item = &[LineEdit]> {
        self.edits
            .chunk_by(|first, next| next.old.start - first.old.end <= 2 * CONTEXT)
    }

    /// Returns each hunk as a unified diff has it.
    pub fn unified(&self) -> Vec<Vec<u8>> {
        self.groups().map(|edits| self.print(edits)).collect()
    }

    /// Writes one hunk: its header, and its edits with their context.
    fn print(&self, edits: &[LineEdit]) -> Vec<u8> {
        let first = &edits[0];
        let last = &edits[edits.len() - 1];
        let before = first.old.start.min(CONTEXT);
        let after = (self.old.len() - last.old.end).min(CONTEXT);
        let old = first.old.start - before..last.old.end + after;
        let new = first.new.start - before..last.new.end + after;

        let mut out =
            format!("@@ -{} +{} @@\n", header_range(&old), header_range(&new)).into_bytes();
        let mut next = old.start;
        for edit in edits {
            push_lines(&mut out, b' ', &self.old[next..edit.old.start]);
            push_lines(&mut out, b'-', &self.old[edit.old.clone()]);
            push_lines(&mut out, b'+', &self.new[edit.new.clone()]);
            next = edit.old.end;
        }
        push_lines(&mut out, b' ', &self.old[next..old.end]);
        out
    }

    /// Returns the old text with the hunks that are `chosen`.
    pub fn apply(&self, chosen: &[bool]) -> Vec<u8> {
        let mut lines = Vec::new();
        let mut next = 0;
        let taken = self
            .groups()
            .zip(chosen)
            .filter(|(_, is_chosen)| **is_chosen);
        for edit in taken.flat_map(|(edits, _)| edits) {
            lines.extend_from_slice(&self.old[next..edit.old.start]);
            lines.extend_from_slice(&self.new[edit.new.clone()]);
            next = edit.old.end;
        }
        lines.extend_from_slice(&self.old[next..]);
        lines.concat()
    }
}

/// Spells a range of lines as a hunk's header does.
fn header_range(lines: &Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    }
}

fn push_lines(out: &mut Vec<u8>, sign: u8, lines: &[&[u8]]) {
    for line in lines {
        out.push(sign);
        out.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            out.extend_from_slice(b"\n\\ No newline at end of file\n");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_hunks_give_the_new_text_and_the_rest_of_a_choice_leads_there_too() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let old: Vec<_> = (0..random.usize(..80))
                .map(|_| b"ab\r\n\n"[random.usize(..5)])
                .collect();
            let mut new = old.clone();
            for _ in 0..random.usize(..4) {
                let at = random.usize(..=new.len());
                new.splice(
                    at..new.len().min(at + random.usize(..4)),
                    b"c\n"[..random.usize(..3)].to_vec(),
                );
            }
            let hunks = Hunks::between(&old, &new);
            assert_eq!(hunks.apply(&[false; 80]), old);
            assert_eq!(hunks.apply(&[true; 80]), new);
            let some = hunks.apply(&[(); 80].map(|()| random.bool()));
            assert_eq!(Hunks::between(&some, &new).apply(&[true; 80]), new);
        }
    }
}
