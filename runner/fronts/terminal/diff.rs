//! A change to a file, as the lines of a unified diff.

use std::time::Duration;

use console::Style;
use similar::{ChangeTag, TextDiff};

/// Past this, a longer diff will do.
const TIME_LIMIT: Duration = Duration::from_secs(1);

pub fn lines(old: &str, new: &str) -> Vec<(Style, String)> {
    let diff = TextDiff::configure().timeout(TIME_LIMIT).diff_lines(old, new);
    let mut lines = Vec::new();
    for hunk in diff.unified_diff().context_radius(3).iter_hunks() {
        lines.push((Style::new().cyan(), hunk.header().to_string()));
        for change in hunk.iter_changes() {
            let (style, sign) = match change.tag() {
                ChangeTag::Delete => (Style::new().red(), '-'),
                ChangeTag::Insert => (Style::new().green(), '+'),
                ChangeTag::Equal => (Style::new(), ' '),
            };
            let line = change.value();
            let line = line.strip_suffix("\r\n").or(line.strip_suffix('\n')).unwrap_or(line);
            lines.push((style, format!("{sign}{line}")));
        }
    }
    lines
}
