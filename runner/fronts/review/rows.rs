//! A diff, or a prompt with its answer, as the rows that the cursor moves over.

use crate::workspace::review::Patch;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Words of the runner's own.
    Note,
    HunkHeader,
    Plain,
    Added,
    Removed,
}

#[derive(Debug, Clone)]
pub struct Row {
    pub kind: Kind,
    /// As the agent wrote it. It is made printable when it is drawn.
    pub text: String,
    /// The position of its hunk among the file's.
    pub hunk: Option<usize>,
    /// Its number in the agent's version, or for a removed line that of the next one.
    pub line: Option<usize>,
}

impl Row {
    pub fn note(text: impl Into<String>) -> Self {
        Self {
            kind: Kind::Note,
            text: text.into(),
            hunk: None,
            line: None,
        }
    }
}

pub fn of_text(heading: &str, text: &str) -> Vec<Row> {
    let lines = text.lines().map(|line| Row {
        kind: Kind::Plain,
        ..Row::note(line)
    });
    [Row::note(heading)]
        .into_iter()
        .chain(lines)
        .chain([Row::note("")])
        .collect()
}

pub fn of_patch(patch: &Patch, remark: Option<&str>) -> Vec<Row> {
    let notes = [
        patch
            .old_path
            .as_ref()
            .map(|old| format!("renamed from {old}")),
        remark.map(str::to_owned),
        patch.flag.map(|flag| format!("flagged: {flag}")),
        patch
            .conflict
            .map(|conflict| format!("conflict: {conflict}")),
        patch
            .binary
            .then(|| format!("binary, {} bytes", patch.size.unwrap_or_default())),
    ];
    let mut rows: Vec<_> = notes.into_iter().flatten().map(Row::note).collect();
    let mut hunk = None;
    let mut next_line = 0;
    for text in patch.hunks.lines() {
        let kind = match text.bytes().next() {
            Some(b'@') => Kind::HunkHeader,
            Some(b'+') => Kind::Added,
            Some(b'-') => Kind::Removed,
            Some(b'\\') => Kind::Note,
            _ => Kind::Plain,
        };
        if kind == Kind::HunkHeader {
            hunk = Some(hunk.map_or(0, |last| last + 1));
            next_line = first_line(text).unwrap_or(1);
        }
        rows.push(Row {
            kind,
            text: text.to_owned(),
            hunk,
            line: Some(next_line),
        });
        next_line += usize::from(matches!(kind, Kind::Added | Kind::Plain));
    }
    if rows.is_empty() {
        rows.push(Row::note(format!("{}, with no lines", patch.status)));
    }
    rows
}

/// Reads the 7 of `@@ -5,2 +7,3 @@`.
fn first_line(header: &str) -> Option<usize> {
    header
        .split_once('+')?
        .1
        .split([',', ' '])
        .next()?
        .parse()
        .ok()
}
