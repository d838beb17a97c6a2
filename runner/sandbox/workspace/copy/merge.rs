//! Merges two files that come from one, line by line.

use std::io;

use similar::TextMerge;

use super::ledger::{Kind, Version};
use super::spool::{Content, Spool};

#[derive(Debug, Clone, Copy)]
pub enum Merged {
    Clean(Content),
    /// It has git's conflict markers.
    Marked(Content),
    Impossible,
}

impl Spool {
    /// With no `base`, nothing says which lines are whose, so the merge is never clean.
    pub fn merge(
        &mut self,
        base: Option<Content>,
        yours: Content,
        theirs: Content,
    ) -> io::Result<Merged> {
        if [Some(yours), Some(theirs), base]
            .iter()
            .flatten()
            .any(|it| it.version.kind == Kind::Link)
        {
            return Ok(Merged::Impossible);
        }
        let has_kind_of_base = base.is_some_and(|base| base.version.kind == yours.version.kind);
        let Content {
            version: Version { kind, .. },
            mode,
            ..
        } = if has_kind_of_base { theirs } else { yours };
        // One side may have changed only the mode, and then the file need not be text.
        let is_like = |a: Content, b: Content| a.version.sha256 == b.version.sha256;
        let whole = base.and_then(|base| {
            if is_like(base, yours) {
                Some(theirs)
            } else {
                (is_like(base, theirs) || is_like(yours, theirs)).then_some(yours)
            }
        });
        if let Some(mut whole) = whole {
            (whole.version.kind, whole.mode) = (kind, mode);
            return Ok(Merged::Clean(whole));
        }

        let old = base.map_or(Some(Vec::new()), |base| self.text(&base));
        let (Some(old), Some(a), Some(b)) = (old, self.text(&yours), self.text(&theirs)) else {
            return Ok(Merged::Impossible);
        };
        let (mut merge, mut text) = (TextMerge::from_lines(&old[..], &a[..], &b[..]), Vec::new());
        merge
            .labels("base", "yours", "agent")
            .to_writer(&mut text)?;
        let content = self.add(kind, mode, &mut &text[..])?;
        Ok(match (merge.is_conflicted(), base) {
            (true, _) => Merged::Marked(content),
            (false, Some(_)) => Merged::Clean(content),
            (false, None) => Merged::Impossible,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::workspace::snapshots::contents::Contents;

    /// Whether it is clean, its kind and its bytes.
    fn merge(sides: [(Kind, &[u8]); 3]) -> Option<(bool, Kind, Vec<u8>)> {
        let file = tempfile::tempfile().unwrap();
        let mut spool = Spool {
            file,
            snapshots: Contents::new("/nonexistent".into()),
        };
        let [base, yours, theirs] =
            sides.map(|(kind, mut it)| spool.add(kind, 0, &mut it).unwrap());
        let (is_clean, content) = match spool.merge(Some(base), yours, theirs).unwrap() {
            Merged::Clean(content) => (true, content),
            Merged::Marked(content) => (false, content),
            Merged::Impossible => return None,
        };
        Some((
            is_clean,
            content.version.kind,
            spool.read(&content).unwrap(),
        ))
    }

    #[test]
    fn line_endings_encodings_and_modes_come_through_a_merge() {
        let texts: [&[u8]; 3] = [b"a\r\n\xe9\r\nc", b"A\r\n\xe9\r\nc", b"a\r\n\xe9\r\nC"];
        let merged = merge(texts.map(|text| (Kind::File, text)));
        assert_eq!(merged, Some((true, Kind::File, b"A\r\n\xe9\r\nC".to_vec())));
        let merged = merge([
            (Kind::File, b"\0a"),
            (Kind::Executable, b"\0a"),
            (Kind::File, b"\0b"),
        ]);
        assert_eq!(merged, Some((true, Kind::Executable, b"\0b".to_vec())));
    }

    #[test]
    fn one_line_changed_twice_is_marked_and_binaries_and_links_are_not_merged() {
        let marked = merge([b"a\n", b"b\n", b"c\n"].map(|text| (Kind::File, &text[..])));
        let expected = b"<<<<<<< yours\nb\n=======\nc\n>>>>>>> agent\n";
        assert_eq!(marked, Some((false, Kind::File, expected.to_vec())));
        assert_eq!(
            merge([b"\0a", b"\0b", b"\0c"].map(|text| (Kind::File, &text[..]))),
            None
        );
        assert_eq!(
            merge([b"a", b"a", b"c"].map(|text| (Kind::Link, &text[..]))),
            None
        );
    }
}
