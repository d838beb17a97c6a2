//! Changes as a person reads them.

use serde::Serialize;

use super::changes::{Change, Changes};
use super::ledger::Kind;
use super::spool::Content;
use crate::base::diff::Diff;

/// One entry of `diff --json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Patch {
    pub path: String,
    pub status: &'static str,
    pub old_path: Option<String>,
    pub old_mode: Option<String>,
    pub new_mode: Option<String>,
    pub size: Option<u64>,
    pub binary: bool,
    pub flag: Option<&'static str>,
    pub conflict: Option<&'static str>,
    pub additions: usize,
    pub deletions: usize,
    /// The hunks of a unified diff.
    pub hunks: String,
}

impl Change {
    pub fn status(&self) -> &'static str {
        match (self.old, self.new) {
            _ if self.twin.is_some() => "renamed",
            (_, None) => "deleted",
            (None, _) => "added",
            _ => "modified",
        }
    }

    /// Its path, with the old one before it if it was renamed.
    pub fn title(&self) -> String {
        match &self.twin {
            Some(old) => format!("{old} -> {}", self.path),
            None => self.path.to_string(),
        }
    }

    /// What is changed that its text would not show.
    pub fn remark(&self) -> Option<&'static str> {
        match [self.old, self.new].map(|content| content.map(|it| it.version.kind)) {
            [_, Some(Kind::Link)] => Some("a link"),
            [old, Some(Kind::Executable)] if old != Some(Kind::Executable) => Some("executable"),
            [Some(Kind::Executable), Some(Kind::File)] => Some("no longer executable"),
            _ => self.is_merged.then_some("merged with your edits"),
        }
    }
}

impl Changes {
    /// One for each change, and one for both halves of a rename.
    pub fn shown(&self) -> impl Iterator<Item = &Change> {
        self.list.iter().filter(|change| !change.is_old_name())
    }

    /// The old text and the new, each empty where there is no file. `None` if either is not text.
    pub fn texts(&self, change: &Change) -> Option<[String; 2]> {
        let text = |content: Option<Content>| {
            String::from_utf8(content.map_or(Some(Vec::new()), |it| self.spool.text(&it))?).ok()
        };
        Some([text(change.old)?, text(change.new)?])
    }

    pub fn patch(&self, change: &Change) -> Patch {
        let texts = self.texts(change);
        let binary = texts.is_none();
        let [old, new] = texts.filter(|_| change.twin.is_none()).unwrap_or_default();
        let Diff {
            additions,
            deletions,
            hunks,
        } = Diff::between(&old, &new);
        let mode = |content: Content| format!("{:o}", content.version.kind.mode());
        Patch {
            path: change.path.to_string(),
            status: change.status(),
            old_path: change.twin.as_ref().map(ToString::to_string),
            old_mode: change
                .twin
                .as_ref()
                .map_or(change.old, |_| change.new)
                .map(mode),
            new_mode: change.new.map(mode),
            size: change.new.map(|new| new.size),
            binary,
            flag: change.flag,
            conflict: change.conflict,
            additions,
            deletions,
            hunks,
        }
    }
}
