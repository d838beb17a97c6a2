//! A diff, or a prompt with its answer, as the rows that the cursor moves over.

use crate::workspace::review::Patch;

/// What a row is, which decides its colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowKind {
    /// Words of the runner's own.
    Note,
    HunkHeader,
    Plain,
    Added,
    Removed,
}

/// One line of a diff or of a text, before it is wrapped.
#[derive(Debug, Clone)]
pub struct Row {
    pub kind: RowKind,
    /// The text as the agent wrote it. It is made printable when it is drawn.
    pub text: String,
    /// The position of its hunk among the file's.
    pub hunk: Option<usize>,
    /// Its number in the agent's version, or for a removed line that of the next one.
    pub line: Option<usize>,
}

impl Row {
    pub fn note(text: impl Into<String>) -> Self {
        Self {
            kind: RowKind::Note,
            text: text.into(),
            hunk: None,
            line: None,
        }
    }
}

/// Returns the rows of a text under a heading, and an empty one after them.
pub fn of_text(heading: &str, text: &str) -> Vec<Row> {
    let mut rows = vec![Row::note(heading)];
    for line in text.lines() {
        rows.push(Row {
            kind: RowKind::Plain,
            ..Row::note(line)
        });
    }
    rows.push(Row::note(""));
    rows
}

/// Returns the rows of a file's diff. There is at least one.
pub fn of_patch(patch: &Patch, remark: Option<&str>) -> Vec<Row> {
    let mut rows = notes_on(patch, remark);
    let mut hunk = None;
    let mut next_line = 0;
    for text in patch.hunks.lines() {
        let kind = match text.bytes().next() {
            Some(b'@') => RowKind::HunkHeader,
            Some(b'+') => RowKind::Added,
            Some(b'-') => RowKind::Removed,
            Some(b'\\') => RowKind::Note,
            _ => RowKind::Plain,
        };
        if kind == RowKind::HunkHeader {
            hunk = Some(hunk.map_or(0, |last| last + 1));
            next_line = first_line(text).unwrap_or(1);
        }
        rows.push(Row {
            kind,
            text: text.to_owned(),
            hunk,
            line: Some(next_line),
        });
        if matches!(kind, RowKind::Added | RowKind::Plain) {
            next_line += 1;
        }
    }
    if rows.is_empty() {
        rows.push(Row::note(format!("{}, with no lines", patch.status)));
    }
    rows
}

/// Returns the notes that come before a file's hunks.
fn notes_on(patch: &Patch, remark: Option<&str>) -> Vec<Row> {
    let mut notes = Vec::new();
    if let Some(old) = &patch.old_path {
        notes.push(Row::note(format!("renamed from {old}")));
    }
    if let Some(remark) = remark {
        notes.push(Row::note(remark));
    }
    if let Some(flag) = patch.flag {
        notes.push(Row::note(format!("flagged: {flag}")));
    }
    if let Some(conflict) = patch.conflict {
        notes.push(Row::note(format!("conflict: {conflict}")));
    }
    if patch.binary {
        let size = patch.size.unwrap_or_default();
        notes.push(Row::note(format!("binary, {size} bytes")));
    }
    notes
}

/// Reads the 7 of `@@ -5,2 +7,3 @@`.
fn first_line(header: &str) -> Option<usize> {
    let (_, new_range) = header.split_once('+')?;
    let start = new_range.split([',', ' ']).next()?;
    start.parse().ok()
}
