//! The difference between two texts, line by line.

use std::time::{Duration, Instant};

use similar::udiff::UnifiedHunkHeader;
use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline, group_diff_ops};

/// Past this, the diff is still right but no longer the shortest.
pub const TIME_LIMIT: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Diff {
    pub additions: usize,
    pub deletions: usize,
    /// The hunks of a unified diff, with three lines of context.
    pub hunks: String,
}

/// The hunks between two texts in any encoding.
pub struct Hunks<'a> {
    old: Vec<&'a [u8]>,
    new: Vec<&'a [u8]>,
    list: Vec<Vec<DiffOp>>,
}

impl Diff {
    pub fn between(old: &str, new: &str) -> Self {
        let hunks = Hunks::between(old.as_bytes(), new.as_bytes());
        let changed = || {
            hunks
                .list
                .iter()
                .flatten()
                .filter(|op| op.tag() != DiffTag::Equal)
        };
        Self {
            additions: changed().map(|op| op.new_range().len()).sum(),
            deletions: changed().map(|op| op.old_range().len()).sum(),
            hunks: String::from_utf8_lossy(&hunks.unified().concat()).into_owned(),
        }
    }
}

impl<'a> Hunks<'a> {
    pub fn between(old: &'a [u8], new: &'a [u8]) -> Self {
        // Only a line feed ends a line, as in git.
        let [old, new] =
            [old, new].map(|text| text.split_inclusive(|it| *it == b'\n').collect::<Vec<_>>());
        let deadline = Some(Instant::now() + TIME_LIMIT);
        let ops = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
        Self {
            old,
            new,
            list: group_diff_ops(ops, 3),
        }
    }

    /// Each hunk as a unified diff has it.
    pub fn unified(&self) -> Vec<Vec<u8>> {
        let print = |ops: &Vec<DiffOp>| {
            let mut out = format!("{}\n", UnifiedHunkHeader::new(ops)).into_bytes();
            for op in ops {
                let (old, new) = (&self.old[op.old_range()], &self.new[op.new_range()]);
                let sides = if op.tag() == DiffTag::Equal {
                    [(b' ', old), (b' ', &[])]
                } else {
                    [(b'-', old), (b'+', new)]
                };
                for (sign, line) in sides
                    .iter()
                    .flat_map(|(sign, it)| it.iter().map(move |it| (*sign, it)))
                {
                    out.push(sign);
                    out.extend_from_slice(line);
                    if !line.ends_with(b"\n") {
                        out.extend_from_slice(b"\n\\ No newline at end of file\n");
                    }
                }
            }
            out
        };
        self.list.iter().map(print).collect()
    }

    /// The old text, with the hunks that are `chosen`.
    pub fn apply(&self, chosen: &[bool]) -> Vec<u8> {
        let (mut lines, mut next) = (Vec::new(), 0);
        let taken = self
            .list
            .iter()
            .zip(chosen)
            .filter(|(_, is_chosen)| **is_chosen);
        for op in taken
            .flat_map(|(ops, _)| ops)
            .filter(|op| op.tag() != DiffTag::Equal)
        {
            lines.extend_from_slice(&self.old[next..op.old_range().start]);
            lines.extend_from_slice(&self.new[op.new_range()]);
            next = op.old_range().end;
        }
        [lines.concat(), self.old[next..].concat()].concat()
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
