//! The one three-way decision.
//!
//! `merge(base, target, source)` brings into `target` what has changed from `base` to `source`. A
//! sync is `merge(base, workspace, folder)`, an apply is `merge(base, folder, workspace)`, and an
//! undo is `merge(after, now, before)`.

mod text;

use std::io;

use super::fs::FileKind;
use super::store::{BlobId, Blobs, Entry, Version};

/// Where a merge finds texts, and keeps those that it makes.
pub trait Texts {
    /// Returns a content if it is known, and has lines.
    fn text(&self, id: &BlobId) -> io::Result<Option<Vec<u8>>>;
    fn add(&self, text: &[u8]) -> io::Result<BlobId>;
}

impl Texts for Blobs {
    fn text(&self, id: &BlobId) -> io::Result<Option<Vec<u8>>> {
        Ok(self.text(id))
    }

    fn add(&self, text: &[u8]) -> io::Result<BlobId> {
        self.add(text)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Merged {
    /// What the target should have.
    Clean(Version),
    /// Both changed the same lines, and this has git's markers there.
    Marked(Entry),
    /// Both changed what has no lines, or one deleted what the other changed.
    Conflict,
}

/// Whose file the target of a merge is, which the markers of a conflict name first.
#[derive(Clone, Copy)]
pub enum Target {
    Person,
    Agent,
}

impl Target {
    fn labels(self) -> [&'static str; 2] {
        match self {
            Self::Person => ["yours", "agent"],
            Self::Agent => ["agent", "person"],
        }
    }
}

impl Merged {
    pub fn clean(self) -> Option<Version> {
        match self {
            Self::Clean(entry) => Some(entry),
            _ => None,
        }
    }
}

/// Merges one path. A file that the target has keeps its permissions.
pub fn merge(
    base: Version,
    target: Version,
    source: Version,
    whose: Target,
    texts: &dyn Texts,
) -> io::Result<Merged> {
    if source == base || source == target {
        return Ok(Merged::Clean(target));
    }
    let (Some(own), Some(other)) = (target, source) else {
        return Ok(if target == base {
            Merged::Clean(source)
        } else {
            Merged::Conflict
        });
    };
    if target == base {
        return Ok(Merged::Clean(Some(other.with_permissions_of(own))));
    }
    if ![base, target, source]
        .iter()
        .flatten()
        .all(|entry| entry.kind.is_regular())
    {
        return Ok(Merged::Conflict);
    }

    let kind = merge_kinds(base, own, other);
    let entry = |blob| Entry { blob, kind, ..own }.with_permissions_of(own);
    let base_blob = base.map(|base| base.blob);
    // One side may have changed only the mode, and then the file need not be text.
    if base_blob == Some(own.blob) {
        return Ok(Merged::Clean(Some(entry(other.blob))));
    }
    if base_blob == Some(other.blob) || own.blob == other.blob {
        return Ok(Merged::Clean(Some(entry(own.blob))));
    }

    let base_text = base_blob.map(|id| texts.text(&id)).transpose()?.flatten();
    let (Some(own_text), Some(other_text)) = (texts.text(&own.blob)?, texts.text(&other.blob)?)
    else {
        return Ok(Merged::Conflict);
    };
    let old = base_text.as_deref().unwrap_or_default();
    let merged = text::merge(old, &own_text, &other_text, whose.labels());
    // With no base, nothing says which lines are whose.
    if base_text.is_none() && !merged.has_markers {
        return Ok(Merged::Conflict);
    }
    let result = entry(texts.add(&merged.text)?);
    Ok(if merged.has_markers {
        Merged::Marked(result)
    } else {
        Merged::Clean(Some(result))
    })
}

/// Returns the merge if it is clean.
pub fn try_merge(
    base: Version,
    target: Version,
    source: Version,
    texts: &dyn Texts,
) -> io::Result<Option<Version>> {
    Ok(merge(base, target, source, Target::Person, texts)?.clean())
}

/// Counts the conflicts that a merge into `whose` file has marked in this version.
pub fn count_markers(version: Version, whose: Target, texts: &dyn Texts) -> io::Result<usize> {
    let Some(entry) = version else { return Ok(0) };
    let text = texts.text(&entry.blob)?.unwrap_or_default();
    let opening = format!("<<<<<<< {}", whose.labels()[0]);
    let lines = text.split(|byte| *byte == b'\n');
    Ok(lines
        .filter(|line| line.trim_ascii_end() == opening.as_bytes())
        .count())
}

/// Chooses the version from which the agent's work on a path counts.
///
/// `common` is `base` with the work that was applied. That work counts again if `target` has lost
/// some of it, as after `git checkout`, and it can be put back.
pub fn effective_base(
    base: Version,
    common: Version,
    target: Version,
    texts: &dyn Texts,
) -> io::Result<Version> {
    let put_back = try_merge(base, target, common, texts)?;
    Ok(if put_back.is_some_and(|merged| merged != target) {
        base
    } else {
        common
    })
}

fn merge_kinds(base: Version, target: Entry, source: Entry) -> FileKind {
    let has_target_kept = base.is_some_and(|base| base.kind == target.kind);
    if has_target_kept {
        source.kind
    } else {
        target.kind
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether the merge is clean, with its kind and its bytes.
    fn merged(sides: [(FileKind, &[u8]); 3]) -> Option<(bool, FileKind, Vec<u8>)> {
        let scratch = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(&scratch.path().join("blobs")).unwrap();
        let [base, target, source] = sides.map(|(kind, text)| {
            Some(Entry {
                blob: blobs.add(text).unwrap(),
                kind,
                mode: 0o600,
            })
        });
        let (is_clean, entry) = match merge(base, target, source, Target::Person, &blobs).unwrap() {
            Merged::Clean(entry) => (true, entry.unwrap()),
            Merged::Marked(entry) => (false, entry),
            Merged::Conflict => return None,
        };
        Some((is_clean, entry.kind, blobs.read(&entry.blob).unwrap()))
    }

    #[test]
    fn line_endings_encodings_and_modes_come_through_a_merge() {
        use FileKind::{Executable, File};
        let texts: [&[u8]; 3] = [b"a\r\n\xe9\r\nc", b"A\r\n\xe9\r\nc", b"a\r\n\xe9\r\nC"];
        let expected = b"A\r\n\xe9\r\nC".to_vec();
        assert_eq!(
            merged(texts.map(|text| (File, text))),
            Some((true, File, expected))
        );
        let binary = merged([(File, b"\0a"), (Executable, b"\0a"), (File, b"\0b")]);
        assert_eq!(binary, Some((true, Executable, b"\0b".to_vec())));
    }

    #[test]
    fn one_line_changed_twice_is_marked_and_binaries_and_links_are_not_merged() {
        use FileKind::{File, Link};
        let marked = merged([b"a\n", b"b\n", b"c\n"].map(|text| (File, &text[..])));
        let expected = b"<<<<<<< yours\nb\n=======\nc\n>>>>>>> agent\n";
        assert_eq!(marked, Some((false, File, expected.to_vec())));
        assert_eq!(
            merged([b"\0a", b"\0b", b"\0c"].map(|text| (File, &text[..]))),
            None
        );
        assert_eq!(
            merged([b"a", b"b", b"c"].map(|text| (Link, &text[..]))),
            None
        );
    }
}
