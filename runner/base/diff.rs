//! The difference between two texts, line by line.

use std::time::Duration;

use similar::{ChangeTag, TextDiff};

/// Past this, the diff is still right but no longer the shortest.
pub const TIME_LIMIT: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Diff {
    pub additions: usize,
    pub deletions: usize,
    /// The hunks of a unified diff, with three lines of context.
    pub hunks: String,
}

impl Diff {
    pub fn between(old: &str, new: &str) -> Self {
        // Only a line feed ends a line, as in git.
        let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let mut config = TextDiff::configure();
        let diff = config.timeout(TIME_LIMIT).newline_terminated(true).diff_slices(&old, &new);
        let count = |tag| diff.iter_all_changes().filter(|line| line.tag() == tag).count();
        Self {
            additions: count(ChangeTag::Insert),
            deletions: count(ChangeTag::Delete),
            hunks: diff.unified_diff().to_string(),
        }
    }
}
